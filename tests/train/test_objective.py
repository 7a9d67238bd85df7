"""Both objectives, and training on a numeric target."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics as reference
from sklearn.linear_model import LogisticRegression, Ridge

import synth
import train
from synth.cli.main import main
from synth.errors import InputError
from train.evaluation.objective import create_objective
from train.evaluation.predictions import Item, Predictions

SUBJECTS = np.repeat(np.arange(20), 2)
TARGETS = 1 + SUBJECTS / 10  # the logarithm of the amplitude
NOISE = np.random.default_rng(0).normal(0, 0.1, (40, 1, 100))
SIGNALS = np.exp(TARGETS)[:, None, None] * (np.sin(2 * np.pi * 5 * np.arange(100) / 50) + NOISE)


@pytest.fixture(scope="module")
def split():
    return synth.split(synth.Cohort.from_arrays(SIGNALS, target=TARGETS, subjects=SUBJECTS, rate=50))


@given(st.integers(0, 999))
def test_losses_and_outputs_match_references(seed):
    rng = np.random.default_rng(seed)
    logits, labels, targets = rng.normal(size=(9, 3)), np.arange(9) % 3, rng.normal(size=9)
    classification, regression = create_objective("abc"), create_objective(())
    probabilities = classification.transform_outputs(torch.tensor(logits))
    np.testing.assert_allclose(probabilities, softmax(logits, 1))
    loss = classification.compute_loss(
        torch.tensor(logits), torch.tensor(labels), class_weights=None, label_smoothing=0
    )
    assert loss.item() == pytest.approx(reference.log_loss(labels, probabilities, normalize=False))
    outputs = torch.tensor(logits[:, : regression.output_count])
    np.testing.assert_array_equal(regression.transform_outputs(outputs), logits[:, :1])
    loss = regression.compute_loss(outputs, torch.tensor(targets), class_weights=None, label_smoothing=0)
    assert loss.item() == pytest.approx(9 * reference.mean_squared_error(targets, logits[:, 0]))


def test_regression_pools_by_subject_and_weights_varying_targets():
    def evaluate_subjects(targets):
        items = tuple(Item(str(row), str(row), "sst"[row], "", target=targets[row]) for row in range(3))
        return create_objective(()).evaluate(Predictions((), items, np.array([[0.0], [4], [6]])))[
            "by_subject"
        ]

    assert (
        evaluate_subjects([1, 1, 3]).items() >= {"unit": "subjects", "r2": -4, "mae": 2, "count": 2}.items()
    )
    assert evaluate_subjects([1, 2, 3])["mae"] == ((1 + 2) / 2 + 3) / 2
    assert evaluate_subjects([1, 1, 1])["r2"] is None


@pytest.mark.parametrize("recipe", [None, "jitter"])
def test_regressor_is_fitted_scored_and_saved(recipe, split, tmp_path):
    run = train.fit(split, recipe=recipe, model=Ridge(), out=tmp_path / "run")
    signals, targets, subjects = split.held_out.to_arrays()
    predicted = run.predict(split.held_out)
    subject_means = [
        [values[subjects == subject].mean() for subject in set(subjects)] for values in (targets, predicted)
    ]
    level = run.metrics["by_subject"]
    assert level["r2"] == pytest.approx(reference.r2_score(*subject_means)) and level["r2"] > 0.9
    assert level["mae"] == pytest.approx(reference.mean_absolute_error(*subject_means))
    assert "r2" in repr(run) and run.score(split.cohort)["by_subject"] == level
    loaded = train.load(tmp_path / "run")
    np.testing.assert_allclose(loaded.predict(signals), predicted, rtol=1e-5)
    np.testing.assert_allclose(loaded.predictions[["target", "predicted"]].T, [targets, predicted])


def test_predict_command_prints_numbers(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    for subject, signal in enumerate(SIGNALS[::2]):
        np.savetxt(f"data/s{subject}_{TARGETS[2 * subject]:.1f}.csv", signal.T, header="x", comments="")
    settings = {"root": "data", "files": "{subject}_{score}.csv", "target": "score", "source_rate": 50}
    run = train.fit(synth.split(synth.load_cohort(settings)), model=Ridge(), out="run")
    assert main(["predict", "run", "data/s9_1.9.csv"]) == 0
    assert f"{run.predict('data/s9_1.9.csv')[0]:.3f}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda split: train.fit(split, model="lda"), "no numeric output"),
        (lambda split: train.fit(split, model=LogisticRegression()), "numeric"),
        (lambda split: train.fit(split, model=Ridge()).predict_proba(SIGNALS), "no probabilities"),
        (lambda _: train.fit(synth.Cohort.from_arrays(SIGNALS, None, rate=50)), "neither labels nor targets"),
    ],
)
def test_unsupported_target_is_refused(call, message, split):
    with pytest.raises(InputError, match=message):
        call(split)

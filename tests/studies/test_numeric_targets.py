"""Training, prediction and studies on a numeric target, and confounders in a study's findings."""

import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score

import synth
import train
from synth import Cohort, InputError
from synth.cli.main import main

RNG = np.random.default_rng(0)
SUBJECTS = np.repeat(np.arange(40), 2)
LEVELS = RNG.normal(size=40)[SUBJECTS]  # the logarithm of the amplitude
TARGETS = 5000 + 100 * LEVELS
SIGNALS = np.exp(0.5 * LEVELS)[:, None, None] * RNG.normal(size=(80, 1, 64))
SMALL = {"epochs": 2}


def make_cohort(targets=TARGETS, **options):
    return Cohort.from_arrays(SIGNALS, target=targets, subjects=SUBJECTS, rate=50, **options)


@pytest.fixture(scope="module")
def split():
    return synth.split(make_cohort())


class LogVariance(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.slope = torch.nn.Parameter(torch.zeros(1))
        self.bias = torch.nn.Parameter(torch.zeros(1))

    def forward(self, x):
        return self.slope * (x.var(-1) + 1e-6).log() + self.bias


@pytest.mark.parametrize(
    "options",
    [
        SMALL,
        {"model": "ensemble", "networks": 1, "kernels": 84, **SMALL},
        {"model": "spectrum", "recipe": "jitter", "per_class": 8},
        {"model": "spectrum", "recipe": "jitter", "per_class": 16, "include_real": False},
        {"model": LogVariance(), "epochs": 15, "learning_rate": 0.1, "batch_size": 20},
    ],
)
def test_model_predicts_numbers_with_intervals(options, split):
    run = train.fit(split, **options)
    assert run.metrics["r2"] > 0.7 and run.metrics["coverage"] >= 0.75
    assert run.metrics["interval_width"] < 2 * TARGETS.std()
    table = run.predict_interval(split.held_out, abstain=False)
    np.testing.assert_allclose(table, run.predictions[["predicted", "low", "high"]])
    np.testing.assert_allclose(run.predictions["baseline"], split.training.targets.mean())


def test_intervals_come_from_unseen_subjects():
    """A ridge on 64 raw points interpolates 40 recordings, so its training errors are about 0."""
    split = synth.split(make_cohort(np.random.default_rng(1).normal(size=40)[SUBJECTS]))
    model = train.Estimator(Ridge(1e-6), input="flat")
    run = train.fit(split, recipe="duplicate", per_class=8, model=model)
    assert run.metrics["by_recording"]["coverage"] >= 0.8


def test_link_follows_a_target_that_is_convex_in_the_features():
    rows = np.random.default_rng(0).normal(size=(300, 2))
    targets = np.exp(0.6 * rows[:, 0])
    split = synth.split(Cohort.from_arrays(1e-6 * rows, target=targets))
    run = train.fit(split, model="linear")
    assert run.metrics["r2"] > 0.95 > train.fit(split, model=Ridge(1e-15)).metrics["r2"]
    assert (
        np.diff(run.predict(1e-6 * np.c_[np.linspace(-5, 5, 30), np.zeros(30)], abstain=False)) > -1e-9
    ).all()


@pytest.mark.parametrize("subject_count", [1, 2, 3])
def test_few_training_subjects_give_finite_predictions(subject_count):
    run = train.fit(make_cohort().select_recordings(range(2 * subject_count)), model="spectrum")
    assert np.isfinite(run.predict(SIGNALS[:2])).all()


def test_setting_of_classes_is_refused(split):
    with pytest.raises(InputError, match=r"model\.balance=none applies only to classes"):
        train.fit(split, balance="none")


def test_study_compares_r2_and_agrees_with_saved_runs(tmp_path):
    cohort = make_cohort()
    options = {"model": "spectrum", "per_class": 4}
    result = train.study(cohort, recipes=["scaling"], repeats=2, curve=False, processes=1, **options)
    assert "It is better than predicting the mean." in result.describe_findings()[0]
    assert "changed R² by" in result.describe_findings()[1]
    runs = [train.fit(synth.split(cohort, seed=seed), model="spectrum", seed=seed) for seed in range(2)]
    means = [run.predictions.groupby("subject")[["target", "predicted"]].mean() for run in runs]
    assert result.summary["r2"][0] == pytest.approx(r2_score(*np.vstack(means).T))
    assert (runs[0].save(tmp_path / "run") / "bland_altman.png").exists()
    points = train.load(tmp_path / "run").plot_bland_altman().axes[0].lines[1].get_xydata()
    expected = np.c_[means[0].mean(axis=1), means[0]["predicted"] - means[0]["target"]]
    np.testing.assert_allclose(np.sort(points, 0), np.sort(expected, 0))
    compared = train.compare(tmp_path / "run", runs[1])
    assert compared.summary["mae_high"][0] == pytest.approx(result.summary["mae_high"][0])
    classifier = train.fit(synth.split(synth.example_cohort()), model="spectrum")
    with pytest.raises(InputError, match="one predicts classes and the other a number"):
        train.compare(runs[0], classifier)


def test_commands_train_compare_tune_and_predict(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for directory in "data", "conf/cohort":
        Path(directory).mkdir(parents=True)
    for subject in range(24):
        np.savetxt(
            f"data/s{subject}_{TARGETS[2 * subject]:.0f}.csv", SIGNALS[2 * subject].T, header="x", comments=""
        )
    settings = 'root: data\nfiles: "{subject}_{score}.csv"\ntarget: score\nsource_rate: 50\n'
    Path("conf/cohort/scores.yaml").write_text(settings)
    overrides = ["cohort=scores", "model=spectrum", "recipe=none"]
    assert main(["train", *overrides, "out=run"]) == 0
    assert "baseline_mae" in capsys.readouterr().out
    assert main(["compare", "run", "out=comparison"]) == 0
    assert "MAE of the mean" in capsys.readouterr().out and Path("comparison/bland_altman.svg").exists()
    assert main(["tune", *overrides[:2], "recipe=none,duplicate", "folds=2"]) == 0
    assert "R² over subjects" in capsys.readouterr().out
    path = str(next(Path("data").glob("s3_*")))
    assert main(["predict", "run", path, "--out", "new.csv"]) == 0
    row = next(csv.DictReader(Path("new.csv").read_text().splitlines()))
    expected = train.load("run").predict_interval(path)
    np.testing.assert_allclose([float(row[column]) for column in expected], expected.iloc[0])


def test_numeric_confounder_is_scored_within_its_strata():
    sites = np.where(LEVELS > 0, "north", "south")
    cohort = make_cohort(covariates={"site": sites, "shoe size": (SUBJECTS % 3).astype(str)})
    [shortcut] = [shortcut for shortcut in synth.audit(cohort).shortcuts if shortcut.suspect]
    targets, sites = TARGETS[::2], sites[::2]
    left_out = [
        np.delete(targets, row)[np.delete(sites, row) == site].mean() for row, site in enumerate(sites)
    ]
    assert shortcut.r2 == pytest.approx(r2_score(targets, left_out))
    run = train.fit(synth.split(cohort), model=DummyRegressor())
    performance, confounder = train.compare(run).describe_findings()
    assert "not shown to be better" in performance
    assert confounder.startswith(
        f"The site alone predicts the target of 40 subjects with an R² of {shortcut.r2:.2f}"
    )
    assert f"{run.metrics['by_site']['north']['r2']:.3f} (" in confounder


@pytest.mark.parametrize("name", ["gender", "age in years", "site", "task", "session"])
def test_class_confounder_opens_the_findings(name):
    labels = np.where(LEVELS > 0, "patient", "control")
    is_flipped = SUBJECTS % 5 == 0
    covariates = {name: np.where((labels == "patient") ^ is_flipped, "a", "b")}
    cohort = Cohort.from_arrays(SIGNALS, labels, subjects=SUBJECTS, rate=50, covariates=covariates)
    run = train.fit(synth.split(cohort, "folds", k=2, fold="all"), model="spectrum", tasks="pooled")
    sentence = train.compare(run).describe_findings()[1]
    assert f"{name} alone labels 32 of 40 subjects" in sentence
    levels = run.metrics.get(f"by_{name}") or run.metrics["by_covariate"][name]
    for value, level in levels.items():
        low, high = (round(100 * limit) for limit in level["intervals"]["balanced_accuracy"])
        assert f"{level['balanced_accuracy']:.1%} ({low} to {high}) for {value}" in sentence


def test_complete_confounding_has_no_score_within_strata():
    labels = np.where(LEVELS > 0, "patient", "control")
    cohort = Cohort.from_arrays(SIGNALS, labels, subjects=SUBJECTS, rate=50, covariates={"site": labels})
    sentence = train.compare(train.fit(synth.split(cohort), model="spectrum")).describe_findings()[1]
    assert sentence.endswith("so the model may be predicting nothing else.")

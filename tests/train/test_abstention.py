"""A recording that is unlike the training data gets no prediction, and its status names the cause."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal as scipy_signal

import synth
import train
from synth.cli.main import main
from synth.errors import InputError
from synth.features.whiteness import compute_structure_scores
from tests.train.test_answers import HAS_TREMOR, RATE, SUBJECTS, fit_arrays, make_signals, write_signal
from train.outliers import compute_extent, explain_outliers

pytestmark = pytest.mark.filterwarnings("ignore:.*no prediction:UserWarning")

from_arrays = synth.Cohort.from_arrays
LEVEL = 20
[GENUINE] = make_signals([1], seed=1) + LEVEL
NOISE = np.random.default_rng(0).normal(LEVEL, GENUINE.std(), GENUINE.shape)
OUTLIERS = {
    "unit": (GENUINE - LEVEL) * 9.81 + LEVEL,
    "level": GENUINE - LEVEL,
    "length": GENUINE[:, :40],
    "spectrum": NOISE,
}


@pytest.fixture(scope="module")
def run():
    cohort = from_arrays(make_signals() + LEVEL, HAS_TREMOR, subjects=SUBJECTS, rate=RATE)
    return train.fit(cohort, model="spectrum")


def test_python_interfaces_name_each_cause(run):
    X = [GENUINE, *OUTLIERS.values()]
    with pytest.warns(UserWarning, match="1 gets no prediction: .*unit") as caught:
        assert run.predict(X).tolist() == [1, None, None, None, None]
    assert caught[0].filename == __file__
    reports = (
        run.predict_proba(X).attrs["status"].values(),
        run.predict_proba(X, by="window")["status"][1:],
        run.score(from_arrays(X, [1, 1, 0, 0, 1], rate=RATE))["refused"].values(),
    )
    for statuses in reports:
        assert [cause in status for cause, status in zip(OUTLIERS, statuses, strict=True)] == [True] * 4
    assert run.predict_proba(X, abstain=False).notna().all(axis=None)
    assert "refused" not in run.score(from_arrays(X, [1, 1, 0, 0, 1], rate=RATE), abstain=False)


def test_command_names_each_cause(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for subject, has_tremor, signal in zip(SUBJECTS, HAS_TREMOR, make_signals() + LEVEL, strict=True):
        write_signal(f"data/{has_tremor}/{subject}.csv", signal)
    cohort = synth.load_cohort({"root": "data", "files": "{label}/{subject}.csv", "source_rate": RATE})
    train.fit(cohort, model="spectrum", out="run")
    paths = [write_signal(f"{index}.csv", x) for index, x in enumerate([GENUINE, *OUTLIERS.values()])]
    assert main(["predict", "run", *paths, "--out", "answers.csv"]) == 0
    statuses, notices = pd.read_csv("answers.csv")["status"], capsys.readouterr().err
    assert statuses[0] == "ok" and "spectrum" in notices
    assert all(cause in status for cause, status in zip(OUTLIERS, statuses[1:], strict=False))
    assert main(["predict", "run", paths[4]]) == 1
    assert main(["predict", "run", paths[4], "--no-abstain"]) == 0


def test_new_subjects_are_predicted(run):
    X = make_signals(np.arange(200) % 2, seed=2) * np.geomspace(0.6, 1.6, 200)[:, None, None] + LEVEL
    assert run.predict_proba(X)[1].isna().mean() <= 0.01


def test_other_spectrum_and_long_recording_are_refused(run):
    hum = LEVEL + np.sin(2 * np.pi * 45 * np.arange(400) / RATE) + 0.01 * (NOISE - LEVEL)
    statuses = run.predict_proba([GENUINE, hum, np.tile(GENUINE, 11)], by="window")["status"].tolist()
    assert "spectrum is unlike" in statuses[1] and "needs a timeline" in statuses[2]


def test_white_noise_is_predicted_if_training_had_it():
    X = np.random.default_rng(0).standard_normal((140, 2, 200))
    run = train.fit(from_arrays(X[:40], np.arange(40) % 2, rate=RATE), model="spectrum")
    assert run.predict_proba(X[40:])[1].notna().all()


def test_unit_of_most_windows_refuses_the_whole_recording():
    run, (signal, other) = fit_arrays(window=1), make_signals([1, 1], seed=1)
    mostly_scaled, one_artefact = (signal * np.repeat(gains, RATE) for gains in ([9, 9, 9, 1], [9, 1, 1, 1]))
    table = run.predict_proba([mostly_scaled, one_artefact, other], by="window")
    assert (table["status"] == "ok").tolist() == [False] * 5 + [True] * 7


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.lists(st.integers(-20, 20), min_size=2, max_size=2), st.integers(1, 16))
def test_causes_do_not_depend_on_units_and_spare_the_training_set(exponents, count):
    def list_causes(gains):
        training = from_arrays(gains * (make_signals()[:count] + LEVEL), rate=RATE).recordings
        new = from_arrays([gains * x for x in OUTLIERS.values()], rate=RATE).recordings
        assert not any(explain_outliers(training, compute_extent(training), "xy"))
        return explain_outliers(new, compute_extent(training), "xy")

    assert list_causes(2.0 ** np.c_[exponents]) == list_causes(1)


def test_structure_scores_are_standard_normal_for_white_noise():
    noise = np.random.default_rng(0).standard_normal((1000, 4, 192))
    z_scores = compute_structure_scores(noise)
    np.testing.assert_allclose([z_scores.mean(0), z_scores.std(0)], [[0] * 3, [1] * 3], atol=0.2)
    coloured = compute_structure_scores(scipy_signal.lfilter([1], [1, -0.6], noise)).mean(0)
    assert abs(coloured[0]) < 0.2 and coloured[1] > 10
    assert compute_structure_scores(noise + noise[:, :1]).mean(0)[0] > 10


@pytest.mark.parametrize("step", [{"name": "filter", "low": 3, "high": 7}, {"name": "crop", "start": 1}])
def test_steps_are_not_repeated_on_the_output_of_to_arrays(step):
    run, raw = fit_arrays(prepare=[step]), make_signals(seed=1)
    cohort = from_arrays(raw, rate=RATE, prepare=[step])
    expected, X = run.predict_proba(cohort).to_numpy(), cohort.to_arrays()[0]
    for new in (X, list(X), raw):
        np.testing.assert_allclose(run.predict_proba(new), expected, rtol=1e-5)
    np.testing.assert_allclose(run.predict_proba(X[HAS_TREMOR == 1]), expected[1::2], rtol=1e-5)
    np.testing.assert_allclose(run.predict_proba(np.array(X), prepared=True), expected, rtol=1e-5)
    assert not np.allclose(run.predict_proba(X, prepared=False), expected, rtol=1e-4, atol=0)
    assert isinstance(X.mean(), np.float32)
    with pytest.raises(InputError, match="trained with prepare=None, but X has arrays with prepare="):
        fit_arrays().predict(X)

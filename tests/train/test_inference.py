"""Prediction and scoring of new recordings, and refusal of outliers and unavailable devices."""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

import synth
import train
from synth.cli.main import main
from synth.cohort.inputs.arrays import from_arrays
from synth.core import devices
from synth.errors import InputError
from tests.pipeline.cohort_files import write_cohort_files
from train.outliers import compute_extent, explain_outliers


@pytest.fixture
def training_output(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_cohort_files(tmp_path)
    assert main(["train", "cohort=mine", "recipe=none", "model=spectrum", "out=run"]) == 0
    return capsys.readouterr().out


def test_sensitivity_requires_positive_class(training_output):
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert [metrics[key] for key in ("positive", "sensitivity", "ranking_average_precision")] == [None] * 3
    assert "Set cohort.positive" in training_output and "ranking" not in training_output


@pytest.mark.parametrize("scale", [0, 1e-3, 1e3])
def test_outlier_recording_gets_no_prediction(training_output, capsys, scale):
    typical_path = "data/my_study/control/person00.csv"
    rows = np.loadtxt(typical_path, delimiter=",", skiprows=1) * [1, scale, scale]
    np.savetxt("odd.csv", rows, delimiter=",", header="t,x,y", comments="")
    assert main(["predict", "run", "odd.csv"]) == 1
    assert "odd gets no prediction" in capsys.readouterr().err
    assert main(["predict", "run", "odd.csv", typical_path]) == 0
    output = capsys.readouterr()
    assert "odd gets no prediction" in output.err and "odd" not in output.out and "person00" in output.out


def test_outlier_rows_are_detected():
    rows = np.random.default_rng(0).normal([5, 3, 100], [1, 0.5, 20], (60, 3))
    new = from_arrays([*rows[30:], 0 * rows[0], rows[0] / 1000, rows[0] * 1000]).recordings
    extent = compute_extent(from_arrays(rows[:30]).recordings)
    assert list(map(bool, explain_outliers(new, extent, "abc"))) == [False] * 30 + [True] * 3


def test_auto_device_skips_failing_gpu(monkeypatch):
    def raise_runtime_error(*_, **__):
        raise RuntimeError("no kernel image is available")

    monkeypatch.setattr(devices, "_count_gpus", lambda: 1)
    monkeypatch.setattr(devices, "_probe_device", devices._probe_device.__wrapped__)
    monkeypatch.setattr("torch.ones", raise_runtime_error)
    assert devices.resolve_device("auto") == "cpu"
    with pytest.raises(InputError, match="cannot be initialised: no kernel image"):
        devices.resolve_device("cuda")


def test_regression_run_predicts_and_scores_numbers():
    X = np.random.default_rng(0).normal(size=(60, 3))
    targets = X @ [2.0, -1.0, 0.5] + 10
    run = train.fit(synth.split(from_arrays(X[:40], target=targets[:40])), model=LinearRegression())
    np.testing.assert_allclose(run.predict(X[40:]), targets[40:], atol=1e-4)
    np.testing.assert_allclose(run.predict(from_arrays(X[40:])), targets[40:], atol=1e-4)
    metrics = run.score(from_arrays(X[40:], target=targets[40:] + 3))
    assert metrics["by_subject"]["mae"] == pytest.approx(3, abs=1e-4)
    with pytest.raises(InputError, match="predicts numbers, so it cannot be scored on classes"):
        run.score(from_arrays(X, targets > 10))


def test_unlabelled_cohort_is_predicted_but_not_scored():
    cohort = synth.example_cohort()
    run = train.fit(synth.split(cohort), model="spectrum")
    X, _, subjects = cohort.to_arrays()
    unlabelled = from_arrays(X, subjects=subjects, rate=100, channels=["x", "y"], units="mm")
    np.testing.assert_array_equal(run.predict_proba(unlabelled), run.predict_proba(cohort))
    with pytest.raises(InputError, match="cannot be scored on unlabelled recordings"):
        run.score(unlabelled)

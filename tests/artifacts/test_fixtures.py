"""Artifacts of format 1, which every later release must open. Never write them again."""

import json
from pathlib import Path

import numpy as np
import pytest

import synth
import train
from synth.artifacts.format.dataset import iter_signals
from synth.artifacts.format.opening import open_artifact, verify_artifact
from synth.artifacts.share.merge import read_stores
from tests.artifacts.samples import make_task_arrays, make_torch_module, write_random_walks
from train.inference import apply_model
from train.models.base import MODELS
from train.serialization import load_model

FIXTURES = Path(__file__).parent / "fixtures"
# log(p_shaky / p_calm) of each input, as release 0.3.0 predicted it.
LOG_ODDS = json.loads((FIXTURES / "log-odds-v1.json").read_text())
RAMP = np.arange(12.0).reshape(2, 6)


@pytest.mark.parametrize("name", ["store", "signals", "rows"])
def test_fixture_passes_verification(name):
    assert verify_artifact(FIXTURES / f"{name}-v1.zip").endswith(
        synth.open(FIXTURES / f"{name}-v1.zip").attrs["id"]
    )


def test_store_fixture_contains_ramps():
    stored = read_stores([FIXTURES / "store-v1.zip"])
    assert [
        (recording.subject, recording.label, recording.rate) for recording in stored.cohort.recordings
    ] == [
        ("a", "up", 10),
        ("b", "down", 10),
    ]
    np.testing.assert_allclose(stored.cohort.recordings[0].values, RAMP, atol=1e-5)
    np.testing.assert_allclose(stored.cohort.recordings[1].values, -RAMP[:, :4], atol=1e-5)
    assert [len(modes.imf) for modes in stored.modes] == [2, 0]


@pytest.mark.parametrize(("name", "length"), [("signals", 6), ("rows", 1)])
def test_dataset_fixture_contains_ramps(name, length):
    expected = [RAMP[:, :length], -RAMP[:, : min(length, 4)]]
    np.testing.assert_equal(list(iter_signals(open_artifact(FIXTURES / f"{name}-v1.zip"))), expected)
    assert synth.open(FIXTURES / f"{name}-v1.zip")["donor"].values.tolist() == [["a", ""], ["b", ""]]


def test_pack_fixture_contains_random_walks(tmp_path):
    write_random_walks(tmp_path)
    walks = [np.loadtxt(path, delimiter=",", skiprows=1).T for path in tmp_path.rglob("*.csv")]
    packed = [recording.values for recording in read_stores([FIXTURES / "pack-v1.zip"]).cohort.recordings]
    np.testing.assert_allclose(sorted(packed, key=np.sum), sorted(walks, key=np.sum), atol=1e-4)


@pytest.mark.parametrize(
    ("model", "calm"), [("bilstm", [0.484685, 0.457228]), ("spectrum", [0.73241, 0.248806])]
)
def test_saved_model_reproduces_frozen_probabilities(model, calm, tmp_path):
    write_random_walks(tmp_path)
    saved = load_model(FIXTURES / f"run-{model}-v1.zip")
    predictions = apply_model(saved, [tmp_path / "calm/w0.csv", tmp_path / "shaky/w1.csv"])
    np.testing.assert_allclose(predictions.outputs[:, 0], calm, atol=1e-5)


def compute_log_odds(probabilities):
    return np.log(probabilities["shaky"] / probabilities["calm"])


def test_every_model_has_a_fixture():
    names = {load_model(path).model.name for path in FIXTURES.glob("run-*.zip")}
    assert names == {*MODELS.built_in, "estimator", "module"}


@pytest.mark.parametrize("name", sorted(LOG_ODDS.keys() - {"folds-tasks"}))
def test_saved_run_reproduces_frozen_log_odds(name, tmp_path):
    write_random_walks(tmp_path)
    path = FIXTURES / f"run-{name}-v1.zip"
    run = train.load(path, module=make_torch_module() if name == "module" else None)
    probabilities = run.predict_proba(sorted(tmp_path.rglob("*.csv"), key=lambda file: file.name))
    np.testing.assert_allclose(compute_log_odds(probabilities), LOG_ODDS[name], atol=2e-3)
    assert synth.verify(path)
    stored = run.predictions.set_index("subject").loc[["w0", "w1"]]
    np.testing.assert_allclose(stored["p_shaky"], probabilities["shaky"][:2], atol=1e-3)
    assert run.metrics["by_subject"]["count"] == 2


def test_saved_run_with_folds_and_tasks_reproduces_frozen_log_odds():
    signals, _, subjects, tasks = make_task_arrays()
    run = train.load(FIXTURES / "run-folds-tasks-v1.zip")
    probabilities = run.predict_proba(signals, tasks=tasks)
    np.testing.assert_allclose(compute_log_odds(probabilities), LOG_ODDS["folds-tasks"], atol=2e-3)
    assert sorted(run.predictions["subject"]) == subjects
    assert set(run.metrics["by_task"]) == {"rest", "walk"}


def load_walks(root):
    write_random_walks(root)
    return synth.load_cohort(
        {"root": str(root), "files": "{label}/{subject}.csv", "source_rate": 50, "units": "mm"}
    )


def test_signature_fixtures_match_random_walk_statistics(tmp_path):
    signals, labels, _ = load_walks(tmp_path).to_arrays()
    levels = signals.mean(-1)
    per_recording = synth.open(FIXTURES / "signatures-v1.zip")
    np.testing.assert_allclose(np.sort(per_recording["level"], 0), np.sort(levels, 0), atol=1e-4)
    coarse = synth.open(FIXTURES / "signatures-coarse-v1.zip")
    assert coarse["subjects"].values.tolist() == [3, 3]
    for label in ("calm", "shaky"):
        group = coarse.sel(group=label)
        np.testing.assert_allclose(group["level_mean"], levels[labels == label].mean(0), atol=1e-4)
        for name in ("size", "pattern"):
            members = per_recording[name].values[per_recording["label"].values == label]
            np.testing.assert_allclose(group[f"{name}_mean"], members.mean(0), atol=1e-5)
            np.testing.assert_allclose(group[f"{name}_sd"], members.std(0), atol=1e-5)


@pytest.mark.parametrize("name", ["signatures", "signatures-coarse"])
def test_make_borrows_signature_fixture(name):
    path = FIXTURES / f"{name}-v1.zip"
    signals, labels, subjects, _ = make_task_arrays()
    cohort = synth.Cohort.from_arrays(
        signals, labels, subjects=subjects, rate=50, units="mm", channels=["x", "y"]
    )
    baseline, borrowed = (synth.make(cohort, per_class=12, borrow=source) for source in (None, path))
    assert synth.verify(path).endswith(synth.open(path).attrs["id"])
    assert set(synth.open(path).attrs["source_subjects"]) & set(borrowed.attrs["source_subjects"])
    assert not np.allclose(baseline["signal"], borrowed["signal"])

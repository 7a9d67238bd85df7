"""Predictions follow the order of the inputs and the type of the labels, whatever form the inputs have."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import auc, roc_auc_score
from sklearn.svm import SVC

import synth
import train
from synth.artifacts.storage.checksums import ChecksummedDirectory
from synth.cli.main import main
from synth.errors import InputError
from train.evaluation.objective import create_objective
from train.evaluation.predictions import Item, Predictions
from train.evaluation.tables import encode_table, iter_prediction_rows, parse_predictions

pytestmark = pytest.mark.filterwarnings("ignore:.*no prediction:UserWarning")

RATE, LAYOUT = 100, {"files": "{label}/{subject}.csv", "source_rate": 100, "units": "mm"}
HAS_TREMOR = np.arange(16) % 2
SUBJECTS = np.array([f"s{index:02}" for index in range(16)])
from_arrays = synth.Cohort.from_arrays


def make_signals(has_tremor=HAS_TREMOR, *, seed=0, rate=RATE, seconds=4):
    rng, time = np.random.default_rng(seed), np.arange(seconds * rate) / rate
    frequencies = np.where(has_tremor, 6, 2)[:, None, None]
    phases = rng.random((len(frequencies), 2, 1))
    return np.sin(2 * np.pi * (frequencies * time + phases)) + rng.normal(
        0, 0.2, (*phases.shape[:2], len(time))
    )


def write_signal(path, signal, header="x,y"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, signal.T, "%.6f", ",", header=header, comments="")
    return path


def read_rows(path):
    return pd.read_csv(path, keep_default_na=False).to_dict("records")


def fit_arrays(labels=HAS_TREMOR, **options):
    cohort = from_arrays(make_signals(), labels, subjects=SUBJECTS, rate=RATE, **options)
    return train.fit(synth.split(cohort), model="spectrum")


@pytest.fixture(scope="module")
def file_run(tmp_path_factory):
    """A run on windows of 2 s, saved as `run` beside its `data`."""
    directory = tmp_path_factory.mktemp("answers")
    for subject, has_tremor, signal in zip(SUBJECTS, HAS_TREMOR, make_signals(), strict=True):
        write_signal(directory / "data" / ("control", "tremor")[has_tremor] / f"{subject}.csv", signal)
    cohort = synth.load_cohort({"root": str(directory / "data"), **LAYOUT, "window": 2})
    return train.fit(synth.split(cohort), model="spectrum", out=directory / "run"), directory


@pytest.fixture
def run(file_run, tmp_path, monkeypatch):
    shutil.copytree(file_run[1] / "run", tmp_path / "run")
    monkeypatch.chdir(tmp_path)
    return file_run[0]


@pytest.mark.parametrize("by", ["recording", "subject"])
def test_refused_files_keep_their_position(run, by):
    patient, control = make_signals([1, 0], seed=1)
    signals = {"zoe": patient, "mia": 0 * control, "tom~1": control[:, :50], "adam": control}
    paths = [write_signal(f"new/{name}.csv", signal) for name, signal in signals.items()]
    assert run.predict(paths, by=by).tolist() == ["tremor", "", "", "control"]
    assert run.predict_proba(paths[::-1], by=by).index.tolist() == ["adam", "tom~1", "mia", "zoe"]


@settings(max_examples=10, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("zma"), st.sampled_from(["ok", "flat", "short"])), max_size=12))
def test_each_subject_gets_one_answer_in_order_of_appearance(file_run, rows):
    rows = [*rows, ("k", "ok")]
    subjects = [subject for subject, _ in rows]
    signals = make_signals([subject in "zk" for subject in subjects], seed=2)
    X = [
        {"ok": signal, "flat": 0 * signal, "short": signal[:, :50]}[state]
        for signal, (_, state) in zip(signals, rows, strict=True)
    ]
    labels = {subject: "tremor" if subject in "zk" else "control" for subject in subjects}
    expected = [label if (subject, "ok") in rows else "" for subject, label in labels.items()]
    assert file_run[0].predict(X, subjects=subjects, by="subject").tolist() == expected
    assert file_run[0].predict(X).tolist() == [labels[name] if state == "ok" else "" for name, state in rows]


def test_subject_with_several_labels_gets_one_answer():
    cohort = from_arrays(make_signals(seed=1), HAS_TREMOR, subjects=np.arange(16) // 4, rate=RATE)
    assert fit_arrays().predict_proba(cohort, by="subject").shape == (4, 2)


@pytest.mark.parametrize("classes", [(0, 1), (2, 10), (False, True), (0.5, 1.5), ("0", "1")])
def test_labels_keep_their_type(classes, tmp_path):
    y, X = np.array(classes)[HAS_TREMOR], make_signals(seed=1)
    fitted = fit_arrays(y)
    for run in (fitted, train.load(fitted.save(tmp_path))):
        predicted = run.predict(X)
        assert predicted.dtype.kind == y.dtype.kind and (predicted == y).all()
        assert run.predict_proba(X).columns.tolist() == list(classes)
        assert set(run.predictions["predicted"]) == set(classes)
    X[1] = 0
    assert (fitted.predict(X) == y).tolist() == [True, False, *[True] * 14]


def test_every_window_has_times_and_a_status(run):
    tremor, control = make_signals([1, 0], seed=1)
    times = np.r_[np.arange(600), np.arange(6000, 6400)] / RATE
    write_signal("day.csv", np.vstack([times, np.hstack([tremor, np.zeros((2, 200)), control])]), "t,x,y")
    table = run.predict_proba("day.csv", by="window", time="t", time_unit="s")
    starts, statuses = [0, 2, 4, 60, 62], ["ok", "ok", "it is flat", "ok", "ok"]
    np.testing.assert_allclose(table[["start", "end"]], np.add.outer(starts, [0, 2]), atol=1e-6)
    assert table["status"].tolist() == statuses
    np.testing.assert_array_equal(table["tremor"].round(), [1, 1, np.nan, 0, 0])
    assert main(["predict", "run", "day.csv", "cohort.time=t", "cohort.time_unit=s", "--out", "day.out"]) == 0
    windows = [row for row in read_rows("day.out") if row["level"] == "window"]
    assert [float(row["start"]) for row in windows] == starts
    assert [row["status"] for row in windows] == statuses
    assert [row["predicted"] for row in windows] == ["tremor", "tremor", "", "control", "control"]


def test_files_with_another_rate_and_unit_are_described_by_cohort_keys(run, capsys):
    [signal] = make_signals([1], seed=1, rate=300)  # read at 100 Hz, its 6 Hz would be a control's 2 Hz
    write_signal("new/fast.csv", signal / 1000, "a,b")
    assert run.predict("new", rate=300, units="m", channels=["a", "b"]).tolist() == ["tremor"]
    keys = ["cohort.source_rate=300", "cohort.units=m", "cohort.channels=[a,b]"]
    assert main(["predict", "run", "new", *keys, "--out", "files.csv"]) == 0
    Path("conf/cohort").mkdir(parents=True)
    Path("conf/cohort/new.yaml").write_text("root: new\nfiles: '{subject}.csv'\nsource_rate: 300\nunits: m\n")
    assert main(["predict", "run", "cohort=new", "--out", "cohort.csv"]) == 1
    write_signal("new/fast.csv", signal / 1000)
    assert main(["predict", "run", "cohort=new", "--out", "cohort.csv"]) == 0
    assert read_rows("files.csv")[-1]["predicted"] == read_rows("cohort.csv")[-1]["predicted"] == "tremor"
    assert main(["predict", "run", "new", "cohort.rate=300"]) == 1
    assert "set cohort.source_rate" in capsys.readouterr().err


@pytest.mark.parametrize("options", [{}, {"window": 2}, {"stretch": 150}])
def test_arrays_of_a_resampled_cohort_equal_the_cohort(options):
    options |= {"prepare": [{"name": "filter", "low": 1.5, "high": 30}, {"name": "resample", "rate": 25}]}
    run, raw = fit_arrays(**options), make_signals(seed=1)
    cohort = from_arrays(raw, rate=RATE, **options)
    expected = run.predict_proba(cohort)
    np.testing.assert_allclose(run.predict_proba(cohort.to_arrays()[0]), expected, atol=1e-6)
    np.testing.assert_allclose(run.predict_proba(raw), run.predict_proba(cohort, by="subject"), atol=1e-6)


def test_arrays_that_fit_both_rates_are_refused():
    X = [signal[:, : 100 + 20 * index] for index, signal in enumerate(make_signals())]
    cohort = from_arrays(X, HAS_TREMOR, rate=RATE, prepare=[{"name": "resample", "rate": 50}])
    run = train.fit(cohort, model="spectrum")
    np.testing.assert_allclose(run.predict_proba(cohort.to_arrays()[0]), run.predict_proba(cohort), atol=1e-6)
    with pytest.raises(InputError, match="raw at 100 Hz or resampled to 50 Hz"):
        run.predict(X[1:2])
    assert run.predict(X[1:2], rate=RATE).tolist() == [1]


@pytest.mark.parametrize(
    ("scale", "options", "message"),
    [
        (1000, {"rate": RATE}, "varies over 10 times more"),
        (0, {"rate": RATE}, "it is flat"),
        (1, {}, "has no rate"),
        (1, {"rate": RATE, "prepare": [{"name": "filter", "high": 4}]}, "was trained with prepare="),
    ],
)
def test_unlike_cohort_is_refused(scale, options, message):
    run = fit_arrays(prepare=[{"name": "filter", "high": 20}])
    cohort = from_arrays(scale * make_signals(seed=1), HAS_TREMOR, **options)
    for method in (run.predict, run.score):
        with pytest.raises(InputError, match=message):
            method(cohort)


def test_raw_cohort_is_prepared_and_checked_as_arrays_are():
    run = fit_arrays(prepare=[{"name": "filter", "high": 20}], window=2, units="mm")
    X = list(make_signals(seed=1, rate=200) / 10)
    X[2], X[5] = 1000 * X[2], X[5][:, :100]
    cohort = from_arrays(X, HAS_TREMOR, rate=200, units="cm")
    expected = run.predict_proba(X, rate=200, units="cm")
    assert np.flatnonzero(expected[1].isna()).tolist() == [2, 5]
    np.testing.assert_allclose(run.predict_proba(cohort), expected, atol=1e-5)
    metrics = run.score(cohort)
    assert (metrics["count"], metrics["accuracy"]) == (14, 1)
    assert {name[:2] for name in metrics["refused"]} == {"02", "05"} and "refused" in metrics["marks"]


def test_another_site_with_the_same_ids_is_new():
    run = fit_arrays()
    metrics = run.score(from_arrays(make_signals(seed=1), HAS_TREMOR, subjects=SUBJECTS, rate=RATE))
    assert (metrics["count"], metrics["seen"]) == (16, {}) and "shared_ids" in metrics["marks"]
    renamed = from_arrays(make_signals(), HAS_TREMOR, subjects=np.arange(16), rate=RATE)
    assert len(run.score(renamed)["seen"]) == len(run.model.card.source_subjects)


def test_stored_metrics_of_windows_move_to_their_key():
    path = Path(__file__).parents[1] / "artifacts/fixtures/run-folds-tasks-v1.zip"
    run = train.load(path)
    stored = json.loads(ChecksummedDirectory(path).read_file("metrics.json"))
    assert run.metrics["count"] == stored["by_subject"]["count"] < stored["count"]
    assert run.metrics["by_window"]["count"] == stored["count"] and run.metrics["id"] == stored["id"]
    assert train.compare(run).summary["subjects"].tolist() == [run.metrics["count"]]


@pytest.mark.parametrize("positive", ["a", "b"])
def test_saturated_probabilities_give_one_auc(positive):
    rng = np.random.default_rng(0)
    is_b = np.arange(60) % 2
    logits = 60 * (is_b + rng.normal(0, 1, 60))
    outputs = 1 / (1 + np.exp(np.outer(logits, [1, -1])))
    items = tuple(Item(f"r{index}", f"r{index}", f"s{index}", "ab"[code]) for index, code in enumerate(is_b))
    predictions, expected = Predictions(("a", "b"), items, outputs), roc_auc_score(is_b, logits)
    assert roc_auc_score(is_b, outputs[:, 1]) != pytest.approx(expected, abs=1e-3)
    for version in (predictions, parse_predictions(encode_table(iter_prediction_rows(predictions)))):
        metrics = create_objective("ab", positive).evaluate(version)
        assert [metrics["auc"], auc(*metrics["roc"][positive].values())] == pytest.approx(
            [expected] * 2, abs=1e-5
        )


@pytest.mark.parametrize("model", ["spectrum", SVC()])
def test_fresh_feed_is_refused_without_epochs(model):
    with pytest.raises(InputError, match=r"feed=fresh .* Set feed=streamed"):
        train.fit(synth.split(synth.example_cohort()), recipe="jitter", model=model, feed="fresh")


def test_confusion_table_has_no_ids(run):
    table = pd.read_csv("run/confusion.csv")
    assert table.columns.tolist() == ["label", "predicted"] and table["label"].is_monotonic_increasing
    assert (
        pd.crosstab(table["label"], table["predicted"]).to_numpy().tolist()
        == run.metrics["confusion"]["counts"]
    )


def test_files_of_three_people_in_one_directory_are_three_subjects(tmp_path):
    for subject, has_tremor, signal in zip(SUBJECTS, HAS_TREMOR, make_signals(), strict=True):
        write_signal(tmp_path / "data" / ("control", "tremor")[has_tremor] / subject / "rest.csv", signal)
    layout = {**LAYOUT, "root": str(tmp_path / "data"), "files": "{label}/{subject}/{recording}.csv"}
    run = train.fit(synth.load_cohort(layout), model="spectrum")
    for name, signal in zip(("adam", "mia", "zoe"), make_signals([1, 0, 1], seed=1), strict=True):
        write_signal(tmp_path / "new" / f"{name}.csv", signal)
    assert run.predict(tmp_path / "new", by="subject").tolist() == ["tremor", "control", "tremor"]


def write_bids_directory(root, has_tremor, *, seed):
    sidecar = {"SamplingFrequency": RATE, "StartTime": 0, "Columns": ["x", "y"]}
    for index, signal in enumerate(make_signals(has_tremor, seed=seed)):
        stem = root / f"sub-{seed}{index:02}" / "beh" / f"sub-{seed}{index:02}_task-rest_physio"
        stem.parent.mkdir(parents=True)
        np.savetxt(f"{stem}.tsv.gz", signal.T, "%.6f", "\t")
        stem.with_suffix(".json").write_text(json.dumps(sidecar))
    (root / "dataset_description.json").write_text('{"Name": "tremor", "BIDSVersion": "1.9.0"}')


def test_bids_directory_is_predicted(tmp_path, capsys):
    write_bids_directory(tmp_path / "data", HAS_TREMOR, seed=1)
    rows = [f"sub-1{index:02}\t{('control', 'tremor')[code]}" for index, code in enumerate(HAS_TREMOR)]
    (tmp_path / "data/participants.tsv").write_text("\n".join(["participant_id\tgroup", *rows, ""]))
    cohort = synth.load_cohort({"root": str(tmp_path / "data"), "label": "group"})
    run = train.fit(synth.split(cohort), model="spectrum", out=tmp_path / "run")
    write_bids_directory(tmp_path / "new", [1, 0, 1], seed=2)
    assert run.predict(tmp_path / "new", by="subject").tolist() == ["tremor", "control", "tremor"]
    assert run.predict(tmp_path / "new/sub-201", by="subject").tolist() == ["control"]
    assert main(["predict", str(tmp_path / "run"), str(tmp_path / "data")]) == 0
    assert "trained on the same recording" in capsys.readouterr().out

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from synth.cli.main import main
from synth.pipeline.job import configure_job
from tests.builders import make_tone_cohort
from tests.commands import compute_run_id, load_job_split
from train.configuration import compose_pretraining_job
from train.models.base import MODELS
from train.models.neural import training
from train.models.neural.base import NetworkModel
from train.serialization import load_model

COHORT_YAML = """
root: data
files: "{label}/{subject}.csv"
reader: table
channels: [x, y]
source_rate: 50
rate: 25
positive: fast
"""
FAST_OVERRIDES = [
    "cohort=tones",
    "recipe=none",
    "model=transformer",
    "model.epochs=2",
    "model.depth=1",
    "device=cpu",
]
WINDOW_OVERRIDE = "cohort.window=1"


def write_tones(root, *, seed=0, prefix=""):
    for recording in make_tone_cohort(per_class=4, lengths=(110, 140), seed=seed).recordings:
        path = root / recording.label / f"{prefix}{recording.subject}.csv"
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(path, recording.values.T, delimiter=",", header="x,y", comments="")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    write_tones(tmp_path / "data")
    (tmp_path / "conf/cohort").mkdir(parents=True)
    (tmp_path / "conf/cohort/tones.yaml").write_text(COHORT_YAML)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def fits(monkeypatch):
    """The training set of every fit."""
    training_sets, fit = [], NetworkModel.fit
    monkeypatch.setattr(
        NetworkModel, "fit", lambda self, data, run: training_sets.append(data) or fit(self, data, run)
    )
    return training_sets


def run_train(*overrides, out="run"):
    assert main(["train", *FAST_OVERRIDES, *overrides, f"out={out}"]) == 0
    return json.loads(Path(out, "metrics.json").read_text())


def read_rows(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


def capture_error(capsys, *arguments):
    capsys.readouterr()
    assert main(arguments) == 1
    return capsys.readouterr().err


def test_run_scores_held_out_subjects_and_is_cached(fits, capsys, tmp_path):
    metrics = run_train(
        "model=bilstm", "~model.depth", "model.hidden=[4]", "recipe=jitter", "recipe.per_class=3"
    )
    predictions, split = read_rows("run/predictions.csv"), load_job_split(FAST_OVERRIDES)
    assert {row["subject"] for row in predictions} == set(split.held_out.subjects)
    assert metrics["accuracy"] == np.mean([row["label"] == row["predicted"] for row in predictions])
    assert metrics["positive"] == "fast"
    assert [row["epoch"] for row in read_rows("run/history.csv")] == ["1", "2"]
    assert load_model(Path("run")).card.source_subjects == split.training.subjects
    assert sum(map(len, fits[0].synthetic(0))) == 6
    assert f"{metrics['balanced_accuracy']:.3f}" in capsys.readouterr().out
    assert not any(str(tmp_path).encode() in data for data in read_files("run").values())

    repeated = run_train(
        "model=bilstm", "~model.depth", "model.hidden=[4]", "recipe=jitter", "recipe.per_class=3"
    )
    assert (repeated, len(fits)) == (metrics, 1)


def test_id_depends_only_on_result_settings():
    def compute_id(*overrides):
        return compute_run_id([*FAST_OVERRIDES, *overrides])

    first = compute_id()
    shutil.copytree("data", "moved")
    assert compute_id("workers=1", "out=x", "cohort.root=moved") == first
    changed = [compute_id(override) for override in ("seed=1", "model.l2=0", "recipe=jitter", "feed=fresh")]
    held_out = load_job_split(FAST_OVERRIDES).held_out.recordings[0]
    with Path("data", held_out.label, f"{held_out.subject}.csv").open("a") as file:
        file.write("1,1\n")
    assert len({first, *changed, compute_id()}) == 6


def test_id_does_not_import_torch():
    script = (
        "import sys; from synth.pipeline.job import configure_job; from train.cli.verbs import TRAIN;"
        f"print(TRAIN.identify(configure_job({FAST_OVERRIDES})), 'torch' in sys.modules)"
    )
    expected = compute_run_id(FAST_OVERRIDES)
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == [expected, "False"]


def test_resumed_run_equals_uninterrupted_run(monkeypatch, capsys, private_cache, tmp_path):
    settings, write = ["recipe=jitter", "recipe.per_class=9", "feed=fresh"], training.write_checkpoint

    def write_and_stop(*arguments):
        write(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(training, "write_checkpoint", write_and_stop)
        assert main(["train", *FAST_OVERRIDES, *settings, "out=resumed"]) == 130
    assert not Path("resumed").exists()
    run_train(*settings, "workers=1", out="resumed")
    assert "Resuming after epoch 1" in capsys.readouterr().err
    assert not list(private_cache.rglob("last.safetensors"))
    monkeypatch.setenv("IMFSYNTH_CACHE", str(tmp_path / "another"))
    run_train(*settings, "workers=2", out="unbroken")
    assert read_files("resumed") == read_files("unbroken")


def test_run_without_held_out_set_has_no_metrics(capsys):
    assert "accuracy" not in run_train("split=all")
    assert "no metrics" in capsys.readouterr().out
    assert len(load_model(Path("run")).card.source_subjects) == 8


def test_folds_are_pooled_for_scoring_and_prediction():
    assert run_train("split=folds", "split.k=2", "split.fold=all")["count"] == 8
    assert len({row["subject"] for row in read_rows("run/predictions.csv")}) == 8
    assert main(["predict", "run", "data", "--out", "new.csv"]) == 0
    assert [float(row["p_fast"]) + float(row["p_slow"]) for row in read_rows("new.csv")] == pytest.approx(
        [1] * 16
    )


def test_predict_applies_training_preparation(capsys):
    metrics = run_train(WINDOW_OVERRIDE)
    assert (metrics["by_window"]["count"], metrics["by_recording"]["count"]) == (8, 4)
    expected = read_rows("run/subjects.csv")[0]
    shutil.copy(Path("data", expected["label"], f"{expected['subject']}.csv"), "=new.csv")
    shutil.rmtree("data")
    shutil.rmtree("conf")
    Path("short.csv").write_text("x,y\n" + "1,2\n3,1\n" * 10)
    assert main(["predict", "run", "=new.csv", "short.csv", "--out", "new.csv"]) == 0
    assert "short gets no prediction" in capsys.readouterr().err
    written = [row for row in read_rows("new.csv") if row["subject"] != "short"]
    refused = [row for row in read_rows("new.csv") if row["subject"] == "short"]
    assert [(row["predicted"], "too short" in row["status"]) for row in refused] == [("", True)] * 3
    assert [row["level"] for row in written] == ["window", "window", "recording", "subject"]
    assert float(written[-1]["p_fast"]) == pytest.approx(float(expected["p_fast"]), abs=1e-5)
    assert written[-1]["subject"] == "'=new"
    assert "exists already" in capture_error(capsys, "predict", "run", "=new.csv", "--out", "new.csv")


@pytest.mark.parametrize("name", ["model.json", "model.safetensors"])
def test_altered_model_is_refused(name, capsys):
    run_train()
    path = Path("run", name)
    path.write_bytes(path.read_bytes().replace(b"fast", b"last").replace(b"\x3c", b"\x3d"))
    assert name in capture_error(capsys, "predict", "run", "data")


def test_pretraining_is_shared_within_sweep(fits, tmp_path):
    write_tones(tmp_path / "large", seed=1, prefix="other")
    pretraining = ["model.pretrained.cohort=tones", f"model.pretrained.root={tmp_path / 'large'}"]
    run_train(*pretraining, "model.reset=1", out="one")
    run_train(*pretraining, "model.reset=2", "seed=1", out="two")
    assert [len(data.real) for data in fits] == [8, 4, 4]
    card = load_model(Path("one")).card
    assert "otherfast0" in card.source_subjects
    assert json.loads(Path("one/run.json").read_text())["settings"]["pretrained"]["id"] in card.parents
    assert not any(str(tmp_path).encode() in data for data in read_files("one").values())


def test_pretrained_model_with_leakage_is_refused(tmp_path, capsys):
    run_train(out="same_split")
    run_train("model.pretrained=same_split")
    write_tones(tmp_path / "renamed", prefix="other")
    run_train("split=all", "cohort.root=renamed", out="everyone")
    assert "held-out" in capture_error(capsys, "train", *FAST_OVERRIDES, "model.pretrained=everyone")
    assert "model.width" in capture_error(
        capsys, "train", *FAST_OVERRIDES, "model.pretrained=same_split", "model.width=8"
    )


def test_dataset_with_leakage_is_refused_before_fitting(fits, capsys):
    assert main(["make", *FAST_OVERRIDES, "recipe=jitter", "split=all", "out=everyone"]) == 0
    assert "held-out" in capture_error(capsys, "train", *FAST_OVERRIDES, "dataset=everyone")
    assert not fits


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("features=spectrogram", "takes signals"),
        ("model.epoch=3", "Did you mean epochs"),
        ("model.heads=5", "model.heads=5"),
        ("model.pretrained=nowhere", "nowhere"),
        ("model.pretrained.cohort=tones", "model.pretrained.root is missing"),
        ("device=cuda:99", "device=cuda:99"),
    ],
)
def test_invalid_settings_are_refused(override, message, capsys):
    assert message in capture_error(capsys, "train", *FAST_OVERRIDES, override)


@pytest.mark.parametrize("window", [5, 10])
def test_ecg_experiment_pretrains_on_sibling_directory_with_same_window(window, public_data):
    root = f"cohort.root={public_data / 'mitdb'}"
    model = MODELS.build_plugin(
        configure_job(["experiment=ecg_transfer", root, f"cohort.window={window}"]).model
    )
    job = compose_pretraining_job(model, model.pretrained, device="cpu")
    parent = MODELS.build_plugin(job.model)
    assert job.cohort.root_directory.resolve() == (public_data / "cinc2017").resolve()
    assert (job.cohort.window, job.split.name) == (window, "all")
    assert (parent.get_architecture(), parent.pretrained) == (model.get_architecture(), None)

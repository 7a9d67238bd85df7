import re
import shutil
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import synth
import train
from benchmarks.jobs import compute_job_metrics
from synth.cli.main import main
from synth.core import progress
from synth.pipeline.job import configure_job
from tests.commands import load_job_cohort
from train.studies.protocol import Protocol

CONF = Path(__file__).parents[2] / "conf"
PROTOCOL_YAML = """
shared: cohort=tones model=spectrum device=cpu seed=range(3) recipe.per_class=6
sweeps:
  - recipe=none,duplicate
  - recipe=jitter,duplicate
source: a <b>paper</b>
published:
  recipe=jitter: [90, 80, 100]
  recipe=cgan: [1, 2, 3]
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, write_project):
    write_project(tmp_path)
    (tmp_path / "conf/study").mkdir()
    (tmp_path / "conf/study/mine.yaml").write_text(PROTOCOL_YAML)
    monkeypatch.chdir(tmp_path)


def compute_run_metrics(*overrides):
    shared = ["cohort=tones", "model=spectrum", "device=cpu", "recipe.per_class=6"]
    return compute_job_metrics(*shared, *overrides)


def test_study_matches_individual_runs_and_lists_published_scores(read_rows, capsys, tmp_path, monkeypatch):
    assert main(["study", "mine", "workers=2", "out=answer"]) == 0
    assert Counter(row["recipe"].split()[0] for row in read_rows("answer/runs.csv")) == dict.fromkeys(
        ("none", "duplicate", "jitter"), 3
    )
    monkeypatch.setenv("IMFSYNTH_CACHE", str(tmp_path / "another"))
    individual_runs = [compute_run_metrics("recipe=jitter", f"seed={seed}") for seed in range(3)]
    (row,) = read_rows("answer/published.csv")
    for metric in "accuracy", "sensitivity", "specificity":
        assert float(row[metric]) == pytest.approx(np.mean([run[metric] for run in individual_runs]))
    gaps = [abs(run["mcc"] - run["kappa"]) for run in individual_runs]
    assert float(row["mcc_kappa_gap"]) == pytest.approx(np.mean(gaps))
    assert row["published_sensitivity"] == "0.8" and "(80.0)" in capsys.readouterr().out
    assert "a &lt;b&gt;paper" in Path("answer/comparison.html").read_text()


def test_failed_job_does_not_stop_others_and_rerun_uses_cache(capsys, private_cache):
    def list_cached_runs():
        return {path: path.stat().st_ino for path in private_cache.glob(f"runs/run-*/{'metrics.json'}")}

    assert main(["study", "mine", "workers=1", "recipe=none,rotate,jitter"]) == 1
    assert "3 of 9 jobs failed; a rerun does only those. [seed=0 recipe=rotate]" in capsys.readouterr().err
    before = list_cached_runs()
    assert len(before) == 6 and main(["study", "mine", "workers=1"]) == 0
    assert len(list_cached_runs()) == 9 and before.items() <= list_cached_runs().items()


@pytest.mark.parametrize(
    ("arguments", "text", "message"),
    [
        (["mien"], PROTOCOL_YAML, "Did you mean mine"),
        (["mine"], "sweep: [seed=1]", "study.mine.sweep is not a setting"),
        (["mine"], "sweeps: [", "not valid"),
        (["mine"], "- seed=1", "study.mine"),
        (["mine"], "sweeps: [jitter]", "jitter is not an override"),
        (["mine", "seed=range(1000000000)"], PROTOCOL_YAML, "over 100,000 jobs"),
        (["mine", "seed=range(0)"], PROTOCOL_YAML, "no job"),
        (["mine", "split=all"], PROTOCOL_YAML, "holds nobody out"),
        (["mine", "cohort.root=nowhere"], PROTOCOL_YAML, "nowhere"),
    ],
)
def test_invalid_protocol_is_refused(arguments, text, message, capsys):
    Path("conf/study/mine.yaml").write_text(text)
    assert main(["study", *arguments]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("name", sorted(path.stem for path in CONF.glob("study/*.yaml")))
def test_packaged_protocol_composes_and_avoids_development_seeds(name):
    protocol = Protocol.from_name(name)
    seeds = {
        int(argument[5:])
        for job in protocol.expand_sweeps([])
        for argument in job
        if argument.startswith("seed=")
    }
    assert min(seeds) >= 10
    jobs = protocol.expand_sweeps(["seed=200"])
    assert {"none", "duplicate"} < {configure_job(job).recipe.name for job in jobs}
    assert all(any(set(setting.split()) <= set(job) for job in jobs) for setting in protocol.published)


@pytest.mark.parametrize("experiment", ["pads", "uci_spiral"])
def test_recommended_experiment_accepts_any_recipe_and_model(experiment):
    def configure_experiment(*overrides):
        return configure_job([f"experiment={experiment}", *overrides])

    assert configure_experiment().recipe.steps[0].name == "graft"
    assert configure_experiment("recipe=jitter").model_dump(
        exclude={"recipe"}
    ) == configure_experiment().model_dump(exclude={"recipe"})
    assert (
        configure_experiment("model=bilstm").model["asinh"]
        and not configure_job(["model=bilstm"]).model["asinh"]
    )
    assert not configure_experiment("model=bilstm", "model.asinh=false").model["asinh"]
    assert configure_experiment("model=minirocket").cohort == configure_experiment().cohort


@pytest.mark.parametrize("experiment", ["pads", "uci_spiral"])
def test_recommended_experiment_learns_its_cohort(experiment, public_data):
    overrides = [f"experiment={experiment}", f"cohort.root={public_data / experiment}"]
    assert compute_job_metrics(*overrides)["balanced_accuracy"] > 0.75


def test_7_ms_spirals_share_one_sampling_step(public_data):
    cohort = load_job_cohort(["cohort=uci_spiral_7ms", f"cohort.root={public_data / 'uci_spiral'}"])
    assert {round(recording.acquisition["step"]) for recording in cohort.recordings} == {7}
    assert Counter(recording.label for recording in cohort.recordings) == {"control": 14, "parkinson": 36}


def test_default_study_matches_python(capsys, read_rows):
    overrides = [
        "cohort=tones",
        "model=spectrum",
        "recipe=jitter",
        "recipe.per_class=6",
        "seed=range(3)",
        "workers=1",
    ]
    assert main(["study", *overrides, "out=answer"]) == 0
    assert capsys.readouterr().out.startswith(
        "Trained on 8 subjects and the samples of jitter, the model has"
    )
    assert [float(row["training_subjects"]) for row in read_rows("answer/curve.csv")] == [4, 8, 4, 8]
    assert (
        Path("answer/subjects.pdf").read_bytes()[:4] == b"%PDF"
        and "<svg" in Path("answer/subjects.svg").read_text()
    )
    methods = Path("answer/methods.txt").read_text()
    assert all(
        fragment in methods
        for fragment in ("fast 8, slow 7", synth.__version__, "sigma=0.03", "train_fraction=0.5")
    )
    study = train.study(
        synth.load_cohort("tones"), recipes=["jitter"], per_class=6, model="spectrum", repeats=3
    )
    assert study.render_files()["curve.csv"] == Path("answer/curve.csv").read_bytes()


def test_learning_curve_splits_are_nested_with_same_test_set():
    splits = [synth.split(synth.load_cohort("tones"), used=used, seed=4) for used in (0.25, 0.5, 1)]
    quarter, half, whole = (set(split.training.subjects) for split in splits)
    assert quarter < half < whole and len({split.held_out.subjects for split in splits}) == 1


def test_predict_scores_external_cohort_without_seen_subjects(capsys, tmp_path):
    assert main(["train", "cohort=tones", "model=spectrum", "recipe=none", "cohort.window=1", "out=run"]) == 0
    run, _ = train.load("run"), capsys.readouterr()
    shutil.copytree("data", "outside")
    subject = run.model.card.source_subjects[0]
    path = next(Path("outside").rglob(f"{subject}.csv"))
    np.savetxt(path.with_stem("renamed"), 2 * np.loadtxt(path, skiprows=1), header="x", comments="")
    for argument in (["outside"], ["cohort=tones", "cohort.root=outside"]):
        assert main(["predict", "run", *argument]) == 0
        output = capsys.readouterr().out
        assert re.search(rf"trained on the same recording: .*{subject}.*renamed", output)
        score = run.metrics["by_subject"]["balanced_accuracy"]
        assert re.search(rf"8 subjects.*16 windows\nbalanced_accuracy +{score:.3f}", output)


def test_progress_estimate_is_logged(monkeypatch, capsys):
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=iter([0, 4, 12]).__next__))
    with progress.show_progress("Training", 10, always=True) as advance:
        advance(1)
        advance(1.4)
    assert capsys.readouterr().err == "Training: 2 of 10, about 43 s left\n"

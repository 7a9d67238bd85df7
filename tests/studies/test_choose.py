"""`imfsynth choose` writes settings into conf/ that rebuild the chosen result."""

import json
import subprocess
from pathlib import Path

import pytest

import synth
import train
from synth.cli.main import main
from synth.config.params import update_params
from synth.config.project import get_packaged_conf_directory
from synth.pipeline.job import configure_job
from tests.artifacts.samples import read_files
from tests.commands import compute_run_id

FAST_OVERRIDES = ["model=linear", "model.modes=0", "recipe=jitter"]
CONFIG = Path("conf/config.yaml")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, write_project):
    write_project(tmp_path)
    monkeypatch.chdir(tmp_path)
    packaged = (get_packaged_conf_directory() / "config.yaml").read_text()
    CONFIG.write_text(packaged.replace("simulated", "tones"))


def replace_in_config(old, new):
    assert old in CONFIG.read_text()
    CONFIG.write_text(CONFIG.read_text().replace(old, new))


def read_id(run):
    return json.loads(Path(run, "run.json").read_text())["id"]


def test_best_job_of_a_sweep_becomes_the_default(capsys):
    sweep = ["recipe.sigma=0.1,30", "recipe.per_class=6", "cohort.window=1", "seed=3,4", "include_real=false"]
    assert main(["train", "-m", *FAST_OVERRIDES, *sweep, "out=sweep"]) == 0
    assert main(["choose", "sweep"]) == 0
    best_sigma = train.compare("sweep").ranking["recipe.sigma"][0]
    assert compute_run_id([]) == read_id(f"sweep/recipe.sigma={best_sigma:g},seed=3")
    assert "# follows the cohort's size" in CONFIG.read_text()

    # Later overrides and edits still apply.
    assert configure_job(["recipe=duplicate"]).recipe.per_class == 6
    assert configure_job(["seed=9"]).split.seed == 9
    with Path("conf/cohort/tones.yaml").open("a") as file:
        file.write("exclude: [fast0]\n")
    assert configure_job().cohort.exclude == ["fast0"]

    before = read_files(Path("conf"))
    assert main(["choose", "sweep/recipe.sigma=30,seed=4"]) == 1
    assert "conf/ is unchanged" in capsys.readouterr().err and read_files(Path("conf")) == before
    assert main(["choose", "sweep/recipe.sigma=30,seed=4", "--force"]) == 0
    job = configure_job()
    assert (job.recipe.sigma, job.seed, job.cohort.exclude, job.cohort.window) == (30, 4, ["fast0"], 1)


def test_dataset_replaces_conflicting_values_and_experiments(monkeypatch):
    split = synth.split(synth.load_cohort("tones", exclude=["slow1"]), "count", subjects=3, seed=7)
    dataset = synth.make(split, recipe="scaling", per_class=4, seed=2, out="dataset")
    replace_in_config("recipe:\n", "recipe:\n  strength: 2\n")
    Path("params.yaml").write_text("# A DVC experiment changed these settings of conf/: {}\ncohort: {}\n")
    monkeypatch.chdir("data")
    assert main(["choose", "../dataset"]) == 1
    assert main(["choose", "../dataset", "cohort.exclude=[slow1]"]) == 0
    monkeypatch.chdir("..")
    assert main(["make", "out=again"]) == 0 and synth.open("again").attrs["id"] == dataset.attrs["id"]
    assert not Path("params.yaml").exists() and str(Path.cwd()).encode() not in b"".join(
        read_files(Path("conf")).values()
    )


def test_choosing_none_keeps_the_count_of_other_recipes():
    assert main(["train", *FAST_OVERRIDES, "recipe=none", "out=run"]) == main(["choose", "run"]) == 0
    assert compute_run_id([]) == read_id("run")
    assert configure_job(["recipe=jitter"]).recipe.per_class == "auto"


def test_tune_result_keeps_its_split():
    assert main(["tune", *FAST_OVERRIDES, "recipe.per_class=4", "split.seed=5", "folds=2"]) == 0
    expected = compute_run_id(["experiment=tuned"])
    assert main(["choose", "tuned"]) == 0
    assert compute_run_id([]) == expected and configure_job().split.seed == 5


def test_revision_does_not_restore_an_excluded_subject(capsys):
    update_params(Path("params.yaml"), is_experiment=False)
    Path("results/ids").mkdir(parents=True)
    Path("results/ids/train").write_text(compute_run_id([]))
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "params.yaml", "results"], [*identity, "commit", "-m", "Start"]):
        subprocess.run(["git", *arguments], check=True, capture_output=True)
    replace_in_config("recipe:\n", "recipe:\n  strength: 3\n")
    assert main(["choose", "HEAD"]) == 0 and configure_job().recipe.strength == 1
    with Path("conf/cohort/tones.yaml").open("a") as file:
        file.write("exclude: [fast0]\n")
    assert main(["choose", "HEAD"]) == 1 and "another dataset" in capsys.readouterr().err
    assert main(["choose", "HEAD", "--force"]) == 0 and configure_job().cohort.exclude == ["fast0"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent"], "neither a path nor a git revision"),
        (["data"], "holds no training run"),
        (["other.yaml"], "not a file in conf/experiment/"),
        (["data", "seed=1"], "seed would change the choice"),
    ],
)
def test_invalid_source_is_refused(arguments, message, capsys):
    assert main(["choose", *arguments]) == 1
    assert message in capsys.readouterr().err

"""Run DVC on a project that `init` created."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

import synth
import train
from synth.cli import dvc_stages
from synth.cli.dvc_stages import PARAMS_FILE, _read_stage_params
from synth.cli.init import TEMPLATES
from synth.cli.main import main
from synth.core.threads import get_worker_count
from synth.pipeline.job import configure_job
from tests.commands import add_commands_to_path, compute_run_id
from tests.pipeline.cohort_files import DECLARATION, write_cohort_files, write_subject

CHECKOUT = Path(__file__).parents[2]


def run_command(*command):
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def reproduce_stages():
    return re.findall(r"Running stage '(\w+)'", run_command("dvc", "repro"))


def replace_text(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


@pytest.fixture
def project(tmp_path, monkeypatch):
    add_commands_to_path(monkeypatch)
    monkeypatch.delenv("IMFSYNTH_CACHE")
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.invalid")
    assert main(["init", str(tmp_path / "project")]) == 0
    monkeypatch.chdir(tmp_path / "project")
    write_cohort_files(tmp_path)  # outside the project, so DVC does not track it
    Path("conf/cohort/mine.yaml").write_text(DECLARATION.replace("data/", "../data/"))
    for old, new in (("simulated", "mine"), ("per_class: auto", "per_class: 6")):
        replace_text("conf/config.yaml", old, new)
    Path("conf/model/bilstm.yaml").write_text("name: bilstm\nhidden: [4]\nepochs: 2\n")
    return tmp_path / "data/my_study"


def test_repro_reruns_only_affected_stages(project, tmp_path):
    Path("data/private.csv").write_text("a recording that must stay here")
    assert reproduce_stages() == ["plan", "decompose", "fit", "make", "train"]
    assert reproduce_stages() == ["plan"]
    replace_text("conf/config.yaml", "per_class: 6", "per_class: 5")
    assert reproduce_stages() == ["plan", "make", "train"]
    write_subject(project, "control", "person00", seed=41)
    assert reproduce_stages() == ["plan", "decompose", "make", "train"]

    metrics_table = run_command("dvc", "metrics", "show")
    assert "balanced_accuracy" in metrics_table and max(map(len, metrics_table.splitlines())) < 120
    plots = json.loads(run_command("dvc", "plots", "show", "--json"))["data"]
    assert all(plots[name][0]["content"]["data"]["values"] for name in ("loss", "confusion"))
    assert "person0" not in json.dumps(plots)

    run_command("dvc", "remote", "add", "-d", "shelf", str(tmp_path / "remote"))
    run_command("dvc", "push")
    pushed = {path.read_bytes() for path in (tmp_path / "remote").rglob("*") if path.is_file()}
    assert Path("results/dataset/zarr.json").read_bytes() in pushed
    private = [*Path("data").rglob("*.*"), *Path("results/store/imf/c").rglob("*")]
    assert not pushed & {path.read_bytes() for path in private if path.is_file()}

    run_command("git", "add", "-A")
    run_command("git", "commit", "-m", "Share")
    run_command("git", "clone", ".", str(tmp_path / "clone"))
    run_command("dvc", "--cd", str(tmp_path / "clone"), "pull")
    assert main(["verify", str(tmp_path / "clone/results/dataset")]) == 0


def test_experiments_apply_overrides_directly_and_queued(project, capsys):
    run_command("git", "add", "-A")
    run_command("git", "commit", "-m", "Start")
    Path("data/private.csv").write_text("not yet known to DVC")
    run_command("dvc", "exp", "run", "-S", "recipe=jitter", "-S", "seed=3")
    assert Path("data/private.csv").exists()
    assert synth.open("results/dataset").attrs["settings"]["seed"] == 3

    run_command("git", "add", "-A")
    run_command("git", "commit", "-m", "Choose jitter")
    assert reproduce_stages() == ["plan"]  # the experiment is kept

    run_command("dvc", "exp", "run", "-S", "recipe=graft")
    run_command("dvc", "exp", "run", "--queue", "-S", "recipe=graft", "-S", "seed=5")
    run_command("dvc", "exp", "run", "--queue", "-n", "queued", "-S", "recipe=jitter", "-S", "seed=4")
    run_command("dvc", "exp", "run", "--run-all")
    assert synth.open("queued").attrs["settings"]["seed"] == 4
    assert main(["choose", "queued"]) == 0 and compute_run_id([]) == train.load("queued").metrics["id"]
    run_command("dvc", "exp", "apply", "queued")
    assert not re.search(r"results/store/|data/.*csv", run_command("git", "rev-list", "--all", "--objects"))
    assert len(list(Path(".imfsynth/runs").iterdir())) == 4  # the queued runs used the project's cache
    os.environ["IMFSYNTH_CACHE"] = "elsewhere"
    assert main(["train", "recipe=jitter", "seed=4", "out=direct"]) == 0
    assert Path("direct/predictions.csv").read_text() == Path("results/run/predictions.csv").read_text()


def test_queued_run_resolves_untracked_paths(tmp_path, monkeypatch):
    for name in ("project/base", "project/a", "copy/b"):
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "copy")
    monkeypatch.setenv("DVC_ROOT", str(tmp_path / "project"))
    base = str(tmp_path / "project/base")
    for pretrained, expected in (
        ("base", base),
        ({"cohort": "a", "root": "base"}, {"cohort": "a", "root": base}),
    ):
        PARAMS_FILE.write_text(json.dumps({"store": ["a", "b"], "model": {"pretrained": pretrained}}))
        assert _read_stage_params() == {
            "store": [str(tmp_path / "project/a"), "b"],
            "model": {"pretrained": expected},
        }


def test_init_preserves_existing_files(project):
    existing_paths = [Path("dvc.yaml"), Path("conf/config.yaml"), next(Path("data/simulated").rglob("*.*"))]
    for path in existing_paths:
        path.write_text("mine")
    assert main(["init"]) == 0
    assert [path.read_text() for path in existing_paths] == ["mine"] * 3


def test_init_enables_hydra_in_existing_dvc_project(project):
    Path(".dvc/config").write_text("[core]\n    autostage = true")
    assert main(["init"]) == main(["init"]) == 0
    assert {"core.autostage=true", "hydra.enabled=true"} <= set(
        run_command("dvc", "config", "--list").split()
    )


def test_new_project_matches_data_dvc(project):
    before = Path("data.dvc").read_text()
    run_command("dvc", "commit", "--force", "data.dvc")
    assert Path("data.dvc").read_text() == before


def test_checkout_matches_init_templates():
    for template, target in TEMPLATES.items():
        assert (CHECKOUT / target).read_text() == (CHECKOUT / "synth/cli/template" / template).read_text()


def test_new_project_uses_packaged_conf(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    packaged = configure_job()
    assert main(["init"]) == 0
    assert sorted(path.name for path in Path("conf").rglob("*.yaml")) == ["config.yaml", "simulated.yaml"]
    assert configure_job() == packaged
    Path("conf/recipe/default.yaml").write_text("defaults: [jitter]\n")  # simulates a package upgrade
    assert configure_job().recipe.name == "jitter"


def test_fit_stage_applies_workers(project, monkeypatch):
    def record_worker_count(job):
        return f"{get_worker_count()} {job.workers}"

    replace_text("conf/config.yaml", "workers: null", "workers: 7")
    monkeypatch.setattr(dvc_stages, "_run_fit", record_worker_count)
    assert main(["stage", "plan"]) == 0
    assert dvc_stages.run_needed_stage("fit") == "7 7"

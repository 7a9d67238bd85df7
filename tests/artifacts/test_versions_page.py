"""The walk-through in docs/versions.md, with real git repositories and DVC."""

import pickle
import re
import shlex
import subprocess
import sys
from itertools import groupby
from pathlib import Path

import pytest

import synth
import train
from synth.artifacts.storage.git import resolve_revision
from synth.errors import InputError
from synth.pipeline.job import configure_job
from tests.artifacts import samples
from tests.commands import compute_run_id, read_code_blocks, run_shell, set_user_environment

BLOCK_IMFSYNTH = "import sys; sys.modules.update(synth=None, train=None)\n"


@pytest.fixture
def project(run_cli, tmp_path, monkeypatch):
    """A project of eight short drawings, with a fast model and the plot that release 0.3 declared."""
    set_user_environment(tmp_path, monkeypatch)
    run_cli("init", "project")
    monkeypatch.chdir("project")
    monkeypatch.setenv("PROJECT", str(Path.cwd()))
    monkeypatch.setenv("REMOTE", str(tmp_path / "remote"))
    for path in Path("data").rglob("*.csv"):
        if int(path.stem[-2:]) > 4:
            path.unlink()
    for name, old, new in (
        ("conf/cohort/simulated.yaml", r"(?m)^rate: .*", "rate: 20"),
        ("conf/config.yaml", "model: default", "model: linear"),
        ("dvc.yaml", "confusion.csv", "predictions.csv"),
    ):
        Path(name).write_text(re.sub(old, new, Path(name).read_text()))
    return Path.cwd()


def run_block(run_cli, block):
    """Run a block's imfsynth commands in this process, which saves their imports, and the rest in bash."""
    outputs = []
    for is_verb, group in groupby(block.splitlines(), lambda line: line.startswith("imfsynth ")):
        lines = list(group)
        outputs += (
            [run_cli(*shlex.split(line)[1:]) for line in lines] if is_verb else [run_shell("\n".join(lines))]
        )
    return "\n".join(outputs)


def read_run_ids(location):
    return {run.metrics["id"] for run in map(train.load, Path(location).glob("*/"))}


def check_revisions_as_locations(run_cli, monkeypatch):
    first, run = synth.open("v1"), train.load("v2")
    assert first.attrs["id"] != synth.open("v2").attrs["id"] == synth.open("results/dataset").attrs["id"]
    assert run.metrics == train.load("results/run").metrics
    assert synth.verify(pickle.loads(pickle.dumps(resolve_revision("v1")))).endswith(first.attrs["id"])
    assert len(synth.load_cohort("v1").subjects) == 8
    assert run_cli("predict", "v2", "data/simulated") == run_cli("predict", "results/run", "data/simulated")
    assert "Only one of" in run_cli("diff", "v1", "results/run", fails=True)
    with monkeypatch.context() as patch:
        patch.chdir("conf")
        assert compute_run_id(["dataset=v2"]) == run.metrics["id"] != compute_run_id(["dataset=v1"])
        assert configure_job(["borrow=v1"]).synthesis.sources[0].artifact.kind == "store"
        assert synth.open(run_cli("make", "v1").strip()).attrs["id"] == first.attrs["id"]
        assert synth.open(run_cli("make", "store=v1").strip()).attrs["parents"] == first.attrs["parents"]


def test_versions_page_commands_run(project, run_cli, monkeypatch):
    publish, fetch, inspect, trace, export, withdraw = read_code_blocks("versions.md")
    assert "The best of 4 settings is recipe=virtual" in run_block(run_cli, publish)
    assert train.load("results/run").metrics["id"] in read_run_ids("outputs/sweep")
    assert "predictions.csv" not in Path("dvc.yaml").read_text()

    run_shell(f"cd ..\n{fetch}")
    code = BLOCK_IMFSYNTH + "".join(read_code_blocks("versions.md", "python"))
    scores = subprocess.check_output([sys.executable, "-c", code], cwd="../colleague", text=True).split()
    assert len(scores) == 2 and all(0.5 <= float(score) <= 1 for score in scores)
    with monkeypatch.context() as patch:
        patch.chdir("../colleague")
        assert synth.verify("v1").startswith("dataset")  # from the remote
        with pytest.raises(InputError, match="DVC keeps no copy of a store"):
            synth.load_cohort("v1")

    output = run_block(run_cli, inspect)
    log, score = output.partition("Synthetic dataset")[0], train.load("v1").metrics["balanced_accuracy"]
    assert re.search(r"(?s)^v2 .*per_class: auto -> \d+.*\nv1 .*first version", log)
    assert f"scores   balanced_accuracy {score:.3f}" in log.partition("first version")[2]
    assert "recordings: identical" in output and "held-out subjects: identical" in output
    assert "The best of 2 settings" in output and re.search(r"\n\d +v1 ", output)
    check_revisions_as_locations(run_cli, monkeypatch)

    output = run_block(run_cli, trace + export)
    assert "slot 0: recording" in output and "recordings tremor/sim_t03" in output
    assert (project.parent / "for_keras/dataset.npz").exists()
    assert "found in 0 of" in run_block(run_cli, withdraw)
    assert [name for name, data in samples.read_files(project).items() if b"sim_t03" in data] == []
    assert train.compare("v2", "HEAD").summary["revision"].nunique() == 2  # only the recordings differ
    assert re.search(r"source subjects: \d added, \d removed|the recordings or", run_cli("log", "-n", "1"))
    run_shell("rm -r $REMOTE")
    assert "fetch" in run_cli("show", "v1", fails=True).lower()
    assert "not available" in run_cli("log")

"""The commands in the docs, run verbatim, with real git repositories and DVC."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import synth
from synth.artifacts.storage.containers import MANIFEST_FILE
from tests.artifacts import samples
from tests.artifacts.servers import serve_http, serve_s3
from tests.commands import read_code_blocks, run_shell, set_user_environment


@pytest.fixture
def project(run_cli, tmp_path, monkeypatch):
    """A fresh project as the working directory, reduced to eight short drawings."""
    set_user_environment(tmp_path, monkeypatch)
    run_cli("init", "project")
    monkeypatch.chdir("project")
    for path in Path("data").rglob("*.csv"):
        if int(path.stem[-2:]) > 4:
            path.unlink()
    cohort = Path("conf/cohort/simulated.yaml")
    cohort.write_text(re.sub(r"(?m)^rate: .*", "rate: 20", cohort.read_text()))
    return Path.cwd()


def test_excluding_subject_equals_deleting_its_files(project, run_cli):
    excluded = run_cli("make", "cohort.exclude=[sim_t03]", "out=excluded").strip()
    Path("data/simulated/tremor/sim_t03.csv").unlink()
    run_cli("cache", "prune", "--all")
    deleted = run_cli("make", "out=deleted").strip()
    assert samples.read_files(Path(deleted)) == samples.read_files(Path(excluded))


def test_sharing_page_commands_run(project, run_cli, tmp_path, monkeypatch):
    stores = tmp_path / "stores"
    monkeypatch.setenv("REMOTE", "s3://lab/dvc")
    monkeypatch.setenv("STORES", str(stores))
    *team_a, team_b = read_code_blocks("sharing.md")
    with serve_s3(monkeypatch, "lab") as s3, serve_http(tmp_path) as (address, _):
        run_shell("".join(team_a))
        shared = samples.read_files(stores / "spirals")
        uploaded = {name: data for name, data in s3.cat(s3.find("lab")).items() if not name.endswith(".dir")}
        assert set(uploaded.values()) == set(shared.values())
        assert "sim_" not in run_cli("show", stores / "spirals")

        # From here on, the files can come from the remote alone.
        for directory in (project / "data", stores / "spirals", stores / ".dvc/cache"):
            shutil.rmtree(directory)
        assert "balanced" in run_shell(team_b).lower()
        monkeypatch.chdir(tmp_path / "team_b")
        shutil.rmtree("data")
        run_shell(f"git clone {stores} ../clone && cd ../clone && dvc pull")
        s3.put("team_a", "lab/spirals", recursive=True)
        for store in ("../clone/spirals", "../team_a.zip", "s3://lab/spirals", f"{address}/team_b/team_a"):
            run_cli("cache", "prune", "--all")
            dataset_path = Path(run_cli("make", f"store={store}", "recipe.per_class=20").strip())
            assert (dataset_path / MANIFEST_FILE).read_bytes() == Path(
                "synthetic", MANIFEST_FILE
            ).read_bytes()


def test_two_teams_stores_combine(project, run_cli):
    run_cli("decompose", "cohort.exclude=[sim_c01,sim_t01]", "out=a")
    run_cli("pack", run_cli("decompose", "cohort.exclude=[sim_c02,sim_t02]").strip(), "b.zip")
    dataset = synth.open(run_cli("make", "store=[a,b.zip]", "split=all").strip())
    assert len(dataset.attrs["source_subjects"]) == 8
    run_cli("decompose", "cohort.rate=10", "out=slower")
    assert "rate is" in run_cli("make", "store=[a,slower]", fails=True)


def test_train_rejects_pseudonymised_joint_store_with_test_subjects(project, run_cli):
    run_cli(
        "pack",
        run_cli("decompose", "decompose.joint=true", "cohort.stretch=128", "split=all").strip(),
        "joint.zip",
    )
    run_cli("make", "store=joint.zip", "split=all", "out=theirs")
    for override in ("store=joint.zip", "dataset=theirs"):
        assert "held-out subjects" in run_cli(
            "train", override, "cohort.stretch=128", "model=linear", fails=True
        )


def test_two_labs_borrow_and_one_subject_withdraws(public_data, run_cli, tmp_path, monkeypatch):
    """The borrowing page, on five subjects of each preset, with a few windows of each activity."""
    set_user_environment(tmp_path, monkeypatch)
    for team in ("lender", "receiver"):
        run_cli("init", team)
    (lent := Path("lender/data/hapt")).mkdir()
    events = np.loadtxt(public_data / "hapt/labels.txt", int)
    events = events[(events[:, 1] <= 5) & (events[:, 0] % 2 == 1)]
    np.savetxt(lent / "labels.txt", np.c_[events[:, :4], np.minimum(events[:, 4], events[:, 3] + 260)], "%d")
    for recording in np.unique(events[:, 0]):
        for path in (public_data / "hapt").glob(f"*_exp{recording:02}_*"):
            shutil.copyfile(path, lent / path.name)
    for path in (public_data / "dsads").glob("torso/p[1-5]/*.npy"):
        (copy := "receiver/data" / path.relative_to(public_data)).parent.mkdir(parents=True, exist_ok=True)
        np.save(copy, np.load(path)[:3])
    config = Path("receiver/conf/config.yaml").absolute()
    config.write_text(config.read_text().replace("per_class: auto", "per_class: 20"))

    lend, borrow, name, drop = read_code_blocks("borrowing.md")
    assert "Signature pack" in run_shell(f"cd lender\n{lend}{name}")
    monkeypatch.chdir("receiver")
    output = run_shell(borrow)
    assert "unit g to m/s^2; rate 50 to 25 Hz" in output and "against not borrowing" in output
    withdrawn = Path("../withdrawn.txt").read_text().strip()
    assert withdrawn in synth.open("outputs/borrowed")["donor_subject"]
    output = run_shell(drop)
    assert "without 1 of the 1" in output and "outputs/borrowed" in output and "/runs/run-" in output

    Path("../lender/data/hapt").rename("data/hapt")
    text = config.read_text().replace("cohort: simulated", "cohort: dsads")
    config.write_text(text.replace("borrow: null", "borrow: {cohort: hapt, window: 5, exclude: ['03']}"))
    run_shell("dvc repro make")
    assert {"01", "03", "05"} & set(synth.open("results/dataset").attrs["source_subjects"]) == {"01", "05"}

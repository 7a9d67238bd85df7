"""Commits under failing locks and kills, and results in git repositories."""

import errno
import fcntl
import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from synth.artifacts.format.opening import verify_artifact
from synth.artifacts.storage import atomic, cache
from synth.artifacts.storage.checksums import ChecksummedDirectory, write_checksums, write_directory
from synth.artifacts.storage.git import resolve_revision
from synth.artifacts.storage.output import replace_directory, write_output
from synth.artifacts.storage.reports import embed_checksum, write_report
from synth.core.hashing import make_id
from synth.errors import CorruptArtifactError, InputError
from tests.commands import set_user_environment

FILES = {"table.csv": b"subject,label\r\nann,tremor\r\n", "card.json": b'{\n"id": 1\n}\n'}
ENTRY_ID = make_id("run", "1")


def write_files(directory):
    write_directory(directory, FILES, subjects=None)


def make_writer(between):
    """Return a writer that calls `between` after its first file, and recreates its directory as zarr does."""

    def write_two_files(directory):
        (directory / "first").write_text("1")
        between()
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "second").write_text("2")
        write_checksums(directory)

    return write_two_files


def run_in_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments)
    thread.start()
    thread.join()


def run_git(*arguments):
    return subprocess.run(["git", *arguments], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def ineffective_locks(monkeypatch):
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)


@pytest.fixture
def repository(tmp_path, monkeypatch):
    set_user_environment(tmp_path, monkeypatch)
    run_git("init", "project")
    monkeypatch.chdir("project")
    return tmp_path / "project"


@pytest.mark.usefixtures("ineffective_locks")
def test_two_writers_without_exclusion_commit_a_complete_entry():
    other_writer = make_writer(lambda: None)
    writer = make_writer(lambda: run_in_thread(cache.build_entry, "runs", ENTRY_ID, other_writer))
    assert set(ChecksummedDirectory(cache.build_entry("runs", ENTRY_ID, writer)).files) == {"first", "second"}
    assert not list(cache.get_cache_root().glob("partial/*"))


@pytest.mark.usefixtures("ineffective_locks")
def test_writer_whose_files_were_pruned_commits_nothing():
    writer = make_writer(lambda: run_in_thread(cache.remove_stale_files, cache.get_cache_root()))
    with pytest.raises(InputError, match="Another process removed"):
        cache.build_entry("runs", ENTRY_ID, writer)
    assert not cache.get_entry_path("runs", ENTRY_ID).exists()


@pytest.mark.usefixtures("ineffective_locks")
@pytest.mark.parametrize("name", ["out", "out.zip"])
def test_concurrent_update_without_exclusion_is_not_lost(tmp_path, name):
    out = str(tmp_path / name)
    with pytest.raises(InputError, match="Another process changed"):
        write_output(out, make_writer(lambda: run_in_thread(write_output, out, write_files)))
    assert set(ChecksummedDirectory(out).files) == set(FILES)


def test_writes_work_and_exclude_each_other_without_file_locks(tmp_path, monkeypatch):
    def raise_no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    def try_removal():
        removals.append(atomic.remove_staging_directory(tmp_path / ".out.partial"))

    removals = []
    monkeypatch.setattr(fcntl, "flock", raise_no_locks)
    assert verify_artifact(cache.build_entry("runs", ENTRY_ID, write_files)) == "2 files"
    out = replace_directory(tmp_path / "out", make_writer(lambda: run_in_thread(try_removal)))
    assert verify_artifact(out) == "2 files"
    assert removals == [False] and list(tmp_path.iterdir()) == [out]


KILLED_WRITER = """
import os, pathlib, sys
from synth.artifacts.storage import atomic, checksums, output
rename, atomic._exchange_atomically = pathlib.Path.rename, lambda *_: False
pathlib.Path.rename = lambda path, target: (rename(path, target), path.name == sys.argv[1] and os._exit(9))
output.replace_directory("out", lambda path: checksums.write_directory(path, {"new": b"1"}, subjects=None))
"""


@pytest.mark.parametrize("last_renamed", ["out", "result"])
def test_kill_between_renames_is_recovered(tmp_path, monkeypatch, last_renamed):
    monkeypatch.chdir(tmp_path)
    replace_directory("out", write_files)
    assert subprocess.run([sys.executable, "-c", KILLED_WRITER, last_renamed]).returncode == 9
    assert Path("out").exists() == (last_renamed == "result")
    assert ChecksummedDirectory("out").read_file("new") == b"1"
    assert verify_artifact(replace_directory("out", write_files)) == "2 files"
    assert list(Path().iterdir()) == [Path("out")]


@pytest.mark.usefixtures("repository")
def test_git_add_skips_every_kind_of_result():
    for _ in range(2):
        write_output("sweep/seed=0", write_files)
        write_output("packs/pack [1].zip", write_files)
        write_report(Path("report.html"), embed_checksum(b"<title>imfsynth report</title>"))
    Path("sweep/notes.txt").write_text("mine")
    run_git("add", ".")
    assert run_git("ls-files").split() == [".gitignore", "packs/.gitignore", "sweep/notes.txt"]
    assert Path(".gitignore").read_text() == "/report.html\n"


def test_edited_gitignore_is_not_overwritten(tmp_path):
    (replace_directory(tmp_path / "out", write_files) / ".gitignore").write_text("mine")
    with pytest.raises(InputError, match=r"holds \.gitignore"):
        replace_directory(tmp_path / "out", write_files)


@pytest.mark.parametrize("autocrlf", ["true", "false"])
def test_result_is_whole_after_line_ending_conversion(repository, autocrlf):
    replace_directory("run", write_files)
    run_git("-c", "core.autocrlf=true", "add", "--force", "run")
    run_git("commit", "-m", "Add a run")
    run_git("-c", f"core.autocrlf={autocrlf}", "clone", ".", "../clone")
    clone = repository.with_name("clone") / "run"
    assert {name: (clone / name).read_bytes() for name in FILES} != FILES
    assert {name: ChecksummedDirectory(clone).read_file(name) for name in FILES} == FILES
    assert verify_artifact(clone) == "2 files"
    (clone / "card.json").write_bytes(b'{\r\n"id": 2\r\n}\r\n')
    with pytest.raises(CorruptArtifactError, match=r"card\.json"):
        verify_artifact(clone)


def test_revision_resolves_from_a_subdirectory(repository, monkeypatch):
    from dvc.repo import Repo

    replace_directory("results/dataset", write_files)
    with Repo.init() as dvc:
        dvc.add("results/dataset")
    run_git("add", ".")
    run_git("commit", "-m", "Track a dataset")
    (repository / "untracked").mkdir()
    for directory, paths in {
        ".": ["", ":results/dataset/"],
        "untracked": ["", ":results/dataset", ":../results/dataset"],
        "results": [":dataset", ":./dataset", ":results/dataset"],
    }.items():
        monkeypatch.chdir(repository / directory)
        for path in paths:
            assert verify_artifact(resolve_revision(f"HEAD{path}")) == "2 files"


def test_run_that_is_older_than_its_plan_is_refused(repository):
    planned, trained = ([{"path": "results/ids/train", "md5": digest}] for digest in "ab")
    Path("dvc.lock").write_text(
        json.dumps({"stages": {"plan": {"outs": planned}, "train": {"deps": trained}}})
    )
    run_git("add", ".")
    run_git("commit", "-m", "Make a dataset, and train no model")
    with pytest.raises(InputError, match="trained before its settings or dataset last changed"):
        resolve_revision("HEAD", "run")

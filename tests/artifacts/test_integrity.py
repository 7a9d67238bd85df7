import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import synth
from synth.artifacts.format.dataset import iter_signals
from synth.artifacts.format.opening import open_artifact, verify_artifact
from synth.artifacts.share.merge import read_stores
from synth.artifacts.storage import atomic, cache
from synth.artifacts.storage.checksums import ChecksummedDirectory, write_checksums
from synth.artifacts.storage.containers import MANIFEST_FILE, DirectoryContainer
from synth.artifacts.storage.output import publish_directory
from synth.core.hashing import make_id
from synth.errors import CorruptArtifactError, InputError
from tests.artifacts import samples
from tests.pipeline.test_building import read_files


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    root = tmp_path_factory.mktemp("originals")
    return {"store": samples.make_store(root / "store"), "dataset": samples.make_dataset(root / "dataset")}


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    return [samples.make_dataset(tmp_path_factory.mktemp("version"), seed=seed) for seed in (0, 1)]


@pytest.fixture
def store(originals, tmp_path):
    return shutil.copytree(originals["store"], tmp_path / "store")


def corrupt_file(path, rng, others):
    data = bytearray(path.read_bytes())
    match rng.integers(5):
        case 0:
            return path.unlink()
        case 1:
            del data[rng.integers(len(data)) :]
        case 2:
            data += b" "
        case 3:
            data = rng.permutation(np.array([other for other in others if other != data], object))[0]
        case 4:
            data[rng.integers(len(data))] ^= 1 << rng.integers(8)
    return path.write_bytes(data)


def test_random_corruption_error_names_the_file(originals, tmp_path):
    readers = {
        "store": lambda directory: read_stores([directory]),
        "dataset": lambda directory: list(iter_signals(open_artifact(directory))),
    }
    rng = np.random.default_rng(0)
    for kind, original in originals.items():
        directory, files = shutil.copytree(original, tmp_path / kind), samples.read_files(original)
        for name in [*files, *rng.choice(list(files), 50 - len(files))]:
            corrupt_file(directory / name, rng, files.values())
            for read in (verify_artifact, readers[kind], lambda directory: synth.open(directory).load()):
                with pytest.raises(InputError, match=name):
                    read(directory)
            assert not cache.is_intact(directory)
            (directory / name).write_bytes(files[name])
        assert verify_artifact(directory).startswith(kind)


def test_opening_checks_metadata_and_reading_checks_chunks(store):
    (store / "imf/c/0/0/0/0").unlink()
    opened = synth.open(store)
    assert np.isfinite(opened["residue"][0, 0, 0].item())
    with pytest.raises(CorruptArtifactError, match="imf/c/0/0/0/0 is missing"):
        opened["imf"][0].load()
    (store / "imf/zarr.json").write_text("{}")
    with pytest.raises(CorruptArtifactError, match=r"imf/zarr\.json"):
        synth.open(store)


def edit_metadata(directory, edit):
    group = json.loads((directory / "zarr.json").read_text())
    edit(group["consolidated_metadata"]["metadata"], group["attributes"])
    (directory / "zarr.json").write_text(json.dumps(group))


def rewrite_checksums(directory):
    (directory / MANIFEST_FILE).unlink()
    write_checksums(directory)


def test_newer_format_version_requests_upgrade(store):
    edit_metadata(store, lambda _, attributes: attributes.update(format_version=3))
    for read in (verify_artifact, synth.open):
        with pytest.raises(InputError, match=r"format_version 3, which is newer.*Upgrade"):
            read(store)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            lambda arrays, _: arrays["label"]["codecs"].append({"name": "gzip"}),
            "label",
        ),
        (
            lambda arrays, _: arrays["imf"]["codecs"][0]["configuration"]["codecs"].append(
                {"name": "numcodecs.pickle"}
            ),
            "imf.*pickle",
        ),
        (lambda arrays, _: arrays["rate"]["attributes"].update(scale_factor=2), "rate has attributes"),
        (lambda arrays, _: arrays["rate"].update(data_type="int64", fill_value=0), "dtype"),
        (lambda arrays, _: arrays.pop("subject"), "subject"),
        (lambda _, attributes: attributes.pop("source_subjects"), "source_subjects"),
        (lambda _, attributes: attributes.update(content_hash="0"), "content_hash"),
    ],
)
def test_verify_rejects_invalid_metadata_with_valid_checksums(store, edit, message):
    edit_metadata(store, edit)
    rewrite_checksums(store)
    with pytest.raises(CorruptArtifactError, match=message):
        verify_artifact(store)


@pytest.mark.parametrize("name", ["../other", "/other", "a/../../other", "C:/other", "..\\other"])
def test_manifest_rejects_path_traversal(tmp_path, name):
    write_checksums(tmp_path, known_blocks={name: []})
    with pytest.raises(CorruptArtifactError, match="outside the directory"):
        ChecksummedDirectory(tmp_path)


def test_verify_rejects_added_files_except_os_metadata(store):
    (store / ".DS_Store").write_text("x")
    verify_artifact(store)
    (store / "imf/extra").write_text("x")
    with pytest.raises(CorruptArtifactError, match="imf/extra was added"):
        verify_artifact(store)


def write_note(directory):
    (directory / "note.txt").write_text("made")
    (directory / "empty.txt").touch()


def test_cache_builds_entry_once_and_rebuilds_corrupt_entry(private_cache):
    calls = []

    def write_entry(directory):
        calls.append(directory)
        write_note(directory)

    with ThreadPoolExecutor(4) as pool:
        [directory] = set(
            pool.map(
                lambda _: cache.build_entry("runs", make_id("run", "1"), write_entry, subjects=["ann"]),
                range(8),
            )
        )
    assert len(calls) == 1
    assert verify_artifact(directory) == "2 files"
    assert ChecksummedDirectory(directory).subjects == ["ann"]
    (directory / "note.txt").write_text("mode")
    assert (cache.build_entry("runs", make_id("run", "1"), write_entry) / "note.txt").read_text() == "made"
    assert (private_cache / ".gitignore").read_text() == "*\n"
    assert not list((private_cache / "partial").iterdir())


def test_stale_file_removal_skips_active_writer():
    def write_entry(directory):
        write_note(directory)
        other = threading.Thread(target=cache.build_entry, args=("runs", make_id("run", "2"), write_note))
        other.start()
        other.join()

    assert verify_artifact(cache.build_entry("runs", make_id("run", "1"), write_entry)) == "2 files"


def test_queued_experiments_share_the_projects_cache(tmp_path, monkeypatch):
    copy = tmp_path / ".dvc/tmp/exps/standalone/tmp1"
    (copy / ".dvc").mkdir(parents=True)
    (tmp_path / "notes").mkdir()
    monkeypatch.delenv("IMFSYNTH_CACHE")
    for working_directory in (tmp_path, tmp_path / "notes", copy):
        monkeypatch.chdir(working_directory)
        assert cache.get_cache_root() == tmp_path / ".imfsynth"


@pytest.mark.parametrize("is_atomic", [True, False])
def test_publish_accepts_missing_empty_or_checksummed_output(versions, tmp_path, monkeypatch, is_atomic):
    if not is_atomic:
        monkeypatch.setattr(atomic, "_exchange_atomically", lambda first, second: False)
    (tmp_path / "empty").mkdir()
    for out in (tmp_path / "new", tmp_path / "empty"):
        for original in versions:
            assert read_files(publish_directory(original, out)) == read_files(original)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["empty", "new"]


def test_publish_skips_identical_intact_output(originals, store):
    before = store.stat().st_ino
    assert publish_directory(originals["store"], store).stat().st_ino == before
    (store / "label/c/0").unlink()
    assert verify_artifact(publish_directory(originals["store"], store)) == verify_artifact(
        originals["store"]
    )


def test_publish_rejects_output_with_unknown_files(originals, store, tmp_path):
    (store / "imf/thesis.txt").write_text("mine")
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs" / MANIFEST_FILE).write_text("{}")
    before = samples.read_files(tmp_path)
    for out, message in [
        (store, "thesis"),
        (tmp_path / "theirs", MANIFEST_FILE),
        (store / "zarr.json", "is a file"),
    ]:
        with pytest.raises(InputError, match=message):
            publish_directory(originals["dataset"], out)
    assert samples.read_files(tmp_path) == before


def test_full_disk_raises_input_error_and_preserves_output(
    originals, store, tmp_path, monkeypatch, private_cache
):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", raise_disk_full)
    monkeypatch.setattr(DirectoryContainer, "append_bytes", raise_disk_full)
    with pytest.raises(InputError, match="the disk is full"):
        publish_directory(originals["dataset"], store)
    with pytest.raises(InputError, match="the disk is full"):
        cache.build_entry("runs", make_id("run", "1"), write_note)
    assert samples.read_files(store) == samples.read_files(originals["store"])
    assert list(tmp_path.iterdir()) == [store]
    assert list(samples.read_files(private_cache)) == [".gitignore"]


def test_concurrent_writers_commit_one_complete_version(versions, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda original: publish_directory(original, tmp_path / "out"), versions * 6))
    assert read_files(tmp_path / "out") in map(read_files, versions)
    assert list(tmp_path.iterdir()) == [tmp_path / "out"]


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs fork")
def test_commit_is_atomic_under_random_sigkill(tmp_path):
    command = [sys.executable, "-m", "tests.artifacts.crash_trials", str(tmp_path), "100"]
    counts = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2]))
    assert counts["old"] + counts["new"] == 100
    assert min(counts["old"], counts["new"], counts["left something"]) > 0

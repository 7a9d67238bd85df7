"""The project's cache: checksummed directories by kind and id, each built by one process only."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from synth.artifacts.storage.atomic import (
    check_staging_path,
    lock_staging_path,
    remove_staging_directory,
    translate_write_errors,
)
from synth.artifacts.storage.checksums import ChecksummedDirectory, write_checksums
from synth.artifacts.storage.containers import MANIFEST_FILE, DirectoryContainer
from synth.config import project
from synth.core.progress import print_notice
from synth.errors import CorruptArtifactError

SWEEP_LOCK = "running.lock"
KINDS = ("cohorts", "modes", "stores", "recipes", "datasets", "runs", "checkpoints")
# The cache may share a directory with the user's files, so only these names are treated as entries.
_ID_PATTERN = re.compile(r"(cohort|modes|imf|recipe|data|run|report|comparison)-[0-9a-f]{20}|simulated-\d+")
_IGNORED = ["/*/*-" + "?" * 20, "/cohorts/simulated-*", "/partial/", "/cores/", "/sweep-*", "/*pack.key*"]


def get_cache_root() -> Path:
    return project.find_dvc_root() / Path(os.environ.get("IMFSYNTH_CACHE") or ".imfsynth").expanduser()


def get_entry_path(kind: str, entry_id: str) -> Path:
    return get_cache_root() / kind / entry_id


def is_entry(path: Path) -> bool:
    return bool(_ID_PATTERN.fullmatch(path.name)) and path.is_dir() and not path.is_symlink()


def build_entry(
    kind: str, entry_id: str, write: Callable[[Path], object], *, subjects: Iterable[str] | None = None
) -> Path:
    """Return the path of an intact entry. If there is none, `write` first fills an empty directory.

    Unless `write` calls `write_checksums`, the manifest is written here and lists `subjects`.
    """
    entry = get_entry_path(kind, entry_id)
    if is_intact(entry):
        return entry
    with translate_write_errors(entry):
        prepare_cache()
        entry.parent.mkdir(exist_ok=True)
        with lock_staging_path(_get_staging_path(entry)) as staging_path:
            if entry.exists():
                if is_intact(entry):  # the previous holder of the lock built it
                    return entry
                print_notice(f"{entry} is damaged, and is being built again.")
                entry.rename(staging_path.with_name("damaged"))
            staging_path.mkdir()
            write(staging_path)
            if not (staging_path / MANIFEST_FILE).exists():
                write_checksums(staging_path, subjects=subjects)
            check_staging_path(staging_path)
            try:
                staging_path.rename(entry)
            except OSError:
                if not is_intact(entry):  # otherwise a node that the lock did not exclude has built it
                    raise
    return entry


def has_identical_entry(kind: str, entry_id: str, directory: ChecksummedDirectory) -> bool:
    manifest_file = get_entry_path(kind, entry_id) / MANIFEST_FILE
    return manifest_file.is_file() and manifest_file.read_bytes() == directory.manifest


def is_intact(directory: Path) -> bool:
    try:
        ChecksummedDirectory(DirectoryContainer(directory)).verify_files()
    except CorruptArtifactError:
        return False
    return True


def remove_entry(entry: Path) -> None:
    """Rename `entry` before deleting it, so that no reader finds a partial entry."""
    with lock_staging_path(_get_staging_path(entry)) as staging_path, suppress(FileNotFoundError):
        entry.rename(staging_path)


def prepare_cache() -> None:
    """Create the cache directory and its .gitignore, and remove stale files."""
    root = get_cache_root()
    root.mkdir(parents=True, exist_ok=True)
    gitignore = root / ".gitignore"
    # Listing comes first: a concurrent process adds entries only after it has written the file.
    has_other_files = any(path != gitignore for path in root.iterdir())
    lines = gitignore.read_bytes().splitlines() if gitignore.exists() else []
    if not (lines or has_other_files):
        gitignore.touch()
        with gitignore.open("r+b") as file:  # neither truncates nor appends, so concurrent writes agree
            file.write(b"*\n")
    elif b"*" not in lines:  # the directory also holds the user's files
        project.append_missing_lines(gitignore, _IGNORED)
    remove_stale_files(root, force=False)


def remove_stale_files(root: Path, *, force: bool = True) -> None:
    """Remove the staging files of killed writers. A running writer holds its lock, and is skipped."""
    for name in {path.name.partition(".lock")[0] for path in (root / "partial").glob("*")}:
        kind, _, entry_id = name.partition(".")
        if kind in KINDS and _ID_PATTERN.fullmatch(entry_id):
            remove_staging_directory(root / "partial" / name, force=force)


def _get_staging_path(entry: Path) -> Path:
    return entry.parents[1] / "partial" / f"{entry.parent.name}.{entry.name}"

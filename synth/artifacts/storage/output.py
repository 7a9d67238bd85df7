"""Committing a result to `out=`, which is replaced only if it is an unmodified result of the same kind."""

import os
import shutil
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from synth.artifacts.storage.atomic import (
    check_staging_path,
    exchange_directories,
    get_staging_path,
    lock_staging_path,
    recover_destination,
    translate_write_errors,
)
from synth.artifacts.storage.cache import get_cache_root, is_intact
from synth.artifacts.storage.checksums import ChecksummedDirectory, is_artifact_zip, is_os_metadata
from synth.artifacts.storage.containers import MANIFEST_FILE, Container, DirectoryContainer, Location
from synth.artifacts.storage.gitignore import (
    GITIGNORE_FILE,
    has_generated_gitignore,
    ignore_directory,
    ignore_in_git,
)
from synth.core.hashing import compute_digest
from synth.errors import CorruptArtifactError, InputError

type OutputPath = str | os.PathLike[str]

_MARKER_FILES = {
    "imf/zarr.json": "an IMF store",
    "donor/zarr.json": "a dataset",
    "band/zarr.json": "signatures",
    "recipe.json": "a fitted recipe",
    "metrics.json": "a training run",
    "manifest.csv": "an export",
    "croissant.json": "a release",
    "report.html": "a report",
    "comparison.html": "a comparison",
    "episodes.csv": "a timeline",
}


@contextmanager
def _lock_destination(target: Path) -> Iterator[Path]:
    """Yield a staging path. While it exists, the cache records it for `trace` and `cache prune`."""
    directory = get_staging_path(target)
    record = get_cache_root() / "partial" / f"{compute_digest(str(directory))[:20]}.out"
    with lock_staging_path(directory) as staging_path:
        with suppress(OSError):  # there is no cache, or it is read-only
            record.parent.mkdir(exist_ok=True)
            record.write_bytes(os.fsencode(directory))
        try:
            yield staging_path
        finally:
            with suppress(OSError):
                record.unlink()


def publish_directory(source: Location, out: OutputPath) -> Path:
    """Copy the checksummed directory `source` to `out`, unless `out` is an intact copy already."""
    _check_location(out)
    directory, path = ChecksummedDirectory(source), Path(out).expanduser()
    with translate_write_errors(path), _lock_destination(path.resolve()):
        if _read_manifest(path) == directory.manifest and is_intact(path):
            check_destination(out)
            ignore_directory(path)
            return path
    return replace_directory(out, directory.copy_to)


def replace_directory(out: OutputPath, write: Callable[[Path], object]) -> Path:
    """Let `write` fill and checksum an empty directory, which then replaces `out` atomically.

    `out` is locked while `write` runs, so `write` may read it.
    """
    _check_location(out)
    path = Path(out).expanduser()
    target = path.resolve()
    with translate_write_errors(path), _lock_destination(target) as staging_path:
        check_destination(out)
        initial_manifest = _read_manifest(target)
        staging_path.mkdir()
        write(staging_path)
        ignore_directory(staging_path)
        check_staging_path(staging_path)
        _check_unchanged(out, initial_manifest, staging_path)
        check_destination(out)
        _check_same_kind(out, DirectoryContainer(target), staging_path)
        if target.exists():
            # After a power failure, one complete version must remain.
            for name in DirectoryContainer(staging_path).list_files():
                with (staging_path / name).open("r+b") as file:
                    os.fsync(file.fileno())
            exchange_directories(staging_path, target)
        else:
            staging_path.rename(target)
    return path


def write_output(out: str, write: Callable[[Path], object]) -> Path:
    """Like `replace_directory`, but write a zip file if `out` ends in .zip."""
    if not out.lower().endswith(".zip"):
        return replace_directory(out, write)
    check_local_path(out)
    path = Path(out).expanduser()
    target = path.resolve()
    with translate_write_errors(path), _lock_destination(target) as staging_path:
        if target.exists() and not (target.is_file() and is_artifact_zip(target)):
            raise InputError(f"out={out} exists and is not a zip that imfsynth packed. Give another path.")
        directory = staging_path / "artifact"
        initial_manifest = _read_manifest(target)
        directory.mkdir(parents=True)
        write(directory)
        _check_unchanged(out, initial_manifest, directory)
        if target.exists():
            existing = ChecksummedDirectory(target)
            _check_unmodified(out, existing)
            _check_same_kind(out, existing.container, directory)
        _write_zip(directory, staging_path / "zip")
        check_staging_path(staging_path)
        ignore_in_git(target)
        (staging_path / "zip").replace(target)
    return path


def _write_zip(directory: Path, zip_path: Path) -> None:
    """Write uncompressed members, which allow range reads, with a constant timestamp."""
    with zip_path.open("wb") as file:
        with zipfile.ZipFile(file, "w") as archive:
            for name in DirectoryContainer(directory).list_files():
                member = zipfile.ZipInfo(name)
                member.file_size, member.external_attr = (directory / name).stat().st_size, 0o100644 << 16
                with (directory / name).open("rb") as source, archive.open(member, "w") as destination:
                    shutil.copyfileobj(source, destination)
        os.fsync(file.fileno())


def _read_manifest(path: Path) -> bytes | None:
    try:
        return ChecksummedDirectory(path).manifest
    except InputError:
        return None


def _check_unchanged(out: OutputPath, initial_manifest: bytes | None, new_directory: Path) -> None:
    """Reject overwriting what a writer that the lock did not exclude has committed in the meantime."""
    manifest = _read_manifest(Path(out))
    if manifest != initial_manifest and manifest != _read_manifest(new_directory):
        raise InputError(f"Another process changed out={out} during this write, so it was kept. Run again.")


def _check_same_kind(out: OutputPath, existing: Container, new_directory: Path) -> None:
    """Reject replacing a result of another kind, such as the store that a dataset was made from."""
    old_files, new_files = existing.list_files() or [], DirectoryContainer(new_directory).list_files()
    old_kind, new_kind = (
        next((kind for name, kind in _MARKER_FILES.items() if name in files), "another kind of result")
        for files in (old_files, new_files)
    )
    if MANIFEST_FILE in old_files and old_kind != new_kind:
        raise InputError(f"out={out} holds {old_kind}, and this result is not one. Give another path.")


def _check_unmodified(out: OutputPath, directory: ChecksummedDirectory) -> None:
    """Reject a modified file, which may hold the user's edits. A missing file is allowed."""
    for name in sorted(directory.files.keys() & set(directory.container.list_files() or ())):
        try:
            directory.verify_files([name])
        except CorruptArtifactError:
            raise InputError(
                f"out={out} holds {name}, which was edited or damaged after imfsynth wrote it, so nothing "
                "was replaced. Give another path, or delete that file."
            ) from None


def check_local_path(out: OutputPath) -> None:
    if "://" in os.fspath(out):
        raise InputError(f"out={out} is a URL. Write to a local directory and upload that.")


def _check_location(out: OutputPath) -> Path:
    """Run the checks that do not read the files of `out`, and so need no lock. Return its resolved path."""
    check_local_path(out)
    target = Path(out).expanduser().resolve()
    recover_destination(target)
    if target.exists() and not target.is_dir():
        raise InputError(f"out={out} is a file. Give a new or empty directory.")
    if result := next((parent for parent in target.parents if _list_checksummed_files(parent)), None):
        raise InputError(
            f"out={out} lies inside the result {result}, and would damage it. Give another path."
        )
    if target == Path.cwd():
        raise InputError(f"out={out} is the working directory. Give a subdirectory.")
    return target


def check_destination(out: OutputPath) -> None:
    """Reject an `out` whose replacement would lose data. Call it before any long computation."""
    if not (target := _check_location(out)).exists():
        return
    known_files = _list_checksummed_files(target)
    names = [path.name for path in target.iterdir()]
    if known_files:
        names = [name for name in names if (target / name).is_symlink() and (target / name).is_dir()]
        names += DirectoryContainer(target).list_files()
    if has_generated_gitignore(target):
        names.remove(GITIGNORE_FILE)
    if unknown_files := [name for name in names if name not in known_files and not is_os_metadata(name)]:
        raise InputError(
            f"out={out} holds {min(unknown_files)}, which imfsynth did not write or cannot recognise, so "
            "nothing was replaced. Give a new or empty directory, or move that file."
        )
    if known_files:
        _check_unmodified(out, ChecksummedDirectory(target))


def _list_checksummed_files(directory: Path) -> set[str]:
    """List the manifest and its files, or nothing if `directory` has no valid manifest."""
    if not (directory / MANIFEST_FILE).is_file():
        return set()
    try:
        return {*ChecksummedDirectory(directory).files, MANIFEST_FILE}
    except CorruptArtifactError:
        return set()

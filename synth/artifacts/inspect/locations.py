"""Finding the results in the cache and in a project, including the files of interrupted writes."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from synth.artifacts.storage import cache
from synth.artifacts.storage.checksums import is_artifact_zip
from synth.artifacts.storage.containers import MANIFEST_FILE, Container, Location
from synth.artifacts.storage.reports import is_report
from synth.config.project import find_dvc_root

_PREDICTIONS_HEADER = b"level,id,recording,subject,"  # the start of a file from `predict --out`
_RESULT_GLOBS = (MANIFEST_FILE, "zarr.json", "*/zarr.json", "dataset.*", "*/result", "manifest.csv")


def list_entries(kinds: Iterable[str] = cache.KINDS) -> list[Path]:
    root = cache.get_cache_root()
    return [path for kind in kinds for path in sorted((root / kind).glob("*")) if cache.is_entry(path)]


def list_sweep_logs() -> list[Path]:
    """List the launcher logs of running or failed sweeps, which may name excluded subjects."""
    paths = [path for path in sorted(cache.get_cache_root().glob("sweep-????????")) if not path.is_symlink()]
    return [path for path in paths if (path / "multirun.yaml").exists() or (path / cache.SWEEP_LOCK).exists()]


def list_results(locations: Sequence[Location] = ()) -> list[Location]:
    """List the results at or under `locations`, by default those in the cache and the project."""
    results: list[Location] = []
    if not locations:
        results += [*list_entries(), *list_sweep_logs()]
        results += sorted((cache.get_cache_root() / "partial").glob("*/"))
        results += [path for path in find_recorded_outputs().values() if path.exists()]
    for location in locations or [str(find_dvc_root())]:
        if isinstance(location, str) and Path(location).is_dir():
            results += [path for path in _iter_candidates(Path(location)) if _is_result(path)]
        else:
            results.append(location)
    return list(dict.fromkeys(results))


def find_recorded_outputs() -> dict[Path, Path]:
    """Map each record of an unfinished `out=` to its staging directory, which may be outside the project."""
    paths = {}
    for record in sorted((cache.get_cache_root() / "partial").glob("*.out")):
        with suppress(FileNotFoundError):  # its writer has just finished
            paths[record] = Path(os.fsdecode(record.read_bytes()))
    return paths


def list_partial_outputs() -> list[Path]:
    """List the staging directories of the project's outputs, whose writers are running or were killed."""
    paths = [*_iter_candidates(find_dvc_root()), *find_recorded_outputs().values()]
    return list(filter(_is_partial_output, dict.fromkeys(paths)))


def _iter_candidates(root: Path) -> Iterator[Path]:
    """Yield the files, checksummed directories and staging directories outside other hidden directories."""
    for parent, directory_names, file_names in root.walk():
        if MANIFEST_FILE in file_names or _is_partial_output(parent):
            directory_names.clear()
            yield parent
            continue
        directory_names[:] = sorted(
            name for name in directory_names if not name.startswith(".") or _is_partial_output(parent / name)
        )
        yield from map(parent.joinpath, sorted(file_names))


def _is_result(path: Path) -> bool:
    if path.suffix.lower() == ".zip" and not path.is_dir():
        return is_artifact_zip(path)
    return bool(identify_standalone_result(path)) or (path.is_dir() and not path.is_symlink())


def _is_partial_output(path: Path) -> bool:
    """A lock file or the files of a result distinguish a staging path from that of another program."""
    if not (path.name.startswith(".") and path.suffix == ".partial") or path.is_symlink():
        return False
    return Path(f"{path}.lock").exists() or any(any(path.glob(pattern)) for pattern in _RESULT_GLOBS)


def identify_standalone_result(location: Location) -> str | None:
    """Return the kind of a result that has no manifest, or None if `location` is not one."""
    if isinstance(location, Container) or not os.access(path := Path(location), os.R_OK):
        return None
    is_staged_entry = path.parent.name == "partial" and path.parents[1] == cache.get_cache_root()
    if is_staged_entry or _is_partial_output(path):
        return "an unfinished write"
    if path.name.startswith("sweep-") and (path / "multirun.yaml").exists():
        return "a sweep's logs"
    if not path.is_file():
        return None
    if path.suffix.lower() in (".html", ".htm", ".png"):
        return "a report" if is_report(path) else None
    with path.open("rb") as file:
        return "predictions" if file.read(len(_PREDICTIONS_HEADER)) == _PREDICTIONS_HEADER else None

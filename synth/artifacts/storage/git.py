"""Reading the results of a git revision or a DVC experiment through DVC."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from synth.artifacts.storage import cache
from synth.artifacts.storage.atomic import recover_destination
from synth.artifacts.storage.containers import (
    MANIFEST_FILE,
    Location,
    RemoteContainer,
    ZipContainer,
)
from synth.config.project import find_dvc_root
from synth.config.revisions import find_commit, read_tracked_file, run_git
from synth.errors import InputError

LOCK_FILE = "dvc.lock"
_STORE_ID_PATH, _RUN_ID_PATH = "results/ids/decompose", "results/ids/train"


class RevisionContainer(RemoteContainer):
    """The directory `path` at `commit`, from DVC's cache or remote."""

    def __init__(self, revision: str, commit: str, path: str, filesystem: Any = None) -> None:
        super().__init__(f"{revision}:{path}", filesystem or _open_filesystem(commit), f"/{path}")
        self.revision, self.commit, self.path = revision, commit, path

    def __reduce__(self) -> tuple[Any, ...]:
        return RevisionContainer, (self.revision, self.commit, self.path)

    def find_directories(self, file_name: str) -> list[RevisionContainer]:
        """Return the directories at any depth, including this one, that hold `file_name`."""
        parts = (name.strip("/").rpartition("/") for name in sorted(self.filesystem.find(self.root)))
        paths = [parent for parent, _, name in parts if name == file_name]
        return [RevisionContainer(self.revision, self.commit, path, self.filesystem) for path in paths]


def resolve_revision[T](location: T, kind: str = "dataset") -> T | Location:
    """Resolve REVISION:PATH, or REVISION to results/`kind`. Any other location is returned unchanged.

    REVISION is a git revision or the name of a DVC experiment. An existing path takes precedence.
    """
    if not isinstance(location, str | os.PathLike) or "://" in (text := os.fsdecode(location)):
        return location
    recover_destination(local_path := Path(text).expanduser())
    if local_path.exists():
        return location
    revision, _, path = text.partition(":")
    if not (commit := find_commit(revision)):
        raise InputError(
            f"{text} does not exist: it is neither a path nor a git revision or DVC experiment. "
            "Give a directory, zip file, URL, REVISION or REVISION:PATH."
        )
    if not path and kind == "run" and has_outdated_run(read_stages(commit)):
        raise InputError(
            f"The run at {revision} was trained before its settings or dataset last changed. "
            f"Run `dvc repro` and commit, or give {revision}:results/run for that earlier run."
        )
    return open_revision(revision, commit, _list_candidate_paths(path) if path else [f"results/{kind}"])


def open_revision(revision: str, commit: str, paths: list[str]) -> Location:
    """Open the first of `paths`, relative to the DVC root, that exists at `commit`."""
    from dvc.exceptions import DvcException

    try:
        filesystem = _open_filesystem(commit)
        path = next((name for name in paths if filesystem.exists(f"/{name}")), paths[0])
        container = RevisionContainer(revision, commit, path, filesystem)
        if filesystem.isfile(container.root):
            return ZipContainer(container.location, container.open_root_file())
        has_manifest = filesystem.isfile(f"/{path}/{MANIFEST_FILE}")
        if path == "results/store" and not has_manifest:
            return _find_cached_store(revision, commit)
        if not has_manifest and filesystem.isfile(f"/{path}/unused.txt"):
            raise InputError(
                f"The settings of {revision} do not write {path}. Give another revision or path."
            )
        if filesystem.isdir(container.root):
            return container
    except DvcException as error:
        raise InputError(
            f"{revision}:{paths[0]} cannot be read: {error}. Run this in a DVC project, after `dvc fetch`."
        ) from None
    raise InputError(
        f"{path} is not tracked at {revision}, or DVC no longer holds it. "
        "Give the directory as REVISION:PATH, or run `dvc fetch --all-commits`."
    )


def read_stages(commit: str) -> dict[str, Any]:
    """Return the stages that dvc.lock records at `commit`."""
    try:
        return dict(yaml.load(read_tracked_file(commit, LOCK_FILE), yaml.CSafeLoader)["stages"])
    except yaml.YAMLError, TypeError, KeyError:  # it is missing, or has a merge conflict
        return {}


def get_locked_hash(stages: Mapping[str, Any], stage: str, path: str) -> str | None:
    """Return the hash that the dependency or output `path` had when `stage` last ran."""
    entries = [entry for role in ("deps", "outs") for entry in stages.get(stage, {}).get(role, ())]
    return next((entry.get("md5") for entry in entries if entry["path"] == path), None)


def has_outdated_run(stages: Mapping[str, Any]) -> bool:
    """Whether another run was planned after `train` last ran, as `dvc repro make` leaves it."""
    trained, planned = (get_locked_hash(stages, stage, _RUN_ID_PATH) for stage in ("train", "plan"))
    return trained not in (None, planned)


def _open_filesystem(commit: str) -> Any:
    from dvc.api import DVCFileSystem
    from dvc.config import Config

    root = find_dvc_root()
    remote = Config(str(root / ".dvc"))["core"].get("remote")  # `commit` may be older than the remote
    return DVCFileSystem(str(root), rev=commit, remote=remote, skip_instance_cache=True)


def _find_cached_store(revision: str, commit: str) -> str:
    """DVC does not cache the store, but git tracks its id."""
    store_id = read_tracked_file(commit, _STORE_ID_PATH)
    if not store_id.startswith("imf-"):
        raise InputError(f"{revision} has no results/store. Give a store as REVISION:PATH, or by its path.")
    if not cache.is_entry(entry := cache.get_entry_path("stores", store_id)):
        raise InputError(
            f"The store of {revision} is no longer in the cache, and DVC keeps no copy of a store. "
            "Decompose that revision again, or ask for a pack of it."
        )
    return str(entry)


def _list_candidate_paths(path: str) -> list[str]:
    """Interpret `path` relative to the DVC root. As in git, ./ and ../ refer to the working directory."""
    root, directories = find_dvc_root(), [Path.cwd()]
    if not path.startswith(("./", "../")):
        directories = [root, Path.cwd(), Path(run_git("rev-parse", "--show-toplevel"))]
    return [Path(os.path.relpath(directory / path.lstrip("/"), root)).as_posix() for directory in directories]

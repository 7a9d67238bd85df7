"""The versions of a project's dataset: the commits that changed it or its run in dvc.lock."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import yaml

from synth.artifacts.format.artifact import Artifact
from synth.artifacts.format.stored import StoredArtifact, open_directory
from synth.artifacts.format.summary import diff_settings
from synth.artifacts.inspect.run_diff import read_scores
from synth.artifacts.storage.git import (
    LOCK_FILE,
    get_locked_hash,
    has_outdated_run,
    open_revision,
    read_stages,
)
from synth.config.revisions import read_tracked_file, run_git
from synth.errors import InputError

_MACHINE_KEYS = {"workers", "device", "cluster", "hydra"}


class Snapshot:
    """The results of one commit. Git holds its settings, and DVC may no longer hold its files."""

    def __init__(self, commit: str) -> None:
        self.commit, stages = commit, read_stages(commit)
        self.dataset_hash = get_locked_hash(stages, "make", "results/dataset")
        self.run_hash = None if has_outdated_run(stages) else get_locked_hash(stages, "train", "results/run")

    @cached_property
    def settings(self) -> dict[str, Any]:
        with suppress(yaml.YAMLError, AttributeError):
            params = yaml.load(read_tracked_file(self.commit, "params.yaml"), yaml.CSafeLoader)
            return {key: value for key, value in params.items() if key not in _MACHINE_KEYS}
        return {}

    @cached_property
    def dataset(self) -> Artifact | None:
        with suppress(InputError):
            return StoredArtifact(
                open_directory(open_revision(self.commit, self.commit, ["results/dataset"]))
            )
        return None

    @cached_property
    def scores(self) -> dict[str, float] | None:
        if self.run_hash:
            with suppress(InputError):
                return read_scores(open_directory(open_revision(self.commit, self.commit, ["results/run"])))
        return None


@dataclass(frozen=True)
class Version:
    snapshot: Snapshot
    parent: Snapshot | None  # None for the first version
    tags: list[str]
    date: str
    message: str

    def list_changes(self) -> list[str]:
        old, new = self.parent, self.snapshot
        if old is None:
            return ["first version"]
        changes = _diff_params(old.settings, new.settings)
        if old.dataset_hash == new.dataset_hash:
            return [*changes, "the dataset is unchanged"]
        if old.dataset is not None and new.dataset is not None:
            for noun, name in (
                ("source subjects", "source_subjects"),
                ("source recordings", "source_fingerprints"),
            ):
                before, after = set(old.dataset.attributes[name]), set(new.dataset.attributes[name])
                if before != after:
                    changes.append(f"{noun}: {len(after - before)} added, {len(before - after)} removed")
        return changes or ["the settings are unchanged, so the recordings or imfsynth changed"]


def _diff_params(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """List the changed settings. Those of a plug-in that was replaced are omitted."""
    changes = diff_settings(old, new)
    replaced = tuple(key.removesuffix("name") for key, *_ in changes if key.endswith(".name"))
    return [
        f"{key}: {before} -> {after}"
        for key, before, after in changes
        if not (after == "unset" and key.startswith(replaced))
    ]


def iter_versions() -> Iterator[Version]:
    """Yield the versions that HEAD or a tag descends from, newest first."""
    tags = defaultdict(list)  # a tag belongs to the last commit up to it that changed dvc.lock
    for tag in run_git("tag", "--list").splitlines():
        tags[run_git("rev-list", "--max-count=1", f"refs/tags/{tag}", "--", LOCK_FILE)].append(tag)
    load_snapshot = cache(Snapshot)
    options = "--date-order", "--parents", "--no-show-signature", "--format=%H%x00%P%x00%as%x00%s"
    for line in filter(None, run_git("log", *options, "HEAD", "--tags", "--", LOCK_FILE).split("\n")):
        commit, parents, date, message = line.split("\0", 3)
        snapshot, parent = load_snapshot(commit), load_snapshot(parents.split()[0]) if parents else None
        if parent and not parent.dataset_hash:
            parent = None
        is_new = not parent or (parent.dataset_hash, parent.run_hash) != (
            snapshot.dataset_hash,
            snapshot.run_hash,
        )
        if snapshot.dataset_hash and (is_new or tags[commit]):
            yield Version(snapshot, parent, tags[commit], date, message)

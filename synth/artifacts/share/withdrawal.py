"""Removing withdrawn subjects from a store or a signature pack."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from synth.artifacts.format.artifact import Artifact
from synth.artifacts.format.opening import ArtifactSource, open_artifact
from synth.artifacts.format.signatures import read_signatures, write_signatures
from synth.artifacts.format.store import read_store, write_store
from synth.artifacts.share.pseudonyms import list_aliases, normalise_id, resolve_aliases
from synth.artifacts.storage.output import write_output
from synth.core.arrays import LazySequence
from synth.core.hashing import make_id
from synth.errors import InputError, format_names


def withdraw_subjects(source: ArtifactSource, subjects: Collection[str], out: str) -> tuple[Path, list[str]]:
    """Write `source` without `subjects` to `out`, which may equal it. Return the path and the removed ids."""
    if not subjects:
        raise InputError("No subject is named, so nothing was written. Give at least one id or pseudonym.")
    removed: list[str] = []

    def write_result(directory: Path) -> None:
        # This runs under the lock of `out`, so concurrent withdrawals from one pack all take effect.
        removed.extend(_write_remaining(open_artifact(source), subjects, directory))

    return write_output(out, write_result), removed


def _find_subjects(artifact: Artifact, names: Collection[str]) -> list[str]:
    """Return the source subjects that `names` denote. A name that denotes none is an error."""
    aliases, subjects = list_aliases(artifact.provenance.settings), artifact.provenance.source_subjects
    matches = {name: set(map(normalise_id, resolve_aliases(name, aliases))) for name in names}
    known_ids = set(map(normalise_id, subjects))
    if unknown_names := sorted(name for name, ids in matches.items() if ids.isdisjoint(known_ids)):
        raise InputError(
            f"{artifact.location} has none of {format_names(unknown_names)}, so nothing was written. Correct "
            "or remove those names. For a pack, give the pseudonyms from its owner's `imfsynth pseudonyms`."
        )
    matched_ids = set[str]().union(*matches.values())
    return [subject for subject in subjects if normalise_id(subject) in matched_ids]


def _write_remaining(artifact: Artifact, names: Collection[str], directory: Path) -> list[str]:
    original = artifact.provenance
    removed = sorted(names) if artifact.row_dimension == "group" else _find_subjects(artifact, names)
    if artifact.row_dimension != "recording" or original.joint:
        raise InputError(
            f"In {artifact.location}, the data of {format_names(removed)} is mixed with that of others and "
            "cannot be removed. Delete it, and have it made again without these subjects."
        )
    indices = np.flatnonzero(~np.isin(artifact["subject"], removed))
    if not len(indices):
        raise InputError(f"No subject would remain in {artifact.location}. Delete it.")
    aliases = list_aliases(original.settings)
    removed_ids = {normalise_id(name) for subject in removed for name in resolve_aliases(subject, aliases)}
    provenance = replace(
        original,
        id=make_id(original.id.partition("-")[0], original.id, sorted(removed)),
        parents=(original.id,),
        settings=_drop_subject_aliases(original.settings, removed_ids),
        source_subjects=tuple(sorted(set(artifact["subject"][indices]))),
        source_fingerprints=tuple(sorted(set(artifact["fingerprint"][indices]))),
    )
    if artifact.kind == "store":
        contents = read_store(artifact)
        modes = LazySequence(len(indices), lambda index: contents.modes[indices[index]])
        max_modes = int(artifact["n_modes"][indices].max())
        write_store(directory, contents.cohort.select_recordings(indices), modes, provenance, max_modes)
    else:
        write_signatures(directory, read_signatures(artifact).take(indices), provenance)
    return removed


def _drop_subject_aliases(section: Mapping[str, Any], normalised_ids: set[str]) -> dict[str, Any]:
    """Remove the entries of every `same_subject` in `section` that name one of `normalised_ids`."""
    result = dict(section)
    if aliases := section.get("same_subject"):
        remaining = [alias for alias in aliases if normalise_id(alias) not in normalised_ids]
        result["same_subject"] = {alias: aliases[alias] for alias in remaining}
    if "cohort" in section:
        result["cohort"] = _drop_subject_aliases(section["cohort"], normalised_ids)
    if "sources" in section:
        result["sources"] = [_drop_subject_aliases(source, normalised_ids) for source in section["sources"]]
    return result

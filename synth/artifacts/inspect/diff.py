"""The settings, subjects and rows that differ between two artifacts."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import asdict
from itertools import count
from typing import Any, NamedTuple

from synth.artifacts.format.artifact import Artifact
from synth.artifacts.format.dataset import iter_signals
from synth.artifacts.format.signatures import read_signatures
from synth.artifacts.format.store import read_modes
from synth.artifacts.format.summary import diff_settings, format_ranges
from synth.core.hashing import compute_digest
from synth.errors import InputError, format_names


class _Row(NamedTuple):
    row_index: int
    value_hash: str
    metadata: object  # the donors of a sample, or the subject, label and target of a recording


def diff_artifacts(old: Artifact, new: Artifact) -> dict[str, list[str]]:
    """Return the lines that describe the differences, by section."""
    if old.kind != new.kind:
        raise InputError(
            f"{old.location} is a {old.kind} and {new.location} a {new.kind}. Give two of one kind."
        )
    fingerprints = _diff_sets(old.provenance.source_fingerprints, new.provenance.source_fingerprints)
    return {
        "settings": diff_mappings(old.provenance.settings, new.provenance.settings),
        "description": diff_mappings(asdict(old.traits), asdict(new.traits)),
        "subjects": diff_subjects(old.provenance.source_subjects, new.provenance.source_subjects),
        "source recordings": [f"{len(values)} only in {side}" for side, values in fingerprints],
        f"{new.row_dimension}s": _diff_rows(old, new),
    }


def diff_mappings(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [f"{key}: {old_value} -> {new_value}" for key, old_value, new_value in diff_settings(old, new)]


def diff_subjects(old: Iterable[str], new: Iterable[str]) -> list[str]:
    return [f"{len(names)} only in {side}: {format_names(names)}" for side, names in _diff_sets(old, new)]


def _diff_sets(old: Iterable[str], new: Iterable[str]) -> list[tuple[str, list[str]]]:
    first, second = set(old), set(new)
    return [(side, sorted(names)) for side, names in (("A", first - second), ("B", second - first)) if names]


def _diff_rows(old: Artifact, new: Artifact) -> list[str]:
    old_rows, new_rows = _index_rows(old), _index_rows(new)
    pairs = [(old_rows[key], row) for key, row in new_rows.items() if key in old_rows]
    changed_values = [row for old_row, row in pairs if old_row.value_hash != row.value_hash]
    changed_metadata = [row for old_row, row in pairs if old_row.metadata != row.metadata]
    groups = {
        "only in A": (old, [row for key, row in old_rows.items() if key not in new_rows]),
        "only in B": (new, [row for key, row in new_rows.items() if key not in old_rows]),
        "with other values": (new, changed_values),
        f"with other {'donors' if new.kind == 'dataset' else 'subject or label'}": (new, changed_metadata),
    }
    lines = []
    for description, (artifact, rows) in groups.items():
        if indices := [row.row_index for row in rows]:
            is_dataset = artifact.kind == "dataset"
            names = format_ranges(indices) if is_dataset else artifact[artifact.row_dimension][indices]
            lines.append(f"{len(indices)} {description}: {format_names(names)}")
    changed_count = len({row.row_index for row in changed_values + changed_metadata})
    return [f"{len(pairs) - changed_count} unchanged", *lines] if lines else []


def _index_rows(artifact: Artifact) -> dict[Hashable, _Row]:
    """Key a recording by its id, and a sample by its label and its index within that label."""
    labels = artifact["label"]
    targets = [None] * len(artifact) if artifact.targets is None else artifact.targets
    keys: Iterable[Hashable]
    contents: Iterable[tuple[Any, ...]]
    if artifact.kind == "dataset":
        counters: defaultdict[str, count[int]] = defaultdict(count)
        keys = [(label, next(counters[label])) for label in labels]
        contents = zip(iter_signals(artifact), artifact["rate"], targets, strict=True)
        metadata: Iterable[object] = [list(filter(None, donors)) for donors in artifact["donor"]]
    elif artifact.kind == "store":
        keys, metadata = artifact["recording"], zip(artifact["subject"], labels, targets, strict=True)
        rows = zip(read_modes(artifact), artifact["rate"], strict=True)
        contents = ((modes.imf, modes.residue, rate) for modes, rate in rows)
    else:
        pack = read_signatures(artifact)
        keys, metadata = pack.name, zip(pack.subject, labels, strict=True)
        contents = ((*pack.signatures.take(index), pack.centres) for index in range(len(pack)))
    return {
        key: _Row(index, compute_digest(*values), row_metadata)
        for index, (key, values, row_metadata) in enumerate(zip(keys, contents, metadata, strict=True))
    }

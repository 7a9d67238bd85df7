"""Merging the stores of several teams."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from synth.artifacts.format.opening import ArtifactSource, open_artifact
from synth.artifacts.format.store import StoreContents, read_store
from synth.artifacts.format.summary import diff_settings
from synth.artifacts.share.pseudonyms import collect_ids, rename_ids
from synth.cohort.settings import CohortSettings
from synth.cohort.types import Cohort, Provenance, Recording, Traits
from synth.core.arrays import LazySequence
from synth.core.hashing import make_id
from synth.errors import InputError

# The cohort settings that affect values, apart from those that locate and parse a team's files.
_STEP_SETTINGS = {"rate", "prepare", "window", "hop", "stretch", "balance"}
_SEGMENTATION_SETTINGS = {"gaps", "max_gap", "pen_up", "epoch"}


def read_stores(sources: Sequence[ArtifactSource]) -> StoreContents:
    """Read one store, or merge several. The order of `sources` does not affect the result."""
    opened = (open_artifact(source, kind="store") for source in sources)
    artifacts_by_id = {artifact.id: artifact for artifact in opened}
    artifacts = [artifact for _, artifact in sorted(artifacts_by_id.items())]
    stores = list(map(read_store, artifacts))
    if len(stores) == 1:
        return stores[0]
    for artifact, store in zip(artifacts[1:], stores[1:], strict=True):
        if changes := diff_settings(_get_comparable_settings(stores[0]), _get_comparable_settings(store)):
            clauses = (f"{key} is {old} in the first and {new} in the second" for key, old, new in changes)
            raise InputError(
                f"The stores {artifacts[0].location} and {artifact.location} cannot be combined: "
                f"{'; '.join(clauses)}. Make both with the same settings."
            )
    id_counts = Counter(name for store in stores for name in collect_ids(store.cohort))
    stores = [_prefix_shared_ids(store, id_counts) for store in stores]
    rows, aliases = _deduplicate_recordings(stores)
    cohort = Cohort(
        tuple(store.cohort.recordings[index] for store, index in rows),
        _merge_traits([store.cohort.traits for store in stores]),
        stores[0].cohort.settings,
        tuple(note for store in stores for note in store.cohort.notes),
        {fingerprint: sketch for store in stores for fingerprint, sketch in store.cohort.sketches.items()},
    )
    cohort = rename_ids(cohort, subject=lambda name: aliases.get(name, name), recording=str)
    spellings: dict[str, str] = {}
    for label in cohort.labels:
        if (spelling := spellings.setdefault(label.casefold(), label)) != label:
            raise InputError(f"The stores spell one class as {spelling} and as {label}. Use one spelling.")
    modes = LazySequence(len(rows), lambda index: rows[index][0].modes[rows[index][1]])
    return StoreContents(cohort, modes, _merge_provenance([store.provenance for store in stores], cohort))


def _get_comparable_settings(store: StoreContents) -> dict[str, Any]:
    traits, settings = store.cohort.traits, store.provenance.settings
    keys = settings["cohort"].keys() & (_STEP_SETTINGS | _SEGMENTATION_SETTINGS)
    declared = {key: settings["cohort"][key] for key in keys}
    # Parsing fills in the defaults, so equivalent declarations compare equal.
    cohort = CohortSettings.from_mapping({"root": ".", "files": "*", **declared}, key="cohort")
    rates = {recording.rate for recording in store.cohort.recordings}
    return {
        "channels": list(traits.channels),
        "units": list(traits.units),
        "target": store.cohort.target_kind,
        "rate": cohort.rate or (rates.pop() if len(rates) == 1 else None),
        "preparation": [step.dump_settings() for step in cohort.steps],
        **cohort.model_dump(include=_SEGMENTATION_SETTINGS),
        "decompose": {key: value for key, value in settings["decompose"].items() if key != "seed"},
    }


def _prefix_shared_ids(store: StoreContents, id_counts: Counter[str]) -> StoreContents:
    """Prefix "<store id>:" to each id that several stores use."""

    def prefix_id(name: str) -> str:
        return f"{store.provenance.id}:{name}" if id_counts[name] > 1 else name

    return replace(store, cohort=rename_ids(store.cohort, subject=prefix_id, recording=prefix_id))


def _deduplicate_recordings(
    stores: Sequence[StoreContents],
) -> tuple[list[tuple[StoreContents, int]], dict[str, str]]:
    """Return the (store, index) of each recording that no earlier store has, and the subject aliases.

    Subjects that share a recording are one person, and map to the id in the earliest store.
    """
    rows: list[tuple[StoreContents, int]] = []
    aliases: dict[str, str] = {}
    by_fingerprint: dict[str, list[Recording]] = {}

    def resolve_alias(subject: str) -> str:
        while subject in aliases:
            subject = aliases[subject]
        return subject

    for store in stores:
        earlier_fingerprints = set(by_fingerprint)
        for index, recording in enumerate(store.cohort.recordings):
            copies = by_fingerprint.setdefault(recording.fingerprint, [])
            if recording.fingerprint not in earlier_fingerprints:
                rows.append((store, index))
                copies.append(recording)
            elif all((copy.label, copy.target) != (recording.label, recording.target) for copy in copies):
                first, second = (f"{row.id} ({row.label or row.target})" for row in (copies[0], recording))
                raise InputError(
                    f"The stores hold one recording as {first} and as {second}. Agree on its label or "
                    "target, or leave it out of one store."
                )
            elif (alias := resolve_alias(recording.subject)) != (subject := resolve_alias(copies[0].subject)):
                aliases[alias] = subject
    return rows, {alias: resolve_alias(alias) for alias in aliases}


def _merge_traits(parts: Sequence[Traits]) -> Traits:
    positives = sorted({traits.positive for traits in parts if traits.positive is not None})
    if len(positives) > 1:
        raise InputError(
            f"The stores name different positive classes ({', '.join(positives)}). Agree on cohort.positive."
        )
    return replace(
        parts[0],
        name=" + ".join(_drop_duplicates(traits.name for traits in parts)),
        credit="; ".join(_drop_duplicates(traits.credit for traits in parts)),
        licence="; ".join(_drop_duplicates(traits.licence for traits in parts)),
        simulated=any(traits.simulated for traits in parts),
        positive=next(iter(positives), None),
        time_locked=any(traits.time_locked for traits in parts),
        bounds=tuple(bound for bound in parts[0].bounds if all(bound in traits.bounds for traits in parts)),
        drawing=all(traits.drawing for traits in parts),
        has_subject_ids=all(traits.has_subject_ids for traits in parts),
        discrete=_drop_duplicates(name for traits in parts for name in traits.discrete),
    )


def _drop_duplicates(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, texts)))


def _merge_provenance(parts: Sequence[Provenance], cohort: Cohort) -> Provenance:
    parent_ids = tuple(part.id for part in parts)
    source_fingerprints = {fingerprint for part in parts for fingerprint in part.source_fingerprints}
    other_fingerprints = {fingerprint for part in parts for fingerprint in part.other_fingerprints}
    return Provenance(
        id=make_id("imf", parent_ids),
        settings={key: parts[0].settings[key] for key in ("cohort", "decompose")},
        parents=parent_ids,
        source_subjects=cohort.subjects,
        source_fingerprints=tuple(sorted(source_fingerprints)),
        other_fingerprints=tuple(sorted(other_fingerprints - source_fingerprints)),
        joint=any(part.joint for part in parts),
        marks={name: text for part in parts for name, text in part.marks.items()},
    )

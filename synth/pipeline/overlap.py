"""Detect held-out subjects, or duplicates of their recordings, among the sources of a result."""

from collections import Counter
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np

from synth.artifacts.format.artifact import Artifact
from synth.artifacts.format.store import read_store
from synth.cohort.duplicates.detection import MAX_CHANNELS, Sketches, compute_sketch, find_copies
from synth.cohort.duplicates.waveforms import (
    Waveform,
    collect_waveforms,
    find_matches,
    get_source_rate,
    select_channels,
)
from synth.cohort.partitions import SplitCohort
from synth.cohort.timing.resampling import interpolate_signal, resample_signal
from synth.cohort.types import Cohort, Recording, strip_store_prefix
from synth.errors import InputError, format_names
from synth.pipeline.external import ExternalSource, map_source_channels, qualify_name, reconcile_signatures
from synth.pipeline.stores import select_rates
from synth.recipes.transfer.matching import match_signatures

MAX_RATE_RATIO = 8  # between a held-out recording and a copy of which only the sketch is known
EQUAL_IDS_REMEDY = " If those are other people with the same ids, give a pack, which has pseudonyms."


@dataclass(frozen=True)
class Lineage:
    """The subjects and recordings that a result depends on."""

    subjects: Set[str] = frozenset()
    fingerprints: Set[str] = frozenset()
    sketches: Sketches = field(default_factory=dict)
    rates: Set[float] = frozenset()  # Hz, at which the sketched recordings may have been sampled

    @classmethod
    def from_record(cls, record: Any, sketches: Sketches | None = None) -> Self:
        """Read the sources of `record`, a `Provenance` or a `ModelCard`."""
        settings = record.settings.get("cohort", {}) if hasattr(record, "settings") else record.cohort
        stated = (settings.get(key) for key in ("rate", "source_rate"))  # older results record only these
        rates = {*record.source_rates, *(rate for rate in stated if isinstance(rate, int | float))}
        return cls(set(record.source_subjects), set(record.source_fingerprints), sketches or {}, rates)

    @classmethod
    def from_recordings(cls, recordings: Sequence[Recording], sketches: Sketches) -> Self:
        fingerprints = {recording.fingerprint for recording in recordings}
        rates = Counter(get_source_rate(recording.rate, recording.acquisition) for recording in recordings)
        sketches = {key: sketch for key, sketch in sketches.items() if key in fingerprints}
        return cls(
            {recording.subject for recording in recordings}, fingerprints, sketches, set(select_rates(rates))
        )

    def __or__(self, other: Lineage) -> Lineage:
        sketches, rates = {**other.sketches, **self.sketches}, self.rates | other.rates
        return Lineage(
            self.subjects | other.subjects, self.fingerprints | other.fingerprints, sketches, rates
        )


def check_no_overlap(split: SplitCohort, lineage: Lineage, name: str, remedy: str) -> None:
    """Raise an InputError about `name` if `lineage` has a held-out subject or a copy of their recordings."""
    held_out = split.held_out
    subjects = set() if split.within_subject else set(map(strip_store_prefix, lineage.subjects))
    fingerprints = _find_copied_fingerprints(split, lineage)
    leaked = [
        recording
        for recording in held_out.recordings
        if strip_store_prefix(recording.subject) in subjects or recording.fingerprint in fingerprints
    ]
    if leaked:
        unit, key = ("repetitions", "origin") if split.within_subject else ("subjects", "subject")
        names = format_names(sorted({getattr(recording, key) for recording in leaked}), max_count=5)
        if not fingerprints:
            remedy += EQUAL_IDS_REMEDY
        raise InputError(
            f"{name} was made from held-out {unit} ({names}), so it would leak into a score. {remedy}"
        )


def _find_copied_fingerprints(split: SplitCohort, lineage: Lineage) -> set[str]:
    """Return the fingerprints in the cohort that are in `lineage`, or that copy one of its recordings."""
    held_out, canonical = split.held_out, split.cohort.canonical_fingerprints
    # With `join_copies=false`, a held-out recording may be a near copy of a training recording.
    accepted = set() if split.splitter.join_copies else set(split.training.get_column("fingerprint"))
    roots = {canonical[key] for key in (lineage.fingerprints & canonical.keys()) - accepted}
    fingerprints = {key for key, root in canonical.items() if root in roots or key in lineage.fingerprints}
    if not (foreign := {key: sketch for key, sketch in lineage.sketches.items() if key not in canonical}):
        return fingerprints
    # Sketches derived from an older store are of prepared samples, not of raw ones.
    for sketches in (held_out.collect_sketches(), held_out.compute_prepared_sketches()):
        fingerprints |= find_copies(foreign, sketches)
    if held_out.traits.kind == "signals" and lineage.rates:
        fingerprints |= _match_resampled_sketches(held_out, foreign, lineage.rates)
    return fingerprints


def _match_resampled_sketches(cohort: Cohort, sketches: Sketches, rates: Set[float]) -> set[str]:
    """A sketch matches only at its own rate, so resample `cohort` to `rates`, with and without filtering."""
    waveforms = collect_waveforms(cohort, select_channels(len(cohort.traits.channels), MAX_CHANNELS))
    fingerprints: set[str] = set()
    for new_rate in rates:
        filtered, interpolated = {}, {}
        for key, (values, rate, _) in waveforms.items():
            if 0 < abs(np.log(new_rate / rate)) <= np.log(MAX_RATE_RATIO):
                times = np.arange(values.shape[1])
                new_times = np.arange(0, times[-1], rate / new_rate)
                filtered[key] = compute_sketch(resample_signal(values, rate, new_rate))
                interpolated[key] = compute_sketch(interpolate_signal(values, times, new_times))
        if filtered:
            fingerprints |= find_copies(sketches, filtered) | find_copies(sketches, interpolated)
    return fingerprints


def check_external_leakage(split: SplitCohort, sources: Sequence[ExternalSource]) -> None:
    for source in sources:
        artifact = source.artifact
        key = artifact.content_hash, str(source.rename), split.id
        if key not in (checked := split.cohort.mode_cache.setdefault("checked sources", set())):
            fingerprints = artifact.match_fingerprints(split.cohort.get_column("fingerprint"))
            lineage = Lineage(set(), fingerprints | _match_content(split, source), artifact.sketches)
            if list_shared_ids(split, artifact) and is_same_site(split.cohort, artifact):
                lineage = replace(lineage, subjects=set(artifact.provenance.source_subjects))
            remedy = "Exclude them from your cohort, or drop them from the pack with `imfsynth withdraw`."
            check_no_overlap(split, lineage, source.name, remedy)
            checked.add(key)


def list_shared_ids(split: SplitCohort, artifact: Artifact) -> list[str]:
    """Return the held-out subjects whose id is also that of a source of `artifact`."""
    names = set(map(strip_store_prefix, artifact.provenance.source_subjects))
    shared = [subject for subject in split.held_out.subjects if strip_store_prefix(subject) in names]
    return [] if split.within_subject else shared


def is_same_site(cohort: Cohort, artifact: Artifact) -> bool:
    """Whether equal ids in `cohort` and in the sources of `artifact` mean the same subject.

    Sites often number their subjects alike, so ids count only if the two share a recording, or if they are
    different selections from one declared cohort, such as two of its sessions.
    """
    traits, settings = cohort.traits, artifact.provenance.settings.get("cohort", {})
    if not (artifact.traits.has_subject_ids and traits.has_subject_ids):
        return False
    is_other_selection = any(settings.get(key) != cohort.settings.get(key) for key in ("files", "where"))
    if traits.name and traits.name == settings.get("name") and is_other_selection:
        return True
    if artifact.match_fingerprints(cohort.get_column("fingerprint")):
        return True
    return bool(artifact.sketches and find_copies(artifact.sketches, cohort.collect_sketches()))


def read_dataset_lineage(split: SplitCohort, dataset: Artifact) -> Lineage:
    """Return the sources of `dataset`. Another site's subjects get a prefix if the cohort has their ids."""
    lineage = Lineage.from_record(dataset.provenance, dataset.sketches)
    lineage = replace(lineage, rates=lineage.rates | set(select_rates(Counter(dataset["rate"].tolist()))))
    if not list_shared_ids(split, dataset) or is_same_site(split.cohort, dataset):
        return lineage
    local_ids = set(map(strip_store_prefix, split.cohort.subjects))
    return replace(
        lineage, subjects={qualify_name(strip_store_prefix(name), local_ids) for name in lineage.subjects}
    )


def get_shared_id_caveats(split: SplitCohort, artifacts: Iterable[Artifact]) -> dict[str, str]:
    """Return a caveat if one of `artifacts`, which passed the guard, has a held-out subject's id."""
    if not (count := len({name for artifact in artifacts for name in list_shared_ids(split, artifact)})):
        return {}
    caveat = (
        f"{count} held-out subject(s) have the id of another site's subject, but no recording is shared, "
        "so they count as different people. If they are the same, scores on them say nothing of new ones."
    )
    return {"shared_ids": caveat}


def _match_content(split: SplitCohort, source: ExternalSource) -> set[str]:
    """Find the held-out recordings in `source` by their signatures and, in a store, by their waveforms."""
    held_out, traits = split.held_out, split.cohort.traits
    external = reconcile_signatures(source, split.cohort)
    continuous = np.flatnonzero(~np.isin(traits.channels, traits.discrete))
    if external.deviations or not (len(held_out) and len(continuous)):
        return set()
    fingerprints = match_signatures(held_out, split.training, external)
    if source.artifact.kind == "store":
        channels = continuous[select_channels(len(continuous))]
        source_channels = tuple(np.take(map_source_channels(source, traits).indices, channels).tolist())
        queries = collect_waveforms(held_out, channels)
        references = _read_waveforms(source, source.artifact.content_hash, source_channels)
        waveforms, keys = [*queries.values(), *references], list(queries)
        matches = find_matches(waveforms, np.arange(len(waveforms)) < len(keys))
        fingerprints |= {keys[first] for first, _ in matches}
    return fingerprints


@lru_cache(maxsize=4)
def _read_waveforms(source: ExternalSource, _content_hash: str, channels: tuple[int, ...]) -> list[Waveform]:
    return list(collect_waveforms(read_store(source.artifact).cohort, np.array(channels)).values())

"""Plan and build an IMF store, and load the modes of a cohort."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from synth.artifacts.format.artifact import Artifact
from synth.artifacts.format.store import read_modes, write_store
from synth.cohort.duplicates.waveforms import get_source_rate
from synth.cohort.partitions import SplitCohort
from synth.cohort.types import Cohort, Provenance, Recording, StoredModes
from synth.core.arrays import LazySequence, Modes
from synth.core.hashing import make_id
from synth.decomposition.method import JointMethod, Method, is_joint
from synth.errors import InputError
from synth.pipeline import caveats
from synth.pipeline.execution import ExecutionContext, OutputPath
from synth.pipeline.modes import decompose_recordings

REVISION = 4  # of the artifacts' layout; part of every id
MAX_RATE_COUNT = 8  # in a provenance, since the leak guard resamples the held-out recordings to each


@dataclass(frozen=True)
class StorePlan:
    """The inputs of a store. Creating a plan runs no decomposition."""

    cohort: Cohort
    method: Method
    provenance: Provenance


def needs_split(method: Method) -> bool:
    """Return whether `method` must exclude held-out subjects, since it sifts the recordings jointly."""
    return isinstance(method, JointMethod) and method.joint and not method.before_split


def plan_store(cohort: Cohort, method: Method, split: SplitCohort | None) -> StorePlan:
    """Plan the store of `cohort`, or reuse the one it was loaded from. `split` is read if `needs_split`."""
    if cohort.stored_modes:
        return StorePlan(cohort, method, cohort.stored_modes.provenance)
    if cohort.traits.kind == "rows":
        raise InputError("This cohort is a feature table, which has no modes. Try `make recipe=gaussian`.")
    settings = {"cohort": cohort.settings, "decompose": method.dump_settings()}
    selected, marks = cohort, caveats.get_cohort_caveats(cohort.traits)
    if needs_split(method):
        assert split
        selected = cohort.select_recordings(split.indices.train)
        settings["split"] = split.splitter.dump_settings()
    elif is_joint(method):
        marks |= caveats.BEFORE_SPLIT
    provenance = Provenance("", settings, joint=is_joint(method), marks=marks)
    provenance = attach_sources(provenance, cohort, selected.recordings)
    store_id = make_id("imf", asdict(provenance), selected.content_hash, method.get_version(), REVISION)
    return StorePlan(selected, method, replace(provenance, id=store_id))


def select_rates(counts: Counter[float]) -> tuple[float, ...]:
    """Return the most frequent positive rates. Recordings with timestamps may each have their own."""
    return tuple(sorted(float(rate) for rate, _ in counts.most_common(MAX_RATE_COUNT) if rate))


def attach_sources(
    provenance: Provenance, cohort: Cohort, sources: Sequence[Recording], parents: Iterable[Provenance] = ()
) -> Provenance:
    """Record `sources` and the sources of `parents` in `provenance`, and the rest of `cohort` as unused."""
    subjects = {recording.subject for recording in sources}
    fingerprints = {recording.fingerprint for recording in sources}
    rates = Counter(get_source_rate(recording.rate, recording.acquisition) for recording in sources)
    for parent in parents:
        rates.update(parent.source_rates)
        subjects.update(parent.source_subjects)
        fingerprints.update(parent.source_fingerprints)
    cohort_fingerprints = {recording.fingerprint for recording in cohort.recordings}
    return replace(
        provenance,
        source_subjects=tuple(sorted(subjects)),
        source_fingerprints=tuple(sorted(fingerprints)),
        other_fingerprints=tuple(sorted(cohort_fingerprints - fingerprints)),
        source_rates=select_rates(rates),
    )


def build_store(plan: StorePlan, context: ExecutionContext, out: OutputPath = None) -> Artifact:
    """Return the store of `plan`, which stays in memory without `out` and `context.cache`."""
    if plan.cohort.stored_modes:
        raise InputError("store= is decomposed already. Drop it to decompose the cohort's files.")

    def write_modes(destination: Path | None) -> Artifact:
        modes = decompose_recordings(plan.cohort, plan.method, context)
        return write_store(destination, plan.cohort, modes, plan.provenance)

    return context.get_or_build("stores", plan.provenance.id, write_modes, out)


def load_modes(plan: StorePlan, subset: Cohort, context: ExecutionContext) -> Sequence[Modes]:
    """Return the modes of the recordings in `subset`, which must be part of `plan.cohort`."""
    stored = plan.cohort.stored_modes
    if not stored:
        if not plan.provenance.joint and (plan.method.is_quick() or not context.cache):
            return decompose_recordings(subset, plan.method, context)
        if context.cache:
            modes = read_modes(build_store(plan, context))
        else:
            modes = decompose_recordings(plan.cohort, plan.method, context)
        indices = {recording.id: index for index, recording in enumerate(plan.cohort.recordings)}
        stored = StoredModes(plan.provenance, modes, indices)
    return LazySequence(len(subset), lambda index: stored.modes[stored.indices[subset.recordings[index].id]])

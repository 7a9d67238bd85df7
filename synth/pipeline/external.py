"""`borrow=`: open external cohorts, stores or signatures, and convert them to a cohort's names and units."""

import os
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import lru_cache
from math import inf
from typing import Any, Self

import numpy as np

from synth.artifacts.format.artifact import Artifact
from synth.artifacts.format.opening import open_artifact
from synth.artifacts.format.signatures import read_signatures
from synth.artifacts.format.store import read_store
from synth.artifacts.storage.git import resolve_revision
from synth.cohort.channels.mapping import ChannelMapping, map_channels
from synth.cohort.settings import CohortSettings
from synth.cohort.types import Cohort, Provenance, Traits
from synth.config.project import is_cohort_name
from synth.core.arrays import Array, LazySequence, Modes
from synth.decomposition.method import Method, is_joint
from synth.decomposition.signatures import MAX_RELATIVE_FREQUENCY, Signatures
from synth.errors import InputError, format_names
from synth.pipeline.cohort_cache import load_prepared_cohort
from synth.pipeline.execution import ExecutionContext
from synth.pipeline.stores import build_store, plan_store
from synth.recipes.training_data import ExternalSignatures
from synth.recipes.transfer.external import EXTERNAL_PREFIX, MIN_POINTS, extract_signatures


def qualify_name(name: str, local_names: Set[str]) -> str:
    return EXTERNAL_PREFIX + name if name in local_names else name


@dataclass(frozen=True)
class ExternalSource:
    id: str
    rename: Mapping[str, str] = field(hash=False)  # from its labels, channels and tasks to the cohort's
    weight: float | None  # None to estimate it
    artifact: Artifact = field(compare=False)
    name: str = field(compare=False)  # in error messages
    local_ids: Set[str] = field(default=frozenset(), compare=False)  # see `qualify_ids`

    def qualify_ids(self, cohort: Cohort) -> Self:
        """Prefix the ids that `cohort` has too, so that results do not mistake one site's for the other's."""
        return replace(self, local_ids={*cohort.subjects, *cohort.get_column("id")})

    @property
    def provenance(self) -> Provenance:
        subjects = (qualify_name(name, self.local_ids) for name in self.artifact.provenance.source_subjects)
        return replace(self.artifact.provenance, source_subjects=tuple(subjects))

    def to_record(self) -> dict[str, Any]:
        record: dict[str, Any] = {"id": self.id} | ({"rename": dict(self.rename)} if self.rename else {})
        return record if self.weight is None else record | {"weight": self.weight}

    def format_acknowledgement(self) -> str:
        traits = self.artifact.traits
        suffix = ", which is simulated" if traits.simulated else ""
        return (
            f"Borrowed from {traits.name or 'another team'} ({self.id}){suffix}. "
            f"Credit: {traits.credit or 'not stated'}. Licence: {traits.licence or 'not stated'}."
        )


def open_external_sources(
    borrow: Any, method: Method, context: ExecutionContext
) -> tuple[ExternalSource, ...]:
    """Open `borrow`: one source or a list of them, in any order. `method` decomposes a cohort."""
    sources: dict[str, ExternalSource] = {}
    for entry in borrow if isinstance(borrow, list | tuple) else [] if borrow is None else [borrow]:
        source = _open_source(entry, method, context)
        if sources.setdefault(source.id, source) != source:
            raise InputError(f"{source.name} is given twice, with another rename or weight. Give it once.")
    return tuple(sources[source_id] for source_id in sorted(sources))


def _open_source(entry: Any, method: Method, context: ExecutionContext) -> ExternalSource:
    is_mapping = isinstance(entry, Mapping) and not hasattr(entry, "data_vars")
    is_cohort = isinstance(entry, Cohort) or is_cohort_name(entry)
    options = dict(entry) if is_mapping else {"cohort" if is_cohort else "pack": entry}
    pack, cohort, rename, weight = (options.pop(key, None) for key in ("pack", "cohort", "rename", "weight"))
    if weight is not None and not (type(weight) in (int, float) and 0 <= weight < inf):
        raise InputError(
            f"borrow.weight={weight} is not a number of 0 or more. Leave it unset to estimate it."
        )
    is_pack = (isinstance(pack, str | os.PathLike) or hasattr(pack, "data_vars")) and cohort is None
    is_cohort = pack is None and isinstance(cohort, str | Cohort)
    if (
        not (is_pack or is_cohort)
        or (options and not isinstance(cohort, str))
        or not isinstance(rename or {}, Mapping)
    ):
        raise InputError(
            f"borrow={entry} is not allowed. Give the path of a pack or store, a cohort or its name, "
            "{pack: PATH, rename: {THEIRS: OURS}}, {cohort: NAME, root: DIRECTORY}, or a list of those."
        )
    if is_pack:
        artifact = open_artifact(resolve_revision(pack, "store"))
        name = f"borrow={artifact.location}"
    else:
        name = f"borrow={cohort if isinstance(cohort, str) else cohort.traits.name or 'Cohort'}"
        try:
            artifact = _decompose_cohort(cohort, options, method, context)
        except InputError as error:
            raise InputError(
                f"{name}: {error} Set the keys of this cohort as borrow.KEY, beside borrow.cohort."
            ) from None
    rename = {str(old): str(new) for old, new in (rename or {}).items()}
    return ExternalSource(artifact.id, rename, None if weight is None else float(weight), artifact, name)


def _decompose_cohort(
    cohort: str | Cohort, settings: Mapping[str, Any], method: Method, context: ExecutionContext
) -> Artifact:
    """Return the store of a `Cohort`, or of the cohort with that name and the overrides `settings`."""
    if isinstance(cohort, str):
        from synth.config.compose import compose_section  # imports Hydra, which prediction does not need

        declared = compose_section("cohort", cohort) | dict(settings)
        cohort = load_prepared_cohort(CohortSettings.from_mapping(declared, key="borrow"), context)
    # A cohort from stores may be a selection or a merge of them, which has no artifact of its own.
    method = method.model_copy(update={"joint": False, "before_split": False}) if is_joint(method) else method
    plan = plan_store(replace(cohort, stored_modes=None), method, None)
    if (key := ("store", type(method), plan.provenance.id)) not in cohort.mode_cache:
        cohort.mode_cache[key] = build_store(plan, context)
    return cohort.mode_cache[key]


@lru_cache(maxsize=16)
def _read_rows(source: ExternalSource, seconds: float, *_cache_keys: str) -> ExternalSignatures:
    """Read `source` once for all jobs of a study. A store's recordings are cut into windows of `seconds`."""
    if source.artifact.kind != "store":
        return read_signatures(source.artifact)
    contents, windows, spans = read_store(source.artifact), [], []
    for index, recording in enumerate(contents.cohort.recordings):
        length = round(min(max(seconds * recording.rate, MIN_POINTS), recording.length))
        length = length if recording.length >= 2 * length else recording.length
        for start in range(0, recording.length - length + 1, length):
            windows.append(replace(recording, values=recording.values[:, start : start + length]))
            spans.append((index, slice(start, start + length)))
    load_modes = lru_cache(maxsize=4)(contents.modes.__getitem__)

    def load_window(row: int) -> Modes:
        modes, span = load_modes(spans[row][0]), spans[row][1]
        return Modes(modes.imf[..., span], modes.residue[:, span], modes.capped)

    cohort = replace(contents.cohort, recordings=tuple(windows))
    return extract_signatures(cohort, LazySequence(len(spans), load_window))


def map_source_channels(source: ExternalSource, traits: Traits) -> ChannelMapping:
    try:
        return map_channels(source.artifact.traits, traits, source.rename, name=source.name)
    except InputError as error:
        raise InputError(f"{error} To rename one, set borrow.pack=PATH borrow.rename.THEIRS=OURS.") from None


def reconcile_signatures(source: ExternalSource, cohort: Cohort) -> ExternalSignatures:
    """Convert the signatures of `source` to the labels, tasks, channel order and units of `cohort`.

    A store's recordings are cut into windows if they are at least twice as long as all of the cohort's.
    """
    cohort.require_classes("borrow=")
    traits, cohort_tasks, artifact = cohort.traits, cohort.list_groups("task"), source.artifact
    seconds = max(recording.end - recording.start for recording in cohort.recordings)
    can_cut = artifact.kind == "store" and not (traits.drawing or traits.time_locked)
    needs_cut = can_cut and (artifact["length"] / artifact["rate"]).max() > 1.99 * seconds
    external = _read_rows(
        source, round(seconds, 6) if needs_cut else inf, artifact.location, artifact.content_hash
    )
    if unused := source.rename.keys() - {*external.label, *external.task, *external.traits.channels}:
        raise InputError(
            f"{source.name} has no label, task or channel {min(unused)} to rename. See `imfsynth show`."
        )

    def make_mismatch_error(kind: str, actual: Iterable[str], expected: Iterable[str]) -> InputError:
        return InputError(
            f"{source.name} has the {kind} {format_names(sorted(set(actual) - {''}), max_count=24)}, but "
            f"this cohort has {format_names(expected, max_count=24)}. If some are the same, name them: "
            "borrow.pack=PATH borrow.rename.THEIRS=OURS."
        )

    def translate_names(names: Iterable[str], cohort_names: Sequence[str]) -> Array:
        spellings = {name.casefold(): name for name in cohort_names} | {name: name for name in cohort_names}
        renamed = (source.rename.get(name, name) for name in names)
        matched = [spellings.get(name) or spellings.get(name.casefold(), name) for name in renamed]
        return np.array(matched, object)

    labels = translate_names(external.label, cohort.labels)
    tasks = translate_names(external.task, cohort_tasks)
    if set(labels).isdisjoint(cohort.labels):
        raise make_mismatch_error("labels", external.label, cohort.labels)
    if len(set(tasks)) == 1 and len(cohort_tasks) <= 1 and not (cohort_tasks and tasks[0]):
        tasks[:] = cohort_tasks[0] if cohort_tasks else ""  # both have one task, and only one names it
    if set(tasks[np.isin(labels, cohort.labels)]).isdisjoint(cohort_tasks or [""]):
        raise make_mismatch_error("tasks", external.task, cohort_tasks)
    mapping = map_source_channels(source, traits)
    rate = min(recording.rate for recording in cohort.recordings)
    external_rate = external.centres[0] / MAX_RELATIVE_FREQUENCY
    if not rate / 8 <= external_rate <= rate * external.centres[0] / external.centres[-1] / 2:
        raise InputError(
            f"{source.name} is at {external_rate:.4g} Hz and this cohort at {rate:.4g} Hz, so they share too "
            "few frequencies. Check both rates, or agree on one cohort.rate."
        )
    names, subjects = (
        np.array([qualify_name(name, source.local_ids) for name in column], object)
        for column in (external.name, external.subject)
    )
    return _convert_channels(
        replace(external, name=names, subject=subjects, label=labels, task=tasks), *mapping
    )


def _convert_channels(external: ExternalSignatures, order: list[int], factors: Array) -> ExternalSignatures:
    def convert_signatures(signatures: Signatures, log_gain: Array | int) -> Signatures:
        if signatures.pattern.size:
            pattern = signatures.pattern[..., order, :][..., order]
        else:  # the source has too many channels to store a pattern
            pattern = np.zeros((*signatures.size.shape[:2], 0, 0), np.float32)
        level = signatures.level[:, order] * factors
        return Signatures(level, signatures.size[..., order] + log_gain, pattern)

    def convert_recording(index: int) -> tuple[Modes, float]:
        (modes, rate), gains = (external.recordings or ())[index], factors[:, None]
        return Modes(modes.imf[:, order] * gains, modes.residue[order] * gains, modes.capped), rate

    return replace(
        external,
        signatures=convert_signatures(external.signatures, np.log(factors)),
        deviations=external.deviations and convert_signatures(external.deviations, 0),
        recordings=external.recordings and LazySequence(len(external), convert_recording),
    )


def merge_licence_terms(sources: Sequence[ExternalSource], traits: Traits) -> Traits:
    """Add the credit, licence and `simulated` flag of `sources` to `traits`."""
    contributors = [traits, *(source.artifact.traits for source in sources)]
    return replace(
        traits,
        credit="; ".join(dict.fromkeys(terms.credit for terms in contributors if terms.credit)),
        licence="; ".join(dict.fromkeys(terms.licence for terms in contributors if terms.licence)),
        simulated=any(terms.simulated for terms in contributors),
    )

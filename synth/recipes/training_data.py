"""The training recordings in columnar form, so that recipes can process whole batches."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from synth.cohort.channels.units import get_scale_names
from synth.cohort.types import Cohort, TargetKind, Traits, get_group_name
from synth.core.arrays import NO_DONOR, Array, Batch, LazySequence, Modes, Signals
from synth.decomposition.signatures import Signatures
from synth.errors import InputError

COLUMNS = ("name", "subject", "label", "task", "fingerprint", "count")
ONE_SUBJECT_WARNING = "Class {!r} has one training subject, so all its donors are that subject's recordings."


def interleave_subjects(members: Array, subjects: Array, rng: np.random.Generator) -> Array:
    """Shuffle `members` so that the recordings of each subject are evenly spaced."""
    members = rng.permutation(members)
    _, codes, sizes = np.unique(subjects[members], return_inverse=True, return_counts=True)
    if len(sizes) == len(members):
        return members
    order = np.argsort(codes, kind="stable")
    codes = codes[order]
    ranks = np.arange(len(members)) - (np.cumsum(sizes) - sizes)[codes]
    return members[order][np.argsort((ranks + rng.random(len(sizes))[codes]) / sizes[codes])]


def lookup_donors(table: Array, donors: Array, fill: float = NO_DONOR) -> Array:
    """Return `table[donors]`, with `fill` in the unused slots."""
    return np.where(donors == NO_DONOR, fill, table[donors])


@dataclass(frozen=True, eq=False)
class ExternalSignatures:
    """Another site's data: one row per recording or, if `deviations` is set, per class and task."""

    traits: Traits
    centres: Array  # (band,) Hz
    signatures: Signatures
    name: Array
    subject: Array
    label: Array
    task: Array
    fingerprint: Array
    count: Array  # subjects per row
    deviations: Signatures | None = None  # standard deviations over those subjects
    recordings: Sequence[tuple[Modes, float]] | None = None  # modes and rate
    row_offset: int = 0  # index of the first row in `Batch.external_donors`
    weight: float = 1.0  # samples that start from these rows, per sample that starts from a local recording

    def __len__(self) -> int:
        return len(self.name)

    def take(self, rows: Array) -> Self:
        recordings = self.recordings
        return replace(
            self,
            signatures=self.signatures.take(rows),
            deviations=self.deviations and self.deviations.take(rows),
            recordings=recordings and LazySequence(len(rows), lambda index: recordings[int(rows[index])]),
            **{column: getattr(self, column)[rows] for column in COLUMNS},
        )


@dataclass(frozen=True)
class DonorPool:
    """The input of `fit_recipe`: the training cohort and, if the recipe needs them, its modes."""

    cohort: Cohort
    modes: Sequence[Modes] | None = None  # one per recording; may load lazily
    slots: Sequence[Array] | None = None  # per recording, the aligned slot of each mode; -1 if unassigned
    external: Sequence[ExternalSignatures] = ()
    transfer_messages: Sequence[str] = ()  # how `external` was selected, changed and weighted


@dataclass(frozen=True)
class TrainingData:
    """The input of `Recipe.fit`. Donor indices refer to its recordings."""

    signals: Signals  # a table row is one channel, with its features on the time axis
    rates: Array  # (recording,) Hz
    subjects: Array  # (recording,) integer codes
    members: Mapping[str, Array]  # the recording indices of each stratum
    traits: Traits
    covariates: Sequence[Mapping[str, str | float]]
    target_kind: TargetKind
    targets: Array  # (recording,) NaN unless `target_kind` is "number"
    modes: Sequence[Modes] = ()
    slots: Sequence[Array] = ()
    external: Sequence[ExternalSignatures] = ()
    parameters: dict[str, dict[str, Array]] = field(default_factory=dict)  # see `Recipe.get_parameters`
    subject_seed: int | None = None  # common to all tasks, if each has its own fit and seed

    @classmethod
    def from_pool(cls, pool: DonorPool) -> Self:
        cohort, recordings = pool.cohort, pool.cohort.recordings
        if not recordings:
            raise InputError("The split has no training recording. Assign some subjects to training.")
        is_table, strata = cohort.traits.kind == "rows", cohort.strata
        arrays = cohort.get_column("values")
        if is_table or isinstance(arrays, np.ndarray):  # stacked, so the signals can be a view
            stacked = np.ascontiguousarray(np.asarray(arrays).mT if is_table else arrays)
            signals = Signals.from_padded(stacked, np.full(len(stacked), stacked.shape[2]))
        else:
            signals = Signals.from_arrays(arrays)
        return cls(
            signals=signals,
            rates=np.array(cohort.get_column("rate"), np.float64),
            subjects=np.unique(cohort.get_column("subject"), return_inverse=True)[1],
            members={stratum: np.flatnonzero(strata == stratum) for stratum in sorted(set(strata.tolist()))},
            traits=cohort.traits,
            covariates=cohort.get_column("covariates"),
            target_kind=cohort.target_kind,
            targets=cohort.targets,
            modes=pool.modes or (),
            slots=pool.slots or (),
            external=pool.external,
        )

    def __len__(self) -> int:
        return len(self.rates)

    def __getstate__(self) -> dict[str, Any]:
        """Omit what only `Recipe.fit` reads, since lazily loaded modes cannot be pickled."""
        return vars(self) | {"modes": (), "slots": (), "external": ()}

    @property
    def is_table(self) -> bool:
        return self.traits.kind == "rows"

    @property
    def has_values(self) -> bool:
        """False for a loaded recipe that was saved without recordings: `signals` has only their lengths."""
        return self.signals.data.size > 0

    @cached_property
    def discrete(self) -> Array:
        """Boolean mask of the categorical channels or features."""
        return np.isin(self.traits.channels, self.traits.discrete)

    @cached_property
    def unit_codes(self) -> Array:
        """One integer per channel, equal for channels of the same unit."""
        scale_names = get_scale_names(self.traits.units, drawing=self.traits.drawing)
        return np.unique(scale_names, return_inverse=True)[1]

    @cached_property
    def tasks(self) -> Array:
        """The task of each recording, or "" if it has none."""
        return np.array([get_group_name(row, "task") if row else "" for row in self.covariates], object)

    def has_mixed_units(self, groups: Iterable[Array]) -> bool:
        """Return whether any group of channel indices includes different declared units."""
        has_unit = np.array(self.traits.units) != ""
        return any(len(set(self.unit_codes[group[has_unit[group]]])) > 1 for group in groups)

    def take(self, indices: Array) -> Self:
        """Select the recordings at `indices`."""
        modes = self.modes
        members = {name: np.flatnonzero(np.isin(indices, rows)) for name, rows in self.members.items()}
        return replace(
            self,
            signals=self.signals.take(indices),
            rates=self.rates[indices],
            subjects=self.subjects[indices],
            members={stratum: rows for stratum, rows in members.items() if len(rows)},
            covariates=[self.covariates[index] for index in indices],
            targets=self.targets[indices],
            modes=LazySequence(len(indices), lambda index: modes[int(indices[index])]) if modes else (),
            slots=[self.slots[index] for index in indices] if self.slots else (),
        )

    def resolve_targets(self, batch: Batch) -> Array:
        """Return `batch.targets`, with the mean target of a sample's donors where it is unset or NaN."""
        donor_counts = (batch.donors != NO_DONOR).sum(1)
        totals = lookup_donors(self.targets, batch.donors, 0).sum(1)
        means = totals / np.where(donor_counts > 0, donor_counts, np.nan)
        return means if batch.targets is None else np.where(np.isnan(batch.targets), means, batch.targets)

    def check_donors(self, recipe_name: str, stratum: str, members: Array) -> list[str]:
        """Raise InputError if `members` has fewer than two recordings; otherwise return any warnings."""
        if len(members) < 2:
            detail = " after duplicates are removed" if len(self.members[stratum]) > 1 else ""
            raise InputError(
                f"Class {stratum!r} has one training recording{detail}, but recipe={recipe_name} needs two "
                "donors. Add recordings, raise split.train_fraction, set cohort.window, or use recipe=jitter."
            )
        return [ONE_SUBJECT_WARNING.format(stratum)] if np.ptp(self.subjects[members]) == 0 else []

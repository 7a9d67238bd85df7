"""Recombination: each sample is a sum of several donors' components, such as their aligned modes."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import ClassVar

import numpy as np

from synth.core.arrays import NO_DONOR, Array, Batch, Modes, Signals
from synth.core.hashing import compute_digest, make_rng
from synth.core.threads import parallel_map
from synth.errors import InputError
from synth.recipes import kernels
from synth.recipes.base import Component, InputKind, Recipe, SampleGenerator, SampleRange
from synth.recipes.imf.bounds import FLOAT32_TOLERANCE
from synth.recipes.kernels.rng import GOLDEN_GAMMA, mix_bits
from synth.recipes.training_data import TrainingData, interleave_subjects
from synth.recipes.transform import EpochCache

MAX_ENUMERATED_ROUNDS = 2**18  # up to this many rounds are enumerated, which finds every combination
MAX_FAILED_CANDIDATES = 2**20  # consecutive random candidates without a new combination that end the search


class ComponentSumGenerator(SampleGenerator):
    """Slot 0 is the base component, which sets the length and rate. Subclasses set `slot_count`."""

    fitted_indices: Sequence[int] = ()
    is_periodic = False  # whether components are extended periodically rather than by reflection
    preserves_rate = True  # whether components are resampled to the rate of the base

    def __init__(self, name: str, data: TrainingData, counts: Mapping[str, int], seed: int) -> None:
        self.name, self.data, self.counts, self.seed = name, data, counts, seed
        self.members = {}  # of recordings with identical values, only the first
        self.warnings: list[str] = []
        for stratum in counts:
            rows = {compute_digest(data.signals.get_signal(row)): row for row in data.members[stratum][::-1]}
            self.members[stratum] = members = np.sort(list(rows.values()))
            self.warnings += data.check_donors(name, stratum, members)
            if count := len(data.members[stratum]) - len(members):
                text = f"In class {stratum!r}, recordings that copy another are not donors ({count})."
                self.warnings.append(text)
        self._index_components()
        self.plans = EpochCache(self._build_checked_plan, counts)

    @abstractmethod
    def split_components(self, index: int, modes: Modes) -> Sequence[Array]:
        """Return the component of recording `index` for each slot."""

    @abstractmethod
    def describe_slot(self, slot: int) -> str: ...

    def build_plan(self, stratum: str, rng: np.random.Generator) -> Array:
        """Return (sample, slot + 1): the donor of each slot, then the offset at which components are read."""
        return np.pad(self.select_donors(stratum, rng), ((0, 0), (0, 1)))

    def compute_gains(self, donors: Array) -> Array:
        """Return the (sample, channel) gains of the components that are added to the base."""
        return np.ones((len(donors), self.components.channels))

    def select_donors(
        self, stratum: str, rng: np.random.Generator, is_allowed: Callable[[Array], Array] | None = None
    ) -> Array:
        subjects, count = self.data.subjects, self.counts[stratum]
        order = interleave_subjects(self.members[stratum], subjects, rng)
        return select_donor_combinations(order, self.hashes, subjects, count, rng, is_allowed=is_allowed)

    def generate(self, request: SampleRange, out: Array) -> Batch:
        plan = self.plans.get_plan(request)[request.indices].astype(np.int64)
        self.sum_plan(plan, out)
        donors, base = plan[:, :-1], plan[:, 0]
        return Batch(request.stratum, out, self.data.signals.lengths[base], self.data.rates[base], donors)

    def sum_plan(self, plan: Array, out: Array) -> None:
        donors, rates = plan[:, :-1], self.data.rates
        terms = kernels.amplitude.Terms(
            indices=self.component_indices[donors, np.arange(self.slot_count)],
            is_used=donors != NO_DONOR,
            gains=self.compute_gains(donors).astype(self.components.data.dtype),
            starts=plan[:, -1].copy(),
            steps=rates[donors] / rates[donors[:, :1]] if self.preserves_rate else np.ones(donors.shape),
            is_periodic=self.is_periodic,
        )
        kernels.amplitude.sum_components(self.components, terms, out)

    def get_components(self, request: SampleRange) -> list[Component]:
        row = self.plans.get_plan(request)[request.indices[0]].astype(np.int64)
        slots = np.flatnonzero(row[:-1] != NO_DONOR)
        # Generate the base plus one other slot at a time, and then subtract the base.
        plan = np.tile(row, (len(slots), 1))
        plan[:, 1:-1][slots[:, None] != np.arange(1, self.slot_count)] = NO_DONOR
        out = np.empty((len(slots), *self.data.signals.get_signal(row[0]).shape))
        self.sum_plan(plan, out)
        out[1:] -= out[0]
        return list(zip(row[slots].tolist(), map(self.describe_slot, slots.tolist()), out, strict=True))

    def _index_components(self) -> None:
        """Read each donor's modes once, and keep the components that exceed the rounding error."""
        signals, discrete = self.data.signals, self.data.discrete

        def extract_components(index: int) -> dict[int, tuple[Array, int]]:
            values, by_slot = signals.get_signal(index), {}
            threshold = FLOAT32_TOLERANCE * np.abs(values).max(1)
            for slot, component in enumerate(self.split_components(index, self.data.modes[index])):
                component = np.array(component, signals.data.dtype)
                component[discrete] = 0 if slot else values[discrete]  # the base holds the discrete channels
                if slot == 0 or (np.abs(component).max(1) > threshold).any():
                    by_slot[slot] = component, int(compute_digest(component)[:16], 16)
            return by_slot

        donors = np.concatenate(list(self.members.values())).tolist()
        self.hashes = np.zeros((len(self.data), self.slot_count), np.uint64)  # 0 for an empty component
        self.component_indices = np.zeros(self.hashes.shape, np.int64)
        components: list[Array] = []
        for index, by_slot in zip(donors, parallel_map(extract_components, donors), strict=True):
            for slot, (component, digest) in by_slot.items():
                self.component_indices[index, slot], self.hashes[index, slot] = len(components), digest
                components.append(component)
        self.components = Signals.from_arrays(components)

    def _build_checked_plan(self, stratum: str, epoch: int) -> Array:
        rng = make_rng(self.seed, "donors", stratum, epoch)
        plan, count = self.build_plan(stratum, rng), self.counts[stratum]
        if not self.hashes[self.members[stratum], 1:].any():
            raise InputError(
                f"The recordings of class {stratum!r} are too short or smooth to have modes that "
                f"recipe={self.name} could swap. Check their rate and channels, or use recipe=jitter."
            )
        if len(plan) < count and epoch == 0:
            remedy = "Lower recipe.per_class" if len(plan) else "Check the recipe's settings"
            raise InputError(
                f"recipe.per_class requests {count:,} samples of class {stratum!r}, but its "
                f"{len(self.members[stratum])} donors give only {len(plan):,} distinct ones with "
                f"recipe={self.name}. {remedy}, add recordings, or use a recipe such as jitter."
            )
        return np.resize(plan, (count, plan.shape[1]))


def select_donor_combinations(
    order: Array,
    hashes: Array,
    subjects: Array,
    sample_count: int,
    rng: np.random.Generator,
    *,
    is_allowed: Callable[[Array], Array] | None = None,
) -> Array:
    """Return up to `sample_count` rows of donors, (sample, slot), with NO_DONOR for an empty component.

    `hashes` (recording, slot) identifies each component, and is 0 if it is empty. Slot 0 is the base, which
    is never empty. The result for a smaller `sample_count` is a prefix of that for a larger one.
    """
    slots = np.arange(hashes.shape[1])
    keys = np.where(hashes == 0, hashes, mix_bits(hashes + slots.astype(np.uint64) * GOLDEN_GAMMA))
    seen = keys[order].sum(1)  # excludes the real recordings
    # Donors must be different subjects, or different recordings if the stratum has one subject.
    groups = subjects if np.ptp(subjects[order]) else np.arange(len(subjects))
    blocks, total, failure_count = [], 0, 0
    for offsets, is_random in _iterate_offsets(len(order), len(slots), rng):
        ranks = (np.arange(len(order))[:, None] + offsets[:, None, :]) % len(order)
        rows = order[ranks.reshape(-1, len(slots))]
        row_keys = keys[rows, slots]
        is_valid = ((groups[rows] != groups[rows[:, :1]]) & (row_keys != 0)).any(1)
        if is_allowed:
            is_valid &= is_allowed(rows)
        rows[:, 1:][row_keys[:, 1:] == 0] = NO_DONOR
        seen_count = len(seen)
        seen, first_indices = np.unique(np.concatenate([seen, row_keys[is_valid].sum(1)]), return_index=True)
        new_rows = rows[is_valid][np.sort(first_indices[first_indices >= seen_count]) - seen_count]
        blocks.append(new_rows.astype(np.int32))
        total += len(new_rows)
        failure_count = 0 if len(new_rows) else failure_count + len(rows)
        if total >= sample_count or (is_random and failure_count > MAX_FAILED_CANDIDATES):
            break
    return np.concatenate(blocks)[:sample_count]


def _iterate_offsets(
    donor_count: int, slot_count: int, rng: np.random.Generator
) -> Iterator[tuple[Array, bool]]:
    """Yield growing (round, slot) blocks of offsets, and whether they are random rather than enumerated.

    In a round, slot 0 iterates over all donors and each other slot follows it at a fixed cyclic offset.
    """
    round_count, start = donor_count ** (slot_count - 1), 0
    rounds = rng.permutation(round_count) if round_count <= MAX_ENUMERATED_ROUNDS else None
    for block in count():
        size = max(min(256 << block, 2**22 // slot_count) // donor_count, 1)
        if rounds is None:
            offsets = rng.integers(donor_count, size=(size, slot_count - 1))
        elif start < round_count:
            radices = donor_count ** np.arange(slot_count - 1)
            offsets = rounds[start : start + size, None] // radices % donor_count
        else:
            return
        start += size
        yield np.pad(offsets, ((0, 0), (1, 0))), rounds is None


class Recombine(Recipe):
    """Each mode comes from a random subject of the class (Adrán Otero et al. 2022).

    Slot k holds the modes aligned to k. The last slot holds the residue and any unassigned mode.
    """

    takes: ClassVar[frozenset[InputKind]] = frozenset({"modes"})

    def fit(self, data: TrainingData, counts: Mapping[str, int], seed: int) -> SampleGenerator:
        return RecombineGenerator(self.name, data, counts, seed)


def get_aligned_slots(data: TrainingData) -> tuple[list[Array], int]:
    """Return the slot of each recording's modes, and the number of slots."""
    slots = [np.asarray(assignment, np.int64) for assignment in data.slots]
    return slots, 1 + max(int(assignment.max(initial=-1)) for assignment in slots)


class RecombineGenerator(ComponentSumGenerator):
    def __init__(self, name: str, data: TrainingData, counts: Mapping[str, int], seed: int) -> None:
        self.assignments, mode_slot_count = get_aligned_slots(data)
        self.slot_count = mode_slot_count + 1
        # Recordings that were stretched to one length are added point by point, as in the paper.
        self.preserves_rate = bool(np.ptp(data.signals.lengths))
        super().__init__(name, data, counts, seed)

    def split_components(self, index: int, modes: Modes) -> Sequence[Array]:
        assignment = self.assignments[index]
        aligned = [modes.imf[assignment == slot].sum(0) for slot in range(self.slot_count - 1)]
        return [modes.residue + modes.imf[assignment < 0].sum(0), *aligned]

    def describe_slot(self, slot: int) -> str:
        return f"mode {slot}" if slot else "residue"

    def generate(self, request: SampleRange, out: Array) -> Batch:
        batch = super().generate(request, out)
        return replace(batch, donors=np.roll(batch.donors, -1, axis=1))  # the base is reported last

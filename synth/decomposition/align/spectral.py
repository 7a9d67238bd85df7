"""Aligners that match modes by mean log frequency, or by spectral correlation (Piper et al. 2016)."""

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt

from synth.core import lazy
from synth.core.arrays import Array
from synth.decomposition.align.base import NO_SLOT, SlotAssigner, SpectralAligner
from synth.decomposition.align.spectra import FrequencyGrid, Spectra, compute_costs, compute_distance_matrix

MAX_ITERATIONS = 10


class Ordered(SpectralAligner):
    """Assigns each mode to the nearest slot in octaves, subject to preserving the order of the modes.

    Slow modes are as well separated in octaves as fast ones, whereas their spectra in Hz are nearly equal.
    """

    min_gap: NonNegativeFloat = 0.5  # octaves; closer slots are merged

    def fit_assigner(self, sample: list[Spectra]) -> SlotAssigner:
        max_modes = max(map(len, sample))
        initial = np.median([spectra.octaves for spectra in sample if len(spectra) == max_modes], axis=0)
        centres = np.sort(initial)[::-1]
        octaves = np.concatenate([spectra.octaves for spectra in sample])
        for _ in range(MAX_ITERATIONS):
            slots = np.concatenate([assign_ordered_slots(spectra.octaves, centres) for spectra in sample])
            groups = [octaves[slots == slot] for slot in np.unique(slots)]
            previous, centres = centres, np.array([np.median(group) for group in groups])
            while (np.diff(-centres) < self.min_gap).any():  # merge the closest neighbours first
                index = np.diff(-centres).argmin()
                groups[index : index + 2] = [np.concatenate(groups[index : index + 2])]
                centres = np.array([np.median(group) for group in groups])
            if np.array_equal(previous, centres):
                break
        return lambda spectra: assign_ordered_slots(spectra.octaves, centres)


def assign_ordered_slots(octaves: Array, centres: Array) -> Array:
    """Return the non-decreasing slots of least total squared distance, by dynamic programming."""
    costs = (octaves[:, None] - centres) ** 2
    for mode in range(1, len(costs)):
        costs[mode] += np.minimum.accumulate(costs[mode - 1])
    slots = np.empty(len(costs), int)
    slot = len(centres) - 1
    for mode in reversed(range(len(costs))):
        slot = slots[mode] = costs[mode, : slot + 1].argmin()
    return slots


class Assignment(SpectralAligner):
    """Kuhn-Munkres. The reference is, among the recordings with most modes, the one of least total cost."""

    def fit_assigner(self, sample: list[Spectra], max_pairs: int | None = None) -> SlotAssigner:
        grid, max_modes = FrequencyGrid.from_spectra(sample), max(map(len, sample))
        pair_count = max_pairs or max_modes
        normalised = [grid.normalise_spectra(spectra) for spectra in sample]

        def compute_total_cost(candidate: Array) -> float:
            matrices = (compute_costs(spectra, candidate) for spectra in normalised)
            return sum(costs[solve_k_assignment(costs, pair_count)].sum() for costs in matrices)

        candidates = (spectra for spectra in normalised if len(spectra) == max_modes)
        reference = min(candidates, key=compute_total_cost)

        def assign_slots(spectra: Spectra) -> Array:
            slots = np.full(len(spectra), NO_SLOT)
            costs = compute_costs(grid.normalise_spectra(spectra), reference)
            # Any mode of the reference may be matched, so each of them needs a slot.
            is_reference = len(spectra) == max_modes and not costs.diagonal().any()
            rows, columns = solve_k_assignment(costs, max_modes if is_reference else pair_count)
            slots[rows] = columns
            return slots

        return assign_slots


class KCardinality(Assignment):
    """Only each recording's `k` best-matching modes get a slot, so that no poor match is forced."""

    k: PositiveInt | None = None  # unset: the smallest mode count of any recording

    def fit_assigner(self, sample: list[Spectra], max_pairs: int | None = None) -> SlotAssigner:
        return super().fit_assigner(sample, self.k or min(map(len, sample)))


def solve_k_assignment(costs: Array, pair_count: int) -> tuple[Array, Array]:
    """Return the rows and columns of up to `pair_count` disjoint pairs with the least total cost."""
    row_count, column_count = costs.shape
    size = row_count + column_count - min(pair_count, row_count, column_count)
    # Zero-cost dummies absorb the unmatched rows and columns, and cannot be matched with each other.
    padded = np.zeros((size, size))
    padded[:row_count, :column_count] = costs
    padded[row_count:, column_count:] = np.inf
    rows, columns = lazy.scipy.optimize.linear_sum_assignment(padded)
    is_matched = (rows < row_count) & (columns < column_count)
    return rows[is_matched], columns[is_matched]


class Hierarchical(SpectralAligner):
    """Agglomerative clustering with weighted average linkage. Every mode gets a slot."""

    clusters: PositiveInt | None = None  # unset: the largest mode count of any recording

    def fit_assigner(self, sample: list[Spectra]) -> SlotAssigner:
        distances, hierarchy = compute_distance_matrix(sample), lazy.scipy.cluster.hierarchy
        if len(distances) == 1:
            return _make_nearest_assigner(sample, np.zeros(1, int))
        tree = hierarchy.linkage(distances[np.triu_indices(len(distances), 1)], method="weighted")
        cluster_count = min(self.clusters or max(map(len, sample)), len(distances))
        return _make_nearest_assigner(sample, hierarchy.fcluster(tree, cluster_count, criterion="maxclust"))


class Dbscan(SpectralAligner):
    """Density-based clustering. A mode with too few neighbours gets no slot."""

    eps: float = Field(0.165, gt=0, le=2)  # the largest cost between neighbours; the paper's value
    min_samples: PositiveInt = 3  # the modes within `eps`, itself included, that make a mode a core

    def fit_assigner(self, sample: list[Spectra]) -> SlotAssigner:
        dbscan = lazy.sklearn.cluster.DBSCAN(eps=self.eps, min_samples=self.min_samples, metric="precomputed")
        return _make_nearest_assigner(sample, dbscan.fit_predict(compute_distance_matrix(sample)), self.eps)


def _make_nearest_assigner(sample: list[Spectra], clusters: Array, max_cost: float = np.inf) -> SlotAssigner:
    """Number `clusters` by descending frequency, and assign a mode to that of its nearest neighbour."""
    octaves = np.concatenate([spectra.octaves for spectra in sample])
    medians = {label: np.median(octaves[clusters == label]) for label in np.unique(clusters[clusters >= 0])}
    ranks = {label: slot for slot, label in enumerate(sorted(medians, key=lambda label: -medians[label]))}
    slots = np.array([ranks.get(label, NO_SLOT) for label in clusters])
    grid = FrequencyGrid.from_spectra(sample)
    members = np.concatenate([grid.normalise_spectra(spectra) for spectra in sample])

    def assign_slots(spectra: Spectra) -> Array:
        costs = compute_costs(grid.normalise_spectra(spectra), members)
        return np.where(costs.min(axis=1) <= max_cost, slots[costs.argmin(axis=1)], NO_SLOT)

    return assign_slots

"""The assignment of samples to synthetic subjects."""

from typing import NamedTuple, Self

import numpy as np

from synth.core.arrays import Array
from synth.recipes.base import SampleRange
from synth.recipes.kernels.rng import mix_bits

# Per stratum. The sample count is fixed, so more windows for each would mean fewer synthetic subjects.
WINDOWS_PER_SUBJECT = 3


class DonorOrder(NamedTuple):
    """The cyclic order of a stratum's first donors."""

    rows: Array
    subjects: Array  # the real subject of each row
    ranks: Array  # the number of earlier rows of that subject
    row_counts: Array  # the number of rows of that subject

    @classmethod
    def from_rows(cls, rows: Array, subjects: Array) -> Self:
        subjects = subjects[rows]
        sorter = np.argsort(subjects, kind="stable")
        ranks = np.argsort(sorter) - np.searchsorted(subjects, subjects, sorter=sorter)
        return cls(rows, subjects, ranks, np.bincount(subjects)[subjects])

    def derive_subject_keys(self, request: SampleRange, seed: int) -> Array:
        """Return the random key of each sample's synthetic subject.

        Consecutive samples of one real subject share a key. It does not depend on the stratum, so a real
        subject who has several classes gives synthetic subjects who have them too.
        """
        cycles, indices = np.divmod(request.indices, len(self.rows))
        row_counts = self.row_counts[indices]
        replicates = (cycles * row_counts + self.ranks[indices]) // np.minimum(
            row_counts, WINDOWS_PER_SUBJECT
        )
        keys = SampleRange("", replicates, request.epoch).derive_keys(seed)
        return mix_bits(keys + self.subjects[indices].astype(np.uint64))

"""The test of whether one confounder predicts a numeric target."""

from dataclasses import dataclass
from math import ceil, isqrt
from typing import Self

import numpy as np

from synth.core.arrays import Array
from synth.core.hashing import make_rng

MIN_R2 = 0.04  # that of a binary confounder with 60% balanced accuracy, from which one of classes is suspect
MAX_BINS = 5  # of a continuous confounder
_MAX_EXCEEDANCES, _BLOCK_SIZE = 10, 200  # of the permutation test


@dataclass(frozen=True, slots=True)
class NumericShortcut:
    """The R² of predicting each target by the mean of the others with the same value of the confounder."""

    confounder: str
    directory: str  # "" for the whole cohort
    subject_count: int
    r2: float
    suspect: bool

    @classmethod
    def from_values(
        cls, confounder: str, directory: str, subject_count: int, values: Array, targets: Array, alpha: float
    ) -> Self:
        bins, deviations = _bin_values(values), targets - targets.mean()
        [r2] = _score_leave_one_out(bins, deviations[None]).tolist()
        return cls(confounder, directory, subject_count, r2, _is_significant(bins, deviations, r2, alpha))

    @property
    def description(self) -> str:
        scope = f" in {self.directory}" if self.directory else ""
        return (
            f"The {self.confounder} alone predicts the target of {self.subject_count} subjects{scope} "
            f"with an R² of {self.r2:z.2f}."
        )


def _bin_values(values: Array) -> Array:
    bin_count = int(np.clip(isqrt(len(values)), 2, MAX_BINS))
    if values.dtype.kind == "f" and len(np.unique(values)) > bin_count:
        values = np.searchsorted(np.quantile(values, np.arange(1, bin_count) / bin_count), values)
    return np.unique(values, return_inverse=True)[1]


def _score_leave_one_out(bins: Array, deviations: Array) -> Array:
    """Return the R² of each row of centred targets. A target that is alone in its bin is predicted as 0."""
    sizes = np.bincount(bins)
    indices = bins + len(sizes) * np.arange(len(deviations))[:, None]
    sums = np.bincount(indices.ravel(), deviations.ravel())[indices]
    predicted = (sums - deviations) / np.maximum(sizes[bins] - 1, 1)
    return 1 - ((predicted - deviations) ** 2).sum(1) / (deviations**2).sum(1)


def _is_significant(bins: Array, deviations: Array, r2: float, alpha: float) -> bool:
    """Run a sequential permutation test (Besag and Clifford 1991), unless `r2` is small or certain."""
    if r2 <= MIN_R2:
        return False
    if r2 * len(bins) > 100 * np.sqrt(bins.max()):  # the standard deviation by chance is sqrt(2 * bins) / n
        return True
    rng, exceedance_count = make_rng(0, "shortcut"), 0
    for _ in range(ceil(_MAX_EXCEEDANCES / alpha / _BLOCK_SIZE)):
        scores = _score_leave_one_out(bins, rng.permuted(np.tile(deviations, (_BLOCK_SIZE, 1)), axis=1))
        exceedance_count += int(np.count_nonzero(scores >= r2 - 1e-9))
        if exceedance_count >= _MAX_EXCEEDANCES:
            return False
    return True

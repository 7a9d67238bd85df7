"""The only two queries that read real data under a privacy budget. OpenDP draws and accounts their noise.

The budget is rho of zero-concentrated differential privacy (Bun and Steinke 2016), which adds up over
queries. Every query takes one row per subject, so neighbouring inputs differ by one row.
"""

from collections.abc import Iterable
from functools import cache
from math import log, sqrt
from typing import Any

import numpy as np

from synth.core.arrays import Array

RESOLUTION = 2**20  # integer steps per unit of norm; integer sums have no rounding error to leak through
MAX_CONVERTED_RHO = 100  # OpenDP's tighter conversion to epsilon overflows for a much larger one
SAFETY_FACTOR = 1 - 1e-9  # absorbs floating-point error in norms and in shares of the budget


@cache
def _import_opendp() -> Any:
    import opendp.prelude as dp

    dp.enable_features("contrib")
    return dp


def _make_gaussian(scale: float) -> Any:
    dp = _import_opendp()
    return dp.m.make_gaussian(dp.vector_domain(dp.atom_domain(T="i64")), dp.l2_distance(T=float), scale)


def compute_epsilon(rhos: Iterable[float], delta: float) -> float:
    """Return the epsilon at `delta` of the composition of mechanisms with the budgets `rhos`."""
    dp = _import_opendp()
    composition = dp.c.make_composition([_make_gaussian(1 / sqrt(2 * rho)) for rho in rhos])
    if (rho := composition.map(1.0)) > MAX_CONVERTED_RHO:
        return rho + 2 * sqrt(-rho * log(delta))  # Proposition 1.3 of Bun and Steinke
    return dp.c.make_zCDP_to_approxDP(composition).map(1.0).epsilon(delta)


@cache
def compute_rho(epsilon: float, delta: float) -> float:
    """Return the largest rho that implies (`epsilon`, `delta`)-differential privacy."""

    def is_within_budget(log_rho: float) -> bool:
        return compute_epsilon([float(np.exp(log_rho))], delta) <= epsilon

    return float(np.exp(_import_opendp().binary_search(is_within_budget, bounds=(-30.0, 15.0))))


def clip_rows(rows: Array) -> Array:
    """Scale each vector along the last axis down to an L2 norm of at most 1. NaN becomes 0."""
    rows = np.nan_to_num(rows).clip(-1e100, 1e100)
    return rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1)


class Curator:
    """Answers queries, each for a `share` of `rho`, and raises before it would exceed `rho`."""

    def __init__(self, rho: float) -> None:
        self.rho, self.spent_rho = rho, 0.0

    def compute_noise_std(self, share: float) -> float:
        """Return the standard deviation of the noise that `sum_rows` adds."""
        return 1 / sqrt(2 * share * self.rho * SAFETY_FACTOR)

    def sum_rows(self, rows: Array, share: float) -> Array:
        """Return the sum of the clipped (subject, column) `rows`, plus discrete Gaussian noise."""
        totals = np.trunc(clip_rows(rows) * (RESOLUTION * SAFETY_FACTOR)).astype(np.int64).sum(0)
        return self._add_noise(totals, RESOLUTION * self.compute_noise_std(share)) / RESOLUTION

    def select_median(self, values: Array, edges: Array, share: float) -> int:
        """Return i such that [edges[i], edges[i + 1]) probably holds the median of (subject,) `values`.

        It is the exponential mechanism on the cost max(subjects below, subjects above). Adding a subject
        raises each cost by 0 or 1, so the costs are monotonic with a sensitivity of 1.
        """
        counts_below = np.searchsorted(np.sort(values), edges)
        costs = np.maximum(counts_below[:-1], len(values) - counts_below[1:])
        return self._select_minimum(costs, self.compute_noise_std(share) / 2)

    def _add_noise(self, totals: Array, scale: float) -> Array:
        return np.array(self._invoke_measurement(_make_gaussian(scale), float(RESOLUTION), totals))

    def _select_minimum(self, costs: Array, scale: float) -> int:
        dp = _import_opendp()
        space = dp.vector_domain(dp.atom_domain(T="i64")), dp.linf_distance(T="i64", monotonic=True)
        selection = dp.m.make_noisy_max(*space, dp.zero_concentrated_divergence(), scale, negate=True)
        return self._invoke_measurement(selection, 1, costs)

    def _invoke_measurement(self, measurement: Any, sensitivity: float, values: Array) -> Any:
        self.spent_rho += measurement.map(sensitivity)
        if self.spent_rho > self.rho:
            raise RuntimeError(f"The queries need rho={self.spent_rho}, but the budget is {self.rho}.")
        return measurement(values.tolist())


class SimulatedCurator(Curator):
    """Draws the same noise from `rng`, for evaluation inside the lab. Its answers have no guarantee."""

    def __init__(self, rho: float, rng: np.random.Generator) -> None:
        super().__init__(rho)
        self.rng = rng

    def _add_noise(self, totals: Array, scale: float) -> Array:
        return self.rng.normal(totals, scale)

    def _select_minimum(self, costs: Array, scale: float) -> int:
        return int(np.argmax(self.rng.gumbel(-costs, scale)))

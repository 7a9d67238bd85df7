"""Weighted ridge regression on standardised features, whose validation folds share one Gram matrix.

With sample weights `w` that sum to 1, and `d` non-constant features `x`:

    minimise sum(w * |y - W x - b|^2) + penalty * d * |W|^2
"""

from functools import cached_property

import numpy as np

from synth.core import lazy
from synth.core.arrays import Array, ArrayMap
from synth.core.threads import limit_blas_threads

FEATURE_WEIGHTS_KEY = "emphasis"  # in saved models
MIN_STD = 1e-3  # a feature that varies less is treated as constant
MAX_Z_SCORE = 8
BLOCK_ROWS = 32  # which stay in the cache while they are standardised


def invert_std(std: Array) -> Array:
    """Return 1 / `std`, or 0 for a feature that is constant up to rounding."""
    return 1 / np.where(std > MIN_STD, std, np.inf)


def fit_standardisation(table: Array, weights: Array) -> dict[str, Array]:
    """Return the weighted `centre` of each feature, and its `gain`, which is 0 if it is constant."""
    weights = (weights / weights.sum()).astype(table.dtype)
    centre = weights @ table
    return {"centre": centre, "gain": invert_std(np.sqrt(weights @ (table - centre) ** 2))}


def standardise_features(arrays: ArrayMap, table: Array) -> Array:
    """Return clipped z-scores, times the feature weights if `arrays` has any."""
    z_scores = ((table - arrays["centre"]) * arrays["gain"]).clip(-MAX_Z_SCORE, MAX_Z_SCORE)
    weights = arrays.get(FEATURE_WEIGHTS_KEY)
    return z_scores if weights is None else z_scores * weights


class RidgeSolver:
    """Solves for subsets of the rows of `features`, in the primal or the dual, whichever is smaller."""

    def __init__(self, features: Array, targets: Array) -> None:
        """`features` are standardised, and `targets` are (row, output)."""
        self.features, self.targets = features, targets
        self.feature_count = max(int(np.count_nonzero(features.any(0))), 1)

    @cached_property
    def _gram(self) -> Array:
        return self.features @ self.features.T

    def solve(self, rows: Array, weights: Array, penalty: float) -> tuple[Array, Array]:
        """Return the (output, feature) coefficients and the bias. `weights` are those of `rows`."""
        weights = weights / weights.sum()
        roots, target_mean = np.sqrt(weights)[:, None], weights @ self.targets[rows]
        residuals, alpha = roots * (self.targets[rows] - target_mean), penalty * self.feature_count
        centre = self._combine_rows(rows, weights[:, None])[0]
        if len(self.features) > self.features.shape[1]:
            design = (self.features[rows] - centre) * roots.astype(self.features.dtype)
            coefficients = _solve_shifted(design.T @ design, design.T @ residuals, alpha).T
        else:
            gram = self._gram[np.ix_(rows, rows)].astype(np.float64)
            means = gram @ weights
            gram += weights @ means - means - means[:, None]
            coefficients = self._combine_rows(
                rows, roots * _solve_shifted(gram * roots * roots.T, residuals, alpha)
            )
        return coefficients, target_mean - coefficients @ centre

    def _combine_rows(self, rows: Array, factors: Array) -> Array:
        """Return `factors.T @ features[rows]`, without a copy of the features."""
        padded = np.zeros((factors.shape[1], len(self.features)), self.features.dtype)
        padded[:, rows] = factors.T
        return padded @ self.features


def _solve_shifted(matrix: Array, right_side: Array, alpha: float) -> Array:
    linalg = lazy.scipy.linalg
    return linalg.cho_solve(linalg.cho_factor(matrix + alpha * np.eye(len(matrix))), right_side)


def fit_ridge(
    table: Array, targets: Array, weights: Array, penalty: float, feature_weights: Array | None = None
) -> dict[str, Array]:
    """Standardise `table`, and return the arrays of `compute_ridge_scores`. `targets` are (row, output)."""
    arrays = fit_standardisation(table, weights)
    if feature_weights is not None:
        arrays[FEATURE_WEIGHTS_KEY] = feature_weights
    solver = RidgeSolver(standardise_features(arrays, table), targets)
    coefficients, bias = solver.solve(np.arange(len(table)), weights, penalty)
    return {**arrays, "weights": np.ascontiguousarray(coefficients), "bias": bias}


def compute_ridge_scores(arrays: ArrayMap, table: Array) -> Array:
    """Return (row, output) predictions. Unlike `matmul`, `matvec` rounds a row alike in any batch."""
    with limit_blas_threads():
        blocks = np.split(table, range(BLOCK_ROWS, len(table), BLOCK_ROWS))
        scores = [np.matvec(arrays["weights"], standardise_features(arrays, block)) for block in blocks]
    return np.vstack(scores) + arrays["bias"]

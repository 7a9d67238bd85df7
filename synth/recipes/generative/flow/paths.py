"""The slow path of a pen, as the (2, point) control points of a cubic spline over the drawing's duration."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from synth.core import lazy
from synth.core.arrays import Array

POINTS_PER_SECOND, POINT_RANGE = 2, (6, 96)
OVERSAMPLING = 6  # points per control point, at which arc lengths are measured
SMOOTHING = 1e-6  # keeps the fit unique for a recording with fewer time points than control points


def count_control_points(duration: float) -> int:
    return int(np.clip(POINTS_PER_SECOND * duration + 3, *POINT_RANGE))


@lru_cache(maxsize=8)
def _build_basis(point_count: int, length: int) -> Array:
    knots = np.r_[0, 0, 0, np.linspace(0, 1, point_count - 2), 1, 1, 1]
    return lazy.scipy.interpolate.BSpline.design_matrix(np.linspace(0, 1, length), knots, 3).toarray().T


@lru_cache(maxsize=8)
def _invert_basis(point_count: int, length: int) -> Array:
    basis, differences = _build_basis(point_count, length), np.diff(np.eye(point_count))
    return np.linalg.solve(basis @ basis.T + SMOOTHING * differences @ differences.T, basis).T


def fit_path(positions: Array, point_count: int) -> Array:
    """Return the least-squares control points of (2, time) `positions`."""
    return positions @ _invert_basis(point_count, positions.shape[1])


def evaluate_path(path: Array, length: int) -> Array:
    return path @ _build_basis(path.shape[1], length)


def blend_paths(paths: Sequence[Array] | Array, weights: Array) -> Array:
    """Average `paths` at equal fractions of their arc length, with the timing of the first.

    At equal times, two spirals that were drawn at different speeds would cancel each other.
    """
    point_count = paths[0].shape[1]
    curves = [evaluate_path(path, OVERSAMPLING * point_count) for path in paths]
    distances = [np.r_[0, np.linalg.norm(np.diff(curve), axis=0).cumsum()] for curve in curves]
    fractions = [distance / (distance[-1] or 1) for distance in distances]
    aligned = [
        [np.interp(fractions[0], fraction, coordinate) for coordinate in curve]
        for curve, fraction in zip(curves, fractions, strict=True)
    ]
    return fit_path(np.tensordot(weights, np.array(aligned), 1), point_count)

"""Affine maps from feature rows to the inputs of the heads."""

from dataclasses import dataclass

import numpy as np

from synth.cohort.types import Cohort
from synth.core import lazy
from synth.core.arrays import Array
from synth.features.statistics import replace_zeros

RANK_TOLERANCE = 1e-6  # relative to the largest variance


@dataclass(frozen=True)
class Projection:
    """Computes `(rows - centre) * gain @ matrix`. The field names are keys in saved models."""

    centre: Array  # (feature,)
    gain: Array  # (feature,)
    matrix: Array  # (feature, axis); empty for the identity

    def __call__(self, rows: Array) -> Array:
        scaled = (rows - self.centre) * self.gain
        return scaled @ self.matrix if self.matrix.size else scaled

    def compose_matrix(self, matrix: Array, rows: Array) -> Projection:
        """Append `matrix`, scaled to give the projected `rows` a total variance of 1, as kernels assume."""
        std = np.sqrt((self(rows) @ matrix).var(0).sum())
        return Projection(self.centre, self.gain, (matrix / (std or 1)).astype(np.float32))


def fit_standardisation(rows: Array) -> Projection:
    """Scale to zero mean and unit variance. A feature that is constant up to rounding gets a gain of 0."""
    mean, std = rows.mean(0, dtype=np.float64), rows.std(0, dtype=np.float64)
    gain = np.divide(1, std, out=np.zeros_like(std), where=std > np.finfo(np.float32).eps * np.abs(mean))
    return Projection(mean.astype(np.float32), gain.astype(np.float32), np.empty((0, 0), np.float32))


def fit_discriminant_projection(rows: Array, labels: Array, *, shrinkage: float) -> Projection:
    """Project on Fisher's discriminant axes, which whiten the shrunk within-class covariance."""
    scaling = fit_standardisation(rows)
    basis = compute_principal_axes(scaling(rows))  # bounds the dimension by min(row count, feature count)
    points, counts = (scaling(rows) @ basis).astype(np.float64), np.bincount(labels)
    means = np.stack([points[labels == label].mean(0) for label in range(len(counts))])
    residuals = points - means[labels]
    within = (1 - shrinkage) * residuals.T @ residuals / len(rows) + shrinkage * np.eye(basis.shape[1])
    _, axes = lazy.scipy.linalg.eigh((means.T * counts) @ means, within)
    return scaling.compose_matrix(basis @ axes[:, ::-1][:, : len(counts) - 1], rows)


def compute_channel_scale(cohort: Cohort) -> Array:
    """Return each channel's mean within-recording standard deviation, or 1 for a constant channel."""
    stds = [recording.values.std(-1, dtype=np.float64) for recording in cohort.recordings]
    return replace_zeros(np.mean(stds, 0))


def compute_principal_axes(centred: Array) -> Array:
    """Return an orthonormal (feature, axis) basis of the row space, which preserves inner products."""
    is_wide, points = centred.shape[1] > len(centred), centred.astype(np.float64)
    variances, vectors = np.linalg.eigh(points @ points.T if is_wide else points.T @ points)
    rank = max(1, int(np.count_nonzero(variances > RANK_TOLERANCE * variances[-1])))
    vectors = vectors[:, : -rank - 1 : -1]
    axes = points.T @ vectors if is_wide else vectors
    # An eigenvector's sign is arbitrary. Fixing it makes the ELM invariant to a change of units.
    signs = np.sign(axes[np.abs(axes).argmax(0), np.arange(rank)])
    return axes * signs / np.maximum(np.linalg.norm(axes, axis=0), np.finfo(float).tiny)

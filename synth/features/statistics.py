"""Moments, scales and matrix functions."""

import numpy as np

from synth.core.arrays import Array


def replace_zeros(scale: Array, fill: float = 1.0) -> Array:
    """Return the non-negative `scale` with `fill` in place of zeros, for use as a divisor."""
    return np.where(scale > 0, scale, fill)


def compute_mean_square(values: Array) -> Array:
    """Return the mean square along the last axis; 0 if that axis is empty."""
    return np.vecdot(values, values) / max(1, values.shape[-1])


def compute_moments(standardised: Array) -> tuple[Array, Array]:
    """Return the skewness and the (non-excess) kurtosis of z-scores along the last axis."""
    squares = standardised * standardised
    return np.vecdot(squares, standardised) / standardised.shape[-1], compute_mean_square(squares)


def compute_nanmean(values: Array) -> Array:
    """Return `np.nanmean` along the first axis in float64, without its warning for an all-NaN column."""
    return np.nansum(values, 0, np.float64) / replace_zeros(np.isfinite(values).sum(0), np.nan)


def compute_pooled_std(signal: Array, axis: int | None = None) -> Array:
    """Return the standard deviation about each channel's mean, without overflow or underflow."""
    peak = np.abs(signal).max(axis=axis, keepdims=True)
    scaled = signal / replace_zeros(peak)
    deviations = scaled - scaled.mean(axis=-1, keepdims=True)
    return np.squeeze(peak * np.sqrt((deviations**2).mean(axis=axis, keepdims=True)), axis)


def compute_matrix_log(matrices: Array) -> tuple[Array, Array]:
    """Return the log eigenvalues and the matrix logarithm of a stack of positive definite `matrices`."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrices)
    log_eigenvalues = np.log(eigenvalues)
    return log_eigenvalues, (eigenvectors * log_eigenvalues[..., None, :]) @ eigenvectors.mT


def compute_matrix_exponential(matrices: Array) -> Array:
    """Approximate the exponential of a stack of `matrices` with norms up to 4, by scaling and squaring.

    `scipy.linalg.expm` loops over the stack, which is too slow for many small matrices.
    """
    scaled, identity = matrices / 16, np.eye(matrices.shape[-1], dtype=matrices.dtype)
    return np.linalg.matrix_power(identity + scaled @ (identity + scaled @ (identity + scaled / 3) / 2), 16)

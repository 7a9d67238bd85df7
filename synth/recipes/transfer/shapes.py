"""Descriptors of a waveform's shape, which a signature lacks since it has no phase."""

import numpy as np

from synth.cohort.timing.evoked import compute_segment_means
from synth.core.arrays import Array
from synth.features.statistics import compute_moments, replace_zeros

SEGMENT_COUNT = 8  # of a time-locked recording
SKEWNESS = 0  # its index among the features
EVEN_FEATURE_COUNT = 2  # the last features, which an inversion of the signal does not change
MIN_LAG_FRACTION = 0.06  # of the recording's length; shorter lags measure a single event's width


def measure_shape(values: Array, *, is_locked: bool) -> Array:
    """Return (feature, channel) values: skewness, segment means if `is_locked`, kurtosis and periodicity.

    The periodicity is the highest autocorrelation of the absolute slope.
    """
    centred = values - values.mean(1, np.float64, keepdims=True)
    standardised = centred / replace_zeros(centred.std(1, keepdims=True))
    skewness, kurtosis = compute_moments(standardised)
    envelope, length = np.abs(np.diff(standardised)), values.shape[1]
    spectrum = np.fft.rfft(envelope - envelope.mean(1, keepdims=True), 2 * length)
    covariance = np.fft.irfft(np.abs(spectrum) ** 2)
    peaks = covariance[:, int(MIN_LAG_FRACTION * length) + 1 : length].max(1) / replace_zeros(
        covariance[:, 0]
    )
    means = compute_segment_means(standardised, SEGMENT_COUNT).T if is_locked else ()
    return np.array([np.arcsinh(skewness), *means, np.log1p(kurtosis), peaks])


def rotate_shapes(shapes: Array, matrix: Array) -> Array:
    """Return the (row, feature, channel) `shapes` of `matrix @ values`; exactly, for a signed permutation."""
    odd, even = np.split(shapes, [-EVEN_FEATURE_COUNT], 1)
    return np.concatenate([odd @ matrix.T, even @ matrix.T**2], 1)

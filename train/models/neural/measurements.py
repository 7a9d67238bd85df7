"""The measurements of whole signals behind `descriptors`, which take most of its time.

They are computed after standardising each channel by its own mean and standard deviation, so they do not
depend on the training set, and a study computes them once for each recording.
"""

from functools import lru_cache
from math import ceil
from typing import NamedTuple

import numpy as np
from scipy import fft

from synth.core.arrays import Array
from synth.core.memo import memoise_rows
from synth.features import spectral
from synth.features.statistics import replace_zeros
from train.models.neural import row_kernels

MIN_LENGTH = 8  # a shorter signal is upsampled to this length
MAX_FRAMES = 24  # in a signal of length `window`
MAX_CORRELATED_CHANNELS = 24  # with more, adjacent channels are averaged before correlating them
QUANTILES = np.array([0, 0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97, 1])
HIGH_BAND_CENTRES = (0.055, 0.08, 0.11, 0.145, 0.185, 0.23, 0.28, 0.35, 0.42, 0.5)
WHOLE_SIGNAL = np.zeros(1, np.int64)  # as the starts of segments


class Measurements(NamedTuple):
    """Arrays of (sample, channel, ...). The envelope is the sum of two consecutive absolute slopes."""

    mean: Array
    std: Array
    frame_powers: Array  # (…, frame, band)
    frame_values: Array  # (…, statistic, frame); see `row_kernels.describe_segments`
    frame_slopes: Array
    slope_std: Array
    band_powers: Array
    covariances: Array  # see `compute_autocovariances`
    envelope_mean: Array
    envelope_powers: Array
    envelope_covariances: Array
    quantiles: Array  # (…, order, quantile) of the signal and of its first and second differences
    moments: Array  # (…, order, moment); see `compute_moments`
    channel_covariances: Array  # (…, order, channel); empty with more than `MAX_CORRELATED_CHANNELS`


def _flatten_rows(values: Array) -> Array:
    return values.reshape(-1, values.shape[-1])


def standardise_channels(stack: Array) -> tuple[Array, Array, Array]:
    """Return the float32 z-scores of each channel of `stack`, its mean and its standard deviation."""
    z_scores, (means, stds) = np.empty(stack.shape, np.float32), np.empty((2, *stack.shape[:-1], 1))
    row_kernels.standardise_rows(_flatten_rows(stack), _flatten_rows(z_scores), means.ravel(), stds.ravel())
    return z_scores, means, stds


def lay_out_frames(length: int, window: int) -> tuple[int, int]:
    """Return the hop between frames, and their number in a signal of `length`."""
    hop = max(min(16, window // 8), ceil(window / MAX_FRAMES))
    return hop, max(round(length / hop), 1)


def compute_slopes(values: Array) -> Array:
    """Return the first differences, after a leading 0."""
    slopes = np.empty_like(values)
    np.subtract(values.ravel()[1:], values.ravel()[:-1], out=slopes.ravel()[1:])  # one loop over all rows
    slopes[..., 0] = 0
    return slopes


@memoise_rows
def measure_stack(stack: Array, window: int) -> Measurements:
    """Measure a (sample, channel, time) `stack`."""
    (z_scores, means, stds), lags = standardise_channels(stack), _select_lags(window)
    slopes, centres = compute_slopes(z_scores), _compute_band_centres(window)
    envelope = np.abs(slopes)
    envelope += np.roll(envelope, 1, -1)
    differences = z_scores, slopes[..., 1:].copy(), np.diff(slopes[..., 1:])
    centred_slopes = slopes - (z_scores[..., -1:] - z_scores[..., :1]) / stack.shape[2]
    channel_covariances = np.empty((*stack.shape[:2], 2, 0), np.float32)
    if stack.shape[1] <= MAX_CORRELATED_CHANNELS:
        channel_covariances = np.stack(list(map(compute_channel_covariances, (z_scores, centred_slopes))), 2)
    return Measurements(
        mean=means,
        std=stds,
        frame_powers=_compute_frame_powers(z_scores, window),
        frame_values=_describe_frames(z_scores, window),
        frame_slopes=_describe_frames(slopes, window),
        slope_std=np.sqrt(np.vecdot(centred_slopes, centred_slopes) / stack.shape[2])[..., None],
        band_powers=compute_band_powers(z_scores, centres),
        covariances=compute_autocovariances(z_scores, lags, window),
        envelope_mean=envelope.mean(-1, keepdims=True),
        envelope_powers=compute_band_powers(envelope, centres)[..., :-5],
        envelope_covariances=compute_autocovariances(envelope, lags[1::2], window),
        channel_covariances=channel_covariances,
        moments=np.stack(list(map(compute_moments, differences)), 2),
        quantiles=np.stack(list(map(sort_and_select_quantiles, differences)), 2),  # last, since it sorts them
    )


def compute_channel_covariances(centred: Array) -> Array:
    return centred @ centred.mT / centred.shape[-1]


def compute_moments(values: Array) -> Array:
    """Return the variance, the skewness, the kurtosis and the mean absolute z-score of the last axis."""
    sums = np.empty((*values.shape[:-1], 4))
    row_kernels.sum_central_powers(_flatten_rows(values), _flatten_rows(sums))
    means = sums / values.shape[-1]
    return (means / replace_zeros(means[..., :1]) ** np.array([0, 1.5, 2, 0.5])).astype(np.float32)


def compute_crossing_rates(values: Array) -> Array:
    """Return (…, order): how often `values` and their first and second differences cross their means."""
    rows, counts = _flatten_rows(values), np.empty((3, *values.shape[:-1]), np.float32)
    for order, out in enumerate(counts):
        rows = np.diff(rows) if order else rows
        row_kernels.count_crossings(rows, rows.mean(-1), out.ravel())
        out /= rows.shape[1] - 1
    return np.moveaxis(counts, 0, -1)


def _describe_frames(values: Array, window: int) -> Array:
    """Time-domain frames are one hop wide, and spaced evenly to reach both ends."""
    length, rows = values.shape[-1], _flatten_rows(values)
    hop, count = lay_out_frames(length, window)
    starts = np.linspace(0, max(length - hop, 0), count).round().astype(np.int64)
    row_kernels.describe_segments(
        rows, starts, min(hop, length), out := np.empty((4, len(rows), count), "f4")
    )
    return out.swapaxes(0, 1).reshape(*values.shape[:2], 4, count)


def _detrend_segments(values: Array, starts: Array, taper: Array, size: int) -> Array:
    """Return (…, segment, `size`): the segments of the length of `taper`, tapered and padded with zeros."""
    rows = _flatten_rows(values)
    out = np.empty((len(rows), len(starts), size), np.float32)
    out[..., len(taper) :] = 0
    row_kernels.detrend_segments(rows, starts, _make_unit_ramp(len(taper)), taper, out)
    return out.reshape(*values.shape[:-1], len(starts), size)


@lru_cache(maxsize=16)
def _make_unit_ramp(length: int) -> Array:
    ramp = np.linspace(-1, 1, length)
    return (ramp / np.sqrt(ramp @ ramp)).astype(np.float32)


def _compute_frame_powers(values: Array, window: int) -> Array:
    length = values.shape[-1]
    hop, count = lay_out_frames(length, window)
    width = max(3 * hop, MIN_LENGTH)
    padded = np.pad(values, ((0, 0), (0, 0), (width // 2, width // 2)), "reflect")
    starts = ((np.arange(count) + 0.5) * length / count).astype(np.int64)
    taper, bank = _build_frame_filter_bank(width, hop > 16)
    segments = _detrend_segments(padded, starts, taper, width).reshape(len(values), -1, width)
    return spectral.apply_filter_bank(segments, bank).reshape(*values.shape[:2], count, -1)


@lru_cache(maxsize=16)
def _build_frame_filter_bank(width: int, is_geometric: bool) -> tuple[Array, Array]:
    centres = np.geomspace(1.5 / width, 0.47, 9) if is_geometric else np.linspace(0.17, 0.69, 9) ** 2
    return _build_filter_bank(width, tuple(centres), 1.0)


@lru_cache
def _compute_band_centres(window: int) -> tuple[float, ...]:
    """Extend `HIGH_BAND_CENTRES` downwards by ratios of 1.5, to two cycles per `window`."""
    count = int(np.clip(np.log(HIGH_BAND_CENTRES[0] * window / 2) / np.log(1.5), 0, 14))
    return 0, *(HIGH_BAND_CENTRES[0] / 1.5 ** np.arange(count, 0, -1)), *HIGH_BAND_CENTRES


def compute_band_powers(values: Array, centres: tuple[float, ...]) -> Array:
    """Return the power of the detrended last axis in overlapping triangular bands."""
    taper, bank = _build_filter_bank(values.shape[-1], centres, 0.25)
    return spectral.apply_filter_bank(
        _detrend_segments(values, WHOLE_SIGNAL, taper, len(taper))[..., 0, :], bank
    )


@lru_cache(maxsize=16)
def _build_filter_bank(length: int, centres: tuple[float, ...], taper: float) -> tuple[Array, Array]:
    window = spectral.make_tukey_window(length, taper) / length
    return window.astype(np.float32), spectral.make_triangular_bank(length, centres).astype(np.float32)


def sort_and_select_quantiles(values: Array) -> Array:
    values.sort()
    return values[..., (QUANTILES * (values.shape[-1] - 1)).round().astype(int)]


@lru_cache
def _select_lags(window: int) -> Array:
    return np.unique(np.geomspace(1, max(window / 6, 2), 11).round().astype(int))


def compute_autocovariances(values: Array, lags: Array, window: int) -> Array:
    """Return the detrended autocovariance at lag 0 and at `lags`, and its maximum in each octave from 8."""
    length, max_lag = values.shape[-1], max(2 * window // 3, 4)
    size = fft.next_fast_len(length + max_lag, real=True)
    spectrum = fft.rfft(_detrend_segments(values, WHOLE_SIGNAL, np.ones(length, np.float32), size)[..., 0, :])
    spectrum *= spectrum.conj()
    covariance = fft.irfft(spectrum, size)[..., :max_lag]
    octaves = 2 ** np.arange(3, np.log2(max_lag - 1) if max_lag > 9 else 0, dtype=int)
    parts = covariance[..., :1], covariance[..., lags], np.maximum.reduceat(covariance, octaves, -1)
    return np.concatenate(parts, -1) / length

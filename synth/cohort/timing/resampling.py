"""Resampling with anti-aliasing, interpolation and time stretching of (channel, time) signals."""

from fractions import Fraction
from functools import lru_cache, partial
from math import ceil

import numpy as np

from synth.core import lazy
from synth.core.arrays import Array
from synth.errors import InputError

MIN_SAMPLES = 4
MAX_VALUES = 500_000_000  # channels × samples of one prepared record
MAX_UPSAMPLING = 20
MAX_DOWNSAMPLING = 200  # applies to timestamped records only


def check_size(channel_count: int, length: float) -> None:
    if channel_count * length > MAX_VALUES:
        raise InputError(
            f"would hold {channel_count * length:,.0f} values, and the limit is {MAX_VALUES:,}. "
            "Lower cohort.rate, select fewer channels, lengthen cohort.hop or split the file."
        )


def check_rates(rate: float, new_rate: float, *, timestamped: bool = False) -> None:
    """Refuse an extreme ratio before allocating: a wrong time unit is off by a factor of 60 or more."""
    if new_rate > MAX_UPSAMPLING * rate or (timestamped and rate > MAX_DOWNSAMPLING * new_rate):
        raise InputError(
            f"seems to be sampled at {rate:.4g} Hz, too far from the {new_rate:g} Hz asked for: the limits "
            f"are {MAX_UPSAMPLING} times up and {MAX_DOWNSAMPLING} times down. "
            "Check cohort.time_unit or cohort.source_rate, and cohort.rate."
        )


def resample_signal(values: Array, rate: float, new_rate: float, *, discrete: Array | None = None) -> Array:
    """Resample uniformly sampled `values` to `new_rate`. The first sample keeps its time."""
    length = values.shape[1]
    if new_rate == rate or length < 2:
        return values
    check_size(len(values), length * new_rate / rate)
    ratio = Fraction(new_rate / rate).limit_denominator(200)
    if abs(ratio - new_rate / rate) * length < 1e-3 and 0 < ratio.numerator <= 200:
        resampled = _resample_polyphase(values, ratio.numerator, ratio.denominator)[:, : int(length * ratio)]
    else:
        resampled = resample_spline(values, int((length - 1) * new_rate / rate) + 1, step=rate / new_rate)
    return restore_discrete_channels(resampled, values, rate / new_rate, discrete)


def restore_discrete_channels(resampled: Array, values: Array, step: float, discrete: Array | None) -> Array:
    """Resample the `discrete` channels by nearest neighbour instead, every `step` samples of `values`."""
    if discrete is None or not discrete.any():
        return resampled
    restored, indices = np.array(resampled), np.rint(np.arange(resampled.shape[1]) * step).astype(np.int64)
    restored[discrete] = values[discrete].take(indices, axis=1, mode="clip")
    return restored


def interpolate_signal(values: Array, times: Array, new_times: Array, discrete: Array | None = None) -> Array:
    """Interpolate `values` linearly at `new_times`, and the `discrete` channels by nearest neighbour."""
    interpolated = np.array([np.interp(new_times, times, channel) for channel in values])
    if discrete is not None and discrete.any():
        interpolated[discrete] = values[discrete][:, np.searchsorted((times[1:] + times[:-1]) / 2, new_times)]
    return interpolated


def stretch_signal(values: Array, length: int) -> Array:
    """Stretch `values` linearly to `length` samples, preserving the end points and the dtype."""
    if length == values.shape[1]:
        return values
    times = np.arange(values.shape[1])
    return interpolate_signal(values, times, np.linspace(0, times[-1], length)).astype(values.dtype)


def resample_spline(values: Array, length: int, *, step: float) -> Array:
    """Evaluate the cubic spline of `values` at `length` points, `step` samples apart, with anti-aliasing."""
    if length < 2:
        return values[:, :length]
    # The spline has zero slope at its ends, so an odd reflection extends the signal to preserve its slope.
    margin, oversampling = 12, ceil(step)
    extended = np.pad(values, [(0, 0), (margin, margin)], "reflect", reflect_type="odd")
    coordinates = margin + np.arange((length - 1) * oversampling + 1) * (step / oversampling)
    interpolate = partial(lazy.scipy.ndimage.map_coordinates, output=np.float64, order=3, mode="mirror")
    oversampled = np.array([interpolate(channel, [coordinates]) for channel in extended])
    return _resample_polyphase(oversampled, 1, oversampling)


def resample_uneven(
    values: Array, times: Array, *, step: float, rate: float, discrete: Array, is_linear: bool
) -> Array:
    """Interpolate uneven samples, about `step` seconds apart, onto a grid of `rate` Hz."""
    oversampling = max(1, ceil(1 / (step * rate) - 0.02))
    length = int((times[-1] - times[0]) * rate + 1e-3) + 1
    check_size(len(values), length)
    if length < 2:
        return values[:, :1]
    grid = np.arange((length - 1) * oversampling + 1) / (rate * oversampling) + times[0]
    oversampled = interpolate_signal(values, times, grid, discrete)
    if not is_linear:
        _overwrite_with_spline(
            oversampled, values, times, grid, step=step, channels=np.flatnonzero(~discrete)
        )
    resampled = _resample_polyphase(oversampled, 1, oversampling)
    return restore_discrete_channels(resampled, oversampled, oversampling, discrete)


def _overwrite_with_spline(
    out: Array, values: Array, times: Array, grid: Array, *, step: float, channels: Array
) -> None:
    """Write the cubic spline of `channels` at `grid` to `out`, except inside pauses of over 3 steps."""
    knots = np.flatnonzero(np.diff(times, prepend=-np.inf) > step / 4)  # closer knots would amplify noise
    if len(knots) < MIN_SAMPLES:
        return
    intervals = np.searchsorted(times[knots[1:-1]], grid, "right")
    mask = (np.diff(times[knots])[intervals] <= 3 * step) & (grid <= times[knots[-1]] + step / 4)
    neighbours = np.clip(intervals[mask] + np.arange(-1, 3)[:, None], 0, len(knots) - 1)
    for channel in channels:
        samples = values[channel, knots]
        low, high = samples[neighbours].min(0), samples[neighbours].max(0)
        margin = (high - low) / 2  # limits the ringing beside an edge or a spike
        spline = lazy.scipy.interpolate.CubicSpline(times[knots], samples)
        out[channel, mask] = np.clip(spline(grid[mask]), low - margin, high + margin)


def _resample_polyphase(values: Array, up: int, down: int) -> Array:
    if up == down:
        return values
    taps = _design_low_pass(up, down)
    return lazy.scipy.signal.resample_poly(values, up, down, axis=1, window=taps, padtype="antireflect")


@lru_cache(maxsize=64)
def _design_low_pass(up: int, down: int) -> Array:
    taps = lazy.scipy.signal.firwin(20 * max(up, down) + 1, 1 / max(up, down), window=("kaiser", 7.0))
    # All phases get the same DC gain, or a large offset would turn into a ripple.
    for phase in range(up):
        taps[phase::up] /= up * taps[phase::up].sum()
    return taps

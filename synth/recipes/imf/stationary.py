"""New realisations of a stationary recording: a random start time and, for noise, a new phase of each mode.

A network that sees a recording at one alignment memorises it. The start of a window is arbitrary unless the
recording has an event or a trend, or its class has a time course.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from synth.core import lazy
from synth.core.arrays import Array
from synth.core.memo import memoise
from synth.features.spectral import compute_power_spectrum
from synth.features.statistics import compute_moments, replace_zeros
from synth.recipes import kernels

MIN_LENGTH = 64  # points
FADE_POINTS = 12  # of the cross-fade that closes a loop
EVENT_CREST_FACTOR = 7  # a channel's peak, relative to the RMS of its quietest third
EVENT_PEAK_RATIO = 2.5  # that peak, relative to the lowest peak of a third
MAX_TREND_FRACTION = 0.8  # of a channel's variance that lies between the means of its thirds
Z_THRESHOLD = 4.5  # standard errors of a class's mean relative amplitude in one third
MIN_AMPLITUDE_CHANGE = 0.08  # of that amplitude, for the class to have a time course
MIN_SIMILARITY = 0.6  # of a periodic recording with itself, one loop later
# Of any channel of noise, or of its first difference: in one recording, and in the median of a class.
MAX_SKEWNESS, MAX_CLASS_SKEWNESS = 1.2, 0.4

_FADE_ANGLES = np.pi / 2 * (np.arange(FADE_POINTS) + 0.5) / FADE_POINTS
EQUAL_POWER_FADE = np.array([np.sin(_FADE_ANGLES), np.cos(_FADE_ANGLES)])  # for uncorrelated signals
EQUAL_GAIN_FADE = EQUAL_POWER_FADE**2


class Loop(NamedTuple):
    """How a recording is extended periodically."""

    period: int  # points
    quadrature: Array | None  # the Hilbert transform of each fast mode of noise; None if it is periodic


def _split_into_thirds(values: Array) -> Array:
    return values[:, : values.shape[1] // 3 * 3].reshape(len(values), 3, -1)


def has_time_course(signals: Sequence[Array]) -> bool:
    """Test whether the amplitude of `signals`, or of their first differences, depends on time.

    An induced response and a chirp have such a time course, although their mean over recordings is zero.
    """
    thirds = (_split_into_thirds(values) for values in signals if values.shape[1] >= MIN_LENGTH)
    stds = np.array([(values.std(2), np.diff(values).std(2)) for values in thirds], np.float64)
    if len(stds) < 3:
        return False
    relative = stds / replace_zeros(stds.mean(-1, keepdims=True))
    deviations = relative - relative.mean(-1, keepdims=True)
    errors = deviations.std(0, ddof=1) / np.sqrt(len(stds))
    threshold = (Z_THRESHOLD + 10 / len(stds)) * errors
    return bool((np.abs(deviations.mean(0)) > np.maximum(threshold, MIN_AMPLITUDE_CHANGE)).any())


def is_stationary(standardised: Array) -> bool:
    """Test that no channel has an isolated event or a trend, by comparing the thirds of the recording."""
    thirds = _split_into_thirds(standardised)
    means = thirds.mean(2, keepdims=True)
    deviations = thirds - np.median(means, 1, keepdims=True)
    peaks, min_rms = np.abs(deviations).max(2), np.sqrt(np.square(deviations).mean(2).min(1))
    has_event = peaks.max(1) > np.maximum(EVENT_CREST_FACTOR * min_rms, EVENT_PEAK_RATIO * peaks.min(1))
    return not has_event.any() and means.var(1).max() < MAX_TREND_FRACTION


@memoise
def find_period(standardised: Array) -> int | None:
    """Return the lag, in the middle third of the length, at which the recording repeats; None if none."""
    length = standardised.shape[1]
    lags = np.arange(length // 3, 2 * length // 3)
    products = np.fft.irfft(compute_power_spectrum(standardised, 2 * length).sum(0))[lags]
    energy = np.cumulative_sum(np.square(standardised).sum(0), include_initial=True)
    similarity = 2 * products / replace_zeros(energy[length - lags] + energy[-1] - energy[lags])
    return int(lags[similarity.argmax()]) if similarity.max() > MIN_SIMILARITY else None


@memoise
def _compute_skewness(values: Array) -> Array:
    return np.array([compute_moments(_standardise_channels(rows))[0] for rows in (values, np.diff(values))])


def is_skewed(signals: Sequence[Array]) -> bool:
    """Test whether a channel has an asymmetric waveform, such as a pulse, which new phases would distort."""
    skewness = [_compute_skewness(values) for values in signals if values.shape[1] >= MIN_LENGTH]
    return not skewness or np.abs(np.median(skewness, 0)).max() > MAX_CLASS_SKEWNESS


def find_loop(modes: Array, *, can_be_noise: bool = True) -> Loop | None:
    """Return the loop of a recording that is stationary, and either periodic or noise without skewness."""
    values = modes.sum(0, dtype=np.float64)
    values = values[np.ptp(values, axis=1) > 0]
    standardised = _standardise_channels(values)
    if not len(values) or values.shape[1] < MIN_LENGTH or not is_stationary(standardised):
        return None
    if period := find_period(standardised):
        return Loop(period, None)
    if not can_be_noise or np.abs(_compute_skewness(standardised)).max() > MAX_SKEWNESS:
        return None
    fft, length = lazy.scipy.fft, modes.shape[2]
    return Loop(length - FADE_POINTS, fft.irfft(-1j * fft.rfft(modes[:-1]), length))


def _standardise_channels(values: Array) -> Array:
    return (values - values.mean(1, keepdims=True)) / replace_zeros(values.std(1, keepdims=True))


def draw_realisation(modes: Array, loop: Loop, rng: np.random.Generator) -> Array:
    """Return `modes` read from a random point of `loop`.

    A fast mode a(t) cos(phi(t)) of noise becomes a(t) cos(phi(t) - theta). It keeps its instantaneous
    amplitude and frequency, and its channels keep their relative phases, because they share theta.
    """
    seam, start = rng.integers([modes.shape[2] - loop.period - FADE_POINTS + 1, loop.period]).tolist()
    fade, out = EQUAL_GAIN_FADE, np.empty_like(modes)
    if loop.quadrature is not None:
        angles, fade = rng.uniform(0, 2 * np.pi, len(loop.quadrature)), EQUAL_POWER_FADE
        modes = modes.copy()
        kernels.virtual.rotate_phases(modes, loop.quadrature, angles)
    kernels.virtual.read_loop(modes, seam, loop.period, start, fade, out)
    return out

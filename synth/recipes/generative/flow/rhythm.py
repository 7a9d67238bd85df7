"""The instantaneous phase of a cyclic signal, such as heartbeats or strides, and a model of its cycles.

A marker is the time at which a cycle starts, in points. The phase is linear between markers. The intervals
between them follow log(interval[i]) = mean + alternation * (-1)^i + noise.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from synth.core import lazy
from synth.core.arrays import Array
from synth.features.spectral import compute_power_spectrum, remove_trend
from synth.features.statistics import replace_zeros

STATISTIC_COUNT = 3  # log mean interval, log irregularity, and the share of alternation in the irregularity
FEATURE_COUNT = 10
MIN_PROMINENCE = 0.3  # of a marker's peak, relative to the range of the trace
MIN_INTERVAL, MIN_IRREGULARITY = 3.0, 0.01
MIN_AUTOCORRELATION = 0.55
SMOOTHING_WIDTHS = (1, 2, 4, 8, 16)
MIN_EXPLAINED_VARIANCE, MAX_IRREGULARITY = 0.25, 0.3  # of a class that counts as cyclic
MAX_SCORED_LENGTH, MAX_HARMONICS = 2048, 12


class MarkerDetector(NamedTuple):
    """Finds the prominent peaks of a smoothed trace of standardised (channel, time) values."""

    projection: Array | None  # (channel,) weights of the trace; None takes the magnitude of the slopes
    width: float  # of the Gaussian smoothing, in points

    def find_markers(self, values: Array) -> Array:
        if values.shape[1] < 2 * MIN_INTERVAL:
            return np.empty(0)
        if self.projection is None:
            trace = np.linalg.norm(np.gradient(values, axis=1), axis=0)
        else:
            trace = self.projection @ values
        trace = lazy.scipy.ndimage.gaussian_filter1d(trace.astype(np.float64), self.width)
        low, high = np.quantile(trace, [0.01, 0.99])
        padded = np.r_[low, trace, low]  # gives a peak next to an end its full prominence
        # In a regular rhythm, the period rules out extra peaks, so that weak ones can be accepted.
        period = _find_regular_period(trace)
        distance, prominence = (0.7 * period, MIN_PROMINENCE / 3) if period else (0, MIN_PROMINENCE)
        peaks, _ = lazy.scipy.signal.find_peaks(
            padded, distance=max(distance, MIN_INTERVAL), prominence=prominence * (high - low)
        )
        peaks = peaks[(peaks > 1) & (peaks < len(trace))] - 1
        before, centre, after = trace[peaks - 1], trace[peaks], trace[peaks + 1]
        return peaks + (after - before) / replace_zeros(
            2 * (2 * centre - before - after)
        )  # parabola's vertex


def _find_regular_period(trace: Array) -> int:
    """Return the first lag at which the autocorrelation is high and nearly maximal, or else 0."""
    length = len(trace)
    power = compute_power_spectrum(remove_trend(trace), 2 * length)
    covariance = np.fft.irfft(power)[: length // 2]  # biased against long lags, which match by chance
    lags = lazy.scipy.signal.argrelmax(covariance)[0]
    threshold = max(MIN_AUTOCORRELATION * covariance[0], 0.8 * covariance[lags].max(initial=0))
    return int(next(iter(lags[covariance[lags] > threshold]), 0))


def select_detector(classes: Sequence[Sequence[Array]]) -> tuple[MarkerDetector | None, Array]:
    """Return the detector whose phase explains the most variance, if any, and a mask of cyclic classes."""
    classes = [[values[:, :MAX_SCORED_LENGTH] for values in signals] for signals in classes]
    pooled = np.hstack([values for signals in classes for values in signals]).astype(np.float64)
    component = np.linalg.eigh(pooled @ pooled.T)[1][:, -1]
    component = component * np.copysign(1, np.mean((component @ pooled) ** 3))  # sharp peaks point upwards
    best_detector, best_score, is_cyclic = None, 0.0, np.zeros(len(classes), bool)
    for detector in map(MarkerDetector._make, product((component, None), SMOOTHING_WIDTHS)):
        scores, irregularities = np.transpose(
            [np.median([_score_markers(detector, values) for values in signals], 0) for signals in classes]
        )
        is_regular = (scores > MIN_EXPLAINED_VARIANCE) & (irregularities < MAX_IRREGULARITY)
        if is_regular.any() and scores.mean() > best_score:
            # Given one regular class, the others need less evidence, as fibrillation beside sinus rhythm.
            best_detector, best_score, is_cyclic = (
                detector,
                scores.mean(),
                scores > MIN_EXPLAINED_VARIANCE / 2,
            )
    return best_detector, is_cyclic


def _score_markers(detector: MarkerDetector, values: Array) -> tuple[float, float]:
    """Return the adjusted R² of the slopes' regression on harmonics of the phase, and the irregularity."""
    markers = detector.find_markers(values)
    if len(markers) < 3:
        return 0.0, 1.0
    times, slopes = np.arange(int(markers[0]), int(markers[-1])), np.diff(values)
    harmonics = np.arange(1, np.clip(np.diff(markers).mean() // 2, 1, MAX_HARMONICS) + 1)
    angles = 2 * np.pi * np.interp(times, markers, range(len(markers)))[:, None] * harmonics
    basis, slopes = np.linalg.qr(np.c_[np.cos(angles), np.sin(angles)])[0], slopes[:, times]
    explained = ((slopes @ basis) ** 2).sum() / replace_zeros((slopes**2).sum())
    chance = min(2 * len(harmonics) / len(times), 0.99)
    return (explained - chance) / (1 - chance), np.exp(summarise_markers(markers)[1])


def summarise_markers(markers: Array) -> Array:
    """Return robust statistics of the intervals, with NaN where there are too few intervals."""
    logs, statistics = np.log(np.diff(markers)), np.full(STATISTIC_COUNT, np.nan)
    if len(logs) > 0:
        statistics[0] = logs.mean()
    if len(logs) > 1:
        irregularity = np.median(np.abs(np.diff(logs))) + MIN_IRREGULARITY
        statistics[1] = np.log(irregularity)
    if len(logs) > 2:
        statistics[2] = max(
            1 - (np.median(np.abs(logs[2:] - logs[:-2])) + MIN_IRREGULARITY) / irregularity, 0
        )
    return statistics


def draw_markers(statistics: Array, length: int, rng: np.random.Generator) -> Array:
    """Draw markers with the given `statistics` that cover `length` points."""
    irregularity = np.clip(np.exp(statistics[1]) - MIN_IRREGULARITY, 0, 1)
    interval, noise_share = max(np.exp(statistics[0]), MIN_INTERVAL), 1 - np.clip(statistics[2], 0, 1)
    count = int(2 * length / interval) + 4
    signs = (-1.0) ** (np.arange(count) + rng.integers(2))
    deviations = noise_share * rng.normal(size=count).clip(-2, 2) + np.sqrt(1 - noise_share**2) * signs / 2
    intervals = interval * np.exp(irregularity * deviations)
    return np.r_[0, intervals.cumsum()] - rng.random() * intervals[0]


def compute_phase_features(markers: Array, length: int, period: float) -> Array:
    """Return (time, feature) harmonics of the phase, and wavelets at the markers that scale with `period`."""
    if len(markers) < 2:
        return np.zeros((length, FEATURE_COUNT), np.float32)
    times, interval = np.arange(length), np.median(np.diff(markers))
    markers = np.r_[min(markers[0] - interval, -1), markers, max(markers[-1] + interval, length)]
    phases = np.interp(times, markers, range(len(markers)))
    angles = (2 * np.pi * (phases[:, None] % 1) * np.arange(1, 4)).astype(np.float32)
    offsets = (times - markers[phases.round().astype(int)])[:, None] / (
        max(period / 50, 1) * np.array([1.5, 5])
    )
    bumps = 2 * np.exp(-(offsets**2).clip(max=50) / 2)
    return np.hstack([np.cos(angles), np.sin(angles), bumps, offsets * bumps], dtype=np.float32)

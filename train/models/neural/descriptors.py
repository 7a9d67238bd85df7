"""The features of `frame_bilstm` and `ensemble`: a vector per frame, and a summary vector per signal.

Signals are (sample, channel, time), scaled so that a typical recording has unit variance. Frequencies are in
cycles per time point. All sizes are derived from `window`, the median length of the training recordings.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import chain, groupby
from typing import NamedTuple, Self

import numpy as np

from synth.cohort.timing.evoked import SEGMENT_COUNT, compute_segment_means, has_evoked_response
from synth.cohort.timing.resampling import resample_signal
from synth.cohort.types import Cohort
from synth.core.arrays import Array, ArrayMap
from synth.core.threads import limit_blas_threads, parallel_map
from synth.features import statistics
from train.models.neural import measurements
from train.models.neural.measurements import MAX_CORRELATED_CHANNELS, MIN_LENGTH, Measurements
from train.models.ridge import MIN_STD

LOG_FLOOR = 1e-7
MAX_FEATURE_WEIGHT = 6
BLOCK_SIZE = 2**18  # values per parallel task

type Rows = tuple[Array, ...]  # arrays with a row for each signal, or those rows of one signal


class SignalBlock(NamedTuple):
    """Signals of one shape. `(source - centre) * gain` has the training set's scale and rate."""

    source: Array  # (sample, channel, time)
    centre: Array  # (channel, 1)
    gain: Array

    def normalise(self) -> Array:
        scaled = self.source - self.centre
        scaled *= self.gain
        return scaled.astype(np.float32)

    def compute_deviations(self) -> Array:
        """Return the normalised signals, less their own means."""
        z_scores, _, stds = measurements.standardise_channels(self.source)
        return z_scores * (stds * self.gain).astype(np.float32)

    @classmethod
    def from_normalised(cls, stack: Array) -> Self:
        return cls(stack, np.zeros((stack.shape[1], 1)), np.ones((stack.shape[1], 1)))


def fit_preprocessing(signals: Sequence[Array], cohort: Cohort) -> dict[str, Array]:
    """Return the arrays that `extract_features` uses. `signals` has one entry per recording of `cohort`."""
    rates = np.array([recording.rate for recording in cohort.recordings])
    means, stds = np.stack([(signal.mean(1, np.float64), signal.std(1, np.float64)) for signal in signals], 1)
    scale = np.array([np.median(column[column > 0]) if column.any() else 0 for column in stds.T])
    scale = np.where(scale > 0, scale, means.std(0))
    for axes in cohort.traits.get_sensor_indices("axes"):  # a shared scale preserves a sensor's direction
        scale[axes] = scale[axes].mean()
    rate = np.quantile(rates, 0.5, method="lower")
    signals_by_label = defaultdict(list)
    for signal, recording in zip(signals, cohort.recordings, strict=True):
        signals_by_label[recording.label].append(signal)
    return {
        "centre": means.mean(0),
        "gain": np.divide(1, scale, out=np.zeros_like(scale), where=scale > 0),
        "rate": np.array([rate]),
        "window": np.array([np.median(rate / rates * [signal.shape[1] for signal in signals])], np.int64),
        "is_locked": np.array([cohort.traits.time_locked or has_evoked_response(signals_by_label.values())]),
    }


def _build_block(signals: Sequence[Array], rate: float, arrays: ArrayMap, compress: bool) -> SignalBlock:
    """Stack `signals` of one shape and `rate`, and resample them to the training set's rate."""
    block = SignalBlock(np.array(signals), arrays["centre"][:, None], arrays["gain"][:, None])
    rates = float(rate), float(arrays["rate"][0])
    if rates[0] == rates[1] and block.source.shape[2] >= MIN_LENGTH and not compress:
        return block
    stack = np.array([resample_signal(values, *rates) for values in block.normalise()], np.float32)
    stack = stack if stack.shape[2] >= MIN_LENGTH else compute_segment_means(stack, MIN_LENGTH)
    return SignalBlock.from_normalised(np.arcsinh(stack) if compress else stack)


@lru_cache
def count_features(channels: int, window: int) -> tuple[int, int]:
    """Return the sizes of a summary vector and of a frame vector."""
    block = SignalBlock.from_normalised(np.zeros((1, channels, MIN_LENGTH), np.float32))
    summaries, frames = compute_features(*measure_block(block, max(window, MIN_LENGTH), is_locked=False))
    return summaries.shape[1], frames.shape[2]


def map_signal_blocks(
    function: Callable[[SignalBlock], Rows],
    arrays: ArrayMap,
    signals: Sequence[Array],
    rates: Array,
    *,
    finish: Callable[..., Rows],
    compress: bool = False,
) -> list[Rows]:
    """Return each signal's rows of `finish(*function(block))`, which run on parallel blocks of `signals`.

    `function` needs signals of one length, but `finish` also joins those for which it gives equal shapes.
    """
    keys = [(rate, values.shape) for values, rate in zip(signals, rates, strict=True)]
    order = sorted(range(len(signals)), key=keys.__getitem__)
    task_numbers = np.cumsum([signals[index].size for index in order], dtype=np.int64) // BLOCK_SIZE

    def process_signals(indices: Array) -> list[Rows]:
        results, rows = [], list[Rows]()
        for (rate, _), group in groupby(indices, keys.__getitem__):
            results.append(
                function(_build_block([signals[index] for index in group], rate, arrays, compress))
            )
        for _, parts in groupby(results, lambda result: [array.shape[1:] for array in result]):
            rows += zip(*finish(*map(np.concatenate, zip(*parts, strict=True))), strict=True)
        return rows

    with limit_blas_threads():
        tasks = parallel_map(process_signals, np.split(order, np.flatnonzero(np.diff(task_numbers)) + 1))
    rows = dict(zip(order, chain.from_iterable(tasks), strict=True))
    return [rows[index] for index in range(len(signals))]


def extract_features(
    arrays: ArrayMap, signals: Sequence[Array], rates: Array, *, compress: bool = False
) -> list[Rows]:
    """Return the summary, (feature,), and the frames, (frame, feature), of each signal."""
    window, is_locked = max(int(arrays["window"][0]), MIN_LENGTH), bool(arrays["is_locked"][0])
    measure = partial(measure_block, window=window, is_locked=is_locked)
    return map_signal_blocks(measure, arrays, signals, rates, finish=compute_features, compress=compress)


def measure_block(block: SignalBlock, window: int, is_locked: bool) -> Rows:
    """Return the arguments of `compute_features`."""
    measured = Measurements(*measurements.measure_stack(block.source, window))
    amplitude = (measured.std * block.gain).astype(np.float32)
    mean = ((measured.mean - block.centre) * block.gain).astype(np.float32)
    # In a quantised signal these depend on rounding, so saved models need the normalised values.
    crossing_rates = measurements.compute_crossing_rates(block.normalise())
    waveform = np.zeros((*block.source.shape[:2], min(SEGMENT_COUNT, window)), np.float32)
    if is_locked:
        waveform = compute_segment_means(np.arcsinh(block.compute_deviations()), waveform.shape[2])
    covariances = _compute_channel_covariances(block, measured, amplitude)
    return amplitude, mean, crossing_rates, waveform, covariances, *measured


def compute_features(
    amplitude: Array, mean: Array, crossing_rates: Array, waveform: Array, covariances: Array, *arrays: Array
) -> tuple[Array, Array]:
    """Return the summaries, (sample, feature), and the frames, (sample, frame, feature)."""
    measured = Measurements(*arrays)
    frame_powers = np.log(amplitude[..., None] ** 2 * measured.frame_powers + LOG_FLOOR)
    spectrum = np.log(amplitude**2 * measured.band_powers + LOG_FLOOR)
    envelope_gain = amplitude / (amplitude * measured.envelope_mean + LOG_FLOOR)  # to a mean of 1
    parts = [
        np.arcsinh(mean),
        spectrum,
        spectrum - spectrum.mean(-1, keepdims=True),
        frame_powers.mean(2),
        frame_powers.std(2),
        _compute_distribution_features(measured, amplitude, mean, crossing_rates),
        _normalise_covariances(amplitude**2 * measured.covariances),
        np.log(envelope_gain**2 * measured.envelope_powers + LOG_FLOOR),
        _normalise_covariances(envelope_gain**2 * measured.envelope_covariances),
    ]
    parts = [by_channel := np.concatenate(parts, -1), waveform]
    if mean.shape[1] > 1:  # pool over channels, since the dominant channel often differs between subjects
        parts += [by_channel.mean(1), by_channel.max(1), by_channel.min(1)]
        parts.append(_compute_correlation_features(covariances))
    summaries = np.concatenate([part.reshape(len(mean), -1) for part in parts], 1, dtype=np.float32)
    return summaries, _compute_frame_features(measured, amplitude, mean, frame_powers)


def _compute_frame_features(
    measured: Measurements, amplitude: Array, mean: Array, log_powers: Array
) -> Array:
    """Return each frame's mean, the extrema of its values and slopes, its mean slope and its spectrum."""
    means, _, *extrema = np.moveaxis(measured.frame_values, 2, 0)
    _, absolute_slopes, *slope_extrema = np.moveaxis(measured.frame_slopes, 2, 0)
    gain, slope_gain = (amplitude / (amplitude * std + 1e-3) for std in (1, measured.slope_std))
    features = [
        np.arcsinh(amplitude * means + mean),
        *(gain * values for values in extrema),
        *(slope_gain * values for values in slope_extrema),
        np.log(slope_gain * absolute_slopes + 0.02),
        mean_power := np.einsum("...b->...", log_powers) / log_powers.shape[-1],  # faster than `mean`
    ]
    frames = np.concatenate([np.stack(features, -1), log_powers - mean_power[..., None]], -1)
    return frames.transpose(0, 2, 1, 3).reshape(len(frames), frames.shape[2], -1)


def _compute_distribution_features(
    measured: Measurements, amplitude: Array, mean: Array, crossing_rates: Array
) -> Array:
    """Return the quantiles, the moments and the crossing rate of each signal and of its two differences."""
    quantiles = amplitude[..., None] * measured.quantiles
    quantiles[:, :, 0] += mean
    variance, skewness, kurtosis, deviation = np.moveaxis(measured.moments, -1, 0)
    variance = amplitude**2 * variance
    shrinkage = np.sqrt(variance / (variance + LOG_FLOOR))  # of z-scores, which omits rounding noise
    moments = (
        np.log(variance + LOG_FLOOR),
        np.arcsinh(shrinkage**3 * skewness),
        np.log(shrinkage**4 * kurtosis + 0.1),
        shrinkage * deviation,
        crossing_rates,
    )
    return np.concatenate([np.arcsinh(3 * quantiles), np.stack(moments, -1)], -1).reshape(*mean.shape[:2], -1)


def _normalise_covariances(covariances: Array) -> Array:
    """Divide autocovariances by the first, which is that of lag 0."""
    return covariances[..., 1:] / (covariances[..., :1] + LOG_FLOOR)


def average_adjacent_channels(stack: Array) -> Array:
    return np.ascontiguousarray(compute_segment_means(stack.mT, MAX_CORRELATED_CHANNELS).mT)


def _compute_channel_covariances(block: SignalBlock, measured: Measurements, amplitude: Array) -> Array:
    """Return (sample, order, channel, channel), of the normalised signals and of their slopes."""
    if measured.channel_covariances.size:
        return measured.channel_covariances.swapaxes(1, 2) * (amplitude * amplitude.mT)[:, None]
    averages = average_adjacent_channels(block.compute_deviations())
    both = np.stack([averages, measurements.compute_slopes(averages)], 1)
    return measurements.compute_channel_covariances(both - both.mean(-1, keepdims=True))


def _compute_correlation_features(covariances: Array) -> Array:
    """Return the log eigenvalues and the matrix logarithm of each shrunk correlation matrix."""
    gains, size = (covariances.diagonal(0, -2, -1)[..., None] + LOG_FLOOR) ** -0.5, covariances.shape[-1]
    correlations = 0.9 * gains * covariances * gains.mT + 0.1 * np.eye(size, dtype=np.float32)
    log_eigenvalues, logarithm = statistics.compute_matrix_log(correlations)
    return np.concatenate([log_eigenvalues, logarithm[..., *np.triu_indices(size, 1)]], -1)


def compute_feature_weights(rows: Array, targets: Array) -> Array:
    """Weight the 5% of features with the highest ratio of total to within-class deviation by more than 1.

    Otherwise, the noise of about a thousand other features would mask a single discriminative one.
    """
    groups = [rows[targets == target] for target in range(targets.max() + 1)]
    shares, means = (
        np.bincount(targets) / len(rows),
        np.array([group.mean(0, np.float64) for group in groups]),
    )
    deviations = (group - mean.astype(rows.dtype) for group, mean in zip(groups, means, strict=True))
    within_variance = sum(np.einsum("sf,sf->f", values, values) for values in deviations) / len(rows)
    within_std, total_std = np.sqrt(
        [within_variance, within_variance + shares @ (means - shares @ means) ** 2]
    )
    ratios = np.where(total_std > MIN_STD, total_std / (within_std + MIN_STD), 1)
    return (ratios / max(np.quantile(ratios, 0.95), 1)).clip(1, MAX_FEATURE_WEIGHT**0.25) ** 4

"""Features that change when a signal is reversed in time: trends of amplitude, and which channel leads.

Spectra, distributions and zero-lag correlations are blind to both.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache, partial

import numpy as np
from scipy import fft

from synth.cohort.timing.evoked import compute_segment_means
from synth.core.arrays import Array, ArrayMap
from synth.core.memo import memoise_rows
from train.models.neural.descriptors import (
    LOG_FLOOR,
    Rows,
    SignalBlock,
    average_adjacent_channels,
    map_signal_blocks,
)
from train.models.neural.measurements import MAX_CORRELATED_CHANNELS, standardise_channels

TREND_SEGMENT_COUNT = 6
MAX_LAG_OCTAVES = 8


def extract_dynamics(arrays: ArrayMap, signals: Sequence[Array], rates: Array) -> Array:
    """Return the (sample, feature) dynamics of `signals`, given the `arrays` of `fit_preprocessing`."""
    measure = partial(_measure_block, window=int(arrays["window"][0]))
    rows = map_signal_blocks(measure, arrays, signals, rates, finish=compute_dynamics)
    return np.array([row for (row,) in rows])


def _measure_block(block: SignalBlock, window: int) -> Rows:
    """Return the arguments of `compute_dynamics`, at the training set's scale."""
    stds, powers, *leads = _measure_dynamics(block.source, window)
    amplitude = stds * block.gain
    if leads:
        leads[1] = leads[1] * amplitude[:, None]
    elif block.source.shape[1] > 1:
        deviations = block.compute_deviations()
        leads = _stack_leads(
            map(average_adjacent_channels, (deviations, np.abs(np.diff(deviations)))), window
        )
    return amplitude[..., None] ** 2 * powers, *leads


def compute_dynamics(powers: Array, *leads: Array) -> tuple[Array]:
    """Return the (sample, feature) dynamics. A single channel has no `leads`."""
    trends = _compute_amplitude_trends(powers + LOG_FLOOR)
    parts = [trends, trends.mean(1), *([_scale_leads(*leads)] if leads else [])]
    return (np.concatenate([part.reshape(len(powers), -1) for part in parts], 1, dtype=np.float32),)


def _compute_amplitude_trends(power: Array) -> Array:
    """Return the slope and the curvature over time of the log `power`, and its centroid."""
    times = np.linspace(-1, 1, TREND_SEGMENT_COUNT)
    polynomials = np.column_stack([times, times**2 - (times**2).mean()]) / TREND_SEGMENT_COUNT
    return np.concatenate([np.log(power) @ polynomials, (power @ times / power.sum(-1))[..., None]], -1)


@memoise_rows
def _measure_dynamics(stack: Array, window: int) -> tuple[Array, ...]:
    """Return the standard deviations, and the (…, order, segment) powers of the z-scores and their slopes.

    If the channels are correlated one by one, `_stack_leads` of both follows.
    """
    z_scores, _, stds = standardise_channels(stack)
    orders = z_scores, np.abs(np.diff(z_scores))
    powers = np.stack([compute_segment_means(values**2, TREND_SEGMENT_COUNT) for values in orders], 2)
    has_leads = 1 < stack.shape[1] <= MAX_CORRELATED_CHANNELS
    return stds, powers, *(_stack_leads(orders, window) if has_leads else ())


def _stack_leads(stacks: Iterable[Array], window: int) -> list[Array]:
    """Return both results of `_compute_leads`, with `stacks` on the second axis."""
    return [
        np.stack(parts, 1) for parts in zip(*(_compute_leads(stack, window) for stack in stacks), strict=True)
    ]


def _scale_leads(leads: Array, stds: Array) -> Array:
    """Shrink the leads of the channels whose normalised variance is near `LOG_FLOOR`."""
    factors = (stds / np.sqrt(stds**2 + LOG_FLOOR)).mT
    first, second = np.triu_indices(factors.shape[-1], 1)
    return leads * factors[..., first] * factors[..., second]


def _compute_leads(stack: Array, window: int) -> tuple[Array, Array]:
    """Return `r(lag) - r(-lag)` of each channel pair's cross-correlation `r`, summed over octaves of lags.

    Also return the standard deviation of each channel.
    """
    values, _, stds = standardise_channels(stack)
    length, octave_count = values.shape[-1], int(np.clip(np.log2(window / 3), 1, MAX_LAG_OCTAVES))
    size = fft.next_fast_len(length + 2**octave_count, real=True)
    spectrum, pairs = fft.rfft(values, size), np.triu_indices(values.shape[1], 1)
    real, imaginary = np.ascontiguousarray(spectrum.real), np.ascontiguousarray(spectrum.imag)
    products = np.stack(
        [(imaginary * kernel) @ real.mT for kernel in _build_lag_kernels(size, octave_count)], 1
    )
    return (products - products.mT)[..., *pairs] / length, stds


@lru_cache(maxsize=16)
def _build_lag_kernels(size: int, octave_count: int) -> Array:
    """Return the (octave, bin) weights of the imaginary cross-spectrum in `_compute_leads`."""
    sines = np.sin(2 * np.pi * np.outer(np.arange(1, 2**octave_count), np.fft.rfftfreq(size)))
    return (4 / size * np.add.reduceat(sines, 2 ** np.arange(octave_count) - 1)).astype(np.float32)

"""The random time warp of `virtual`, and the equalisation that restores its target spectrum.

Interpolation attenuates the highest frequencies, and spreads mains interference into a filter's notch.
Unequal gains also expose the leakage that cancels between modes.
"""

from cmath import rect, tau
from functools import lru_cache
from typing import Literal

import numpy as np

from synth.core import lazy
from synth.core.arrays import Array
from synth.core.memo import memoise
from synth.decomposition.signatures import MIN_CYCLES, compute_band_weights
from synth.features.spectral import compute_power_spectrum
from synth.features.statistics import replace_zeros
from synth.recipes import kernels

MODULATION_PERIOD = 200  # points per cycle of the fast speed modulation
PERIODICITY_THRESHOLD = 0.6  # rise of the normalised autocorrelation above its running minimum
MAX_ANALYSED_CHANNELS, MAX_ANALYSED_POINTS = 6, 2048
SHIFT_POINTS = 160  # multiplied by `pace`; without a shift, both ends would equal the donor's
EDGE_POINTS, EVENT_THRESHOLD = 16, 4  # an edge event exceeds this many standard deviations
SHORT_LENGTH = 400  # points; a shorter signal drifts up to twice as fast, or its warp would be negligible

type SignalType = Literal["shape", "periodic", "shiftable", "anchored"]
BLOCK_COUNT = 32  # of equal width, except that low-frequency blocks are narrower
MIN_BLOCK_BINS = 8


@memoise
def classify_signal(values: Array) -> SignalType:
    """A strong autocorrelation peak, as of heartbeats, strides and tremor, makes a signal periodic.

    An aperiodic signal is shiftable if it is long and has no event at either edge, and else anchored.
    """
    edges = np.c_[values[:, :EDGE_POINTS], values[:, -EDGE_POINTS:]] - values.mean(1, keepdims=True)
    has_edge_event = (np.abs(edges).max(1) > EVENT_THRESHOLD * values.std(1)).any()
    values = values[:: -(-len(values) // MAX_ANALYSED_CHANNELS), :MAX_ANALYSED_POINTS].astype(np.float64)
    length, ranges = values.shape[1], np.ptp(values, axis=1, keepdims=True)
    centred = (values - values.mean(1, keepdims=True)) / replace_zeros(ranges, np.inf)
    autocorrelation = np.fft.irfft(compute_power_spectrum(centred, 2 * length).sum(0))[: length // 2 + 1]
    rise = autocorrelation - np.minimum.accumulate(autocorrelation)
    if rise.max() > PERIODICITY_THRESHOLD * autocorrelation[0]:
        return "periodic"
    return "anchored" if length < SHORT_LENGTH or has_edge_event else "shiftable"


def draw_warp_path(length: int, pace: float, signal_type: SignalType, rng: np.random.Generator) -> Array:
    """Return the input time of each output point. The speed is 1 plus a slow drift and a fast modulation.

    A periodic signal is not modulated, because its regularity may determine its class. A shape is modulated
    weakly, because a tremor superimposed on it is not detected as periodic.
    """
    drift_phase, period_draw, modulation_phase, sign_draw = rng.random(4).tolist()
    drift = min(max(SHORT_LENGTH / length, 1), 2)
    period = MODULATION_PERIOD * (0.7 + 0.6 * period_draw)
    if signal_type == "shape":
        modulation = drift**0.5
    elif signal_type == "periodic":
        drift, modulation = 1, 0
    else:
        modulation, period = 2, period / drift**0.5
    signed_pace = pace if sign_draw > 0.5 else -pace
    phasors = rect(signed_pace * drift, drift_phase - 0.5), rect(pace * modulation, tau * modulation_phase)
    phase_steps = rect(1, tau / 2 / length), rect(1, tau / period)
    shift = signed_pace * SHIFT_POINTS if signal_type == "shiftable" else 0.0
    kernels.virtual.integrate_speed(phasors, phase_steps, shift, times := np.empty(length))
    return times


@lru_cache(maxsize=256)
def _compute_block_edges(length: int) -> Array:
    edges = [1, 2 * MIN_CYCLES]
    while (edge := edges[-1] + max(MIN_BLOCK_BINS, min(edges[-1] // 3, length // BLOCK_COUNT))) < length - 3:
        edges.append(edge)
    return np.array([*edges, length] if length > 3 * MIN_CYCLES else [], np.int64)


def compute_block_powers(values: Array) -> Array:
    """Return the (channel, block) sums of the squared DCT coefficients of `values`."""
    squares = np.square(lazy.scipy.fft.dct(values), dtype=np.float64)
    return np.add.reduceat(squares, _compute_block_edges(values.shape[1])[:-1], 1)


@lru_cache(maxsize=256)
def _compute_block_weights(length: int, centres: tuple[float, ...]) -> Array:
    edges = _compute_block_edges(length)
    frequencies = np.r_[0, edges[1:-1] + edges[2:]] / (4 * length)  # the first block counts as drift
    return compute_band_weights(frequencies, np.array(centres))


def equalise_signal(values: Array, powers: Array, log_gains: Array, centres: Array) -> Array:
    """Match the donor's block `powers`, scaled by (band, channel) `log_gains` at `centres` (cycles/point)."""
    length = values.shape[1]
    if not len(edges := _compute_block_edges(length)):
        return values.copy()
    spectrum, weights = lazy.scipy.fft.dct(values), _compute_block_weights(length, tuple(centres.tolist()))
    kernels.virtual.equalise_spectrum(spectrum, edges, weights, powers, log_gains)
    return lazy.scipy.fft.idct(spectrum, overwrite_x=True)

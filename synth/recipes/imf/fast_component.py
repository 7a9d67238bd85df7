"""The fast component that `carrier` swaps: its cutoff, its extraction, and its periodic extension."""

import numpy as np

from synth.core import lazy
from synth.core.arrays import Array
from synth.features.spectral import compute_periodogram
from synth.features.statistics import replace_zeros
from synth.recipes.training_data import TrainingData

STEPS_PER_OCTAVE = 4  # candidate cutoffs
MAX_LEAKAGE = 0.3  # energy near a cutoff, relative to the energy on either side; above 1 for white noise
SLOW_CYCLE_COUNT = 16  # per recording
DRIFT_ENERGY_FRACTION = 0.1


def compute_channel_weights(values: Array, data: TrainingData) -> Array:
    """Return channel weights that normalise the energy of each unit to 1. Discrete channels get 0."""
    energy = np.bincount(data.unit_codes, values.var(1, dtype=np.float64))[data.unit_codes]
    return np.divide(1, energy, out=np.zeros_like(energy), where=(energy > 0) & ~data.discrete)


def select_cutoff(data: TrainingData, indices: Array) -> float:
    """Return the frequency in Hz that splits the recordings at `indices` with the least leakage.

    It is the lowest spectral valley, such as that between a movement and its tremor, or else a frequency
    above a few dominant slow cycles. For broadband signals such as ECG or EMG it separates only the drift.
    """
    rates = data.rates[indices]
    resolution, nyquist = np.median(rates / data.signals.lengths[indices]), np.median(rates) / 2
    count = int(STEPS_PER_OCTAVE * np.log2(nyquist / resolution)) + 1
    if count <= STEPS_PER_OCTAVE + 1:
        return float(nyquist / 2)
    edges = nyquist * 2.0 ** (np.arange(1 - count, 1) / STEPS_PER_OCTAVE)
    energy = np.full(len(edges) + 1, 1e-30)  # per band, strictly positive; recordings have equal weight
    for row in indices:
        values = data.signals.get_signal(row).astype(np.float64)
        periodogram = compute_periodogram(values - values.mean(1, keepdims=True))
        power = (compute_channel_weights(values, data)[:, None] * periodogram).sum(0)
        frequencies = np.fft.rfftfreq(values.shape[1], 1 / data.rates[row])
        if power.any():
            energy += np.bincount(np.searchsorted(edges, frequencies), power / power.sum(), len(energy))
    energy, grid = energy / energy.sum(), edges[:-STEPS_PER_OCTAVE]
    below, above = np.cumsum(energy)[: len(grid)], np.cumsum(energy[::-1])[::-1][1 : len(grid) + 1]
    octaves = (np.arange(count + 1) - 0.5 - np.arange(len(grid))[:, None]) / STEPS_PER_OCTAVE
    nearby = (np.clip(1 - np.abs(octaves), 0, None) * energy).sum(1)
    # The constant penalises cutoffs that leave almost no energy in the carrier.
    leakage = nearby / above + (nearby + DRIFT_ENERGY_FRACTION / 2) / below
    if leakage.min() < MAX_LEAKAGE:
        candidates = np.flatnonzero(leakage < min(MAX_LEAKAGE, 3 * leakage.min()))
        first_valley = candidates[candidates - candidates[0] == np.arange(len(candidates))]
        index = first_valley[(len(first_valley) - 1) // 2]
    elif np.interp(SLOW_CYCLE_COUNT * resolution, grid, above) < 0.1:
        index = np.searchsorted(below, 0.99) + 3 * STEPS_PER_OCTAVE // 2
    else:
        drift_index, quartile_index = np.searchsorted(below, [DRIFT_ENERGY_FRACTION, 0.25])
        index = min(drift_index, quartile_index - STEPS_PER_OCTAVE) - 1
    return float(grid[np.clip(index, 0, len(grid) - 1)])


def extract_fast_component(cutoff: float, values: Array, imf: Array, weights: Array) -> Array:
    """Return the sum of the modes above `cutoff`, in cycles per point, corrected for mode mixing.

    Sifting can leave parts of an oscillation in an adjacent mode, which a swap would drop or duplicate.
    Content on the wrong side is therefore transferred: none at the cutoff, and all of it an octave away.
    """
    length, dst, idst = values.shape[1], lazy.scipy.fft.dst, lazy.scipy.fft.idst
    if cutoff >= 0.5 or length < 4 or not len(imf):
        return np.zeros(values.shape)
    if cutoff <= 0:
        return imf.sum(0, dtype=np.float64)
    octaves = np.log2((np.arange(length) + 1) / (2 * length) / cutoff)

    def compute_spectrum(signal: Array) -> Array:
        # Without the line through its end points, the signal's odd extension is smooth.
        return dst(signal - np.linspace(signal[:, 0], signal[:, -1], length, axis=1))

    partial_sums = np.cumsum([np.zeros(values.shape), *imf], axis=0)
    high_passed = idst(np.where(octaves > 0, compute_spectrum(values), 0))
    fast = partial_sums[np.argmin((((partial_sums - high_passed) ** 2).sum(2) * weights).sum(1))]
    transfer = np.sin(np.pi / 2 * np.clip(octaves, -1, 1)) ** 2
    return fast + idst(transfer * np.where(octaves > 0, compute_spectrum(values - fast), -dst(fast)))


def trim_edges(component: Array) -> Array:
    """Drop 1/32 of the length at each end, where modes are least accurate."""
    margin = component.shape[1] // 32
    return component[:, margin : component.shape[1] - margin]


def make_periodic(component: Array, weights: Array) -> Array:
    """Return one period: most of `component`, cross-faded so that phase and amplitude wrap continuously."""
    component = trim_edges(component)
    scaled = component * np.sqrt(weights)[:, None]
    context_length, fade_length = component.shape[1] // 5, component.shape[1] // 24 + 2
    if context_length < fade_length:
        return np.hstack([component, component[:, ::-1]])
    period = _find_loop_period(scaled, context_length)
    # The period is matched on a long context to preserve the rhythm; only the closest points are faded.
    errors = ((scaled[:, :context_length] - scaled[:, period : period + context_length]) ** 2).sum(0)
    component = component[:, np.argmin(_compute_moving_sum(errors, fade_length)) :]
    head, tail = component[:, :fade_length], component[:, period : period + fade_length]
    energy = (head**2 + tail**2).sum(1, keepdims=True)
    similarity = 2 * (head * tail).sum(1, keepdims=True) / replace_zeros(energy)
    fade = np.sin(np.linspace(0, np.pi / 2, fade_length)) ** 2
    power = 1 - 2 * fade * (1 - fade) * (1 - np.clip(similarity, 0, 1))  # dissimilar signals partly cancel
    return np.hstack([(fade * head + (1 - fade) * tail) / np.sqrt(power), component[:, fade_length:period]])


def _find_loop_period(values: Array, context_length: int) -> int:
    """Return the lag in the second half with the highest similarity to the first `context_length` points."""
    half = values.shape[1] // 2
    head, tail = values[:, :context_length], values[:, half:]
    cross_spectrum = (np.fft.rfft(tail) * np.fft.rfft(head, tail.shape[1]).conj()).sum(0)
    energy = _compute_moving_sum((tail**2).sum(0), context_length) + (head**2).sum()
    similarity = 2 * np.fft.irfft(cross_spectrum, tail.shape[1])[: len(energy)] / replace_zeros(energy)
    length_bonus = np.linspace(0, 0.1, len(energy))  # resolves near ties in favour of longer periods
    return half + int(np.argmax(similarity + length_bonus))


def _compute_moving_sum(values: Array, width: int) -> Array:
    totals = np.cumulative_sum(values, include_initial=True)
    return totals[width:] - totals[:-width]

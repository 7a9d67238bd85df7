"""Kernels that scale and sum signals. Each writes a sample up to its length."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from synth.core.arrays import Array, Signals
from synth.core.compilation import cached_njit
from synth.recipes.kernels import rng

kernel = cached_njit(nogil=True, error_model="numpy", fastmath={"contract"})
mix_bits: Any = kernel(rng.mix_bits)
f32 = np.float32
type Gain = float | np.floating  # in the dtype of the signal, or the sums would be promoted


@kernel
def get_channel(signals: Signals, index: int, channel: int) -> Array:
    start = signals.starts[index] + channel * signals.strides[index]
    return signals.data[start : start + signals.lengths[index]]


@kernel
def copy_values(out: Array, values: Array) -> None:
    for t in range(len(values)):  # numba's slice assignment does not vectorise
        out[t] = values[t]


@kernel
def copy_signals(signals: Signals, out: Array) -> None:
    for sample in range(len(out)):
        for channel in range(signals.channels):
            copy_values(out[sample, channel], get_channel(signals, sample, channel))


@cached_njit(nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
def compute_mean_std(values: Array) -> tuple[float, float]:
    first = np.float64(values[0])  # shifting by it avoids cancellation if the offset is large
    total = squares = 0.0
    for t in range(len(values)):
        difference = values[t] - first
        total += difference
        squares += difference * difference
    mean = total / len(values)
    return first + mean, np.sqrt(max(squares / len(values) - mean * mean, 0.0))


@kernel
def compute_moments(signals: Signals) -> tuple[Array, Array]:
    """Return the (signal, channel) means and standard deviations."""
    means = np.empty((len(signals.lengths), signals.channels))
    stds = np.empty_like(means)
    for sample in range(len(means)):
        for channel in range(signals.channels):
            values = get_channel(signals, sample, channel)
            means[sample, channel], stds[sample, channel] = compute_mean_std(values)
    return means, stds


@njit(inline="always")
def draw_normal_value(key: np.uint64, counter: int) -> np.float32:
    """Apply the Box-Muller transform. Truncated series replace log and sin, so that loops vectorise."""
    bits = mix_bits(key + np.uint64(counter) * rng.GOLDEN_GAMMA)
    pattern = f32((f32(np.int32(bits >> np.uint64(33))) + f32(0.5)) * f32(2.0**-31)).view(np.int32)
    exponent = np.int32((pattern - 0x3F3504F3) >> 23)  # leaves a mantissa between 1/sqrt(2) and sqrt(2)
    mantissa = np.int32(pattern - (exponent << 23)).view(np.float32)
    ratio = (mantissa - f32(1)) / (mantissa + f32(1))
    r2 = ratio * ratio
    log = f32(exponent) * f32(np.log(2.0)) + ratio * (f32(2) + r2 * (f32(2 / 3) + r2 * f32(2 / 5)))
    angle = f32(np.int32(bits)) * f32(np.pi * 2.0**-32)
    a2 = angle * angle
    sine = f32(1) - a2 * (f32(1 / 6) - a2 * (f32(1 / 120) - a2 * (f32(1 / 5040) - a2 * f32(1 / 362880))))
    return np.sqrt(f32(-2) * log) * angle * sine


@kernel
def add_noise(signals: Signals, keys: Array, sigmas: Array, out: Array) -> None:
    """Add white noise with the float32 (sample, channel) standard deviations `sigmas`."""
    for sample in range(len(out)):
        for channel in range(signals.channels):
            values, row = get_channel(signals, sample, channel), out[sample, channel]
            key, sigma = keys[sample], sigmas[sample, channel]
            for t in range(len(values)):
                row[t] = values[t] + sigma * draw_normal_value(key, (channel << 40) + t)


def add_relative_noise(signals: Signals, keys: Array, fraction: float, out: Array) -> None:
    add_noise(signals, keys, (fraction * compute_moments(signals)[1]).astype(f32), out)


@kernel
def add_feature_noise(rows: Signals, keys: Array, sigmas: Array, out: Array) -> None:
    for sample in range(len(out)):
        values, row, key = get_channel(rows, sample, 0), out[sample, 0], keys[sample]
        for feature in range(len(values)):
            row[feature] = values[feature] + sigmas[sample, feature] * draw_normal_value(key, feature)


@kernel
def combine_channels(signals: Signals, sources: Array, weights: Array, bias: Array, out: Array) -> None:
    """out[s, c] = bias[s, c] + the sum over k of weights[s, c, k] times channel sources[s, c, k]."""
    for sample in range(len(out)):
        for channel in range(signals.channels):
            row, offset = out[sample, channel], bias[sample, channel]
            for term in range(sources.shape[2]):
                values = get_channel(signals, sample, sources[sample, channel, term])
                weight = weights[sample, channel, term]
                if term == 0:
                    for t in range(len(values)):
                        row[t] = offset + weight * values[t]
                else:
                    for t in range(len(values)):
                        row[t] += weight * values[t]


@kernel
def evaluate_spline(coefficients: Array, curve: Array) -> None:
    """Fill `curve` with equally long cubic pieces. `coefficients` (piece, power) apply to x in [0, 1]."""
    count, last = len(coefficients), max(len(curve) - 1, 1)
    step, start = count / last, 0
    for piece in range(count):
        stop = len(curve) if piece == count - 1 else (piece + 1) * last // count + 1
        a, b, c, d = coefficients[piece]
        segment, first = curve[start:stop], start * step - piece
        for t in range(len(segment)):
            x = first + t * step
            segment[t] = a + x * (b + x * (c + x * d))
        start = stop


@kernel
def multiply_by_splines(signals: Signals, coefficients: Array, centres: Array, out: Array) -> None:
    gain = np.empty(out.shape[2])
    for sample in range(len(out)):
        for channel in range(signals.channels):
            values, row = get_channel(signals, sample, channel), out[sample, channel]
            centre = centres[sample, channel]
            evaluate_spline(coefficients[sample, channel], gain[: len(values)])
            for t in range(len(values)):
                row[t] = centre + gain[t] * (values[t] - centre)


class Terms(NamedTuple):
    """The components of each sample. Slot 0 is the base, which is copied unchanged."""

    indices: Array  # (sample, slot) into the components
    is_used: Array  # (sample, slot)
    gains: Array  # (sample, channel)
    starts: Array  # (sample,) offset at which the components are read
    steps: Array  # (sample, slot) input points per output point
    is_periodic: bool  # whether components are extended periodically rather than by reflection


@kernel
def _add_scaled(out: Array, values: Array, gain: Gain) -> None:
    for t in range(min(len(out), len(values))):
        out[t] += gain * values[t]


@kernel
def _read_extended(values: Array, index: int, is_periodic: bool) -> float:
    index %= len(values) if is_periodic else 2 * len(values)
    return values[index] if index < len(values) else values[2 * len(values) - 1 - index]


@kernel
def _add_component(out: Array, values: Array, gain: Gain, start: int, step: float, is_periodic: bool) -> None:
    """Add `gain` times `values` to `out`, by Catmull-Rom interpolation unless `step` is 1."""
    if step == 1:
        _add_scaled(out, values[start:], gain)
        offset, is_reversed = len(values) - start, not is_periodic
        while offset < len(out):
            if is_reversed:
                segment, last = out[offset : offset + len(values)], len(values) - 1
                for t in range(len(segment)):
                    segment[t] += gain * values[np.uint64(last - t)]
            else:
                _add_scaled(out[offset:], values, gain)
            offset, is_reversed = offset + len(values), not (is_reversed or is_periodic)
        return
    for t in range(len(out)):
        index = int(start + t * step)
        x = start + t * step - index
        a, b = _read_extended(values, index - 1, is_periodic), _read_extended(values, index, is_periodic)
        c, d = _read_extended(values, index + 1, is_periodic), _read_extended(values, index + 2, is_periodic)
        out[t] += gain * (b + x / 2 * (c - a + x * (2 * a - 5 * b + 4 * c - d + x * (3 * (b - c) + d - a))))


@kernel
def sum_components(components: Signals, terms: Terms, out: Array) -> None:
    for sample in range(len(out)):
        for channel in range(components.channels):
            base = get_channel(components, terms.indices[sample, 0], channel)
            row = out[sample, channel][: len(base)]
            copy_values(row, base)
            for slot in range(1, terms.indices.shape[1]):
                if terms.is_used[sample, slot]:
                    values = get_channel(components, terms.indices[sample, slot], channel)
                    start, step = terms.starts[sample], terms.steps[sample, slot]
                    _add_component(row, values, terms.gains[sample, channel], start, step, terms.is_periodic)


@kernel
def blend_signals(signals: Signals, partners: Signals, weights: Array, steps: Array, out: Array) -> None:
    """Write `weights * signals + (1 - weights) * partners`, with the partners resampled by `steps`."""
    for sample in range(len(out)):
        for channel in range(signals.channels):
            values, partner = get_channel(signals, sample, channel), get_channel(partners, sample, channel)
            row, weight = out[sample, channel][: len(values)], weights[sample]
            row[:] = 0
            _add_component(row, partner, np.float32(1), 0, steps[sample], False)
            for t in range(len(row)):
                row[t] += weight * (values[t] - row[t])

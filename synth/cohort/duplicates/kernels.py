"""Compiled kernels that extract and hash the excerpts of a sketch. See `detection` for the method."""

from functools import partial

import numpy as np

from synth.core.arrays import Array
from synth.core.compilation import define_kernel, define_subroutine

EXCERPT_LENGTH = 96  # points
SCALES = 1, 4, 16  # samples per point; at the finest scale, rounding noise dominates a smooth signal
_MIN_CHANGES = 16  # per excerpt, which excludes trigger channels and flat lines
_RELATIVE_FLOOR = 1e-5  # of the largest coefficient; smaller ones are spectral leakage
_MAX_PERIODIC_DISTANCE = 12  # the Hamming distance within which two excerpts count as a periodic repeat

_TIME = (np.arange(EXCERPT_LENGTH) + 0.5) / EXCERPT_LENGTH
_BASIS = np.sin(np.pi * _TIME) ** 3 * np.cos(np.pi * np.outer(3 + np.arange(64) * 23 // 16, _TIME))
_TRENDS = np.linalg.qr(np.vander(_TIME, 3)).Q
_BASIS = np.ascontiguousarray((_BASIS - _BASIS @ _TRENDS @ _TRENDS.T).T, np.float32)
# This filter is invariant to offset and slope. Its taps are incommensurate, so integer inputs seldom tie.
_LANDMARK_FILTER = np.convolve([1, -2, 1], [1, 2.718, 4.142, 3.732, 2.236, 0.577])

kernel = partial(define_kernel, fastmath={"contract"})
subroutine = partial(define_subroutine, fastmath={"contract"})


@subroutine
def _compute_hamming_distance(first: np.uint64, second: np.uint64) -> int:
    bits, count = first ^ second, 0
    while bits:
        bits &= bits - np.uint64(1)
        count += 1
    return count


@subroutine
def _hash_excerpt(series: Array, start: int, scale: int, sign: float, spectrum: Array) -> np.uint64:
    """Return the signs of a tapered cosine transform, or 0 for an uninformative excerpt."""
    change_count = 0
    for term in range(64):
        spectrum[term] = 0
    for point in range(EXCERPT_LENGTH):
        index = start + point * scale
        if point > 0 and series[index] != series[index - scale]:
            change_count += 1
        value = np.float32(sign * (series[index] - series[start + EXCERPT_LENGTH // 2 * scale]))
        for term in range(64):
            spectrum[term] += value * _BASIS[point, term]
    maximum, significant_count, bits = np.float32(0), 0, np.uint64(0)
    for term in range(64):
        maximum = max(maximum, abs(spectrum[term]))
    for term in range(64):
        if abs(spectrum[term]) > _RELATIVE_FLOOR * maximum:
            significant_count += 1
        bits |= np.uint64(spectrum[term] > 0) << np.uint64(term)
    return bits if change_count >= _MIN_CHANGES and significant_count >= 48 else np.uint64(0)


@subroutine
def _extract_excerpts(
    series: Array, scale: int, response: Array, spectrum: Array, starts: Array, hashes: Array
) -> int:
    """Fill `starts` and `hashes` at the local maxima of the landmark filter, and return their count."""
    length = len(series) - (EXCERPT_LENGTH - 1) * scale
    for index in range(length):
        response[index] = 0
    for tap in range(len(_LANDMARK_FILTER)):
        shifted = series[tap * scale :]
        for index in range(length):
            response[index] += _LANDMARK_FILTER[tap] * shifted[index]
    radius, count, index = max(4 * scale, min(length // 24, 256 * scale)), 0, 0
    while index < length:
        magnitude, successor, stop = abs(response[index]), index + 1, min(index + radius + 1, length)
        while successor < stop and not abs(response[successor]) > magnitude * (1 + 1e-9):
            successor += 1
        is_peak = magnitude > 0 and successor == stop
        for predecessor in range(max(index - radius, 0), index if is_peak else 0):
            is_peak &= not abs(response[predecessor]) > magnitude * (1 + 1e-9)
        if is_peak:
            starts[count] = index
            sign = 1.0 if response[index] > 0 else -1.0
            hashes[count] = _hash_excerpt(series, index, scale, sign, spectrum)
            if hashes[count]:
                count += 1
        index = successor if magnitude >= 0 else index + 1  # NaN
    return count


@kernel
def _fill_sketch(
    channels: Array, response: Array, spectrum: Array, starts: Array, hashes: Array, sketch: Array
) -> int:
    """Write the rows of `sketch`, and return their count. `channels` is overwritten."""
    size = 0
    for channel in range(len(channels)):
        series = channels[channel]
        for level in range(len(SCALES)):
            scale = SCALES[level]
            if level:  # moving sums over four points of the previous scale
                finer, step = series, scale // 4
                series = finer[: max(len(finer) - 3 * step, 0)]
                for t in range(len(series)):
                    series[t] = finer[t] + finer[t + step] + finer[t + 2 * step] + finer[t + 3 * step]
            if len(series) < EXCERPT_LENGTH * scale:
                break
            count = _extract_excerpts(series, scale, response, spectrum, starts, hashes)
            for index in range(count):
                is_periodic = False
                for neighbour in range(max(index - 16, 0), min(index + 17, count)):
                    distance = _compute_hamming_distance(hashes[index], hashes[neighbour])
                    is_periodic |= neighbour != index and distance <= _MAX_PERIODIC_DISTANCE
                if not is_periodic and size < len(sketch):
                    sketch[size, 0] = (channel * 4 + level) << 32 | starts[index]
                    sketch[size, 1] = hashes[index]
                    size += 1
    return size


def sketch_channels(channels: Array) -> Array:
    """Return sorted rows of (location, hash) for the excerpts of `channels`, without periodic repeats."""
    length = channels.shape[1]
    starts, hashes = np.empty(length // 4 + 1, np.int64), np.empty(length // 4 + 1, np.uint64)
    sketch = np.empty((len(channels) * len(SCALES) * (26 + length // 256), 2), np.uint64)
    buffers = np.empty(length), np.empty(64, np.float32), starts, hashes
    return sketch[: _fill_sketch(np.array(channels, np.float64, order="C"), *buffers, sketch)].copy()

"""Kernels of `virtual`: mode mixing, soft limiting, time warping and equalisation."""

import numpy as np

from synth.core.arrays import Array
from synth.core.simd import inline, kernel, vectorised_kernel

AMPLITUDE_TOLERANCE = 1.12  # 1 dB
BLOCK_POINTS = 512  # points that are mixed at once, to stay in the CPU cache
ZERO, HALF, ONE = map(np.float32, (0, 0.5, 1))
TAPS, PHASES = 8, 256
_DISTANCES = np.arange(PHASES + 1)[:, None] / PHASES + TAPS // 2 - 1 - np.arange(TAPS)
_LANCZOS = np.sinc(_DISTANCES) * np.sinc(_DISTANCES / (TAPS // 2))
# A cubic would attenuate the fastest modes.
LANCZOS_WEIGHTS = (_LANCZOS / _LANCZOS.sum(1, keepdims=True)).astype(np.float32)

type Phasors = tuple[complex, complex]


@inline
def _clip(value: float, low: float, high: float) -> float:
    value = low if value < low else value
    return high if value > high else value


@vectorised_kernel
def add_product(matrix: Array, rows: Array, out: Array) -> None:
    """Add `matrix @ rows` to `out`. Unlike that of BLAS, the rounding does not depend on a thread count."""
    for start in range(0, out.shape[1], BLOCK_POINTS):
        for channel in range(len(out)):
            total, weights = out[channel][start : start + BLOCK_POINTS], matrix[channel]
            for first in range(0, len(rows) - 3, 4):  # four rows share each load and store of `total`
                a, b, c, d = weights[first], weights[first + 1], weights[first + 2], weights[first + 3]
                for time in range(len(total) if a or b or c or d else 0):
                    column = np.uint64(start + time)
                    pair = a * rows[first, column] + b * rows[first + 1, column]
                    total[time] += pair + c * rows[first + 2, column] + d * rows[first + 3, column]
            for row in range(len(rows) // 4 * 4, len(rows)):
                for time in range(len(total)):
                    total[time] += weights[row] * rows[row, np.uint64(start + time)]


@kernel
def apply_soft_limits(reference: Array, values: Array, limits: Array, baselines: Array) -> None:
    """Compress `values - reference` in place once it exceeds half of the headroom to `limits`.

    `baselines` is (2, channel): the level at which the change is suppressed, and the distance above it over
    which the change fades in. Both are NaN for a channel without a baseline.
    """
    for channel in range(len(values)):
        low, high = np.float32(limits[0, channel]), np.float32(limits[1, channel])
        baseline, fade_width = np.float32(baselines[0, channel]), np.float32(baselines[1, channel])
        for time in range(values.shape[1]):  # in float32 and without branches, so that it is vectorised
            original = _clip(reference[channel, time], low, high)
            fade = _clip((original - baseline) / fade_width, ZERO, ONE)
            change = (values[channel, time] - original) * (fade if fade_width > 0 else ONE)
            half_room = HALF * ((high if change > ZERO else low) - original)
            compressed = half_room + half_room - half_room * (half_room / change)
            values[channel, time] = original + (compressed if abs(change) > abs(half_room) else change)


@vectorised_kernel
def interpolate_lanczos(values: Array, times: Array, out: Array) -> None:
    """Evaluate `values` (channel, time) at fractional `times`. The ends are extended by odd reflection."""
    last = values.shape[1] - 1
    for time in range(len(times)):
        index = int(times[time])
        weights, first = LANCZOS_WEIGHTS[int((times[time] - index) * PHASES + 0.5)], index - TAPS // 2 + 1
        for channel in range(len(values)):
            series, total = values[channel], np.float32(0)
            if first >= 0 and first + TAPS <= last:
                for tap in range(TAPS):
                    total += weights[tap] * series[np.uint64(first + tap)]
            else:
                for tap in range(TAPS):
                    end = min(max(first + tap, 0), last)
                    reflected = min(max(2 * end - first - tap, 0), last)
                    total += weights[tap] * (series[end] + (series[end] - series[reflected]))
            out[channel, time] = total


@kernel
def equalise_spectrum(spectrum: Array, edges: Array, weights: Array, powers: Array, log_gains: Array) -> None:
    """Scale each block of `spectrum` to within 1 dB of `powers` with the `weights`-averaged `log_gains`."""
    for channel in range(len(spectrum)):
        for block in range(len(edges) - 1):
            coefficients, power, log_gain = spectrum[channel][edges[block] : edges[block + 1]], 0.0, 0.0
            for value in coefficients:
                power += np.float64(value) ** 2
            for band in range(len(log_gains)):
                log_gain += log_gains[band, channel] * weights[band, block]
            if power > 0 and np.isfinite(log_gain):
                ratio = np.sqrt(powers[channel, block] / power) * np.exp(log_gain)
                tolerated = min(max(ratio, 1 / AMPLITUDE_TOLERANCE), AMPLITUDE_TOLERANCE)
                correction = min(max(ratio / tolerated, 0.1), 3.0)
                for index in range(len(coefficients)):
                    coefficients[index] *= correction


@kernel
def integrate_speed(phasors: Phasors, steps: Phasors, shift: float, times: Array) -> None:
    """Integrate a speed of 1 plus the real parts of two `phasors`, which are multiplied by `steps` per point.

    Both end points are displaced by exactly `shift`, and times outside the signal are reflected.
    """
    last, (slow, fast), displacement = len(times) - 1, phasors, 0.0
    for time in range(len(times)):
        times[time] = displacement
        slow, fast = slow * steps[0], fast * steps[1]
        displacement += slow.real + fast.real
    slope = times[last] / max(last, 1)
    for time in range(len(times)):
        times[time] = max(last - abs(last - abs(time + shift + times[time] - slope * time)), 0.0)


@kernel
def rotate_phases(modes: Array, quadrature: Array, angles: Array) -> None:
    """Delay the phase of each of the first `len(angles)` modes in place, given their Hilbert transforms."""
    for mode in range(len(angles)):
        cosine, sine = np.float32(np.cos(angles[mode])), np.float32(np.sin(angles[mode]))
        for channel in range(modes.shape[1]):
            series, transform = modes[mode, channel], quadrature[mode, channel]
            for time in range(len(series)):
                series[time] = cosine * series[time] + sine * transform[time]


@inline
def _copy_series(out: Array, series: Array) -> None:
    for time in range(min(len(out), len(series))):
        out[time] = series[time]


@kernel
def read_loop(modes: Array, seam: int, period: int, start: int, fade: Array, out: Array) -> None:
    """Repeat the `period` points from index `seam`, beginning `start` points into them.

    `fade` is (2, point): the weights of the loop's first points, and of those that follow its last.
    """
    for mode in range(len(modes)):
        for channel in range(modes.shape[1]):
            series, row = modes[mode, channel][seam:], out[mode, channel]
            for offset in range(-start, len(row), period):
                _copy_series(row[max(offset, 0) :], series[max(-offset, 0) : period])
                for point in range(max(-offset, 0), min(fade.shape[1], len(row) - offset)):
                    row[offset + point] = (
                        fade[0, point] * series[point] + fade[1, point] * series[period + point]
                    )

"""The default model's kernels over the rows of an array. Their passes over one row stay in the cache."""

import numpy as np

from synth.core.arrays import Array
from synth.core.simd import vectorised_kernel


@vectorised_kernel
def standardise_rows(rows: Array, z_scores: Array, means: Array, stds: Array) -> None:
    """Fill the other arguments, computing in float64. The z-scores of a constant row are 0."""
    length = rows.shape[1]
    for row in range(len(rows)):
        total = squares = 0.0
        for time in range(length):
            total += rows[row, time]
        mean = total / length
        for time in range(length):
            squares += (rows[row, time] - mean) * (rows[row, time] - mean)
        means[row], stds[row] = mean, np.sqrt(squares / length)
        gain = 1 / stds[row] if squares > 0 else 0.0
        for time in range(length):
            z_scores[row, time] = (rows[row, time] - mean) * gain


@vectorised_kernel
def sum_central_powers(rows: Array, out: Array) -> None:
    """Write the sums of d², d³, d⁴ and |d| of each row's deviations d from its mean."""
    length, zero = rows.shape[1], np.float32(0)
    for row in range(len(rows)):
        total = absolutes = squares = cubes = quartics = zero
        for time in range(length):
            total += rows[row, time]
        mean = np.float32(total / length)
        for time in range(length):
            deviation = rows[row, time] - mean
            square = deviation * deviation
            absolutes += abs(deviation)
            squares += square
            cubes += square * deviation
            quartics += square * square
        out[row, 0], out[row, 1], out[row, 2], out[row, 3] = squares, cubes, quartics, absolutes


@vectorised_kernel
def count_crossings(rows: Array, levels: Array, out: Array) -> None:
    """Count the consecutive values of each row that lie strictly on opposite sides of its level."""
    for row in range(len(rows)):
        count, level = 0, levels[row]
        for time in range(rows.shape[1] - 1):
            count += (rows[row, time] - level) * (rows[row, time + 1] - level) < np.float32(0)
        out[row] = count


@vectorised_kernel
def describe_segments(rows: Array, starts: Array, width: int, out: Array) -> None:
    """Write the mean, mean absolute value, maximum and minimum of each segment to (4, row, segment) `out`."""
    for row in range(len(rows)):
        for index in range(len(starts)):
            segment, total, absolutes = rows[row][starts[index] :], np.float32(0), np.float32(0)
            high = low = segment[0]
            for time in range(width):
                value = segment[time]
                total += value
                absolutes += abs(value)
                high, low = value if value > high else high, value if value < low else low
            out[0, row, index], out[1, row, index] = total / width, absolutes / width
            out[2, row, index], out[3, row, index] = high, low


@vectorised_kernel
def detrend_segments(rows: Array, starts: Array, ramp: Array, taper: Array, out: Array) -> None:
    """Subtract each segment's least-squares line, and write it times `taper` to (row, segment, time) `out`.

    `ramp` is linear, with a mean of 0 and a norm of 1.
    """
    for row in range(len(rows)):
        for index in range(len(starts)):
            segment, total, slope = rows[row][starts[index] :], np.float32(0), np.float32(0)
            origin = segment[0]  # an offset would cost precision
            for time in range(len(ramp)):
                total += segment[time] - origin
                slope += (segment[time] - origin) * ramp[time]
            mean = np.float32(origin + total / len(ramp))
            for time in range(len(ramp)):
                out[row, index, time] = (segment[time] - mean - slope * ramp[time]) * taper[time]


@vectorised_kernel
def standardise_vectors(
    values: Array, starts: Array, samples: Array, scaling: Array, limit: float, noise: Array, out: Array
) -> None:
    """Fill each row of `out` with the clipped z-scores of `values` from its start, plus its sample's noise.

    `scaling` holds each feature's centre and gain, the weight that multiplies the sum, and the noise's gain.
    """
    for row in range(len(out)):
        vector, offsets = values[starts[row] :], noise[samples[row]]
        for feature in range(out.shape[1]):
            z_score = (vector[feature] - scaling[0, feature]) * scaling[1, feature]
            z_score = limit if z_score > limit else -limit if z_score < -limit else z_score
            out[row, feature] = (z_score + np.float32(offsets[feature]) * scaling[3, feature]) * scaling[
                2, feature
            ]

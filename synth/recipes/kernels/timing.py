"""Kernels that resample a signal along a warp path, and dynamic time warping (DTW)."""

import numpy as np

from synth.core.arrays import Array, Signals
from synth.recipes.kernels.amplitude import copy_values, evaluate_spline, get_channel, kernel

MIN_SPEED = 0.05  # keeps the warp path strictly increasing


@kernel
def _interpolate_linear(signals: Signals, sample: int, times: Array, discrete: Array, out: Array) -> None:
    """Interpolate linearly, or take the nearest point of a discrete channel."""
    last = len(times) - 1
    for channel in range(signals.channels):
        values, row = get_channel(signals, sample, channel), out[channel]
        if discrete[channel] or last == 0:
            for t in range(len(times)):
                row[t] = values[min(int(times[t] + 0.5), last)]
        else:
            for t in range(len(times)):
                index = min(int(times[t]), last - 1)
                low, high = values[np.uint64(index)], values[np.uint64(index + 1)]
                row[t] = low + (times[t] - index) * (high - low)


@kernel
def warp_piecewise_linear(
    signals: Signals, new_times: Array, old_times: Array, discrete: Array, out: Array
) -> None:
    """Warp time piecewise linearly, so that output time `new_times[s, k]` reads `old_times[s, k]`."""
    times = np.zeros(out.shape[2])
    for sample in range(len(out)):
        length = signals.lengths[sample]
        for knot in range(new_times.shape[1] - 1):
            left, right = new_times[sample, knot], new_times[sample, knot + 1]
            old_left, old_right = old_times[sample, knot], old_times[sample, knot + 1]
            slope = (old_right - old_left) / (right - left) if right > left else 0.0
            start = int(np.ceil(left))
            segment, first = times[start : int(right) + 1], old_left + (start - left) * slope
            for t in range(len(segment)):
                segment[t] = first + t * slope
        _interpolate_linear(signals, sample, times[:length], discrete, out[sample])


@kernel
def warp_by_speed(signals: Signals, coefficients: Array, discrete: Array, out: Array) -> None:
    """Resample each signal between its end points, at a speed given by the spline `coefficients`."""
    buffer = np.empty(out.shape[2])
    for sample in range(len(out)):
        times, elapsed = buffer[: signals.lengths[sample]], 0.0
        evaluate_spline(coefficients[sample], times)
        for t in range(len(times)):
            times[t], elapsed = elapsed, elapsed + max(times[t], MIN_SPEED)
        scale = (len(times) - 1) / max(times[-1], MIN_SPEED)
        for t in range(len(times)):
            times[t] *= scale
        _interpolate_linear(signals, sample, times, discrete, out[sample])


@kernel
def reorder_segments(signals: Signals, counts: Array, orders: Array, out: Array) -> None:
    for sample in range(len(out)):
        for channel in range(signals.channels):
            values, count, offset = get_channel(signals, sample, channel), counts[sample], 0
            for segment in orders[sample, :count]:
                segment_values = values[segment * len(values) // count : (segment + 1) * len(values) // count]
                copy_values(out[sample, channel][offset:], segment_values)
                offset += len(segment_values)


MAX_CELLS = 2**26  # of the move matrix, one byte each; longer signals get a narrower band
DIAGONAL, DOWN, ACROSS = 0, 1, 2


def compute_dtw_path(first: Array, second: Array, band: float) -> tuple[Array, Array]:
    """Return the index pairs that align two (channel, time) arrays with the least squared distance.

    The path deviates from the diagonal by at most `band` times the length of `second`.
    """
    rows, columns = first.shape[1], second.shape[1]
    radius = max(min(int(band * columns), MAX_CELLS // (2 * rows)), columns // max(rows - 1, 1) + 1)
    diagonal = np.rint(np.linspace(0, columns - 1, rows)).astype(np.int64)
    starts, stops = np.maximum(diagonal - radius, 0), np.minimum(diagonal + radius + 1, columns)
    moves = _compute_dtw_moves(np.ascontiguousarray(first), np.ascontiguousarray(second), starts, stops)
    path = _backtrack_path(moves, starts, columns)
    return path[0], path[1]


@kernel
def _compute_dtw_moves(first: Array, second: Array, starts: Array, stops: Array) -> Array:
    """Return the last move of the minimum-cost path to each cell of the band."""
    moves = np.empty((len(starts), (stops - starts).max()), np.uint8)
    totals = np.full(second.shape[1] + 1, np.inf)  # path costs of the previous row; column j is at j + 1
    totals[0] = 0
    costs, predecessor_costs = np.empty(moves.shape[1]), np.empty(moves.shape[1])
    for row in range(len(starts)):
        start, width = starts[row], stops[row] - starts[row]
        costs[:] = 0
        for channel in range(len(first)):
            value, candidates = first[channel, row], second[channel][start:]
            for k in range(width):
                costs[k] += (value - candidates[k]) ** 2
        diagonal, vertical, row_moves = totals[start:], totals[start + 1 :], moves[row]
        for k in range(width):
            row_moves[k] = DOWN if vertical[k] < diagonal[k] else DIAGONAL
            predecessor_costs[k] = min(vertical[k], diagonal[k])
        diagonal[0] = total = np.inf
        for k in range(width):  # the only loop that cannot be vectorised
            vertical[k] = total = min(total, predecessor_costs[k]) + costs[k]
        for k in range(width):
            row_moves[k] = ACROSS if diagonal[k] < predecessor_costs[k] else row_moves[k]
    return moves


@kernel
def _backtrack_path(moves: Array, starts: Array, columns: int) -> Array:
    row, column = len(starts) - 1, columns - 1
    path, step = np.zeros((2, row + columns), np.int64), row + column
    while row > 0 or column > 0:
        path[0, step], path[1, step] = row, column
        move = moves[row, column - starts[row]]
        row = row if move == ACROSS else row - 1
        column = column if move == DOWN else column - 1
        step -= 1
    return path[:, step:]

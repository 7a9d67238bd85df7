"""The sum of a signal's envelopes and the distance between them, accumulated over projections."""

import numpy as np

from synth.core import simd
from synth.core.arrays import Array
from synth.core.simd import clip, extract_lane, fma, inline, kernel, load, load_scalar, splat, store
from synth.decomposition.kernels import extrema, spline
from synth.decomposition.kernels.extrema import VECTOR, Extrema, find_knots
from synth.decomposition.kernels.spline import Lanes, Spline
from synth.decomposition.kernels.workspace import BLOCK_SIZE, RILLING, S_NUMBER, Scratch, Workspace

# The columns of `Sums.counts`: directions with at least three extrema; directions whose extrema and zero
# crossings differ by at most one; and the total of extrema and zero crossings.
USABLE, BALANCED, EXTREMA_AND_CROSSINGS = range(3)

type Pair[T] = tuple[T, T]


@simd.subroutine
def _project_signal(signal: Array, length: int, bundle: Array, out: Array, lanes: Lanes) -> None:
    """Project `signal` on the eight directions of `bundle`, (channel, 8), one in each lane."""
    width, group_stride, out_stride = len(lanes), signal.shape[1], out.shape[1]
    for time in range(0, length, 4):  # four samples share each load of the weights
        sum0 = sum1 = sum2 = sum3 = splat(0.0, VECTOR)
        for group in range(len(signal)):
            for channel in range(width):
                weights = load(bundle, (group * width + channel) * 8, VECTOR)
                offset = group * group_stride + time * width + channel
                sum0 = fma(weights, load_scalar(signal, offset), sum0)
                sum1 = fma(weights, load_scalar(signal, offset + width), sum1)
                sum2 = fma(weights, load_scalar(signal, offset + 2 * width), sum2)
                sum3 = fma(weights, load_scalar(signal, offset + 3 * width), sum3)
        for direction in range(8):
            for delay, total in enumerate((sum0, sum1, sum2, sum3)):
                store(out, direction * out_stride + time + delay, extract_lane(total, direction))


@inline
def uses_jumps(workspace: Workspace) -> bool:
    """Whether envelopes are summed as jumps, which gives no distances and saves nothing for one channel."""
    return workspace.rule.criterion != RILLING and len(workspace.lanes) > 1


@inline
def fill_zeros(values: Array) -> None:
    for offset in range(0, values.size, 8):
        store(values, offset, splat(0.0, VECTOR))


@inline
def _add_evaluated(
    splines: Pair[Spline], length: int, blocks: Array, outputs: Pair[Array], accumulate: Pair[bool]
) -> None:
    """Write or `accumulate` two `outputs`: the sum of `splines`, and their distance unless that is empty.

    With several lanes the distance is squared.
    """
    total, distances = outputs
    width, even_knot, odd_knot = len(splines[0].lanes), np.int64(0), np.int64(0)
    even_block, odd_block = blocks[0], blocks[1]
    for start in range(0, length, BLOCK_SIZE // width):
        stop, origin = min(start + BLOCK_SIZE // width, length), start * width
        even_knot = spline.evaluate_spline(splines[0], even_knot, start, stop, even_block)
        odd_knot = spline.evaluate_spline(splines[1], odd_knot, start, stop, odd_block)
        for index in range(0, (stop - start) * width, 8):
            even, odd = load(even_block, index, VECTOR), load(odd_block, index, VECTOR)
            offset = origin + index
            store(total, offset, load(total, offset, VECTOR) + (even + odd) if accumulate[0] else even + odd)
            if len(distances):
                gap = (even - odd) * (even - odd) if width > 1 else clip(even - odd, odd - even, np.inf)
                store(distances, offset, load(distances, offset, VECTOR) + gap if accumulate[1] else gap)


@inline
def _add_norms(squares: Array, length: int, total: Array, is_first: bool, lanes: Lanes) -> None:
    for time in range(length):
        square = 0.0
        for channel in range(len(lanes)):
            square += load_scalar(squares, time * len(lanes) + channel)
        total[time] = np.sqrt(square) if is_first else total[time] + np.sqrt(square)


@inline
def _add_envelopes(workspace: Workspace, projection: Extrema, partition: int, scratch: Scratch) -> None:
    """Add the envelopes through the even and the odd extrema of `projection` to `workspace.sums`."""
    signal, length, lanes, _, rule, sums, _ = workspace
    is_first, as_jumps = sums.counts[partition, USABLE] == 0, uses_jumps(workspace)
    even_knots, odd_knots = scratch.knots
    even_count = find_knots(projection, 0, even_knots.times, even_knots.sources)
    odd_count = find_knots(projection, 1, odd_knots.times, odd_knots.sources)
    spline.factorise_system(even_knots, even_count)
    spline.factorise_system(odd_knots, odd_count)
    if as_jumps:
        spline.find_span_knots(even_knots, even_count, length)
        spline.find_span_knots(odd_knots, odd_count, length)
    distances = scratch.squared_distances if len(lanes) > 1 else sums.distances[partition]
    distances = distances if rule.criterion == RILLING else distances[:0]
    for group in range(len(signal)):
        total, coefficients = sums.envelopes[partition, group], sums.coefficients[partition, group]
        even = Spline(signal[group], even_knots, scratch.moments[0], lanes)
        odd = Spline(signal[group], odd_knots, scratch.moments[1], lanes)
        if is_first and as_jumps:
            fill_zeros(total)
            fill_zeros(coefficients)
        jumps = total if as_jumps else total[:0]
        spline.solve_moments(even, even_count, jumps)
        spline.solve_moments(odd, odd_count, jumps)
        if as_jumps:
            spline.add_span_coefficients(even, length, coefficients)
            spline.add_span_coefficients(odd, length, coefficients)
        else:
            accumulate = not is_first, group > 0
            _add_evaluated((even, odd), length, scratch.envelopes, (total, distances), accumulate)
    if rule.criterion == RILLING and len(lanes) > 1:
        _add_norms(scratch.squared_distances, length, sums.distances[partition], is_first, lanes)


@kernel
def sum_envelopes(workspace: Workspace, tolerance: float, partition: int, scratch: Scratch) -> None:
    """Fill one `partition` of `workspace.sums` from its share of the directions."""
    signal, length, lanes, directions, rule, sums, _ = workspace
    is_multivariate, counts = len(lanes) > 1, sums.counts[partition]
    counts[USABLE] = counts[BALANCED] = counts[EXTREMA_AND_CROSSINGS] = 0
    for bundle in range(partition, len(directions), len(sums.counts)):
        if is_multivariate:
            _project_signal(signal, length, directions[bundle], scratch.projections, lanes)
        for direction in range(8 if is_multivariate else 1):
            series = scratch.projections[direction] if is_multivariate else signal[0]
            extremum_count, sign = extrema.find_extrema(series, length, tolerance, scratch.extrema)
            if extremum_count < 3:
                continue
            if rule.criterion == S_NUMBER:
                crossing_count = extrema.count_zero_crossings(series, length, tolerance)
                counts[BALANCED] += abs(crossing_count - extremum_count) <= 1
                counts[EXTREMA_AND_CROSSINGS] += crossing_count + extremum_count
            projection = Extrema(series, length, tolerance, scratch.extrema, extremum_count, sign)
            _add_envelopes(workspace, projection, partition, scratch)
            counts[USABLE] += 1

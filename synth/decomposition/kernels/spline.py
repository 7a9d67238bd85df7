"""Not-a-knot cubic splines through the knots of an envelope, for a group of channels at once.

A group interleaves `len(lanes)` channels in a flat (time × lane) array. The unknown at each knot is its
moment, here a sixth of the second derivative.

Splines whose knots lie on samples can be summed before evaluation. Within a span, a spline is its cubic at
the start of the span plus a jump in the leading coefficient at each knot. Both are additive, so a spline
costs O(knots), and `integrate_jumps` evaluates the sum once.
"""

from typing import Any, NamedTuple

from synth.core.arrays import Array
from synth.core.simd import fma, inline, load, load_scalar, make_ramp, splat, store, subroutine, tile_vector
from synth.decomposition.kernels.extrema import VECTOR

type Lanes = tuple[float, ...]
RESCALE_INTERVAL = 24  # knots between reductions of a fraction whose terms grow by up to 2**30 per knot
SPAN_BITS = 5
SPAN = 1 << SPAN_BITS  # samples; the rounding error grows with its cube, to about 1e-12 of the signal


class Knots(NamedTuple):
    """The knots of one envelope, and the factorised tridiagonal system that all channels share."""

    times: Array
    sources: Array
    inverse_gaps: Array
    pivots: Array  # the reciprocal of each row's diagonal after elimination of the later rows
    lower: Array  # the subdiagonal times the pivot
    upper: Array  # the negated superdiagonal times the pivot
    span_knots: Array  # for each span, the last knot at or before its start


class Spline(NamedTuple):
    group: Array
    knots: Knots
    moments: Array  # (knot × lane)
    lanes: Lanes


@inline
def _get_gap(times: Array, knot: int) -> float:
    return float(load_scalar(times, knot + 1) - load_scalar(times, knot))


@inline
def _compute_boundary_row(outer_gap: float, inner_gap: float) -> tuple[float, float]:
    """Return the diagonal and the off-diagonal entry of a row that absorbs a not-a-knot condition."""
    total = outer_gap + inner_gap
    return total * (total + inner_gap) / inner_gap, total * (inner_gap - outer_gap) / inner_gap


@inline
def _set_row(knots: Knots, knot: int, left: float, pivot: float, right: float) -> None:
    store(knots.pivots, knot, pivot)
    store(knots.lower, knot, left * pivot)
    store(knots.upper, knot, -right * pivot)


@inline
def factorise_system(knots: Knots, count: int) -> None:
    """Eliminate from the last row upwards. `lower` is carried as a fraction, so divisions are pipelined."""
    times = knots.times
    left_gap, right_gap = _get_gap(times, count - 3), _get_gap(times, count - 2)
    parabola_row = 3 * (left_gap + right_gap), 0.0  # three knots define a parabola
    diagonal, left = _compute_boundary_row(right_gap, left_gap) if count > 3 else parabola_row
    _set_row(knots, count - 2, left, 1.0 / diagonal, 0.0)
    store(knots.inverse_gaps, count - 2, 1.0 / right_gap)
    for first in range(count - 3, 1, -RESCALE_INTERVAL):
        numerator, denominator = load_scalar(knots.lower, first + 1), 1.0
        for knot in range(first, max(first - RESCALE_INTERVAL, 1), -1):
            left_gap, right_gap = _get_gap(times, knot - 1), left_gap
            next_denominator = 2 * (left_gap + right_gap) * denominator - right_gap * numerator
            inverse = 1.0 / (next_denominator * right_gap)  # one division gives both reciprocals
            _set_row(knots, knot, left_gap, denominator * right_gap * inverse, right_gap)
            store(knots.inverse_gaps, knot, next_denominator * inverse)
            numerator, denominator = left_gap * denominator, next_denominator
    if count > 3:
        diagonal, right = _compute_boundary_row(_get_gap(times, 0), left_gap)
        _set_row(knots, 1, 0.0, 1.0 / (diagonal - right * load_scalar(knots.lower, 2)), right)
        store(knots.inverse_gaps, 1, 1.0 / left_gap)
    store(knots.inverse_gaps, 0, 1.0 / _get_gap(times, 0))


@inline
def find_span_knots(knots: Knots, count: int, length: int) -> None:
    """Fill `knots.span_knots` by a scatter and a running maximum, which avoids unpredictable branches."""
    span_count, latest = (length + SPAN - 1) // SPAN, 0
    for span in range(span_count):
        store(knots.span_knots, span, 0)
    for knot in range(1, count - 1):
        next_span = (load_scalar(knots.times, knot) + SPAN - 1) >> SPAN_BITS
        store(knots.span_knots, min(max(next_span, 0), span_count), knot)
    for span in range(span_count):
        latest = max(latest, load_scalar(knots.span_knots, span))
        store(knots.span_knots, span, latest)


@inline
def _load_value(spline: Spline, knot: int) -> Any:
    return load(spline.group, load_scalar(spline.knots.sources, knot) * len(spline.lanes), spline.lanes)


@inline
def solve_moments(spline: Spline, count: int, jumps: Array) -> None:
    """Write `spline.moments`, and add the jumps at the interior knots to `jumps` unless it is empty."""
    _, knots, moments, lanes = spline
    width, times = len(lanes), knots.times
    value = _load_value(spline, count - 2)
    slope = (_load_value(spline, count - 1) - value) / _get_gap(times, count - 2)
    moment = cubic = splat(0.0, lanes)
    for knot in range(count - 2, 0, -1):
        left_value = _load_value(spline, knot - 1)
        left_slope = (value - left_value) * load_scalar(knots.inverse_gaps, knot - 1)
        scaled_difference = (slope - left_slope) * load_scalar(knots.pivots, knot)
        moment = fma(moment, load_scalar(knots.upper, knot), scaled_difference)
        store(moments, knot * width, moment)
        value, slope = left_value, left_slope
    for knot in range(2, count - 1):
        left_moment = moment
        moment = fma(moment, -load_scalar(knots.lower, knot), load(moments, knot * width, lanes))
        store(moments, knot * width, moment)
        left_cubic, cubic = cubic, (moment - left_moment) * load_scalar(knots.inverse_gaps, knot - 1)
        if knot > 2 and len(jumps):
            offset = load_scalar(times, knot - 1) * width
            store(jumps, offset, load(jumps, offset, lanes) + (cubic - left_cubic))
    for end, step in ((0, 1), (count - 1, -1)):
        near = load(moments, (end + step) * width, lanes)
        far = load(moments, (end + 2 * step) * width, lanes) if count > 3 else near
        ratio = (times[end] - times[end + step]) / (times[end + step] - times[end + 2 * step])
        store(moments, end * width, fma(near - far, ratio, near))


@inline
def _compute_coefficients(spline: Spline, knot: int) -> tuple[Any, Any, Any, Any]:
    """Return the coefficients of the polynomial that starts at `knot`, in ascending order."""
    _, knots, moments, lanes = spline
    width, inverse_gap = len(lanes), load_scalar(knots.inverse_gaps, knot)
    value = _load_value(spline, knot)
    difference = _load_value(spline, knot + 1) - value
    moment, next_moment = load(moments, knot * width, lanes), load(moments, (knot + 1) * width, lanes)
    linear = fma(fma(moment, 2.0, next_moment), -_get_gap(knots.times, knot), difference * inverse_gap)
    return value, linear, moment * 3.0, (next_moment - moment) * inverse_gap


@inline
def add_span_coefficients(spline: Spline, length: int, coefficients: Array) -> None:
    """Add the Taylor coefficients at the start of each span to `coefficients`, (span × power × lane)."""
    for span in range((length + SPAN - 1) // SPAN):
        knot = load_scalar(spline.knots.span_knots, span)
        shift = float(span * SPAN - load_scalar(spline.knots.times, knot))
        value, linear, quadratic, cubic = _compute_coefficients(spline, knot)
        quadratic = fma(cubic, shift, quadratic)
        linear = fma(quadratic, shift, linear)
        value, quadratic = fma(linear, shift, value), fma(cubic, shift, quadratic)
        shifted = value, fma(quadratic, shift, linear), fma(cubic, shift, quadratic), cubic
        for power in range(4):
            offset = (4 * span + power) * len(spline.lanes)
            store(coefficients, offset, load(coefficients, offset, spline.lanes) + shifted[power])


@subroutine
def integrate_jumps(jumps: Array, coefficients: Array, length: int, lanes: Lanes) -> None:
    """Replace the `jumps` of a sum of splines by its values, by forward differencing."""
    width = len(lanes)
    for start in range(0, length, SPAN):
        offset = start // SPAN * 4 * width
        value, linear = load(coefficients, offset, lanes), load(coefficients, offset + width, lanes)
        quadratic = load(coefficients, offset + 2 * width, lanes)
        cubic = load(coefficients, offset + 3 * width, lanes)
        difference, second_difference = linear + quadratic + cubic, quadratic * 2.0
        store(jumps, start * width, value)
        for time in range(start + 1, min(start + SPAN, length)):
            jump = load(jumps, time * width, lanes)
            value, second_difference = value + difference, fma(cubic, 6.0, second_difference)
            difference, cubic = difference + (second_difference + jump), cubic + jump
            store(jumps, time * width, value)


@inline
def evaluate_spline(spline: Spline, knot: int, start: int, stop: int, out: Array) -> int:
    """Evaluate samples `start` to `stop` into `out`, searching from `knot`, and return the last knot used.

    A vector holds 8 / len(lanes) consecutive samples, so it is full at any channel count.
    Values that overrun one polynomial are overwritten by the next.
    """
    width, time, times = len(spline.lanes), start, spline.knots.times
    # The stride is 8. As a constant it would make LLVM unroll the loop, which slows short intervals.
    stride = out.strides[0]
    while load_scalar(times, knot + 1) < start:
        knot += 1
    while True:
        origin, end = load_scalar(times, knot), min(load_scalar(times, knot + 1), stop - 1)
        terms = _compute_coefficients(spline, knot)
        constant, linear = tile_vector(terms[0], VECTOR), tile_vector(terms[1], VECTOR)
        quadratic, cubic = tile_vector(terms[2], VECTOR), tile_vector(terms[3], VECTOR)
        shift = make_ramp(spline.lanes, VECTOR) + float(time - origin)
        offset = (time - start) * width
        while offset <= (end - start) * width:
            store(out, offset, fma(fma(fma(cubic, shift, quadratic), shift, linear), shift, constant))
            offset, shift = offset + stride, shift + 8 / width
        if end == stop - 1:
            return knot
        knot, time = knot + 1, end + 1

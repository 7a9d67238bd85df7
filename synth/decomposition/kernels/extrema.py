"""Local extrema of a series, and the spline knots of its envelopes."""

from typing import NamedTuple

from synth.core import simd
from synth.core.arrays import Array
from synth.core.simd import inline, kernel, load, load_scalar, store, subroutine

VECTOR = (0.0,) * 8  # the width and element type of a full SIMD vector
MASK_BITS = 56  # differences per bit mask: a multiple of 8 that leaves room in an int64 for the carry
PADDING = 64  # elements that a buffer needs past its end, because vector accesses overrun it
NO_SAMPLE = -1


class Extrema(NamedTuple):
    series: Array
    length: int
    tolerance: float
    indices: Array  # alternating maxima and minima
    size: int  # the number of valid `indices`
    first_sign: float  # 1 if the first extremum is a maximum, else -1


@inline
def _compute_slope_masks(series: Array, start: int, count: int, tolerance: float) -> tuple[int, int]:
    """Return bit masks of the positive and of the negative differences, for `count` samples from `start`."""
    rising = falling = 0
    for shift in range(0, MASK_BITS, 8):
        current, following = load(series, start + shift, VECTOR), load(series, start + shift + 1, VECTOR)
        rising |= simd.compare_greater(following - current, tolerance) << shift
        falling |= simd.compare_greater(current - following, tolerance) << shift
    valid = (1 << count) - 1
    return rising & valid, falling & valid


@inline
def _propagate_mask(mask: int, flat: int, carry: int) -> int:
    """Shift `mask` by one bit, and extend it across runs of `flat` bits by carry propagation."""
    shifted = mask << 1 | carry
    return shifted | ((flat + (shifted & flat)) ^ flat)


@kernel
def find_extrema(series: Array, length: int, tolerance: float, indices: Array) -> tuple[int, float]:
    """Write the `indices` of the extrema, and return their count and the sign of the first.

    A difference within `tolerance` counts as zero. A plateau is one extremum, at its centre.
    """
    count = rise_carry = fall_carry = any_flat = 0
    for start in range(0, length - 1, MASK_BITS):
        bit_count = min(MASK_BITS, length - 1 - start)
        rising, falling = _compute_slope_masks(series, start, bit_count, tolerance)
        flat = ~(rising | falling) & ((1 << bit_count) - 1)
        after_rise = _propagate_mask(rising, flat, rise_carry)
        after_fall = _propagate_mask(falling, flat, fall_carry)
        sign_changes = (falling & after_rise) | (rising & after_fall)
        rise_carry, fall_carry = after_rise >> MASK_BITS & 1, after_fall >> MASK_BITS & 1
        any_flat |= flat
        while sign_changes:
            store(indices, count, start + simd.count_trailing_zeros(sign_changes))
            sign_changes &= sign_changes - 1
            count += 1
    if count == 0:
        return 0, 0.0
    first_sign = 1.0 if series[indices[0]] > series[indices[0] + 1] else -1.0
    if any_flat:
        for extremum in range(count):
            first = last = load_scalar(indices, extremum)
            while abs(load_scalar(series, first) - load_scalar(series, first - 1)) <= tolerance:
                first -= 1
            store(indices, extremum, (first + last) // 2)
    return count, first_sign


@subroutine
def count_zero_crossings(series: Array, length: int, tolerance: float) -> int:
    count = last_sign = 0
    for time in range(length):
        sign = int(series[time] > tolerance) - int(series[time] < -tolerance)
        count += sign * last_sign < 0
        last_sign = sign if sign else last_sign
    return count


@inline
def _mirror_boundary(extrema: Extrema, boundary: int, sign: float, parity: int) -> tuple[int, int, int]:
    """Return the axis of symmetry at `boundary` and the two samples to reflect (Rilling et al. 2003).

    `sign` is that of the outermost extremum. `parity` is 0 for the envelope through it, and 1 for the other.
    The sample nearer to the axis comes first, and the second may be `NO_SAMPLE`.
    """
    series, _, tolerance, indices, count, _ = extrema
    end, step = (0, 1) if boundary == 0 else (count - 1, -1)
    axis, rank = boundary, parity
    if sign * (series[boundary] - series[indices[end + step]]) > tolerance:
        # The boundary value lies between the envelopes, so the outermost extremum is the axis,
        # provided that both mirrored envelopes then extend past the boundary.
        outermost = indices[end]
        last_mirrored = indices[end + step * (min(count - 1, 4) - 1)]
        if abs(last_mirrored - outermost) >= abs(outermost - boundary):
            axis, rank = outermost, 2 - parity
    elif parity == 1:
        return boundary, boundary, indices[end + step]  # the boundary sample counts as an extremum
    far = indices[end + step * (rank + 2)] if rank + 2 < count else NO_SAMPLE
    return axis, indices[end + step * rank], far


@inline
def find_knots(extrema: Extrema, parity: int, times: Array, sources: Array) -> int:
    """Write the knots of the envelope through `extrema.indices[parity::2]`, and return their count.

    Knot `k` lies at `times[k]` and takes its value from sample `sources[k]`.
    """
    sign, count = extrema.first_sign, 0
    axis, near, far = _mirror_boundary(extrema, 0, sign, parity)
    for source in (far, near):
        if source != NO_SAMPLE:
            times[count], sources[count] = 2 * axis - source, source
            count += 1
    interior_count = (extrema.size - parity + 1) // 2
    for index in range(interior_count):
        time = load_scalar(extrema.indices, parity + 2 * index)
        store(times, count + index, time)
        store(sources, count + index, time)
    count += interior_count
    last_sign, last_parity = (sign, parity) if extrema.size % 2 else (-sign, 1 - parity)
    axis, near, far = _mirror_boundary(extrema, extrema.length - 1, last_sign, last_parity)
    for source in (near, far):
        if source != NO_SAMPLE:
            times[count], sources[count] = 2 * axis - source, source
            count += 1
    return count

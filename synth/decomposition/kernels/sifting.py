"""Sifting: subtract the mean envelope until the stop rule holds."""

import numpy as np

from synth.core.arrays import Array
from synth.core.simd import extract_lane, fma, inline, kernel, load, load_scalar, splat, store, subroutine
from synth.decomposition.kernels import envelopes
from synth.decomposition.kernels.envelopes import BALANCED, EXTREMA_AND_CROSSINGS, USABLE, fill_zeros
from synth.decomposition.kernels.extrema import VECTOR
from synth.decomposition.kernels.spline import Lanes, integrate_jumps
from synth.decomposition.kernels.workspace import FIXED, RILLING, S_NUMBER, SD, Scratch, Sums, Workspace

NO_MODE, CONVERGED, CAPPED, CONTINUE = range(4)  # the status of a sift
SIFT_COUNT, STABLE_SIFTS, LAST_TOTAL = range(3)  # the entries of `Workspace.counters`
TRANSPOSE_BLOCK = 256  # samples transposed at a time, which fit in the cache


@inline
def _add_scaled(total: Array, values: Array, factor: float) -> None:
    for offset in range(0, total.size, 8):
        store(total, offset, fma(load(values, offset, VECTOR), factor, load(total, offset, VECTOR)))


@kernel
def merge_partitions(sums: Sums, target: int, source: int, with_distances: bool) -> None:
    """Move the sums of partition `source` into `target`. A second call has no effect."""
    if source >= len(sums.counts) or sums.counts[source, USABLE] == 0:
        return
    if sums.counts[target, USABLE] == 0:  # its arrays are stale
        fill_zeros(sums.envelopes[target])
        fill_zeros(sums.coefficients[target])
        fill_zeros(sums.distances[target])
    _add_scaled(sums.envelopes[target], sums.envelopes[source], 1.0)
    if with_distances:
        _add_scaled(sums.distances[target], sums.distances[source], 1.0)
    else:
        _add_scaled(sums.coefficients[target], sums.coefficients[source], 1.0)
    for column in range(3):
        sums.counts[target, column] += sums.counts[source, column]
        sums.counts[source, column] = 0


@subroutine
def _meets_rilling_rule(workspace: Workspace, total: Array, distances: Array) -> bool:
    length, lanes, rule = workspace.length, workspace.lanes, workspace.rule
    width, group_stride = len(lanes), total.shape[1]
    over_theta1 = over_theta2 = 0
    for time in range(length):
        if width == 1:
            norm = abs(load_scalar(total, time))
        else:
            square = 0.0
            for group in range(len(total)):
                for channel in range(width):
                    square += load_scalar(total, group * group_stride + time * width + channel) ** 2
            norm = np.sqrt(square)
        over_theta1 += norm > rule.theta1 * distances[time]
        over_theta2 += norm > rule.theta2 * distances[time]
    return over_theta2 == 0 and over_theta1 <= rule.alpha * length


@subroutine
def _compute_energy(groups: Array, size: int, scale: float) -> float:
    lane_totals = splat(0.0, VECTOR)
    for group in range(len(groups)):
        for offset in range(0, size - 7, 8):
            scaled = load(groups[group], offset, VECTOR) * scale
            lane_totals = fma(scaled, scaled, lane_totals)
    total = 0.0
    for lane in range(8):
        total += extract_lane(lane_totals, lane)
    for group in range(len(groups)):
        for offset in range(size // 8 * 8, size):
            total += (groups[group, offset] * scale) ** 2
    return total


@kernel
def subtract_mean_envelope(workspace: Workspace, tolerance: float) -> int:
    """Given its envelope sums, accept `workspace.signal` as a mode or sift it once. Return the status."""
    signal, length, lanes, _, rule, sums, counters = workspace
    for target, source in ((0, 1), (2, 3), (0, 2)):
        merge_partitions(sums, target, source, rule.criterion == RILLING)
    total, counts = sums.envelopes[0], sums.counts[0]
    if counts[USABLE] == 0:
        return CONVERGED if counters[SIFT_COUNT] else NO_MODE
    weight, has_converged = 0.5 / counts[USABLE], False
    if rule.criterion == RILLING and _meets_rilling_rule(workspace, total, sums.distances[0]):
        return CONVERGED
    if rule.criterion == S_NUMBER:
        # The total over many projections never stays constant, so only that of a single channel must.
        if len(lanes) == 1 and counts[EXTREMA_AND_CROSSINGS] != counters[LAST_TOTAL]:
            counters[STABLE_SIFTS] = 0
        counters[STABLE_SIFTS] = counters[STABLE_SIFTS] + 1 if counts[BALANCED] else 0
        counters[LAST_TOTAL] = counts[EXTREMA_AND_CROSSINGS]
        if counters[STABLE_SIFTS] >= rule.s_number:
            return CONVERGED
    if envelopes.uses_jumps(workspace):
        for group in range(len(signal)):
            integrate_jumps(total[group], sums.coefficients[0, group], length, lanes)
    if rule.criterion == SD:
        size, scale = length * len(lanes), 1.0 / tolerance  # the scale prevents overflow and underflow
        mean_energy = _compute_energy(total, size, scale * weight)
        has_converged = mean_energy < rule.sd * _compute_energy(signal, size, scale)
    _add_scaled(signal, total, -weight)
    counters[SIFT_COUNT] += 1
    if counters[SIFT_COUNT] < rule.max_sifts:
        return CONVERGED if has_converged else CONTINUE
    return CONVERGED if has_converged or rule.criterion == FIXED else CAPPED


@kernel
def sift_signal(workspace: Workspace, tolerance: float, scratch: Scratch) -> int:
    """Replace `workspace.signal` by its fastest mode on one thread, and return the status."""
    counters, status = workspace.counters, CONTINUE
    counters[SIFT_COUNT] = counters[STABLE_SIFTS] = counters[LAST_TOTAL] = 0
    while status == CONTINUE:
        for partition in range(len(workspace.sums.counts)):
            envelopes.sum_envelopes(workspace, tolerance, partition, scratch)
        status = subtract_mean_envelope(workspace, tolerance)
    return status


@kernel
def interleave_channels(residue: Array, signal: Array, lanes: Lanes) -> None:
    """Copy `residue`, (channel, time), into `signal`, (group, time × lane)."""
    width, length = len(lanes), residue.shape[1]
    for start in range(0, length, TRANSPOSE_BLOCK):
        for channel in range(len(residue)):
            series, group = residue[channel], signal[channel // width]
            for time in range(start, min(start + TRANSPOSE_BLOCK, length)):
                store(group, time * width + channel % width, load_scalar(series, time))


@kernel
def subtract_mode(signal: Array, residue: Array, mode: Array, lanes: Lanes) -> None:
    """Subtract the sifted `signal` from `residue`, and copy its first `len(mode)` channels to `mode`."""
    width, length = len(lanes), residue.shape[1]
    for start in range(0, length, TRANSPOSE_BLOCK):
        for channel in range(len(residue)):
            series, group = residue[channel], signal[channel // width]
            for time in range(start, min(start + TRANSPOSE_BLOCK, length)):
                value = load_scalar(group, time * width + channel % width)
                store(series, time, load_scalar(series, time) - value)
                if channel < len(mode):
                    store(mode, channel * length + time, value)


@kernel
def extract_row_modes(
    residues: Array, tolerances: Array, modes: Array, workspace: Workspace, scratch: Scratch
) -> int:
    """Move the fastest mode of each row of `residues` into `modes`, and return the highest status."""
    series, max_status = workspace.signal[0], NO_MODE
    for row in range(len(residues)):
        residue, mode = residues[row], modes[row]
        for time in range(workspace.length):
            series[time] = residue[time]
        status = sift_signal(workspace, tolerances[row], scratch)
        max_status = max(max_status, status)
        for time in range(workspace.length):
            mode[time] = series[time] if status != NO_MODE else 0.0
            residue[time] -= mode[time]
    return max_status

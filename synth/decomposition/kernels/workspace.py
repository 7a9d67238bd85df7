"""The stop rule and the preallocated buffers that the sifting kernels take."""

from math import prod
from typing import NamedTuple

import numpy as np

from synth.core.arrays import Array
from synth.decomposition.kernels.extrema import PADDING
from synth.decomposition.kernels.spline import SPAN, Knots, Lanes

RILLING, SD, S_NUMBER, FIXED = range(4)
# Directions are summed in this many partitions at any thread count, so the rounding is reproducible.
MAX_PARTITIONS = 4
BLOCK_SIZE = 1024  # envelope values evaluated at a time, which fit in the L1 cache


class StopRule(NamedTuple):
    criterion: int
    max_sifts: int
    # Rilling: |mean| / amplitude may exceed `theta1` on a fraction `alpha` of the samples, `theta2` on none.
    theta1: float
    theta2: float
    alpha: float
    sd: float
    s_number: int


class Sums(NamedTuple):
    """Totals over the directions of each partition."""

    envelopes: Array  # (partition, group, time × lane): upper plus lower envelope, or the jumps of that sum
    coefficients: Array  # (partition, group, span × 4 × lane): the input of `integrate_jumps`
    distances: Array  # (partition, time): the distance between the envelopes
    counts: Array  # (partition, 3): see `envelopes.USABLE`


class Workspace(NamedTuple):
    """The state of one sift, which all its threads share."""

    signal: Array  # (group, time × lane)
    length: int
    lanes: Lanes
    directions: Array  # (bundle, channel, 8): eight directions in each bundle
    rule: StopRule
    sums: Sums
    counters: Array  # see `sifting.SIFT_COUNT`


class Scratch(NamedTuple):
    """The buffers of one thread."""

    projections: Array  # (8, time)
    extrema: Array
    knots: tuple[Knots, Knots]
    moments: Array  # (2, knot × lane)
    envelopes: Array  # (2, BLOCK_SIZE)
    squared_distances: Array  # (time × lane)


def _allocate_aligned(*shape: int) -> Array:
    """Return zeros whose rows are padded and start on a cache line, which a vector must not straddle."""
    *leading, length = shape
    padded_length = (length + PADDING + 7) // 8 * 8
    buffer = np.zeros(prod(leading) * padded_length + 8)
    start = -buffer.ctypes.data % 64 // 8
    return buffer[start : start + buffer.size - 8].reshape(*leading, padded_length)


def allocate_workspace(length: int, directions: Array, rule: StopRule) -> Workspace:
    """Allocate the buffers to sift `length` samples along the (direction, channel) unit vectors."""
    direction_count, channel_count = directions.shape
    width = min(8, 1 << (channel_count - 1).bit_length())
    group_count = -(-channel_count // width)
    # A zero direction has no extrema, so padding does not change the sums.
    padded = np.zeros((-(-direction_count // 8) * 8, group_count * width))
    padded[:direction_count, :channel_count] = directions
    bundles = np.ascontiguousarray(padded.reshape(-1, 8, group_count * width).mT)
    partition_count = min(MAX_PARTITIONS, len(bundles))
    sums = Sums(
        envelopes=_allocate_aligned(partition_count, group_count, length * width),
        coefficients=_allocate_aligned(partition_count, group_count, (length // SPAN + 1) * 4 * width),
        distances=_allocate_aligned(partition_count, length),
        counts=np.zeros((partition_count, 3), np.int64),
    )
    signal = _allocate_aligned(group_count, length * width)
    return Workspace(signal, length, (0.0,) * width, bundles, rule, sums, np.zeros(3, np.int64))


def allocate_scratch(workspace: Workspace) -> Scratch:
    length, width = workspace.length, len(workspace.lanes)
    max_knots = length // 2 + 5
    projected_length = length if width > 1 else 0  # a single channel needs no projection and no norm

    def allocate_knots() -> Knots:
        span_knots = np.empty(length // SPAN + 2, np.int32)
        return Knots._make([*np.empty((2, max_knots), np.int32), *np.empty((4, max_knots)), span_knots])

    return Scratch(
        projections=_allocate_aligned(8, projected_length),
        extrema=np.empty(length, np.int32),
        knots=(allocate_knots(), allocate_knots()),
        moments=_allocate_aligned(2, max_knots * width),
        envelopes=_allocate_aligned(2, BLOCK_SIZE),
        squared_distances=_allocate_aligned(projected_length * width),
    )

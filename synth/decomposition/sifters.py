"""Drivers of the sifting kernels, for independent rows and for multivariate signals."""

import threading
from collections.abc import Callable

import numpy as np

from synth.core.arrays import Array
from synth.core.threads import get_worker_count, parallel_map
from synth.decomposition.kernels import envelopes, extrema, sifting, workspace
from synth.decomposition.kernels.sifting import CAPPED, CONTINUE, NO_MODE
from synth.decomposition.kernels.workspace import FIXED, RILLING, S_NUMBER, SD, StopRule
from synth.decomposition.method import SiftingMethod

SAMPLES_PER_TASK = 65_536
MIN_PARALLEL_SIFT_SIZE = 100_000  # directions × samples × groups; below it, thread overhead dominates
SIFT_BUDGET = 5_000_000  # sifts × samples of one mode, unless `max_sifts` is set
SETTLED_THRESHOLD = 0.05  # the energy of the mean envelope, as a fraction of the mode's


def _make_stop_rule(method: SiftingMethod, length: int) -> StopRule:
    stop, sd = method.get_stop_name(), method.sd
    if method.sifts or stop == "fixed":
        criterion, max_sifts = FIXED, method.sifts or 10
    elif stop == "settled":
        criterion, max_sifts, sd = SD, method.max_sifts or 10, SETTLED_THRESHOLD
    else:
        criterion = {"rilling": RILLING, "sd": SD, "s_number": S_NUMBER}[stop]
        # The criterion must hold at every sample, so a long signal would otherwise need hundreds of sifts.
        max_sifts = method.max_sifts or min(1000, max(10, SIFT_BUDGET // length))
    return StopRule(criterion, max_sifts, *method.thresholds, sd, method.s_number)


def compute_tolerance(low: Array, high: Array) -> Array:
    """Return the largest difference that counts as rounding error for values between `low` and `high`."""
    return 1e-13 * (high - low) + 1e-15 * np.maximum(np.abs(low), np.abs(high))


class RowSifter(threading.local):
    """Sifts each row independently, with separate buffers for each thread."""

    def __init__(self, method: SiftingMethod, length: int) -> None:
        rule = _make_stop_rule(method, length)
        self.workspace = workspace.allocate_workspace(length, np.ones((1, 1)), rule)
        self.scratch = workspace.allocate_scratch(self.workspace)

    def extract_modes(self, residues: Array, tolerances: Array, modes: Array) -> int:
        """Move the fastest mode of each row from `residues` to `modes`, and return the highest status."""
        return sifting.extract_row_modes(residues, tolerances, modes, self.workspace, self.scratch)


def sift_vectors(
    method: SiftingMethod, residue: Array, directions: Array, output_channels: int | None
) -> tuple[Array, Array]:
    """Sift all channels of `residue` together, along (direction, channel) unit vectors."""
    length, tolerance = residue.shape[1], float(compute_tolerance(residue.min(), residue.max()))
    state = workspace.allocate_workspace(length, directions, _make_stop_rule(method, length))
    is_parallel = len(directions) * length * len(state.signal) >= MIN_PARALLEL_SIFT_SIZE
    count, with_distances = len(state.sums.counts), state.rule.criterion == RILLING
    thread_count = min(get_worker_count(), count) if is_parallel else 1
    scratches = [workspace.allocate_scratch(state) for _ in range(thread_count)]

    def sum_partitions(thread: int) -> None:
        partitions = range(thread * count // thread_count, (thread + 1) * count // thread_count)
        for partition in partitions:
            envelopes.sum_envelopes(state, tolerance, partition, scratches[thread])
            if partition % 2 and partition - 1 in partitions:  # while both are in this core's cache
                sifting.merge_partitions(state.sums, partition - 1, partition, with_distances)

    def extract_mode(mode: Array) -> int:
        sifting.interleave_channels(residue, state.signal, state.lanes)
        state.counters[:] = 0
        status = sifting.sift_signal(state, tolerance, scratches[0]) if thread_count == 1 else CONTINUE
        while status == CONTINUE:
            parallel_map(sum_partitions, range(thread_count))
            status = sifting.subtract_mean_envelope(state, tolerance)
        if status != NO_MODE:
            sifting.subtract_mode(state.signal, residue, mode, state.lanes)
        return status

    return collect_modes(method, residue[:output_channels].shape, extract_mode)


def is_oscillating(series: Array, tolerance: float) -> bool:
    """Whether `series` has the three extrema that a mode requires."""
    padded = np.concatenate([series, np.zeros(extrema.PADDING)])
    return extrema.find_extrema(padded, len(series), tolerance, np.empty(len(series), np.int32))[0] >= 3


def collect_modes(
    method: SiftingMethod, shape: tuple[int, ...], extract_mode: Callable[[Array], int]
) -> tuple[Array, Array]:
    """Call `extract_mode(out)` until its status is `NO_MODE`, and return the modes and their `capped` flags.

    `extract_mode` must keep no reference to `out`, because the buffer is resized in place.
    """
    limit = method.get_mode_limit(shape[-1])
    imf, capped = np.empty((min(limit, shape[-1].bit_length()), *shape)), []
    for index in range(limit):
        if index == len(imf):
            imf.resize((index + 1, *shape), refcheck=False)  # a copy would double the peak memory
        status = extract_mode(imf[index])
        if status == NO_MODE:
            break
        capped.append(status == CAPPED or (index == limit - 1 and method.max_modes is None))
    imf.resize((len(capped), *shape), refcheck=False)
    return imf, np.array(capped, bool)


def sift_rows(method: SiftingMethod, signal: Array) -> tuple[Array, Array]:
    """Return the modes and the `capped` flags of the univariate EMD of each row of `signal`."""
    row_count, length = signal.shape
    sifter, residue = RowSifter(method, length), signal.copy()
    tolerances = compute_tolerance(signal.min(axis=1), signal.max(axis=1))
    block_size = max(1, SAMPLES_PER_TASK // length) if get_worker_count() > 1 else row_count
    blocks = [slice(start, start + block_size) for start in range(0, row_count, block_size)]

    def extract_mode(mode: Array) -> int:
        views = [(residue[rows], tolerances[rows], mode[rows]) for rows in blocks]
        return max(parallel_map(lambda arrays: sifter.extract_modes(*arrays), views))

    return collect_modes(method, signal.shape, extract_mode)

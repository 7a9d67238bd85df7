"""Recovery of the sampling clock from timestamps.

Rounded timestamps and packet arrival times stay near a straight line, and hide a uniform clock. Some truly
uneven timestamps are also near a line, but their deviations correlate with the signal's slope.
"""

from typing import Any, NamedTuple

import numpy as np

from synth.core.arrays import Array
from synth.errors import InputError

type Rate = float | None  # Hz, if known

_EXACT_TOLERANCE = 0.04  # steps; timestamps this close to a line need no further test
_RESTART_STEPS = 10  # after a longer gap, the clock may restart with another phase
RATE_TOLERANCE = 2e-4  # the relative error of a device's oscillator
_MAX_TESTED_CHANNELS, _MAX_TESTED_ROWS = 8, 20_000


class Clock(NamedTuple):
    rate: float
    ticks: Array  # each row's sample index, which skips lost samples
    jitter: float  # the timestamps' deviation from the clock, in steps


def fit_uniform_clock(times: Array, values: Array, expected: Rate, pauses: Any = False) -> Clock | None:
    """Return the uniform clock that explains `times`, if any, preferring the `expected` rate.

    `pauses` masks the steps after which the clock may have another phase.
    """
    rows, span = np.arange(len(times)), float(times[-1] - times[0])
    if span <= 0 or (steps := np.diff(times)).min() < 0:
        return None
    rate = rows[-1] / span
    if (drift := float(np.abs((times - times[0]) * rate - rows).max())) <= _EXACT_TOLERANCE:
        return Clock(_round_rate(rate, 2 * max(drift, 1e-4) / span, expected), rows, drift)
    # The median of blockwise maximum steps estimates the packet interval, and is robust to gaps.
    interval = float(np.median([block.max() for block in np.array_split(steps, min(8, len(steps)))]))
    interval = interval or float(np.median(steps[steps > 0]))
    pauses, skips = np.broadcast_to(pauses, steps.shape), steps > 1.4 * interval
    if pauses.all():
        return None
    clock = _fit_clock(times, values, pauses & ~skips, pauses, interval, expected)
    if clock is None and 0 < skips.sum() <= len(steps) / 8:
        return _fit_clock(times, values, skips | pauses, pauses, interval, expected)
    return clock


def _fit_clock(
    times: Array, values: Array, skips: Array, pauses: Array, interval: float, expected: Rate
) -> Clock | None:
    """Fit one rate by least squares, with a separate offset for each segment between `skips`."""
    rows, steps = np.arange(len(times)), np.diff(times)
    segments = np.concatenate([[0], np.cumsum(skips)])
    # Only the first row of a packet, or of the rows that share a timestamp, carries timing information.
    anchors = np.flatnonzero((steps > steps[~skips].mean() / 2) & ~skips) + 1
    groups = segments[anchors]
    centred_rows = anchors - _compute_group_means(anchors, groups)[groups]
    centred_times = times[anchors] - _compute_group_means(times[anchors], groups)[groups]
    if len(anchors) < 3 or centred_rows @ centred_times <= 0:
        return None
    rate = float(centred_rows @ centred_rows / (centred_rows @ centred_times))
    delays = times * rate - rows
    offsets = _compute_group_means(delays, segments)
    delays -= offsets[segments]

    jitter, lost_counts = float(np.ptp(delays)), np.diff(offsets)
    is_rounded = steps[~skips].max() <= 2.05 * interval and _is_rounded(steps[~skips] * rate, jitter)
    if not is_rounded and not _has_stable_delay(delays, packet_size=interval * rate):
        return None
    is_off_phase = np.abs(lost_counts - np.rint(lost_counts)) > max(jitter, _EXACT_TOLERANCE)
    if (is_off_phase & (lost_counts < _RESTART_STEPS) & ~pauses[skips]).any():
        return None
    if _has_timing_artifacts(values, delays, min_correlation=0.8 if is_rounded else 0.0):
        return None
    error = np.std(centred_times * rate - centred_rows) / np.sqrt(centred_rows @ centred_rows) * rate
    skipped = np.concatenate([[0], np.cumsum(np.rint(lost_counts).clip(0))]).astype(np.int64)
    return Clock(_round_rate(rate, max(4 * error, 1e-7 * rate), expected), rows + skipped[segments], jitter)


def _compute_group_means(values: Array, groups: Array) -> Array:
    return np.bincount(groups, values) / np.maximum(np.bincount(groups), 1)


def _is_rounded(steps: Array, jitter: float) -> bool:
    """Test for quantisation: two step sizes that differ by one unit, and a `jitter` of about one unit."""
    low, high = steps.min(), steps.max()
    unit, long_count = high - low, np.count_nonzero(steps > (low + high) / 2)
    if unit < _EXACT_TOLERANCE / 4:
        return jitter <= 2 * _EXACT_TOLERANCE
    has_two_sizes = (np.minimum(steps - low, high - steps) < 0.02 * unit).all()
    has_lost_rows = low > 0 and (high > 2.05 * low or (high > 1.95 * low and long_count < 4))
    return bool(has_two_sizes and not has_lost_rows and jitter <= 1.25 * unit)


def _has_stable_delay(delays: Array, *, packet_size: float) -> bool:
    """Test that the minimum delay is stationary, as with late packets but not with uneven or lost samples."""
    block_size = round(max(16, min(len(delays) / 16, 1024), min(4 * packet_size, len(delays) / 3)))
    if len(delays) < 3 * block_size:
        return False
    starts = np.arange(len(delays) // block_size) * block_size
    minima = np.minimum.reduceat(delays, starts)
    jitter = np.median(np.maximum.reduceat(delays, starts) - minima)
    return bool(np.abs(np.diff(minima)).max() <= 0.6 * jitter and delays[-1] - minima[-1] <= 2 * jitter)


def _has_timing_artifacts(values: Array, delays: Array, *, min_correlation: float) -> bool:
    """Test whether `values` contain the error that true `delays` would cause: delay × slope."""
    values = values[:_MAX_TESTED_CHANNELS, :_MAX_TESTED_ROWS].astype(np.float64)
    delays = delays[:_MAX_TESTED_ROWS]
    if len(delays) < 8:
        return True
    with np.errstate(all="ignore"):
        observed = np.nan_to_num(np.diff(values, 4), posinf=0, neginf=0)
        predicted = np.nan_to_num(np.diff(delays * np.gradient(values, axis=1), 4), posinf=0, neginf=0)
        covariance, power = (observed * predicted).sum(1), (predicted**2).sum(1)
        correlation = covariance / np.sqrt(power * (observed**2).sum(1))
        threshold = max(min_correlation, min(0.6, 6 / np.sqrt(len(delays))))
        return bool(((covariance > 0.4 * power) & (correlation > threshold)).any())


def _round_rate(rate: float, error: float, expected: Rate) -> float:
    """Return `expected`, a power of two or the shortest decimal that is within `error` of `rate`."""
    if expected and abs(expected - rate) <= RATE_TOLERANCE * rate:
        return expected
    standard = min(float(f"{rate:.2g}"), 2.0 ** round(np.log2(rate)), key=lambda value: abs(value - rate))
    decimals = [float(f"{rate:.{digits}g}") for digits in range(3, 18)]
    candidates = [expected or standard, standard, *decimals]
    return next(candidate for candidate in candidates if abs(candidate - rate) <= error)


def remove_clock_resets(times: Array, max_gap: float | None) -> tuple[Array, list[int]]:
    """Return `times` continued across each reset of the clock, and the rows that follow a reset.

    A reset is a lasting step back, to the first timestamp or by more than `max_gap` seconds.
    """
    if not (np.diff(stamps := times[(has_time := np.isfinite(times))]) < 0).any():
        return times, []
    steps = np.diff(stamps)
    backward, forward_steps = np.flatnonzero(steps < 0), steps[steps > 0]
    if not len(forward_steps) or len(backward) > max(3, len(forward_steps) / 10):
        return times, []  # the rows are not sorted, which `compute_positive_steps` reports
    step, indices = float(np.median(forward_steps)), backward[(backward > 0) & (backward < len(steps) - 1)]
    is_lasting = stamps[indices + 2] < stamps[indices - 1]
    is_long = -steps[indices] > (max_gap or _RESTART_STEPS * step)
    indices = indices[is_lasting & (is_long | (stamps[indices + 1] <= stamps[0]))]
    rows, shifts = np.flatnonzero(has_time)[indices + 1], np.zeros(len(times))
    shifts[rows] = step - steps[indices]
    return times + np.cumsum(shifts), rows.tolist()


def compute_positive_steps(times: Array, repairs: list[str]) -> tuple[Array, float]:
    """Return the steps of uneven `times`, with repeats and backward steps repaired, and their median."""
    steps = np.diff(times)
    if steps.min() > 0:
        return steps, float(np.quantile(steps, 0.5, method="higher"))
    if (steps < 0).sum() <= len(steps) / 10:
        steps = np.diff(_repair_timestamp_outliers(times, repairs))
    backward, forward_count = steps < 0, np.count_nonzero(steps > 0)
    if not forward_count or backward.sum() > max(3, forward_count / 10):
        raise InputError(
            f"its clock advances in only {forward_count} of {len(steps)} steps. Sort the rows by time, check "
            "cohort.time, or name the column that identifies its recordings as cohort.recording."
        )
    # Rows that share a timestamp divide the interval to the next timestamp equally.
    changes = np.flatnonzero(steps)
    run_lengths = np.diff(changes, prepend=-1)
    if len(changes) < len(steps):
        repairs.append(f"spread out {len(steps) - len(changes)} rows that repeat the timestamp before them")
    divided = np.repeat(steps[changes] / run_lengths, run_lengths)
    step = float(np.quantile(divided[divided > 0], 0.5, method="higher"))
    steps = np.concatenate([divided, np.full(len(steps) - len(divided), step)])
    if backward.any():
        detail = f"{backward.sum()} time(s), first after sample {backward.argmax() + 1}"
        repairs.append(f"the clock steps back {detail}; kept the rows' order")
        steps[steps < 0] = step
    return steps, step


def _repair_timestamp_outliers(times: Array, repairs: list[str]) -> Array:
    """Replace each single out-of-order timestamp by the mean of its neighbours."""
    times, outliers = times.copy(), []
    for index in np.flatnonzero(np.diff(times) < 0):
        for row in (index, index + 1):
            is_inverted = times[index] > times[index + 1]
            if is_inverted and 0 < row < len(times) - 1 and times[row - 1] < times[row + 1]:
                times[row] = (times[row - 1] + times[row + 1]) / 2
                outliers.append(row + 1)
    if outliers:
        detail = f"{len(outliers)} time(s), first at sample {outliers[0]}"
        repairs.append(f"the clock steps back for one row {detail}; retimed")
    return times

"""Regularisation of a raw repetition to uniformly spaced, finite samples, with a note for each repair."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from synth.cohort.readers.base import Record, Source
from synth.cohort.steps import Segment
from synth.cohort.timing import resampling
from synth.cohort.timing.clocks import Rate, compute_positive_steps, fit_uniform_clock
from synth.core.arrays import Array
from synth.errors import InputError

GAP_STEPS = 10  # the default of cohort.max_gap, in sampling steps
UNKNOWN_RATE_MESSAGE = "has no known rate. Name its time column as cohort.time, or set cohort.source_rate."
_EVEN_SPACING_NOTE = "took the samples as evenly spaced at {:g} Hz, though their times are not"
MIN_UNAMBIGUOUS_RATE = 16.5  # Hz; below it, the timestamps also give a plausible rate as milliseconds


class Grid(NamedTuple):
    segments: list[Segment]  # several if gaps split the record; none if too few samples remain
    source_rate: float
    repairs: list[str]
    # Where time resumes, as (seconds without the gaps, seconds removed so far), in ascending order.
    offsets: Sequence[tuple[float, float]] = ((0.0, 0.0),)

    def compute_start(self, segment: Segment) -> float:
        """Return the seconds from the record's first row to `segment`, including the gaps."""
        index = bisect_right(self.offsets, (segment.start + 0.5 / self.source_rate, 0.0))
        return segment.start + self.offsets[index - 1][1]


def regularise_record(
    record: Record, source: Source, rate: float | None, *, discrete: Array, gaps: str
) -> Grid:
    """Put `record` on a grid of `rate` Hz, or of its native rate. `gaps` is any gap policy but "auto"."""
    native_rate = source.source_rate or record.rate
    if record.times is None and native_rate is None:
        raise InputError(UNKNOWN_RATE_MESSAGE)
    repairs: list[str] = []
    rows = _find_usable_rows(record, source, repairs)
    values = record.values[:, rows]
    if values.shape[1] < resampling.MIN_SAMPLES:
        return Grid([], 0.0, repairs)
    parts = _number_parts(record)
    steps, step, clock_rate = _compute_steps(record, rows, parts, native_rate, rate, repairs)
    source_rate = clock_rate or float(f"{1 / step:.4g}")
    if record.unit_assumed and source_rate < MIN_UNAMBIGUOUS_RATE and not (rate and rate <= 4 * source_rate):
        raise InputError(
            f"its time advances by {step:.4g} a row, which is {source_rate:.4g} Hz in seconds and "
            f"{1000 * source_rate:.5g} Hz in milliseconds. Set cohort.time_unit to s or ms."
        )
    rate = rate or source_rate
    resampling.check_rates(source_rate, rate, timestamped=record.times is not None)
    if clock_rate and isinstance(rows, slice) and not record.gaps and steps.max() < 1.5 * step:
        resampled = resampling.resample_signal(values, source_rate, rate, discrete=discrete)
        return Grid([Segment(resampled, rate)], source_rate, repairs)

    max_gap = (source.max_gap or GAP_STEPS * step) * (1 + 1e-6)
    times = np.cumulative_sum(steps, include_initial=True)
    mask = _mask_channel_gaps(values, times, record, max_gap=max_gap, gaps=gaps, repairs=repairs)
    if mask.sum() < resampling.MIN_SAMPLES:
        return Grid([], 0.0, repairs)
    steps, values = np.diff(times[mask]), _fill_missing_values(values[:, mask], times[mask], discrete, record)
    is_gap = (steps > max_gap) | (np.diff(parts[rows][mask]) > 0)
    resumptions = _treat_gaps(steps, step, np.flatnonzero(is_gap), gaps=gaps, repairs=repairs)
    first_time = 0.0 if isinstance(rows, slice) else get_row_time(record, int(rows.argmax()), source_rate)
    record_times, times = first_time + times[mask], np.cumulative_sum(steps, include_initial=True)
    offsets = [(float(times[row]), float(record_times[row] - times[row])) for row in (0, *resumptions)]

    def resample_segment(values: Array, times: Array) -> Array:
        if not clock_rate:
            return resampling.resample_uneven(
                values, times, step=step, rate=rate, discrete=discrete, is_linear=record.uneven
            )
        ticks = np.rint((times - times[0]) * source_rate)
        resampling.check_size(len(values), ticks[-1])
        filled = resampling.interpolate_signal(values, ticks, np.arange(ticks[-1] + 1), discrete)
        return resampling.resample_signal(filled, source_rate, rate, discrete=discrete)

    if not clock_rate:
        repairs.append(f"interpolated uneven timestamps onto a grid of {rate:g} Hz")
    segments, starts = [], [0, *resumptions] if gaps == "split" else [0]
    for number, (start, stop) in enumerate(pairwise([*starts, len(times)]), 1):
        resampled = resample_segment(values[:, start:stop], times[start:stop])
        segments.append(
            Segment(resampled, rate, f"~{number}" if len(starts) > 1 else "", float(times[start]))
        )
    return Grid(segments, source_rate, repairs, offsets)


def get_row_time(record: Record, row: int, rate: float) -> float:
    """Return the seconds from the first row of `record` to `row`. `rate` applies to rows without a time."""
    seconds = np.nan if record.times is None else record.times[row] - record.times[0]
    return float(seconds) if np.isfinite(seconds) else row / rate


def _number_parts(record: Record) -> Array:
    """Return for each row the number of the `record.gaps` that end at or before it."""
    length = record.values.shape[1]
    if not record.gaps:
        return np.broadcast_to(0, length)
    return np.cumsum(np.bincount([stop for _, stop in record.gaps], minlength=length)[:length])


def _find_usable_rows(record: Record, source: Source, repairs: list[str]) -> Array | slice:
    """Return a mask without invalid, empty, pen-up and untimed end rows, or a slice if all are usable."""
    finite = np.isfinite(record.values)
    pen_down = record.pen_down if source.pen_up == "drop" else None
    has_all_times = record.times is None or np.isfinite(record.times).all()
    if finite.all() and has_all_times and not record.gaps and (pen_down is None or pen_down.all()):
        return slice(None)
    usable = np.logical_or.reduce(finite)
    for start, stop in record.gaps:
        usable[start:stop], finite[:, start:stop] = False, True
    if not (has_values := finite.any(1)).all():
        check_missing_count(record.channels[int(has_values.argmin())], finite.shape[1], finite.shape[1])
    if pen_down is not None and not pen_down.all():
        repairs.append(f"dropped {np.count_nonzero(~pen_down)} rows with the pen up")
        usable &= pen_down
        finite |= ~pen_down
    if not finite.all():
        count, first = np.count_nonzero(~finite), int(finite.all(0).argmin()) + 1
        repairs.append(f"{count} missing or infinite values became gaps, the first in sample {first}")
    if record.times is not None and not has_all_times:
        has_time = np.isfinite(record.times)
        if count := np.count_nonzero(usable & ~has_time):
            repairs.append(f"{count} rows have no time; those between others keep their order")
        usable &= np.logical_or.accumulate(has_time) & np.logical_or.accumulate(has_time[::-1])[::-1]
    return usable


def _compute_steps(
    record: Record, rows: Array | slice, parts: Array, native_rate: Rate, expected: Rate, repairs: list[str]
) -> tuple[Array, float, float | None]:
    """Return the seconds between `rows`, the typical step, and the clock's rate if it is uniform."""
    indices, times = np.arange(record.values.shape[1]), record.times
    if times is None:
        assert native_rate
        return np.diff(indices[rows]) / native_rate, 1 / native_rate, native_rate
    if not (has_time := np.isfinite(times)).all():
        times = np.interp(indices, indices[has_time], times[has_time])
    clocks = []
    if not record.uneven:
        pauses = np.diff(parts[rows]) > 0
        clocks.append(fit_uniform_clock(times[rows], record.values[:, rows], expected, pauses))
        # An empty row is either an event between samples or a missing sample, so both cases are fitted.
        pauses = np.diff(parts) > 0
        if type(rows) is not slice and (full := fit_uniform_clock(times, record.values, expected, pauses)):
            clocks.append(full._replace(ticks=full.ticks[rows]))
    if clock := min(filter(None, clocks), key=lambda clock: clock.jitter, default=None):
        if clock.jitter > 1:
            repairs.append(_EVEN_SPACING_NOTE.format(clock.rate))
        skips = (np.diff(clock.ticks) - np.diff(indices[rows]))[np.diff(parts[rows]) == 0]
        if count := skips[(skips > 0) & (skips < GAP_STEPS)].sum():
            repairs.append(f"filled in {count} sample(s) that the timestamps skip")
        return np.diff(clock.ticks) / clock.rate, 1 / clock.rate, clock.rate
    return *compute_positive_steps(times[rows], repairs), None


def _mask_channel_gaps(
    values: Array, times: Array, record: Record, *, max_gap: float, gaps: str, repairs: list[str]
) -> Array:
    """Return the rows to keep. A gap in one channel is a gap in all channels, unless `gaps` is "bridge"."""
    mask = np.ones(len(times), bool)
    for name, finite in zip(record.channels, np.isfinite(values), strict=True):
        edges = np.concatenate([times[:1], times[finite], times[-1:]])
        durations = np.where(finite, 0, np.diff(edges)[np.cumsum(finite)])
        if count := np.count_nonzero(durations > max_gap):
            detail = f"{count} rows in which channel {name} is missing, for up to {durations.max():.3g} s"
            _check_gap_allowed(detail, gaps)
            repairs.append(f"{'bridged' if gaps == 'bridge' else 'left out'} {detail}")
            if gaps != "bridge":
                mask &= durations <= max_gap
    return mask


def _fill_missing_values(values: Array, times: Array, discrete: Array, record: Record) -> Array:
    values = values.astype(np.float64)
    for index, finite in enumerate(np.isfinite(values)):
        if missing_count := int(np.count_nonzero(~finite)):
            check_missing_count(record.channels[index], missing_count, len(finite))
            known = values[[index]][:, finite], times[finite]
            values[index, ~finite] = resampling.interpolate_signal(*known, times[~finite], discrete[[index]])
    return values


def check_missing_count(channel: str, missing_count: int, row_count: int) -> None:
    if missing_count > row_count / 2:
        raise InputError(
            f"channel {channel} is missing or infinite in {missing_count} of {row_count} rows. "
            "Repair the file, or exclude the file or the channel."
        )


def _treat_gaps(steps: Array, step: float, indices: Array, *, gaps: str, repairs: list[str]) -> list[int]:
    """Close the `steps` at `indices` in place unless they are bridged, and return the rows after them."""
    detail = ""
    if len(indices):
        longest = indices[steps[indices].argmax()]
        duration = (
            f"the longest {steps[longest]:.3g} s" if steps[longest] > 1.5 * step else "of unknown length"
        )
        detail = f"{len(indices)} gap(s), {duration} after sample {longest + 1}"
        _check_gap_allowed(detail, gaps)
        repairs.append({"bridge": "bridged ", "close": "closed ", "split": "split at "}[gaps] + detail)
        if gaps != "bridge":
            steps[indices] = step
    if steps.sum() > GAP_STEPS * step * len(steps):
        raise InputError(
            f"is over 90% gaps{f' ({detail})' if detail else ''}, so bridging would interpolate most of it. "
            "Repair its timestamps, or set cohort.gaps to close or split."
        )
    return (indices + 1).tolist() if gaps != "bridge" else []


def _check_gap_allowed(detail: str, gaps: str) -> None:
    if gaps == "refuse":
        raise InputError(f"has {detail}. Raise cohort.max_gap, or set cohort.gaps to split, close or bridge.")

"""Operations on the time axis of a whole record: clock resets, slow channels, overlaps and slices."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from synth.cohort.prepare.grid import GAP_STEPS, check_missing_count
from synth.cohort.readers.base import LabelRun, Record, Source
from synth.cohort.readers.channels import get_discrete_mask
from synth.cohort.readers.parsing.timestamps import compute_median_step
from synth.cohort.timing.clocks import remove_clock_resets
from synth.cohort.timing.resampling import MIN_SAMPLES, interpolate_signal


def convert_resets_to_gaps(record: Record, source: Source) -> Record:
    """Continue `record.times` across each reset of the clock, and mark the reset as a gap."""
    if record.times is None:
        return record
    times, rows = remove_clock_resets(record.times, source.max_gap)
    if not rows:
        return record
    repair = f"the clock steps back {len(rows)} time(s), first after sample {rows[0]}; each reset is a gap"
    gaps = [*record.gaps, *((row, row) for row in rows)]
    return replace(record, times=times, gaps=gaps, repairs=[*record.repairs, repair])


def get_stated_rate(record: Record) -> float | None:
    """Return `record.rate`, unless the record's timestamps differ from it by more than jitter can explain."""
    if record.rate and record.times is not None:
        return record.rate if abs(compute_median_step(record.times) * record.rate - 1) < 0.05 else None
    return record.rate


def fill_slow_channels(record: Record, source: Source) -> Record:
    """Interpolate each channel that has a value at regular intervals, and refuse other sparse channels."""
    if np.isfinite(record.values).all():
        return record
    finite, length = np.isfinite(record.values), record.values.shape[1]
    counts = finite.sum(1)
    if not len(sparse := np.flatnonzero((counts > 0) & (2 * counts < counts.max()))):
        return record
    values, repairs = record.values.astype(np.float64), list(record.repairs)
    has_values, discrete = finite.any(0), get_discrete_mask(record.channels, source)
    for index in sparse.tolist():
        name, rows = record.channels[index], np.flatnonzero(finite[index])
        intervals = np.diff(rows)
        interval = np.median(intervals) if len(intervals) else length
        if interval > 1 and (len(rows) < 3 or np.mean(np.abs(intervals - interval) <= interval / 2) < 0.8):
            check_missing_count(name, length - len(rows), length)
        if interval == 1:  # it drops out for long spans, which are gaps, unless they leave only fragments
            if len(rows) < MIN_SAMPLES * np.count_nonzero(intervals > 1):
                check_missing_count(name, length - len(rows), length)
            continue
        spacing = np.diff(rows, prepend=0, append=length)[np.cumsum(finite[index])]
        missing = np.flatnonzero(has_values & ~finite[index] & (spacing <= GAP_STEPS * interval))
        values[index, missing] = interpolate_signal(
            values[[index]][:, rows], rows, missing, discrete[[index]]
        )
        repairs.append(f"interpolated channel {name}, which has a value in every {interval:g} rows")
    return replace(record, values=values, repairs=repairs)


def slice_record(record: Record, start: int, stop: int) -> Record:
    """Return the rows `start:stop`, with the gaps that lie between or within them."""
    gaps = [(first - start, last - start) for first, last in record.gaps if last > start and first < stop]
    return replace(
        record,
        values=record.values[:, start:stop],
        times=None if record.times is None else record.times[start:stop],
        pen_down=None if record.pen_down is None else record.pen_down[start:stop],
        gaps=[(max(first, 0), min(last, stop - start)) for first, last in gaps],
    )


def find_exclusive_spans(runs: list[LabelRun]) -> list[list[tuple[int, int]]]:
    """Return for each non-empty run the (start, stop) of every interval that no other run covers."""
    if all(earlier.stop <= later.start for earlier, later in pairwise(runs)):
        return [[(run.start, run.stop)] for run in runs]
    edges = np.unique([run[:2] for run in runs])
    starts, stops = np.searchsorted(edges, [run[:2] for run in runs]).T
    # Where one run covers an interval, the sum of the covering runs' indices identifies it.
    run_counts, index_sums = (
        np.cumsum(np.bincount(starts, weights, len(edges)) - np.bincount(stops, weights, len(edges)))
        for weights in (None, np.arange(len(runs)))
    )
    spans: list[list[tuple[int, int]]] = [[] for _ in runs]
    for index in np.flatnonzero(run_counts == 1):
        spans[int(index_sums[index])].append((int(edges[index]), int(edges[index + 1])))
    return spans

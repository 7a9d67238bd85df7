"""Placement of events on the samples of a record, for annotations, trigger channels and event tables."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from synth.cohort.readers.base import LabelRun, Record
from synth.core.arrays import Array

_MAX_PULSE_SECONDS = 0.1  # a trigger that returns to 0 within this time is an instantaneous event
_MAX_INDEX = 2**62

type Indexer = Callable[[float], int]  # from an event's time to a sample index, which may be out of range


class Event(NamedTuple):
    start: float
    stop: float  # NaN if it lasts until the next event
    label: str | None
    task: str = ""
    row: int | None = None  # in its table


def find_constant_spans(*columns: Array) -> list[tuple[int, int]]:
    """Return the (start, stop) of each maximal span in which all `columns` are constant."""
    changes = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return list(pairwise([0, *(np.flatnonzero(changes) + 1).tolist(), len(columns[0])]))


def make_indexer(rate: float | None, times: Array | None = None, *, start: float = 0.0) -> Indexer:
    """Index by `times`, or else by `rate`. `start` is the time of the first sample on the events' clock."""
    if times is None:
        assert rate
        return lambda seconds: _round_index((seconds - start) * rate)
    ticks = np.fmax.accumulate(np.nan_to_num(times))
    mean_step = float(ticks[-1]) / max(len(ticks) - 1, 1)
    # Pauses inflate the mean step, and repeated timestamps make the median 0.
    step = min(float(np.median(np.diff(ticks, prepend=0))) or mean_step, mean_step)

    def to_index(seconds: float) -> int:
        overshoot = min(seconds - start, 0) + max(seconds - start - float(ticks[-1]) - mean_step, 0)
        index = int(np.searchsorted(ticks, seconds - start - step / 2))
        return index + _round_index(overshoot / (mean_step or 1))

    return to_index


def _round_index(position: float) -> int:
    return round(min(max(position, -_MAX_INDEX), _MAX_INDEX))


def place_events(record: Record, events: Sequence[Event], to_index: Indexer) -> list[LabelRun]:
    """Set `record.runs`, and return them in the order of `events`.

    An event without a stop lasts until the next one of nonzero duration.
    """
    starts, runs = np.unique([*(event.start for event in events if event.stop != event.start), np.inf]), []
    for start, stop, label, task, _ in events:
        end = stop if not np.isnan(stop) else float(starts[np.searchsorted(starts, start, "right")])
        stop_index = to_index(end) if end < np.inf else record.values.shape[1]
        runs.append(LabelRun(to_index(start), stop_index, label, task))
    record.runs = sorted(runs, key=lambda run: run.start)
    return runs


def decode_trigger(codes: Array, rate: float) -> list[Event]:
    """A nonzero code lasts while it is held or, if all codes are brief pulses, until the next code."""
    codes = np.rint(np.nan_to_num(codes)).astype(np.int64)
    spans = [(start, stop) for start, stop in find_constant_spans(codes) if codes[start]]
    is_pulsed = all(stop - start <= max(1, _MAX_PULSE_SECONDS * rate) for start, stop in spans)
    return [
        Event(start / rate, np.nan if is_pulsed else stop / rate, str(codes[start])) for start, stop in spans
    ]

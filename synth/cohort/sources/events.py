"""Events in a separate file, either a table or annotations such as a hypnogram, as label runs."""

import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from synth.cohort.readers.annotations import Event, Indexer, make_indexer, place_events
from synth.cohort.readers.base import LabelRun, Record, Source
from synth.cohort.readers.bids_layout import find_sidecars
from synth.cohort.readers.cells import MISSING_NAMES
from synth.cohort.readers.edf import read_edf_annotations
from synth.cohort.readers.flags import FlagReader, extract_gaps
from synth.cohort.readers.mne import read_mne_annotations
from synth.cohort.readers.names import find_name, require_name
from synth.cohort.readers.parsing.delimited import DelimitedTable, Dialect
from synth.cohort.readers.parsing.timestamps import SECONDS_PER_UNIT
from synth.cohort.readers.settings import Events
from synth.cohort.sources.files import SourceFile, normalise_file_name, resolve_events_path
from synth.cohort.types import strip_leading_zeros
from synth.errors import InputError, prefix_read_errors

ANNOTATION_SUFFIXES = (".edf", ".bdf", ".vmrk", ".fif", ".fif.gz")
_MAX_TIME = 1e20  # in any unit; a larger one could overflow
_TIME_FIELDS = ("start", "first", "stop", "last", "duration")
_KEY_FIELDS = ("file", "subject", "recording", "session")
_LABEL_ALIASES = ("trial_type", "event", "class", "stage", "activity")
_COLUMN_ALIASES = {"start": ("onset", "begin"), "stop": ("end", "offset"), "label": _LABEL_ALIASES}


class EventTable(NamedTuple):
    file_name: str
    events: Mapping[tuple[str, ...], list[Event]]  # by the values of `keys`
    keys: tuple[str, ...] = ()
    in_samples: bool = False  # otherwise the events are in seconds
    get_line_number: Callable[[int], int] | None = None
    start: float | None = None  # the time of the first sample on the events' clock; None for `Record.start`
    is_aligned: bool = False  # the format guarantees that its events count on that clock
    has_flags: bool = False  # events such as BAD_blink are gaps, not labels


class EventLoader:
    """Loads the events of a source's records. A table that several records share is parsed once."""

    def __init__(self, source: Source, accepts_label: Callable[[str], bool]) -> None:
        self._source, self._accepts_label = source, accepts_label
        self._settings = source.events or Events(file="")
        self._is_bids = source.reader == "bids" and self._settings.file.endswith("events.tsv")
        self._tables: dict[Path, EventTable] = {}
        self._lock = threading.Lock()
        # A file that all records share is checked here, so that its errors are reported once.
        if source.events and source.is_training and set(source.events.file).isdisjoint("{*"):
            if not (path := source.root_directory / source.events.file).is_file():
                raise InputError(f"{path} is missing. Restore it, or correct cohort.events.file.")
            if not path.name.lower().endswith(ANNOTATION_SUFFIXES):
                prefix_read_errors(path, partial(self._load_table, path, path))

    def load_runs(self, file: SourceFile, fields: Mapping[str, str], record: Record) -> list[LabelRun]:
        """Return the runs of `record`, and add to it the gaps that the events flag."""
        if not (path := resolve_events_path(file, self._source)).is_file() and self._is_bids:
            path = [path, *find_sidecars(file.path, "events", ".tsv")][-1]
        if not path.is_file():
            raise InputError(f"has no file of events: {path} is missing. Check cohort.events.file.")
        try:
            table = self._load_table(path, file.path)
        except InputError as error:
            raise InputError(f"its events, {path.name}: {error}") from None
        fields = dict(fields)
        for index, key in enumerate(table.keys):
            if key != "file" and key not in fields:  # acceptable only if the column is constant
                if len(values := {row_key[index] for row_key in table.events}) > 1:
                    raise InputError(f"{path.name} has events by {key}. Put {{{key}}} in cohort.files.")
                fields[key] = values.pop()
        candidates = ({**fields, "file": name} for name in file.aliases)
        row_keys = (tuple(normalise_key(values[key]) for key in table.keys) for values in candidates)
        events = next((table.events[row_key] for row_key in row_keys if row_key in table.events), [])
        self._place_events(events, table, record)
        return list(record.runs or ())

    def _load_table(self, path: Path, signal_path: Path) -> EventTable:
        if path.name.lower().endswith(ANNOTATION_SUFFIXES):
            read = read_edf_annotations if path.suffix.lower() in (".edf", ".bdf") else read_mne_annotations
            events, start, is_aligned = read(path, signal_path)
            return EventTable(path.name, {(): events}, start=start, is_aligned=is_aligned, has_flags=True)
        with self._lock:
            if path not in self._tables:
                self._tables[path] = _read_event_table(path, self._settings, is_bids=self._is_bids)
            return self._tables[path]

    def _place_events(self, events: list[Event], table: EventTable, record: Record) -> None:
        start = self._resolve_start(events, table, record)
        to_index: Indexer = make_indexer(1.0)
        if not table.in_samples:
            if not (rate := self._source.source_rate or record.rate) and record.times is None:
                raise InputError("has no known rate. Set cohort.source_rate or cohort.time.")
            to_index = make_indexer(rate, record.times, start=start)
        if table.has_flags:
            keep_bad = isinstance(reader := self._source.plugin, FlagReader) and reader.keep_bad
            events = extract_gaps(record, events, to_index, keep_bad=keep_bad)
        pairs = zip(events, place_events(record, events, to_index), strict=True)
        used = [
            (event, run) for event, run in pairs if event.label is None or self._accepts_label(event.label)
        ]
        if used and not self._source.epoch and all(event.start == event.stop for event, _ in used):
            record.exclusion = (
                "its events last no time; set cohort.epoch, as in [-0.2, 0.8], to cut around each"
            )
        length = record.values.shape[1]
        # Rounding can make `stop` one sample too large.
        outside = [
            (event, run)
            for event, run in used
            if not 0 <= run.start < length or (np.isfinite(event.stop) and run.stop > length + 1)
        ]
        if not outside or self._settings.outside == "cut":
            return
        # A recording that was cropped, or started separately, need not span all events.
        if table.is_aligned and start and any(run.start < length and run.stop > 0 for _, run in used):
            record.repairs = [*record.repairs, f"cut {len(outside)} event(s) at the ends of the recording"]
            return
        event, run = outside[0]
        location = f"{event.label} in {table.file_name}"
        if table.get_line_number and event.row is not None:
            location = f"line {table.get_line_number(event.row)} of {table.file_name}"
        raise InputError(
            f"{location} lies {'before the start' if run.start < 0 else 'past the end'} of the record: "
            f"it covers samples {run.start} to {max(run.start, run.stop)} of {length}. "
            "Check cohort.events.unit and the rate, or set cohort.events.outside=cut."
        )

    def _resolve_start(self, events: list[Event], table: EventTable, record: Record) -> float:
        """Return the time of the first sample of `record` on the clock of `events`."""
        start, origin = record.start if table.start is None else table.start, self._settings.origin
        if origin or table.is_aligned or table.in_samples or not (start and events):
            return start if origin == "clock" or (table.is_aligned and not origin) else 0.0
        last = max(record.values.shape[1] - 1, 1)
        duration = last / (record.rate or 1) if record.times is None else float(np.nanmax(record.times))
        step, edges = duration / last, np.array([event[:2] for event in events])
        edges = edges[np.isfinite(edges)]
        min_start, max_start = edges.max() - duration - 2 * step, edges.min() + step
        if abs(start) <= step or not min_start < start < max_start:
            return 0.0
        if min_start < 0 < max_start:
            raise InputError(
                f"its time starts at {start:g} s, so {table.file_name} could count from there "
                "or from 0. Set cohort.events.origin to clock or to first_sample, respectively."
            )
        return start


def normalise_key(value: str) -> str:
    return strip_leading_zeros(normalise_file_name(value))


def _read_event_table(path: Path, settings: Events, *, is_bids: bool) -> EventTable:
    dialect, expected_names = Dialect(sheet=settings.sheet), list(settings.fields.values())
    table = DelimitedTable(path, dialect, expected_names=expected_names, columns=settings.columns)
    names = table.layout.names
    indices: dict[str, int] = {field: require_name(name, names) for field, name in settings.fields.items()}
    fields = [*_TIME_FIELDS, "label", "task", *_KEY_FIELDS]
    # In BIDS, only `onset` and `duration` are times, and other columns describe the stimulus.
    if is_bids or (path.name.endswith("events.tsv") and {"onset", "duration"} <= set(names)):
        if "onset" in names and indices.keys().isdisjoint(("start", "first")):
            indices["start"] = names.index("onset")
        fields = [
            "duration",
            "label",
            "task",
            *(() if is_bids or path.name.startswith("sub-") else _KEY_FIELDS),
        ]
    for field in fields:
        for alias in (field, *_COLUMN_ALIASES.get(field, ())):
            if field not in indices and (index := find_name(alias, names)) is not None:
                indices[field] = index
    for alternatives in (("start", "first"), ("label", "task")):
        if indices.keys().isdisjoint(alternatives):
            raise InputError(
                f"has no column for each event's {alternatives[0]}. Name it in cohort.events.fields, "
                "or name all columns in cohort.events.columns."
            )
    # Only samples have a first and a last, and BIDS defines onsets in seconds.
    default_unit = "samples" if "first" in indices else "s" if path.name.endswith("events.tsv") else None
    if (unit := settings.unit or default_unit) is None:
        raise InputError("has times in an unknown unit. Set cohort.events.unit to s, ms or samples.")
    time_indices = {field: indices.pop(field) for field in _TIME_FIELDS if field in indices}
    columns = table.read(set(time_indices.values()), set(indices.values()))
    times = {field: columns.numbers[index].astype(np.float64) for field, index in time_indices.items()}
    starts = times["start" if "start" in times else "first"]
    stops = times.get("stop", starts + times.get("duration", np.nan))
    stops = times["last"] + 1 if "last" in times else stops
    stops = np.where(np.isfinite(stops), stops.clip(-_MAX_TIME, _MAX_TIME), stops)
    is_unknown = np.isnan(starts) & is_bids  # BIDS allows n/a as an onset
    if (is_invalid := (~(np.abs(starts) < _MAX_TIME) & ~is_unknown) | (stops < starts)).any():
        line_number = table.get_line_number(int(is_invalid.argmax()))
        raise InputError(f"has an event in line {line_number} with no start, or an earlier end. Correct it.")
    keys, events = tuple(key for key in _KEY_FIELDS if key in indices), defaultdict(list)
    edges = (np.column_stack([starts, stops]) - settings.first_sample) * SECONDS_PER_UNIT.get(unit, 1)
    for row in np.flatnonzero(~is_unknown).tolist():
        cells = {field: columns.texts[index].get_cell(row) for field, index in indices.items()}
        task = "" if cells.get("task", "").casefold() in MISSING_NAMES else cells["task"]
        event = Event(float(edges[row, 0]), float(edges[row, 1]), cells.get("label"), task, row)
        events[tuple(normalise_key(cells[key]) for key in keys)].append(event)
    return EventTable(
        path.name,
        events,
        keys,
        unit == "samples",
        table.get_line_number,
        is_aligned=is_bids,
        has_flags=is_bids,
    )

"""The reader for the Brain Imaging Data Structure: a format's reader, plus entities and sidecars."""

import csv
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from synth.cohort.readers.annotations import Event, make_indexer
from synth.cohort.readers.base import READERS, Reader, Record, Source
from synth.cohort.readers.bids_layout import find_sidecars, parse_entities, select_recordings
from synth.cohort.readers.cells import is_number, parse_number
from synth.cohort.readers.channels import check_stated_rate
from synth.cohort.readers.flags import (
    NON_SIGNAL_NOTE,
    FlagReader,
    extract_gaps,
    is_flag,
    remove_channels,
    select_signals,
)
from synth.cohort.readers.formats import get_bids_suffix, infer_reader
from synth.cohort.readers.names import normalise_name
from synth.cohort.readers.parsing.text import read_text
from synth.cohort.readers.parsing.timestamps import SECONDS_PER_UNIT
from synth.errors import InputError

_FIELD_NAMES = {"ses": "session", "task": "task", "run": "recording", "acq": "acquisition"}
_NON_SIGNAL_TYPES = ("trig", "latency", "sysclock")


class _Metadata(BaseModel):
    """The JSON sidecars of one recording. The other keys include a description of each column."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    rate: float | None = Field(None, alias="SamplingFrequency", gt=0, le=1e12)
    start: float = Field(0.0, alias="StartTime")  # of the first sample, on the clock of events.tsv
    columns: list[str] | None = Field(None, alias="Columns")

    def get_unit(self, column: str) -> str:
        description = (self.model_extra or {}).get(column)
        return str(description.get("Units") or "") if isinstance(description, dict) else ""


class BidsReader(FlagReader):
    """A directory with a `dataset_description.json`. Subjects, sessions, tasks and runs come from the file
    names, and rates from the sidecars.

    `label` names a column of `participants.tsv` or of the `events.tsv` files, which may be inherited, and
    `target` a column of `participants.tsv`. Only `onset` and `duration` are times. Events are shifted by
    `StartTime`, or follow a motion recording's `LATENCY` channel.
    """

    def read(self, path: Path, source: Source) -> Iterator[Record]:
        metadata, reader, rows = _read_metadata(path), self._build_reader(path), _read_table(path, "channels")
        check_stated_rate(rate := metadata.rate, source)
        keys = source.model_dump() | {"reader": reader.name, "options": {}, "where": {}, "covariates": []}
        source = type(source).from_mapping(keys)
        field_names = _FIELD_NAMES if source.is_training else _FIELD_NAMES | {"sub": "subject"}
        fields = {field_names[key]: value for key, value in parse_entities(path) if key in field_names}
        non_signals = {normalise_name(name) for name in _list_channels(rows, "type", *_NON_SIGNAL_TYPES)}
        is_table = reader.name == "table"
        for record in _read_samples(path, source, metadata, rows) if is_table else reader.read(path, source):
            if rate and record.rate and not np.isclose(rate, record.rate, rtol=1e-3):
                raise InputError(f"states {record.rate:g} Hz, but its sidecar {rate:g} Hz. Correct one.")
            record.rate, record.fields = record.rate or rate, {**fields, **record.fields}
            if not source.channels:
                omitted = [name for name in record.channels if normalise_name(name) in non_signals]
                remove_channels(record, omitted)
                record.repairs = [*record.repairs, *map(NON_SIGNAL_NOTE.format, omitted)]
            self.apply_bad_channels(record, _list_channels(rows, "status", "bad"), source)
            if not record.time_locked and (record.rate or source.source_rate or record.times is not None):
                to_index = make_indexer(record.rate or source.source_rate, record.times, start=record.start)
                extract_gaps(record, list(_iter_flags(path)), to_index, keep_bad=self.keep_bad)
            yield record

    def _build_reader(self, path: Path) -> Reader:
        reader = READERS.build_plugin(infer_reader(path.name) or "table")
        return (
            reader.model_copy(update={"keep_bad": self.keep_bad})
            if isinstance(reader, FlagReader)
            else reader
        )

    def list_bad_channels(self, path: Path, source: Source) -> list[str]:
        reader, names = (
            self._build_reader(path),
            _list_channels(_read_table(path, "channels"), "status", "bad"),
        )
        return names + (reader.list_bad_channels(path, source) if isinstance(reader, FlagReader) else [])

    def select_files(self, paths: Sequence[Path], source: Source) -> Sequence[Path]:
        if not source.is_training:  # no pattern has filtered the files of a directory
            paths = select_recordings(paths, source.files)
        return READERS.build_plugin("mne").select_files(paths, source)

    def sidecars(self, path: Path, source: Source) -> list[Path]:
        paths = self._build_reader(path).sidecars(path, source) + find_sidecars(
            path, get_bids_suffix(path), ".json"
        )
        return paths + find_sidecars(path, "channels", ".tsv") + find_sidecars(path, "events", ".tsv")


def _read_samples(
    path: Path, source: Source, metadata: _Metadata, rows: Sequence[Mapping[str, str]]
) -> Iterator[Record]:
    """Read a physio or motion table, which has no header and states no rate."""
    units = {row["name"]: row.get("units", "") for row in rows}
    columns = source.columns or metadata.columns or list(units)
    non_signals = _list_channels(rows, "type", *_NON_SIGNAL_TYPES)
    selection = select_signals(columns, source, non_signals=non_signals) if columns else None
    channels = selection.names if selection else source.channels or []
    clocks = [name for name in _list_channels(rows, "type", "latency") if name in columns][:1]
    source = source.model_copy(update={"columns": columns or None, "channels": channels + clocks or None})
    for record in source.plugin.read(path, source):
        record.start, rate = metadata.start, metadata.rate
        record.repairs = list(dict.fromkeys([*record.repairs, *(selection.repairs if selection else ())]))
        if clocks:
            latencies = record.values[-1] * SECONDS_PER_UNIT.get(units[clocks[0]], 1.0)
            record.values, record.channels = record.values[:-1], record.channels[:-1]
            if len(known := latencies[np.isfinite(latencies)]) and np.ptp(known):
                record.start, times = float(known[0]), latencies - known[0]
                if not rate or (np.abs(times * rate - np.arange(len(times))) > 0.5).any():
                    record.times = times
        record.units = [
            (metadata.get_unit(name) or units.get(name, "")).replace("n/a", "") for name in record.channels
        ]
        yield record


def _read_metadata(path: Path) -> _Metadata:
    keys: dict[str, Any] = {}
    for sidecar in find_sidecars(path, get_bids_suffix(path), ".json"):
        try:
            keys |= {**json.loads(sidecar.read_bytes())}
        except ValueError, TypeError, RecursionError:
            raise InputError(f"its sidecar {sidecar.name} is not a JSON object. Correct it.") from None
    try:
        return _Metadata.model_validate({key: keys[key] for key in keys if keys[key] not in ("n/a", None)})
    except ValidationError as error:
        detail = error.errors()[0]
        raise InputError(
            f"its sidecar has an invalid {detail['loc'][0]}: {detail['msg']}. Correct it."
        ) from None


def _read_table(path: Path, suffix: str) -> list[dict[str, str]]:
    """Return the rows of the channels.tsv or events.tsv that applies to `path`, if any."""
    paths = (
        []
        if (get_bids_suffix(path), suffix) == ("physio", "channels")
        else find_sidecars(path, suffix, ".tsv")
    )
    if not paths:
        return []
    try:
        cells = csv.reader(read_text(paths[-1]).strip().split("\n"), delimiter="\t")
        names, *lines = ([cell.strip() for cell in line] for line in cells)
    except (InputError, csv.Error) as error:
        raise InputError(f"its sidecar {paths[-1].name} cannot be read: {error}") from None
    rows = [dict(zip(names, line, strict=False)) for line in lines if line]
    if suffix == "channels" and not all("name" in row for row in rows):
        raise InputError(f"its sidecar {paths[-1].name} has no tab-separated column called name. Add it.")
    return rows


def _list_channels(rows: Sequence[Mapping[str, str]], column: str, *values: str) -> list[str]:
    return [row["name"] for row in rows if row.get(column, "").lower() in values]


def _iter_flags(path: Path) -> Iterator[Event]:
    """Yield the pauses and bad spans of events.tsv, which apply whatever the labels are."""
    for row in _read_table(path, "events"):
        for text in filter(is_flag, (row.get("trial_type", ""), row.get("value", ""))):
            cells = row.get("onset", ""), row.get("duration", "")
            onset, duration = (parse_number(cell) if is_number(cell) else np.nan for cell in cells)
            if np.isfinite(onset):
                yield Event(onset, onset + duration, text)

"""The readers for tables with one row per point in time: generic tables, .svc files and RR intervals."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from synth.cohort.readers import screening
from synth.cohort.readers.annotations import find_constant_spans
from synth.cohort.readers.base import LabelRun, Reader, Record, Source
from synth.cohort.readers.cells import Columns, TextColumn
from synth.cohort.readers.names import match_names, normalise_name, require_name
from synth.cohort.readers.parsing import timestamps
from synth.cohort.readers.parsing.delimited import Dialect
from synth.cohort.readers.parsing.timestamps import parse_time_unit
from synth.cohort.readers.parsing.workbook import open_workbook
from synth.cohort.readers.rows import RowIndex, SourceTable
from synth.core.arrays import Array
from synth.errors import InputError


class TableReader(Reader, Dialect):
    """One recording per file, or many in one long table.

    These variants are detected, and give the same result as a clean file:

    - Commas, semicolons, tabs, bars or spaces between columns; quotes; decimal commas; a trailing `;`.
    - UTF-8, UTF-16 or Windows-1252; column names with another case, spaces or underscores.
    - Blank rows, `#` comments, up to 200 title lines, and text or a row of means below the data.
    - Up to 20 rows of units, rates or descriptions below the header. Only rates and known units are used.
    - A rate in a title, such as `Sample Rate,256 hertz` or `4 msec/sample`, if there is no clock.
    - Clock times such as `10:25:02:500` or `17/05/2024 2:03:59 pm`, also past midnight. Of two valid
      orders of day and month, the one that spans fewer days is used.
    - A time unit in the column's name, such as `epochNs`, `milliSec` or `time_days`.
    - Merged cells in Excel, and a table on a later sheet.
    - One row per channel and no header: a single row of at least 16 values, or rows of at least 500
      values and ten times the row count.

    A gzipped table or a workbook may decompress to 1 GiB, and a sheet may span 50 million cells.
    """

    checks_sensors: ClassVar[bool] = True

    def read(self, path: Path, source: Source) -> Iterator[Record]:
        if "{" not in str(self.sheet):
            yield from self._iter_records(SourceTable(path, self, source), source)
            return
        for sheet, fields in match_names(str(self.sheet), open_workbook(path).sheet_names, "sheet"):
            for record in self.model_copy(update={"sheet": sheet}).read(path, source):
                name = f"{sheet}:{record.name}".removesuffix(":")
                yield replace(record, name=name, fields={**fields, **record.fields})

    def _iter_records(self, table: SourceTable, source: Source) -> Iterator[Record]:
        layout = table.layout
        optional = set() if source.channels else set(table.selection.names).difference(source.discrete)
        table.exclude_channels(screening.find_roles_by_name(table, optional))
        sensor_columns = screening.find_sensor_columns(table) if self.checks_sensors else []
        time_columns = _find_time_columns(table, source.time) if source.time else []
        pen_columns = [require_name(source.pen, layout.names)] if source.pen else []
        table.table.keeps_empty_rows = not (time_columns or table.fields or table.filters)
        clock_columns = time_columns if any(map(layout.is_clock_text, time_columns)) else []
        numeric_columns = table.selection.indices + pen_columns + ([] if clock_columns else time_columns)
        columns, mask = table.read(numbers=numeric_columns, texts=clock_columns + sensor_columns)
        times, start, unit = self._convert_times(table, columns, time_columns, source)
        if (rate := layout.rate) and source.source_rate not in (None, rate):
            lines = " and ".join(map(str, layout.repairs))
            raise InputError(
                f"seems to state {rate:g} Hz, not {source.source_rate:g}, above its samples (line {lines}). "
                "Correct cohort.source_rate, or list the lines that are not samples in cohort.options.skip."
            )

        texts = {field: columns.texts[column] for field, column in table.fields.items()}
        run_fields = {"label", "task"} & source.column_fields.keys() & texts.keys()
        run_columns = {field: texts.pop(field) for field in run_fields}
        groups = list(_group_rows(table, columns, mask))
        recordings = [_apply_mask(group, mask) for _, group in groups]
        if optional:
            table.exclude_channels(screening.find_roles_by_values(table, columns, optional, recordings))
        channel_columns, channels, repairs = table.selection
        sensor_columns += columns.numbers.keys() & set(table.unassigned_columns).difference(channel_columns)
        if not (rate or time_columns or source.source_rate or "time" in table.roles.values()):
            rate = layout.title_rate  # a clock could reveal gaps, so it must be declared instead
        block_starts = table.table.find_block_starts() if times is None else ()
        for (name, group), rows in zip(groups, recordings, strict=True):
            values = np.array([columns.numbers[column][rows] for column in channel_columns], np.float64)
            for column in sensor_columns:
                screening.check_single_sensor(table, columns, column, rows, values)
            pauses = block_starts if isinstance(rows, slice) else np.searchsorted(rows, block_starts)
            first_row = 0 if isinstance(rows, slice) or not len(rows) else int(rows[0])
            if source.is_training and source.target and len(np.unique(texts["target"].codes[rows])) > 1:
                raise InputError(
                    f"column {source.target} varies within the recording that starts in line "
                    f"{table.table.get_line_number(first_row)}. cohort.target needs one value per recording: "
                    "fill in every row, or separate the recordings with cohort.subject or cohort.recording."
                )
            has_runs = run_columns and source.reads_events and values.size
            yield Record(
                values,
                channels,
                list(map(layout.get_unit, channel_columns)),
                rate,
                times=None if times is None else times[rows],
                pen_down=columns.numbers[pen_columns[0]][rows] != 0 if pen_columns else None,
                name=name,
                fields={field: column.get_cell(first_row) for field, column in texts.items()},
                runs=_find_runs(run_columns, group, mask) if has_runs else None,
                repairs=[*repairs, *columns.repairs],
                available_channels=table.unassigned_names,
                start=start,
                gaps=[(index, index) for index in map(int, pauses) if 0 < index < values.shape[1]],
                unit_assumed=unit is None,
            )

    def _convert_times(
        self, table: SourceTable, columns: Columns, indices: list[int], source: Source
    ) -> tuple[Array | None, float, str | None]:
        """Return the elapsed seconds of the time columns `indices`, their origin, and their unit if known."""
        if not indices:
            return None, 0.0, "s"
        if indices[0] not in columns.numbers:
            return (
                timestamps.parse_clock_times(columns.texts[indices[0]], table.table.get_line_number),
                0.0,
                "s",
            )
        ticks, *others = (columns.numbers[column] for column in indices)
        if not all(np.array_equal(ticks, other, equal_nan=True) for other in others):
            raise InputError("has channels with different time columns. Restrict cohort.channels.")
        unit = parse_time_unit(table.layout.get_unit(indices[0])) or source.time_unit
        unit = unit or parse_time_unit(str(source.time)) or self._infer_time_unit(ticks)
        return *timestamps.convert_to_seconds(ticks, unit), unit

    def _infer_time_unit(self, ticks: Array) -> str | None:
        return None


def _apply_mask(group: RowIndex, mask: Array | None) -> RowIndex:
    if mask is None:
        return group
    return np.flatnonzero(mask) if isinstance(group, slice) else group[mask[group]]


def _find_time_columns(table: SourceTable, name: str) -> list[int]:
    """Some devices write a separate time column before each channel."""
    names = table.layout.names
    matches = [column for column, other in enumerate(names) if normalise_name(other) == normalise_name(name)]
    if len(matches) < 2 or names.count(name) == 1:
        return [require_name(name, names)]
    return sorted({matches[max(bisect_left(matches, column) - 1, 0)] for column in table.selection.indices})


def _group_rows(table: SourceTable, columns: Columns, mask: Array | None) -> Iterator[tuple[str, RowIndex]]:
    """Yield the name and the rows of each recording. Each value of a `where` list gives a separate one."""
    if not (keys := table.key_columns):
        yield "", slice(None)
        return
    texts, numbers = columns.texts, columns.numbers
    codes = np.array([texts[key].codes if key in texts else numbers[key] for key in keys])
    order = np.lexsort(codes[::-1])
    groups = [order[start:stop] for start, stop in find_constant_spans(*codes[:, order])]
    # If no row is selected, one empty record is kept, so that the file's exclusion is noted.
    for group in [group for group in groups if mask is None or mask[group].any()] or groups[:1]:
        row = group[0]
        cells = (texts[key].get_cell(row) if key in texts else f"{numbers[key][row]:g}" for key in keys)
        yield ":".join(cells), group


def _find_runs(columns: Mapping[str, TextColumn], group: RowIndex, mask: Array | None) -> list[LabelRun]:
    """Split `group` where the label or task changes. `mask` applies last, so repetitions never merge."""
    codes, runs = {field: column.codes[group] for field, column in columns.items()}, []
    offsets = None if mask is None else np.cumulative_sum(mask[group], include_initial=True)
    for start, stop in find_constant_spans(*codes.values()):
        cells = {field: columns[field].names[codes[field][start]] for field in columns}
        if offsets is not None:
            start, stop = int(offsets[start]), int(offsets[stop])
        if start < stop:
            runs.append(LabelRun(start, stop, cells.get("label"), cells.get("task", "")))
    return runs


class SvcReader(TableReader):
    """A tablet's .svc file: a row count, then seven columns."""

    checks_sensors: ClassVar[bool] = False
    COLUMNS: ClassVar = ["x", "y", "time", "pen", "azimuth", "altitude", "pressure"]

    def read(self, path: Path, source: Source) -> Iterator[Record]:
        defaults = {"columns": self.COLUMNS, "channels": ["x", "y"], "pen": "pen"}
        defaults |= {} if source.source_rate else {"time": "time"}
        source = source.model_copy(update={key: getattr(source, key) or defaults[key] for key in defaults})
        table = SourceTable(path, self, source)
        expected = table.table.text.lstrip().partition("\n")[0].strip()
        for record in self._iter_records(table, source):
            if expected.isdigit() and int(expected) != (count := record.values.shape[1]) and not source.where:
                if count < int(expected) - 1:
                    raise InputError(f"is cut off after {count} of its {expected} rows. Restore it.")
                repair = f"read all {count} rows, though line 1 announces {expected}"
                record.repairs = [*record.repairs, repair]
            yield record

    def _infer_time_unit(self, ticks: Array) -> str | None:
        """Tablets sample at 50 to 1,000 Hz, so the step size determines the unit."""
        return "ms" if timestamps.compute_median_step(ticks) > 0.5 else "s"


class IntervalReader(TableReader):
    """The intervals between heartbeats. Each gets the time of the beat that ends it."""

    checks_sensors: ClassVar[bool] = False  # types of beats can alternate
    default_rate: ClassVar[float | None] = 4.0
    ignores: ClassVar[frozenset[str]] = frozenset({"source_rate"})

    def read(self, path: Path, source: Source) -> Iterator[Record]:
        for record in super().read(path, source):
            stated_unit, *other_units = record.units or [""]
            if (unit := parse_time_unit(stated_unit) or source.time_unit) is None:
                raise InputError("has intervals in an unknown unit. Set cohort.time_unit to s or ms.")
            if len(record.channels) > 1 and not source.channels:
                raise InputError("has several columns. Name that of the intervals in cohort.channels.")
            seconds = record.values[0] * timestamps.SECONDS_PER_UNIT[unit]
            is_valid = np.isfinite(seconds) & (seconds > 0)
            median = float(np.median(seconds[is_valid])) if is_valid.any() else 1.0
            if not 0.05 <= median <= 10:
                raise InputError(f"has a median interval of {median:g} s. Check cohort.time_unit.")
            record.values[0, ~is_valid] = np.nan
            times = np.cumsum(np.where(is_valid, seconds, median)) if record.times is None else record.times
            yield replace(record, times=times, units=[unit, *other_units], uneven=True, unit_assumed=False)

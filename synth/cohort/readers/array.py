"""The readers for arrays in .npy, .npz, .mat and HDF5 files, and for raw binary."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field, NonNegativeInt, field_validator

from synth.cohort.readers.annotations import find_constant_spans
from synth.cohort.readers.base import TIME_KEYS, LabelRun, Reader, Record, Source
from synth.cohort.readers.cells import TextColumn, is_missing, is_number, parse_number
from synth.cohort.readers.channels import check_stated_rate, find_channel, select_channels, strip_padding
from synth.cohort.readers.flags import select_signals
from synth.cohort.readers.names import fill_template, make_numbered_names, match_names, require_name
from synth.cohort.readers.parsing.timestamps import convert_to_seconds, parse_clock_times, parse_time_unit
from synth.cohort.readers.parsing.variables import encode_cells, list_signal_variables, read_variables
from synth.cohort.readers.settings import IDENTITY_FIELDS
from synth.core.arrays import Array
from synth.errors import InputError

type Axis = Literal["recording", "channel", "time"]
type Variables = Mapping[str, Array]
_AXES: list[Axis] = ["recording", "channel", "time"]
_CHECK_AXES = "Check cohort.options.axes."


class ArrayReader(Reader):
    """`cohort.time`, `subject`, `label`, `target` and `recording` name further variables of the file.

    A variable with one value per sample acts as a column of a long table, also for `task` and `session`.
    `channels` may name variables, and a matrix `acc` gives the channels `acc_1`, `acc_2` and so on.

    A MAT 7.3 file may nest variables 64 deep. An HDF5 dataset over 256 MiB is refused if it is more than
    10,000 times its stored size.
    """

    variable: str | None = None  # the signals; a pattern such as "tasks.{task}" gives one record per match
    rate: str | None = None  # the variable that contains the sampling rate
    axes: list[Axis] | None = None  # the order of the axes `recording`, `channel` and `time`

    ignores: ClassVar[frozenset[str]] = frozenset({"pen", "pen_up"})

    def read(self, path: Path, source: Source) -> Iterator[Record]:
        variables, pattern = self._read_variables(path), _normalise_path(self.variable)
        if "{" not in pattern:
            yield from self._iter_records(variables, pattern, source)
            return
        reserved = {_normalise_path(name) for name in (source.time, source.label, source.target)}
        signals = [name for name in list_signal_variables(variables) if name not in reserved]
        for variable, fields in match_names(pattern, signals, "variable"):
            time = source.time and fill_template(source.time, fields)  # as in "tasks.{task}.t"
            for record in self._iter_records(variables, variable, source.model_copy(update={"time": time})):
                name = ":".join(filter(None, [*fields.values(), record.name]))
                yield replace(record, name=name, fields={**fields, **record.fields})

    def _read_variables(self, path: Path) -> Variables:
        return read_variables(path)

    def _iter_records(self, variables: Variables, variable: str, source: Source) -> Iterator[Record]:
        rate = float(variables[_resolve_variable(self.rate, variables)].item()) if self.rate else None
        check_stated_rate(rate, source)
        field_variables = _find_field_variables(variables, source)
        field_values = {field: variables[name] for field, name in field_variables.items()}
        variables = {name: variables[name] for name in variables if name not in field_variables.values()}
        unit, times, start = source.time_unit or parse_time_unit(source.time or ""), None, 0.0
        if "time" in field_values:
            times, start, unit = _convert_times(field_values.pop("time").ravel(), unit)
        paths = {name: _normalise_path(name) for name in source.channels or () if "/" in name}
        by_path = {path: variables[name] for path, name in paths.items() if name in variables}
        matches = [find_channel(name, [*variables, *by_path], source) for name in source.channels or ()]
        if not variable and matches and all(matches):
            signals, names, repairs = self._stack_variables({**variables, **by_path}, source)
            indices, channels = list(range(len(names))), names
        else:
            signals, names = self._extract_signals(variables, variable, source)
            indices, channels, repairs = select_signals(names, source)
        record_count, _, sample_count = signals.shape
        if times is not None and len(times) != sample_count:
            raise InputError(f"has {len(times)} timestamps for {sample_count} samples. {_CHECK_AXES}")
        texts = {field: encode_cells(values) for field, values in field_values.items()}
        lengths = (1, record_count if record_count > 1 else sample_count)
        for field, column in texts.items():
            if (count := len(column.codes)) not in lengths:
                raise InputError(f"has {count} {field} values for {record_count} records. {_CHECK_AXES}")
        record = Record(signals, channels, rate=rate, start=start, repairs=repairs)
        record.available_channels, record.unit_assumed = names, times is not None and unit is None
        per_sample = {field: column for field, column in texts.items() if len(column.codes) > record_count}
        for index, signal in enumerate(signals):
            values = strip_padding(signal[indices]) if record_count > 1 else signal[indices]
            values = values if values.dtype.kind == "f" and values.itemsize > 2 else values.astype(np.float64)
            fields = {field: column.get_cell(index % len(column.codes)) for field, column in texts.items()}
            name = str(index + 1) if record_count > 1 else ""
            record_times = None if times is None else times[: values.shape[1]]
            record = replace(record, values=values, times=record_times, name=name, fields=fields)
            yield from _split_record(record, per_sample, source) if per_sample else [record]

    def _stack_variables(self, variables: Variables, source: Source) -> tuple[Array, list[str], list[str]]:
        """Return the signals, names and repairs of channels stored as separate vectors or matrices."""
        keys, rows, names = list(variables), [], []
        selection = select_channels(keys, source)
        for name, index in zip(selection.names, selection.indices, strict=True):
            matrix = np.atleast_2d(variables[keys[index]].squeeze())
            if matrix.ndim > 2 or matrix.dtype.kind not in "biuf":
                raise InputError(f"variable {name} is not a numeric vector or matrix. Check cohort.channels.")
            is_time_first = self.axes[0] == "time" if self.axes else len(matrix) > matrix.shape[1]
            matrix = matrix.T if is_time_first and len(matrix) > 1 else matrix
            rows += list(matrix)
            names += [name] if len(matrix) == 1 else [f"{name}_{axis + 1}" for axis in range(len(matrix))]
        if len(lengths := sorted(set(map(len, rows)))) > 1:
            raise InputError(f"has channels of different lengths, {lengths}. Narrow cohort.channels.")
        return np.array([rows], np.float64), names, selection.repairs

    def _extract_signals(self, variables: Variables, name: str, source: Source) -> tuple[Array, list[str]]:
        """Return (recording, channel, time) values and the channel names."""
        candidates = [_resolve_variable(name, variables)] if name else list_signal_variables(variables)
        if not candidates:
            raise InputError("contains no numeric array. Check cohort.files.")
        if len(candidates) > 1:
            raise InputError(f"contains {', '.join(variables)}. Name the signals as cohort.options.variable.")
        array = variables[candidates[0]]
        if array.dtype.kind not in "iuf":
            raise InputError(f"contains {array.dtype}, not real numbers. Check cohort.options.variable.")
        # An array has no names to select from, so non-numeric `channels` name all of its channels.
        has_channel_names = source.channels and not all(map(str.isdigit, source.channels))
        columns = source.columns or (source.channels if has_channel_names else None)
        axes = self.axes or self._infer_axes(array.shape, columns)
        if len(axes) != array.ndim or len(set(axes)) != len(axes) or "time" not in axes:
            raise InputError(f"has the shape {array.shape}. Name each axis once in cohort.options.axes.")
        axes = [axis for axis in _AXES if axis not in axes] + axes
        signals = np.array(array, copy=None, ndmin=3).transpose([axes.index(axis) for axis in _AXES])
        names = columns or make_numbered_names(signals.shape[1])
        if len(names) != (channel_count := signals.shape[1]):
            raise InputError(
                f"has {channel_count} channels for {len(names)} names. "
                "Check cohort.columns, cohort.channels and cohort.options.axes."
            )
        return signals, names

    def _infer_axes(self, shape: tuple[int, ...], columns: Sequence[str] | None) -> list[Axis]:
        axes = _AXES[-len(shape) :]
        time_first_axes: list[Axis] = [*axes[:-2], "time", "channel"]
        if len(shape) > 1 and shape[-1] == (len(columns) if columns else 1) != shape[-2]:
            return time_first_axes
        if len(shape) > 1 and not columns and shape[-2] > shape[-1]:
            raise InputError(
                f"has the shape {shape}, so more channels than samples. If time comes first, set "
                f"cohort.options.axes=[{','.join(time_first_axes)}]."
            )
        return axes


def _normalise_path(name: str | None) -> str:
    """Convert an HDF5 path such as "/EEG/data" to a dotted variable name."""
    return (name or "").strip("/").replace("/", ".")


def _resolve_variable(name: str, variables: Variables) -> str:
    keys = list(variables)
    return keys[require_name(_normalise_path(name), keys, "variable")]


def _find_field_variables(variables: Variables, source: Source) -> dict[str, str]:
    """Map `time` and the fields that this file supplies to their variable names."""
    names = source.column_fields | ({"time": source.time} if source.time else {})
    if not source.is_training:
        required = ("time", "task", "label") if source.epoch else ("time", "task")
        names = {field: name for field, name in names.items() if field in required}
    for field in (*source.covariates, *source.where):
        with suppress(InputError):  # it may come from the path or a manifest instead
            names[field] = _resolve_variable(field, variables)
    return {field: _resolve_variable(name, variables) for field, name in names.items()}


def _convert_times(values: Array, unit: str | None) -> tuple[Array, float, str | None]:
    """Return the elapsed seconds, their origin, and the unit of `values` if it is known."""
    if values.dtype.kind == "M":
        return (values - values[0]) / np.timedelta64(1, "s"), 0.0, "s"
    if values.dtype.kind in "OSU":
        column = encode_cells(values)
        if not all(is_number(cell) or is_missing(cell) for cell in column.names):
            return parse_clock_times(column, lambda row: row + 1), 0.0, "s"
        values = np.array([parse_number(cell) if is_number(cell) else np.nan for cell in column.names])[
            column.codes
        ]
    return *convert_to_seconds(values, unit), unit


def _split_record(record: Record, columns: Mapping[str, TextColumn], source: Source) -> Iterator[Record]:
    """Apply fields that have one value per sample, like the columns of a long table."""
    run_fields = [field for field in ("label", "task") if field in columns]
    keys = [
        field for field in columns if field in (*IDENTITY_FIELDS, *source.where) and field not in run_fields
    ]
    groups = defaultdict(list)
    codes = [columns[key].codes for key in keys]
    for start, stop in find_constant_spans(*codes) if keys else [(0, record.values.shape[1])]:
        groups[tuple(columns[key].get_cell(start) for key in keys)].append(np.arange(start, stop))
    for cells, spans in groups.items():
        rows = np.concatenate(spans)
        fields = {field: cell for field, cell in record.fields.items() if field not in columns}
        for field in columns.keys() - run_fields:
            if np.ptp(columns[field].codes[rows]):
                raise InputError(
                    f"its {field} varies within a recording. Separate them with cohort.recording."
                )
            fields[field] = columns[field].get_cell(rows[0])
        runs, joins = [], np.cumsum([len(span) for span in spans[:-1]], dtype=int).tolist()
        # `rows` minus the position is constant within each span, so no run crosses a join.
        run_codes = [columns[field].codes[rows] for field in run_fields]
        for start, stop in find_constant_spans(rows - np.arange(len(rows)), *run_codes):
            texts = {field: columns[field].get_cell(rows[start]) for field in run_fields}
            runs.append(LabelRun(start, stop, texts.get("label"), texts.get("task", "")))
        selection = rows if len(groups) > 1 else slice(None)
        part = replace(
            record, values=record.values[:, selection], fields=fields, runs=runs if run_fields else None
        )
        part.name, part.gaps = ":".join(cells) if len(groups) > 1 else "", [(join, join) for join in joins]
        part.times = None if record.times is None else record.times[selection]
        yield part


class BinaryReader(ArrayReader):
    """Raw numbers, such as `dtype: "<i2"` and `shape: [-1, 3]` for three interleaved channels."""

    dtype: str  # a numpy type string, such as `"<i2"`
    shape: list[int] = Field(min_length=1, max_length=3)  # a length of -1 is inferred from the file size
    offset: NonNegativeInt = 0  # the header size in bytes
    scale: float = 1.0  # the factor applied to every value

    ignores: ClassVar[frozenset[str]] = TIME_KEYS | set(IDENTITY_FIELDS)

    @field_validator("dtype")
    @classmethod
    def _check_dtype(cls, dtype: str) -> str:
        with suppress(TypeError):
            if np.dtype(dtype).kind in "iuf":
                return dtype
        raise ValueError(f"{dtype} is not a numeric type. Use one such as int16, float32 or >i4.")

    @field_validator("shape")
    @classmethod
    def _check_shape(cls, shape: list[int]) -> list[int]:
        if [length for length in shape if length < 1] not in ([], [-1]):
            raise ValueError(f"lengths must be positive, except that one may be -1; got {shape}.")
        return shape

    def _read_variables(self, path: Path) -> Variables:
        size = path.stat().st_size - self.offset
        block_size = abs(prod(self.shape)) * np.dtype(self.dtype).itemsize
        if size <= 0 or size % block_size or (size != block_size and -1 not in self.shape):
            raise InputError(
                f"has {max(size, 0)} bytes, which do not make {self.dtype} values of the shape {self.shape}. "
                "It is cut off, or cohort.options.dtype, shape or offset is wrong."
            )
        return {"array": np.fromfile(path, self.dtype, offset=self.offset).reshape(self.shape) * self.scale}

    def _infer_axes(self, shape: tuple[int, ...], columns: Sequence[str] | None) -> list[Axis]:
        if len(shape) == 2 and -1 in self.shape:
            return ["time", "channel"] if self.shape[0] == -1 else ["channel", "time"]
        return super()._infer_axes(shape, columns)

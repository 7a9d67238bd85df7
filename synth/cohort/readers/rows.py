"""A table with the column roles and the row filter that a source declares."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from synth.cohort.readers.base import Source
from synth.cohort.readers.cells import MISSING_NAMES, Columns, is_number, matches_filter
from synth.cohort.readers.channels import ChannelSelection, select_channels
from synth.cohort.readers.names import find_name, normalise_name, require_name
from synth.cohort.readers.parsing.delimited import DelimitedTable, Dialect
from synth.cohort.readers.parsing.layout import count_cells
from synth.cohort.readers.parsing.parquet import ParquetTable
from synth.cohort.readers.roles import Role, describe_exclusion
from synth.core.arrays import Array
from synth.errors import InputError

type RowIndex = Array | slice
type Table = DelimitedTable | ParquetTable


def open_table(path: Path, dialect: Dialect, columns: list[str] | None = None, **options: Any) -> Table:
    """Open a table by its extension. `dialect` and `options` apply to a `DelimitedTable`."""
    if path.suffix.lower() == ".parquet":
        return ParquetTable(path, columns)
    return DelimitedTable(path, dialect, columns=columns, **options)


def is_unnamed(name: str) -> bool:
    """Whether a column is an index that pandas saved, possibly more than once."""
    return re.fullmatch(r"(unnamed:\d+)?", normalise_name(name)) is not None


class SourceTable:
    """Assigns each column to a field, a filter or a channel, unless `ignore` lists it."""

    def __init__(self, path: Path, dialect: Dialect, source: Source, *, ignore: Sequence[str] = ()) -> None:
        reserved = [name for name in (source.time, source.pen) if name]
        expected = [name for name in source.channels or () if name not in source.fallback] + reserved
        if source.is_training:
            expected += [*source.where, *source.column_fields.values()]
        options = {"is_signal": source.plugin.kind == "signals", "rate": source.source_rate}
        self.table = open_table(path, dialect, source.columns, expected_names=expected, **options)
        self.layout, names = self.table.layout, self.table.layout.names
        outcome_column = None if source.is_training else source.label or source.target
        if outcome_column in names and count_cells(self.layout.sample_row) < len(names):
            names = self.layout.names = [
                name for name in names if name != outcome_column
            ]  # new files may omit it
        if names[0] == "1" and not all(name.isdigit() for name in expected) and not source.columns:
            raise InputError("has no header. Name its columns, in order, in cohort.columns.")

        find_column = require_name if source.is_training else find_name
        fields = {field: find_column(name, names) for field, name in source.column_fields.items()}
        fields |= {name: find_name(name, names) for name in source.covariates}
        self.fields = {field: column for field, column in fields.items() if column is not None}
        keys = [field for field in ("subject", "site", "session", "recording") if getattr(source, field)]
        self.key_columns = [self.fields[field] for field in keys if field in self.fields]
        filters = {find_column(name, names): values for name, values in source.where.items()}
        self.filters = {column: values for column, values in filters.items() if column is not None}
        list_filters = [column for column, values in self.filters.items() if len(values) > 1]
        self.key_columns += [column for column in list_filters if column not in self.fields.values()]
        for name in ignore if source.is_training else ():
            require_name(name, names)
        assigned = {*self.fields.values(), *self.filters}
        ignored = set(map(normalise_name, (*reserved, *ignore)))
        assigned |= {i for i, name in enumerate(names) if is_unnamed(name) or normalise_name(name) in ignored}
        self.unassigned_columns = [column for column in range(len(names)) if column not in assigned]
        self.unassigned_names = [names[column] for column in self.unassigned_columns]
        if not self.unassigned_names and not source.channels:
            raise InputError("has no column without another role. Name the inputs in cohort.channels.")
        self.roles: dict[str, Role] = {}  # of the excluded columns
        self.selection = select_channels(names, source, default=self.unassigned_names)

    def exclude_channels(self, roles: Mapping[str, Role]) -> None:
        """Remove the columns with `roles` from the selection, unless none would remain."""
        indices, names, repairs = self.selection
        if kept := [position for position, name in enumerate(names) if name not in roles]:
            self.roles |= roles
            notes = [describe_exclusion(name, role) for name, role in roles.items()]
            self.selection = ChannelSelection(
                [indices[i] for i in kept], [names[i] for i in kept], repairs + notes
            )

    def read(self, *, numbers: Collection[int], texts: Collection[int]) -> tuple[Columns, Array | None]:
        """Return the columns, and the mask of rows that `cohort.where` keeps (None for all rows)."""
        texts = {*texts, *self.fields.values()}
        for column, values in self.filters.items():
            if not is_number(self.layout.get_sample_cell(column)) or str in map(type, values):
                texts.add(column)
        columns, mask = self.table.read({*numbers, *(self.filters.keys() - texts)}, texts), None
        for column, values in self.filters.items():
            if column in texts:
                codes, names = columns.texts[column]
                matches = np.array([matches_filter(name, values) for name in names])[codes]
            else:
                matches = np.logical_or.reduce([columns.numbers[column] == value for value in values])
            mask = matches if mask is None else mask & matches
        for field in {"subject", "recording"} & self.fields.keys():
            codes, names = columns.texts[self.fields[field]]
            is_missing = np.array([name.casefold() in MISSING_NAMES for name in names])[codes]
            if len(rows := np.flatnonzero(is_missing if mask is None else is_missing & mask)):
                line_number = self.table.get_line_number(rows[0])
                raise InputError(f"line {line_number} names no {field}. Fill in the cell on every row.")
        return columns, mask

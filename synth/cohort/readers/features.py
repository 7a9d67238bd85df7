"""The reader for feature tables, in which each row is one case."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from synth.cohort.readers.base import TIME_KEYS, Reader, Record, Source
from synth.cohort.readers.cells import (
    MISSING_VALUES,
    Columns,
    TextColumn,
    is_missing,
    is_number,
    parse_number,
)
from synth.cohort.readers.names import require_name
from synth.cohort.readers.parsing.delimited import Dialect
from synth.cohort.readers.roles import find_non_signals, infer_role_from_name
from synth.cohort.readers.rows import SourceTable
from synth.core.arrays import Array
from synth.errors import InputError

_SIGNAL_KEYS = TIME_KEYS | {"source_rate", "gaps", "max_gap", "events", "epoch", "join"}


class FeatureReader(Reader, Dialect):
    """A table with one row per case. Ids, counters and copies of the label need `channels` to be features.

    A column is not dropped for having a trigger's or label's name, nor `time` unless it has a clock's values.
    """

    kind: ClassVar[Literal["signals", "rows"]] = "rows"
    ignores: ClassVar[frozenset[str]] = _SIGNAL_KEYS

    ignore: list[str] = Field(default_factory=list)  # columns that are not features
    # The values of a text column, coded 0, 1, ... They are declared so that no code depends on other rows.
    categories: dict[str, list[str]] = Field(default_factory=dict)

    def discrete(self) -> list[str]:
        return list(self.categories)

    def read(self, path: Path, source: Source) -> Iterator[Record]:
        table = SourceTable(path, self, source, ignore=self.ignore)
        names, indices = table.layout.names, table.selection.indices
        categorical = {require_name(name, names): name for name in self.categories}
        optional = [] if source.channels else [column for column in indices if column not in categorical]
        roles = {i: role for i in optional if (role := infer_role_from_name(names[i], is_signal=False))}
        id_columns = [column for column in roles if roles[column] == "id"]
        numeric = [column for column in indices if column not in categorical and column not in roles]
        for column in numeric:
            cell = table.layout.get_sample_cell(column)
            if cell[:1].isalpha() and not is_number(cell) and not is_missing(cell):
                raise InputError(
                    f"column {names[column]} holds text, such as {cell[:40]!r}. Name it as cohort.label or "
                    "cohort.subject, or list it in cohort.options.ignore or cohort.options.categories."
                )
        columns, mask = table.read(numbers=numeric, texts=[*categorical, *id_columns])
        for column in () if "subject" in table.fields else id_columns:
            codes, ids = columns.texts[column]
            if len(ids) < len(codes):
                name = names[column]
                raise InputError(
                    f"column {name} looks like an id, and has duplicates. If it identifies subjects, set "
                    f"cohort.subject to {name}. If not, list it in cohort.options.ignore or cohort.channels."
                )
        numbers = {names[column]: [columns.numbers[column]] for column in optional if column not in roles}
        excluded = find_non_signals(numbers, is_signal=False, labels=_get_outcomes(table, columns))
        excluded |= {names[column]: role for column, role in roles.items()}
        if len(excluded) == len(indices):
            raise InputError("has no column of features. Name them in cohort.channels.")
        table.exclude_channels(excluded)
        features, channels, repairs = table.selection
        for column, name in categorical.items():
            columns.numbers[column] = self._encode_categories(columns.texts[column], name, table)
        values = np.array([columns.numbers[column] for column in features], np.float64).T[..., None]
        units, repairs = list(map(table.layout.get_unit, features)), repairs + columns.repairs
        for row in range(len(values)) if mask is None else np.flatnonzero(mask).tolist():
            fields = {field: columns.texts[column].get_cell(row) for field, column in table.fields.items()}
            ids = [fields[field] for field in ("subject", "recording") if field in fields]
            name = ":".join(ids) if "recording" in fields else str(row + 1)
            yield Record(values[row], channels, units, name=name, fields=fields, repairs=repairs)
            repairs = []

    def _encode_categories(self, column: TextColumn, name: str, table: SourceTable) -> Array:
        codes: dict[str, float] = dict.fromkeys(MISSING_VALUES, np.nan)
        codes |= {value.casefold(): code for code, value in enumerate(self.categories[name])}
        for value in column.names:
            if value.casefold() not in codes:
                raise InputError(
                    f"line {table.table.get_line_number(column.to_list().index(value))}, column {name}: "
                    f"{value!r} is not in cohort.options.categories. Correct or add it."
                )
        return np.array([codes[value.casefold()] for value in column.names])[column.codes]


def _get_outcomes(table: SourceTable, columns: Columns) -> Array | None:
    """Return the class code or the target of each row, if the table has them."""
    if "label" in table.fields:
        return columns.texts[table.fields["label"]].codes
    if "target" not in table.fields:
        return None
    codes, cells = columns.texts[table.fields["target"]]
    return np.array([parse_number(cell) if is_number(cell) else np.nan for cell in cells])[codes]

"""Screening of a signal table for columns that are not channels, and for rows of several sensors."""

from collections.abc import Set
from itertools import pairwise

import numpy as np

from synth.cohort.readers import roles
from synth.cohort.readers.cells import Columns, is_number
from synth.cohort.readers.roles import Role
from synth.cohort.readers.rows import RowIndex, SourceTable
from synth.core.arrays import Array
from synth.errors import InputError

_MAX_INSPECTED_RECORDINGS = 50
_INSPECTED_ROWS = 64


def find_roles_by_name(table: SourceTable, names: Set[str]) -> dict[str, Role]:
    """Return the roles among `names` that need no values, so that these columns need not be numeric."""
    found: dict[str, Role | None] = {}
    for column, name in zip(table.selection.indices, table.selection.names, strict=True):
        if name not in names:
            continue
        found[name] = roles.infer_role_from_name(name, is_signal=True)
        if table.layout.is_clock_text(column):
            found[name] = "time"
        elif roles.is_sensor_name(name) and not is_number(table.layout.get_sample_cell(column) or "0"):
            found[name] = "id"
    return {name: role for name, role in found.items() if role}


def find_roles_by_values(
    table: SourceTable, columns: Columns, names: Set[str], recordings: list[RowIndex]
) -> dict[str, Role]:
    recordings = recordings[:: 1 + len(recordings) // _MAX_INSPECTED_RECORDINGS]
    pairs = zip(table.selection.indices, table.selection.names, strict=True)
    values = {name: [columns.numbers[i][rows] for rows in recordings] for i, name in pairs if name in names}
    labels = None
    if "label" in table.fields:
        labels = np.concatenate([columns.texts[table.fields["label"]].codes[rows] for rows in recordings])
    return roles.find_non_signals(values, is_signal=True, labels=labels)


def find_sensor_columns(table: SourceTable) -> list[int]:
    """Return the unused columns whose first cells switch between a few values."""
    unused = sorted(set(table.unassigned_columns).difference(table.selection.indices))
    rows = table.table.get_first_rows(_INSPECTED_ROWS) if unused else []
    cells = {column: [row[column] for row in rows if column < len(row)] for column in unused}
    return [
        column
        for column in unused
        if len(cells[column]) == len(rows)
        and "" not in cells[column]
        and len(set(cells[column])) <= roles.MAX_SENSORS
        and sum(first != second for first, second in pairwise(cells[column])) > 2
    ]


def check_single_sensor(
    table: SourceTable, columns: Columns, column: int, rows: RowIndex, values: Array
) -> None:
    name, example = table.layout.names[column], table.layout.get_sample_cell(column)
    codes = columns.texts[column].codes if column in columns.texts else columns.numbers[column]
    if roles.separates_sensors(name, codes[rows], values, is_text=not is_number(example)):
        raise InputError(
            f"interleaves the rows of several sensors, which column {name} tells apart. Select one with "
            f"cohort.where, as in {{{name}: {example}}}, or separate them with cohort.recording."
        )

"""Columns of a Parquet file."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from synth.cohort.readers.cells import Columns, TextColumn, format_cell
from synth.cohort.readers.parsing.layout import TableLayout
from synth.core.arrays import Array
from synth.errors import InputError, import_optional


class ParquetTable:
    """The interface of `DelimitedTable` for typed columns. Dates and durations are read in seconds."""

    def __init__(self, path: Path, columns: list[str] | None = None) -> None:
        parquet = import_optional("pyarrow.parquet", extra="parquet", purpose="a Parquet file")
        with path.open("rb") as file:  # given a path, pyarrow adds columns for directories named key=value
            frame = parquet.ParquetFile(file).read().to_pandas()
        self._frame = frame = frame.reset_index() if any(frame.index.names) else frame
        if not len(frame):
            raise InputError("has no rows. Restore it, or move it out of cohort.root.")
        names = list(columns or map(str, frame.columns))
        if len(names) != frame.shape[1]:
            raise InputError(f"has {frame.shape[1]} columns, but cohort.columns names {len(names)}.")
        kinds = [dtype.kind for dtype in frame.dtypes]
        sample_row = ["0" if kind in "biufmM" else str(frame.iat[0, i]) for i, kind in enumerate(kinds)]
        units = ["s" if kind in "mM" else "" for kind in kinds]
        self.layout = TableLayout("", names, 0, sample_row, units)
        self.text, self.keeps_empty_rows = "", False

    def get_line_number(self, row: int) -> int:
        return row + 1

    def get_first_rows(self, count: int) -> list[list[str]]:
        return [list(map(format_cell, row)) for row in self._frame.head(count).to_numpy().tolist()]

    def find_block_starts(self) -> Array:
        return np.empty(0, np.int64)

    def read(self, numbers: Collection[int], texts: Collection[int]) -> Columns:
        columns = Columns()
        for column in numbers:
            values = self._frame.iloc[:, column]
            if values.dtype.kind in "mM":
                values = (values - values.min()).dt.total_seconds()
            elif values.dtype.kind not in "biuf":
                raise InputError(f"column {self.layout.names[column]} is not numeric. Check cohort.channels.")
            is_integer = values.dtype.kind in "iu" and not values.hasnans
            columns.numbers[column] = values.astype(np.int64 if is_integer else np.float64).to_numpy()
        for column in texts:
            codes, names = self._frame.iloc[:, column].factorize()  # a missing value has the code -1
            columns.texts[column] = TextColumn.from_cells([*map(format_cell, names.tolist()), ""], codes)
        return columns

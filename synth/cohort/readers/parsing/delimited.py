"""Columns of delimited text or a spreadsheet. pandas parses a regular file, and `csv` any other."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from synth.cohort.readers.cells import Columns, TextColumn, is_missing, is_number
from synth.cohort.readers.formats import SPREADSHEET_SUFFIXES
from synth.cohort.readers.parsing import header, metadata, rewriting
from synth.cohort.readers.parsing.layout import (
    MAX_HEADER_LINES,
    WHITESPACE,
    count_cells,
    get_delimiter_character,
    is_blank,
    iter_rows,
    select_sample_line,
    split_line,
)
from synth.cohort.readers.parsing.text import clear_lines, read_spreadsheet, read_text
from synth.core import lazy
from synth.core.arrays import Array
from synth.core.settings import Settings
from synth.errors import InputError

_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_THOUSANDS_POINT = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
_THOUSANDS_COMMA = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_DECIMAL_SAMPLE_ROWS = 64  # they usually settle the decimal separator, which spares a pass over the values


class Dialect(Settings):
    # A character, or `whitespace`; detected if unset.
    delimiter: str | None = Field(default=None, pattern=rf"^(.|{WHITESPACE})$")
    decimal: Literal[".", ","] | None = None  # `.` or `,`; detected if unset
    encoding: str | None = None  # detected if unset
    sheet: int | str = 0  # the sheet of an Excel file; by default the first that has the named columns
    skip: NonNegativeInt | list[PositiveInt] = 0  # a count of leading lines, or a list of line numbers
    transpose: bool | None = None  # whether each row is a channel; detected if unset


class DelimitedTable:
    """A table whose layout is parsed on construction and whose columns are parsed by `read`.

    With `is_signal`, a row is a point in time, and `rate` is the declared sampling rate.
    """

    def __init__(
        self,
        path: Path,
        dialect: Dialect,
        *,
        expected_names: Sequence[str] = (),
        columns: list[str] | None = None,
        is_signal: bool = False,
        rate: float | None = None,
    ) -> None:
        self._is_spreadsheet = path.suffix.lower() in SPREADSHEET_SUFFIXES
        skipped = range(1, dialect.skip + 1) if isinstance(dialect.skip, int) else set(dialect.skip)
        if self._is_spreadsheet:
            text = clear_lines(
                read_spreadsheet(path, dialect.sheet, () if columns else expected_names), skipped
            )
        else:
            text = read_text(path, dialect.encoding, skipped)
        line_count = MAX_HEADER_LINES + len(skipped)
        delimiter = "\t" if self._is_spreadsheet else dialect.delimiter or ""
        names = columns or expected_names
        text, delimiter, lines = _normalise_text(text, line_count, delimiter, dialect, names, is_signal)
        layout = header.infer_layout(
            lines, expected_names, columns=columns, delimiter=delimiter, is_signal=is_signal
        )
        metadata.skip_metadata(lines, layout, text, is_signal=is_signal, rate=rate)
        text, self._block_lines = metadata.clear_repeated_headers(text, lines, layout)
        if is_signal:
            metadata.read_titles(lines, layout)
            text = metadata.remove_footer(text, layout)
        self.text, self.layout, self._first_lines = text, layout, lines
        self.keeps_empty_rows = False  # without timestamps, an empty row is the only sign of elapsed time
        self._decimal, self._is_signal, self._min_width = dialect.decimal, is_signal, len(self.layout.names)

    def read(self, numbers: Collection[int], texts: Collection[int]) -> Columns:
        """Parse the columns with the indices `numbers` as numbers, and those in `texts` as text."""
        self._min_width = max([*numbers, *texts], default=0) + 1
        repairs = self._repair_last_value() if len(self.layout.names) - 1 in numbers else []
        columns = self._read_with_pandas(numbers, texts) or self._read_with_csv(numbers, texts)
        if not self._decimal and self.layout.delimiter != "," and not self._is_spreadsheet:
            self._check_thousands_point(columns.numbers)
        columns.repairs += [*self.layout.repairs.values(), *repairs]
        return columns

    def to_dict(self) -> dict[str, list[str]]:
        """Return every column as text, keyed by its name."""
        texts = self.read((), range(len(self.layout.names))).texts
        return {name: texts[column].to_list() for column, name in enumerate(self.layout.names)}

    def get_line_number(self, row: int) -> int:
        return next(number for index, (number, _) in enumerate(self._iter_rows([])) if index == row)

    def get_first_rows(self, count: int) -> list[list[str]]:
        rows = iter_rows(self._first_lines, self.layout.delimiter, self.layout.start)
        return [cells for _, cells in islice(rows, count)]

    def find_block_starts(self) -> Array:
        """Return the index of the first row below each repeated header."""
        line_numbers = [number for number, _ in self._iter_rows([])] if self._block_lines else []
        return np.searchsorted(line_numbers, self._block_lines, "right")

    def _check_thousands_point(self, numbers: dict[int, Array]) -> None:
        """Reject values such as 999 and 1.001, which are far smoother if the point separates thousands."""
        groups = [[column] for column in numbers] + ([list(numbers)] if self.layout.delimiter == ";" else [])
        float_columns = {column for column, values in numbers.items() if values.dtype.kind == "f"}
        groups = list(filter(float_columns.intersection, groups))
        for group in self._drop_decimal_groups(groups, _DECIMAL_SAMPLE_ROWS):
            values = np.abs(np.concatenate([numbers[column] for column in group]))
            is_integer = values == np.rint(values)
            integers, fractions = values[is_integer & (values > 0)], values[~is_integer & np.isfinite(values)]
            if not (len(integers) and len(fractions) and 1 < fractions.min() < integers.max() / 20 < 50):
                continue
            if not self._drop_decimal_groups([group], None):
                continue
            cells = [(number, row[column].strip()) for number, row in self._iter_rows([]) for column in group]
            dotted = [(number, cell) for number, cell in cells if "." in cell]
            if dotted and any(is_number(cell) and "." not in cell for _, cell in cells):
                raise InputError(
                    f"line {dotted[0][0]}: {dotted[0][1]!r} leaves open whether the point is decimal or "
                    'separates thousands. Set cohort.options.decimal to "." or "," respectively.'
                )

    def _drop_decimal_groups(self, groups: list[list[int]], row_count: int | None) -> list[list[int]]:
        """Omit the groups of columns whose first `row_count` rows have a point that must be decimal."""
        for _, row in islice(self._iter_rows([]), row_count if groups else 0):
            groups = [group for group in groups if not any(_has_decimal_point(row[i]) for i in group)]
            if not groups:
                break
        return groups

    def _repair_last_value(self) -> list[str]:
        """Detect truncation within the last number, by comparing its length with those above it."""
        if self.text.endswith("\n"):
            return []
        rows = [split_line(line, self.layout.delimiter) for line in self.text.rsplit("\n", 30)[1:]]
        lengths = [len(row[-1].lstrip("-")) if row and is_number(row[-1]) else 0 for row in rows]
        previous = [length for length in lengths[:-1] if length]
        is_short = len(previous) >= 3 and 0 < lengths[-1] < min(previous)
        if not is_short or len(rows[-1]) != len(self.layout.names):
            return []
        line_number = self.text.count("\n") + 1
        # A row of a feature table is a whole case, so it is never dropped on this evidence.
        if lengths[-1] >= 2 * min(previous) - max(previous) or not self._is_signal:
            return [f"kept line {line_number}, though it has no line end and its last value may be cut off"]
        self.text = self.text.rpartition("\n")[0] + "\n"
        return [f"dropped line {line_number}, where the file is cut off"]

    def _read_with_pandas(self, numbers: Collection[int], texts: Collection[int]) -> Columns | None:
        """Return None for any irregularity."""
        layout, width = self.layout, len(self.layout.names)
        has_comma = any(self._has_decimal_comma(layout.get_sample_cell(column)) for column in numbers)
        decimal = self._decimal or ("," if has_comma else ".")
        has_blank_cells = self.text.startswith(('""', "\t")) or '\n""\n' in self.text or "\n\t" in self.text
        skips_rows = self.keeps_empty_rows and has_blank_cells
        if len(layout.sample_row) < width or decimal == layout.delimiter or skips_rows:
            return None
        try:
            frame = lazy.pandas.read_csv(
                io.BytesIO(self.text.split("\n", layout.start)[-1].encode()),
                sep=r"\s+" if layout.delimiter == WHITESPACE else layout.delimiter,
                header=None,
                dtype=dict.fromkeys(texts, object) or None,
                decimal=decimal,
                skipinitialspace=True,
                na_filter=False,
                low_memory=False,
            )
        except ValueError:
            return None
        if frame.shape[1] != len(layout.sample_row):
            return None
        last, *surplus = (frame[column].to_numpy() for column in range(width - 1, frame.shape[1]))
        has_short_rows = last.dtype.kind not in "iuf" and (last == "").any()  # pandas pads them
        columns = Columns({column: frame[column].to_numpy() for column in numbers})
        has_text = any(values.dtype.kind not in "iuf" for values in columns.numbers.values())
        if has_short_rows or has_text or any((cells != "").any() for cells in surplus):
            return None
        for column in texts:
            codes, names = lazy.pandas.factorize(frame[column].to_numpy())
            columns.texts[column] = TextColumn.from_cells(names.tolist(), codes)
        return columns

    def _has_decimal_comma(self, cell: str) -> bool:
        is_ambiguous = self.layout.delimiter != ";" and _THOUSANDS_COMMA.fullmatch(cell)
        return not is_ambiguous and _DECIMAL_COMMA.fullmatch(cell) is not None

    def _iter_rows(self, repairs: list[str]) -> Iterator[tuple[int, list[str]]]:
        """Yield the line number and the cells of each data row, and append any repair to `repairs`."""
        layout, width = self.layout, len(self.layout.names)
        lines = self.text.split("\n")[layout.start :]
        while lines and is_blank(lines[-1]):
            lines.pop()
        if layout.delimiter == WHITESPACE:
            lines = [line.replace("\t", " ").strip() for line in lines]
        delimiter = get_delimiter_character(layout.delimiter)
        reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
        for cells in reader:
            number, line = layout.start + reader.line_num, lines[reader.line_num - 1]
            is_last = reader.line_num == len(lines)
            if is_last and cells and cells[-1].endswith("\n") and not line.endswith('"'):
                first_number = number + 1 - cells[-1].count("\n")
                raise InputError(f"line {first_number} opens a quote that never closes. Correct the line.")
            if "#" in line and self._is_signal:
                cells = _strip_comment(cells, width)
            if is_blank("".join(cells)):
                if self.keeps_empty_rows and len(cells) >= width and line.strip(" "):
                    yield number, [""] * width
            elif line.startswith("# ") or (line.startswith("#") and len(cells) != width):
                continue
            elif self._min_width <= len(cells) < width and len(cells) == self._modal_width:
                yield number, cells
            elif len(cells) < width and is_last:
                repairs.append(f"dropped line {number}, where the file is cut off")
            elif len(cells) < width or count_cells(cells) > width:
                raise InputError(
                    f"line {number} has {len(cells)} cells where {width} are expected: {line[:60]!r}. "
                    "Correct the line, or check cohort.columns and cohort.options.delimiter."
                )
            else:
                yield number, cells

    @cached_property
    def _modal_width(self) -> int:
        """The most frequent row width, provided that some rows, such as events, have the header's width."""
        rows = iter_rows(self.text.split("\n"), self.layout.delimiter, self.layout.start)
        widths = [len(cells) for _, cells in rows]
        return mode(widths) if len(self.layout.names) in widths and self.layout.delimiter != WHITESPACE else 0

    def _read_with_csv(self, numbers: Collection[int], texts: Collection[int]) -> Columns:
        """Parse cell by cell what pandas would misread, or would reject without a line number."""
        columns, line_numbers = Columns(), []
        cells: dict[int, list[str]] = {column: [] for column in {*numbers, *texts}}
        for number, row in self._iter_rows(columns.repairs):
            line_numbers.append(number)
            for column, column_cells in cells.items():
                column_cells.append(row[column].strip())
        if not line_numbers:
            raise InputError("has no complete row. Restore it, or move it out of cohort.root.")
        commas = (self._has_decimal_comma(cell) for column in numbers for cell in cells[column])
        decimal = self._decimal or ("," if any(commas) else ".")
        for column in sorted(numbers):
            rows = zip(cells[column], line_numbers, strict=True)
            values = (self._parse_cell(cell, number, column, decimal) for cell, number in rows)
            columns.numbers[column] = np.fromiter(values, np.float64, len(line_numbers))
        columns.texts = {i: TextColumn.from_cells(cells[i], np.arange(len(line_numbers))) for i in texts}
        return columns

    def _parse_cell(self, cell: str, line_number: int, column: int, decimal: str) -> float:
        digits, separator = cell.replace("−", "-"), "," if decimal == "." else "."
        thousands = rf"[-+]?[1-9]\d{{0,2}}(\{separator}\d{{3}})+(\{decimal}\d*)?"
        if self._decimal and re.fullmatch(thousands, digits):  # accepted only if `decimal` is declared
            digits = digits.replace(separator, "")
        try:
            if "_" not in digits and separator not in digits:
                return float(digits.replace(",", "."))
        except ValueError:
            if is_missing(cell):
                return np.nan
        location = f"line {line_number}, column {self.layout.names[column]}: {cell[:40]!r}"
        if re.fullmatch(r"[-+]?\d[\d.,]*", digits) and ("," in digits or decimal == ","):
            raise InputError(
                f"{location} leaves open which character is the decimal separator. "
                'Use one number format, or set cohort.options.decimal to "." or ",".'
            )
        raise InputError(
            f"{location} is not a number. Correct or empty it, list the line in cohort.options.skip, "
            "or leave the column out of cohort.channels."
        )


def _normalise_text(
    text: str, line_count: int, delimiter: str, dialect: Dialect, names: Sequence[str], is_signal: bool
) -> tuple[str, str, list[str]]:
    """Return `text` in the usual form, its delimiter if known, and its first `line_count` lines."""
    lines = _split_first_lines(text, line_count)
    if (
        delimiter != ";"
        and (stripped := rewriting.strip_row_terminators(text, select_sample_line(lines))) != text
    ):
        text, lines = stripped, _split_first_lines(stripped, line_count)
    is_detected = dialect.transpose is None and is_signal
    if dialect.transpose or (is_detected and rewriting.has_channel_rows(lines, delimiter, len(names))):
        text, delimiter = rewriting.transpose_text(text, delimiter)
        lines = _split_first_lines(text, line_count)
    if is_signal and not delimiter and dialect.decimal != ".":
        delimiter = (
            "\t" if header.has_single_comma_column(lines, names, is_declared=bool(dialect.decimal)) else ""
        )
    return text, delimiter, lines


def _has_decimal_point(cell: str) -> bool:
    return "." in cell and not _THOUSANDS_POINT.fullmatch(cell.strip())


def _strip_comment(cells: list[str], width: int) -> list[str]:
    """Remove a comment after the `width` values of a row, in a further cell or in the last one."""
    if len(cells) > width and cells[width].startswith("#"):
        return cells[:width]
    if len(cells) >= width and is_number(value := cells[width - 1].partition(" #")[0].strip()):
        return [*cells[: width - 1], value] if " #" in cells[width - 1] else cells
    return cells


def _split_first_lines(text: str, count: int) -> list[str]:
    return [match[1] for match in islice(re.finditer(r"(.*)\n?", text), count)]

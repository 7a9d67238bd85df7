"""The layout of a table, and the splitting of delimited text into rows and cells."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from synth.cohort.readers.cells import is_number
from synth.errors import InputError

type Row = list[str]
MAX_HEADER_LINES = 200
WHITESPACE = "whitespace"
_DELIMITERS = ("\t", ";", ",", "|", WHITESPACE)
_UNSPLIT_NUMBER = re.compile(r"\d[\t;|]|[\t;|][-+]?\d")


@dataclass(slots=True)
class TableLayout:
    delimiter: str
    names: list[str]
    start: int  # the index of the first data line
    sample_row: Row  # the cells of a typical data row
    units: Sequence[str] = ()
    header_index: int | None = None
    rate: float | None = None  # Hz, if a row between the header and the data states it
    title_rate: float | None = None  # Hz, if a title line states it; a clock or a setting takes precedence
    repairs: dict[int, str] = field(default_factory=dict)  # by the number of each skipped line

    def get_sample_cell(self, column: int) -> str:
        return self.sample_row[column] if column < len(self.sample_row) else ""

    def is_clock_text(self, column: int) -> bool:
        """Whether `column` has dates or times of day."""
        return re.search(r"\d:\d\d|^\d+([-/.])\d+\1\d+$", self.get_sample_cell(column)) is not None

    def get_unit(self, column: int) -> str:
        return self.units[column] if column < len(self.units) else ""


def is_blank(line: str) -> bool:
    return not line.strip().strip(' \t\n,;|"')


def starts_with_number(cell: str) -> bool:
    """Whether `cell` is a number, a date or a time, even if it is truncated."""
    return re.match(r"[-+−]?\.?(\d|$)", cell or "empty") is not None or is_number(cell)


def get_delimiter_character(delimiter: str) -> str:
    return " " if delimiter == WHITESPACE else delimiter


def split_line(line: str, delimiter: str) -> Row:
    if '"' in line:
        character = get_delimiter_character(delimiter)
        cells = next(csv.reader([line.strip(" ")], delimiter=character, skipinitialspace=True))
    else:
        cells = line.split(None if delimiter == WHITESPACE else delimiter)
    return [cell.strip() for cell in cells]


def iter_rows(lines: list[str], delimiter: str, start: int = 0) -> Iterator[tuple[int, Row]]:
    """Yield the index and the cells of each non-blank line."""
    return ((i, split_line(lines[i], delimiter)) for i in range(start, len(lines)) if not is_blank(lines[i]))


def count_cells(cells: Sequence[str]) -> int:
    """Return the width of a row without its trailing empty cells."""
    return next((width for width in range(len(cells), 0, -1) if cells[width - 1]), 0)


def select_sample_line(lines: list[str]) -> str:
    """Return the median of the last lines by size. Some of them may be truncated, or a footer."""
    candidates = [line for line in reversed(lines) if not is_blank(line) and not line.startswith("# ")]
    if not candidates:
        raise InputError("is empty. Restore it, or move it out of cohort.root.")
    last_lines = islice(candidates, min(max(len(candidates) // 2, 5), 21))
    by_size = sorted(last_lines, key=lambda line: sum(map(line.count, "\t;,|0123456789")))
    return by_size[len(by_size) // 2]


def rank_delimiters(line: str) -> list[str]:
    """Sort the delimiters by how many numbers they yield. The final tab covers a single column."""

    def score_delimiter(delimiter: str) -> tuple[int, int, int]:
        cells = split_line(line, delimiter)
        number_count = sum(map(is_number, cells))
        # Splitting at decimal commas also yields numbers, but leaves the true delimiter in other cells.
        unsplit_count = sum(bool(_UNSPLIT_NUMBER.search(cell)) for cell in cells) if number_count else 0
        return number_count - 2 * unsplit_count, number_count, -len(cells) if number_count else 0

    delimiters = [delimiter for delimiter in _DELIMITERS if get_delimiter_character(delimiter) in line]
    return [*sorted(delimiters, key=score_delimiter, reverse=True), "\t"]

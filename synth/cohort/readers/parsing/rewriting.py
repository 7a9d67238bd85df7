"""Conversion of delimited text to the usual form: one row per point in time, and no row terminator."""

import csv
import io
import re

from synth.cohort.readers.cells import is_missing, is_number
from synth.cohort.readers.parsing.layout import (
    MAX_HEADER_LINES,
    count_cells,
    iter_rows,
    rank_delimiters,
    select_sample_line,
    split_line,
)
from synth.errors import InputError

_MIN_SINGLE_ROW_WIDTH, _MIN_WIDTH = 16, 500  # of a table whose rows are taken for channels


def strip_row_terminators(text: str, sample_line: str) -> str:
    """Remove a semicolon that ends each row of otherwise delimited text, as in WISDM's files."""
    content = sample_line.rstrip().removesuffix(";")
    if ";" in content or ";" not in sample_line or is_number(content):
        return text
    return re.sub(r"(?m); *$", "", text)


def has_channel_rows(lines: list[str], delimiter: str, name_count: int) -> bool:
    """Whether `lines` are a few long rows of numbers without a header, for which `name_count` names exist."""
    if len(lines) >= MAX_HEADER_LINES or len(longest := max(lines, key=len)) < 2 * _MIN_SINGLE_ROW_WIDTH:
        return False
    if sum(len(line) > len(longest) / 4 for line in lines) > len(longest) / 20:
        return False
    delimiter = delimiter or rank_delimiters(longest)[0]
    width = count_cells(split_line(longest, delimiter))
    rows = [cells for _, cells in iter_rows(lines, delimiter) if len(cells) > width / 4]
    min_width = _MIN_SINGLE_ROW_WIDTH if len(rows) == 1 else max(_MIN_WIDTH, 10 * len(rows))
    are_numbers = (is_number(cell) or is_missing(cell) for cells in rows for cell in cells[1:50])
    return width >= min_width and name_count <= len(rows) and all(are_numbers)


def transpose_text(text: str, delimiter: str) -> tuple[str, str]:
    """Return `text` with its long rows as columns below any short title lines, and its new delimiter."""
    lines = text.split("\n")
    delimiter = delimiter or rank_delimiters(select_sample_line([max(lines, key=len)]))[0]
    rows = {index: cells[: count_cells(cells)] for index, cells in iter_rows(lines, delimiter)}
    width = max(map(len, rows.values()), default=0)
    start = next((index for index, cells in rows.items() if len(cells) > width / 4), 0)
    channels = {index: cells for index, cells in rows.items() if index >= start}
    for index, cells in channels.items():
        if len(cells) != width:
            raise InputError(
                f"line {index + 1} has {len(cells)} values where {width} are expected. Correct it."
            )
    new_delimiter = ";" if delimiter == ";" else "\t"
    writer = csv.writer(buffer := io.StringIO(), delimiter=new_delimiter, lineterminator="\n")
    writer.writerows(zip(*channels.values(), strict=True))
    return "\n".join([*lines[:start], buffer.getvalue()]), new_delimiter

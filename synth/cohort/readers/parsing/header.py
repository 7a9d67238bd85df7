"""Detection of the delimiter, the header and the first data row of delimited text."""

import re
from collections.abc import Sequence

from synth.cohort.readers.cells import is_missing, is_number, parse_number
from synth.cohort.readers.names import make_numbered_names, normalise_name
from synth.cohort.readers.parsing.layout import (
    MAX_HEADER_LINES,
    WHITESPACE,
    Row,
    TableLayout,
    count_cells,
    is_blank,
    iter_rows,
    rank_delimiters,
    select_sample_line,
    split_line,
    starts_with_number,
)
from synth.cohort.readers.parsing.metadata import is_caption, is_unit, parse_units
from synth.cohort.readers.roles import is_time_name
from synth.errors import InputError

_LABCHART_HEADER = "ChannelTitle="
_COMMA_PAIR = re.compile(r"[-+]?\d+,\d+")


def infer_layout(
    lines: list[str], expected_names: Sequence[str], *, columns: Row | None, delimiter: str, is_signal: bool
) -> TableLayout:
    """Find the header that has `expected_names`. If there is none, `columns` names the cells."""
    sample_line = select_sample_line(lines)
    delimiters = [delimiter] if delimiter else rank_delimiters(sample_line)
    if _LABCHART_HEADER not in expected_names:
        lines = [_rename_labchart_header(line, sample_line) for line in lines]
    keys = {normalise_name(name) for name in expected_names or columns or ()}
    if not all(map(is_number, keys)):  # column numbers would match the values of a data row
        for candidate in delimiters:
            sample_row = split_line(sample_line, candidate)
            for index, cells in iter_rows(lines, candidate):
                is_wide_enough = len(keys) > 1 or len(cells) >= count_cells(sample_row)
                if is_wide_enough and keys <= set(map(normalise_name, cells)):
                    return _parse_header(lines, index, candidate, sample_row, columns)
                if index > 20 and columns and _is_data_row(cells, sample_row):
                    break
    if columns:  # prefer a delimiter that yields one cell per name
        delimiters.sort(key=lambda candidate: count_cells(split_line(sample_line, candidate)) != len(columns))
    return _infer_header(lines, delimiters[0], split_line(sample_line, delimiters[0]), columns, is_signal)


def has_single_comma_column(lines: list[str], names: Sequence[str], *, is_declared: bool) -> bool:
    """Whether lines such as `12,050` are one column with decimal commas, and not two of integers.

    `names` are the known column names, and `is_declared` is true if the decimal comma is a setting.
    """
    if len(names) > 1 or not _COMMA_PAIR.fullmatch(select_sample_line(lines)):
        return False
    rows = [line for line in lines if re.fullmatch(r"[-+.\d]+,[-+.\d]*", line)]
    first_index = next(index for index, line in enumerate(lines) if re.fullmatch(r"[-+.,\d]*\d", line))
    above = lines[first_index - 1] if first_index else ""
    if not all(map(_COMMA_PAIR.fullmatch, rows)) or ("," in above and not is_caption(above.split(",")[0])):
        return False
    has_one_name = normalise_name(above) in map(normalise_name, names)
    if is_declared or has_one_name or any(re.search(r",0\d|^-0,", row) for row in rows):
        return True
    fractions = {row.partition(",")[2] for row in rows}
    has_fixed_width = len(set(map(len, fractions))) == 1
    is_signed_once = any(row.startswith("-") for row in rows) and len(fractions) > len(rows) / 2
    has_random_digit = len(fractions) >= 8 and max(map(len, fractions)) == 1
    if has_fixed_width and "," not in above and (is_signed_once or has_random_digit):
        raise InputError(
            f"line {lines.index(rows[0]) + 1}: {rows[0]!r} leaves open whether it is one number or two. "
            'Set cohort.options.decimal to "," for one, or cohort.options.delimiter to "," for two.'
        )
    return False


def _rename_labchart_header(line: str, sample_line: str) -> str:
    """LabChart writes a caption in the place of the time column's name, even if there is no such column."""
    if not line.startswith(_LABCHART_HEADER):
        return line
    names = line.removeprefix(_LABCHART_HEADER)
    return f"time{names}" if sample_line.strip().count("\t") >= names.rstrip().count("\t") else names.lstrip()


def _is_data_row(cells: Row, sample_row: Row, *, is_first: bool = False) -> bool:
    """A corrupt row counts as data, so that it is reported rather than skipped as a title."""
    if cells[0].startswith("# "):
        return False
    width = count_cells(sample_row)
    columns = [column for column, cell in enumerate(sample_row) if is_number(cell)]
    if not columns:
        return count_cells(cells) >= width
    values = [cells[column] for column in columns if column < len(cells)]
    number_count = sum(map(is_number, values))
    if not number_count:  # every value may be missing
        others = [cell for cell in cells if not is_missing(cell)]
        return (
            len(cells) >= width and all(map(is_missing, values)) and all(":" in cell[2:-2] for cell in others)
        )
    has_caption = not starts_with_number(cells[0]) and (is_caption(cells[0]) or is_time_name(cells[0]))
    mismatch_count = len(columns) - number_count - sum(map(is_missing, values))
    if has_caption and (mismatch_count or starts_with_number(sample_row[0])):
        return False
    if number_count == mismatch_count:
        return count_cells(cells) == width and (is_first or starts_with_number(cells[0]))
    return number_count > mismatch_count or 1 < number_count == count_cells(cells)


def _is_range_header(cells: Row, sample_row: Row) -> bool:
    """Whether `cells` are the header 0, 1, 2, ... that pandas writes for unnamed columns."""
    numbers = [cell for cell in cells if is_number(cell)]
    min_count = 2 if any("." in cell for cell in sample_row) else 4
    return len(numbers) >= min_count and numbers == list(map(str, range(len(numbers))))


def _parse_header(
    lines: list[str], index: int, delimiter: str, sample_row: Row, columns: Row | None
) -> TableLayout:
    if all(map(is_blank, lines[index + 1 :])):
        raise InputError("has a header and no rows. Restore it, or move it out of cohort.root.")
    names = split_line(lines[index].lstrip("# "), delimiter)
    del names[count_cells(names) :]
    if columns and set(map(normalise_name, columns)).isdisjoint(map(normalise_name, names)):
        raise InputError("has a header with none of the names in cohort.columns. Remove cohort.columns.")
    if columns and count_cells(sample_row) <= len(columns) < len(names):  # the rows omit the last columns
        names = names[: len(columns)]
    return TableLayout(delimiter, names or [""], index + 1, sample_row, header_index=index)


def _infer_header(
    lines: list[str], delimiter: str, sample_row: Row, columns: Row | None, is_signal: bool
) -> TableLayout:
    """Return the layout of text without a known name, from the rows above its first data row."""
    titles: dict[int, Row] = {}
    width, has_numbers = count_cells(sample_row), any(map(is_number, sample_row))
    for index, cells in iter_rows(lines, delimiter):
        is_data = _is_data_row(
            cells, sample_row, is_first=not titles and not is_blank("".join(lines[index + 1 : index + 2]))
        )
        if not columns and (
            _is_range_header(cells, sample_row) or (is_data and not has_numbers and cells[0][:1] != "#")
        ):
            return _parse_header(lines, index, delimiter, sample_row, None)
        if is_data and (columns or has_numbers):
            break
        titles[index] = cells
    else:
        raise InputError(f"has no data in its first {MAX_HEADER_LINES} lines. Check cohort.reader.")
    if (
        not columns
        and (header := _select_header(titles, index, delimiter, sample_row, is_signal)) is not None
    ):
        return _parse_header(lines, header, delimiter, sample_row, None)
    while not titles and index and lines[index - 1].strip(" "):  # rows of empty cells are missing values
        index -= 1
    last_title = titles[max(titles)] if titles else []
    units = parse_units(last_title) if _is_unit_row(last_title) and len(last_title) >= width else ()
    return TableLayout(delimiter, columns or make_numbered_names(width), index, sample_row, units)


def _is_unit_row(cells: Row) -> bool:
    """Single letters such as t, a and m are as likely to be names as units."""
    return all(map(is_unit, filter(None, cells))) and any(len(cell) > 1 for cell in cells)


def _select_header(
    titles: dict[int, Row], start: int, delimiter: str, sample_row: Row, is_signal: bool
) -> int | None:
    """Return the index of the title row that names the columns of the data from line index `start` on."""
    width = count_cells(sample_row)

    def is_setting(cells: Row) -> bool:
        if width == 1:
            return count_cells(cells) > 1 or re.search(r"[,;:=]", re.split(r"[(\[]", cells[0])[0]) is not None
        if count_cells(cells) != 2:
            return cells[0].endswith("=")
        if is_time_name(cells[0]):  # `Date,Value` and `Time,730` are headers
            is_date = not is_number(sample_row[0]) or parse_number(sample_row[0]) > 10_000
            return is_caption(cells[0]) and (starts_with_number(cells[1]) or not is_date)
        return is_caption(cells[0]) or starts_with_number(cells[1])

    def rank_candidate(index: int) -> tuple[int, ...]:
        cells = titles[index][: count_cells(titles[index])]
        has_names = not _is_unit_row(cells) and (width == 1 or len(set(cells)) > 1)
        has_time = any(is_time_name(cell) and (cell == "t" or not is_unit(cell)) for cell in cells)
        block_end = next(end for end in range(index, start + 1) if end not in titles)
        # Any words fit a single or whitespace-delimited column, so there the last row is the likeliest.
        position = index if width == 1 or delimiter == WHITESPACE else -index
        return index not in settings, has_names, has_time, len(cells) == width, block_end, position

    settings = {index for index, cells in titles.items() if is_signal and is_setting(cells)}
    candidates = [i for i, cells in titles.items() if count_cells(cells) >= width and cells[0][:1] != "#"]
    if (header := max(candidates, key=rank_candidate, default=None)) is None:
        return None
    is_detached = start - 1 not in titles
    if header in settings:  # `subject,value` can be either, but an id is not a fraction
        is_fraction = re.search(r"[.,]", sample_row[0]) and is_number(sample_row[0])
        is_id = re.match(r"(?i)patient|subject|participant|name|device", titles[header][0])
        return None if width == 1 or is_detached or len(settings) > 1 or (is_id and is_fraction) else header
    return None if is_detached and width <= 2 and {header - 1, header + 1} & settings else header

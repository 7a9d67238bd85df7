"""The lines of a table that are not data: titles, settings, units, repeated headers and footers.

Only rates and known units are taken from them. Their text can identify a subject, so no note quotes it.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import islice

from synth.cohort.channels.units import is_known_unit
from synth.cohort.readers.cells import is_missing, is_number, parse_number
from synth.cohort.readers.parsing.layout import (
    MAX_HEADER_LINES,
    Row,
    TableLayout,
    count_cells,
    is_blank,
    iter_rows,
    split_line,
    starts_with_number,
)
from synth.cohort.readers.roles import split_words

_MAX_METADATA_ROWS = 20
_UNIT_TERM = (
    r"([kcdmuµμnpf]?(hz|ohms?|ω|Ω|w|j|g|l|mol|m|s|v|a|n|t|pa|bar|gauss)|%|‰|(°|deg) ?[cf]"
    r"|°|deg|rad|h|d|min|sec"
    r"|bpm|rpm|mmhg|cmh2o|db|lu?x|px|pixels?|counts?|lsb|adu|a\.?u\.?|nm|nmm|beats|breaths|ppm|1)(\^?-?\d|[²³])?"
)
_COMPOUND_UNIT = re.compile(rf"(?!1+$){_UNIT_TERM}([/*·.]{_UNIT_TERM}){{0,2}}", re.IGNORECASE)
_CAPTION = re.compile(
    r"((?P<rate>(sampl\w* ?)?(rate|freq\w*)|fs|hz)|(?P<unit>units?)|start\w*|date\w*|taken|recorded|created"
    r"|patient|subject|participant|name|operator|device|serial|version|firmware|software|file"
    r"|comments?|notes?|remarks?)\b"
)
_SUMMARY = re.compile(r"mean|average|median|min(imum)?|max(imum)?|sum|total|sd|std ?(dev)?|count")
_START_TIME = re.compile(r"[-\d/.]{8,10}[ T]\d\d?:\d\d.*|(1\d{9}|1\d{12})([.,]\d*)?")  # a date, or Unix time
_DECIMAL = r"(?P<value>\d{1,9}(?:[.,]\d{1,20})?)"
_RATE = re.compile(rf"{_DECIMAL} ?hz", re.IGNORECASE)
_TITLE_RATE = re.compile(
    rf"\W*((sampl[a-z]*|measurement)[ _]?(rate|freq[a-z]*)|fs|sfreq|srate)\W*(hz\W*)?"
    rf"{_DECIMAL}\W*(?P<kilo>k)?(hz|hertz)?\W*",
    re.IGNORECASE,
)
_TITLE_INTERVAL = re.compile(
    rf"(?=Interval=|.*/sample)(Interval=\s*)?{_DECIMAL} (?P<milli>m)?s(ec)?(/sample)?\W*"
)


def is_unit(cell: str) -> bool:
    return len(cell) < 30 and (
        is_known_unit(cell) or _COMPOUND_UNIT.fullmatch(cell.strip("()[] ")) is not None
    )


def parse_units(row: Sequence[str]) -> list[str]:
    """Return the unit in each cell, or "" if the cell is not a known unit."""
    return [cell.strip("()[] ") if is_unit(cell) else "" for cell in row]


def is_caption(cell: str) -> bool:
    """Whether `cell` names a setting whose value follows, as "Patient" and "Range=" do."""
    return cell.endswith(("=", ":")) or _CAPTION.match(split_words(cell)) is not None


def read_titles(lines: list[str], layout: TableLayout) -> None:
    """Set the rate, and the unit of a single column, that the lines above the data state."""
    rates = set()
    for line in (line[:200] for line in lines[: layout.start]):
        if match := _TITLE_RATE.fullmatch(line):
            rates.add(parse_number(match["value"]) * (1000 if match["kilo"] else 1))
        elif (match := _TITLE_INTERVAL.fullmatch(line)) and (interval := parse_number(match["value"])):
            rates.add(float(f"{(1000 if match['milli'] else 1) / interval:.7g}"))
        elif len(layout.names) == 1 and (match := re.fullmatch(r"(?i)units?[,;:=\t ]+(.+)", line)):
            layout.units = layout.units or parse_units([match[1]])
    layout.title_rate = rates.pop() or None if len(rates) == 1 else None


def skip_metadata(
    lines: list[str], layout: TableLayout, text: str, *, is_signal: bool, rate: float | None
) -> None:
    """Advance `layout.start` past the metadata rows of `text`, which starts with `lines`.

    `rate` is the sampling rate that the cohort declares.
    """
    sample_row, row_type = layout.sample_row, ""
    numeric_columns = [column for column, cell in enumerate(sample_row) if is_number(cell)]
    magnitudes = [abs(parse_number(sample_row[column])) for column in numeric_columns]
    for index, row in islice(iter_rows(lines, layout.delimiter, layout.start), _MAX_METADATA_ROWS):
        cells = [row[column] for column in numeric_columns if column < len(row)]
        texts = [cell for cell in cells if not is_missing(cell)]
        constant = texts[0] if is_signal and len(set(cells)) == len(set(texts)) == 1 else ""
        number = parse_number(constant) if is_number(constant) else 0.0
        is_outlier = any(not number / 2 < magnitude < 2 * number for magnitude in magnitudes)
        has_only_words = bool(texts) and not any(starts_with_number(cell.lstrip("-")) for cell in texts)
        if is_signal and is_caption(row[0]) and (has_only_words or starts_with_number(sample_row[0])):
            caption = _CAPTION.match(split_words(row[0]))
            if caption and caption["rate"]:
                layout.rate = _find_common_rate(row[1:])
            elif caption and caption["unit"]:
                layout.units = parse_units(row if len(row) <= len(layout.names) else row[1:])
            row_type = "a description"
        elif has_only_words and any(map(is_unit, texts)):
            layout.units = max(layout.units, parse_units(row), key=lambda units: sum(map(bool, units)))
            row_type = "units"
        elif has_only_words and len(texts) == len(cells) > 1 and (is_signal or len(set(texts)) > 1):
            row_type = "a description"  # a single word is a corrupt value, which the parser reports
        elif _START_TIME.fullmatch(constant) and max(magnitudes) < 1e7:
            row_type = "a start time"
        elif number > 0 and (row_type == "a start time" or (number == rate and is_outlier)):
            layout.rate, row_type = number, "the rate"
        elif is_signal and texts and all(map(_RATE.fullmatch, texts)):
            layout.rate, row_type = _find_common_rate(cell[:-2] for cell in texts), "rates"
        elif is_signal and _is_count_row(row, sample_row, text, index):
            row_type = "sample counts"
        else:
            break
        layout.start = index + 1
        layout.repairs[index + 1] = f"skipped line {index + 1}, taken for {row_type}"


def _find_common_rate(cells: Iterable[str]) -> float | None:
    rates = {parse_number(cell) for cell in map(str.strip, cells) if is_number(cell)}
    return rates.pop() if len(rates) == 1 else None


def _is_count_row(row: Row, sample_row: Row, text: str, index: int) -> bool:
    """Whether line `index` of `text` gives the number of rows below it, for each channel."""
    cells = list(filter(None, row))
    if all(re.fullmatch(r"\d+ samples", cell) for cell in cells):
        return True
    if len(set(cells)) > 1 or not re.fullmatch(r"[1-9]\d{1,9}", cells[0]):
        return False
    is_unlike_data = not row[0] or not any(cell.lstrip("-").isdecimal() for cell in sample_row)
    return is_unlike_data and int(cells[0]) == text.rstrip().count("\n") - index


def _is_description(line: str, layout: TableLayout) -> bool:
    """Whether `line` starts with a word, and lacks the other numbers of a data row."""
    cells, sample_row = split_line(line, layout.delimiter), layout.sample_row
    if is_blank(line) or starts_with_number(cells[0]) or is_missing(cells[0]):
        return False
    columns = [column for column, cell in enumerate(sample_row) if column and is_number(cell)]
    numbers = [i for i in columns if i < len(cells) and (is_number(cells[i]) or is_missing(cells[i]))]
    if not starts_with_number(sample_row[0]):
        return bool(columns) and (not numbers or cells[0].casefold() in ("total", "mean", "average"))
    is_summary = _SUMMARY.fullmatch(split_words(cells[0])) or cells[0].endswith(("=", ":"))
    return count_cells(cells) == 1 or len(numbers) < len(columns) or bool(is_summary)


def remove_footer(text: str, layout: TableLayout) -> str:
    """Return `text` without the descriptions below its last data row."""
    lines, end = text.rsplit("\n", MAX_HEADER_LINES), len(text)
    for line in reversed(lines[1:]):
        if not is_blank(line) and not _is_description(line, layout):
            break
        end -= len(line) + 1
    footer = text[end:].split("\n")
    if all(is_blank(line) or line.startswith("# ") for line in footer):
        return text
    if (line_count := text.count("\n", 0, end) + 1) <= layout.start:  # no data row would remain
        return text
    layout.repairs[line_count + 1] = f"skipped the text below line {line_count}, the last row of data"
    return text[:end] + "\n"


def clear_repeated_headers(text: str, first_lines: list[str], layout: TableLayout) -> tuple[str, list[int]]:
    """Blank out each repetition of the header, with the settings around it, and return their indices."""
    preamble = [line for line in first_lines[: layout.start] if not is_blank(line)]
    header = preamble[:1] if layout.header_index is None else [first_lines[layout.header_index]]
    if not header or (layout.header_index is None and starts_with_number(header[0])):
        return text, []
    if text.find(f"\n{header[0]}\n", sum(map(len, first_lines[: layout.start])) + layout.start - 1) < 0:
        return text, []

    def is_repeated_setting(line: str) -> bool:  # a different unit or rate stays, and is reported
        if line in preamble or not line.strip():
            return True
        has_scale = re.match(r"(?i)\W*(unit|interval|sampl|rate|freq)", line)
        has_units = any(map(is_unit, split_line(line, layout.delimiter)))
        return _is_description(line, layout) and not has_scale and not has_units

    lines = text.split("\n")
    indices = [index for index in range(layout.start, len(lines)) if lines[index] == header[0]]
    for index in indices:
        lines[index] = ""
        below, above = range(index + 1, len(lines)), range(index - 1, layout.start, -1)
        for neighbours in (below, above):
            for neighbour in neighbours[: layout.start]:
                if not is_repeated_setting(lines[neighbour]):
                    break
                lines[neighbour] = ""
    layout.repairs[indices[0] + 1] = (
        f"skipped {len(indices)} repeated header(s), first in line {indices[0] + 1}"
    )
    return "\n".join(lines), indices

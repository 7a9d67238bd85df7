"""Encoding text so that neither a spreadsheet nor a Markdown renderer evaluates it."""

import csv
import io
import re
from collections.abc import Iterable

_NUMBER_PATTERN = re.compile(r"[+-]?\d+(\.\d+)?")


def encode_csv(rows: Iterable[Iterable[object]], delimiter: str = ",") -> bytes:
    """Encode `rows` as CSV, with an apostrophe before any text that a spreadsheet would evaluate."""

    def escape_cell(cell: object) -> object:
        is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{cell}" if is_formula and not _NUMBER_PATTERN.fullmatch(str(cell)) else cell

    buffer = io.StringIO(newline="")
    csv.writer(buffer, delimiter=delimiter).writerows(map(escape_cell, row) for row in rows)
    return buffer.getvalue().encode()


def unescape_cell(cell: str) -> str:
    """Remove the apostrophe that `encode_csv` added."""
    return re.sub(r"^'(?=\s*[-=+@])", "", cell)


def escape_markdown(text: str) -> str:
    """Join `text` into one line, and escape the characters that start Markdown links, tags and cells."""
    return re.sub(r"([\\`*<\[|])", r"\\\1", " ".join(text.split()))

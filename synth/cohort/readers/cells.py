"""Cells and columns of a table: numbers, missing values and dictionary-encoded text."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from synth.core.arrays import Array

MISSING_VALUES = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?"}
MISSING_NAMES = MISSING_VALUES - {"none"}  # "none" is a valid class name
_NUMBER = re.compile(r"[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_missing(cell: str) -> bool:
    return cell.casefold() in MISSING_VALUES


def parse_number(cell: str) -> float:
    """Parse a number with a decimal point or a decimal comma."""
    return float(cell.replace(",", "."))


def format_cell(value: object) -> str:
    """Convert a typed value to text. NaN gives an empty cell, and 7.0 gives "7"."""
    if value != value:
        return ""
    return f"{value:.15g}" if isinstance(value, float) else str(value).strip()


def matches_filter(cell: str, values: Sequence[float | str]) -> bool:
    """Whether `cell` equals a value of `cohort.where`, as case-insensitive text or as a number."""
    texts = [value.casefold() for value in values if isinstance(value, str)]
    return cell.casefold() in texts or (is_number(cell) and parse_number(cell) in values)


class TextColumn(NamedTuple):
    """A dictionary-encoded column: row `i` has the text `names[codes[i]]`."""

    codes: Array
    names: list[str]

    @classmethod
    def from_cells(cls, cells: Sequence[str], codes: Array) -> Self:
        """Encode `cells[codes]`, merging cells that are equal after stripping and NFC normalisation."""
        indices: dict[str, int] = {}
        names = (unicodedata.normalize("NFC", cell.strip()) for cell in cells)
        merged_codes = np.array([indices.setdefault(name, len(indices)) for name in names], np.int32)
        return cls(merged_codes[codes], list(indices))

    def get_cell(self, row: int) -> str:
        return self.names[self.codes[row]]

    def to_list(self) -> list[str]:
        return [self.names[code] for code in self.codes]


@dataclass(slots=True)
class Columns:
    """Parsed columns, keyed by their index in the file."""

    numbers: dict[int, Array] = field(default_factory=dict)
    texts: dict[int, TextColumn] = field(default_factory=dict)
    repairs: list[str] = field(default_factory=list)

"""Opening of a workbook within limits, since calamine holds each sheet as a dense array."""

import io
import re
from functools import reduce
from pathlib import Path
from zipfile import ZipFile, is_zipfile

from python_calamine import CalamineWorkbook

from synth.errors import InputError

MAX_UNPACKED_BYTES = 1 << 30
MAX_CELLS = 50_000_000
_DIMENSION = re.compile(rb'<dimension ref="(?:\w+:)?([A-Z]{1,3})(\d{1,9})"')
_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,9})"[^<>/]*+>(?!</c>)')


def open_workbook(path: Path) -> CalamineWorkbook:
    file = io.BytesIO(path.read_bytes())  # the extension may be wrong
    if is_zipfile(file):
        _check_size(ZipFile(file))
    file.seek(0)
    return CalamineWorkbook.from_filelike(file)


def _check_size(archive: ZipFile) -> None:
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise InputError(f"unpacks to over {MAX_UNPACKED_BYTES >> 20} MiB. Split it, or export it as CSV.")
    for name in filter(re.compile(r"xl/worksheets/[^/]+\.xml").fullmatch, archive.namelist()):
        with archive.open(name) as sheet:
            is_small = (corner := _DIMENSION.findall(sheet.read(4096))) and _count_cells(corner) <= MAX_CELLS
        # The stated dimension includes empty cells that have a format, which calamine skips.
        if not is_small and _count_cells(_FILLED_CELL.findall(archive.read(name))) > MAX_CELLS:
            raise InputError(
                f"has a sheet that spans over {MAX_CELLS:,} cells. Delete any stray cell far from the table, "
                "or export the table as CSV."
            )


def _count_cells(references: list[tuple[bytes, bytes]]) -> int:
    """Return the area from A1 to the last column and row of `references`, such as (b"AB", b"12")."""
    letters = max({column for column, _ in references}, key=lambda column: (len(column), column), default=b"")
    column_count = reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, letters, 0)
    return column_count * max((int(row) for _, row in references), default=0)

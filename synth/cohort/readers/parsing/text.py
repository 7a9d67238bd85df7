"""Text files, gzip files and spreadsheets, read as one string."""

import csv
import gzip
import io
import re
from collections.abc import Container, Sequence
from pathlib import Path

from python_calamine import CalamineWorkbook

from synth.cohort.readers.formats import infer_reader
from synth.cohort.readers.names import normalise_name
from synth.cohort.readers.parsing.layout import MAX_HEADER_LINES
from synth.cohort.readers.parsing.workbook import open_workbook
from synth.errors import InputError, format_names, suggest_name

MAX_DECOMPRESSED_BYTES = 1 << 30
_UNCHECKED_BYTES = 1 << 27  # a smaller file is decompressed only once
_PADDED_SETTING = re.compile(r"(?m)^([^\W\d][^,;\t\0\n]*+[,;\t]?[^,;\t\0\n]*+)\0+ *$")
_HEADER_BY_SUFFIX = {".eeg": ".vhdr", ".vmrk": ".vhdr", ".fdt": ".set", ".atr": ".hea"}
_TEXT_SUFFIXES = ("", ".csv", ".tsv", ".txt", ".svc", ".gz")


def decode_text(data: bytes) -> str:
    """Decode UTF-8, UTF-16 with a byte-order mark, or Windows-1252, which Excel and devices write."""
    if data.isascii():
        return data.decode()
    from bs4.dammit import UnicodeDammit

    return UnicodeDammit(data, user_encodings=["utf-8", "windows-1252", "latin-1"]).unicode_markup or ""


def clear_lines(text: str, numbers: Container[int]) -> str:
    """Blank out the lines with these `numbers`, which preserves the line numbers in messages."""
    return (
        "\n".join("" if i in numbers else line for i, line in enumerate(text.split("\n"), 1))
        if numbers
        else text
    )


def _read_gzip(path: Path) -> bytes:
    with gzip.open(path) as file:
        data = file.read(_UNCHECKED_BYTES)
        if len(data) < _UNCHECKED_BYTES:
            return data
        if file.seek(MAX_DECOMPRESSED_BYTES + 1) > MAX_DECOMPRESSED_BYTES:  # seeking stores nothing
            raise InputError(f"unpacks to over {MAX_DECOMPRESSED_BYTES >> 20} MiB. Decompress or split it.")
        file.rewind()
        return file.read()


def read_text(path: Path, encoding: str | None = None, skipped_lines: Container[int] = ()) -> str:
    suffix = path.suffix.lower()
    data = _read_gzip(path) if suffix == ".gz" else path.read_bytes()
    try:
        text = data.decode(encoding).removeprefix("\ufeff") if encoding else decode_text(data)
    except UnicodeError, LookupError:
        raise InputError(f"is not {encoding} text. Correct or remove `encoding`.") from None
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = clear_lines(text, skipped_lines)
    if "\0" in text:
        text = _PADDED_SETTING.sub(r"\1", text)
    if "\0" not in text:  # pandas silently truncates a cell at a NUL byte
        return text
    if suffix != ".svc" and (reader := infer_reader(path.name)):
        raise InputError(f"is a {path.suffix} file, not text. Set cohort.reader to {reader}.")
    if suffix in _HEADER_BY_SUFFIX:
        raise InputError(f"belongs to a {_HEADER_BY_SUFFIX[suffix]} file. Let cohort.files match those.")
    if suffix not in _TEXT_SUFFIXES:
        raise InputError(
            f"is a {path.suffix} file, a format that imfsynth does not know. Export it as EDF, FIF, CSV, "
            "Parquet, HDF5, .mat or .npy. If it contains raw numbers, use cohort.reader=binary."
        )
    line_number = text.count("\n", 0, text.index("\0")) + 1
    raise InputError(
        f"line {line_number} holds a NUL byte, so the file is corrupt, compressed or not text. "
        "Restore or decompress it, set cohort.options.encoding, or check cohort.reader."
    )


def read_spreadsheet(path: Path, sheet: int | str, expected_names: Sequence[str] = ()) -> str:
    """Return one sheet as tab-separated text. Sheet 0 stands for the first that has `expected_names`."""
    workbook = open_workbook(path)
    names = workbook.sheet_names
    name = names[sheet] if isinstance(sheet, int) and -len(names) <= sheet < len(names) else str(sheet)
    if name not in names:
        raise InputError(f"has no sheet {sheet}. {suggest_name(name, names)}")
    text = _format_sheet(workbook, name)
    if sheet != 0 or _has_names(text, expected_names):
        return text
    texts = {name: _format_sheet(workbook, name) for name in names[1:]}
    matches = [name for name in texts if _has_names(texts[name], expected_names)]
    if len(matches) > 1:
        raise InputError(f"has a table on each of the sheets {format_names(matches)}. Choose one as `sheet`.")
    return texts[matches[0]] if matches else text


def _has_names(text: str, names: Sequence[str]) -> bool:
    keys = {normalise_name(name) for name in names if not name.isdecimal()}  # these may be column numbers
    lines = text.split("\n", MAX_HEADER_LINES)[:MAX_HEADER_LINES]
    return any(line.strip() and keys <= set(map(normalise_name, line.split("\t"))) for line in lines)


def _format_sheet(workbook: CalamineWorkbook, name: str) -> str:
    """Every row of a merged cell gets the cell's value."""
    worksheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
    rows = worksheet.to_python(skip_empty_area=False)
    for (top, column), (bottom, _) in worksheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            row[column : column + 1] = rows[top][column : column + 1]
    writer = csv.writer(buffer := io.StringIO(), delimiter="\t", lineterminator="\n")
    for row in rows:  # a spreadsheet stores the id 7 as a float
        writer.writerow(int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in row)
    return buffer.getvalue()

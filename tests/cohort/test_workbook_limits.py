import pytest
from openpyxl import Workbook
from openpyxl.styles import Font

from synth.cohort.readers.parsing import workbook
from synth.cohort.readers.parsing.text import read_spreadsheet
from synth.errors import InputError


def write_workbook(path, corner_value=None):
    sheet = (book := Workbook()).active
    sheet.append(["x", "y"])
    sheet.append([1, 2])
    sheet["XFD1048576"].font, sheet["XFD1048576"] = Font(bold=True), corner_value
    book.save(path)
    return path


def test_a_distant_cell_is_refused_only_if_it_has_a_value(tmp_path):
    assert read_spreadsheet(write_workbook(tmp_path / "a.xlsx"), 0) == "x\ty\n1\t2\n"
    with pytest.raises(InputError, match="spans over 50,000,000 cells"):
        read_spreadsheet(write_workbook(tmp_path / "b.xlsx", 3), 0)


def test_the_decompressed_size_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to over"):
        read_spreadsheet(write_workbook(tmp_path / "a.xlsx"), 0)

"""Manifests as spreadsheets and databases export them."""

import math

import pandas as pd
import pytest

from synth.errors import InputError
from tests.cohort.tables import format_table, make_signal

LONGITUDINAL = "record_id,event,age,group\n" + "".join(
    f"{number},visit,,\n{number},enrolment,{50 + number},{'ab'[number % 2]}\n" for number in range(1, 7)
)
FIELDS = {"subject": "record_id", "label": "group"}


@pytest.fixture
def load_manifest(write_file, load_files):
    for number in range(1, 7):
        write_file(f"signals/{number}.csv", format_table(make_signal(seed=number)))

    def load_with_file(file, **keys):
        return load_files(files="signals/{subject}.csv", manifest={"file": file, "fields": FIELDS}, **keys)

    return load_with_file


def test_an_empty_cell_contradicts_nothing(write_file, load_manifest):
    write_file("export.csv", LONGITUDINAL)
    recordings = load_manifest("export.csv", covariates="age").recordings
    assert [(item.label, item.covariates["age"]) for item in recordings] == list(
        zip("bababa", range(51, 57), strict=True)
    )


def test_two_filled_cells_still_contradict(write_file, load_manifest):
    write_file("export.csv", LONGITUDINAL + "2,visit,,b\n")
    with pytest.raises(InputError, match="line 14 contradicts an earlier row for 2"):
        load_manifest("export.csv")


@pytest.mark.parametrize("cell", [">89", "unknown", "#DIV/0!"])
def test_one_text_cell_leaves_a_covariate_numeric(write_file, load_manifest, cell):
    write_file("export.csv", LONGITUDINAL.replace("53", cell))
    cohort = load_manifest("export.csv", covariates="age")
    ages = [recording.covariates["age"] for recording in cohort.recordings]
    assert ages == pytest.approx([51, 52, math.nan, 54, 55, 56], nan_ok=True)
    assert any("age" in note.detail for note in cohort.notes)


def test_the_sheet_with_the_columns_is_found(tmp_path, load_manifest):
    with pd.ExcelWriter(tmp_path / "study.xlsx") as writer:
        pd.DataFrame({"Notes": ["Do not edit"]}).to_excel(writer, sheet_name="About", index=False)
        table = pd.DataFrame({"record_id": range(1, 7), "group": list("aaabbb")})
        table.to_excel(writer, sheet_name="Subjects", index=False)
    assert [recording.label for recording in load_manifest("study.xlsx").recordings] == list("aaabbb")


def test_a_measurement_is_rejected_as_the_label(write_file, load_files):
    for number in range(40):
        write_file(f"signals/s{number}.csv", format_table(make_signal(seed=number)))
    write_file("list.csv", "subject,label\n" + "".join(f"s{number},{100 + number}\n" for number in range(40)))
    with pytest.raises(InputError, match="target"):
        load_files(files="signals/{subject}.csv", manifest="list.csv")

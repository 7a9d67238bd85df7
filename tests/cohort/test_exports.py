"""Metadata rows, units, encodings and id columns in the exports of devices and spreadsheets."""

import gzip

import numpy as np
import openpyxl
import pytest
from scipy.io import savemat

from synth.cohort.channels.units import get_conversion_factor
from synth.errors import InputError
from tests.cohort.tables import UNTIMED, format_table, join_note_details, make_signal

FEATURE_KEYS = {**UNTIMED, "reader": "features", "files": "all.*", "channels": None, "label": "class"}
BODY = format_table(header=None)
UNTIMED_BODY = "".join(line.partition(",")[2] for line in BODY.splitlines(keepends=True))


def assert_expected_values(cohort, scale=1):
    for recording in cohort.recordings:
        np.testing.assert_allclose(recording.values, scale * make_signal(), rtol=1e-6)


@pytest.mark.parametrize(
    ("preamble", "keys"),
    [
        ("x,y\nmV,mV\n", {}),
        ("x,y\n,[mV]\n", {}),
        ("x,y\n-,mV\n", {}),
        ("x,y\nCAL,CAL\nmV,mV\n", {}),
        ("x,y\n32 Hz,32 Hz\n", {"source_rate": None}),
        ("x,y\n32,32\n", {}),
        ("x,y\nSampling rate,32\nStart,10:00\n", {}),
        ("1700000000.000000,1700000000.000000\n32.000000,32.000000\n", {"columns": ["x", "y"]}),
        ("2024-03-01 10:00:00,2024-03-01 10:00:00\n32,32\n", {"columns": ["x", "y"]}),
        ("7,7\n8,9\n", {"columns": ["x", "y"], "options": {"skip": 2}}),
        ("x,y\n7,7\n", {"options": {"skip": [2]}}),
    ],
)
def test_preamble_rows_are_not_samples(write_file, load_files, preamble, keys):
    write_file("a/s1.csv", preamble + UNTIMED_BODY)
    cohort = load_files(**{**UNTIMED, "source_rate": 32, **keys})
    assert_expected_values(cohort)
    assert cohort.recordings[0].rate == 32


def test_conflicting_preamble_rate_is_rejected(write_file, load_files):
    write_file("a/s1.csv", "1700000000,1700000000\n64,64\n" + UNTIMED_BODY)
    with pytest.raises(InputError, match=r"64 Hz, not 32.*line 1 and 2.*options.skip"):
        load_files(**UNTIMED, columns=["x", "y"], source_rate=32)


@pytest.mark.parametrize(("declared", "scale"), [(None, 1), ("mV", 1), ("V", 1e-3)])
def test_stated_units_are_converted(write_file, load_files, declared, scale):
    write_file("a/s1.csv", "t,x,y\ns,mV,mV\n" + BODY)
    write_file("a/s2.csv", "t,x,y\n[s],millivolts,MV\n" + BODY)
    write_file(
        "b/s3.csv", format_table(1000 * make_signal(), times=10 * np.arange(40), header="t,x,y\nms,µV,uV")
    )
    cohort = load_files(units=declared)
    assert_expected_values(cohort, scale)
    assert cohort.traits.units == (declared or "mV",) * 2


def test_incompatible_units_are_rejected(write_file, load_files):
    write_file("a/s1.csv", "t,x,y\ns,mV,mV\n" + BODY)
    write_file("b/s2.csv", "t,x,y\ns,px,px\n" + BODY)
    with pytest.raises(InputError, match="s2 is in px, px, but a/s1 is in mV, mV"):
        load_files()


@pytest.mark.parametrize(
    ("unit", "target_unit", "expected"),
    [
        ("g", "m/s²", 9.80665),
        ("°/s", "rad/s", np.pi / 180),
        ("μV", "mV", 1e-3),
        ("µS", "ms", None),
        ("N", "V", None),
    ],
)
def test_unit_conversion_factors(unit, target_unit, expected):
    assert get_conversion_factor(unit, target_unit) == pytest.approx(expected)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8"])
def test_excel_encodings_are_decoded(write_file, load_files, encoding):
    write_file("a/s1.csv", format_table(header="t,Höhe,Größe €").replace("\n", "\r\n").encode(encoding))
    assert_expected_values(load_files(channels=["Höhe", "Größe €"]))


def test_gzip_table_is_read(write_file, load_files):
    write_file("a/s1.csv.gz", gzip.compress(format_table().encode()))
    assert_expected_values(load_files(files="{label}/{subject}.csv.gz"))


@pytest.mark.parametrize(
    "text", ["x;y\n998;1\n999;2\n1.000;3\n1.001;4\n", "a;b;x;y\n" + "998;999;1.000;1.001\n" * 4]
)
def test_ambiguous_thousands_point_is_rejected(write_file, load_files, text):
    write_file("a/s1.csv", text)
    keys = {**UNTIMED, "source_rate": 10, "channels": None}
    with pytest.raises(InputError, match=r"'1.000' leaves open.*options.decimal"):
        load_files(**keys)
    assert load_files(**keys, options={"decimal": ","}).recordings[0].values.max() == 1001


@pytest.mark.parametrize("suffix", ["npz", "mat"])
def test_matrix_variables_expand_to_channels(tmp_path, load_files, suffix):
    values = np.random.default_rng(0).standard_normal((6, 1000))
    (tmp_path / "a").mkdir()
    matrices, path = {"acc": values[:3].T, "gyro": values[3:]}, tmp_path / f"a/s1.{suffix}"
    savemat(path, matrices) if suffix == "mat" else np.savez(path, **matrices)
    keys = {"files": "{label}/{subject}." + suffix, "reader": None, "channels": ["acc", "gyro"]}
    cohort = load_files(**UNTIMED, **keys, source_rate=50, units={"acc": "g", "gyro": "rad/s"})
    np.testing.assert_allclose(cohort.recordings[0].values, values, rtol=1e-6)
    assert (cohort.traits.channels[3], cohort.traits.units[3]) == ("gyro_1", "rad/s")


def format_feature_table(first_column, ids):
    rows = (f"{row_id},{'ab'[index >= 10]},{index * 7 % 11}.125" for index, row_id in enumerate(ids))
    return "\n".join([f"{first_column},class,score", *rows])


@pytest.mark.parametrize("name", ["id", "Unnamed: 0", "", "Patient ID", "subjectId", "Lfd"])
def test_row_counter_is_not_a_feature(write_file, load_files, name):
    write_file("all.csv", format_feature_table(name, range(20)) + "\n")
    assert load_files(**FEATURE_KEYS).traits.channels == ("score",)


def test_duplicate_ids_require_subject_key(write_file, load_files):
    write_file("all.csv", format_feature_table("patient_id", [index // 2 for index in range(20)]) + "\n")
    with pytest.raises(InputError, match=r"set cohort.subject to patient_id"):
        load_files(**FEATURE_KEYS)
    assert len(load_files(**FEATURE_KEYS, subject="patient_id").subjects) == 10


def test_short_last_value_keeps_feature_row(write_file, load_files):
    write_file("all.csv", format_feature_table("id", range(20)) + "\n20,b,3")
    assert load_files(**FEATURE_KEYS).recordings[-1].values.tolist() == [[3]]


def test_missing_marker_is_not_a_class_or_subject(write_file, load_files):
    write_file("all.csv", format_feature_table("id", range(20)) + "\n20,NA,3.125\n21,none,4.125\n")
    cohort = load_files(**FEATURE_KEYS)
    assert cohort.labels == ("a", "b", "none") and "without a label" in join_note_details(cohort)
    write_file("all.csv", format_feature_table("who", [*range(19), "NA"]) + "\n")
    with pytest.raises(InputError, match="line 21 names no subject"):
        load_files(**FEATURE_KEYS, subject="who")


def test_merged_cells_are_filled_down(tmp_path, load_files):
    workbook = openpyxl.Workbook()
    for row in [("A study",), ("class", "score"), ("ill", 1.5), (None, 2.5), ("well", 3.5), (None, 4.5)]:
        workbook.active.append(row)
    for cells in ("A1:B1", "A3:A4", "A5:A6"):
        workbook.active.merge_cells(cells)
    workbook.save(tmp_path / "all.xlsx")
    assert [recording.label for recording in load_files(**FEATURE_KEYS).recordings] == [
        "ill",
        "ill",
        "well",
        "well",
    ]

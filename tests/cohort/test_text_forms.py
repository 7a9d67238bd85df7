"""Each variant of delimited text gives the reference values, a recorded repair or an error."""

import re
from itertools import count

import numpy as np
import pytest

from synth.cohort.prepare.records import compute_fingerprint
from synth.errors import InputError
from tests.cohort.tables import UNTIMED, format_table, join_note_details, make_signal, replace_line


def make_clock_formatter(template, start):
    def format_timestamp(match):
        second, hundredth = divmod(round(float(match[0]) * 100) + start, 100)
        day, hour = divmod(second // 3600, 24)
        return template.format(
            day=day + 1, time=f"{hour:02}:{second // 60 % 60:02}:{second % 60:02}.{hundredth:02}"
        )

    return lambda text: re.sub(r"(?m)^[\d.]+", format_timestamp, text)


def use_decimal_commas(text):
    return text.replace(",", ";").replace(".", ",")


BEFORE_MIDNIGHT = 8_639_990
VARIANTS = {
    "clean": lambda text: text,
    "semicolons and decimal commas": use_decimal_commas,
    "tabs": lambda text: text.replace(",", "\t"),
    "tabs and decimal commas": lambda text: text.replace(",", "\t").replace(".", ","),
    "aligned with spaces": lambda text: text.replace(",", "   "),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "quoted": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "byte-order mark": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n", 5) + "\n \n",
    "rows of empty cells": lambda text: text.replace("\n", "\n,,\n", 3) + ",,\n",
    "title": lambda text: "Spiral x y t, trial 2, 2024\nRate,100,Hz\n\n" + text,
    "comments": lambda text: "# made by a tablet\n" + text + "# the end\n",
    "spelling of names": lambda text: text.replace("t,x,y", " T , X,Y "),
    "delimiter at the end": lambda text: text.replace("\n", ",\n"),
    "no last line end": lambda text: text.rstrip(),
    "time of day": make_clock_formatter("{time}", 3_600_000),
    "time of day past midnight": make_clock_formatter("{time}", BEFORE_MIDNIGHT),
    "iso": make_clock_formatter("2024-03-0{day}T{time}Z", BEFORE_MIDNIGHT),
    "local dates": make_clock_formatter("0{day}/02/2024 {time}", BEFORE_MIDNIGHT),
    "all at once": lambda text: (
        "\ufeffTitle\r\n" + use_decimal_commas(make_clock_formatter("{time}", 0)(text)).replace("\n", "\r\n")
    ),
}


@pytest.mark.parametrize("samples", [40, 3200], ids=["small", "large"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_text_variant_gives_the_same_values(write_file, load_files, variant, samples):
    values = make_signal(samples)
    write_file("a/s1.csv", VARIANTS[variant](format_table(values)))
    cohort = load_files()
    [recording] = cohort.recordings
    np.testing.assert_array_equal(recording.values, values.astype(np.float32))
    assert (recording.rate, recording.fingerprint, cohort.notes) == (100, compute_fingerprint(values), ())


@pytest.mark.parametrize(
    "variant", ["clean", "semicolons and decimal commas", "aligned with spaces", "blank rows"]
)
def test_headerless_variant_gives_the_same_values(write_file, load_files, variant):
    write_file("a/s1.csv", "Drawn by hand\n" + VARIANTS[variant](format_table(header=None)))
    np.testing.assert_array_equal(
        load_files(columns=["t", "x", "y"]).recordings[0].values, make_signal().astype(np.float32)
    )


def test_pandas_range_header_is_not_a_sample(write_file, load_files):
    write_file("a/s1.csv", format_table(header="0,1,2"))
    [recording] = load_files(**UNTIMED, channels=None, source_rate=5).recordings
    np.testing.assert_array_equal(recording.values, make_signal().astype(np.float32))


def test_system_files_and_extension_case_are_ignored(write_file, load_files):
    write_file("a/s1.CSV", format_table())
    for name in ("a/.DS_Store", "a/._s1.csv", "a/~$s1.csv", "__MACOSX/s1.csv", ".git/s1.csv", "a/README.csv"):
        write_file(name, b"\0\5\x16\7")
    assert load_files().subjects == ("s1",)


@pytest.mark.parametrize("samples", [40, 3200], ids=["small", "large"])
@pytest.mark.parametrize("cell", ["NaN", "inf", "-Infinity", "", "n/a", "1e999"])
def test_missing_value_is_interpolated_and_noted(write_file, load_files, cell, samples):
    values = make_signal(samples)
    write_file("a/s1.csv", replace_line(format_table(values), 7, f"0.05,{cell},{values[1, 5]}"))
    cohort = load_files()
    values[0, 5] = (values[0, 4] + values[0, 6]) / 2
    np.testing.assert_allclose(cohort.recordings[0].values, values, rtol=1e-6)
    assert "missing or infinite" in join_note_details(cohort)


@pytest.mark.parametrize("removed_length", [2, 5, 9, 14])
def test_truncated_line_is_dropped_and_noted(write_file, load_files, removed_length):
    write_file("a/s1.csv", format_table()[:-removed_length])
    cohort = load_files()
    np.testing.assert_array_equal(cohort.recordings[0].values, make_signal()[:, :-1].astype(np.float32))
    assert "line 41, where the file is cut off" in join_note_details(cohort)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("t,x,y\n", "header and no rows"),
        (format_table(make_signal(2)), "only 2 samples"),
        (replace_line(format_table(), 9, "0.07,oops,1"), "line 9, column x: 'oops' is not a number"),
        (replace_line(format_table(make_signal(3200)), 2900, "28.98,1,--"), "line 2900, column y"),
        (replace_line(format_table(), 9, "0.07,1"), "line 9 has 2 cells where 3"),
        (replace_line(format_table(make_signal(3200)), 900, "8.98,1"), "line 900 has 2 cells where 3"),
        (replace_line(format_table(), 9, "0.07,1,2,3"), "line 9 has 4 cells where 3"),
        (replace_line(format_table(), 9, "0.07,1\0\0,2"), "line 9 holds a NUL"),
        (replace_line(format_table(), 9, '0.07,"1,234",2'), "line 9, column x: '1,234' leaves open"),
        (format_table(header="t,x,yy"), "no channel y. Did you mean yy"),
        (format_table(header="t,x,y,z"), "line 2 has 3 cells where 4"),
        (
            replace_line(format_table(make_signal()[[0, 1, 1]], header="t,x,y,remark"), 9, '0.07,1,2,"oh'),
            "line 9 opens a quote",
        ),
        (format_table(header=None), "no header.*cohort.columns"),
        (format_table(np.full((2, 9), np.nan)), "missing or infinite in 9 of 9"),
        (format_table(np.full((2, 9), 1e60)), "beyond"),
        (format_table().encode("utf-16-le"), "NUL byte.*encoding"),
    ],
    ids=count(),
)
def test_invalid_file_reports_cause(write_file, load_files, content, message):
    write_file("a/s1.csv", content)
    with pytest.raises(InputError, match=f"s1.csv: .*{message}"):
        load_files()


def test_corrupt_first_row_is_not_skipped_as_title(write_file, load_files):
    write_file("a/s1.csv", replace_line(format_table(header=None), 1, "#DIV/0!,1,2"))
    with pytest.raises(InputError, match="line 1, column t"):
        load_files(columns=["t", "x", "y"])


def test_explicit_dialect_sets_decimal_and_encoding(write_file, load_files):
    write_file(
        "a/s1.csv", ("é\nt;x;y\n" + "".join(f"0,0{row};1.234,5;2.000\n" for row in range(5))).encode("cp1252")
    )
    cohort = load_files(reader="table", options={"decimal": ",", "encoding": "cp1252"})
    assert cohort.recordings[0].values[:, 0].tolist() == [1234.5, 2000]


def test_all_invalid_files_are_reported_together(write_file, load_files):
    write_file("a/good.csv", format_table())
    write_file("a/s1.csv", "")
    write_file("b/s2.csv", replace_line(format_table(), 4, "0.02,x,1"))
    with pytest.raises(InputError, match=r"(?s)2 of 3 files.*s1.csv: is empty.*s2.csv: line 4"):
        load_files()

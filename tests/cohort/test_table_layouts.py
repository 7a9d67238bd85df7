"""One known signal in many layouts of delimited text: it is read exactly, or the error names the cause."""

import gzip
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import synth
from synth.cohort.readers.base import Source
from synth.cohort.readers.parsing import text as text_module
from synth.cohort.readers.parsing.delimited import DelimitedTable, Dialect
from synth.errors import InputError
from tests.cohort.tables import UNTIMED, join_note_details, make_signal

SIGNAL = np.round(make_signal(120) - 500, 3)
TIMES = np.arange(120) / 50
UNNAMED = {**UNTIMED, "channels": None}
WATCH_TITLES = "Name,Maria Example\nVersion,7.5\nSample Rate,256 hertz\n\nLead,Wrist\nUnit,µV\n\n"
LABCHART_TITLES = "Interval=\t0.02 s\nChannelTitle=\tx\ty\nUnitName=\tmV\tV\nRange=\t2.000 V\t50.00 mV\n"


def format_rows(*columns, delimiter=",", end="\n"):
    return "".join(delimiter.join(map(str, row)) + end for row in zip(*columns, strict=True))


def assert_signal(cohort, expected=SIGNAL, rate=50):
    values = np.hstack([recording.values for recording in cohort.recordings])
    np.testing.assert_array_equal(values, np.float32(expected))
    assert cohort.recordings[0].rate == rate


def format_timestamps(template):
    return [
        format(datetime(2031, 2, 3, 23, 59, 59) + timedelta(seconds=time), template)[:-3] for time in TIMES
    ]


CLOCKS = {
    "t": TIMES,
    "milliSec": 20 * np.arange(120),
    "Time (min)": TIMES / 60,
    "time_days": 3 + TIMES / 86_400,
    "epochNs": 1_927_875_600 * 10**9 + 20_000_000 * np.arange(120),
    "Date": format_timestamps("%Y-%m-%dT%H:%M:%S.%f"),
    "Clock": format_timestamps("%H:%M:%S:%f"),
}
EXTRA_COLUMNS = {"n": np.arange(120), "host": 1.9e9 + TIMES, "Marker": ["start"] + ["idle"] * 119}
TITLES = [[], [["Recorder 9"]], [["Patient", "Maria Example"], ["Rate", "100", "Hz"], []], [["# a comment"]]]


@given(
    delimiter=st.sampled_from([",", ";", "\t", "|"]),
    decimal=st.sampled_from(".,"),
    titles=st.sampled_from(TITLES),
    clock=st.sampled_from([None, *CLOCKS]),
    extra_names=st.sets(st.sampled_from(list(EXTRA_COLUMNS))),
    features=st.sets(st.sampled_from(["units", "long", "footer", "crlf", "repeat", "terminator", "named"])),
    order=st.randoms(use_true_random=False),
)
@settings(max_examples=250, derandomize=True, deadline=None)
def test_generated_layout_gives_the_signal(delimiter, decimal, titles, clock, extra_names, features, order):
    def format_line(cells):
        texts = [str(cell).replace(".", decimal) if isinstance(cell, float) else str(cell) for cell in cells]
        quoted = [f'"{text}"' if delimiter in text else text for text in texts]
        return delimiter.join(quoted) + (";" if "terminator" in features and cells else "")

    columns = {"x": SIGNAL[0], "y": SIGNAL[1]} | {name: EXTRA_COLUMNS[name] for name in sorted(extra_names)}
    keys = {"time": clock, "rate": 50} if clock else {"source_rate": 50}
    columns |= {clock: CLOCKS[clock]} if clock else {}
    if "long" in features:
        columns["who"], keys["subject"] = ["ann"] * 60 + ["bob"] * 60, "who"
    if "named" in features:
        keys["channels"] = ["x", "y"]
    names = order.sample(list(columns), len(columns))
    header = [names] + [["mV" if name in "xy" else "" for name in names]] * ("units" in features)
    rows = list(zip(*(columns[name] for name in names), strict=True))
    rows[60:60] = header * ("repeat" in features)
    lines = map(format_line, [*titles, *header, *rows, *[["End of export"]] * ("footer" in features), []])
    with tempfile.TemporaryDirectory() as root:
        Path(root, "a.csv").write_text(("\r\n" if "crlf" in features else "\n").join(lines))
        cohort = synth.load_cohort({"root": root, "files": "*.csv", "fields": {"label": "a"}, **keys})
    assert sorted(cohort.traits.channels) == ["x", "y"]
    assert_signal(cohort, SIGNAL[["xy".index(name) for name in cohort.traits.channels]])
    assert set(cohort.traits.units) == {"mV" if "units" in features else ""}


@pytest.mark.parametrize("row", ["n/a\tn/a", "\t", "NaN\t", "n/a", '""'])
def test_missing_first_rows_keep_their_positions(write_file, row):
    signal = SIGNAL[: row.count("\t") + 1]
    path = write_file("s1.tsv", f"{row}\n" * 3 + format_rows(*signal, delimiter="\t"))
    source = Source.from_mapping({"root": "."})
    [record] = source.plugin.read(path, source)
    np.testing.assert_array_equal(record.values, np.pad(signal, [(0, 0), (3, 0)], constant_values=np.nan))


def test_decimal_commas_beside_empty_columns(write_file, load_files):
    body = format_rows(TIMES, [""] * 120, [""] * 120, SIGNAL[0], delimiter=";").replace(".", ",")
    write_file("a/s1.csv", '"kind";"from";"hertz";"rows"\n"take";"0,0";"50";"120"\n\nt;Phase;Flag;x\n' + body)
    assert DelimitedTable(write_file("b.csv", body), Dialect()).layout.delimiter == ";"
    assert_signal(load_files(channels=["x"], rate=50), SIGNAL[:1])


@pytest.mark.parametrize("decimal", ".,")
@pytest.mark.parametrize(("titles", "keys"), [(WATCH_TITLES, {}), ("ECG\n", {"source_rate": 256})])
def test_single_column_below_titles(write_file, load_files, decimal, titles, keys):
    write_file("a/s1.csv", titles + format_rows(SIGNAL[0]).replace(".", decimal))
    cohort = load_files(**UNNAMED, **keys)
    assert_signal(cohort, SIGNAL[:1], 256)
    assert (cohort.traits.channels, cohort.traits.units) == ((("ECG",), ("",)) if keys else (("1",), ("µV",)))


def test_ambiguous_comma_is_rejected(write_file, load_files):
    tenths = np.random.default_rng(0).integers(100, 999, 120)
    write_file("a/s1.csv", format_rows(tenths // 10, tenths % 10))
    with pytest.raises(InputError, match=r"one number or two.*options.decimal"):
        load_files(**UNNAMED, source_rate=50)
    assert_signal(load_files(**UNNAMED, source_rate=50, options={"decimal": ","}), [tenths / 10])
    assert_signal(load_files(**UNNAMED, source_rate=50, options={"delimiter": ","}), np.divmod(tenths, 10))


def test_two_integer_columns_stay_two(write_file, load_files):
    write_file("a/s1.csv", format_rows(*(counts := make_signal().astype(int))))
    assert_signal(load_files(**UNNAMED, source_rate=50), counts)


@pytest.mark.parametrize(("interval", "origin"), [(1, 45_000), (60, 45_000), (60, 739_000)])
def test_day_numbers_need_their_unit(write_file, load_files, interval, origin):
    write_file("a/s1.csv", "t,x,y\n" + format_rows(origin + np.arange(120) * interval / 86_400, *SIGNAL))
    with pytest.raises(InputError, match=r"unknown unit.*time_unit to d"):
        load_files(time_unit=None, rate=None)
    assert_signal(load_files(time_unit="d", rate=1 / interval), rate=1 / interval)


@pytest.mark.parametrize("template", ["3/{}/2024", "{}.03.2024", "{}-Mar-24"])
@pytest.mark.parametrize("first_day", [1, 13])
def test_dates_with_a_gap_give_separate_recordings(write_file, load_files, template, first_day):
    times = [f"{template.format(first_day + 2 * (i // 60))} 7:20:{i % 60:02} AM" for i in range(120)]
    write_file("a/s1.csv", "t,x,y\n" + format_rows(times, *SIGNAL))
    cohort = load_files(rate=1)
    assert_signal(cohort, rate=1)
    assert len(cohort.recordings) == 2 and "1.73e+05 s" in join_note_details(cohort)


def test_row_terminator_without_header(write_file, load_files):
    write_file("a/s1.csv", format_rows([2100] * 120, TIMES, *SIGNAL, end=";\n"))
    assert_signal(load_files(subject="1", time="2", channels=None, rate=50))


def test_svc_extension_selects_its_reader(write_file, load_files):
    rows = format_rows(*SIGNAL, 700_000 + 20 * np.arange(120), *[[1] * 120] * 4, delimiter=" ")
    write_file("a/s1.svc", "120\n" + rows)
    assert_signal(load_files(**UNNAMED, reader=None, files="{label}/{subject}.svc"))


@pytest.mark.parametrize(
    "preamble",
    [
        "x,y\nPatient,Maria Example\n",
        "x,y\nAnna,Maria Example\n",
        "x,y\nmV,Maria Example\n",
        "x,y\nPatient,Maria 1970\nDate,Maria\n",
        "Patient,Maria Example\nx,y\n",
        "Patient,Maria Example\n",
        "Name,Maria\nMeasurement Frequency,50 Hz\nSubject Code,\0\0\0\0\n\n",
    ],
)
def test_descriptions_enter_neither_traits_nor_notes(write_file, load_files, preamble):
    write_file("a/s1.csv", preamble + format_rows(*SIGNAL) + "Signed,Maria Example\n")
    cohort = load_files(**UNNAMED, source_rate=50)
    assert_signal(cohort)
    assert "Maria" not in repr([cohort.traits, cohort.notes, cohort.settings])


def test_skipped_lines_may_contain_nul_bytes(write_file, load_files):
    write_file("a/s1.csv", "\0\0\1\n" + format_rows(*SIGNAL))
    assert_signal(load_files(**UNNAMED, source_rate=50, options={"skip": 1}))


@pytest.mark.parametrize("shape", [(1, 2100), (3, 600)])
@pytest.mark.parametrize("end", ["", "\n"])
def test_long_rows_are_channels(write_file, load_files, shape, end):
    values = np.random.default_rng(0).standard_normal(shape).round(4)
    write_file("a/s1.csv", format_rows(*values.T).rstrip() + end)
    cohort = load_files(**UNNAMED, source_rate=50)
    assert_signal(cohort, values)
    assert not cohort.notes


def test_transpose_setting_overrides_detection(write_file, load_files):
    write_file("a/s1.csv", format_rows(["x", "y"], *SIGNAL.T))
    assert_signal(load_files(**UNTIMED, source_rate=50, options={"transpose": True}))
    values = np.random.default_rng(0).standard_normal((600, 9)).round(4)
    write_file("a/s1.csv", format_rows(*values))
    assert_signal(load_files(**UNNAMED, source_rate=50, options={"transpose": False}), values)


def test_sample_counts_are_not_a_sample(write_file, load_files):
    titles = "stairs.acq\n20 msec/sample\n2 channels\nHeart\nmV\nmin\tx\ty\t\n\t120\t120\t\n"
    write_file("a/s1.csv", titles + format_rows(TIMES / 60, *SIGNAL, delimiter="\t", end="\t\n"))
    assert_signal(load_files(**UNNAMED, source_rate=50))
    assert_signal(load_files(time="min", time_unit=None, rate=None, channels=None))


def test_labchart_blocks_are_separate_recordings(write_file, load_files):
    block = LABCHART_TITLES + format_rows(TIMES, *SIGNAL, delimiter="\t").replace("\n", "\t#* stand up\n", 1)
    write_file("a/s1.csv", block + block)
    cohort = load_files(**UNNAMED, source_rate=50)
    assert_signal(cohort, np.tile(SIGNAL, 2))
    assert (cohort.traits.channels, cohort.traits.units) == (("x", "y"), ("mV", "V"))
    assert [recording.length for recording in cohort.recordings] == [120, 120]
    write_file("a/s1.csv", block + block.replace("mV\tV", "V\tV"))
    with pytest.raises(InputError, match="line 127"):
        load_files(**UNNAMED, source_rate=50)


def test_last_rows_of_a_subject_with_a_text_id_are_not_a_footer(write_file, load_files):
    write_file("all.csv", "who,x,y\n" + format_rows([101] * 115 + ["A7"] * 5, *SIGNAL))
    assert_signal(
        load_files(**UNTIMED, files="all.csv", fields={"label": "a"}, subject="who", source_rate=50)
    )


def test_ts_channels_of_two_lengths_are_rejected(write_file, load_files):
    write_file("a.ts", "@classLabel true a\n@data\n1,2,3,4:1,2:a\n")
    with pytest.raises(InputError, match=r"line 3 has channels of different lengths \(4, 2\)"):
        load_files(**UNNAMED, files="a.ts", reader=None)


def test_gzip_size_limit(write_file, load_files, monkeypatch):
    content = ("t,x,y\n" + format_rows(TIMES, *SIGNAL)).encode()
    write_file("a/s1.csv.gz", gzip.compress(content))
    monkeypatch.setattr(text_module, "_UNCHECKED_BYTES", 100)
    monkeypatch.setattr(text_module, "MAX_DECOMPRESSED_BYTES", len(content))
    assert_signal(load_files(files="{label}/{subject}.csv.gz", rate=50))
    monkeypatch.setattr(text_module, "MAX_DECOMPRESSED_BYTES", len(content) - 1)
    with pytest.raises(InputError, match=r"unpacks to over \d+ MiB"):
        load_files(files="{label}/{subject}.csv.gz")


@pytest.mark.parametrize("ages", [[61, "unknown", 58], ["old", "unknown", "young"]])
def test_table_on_a_later_sheet_below_a_title(tmp_path, ages):
    workbook, path = openpyxl.Workbook(), tmp_path / "subjects.xlsx"
    workbook.active.append(["Read me"])
    expected = {"subject": ["s1", "s2", "s3"], "group": ["a", "b", "a"], "age": list(map(str, ages))}
    sheet = workbook.create_sheet("Subjects")
    for row in [["Study", 2031], [], list(expected), *zip(*expected.values(), strict=True)]:
        sheet.append(row)
    workbook.save(path)
    assert DelimitedTable(path, Dialect(sheet="Subjects")).to_dict() == expected
    assert DelimitedTable(path, Dialect(), expected_names=["subject", "group"]).to_dict() == expected
    workbook.copy_worksheet(sheet)
    workbook.save(path)
    with pytest.raises(InputError, match="each of the sheets Subjects"):
        DelimitedTable(path, Dialect(), expected_names=["subject"])


def test_summary_row_is_not_a_subject(write_file, load_files):
    write_file("all.csv", "who,x,y\n" + format_rows(["Max"] * 120, *SIGNAL) + "Total,12.5,7.5\n")
    cohort = load_files(**UNTIMED, files="all.csv", fields={"label": "a"}, subject="who", source_rate=50)
    assert_signal(cohort)
    assert join_note_details(cohort) == "skipped the text below line 121, the last row of data"

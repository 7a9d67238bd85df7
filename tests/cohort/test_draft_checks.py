"""A draft returns the files' values, or asks where rows or columns would be dropped, mixed or misread."""

import errno
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook
from scipy.io import savemat

from synth.cli.main import main
from synth.cohort.drafting.directory import draft_cohort
from synth.cohort.drafting.verification import verify_draft
from synth.cohort.loading import load_cohort
from synth.cohort.settings import CohortSettings
from tests.cohort.signal_files import list_spans, make_raw, save_raw

LENGTH = 200
TIMES = np.arange(LENGTH) / 100


def make_noise(seed, length=LENGTH):
    return np.random.default_rng(seed).normal(size=length).round(3)


@pytest.fixture
def write_tables(write_file):
    def write_each(make_columns, name="{label}/s{number}.csv", **options):
        for number in range(6):
            text = pd.DataFrame(make_columns(number)).to_csv(index=False, **options)
            write_file(name.format(label="ab"[number % 2], number=number, half=number // 2), text)

    return write_each


@pytest.fixture
def answer_draft(tmp_path):
    """Require that the draft asks exactly for `answers`, and load it with them."""

    def load_answered(**answers):
        verify_draft(draft := draft_cohort(tmp_path), tmp_path)
        assert set(draft.questions) == answers.keys()
        keys = {key: value for key, value in (draft.keys | answers).items() if value is not None}
        return load_cohort(CohortSettings.from_mapping({"root": tmp_path, **keys}, key="cohort")), draft

    return load_answered


def make_plain_columns(number):
    return {"time": TIMES, "x": make_noise(number)}


@pytest.mark.parametrize("rate", [102.4, 51.2, 1926, 148.148])
def test_a_shared_rate_is_kept_sample_for_sample(write_tables, answer_draft, rate):
    write_tables(lambda number: {"time": (np.arange(LENGTH) / rate).round(9), "x": make_noise(number)})
    first = answer_draft()[0].recordings[0]
    assert first.rate == pytest.approx(rate, rel=1e-6)
    np.testing.assert_array_equal(first.values[0], np.float32(make_noise(0)))


def test_different_rates_get_the_lowest(write_tables, answer_draft):
    write_tables(lambda number: {"time": TIMES * (1 + number % 2), "x": make_noise(number)})
    assert {recording.rate for recording in answer_draft()[0].recordings} == {50}


def test_another_time_unit_does_not_resample(write_tables, answer_draft):
    write_tables(lambda number: {"time": np.arange(LENGTH) * 50, "x": make_noise(number)})
    assert answer_draft(time_unit="us")[0].recordings[0].rate == 20_000


def test_clocks_counters_and_empty_columns_are_not_channels(write_tables, answer_draft):
    extra = {"c": 1.7e12 + 10 * np.arange(LENGTH), "n": np.arange(LENGTH), "flag": np.nan, "note": "ok"}
    write_tables(lambda number: {**make_plain_columns(number), **extra, "device": 40 + number})
    assert answer_draft()[0].traits.channels == ("x",)


def test_an_unnamed_column_of_codes_is_offered_as_the_label(write_tables, answer_draft):
    codes = np.repeat([1, 4], LENGTH // 2)
    write_tables(lambda number: {**make_plain_columns(number), "c": codes}, "s{number}.csv", header=False)
    cohort, draft = answer_draft(label="c3")
    assert "c3 gives 1, 4" in draft.comments["label"]
    assert (cohort.traits.channels, cohort.labels) == (("c2",), ("1", "4"))


EXTRA_COLUMNS = {
    "epoch_ms": lambda number: 1_700_000_000_000 + 10 * np.arange(LENGTH),
    "packet": lambda number: np.arange(LENGTH) % 128,
    "Trigger": lambda number: (np.arange(LENGTH) % 50 == 0) * 5,
    "unit_no": lambda number: 40 + number,
    "comment": lambda number: ["start"] + [""] * (LENGTH - 1),
    "spare": lambda number: np.nan,
}


@settings(max_examples=20, derandomize=True)
@given(
    names=st.sets(st.sampled_from(sorted(EXTRA_COLUMNS))).flatmap(
        lambda extra: st.permutations(["time", "x", *sorted(extra)])
    ),
    dialect=st.sampled_from([{"sep": ","}, {"sep": "\t"}, {"sep": ";", "decimal": ","}]),
    title=st.sampled_from(["", "Wrist study\n\n"]),
)
def test_a_generated_layout_returns_its_signal(tmp_path_factory, names, dialect, title):
    root = tmp_path_factory.mktemp("layout")
    for number in range(4):
        columns = make_plain_columns(number) | {name: make(number) for name, make in EXTRA_COLUMNS.items()}
        (path := root / f"{'ab'[number % 2]}/s{number}.csv").parent.mkdir(exist_ok=True)
        path.write_text(title + pd.DataFrame(columns)[names].to_csv(index=False, **dialect))
    verify_draft(draft := draft_cohort(root), root)
    assert draft.questions == []
    first = load_cohort(CohortSettings.from_mapping({"root": root, **draft.keys})).recordings[0]
    assert first.rate == 100
    np.testing.assert_array_equal(first.values, np.float32([make_noise(0)]))


def test_text_in_a_dat_file_is_a_table(write_tables, answer_draft):
    write_tables(make_plain_columns, "{label}/s{number}.dat", sep=" ", header=False)
    np.testing.assert_array_equal(answer_draft()[0].recordings[0].values, np.float32([make_noise(0)]))


def test_one_row_is_one_recording(write_file, answer_draft):
    for number in range(4):
        write_file(f"{'ab'[number % 2]}/s{number}.csv", ",".join(map(str, make_noise(number, 2100))) + "\n")
    cohort, _ = answer_draft(source_rate=1000)
    np.testing.assert_array_equal(cohort.recordings[0].values, np.float32([make_noise(0, 2100)]))


@pytest.mark.parametrize("sensors", [["accel", "gyro"], [1, 2]])
def test_alternating_sensors_are_asked_about(write_tables, answer_draft, sensors):
    write_tables(lambda number: {"t": TIMES[:100].repeat(2), "kind": sensors * 100, "x": make_noise(number)})
    cohort, _ = answer_draft(where={"kind": sensors[1]})
    np.testing.assert_array_equal(cohort.recordings[0].values, np.float32([make_noise(0)[1::2]]))


def test_a_sparse_column_is_asked_about(write_tables, answer_draft):
    pulse = np.where(np.arange(LENGTH) % 11, np.nan, 70 + make_noise(9))
    write_tables(lambda number: {**make_plain_columns(number), "pulse": pulse})
    cohort, draft = answer_draft(channels=["x"])
    assert "pulse is 90% empty" in draft.comments["channels"]
    assert {recording.length for recording in cohort.recordings} == {LENGTH}


def test_a_column_that_the_first_file_lacks_is_asked_about(write_tables, answer_draft):
    write_tables(lambda number: make_plain_columns(number) | ({"y": make_noise(9)} if number else {}))
    assert "y is missing from some files" in answer_draft(channels=["x"])[1].comments["channels"]


def test_one_table_without_a_clock_is_asked_for_its_subjects(write_file, answer_draft):
    columns = {"who": np.repeat(["ann", "bob", "cy", "di"], 50), "state": np.repeat(list("abab"), 50)}
    write_file("all.csv", pd.DataFrame({**columns, "x": make_noise(0)}).to_csv(index=False))
    assert len(answer_draft(subject="who", label="state", source_rate=10)[0].subjects) == 4


def test_a_column_that_restarts_the_clock_is_asked_about(write_file, answer_draft):
    columns = {"who": np.repeat(["ann", "bob", "cy"], LENGTH), "time": np.tile(TIMES, 3)}
    write_file("all.csv", pd.DataFrame({**columns, "x": make_noise(0, 3 * LENGTH)}).to_csv(index=False))
    assert answer_draft(subject="who", label=None)[0].subjects == ("ann", "bob", "cy")


@pytest.mark.parametrize(("subject", "count"), [("{folder1}-{subject}", 6), ("{subject}", 3)])
def test_ids_that_repeat_across_directories_are_asked_about(write_tables, answer_draft, subject, count):
    write_tables(make_plain_columns, "{label}/patient{half}.csv")
    cohort, draft = answer_draft(subject=subject, label="{folder1}")
    assert f'"{subject}"' in draft.comments["subject"]
    assert len(cohort.subjects) == count


def test_a_long_table_is_joined_with_a_subject_table(write_file, answer_draft):
    columns = {"Id": np.repeat([70, 71, 72, 73], LENGTH), "Time": np.tile(TIMES, 4)}
    write_file("signals.csv", pd.DataFrame({**columns, "V": make_noise(0, 4 * LENGTH)}).to_csv(index=False))
    write_file("groups.csv", "Id,group\n70,a\n71,b\n72,b\n73,a\n")
    cohort, _ = answer_draft()
    assert [item.subject + item.label for item in cohort.recordings] == ["70a", "71b", "72b", "73a"]
    assert cohort.traits.channels == ("V",)


@pytest.mark.parametrize("name", ["s{number}.csv", "signals/s{number}.csv", "s{number}_walk.csv"])
@pytest.mark.parametrize("is_later_sheet", [False, True])
def test_a_spreadsheet_with_a_title_is_the_manifest(
    write_tables, answer_draft, tmp_path, name, is_later_sheet
):
    write_tables(make_plain_columns, name)
    workbook = Workbook()
    workbook.active.append(["Tremor study 2024"])
    sheet = workbook.create_sheet("Subjects") if is_later_sheet else workbook.active
    for row in (["Exported", 2024], [], ["Code", "Age", "Diagnosis"]):
        sheet.append(row)
    for number in range(6):
        sheet.append([f"s{number}", 60 + number, "ab"[number // 3]])
    workbook.save(tmp_path / "roster.xlsx")
    assert [recording.label for recording in answer_draft()[0].recordings] == list("aaabbb")


def test_a_longitudinal_export_is_the_manifest(write_tables, write_file, answer_draft):
    write_tables(make_plain_columns, "signals/10{number}.csv")
    rows = (f"10{number},enrolment,{number // 3},\n10{number},visit,,{number}\n" for number in range(6))
    write_file("export.csv", "record_id,event,arm,score\n" + "".join(rows))
    assert [recording.label for recording in answer_draft()[0].recordings] == list("000111")


def test_a_numeric_outcome_is_offered_as_the_target(write_tables, write_file, answer_draft):
    write_tables(make_plain_columns, "signals/s{number}.csv")
    write_file("list.csv", "subject,pressure\n" + "".join(f"s{number},12{number}\n" for number in range(6)))
    cohort, draft = answer_draft(manifest={"file": "list.csv", "fields": {"target": "pressure"}})
    assert "write target in place of label" in draft.comments["manifest"]
    assert cohort.targets.tolist() == list(range(120, 126))


def test_variables_beside_a_clock_are_the_channels(tmp_path, answer_draft):
    for number in range(2):
        sensor = {name: make_noise(number + len(name), (LENGTH, 3)) for name in ("Acc", "Gyro")}
        sensor["Time"] = 1.7e15 + 10_000 * np.arange(LENGTH)
        (tmp_path / "ab"[number]).mkdir()
        variables = {"Imu": sensor, "Derived": {"Pose": make_noise(9, (LENGTH, 4))}}
        savemat(tmp_path / f"{'ab'[number]}/s{number}.mat", variables)
    first = answer_draft(time_unit="us")[0].recordings[0]
    assert (first.values.shape, first.rate) == ((6, LENGTH), 100)


def test_per_sample_variables_are_offered_as_labels(tmp_path, answer_draft):
    codes = np.repeat([0, 1, 0, 2], LENGTH // 4)[:, None]
    for number in range(3):
        signals = {"emg": make_noise(number, (LENGTH, 4)), "glove": make_noise(number, (LENGTH, 5))}
        savemat(
            tmp_path / f"S{number}.mat", {**signals, "cue": codes, "repetition": codes, "subject": number}
        )
    options = {"variable": "emg", "axes": ["time", "channel"]}
    cohort, draft = answer_draft(options=options, source_rate=100, label="cue")
    assert "cue gives 0, 1, 2" in draft.comments["label"]
    assert (cohort.labels, len(cohort.traits.channels), len(cohort.subjects)) == (("0", "1", "2"), 4, 3)


def test_init_completes_a_project_after_a_full_disk(tmp_path, monkeypatch, capsys):
    write_bytes = Path.write_bytes

    def fill_disk(path, content):
        if b"stages:" not in content:
            return write_bytes(path, content)
        write_bytes(path, content[:10])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill_disk)
        assert main(["init", str(tmp_path)])
    assert "the disk is full" in capsys.readouterr().err
    (tmp_path / "data.dvc").touch()
    assert not main(["init", str(tmp_path)])
    assert re.search(r"^stages:", (tmp_path / "dvc.yaml").read_text(), re.MULTILINE)
    assert (tmp_path / "data.dvc").read_text()


@pytest.mark.parametrize("ending", ["_raw.fif", ".fif"])
def test_mne_annotation_files_are_drafted_as_events(tmp_path, answer_draft, ending):
    for number in range(4):
        save_raw(raw := make_raw([(0, 8, "rest"), (8, 12, "task")]), tmp_path / f"s{number}{ending}")
        raw.annotations.save(tmp_path / f"s{number}-annot.fif")
    cohort = answer_draft()[0]
    assert len(cohort.subjects) == 4
    assert list_spans(cohort) == [("rest", 0, 799), ("task", 800, 1999)] * 4


def test_a_malformed_only_file_is_drafted_and_reported(tmp_path, write_file):
    rows = [f"17/05/2024 10:25:{second:02}:500,{second % 7 / 3:.2f},a" for second in range(40)]
    write_file("s.csv", "\n".join(["time,x,c", *rows[:20], "1,2,3,4,5", *rows[20:], ""]))
    assert "line 22" in verify_draft(draft_cohort(tmp_path), tmp_path)[0]

"""Start times, clock resets, marked gaps, slow channels, uneven timestamps and overlapping events."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from synth.cohort.prepare.records import PreparedRecord, RecordPreparer
from synth.cohort.prepare.spill import SpillAllocator
from synth.cohort.readers.base import LabelRun, Record
from synth.cohort.settings import CohortSettings
from synth.errors import InputError
from tests.cohort.tables import format_table, join_note_details

NOISE = np.random.default_rng(0).normal(size=(2, 1200)).round(3)


def prepare_ramp(length, overrides=None, **record_fields):
    """Prepare a record at 100 Hz whose values are the row indices."""
    cohort_settings = CohortSettings.from_mapping({"root": ".", "files": "*.npy", **(overrides or {})})
    preparer = RecordPreparer(cohort_settings, cohort_settings.resolved_sources[0], SpillAllocator())
    result = PreparedRecord("s1", "s1", True)
    record = Record(np.arange(length, dtype=float)[None], ["x"], rate=100, **record_fields)
    preparer.prepare_record(result, record, {}, "")
    return result


def list_rows(result):
    return [recording.values[0].astype(int).tolist() for recording in result.recordings]


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"window": 0.5, "hop": 0.3},
        {"window": 0.5, "gaps": "close"},
        {"window": 0.5, "stretch": 20},
        {"prepare": [{"name": "crop", "start": 0.2}, {"name": "resample", "rate": 50}], "rate": None},
    ],
)
def test_start_is_time_of_first_sample(write_file, load_files, overrides):
    times = np.r_[0:200, 1000:1150, 5000:5200] / 100
    values = np.array([times, NOISE[0, : len(times)]])
    values[:, :7] = np.nan
    write_file("a/s1.csv", format_table(values, times=times + 30))
    recordings = load_files(**overrides).recordings
    assert recordings[-1].start >= 50
    for recording in recordings:
        assert recording.start == pytest.approx(recording.values[0, 0], abs=2e-3)


@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 30)), max_size=5), st.booleans())
@settings(max_examples=60, derandomize=True, deadline=None)
def test_marked_gaps_split_record(spans, is_timed):
    gaps = [(start, min(start + length, 200)) for start, length in spans]
    result = prepare_ramp(200, gaps=gaps, times=np.arange(200) / 100 if is_timed else None)
    parts = [[]]
    for row in range(200):
        if any(row == stop for _, stop in gaps):
            parts.append([])
        if not any(start <= row < stop for start, stop in gaps):
            parts[-1].append(row)
    assert list_rows(result) == [part for part in parts if len(part) >= 4]
    assert [round(100 * recording.start) for recording in result.recordings] == [
        rows[0] for rows in list_rows(result)
    ]


@given(st.lists(st.tuples(st.integers(0, 19), st.integers(1, 20)), min_size=1, max_size=5))
@settings(max_examples=60, derandomize=True, deadline=None)
def test_overlap_cuts_only_shared_rows(spans):
    runs = [LabelRun(5 * start, 5 * (start + size), f"c{i}") for i, (start, size) in enumerate(sorted(spans))]
    result = prepare_ramp(200, runs=runs)
    covering = {row: [run.label for run in runs if run.start <= row < run.stop] for row in range(200)}
    actual = {int(row): [item.label] for item in result.recordings for row in item.values[0]}
    assert actual == {row: labels for row, labels in covering.items() if len(labels) == 1}
    assert len({recording.id for recording in result.recordings}) == len(result.recordings)


def test_epoch_across_pause_is_excluded():
    runs = [LabelRun(onset, onset, "a") for onset in (20, 100)]
    result = prepare_ramp(200, {"epoch": [0, 0.3], "gaps": "close"}, runs=runs, gaps=[(110, 110), (50, 50)])
    assert list_rows(result) == [list(range(20, 50))]


def test_record_without_valid_rows_is_excluded():
    for fields in ({"gaps": [(0, 200)]}, {"exclusion": "it is marked as bad"}):
        result = prepare_ramp(200, **fields)
        assert not result.recordings and result.notes[-1].action == "excluded"


def test_notes_quote_no_event_text():
    texts = ["rest", "Maria woke", "Maria asleep", "Maria left"]
    runs = [
        LabelRun(*span, text)
        for span, text in zip([(0, 99), (9, 9), (20, 30), (150, 200)], texts, strict=True)
    ]
    for overrides in ({}, {"labels": ["rest"]}, {"epoch": [0, 0.6]}):
        notes = prepare_ramp(200, overrides, runs=runs).notes
        assert notes and "Maria" not in str(notes)


@pytest.mark.parametrize(("rate", "length"), [(100, 150), (128, 400), (100, 8), (256, 100)])
def test_clock_reset_is_gap(write_file, load_files, rate, length):
    times = np.tile(np.arange(length) / rate, 3).round(3)
    write_file("a/s1.csv", format_table(NOISE[:, : 3 * length], times=times))
    recordings = load_files(rate=rate).recordings
    np.testing.assert_allclose(
        [recording.values for recording in recordings], np.hsplit(NOISE[:, : 3 * length], 3), atol=1e-6
    )
    with pytest.raises(InputError, match="2 gap"):
        load_files(rate=rate, gaps="refuse")


@pytest.mark.parametrize("interval", [3, 11, 100])
def test_slow_channel_is_interpolated(write_file, load_files, interval):
    values = np.array([NOISE[0], np.where(np.arange(1200) % interval == 2, np.arange(1200), np.nan)])
    write_file("a/s1.csv", format_table(values, times=np.arange(1200) / 100))
    cohort = load_files()
    [recording] = cohort.recordings
    np.testing.assert_allclose(recording.values[0], NOISE[0], atol=1e-6)
    np.testing.assert_allclose(recording.values[1, 2:1100], np.arange(2, 1100))
    assert f"channel y, which has a value in every {interval} rows" in join_note_details(cohort)


def test_irregular_sparse_channel_is_refused_by_name(write_file, load_files):
    values = np.array([NOISE[0], np.where(NOISE[1] > 1.6, NOISE[1], np.nan)])
    write_file("a/s1.csv", format_table(values, times=np.arange(1200) / 100))
    with pytest.raises(InputError, match="channel y is missing"):
        load_files()


def test_uneven_timestamps_keep_amplitude(write_file, load_files):
    times = np.cumsum(np.random.default_rng(0).uniform(0.005, 0.015, 2000))
    times -= times[0]
    write_file("a/s1.csv", format_table(np.array([np.sin(50 * np.pi * times), times > 9]), times=times))
    tone, edge = load_files().recordings[0].values
    expected = np.sin(50 * np.pi * np.arange(len(tone)) / 100)
    assert tone @ expected / (expected @ expected) == pytest.approx(1, abs=0.04)
    assert np.count_nonzero(np.abs(edge - np.rint(edge)) > 1e-6) <= 4


def test_stated_rate_applies_to_jittered_timestamps():
    times = np.cumsum(np.random.default_rng(0).uniform(0.008, 0.0123, 300))
    assert prepare_ramp(300, times=times).recordings[0].rate == 100
    assert prepare_ramp(300, times=np.arange(300) / 50).recordings[0].rate == 50


def test_close_timestamps_do_not_amplify_noise(write_file, load_files):
    times = np.cumsum(np.random.default_rng(0).exponential(0.01, 1200) + 1e-5)
    write_file("a/s1.csv", format_table(NOISE, times=times))
    assert max(np.abs(recording.values).max() for recording in load_files().recordings) < 5


def test_rate_estimates_of_one_device_agree(write_file, load_files):
    for number, length in enumerate((500, 610, 720, 830)):
        times = (np.arange(length) / 2000.36).round(7)
        write_file(f"a/s{number}.csv", format_table(NOISE[:, :length], times=times))
    cohort = load_files(rate=None)
    assert {recording.rate for recording in cohort.recordings} == {2000.36} == {cohort.settings["rate"]}
    np.testing.assert_allclose(cohort.recordings[0].values, NOISE[:, :500], atol=1e-6)

"""Gaps, missing values and multi-rate channels, and the notes that record their treatment."""

import edfio
import numpy as np
import pandas as pd
import pytest
import wfdb

from synth.errors import InputError
from tests.cohort.tables import UNTIMED, format_table, join_note_details, make_signal

CLINICAL = {**UNTIMED, "channels": None, "reader": None}


def find_longest_linear_run(cohort):
    """Return the length of the longest run of collinear samples."""
    has_curvature = np.hstack(
        [np.abs(np.diff(recording.values.astype(float), 2)) > 1e-3 for recording in cohort.recordings]
    )
    return max(np.diff(np.flatnonzero(np.r_[True, channel, True])).max() for channel in has_curvature)


@pytest.mark.parametrize(
    ("overrides", "lengths"), [({"window": 2}, [200] * 10), ({}, [1000] * 2), ({"drawing": True}, [2000])]
)
def test_gap_is_not_interpolated_by_default(write_file, load_files, overrides, lengths):
    write_file("a/s1.csv", format_table(make_signal(2000), times=np.r_[:1000, 7000:8000] / 100))
    cohort = load_files(**overrides)
    assert [recording.length for recording in cohort.recordings] == lengths
    np.testing.assert_allclose(
        np.hstack([recording.values for recording in cohort.recordings]), make_signal(2000), rtol=1e-6
    )
    assert "the longest 60 s" in join_note_details(cohort)


@pytest.mark.parametrize("invalid", [slice(1000, 5000), slice(0, 4000), slice(2000, None)])
def test_gap_in_one_channel_applies_to_all(tmp_path, load_files, invalid):
    values = np.random.default_rng(0).standard_normal((6000, 2))
    values[invalid, 1] = np.nan
    (tmp_path / "a").mkdir()
    np.save(tmp_path / "a/s1.npy", values.T)
    overrides = {**CLINICAL, "files": "{label}/{subject}.npy", "source_rate": 100, "window": 2}
    cohort = load_files(**overrides)
    assert len(cohort) == 10 and find_longest_linear_run(cohort) < 4
    assert "4000 rows in which channel 2 is missing" in join_note_details(cohort)
    with pytest.raises(InputError, match="channel 2 is missing"):
        load_files(**overrides, gaps="refuse")


@pytest.mark.parametrize("length", [40, 9000], ids=["small", "large"])
@pytest.mark.parametrize("file_format", ["csv", "tsv", "one column", "xlsx"])
def test_empty_untimed_rows_are_missing_values(tmp_path, load_files, file_format, length):
    frame = pd.DataFrame({"x": np.arange(length) + 0.5, "y": 2.0 * np.arange(length)})
    frame = frame[["x"]] if file_format == "one column" else frame
    incomplete, path = frame.copy(), tmp_path / "a" / f"s1.{'xlsx' if file_format == 'xlsx' else 'csv'}"
    incomplete.iloc[[5, 6, 20]] = np.nan
    path.parent.mkdir()
    if file_format == "xlsx":
        incomplete.to_excel(path, index=False)
    else:
        incomplete.to_csv(path, sep="\t" if file_format == "tsv" else ",", index=False)
    cohort = load_files(**UNTIMED, files="{label}/{subject}.*", channels=list(frame), source_rate=10)
    np.testing.assert_allclose(cohort.recordings[0].values, frame.T)
    assert "missing" in join_note_details(cohort)


@pytest.mark.parametrize(
    "overrides",
    [
        {"rate": 37},
        {"rate": 250},
        {"stretch": 333},
        {"prepare": [{"name": "filter", "high": 5}, "detrend", "centre", "standardise"]},
        {"rate": 50, "prepare": [{"name": "filter", "high": 20}, "resample"], "window": 1},
    ],
)
@pytest.mark.parametrize("jitter", [0, 0.004])
def test_discrete_channel_preserves_categories(write_file, load_files, overrides, jitter):
    times = np.cumsum(np.random.default_rng(0).uniform(0.01 - jitter, 0.01 + jitter, 400))
    values = np.array([np.sin(30 * times), times % 1 > 0.5])
    values[1, 100] = np.nan
    write_file("a/s1.csv", format_table(values, times=times))
    switch = np.hstack(
        [recording.values[1] for recording in load_files(discrete="y", **overrides).recordings]
    )
    assert set(switch) == {0, 1}
    assert np.mean(switch) == pytest.approx(0.5, abs=0.05) and np.count_nonzero(np.diff(switch)) <= 8


def test_low_rate_edf_channel_preserves_length(tmp_path, load_files):
    eeg = np.random.default_rng(0).standard_normal(30 * 256)
    signals = [
        edfio.EdfSignal(eeg, 256, label="EEG"),
        edfio.EdfSignal(np.linspace(95, 98, 30), 1, label="SpO2"),
    ]
    (tmp_path / "a").mkdir()
    edfio.Edf(signals).write(tmp_path / "a/s1.edf")
    [recording] = load_files(**CLINICAL, files="{label}/{subject}.edf").recordings
    np.testing.assert_allclose(recording.values[0], eeg, atol=1e-3)
    np.testing.assert_allclose(recording.values[1, ::256], np.linspace(95, 98, 30), atol=1e-3)


def test_zero_duration_edf_event_does_not_end_run(tmp_path, load_files):
    events = [edfio.EdfAnnotation(*entry) for entry in [(0, None, "rest"), (1, 0, "blink"), (4, 2, "task")]]
    edfio.Edf([edfio.EdfSignal(make_signal(800)[0], 100)], annotations=events).write(tmp_path / "s1.edf")
    cohort = load_files(**CLINICAL, files="{subject}.edf", label="annotations", columns=["x"])
    assert [(entry.label, entry.length) for entry in cohort.recordings] == [("rest", 400), ("task", 200)]


def test_wfdb_preserves_all_samples_per_frame(tmp_path, load_files):
    fast, slow = np.random.default_rng(0).integers(-99, 99, 400), np.arange(100)
    (tmp_path / "a").mkdir()
    np.column_stack([fast.reshape(-1, 4), slow]).astype("<i2").tofile(tmp_path / "a/s1.dat")
    (tmp_path / "a/s1.hea").write_text(
        "s1 2 125 100\ns1.dat 16x4 1/mV 16 0 0 0 0 ECG\ns1.dat 16 1/mmHg 16 0 0 0 0 ABP\n"
    )
    assert wfdb.read_record(tmp_path / "a/s1", layout="uniform").signals.values.shape == (100, 2)
    [recording] = load_files(**CLINICAL, files="{label}/{subject}.hea").recordings
    assert recording.rate == 500
    np.testing.assert_array_equal(recording.values[0], fast)
    np.testing.assert_allclose(recording.values[1, :360:4], slow[:90], atol=0.1)

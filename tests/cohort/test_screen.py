"""Counters, ids and triggers are found by their values in every format, and in arrays."""

import edfio
import mne
import numpy as np
import pandas as pd
import pytest

import synth
from synth.cohort.loading import load_prediction_files
from synth.errors import InputError
from tests.cohort.signal_files import RATE, load_directory, save_raw

LENGTH, SUBJECT_COUNT = 600, 6


def make_values(kind, subject):
    """Return two channels of noise, and between them one of `kind` that depends on the class."""
    values = np.random.default_rng(subject).normal(0, 20, (3, LENGTH)).round()
    rows = np.arange(LENGTH)
    values[1] = {
        "pulses": (rows % 100 < 3) * (1 + subject % 2),
        "wrapping counter": (rows + 7 * subject) % 128,
        "row counter": rows + LENGTH * subject,
        "id": 100 + subject,
        "signal": values[1],
    }[kind]
    return values


def write_recording(path, values, names):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".edf":
        limits = {"physical_range": (-32768, 32767), "physical_dimension": "uV"}
        rows = zip(names, values, strict=True)
        edfio.Edf([edfio.EdfSignal(row, RATE, label=name, **limits) for name, row in rows]).write(path)
    elif path.suffix == ".fif":
        save_raw(mne.io.RawArray(values, mne.create_info(names, RATE, "misc"), verbose="error"), path)
    elif path.suffix == ".csv":
        pd.DataFrame(values.T, columns=names).to_csv(path, index=False)
    else:
        np.save(path, values)


@pytest.mark.parametrize(
    ("suffix", "reader", "kind", "name"),
    [
        (".edf", "edf", "pulses", "AUX"),
        (".edf", "edf", "wrapping counter", "COUNTER"),
        (".fif", "mne", "pulses", "AUX"),
        (".fif", "mne", "id", "AUX"),
        (".csv", "table", "pulses", "AUX"),
        (".csv", "table", "id", "AUX"),
        (".npy", "array", "row counter", "2"),
        (".npy", "array", "pulses", "2"),
        (".npy", "array", "signal", "2"),
    ],
)
def test_only_signals_are_loaded_for_training_and_prediction(tmp_path, suffix, reader, kind, name):
    paths = [tmp_path / "ab"[subject % 2] / f"s{subject}{suffix}" for subject in range(SUBJECT_COUNT)]
    for subject, path in enumerate(paths):
        write_recording(path, make_values(kind, subject), ["Cz", name, "Pz"])
    keys = {"files": f"{{label}}/{{subject}}{suffix}", "reader": reader, "source_rate": RATE}
    cohort = load_directory(tmp_path, **keys)
    expected = make_values(kind, 0)[slice(None) if kind == "signal" else [0, 2]]
    np.testing.assert_array_equal(cohort.recordings[0].values, expected)
    assert any(f"column {name} is taken for" in note.detail for note in cohort.notes) == (kind != "signal")
    [recording] = load_prediction_files(cohort.settings, paths[:1]).recordings
    np.testing.assert_array_equal(recording.values, expected)
    assert len(load_directory(tmp_path, **keys, channels=["Cz", name, "Pz"]).traits.channels) == 3


def test_a_file_of_many_records_is_screened(tmp_path):
    signals = np.array([make_values("row counter", subject) for subject in range(SUBJECT_COUNT)])
    np.savez(tmp_path / "all.npz", X=signals, y=np.arange(SUBJECT_COUNT) % 2)
    cohort = load_directory(tmp_path, "all.npz", reader="array", label="y", source_rate=RATE)
    np.testing.assert_array_equal(cohort.to_arrays()[0], signals[:, [0, 2]])


@pytest.mark.parametrize(("kind", "noun"), [("row counter", "a counter"), ("pulses", "a trigger")])
def test_an_array_with_an_unnamed_counter_or_trigger_is_refused(kind, noun):
    X, y = [make_values(kind, subject) for subject in range(SUBJECT_COUNT)], np.arange(SUBJECT_COUNT) % 2
    with pytest.raises(InputError, match=rf"X\[:, 1\] behaves like {noun}"):
        synth.Cohort.from_arrays(X, y, rate=RATE)
    assert synth.Cohort.from_arrays(X, y, rate=RATE, channels=list("abc")).traits.channels == tuple("abc")


@pytest.mark.parametrize("row_count", [40, 25_000])
def test_a_feature_array_with_row_numbers_is_refused(row_count):
    rng = np.random.default_rng(0)
    order = rng.permutation(row_count)
    with pytest.raises(InputError, match=r"X\[:, 2\] behaves like an id"):
        synth.Cohort.from_arrays(np.c_[rng.normal(size=(row_count, 2)), order], order < 20)


@pytest.mark.parametrize("is_clock", [True, False])
def test_a_shuffled_time_column_is_a_feature_only_if_it_is_a_duration(is_clock):
    rng = np.random.default_rng(0)
    times = 0.5 * rng.permutation(40) if is_clock else rng.gamma(4, size=40)
    frame = pd.DataFrame({"time": times, "speed": rng.normal(size=40)})
    assert ("time" in synth.Cohort.from_arrays(frame, np.arange(40) % 2).traits.channels) != is_clock

"""Each reader is compared with the format's reference library on the same file."""

import gzip
import json
import sys

import h5py
import hdf5storage
import mne
import numpy as np
import pandas as pd
import pytest
import scipy.io

import synth
from synth.errors import InputError

SIGNAL = np.random.default_rng(0).normal(0, 20, (2, 400))
VOLTS = {"uV": 1e-6, "V": 1}


@pytest.fixture
def class_directory(tmp_path):
    (tmp_path / "a").mkdir()
    return tmp_path / "a"


def load_directory(class_directory, files, **keys):
    return synth.load_cohort({"root": str(class_directory.parent), "files": "{label}/" + files, **keys})


def make_raw(seed=0):
    values = 1e-6 * (SIGNAL if seed == 0 else np.random.default_rng(seed).normal(0, 20, SIGNAL.shape))
    return mne.io.RawArray(values, mne.create_info(["C3", "C4"], 100, "eeg"), verbose=False)


def save_raw(recording, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".fif":
        recording.save(path, verbose="error")
    else:
        recording.export(path, verbose="error")


@pytest.mark.parametrize("suffix", ["vhdr", "set", "fif"])
def test_eeg_matches_mne(class_directory, suffix):
    save_raw(make_raw(), class_directory / f"s1.{suffix}")
    cohort = load_directory(class_directory, "{subject}." + suffix)
    expected = mne.io.read_raw(class_directory / f"s1.{suffix}", verbose="error").get_data()
    [recording] = cohort.recordings
    assert (cohort.traits.channels, recording.rate) == (("C3", "C4"), 100)
    np.testing.assert_allclose(recording.values * VOLTS[cohort.traits.units[0]], expected, rtol=1e-6)


def test_gdf_matches_mne(class_directory):
    def pack_twice(value, dtype):
        return np.array([value] * 2, dtype).tobytes()

    header = b"GDF 1.25" + b"X X".ljust(80) + b" " * 80 + b"2020010112000000" + np.int64(768).tobytes()
    header += bytes(44) + np.int64(4).tobytes() + np.array([1, 1, 2], "<u4").tobytes()
    header += b"C3".ljust(16) + b"C4".ljust(16) + b" " * 160 + b"uV".ljust(8) * 2
    header += (
        pack_twice(-100, "<f8")
        + pack_twice(100, "<f8")
        + pack_twice(-32767, "<i8")
        + pack_twice(32767, "<i8")
    )
    header += b" " * 160 + pack_twice(100, "<i4") + pack_twice(3, "<i4") + bytes(64)
    records = (SIGNAL * 327.67).astype("<i2").reshape(2, 4, 100).transpose(1, 0, 2)
    (class_directory / "s1.gdf").write_bytes(header + records.tobytes() + bytes([1]) + bytes(7))
    cohort = load_directory(class_directory, "{subject}.gdf")
    volts = cohort.recordings[0].values * VOLTS[cohort.traits.units[0]]
    np.testing.assert_allclose(
        volts, mne.io.read_raw(class_directory / "s1.gdf", verbose="error").get_data(), rtol=1e-6
    )
    np.testing.assert_allclose(volts, 1e-6 * SIGNAL, atol=1e-8)


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file["EEG/data"], file["EEG/srate"] = SIGNAL, 100.0


NESTED = {"EEG": {"data": SIGNAL, "srate": 100.0}}


@pytest.mark.parametrize(
    ("suffix", "write_variables"),
    [
        ("mat", lambda path: scipy.io.savemat(path, NESTED)),
        ("mat", lambda path: hdf5storage.savemat(str(path), NESTED, store_python_metadata=False)),
        ("h5", write_hdf5),
    ],
)
def test_nested_variables_preserve_values_and_axes(class_directory, suffix, write_variables):
    write_variables(class_directory / f"s1.{suffix}")
    options = {"variable": "EEG.data", "rate": "EEG.srate"}
    [recording] = load_directory(class_directory, "{subject}." + suffix, options=options).recordings
    assert recording.rate == 100
    np.testing.assert_allclose(recording.values, SIGNAL, rtol=1e-6)


@pytest.mark.parametrize("suffix", ["parquet", "csv.gz"])
def test_tables_match_pandas(class_directory, suffix):
    frame, path = (
        pd.DataFrame({"t": np.arange(400) / 100, "x": SIGNAL[0], "y": SIGNAL[1]}),
        class_directory / f"s1.{suffix}",
    )
    frame.to_parquet(path) if suffix == "parquet" else frame.to_csv(path, index=False)
    [recording] = load_directory(class_directory, "{subject}." + suffix, time="t", time_unit="s").recordings
    assert recording.rate == pytest.approx(100)
    np.testing.assert_allclose(recording.values, SIGNAL, rtol=1e-6)


def test_variable_pattern_yields_one_record_per_task(class_directory):
    scipy.io.savemat(class_directory / "s1.mat", {"trial": {"walk": SIGNAL, "rest": -SIGNAL[:, :300]}})
    cohort = load_directory(
        class_directory, "{subject}.mat", options={"variable": "trial.{task}"}, source_rate=100
    )
    assert {recording.get_group("task"): recording.length for recording in cohort.recordings} == {
        "walk": 400,
        "rest": 300,
    }


def test_missing_extra_is_reported(class_directory, monkeypatch):
    save_raw(make_raw(), class_directory / "s1.fif")
    monkeypatch.setitem(sys.modules, "mne", None)
    with pytest.raises(InputError, match=r"\.fif.*imfsynth\[mne\]"):
        load_directory(class_directory, "{subject}.fif")


def test_unknown_format_is_reported(class_directory):
    (class_directory / "s1.xdf").write_bytes(b"XDF:" + bytes(range(256)))
    with pytest.raises(InputError, match=r"(?i)xdf.*export"):
        load_directory(class_directory, "{subject}.xdf", source_rate=100)


@pytest.fixture
def bids_root(tmp_path):
    (tmp_path / "dataset_description.json").write_text("{}")
    (tmp_path / "participants.tsv").write_text("participant_id\tgroup\nsub-01\tpatient\nsub-02\tcontrol\n")
    return tmp_path


def test_bids_labels_come_from_participants_or_events(bids_root):
    for number in (1, 2):
        stem = bids_root / f"sub-0{number}/ses-a/eeg/sub-0{number}_ses-a_task-grip"
        save_raw(make_raw(number), stem.with_name(f"{stem.name}_eeg.vhdr"))
        stem.with_name(f"{stem.name}_events.tsv").write_text(
            "onset\tduration\ttrial_type\n0.5\t1\tleft\n2\t1.5\tright\n"
        )
    participants = synth.load_cohort({"root": str(bids_root), "label": "group"})
    assert [
        (recording.label, recording.get_group("task"), recording.get_group("session"), recording.length)
        for recording in participants.recordings
    ] == [("patient", "grip", "a", 400), ("control", "grip", "a", 400)]
    left, right, *_ = synth.load_cohort({"root": str(bids_root), "label": "trial_type"}).recordings
    assert (left.label, right.label, right.length) == ("left", "right", 150)
    np.testing.assert_array_equal(left.values, participants.recordings[0].values[:, 50:150])


def test_bids_table_uses_sidecar_rate(bids_root):
    (bids_root / "task-rest_physio.json").write_text(
        json.dumps({"SamplingFrequency": 80, "Columns": ["ecg", "breath"]})
    )
    for number in (1, 2):
        (bids_root / f"sub-0{number}/beh").mkdir(parents=True)
        with gzip.open(bids_root / f"sub-0{number}/beh/sub-0{number}_task-rest_physio.tsv.gz", "wt") as file:
            np.savetxt(file, make_raw(number).get_data().T * 1e6, delimiter="\t")
    cohort = synth.load_cohort({"root": str(bids_root), "label": "group"})
    assert (cohort.traits.channels, {recording.rate for recording in cohort.recordings}) == (
        ("ecg", "breath"),
        {80},
    )

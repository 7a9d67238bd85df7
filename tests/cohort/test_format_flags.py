"""Pauses, bad spans, bad channels, triggers, units and variables are read as their format defines them."""

import h5py
import hdf5storage
import mne
import numpy as np
import pybv
import pytest
import scipy.io

from synth.cohort.loading import load_prediction_files
from synth.cohort.readers.parsing.variables import MAX_DEPTH, read_variables
from synth.errors import InputError
from tests.cohort.signal_files import (
    list_spans,
    load_directory,
    make_indexed_values,
    make_raw,
    save_raw,
    write_edf,
    write_physio,
)

LABEL = {"fields": {"label": "a"}}
STEM = "sub-01/eeg/sub-01_task-sit"
SPLIT_SPANS = [("a", 0, 499), ("a", 500, 1199), ("a", 1205, 1999)]


@pytest.fixture
def bids_root(write_file):
    write_file("participants.tsv", "participant_id\tgroup\nsub-01\ta\nsub-02\ta\n")
    return write_file("dataset_description.json", "{}").parent


@pytest.mark.parametrize("suffix", ["fif", "vhdr", "set", "edf"])
def test_pauses_and_bad_spans_are_gaps(tmp_path, suffix):
    annotations, path = [(5, 0, "EDGE boundary"), (12, 0.05, "BAD_blink")], tmp_path / f"s1.{suffix}"
    write_edf(path, annotations) if suffix == "edf" else save_raw(make_raw(annotations), path)
    cohort = load_directory(tmp_path, path.name, **LABEL)
    assert list_spans(cohort) == SPLIT_SPANS
    assert any("1 pause(s) and 1 bad span(s)" in note.detail for note in cohort.notes)
    kept = load_directory(tmp_path, path.name, options={"keep_bad": True}, **LABEL)
    assert list_spans(kept) == [("a", 0, 499), ("a", 500, 1999)]


def test_brainvision_markers_are_gaps(tmp_path):
    save_raw(make_raw(), tmp_path / "s1.vhdr")
    with (tmp_path / "s1.vmrk").open("a") as file:
        file.write(
            "Mk1=New Segment,,1,1,0\nMk2=New Segment,,501,1,0\nMk3=Bad Interval,Userdefined,1201,5,0\n"
        )
    assert list_spans(load_directory(tmp_path, "s1.vhdr", **LABEL)) == SPLIT_SPANS


def test_eeglab_boundary_lies_between_two_samples(tmp_path):
    save_raw(make_raw([(5.005, 3, "boundary")]), tmp_path / "s1.set")
    assert list_spans(load_directory(tmp_path, "s1.set", **LABEL)) == [("a", 0, 500), ("a", 501, 1999)]


def test_bids_events_flag_gaps_whatever_the_label(bids_root, write_file):
    write_edf(bids_root / f"{STEM}_eeg.edf")
    write_file(
        f"{STEM}_events.tsv", "onset\tduration\ttrial_type\n0\t20\ta\n5\tn/a\tboundary\n12\t0.05\tBAD_x\n"
    )
    for label in ("group", "trial_type"):
        assert list_spans(load_directory(bids_root, label=label)) == SPLIT_SPANS


def test_class_called_bad_is_not_a_flag(tmp_path):
    write_edf(tmp_path / "s1.edf", [(0, 5, "bad"), (5, 5, "badminton")])
    cohort = load_directory(tmp_path, "s1.edf", label="annotations")
    assert list_spans(cohort) == [("bad", 0, 499), ("badminton", 500, 999)]


@pytest.mark.parametrize("is_bids", [False, True])
def test_bad_channels_are_never_inputs(bids_root, write_file, is_bids):
    names, keys = ("Cz", "Pz", "Oz", "Fz"), {"label": "group"}
    for subject, bad in (("01", "Pz"), ("02", "Oz")):
        stem = STEM.replace("01", subject)
        if is_bids:
            write_edf(bids_root / f"{stem}_eeg.edf", names=names)
            rows = [f"{name}\tEEG\t{'bad' if name == bad else 'good'}\n" for name in names]
            write_file(f"{stem}_channels.tsv", "name\ttype\tstatus\n" + "".join(rows))
        else:
            save_raw(make_raw(names=names, bads=[bad]), bids_root / f"{subject}.fif")
            keys = {"files": "{subject}.fif", **LABEL}
    cohort = load_directory(bids_root, **keys)
    assert (cohort.traits.channels, len(cohort.recordings)) == (("Cz", "Fz"), 2)
    assert any("left out channel Pz" in note.detail for note in cohort.notes)
    named = load_directory(bids_root, channels=["Cz", "Pz"], **keys)
    assert [recording.subject for recording in named.recordings] == ["02"]
    assert load_directory(bids_root, options={"keep_bad": True}, **keys).traits.channels == names


def test_trigger_channels_are_inputs_only_if_named(bids_root, write_file):
    write_edf(path := bids_root / f"{STEM}_eeg.edf", names=("Cz", "Status", "DC1"))
    write_file(f"{STEM}_channels.tsv", "name\ttype\nCz\tEEG\nStatus\tMISC\nDC1\tTRIG\n")
    assert load_directory(path.parent, path.name, **LABEL).traits.channels == ("Cz", "DC1")
    assert load_directory(bids_root, label="group").traits.channels == ("Cz",)
    named = ["Cz", "Status", "DC1"]
    assert load_directory(bids_root, label="group", channels=named).traits.channels == tuple(named)


@pytest.mark.parametrize("naming", ["neuromag", "bids"])
def test_split_fif_is_read_once(tmp_path, naming):
    values = np.tile(1e-6 * np.arange(40_000), (8, 1))
    raw = mne.io.RawArray(values, mne.create_info(8, 100, "eeg"), verbose="error")
    raw.save(tmp_path / "s1_eeg.fif", split_size="1.5MB", split_naming=naming, verbose="error")
    assert len(list(tmp_path.iterdir())) > 2
    cohort = load_directory(tmp_path, "{subject}_*.fif", **LABEL)
    assert list_spans(cohort) == [("a", 0, 39_999)]
    assert len(load_prediction_files(cohort.settings, [tmp_path]).recordings) == 1


def test_numbered_fif_that_is_no_part_is_a_recording(tmp_path):
    for name in ("s1.fif", "s1-1.fif"):
        save_raw(make_raw(), tmp_path / name)
    assert len(load_directory(tmp_path, "*.fif", **LABEL).recordings) == 2


@pytest.mark.filterwarnings("ignore:Encountered unsupported")
def test_channels_that_are_not_voltages_keep_their_stored_values(tmp_path):
    values, names = make_indexed_values(), ["Cz", "GSR"]
    data, units = values * [[1e-6], [1]], ["µV", "µS"]
    pybv.write_brainvision(
        data=data, sfreq=100, ch_names=names, fname_base="s1", folder_out=tmp_path, unit=units
    )
    save_raw(make_raw(names=names, types=["eeg", "misc"]), tmp_path / "s1.set")
    eeg = scipy.io.loadmat(tmp_path / "s1.set", simplify_cells=True)
    eeg["chanlocs"] = np.array([("Cz", "EEG"), ("GSR", "MISC")], [("labels", object), ("type", object)])
    scipy.io.savemat(tmp_path / "s1.set", {key: eeg[key] for key in eeg if key[0] != "_"} | {"data": values})
    for name, unit in (("s1.vhdr", "uS"), ("s1.set", "")):
        cohort = load_directory(tmp_path, name, **LABEL)
        assert cohort.traits.units == ("uV", unit)
        np.testing.assert_allclose(cohort.recordings[0].values, values, rtol=1e-5)


@pytest.mark.parametrize(("unit", "expected"), [(b"mV", 50_000), (b"\xb5V", 50), (b"uV", 50), (b"V", 5e7)])
def test_gdf_1_applies_the_stated_unit(tmp_path, unit, expected):
    header = b"GDF 1.25" + b"X X".ljust(160) + b"2020010112000000" + np.int64(512).tobytes() + bytes(44)
    header += np.int64(1).tobytes() + np.array([1, 1, 1], "<u4").tobytes() + b"Cz".ljust(96) + unit.ljust(8)
    header += np.array([-100.0, 100]).tobytes() + np.array([-100, 100]).tobytes() + b" " * 80
    header += np.array([100, 3], "<i4").tobytes() + bytes(32)
    (tmp_path / "s1.gdf").write_bytes(
        header + np.tile([49, 51], 50).astype("<i2").tobytes() + b"\1" + bytes(7)
    )
    [recording] = load_directory(tmp_path, "s1.gdf", units="uV", **LABEL).recordings
    assert recording.values.mean() == pytest.approx(expected)


@pytest.mark.parametrize(("code", "expected"), [(4274, 50_000), (4275, 50), (4256, 5e7)])
def test_gdf_2_applies_the_unit_code(tmp_path, code, expected):
    header = b"GDF 2.20" + b"X X".ljust(66) + bytes(14) + bytes(64) + bytes(32) + np.uint16(2).tobytes()
    header += bytes(50) + np.int64(1).tobytes() + np.array([1, 1], "<u4").tobytes() + np.uint32(1).tobytes()
    header += b"Cz".ljust(96) + bytes(6) + np.uint16(code).tobytes()
    header += np.array([-100.0, 100, -100, 100]).tobytes() + bytes(80)
    header += np.array([100, 3], "<i4").tobytes() + bytes(32)
    (tmp_path / "s1.gdf").write_bytes(header + np.tile([49, 51], 50).astype("<i2").tobytes())
    [recording] = load_directory(tmp_path, "s1.gdf", units="uV", **LABEL).recordings
    assert recording.values.mean() == pytest.approx(expected)


def test_mat_versions_give_the_same_variables(tmp_path):
    rng = np.random.default_rng(0)
    trials = np.empty((1, 3), [("signal", object), ("side", object)])
    for index in range(3):
        trials[0, index] = rng.normal(size=(2, 30)), np.str_("left")
    variables = {
        "cube": rng.normal(size=(12, 1, 300)),
        "trials": trials,
        "info": {"rate": 100.0, "site": "Köln"},
    }
    variables["cells"] = np.fromiter([rng.normal(size=(1, 5)), rng.normal(size=(1, 7))], object)[None]
    scipy.io.savemat(tmp_path / "old.mat", variables)
    hdf5storage.savemat(str(tmp_path / "new.mat"), variables, store_python_metadata=False)
    expected, actual = read_variables(tmp_path / "old.mat"), read_variables(tmp_path / "new.mat")
    assert actual.keys() == expected.keys() >= {"trials.3.signal", "cells.2"}
    for name, values in expected.items():
        np.testing.assert_array_equal(actual[name], values)
        assert actual[name].shape == values.shape


def test_excessive_nesting_and_unstored_sizes_are_rejected(tmp_path):
    hdf5storage.savemat(str(path := tmp_path / "deep.mat"), {"x": 1.0})
    with h5py.File(path, "a") as file:
        file.create_group("/".join("a" * (MAX_DEPTH + 1)))
    with pytest.raises(InputError, match=f"more than {MAX_DEPTH} deep"):
        read_variables(path)
    with h5py.File(path := tmp_path / "large.h5", "w") as file:
        file.create_dataset("x", (10**11,), "f8", chunks=(1000,))
    with pytest.raises(InputError, match="800,000,000,000 bytes"):
        read_variables(path)


@pytest.mark.parametrize("template", ["2031-02-03 09:00:{:06.3f}", "09:00:{:06.3f}", "{:.2f}"])
@pytest.mark.parametrize("dtype", [object, str])
def test_mat_times_may_be_text(tmp_path, template, dtype):
    times = np.array([template.format(index / 50) for index in range(2000)], dtype)
    scipy.io.savemat(tmp_path / "s1.mat", {"x": make_indexed_values(), "t": times})
    cohort = load_directory(tmp_path, "s1.mat", time="t", channels=["1", "2"], **LABEL)
    assert (cohort.recordings[0].rate, list_spans(cohort)) == (50, [("a", 0, 1999)])


def test_variables_with_one_value_per_sample_split_a_recording(tmp_path):
    variables = {"stimulus": np.repeat([0, 1, 0, 1, 2], 400), "repetition": np.repeat([0, 1, 0, 2, 1], 400)}
    scipy.io.savemat(tmp_path / "s1.mat", {"emg": make_indexed_values(), **variables})
    keys = {"label": "stimulus", "recording": "repetition", "source_rate": 100, "channels": ["1", "2"]}
    spans = sorted(list_spans(load_directory(tmp_path, "{subject}.mat", **keys)), key=lambda span: span[1])
    assert spans == [(label, 400 * index, 400 * index + 399) for index, label in enumerate("01012")]


@pytest.mark.parametrize("scale", [1, 1000])
def test_clock_and_counter_rows_of_an_array_are_inputs_only_if_named(tmp_path, scale):
    np.save(tmp_path / "s1.npy", np.vstack([make_indexed_values(), scale * (7 + np.arange(2000) / 100)]))
    keys = {"source_rate": 100, **LABEL}
    assert load_directory(tmp_path, "s1.npy", **keys).traits.channels == ("2",)
    assert load_directory(tmp_path, "s1.npy", channels=["1", "3"], **keys).traits.channels == ("1", "3")


def test_hdf5_paths_name_channels(tmp_path):
    values, paths = make_indexed_values(6), ["Sensors/1/Accelerometer", "Sensors/1/Gyroscope"]
    with h5py.File(tmp_path / "s1.h5", "w") as file:
        file[paths[0]], file[paths[1]] = values[:3].T, values[3:].T
        file["Sensors/1/Time"] = np.arange(2000, dtype="u8") * 10_000 + 1_700_000_000_000_000
    cohort = load_directory(tmp_path, "s1.h5", channels=paths, time="Sensors/1/Time", time_unit="us", **LABEL)
    np.testing.assert_allclose(cohort.recordings[0].values, values, rtol=1e-6)
    [predicted] = load_prediction_files(cohort.settings, [tmp_path]).recordings
    np.testing.assert_array_equal(predicted.values, cohort.recordings[0].values)


def test_join_parses_only_the_selected_columns(tmp_path, write_file):
    for sensor, offset in (("acc", 0), ("gyro", 7)):
        rows = [f"note {index},{index / 50},{index + offset},{index % 5}\n" for index in range(100)]
        write_file(f"s1_{sensor}.csv", "comment,t,x,y\n" + "".join(rows))
    keys = {"join": "sensor", "time": "t", "channels": ["gyro_x", "acc_x"], **LABEL}
    [recording] = load_directory(tmp_path, "{subject}_{sensor}.csv", **keys).recordings
    np.testing.assert_array_equal(recording.values, np.arange(100) + np.array([[7], [0]]))


@pytest.mark.parametrize(
    ("sidecar", "message"),
    [({"StartTime": "soon"}, "invalid StartTime"), ({"SamplingFrequency": 0}, "invalid SamplingFrequency")],
)
def test_invalid_sidecar_value_is_named(bids_root, sidecar, message):
    write_physio(bids_root / f"{STEM}_physio.tsv.gz", make_indexed_values(), Columns=["a", "b"], **sidecar)
    with pytest.raises(InputError, match=message):
        load_directory(bids_root, label="group")

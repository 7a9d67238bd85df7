"""Files in the layouts of device exports. Each is written here from a known signal."""

import gzip

import edfio
import numpy as np
import pybv
import pytest
import scipy.io

import synth

TIME = np.arange(400) / 100
SIGNAL = 50 + 20 * np.sin([9 * TIME, 31 * TIME]) + np.random.default_rng(0).standard_normal((2, 400))


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "a").mkdir()
    return tmp_path / "a"


def load_export(path, **settings):
    pattern = "{label}/" if "label" not in settings and "events" not in settings else "a/"
    pattern += "{subject}" + "".join(path.suffixes)
    return synth.load_cohort({"root": str(path.parents[1]), "files": pattern, **settings})


def assert_signal(cohort, expected, rate, *, tolerance=0.01):
    [recording] = cohort.recordings
    assert recording.rate == rate
    np.testing.assert_allclose(recording.values, expected, atol=tolerance)


def write_table(path, header, columns):
    np.savetxt(path, np.transpose(columns), "%.4f", ",", header=header, comments="")
    return path


def write_edf(path, *, labels=("Fpz", "EOG"), annotations=(), replacement=(b"", b"")):
    signals = [
        edfio.EdfSignal(values, 100, label=label, physical_dimension="uV", physical_range=(-111, 222))
        for values, label in zip(SIGNAL, labels, strict=True)
    ]
    edfio.Edf(signals, annotations=annotations).write(path)
    content = path.read_bytes()
    assert replacement[0] in content
    path.write_bytes(content.replace(*replacement))
    return path


def test_packet_arrival_times_give_the_recorded_samples(directory):
    values = 100 * np.cos(2 * np.pi * 60 * np.arange(500) / 250)
    arrival_ms = 40 * (np.arange(500) // 10)
    path = write_table(directory / "s1.csv", "t,x", [arrival_ms, values])
    assert_signal(load_export(path, time="t", time_unit="ms", rate=250), [values], 250)


def test_timestamps_rounded_to_milliseconds_give_the_recorded_samples(directory):
    values = 20 * np.cos(2 * np.pi * 50 * np.arange(512) / 256)
    path = write_table(directory / "s1.csv", "t,x", [np.round(np.arange(512) / 0.256), values])
    assert_signal(load_export(path, time="t", time_unit="ms", rate=256), [values], 256)


def test_a_gzipped_table_selects_its_reader(directory):
    path = directory / "s1.csv.gz"
    with gzip.open(path, "wt") as file:
        write_table(file, "x,y", SIGNAL)
    assert_signal(load_export(path, source_rate=100), SIGNAL, 100)


def test_rows_may_omit_the_last_column_of_the_header(directory):
    path = write_table(directory / "s1.csv", "x,y,marker", SIGNAL)
    assert_signal(load_export(path, source_rate=100, columns=["x", "y"]), SIGNAL, 100)


def test_a_repeated_time_column_is_not_a_channel(directory):
    path = write_table(directory / "s1.csv", "X[s],left,X[s],right", [TIME, SIGNAL[0], TIME, SIGNAL[1]])
    assert_signal(load_export(path, time="X[s]", time_unit="s"), SIGNAL, 100)


def test_numeric_rows_of_start_time_and_rate_are_not_samples(directory):
    path = write_table(
        directory / "s1.csv", "1700000000.000000,1700000000.000000\n32.000000,32.000000", SIGNAL
    )
    assert_signal(load_export(path, columns=["x", "y"], source_rate=32), SIGNAL, 32)


def test_a_unit_row_with_blank_cells_is_not_a_sample(directory):
    path = write_table(directory / "s1.csv", "Frame,Sub Frame,x,y\n,,V,V", [TIME, 0 * TIME, *SIGNAL])
    cohort = load_export(path, channels=["x", "y"], source_rate=1000)
    assert_signal(cohort, SIGNAL, 1000)
    assert cohort.traits.units == ("V", "V")


def test_a_mat_struct(directory):
    scipy.io.savemat(path := directory / "s1.mat", {"trial": {"x": SIGNAL[0], "y": SIGNAL[1]}})
    assert_signal(load_export(path, channels=["trial.x", "trial.y"], source_rate=100), SIGNAL, 100)


def test_brainvision(directory):
    pybv.write_brainvision(
        data=SIGNAL * 1e-6, sfreq=100, ch_names=["Cz", "Pz"], fname_base="s1", folder_out=directory
    )
    assert_signal(load_export(directory / "s1.vhdr", units="uV"), SIGNAL, 100)


def test_wfdb_with_several_samples_per_frame(directory):
    time = np.arange(2000) / 500
    values = np.cos(2 * np.pi * 10 * time) + np.cos(2 * np.pi * 100 * time)
    (1000 * values).round().astype("<i2").tofile(directory / "s1.dat")
    (directory / "s1.hea").write_text("s1 1 125 500\ns1.dat 16x4 1000/mV 16 0\n")
    assert_signal(load_export(directory / "s1.hea"), [values], 500)


def test_the_edf_extension_selects_its_reader(directory):
    assert_signal(load_export(write_edf(directory / "s1.edf")), SIGNAL, 100)


def test_edf_channels_with_equal_labels_are_named_by_columns(directory):
    path = write_edf(directory / "s1.edf", labels=("EEG", "EEG"))
    assert_signal(load_export(path, columns=["left", "right"]), SIGNAL, 100)


def test_an_edf_unit_with_a_latin_1_micro_sign_is_converted(directory):
    path = write_edf(directory / "s1.edf", replacement=(b"uV      ", b"\xb5V      "))
    assert_signal(load_export(path, units="mV"), SIGNAL / 1000, 100, tolerance=1e-5)


def test_edf_annotations_in_latin_1(directory):
    annotations = [edfio.EdfAnnotation(0, 2, "repos"), edfio.EdfAnnotation(2, 2, "tache")]
    path = write_edf(directory / "s1.edf", annotations=annotations, replacement=(b"tache", b"t\xe2che"))
    assert load_export(path, label="annotations").labels == ("repos", "tâche")


def test_labels_come_from_a_separate_hypnogram(directory):
    annotations = [edfio.EdfAnnotation(0, 1, "wake"), edfio.EdfAnnotation(1, 3, "sleep")]
    edfio.Edf([], annotations=annotations).write(directory.parent / "s1-Hypnogram.edf")
    wake, sleep = load_export(write_edf(directory / "s1.edf"), events="{subject}-Hypnogram.edf").recordings
    assert (wake.label, sleep.label) == ("wake", "sleep")
    np.testing.assert_allclose(sleep.values, SIGNAL[:, 100:], atol=0.01)


def test_labels_come_from_a_bdf_status_channel(directory):
    limits = (-(2**23), 2**23 - 1)
    codes = np.repeat([1.0, 2.0, 1.0, 2.0], 100)
    status = edfio.BdfSignal(codes, 100, label="Status", physical_range=limits, digital_range=limits)
    edfio.Bdf([edfio.BdfSignal(SIGNAL[0], 100, label="Cz"), status]).write(path := directory / "s1.bdf")
    recordings = load_export(path, label="Status").recordings
    assert [recording.label for recording in recordings] == ["1", "2", "1", "2"]
    np.testing.assert_allclose(
        np.hstack([recording.values for recording in recordings]), SIGNAL[:1], atol=0.01
    )


def test_too_few_columns_for_an_edf_file_are_rejected(directory):
    path = write_edf(directory / "s1.edf")
    with pytest.raises(synth.InputError, match=r"2 channels \(Fpz, EOG\).*cohort.channels"):
        load_export(path, columns=["EOG"])
    assert_signal(load_export(path, channels="EOG"), SIGNAL[1:], 100)


def test_an_edf_file_with_an_empty_physical_range_is_rejected(directory):
    path = write_edf(directory / "s1.edf")
    write_edf(directory / "s4.edf", replacement=(b"222     ", b"-111    "))
    with pytest.raises(synth.InputError, match=r"s4\.edf: cannot be calibrated"):
        load_export(path)
    assert_signal(load_export(path, exclude="s4"), SIGNAL, 100)


def test_regression_targets_in_a_ts_file_are_not_read_as_classes(tmp_path):
    header = "@problemName scores\n@univariate true\n@targetLabel true\n@data\n"
    (tmp_path / "scores_TRAIN.ts").write_text(header + "1,2,3,4:0.5\n4,3,2,1:0.75\n")
    with pytest.raises(synth.InputError, match="regression"):
        synth.load_cohort({"root": str(tmp_path), "files": "*.ts", "reader": "ucr"})

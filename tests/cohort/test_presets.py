"""The presets on the simulated cohort and on the public recordings."""

from collections import Counter

import numpy as np
import pytest

from synth.cohort.audit import audit_cohort
from synth.cohort.loading import load_cohort
from synth.cohort.simulated import write_simulated_cohort
from synth.cohort.splits import SPLITS
from synth.core.hashing import compute_digest
from synth.pipeline.job import configure_job
from tests.cohort.tables import UNTIMED, join_note_details, make_signal


def load_preset(name, root, *overrides):
    return load_cohort(configure_job([f"cohort={name}", f"cohort.root={root}", *overrides]).cohort)


def count_labels(cohort):
    return dict(Counter(recording.label for recording in cohort.recordings))


@pytest.fixture(scope="module")
def simulated_root(tmp_path_factory):
    directory = tmp_path_factory.mktemp("simulated")
    write_simulated_cohort(directory)
    return directory


def test_simulated_files_have_pinned_digest(simulated_root):
    assert (
        compute_digest([path.read_bytes().decode() for path in sorted(simulated_root.rglob("*.csv"))])
        == "edc610fbbe221f88d186a393db08c8ef"
    )


def test_simulated_classes_differ_in_tremor_and_overlap(simulated_root):
    cohort = load_preset("simulated", simulated_root)
    assert (count_labels(cohort), cohort.traits.simulated, cohort.notes) == (
        {"control": 27, "tremor": 24},
        True,
        (),
    )
    assert len({recording.length for recording in cohort.recordings}) > 40
    peaks = {"control": [], "tremor": []}
    for recording in cohort.recordings:
        spectrum = (
            np.hypot(*np.abs(np.fft.rfft(recording.values * np.hanning(recording.length)))) / recording.length
        )
        frequencies = np.fft.rfftfreq(recording.length, 1 / recording.rate)
        peaks[recording.label].append(spectrum[(frequencies >= 4) & (frequencies <= 12)].max())
    assert np.median(peaks["tremor"]) > 3 * np.median(peaks["control"])
    assert min(peaks["tremor"]) < max(peaks["control"])


def test_simulation_does_not_overwrite_files(write_file, tmp_path):
    existing_path = write_file("tremor/sim_t01.csv", "mine")
    write_simulated_cohort(tmp_path)
    assert (existing_path.read_text(), len(list(tmp_path.rglob("*.csv")))) == ("mine", 51)


def test_biodarw_preset(write_file, tmp_path):
    rows = "".join(
        f"{x} {y} {5000 + 10 * index} 1 900 500 300\n" for index, (x, y) in enumerate(make_signal().T)
    )
    write_file("et/01.svc", "40\n" + rows)
    write_file("control/02.txt", rows)
    cohort = load_preset("biodarw", tmp_path)
    assert (cohort.subjects, cohort.traits.positive) == (("01", "02"), "et")
    np.testing.assert_allclose(
        cohort.recordings[1].values.T, make_signal().T - make_signal().mean(1), atol=1e-3
    )


def test_uci_spiral_preset(public_data):
    cohort = load_preset("uci_spiral", public_data / "uci_spiral")
    assert count_labels(cohort) == {"control": 15, "parkinson": 61}
    assert [note.subject for note in cohort.notes if note.action == "excluded"] == ["H_p000-0017"]
    assert [note.subject for note in cohort.notes if "steps back" in note.detail] == ["P_05060004"]
    actual = audit_cohort(cohort)
    assert not actual.copies
    assert any(
        "sampling step alone labels 39 of 40 subjects in hw_dataset" in sentence
        for sentence in actual.sentences()
    )


def test_uci_spiral_other_tests_contain_duplicates(public_data):
    cohort = load_preset("uci_spiral", public_data / "uci_spiral", "cohort.where.test=[1,2]")
    assert {copies.subjects for copies in audit_cohort(cohort).copies} == {
        tuple(f"C_{number:04}" for number in range(9, 16)),
        ("P_09100003", "P_09100005"),
        ("H_P000-0024", "H_P000-0025"),
    }


def test_pads_preset(public_data):
    cohort = load_preset("pads", public_data / "pads", "cohort.channels=[left_gyro_x,right_acc_z]")
    assert (count_labels(cohort), cohort.traits.units) == (
        {"Healthy": 79, "Essential Tremor": 28},
        ("rad/s", "g"),
    )
    assert cohort.recordings[0].subject == "001"
    np.testing.assert_array_equal(
        cohort.recordings[0].values, np.load(public_data / "pads/stretch_hold/001.npy")[[3, 8]]
    )


def test_mitdb_preset(public_data):
    cohort = load_preset("mitdb", public_data / "mitdb")
    windows = Counter(
        (recording.label, recording.id[:3])
        for recording in cohort.recordings
        if recording.label in ("IVR", "AFL", "P")
    )
    expected = {
        "IVR": {124: 6, 207: 21},
        "AFL": {202: 9, 203: 62, 222: 68},
        "P": {102: 344, 104: 302, 107: 361, 217: 283},
    }
    assert windows == {
        (label, str(name)): count for label in expected for name, count in expected[label].items()
    }
    assert (len(cohort.subjects), {recording.values.shape for recording in cohort.recordings}) == (
        21,
        {(1, 1500)},
    )
    assert [note.subject for note in cohort.notes if "V5 stands in" in note.detail] == ["102", "104"]
    for seed, fraction in enumerate([0.1, 0.5, 0.5, 0.8, 0.9]):
        split = SPLITS.build_plugin({"name": "fraction", "seed": seed, "train_fraction": fraction}).split(
            cohort
        )
        assert (
            len(cohort.select_recordings(split.train).labels)
            == len(cohort.select_recordings(split.test).labels)
            == 6
        )


def test_emg_gestures_preset(public_data):
    cohort = load_preset(
        "uci_emg_gestures", public_data / "uci_emg_gestures", "cohort.window=0.2", "cohort.hop=0.05"
    )
    runs = Counter(
        label for label, _ in {(recording.label, recording.origin) for recording in cohort.recordings}
    )
    assert (runs, len(cohort.subjects)) == (dict.fromkeys("123456", 24), 6)
    assert {recording.values.shape for recording in cohort.recordings} == {(8, 200)}


def test_cinc2017_preset(public_data):
    assert count_labels(load_preset("cinc2017", public_data / "cinc2017")) == {
        "N": 200,
        "A": 150,
        "O": 150,
        "~": 100,
    }


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("iris", (150, 4, 3)),
        ("sonar", (208, 60, 2)),
        ("seeds", (210, 7, 3)),
        ("breast_tissue", (106, 9, 6)),
        ("liver", (579, 10, 2)),
    ],
)
def test_uci_table_presets(public_data, name, shape):
    cohort = load_preset(name, public_data / "uci_tabular")
    assert (len(cohort), len(cohort.traits.channels), len(cohort.labels)) == shape


@pytest.mark.parametrize(
    ("name", "channels", "sizes"),
    [("Epilepsy", 3, (137, 138)), ("JapaneseVowels", 12, (270, 370)), ("ECG200", 1, (100, 100))],
)
def test_ucr_preset_has_published_split(public_data, name, channels, sizes):
    cohort = load_preset("ucr", public_data / "ucr_uea", f"cohort.name={name}")
    split = SPLITS.build_plugin({"name": "published", "join_copies": False}).split(cohort)
    assert (len(cohort.traits.channels), (len(split.train), len(split.test))) == (channels, sizes)


def test_ucr_tsv_matches_numpy(public_data):
    cohort = load_preset("ucr", public_data / "ucr_uea", "cohort.name=GunPoint")
    expected = np.loadtxt(public_data / "ucr_uea/GunPoint_TRAIN.tsv", np.float32)
    np.testing.assert_allclose(
        [[int(recording.label), *recording.values[0]] for recording in cohort.recordings], expected, rtol=1e-6
    )


def test_public_svc_and_edf_files_load(public_data, load_files):
    keys = UNTIMED | {"root": str(public_data / "formats")}
    tablets = load_files(**keys | {"rate": 100}, files="{label}.svc", reader="svc")
    assert all(7 <= recording.acquisition["step"] <= 8 for recording in tablets.recordings)
    assert "read all 607 rows, though line 1 announces 606" in join_note_details(tablets)
    eeg = load_files(**keys, files="{subject}.edf", reader="edf", label="annotations", channels=None)
    assert (count_labels(eeg), eeg.recordings[0].values.shape[0]) == ({"T0": 19, "T1": 10, "T2": 9}, 64)


@pytest.mark.parametrize(
    ("name", "recordings", "subjects", "classes", "channels"),
    [
        ("pads_tasks", 5159, 469, 6, 12),
        ("gaitpdb", 165, 165, 2, 16),
        ("hapt", 1214, 30, 12, 6),
        ("adhd_eeg", 106, 106, 2, 19),
        ("myo", 1036, 37, 7, 8),
        ("dsads", 960, 8, 6, 6),
        ("myo_second_lab", 684, 19, 6, 8),
    ],
)
def test_preset_has_expected_counts(public_data, name, recordings, subjects, classes, channels):
    cohort = load_preset(name, public_data / name)
    actual = len(cohort), len(cohort.subjects), len(cohort.labels), len(cohort.traits.channels)
    assert actual == (recordings, subjects, classes, channels)


def test_gaitpdb_contains_one_duplicate_recording(public_data):
    cohort = load_preset("gaitpdb", public_data / "gaitpdb")
    assert (count_labels(cohort), cohort.list_groups("site")) == (
        {"control": 72, "parkinson": 93},
        ("Ga", "Ju", "Si"),
    )
    fingerprint_counts = Counter(
        cohort.canonical_fingerprints[recording.fingerprint] for recording in cohort.recordings
    )
    shared = [
        recording.subject
        for recording in cohort.recordings
        if fingerprint_counts[cohort.canonical_fingerprints[recording.fingerprint]] > 1
    ]
    assert shared == ["JuCo26", "JuPt01"]
    # The timestamps imply 100.007 Hz, which must not trigger resampling.
    rows = np.loadtxt(public_data / "gaitpdb/GaCo01_01.txt", np.float32)
    np.testing.assert_array_equal(cohort.recordings[0].values, rows[:, 1:17].T)


def test_hapt_matches_rows_of_event_table(public_data):
    directory = public_data / "hapt"
    _, _, _, first, last = np.loadtxt(directory / "labels.txt", int)[0]
    expected = np.hstack([np.loadtxt(directory / f"{name}_exp01_user01.txt") for name in ("acc", "gyro")])
    standing = next(
        recording for recording in load_preset("hapt", directory).recordings if recording.label == "standing"
    )
    np.testing.assert_allclose(standing.values, expected[first - 1 : last].T, atol=1e-6)

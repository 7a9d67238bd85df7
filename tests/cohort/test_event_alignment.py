"""Labels land on the samples that the file's clock, start offset and pauses imply."""

from datetime import UTC, datetime, time

import mne
import numpy as np
import pandas as pd
import pytest
import scipy.io
import wfdb
from hypothesis import given, settings
from hypothesis import strategies as st

from synth.cohort.loading import load_prediction_files
from synth.cohort.readers.annotations import make_indexer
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

EVENTS = "onset\tduration\ttrial_type\n0\t4\tquiet\n4\t4\tsums\n"
STEM = "sub-01/beh/sub-01_task-sit"


@pytest.fixture
def bids_root(write_file):
    write_file("participants.tsv", "participant_id\tgroup\tscore\nsub-01\tcalm\t3\nsub-02\ttense\t5\n")
    return write_file("dataset_description.json", "{}").parent


@pytest.mark.parametrize(
    ("start", "expected"),
    [(-6, [("quiet", 600, 999), ("sums", 1000, 1399)]), (1, [("quiet", 0, 299), ("sums", 300, 699)])],
)
def test_physio_start_time_shifts_events(bids_root, write_file, start, expected):
    path, columns = bids_root / f"{STEM}_physio.tsv.gz", ["cardiac", "respiratory", "trigger"]
    write_physio(path, make_indexed_values(3), StartTime=start, Columns=columns)
    write_file(f"{STEM}_events.tsv", EVENTS)
    cohort = load_directory(bids_root, label="trial_type")
    assert list_spans(cohort) == expected
    assert cohort.traits.channels == ("cardiac", "respiratory")


@pytest.mark.parametrize(
    ("pause", "expected"),
    [(0, [("quiet", 200, 599), ("sums", 600, 999)]), (1, [("quiet", 100, 499), ("sums", 500, 899)])],
)
def test_motion_latency_is_the_clock(bids_root, write_file, pause, expected):
    latencies = np.arange(2000) / 100 - 2 + pause * (np.arange(2000) >= 50)
    write_physio(bids_root / f"{STEM}_motion.tsv", np.vstack([make_indexed_values(), latencies]))
    write_file(f"{STEM}_channels.tsv", "name\ttype\tunits\nx\tPOS\tm\ny\tPOS\tm\nlag\tLATENCY\ts\n")
    write_file(f"{STEM}_events.tsv", EVENTS)
    cohort = load_directory(bids_root, label="trial_type")
    assert (cohort.traits.channels, list_spans(cohort)) == (("x", "y"), expected)


@pytest.mark.parametrize("column", ["offset", "stop", "end", "subject", "file", "start", "last"])
def test_other_columns_of_bids_events_are_ignored(bids_root, write_file, column):
    write_edf(bids_root / f"{STEM}_eeg.edf")
    rows = [f"onset\tduration\ttrial_type\t{column}", "0\t4\tquiet\t1", "n/a\tn/a\tsums\t2", "4\t4\tsums\t5"]
    write_file(f"{STEM}_events.tsv", "\n".join(rows) + "\n")
    assert list_spans(load_directory(bids_root, label="trial_type")) == [
        ("quiet", 0, 399),
        ("sums", 400, 799),
    ]


def test_any_column_of_an_inherited_events_file_is_a_label(bids_root, write_file):
    write_edf(bids_root / f"{STEM}_eeg.edf")
    write_file("task-sit_events.tsv", EVENTS.replace("trial_type", "load"))
    write_file("task-walk_events.tsv", "onset\tduration\tload\n0\t1\twrong\n")
    assert list_spans(load_directory(bids_root, label="load")) == [("quiet", 0, 399), ("sums", 400, 799)]


def test_instantaneous_events_need_an_epoch(bids_root, write_file):
    write_edf(bids_root / f"{STEM}_eeg.edf")
    write_file(f"{STEM}_events.tsv", "onset\tduration\ttrial_type\n0.5\t0\tn/a\n1\t0\tleft\n5\t0\tright\n")
    with pytest.raises(InputError, match=r"cohort\.epoch"):
        load_directory(bids_root, label="trial_type")
    cohort = load_directory(bids_root, label="trial_type", epoch=[0, 1])
    assert list_spans(cohort) == [("left", 100, 199), ("right", 500, 599)]


@pytest.mark.parametrize("keys", [{"label": "group"}, {"target": "score"}, {"label": "trial_type"}])
def test_prediction_reads_only_the_recordings_of_a_bids_directory(bids_root, write_file, keys):
    for stem in (STEM, STEM.replace("01", "02"), f"derivatives/clean/{STEM}"):
        write_edf(bids_root / f"{stem}_eeg.edf")
        write_physio(bids_root / f"{stem}_physio.tsv.gz", make_indexed_values(), Columns=["a", "b"])
        write_file(f"{stem}_events.tsv", EVENTS)
    cohort = load_directory(bids_root, **keys)
    predicted = load_prediction_files(cohort.settings, [bids_root])
    assert [(item.subject, item.length) for item in predicted.recordings] == [("01", 2000), ("02", 2000)]


@pytest.mark.parametrize("date", [datetime(2030, 3, 17, tzinfo=UTC), None])
def test_annotation_file_is_aligned_with_a_cropped_fif(tmp_path, date):
    raw = make_raw().set_meas_date(date)
    raw.set_annotations(mne.Annotations([8, 12], [2, 2], ["left", "right"])).crop(5)
    save_raw(raw, tmp_path / "s1_raw.fif")
    raw.annotations.save(tmp_path / "s1-annot.fif")
    cohort = load_directory(tmp_path, "{subject}_raw.fif", events="{subject}-annot.fif")
    assert list_spans(cohort) == [("left", 800, 999), ("right", 1200, 1399)]


def test_undated_annotations_of_a_cropped_fif_need_an_origin(tmp_path):
    save_raw(make_raw().crop(5), tmp_path / "s1_raw.fif")
    mne.Annotations([8, 12], [2, 2], ["left", "right"]).save(tmp_path / "s1-annot.fif")
    with pytest.raises(InputError, match=r"cohort\.events\.origin"):
        load_directory(tmp_path, "{subject}_raw.fif", events="{subject}-annot.fif")
    events = {"file": "{subject}-annot.fif", "origin": "first_sample"}
    assert list_spans(load_directory(tmp_path, "{subject}_raw.fif", events=events))[0] == ("left", 1300, 1499)


def test_edf_files_that_start_within_a_second_are_aligned(tmp_path):
    annotations, start = [(2, 2, "left"), (6, 2, "right")], time(9, 0, 0, 700_000)
    write_edf(tmp_path / "s1.edf", annotations, starttime=start)
    write_edf(tmp_path / "s1.same.edf", annotations, names=(), starttime=start)
    write_edf(tmp_path / "s1.later.edf", annotations, names=(), starttime=time(9, 0, 2))
    for keys, shift in [
        ({"label": "annotations"}, 0),
        ({"events": "s1.same.edf"}, 0),
        ({"events": "s1.later.edf"}, 130),
    ]:
        expected = [("left", 200 + shift, 399 + shift), ("right", 600 + shift, 799 + shift)]
        assert list_spans(load_directory(tmp_path, "s1.edf", **keys)) == expected


def test_discontinuous_edf_has_gaps_and_keeps_its_clock(tmp_path):
    write_edf(path := tmp_path / "s1.edf", [(2, 17, "left"), (19, 1, "right")])
    data = path.read_bytes().replace(b"EDF+C", b"EDF+D").replace(b"+19\x15", b"+65\x15")
    for second in range(10, 20):  # a pause of 50 s
        data = data.replace(b"+%d\x14\x14" % second, b"+%d\x14\x14" % (second + 50))
    path.write_bytes(data)
    assert list_spans(load_directory(tmp_path, "s1.edf", label="annotations")) == [
        ("left", 200, 999),
        ("right", 1500, 1599),
    ]
    cohort = load_directory(tmp_path, "s1.edf", fields={"label": "a"})
    assert list_spans(cohort) == [("a", 0, 999), ("a", 1000, 1999)]


def test_short_event_cuts_only_the_shared_samples_of_a_long_one(tmp_path):
    write_edf(tmp_path / "s1.edf", [(0, 20, "rest"), (12, 2, "cough")])
    cohort = load_directory(tmp_path, "s1.edf", label="annotations")
    assert list_spans(cohort) == [("rest", 0, 1199), ("rest", 1400, 1999)]


def test_only_plus_annotations_start_a_wfdb_rhythm(tmp_path):
    channels = {
        "units": ["mV"] * 2,
        "sig_name": ["I", "II"],
        "fmt": ["16"] * 2,
        "adc_gain": [1, 1],
        "baseline": [0, 0],
    }
    wfdb.wrsamp("s1", 100, d_signal=make_indexed_values().T.astype(int), write_dir=str(tmp_path), **channels)
    notes = {"symbol": ["+", "s", "+"], "aux_note": ["(N", "(ST0-", "(AFIB"]}
    wfdb.wrann("s1", "atr", np.array([0, 500, 1200]), write_dir=str(tmp_path), **notes)
    cohort = load_directory(tmp_path, "{subject}.hea", label="annotations")
    assert list_spans(cohort) == [("N", 0, 1199), ("AFIB", 1200, 1999)]


def test_eeglab_epochs_are_labelled_by_their_time_locking_event(tmp_path):
    trials = [[("target", 0), ("rt", 300)], [("other", 0)], [("cue", -100), ("target", 0), ("rt", 200)]]
    epochs = np.empty(3, [("eventtype", object), ("eventlatency", object)])
    for index, trial in enumerate(trials):
        epochs[index] = tuple(np.array(cells, object) for cells in zip(*trial, strict=True))
    rows = [
        (name, 21.0 + 100 * index + delay / 10) for index, trial in enumerate(trials) for name, delay in trial
    ]
    eeg = {"data": make_indexed_values()[:, :300].reshape(2, 3, 100).transpose(0, 2, 1), "epoch": epochs}
    eeg |= {"event": np.array(rows, [("type", object), ("latency", object)]), "chanlocs": np.zeros(0)}
    eeg |= {"trials": 3, "nbchan": 2, "pnts": 100, "srate": 100.0, "xmin": -0.2, "xmax": 0.79}
    scipy.io.savemat(tmp_path / "s1.set", {"EEG": eeg}, appendmat=False)
    cohort = load_directory(tmp_path, "{subject}.set", label="annotations")
    assert list_spans(cohort) == [("target", 0, 99), ("other", 100, 199), ("target", 200, 299)]


def test_metadata_column_labels_fif_epochs(tmp_path):
    epochs = mne.make_fixed_length_epochs(make_raw(), 10, preload=True, verbose="error")
    epochs.metadata = pd.DataFrame({"hand": ["left", "right"]})
    epochs.save(tmp_path / "s1-epo.fif", fmt="double", verbose="error")
    cohort = load_directory(tmp_path, "{subject}-epo.fif", label="hand")
    assert list_spans(cohort) == [("left", 0, 999), ("right", 1000, 1999)]
    with pytest.raises(InputError, match="no metadata column hnad"):
        load_directory(tmp_path, "{subject}-epo.fif", label="hnad")


@settings(max_examples=30)
@given(st.integers(1, 499), st.integers(0, 100_000), st.floats(-50, 50), st.integers(0, 499))
def test_timestamp_of_a_sample_gives_its_index_across_a_pause(position, pause, start, index):
    times = (np.arange(500) + pause * (np.arange(500) >= position)) / 128
    assert make_indexer(None, times, start=start)(start + times[index]) == index

"""Arrays and DataFrames get the checks of files: columns, clocks, ids, masks and labels."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import synth
from synth.cohort.inputs.arrays import from_arrays, prepare_new_arrays, wrap_arrays
from synth.errors import InputError
from tests.cohort.tables import format_table

X = np.random.default_rng(0).normal(size=(24, 2, 100))
Y = np.arange(24) // 12
SUBJECTS = [f"s{number:02}" for number in range(24)]
GAP_SECONDS = np.r_[0:200, 3000:3200] / 100


def make_long_frame():
    columns = {"subject": np.repeat(SUBJECTS, 100), "time": np.tile(np.arange(100), 24), "y": Y.repeat(100)}
    return pd.DataFrame({**columns, "a": X[:, 0].ravel(), "b": X[:, 1].ravel()})


@pytest.mark.parametrize("name", ["id", "Unnamed: 0", "time", "k"])
def test_table_counter_is_no_feature(name):
    frame = pd.DataFrame({name: np.arange(24), "a": X[:, 0, 0], "class": Y})
    cohort = from_arrays(frame, "class", units=["", "g"])
    assert cohort.traits.format_channels() == ["a (g)"] and name in cohort.remarks[0]
    assert from_arrays(frame, "class", channels=[name, "a"]).traits.channels == (name, "a")
    assert wrap_arrays(frame, "class").traits.channels == (name, "a")


@pytest.mark.parametrize("row_count", [8, 24])
def test_label_column_is_no_feature(row_count):
    frame = pd.DataFrame({"a": X[:, 0, 0], "outcome": np.arange(24) % 2})[:row_count]
    for y in (frame["outcome"], frame["outcome"].to_numpy(), frame["outcome"].map({0: "no", 1: "yes"})):
        assert from_arrays(frame, y).traits.channels == ("a",)
    assert from_arrays(frame, target=frame["a"].to_numpy()).traits.channels == ("outcome",)


def test_signal_frames_keep_only_measurements():
    frame = make_long_frame().assign(**{"Unnamed: 0": np.arange(2400), "k": 7 - Y.repeat(100)})
    frames = [part for _, part in frame.groupby("subject")]
    for cohort in (from_arrays(frame, "y", subjects="subject", rate=100), from_arrays(frames, Y, rate=100)):
        np.testing.assert_allclose(cohort.to_arrays()[0], X, atol=1e-6)


@pytest.mark.parametrize("rate", [100, None])
@pytest.mark.parametrize(
    "index",
    [
        pd.Timestamp("2024-03-01") + pd.to_timedelta(GAP_SECONDS, "s").round("ms"),
        pd.to_timedelta(GAP_SECONDS, "s"),
        pd.Index(GAP_SECONDS, name="time"),
        pd.Index(np.rint(GAP_SECONDS * 1000).astype(int), name="time_ms"),
        pd.Index([f"2024-03-01 00:00:{seconds:06.3f}" for seconds in GAP_SECONDS], name="time"),
    ],
)
def test_gap_in_time_index_splits_frame(index, rate):
    frame = pd.DataFrame({"x": X[:4, 0].ravel()}, index)
    for frames in ([frame], [frame.rename_axis(index.name or "time").reset_index()]):
        cohort = from_arrays(frames, ["a"], rate=rate, window=1.5)
        np.testing.assert_allclose(cohort.to_arrays()[0][:, 0], X[:4, 0].reshape(2, 200)[:, :150], atol=1e-6)
        new = prepare_new_arrays(cohort.settings, frames)
        assert [recording.start for recording in new.recordings] == pytest.approx([0, 30])


def test_rate_that_contradicts_timestamps_is_refused():
    frame = pd.DataFrame({"x": X[0, 0]}, pd.date_range("2024-03-01", periods=100, freq="20ms"))
    with pytest.raises(InputError, match=r"rate=100 contradicts.* 50 Hz"):
        from_arrays([frame], rate=100)


@pytest.mark.parametrize(("rate", "resolution"), [(700, "ms"), (128, "ms"), (100, "s")])
def test_rounded_time_index_gives_true_rate(rate, resolution):
    index = pd.to_datetime(np.arange(650) / rate + 1e-6, unit="s", utc=True).floor(resolution)
    frame = pd.DataFrame({"when": index, "x": X.ravel()[:650]})
    for stated_rate in (rate, None):
        [recording] = from_arrays([frame], rate=stated_rate).recordings
        assert recording.rate == rate
        np.testing.assert_allclose(recording.values[0], frame["x"], atol=1e-6)


def test_clock_reset_splits_long_frame():
    frame = make_long_frame().assign(subject=np.repeat(SUBJECTS[:12], 200))
    cohort = from_arrays(frame, "y", subjects="subject", rate=100)
    np.testing.assert_allclose(cohort.to_arrays()[0], X, atol=1e-6)


@pytest.mark.parametrize("options", [{"subjects": "subject", "rate": 100}, {"subjects": "subject"}, {}])
def test_multiindex_gives_recording_per_subject(options):
    frame = make_long_frame().set_index(["subject", "time"])
    for y in ("y", Y):
        values, labels, subjects = from_arrays(frame, y, **options).to_arrays()
        np.testing.assert_allclose(values, X, atol=1e-6)
        assert labels.tolist() == Y.tolist() and subjects.tolist() == SUBJECTS


def test_subject_ids_are_normalised_as_in_files():
    cohort = from_arrays(X[:4], Y[:4], subjects=["s1", "s1 ", "Zo\u00eb", "Zoe\u0308"])
    assert cohort.subjects == ("Zo\u00eb", "s1")


@pytest.mark.parametrize("missing", [np.nan, None, pd.NA, "", " ", "n/a"])
def test_missing_subject_is_refused(missing):
    with pytest.raises(InputError, match="subjects has missing values"):
        from_arrays(X, Y, subjects=[missing, *SUBJECTS[1:]])


def test_trial_ids_are_refused_as_subjects():
    ids = [f"P{number // 2:02}_trial{number % 2}" for number in range(24)]
    with pytest.raises(InputError, match=r"P00_trial0 and P00_trial1 .*distinct_subjects=True"):
        from_arrays(X, Y, subjects=ids)
    assert len(from_arrays(X, Y, subjects=ids, distinct_subjects=True).subjects) == 24


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
@pytest.mark.parametrize("container", [lambda array: array, list])
def test_masked_values_are_missing(dtype, container):
    masked = np.ma.array((100 * X).astype(dtype))
    masked[3, :, 60:] = np.ma.masked
    assert from_arrays(container(masked), Y).recordings[3].length == 60
    masked[5, 0, 10] = np.ma.masked
    with pytest.raises(InputError, match=r"X\[5\] has missing"):
        from_arrays(container(masked), Y)


@pytest.mark.parametrize("key", ["y", "target", "subjects"])
def test_masked_key_is_refused(key):
    with pytest.raises(InputError, match=key):
        from_arrays(X, **{key: np.ma.masked_equal(np.arange(24) % 3, 2)})


@pytest.mark.parametrize("y", [Y, Y == 1, Y.astype(float), Y.astype(object), pd.Series(Y, dtype="category")])
@pytest.mark.parametrize("positive", [1, True, np.int64(1)])
def test_labels_keep_type_and_accept_positive(y, positive):
    cohort = from_arrays(X, y, positive=positive)
    assert cohort.traits.positive == cohort.recordings[-1].label
    labels = cohort.to_arrays()[1]
    assert list(map(repr, labels.tolist())) == list(map(repr, y.tolist()))


def test_measurement_as_label_is_refused():
    values = np.random.default_rng(0).normal(size=(600, 3))
    pressures = np.rint(130 + 18 * values[:, 0]).astype(int)
    for count in (12, 600):
        with pytest.raises(InputError, match="target="):
            from_arrays(values[:count], pressures[:count])
    assert len(from_arrays(values, pressures, labels=np.unique(pressures)).labels) > 60
    for codes in (np.arange(600) % 52 + 1, 8 + np.arange(600) % 40 / 5):
        assert from_arrays(values, codes).target_kind == "class"


@pytest.mark.parametrize("cell", [">89", "unknown", "#DIV/0!"])
def test_text_cell_of_numeric_covariate_is_missing(cell):
    cohort = from_arrays(X[:8], Y[:8], covariates={"age": [cell, *map(str, range(41, 48))]})
    assert [recording.get_covariate("age") for recording in cohort.recordings] == [None, *range(41, 48)]
    assert "age is not a number" in cohort.notes[0].detail and cell not in str(cohort.notes)


def test_shared_calibration_is_named_with_remedy():
    noise = np.random.default_rng(0).normal(size=(9, 2, 1500))
    signals = np.concatenate([np.broadcast_to(noise[0], noise[1:].shape), noise[1:]], axis=2)
    cohort = from_arrays(signals, np.arange(8) % 2, subjects=SUBJECTS[:8], rate=100)
    with pytest.raises(InputError, match=r"\(s00\).*\(s01\).* copies.*split.join_copies=false"):
        synth.split(cohort)
    assert len(synth.split(cohort, join_copies=False).held_out.subjects) == 4
    crop = {"name": "crop", "start": 15}
    cropped = from_arrays(signals, np.arange(8) % 2, subjects=SUBJECTS[:8], rate=100, prepare=[crop])
    assert len(synth.split(cropped).held_out.subjects) == 4


def test_numbered_id_under_two_sites_is_refused(write_file, load_files):
    for index, (site, label) in enumerate(product(("north", "south"), ("control", "tremor"))):
        write_file(f"{site}/{label}/0{index % 2}.csv", format_table(X[index], times=np.arange(100) / 100))
    files = "{site}/{label}/{subject}.csv"
    with pytest.raises(InputError, match=r"00 occurs under both north and south.*\{site\}-\{subject\}"):
        load_files(files=files)
    assert len(load_files(files=files, subject="{site}-{subject}").subjects) == 4
    assert len(load_files(files=files, where={"site": "north"}).subjects) == 2


def test_numbered_id_under_two_labels_is_refused(write_file, load_files):
    for index, (label, name) in enumerate(product(("control", "tremor"), ("01", "alice"))):
        table = format_table(X[index], times=np.arange(100) / 100)
        write_file(f"{label}/{name}.csv", table)
        write_file(f"{name}/{label}.txt", table)
    with pytest.raises(InputError, match="01 occurs under both control and tremor"):
        load_files()
    assert len(load_files(subject="{label}-{subject}").subjects) == 4
    assert len(load_files(subject="{subject}").subjects) == 2
    assert len(load_files(files="{subject}/{label}.txt").subjects) == 2
    assert load_files(exclude="01").subjects == ("alice",)

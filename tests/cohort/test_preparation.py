import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import zoom
from scipy.signal import detrend

from synth.cohort.prepare import spill
from synth.cohort.steps import STEPS, Segment
from synth.cohort.timing.resampling import resample_signal, stretch_signal
from synth.errors import InputError
from tests.cohort.tables import UNTIMED, format_table, join_note_details, make_signal, replace_line


def make_tones(times, *frequencies):
    return np.array([np.sin(2 * np.pi * frequency * times) for frequency in frequencies])


def apply_step(step, values, rate=100.0):
    return STEPS.build_plugin(step).apply(Segment(values, rate))


@pytest.mark.parametrize("new_rate", [50, 60, 47.123])
def test_resampling_preserves_passband_and_rejects_alias(new_rate):
    slow, fast = resample_signal(make_tones(np.arange(2000) / 200, 6, 45), 200, new_rate)
    times = np.arange(len(slow)) / new_rate
    np.testing.assert_allclose(slow[20:-20], make_tones(times, 6)[0, 20:-20], atol=2e-3)
    assert np.abs(fast[20:-20]).max() < 2e-3


@given(st.integers(4, 300), st.sampled_from([25, 77.7, 120, 300, 360]))
def test_resampling_preserves_constant_offset(length, new_rate):
    np.testing.assert_allclose(resample_signal(np.full((1, length), 5e4), 100, new_rate), 5e4, rtol=1e-9)


@pytest.mark.parametrize("points", [256, 4096])
def test_stretch_preserves_duration_and_frequency(points):
    [stretched] = apply_step({"name": "stretch", "points": points}, make_tones(np.arange(1001) / 100, 3))
    assert stretched.rate == pytest.approx((points - 1) / 10)
    np.testing.assert_allclose(stretched.values, make_tones(np.arange(points) / stretched.rate, 3), atol=2e-3)


@pytest.mark.parametrize(
    ("settings", "passed_frequencies"),
    [({"high": 5}, [1]), ({"low": 25}, [40]), ({"low": 4, "high": 25}, [10]), ({"notch": 10}, [1, 40])],
)
def test_filter_preserves_passband_with_zero_phase(settings, passed_frequencies):
    times = np.arange(2000) / 100
    [filtered] = apply_step(
        {"name": "filter", **settings}, make_tones(times, 1, 10, 40).sum(0, keepdims=True)
    )
    np.testing.assert_allclose(
        filtered.values[0, 400:-400], make_tones(times, *passed_frequencies).sum(0)[400:-400], atol=0.01
    )


def test_detrend_centre_and_crop_match_references():
    values = make_signal(200)
    np.testing.assert_allclose(apply_step("detrend", values)[0].values, detrend(values), atol=1e-9)
    np.testing.assert_allclose(apply_step("centre", values)[0].values.T, values.T - values.mean(1))
    [cropped] = apply_step({"name": "crop", "start": 0.5, "seconds": 1}, values)
    np.testing.assert_array_equal(cropped.values, values[:, 50:150])


@given(st.integers(4, 90), st.integers(4, 30), st.integers(1, 30))
def test_windows_match_reference_loop(length, width, hop):
    values = np.arange(length)[None]
    windows = apply_step({"name": "window", "seconds": width / 100, "hop": hop / 100}, values)
    expected = [list(range(start, start + width)) for start in range(0, length - width + 1, hop)]
    assert [window.values[0].tolist() for window in windows] == expected


def test_steps_run_in_the_declared_order(write_file, load_files):
    write_file("a/s1.csv", format_table())
    crop = {"name": "crop", "seconds": 0.1}
    assert abs(load_files(prepare=[crop, "centre"]).recordings[0].values.mean()) < 1e-4
    assert abs(load_files(prepare=["centre", crop]).recordings[0].values.mean()) > 1
    notch = {"name": "filter", "notch": 40}
    with pytest.raises(InputError, match="put a `resample` step after the filter"):
        load_files(rate=50, prepare=[notch])
    assert load_files(rate=50, prepare=[notch, "resample"]).recordings[0].values.shape == (2, 20)


def test_uneven_timestamps_are_interpolated_accurately(write_file, load_files):
    times = np.cumsum(np.random.default_rng(0).uniform(0.002, 0.006, 1500))
    write_file("a/s1.csv", format_table(make_tones(times, 2, 5), times=times))
    cohort = load_files(rate=50)
    values = cohort.recordings[0].values
    expected = make_tones(times[0] + np.arange(values.shape[1]) / 50, 2, 5)
    np.testing.assert_allclose(values[:, 10:-10], expected[:, 10:-10], atol=0.01)
    assert "uneven timestamps" in join_note_details(cohort)


def test_rounded_timestamps_give_uniform_clock(write_file, load_files):
    write_file("a/s1.csv", format_table(make_signal(500), times=np.round(1.7e9 + np.arange(500) / 256, 4)))
    [recording] = load_files(rate=None).recordings
    assert recording.rate == 256
    np.testing.assert_array_equal(recording.values, make_signal(500).astype(np.float32))


@pytest.mark.parametrize(("gaps", "lengths"), [("bridge", [90]), ("close", [40]), ("split", [25, 15])])
def test_gap_policy_determines_segment_lengths(write_file, load_files, gaps, lengths):
    write_file("a/s1.csv", format_table(times=(np.arange(40) + 50 * (np.arange(40) >= 25)) / 100))
    cohort = load_files(gaps=gaps)
    assert [recording.length for recording in cohort.recordings] == lengths
    assert {recording.origin for recording in cohort.recordings} == {"a/s1"}
    np.testing.assert_allclose(cohort.recordings[-1].values[:, -15:], make_signal()[:, -15:], rtol=1e-6)
    assert "0.51 s after sample 25" in join_note_details(cohort)
    with pytest.raises(InputError, match="gap"):
        load_files(gaps="refuse")


def test_clock_reset_preserves_samples(write_file, load_files):
    write_file("a/s1.csv", format_table(times=np.r_[100:125, 0:15] / 100))
    cohort = load_files()
    assert [recording.length for recording in cohort.recordings] == [25, 15]
    np.testing.assert_allclose(np.hstack(cohort.get_column("values")), make_signal(), rtol=1e-6)
    assert "steps back 1 time(s), first after sample 25" in join_note_details(cohort)


@pytest.mark.parametrize("outlier", [0, 0.17, 9e9])
def test_timestamp_outlier_preserves_samples(write_file, load_files, outlier):
    write_file("a/s1.csv", format_table(times=np.r_[0:20, 100 * outlier, 21:40] / 100))
    cohort = load_files()
    np.testing.assert_allclose(cohort.recordings[0].values, make_signal(), rtol=1e-6)
    assert "first at sample 21" in join_note_details(cohort)


def test_repeated_timestamps_are_spaced_uniformly(write_file, load_files):
    write_file("a/s1.csv", format_table(times=np.arange(40) // 10 / 10))
    np.testing.assert_allclose(load_files().recordings[0].values, make_signal(), rtol=1e-6)


def test_untimed_nan_row_preserves_indices(write_file, load_files):
    write_file("a/s1.csv", replace_line(format_table(), 7, "nan,nan,nan"))
    values = load_files(**UNTIMED, source_rate=100).recordings[0].values
    np.testing.assert_allclose(values[:, 6:], make_signal()[:, 6:], rtol=1e-6)


def test_pen_up_rows_are_interpolated_or_kept(write_file, load_files):
    pen_down = np.r_[0, 0, np.ones(10), 0, np.ones(27)]
    write_file("a/s1.csv", format_table(np.vstack([make_signal(), pen_down]), header="t,x,y,down"))
    cohort = load_files(pen="down")
    np.testing.assert_allclose(
        cohort.recordings[0].values[:, 10], make_signal()[:, [11, 13]].mean(1), rtol=1e-6
    )
    assert "3 rows with the pen up" in join_note_details(cohort)
    assert load_files(pen="down", pen_up="keep").recordings[0].length == 40


@pytest.mark.parametrize(
    ("times", "overrides", "message"),
    [
        (np.arange(40) * 10_000_000, {}, "cohort.time_unit"),
        (np.arange(40) * 10 + np.arange(40) % 3, {}, "cohort.time_unit"),
        (np.arange(40) * 10, {"prepare": ["resample"]}, "cohort.time_unit"),
        (np.arange(40) / 100, {"time_unit": "ms"}, "cohort.time_unit"),
        (np.arange(40) * 10, {"time_unit": None, "rate": None}, "unknown unit"),
        (np.r_[0:39, 1e12] / 100, {"gaps": "bridge"}, "over 90% gaps"),
        (np.arange(40)[::-1] / 100, {}, "Sort the rows"),
        (np.arange(40) / 100, {"window": 5}, "too short for `window`"),
        (np.arange(40) / 100, {"time": None, "time_unit": None}, "no known rate"),
    ],
)
def test_invalid_timing_raises(write_file, load_files, times, overrides, message):
    write_file("a/s1.csv", format_table(times=times))
    with pytest.raises(InputError, match=message):
        load_files(**overrides)


def test_values_spill_to_disk_unchanged(write_file, load_files, monkeypatch):
    for index in range(4):
        write_file(f"a/s{index}.csv", format_table(make_signal(seed=index)))
    in_memory = load_files()
    monkeypatch.setattr(spill, "MAX_MEMORY_BYTES", 400)
    monkeypatch.setattr(spill, "_FILE_VALUES", 200)
    spilled = load_files()
    assert spilled.content_hash == in_memory.content_hash
    assert [recording.values.flags.owndata for recording in spilled.recordings] == [True, False, False, False]


def test_standardise_removes_scale_and_offset():
    wave = make_tones(np.arange(400) / 100, 3)[0]
    [segment] = apply_step("standardise", np.array([1e-9 * wave, 7 - 2e3 * wave, np.full(400, 0.1)]))
    np.testing.assert_allclose(segment.values, np.sqrt(2) * np.array([wave, -wave, 0 * wave]), atol=1e-6)


@given(st.integers(2, 200), st.integers(2, 200), st.sampled_from([np.float32, np.float64]))
def test_stretch_signal_matches_linear_zoom(length, new_length, dtype):
    values = np.random.default_rng(0).normal(size=(2, length)).astype(dtype)
    stretched = stretch_signal(values, new_length)
    assert stretched.dtype == dtype
    np.testing.assert_allclose(
        stretched, zoom(values, (1, new_length / length), order=1, mode="nearest"), atol=1e-6
    )

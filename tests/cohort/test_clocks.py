"""Recovery of a uniform clock from rounded or delayed timestamps, and rejection of uneven sampling."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from synth.cohort.timing.clocks import fit_uniform_clock
from synth.errors import InputError
from tests.cohort.tables import format_table, join_note_details

SEEDS = st.integers(0, 10_000)


def make_tones(times, frequency=21):
    return 100 * np.array(
        [np.sin(2 * np.pi * frequency * times), np.cos(2 * np.pi * 0.37 * frequency * times)]
    )


def make_arrival_times(count, rate, packet_size, seed):
    """Return timestamps in which each packet's samples share its arrival time, in whole milliseconds."""
    packets = np.arange(count) // packet_size
    delays = np.random.default_rng(seed).uniform(0, 0.5 * packet_size / rate, count)[packets]
    return np.round((packets + 1) * packet_size / rate + delays, 3)


@pytest.mark.parametrize(
    ("rate", "unit"),
    [(256, 1e-3), (128, 1e-3), (60, 0.01), (960, 1e-3), (2048, 1e-3), (51.2, 1), (133, 1e-3)],
)
def test_rounded_timestamps_recover_rate_and_samples(write_file, load_files, rate, unit):
    times = np.arange(4000) / rate
    write_file(
        "a/s1.csv",
        format_table(
            make_tones(times), times=[f"{t:.3f}" for t in 1.7e9 + np.floor(times / unit + 0.3) * unit]
        ),
    )
    [recording] = load_files(rate=None).recordings
    assert recording.rate == rate
    np.testing.assert_allclose(recording.values, make_tones(times), atol=1e-3)


@given(st.sampled_from([100, 128, 250, 500]), st.sampled_from([3, 12, 25]), st.sampled_from([21, 40]), SEEDS)
def test_packet_arrival_times_recover_clock(rate, packet_size, frequency, seed):
    clock = fit_uniform_clock(
        make_arrival_times(1500, rate, packet_size, seed),
        make_tones(np.arange(1500) / rate, frequency),
        expected=None,
    )
    assert clock.rate == rate
    np.testing.assert_array_equal(clock.ticks, np.arange(1500))


@pytest.mark.parametrize("timestamp_kind", ["rounded", "on arrival"])
def test_gap_splits_record_into_exact_segments(write_file, load_files, timestamp_kind):
    rows = np.r_[:1200, 6000:7200]
    timestamps = (
        np.round(np.arange(7200) / 256, 3)
        if timestamp_kind == "rounded"
        else make_arrival_times(7200, 256, 12, 0)
    )
    write_file("a/s1.csv", format_table(make_tones(rows / 256), times=timestamps[rows]))
    first, second = load_files(rate=None).recordings
    assert first.rate == second.rate == 256
    np.testing.assert_allclose(np.hstack([first.values, second.values]), make_tones(rows / 256), atol=1e-3)


@pytest.mark.parametrize(("rate", "digits"), [(100, 2), (256, 3)])
def test_lost_row_is_interpolated_without_shift(write_file, load_files, rate, digits):
    rows = np.delete(np.arange(600), 301)
    write_file("a/s1.csv", format_table(make_tones(rows / rate), times=np.round(rows / rate, digits)))
    cohort = load_files(rate=None)
    np.testing.assert_allclose(cohort.recordings[0].values[:, rows], make_tones(rows / rate), atol=1e-3)
    assert "filled in 1 sample" in join_note_details(cohort)


@given(st.sampled_from(["jitter", "walk", "alternating"]), st.integers(200, 2000), SEEDS)
def test_uneven_sampling_has_no_uniform_clock(kind, count, seed):
    rng = np.random.default_rng(seed)
    times = {
        "jitter": np.arange(count) + rng.uniform(-0.3, 0.3, count),
        "walk": np.cumsum(rng.uniform(0.5, 1.5, count)),
        "alternating": np.cumsum(np.resize([0.5, 1.5], count)),
    }[kind] / 100
    assert fit_uniform_clock(times, make_tones(times, 6) + rng.normal(0, 1, (2, count)), expected=100) is None


@pytest.mark.parametrize("step", [0.5, 0.25, 0.125])
def test_ambiguous_time_unit_raises(write_file, load_files, step):
    write_file("a/s1.csv", format_table(times=np.arange(40) * step))
    with pytest.raises(InputError, match=r"in milliseconds. Set cohort.time_unit"):
        load_files(time_unit=None, rate=None)
    assert load_files(time_unit="ms", rate=None).recordings[0].rate == 1000 / step
    assert load_files(time_unit=None, rate=1 / step).recordings[0].length == 40
    write_file("a/s1.csv", format_table(times=np.arange(40) * step, header="t (ms),x,y"))
    assert load_files(time="t (ms)", time_unit=None, rate=None).recordings[0].rate == 1000 / step


@pytest.mark.parametrize("row", [0, 7])
def test_missing_iso_timestamp_preserves_samples(write_file, load_files, row):
    timestamps = ["" if index == row else f"2024-03-01T10:00:00.{index:02}" for index in range(40)]
    write_file("a/s1.csv", format_table(values := make_tones(np.arange(40) / 100), times=timestamps))
    np.testing.assert_allclose(
        load_files().recordings[0].values, values[:, 1:] if row == 0 else values, atol=1e-3
    )

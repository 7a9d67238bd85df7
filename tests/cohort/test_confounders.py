"""The audit finds copies at another rate, and classes that coincide with a property of the recordings."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import resample_poly

from synth.cohort.audit import audit_cohort
from synth.cohort.duplicates.waveforms import Waveform, find_matches
from synth.cohort.inputs.arrays import from_arrays
from synth.cohort.splits import SPLITS
from synth.pipeline.caveats import get_audit_caveats
from tests.cohort.test_duplicates import make_noise

LABELS = np.array(["a", "b"] * 12)


def get_suspect_marks(X, **options):
    cohort = from_arrays(X, LABELS, subjects=[f"s{index}" for index in range(len(X))], rate=100, **options)
    return set(get_audit_caveats(audit_cohort(cohort)))


@pytest.mark.parametrize("field", ["task", "session"])
def test_grouping_that_coincides_with_class_is_suspect(field):
    X = make_noise("white", (24, 2, 200), 0)
    assert get_suspect_marks(X, covariates={field: np.where(LABELS == "a", "x", "y")}) == {f"suspect_{field}"}
    assert not get_suspect_marks(X, covariates={field: ["x", "x", "y", "y"] * 6})


@pytest.mark.parametrize(
    ("region", "mark"),
    [(np.s_[1, :], "set_of_dead_channels"), (np.s_[:, 170:], "padding"), (np.s_[:, :20], "padding")],
)
def test_constant_region_of_one_class_is_suspect(region, mark):
    for is_affected, expected in (LABELS == "b", {f"suspect_{mark}"}), (np.arange(24) < 12, set()):
        X = make_noise("white", (24, 2, 200), 0)
        X[is_affected, *region] = 0
        assert get_suspect_marks(X) == expected


@settings(max_examples=15)
@given(
    st.sampled_from(["white", "walk", "one tremor"]),
    st.integers(1, 3),
    st.integers(600, 2000),
    st.sampled_from([50, 64, 80, 128]),
    st.integers(0, 100),
)
def test_resampled_copy_is_the_only_match(kind, channel_count, length, rate, start):
    signals = make_noise(kind, (8, channel_count, length), length)
    others = [9.81 * resample_poly(x[:, start:], rate, 100, axis=1, padtype="line") for x in signals[3:]]
    waveforms = [Waveform(x, 100, 100) for x in signals[:4]] + [Waveform(x, rate, rate) for x in others]
    assert find_matches(waveforms, np.arange(9) < 4) == {(3, 4)}


@pytest.mark.parametrize("noise_level", [0, 1e-3, 0.05])
@pytest.mark.parametrize("duration", [2, 6, 12, 40])
def test_shared_rhythm_at_another_rate_is_not_a_match(noise_level, duration):
    rng, waveforms = np.random.default_rng(0), []
    for rate in [100, 50] * 4:
        time = np.arange(duration * rate) / rate
        shapes = np.array([time * np.cos(2 * time) + np.sin(37 * time), np.sin(31.4 * time)])
        waveforms.append(Waveform(rng.normal(shapes, noise_level), rate, rate))
    assert not find_matches(waveforms, np.arange(8) % 2)


@pytest.mark.parametrize("rate", [50, 100])
def test_export_at_half_the_rate_stays_with_its_original(write_file, load_files, rate):
    for index, values in enumerate(make_noise("white", (20, 2, 600), 0)):
        copy = values[:, ::2] if index % 4 < 2 else resample_poly(values, 1, 2, axis=1)
        for name, signal, step in ("s", values, 0.01), ("t", copy, 0.02):
            times = np.arange(signal.shape[1]) * step
            rows = "".join(f"{time:.2f},{x:.4f},{y:.4f}\n" for time, x, y in zip(times, *signal, strict=True))
            write_file(f"{'ab'[index % 2]}/{name}{index}.csv", "t,x,y\n" + rows)
    cohort = load_files(time="t", time_unit="s", rate=rate, window=2)
    expected = {(f"s{index}", f"t{index}") for index in range(20)}
    assert {group.subjects for group in audit_cohort(cohort).copies} == expected
    held_out = cohort.select_recordings(SPLITS.build_plugin("fraction").split(cohort).test).subjects
    assert held_out and all((first in held_out) == (second in held_out) for first, second in expected)

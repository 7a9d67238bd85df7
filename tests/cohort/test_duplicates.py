"""Detection of near duplicates, and the absence of false positives."""

import numpy as np
import pandas as pd
import pytest
import wfdb
from hypothesis import given
from hypothesis import strategies as st

from synth.cohort.audit import audit_cohort
from synth.cohort.duplicates import detection
from synth.cohort.inputs.arrays import from_arrays
from synth.cohort.splits import SPLITS
from tests.cohort.tables import UNTIMED, format_table

TRANSFORMS = {
    "rounded": lambda values: np.round(values, 1),
    "rescaled": lambda values: values * np.linspace(-1000, 0.01, len(values))[:, None] + 7,
    "trimmed": lambda values: values[:, values.shape[1] // 5 : -31],
    "half precision": lambda values: values.astype(np.float16),
    "all at once": lambda values: np.round(9.81 * values[:, 17:], 1),
}


def find_duplicates(signals):
    """Return the groups of indices that the audit reports as duplicates."""
    cohort = from_arrays(signals, ["a"] * len(signals))
    return sorted(sorted(map(int, group.origins)) for group in audit_cohort(cohort).copies)


def make_noise(kind, shape, seed):
    white = np.random.default_rng(seed).standard_normal(shape)
    tremor = 5 * np.sin(0.4 * np.arange(shape[-1])) + 3 * np.sin(0.113 * np.arange(shape[-1]))
    return {"white": white, "walk": white.cumsum(-1), "one tremor": tremor + white}[kind]


@pytest.mark.parametrize("transform", TRANSFORMS)
@given(
    st.sampled_from(["white", "walk", "one tremor"]),
    st.integers(1, 6),
    st.integers(400, 3000),
    st.integers(0, 999),
)
def test_transformed_copy_is_the_only_duplicate(transform, kind, channels, length, seed):
    signals = list(make_noise(kind, (5, channels, length), seed))
    assert find_duplicates([*signals, TRANSFORMS[transform](signals[2])]) == [[2, 5]]


@pytest.mark.parametrize("noise_level", [0, 1e-3, 0.05])
@pytest.mark.parametrize("length", [60, 200, 2000])
def test_shared_rhythm_is_not_a_duplicate(noise_level, length):
    time, rng = np.arange(length) / 100, np.random.default_rng(0)
    shapes = np.array([time * np.cos(2 * time) + np.sin(37 * time), np.sin(31.4 * time)])
    signals = [
        shapes + (noise_level * rng.standard_normal(shapes.shape) if noise_level else index * time)
        for index in range(8)
    ]
    assert find_duplicates(signals) == []


def test_shared_stimulus_is_not_a_duplicate():
    signals = make_noise("white", (6, 2, 1000), 0)
    signals[:, 1] = signals[0, 1]
    assert find_duplicates(list(signals)) == []


@pytest.mark.parametrize("shape", [(30, 12), (30, 2, 50)])
def test_rounded_rows_and_short_recordings_are_detected(shape):
    values = 10 * np.random.default_rng(0).standard_normal(shape)
    assert find_duplicates(np.concatenate([values, np.round(values[[3]], 3)])) == [[3, 30]]


@pytest.mark.parametrize("name", ["fraction", "folds"])
def test_split_keeps_near_duplicates_in_one_partition(write_file, load_files, name):
    for index, values in enumerate(make_noise("walk", (15, 2, 600), 0)):
        write_file(f"{'ab'[index % 2]}/s{index}.csv", format_table(values))
        write_file(
            f"{'ab'[index % 2]}/other{index}.csv", format_table(list(TRANSFORMS.values())[index % 5](values))
        )
    cohort = load_files(**UNTIMED, source_rate=100, window=1)
    for seed in range(5):
        held_out = cohort.select_recordings(
            SPLITS.build_plugin({"name": name, "seed": seed}).split(cohort).test
        ).subjects
        assert {f"other{id[1:]}" for id in held_out if id[0] == "s"} == {
            id for id in held_out if id[0] == "o"
        }


def test_comparison_count_scales_linearly(monkeypatch):
    comparisons = []
    monkeypatch.setattr(detection, "_is_match", lambda *_: comparisons.append(1) or True)
    for count in (300, 3000):
        signals = make_noise("one tremor", (count, 2, 400), 0)
        assert (
            len(find_duplicates([*signals, *np.round(signals[::10], 2)])) == len(comparisons) == count // 10
        )
        comparisons.clear()


def read_columns(path, separator):
    return pd.read_csv(path, sep=separator, header=None).to_numpy(float).T


def read_ecg(path):
    return np.asarray(wfdb.read_record(path, layout="uniform").signals.values).T[:1]


PUBLIC = {
    "pads_tasks/*/*.npy": (np.load, 0),
    "adhd_eeg/*/*.npy": (np.load, 0),
    "gaitpdb/*_01.txt": (lambda path: read_columns(path, "\t")[1:], 1),
    "myo/*/*/*/*.dat": (lambda path: np.fromfile(path, "<i2").reshape(-1, 8).T, 0),
    "hapt/**/*_exp*.txt": (lambda path: read_columns(path, r"\s+"), 0),
    "cinc2017/*.hea": (read_ecg, 0),
    "uci_spiral/hw_dataset/*/*.txt": (lambda path: read_columns(path, ";")[:2, :2000], 0),
}


@pytest.mark.parametrize("pattern", PUBLIC)
def test_public_data_has_no_false_duplicates(public_data, pattern):
    read_signal, duplicate_count = PUBLIC[pattern]
    signals = [read_signal(path) for path in sorted(public_data.glob(pattern))]
    groups = find_duplicates([*signals, np.round(signals[9][:, 40:].astype(float) * 1234.5, 1)])
    assert [9, len(signals)] in groups
    assert len(groups) == duplicate_count + 1


def test_segments_of_one_ecg_are_not_duplicates(public_data):
    leads = [read_ecg(path)[:, :648_000] for path in sorted(public_data.glob("mitdb/*.hea"))]
    assert find_duplicates([segment for lead in leads for segment in np.split(lead, 180, axis=1)]) == []

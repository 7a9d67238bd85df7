from itertools import combinations, combinations_with_replacement, permutations
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from synth.core.arrays import LazySequence, Modes
from synth.decomposition.align import base
from synth.decomposition.align.registry import ALIGNERS
from synth.decomposition.align.spectra import FrequencyGrid, compute_distance_matrix, compute_mode_spectra
from synth.decomposition.align.spectral import assign_ordered_slots, solve_k_assignment
from synth.errors import InputError

NAMES = sorted(ALIGNERS.built_in)
SPECTRAL = [name for name in NAMES if name != "index"]
MATCH_ALL = [{"name": name, "k": 4} if name == "k_cardinality" else name for name in SPECTRAL]


def make_bursts(frequencies, *, seconds=10.0, rate=50.0, channels=1):
    """Return one mode per frequency: a Gaussian burst of about 1 s, whose spectrum is smooth."""
    time = np.arange(round(seconds * rate)) / rate - seconds / 2
    imf = np.array([[np.exp(-(time**2)) * np.sin(2 * np.pi * f * time)] * channels for f in frequencies])
    return Modes(
        imf.reshape(-1, channels, len(time)), np.ones((channels, len(time))), np.zeros(len(frequencies), bool)
    )


def make_random_modes(count, length, seed):
    imf = np.random.default_rng(seed).standard_normal((count, 1, length)).cumsum(-1)
    return Modes(imf, np.zeros((1, length)), np.zeros(count, bool))


def fit_slots(settings, modes, rates=None):
    return [
        slots.tolist() for slots in ALIGNERS.build_plugin(settings).fit(modes, rates or [50.0] * len(modes))
    ]


@pytest.mark.parametrize("settings", MATCH_ALL, ids=SPECTRAL)
def test_slots_match_across_lengths_rates_and_missing_modes(settings):
    bands = [[12, 6, 1], [6, 1], [12, 1], [12, 6], [12, 6, 1]]
    seconds, rates = [10, 40, 7, 23.3, 90], [50.0, 30.0, 128.0, 50.0, 200.0]
    modes = [make_bursts(b, seconds=s, rate=r) for b, s, r in zip(bands, seconds, rates, strict=True)]
    expected = [[0, 1, 2], [1, 2], [0, 2], [0, 1], [0, 1, 2]]
    assert fit_slots(settings, modes, rates) == expected
    assert fit_slots("index", modes, rates) != expected


@pytest.mark.parametrize("name", NAMES)
def test_fit_accepts_recordings_without_modes(name):
    assert fit_slots(name, []) == []
    assert fit_slots(name, [make_bursts([])] * 2) == [[], []]
    assert fit_slots(name, [make_bursts([]), *[make_bursts([6])] * 3]) == [[], [0], [0], [0]]
    assert fit_slots(name, [make_bursts([6])]) == [[-1 if name == "dbscan" else 0]]


@pytest.mark.parametrize("name", SPECTRAL)
def test_zero_mode_has_no_slot(name):
    modes = make_bursts([12, 6, 1])
    modes.imf[1] = 0
    assert fit_slots(name, [modes, *[make_bursts([12, 6, 1])] * 3])[0] == [0, -1, 2]


@pytest.mark.parametrize("name", NAMES)
def test_slots_are_invariant_to_scale_and_zero_channels(name):
    def generate_modes(scales):
        for seed in range(5):
            imf = np.random.default_rng(seed).standard_normal((3 + seed % 2, 3, 200 + seed))
            imf[1:, 0], imf[2:, 1] = imf[1:, 0].cumsum(-1), imf[2:, 1].cumsum(-1)
            scaled = (imf * np.array(scales)[:, None]).astype(np.float32)[:, : 2 + (scales[2] < 1)]
            yield Modes(scaled, np.zeros_like(scaled[0]), np.zeros(len(imf), bool))

    assert fit_slots(name, list(generate_modes([1, 1, 1]))) == fit_slots(
        name, list(generate_modes([1e-13, 1e9, 0]))
    )


def test_spectra_ignore_rounding_noise_on_constant_channel():
    modes = make_bursts([6], channels=2)
    modes.imf[0, 1] = 1e-17 * np.random.default_rng(0).standard_normal(500)
    assert 2 ** compute_mode_spectra(modes, 50).octaves == pytest.approx([6], rel=0.01)


@pytest.mark.parametrize("settings", MATCH_ALL, ids=SPECTRAL)
def test_fit_subsamples_and_reads_each_recording_once(settings, monkeypatch):
    monkeypatch.setattr(base, "MAX_FIT_RECORDINGS", 12)
    templates, read_indices = [make_bursts([12, 6, 1]), make_bursts([6, 1]), make_bursts([])], []
    modes = LazySequence(90, lambda index: read_indices.append(index) or templates[index % 3])
    assert fit_slots(settings, modes) == [[0, 1, 2], [1, 2], []] * 30
    assert sorted(read_indices) == list(range(90))


def test_the_cost_is_one_minus_pearson_of_amplitude_spectra():
    modes = [make_random_modes(3, 301, 0), make_random_modes(4, 301, 1)]
    amplitudes = np.abs(np.fft.rfft(np.concatenate([recording.imf[:, 0] for recording in modes])))
    actual = compute_distance_matrix([compute_mode_spectra(recording, 8.0) for recording in modes])
    np.testing.assert_allclose(actual, 1 - np.corrcoef(amplitudes), atol=1e-8)


@given(st.integers(4, 9000), st.floats(0.01, 3))
def test_rebinning_conserves_power(length, step):
    spectra = compute_mode_spectra(make_random_modes(2, length, 0), 50.0)
    rebinned = FrequencyGrid(step, int(60 / step)).rebin_power(spectra.power, spectra.step)
    np.testing.assert_allclose(rebinned.sum(1), spectra.power.sum(1))


@given(st.integers(1, 4), st.integers(1, 4), st.integers(1, 5), st.integers(0, 99))
def test_k_assignment_matches_exhaustive_search(row_count, column_count, k, seed):
    costs = np.random.default_rng(seed).random((row_count, column_count))
    count = min(k, row_count, column_count)
    choices = (
        (r, c)
        for r in combinations(range(row_count), count)
        for c in permutations(range(column_count), count)
    )
    rows, columns = solve_k_assignment(costs, k)
    assert len(rows) == count
    assert costs[rows, columns].sum() == pytest.approx(min(costs[choice].sum() for choice in choices))


@given(st.integers(1, 5), st.integers(1, 5), st.integers(0, 99))
def test_ordered_slots_match_exhaustive_search(count, slots, seed):
    rng = np.random.default_rng(seed)
    octaves, centres = rng.normal(size=count), -np.sort(rng.normal(size=slots))
    choices = map(list, combinations_with_replacement(range(slots), count))
    best = min(choices, key=lambda choice: ((octaves - centres[choice]) ** 2).sum())
    assert assign_ordered_slots(octaves, centres).tolist() == best


def test_the_reference_has_most_modes_and_least_cost():
    outlier, typical = make_bursts([20, 16, 12]), make_bursts([12, 6, 1])
    assert fit_slots("assignment", [outlier, typical, *[make_bursts([12, 1])] * 3])[1:3] == [
        [0, 1, 2],
        [0, 2],
    ]


def test_k_cardinality_excludes_worst_match():
    modes = [make_bursts([12, 6, 1]), make_bursts([12, 6, 1]), make_bursts([20, 6, 1])]
    assert fit_slots({"name": "k_cardinality", "k": 2}, modes)[2] == [-1, 1, 2]
    assert fit_slots("assignment", modes)[2] == [0, 1, 2]


def test_dbscan_excludes_outlier_unlike_hierarchical():
    modes = [make_bursts([20, 1]), *[make_bursts([6, 1])] * 3]
    assert fit_slots("dbscan", modes)[0] == [-1, 1]
    assert min(fit_slots("hierarchical", modes)[0]) >= 0


def test_ordered_separates_slow_modes_unlike_correlation():
    time = np.arange(500) / 50
    imf = np.array([[np.sin(2 * np.pi * f * time) + 0.7] for f in (0.4, 0.1)])
    modes = [Modes(imf, imf[0], np.zeros(2, bool))] * 3
    assert fit_slots({"name": "dbscan", "eps": 0.4}, modes)[0] == [0, 0]
    assert fit_slots("ordered", modes)[0] == [0, 1]


def test_ordered_merges_split_band():
    assert fit_slots("ordered", [make_bursts([6.3, 5.7, 1]), make_bursts([6, 1])]) == [[0, 0, 1], [0, 1]]


@pytest.mark.parametrize("name", NAMES)
def test_yaml_matches_aligner_defaults(name):
    declared = yaml.safe_load((Path(__file__).parents[2] / "conf" / "align" / f"{name}.yaml").read_text())
    assert declared == ALIGNERS.build_plugin(name).dump_settings()


def test_invalid_setting_error_names_key():
    with pytest.raises(InputError, match=r"align\.k=0"):
        ALIGNERS.build_plugin({"name": "k_cardinality", "k": 0})

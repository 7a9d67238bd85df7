"""Each method against another library, a closed form or the reference implementation."""

import subprocess
import sys
from dataclasses import replace

import modewise
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import synth
from benchmarks.known_bands import SCENARIOS, score_alignment
from synth.core.hashing import make_rng
from synth.decomposition.align.registry import ALIGNERS
from synth.decomposition.emd import (
    make_hammersley_directions,
    make_reference_directions,
    make_repelled_directions,
)
from synth.decomposition.registry import METHODS
from synth.features.spectral import compute_centre_frequencies, compute_mode_energies
from tests.decomposition import reference_sifting


def make_noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


@pytest.mark.parametrize("channels", [1, 3, 4, 11, 20])
@pytest.mark.parametrize("fixed", [True, False])
def test_memd_agrees_with_modewise(channels, fixed):
    x = make_noise(channels, 300)
    options = (
        {"stop": "fixed", "siftings": 10, "max_imfs": 5} if fixed else {"thresholds": (0.075, 0.75, 0.075)}
    )
    expected = (modewise.emd if channels == 1 else modewise.memd)(x, 1.0, **options).modes[::-1]
    directions = make_hammersley_directions(64, channels) if channels > 16 else 64
    actual = synth.decompose(
        x, units="g", directions=directions, **({"sifts": 10, "max_modes": 5} if fixed else {})
    )
    np.testing.assert_allclose(actual["imf"], expected[:-1], atol=1e-10)
    np.testing.assert_allclose(actual["residue"], expected[-1], atol=1e-10)


def test_bivariate_memd_matches_reference():
    x = make_noise(2, 150)
    expected = reference_sifting.extract_modes(x, make_reference_directions(5, 2), count=3)
    np.testing.assert_allclose(
        synth.decompose(x, units="g", directions=5, max_modes=3)["imf"], expected, atol=1e-10
    )


@pytest.mark.parametrize("stop", ["rilling", "sd", "s_number"])
def test_stop_rules_match_reference(stop):
    x = make_noise(1, 200, seed=3)
    actual = synth.decompose(x, method="emd", stop=stop, max_modes=3)["imf"]
    np.testing.assert_allclose(actual, reference_sifting.extract_modes(x, count=3, stop=stop), atol=1e-10)


@given(
    st.lists(st.tuples(st.integers(-3, 3), st.sampled_from([1, 1, 2, 3, 60, 130])), min_size=2, max_size=40)
)
def test_plateau_counts_as_one_central_extremum(runs):
    x = np.repeat(*np.array(runs).T)[None].astype(float)
    expected = reference_sifting.extract_modes(x, count=1, sifts=1, stop="fixed")
    actual, _ = METHODS.build_plugin({"name": "emd", "sifts": 1, "max_modes": 1}).find_modes(x, None)
    np.testing.assert_allclose(actual, expected, atol=1e-8)


def extract_reference_mode(series):
    mode = reference_sifting.extract_first_mode(series[None], sifts=3, stop="fixed")
    return 0 * series if mode is None else mode[0]


def draw_trial_noise(length):
    """Return the noise of five trials with seed 0: three realisations in two blocks, and two negated."""
    blocks = [
        make_rng(0, "noise", first).standard_normal((rows, length), np.float32)
        for first, rows in ((0, 2), (2, 1))
    ]
    white = np.concatenate(blocks).astype(float)
    return np.concatenate([white, -white[:2]])


def test_eemd_is_the_mean_of_its_trials():
    x = 7 * make_noise(120, seed=1)
    trials = [
        reference_sifting.extract_modes((x + 0.2 * x.std() * white)[None], count=3, sifts=3, stop="fixed")
        for white in draw_trial_noise(120)
    ]
    actual = synth.decompose(x, method="eemd", trials=5, sifts=3, max_modes=3)["imf"]
    np.testing.assert_allclose(actual, np.mean(trials, axis=0), atol=1e-5)


@pytest.mark.parametrize("method", ["ceemdan", "iceemdan"])
def test_ceemdan_matches_published_recursion(method):
    x = 7 * make_noise(120, seed=1)
    stages = [
        reference_sifting.extract_modes(white[None], count=3, sifts=3, stop="fixed")[:, 0]
        for white in draw_trial_noise(120)
    ]
    if method == "ceemdan":
        stages = [
            [white, *noise_modes / noise_modes.std(1, keepdims=True)]
            for white, noise_modes in zip(draw_trial_noise(120), stages, strict=True)
        ]
    else:
        stages = [[noise_modes[0] / noise_modes[0].std(), *noise_modes[1:]] for noise_modes in stages]
    residue, expected = x, []
    for stage in range(3):
        trials = [residue + 0.2 * residue.std() * noise_modes[stage] for noise_modes in stages]
        if method == "ceemdan":
            expected.append(np.mean([extract_reference_mode(trial) for trial in trials], axis=0))
        else:
            expected.append(
                residue - np.mean([trial - extract_reference_mode(trial) for trial in trials], axis=0)
            )
        residue = residue - expected[-1]
    actual = synth.decompose(x, method=method, trials=5, sifts=3, max_modes=3)["imf"][:, 0]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_memory_mapped_noise_gives_identical_modes(monkeypatch):
    x = make_noise(9000)
    in_memory = synth.decompose(x, method="ceemdan", trials=7, sifts=2)
    monkeypatch.setattr("synth.decomposition.ensembles.MAX_IN_MEMORY_LENGTH", 0)
    assert synth.decompose(x, method="ceemdan", trials=7, sifts=2).equals(in_memory)


@pytest.mark.parametrize("method", ["eemd", "ceemdan", "iceemdan"])
def test_more_trials_reduce_seed_variance(method):
    x = make_noise(9000)

    def compute_seed_difference(trials):
        first, second = (
            synth.decompose(x, method=method, trials=trials, seed=seed, sifts=3, max_modes=2)
            for seed in (0, 1)
        )
        return float((first["imf"] - second["imf"])[..., 100:-100].std())

    assert 0 < compute_seed_difference(64) < compute_seed_difference(4) / 3


@pytest.mark.parametrize("method", METHODS.list_names())
def test_methods_separate_two_tones(method):
    time = np.arange(1000) / 100
    fast, slow = (np.array([np.sin(2 * np.pi * hz * time), np.cos(2 * np.pi * hz * time)]) for hz in (9, 1.1))
    imf = synth.decompose(fast + slow, method=method)["imf"].values
    in_band = compute_centre_frequencies(imf, 100) > 3
    assert np.abs(imf[in_band].sum(axis=0) - fast)[:, 100:-100].mean() < 0.1


def test_dct_bands_are_octaves():
    cosine = np.cos(np.pi * 100 * (np.arange(512) + 0.5) / 512)  # bin 100 lies in the third octave, 64 to 128
    energy_fractions = (
        compute_mode_energies(synth.decompose(cosine, method="dct")["imf"].values) / (cosine**2).sum()
    )
    np.testing.assert_allclose(energy_fractions, np.eye(8)[2], atol=1e-12)


def test_serial_emd_gives_recordings_of_unequal_length_the_same_modes():
    tones = [
        np.sin(0.9 * np.arange(n)) + np.sin(0.07 * np.arange(n)) + level for n, level in ((600, 0), (900, 50))
    ]
    decompositions = METHODS.build_plugin("serial_emd").decompose_jointly(
        [tone[None] for tone in tones], ["mm"]
    )
    assert len(decompositions[0].imf) == len(decompositions[1].imf)
    for modes, tone in zip(decompositions, tones, strict=True):
        assert compute_centre_frequencies(modes.imf, 2 * np.pi)[:2] == pytest.approx([0.9, 0.07], rel=0.1)
        np.testing.assert_allclose(modes.imf.sum(0) + modes.residue, tone[None], atol=1e-12)


def test_joint_memd_is_memd_of_the_stacked_channels():
    x = make_noise(6, 200)
    decompositions = METHODS.build_plugin("memd").decompose_jointly(np.split(x, 3), ["mm", "mm"])
    np.testing.assert_allclose(
        decompositions[1].imf, synth.decompose(x, units="mm")["imf"][:, 2:4], atol=1e-12
    )


@pytest.mark.parametrize("channels", [52, 102, 306])
def test_high_dimensional_directions_are_nearly_orthogonal(channels):
    def compute_mean_cosine(vectors):
        return np.abs(vectors @ vectors.T)[np.triu_indices(len(vectors), 1)].mean()

    assert (
        compute_mean_cosine(make_reference_directions(64, channels))
        < 0.05
        < 0.2
        < compute_mean_cosine(make_hammersley_directions(64, channels))
    )


def test_mask_sift_keeps_loggers_enabled():
    script = (
        "import logging, numpy, synth; log = logging.getLogger('mine');"
        "synth.decompose(numpy.sin(numpy.arange(99.)), method='mask'); assert not log.disabled"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_settled_rule_separates_bands_as_well_as_rilling():
    def compute_scores(**settings):
        scenario = replace(SCENARIOS[1], seconds=(10, 12), method={"name": "memd", **settings})
        cohorts = [tuple(scenario.simulate_cohort(seed)) for seed in range(2)]
        results = [
            score_alignment(modes, components, ALIGNERS.build_plugin("ordered").fit(modes, rates))
            for modes, rates, components in cohorts
        ]
        return np.array([np.mean(np.concatenate(metric)) for metric in zip(*results, strict=True)])

    assert (compute_scores() > compute_scores(stop="rilling") - 0.03).all()


@pytest.mark.parametrize("channels", [2, 3, 4, 8])
def test_repelled_directions_have_minimum_angle(channels):
    cosines = np.abs(
        make_repelled_directions(16, channels) @ make_repelled_directions(16, channels).T - np.eye(16)
    )
    assert cosines.max() < (0.99 if channels == 2 else np.cos(np.radians(28)))

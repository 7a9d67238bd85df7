"""Samples are novel, respect the channels' units, and are physically plausible."""

import numpy as np
import pandas as pd
import pytest

import synth
from synth.cohort.inputs.arrays import from_arrays
from synth.errors import InputError
from synth.recipes.base import RECIPES
from synth.recipes.sampler import RecipeSampler
from tests.builders import make_tone_cohort

X = np.array(
    [
        recording.values
        for recording in make_tone_cohort(per_class=4, lengths=(128, 128), channels=3).recordings
    ]
)
Y = np.repeat(["fast", "slow"], 4)
CHANNEL_MIXING_RECIPES = {"rotate", "channel_swap", "ring_shift", "chain", "mix", "none"}


@pytest.mark.parametrize("units", [None, ["uV", "g", "g"]])
@pytest.mark.parametrize("recipe", sorted(set(RECIPES.built_in) - CHANNEL_MIXING_RECIPES - {"private"}))
def test_scaling_one_channel_does_not_affect_others(recipe, units):
    scales = np.array([[2.0**20], [1], [1]], np.float32)
    options = {
        "recipe": recipe,
        "per_class": 4,
        "units": units,
        **({"steps": 2} if recipe in ("cgan", "flow") else {}),
    }
    unscaled, scaled = (synth.augment(values, Y, **options)[0] for values in (X, X * scales))
    np.testing.assert_allclose(scaled / scales, unscaled, atol=1e-4)


@pytest.mark.parametrize("units", [None, ["mV", "g", "g"]])
def test_array_functions_match_cohort_functions(units):
    values = X * np.array([[300], [1], [5]], np.float32)
    cohort = from_arrays(values, Y, rate=50, units=units)
    stored = synth.decompose_cohort(cohort)["imf"][0].values
    expected = synth.decompose(values[0], units=units)["imf"].values
    np.testing.assert_array_equal(expected.astype(np.float32), stored[: len(expected)])
    expected_samples = synth.make(cohort, per_class=4, seed=3)["signal"].values
    np.testing.assert_array_equal(
        synth.augment(values, Y, rate=50, units=units, per_class=4, seed=3)[0], expected_samples
    )


def test_time_before_channel_is_refused():
    with pytest.raises(InputError, match=r"try x\.T"):
        synth.decompose(pd.DataFrame(X[0].T))
    for recipe in ("time_warp", "graft"):
        with pytest.raises(InputError, match="time must come last"):
            synth.augment(X.transpose(0, 2, 1), Y, recipe=recipe)


@pytest.mark.parametrize("recipe", ["gaussian", "jitter", "mixup"])
def test_all_discrete_table_is_rejected(recipe):
    scores, labels = np.random.default_rng(0).integers(0, 5, (40, 6)), np.arange(40) % 2
    with pytest.raises(InputError, match=r"only copy real samples.*discrete=\[\]"):
        synth.augment(scores, labels, recipe=recipe)
    samples, _ = synth.augment(scores, labels, recipe=recipe, discrete=[])
    assert not (samples[:, None] == scores).all(2).any()


def test_sampler_doubles_balanced_classes_or_warns():
    assert len(RecipeSampler("graft").fit_resample(X, Y)[0]) == 16
    assert len(RecipeSampler("graft").fit_resample(X[1:], Y[1:])[0]) == 8
    with pytest.warns(UserWarning, match="equally large"):
        RecipeSampler("graft", per_class="balance").fit_resample(X, Y)


@pytest.mark.parametrize("method", ["memd", "emd", "serial_emd"])
@pytest.mark.parametrize("recipe", ["graft", "carrier", "recombine"])
def test_constant_segment_does_not_cause_large_oscillations(recipe, method):
    rng, time = np.random.default_rng(0), np.arange(1000) / 100
    signals = np.sin(31 * time + 6 * rng.random((12, 2, 1))) + 0.6 * np.sin(
        8 * time + 6 * rng.random((12, 2, 1))
    )
    signals += 0.12 * rng.standard_normal(signals.shape)
    for signal, start in zip(signals, [0, 250, 500] * 4, strict=True):
        signal[:, start : start + 500] = 0
    samples, _ = synth.augment(signals, [0, 1] * 6, recipe=recipe, decompose=method, per_class=30, rate=100)
    assert np.abs(samples).max() < 2.5 * np.abs(signals).max()

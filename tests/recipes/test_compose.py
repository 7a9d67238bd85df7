import numpy as np
import pytest

from synth.errors import InputError
from synth.recipes.base import RECIPES
from tests.builders import make_tone_cohort
from tests.recipes.pools import build_pool, collect_samples, fit_named_recipe

FLIP = {"name": "rotation", "probability": 1}


@pytest.fixture(scope="module")
def pool():
    return build_pool(make_tone_cohort(lengths=(100, 100)))


def test_chain_transforms_samples_of_first_step(pool):
    expected = fit_named_recipe(pool, "carrier").generate_batch("fast", 0, 20)
    chained = fit_named_recipe(pool, "chain", steps=["carrier", FLIP, "channel_swap"]).generate_batch(
        "fast", 0, 20
    )
    np.testing.assert_array_equal(chained.values, -expected.values[:, ::-1])
    np.testing.assert_array_equal(chained.donors, expected.donors)


def test_later_step_appends_partners_to_donors(pool):
    steps = [FLIP, {"name": "mix", "recipes": ["mixup", "duplicate"]}]
    samples = collect_samples(fit_named_recipe(pool, "chain", steps=steps, per_class=10))
    assert sum(partner >= 0 for *_, (_, partner) in samples) == 10
    real = np.array([recording.values.ravel() for recording in pool.cohort.recordings])
    for _, signal, (first, partner) in samples:
        weights = np.linalg.lstsq(real.T, signal.ravel())[0]
        assert weights[first] <= -0.5 and set(np.flatnonzero(np.abs(weights) > 1e-5)) == {first, partner} - {
            -1
        }


def test_repeated_step_draws_independent_noise(pool):
    samples = collect_samples(fit_named_recipe(pool, "chain", steps=["jitter", "jitter"]))
    real = [pool.cohort.recordings[donor].values for *_, (donor,) in samples]
    noise = [
        (signal - original) / original.std(1, keepdims=True)
        for (_, signal, _), original in zip(samples, real, strict=True)
    ]
    assert np.std(noise) == pytest.approx(0.03 * 2**0.5, rel=0.03)


def test_mix_follows_weights_and_reports_donors(pool):
    fitted = fit_named_recipe(
        pool, "mix", recipes=["recombine", FLIP], weights=[3, 1], per_class={"slow": 40}
    )
    flipped = [index for index in range(40) if not fitted.get_components("slow", index)]
    assert len(flipped) == 10 and sum(index < 20 for index in flipped) == 5
    for index, (_, signal, donors) in enumerate(collect_samples(fitted)):
        assert np.array_equal(signal, -pool.cohort.recordings[donors[0]].values) == (index in flipped)
        assert (donors[1:] < 0).all() == (index in flipped)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "chain", "steps": ["jitter", "carrier"]}, "Make it the first"),
        ({"name": "chain", "steps": ["jiter"]}, r"recipe\.steps\.0.*Did you mean jitter"),
        ({"name": "chain", "steps": [{"name": "jitter", "sigm": 1}]}, "Did you mean sigma"),
        ({"name": "chain", "steps": [{"name": "jitter", "per_class": 1}]}, "whole recipe"),
        ({"name": "chain", "steps": []}, r"recipe\.steps"),
        ({"name": "mix", "recipes": ["jitter", "none"]}, "Use duplicate"),
        ({"name": "mix", "recipes": ["jitter"], "weights": [1, 2]}, "one for each"),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises(InputError, match=message):
        RECIPES.build_plugin(settings)

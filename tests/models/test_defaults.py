"""The default model and the ensemble learn different class effects without tuning."""

import numpy as np
import pytest

import synth
import train
from train.models.neural.descriptors import count_features
from train.models.neural.frame_network import FrameLearner

TIME = np.arange(160)
MODELS = {"frame_bilstm": {}, "ensemble": {"epochs": 5, "networks": 2, "kernels": 84}}


def make_pulse(centre):
    return np.exp(-0.5 * ((TIME - centre) / 5) ** 2)


# Each function adds a class effect for the label `y` to (channel, time) white noise `x`.
EFFECTS = {
    "gravity": lambda x, y, rng: x + y * np.c_[[3, 0]],
    "pitch": lambda x, y, rng: x + 2 * np.sin((0.9 + 0.3 * y) * TIME + 7 * rng.random()),
    "coupling": lambda x, y, rng: np.array([x[0], 0.6 * x[1] + (1.6 * y - 0.8) * x[0]]),
    "latency": lambda x, y, rng: x + 3 * make_pulse(60 + 30 * y),
    "lead": lambda x, y, rng: np.array([x[0], 0.5 * x[1] + np.roll(x[0], (2 * y - 1) * rng.integers(2, 7))]),
    "fading": lambda x, y, rng: rng.lognormal(0, 0.4) * x * (1 + y * (0.4 - TIME / 200)),
    "one_feature": lambda x, y, rng: x * rng.lognormal(0, 0.3, (2, 1)) + np.c_[[0.7 * y, rng.normal()]],
    "regularity": lambda x, y, rng: (
        0.2 * x + 4 * np.isin(TIME, np.cumsum(16 + y * rng.integers(-7, 8, 12)) - rng.integers(16))
    ),
}


def make_split(effect, scale=1.0):
    rng, labels = np.random.default_rng(0), np.arange(48) % 2
    X = np.array([EFFECTS[effect](rng.standard_normal((2, len(TIME))), y, rng) for y in labels])
    return synth.split(synth.Cohort.from_arrays(scale * X, labels, subjects=np.arange(48), rate=50))


@pytest.mark.parametrize("effect", EFFECTS)
@pytest.mark.parametrize("model", MODELS)
def test_model_detects_class_effect(model, effect):
    run = train.fit(make_split(effect), recipe="default", per_class=40, model=model, **MODELS[model])
    assert run.metrics["balanced_accuracy"] > 0.9


def test_ensemble_is_invariant_to_units_workers_and_saving(tmp_path):
    options = {"model": "ensemble", **MODELS["ensemble"]}
    run = train.fit(make_split("pitch"), out=tmp_path / "run", workers=1, **options)
    rescaled_run = train.fit(make_split("pitch", 2.0**-20), workers=3, **options)
    np.testing.assert_array_equal(run.predictions["p_1"], rescaled_run.predictions["p_1"])
    loaded = train.load(tmp_path / "run").predict_proba(make_split("pitch").held_out)
    np.testing.assert_allclose(loaded.to_numpy()[:, -1].astype(float), run.predictions["p_1"], atol=1e-6)


def test_step_count_is_independent_of_recipe(monkeypatch):
    rates, apply_gradient = [], FrameLearner._apply_gradient

    def record_step(optimiser, gradient, learning_rate):
        rates.append(learning_rate)
        apply_gradient(optimiser, gradient, learning_rate)

    monkeypatch.setattr(FrameLearner, "_apply_gradient", record_step)
    train.fit(make_split("pitch"), epochs=6)
    baseline_rates = rates.copy()
    train.fit(make_split("pitch"), recipe="duplicate", per_class=500, epochs=6)
    assert (
        rates == 2 * baseline_rates
        and len(baseline_rates) == 18
        and baseline_rates[-1] < max(baseline_rates) / 10
    )


def test_feature_count_is_linear_in_channel_count():
    assert count_features(256, 200)[0] < 2.1 * count_features(128, 200)[0]


def test_logit_adjustment_predicts_minority_class():
    """The labels are independent of the signals, so both classes should be predicted often."""
    X, y = np.random.default_rng(0).standard_normal((200, 2, 64)), np.arange(200) % 5 == 0
    run = train.fit(synth.split(synth.Cohort.from_arrays(X, y, subjects=np.arange(200), rate=50)))
    assert 0.15 < (run.predictions["p_True"] > 0.5).mean() < 0.85

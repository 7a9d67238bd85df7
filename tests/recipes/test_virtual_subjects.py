"""A synthetic subject of the default recipe has several windows, classes and tasks."""

import numpy as np
import pandas as pd
import pytest

import synth


@pytest.fixture(scope="module")
def samples():
    """Four real subjects have six windows of each class. They differ in gain, and the classes by 10 times."""
    rng, subjects, y = np.random.default_rng(0), np.arange(48) // 12, np.arange(48) % 2
    gains = np.exp(0.5 * rng.standard_normal((4, 2, 1)))[subjects] * 10.0 ** y[:, None, None]
    X = gains * rng.standard_normal((48, 2, 400))
    data = synth.make(synth.Cohort.from_arrays(X, y, subjects=subjects, rate=100), per_class=96)
    _, _, donors = synth.augment(X, y, subjects=subjects, rate=100, per_class=96, return_donors=True)
    amplitudes = np.log(data["signal"].values[:, 0].std(1) / X[donors[:, 0], 0].std(1))
    columns = {name: data[name].values for name in ("subject", "label")}
    return pd.DataFrame(columns | {"donor": subjects[donors[:, 0]], "change": amplitudes})


def test_subject_has_three_windows_of_each_class_from_one_real_subject(samples):
    assert (pd.crosstab(samples["subject"], samples["label"]) == 3).all(axis=None)
    assert (samples.groupby("subject")["donor"].nunique() == 1).all()


def test_subject_differs_from_its_donor_alike_in_all_windows_and_classes(samples):
    assert samples.groupby("subject")["change"].std().mean() < samples["change"].std() / 3


@pytest.mark.parametrize("recipe", ["virtual", {"name": "chain", "steps": ["virtual", "jitter"]}])
def test_subject_has_every_task_and_differs_from_its_donor_alike_in_each(recipe):
    rng, subjects, tasks = np.random.default_rng(0), np.arange(12) // 2, np.resize(["rest", "hold"], 12)
    X = np.exp(0.5 * rng.standard_normal((6, 1, 1)))[subjects] * rng.standard_normal((12, 1, 400))
    options = {"subjects": subjects, "rate": 100, "covariates": {"task": tasks}}
    data = synth.make(synth.Cohort.from_arrays(X, [0] * 12, **options), recipe=recipe, per_class=120)
    columns = {name: data[name].values for name in ("subject", "task")}
    table = pd.DataFrame(columns | {"amplitude": np.log(data["signal"].values[:, 0].std(1))})
    amplitudes = table.pivot(index="subject", columns="task", values="amplitude")
    assert amplitudes.shape == (60, 2)
    assert (amplitudes["rest"] - amplitudes["hold"]).std() < amplitudes["rest"].std() / 3


def test_gain_does_not_blur_classes_that_differ_slightly_in_amplitude():
    rng, y = np.random.default_rng(1), np.arange(16) % 2
    X = np.sin(np.arange(400) / 2 + rng.uniform(0, 7, (16, 1, 1))) * (1 + 0.6 * y[:, None, None])
    values, labels = synth.augment(rng.normal(X, 0.02), y, per_class=60)
    assert values[labels == 0].std(2).max() < values[labels == 1].std(2).min()


def test_static_posture_is_not_flattened_by_rotation():
    rng = np.random.default_rng(2)
    X = rng.normal([[1], [0], [0]], 0.02, (8, 3, 1)) + 0.02 * rng.standard_normal((8, 3, 64))
    sensors = {"acc": {"channels": list("xyz"), "kind": "axes"}}
    values, _ = synth.augment(X, [0] * 8, channels=list("xyz"), units="g", sensors=sensors, per_class=60)
    assert values.std(2).min() > 0.01

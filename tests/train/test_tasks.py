"""Tasks, sessions and sites, from recipes to predictions."""

import numpy as np
import pytest

import synth
import train
from synth.errors import InputError
from synth.recipes.base import RECIPES

SUBJECTS = np.repeat(np.arange(12), 4)
TASKS, SESSIONS = np.tile(["rest", "walk"], 24), np.tile(["1", "1", "2", "2"], 12)
LABELS = np.where(SUBJECTS % 2, "patient", "control")
# The classes swap frequencies between the tasks, so only per-task models separate them.
FREQUENCIES = np.where((LABELS == "patient") == (TASKS == "walk"), 4, 11)
X = np.sin(2 * np.pi * FREQUENCIES[:, None, None] * np.arange(128) / 50) + np.random.default_rng(0).normal(
    0, 0.5, (48, 4, 128)
)


def make_cohort(values=X, **settings):
    groups = {"task": TASKS, "session": SESSIONS, "site": np.array(list("ABC"))[SUBJECTS // 4]}
    return synth.Cohort.from_arrays(
        values, LABELS, subjects=SUBJECTS, rate=50, covariates=groups, units="g", **settings
    )


@pytest.mark.parametrize(
    "recipe", sorted(set(RECIPES.built_in) - {"none", "chain", "mix", "cgan", "rotate", "private"})
)
def test_samples_do_not_mix_tasks(recipe):
    offsets = np.where(TASKS == "walk", 1000.0, 0)[:, None, None]
    settings = {"steps": 2} if recipe == "flow" else {}
    dataset = synth.make(make_cohort(X + offsets), recipe=recipe, per_class=8, **settings)
    levels = np.abs(np.nanmean(dataset["signal"].values, 2)).mean(1)
    assert dataset["task"].values.tolist().count("walk") == 8
    np.testing.assert_array_equal(levels > 100, dataset["task"].values == "walk")


@pytest.mark.parametrize("recipe", ["graft", "jitter", "scaling", "magnitude_warp"])
def test_samples_respect_declared_bounds(recipe):
    signals = synth.make(make_cohort(X.clip(0, 2), bounds={"*": [0, 2]}), recipe=recipe, per_class=8)[
        "signal"
    ]
    assert 0 <= signals.min() < signals.max() <= 2


def test_symmetries_follow_declared_sensors():
    sensors = {"left": {"channels": ["a", "c"], "mirror": "right"}, "right": ["d", "b"]}
    ring = {"band": {"channels": ["a", "b", "d"], "kind": "ring"}}
    for declared, recipe, orders in [
        (sensors, {"name": "channel_swap", "probability": 1}, [[3, 2, 1, 0]]),
        (ring, "ring_shift", [[1, 3, 2, 0], [3, 0, 2, 1]]),
    ]:
        dataset = synth.make(make_cohort(channels=list("abcd"), sensors=declared), recipe=recipe, per_class=4)
        candidates = np.concatenate([X[:, order] for order in orders])
        for sample in dataset["signal"].values:
            assert np.abs(candidates - sample).max((1, 2)).min() < 1e-5


def test_subject_prediction_pools_available_tasks(tmp_path):
    split = synth.split(make_cohort(), "site", test="C")
    run = train.fit(split, model="spectrum")
    assert (run.metrics["by_subject"]["accuracy"], run.metrics["by_subject"]["count"]) == (1, 4)
    assert {name: level["accuracy"] for name, level in run.metrics["by_task"].items()} == {
        "rest": 1,
        "walk": 1,
    }
    assert train.fit(split, model="spectrum", tasks="pooled").metrics["accuracy"] < 0.8
    run.save(tmp_path / "run")
    rows = [32, 33, 37, 42]
    predicted = train.load(tmp_path / "run").predict(
        X[rows], subjects=SUBJECTS[rows], tasks=TASKS[rows], by="subject"
    )
    assert predicted.tolist() == ["control", "patient", "control"]
    with pytest.raises(InputError, match="names no task"):
        run.predict(X[rows])


@pytest.mark.parametrize(("field", "names"), [("site", "ABC"), ("session", "12")])
def test_each_site_or_session_is_held_out_once(field, names):
    splits = synth.split(make_cohort(), field)
    for split, name in zip(splits, names, strict=True):
        assert (split.held_out.list_groups(field), name in split.training.list_groups(field)) == (
            (name,),
            False,
        )
    assert list(train.fit(splits, model="spectrum").metrics[f"by_{field}"]) == list(names)


def test_covariates_are_scored_and_audited():
    ages, gender = 40 + 3 * SUBJECTS, np.where(LABELS == "patient", "m", "f")
    cohort = synth.Cohort.from_arrays(
        X, LABELS, subjects=SUBJECTS, rate=50, covariates={"age": ages, "gender": gender}
    )
    run = train.fit(synth.split(cohort), model="spectrum")
    table = run.predictions.groupby(["subject", "by_age", "label"])["p_patient"].mean().reset_index()
    accuracies = ((table["p_patient"] > 0.5) == (table["label"] == "patient")).groupby(table["by_age"]).mean()
    assert {band: level["accuracy"] for band, level in run.metrics["by_covariate"]["age"].items()} == dict(
        accuracies
    )
    assert list(accuracies.index) == ["above 56.5", "up to 56.5"]
    assert [name for name in run.metrics["marks"] if "suspect" in name] == ["suspect_covariate_gender"]

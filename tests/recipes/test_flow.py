"""`recipe=flow`: its synthetic subjects, its settings and its saved form. Few steps suffice for these."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import synth
from synth import InputError
from synth.cli.main import main
from synth.pipeline.job import configure_job
from synth.recipes.generative.flow import recipe as flow_recipe
from tests.commands import read_code_blocks

FLOW = {"name": "flow", "steps": 1}
RATE = 32
SUBJECTS = np.repeat(np.arange(16), 4)
AGES = np.tile([41, 48, 55, 62, 66, 69, 76, 83], 2)[SUBJECTS]
SITES = np.array(["north", "south"])[SUBJECTS % 2]
TASKS = np.tile(["rest", "rest", "hold", "hold"], 16)
LABELS = np.where(SUBJECTS < 8, "control", "patient")


def make_signals():
    """The level of channel 0 is the age. That of channel 1 tells the site, and its amplitude the task."""
    X = np.random.default_rng(0).normal(size=(len(SUBJECTS), 2, 48))
    X[:, 1] *= np.where(TASKS == "hold", 3, 0.3)[:, None]
    return X + np.c_[AGES, np.where(SITES == "north", 20, -20)][..., None]


def make_cohort(y=LABELS, **options):
    covariates = {"age": AGES, "site": SITES, "task": TASKS, "session": np.tile([1, 2], 32)}
    covariates["name"] = [f"person {subject}" for subject in SUBJECTS]
    return synth.Cohort.from_arrays(
        make_signals(), y, subjects=SUBJECTS, rate=RATE, covariates=covariates, **options
    )


@pytest.fixture(scope="module")
def recipe_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("flow") / "recipe"


@pytest.fixture(scope="module")
def fitted(recipe_directory):
    return synth.fit_recipe(make_cohort(), recipe=FLOW, per_class=40, out=recipe_directory)


def test_subject_has_one_class_one_set_of_covariates_and_every_task(fitted):
    data = synth.make(fitted)
    table = data[["label", "subject", "task", "age", "site"]].to_dataframe()
    counts = table.groupby("subject").nunique()
    assert len(counts) == 20 and (counts["task"] == 2).all()
    assert (counts[["label", "age", "site"]] == 1).all(axis=None)
    assert {"session", "name"}.isdisjoint(data.coords) and (data["donor"] == "").all()
    deviations = data["signal"].values[:, 1].std(1)
    assert deviations[table["task"] == "rest"].max() < 1 < deviations[table["task"] == "hold"].min()


def test_covariates_are_new_and_follow_the_signals(fitted):
    data = synth.make(fitted, subjects=40)
    ages = data["age"].values
    assert set(ages).isdisjoint(AGES) and AGES.min() < ages.min() < 55 < 69 < ages.max() < AGES.max()
    assert np.corrcoef(ages, data["signal"].values[:, 0].mean(1))[0, 1] > 0.7


def test_conditions_select_covariates_and_signals(fitted):
    data = synth.make(fitted, covariates={"age": [60, 70], "site": "south"})
    levels = data["signal"].values.mean(2)
    assert set(data["site"].values) == {"south"} and (levels[:, 1] < -15).all()
    assert 60 <= data["age"].min() < data["age"].max() <= 70
    assert abs(levels[:, 0].mean() - 65) < 5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"covariates": {"agee": 60}}, "agee.*Did you mean age"),
        ({"covariates": {"age": [10, 20]}}, "within the training subjects' 41 to 83"),
        ({"covariates": {"age": "old"}}, r"Give \[low, high\]"),
        ({"covariates": {"site": "east"}}, "Choose from: north, south"),
        ({"covariates": {"site": "north", "age": [80, 83]}}, "matches no training subject"),
        ({"subjects": 1}, "Give 2 to 80"),
        ({"subjects": 81}, "Give 2 to 80"),
        ({"steps": 5}, "steps cannot be applied to a fitted recipe"),
    ],
)
def test_invalid_sampling_settings_are_refused(fitted, settings, message):
    with pytest.raises(InputError, match=message):
        synth.make(fitted, **settings)


def test_subjects_follow_class_shares(fitted):
    data = synth.make(fitted, subjects=12, per_class={"control": 30, "patient": 10})
    pairs = set(zip(data["label"].values, data["subject"].values, strict=True))
    assert Counter(label for label, _ in pairs) == {"control": 9, "patient": 3}
    assert fitted.refit("auto", subjects=700).counts == {"control": 1400, "patient": 1400}


def test_subject_has_every_class_if_real_subjects_do():
    data = synth.make(make_cohort(np.tile(["sit", "walk"], 32)), recipe=FLOW, per_class=12, subjects=3)
    groups = data[["subject", "label", "task"]].to_dataframe().groupby("subject")
    assert groups.size().tolist() == [8, 8, 8] and (groups[["label", "task"]].nunique() == 2).all(axis=None)


def test_numeric_target_follows_the_signals():
    data = synth.make(make_cohort(None, target=AGES / 10), recipe=FLOW, per_class=8)
    assert_allclose(data["signal"].values[:, 0].mean(1).clip(41, 83), 10 * data["target"], atol=0.6)
    assert data["target"].to_series().groupby(data["subject"].values).std().max() < 1e-9


@pytest.mark.parametrize("length", [5, 333])
def test_length_is_independent_of_the_recordings(fitted, length):
    data = synth.make(fitted, length=length, per_class=4)
    assert data["signal"].shape == (8, 2, length) and np.isfinite(data["signal"]).all()


def test_chain_refuses_a_length_beyond_the_recordings():
    chain = {"name": "chain", "steps": [FLOW | {"length": 99}, "jitter"]}
    with pytest.raises(InputError, match="length=99 exceeds"):
        synth.augment(make_signals()[:2], ["a", "a"], recipe=chain)


def test_saved_recipe_has_no_recording_and_is_sampled_with_any_seed(fitted, recipe_directory):
    stored = np.concatenate(list(np.load(recipe_directory / "arrays.npz").values()), axis=None)
    assert np.isin(make_signals().astype(np.float32), stored.astype(np.float32)).mean() < 0.01
    loaded = synth.load_recipe(recipe_directory)
    xr.testing.assert_identical(synth.make(loaded), synth.make(fitted))
    first, other = synth.make(fitted, per_class=3), synth.make(fitted, per_class=3, seed=1)
    assert first.id != other.id and not np.allclose(first["signal"], other["signal"])
    assert set(first["subject"].values).isdisjoint(other["subject"].values)
    assert_array_equal(synth.make(loaded, per_class=9, seed=1)["signal"][:3], other["signal"][:3])


def test_large_cohort_is_subsampled_evenly_with_a_warning(monkeypatch):
    monkeypatch.setattr(flow_recipe, "MAX_RECORDINGS", 32)
    generator = synth.fit_recipe(make_cohort(), recipe=FLOW).generator
    assert len(set(zip(generator.data.subjects, generator.data.tasks, strict=True))) == 32
    assert "32 of the 64" in generator.warnings[0]


def test_drawings_of_unequal_speed_stay_spirals():
    rng, signals = np.random.default_rng(0), []
    for length in rng.integers(200, 400, 12):
        progress = np.linspace(0, 1, length) ** rng.uniform(0.8, 1.5)
        path = progress * np.exp(6j * np.pi * progress)
        signals.append(rng.normal([path.real, path.imag], 0.002))
    cohort = synth.Cohort.from_arrays(signals, ["a"] * 12, rate=20, drawing=True)
    for x, y in next(synth.fit_recipe(cohort, recipe=FLOW, per_class=6).batches()).to_signals():
        path = (x + 1j * y)[np.hypot(x, y) > 0.2]
        assert np.abs(np.angle(path * np.exp(-6j * np.pi * np.abs(path)))).max() < 0.7


def test_dvc_stages_sample_a_pulled_recipe_without_refitting(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["init"]) == 0
    for path in Path("data").rglob("*.csv"):  # eight subjects of the simulated cohort suffice
        if int(path.stem[-2:]) > 4:
            path.unlink()
    config = Path("conf/config.yaml")
    text = config.read_text().replace("recipe: default", "recipe: flow")
    config.write_text(text.replace("per_class: auto", "steps: 1\n  per_class: 2"))
    assert main(["stage", "plan"]) == main(["stage", "fit"]) == 0
    recipe_id = Path("results/ids/fit").read_text().strip()
    assert synth.load_recipe("results/recipe").origin.provenance.id == recipe_id

    monkeypatch.setenv("IMFSYNTH_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr(flow_recipe.Flow, "learn_parameters", lambda *_: pytest.fail("fitted again"))
    config.write_text(text.replace("per_class: auto", "steps: 1\n  per_class: 3\n  subjects: 4"))
    assert main(["stage", "plan"]) == main(["stage", "make"]) == 0
    assert len(set(synth.open("results/dataset")["subject"].values)) == 4


def test_documented_example_and_override_select_an_age_range(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("".join(read_code_blocks("generator.md", "python")), names := {})
    assert 55 <= names["data"]["age"].min() < names["data"]["age"].max() <= 65
    job = configure_job(["recipe=flow", "+recipe.covariates.age=[55,65]"])
    assert job.recipe.covariates == {"age": (55, 65)}

"""Fitted recipes are saved, loaded, cached and sampled from without their cohort."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import synth
import train
from synth import InputError

TINY_GAN = {"name": "cgan", "steps": 2}


@pytest.mark.parametrize("recipe", ["virtual", "jitter", "recombine", "none"])
def test_loaded_recipe_yields_dataset_of_split(split, recipe):
    options = {"recipe": recipe, "seed": 3, "per_class": None if recipe == "none" else 2}
    expected = synth.make(split, **options)
    fitted = synth.fit_recipe(split, out="recipe", **options)
    xr.testing.assert_identical(synth.make(fitted), expected)
    xr.testing.assert_identical(synth.make(synth.load_recipe("recipe")), expected)
    xr.testing.assert_identical(synth.make(synth.load_recipe("recipe"), out="dataset"), expected)
    assert "recipe-" in synth.verify("recipe")


@settings(max_examples=8)
@given(per_class=st.integers(1, 20))
def test_per_class_applies_to_fitted_recipe(split, per_class):
    data = synth.make(synth.fit_recipe(split, recipe="jitter", per_class=21), per_class=per_class)
    expected = synth.make(split, recipe="jitter", per_class=per_class)
    xr.testing.assert_equal(data, expected)
    assert data.attrs["settings"] == expected.attrs["settings"]
    assert set(data.attrs["source_subjects"]) == set(data["donor_subject"].values.flat)
    assert data.id != synth.make(split, recipe="jitter", per_class=21).id


def test_leak_guard_checks_dataset_of_loaded_recipe(split):
    synth.fit_recipe(split.cohort, recipe="jitter", per_class=12, out="leaky")
    synth.fit_recipe(split, recipe="jitter", per_class=12, out="clean")
    X, y, subjects = split.cohort.to_arrays()
    options = {"rate": 100, "channels": ["x", "y"], "units": "mm"}
    renamed = synth.Cohort.from_arrays(X.round(3), y, subjects=np.char.add("x", subjects), **options)
    for partition in (split, synth.split(renamed)):
        with pytest.raises(InputError, match="held-out subjects"):
            train.fit(partition, synth.make(synth.load_recipe("leaky")), model="spectrum")
    run = train.fit(split, synth.make(synth.load_recipe("clean")), model="spectrum")
    assert run.metrics == train.fit(split, recipe="jitter", per_class=12, model="spectrum").metrics


def test_saved_recipe_names_no_held_out_subject(split):
    synth.fit_recipe(split, recipe="jitter", out="recipe")
    description = Path("recipe/recipe.json").read_text()
    assert all(f'"{subject}"' in description for subject in split.training.subjects)
    assert not any(f'"{subject}"' in description for subject in split.held_out.subjects)
    held_out_fingerprints = {recording.fingerprint for recording in split.held_out.recordings}
    assert held_out_fingerprints.isdisjoint(synth.load_recipe("recipe").origin.sketches)


def test_loaded_recipe_keeps_external_sources(split):
    X, y, subjects = split.training.to_arrays()
    noise = np.random.default_rng(0).normal(size=X.shape)
    options = {"rate": 100, "channels": ["x", "y"], "units": "mm"}
    store = synth.decompose_cohort(synth.Cohort.from_arrays(noise, y, subjects="x" + subjects, **options))
    synth.fit_recipe(split, borrow=store, per_class=6, out="recipe")
    data = synth.make(synth.load_recipe("recipe"))
    xr.testing.assert_identical(data, synth.make(split, borrow=store, per_class=6))
    assert store.id in data.attrs["parents"] and "x" + subjects[0] in data.attrs["source_subjects"]


def test_learned_parameters_are_cached_for_every_count(split, private_cache, monkeypatch):
    expected = synth.make(split, recipe=TINY_GAN, per_class=5)
    synth.make(split, recipe=TINY_GAN, per_class=3, cache=True)
    monkeypatch.setattr("torch.Tensor.backward", None)  # training again would fail
    xr.testing.assert_identical(synth.make(split, recipe=TINY_GAN, per_class=5, cache=True), expected)
    assert len(list((private_cache / "recipes").iterdir())) == 1
    with pytest.raises(TypeError):
        synth.make(split, recipe=TINY_GAN, per_class=5, seed=1, cache=True)


@pytest.mark.parametrize("option", [{"recipe": "mixup"}, {"sigma": 0.0}, {"cache": True}])
def test_make_rejects_settings_for_fitted_recipe(split, option):
    with pytest.raises(InputError, match=f"{min(option)} cannot be applied to a fitted recipe"):
        synth.make(synth.fit_recipe(split, recipe="jitter"), **option)

"""Saving and loading a fitted recipe."""

import json
import pickle
from dataclasses import fields, replace

import numpy as np
import pytest

import synth
from synth.artifacts.format.recipe import read_recipe, read_recipe_origin, write_recipe
from synth.artifacts.storage.checksums import MANIFEST_FILE, write_checksums
from synth.cohort.types import Note, Provenance
from synth.errors import InputError
from synth.recipes.base import RECIPES
from synth.recipes.engine import Donor, RecipeOrigin, fit_recipe
from synth.recipes.generative.gan import ConditionalGan
from synth.recipes.training_data import DonorPool
from synth.recipes.transfer.external import aggregate_signatures, extract_signatures
from synth.recipes.transforms.amplitude import Jitter
from tests.builders import make_tone_cohort
from tests.recipes.pools import build_pool, build_table_cohort, fit_named_recipe, replace_recordings

GAN = {"name": "cgan", "steps": 2}


@pytest.fixture(scope="module")
def pool():
    def add_covariates(index, _):
        return {"covariates": {"task": "ab"[index % 2], "age": 40.5 + index % 3}}

    return build_pool(replace_recordings(make_tone_cohort(lengths=(64, 80)), add_covariates), "dct")


def save_recipe(directory, pool, settings):
    cohort = pool.cohort
    donors = tuple(Donor(row.id, row.subject, row.fingerprint) for row in cohort.recordings)
    provenance = Provenance("recipe-0", {"seed": 3}, (), cohort.subjects, (donors[0].fingerprint,))
    notes = (Note("excluded", "s", "r", "too short"),)
    origin = RecipeOrigin(provenance, cohort.traits, notes, {}, donors, donors[:1], {"key": [1]})
    fitted = replace(fit_named_recipe(pool, **settings, seed=3, per_class=7), origin=origin)
    write_recipe(directory, fitted)
    return fitted


def assert_same_batches(actual, expected):
    assert actual.counts == expected.counts and actual.generator.warnings == expected.generator.warnings
    for epoch in 0, 2:
        for first, second in zip(actual.batches(epoch=epoch), expected.batches(epoch=epoch), strict=True):
            for field in fields(first):
                np.testing.assert_array_equal(getattr(first, field.name), getattr(second, field.name))


def forbid_training(monkeypatch):
    monkeypatch.setattr(
        ConditionalGan, "learn_parameters", lambda *_: pytest.fail("the GAN was trained again")
    )


def rewrite_checksums(directory):
    (directory / MANIFEST_FILE).unlink()
    write_checksums(directory)


@pytest.mark.parametrize(
    "settings",
    [
        {"name": "virtual"},
        {"name": "recombine"},
        {"name": "graft", "match": "age", "within": 2},
        {"name": "none"},
        GAN,
        {"name": "chain", "steps": [{"name": "mix", "recipes": [GAN, GAN, "virtual"]}, "mixup"]},
    ],
)
def test_loaded_recipe_generates_the_same_batches(tmp_path, monkeypatch, pool, settings):
    fitted = save_recipe(tmp_path, pool, settings)
    forbid_training(monkeypatch)
    loaded = read_recipe(tmp_path)
    assert_same_batches(loaded, fitted)
    assert loaded.origin == read_recipe_origin(tmp_path) == fitted.origin


@pytest.mark.parametrize("settings", [GAN, {"name": "gaussian"}])
def test_table_with_numeric_target_round_trips(tmp_path, settings):
    cohort = replace_recordings(build_table_cohort(), lambda index, _: {"label": "", "target": index / 2})
    fitted = save_recipe(tmp_path, DonorPool(cohort), settings)
    assert_same_batches(read_recipe(tmp_path), fitted)


@pytest.mark.parametrize("kind", ["store", "signatures", "coarse"])
def test_external_signatures_round_trip(tmp_path, kind):
    local, other = (build_pool(make_tone_cohort(lengths=(64, 64), seed=seed), "dct") for seed in (0, 1))
    external = extract_signatures(other.cohort, other.modes if kind == "store" else None)
    external = aggregate_signatures(external, 3) if kind == "coarse" else external
    fitted = save_recipe(tmp_path, replace(local, external=[external]), {"name": "virtual"})
    assert fitted.generate_batch("slow", 0, 7).external_donors.max() >= 0
    assert_same_batches(read_recipe(tmp_path), fitted)


@pytest.mark.parametrize(("settings", "has_recordings"), [(GAN, False), ({"name": "jitter"}, True)])
def test_recordings_are_saved_only_if_needed(tmp_path, pool, settings, has_recordings):
    save_recipe(tmp_path, pool, settings)
    contents = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    for recording in pool.cohort.recordings:
        assert (recording.values[0, :8].tobytes() in contents) == has_recordings
    assert (b'"age"' in contents) == has_recordings
    assert len(synth.FreshSamples(read_recipe(tmp_path))) == (14 + 12 if has_recordings else 14)


def test_learned_parameters_are_reused_for_other_counts(tmp_path, monkeypatch, pool):
    save_recipe(tmp_path, pool, GAN)
    expected = fit_named_recipe(pool, **GAN, seed=3, per_class="3x")
    forbid_training(monkeypatch)
    loaded = read_recipe(tmp_path)
    assert_same_batches(loaded.refit("3x"), expected)
    assert_same_batches(fit_recipe(expected.recipe, pool, 3, parameters=loaded.data.parameters), expected)
    with pytest.raises(InputError, match="not a count"):
        loaded.refit("many")


def test_only_recipes_with_a_network_learn_parameters():
    choices = GAN, {"name": "chain", "steps": [GAN, "jitter"]}, "virtual", "gaussian"
    assert [RECIPES.build_plugin(choice).learns_parameters() for choice in choices] == [
        True,
        True,
        False,
        False,
    ]


def test_pickled_recipe_without_modes_is_not_saved(tmp_path, pool):
    fitted = pickle.loads(pickle.dumps(save_recipe(tmp_path, pool, {"name": "virtual"})))
    with pytest.raises(InputError, match="no modes"):
        write_recipe(tmp_path, fitted)


def test_changed_recipe_revision_is_refused(tmp_path, monkeypatch, pool):
    save_recipe(tmp_path, pool, {"name": "jitter"})
    monkeypatch.setattr(Jitter, "revision", 99)
    with pytest.raises(InputError, match="another version of recipe=jitter"):
        read_recipe(tmp_path)


def test_newer_format_is_refused(tmp_path, pool):
    save_recipe(tmp_path, pool, {"name": "jitter"})
    path = tmp_path / "recipe.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match=r"damaged: recipe\.json"):
        read_recipe(tmp_path)
    rewrite_checksums(tmp_path)
    with pytest.raises(InputError, match="format_version 99"):
        read_recipe(tmp_path)


@pytest.mark.parametrize(
    ("dimension_count", "change", "message"),
    [
        (1, lambda array: array.astype(object), "allow_pickle"),
        (1, lambda array: array[:-1], "signals do not match"),
        (3, lambda array: np.tile(array, 2), "modes of recording 0"),
    ],
)
def test_malformed_arrays_are_refused(tmp_path, pool, dimension_count, change, message):
    save_recipe(tmp_path, pool, {"name": "virtual"})
    with np.load(tmp_path / "arrays.npz") as file:
        arrays = dict(file)
    key = next(key for key, array in arrays.items() if array.ndim == dimension_count)
    np.savez(tmp_path / "arrays.npz", **arrays | {key: change(arrays[key])})
    rewrite_checksums(tmp_path)
    with pytest.raises(InputError, match=message):
        read_recipe(tmp_path)

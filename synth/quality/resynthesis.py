"""Refitting a dataset's recipe on a subset of its subjects, for measures that need unseen subjects."""

from collections.abc import Sequence
from dataclasses import replace

from synth.core.arrays import Batch, LazySequence
from synth.core.hashing import make_rng
from synth.errors import InputError
from synth.recipes.base import Recipe
from synth.recipes.engine import FittedRecipe, fit_recipe
from synth.recipes.private.recipe import Private
from synth.recipes.training_data import DonorPool

PRIVATE_SAMPLES_PER_CLASS = 100


def resynthesise_subset(recipe: Recipe, pool: DonorPool, indices: Sequence[int], seed: int) -> list[Batch]:
    """Fit `recipe` on `indices` of `pool`, and generate two samples per recording, or else one."""
    modes, slots, recipe = pool.modes, pool.slots, recipe.reset_sampling_settings()
    subset = replace(
        pool,
        cohort=pool.cohort.select_recordings(indices),
        modes=None if modes is None else LazySequence(len(indices), lambda index: modes[indices[index]]),
        slots=None if slots is None else [slots[index] for index in indices],
    )
    if isinstance(recipe, Private):  # these samples are measured and discarded, so no budget is spent
        data = recipe.simulate_training_data(subset.cohort, make_rng(seed, "resynthesis", *indices[:1]))
        recipe = recipe.model_copy(update={"per_class": PRIVATE_SAMPLES_PER_CLASS})
        return list(FittedRecipe.from_training_data(recipe, data, seed).batches())
    try:
        return list(fit_recipe(recipe.model_copy(update={"per_class": "2x"}), subset, seed).batches())
    except InputError:
        return list(fit_recipe(recipe.model_copy(update={"per_class": "1x"}), subset, seed).batches())

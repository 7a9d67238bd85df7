"""`synth.check_recipe`: the contract that every recipe must satisfy."""

import pickle
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.testing import assert_, assert_allclose, assert_array_equal

from synth.cohort.inputs.arrays import wrap_arrays
from synth.core.arrays import NO_DONOR, Array
from synth.core.plugins import Choice
from synth.core.threads import use_workers
from synth.errors import InputError
from synth.recipes.api import build_pool
from synth.recipes.base import RECIPES, Recipe
from synth.recipes.engine import FittedRecipe, fit_recipe
from synth.recipes.training_data import DonorPool, TrainingData

RATE, SAMPLE_COUNT = 50.0, 10
LABELS = np.repeat(["fast", "slow"], 5)


def check_recipe(recipe: Choice, **settings: Any) -> dict[str, str]:
    """Check that a recipe satisfies the contract of `synth.make`, on small simulated cohorts.

    - `check_batches`: values are finite, donors are of the sample's stratum, and the input is not modified.
    - `check_determinism`: a sample does not depend on counts, workers, batching or pickling.
    - `check_scale_equivariance`: a change of unit only rescales the samples.
    - `check_provenance`: only a sample's donors and `fitted_indices` affect it.
    - `check_saved_state`: the settings and the saved state reproduce the samples.
    - `check_numeric_target`, `check_discrete_channels`, `check_tables` and `check_short_signals` are
      optional: the recipe handles such input, or refuses it with an `InputError`.

    Parameters
    ----------
    recipe : str, mapping, Recipe or its class
    **settings
        The recipe's settings. `per_class` is set by each check.

    Returns
    -------
    dict
        The message of each optional check whose input the recipe refused with an `InputError`.

    Raises
    ------
    AssertionError
        If a check fails. The message names it.

    Examples
    --------
    >>> import synth
    >>> list(synth.check_recipe("time_shift"))
    ['check_tables']
    """
    plugin, refusals = RECIPES.build_plugin(recipe, overrides=settings | {"per_class": SAMPLE_COUNT}), {}
    samples = _make_table() if plugin.takes == {"rows"} else _make_signals()
    required = check_batches, check_determinism, check_scale_equivariance, check_provenance, check_saved_state
    optional = check_numeric_target, check_discrete_channels, check_tables, check_short_signals
    for check in (*required, *optional):
        try:
            check(plugin, samples)
        except Exception as error:
            if not (isinstance(error, InputError) and check in optional):
                raise AssertionError(f"recipe={plugin.name} fails {check.__name__}: {error}") from error
            refusals[check.__name__] = str(error)
    return refusals


def _make_signals() -> list[Array]:
    """Return two-channel tones of 9 Hz and 3 Hz with drift and noise, of unequal lengths."""
    rng, signals = np.random.default_rng(0), []
    for frequency in np.where(LABELS == "fast", 9, 3):
        time, phases = np.arange(rng.integers(100, 129)) / RATE, rng.uniform(0, 2 * np.pi, (2, 2, 1))
        values = np.sin(2 * np.pi * frequency * time + phases[0]) + 2 * np.sin(2 * time + phases[1])
        signals.append(rng.normal(values, 0.1).astype(np.float32))
    return signals


def _make_table() -> list[Array]:
    return list(np.random.default_rng(0).normal(0, [1, 100, 0.01], (len(LABELS), 3)).astype(np.float32))


def _build_pool(recipe: Recipe, samples: Any, **options: Any) -> DonorPool:
    cohort = wrap_arrays(samples, **{"y": LABELS, "rate": RATE if samples[0].ndim > 1 else None} | options)
    return build_pool(cohort, recipe, {"name": "memd", "directions": 8}, "index")


def _fit_samples(recipe: Recipe, samples: Any, *, seed: int = 0, **options: Any) -> FittedRecipe:
    return fit_recipe(recipe, _build_pool(recipe, samples, **options), seed)


def _generate_values(fitted: FittedRecipe, epoch: int = 0) -> Array:
    return np.concatenate([batch.values for batch in fitted.batches(epoch=epoch)])


def check_batches(recipe: Recipe, samples: list[Array]) -> None:
    fitted = _fit_samples(recipe, samples)
    data, input_values = fitted.data, np.concatenate(samples, axis=None)
    for batch in fitted.batches():
        members, is_used = data.members[batch.label], batch.donors != NO_DONOR
        is_inside = np.arange(fitted.max_length) < batch.lengths[:, None, None]
        assert_((np.isfinite(batch.values) == is_inside).all(), "values must be finite up to their length")
        assert_(batch.donors.shape == (SAMPLE_COUNT, fitted.slot_count), "donors need slot_count columns")
        assert_(np.isin(batch.donors[is_used], members).all(), "donors must be of the sample's stratum")
        assert_(np.isin(batch.rates, data.rates).all(), "rates must be those of the recordings")
        has_real_length = data.is_table or np.isin(batch.lengths, data.signals.lengths[members]).all()
        assert_(has_real_length, "lengths must be those of the stratum's recordings")
        fitted_count = len(fitted.generator.list_fitted_indices(len(data)))
        has_sources = is_used.any(1).all() or fitted_count == len(data)
        assert_(has_sources, "without donors, fitted_indices must be unset or list every recording")
    assert_array_equal(data.signals.data, input_values, "the training data must not be modified")


def check_determinism(recipe: Recipe, samples: list[Array]) -> None:
    with use_workers(1):
        fitted = _fit_samples(recipe, samples)
    with use_workers(3):
        larger = _fit_samples(RECIPES.build_plugin(recipe, overrides={"per_class": {"slow": 25}}), samples)
    expected, larger = fitted.generate_batch("slow", 0, SAMPLE_COUNT), pickle.loads(pickle.dumps(larger))
    message = "a sample must not depend on per_class, workers, batching or pickling"
    for start, stop in (7, SAMPLE_COUNT), (0, 1), (1, 7):
        batch = larger.generate_batch("slow", start, stop)
        for name in "values", "donors", "subjects":
            assert_array_equal(getattr(batch, name), getattr(expected, name)[start:stop], message)
    first, second, repeated = (_generate_values(fitted, epoch) for epoch in (0, 1, 0))
    other_seed = _generate_values(_fit_samples(recipe, samples, seed=1))
    assert_(not np.array_equal(first, other_seed, equal_nan=True), "seed must change the samples")
    assert_(not np.array_equal(first, second, equal_nan=True), "epoch must change the samples")
    assert_array_equal(repeated, first, "an epoch must be repeatable")


def check_scale_equivariance(recipe: Recipe, samples: list[Array]) -> None:
    scale, expected = 2**-20, _generate_values(_fit_samples(recipe, samples))
    actual = _generate_values(_fit_samples(recipe, [scale * values for values in samples])) / scale
    assert_allclose(actual, expected, atol=1e-4, err_msg="a change of unit must only rescale the samples")


def check_provenance(recipe: Recipe, samples: list[Array]) -> None:
    """Alter every undeclared recording. Two are held out, so there are some even if all are declared."""
    recipe = RECIPES.build_plugin(recipe, overrides={"per_class": {"slow": 1}})
    samples = [*samples, *(np.ascontiguousarray(1.5 * samples[index][..., ::-1]) for index in (0, -1))]

    def fit_training_side(samples: list[Array]) -> FittedRecipe:
        data = TrainingData.from_pool(_build_pool(recipe, samples, y=np.r_[LABELS, LABELS[[0, -1]]]))
        return FittedRecipe.from_training_data(recipe, data.take(np.arange(len(LABELS))), seed=0)

    fitted = fit_training_side(samples)
    expected = fitted.generate_batch("slow", 0, 1)
    declared = {*expected.donors[0], *fitted.generator.list_fitted_indices(len(LABELS))}
    altered = [values if index in declared else 2 * values for index, values in enumerate(samples)]
    actual = fit_training_side(altered).generate_batch("slow", 0, 1)
    assert_array_equal(actual.values, expected.values, "only donors and fitted_indices may affect a sample")


def check_saved_state(recipe: Recipe, samples: list[Array]) -> None:
    fitted, restored = _fit_samples(recipe, samples), RECIPES.build_plugin(recipe.dump_settings())
    assert_(restored.get_identity() == recipe.get_identity(), "the settings must round-trip through JSON")
    data = fitted.data
    if not recipe.needs_recordings():
        data = replace(data, signals=data.signals._replace(data=np.zeros_like(data.signals.data)))
    actual = _generate_values(FittedRecipe.from_training_data(restored, data, fitted.seed))
    assert_array_equal(actual, _generate_values(fitted), "the saved state must determine the samples")


def check_numeric_target(recipe: Recipe, samples: list[Array]) -> None:
    recipe = RECIPES.build_plugin(recipe, overrides={"per_class": 2})
    for batch in _fit_samples(recipe, samples, y=None, target=np.arange(len(samples))).batches():
        assert_(batch.targets is not None and np.isfinite(batch.targets).all(), "targets must be finite")


def check_discrete_channels(recipe: Recipe, samples: list[Array]) -> None:
    signals = [np.insert(values, [1, 2], np.where(values > 0, 3, 0), axis=0) for values in _make_signals()]
    fitted = _fit_samples(recipe, signals, channels=["x", "a", "y", "b"], discrete=["a", "b"])
    categories = _generate_values(fitted)[:, 1::2]
    assert_(set(categories[np.isfinite(categories)]) == {0, 3}, "discrete values must be preserved")


def check_tables(recipe: Recipe, samples: list[Array]) -> None:
    table = np.c_[_make_table(), np.arange(len(LABELS)) % 3]
    for batch in _fit_samples(recipe, table, discrete=[3]).batches():
        assert_(batch.values.shape == (SAMPLE_COUNT, 4, 1), "a row must keep its features")
        assert_(np.isfinite(batch.values).all(), "features must be finite")
        for row, donor in zip(batch.values, batch.donors[:, 0], strict=True):
            allowed = table[:, 3] if donor == NO_DONOR else table[[donor], 3]
            assert_(row[3, 0] in allowed, "a discrete feature must keep its first donor's category")


def check_short_signals(recipe: Recipe, samples: list[Array]) -> None:
    for length in 5, 2, 1:
        signals = [np.stack([values[0, :length], np.zeros(length, np.float32)]) for values in _make_signals()]
        values = _generate_values(_fit_samples(recipe, signals))
        assert_(np.isfinite(values).all(), f"a constant channel of length {length} must give finite samples")

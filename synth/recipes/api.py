"""`synth.augment`: recipes on plain arrays."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from synth.cohort.channels.units import get_scale_names
from synth.cohort.inputs.arrays import WRAP_KEYS, wrap_arrays
from synth.cohort.types import Cohort
from synth.core.arrays import NO_DONOR, Array
from synth.core.hashing import validate_seed
from synth.core.plugins import Choice
from synth.core.threads import parallel_map, use_workers
from synth.decomposition.align.registry import ALIGNERS, DEFAULT
from synth.decomposition.method import JointMethod
from synth.decomposition.registry import METHODS
from synth.errors import InputError
from synth.recipes.base import RECIPES, Recipe
from synth.recipes.engine import FittedRecipe
from synth.recipes.training_data import DonorPool

MAX_CATEGORIES = 20
MAX_OUTPUT_GIB = 64


def augment(
    X: Any,
    y: Any,
    *,
    recipe: Choice = "virtual",
    per_class: int | str | Mapping[Any, int] | None = None,
    seed: int = 0,
    return_donors: bool = False,
    workers: int | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    """Generate new samples of each class from training arrays, which are never modified.

    Parameters
    ----------
    X : array or list
        (sample, channel, time), in which NaN may pad the ends; a list of (channel, time) arrays; or a
        (sample, feature) table. Pass training data only.
    y : (sample,) array
        Each sample's class.
    recipe : str, mapping, Recipe or its class
        A name, such as "jitter" or "wrists", or a mapping of `name` and settings.
    per_class : int, mapping or str
        A count, one for each label, "auto", "balance", or a multiple such as "10x". Unless set, it is
        "auto" for the default recipe and 100 for any other.
    seed : int
        The same seed gives the same samples.
    return_donors : bool
        Also return the samples of `X` from which each new sample was generated.
    workers : int
        The number of threads, which does not affect the result. All cores unless set.
    **options
        The recipe's settings; `subjects`, `rate`, `channels`, `units`, `covariates`, `discrete`,
        `drawing`, `sensors`, `bounds` and `time_locked` as in `Cohort.from_arrays`;
        and `decompose` and `align` as in `synth.make`. In a table,
        columns with few distinct integer values are `discrete` unless that is set.

    Returns
    -------
    X_new : array or list
        Only the new samples, class by class, in the form of `X`.
    y_new : (new sample,) array
    donors : (new sample, slot) int array
        Indices into `X`, and -1 in an unused slot. Only with `return_donors`.

    Examples
    --------
    >>> import synth
    >>> X, y, ids = synth.example_cohort().to_arrays()
    >>> X_new, y_new, donors = synth.augment(X, y, subjects=ids, rate=100, per_class=10, return_donors=True)
    >>> X_new.shape, bool((y[donors] == y_new[:, None]).all())
    ((20, 2, 200), True)
    """
    with use_workers(workers):
        fitted, labels = fit_arrays(X, y, recipe=recipe, per_class=per_class, seed=seed, **options)
        counts, signals = list(fitted.counts.values()), fitted.data.signals
        is_array = getattr(X, "ndim", 1) > 1
        keeps_padding = is_array and X.ndim == 3 and not fitted.generator.max_length
        shape = sum(counts), signals.channels, X.shape[2] if keeps_padding else fitted.shape[1]
        if (size := np.prod(shape, dtype=float) * signals.data.itemsize / 2**30) > MAX_OUTPUT_GIB:
            raise InputError(
                f"per_class requests {size:,.0f} GiB, and the limit in memory is {MAX_OUTPUT_GIB}. "
                "Lower it, or stream the samples with `imfsynth make` or FreshSamples."
            )
        out, lengths = np.empty(shape, signals.data.dtype), np.empty(shape[0], np.int64)
        donors = np.full((shape[0], fitted.slot_count), NO_DONOR)
        offsets = dict(zip(fitted.counts, np.cumsum(counts) - counts, strict=True))

        def generate_range(batch_range: tuple[str, int, int]) -> None:
            stratum, start, stop = batch_range
            rows = slice(offsets[stratum] + start, offsets[stratum] + stop)
            batch = fitted.generate_into(stratum, start, out[rows])
            lengths[rows], donors[rows, : batch.donors.shape[1]] = batch.lengths, batch.donors

        parallel_map(generate_range, fitted.list_batch_ranges())
    samples: Any = out[:, 0] if fitted.data.is_table else out
    if not (fitted.data.is_table or is_array):
        samples = [sample[:, :length] for sample, length in zip(out, lengths, strict=True)]
    new_labels = np.repeat(labels, counts)
    return (samples, new_labels, donors) if return_donors else (samples, new_labels)


def fit_arrays(
    X: Any,
    y: Any,
    *,
    recipe: Choice = "virtual",
    per_class: int | str | Mapping[Any, int] | None = None,
    seed: int = 0,
    decompose: Choice = "memd",
    align: Choice = None,
    **options: Any,
) -> tuple[FittedRecipe, Array]:
    """Fit `recipe` to arrays. Return it and the label of each stratum, in the dtype and sort order of `y`."""
    if y is None:
        raise InputError("y is missing. Give each sample's class.")
    description = {key: value for key in WRAP_KEYS if (value := options.pop(key, None)) is not None}
    cohort = wrap_arrays(X, y, **description)
    if cohort.traits.kind == "rows" and "discrete" not in description:
        columns = cohort.get_column("values")[:, :, 0].T
        limit, is_integer = min(MAX_CATEGORIES, max(len(cohort) // 2, 2)), (columns % 1 == 0).all(1)
        indices = [index for index in np.flatnonzero(is_integer) if len(np.unique(columns[index])) <= limit]
        discrete = tuple(cohort.traits.channels[index] for index in indices)
        cohort = replace(cohort, traits=replace(cohort.traits, discrete=discrete))
    labels, first_indices = np.unique(cohort.strata if isinstance(y, str) else y, return_index=True)
    strata = dict(zip(labels.tolist(), cohort.strata[first_indices].tolist(), strict=True))
    if isinstance(per_class, Mapping):
        per_class = {strata.get(label, str(label)): count for label, count in per_class.items()}
    if per_class is not None:
        options["per_class"] = per_class
    plugin = RECIPES.build_plugin(recipe, overrides=options)
    data = plugin.build_training_data(build_pool(cohort, plugin, decompose, align))
    data = replace(data, members={stratum: data.members[stratum] for stratum in strata.values()})
    return FittedRecipe.from_training_data(plugin, data, validate_seed(seed)), labels


def build_pool(cohort: Cohort, recipe: Recipe, decompose: Choice, align: Choice) -> DonorPool:
    """Decompose and align `cohort` in memory, as far as `recipe` needs it."""
    recipe.check_kind(cohort.traits.kind)
    if not (recipe.needs_modes() and recipe.per_class):
        return DonorPool(cohort)
    method, aligner = METHODS.build_plugin(decompose), ALIGNERS.build_plugin(align or DEFAULT)
    signals = [recording.values for recording in cohort.recordings]
    scale_names = get_scale_names(cohort.traits.units, drawing=cohort.traits.drawing)
    if isinstance(method, JointMethod) and method.joint:
        modes, aligner = method.decompose_jointly(signals, scale_names), ALIGNERS.build_plugin("index")
    else:
        modes = parallel_map(lambda values: method.decompose_recording(values, scale_names), signals)
    if signals[0].dtype == np.float32:  # as in a store, so that `make` gives the same samples
        modes = [recording_modes.to_float32() for recording_modes in modes]
    rates = [recording.rate for recording in cohort.recordings]
    return DonorPool(cohort, modes, aligner.fit(modes, rates) if recipe.needs_alignment() else None)

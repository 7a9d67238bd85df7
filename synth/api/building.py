"""Load, split and decompose a cohort, fit a recipe, and make a dataset."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from synth.artifacts.format.recipe import read_recipe, write_recipe
from synth.artifacts.storage.containers import MANIFEST_FILE
from synth.artifacts.storage.git import resolve_revision
from synth.artifacts.storage.output import check_destination, replace_directory
from synth.cohort.audit import Audit, audit_cohort
from synth.cohort.partitions import AllFolds, SplitCohort, list_splits
from synth.cohort.settings import CohortSettings
from synth.cohort.types import Cohort
from synth.config.compose import compose_section, read_cohort_file
from synth.config.project import find_preset
from synth.config.revisions import is_revision
from synth.core import lazy
from synth.core.hashing import validate_seed
from synth.core.plugins import Choice
from synth.core.threads import use_workers
from synth.errors import InputError, check_type
from synth.pipeline.cohort_cache import load_prepared_cohort
from synth.pipeline.cohorts import load_stored_cohort, set_positive_class
from synth.pipeline.datasets import plan_dataset
from synth.pipeline.execution import ExecutionContext, OutputPath
from synth.pipeline.resolution import resolve_per_class, resolve_plugin, resolve_split, resolve_synthesis
from synth.pipeline.stores import build_store, needs_split, plan_store
from synth.pipeline.synthesis import build_dataset, fit_planned_recipe, sample_dataset
from synth.recipes.engine import FittedRecipe


def load_cohort(source: Any = None, *, cache: bool = False, **settings: Any) -> Cohort:
    """Read, repair and prepare a cohort's files, or load its recordings from IMF stores.

    Parameters
    ----------
    source : str, Path, mapping, xarray.Dataset or list
        The name of a preset or of a file in conf/cohort/, a YAML file, or a mapping with the same keys.
        Or one or more IMF stores, whose modes the cohort then carries.
    cache : bool
        Use the project's cache, so that unchanged files are parsed once.
    **settings
        Overrides of the declared keys, such as `root` or `window`. A store accepts only `positive`.

    Returns
    -------
    Cohort

    Examples
    --------
    >>> import synth
    >>> windows = synth.load_cohort("simulated", window=4)
    >>> len(windows.subjects), windows.recordings[0].values.shape
    (51, (2, 400))
    """
    if isinstance(source, list | tuple) or _is_store_location(source):
        if unknown := settings.keys() - {"positive"}:
            raise InputError(f"{min(unknown)} cannot be applied to a store, which is prepared. Drop it.")
        stores = source if isinstance(source, list | tuple) else [source]
        if not stores:
            raise InputError("source is an empty list. Give at least one store.")
        return set_positive_class(load_stored_cohort(stores), settings.get("positive"))
    if isinstance(source, Mapping):
        declared = dict(source)
    elif isinstance(source, os.PathLike) or str(source).lower().endswith((".yaml", ".yml")):
        declared = read_cohort_file(Path(source))
    else:
        declared = compose_section("cohort", source)
    cohort_settings = CohortSettings.from_mapping(declared | settings, key="cohort")
    return load_prepared_cohort(cohort_settings, ExecutionContext(cache))


def _is_store_location(source: Any) -> bool:
    if not isinstance(source, str | os.PathLike):
        return hasattr(source, "data_vars")
    path = os.fspath(source)
    if "://" in path or path.lower().endswith(".zip") or Path(path, MANIFEST_FILE).expanduser().is_file():
        return True
    return find_preset("cohort", path) is None and is_revision(path)  # the latter runs git


def audit(cohort: Cohort) -> Audit:
    """Find duplicates and confounders that can inflate a score, as `imfsynth check` does.

    Parameters
    ----------
    cohort : Cohort

    Returns
    -------
    Audit
        `copies` lists duplicate recordings, `shortcuts` the metadata that predict the label, and
        `cautions` other warnings. `sentences()` returns the findings as text.

    Examples
    --------
    >>> import numpy as np
    >>> import synth
    >>> X, y, ids = synth.example_cohort().to_arrays()
    >>> copied = np.concatenate([X, 2 * X[:1]])
    >>> synth.audit(synth.Cohort.from_arrays(copied, [*y, "control"], subjects=[*ids, "new"], rate=100))
    One recording is shared by new, s00.
    """
    check_type("cohort", cohort, Cohort, "synth.load_cohort or Cohort.from_arrays")
    return audit_cohort(cohort)


def split(cohort: Cohort, how: Choice = None, **settings: Any) -> SplitCohort | AllFolds:
    """Partition the subjects into training and held-out sets. Subjects who share a recording stay together.

    Parameters
    ----------
    cohort : Cohort
    how : str, mapping or Splitter
        "fraction" (the default), "count", "folds", "listed", "site", "session", "within_subject",
        "published" or "all".
    **settings
        `seed` and the splitter's settings, such as `train_fraction`, `k`, `fold`, `train` or `test`.

    Returns
    -------
    SplitCohort
        Its `training` and `held_out` are cohorts. With `fold="all"`, a tuple with one split per fold.

    Examples
    --------
    >>> import synth
    >>> synth.split(synth.example_cohort(), "listed", test=["s00", "s01"])
    listed: trains on 20 recordings of 10 subjects, and holds out 4 recordings of 2 subjects.
    """
    check_type("cohort", cohort, Cohort, "synth.load_cohort or Cohort.from_arrays")
    splits = list_splits(cohort, resolve_plugin("split", how, settings))
    return splits[0] if len(splits) == 1 else AllFolds(splits)


def decompose_cohort(
    cohort: Cohort | SplitCohort,
    *,
    method: Choice = None,
    out: OutputPath = None,
    cache: bool = False,
    cluster: str | None = None,
    workers: int | None = None,
    **settings: Any,
) -> lazy.xarray.Dataset:
    """Decompose every recording into modes, as `imfsynth decompose` does. The cohort memoises the modes.

    Parameters
    ----------
    cohort : Cohort or SplitCohort
        A joint method decomposes only the training side of a split.
    method : str, mapping or Method
        "memd" by default.
    out, cache, cluster, workers
        As in `synth.make`.
    **settings
        The method's settings, such as `max_modes` or `joint`.

    Returns
    -------
    xarray.Dataset
        The store, with `imf` (recording, mode, channel, time) and `residue` (recording, channel, time).

    Examples
    --------
    >>> import synth
    >>> synth.decompose_cohort(synth.example_cohort(), method="emd", max_modes=3)["imf"].shape
    (24, 3, 2, 200)
    """
    decomposition = resolve_plugin("decompose", method, settings)
    if isinstance(cohort, Cohort) and not needs_split(decomposition):
        plan = plan_store(cohort, decomposition, None)
    else:
        partition = resolve_split(cohort)
        plan = plan_store(partition.cohort, decomposition, partition)
    with use_workers(workers):
        return build_store(plan, ExecutionContext(cache, cluster), out).to_xarray()


def make(
    split: SplitCohort | Cohort | FittedRecipe,
    *,
    recipe: Choice = None,
    per_class: int | str | Mapping[Any, int] | None = None,
    seed: int | None = None,
    decompose: Choice = None,
    align: Choice = None,
    features: Choice = None,
    borrow: Any = None,
    out: OutputPath = None,
    cache: bool = False,
    cluster: str | None = None,
    workers: int | None = None,
    **settings: Any,
) -> lazy.xarray.Dataset:
    """Make a synthetic dataset from the training side of a split, as `imfsynth make` does.

    Parameters
    ----------
    split : SplitCohort, Cohort or FittedRecipe
        From `synth.split`. Every subject of a cohort is a donor. A recipe from `synth.fit_recipe` or
        `synth.load_recipe` is not fitted again. It accepts `per_class`, `seed`, `out`, `cluster`, `workers`,
        and the `subjects`, `covariates` and `length` of "flow".
    recipe : str, mapping, Recipe or its class
        Such as "jitter" or "wrists". "virtual" by default.
    per_class : int, mapping or str
        "auto" (the default), a count, a count per label, "balance", or a multiple such as "10x".
        For a cohort without classes, it counts samples per stratum.
    seed : int
        The random seed of the samples: 0, or that of a fitted recipe, unless set.
    decompose, align, features : str, mapping or instance
        The method, the aligner and the features step; by default "memd", "ordered" and none.
    borrow : str, Path, xarray.Dataset, Cohort, mapping or list
        Another lab's store, pack, cohort or cohort name. Its subjects are moved to this cohort's device.
        A mapping has `pack`, or `cohort` and that cohort's keys; `rename`, from its names to this cohort's;
        and `weight`, which is estimated if unset.
    out : str or Path
        The output directory. Without `out` and `cache`, the result is held in memory only.
    cache : bool
        Use the project's cache, which the commands share.
    cluster : str
        The address of a Dask scheduler.
    workers : int
        The number of threads, by default one per core. It does not affect the result.
    **settings
        The recipe's settings, such as `sigma` or `band`.

    Returns
    -------
    xarray.Dataset
        `signal` (sample, channel, time), NaN past `length`, or `features` (sample, feature); `label`,
        `subject` and any numeric `target` (sample,); and `donor` and `donor_subject` (sample, slot).

    Examples
    --------
    >>> import synth
    >>> split = synth.split(synth.example_cohort())
    >>> data = synth.make(split, recipe="jitter", per_class=50, sigma=0.1)
    >>> data["signal"].shape, set(data["donor_subject"].values.ravel()) == set(split.training.subjects)
    ((100, 2, 200), True)
    """
    choices = {"recipe": recipe, "decompose": decompose, "align": align, "features": features}
    with use_workers(workers):
        if isinstance(split, FittedRecipe):
            choices |= {"borrow": borrow, "cache": cache or None}
            if keys := [key for key, value in choices.items() if value is not None]:
                raise InputError(f"{keys[0]} cannot be applied to a fitted recipe. Drop it, or give a split.")
            seed = seed if seed is None else validate_seed(seed)
            per_class = resolve_per_class(per_class)
            return sample_dataset(split, per_class, cluster, out, seed=seed, settings=settings).to_xarray()
        split = resolve_split(split)
        synthesis = resolve_synthesis(
            split.cohort,
            per_class=per_class,
            seed=0 if seed is None else seed,
            borrow=borrow,
            settings=settings,
            **choices,
        )
        context = ExecutionContext(cache, cluster)
        return build_dataset(plan_dataset(split, synthesis), context, out).to_xarray()


def fit_recipe(
    split: SplitCohort | Cohort,
    *,
    recipe: Choice = None,
    per_class: int | str | Mapping[Any, int] | None = None,
    seed: int = 0,
    decompose: Choice = None,
    align: Choice = None,
    borrow: Any = None,
    out: OutputPath = None,
    cache: bool = False,
    **settings: Any,
) -> FittedRecipe:
    """Fit a recipe to the training side of a split, for `synth.make`, `FreshSamples` or a custom loop.

    Parameters
    ----------
    split, recipe, per_class, seed, decompose, align, borrow, cache, **settings
        As in `synth.make`.
    out : str or Path
        A directory to save the recipe in. It contains the training recordings if sampling needs them.

    Returns
    -------
    FittedRecipe
        `batches(epoch=0)` yields the samples of `make`, class by class, and later epochs yield new ones.
        A batch has a `label`, and `values` of (sample, channel, time).

    Examples
    --------
    >>> import synth
    >>> split = synth.split(synth.example_cohort())
    >>> [(batch.label, batch.values.shape) for batch in synth.fit_recipe(split, per_class=8).batches(epoch=3)]
    [('control', (8, 2, 200)), ('tremor', (8, 2, 200))]
    """
    split = resolve_split(split)
    choices = {"recipe": recipe, "decompose": decompose, "align": align, "features": "none", "borrow": borrow}
    synthesis = resolve_synthesis(split.cohort, per_class=per_class, seed=seed, settings=settings, **choices)
    if out:
        check_destination(out)
    fitted = fit_planned_recipe(plan_dataset(split, synthesis), ExecutionContext(cache))
    if out:
        replace_directory(out, lambda directory: write_recipe(directory, fitted))
    return fitted


def load_recipe(path: str | os.PathLike[str]) -> FittedRecipe:
    """Load a recipe that `synth.fit_recipe` saved, and verify its checksums. No pickle is read.

    Parameters
    ----------
    path : str or Path
        A directory, a zip file, or the URL of either.

    Returns
    -------
    FittedRecipe

    Examples
    --------
    >>> import synth
    >>> from tempfile import mkdtemp
    >>> fitted = synth.fit_recipe(synth.example_cohort(), recipe="jitter", out=(directory := mkdtemp()))
    >>> synth.make(synth.load_recipe(directory)).identical(synth.make(fitted))
    True
    """
    return read_recipe(resolve_revision(path, "recipe"))

"""Fit a planned recipe, and generate a dataset from a fitted recipe."""

from collections import ChainMap
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from synth.artifacts.format.artifact import Artifact
from synth.artifacts.format.dataset import write_dataset
from synth.artifacts.format.recipe import read_recipe, read_recipe_origin, write_recipe
from synth.artifacts.storage import cache
from synth.artifacts.storage.checksums import ChecksummedDirectory
from synth.cohort.types import Provenance
from synth.core.arrays import NO_DONOR, Batch
from synth.core.hashing import make_id
from synth.core.progress import track_progress
from synth.core.threads import get_worker_count, parallel_imap
from synth.errors import InputError
from synth.features.base import FeatureStep
from synth.pipeline import caveats
from synth.pipeline.datasets import DatasetPlan, build_pool, plan_dataset
from synth.pipeline.execution import ExecutionContext, OutputPath, open_executor
from synth.pipeline.external import merge_licence_terms
from synth.pipeline.overlap import check_external_leakage, get_shared_id_caveats
from synth.pipeline.stores import attach_sources
from synth.recipes.engine import Donor, FittedRecipe, RecipeOrigin, fit_recipe
from synth.recipes.training_data import DonorPool


def fit_planned_recipe(plan: DatasetPlan, context: ExecutionContext) -> FittedRecipe:
    """Fit the recipe of `plan` to the training side. Learned parameters go through the cache."""
    check_external_leakage(plan.split, plan.sources)
    is_cached = context.cache and compute_recipe_id(plan)
    parameters = read_recipe(build_recipe_entry(plan, context)).data.parameters if is_cached else {}
    return _fit_plan(plan, context, parameters)


def _fit_plan(plan: DatasetPlan, context: ExecutionContext, parameters: Any = ()) -> FittedRecipe:
    recipe, pool = plan.synthesis.recipe, build_pool(plan, context)
    fitted = fit_recipe(recipe, pool, plan.synthesis.seed, parameters=parameters)
    return replace(fitted, origin=_build_origin(plan, pool, fitted))


def _plan_learning(plan: DatasetPlan) -> DatasetPlan:
    """Return the plan that all plans with the same learned parameters share."""
    return plan_dataset(
        plan.split, replace(plan.synthesis, recipe=plan.synthesis.recipe.reset_sampling_settings())
    )


def compute_recipe_id(plan: DatasetPlan) -> str | None:
    """Return the id of the cache entry with the learned parameters of `plan`, or None if there are none."""
    if plan.is_empty or not plan.synthesis.recipe.learns_parameters():
        return None
    return make_id("recipe", _plan_learning(plan).id)


def build_recipe_entry(plan: DatasetPlan, context: ExecutionContext) -> Path:
    """Return the cache entry that `compute_recipe_id` names, and fit the recipe if it is missing."""
    learning_plan = _plan_learning(plan)
    return cache.build_entry(
        "recipes",
        make_id("recipe", learning_plan.id),
        lambda path: write_recipe(path, _fit_plan(learning_plan, context)),
    )


def restore_recipe_entry(source: Path, recipe_id: str) -> None:
    """Copy the saved recipe at `source` into the cache, unless the cache has `recipe_id` already."""
    if (actual_id := read_recipe_origin(source).provenance.id) != recipe_id:
        raise InputError(f"{source} is {actual_id}, but the settings need {recipe_id}. Run `dvc repro`.")
    cache.build_entry("recipes", recipe_id, ChecksummedDirectory(source).copy_to)


def _build_origin(plan: DatasetPlan, pool: DonorPool, fitted: FittedRecipe) -> RecipeOrigin:
    """Collect the metadata that a dataset needs, so that `fitted` is independent of the cohort."""
    cohort, training = plan.split.cohort, plan.split.training
    messages = [*(source.format_acknowledgement() for source in plan.sources), *pool.transfer_messages]
    marks = {**(plan.store.provenance.marks if plan.store else {}), **caveats.get_split_caveats(plan.split)}
    marks |= caveats.BEFORE_SPLIT if plan.is_decomposed_before_split else {}
    marks |= {f"recipe_{number}": text for number, text in enumerate(fitted.generator.warnings, 1)}
    marks |= {f"borrowed_{number}": text for number, text in enumerate(messages, 1)}
    marks |= get_shared_id_caveats(plan.split, (source.artifact for source in plan.sources))

    parent_ids = [source.id for source in plan.sources]
    inherited = [source.provenance for source in plan.sources]
    if store := plan.store or cohort.stored_modes:
        is_merged = len(store.provenance.parents) > 1  # no artifact exists under the id of merged stores
        parent_ids = [*(store.provenance.parents if is_merged else [store.provenance.id]), *parent_ids]
    if plan.store and plan.store.provenance.joint:
        inherited.append(plan.store.provenance)
    recipe_id = make_id("recipe", plan.id)
    provenance = Provenance(recipe_id, plan.settings, tuple(parent_ids), marks=marks, split_id=plan.split.id)
    provenance = attach_sources(provenance, cohort, training.recordings, inherited)
    sketches = ChainMap(dict(training.sketches), *(source.artifact.sketches for source in plan.sources))
    external_rows = [zip(rows.name, rows.subject, rows.fingerprint, strict=True) for rows in pool.external]
    # Alignment, joint modes, external signatures and pooled statistics each draw on every source.
    depends_on_all_sources = bool(plan.uses_alignment or inherited) or not fitted.data.has_values
    return RecipeOrigin(
        provenance=provenance,
        traits=merge_licence_terms(plan.sources, training.traits),
        notes=training.notes,
        sketches={key: sketches[key] for key in provenance.source_fingerprints if key in sketches},
        donors=tuple(Donor(donor.id, donor.subject, donor.fingerprint) for donor in training.recordings),
        external_donors=tuple(map(Donor._make, chain.from_iterable(external_rows))),
        details={"dataset_id": plan.id, "depends_on_all_sources": depends_on_all_sources},
    )


def build_provenance(fitted: FittedRecipe, donor_indices: Collection[int]) -> Provenance:
    """Return the provenance of samples of `fitted` that use the training recordings at `donor_indices`."""
    assert fitted.origin
    origin = fitted.origin
    provenance = replace(origin.provenance, id=origin.details["dataset_id"])
    if origin.details["depends_on_all_sources"]:
        return provenance
    indices = {*donor_indices, *fitted.generator.list_fitted_indices(len(fitted.data))}
    indices = indices if any(fitted.counts.values()) else set()
    fingerprints = {origin.donors[index].fingerprint for index in indices}
    unused_fingerprints = {*provenance.source_fingerprints, *provenance.other_fingerprints} - fingerprints
    return replace(
        provenance,
        source_subjects=tuple(sorted({origin.donors[index].subject for index in indices})),
        source_fingerprints=tuple(sorted(fingerprints)),
        other_fingerprints=tuple(sorted(unused_fingerprints)),
    )


def build_dataset(
    plan: DatasetPlan,
    context: ExecutionContext,
    out: OutputPath = None,
    *,
    get_fitted: Callable[[], FittedRecipe] | None = None,
) -> Artifact:
    """Return the dataset of `plan`, which stays in memory without `out` and `context.cache`.

    A caller that needs the result of `fit_planned_recipe` too shares it through `get_fitted`.
    """

    def write_samples(path: Path | None) -> Artifact:
        fitted = get_fitted() if get_fitted else fit_planned_recipe(plan, context)
        return _write_samples(path, fitted, plan.synthesis.features, context)

    return context.get_or_build("datasets", plan.id, write_samples, out)


def sample_dataset(
    fitted: FittedRecipe,
    per_class: Any,
    cluster: str | None,
    out: OutputPath = None,
    *,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Artifact:
    """Return the dataset of `fitted`, with other counts, sampling `settings` or `seed`, if given."""
    if fitted.origin is None:
        raise InputError("This fitted recipe does not record its source recordings. Use synth.fit_recipe.")
    origin, sample_seed = fitted.origin, None if seed == fitted.seed else seed
    if per_class is not None or settings or sample_seed is not None:
        fitted = replace(fitted.refit(per_class, **settings or {}), sample_seed=sample_seed)
        settings = {**origin.provenance.settings, "recipe": fitted.recipe.dump_settings()}
        settings |= {} if sample_seed is None else {"sample_seed": sample_seed}
        details = {**origin.details, "dataset_id": make_id("data", origin.provenance.id, settings)}
        origin = replace(origin, provenance=replace(origin.provenance, settings=settings), details=details)
        fitted = replace(fitted, origin=origin)
    context = ExecutionContext(cluster=cluster)  # an id read from a saved recipe must not name a cache entry
    write_samples = partial(_write_samples, fitted=fitted, features=None, context=context)
    return context.get_or_build("datasets", origin.details["dataset_id"], write_samples, out)


def _write_samples(
    destination: Path | None, fitted: FittedRecipe, features: FeatureStep | None, context: ExecutionContext
) -> Artifact:
    assert fitted.origin
    origin, ranges = fitted.origin, fitted.list_batch_ranges()
    implicit_donors: set[int] = set()

    def track_donors(batch: Batch) -> Batch:
        """A sample that names no donor may draw on every training recording."""
        if (batch.donors == NO_DONOR).all(1).any():
            implicit_donors.update(range(len(fitted.data)))
        return batch

    with open_executor(context.cluster) as executor:
        handle = executor.broadcast_value(fitted)
        generate = partial(executor.run_task, FittedRecipe.generate_batch, handle)
        batches = parallel_imap(lambda bounds: generate(*bounds), ranges, chunk_size=2 * get_worker_count())
        if features and features.when == "after":
            batches = map(features.transform_batch, batches)
        return write_dataset(
            destination,
            track_progress(map(track_donors, batches), "Synthesising", len(ranges)),
            traits=features.transform_traits(origin.traits) if features else origin.traits,
            donors=origin.donors,
            external_donors=origin.external_donors,
            notes=origin.notes,
            sketches=origin.sketches,
            sample_count=sum(fitted.counts.values()),
            slot_count=fitted.slot_count,
            max_length=1 if features else fitted.max_length,
            build_provenance=lambda donor_indices: build_provenance(fitted, donor_indices | implicit_donors),
        )

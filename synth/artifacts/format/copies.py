"""Identifying the samples of a dataset that are real recordings."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from synth.artifacts.format.artifact import Artifact
from synth.core.arrays import Array

COPY_COORDINATE = "is_copy"


def find_copied_samples(dataset: Artifact) -> Array:
    """Return the mask of the samples that `duplicate` contributed.

    The mask follows from the recipe and the order of the samples. A sliced dataset stores it instead.
    """
    if COPY_COORDINATE in dataset.variables:
        return dataset[COPY_COORDINATE]
    recipe, is_copy = dataset.provenance.settings.get("recipe", {}), np.zeros(len(dataset), bool)
    if "'duplicate'" not in repr(recipe):
        return is_copy
    strata = dataset["label"]
    if dataset.targets is not None:  # the name of a synthetic subject is "synthetic-<stratum>-<index>"
        strata = np.array([name.rpartition("-")[0] for name in dataset["subject"]])
    groups = defaultdict(list)  # a recipe is fitted per task, and allocates per stratum
    for index, group in enumerate(zip(strata, dataset.variables.get("task", strata), strict=True)):
        groups[group].append(index)
    for indices in groups.values():
        is_copy[indices] = _trace_duplicate_route(recipe, len(indices))
    return is_copy


def _trace_duplicate_route(recipe: Mapping[str, Any], sample_count: int) -> Array:
    from synth.recipes.compose import allocate_samples

    is_copy = np.full(sample_count, recipe.get("name") == "duplicate")
    match recipe:
        case {"name": "chain", "steps": [first_step, *_]}:
            return _trace_duplicate_route(first_step, sample_count)
        case {"name": "mix", "recipes": members}:
            weights = np.array(recipe.get("weights") or [1.0] * len(members))
            routes, _ = allocate_samples(weights, sample_count)
            for route, member in enumerate(members):
                is_copy[routes == route] = _trace_duplicate_route(member, int((routes == route).sum()))
    return is_copy

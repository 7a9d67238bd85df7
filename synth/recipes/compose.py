"""Recipes composed of several generators: a `chain`, a `mix`, or one generator per task."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import BeforeValidator, Field, PlainSerializer, model_validator

from synth.core.arrays import NO_DONOR, Array, Batch
from synth.core.hashing import make_rng
from synth.errors import InputError
from synth.recipes.base import RECIPES, Component, InputKind, Recipe, SampleGenerator, SampleRange
from synth.recipes.training_data import TrainingData, lookup_donors

type Allocation = Array  # (2, sample): the index of its route, and its index within that route


def _build_member(settings: Any) -> Recipe:
    if isinstance(settings, Recipe | type):
        return RECIPES.build_plugin(settings)
    name = settings.get("name") if isinstance(settings, Mapping) else settings
    if name == "none":
        raise ValueError("none generates no samples. Use duplicate for unchanged samples.")
    if isinstance(settings, Mapping) and "per_class" in settings:
        raise ValueError("per_class applies to the whole recipe. Move it there; a mix divides it by weights.")
    return RECIPES.build_plugin(settings, key=str(name or "it"))


def _serialise_member(recipe: Recipe) -> dict[str, Any]:
    return {key: value for key, value in recipe.dump_settings().items() if key != "per_class"}


type Members = Annotated[
    tuple[Annotated[Recipe, BeforeValidator(_build_member), PlainSerializer(_serialise_member)], ...],
    Field(min_length=1, max_length=64),
]


class Composite(Recipe):
    takes: ClassVar[frozenset[InputKind]] = frozenset({"signals", "rows"})
    members_field: ClassVar[str]

    def get_members(self) -> Sequence[Recipe]:
        return getattr(self, self.members_field)

    def needs_modes(self) -> bool:
        return any(member.needs_modes() for member in self.get_members())

    def needs_alignment(self) -> bool:
        return any(member.needs_alignment() for member in self.get_members())

    def needs_recordings(self) -> bool:
        return any(member.needs_recordings() for member in self.get_members())

    def needs_covariates(self) -> bool:
        return any(member.needs_covariates() for member in self.get_members())

    def learns_parameters(self) -> bool:
        return any(member.learns_parameters() for member in self.get_members())

    def borrows(self) -> bool:
        return any(member.borrows() for member in self.get_members())

    def follows(self) -> bool:
        return all(member.follows() for member in self.get_members())

    def check_kind(self, kind: Literal["signals", "rows"]) -> None:
        for member in self.get_members():
            member.check_kind(kind)

    def get_identity(self) -> dict[str, Any]:
        return super().get_identity() | {"members": [member.get_identity() for member in self.get_members()]}


class Chain(Composite):
    """Apply each step to the samples of the previous step."""

    steps: Members  # recipes, each a name or a mapping
    members_field = "steps"

    @model_validator(mode="after")
    def _validate_steps(self) -> Self:
        for step in self.steps[1:]:
            if not step.follows():
                raise ValueError(f"{step.name} starts from real recordings. Make it the first of the steps.")
        return self

    def fit(self, data: TrainingData, counts: Mapping[str, int], seed: int) -> SampleGenerator:
        # The first step keeps `seed`, so it generates the same samples as it does outside the chain.
        seeds = [seed, *make_rng(seed, "chain").integers(2**62, size=len(self.steps) - 1).tolist()]
        return ChainGenerator([step.fit(data, counts, seeds[index]) for index, step in enumerate(self.steps)])


class ChainGenerator(SampleGenerator):
    def __init__(self, steps: Sequence[SampleGenerator]) -> None:
        self.steps = steps
        self.slot_count = 1 + sum(step.slot_count - 1 for step in steps)  # later steps add only partners
        self.spans_tasks = steps[0].spans_tasks
        if all(step.fitted_indices is not None for step in steps):
            self.fitted_indices = sorted({index for step in steps for index in step.fitted_indices or ()})
        self.warnings = list(dict.fromkeys(text for step in steps for text in step.warnings))

    def generate(self, request: SampleRange, out: Array) -> Batch:
        for step in self.steps[:-1]:
            request = replace(request, previous=step.generate(request, np.empty_like(out)))
        return self.steps[-1].generate(request, out)


class Mix(Composite):
    """Generate a fraction of each class's samples with each recipe."""

    recipes: Members  # each a name or a mapping
    # Relative frequencies of the recipes; equal unless set.
    weights: tuple[Annotated[float, Field(ge=1e-6, le=1e6)], ...] | None = None
    members_field = "recipes"

    @model_validator(mode="after")
    def _validate_weights(self) -> Self:
        if self.weights is not None and len(self.weights) != len(self.recipes):
            raise ValueError(f"weights has {len(self.weights)} entries. Give one for each of the recipes.")
        return self

    def fit(self, data: TrainingData, counts: Mapping[str, int], seed: int) -> SampleGenerator:
        weights, routes = np.array(self.weights or [1.0] * len(self.recipes)), {}
        allocations = {stratum: allocate_samples(weights, count) for stratum, count in counts.items()}
        for index, recipe in enumerate(self.recipes):
            member_counts = {stratum: count_allocated(allocations[stratum], index) for stratum in counts}
            member_seed = int(make_rng(seed, "mix", index).integers(2**62))
            routes[index] = Route(recipe.fit(data, member_counts, member_seed), np.arange(len(data)))
        return RoutingGenerator(routes, allocations)


def allocate_samples(weights: Array, count: int) -> Allocation:
    """Distribute `count` samples over routes so that every prefix is proportional to `weights`."""
    indices = [np.arange(int((count + len(weights)) * fraction) + 1) for fraction in weights / weights.sum()]
    priorities = [(local + 0.5) / weight for local, weight in zip(indices, weights, strict=True)]
    order = np.argsort(np.concatenate(priorities), kind="stable")[:count]
    routes = np.repeat(np.arange(len(weights)), list(map(len, indices)))
    return np.array([routes[order], np.concatenate(indices)[order]])


def count_allocated(allocation: Allocation, route: int) -> int:
    """Return at least 1: every route is fitted, or `slot_count` would depend on the requested counts."""
    return max(int((allocation[0] == route).sum()), 1)


class Route(NamedTuple):
    generator: SampleGenerator
    recording_indices: Array  # maps the generator's donor indices to those of the whole training set
    task: str | None = None


class RoutingGenerator(SampleGenerator):
    """Generates each sample with the route that `allocations[stratum]` assigns to it."""

    def __init__(
        self, routes: Mapping[int, Route], allocations: Mapping[str, Allocation], warnings: Sequence[str] = ()
    ) -> None:
        self.routes, self.allocations = routes, allocations
        self.slot_count = max(route.generator.slot_count for route in routes.values())
        self.spans_tasks = all(route.generator.spans_tasks for route in routes.values())
        fitted_indices, messages = set(), []
        for generator, recording_indices, task in routes.values():
            local_indices = generator.list_fitted_indices(len(recording_indices))
            fitted_indices.update(recording_indices[local_indices].tolist())
            messages += [text if task is None else f"Task {task}: {text}" for text in generator.warnings]
        self.fitted_indices = sorted(fitted_indices)
        self.warnings = list(dict.fromkeys([*messages, *warnings]))

    def generate(self, request: SampleRange, out: Array) -> Batch:
        size, previous = len(out), request.previous
        width = self.slot_count + (previous.donors.shape[1] - 1 if previous else 0)
        lengths, rates, targets = np.empty(size, np.int64), np.empty(size), np.full(size, np.nan)
        donors, external_donors = np.full((2, size, width), NO_DONOR)
        tasks, subjects = np.full((2, size), "", object)
        route_indices, local_indices = self.allocations[request.stratum][:, request.indices]
        for route_index in np.unique(route_indices).tolist():
            route, rows = self.routes[route_index], np.flatnonzero(route_indices == route_index)
            values = np.empty((len(rows), *out.shape[1:]), out.dtype)
            inputs = previous.take(rows) if previous else None
            local_request = SampleRange(request.stratum, local_indices[rows], request.epoch, inputs)
            batch = route.generator.generate(local_request, values)
            out[rows], tasks[rows] = values, route.task
            lengths[rows], rates[rows] = batch.lengths, batch.rates
            donors[rows, : batch.donors.shape[1]] = lookup_donors(route.recording_indices, batch.donors)
            if batch.external_donors is not None:
                external_donors[rows, : batch.donors.shape[1]] = batch.external_donors
            if batch.targets is not None:
                targets[rows] = batch.targets
            if batch.subjects is not None:
                # Routes name their subjects independently, unless they inherit or share them.
                is_shared = previous or (route.task is not None and self.spans_tasks)
                prefix = "" if is_shared else f"{route_index}/"
                subjects[rows] = [prefix + name if name else "" for name in batch.subjects]
        has_tasks = any(route.task is not None for route in self.routes.values())
        batch = Batch(request.stratum, out, lengths, rates, donors, tasks if has_tasks else None)
        return replace(batch, subjects=subjects, targets=targets, external_donors=external_donors)

    def get_components(self, request: SampleRange) -> list[Component]:
        route_indices, local_indices = self.allocations[request.stratum][:, request.indices]
        route = self.routes[int(route_indices[0])]
        components = route.generator.get_components(SampleRange(request.stratum, local_indices))
        return [(int(route.recording_indices[donor]), text, values) for donor, text, values in components]


def fit_by_task(recipe: Recipe, data: TrainingData, counts: Mapping[str, int], seed: int) -> SampleGenerator:
    """Fit `recipe` to each task. A stratum's samples are distributed over tasks like its recordings."""
    names, codes = np.unique(data.tasks, return_inverse=True)
    sizes = {stratum: np.bincount(codes[data.members[stratum]], minlength=len(names)) for stratum in counts}

    def fit_routes(min_size: int) -> RoutingGenerator:
        allocations, routes, warnings = {}, {}, []
        for stratum, task_sizes in sizes.items():
            eligible = np.flatnonzero(task_sizes >= min_size)
            choices, indices = allocate_samples(task_sizes[eligible].astype(np.float64), counts[stratum])
            allocations[stratum] = np.array([eligible[choices], indices])
            warnings += [
                f"Class {stratum!r} has one training recording of task {name}, and so no samples of it."
                for name in names[(task_sizes > 0) & (task_sizes < min_size)]
            ]
        for code, name in enumerate(names.tolist()):
            strata = [stratum for stratum in counts if sizes[stratum][code] >= min_size]
            if not strata:
                continue
            task_counts = {stratum: count_allocated(allocations[stratum], code) for stratum in strata}
            task_seed, rows = int(make_rng(seed, "task", name).integers(2**62)), np.flatnonzero(codes == code)
            task_data = replace(data.take(rows), subject_seed=seed)
            try:
                routes[code] = Route(recipe.fit(task_data, task_counts, task_seed), rows, name)
            except InputError as error:
                raise InputError(f"Task {name or '(none)'}: {error}") from None
        return RoutingGenerator(routes, allocations, warnings)

    try:
        return fit_routes(min_size=1)
    except InputError:
        # The recipe may need two donors, so retry without the tasks that have one recording of a stratum.
        size_table = np.array(list(sizes.values()))
        if not (size_table == 1).any() or size_table.max(1).min() < 2:
            raise
    return fit_routes(min_size=2)

"""Fitting a recipe, and generating its samples in batches."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from synth.cohort.channels.sensors import compute_limits
from synth.cohort.types import Note, Provenance, Traits
from synth.core.arrays import Array, Batch
from synth.core.hashing import make_rng
from synth.core.threads import get_worker_count, parallel_imap
from synth.errors import InputError, suggest_name
from synth.recipes.base import Component, Recipe, SampleGenerator, SampleRange
from synth.recipes.compose import fit_by_task
from synth.recipes.training_data import DonorPool, TrainingData
from synth.recipes.transform import EmptyGenerator

MAX_SAMPLES_PER_STRATUM = 10_000_000
VALUES_PER_BATCH, MAX_BATCH_SIZE = 2**20, 8192
AUTO_MULTIPLIER, AUTO_RANGE, AUTO_MAX_VALUES = 5, (100, 300), 2**24


def fit_recipe(recipe: Recipe, pool: DonorPool, seed: int, *, parameters: Any = ()) -> FittedRecipe:
    """Fit `recipe` to `pool`. `parameters` of an earlier fit to the same inputs are not learned again."""
    data = recipe.build_training_data(pool)
    data = replace(data, parameters=data.parameters | dict(parameters))
    return FittedRecipe.from_training_data(recipe, data, seed)


def resolve_counts(per_class: int | Mapping[str, int] | str, data: TrainingData) -> dict[str, int]:
    """Return the number of samples that `per_class` requests for each stratum."""
    sizes = {stratum: len(members) for stratum, members in data.members.items()}
    if per_class == "auto":  # a multiple of the mean stratum size per task, within a memory limit
        task_count = len(set(data.tasks))
        per_task = np.clip(AUTO_MULTIPLIER * len(data) / (len(sizes) * task_count), *AUTO_RANGE)
        max_count = AUTO_MAX_VALUES / (len(sizes) * data.signals.channels * data.signals.lengths.max())
        per_class = int(max(min(per_task * task_count, max_count), AUTO_RANGE[0]))
    if isinstance(per_class, int):
        counts = dict.fromkeys(sizes, per_class)
    elif per_class == "balance":
        counts = {stratum: max(sizes.values()) - size for stratum, size in sizes.items()}
    elif isinstance(per_class, str):
        multiplier = float(per_class.removesuffix("x"))
        counts = {stratum: round(multiplier * size) for stratum, size in sizes.items()}
    else:
        if unknown := sorted(per_class.keys() - sizes.keys()):
            raise InputError(
                f"recipe.per_class names {unknown[0]!r}, which is not a class of the training set. "
                + suggest_name(unknown[0], sizes)
            )
        counts = {stratum: per_class.get(stratum, 0) for stratum in sizes}
    if max(counts.values()) > MAX_SAMPLES_PER_STRATUM:
        raise InputError(
            f"recipe.per_class requests {max(counts.values()):,} samples of one class, and the limit is "
            f"{MAX_SAMPLES_PER_STRATUM:,}. Lower it, or train with feed=fresh."
        )
    return counts


class Donor(NamedTuple):
    name: str
    subject: str
    fingerprint: str


@dataclass(frozen=True)
class RecipeOrigin:
    """The metadata that a dataset inherits from a fitted recipe. It contains no recorded values."""

    provenance: Provenance
    traits: Traits
    notes: tuple[Note, ...]
    sketches: Mapping[str, Array]
    donors: tuple[Donor, ...]  # indexed by `Batch.donors`
    external_donors: tuple[Donor, ...]  # indexed by `Batch.external_donors`
    details: Mapping[str, Any]  # JSON values


@dataclass(frozen=True, repr=False, eq=False)
class FittedRecipe:
    """A recipe fitted to training recordings with a seed. It is picklable and thread-safe."""

    recipe: Recipe
    data: TrainingData
    seed: int
    counts: Mapping[str, int]  # samples per stratum
    generator: SampleGenerator
    origin: RecipeOrigin | None = None  # set by the pipeline
    sample_seed: int | None = None  # selects other samples of the same generator than `seed` does

    @classmethod
    def from_training_data(
        cls, recipe: Recipe, data: TrainingData, seed: int, *, origin: RecipeOrigin | None = None
    ) -> Self:
        recipe.check_kind(data.traits.kind)
        counts = resolve_counts(recipe.per_class, data)
        if recipe.per_class == "auto" and (minimum := recipe.compute_min_auto_count(data)) > max(
            counts.values()
        ):
            counts = resolve_counts(minimum, data)
        requested = {stratum: count for stratum, count in counts.items() if count}
        if not requested:
            return cls(recipe, data, seed, counts, EmptyGenerator(), origin)
        if recipe.needs_modes() and not data.modes:
            raise InputError(f"recipe={recipe.name} needs modes. Decompose the recordings first.")
        if recipe.needs_alignment() and not data.slots:
            raise InputError(f"recipe={recipe.name} needs aligned modes. Align the modes first.")
        is_per_task = len(set(data.tasks)) > 1 and not recipe.handles_tasks()
        fit_generator = partial(fit_by_task, recipe) if is_per_task else recipe.fit
        return cls(recipe, data, seed, counts, fit_generator(data, requested, seed), origin)

    def refit(self, per_class: int | Mapping[str, int] | str | None = None, **settings: Any) -> Self:
        """Return the fitted recipe with other counts or `sampling_settings`. Nothing is learned again."""
        if fixed_keys := sorted(settings.keys() - self.recipe.sampling_settings):
            raise InputError(
                f"{fixed_keys[0]} cannot be applied to a fitted recipe. Drop it, or give a split."
            )
        settings = (
            self.recipe.get_explicit_settings()
            | settings
            | ({} if per_class is None else {"per_class": per_class})
        )
        recipe = self.recipe.from_mapping(settings, key="recipe")
        refitted = self.from_training_data(recipe, self.data, self.seed, origin=self.origin)
        return replace(refitted, sample_seed=self.sample_seed)

    def __repr__(self) -> str:
        return f"FittedRecipe: {', '.join(f'{count} {stratum}' for stratum, count in self.counts.items())}"

    @property
    def slot_count(self) -> int:
        return self.generator.slot_count

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of one padded sample as generators write it: (channel, time), or (1, feature)."""
        return self.data.signals.channels, self.generator.max_length or int(self.data.signals.lengths.max())

    @property
    def max_length(self) -> int:
        return 1 if self.data.is_table else self.shape[1]

    def list_batch_ranges(self) -> list[tuple[str, int, int]]:
        """Return (stratum, start, stop) of each batch, in dataset order. A batch takes a few megabytes."""
        size = int(np.clip(VALUES_PER_BATCH // np.prod(self.shape), 1, MAX_BATCH_SIZE))
        return [
            (stratum, start, min(start + size, count))
            for stratum, count in self.counts.items()
            for start in range(0, count, size)
        ]

    def generate_into(self, stratum: str, start: int, out: Array, *, epoch: int = 0) -> Batch:
        """Write the samples from index `start` into `out`, clipped to the bounds and padded with NaN."""
        batch = self.generator.generate(self._make_range(stratum, start, start + len(out), epoch), out)
        if bounds := self.data.traits.bounds:
            limits = compute_limits(self.data.traits.channels, bounds).astype(out.dtype)
            low, high = limits.mT if self.data.is_table else limits
            np.clip(out, low, high, out=out)
        for sample in np.flatnonzero(batch.lengths < out.shape[2]):
            out[sample, :, batch.lengths[sample] :] = np.nan
        return batch

    def generate_batch(self, stratum: str, start: int, stop: int, *, epoch: int = 0) -> Batch:
        """Generate samples `start` to `stop`. Epoch 0 is the written dataset; later epochs are new draws."""
        data, values = self.data, np.empty((stop - start, *self.shape), np.float32)
        batch = self.generate_into(stratum, start, values, epoch=epoch)
        if data.is_table:
            values = values.reshape(len(values), -1, 1)
            batch = replace(batch, lengths=np.ones_like(batch.lengths))
        if batch.tasks is None and data.tasks[0]:
            batch = replace(batch, tasks=np.repeat(data.tasks[:1], len(values)))
        targets = data.resolve_targets(batch) if data.target_kind == "number" else None
        if targets is not None and np.isnan(targets).any():
            raise InputError(
                f"recipe={self.recipe.name} generated a sample with neither a donor nor a target. "
                "For a numeric target, its generator must set Batch.donors or Batch.targets."
            )
        suffix = "" if self.sample_seed is None else f"-seed{self.sample_seed}"
        suffix += f"-epoch{epoch}" if epoch else ""
        names = [""] * len(values) if batch.subjects is None else batch.subjects
        names = [name or f"{stratum}-{index}" for index, name in enumerate(names, start)]
        subjects = np.array([f"synthetic-{name}{suffix}" for name in names], object)
        label = stratum if data.target_kind == "class" else ""
        return replace(batch, label=label, values=values, subjects=subjects, targets=targets)

    def batches(self, *, epoch: int = 0) -> Iterator[Batch]:
        """Yield all samples of `epoch`, stratum by stratum."""
        ranges, size = self.list_batch_ranges(), min(2 * get_worker_count(), 32)
        return parallel_imap(lambda span: self.generate_batch(*span, epoch=epoch), ranges, chunk_size=size)

    def get_components(self, stratum: str, index: int) -> list[Component]:
        return self.generator.get_components(self._make_range(stratum, index, index + 1, 0))

    def _make_range(self, stratum: str, start: int, stop: int, epoch: int) -> SampleRange:
        if not 0 <= start <= stop <= self.counts[stratum]:
            raise IndexError(f"{stratum!r} has {self.counts[stratum]} samples; got {start} to {stop}.")
        if self.sample_seed is not None:  # generators derive their random state from the epoch
            epoch += int(make_rng(self.sample_seed, "first epoch").integers(2**62))
        return SampleRange(stratum, np.arange(start, stop), epoch)

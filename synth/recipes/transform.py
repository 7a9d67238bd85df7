"""The base class of recipes that transform one recording, and the two control recipes."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from pydantic import field_validator

from synth.core.arrays import NO_DONOR, Array, Batch, Signals
from synth.core.hashing import make_rng
from synth.errors import InputError
from synth.recipes import kernels
from synth.recipes.base import InputKind, Recipe, SampleGenerator, SampleRange
from synth.recipes.training_data import TrainingData, interleave_subjects


@dataclass(frozen=True)
class TransformInput:
    """The input of `Transform.apply`: one signal, rate, random key and row of partners per sample."""

    signals: Signals
    rates: Array
    keys: Array
    partners: Array  # (sample, partner) indices into `data`, or NO_DONOR
    data: TrainingData
    statistics: Array | None  # the result of `Transform.learn` for this stratum


class Transform(Recipe):
    """A length-preserving transform. Override `change` for one sample, or `apply` for a batch."""

    # If False, discrete channels are restored from the input after `apply`.
    moves_discrete: ClassVar[bool] = False

    def change(self, values: Array, rng: np.random.Generator) -> Array:
        """Transform `values`, a writable (channel, time) copy. A table row has the shape (1, feature)."""
        raise NotImplementedError

    def apply(self, inputs: TransformInput, out: Array) -> None:
        for sample, key in enumerate(inputs.keys):
            values = inputs.signals.get_signal(sample).copy()
            out[sample, :, : values.shape[1]] = self.change(values, np.random.default_rng(key))

    def check(self, data: TrainingData) -> None:
        """Raise InputError if the settings are incompatible with `data`."""

    def learn(self, data: TrainingData, members: Array) -> Array | None:
        """Compute statistics of one stratum. If any are returned, `members` count as fitted on."""
        return None

    def count_partners(self) -> int:
        return 0

    def draw_weights(self, keys: Array) -> Array:
        """Return the (sample, 1 + partner) relative weights with which numeric targets are averaged."""
        return np.ones((len(keys), 1 + self.count_partners()))

    def follows(self) -> bool:
        return True

    def fit(self, data: TrainingData, counts: Mapping[str, int], seed: int) -> SampleGenerator:
        if data.discrete.all() and not self.moves_discrete:
            raise InputError(
                f"Every {'column' if data.is_table else 'channel'} is discrete, so recipe={self.name} "
                "would only copy real samples. If they are continuous, set discrete=[]."
            )
        self.check(data)
        return TransformGenerator(self, data, counts, seed)


class TransformGenerator(SampleGenerator):
    def __init__(self, recipe: Transform, data: TrainingData, counts: Mapping[str, int], seed: int) -> None:
        self.recipe, self.data, self.seed = recipe, data, seed
        self.slot_count = 1 + recipe.count_partners()
        members = {stratum: data.members[stratum] for stratum in counts}
        if recipe.count_partners():
            checks = [data.check_donors(recipe.name, stratum, rows) for stratum, rows in members.items()]
            self.warnings = [text for warnings in checks for text in warnings]
        self.statistics = {stratum: recipe.learn(data, indices) for stratum, indices in members.items()}
        if type(recipe).apply.__module__.startswith("synth."):  # a user's `apply` can read all of `data`
            has_learned = any(statistics is not None for statistics in self.statistics.values())
            self.fitted_indices = np.sort(np.concatenate([*members.values()])).tolist() if has_learned else ()
        self.orders = EpochCache(self._shuffle_stratum, counts)

    def _shuffle_stratum(self, stratum: str, epoch: int) -> Array:
        rng = make_rng(self.seed, "order", stratum, epoch)
        return interleave_subjects(self.data.members[stratum], self.data.subjects, rng)

    def generate(self, request: SampleRange, out: Array) -> Batch:
        data, order, keys = self.data, self.orders.get_plan(request), request.derive_keys(self.seed)
        if (batch := request.previous) is None:
            indices = order[request.indices % len(order)]
            signals = data.signals.take(indices)
            batch = Batch(request.stratum, out, signals.lengths, data.rates[indices], indices[:, None])
        else:
            signals = Signals.from_padded(batch.values, batch.lengths)
        partners = self._select_partners(request, order, batch.donors[:, 0])
        statistics = self.statistics[request.stratum]
        self.recipe.apply(TransformInput(signals, batch.rates, keys, partners, data, statistics), out)
        if data.traits.discrete and not self.recipe.moves_discrete:
            discrete = np.s_[:, data.discrete] if data.is_table else np.s_[data.discrete, :]
            for sample, length in enumerate(signals.lengths):
                out[sample, :, :length][discrete] = signals.get_signal(sample)[discrete]
        if data.target_kind == "number":
            targets = np.c_[data.resolve_targets(batch), data.targets[partners]]
            weights = self.recipe.draw_weights(keys)
            weights[:, 1:][partners == NO_DONOR] = 0
            batch = replace(batch, targets=np.average(targets, axis=1, weights=weights))
        if batch.external_donors is not None:
            unused_slots = np.full_like(partners, NO_DONOR)
            batch = replace(batch, external_donors=np.hstack([batch.external_donors, unused_slots]))
        return replace(batch, values=out, donors=np.hstack([batch.donors, partners]))

    def _select_partners(self, request: SampleRange, order: Array, first_donors: Array) -> Array:
        """Select partners at a cyclic offset in `order`, which changes with each pass through the stratum."""
        partner_count, size = self.recipe.count_partners(), len(order)
        if not partner_count:
            return np.empty((len(first_donors), 0), np.int64)
        sorter = np.argsort(order)
        # A sample without a training donor (borrowed or generative) is paired like the lowest index.
        ranks = sorter[np.searchsorted(order, first_donors, sorter=sorter)]
        offsets = (request.indices[:, None] // size * partner_count + np.arange(partner_count)) % (size - 1)
        partners = order[(ranks[:, None] + 1 + offsets) % size]
        partners[:, size - 1 :] = NO_DONOR
        return partners


class EpochCache[Plan]:
    """Caches each stratum's plan for the latest epoch. A race between threads only repeats the work."""

    def __init__(self, build_plan: Callable[[str, int], Plan], strata: Iterable[str]) -> None:
        self.build_plan = build_plan
        self.plans = {stratum: (0, build_plan(stratum, 0)) for stratum in strata}

    def get_plan(self, request: SampleRange) -> Plan:
        epoch, plan = self.plans[request.stratum]
        if epoch != request.epoch:
            plan = self.build_plan(request.stratum, request.epoch)
            self.plans[request.stratum] = request.epoch, plan
        return plan


class EmptyGenerator(SampleGenerator):
    fitted_indices = ()

    def generate(self, request: SampleRange, out: Array) -> Batch:
        return Batch(request.stratum, out, np.empty(0, np.int64), np.empty(0), np.empty((0, 1), np.int64))


class NoAugmentation(Recipe):
    """Generate no samples, regardless of `per_class`."""

    per_class: int | dict[str, int] | str = 0

    takes: ClassVar[frozenset[InputKind]] = frozenset({"signals", "rows"})

    @field_validator("per_class")
    @classmethod
    def _force_zero_count(cls, value: object) -> int:
        return 0

    def needs_recordings(self) -> bool:
        return False

    def fit(self, data: TrainingData, counts: Mapping[str, int], seed: int) -> SampleGenerator:
        return EmptyGenerator()


class Duplicate(Transform):
    """Exact copies of the recordings: a control with as many optimiser steps as another recipe."""

    takes: ClassVar[frozenset[InputKind]] = frozenset({"signals", "rows"})
    moves_discrete: ClassVar[bool] = True

    def apply(self, inputs: TransformInput, out: Array) -> None:
        kernels.amplitude.copy_signals(inputs.signals, out)

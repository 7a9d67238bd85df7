"""The seeded, bounded subsamples that a report compares. Without classes, all items have the label ""."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple, Self

import numpy as np

from synth.artifacts.format.artifact import Artifact
from synth.artifacts.format.dataset import iter_batches
from synth.artifacts.share.pack import is_made_from
from synth.cohort.folds import assign_folds, find_separable_groups, shuffle_groups
from synth.cohort.partitions import SplitCohort
from synth.cohort.types import Cohort, Recording
from synth.core.arrays import NO_DONOR, Array, Batch
from synth.core.hashing import make_rng
from synth.errors import InputError
from synth.pipeline.datasets import DatasetPlan, apply_late_features, build_pool, plan_dataset
from synth.pipeline.execution import ExecutionContext
from synth.pipeline.resolution import resolve_split, restore_synthesis
from synth.pipeline.synthesis import build_dataset, fit_planned_recipe
from synth.quality.descriptors import DescriptorExtractor, Item, Sample
from synth.quality.resynthesis import resynthesise_subset
from synth.recipes.engine import FittedRecipe
from synth.recipes.training_data import DonorPool, lookup_donors

MAX_SAMPLES = 600
MAX_VALUES = 50_000_000


class ReportInputs:
    """The samples of `dataset` and the real recordings, after the feature step of its `plan`."""

    def __init__(self, plan: DatasetPlan, dataset: Artifact | None, context: ExecutionContext) -> None:
        """Without `dataset`, that of `plan` is built."""
        self.plan, self.split, self._context = plan, plan.split, context
        if dataset is None:
            dataset = build_dataset(plan, context, get_fitted=lambda: self.fitted)
        self.traits, self.provenance = dataset.traits, dataset.provenance
        self.training = self._apply_features(plan.split.training)
        self.per_class = compute_class_quota(self.training)
        batches = iter_batches(dataset, self.training)
        self.scan = scan_batches(self.training, batches, per_class=self.per_class)
        self.samples = attach_covariates(self.scan.samples, dataset)
        self.real_indices = sample_recordings(self.training, per_class=self.per_class)
        self.real = self.training.select_recordings(self.real_indices)
        self.dataset, self._halves = dataset, dict[bool, list[Half]]()

    @classmethod
    def from_split(cls, split: SplitCohort | Cohort, dataset: Artifact, *, cache: bool = False) -> Self:
        check_same_split(dataset, split := resolve_split(split))
        plan = plan_dataset(split, restore_synthesis(dataset.provenance.settings))
        return cls(plan, dataset, ExecutionContext(cache))

    @cached_property
    def fitted(self) -> FittedRecipe:
        return fit_planned_recipe(self.plan, self._context)

    @cached_property
    def pool(self) -> DonorPool:
        return build_pool(self.plan, self._context)

    @cached_property
    def held_out(self) -> Sequence[Recording]:
        indices = sample_recordings(self.split.held_out, per_class=self.per_class)
        return self._apply_features(self.split.held_out.select_recordings(indices)).recordings

    @cached_property
    def extractor(self) -> DescriptorExtractor:
        return DescriptorExtractor(self.real)

    @cached_property
    def reference(self) -> tuple[Sequence[Recording], Sequence[Recording]]:
        """Two real sets: the held-out and the training recordings, or else two halves of the latter."""
        real = self.real.recordings
        return (self.held_out, real) if self.held_out else self.split_halves(real)

    def split_halves(self, recordings: Sequence[Recording]) -> tuple[list[Recording], list[Recording]]:
        cohort = replace(self.split.cohort, recordings=tuple(recordings))
        mask = compute_half_mask(cohort, within_subject=self.split.within_subject)
        return list(compress(recordings, mask)), list(compress(recordings, ~mask))

    def resynthesise_halves(self, *, within_subject: bool) -> list[Half]:
        """Refit the recipe on each half of the training subjects or repetitions. [] if they are too few."""
        if within_subject not in self._halves:
            try:
                self._halves[within_subject] = list(self._generate_halves(within_subject))
            except InputError:  # the recipe needs more donors than one half has
                self._halves[within_subject] = []
        return self._halves[within_subject]

    def _generate_halves(self, within_subject: bool) -> Iterator[Half]:
        labels = np.array([recording.label for recording in self.real.recordings])
        first_half = compute_half_mask(self.real, within_subject=within_subject)
        masks, is_usable = (first_half, ~first_half), np.zeros(len(labels), bool)
        for label in self.scan.counts:  # recombination needs two recordings of a class in each half
            is_usable[labels == label] = all((labels[mask] == label).sum() >= 2 for mask in masks)
        for mask in masks if is_usable.any() else ():
            indices, synthesis = np.array(self.real_indices)[mask & is_usable], self.plan.synthesis
            batches = resynthesise_subset(synthesis.recipe, self.pool, indices.tolist(), synthesis.seed)
            batches = [replace(batch, donors=lookup_donors(indices, batch.donors)) for batch in batches]
            scan = scan_batches(
                self.training, apply_late_features(self.plan, batches), per_class=2 * self.per_class
            )
            yield Half(scan.samples, self.training.select_recordings(indices.tolist()).recordings)

    def apply_features(self, recordings: Sequence[Recording]) -> list[Recording]:
        """Apply the feature step to held-out `recordings`. Those of `training` have passed it already."""
        known = {recording.id: recording for recording in self.training.recordings}
        if pending := tuple(recording for recording in recordings if recording.id not in known):
            transformed = self._apply_features(replace(self.split.cohort, recordings=pending)).recordings
            known |= {recording.id: recording for recording in transformed}
        return [known[recording.id] for recording in recordings]

    def _apply_features(self, cohort: Cohort) -> Cohort:
        features, is_pending = self.plan.synthesis.features, cohort.traits.kind != self.traits.kind
        return features.transform_cohort(cohort) if features and is_pending else cohort


class Half(NamedTuple):
    samples: Sequence[Sample]
    recordings: Sequence[Recording]  # that the samples were made from


def check_same_split(dataset: Artifact, split: SplitCohort) -> None:
    split_id, recorded = dataset.provenance.split_id, dataset.provenance.settings
    if dataset.is_packed:  # it lacks the split's id and lists
        is_same_split = is_made_from(dataset, split)
    else:
        is_same_split = split_id in ("", split.id) and recorded["split"] == split.splitter.dump_settings()
    if not is_same_split:
        raise InputError(
            "data was made from another cohort or split, so its donors could count as held-out subjects. "
            "Give the split that it was made from."
        )


@dataclass(frozen=True)
class DatasetScan:
    """A subsample of a dataset, and counts over all its samples."""

    samples: list[Sample]
    counts: dict[str, int]  # by label
    donor_use: Array  # (training recording,) the number of samples that it contributed to


def compute_class_quota(cohort: Cohort) -> int:
    """Return the size of the subsample of each class."""
    max_size = max(recording.values.size for recording in cohort.recordings)
    return max(4, min(MAX_SAMPLES, MAX_VALUES // max_size) // max(len(cohort.labels), 1))


def scan_batches(training: Cohort, batches: Iterable[Batch], *, per_class: int) -> DatasetScan:
    """Read `batches` once, and keep `per_class` samples of each class by reservoir sampling."""
    reservoirs: dict[str, list[tuple[float, int, Sample]]] = defaultdict(list)
    counts: Counter[str] = Counter()
    donor_use, rng = np.zeros(len(training), int), make_rng(0, "survey")
    for batch in batches:
        heap = reservoirs[batch.label]
        for row, priority in enumerate(rng.random(len(batch))):
            donors = tuple(dict.fromkeys(donor for donor in batch.donors[row].tolist() if donor != NO_DONOR))
            donor_use[list(donors)] += 1
            if len(heap) < per_class or priority > heap[0][0]:
                index, values = counts[batch.label] + row, batch.values[row, :, : batch.lengths[row]].copy()
                sample = Sample(batch.label, index, values, float(batch.rates[row]), donors)
                if batch.targets is not None:
                    sample = replace(sample, target=float(batch.targets[row]))
                if batch.covariates is not None:
                    sample = replace(sample, covariates=batch.covariates[row])
                push = heapq.heappush if len(heap) < per_class else heapq.heapreplace
                push(heap, (priority, index, sample))
        counts[batch.label] += len(batch)
    samples = [sample for heap in reservoirs.values() for *_, sample in heap]
    samples.sort(key=lambda sample: (sample.label, sample.index))
    return DatasetScan(samples, {label: count for label, count in counts.items() if count}, donor_use)


def attach_covariates(samples: list[Sample], dataset: Artifact) -> list[Sample]:
    """Give `samples` the covariates that `dataset` stores for them, if there are any."""
    if not (coordinates := dataset.attributes.get("covariates")):
        return samples
    rows = {label: np.flatnonzero(dataset["label"] == label) for label in set(dataset["label"])}
    return [
        replace(
            sample,
            covariates={
                name: dataset[key][rows[sample.label][sample.index]] for name, key in coordinates.items()
            },
        )
        for sample in samples
    ]


def sample_recordings(cohort: Cohort, *, per_class: int) -> list[int]:
    """Return the ascending indices of at most `per_class` random recordings of each class."""
    by_label: dict[str, list[int]] = defaultdict(list)
    for index in make_rng(0, "pick").permutation(len(cohort)).tolist():
        by_label[cohort.recordings[index].label].append(index)
    return sorted(index for indices in by_label.values() for index in indices[:per_class])


def select_evenly(size: int, max_count: int) -> Array:
    """Return at most `max_count` evenly spaced indices of `range(size)`."""
    return np.linspace(0, size - 1, min(size, max_count)).round().astype(int)


def subsample_evenly[T](items: Sequence[T], max_count: int) -> list[T]:
    return [items[index] for index in select_evenly(len(items), max_count)]


def group_by_class[I: Item](items: Iterable[I]) -> dict[str, list[I]]:
    groups: dict[str, list[I]] = defaultdict(list)
    for item in items:
        groups[item.label].append(item)
    return dict(sorted(groups.items()))


def compute_half_mask(cohort: Cohort, *, within_subject: bool) -> Array:
    """Return the mask of the first of two stratified folds of subjects, or of repetitions."""
    groups = shuffle_groups(find_separable_groups(cohort, within_subject=within_subject), 0)
    first_fold, _ = assign_folds(groups, 2, 0)
    return np.isin(np.arange(len(cohort)), first_fold)

"""Weights and validation folds of training examples, both with the subject as the unit."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from synth.cohort.folds import assign_folds, find_separable_groups, group_recordings
from synth.core.arrays import NO_DONOR, Array, Batch
from synth.core.hashing import make_rng
from train.evaluation.predictions import Item, Predictions
from train.models.base import FitOptions, Model, TrainingSet

type Fold = tuple[Array, Array]  # training and validation indices

_NO_SUBJECT = -1


def assign_validation_folds(data: TrainingSet, *, folds: int, seed: int) -> list[list[int]]:
    """Return the recording indices of each stratified fold, grouped by subject or else by repetition."""
    pairs = {(recording.label, recording.subject) for recording in data.real.recordings}
    if data.within_subject or min(Counter(label for label, _ in pairs).values()) >= 2:
        groups = find_separable_groups(data.real, within_subject=data.within_subject)
    else:
        groups = group_recordings(data.real, member=lambda recording: recording.origin)
    order = make_rng(seed, "validation").permutation(len(groups))
    return assign_folds([groups[index] for index in order], folds, seed)


def depends_on_recordings(batch: Batch, indices: Sequence[int] | Array) -> Array:
    """Return a mask of the samples that have a donor among `indices`, or that may have."""
    mask = np.asarray(np.isin(batch.donors, indices).any(1))
    return mask if batch.is_untraced is None else mask | batch.is_untraced


@dataclass(frozen=True)
class ExampleInfo:
    """The origin of each training example. The real recordings come first, in the cohort's order."""

    data: TrainingSet
    batches: Sequence[Batch]  # see `strip_values`
    subjects: Array  # indices into `data.real.subjects`; a sample has its first donor's, or -1
    classes: Array  # class indices; all 0 for a numeric target

    @classmethod
    def from_batches(cls, data: TrainingSet, batches: Sequence[Batch]) -> ExampleInfo:
        subjects = np.searchsorted(data.real.subjects, data.real.get_column("subject"))
        subjects = np.concatenate([subjects, *(_get_donor_subjects(batch, subjects) for batch in batches)])
        labels = [*data.real.get_column("label"), *(batch.label for batch in batches)]
        counts = [1] * len(data.real) + list(map(len, batches))
        classes = np.searchsorted(data.real.labels or [""], labels).astype(np.int32).repeat(counts)
        return cls(data, batches, subjects.astype(np.int32), classes)

    @property
    def is_real(self) -> Array:
        return np.arange(len(self.subjects)) < len(self.data.real)

    @property
    def weights(self) -> Array:
        """Weights of mean 1, with equal totals for the subjects of a class, whether real or donors."""
        return equalise_subjects(self.subjects, 2 * self.classes + self.is_real)

    def iter_folds(self, count: int, seed: int) -> Iterator[Fold]:
        """Yield the folds whose training part has every class. Only real recordings are validated."""
        for validation in filter(None, assign_validation_folds(self.data, folds=count, seed=seed)):
            masks = [depends_on_recordings(batch, validation) for batch in self.batches]
            is_validated = np.isin(np.arange(len(self.data.real)), validation)
            training = np.flatnonzero(~np.concatenate([is_validated, *masks]))
            if set(self.classes[training]) == set(self.classes):
                yield training, np.array(validation)


def equalise_subjects(subjects: Array, strata: Array) -> Array:
    """Return weights of mean 1 that give all `subjects` of a stratum the same total. Subject -1 keeps 1."""
    weights, has_subject = np.ones(len(strata)), subjects != _NO_SUBJECT
    for stratum in np.unique(strata[has_subject]):
        mask = has_subject & (strata == stratum)
        _, inverse, counts = np.unique(subjects[mask], return_inverse=True, return_counts=True)
        weights[mask] = counts.mean() / counts[inverse]
    return weights


def strip_values(batch: Batch) -> Batch:
    """Return `batch` with only the origins and targets of its samples, which take little memory."""
    empty = np.empty((len(batch), 0, 0), np.float32)
    return replace(batch, values=empty, lengths=empty, rates=empty, subjects=None)


def _get_donor_subjects(batch: Batch, subjects: Array) -> Array:
    """Return the subject of each sample's first donor. A sample with a borrowed donor has none."""
    donors = batch.donors[:, 0] if batch.donors.shape[1] else np.full(len(batch), NO_DONOR)
    has_subject = donors != NO_DONOR
    if batch.external_donors is not None:
        has_subject &= (batch.external_donors == NO_DONOR).all(1)
    return np.where(has_subject, subjects[donors], _NO_SUBJECT)


def resample_indices(indices: Array, weights: Array, size: int, rng: np.random.Generator) -> Array:
    """Draw `size` shuffled `indices`. By systematic resampling, each count is within 1 of its expectation."""
    order = rng.permutation(indices)
    if not np.ptp(weights[order]):
        return np.resize(order, size)
    edges = np.cumsum(weights[order])
    return rng.permutation(order[np.searchsorted(edges, (np.arange(size) + rng.random()) * edges[-1] / size)])


def exclude_recordings(data: TrainingSet, indices: Sequence[int]) -> TrainingSet:
    """Return `data` without the real recordings at `indices`, and without the samples that depend on them."""
    retained = np.setdiff1d(np.arange(len(data.real)), indices)

    def iter_batches(epoch: int) -> Iterator[Batch]:
        for batch in data.synthetic(epoch):
            if len(subset := batch.take(~depends_on_recordings(batch, indices))):
                donors = np.searchsorted(retained, subset.donors)
                yield replace(subset, donors=np.where(subset.donors == NO_DONOR, NO_DONOR, donors))

    return replace(data, real=data.real.select_recordings(retained.tolist()), synthetic=iter_batches)


def predict_out_of_fold(model: Model, data: TrainingSet, options: FitOptions, fold_count: int) -> Predictions:
    """Refit `model` once per fold, and predict the real recordings that each fit has not seen.

    A fold is left out if the remaining recordings lack a class, so the result may be empty.
    """
    data = data.retain_samples()
    real, items, outputs = data.real, list[Item](), [np.empty((0, data.objective.output_count))]
    for indices in filter(None, assign_validation_folds(data, folds=fold_count, seed=options.seed)):
        training = exclude_recordings(data, indices)
        if len(training.real) and training.real.labels == real.labels:
            fitted = model.fit(training, replace(options, checkpoints=None))
            recordings = [real.recordings[index] for index in indices]
            values = [recording.values for recording in recordings]
            rates = np.array([recording.rate for recording in recordings])
            outputs.append(model.predict(fitted, values, rates, device=options.device))
            items += map(Item.from_recording, recordings)
    return Predictions(real.labels, tuple(items), np.vstack(outputs))

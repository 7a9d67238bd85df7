"""Cross-validated selection of heads and their hyperparameters, on a size-limited table of features."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from synth.core import lazy
from synth.core.arrays import Array
from synth.core.hashing import make_rng
from synth.core.threads import parallel_map
from train.evaluation.scores import ClassCounts
from train.models.base import TrainingSet
from train.models.classical.heads import Head, split_blocks
from train.models.classical.projection import Projection
from train.models.validation import ExampleInfo, assign_validation_folds, equalise_subjects, strip_values

type FeatureExtractor = Callable[[Sequence[Array], Array], Array]  # signals and rates to (sample, feature)
INVERSE_TEMPERATURES = np.geomspace(1 / 16, 64, 41)

type FitProjection = Callable[[Array, Array], Projection]  # from rows and labels


@dataclass(frozen=True)
class FeatureTable:
    """Real rows come before synthetic rows. Within each part, the rows of a class are in random order."""

    rows: Array  # (sample, feature) float32
    labels: Array  # (sample,) class indices
    is_real: Array  # (sample,) bool
    fold_mask: Array  # (sample, fold) bool: the row, or one of its donors, is in that validation fold
    retained_fraction: Array  # (class,) the fraction of all samples that the table holds
    real_counts: Array  # (class,) the number of real recordings, retained or not
    subjects: Array  # (sample,) as in `ExampleInfo`
    info: ExampleInfo  # of all samples, retained or not

    def iter_folds(self) -> Iterator[tuple[Array, Array]]:
        """Yield the training and validation indices of each fold whose training rows cover all classes."""
        for mask in self.fold_mask.T:
            training, validation = np.flatnonzero(~mask), np.flatnonzero(mask & self.is_real)
            if len(validation) and set(self.labels[training]) == set(self.labels):
                yield training, validation

    def compute_class_weights(self, indices: Array | slice, *, balanced: bool) -> Array:
        """Return the row weight of each class. The total is the real row count, for any synthetic count."""
        counts = np.bincount(self.labels[indices])
        sizes = np.ones(len(counts)) if balanced else counts / self.retained_fraction
        return sizes / sizes.sum() * max(1, self.is_real[indices].sum()) / counts

    def compute_row_weights(self, indices: Array | slice, *, balanced: bool) -> Array:
        """Divide the weight of each class equally among its subjects."""
        labels = self.labels[indices]
        factors = equalise_subjects(self.subjects[indices], 2 * labels + self.is_real[indices])
        return self.compute_class_weights(indices, balanced=balanced)[labels] * factors


def stack_rows(values: Sequence[Array], rates: Array) -> Array:
    return np.asarray(values, np.float32)[:, :, 0]


def build_feature_table(
    data: TrainingSet, extract: FeatureExtractor, per_class: int, folds: int, *, seed: int
) -> FeatureTable:
    """Sample at most `per_class` real and `per_class` synthetic rows per class, in one pass."""
    recordings, classes, rng = data.real.recordings, data.real.labels, make_rng(seed, "table")
    fold_indices, counts = assign_validation_folds(data, folds=folds, seed=seed), np.zeros(len(classes))
    # Reservoir sampling: every sample gets a random key, and each reservoir keeps the lowest keys.
    reservoirs: dict[tuple[bool, int], list[tuple[float, Array, Array, int]]] = defaultdict(list)

    real_weights, batches = ExampleInfo.from_batches(data, []).weights, []

    def build_fold_mask(donors: Array) -> Array:
        return np.column_stack([np.isin(donors, fold).any(1) for fold in fold_indices])

    def add_samples(label: str, values: list[Array], rates: Array, mask: Array, examples: Array) -> None:
        is_real = bool(examples[0] < len(recordings))
        reservoir, keys = reservoirs[is_real, classes.index(label)], rng.random(len(values))
        keys /= real_weights[examples] if is_real else 1  # or one subject could fill the reservoir
        counts[classes.index(label)] += len(values)
        accepted = np.argsort(keys)[:per_class]
        if len(reservoir) == per_class:
            accepted = accepted[keys[accepted] < reservoir[-1][0]]
        if len(accepted):
            rows = map(np.copy, extract([values[index] for index in accepted], rates[accepted]))
            reservoir.extend(
                zip(keys[accepted].tolist(), rows, mask[accepted], examples[accepted], strict=True)
            )
            reservoir.sort(key=lambda entry: entry[0])
            del reservoir[per_class:]

    rates = np.array([recording.rate for recording in recordings])
    for label in classes:
        indices = np.flatnonzero([recording.label == label for recording in recordings])
        values = [recordings[index].values for index in indices]
        add_samples(label, values, rates[indices], build_fold_mask(indices[:, None]), indices)
    real_counts = counts.copy()
    for batch in filter(len, data.synthetic(0)):
        mask = build_fold_mask(batch.donors)
        if batch.is_untraced is not None:
            mask[batch.is_untraced] = True  # no fold may train on it
        add_samples(
            batch.label, batch.to_signals(), batch.rates, mask, int(counts.sum()) + np.arange(len(batch))
        )
        batches.append(strip_values(batch))

    entries = [
        (not is_real, rank, label, row, mask, example)
        for (is_real, label), reservoir in reservoirs.items()
        for rank, (_, row, mask, example) in enumerate(reservoir)
    ]
    entries.sort(key=lambda entry: entry[:3])
    is_synthetic, _, labels, rows, fold_mask, examples = map(np.array, zip(*entries, strict=True))
    info, fractions = ExampleInfo.from_batches(data, batches), np.bincount(labels) / counts
    return FeatureTable(
        rows, labels, ~is_synthetic, fold_mask, fractions, real_counts, info.subjects[examples], info
    )


@dataclass(frozen=True)
class Trial:
    """The cross-validated scores of one head."""

    head: Head
    inverse_temperature: float  # the factor that converts the head's scores to calibrated logits
    accuracy: float
    loss: float
    f1: Array  # (class,)


def select_best_trials(
    table: FeatureTable, heads: Sequence[Head], fit_projection: FitProjection, *, balanced: bool
) -> list[Trial]:
    """Return the best trial of each type of head, best first. Ties keep the order of `heads`."""

    def score_fold(training: Array, validation: Array) -> list[Array]:
        labels, weights = table.labels[training], table.compute_row_weights(training, balanced=balanced)
        projection = fit_projection(table.rows[training], labels)
        rows, blocks = projection(table.rows[training]), split_blocks(projection(table.rows[validation]))

        def score_head(head: Head) -> Array:
            arrays = head.fit(rows, labels, weights)
            return np.concatenate([head.compute_scores(arrays, block) for block in blocks])

        return parallel_map(score_head, heads)

    class_count = len(table.real_counts)
    if folds := list(table.iter_folds()):
        pairs = zip(heads, np.concatenate([score_fold(*fold) for fold in folds], 1), strict=True)
        rows = np.concatenate([validation for _, validation in folds])
        labels, subjects = table.labels[rows], table.subjects[rows]
        class_sizes = np.ones(class_count) if balanced else table.real_counts
        trials = [_evaluate_head(head, scores, labels, subjects, class_sizes) for head, scores in pairs]
    else:
        trials = [Trial(head, 1.0, 0.0, 0.0, np.zeros(class_count)) for head in heads]
    best: dict[str, Trial] = {}
    for trial in sorted(trials, key=lambda trial: (-round(trial.accuracy, 9), trial.loss)):
        best.setdefault(trial.head.name, trial)
    return list(best.values())


def _evaluate_head(head: Head, scores: Array, labels: Array, subjects: Array, class_sizes: Array) -> Trial:
    """Fit the temperature of out-of-fold `scores`, weighting classes in proportion to `class_sizes`."""
    class_count, log_softmax = scores.shape[1], lazy.scipy.special.log_softmax
    weights = class_sizes[labels] / np.bincount(labels)[labels] * equalise_subjects(subjects, labels)
    # As in Platt scaling, the targets of classes with fewer subjects are smoothed more.
    support = np.bincount(np.unique(np.c_[labels, subjects], axis=0)[:, 0])[labels]
    targets = (np.eye(class_count)[labels] * support[:, None] + 1) / (support[:, None] + class_count)
    losses = [
        np.average(-(targets * log_softmax(factor * scores, axis=1)).sum(1), weights=weights)
        for factor in INVERSE_TEMPERATURES
    ]
    counts = ClassCounts.from_indices(labels, scores.argmax(1), class_count=class_count, weights=weights)
    inverse_temperature = float(INVERSE_TEMPERATURES[np.argmin(losses)])
    return Trial(head, inverse_temperature, float(counts.accuracy), min(losses), counts.f1)

"""Attacks on subjects: whether one was among a dataset's sources, and the value of a covariate.

The attacker holds the samples and some recordings of every subject. The members are the subjects whom the
examined samples were made from. If no subject is held out, the recipe is refitted on each half of the
subjects, and the attacker compares the two results.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from synth.cohort.types import Recording
from synth.core import lazy
from synth.core.arrays import Array
from synth.core.hashing import make_rng
from synth.features.statistics import replace_zeros
from synth.quality.descriptors import Sample, compute_rms_distances
from synth.quality.inputs import ReportInputs, subsample_evenly
from synth.quality.privacy import MAX_SEARCH_LENGTH, compute_excerpt_distances
from synth.quality.roc import Estimate, estimate_auc, estimate_true_positive_rate

MIN_SUBJECTS, MAX_SUBJECTS = 3, 200  # members, and likewise non-members
MAX_RECORDINGS = 800
MIN_SAMPLES, MAX_SEARCHED_POINTS = 150, 10**8  # over all pairs of a sample and a recording
MAX_COVARIATES = 12
FOLD_COUNT, REPEAT_COUNT = 5, 4
NEIGHBOUR_COUNT = 3


@dataclass(frozen=True)
class Attack:
    name: str
    auc: Estimate
    true_positive_rate: Estimate  # at `roc.FALSE_POSITIVE_RATE`
    subject_counts: tuple[
        int, int
    ]  # members and non-members, or those with and without the covariate's value
    # The AUC without a leak: 0.5, or for a covariate that of the same attack on non-members.
    reference_auc: float = 0.5

    @classmethod
    def from_scores(cls, name: str, scores: Array, is_positive: Array, reference_auc: float = 0.5) -> Attack:
        groups = scores[is_positive], scores[~is_positive]
        estimates = estimate_auc(*groups), estimate_true_positive_rate(*groups)
        return cls(name, *estimates, (len(groups[0]), len(groups[1])), reference_auc)

    @property
    def is_membership(self) -> bool:
        return self.name.startswith("Membership")


class Trial(NamedTuple):
    samples: Sequence[Sample]
    members: set[str]


class Targets:
    """The attacked subjects, and the recordings that the attacker holds of them."""

    def __init__(self, inputs: ReportInputs, recordings: Sequence[Recording]) -> None:
        self.recordings, self.extractor = recordings, inputs.extractor
        subjects = [recording.subject for recording in recordings]
        self.subjects, self.first_indices, self.codes = np.unique(
            subjects, return_index=True, return_inverse=True
        )
        self.descriptors = self.extractor.compute_descriptors(recordings)

    def pool_recordings(self, values: Array) -> tuple[Array, Array]:
        """Return each subject's minimum and mean of the (recording, ...) `values`."""
        groups = [values[self.codes == code] for code in range(len(self.subjects))]
        return np.array([group.min(0) for group in groups]), np.array([group.mean(0) for group in groups])


def run_attacks(inputs: ReportInputs) -> list[Attack]:
    """Return the results of all attacks, or [] if there are too few subjects."""
    trials, recordings = _plan_trials(inputs)
    if not trials:
        return []
    targets = Targets(inputs, recordings)
    masks = [np.isin(targets.subjects, list(trial.members)) for trial in trials]
    descriptors = [inputs.extractor.compute_descriptors(trial.samples) for trial in trials]
    tables = [
        _measure_distances(targets, trial.samples, table)
        for trial, table in zip(trials, descriptors, strict=True)
    ]
    distances = {name: column - (tables[1][name] if tables[1:] else 0) for name, column in tables[0].items()}
    scores: dict[str, Array] = {
        name: -distances[name] for name in ("waveform", "nearest neighbour") if name in distances
    }
    ranks = lazy.scipy.stats.rankdata(np.column_stack(list(distances.values())), axis=0)
    scores["trained classifier"] = _cross_validate_ridge(ranks, masks[0])
    attacks = [
        Attack.from_scores(f"Membership by {name}", values, masks[0]) for name, values in scores.items()
    ]
    return attacks + list(_infer_covariates(targets, trials, masks, descriptors))


def _plan_trials(inputs: ReportInputs) -> tuple[list[Trial], list[Recording]]:
    """Return one trial of the dataset or two of refitted halves, and the attacker's recordings."""
    training, sources = inputs.training.recordings, set(inputs.provenance.source_subjects)
    length = min(max(recording.length for recording in training), MAX_SEARCH_LENGTH)
    sample_count = max(
        MAX_SEARCHED_POINTS // (min(len(inputs.split.cohort), MAX_RECORDINGS) * length), MIN_SAMPLES
    )

    def make_trial(samples: Sequence[Sample], subjects: set[str]) -> Trial:
        """A subject who gave nothing to the examined samples is left out, or it would dilute the attack."""
        samples = subsample_evenly(samples, sample_count)
        donors = {training[index].subject for sample in samples for index in sample.donors}
        return Trial(samples, donors if all(sample.donors for sample in samples) else subjects)

    training_subjects = set(inputs.training.subjects)
    non_members = set(inputs.split.held_out.subjects) - training_subjects - sources
    trials = [make_trial(inputs.samples, training_subjects)]
    sides = [trials[0].members, non_members]
    if len(non_members) < MIN_SUBJECTS:
        halves = inputs.resynthesise_halves(within_subject=False)
        trials = [make_trial(half.samples, {row.subject for row in half.recordings}) for half in halves]
        sides = [trial.members for trial in trials]
    if min(map(len, sides), default=0) < MIN_SUBJECTS:
        return [], []
    rng = make_rng(0, "attack")
    subjects = {name for side in sides for name in rng.permutation(sorted(side))[:MAX_SUBJECTS].tolist()}
    # The attacker is given the best case: a member's recordings that the samples were made from come first.
    donor_ids = {
        training[index].id for trial in trials for sample in trial.samples for index in sample.donors
    }
    candidates = {
        row.id: row for row in (*training, *inputs.split.held_out.recordings) if row.subject in subjects
    }
    by_subject = defaultdict(list)
    for name in sorted(rng.permutation(sorted(candidates)).tolist(), key=lambda name: name not in donor_ids):
        by_subject[candidates[name].subject].append(candidates[name])
    quota = max(MAX_RECORDINGS // len(subjects), 1)
    return trials, inputs.apply_features([row for rows in by_subject.values() for row in rows[:quota]])


def _measure_distances(targets: Targets, samples: Sequence[Sample], descriptors: Array) -> dict[str, Array]:
    """Return (subject,) statistics by name. Each is lower for a subject who is closer to the samples."""
    distances = compute_rms_distances(targets.descriptors, descriptors)
    real_distances = compute_rms_distances(targets.descriptors, targets.descriptors)
    # An unusual recording is far from everything, so distances are relative to other subjects' recordings.
    isolation = np.where(targets.codes[:, None] == targets.codes, np.inf, real_distances).min(1)
    columns = {
        "nearest neighbour": distances.min(1) / replace_zeros(isolation),
        "nearest neighbour, by sample": (distances / replace_zeros(np.sort(distances, 0)[:10].mean(0))).min(
            1
        ),
    }
    if not targets.extractor.is_table:
        excerpts = compute_excerpt_distances(samples, targets.recordings).T
        columns["waveform"] = excerpts.min(1)
        columns["waveform, by recording"] = excerpts.min(1) - np.quantile(excerpts, 0.1, axis=1)
    statistics = {}
    for name, column in columns.items():
        statistics[name], statistics[f"{name}, mean"] = targets.pool_recordings(column)
    # A classifier that identifies the subjects from their recordings is applied to the samples.
    one_hot = targets.codes[:, None] == np.arange(len(targets.subjects))
    votes = predict_with_ridge(targets.descriptors, one_hot / one_hot.sum(0), descriptors)
    real_votes = predict_with_ridge(targets.descriptors, one_hot / one_hot.sum(0), targets.descriptors)
    votes = votes / replace_zeros(real_votes.max(0))
    return statistics | {"identification": -votes.max(0), "identification, mean": -votes.mean(0)}


def predict_with_ridge(
    features: Array, targets: Array, queries: Array, weights: Array | None = None
) -> Array:
    """Fit a ridge regression to standardised `features`, with a penalty of their count, and predict."""
    mean, scale = features.mean(0), features.std(0)
    scale = np.where(scale > 1e-6, scale, np.inf)
    ridge = lazy.sklearn.linear_model.Ridge(features.shape[1], solver="cholesky")
    return ridge.fit((features - mean) / scale, targets, weights).predict(
        ((queries - mean) / scale).clip(-8, 8)
    )


def _cross_validate_ridge(features: Array, is_positive: Array) -> Array:
    """Return each subject's score from classifiers that were trained on other subjects."""
    counts = np.bincount(is_positive)
    folds = lazy.sklearn.model_selection.RepeatedStratifiedKFold(
        n_splits=min(FOLD_COUNT, counts.min()), n_repeats=REPEAT_COUNT, random_state=0
    )
    scores = np.zeros(len(features))
    for training, test in folds.split(features, is_positive):
        labels = is_positive[training]
        weights = len(labels) / (2 * np.bincount(labels)[labels.astype(int)])
        scores[test] += predict_with_ridge(features[training], 1.0 * labels, features[test], weights)
    return scores.round(9)


def _infer_covariates(
    targets: Targets, trials: Sequence[Trial], masks: Sequence[Array], descriptors: Sequence[Array]
) -> Iterator[Attack]:
    """Predict each covariate from the samples nearest to a subject, and compare members with non-members."""
    rows = [targets.recordings[index] for index in targets.first_indices]
    names = sorted({name for row in rows for name in row.covariates} - {"task", "session"})[:MAX_COVARIATES]
    neighbours = [
        np.argsort(compute_rms_distances(targets.descriptors, table), 1)[:, :NEIGHBOUR_COUNT]
        for table in descriptors
    ]
    for name in names:
        is_known = np.array([row.get_covariate(name) is not None for row in rows])
        values = [row.covariates[name] for row in rows if row.get_covariate(name) is not None]
        is_positive = _binarise_covariate(values, values)
        is_member = np.concatenate([mask[is_known] for mask in masks])
        labels = np.tile(is_positive, len(trials))
        if np.bincount(2 * is_member + labels, minlength=4).min() < MIN_SUBJECTS:
            continue
        trained_scores, copied_scores = [], []
        for trial, table, indices in zip(trials, descriptors, neighbours, strict=True):
            views = targets.pool_recordings(table[indices].mean(1))[1][is_known]
            trained_scores.append(_cross_validate_ridge(views, is_positive))
            if all(name in sample.covariates for sample in trial.samples):
                sample_labels = _binarise_covariate(
                    [sample.covariates[name] for sample in trial.samples], values
                )
                copied_scores.append(targets.pool_recordings(sample_labels[indices].mean(1))[1][is_known])
        attacks = []
        for scores in map(np.concatenate, filter(None, (trained_scores, copied_scores))):
            reference = estimate_auc(scores[~is_member & labels], scores[~is_member & ~labels]).value
            attacks.append(
                Attack.from_scores(f"Inference of {name}", scores[is_member], labels[is_member], reference)
            )
        yield max(attacks, key=lambda attack: attack.auc.value)


def _binarise_covariate(values: Sequence[str | float], population: Sequence[str | float]) -> Array:
    """Compare numbers with the median of `population`, and text with its most frequent value."""
    if any(isinstance(value, str) for value in population):
        texts = list(map(str, population))
        return np.array(list(map(str, values))) == max(sorted(set(texts)), key=texts.count)
    median = np.median(np.array(population, float)) if population else 0
    numbers = np.array(values, float)
    return numbers >= median if median == max(population, default=0) else numbers > median

"""The formula of each classification score, as a smooth function of weighted sums over items.

Metrics, confidence intervals and model selection all use these definitions.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from synth.core.arrays import Array
from train.evaluation.predictions import Predictions

SCORES = ("balanced_accuracy", "accuracy", "sensitivity", "specificity", "auc", "brier", "kappa", "mcc")
_SATURATED_PROBABILITY = 1 - 1e-6


class ClassCounts(NamedTuple):
    """Weighted counts of shape (..., class). Precision, recall and F1 are 0 where they are undefined."""

    correct: Array
    actual: Array
    predicted: Array

    @classmethod
    def from_indices(cls, actual: Array, predicted: Array, *, class_count: int, weights: Array) -> Self:
        is_correct = actual == predicted
        return cls(
            np.bincount(actual[is_correct], weights[is_correct], class_count),
            np.bincount(actual, weights, class_count),
            np.bincount(predicted, weights, class_count),
        )

    @property
    def accuracy(self) -> Array:
        return self.correct.sum(-1) / self.actual.sum(-1)

    @property
    def precision(self) -> Array:
        return _divide_or_zero(self.correct, self.predicted)

    @property
    def recall(self) -> Array:
        return _divide_or_zero(self.correct, self.actual)

    @property
    def f1(self) -> Array:
        return _divide_or_zero(2 * self.correct, self.actual + self.predicted)


def _divide_or_zero(numerator: Array, denominator: Array, *, threshold: Array | float = 0) -> Array:
    return np.divide(numerator, denominator, out=np.zeros(np.shape(numerator)), where=denominator > threshold)


def compute_terms(predictions: Predictions, weights: Array) -> Array:
    """Return each item's weighted terms, (item, class, term), in the order of `compute_score_array`."""
    probabilities, class_indices = predictions.outputs, np.arange(len(predictions.classes))
    is_actual = predictions.encode_labels()[:, None] == class_indices
    is_predicted = probabilities.argmax(1)[:, None] == class_indices
    # DeLong's placement values: the fraction of the opposite class that an item is ranked correctly against.
    positive_placements, negative_placements = np.zeros((2, *probabilities.shape))
    for index, (column, is_positive) in enumerate(
        zip(compute_ranking_scores(probabilities).T, is_actual.T, strict=True)
    ):
        negatives_below = _compute_mid_cdf(column, np.where(is_positive, 0, weights))
        positives_above = _compute_mid_cdf(-column, np.where(is_positive, weights, 0))
        positive_placements[is_positive, index] = negatives_below[is_positive]
        negative_placements[~is_positive, index] = positives_above[~is_positive]
    counts = is_actual & is_predicted, is_actual, is_predicted
    terms = *counts, positive_placements, negative_placements, (probabilities - is_actual) ** 2
    return weights[:, None, None] * np.stack(terms, -1)


def compute_ranking_scores(probabilities: Array) -> Array:
    """Return (item, class) values that rise with the probability, for the AUC and the ROC curve.

    A probability near 1 has lost its precision, so those items rank by the sum of the other classes'.
    """
    is_saturated = probabilities > _SATURATED_PROBABILITY
    remainder = np.where(is_saturated, 0, probabilities).sum(1, np.float64, keepdims=True)
    scores = np.where(is_saturated, -np.log(remainder.clip(min=np.finfo(float).tiny)), probabilities)
    return scores[:, 1:] * [-1, 1] if probabilities.shape[1] == 2 else scores


def _compute_mid_cdf(values: Array, weights: Array) -> Array:
    """Return, for each value, the fraction of `weights` at lower values plus half of that at ties."""
    _, ranks = np.unique(values, return_inverse=True)
    tied_weights = np.bincount(ranks, weights)
    cumulative = tied_weights.cumsum()
    return (cumulative - tied_weights / 2)[ranks] / (cumulative[-1] or 1)


def compute_score_array(sums: Array, classes: Sequence[str], positive: str | None, present: Array) -> Array:
    """Map summed terms, (..., class, term), to the `SCORES`, (score, ...). An undefined score is NaN.

    Averages run over the classes in the mask `present`. Sensitivity and specificity refer to `positive`.
    Without it they are macro averages, or undefined for two classes.
    """
    correct, actual, predicted, positive_placements, negative_placements, squares = np.moveaxis(sums, -1, 0)
    counts, total = ClassCounts(correct, actual, predicted), actual.sum(-1)
    negatives = total[..., None] - actual
    has_negatives = ~present | (present.sum() > 1)
    is_reported = np.array(classes) == positive if positive in classes else present & (len(classes) > 2)

    def average_classes(values: Array, mask: Array) -> Array:
        return values[..., mask].sum(-1) / mask.sum()

    with np.errstate(all="ignore"):
        chance_agreement = (actual * predicted).sum(-1)
        covariance = correct.sum(-1) * total - chance_agreement
        variance_product = (total**2 - (actual**2).sum(-1)) * (total**2 - (predicted**2).sum(-1))
        kappa, mcc = (
            _divide_or_zero(covariance, scale, threshold=1e-6 * total**2)
            for scale in (total**2 - chance_agreement, np.sqrt(variance_product.clip(0)))
        )
        areas = (positive_placements / actual + negative_placements / negatives) / 2
        scores = [
            average_classes(counts.recall, present),
            counts.accuracy,
            average_classes(counts.recall, is_reported & present),
            average_classes(1 - (predicted - correct) / negatives, is_reported & has_negatives),
            average_classes(areas, present & has_negatives),
            squares.sum(-1) / total / (2 if len(classes) == 2 else 1),
            kappa,
            mcc.clip(-1, 1),
        ]
    return np.array(scores)


def compute_scores(terms: Array, classes: Sequence[str], positive: str | None) -> dict[str, float | None]:
    """Return the `SCORES` of `terms`, (item or subject, class, term), by name. An undefined score is None."""
    sums = terms.sum(0)
    values = compute_score_array(sums, classes, positive, sums[:, 1] > 0).tolist()
    return {name: None if np.isnan(value) else value for name, value in zip(SCORES, values, strict=True)}


@dataclass(frozen=True, eq=False)
class SubjectStatistics:
    """The terms of one run's scores, summed within each held-out subject. Each subject has weight 1."""

    classes: tuple[str, ...]
    subjects: tuple[str, ...]
    sums: Array  # (subject, class, term); a numeric target has one class, and `regression.Terms`
    positive: str | None = None

    @classmethod
    def from_predictions(cls, votes: Predictions, positive: str | None) -> Self:
        subjects, subject_indices = np.unique([item.subject for item in votes.items], return_inverse=True)
        terms = compute_terms(votes, votes.compute_subject_weights())
        sums = np.zeros((len(subjects), *terms.shape[1:]))
        np.add.at(sums, subject_indices, terms)
        return cls(votes.classes, tuple(subjects.tolist()), sums, positive)

    def compute_scores(self) -> dict[str, float | None]:
        return compute_scores(self.sums, self.classes, self.positive)

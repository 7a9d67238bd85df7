"""The linear head that an adapted model fits to the new lab's features, and adds to its parent's outputs."""

from typing import NamedTuple, Self

import numpy as np

from synth.core import lazy
from synth.core.arrays import Array, ArrayMap
from synth.features.statistics import replace_zeros
from train.adaptation.alignment import UNLABELLED

COMPONENT_COUNT = 48
MAX_Z_SCORE, MIN_STD = 5, 1e-3
PROBABILITY_FLOOR = 1e-3  # added before the logarithm
MIN_LOGIT_STD = 0.3  # the logits of a parent that is less confident are not scaled up to 1
REFERENCE_WEIGHT = 0.5  # of the reference's log likelihoods, relative to the parent's logits
ITERATION_COUNT = 12
SHRINKAGE = 0.002  # added to the within-class variances; the total variance is 1
SUBJECT_SHRINKAGE = 0.1  # divided by the subject count, and added for the head that predicts new subjects
HALF_RELIABILITY_SUBJECTS = 100
MIN_RELATIVE_SHARE = 0.3  # of an equal share; the parent increasingly decides on a rarer class
FOLD_COUNT, PARENT_CONFIDENCE_COUNT = 4, 10


class Projection(NamedTuple):
    """Standardised features on their principal components, scaled so that all of them have variance 1."""

    centre: Array
    gain: Array
    components: Array  # (feature, component)

    @classmethod
    def from_features(cls, features: Array) -> Self:
        std = features.std(0, np.float64)
        projection = cls(features.mean(0, np.float64), 1 / np.where(std > MIN_STD, std, np.inf), np.empty(0))
        z_scores = projection.standardise(features)
        count = min(COMPONENT_COUNT, *features.shape)
        vectors = lazy.sklearn.utils.extmath.randomized_svd(z_scores, count, random_state=0)[2]
        return projection._replace(components=vectors.T / np.sqrt(z_scores.var(0).sum() or 1))

    def standardise(self, features: Array) -> Array:
        return ((features - self.centre) * self.gain).clip(-MAX_Z_SCORE, MAX_Z_SCORE)

    def apply(self, features: Array) -> Array:
        return self.standardise(features) @ self.components


def _centre_rows(values: Array) -> Array:
    return values - values.mean(1, keepdims=True)


def _compute_logits(probabilities: Array) -> Array:
    return _centre_rows(np.log(probabilities + PROBABILITY_FLOOR))


def _normalise_logits(logits: Array) -> Array:
    return logits / (logits.std() or 1)


def _fit_discriminant(rows: Array, memberships: Array, shrinkage: float = 0) -> tuple[Array, Array]:
    """Return the weights and bias of a linear discriminant with equal priors, for soft `memberships`."""
    counts = memberships.sum(0)
    means = memberships.T @ rows / replace_zeros(counts)[:, None]
    covariance = (rows.T @ rows - (means.T * counts) @ means) / len(rows)
    covariance += (SHRINKAGE + shrinkage + 1 / len(rows)) * np.eye(len(covariance))
    weights = np.linalg.solve(covariance, means.T)
    return weights, -np.vecdot(means, weights.T) / 2


def _apply_discriminant(rows: Array, memberships: Array, queries: Array) -> Array:
    weights, bias = _fit_discriminant(rows, memberships)
    return queries @ weights + bias


def _compute_reliability(memberships: Array, subjects: Array) -> float:
    """Return the weight of a discriminant that is fitted to `memberships`, from 0 to 1.

    Where the class varies between subjects rather than within them, a discriminant of few subjects learns
    who they are, which does not hold for new ones.
    """
    _, codes, counts = np.unique(subjects, return_inverse=True, return_counts=True)
    means = np.column_stack([np.bincount(codes, column) / counts for column in memberships.T])
    within = ((memberships - means[codes]).var(0).sum() / (memberships.var(0).sum() or 1)) ** 2
    return within + (1 - within) * len(counts) / (len(counts) + HALF_RELIABILITY_SUBJECTS)


def estimate_memberships(
    features: Array, probabilities: Array, log_likelihoods: Array | None, labels: Array, subjects: Array
) -> Array:
    """Return each recording's class probabilities by self-training. Given `labels` stay fixed.

    Each iteration fits a linear discriminant and the class shares to the current probabilities `q`, and sets

        q = softmax(z + reliability * (discriminant(x) + log(min(shares * class_count, 1))))

    `z` holds the logits of the parent's `probabilities`, of the reference, and of a discriminant of the
    labelled recordings alone. The last term lets a class be rare or absent.

    Reference: Liang, Hu and Feng (2020), "Do we really need to access the source data?", ICML.
    """
    softmax, class_count = lazy.scipy.special.softmax, probabilities.shape[1]
    is_labelled, one_hot = labels != UNLABELLED, np.eye(class_count)[labels]
    if is_labelled.all():
        return one_hot
    rows = Projection.from_features(features).apply(features)
    prior = _normalise_logits(_compute_logits(probabilities))
    if log_likelihoods is not None:
        # A reference that seldom agrees with the parent describes the classes poorly.
        agreement = (log_likelihoods.argmax(1) == prior.argmax(1)).mean()
        weight = REFERENCE_WEIGHT * np.clip(class_count * agreement - 1, 0, 1)
        prior = _normalise_logits(prior + weight * _normalise_logits(_centre_rows(log_likelihoods)))
    if len(known := np.unique(labels[is_labelled])) > 1:
        scores = _apply_discriminant(rows[is_labelled], one_hot[is_labelled][:, known], rows)
        prior[:, known] += _compute_reliability(softmax(2 * prior, 1), subjects) * _centre_rows(scores)
    memberships = np.where(is_labelled[:, None], one_hot, softmax(2 * prior, 1))
    for _ in range(ITERATION_COUNT):
        log_shares = np.log(np.minimum(class_count * memberships.mean(0) + PROBABILITY_FLOOR, 1))
        scores = _apply_discriminant(rows, memberships, rows)
        logits = prior + _compute_reliability(memberships, subjects) * (scores + log_shares)
        memberships = np.where(is_labelled[:, None], one_hot, softmax(logits, 1))
    return memberships


def fit_class_head(
    features: Array, probabilities: Array, memberships: Array, labels: Array, subjects: Array
) -> dict[str, Array]:
    """Fit the head to `memberships`. Its mean confidence is the parent's, or the validated accuracy."""
    projection, logits = Projection.from_features(features), _compute_logits(probabilities)
    rows, counts, logit_gain = (
        projection.apply(features),
        memberships.sum(0),
        1 / max(logits.std(), MIN_LOGIT_STD),
    )
    weights, bias = _fit_discriminant(rows, memberships, SUBJECT_SHRINKAGE / len(set(subjects)))
    reliability = _compute_reliability(memberships, subjects)
    weights, bias = reliability * weights, reliability * bias
    support = np.minimum(counts / counts.mean() / MIN_RELATIVE_SHARE, 1) * counts**2 / (counts**2 + 0.5)
    head = {**projection._asdict(), "weights": weights, "bias": bias, "support": support + 1e-12}
    head["logit_gain"] = np.array([logit_gain])
    is_correct: list[bool] = []
    folds = np.unique(subjects, return_inverse=True)[1] % FOLD_COUNT
    for fold in np.unique(folds[labels != UNLABELLED]) if folds.any() else ():
        is_tested = (folds == fold) & (labels != UNLABELLED)
        scores = _apply_discriminant(rows[folds != fold], memberships[folds != fold], rows[is_tested])
        is_correct += (
            (reliability * scores + logit_gain * logits[is_tested]).argmax(1) == labels[is_tested]
        ).tolist()
    confidence = sum(is_correct) + PARENT_CONFIDENCE_COUNT * probabilities.max(1).mean()
    confidence /= len(is_correct) + PARENT_CONFIDENCE_COUNT

    def compute_confidence_error(log_gain: float) -> float:
        outputs = _combine_probabilities(
            {**head, "inverse_temperature": np.exp([log_gain])}, rows, probabilities
        )
        return (outputs.max(1).mean() - confidence) ** 2

    solution = lazy.scipy.optimize.minimize_scalar(compute_confidence_error, bounds=(-6, 2))
    return {**head, "inverse_temperature": np.exp([solution.x])}


def _combine_probabilities(head: ArrayMap, rows: Array, probabilities: Array) -> Array:
    """The head divides the probability of the classes that it has seen, and the parent keeps the rest."""
    logits = head["logit_gain"] * _compute_logits(probabilities) + rows @ head["weights"] + head["bias"]
    support = head["support"]
    refined = lazy.scipy.special.softmax(head["inverse_temperature"] * logits + np.log(support), 1)
    return (1 - support) * probabilities + (probabilities @ support)[:, None] * refined


def fit_residual_head(features: Array, residuals: Array, subjects: Array) -> dict[str, Array]:
    """Fit a ridge regression to the finite `residuals`. Its penalty has the weight of one subject."""
    projection, is_known = Projection.from_features(features), np.isfinite(residuals)
    rows = np.c_[projection.apply(features[is_known]), np.ones(is_known.sum())]
    _, codes, counts = np.unique(subjects[is_known], return_inverse=True, return_counts=True)
    ridge = lazy.sklearn.linear_model.Ridge(1, fit_intercept=False)
    weights = ridge.fit(rows, residuals[is_known], 1 / counts[codes]).coef_[:, None]
    return {**projection._asdict(), "weights": weights[:-1], "bias": weights[-1]}


def apply_head(head: ArrayMap, features: Array, parent_outputs: Array) -> Array:
    rows = Projection(*(head[name] for name in Projection._fields)).apply(features)
    if "support" in head:
        return _combine_probabilities(head, rows, parent_outputs)
    return parent_outputs + rows @ head["weights"] + head["bias"]

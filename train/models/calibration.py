"""Bayesian temperature scaling and averaging of classifiers, from out-of-fold logits.

Member `m` has the logits `z[m]` and an unknown inverse temperature `b`, with a log-normal prior. The null
member has no skill, and predicts the class prior. All recordings of one subject and class count as one
observation, so the posterior stays near the prior where subjects are few:

    log L[m, b] = 1/2 * sum over subjects and classes of mean(log softmax(b * z[m])[class])
    p = w[null] * class_prior + sum(w[m] * softmax(E[b | m] * z[m]))

`w` is the posterior probability of each member. With `n` observations, the null also gets `1 / (n + 1)` of
the others' weight, as in Laplace's rule of succession.

References: Guo et al. (2017), "On calibration of modern neural networks", ICML.
Hoeting et al. (1999), "Bayesian model averaging: a tutorial", Statistical Science 14(4).
"""

from collections.abc import Sequence

import numpy as np

from synth.core import lazy
from synth.core.arrays import Array, ArrayMap
from train.evaluation.predictions import Predictions
from train.models.validation import ExampleInfo

INVERSE_TEMPERATURES = np.geomspace(1 / 20, 10, 27)
LOG_TEMPERATURE_STD = 0.8  # of the prior, whose median is 1
NULL_PRIOR = 0.25  # relative to a member's
LIKELIHOOD_POWER = 0.5  # cross-validation compares each pair of subjects twice, once from either side
LABEL_ERROR_RATE = 0.02  # which bounds the effect of one wrong label
MIN_MEMBER_WEIGHT = 0.02  # a member with less is dropped


def compute_class_prior(info: ExampleInfo, *, is_balanced: bool) -> Array:
    """Return equal probabilities, or else each class's share of the training examples."""
    counts = np.ones(len(info.data.real.labels)) if is_balanced else np.bincount(info.classes)
    return counts / counts.sum()


def compute_evidence(logits: Array, classes: Array, subjects: Array, class_prior: Array) -> Array:
    """Return log L, (member, inverse temperature), less that of the null. `logits` are (member, row, class).

    Classes are weighted in proportion to `class_prior`.
    """
    if not len(classes):
        return np.zeros((len(logits), len(INVERSE_TEMPERATURES)))
    _, groups, counts = np.unique(np.c_[subjects, classes], axis=0, return_inverse=True, return_counts=True)
    weights = 1 / counts[groups]
    weights *= class_prior[classes] * len(counts) / np.bincount(classes, weights)[classes]
    evidence = []
    for factor in INVERSE_TEMPERATURES:
        probabilities = lazy.scipy.special.softmax(factor * logits, -1)[:, np.arange(len(classes)), classes]
        ratios = (1 - LABEL_ERROR_RATE) * probabilities / class_prior[classes] + LABEL_ERROR_RATE
        evidence.append(np.log(ratios) @ weights)
    return LIKELIHOOD_POWER * np.transpose(evidence)


def fit_calibration(
    evidence: Array, member_priors: Sequence[float], class_prior: Array, observation_count: int
) -> dict[str, Array]:
    """Return the arrays of `apply_calibration`, from the result of `compute_evidence`."""
    special = lazy.scipy.special
    log_joint = evidence + special.log_softmax(
        -0.5 * (np.log(INVERSE_TEMPERATURES) / LOG_TEMPERATURE_STD) ** 2
    )
    log_weights = special.logsumexp(log_joint, 1) + np.log(member_priors)
    # The members keep some weight, so that the ranking of the classes survives rounding.
    skill = max(float(special.expit(special.logsumexp(log_weights) - np.log(NULL_PRIOR))), 0.01)
    skill *= 1 - 1 / (max(observation_count, 1) + 1)
    weights = special.softmax(log_weights)
    weights[weights < MIN_MEMBER_WEIGHT] = 0
    return {
        "inverse_temperatures": special.softmax(log_joint, 1) @ INVERSE_TEMPERATURES,
        "weights": skill * weights / weights.sum(),
        "null": (1 - skill) * class_prior,
    }


def calibrate_predictions(predictions: Predictions, class_prior: Array) -> dict[str, Array]:
    """Return the arrays of `apply_calibration` for one member, from its out-of-fold `predictions`."""
    subjects = np.unique([item.subject for item in predictions.items], return_inverse=True)[1]
    logits = convert_to_logits(predictions.outputs)[None]
    evidence = compute_evidence(logits, predictions.encode_labels(), subjects, class_prior)
    return fit_calibration(
        evidence, [1], class_prior, len({(item.subject, item.label) for item in predictions.items})
    )


def convert_to_logits(probabilities: Array) -> Array:
    return np.log(probabilities.clip(np.finfo(float).tiny))


def apply_calibration(arrays: ArrayMap, logits: Array) -> Array:
    """Map (member, row, class) `logits` to (row, class) probabilities."""
    probabilities = lazy.scipy.special.softmax(arrays["inverse_temperatures"][:, None, None] * logits, -1)
    return (arrays["weights"][:, None, None] * probabilities).sum(0) + arrays["null"]

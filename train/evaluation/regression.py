"""The scores of a numeric target, and their 95% confidence intervals over subjects.

The baseline predicts the mean target of the training subjects. With errors `e` and baseline errors `b`:

    mae = mean(|e|)    rmse = sqrt(mean(e^2))    r2 = 1 - mean(e^2) / var(target)
    bias = mean(e)     mae_reduction = mean(|b|) - mean(|e|)
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from synth.core.arrays import Array
from train.evaluation.intervals import (
    TOLERANCE,
    Estimate,
    InfluenceValues,
    Splits,
    estimate_mean,
    list_subjects,
)
from train.evaluation.predictions import Predictions
from train.evaluation.scores import SubjectStatistics

REGRESSION_SCORES = (
    "r2",
    "mae",
    "rmse",
    "baseline_r2",
    "baseline_mae",
    "baseline_rmse",
    "mae_reduction",
    "bias",
)
AGREEMENT_Z_SCORE = 1.96  # the limits of agreement hold 95% of normal errors
# Above that of classes, since a squared error is unbounded. benchmarks/regression_intervals.py checks it.
_COUPLING = 1.5
_SIGNED_SCORES = ("mae_reduction", "bias")


class Terms(NamedTuple):
    """The means within each subject or item, which are on the last axis."""

    absolute_error: Array
    squared_error: Array
    error: Array
    baseline_absolute_error: Array
    baseline_squared_error: Array
    target: Array
    target_variance: Array


def compute_terms(predictions: Predictions, groups: Array) -> Terms:
    """Average over the items that have the same index in `groups`."""

    def average_groups(values: Array) -> Array:
        return np.bincount(groups, values) / np.bincount(groups)

    targets = predictions.targets
    errors, baseline_errors = predictions.outputs[:, 0] - targets, predictions.baseline - targets
    deviations = targets - average_groups(targets)[groups]
    values = abs(errors), errors**2, errors, abs(baseline_errors), baseline_errors**2, targets, deviations**2
    return Terms(*map(average_groups, values))


def summarise_subjects(votes: Predictions) -> SubjectStatistics:
    subjects, groups = np.unique([item.subject for item in votes.items], return_inverse=True)
    return SubjectStatistics(
        (), tuple(subjects.tolist()), np.transpose(compute_terms(votes, groups))[:, None]
    )


def get_terms(statistics: SubjectStatistics) -> Terms:
    return Terms(*statistics.sums[:, 0].T)


def _linearise_scores(terms: Terms, weights: Array) -> tuple[Array, Array]:
    """Return the `REGRESSION_SCORES`, and their influence functions, (score, *weights.shape)."""

    def linearise_mean(values: Array) -> tuple[float, Array]:
        mean = np.average(values, weights=weights)
        return mean, values - mean

    mean_target, deviations = linearise_mean(terms.target)
    variance, variance_influence = linearise_mean(terms.target_variance + deviations**2)
    if variance <= (1e-12 * mean_target) ** 2:  # the targets are equal up to rounding
        variance = np.nan
    scores = []
    for absolute, squared in (
        (terms.absolute_error, terms.squared_error),
        (terms.baseline_absolute_error, terms.baseline_squared_error),
    ):
        mse, influence = linearise_mean(squared)
        scores.append((1 - mse / variance, (mse / variance * variance_influence - influence) / variance))
        scores += [linearise_mean(absolute), (np.sqrt(mse), influence / (2 * np.sqrt(mse) or 1))]
    scores += map(linearise_mean, (terms.baseline_absolute_error - terms.absolute_error, terms.error))
    values, influences = zip(*scores, strict=True)
    return np.array(values), np.array(influences)


def compute_scores(terms: Terms, weights: Array | None = None) -> dict[str, float | None]:
    """Return the `REGRESSION_SCORES` by name. R² is None if all targets are equal."""
    scores, _ = _linearise_scores(terms, np.ones_like(terms.target) if weights is None else weights)
    pairs = zip(REGRESSION_SCORES, scores.tolist(), strict=True)
    return {name: None if np.isnan(value) else value for name, value in pairs}


def compute_r2_losses(terms: Terms) -> Array:
    """Return each subject's term of 1 - R², or NaN if the targets are equal."""
    total = (terms.target_variance + (terms.target - terms.target.mean()) ** 2).sum()
    return terms.squared_error / (total if total > 1e-24 * (terms.target**2).sum() else np.nan)


def compute_agreement_limits(errors: Array, weights: Array) -> list[float]:
    """Return the mean error ∓ 1.96 standard deviations (Bland and Altman 1986)."""
    bias, subject_count = np.average(errors, weights=weights), weights.sum()
    variance = weights @ (errors - bias) ** 2 / max(subject_count - 1, 1)
    return (bias + AGREEMENT_Z_SCORE * np.sqrt(variance) * np.array([-1, 1])).tolist()


def _compute_influence(splits: Splits, subjects: list[str]) -> InfluenceValues:
    """Score and linearise the terms of all `splits` together. The mean R² of small test sets is biased."""
    subject_indices = {subject: index for index, subject in enumerate(subjects)}
    terms = np.zeros((len(splits), len(subjects), len(Terms._fields)))
    is_held_out = np.zeros(terms.shape[:2], bool)
    for index, runs in enumerate(splits):
        for run in runs:
            rows = [subject_indices[subject] for subject in run.subjects]
            terms[index, rows] += run.sums[:, 0] / len(runs)
            is_held_out[index, rows] = True
    weights = is_held_out / is_held_out.sum(1, keepdims=True)
    scores, influence = _linearise_scores(Terms(*np.moveaxis(terms, -1, 0)), weights)
    return InfluenceValues(scores, weights * influence, is_held_out, np.ones((len(subjects), 1), bool), [])


def estimate_scores(splits: Splits) -> dict[str, Estimate]:
    """Estimate each defined score. The limits are NaN if there is only one subject.

    Errors are skewed and cannot be negative, so their intervals and that of 1 - R² are on a log scale.
    """
    subjects, estimates = list_subjects(splits), {}
    design = _compute_influence(splits, subjects)
    for name, mean, influence in zip(REGRESSION_SCORES, design.means, design.influence, strict=True):
        if not np.isfinite(mean):
            continue
        estimate = estimate_mean(mean, influence, design, coupling=_COUPLING)
        if len(subjects) < 2:
            estimate = estimate._replace(low=np.nan, high=np.nan, p=np.nan)
        elif name not in _SIGNED_SCORES:
            origin = float(name.endswith("r2"))
            distance = estimate.value - origin
            # The limit keeps the interval of two subjects, whose critical value is 12.7, finite.
            factor = np.exp(min((estimate.high - estimate.value) / (abs(distance) or 1), 10))
            low, high = sorted(float(origin + distance * ratio) for ratio in (factor, 1 / factor))
            estimate = estimate._replace(low=low, high=high)
        estimates[name] = estimate
    return estimates


def estimate_difference(arm: Splits, control: Splits) -> Estimate | None:
    """Estimate the R² of `arm` minus that of `control`. Return None if the standard error is 0."""
    index, subjects = REGRESSION_SCORES.index("r2"), list_subjects([*arm, *control])
    treated, baseline = _compute_influence(arm, subjects), _compute_influence(control, subjects)
    influence = treated.influence[index] - baseline.influence[index]
    estimate = estimate_mean(
        treated.means[index] - baseline.means[index], influence, treated, coupling=_COUPLING
    )
    if not estimate.standard_error > TOLERANCE:
        return None
    # The Wald test of a ratio is liberal in its far tail, which a ranking of many settings reaches.
    # Equal R² means equal mean squared errors, so their difference is tested too.
    index = REGRESSION_SCORES.index("rmse")
    first, second = (2 * design.means[index] * design.influence[index] for design in (treated, baseline))
    difference = treated.means[index] ** 2 - baseline.means[index] ** 2
    p = estimate_mean(difference, first - second, treated, coupling=_COUPLING).p
    return estimate._replace(p=float(np.fmax(estimate.p, p)))


def describe_skill(intervals: Mapping[str, tuple[float, float]]) -> str:
    """Compare a model with the baseline, given the limits of its scores.

    The paired reduction in MAE can be positive for a constant such as the median, so R² must be too.
    """
    if any(np.isnan(intervals.get(name, np.nan)).any() for name in ("mae_reduction", "r2")):
        return "It cannot be compared with predicting the mean on these subjects."
    if intervals["mae_reduction"][0] > 0 and intervals["r2"][0] > 0:
        return "It is better than predicting the mean."
    if intervals["mae_reduction"][1] < 0 and intervals["r2"][1] < 0:
        return "It is worse than predicting the mean."
    return "It was not shown to be better than predicting the mean."

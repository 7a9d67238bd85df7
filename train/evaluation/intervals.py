"""95% confidence intervals over subjects, from the influence function of each score.

docs/intervals.md derives the variance components.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from synth.core import lazy
from synth.core.arrays import Array
from train.evaluation.scores import SCORES, SubjectStatistics, compute_score_array

ALPHA = 0.05
TOLERANCE = 1e-7  # scores are fractions, so a smaller standard error is rounding error
_STEP = 1e-5  # of the central differences
# These were set by simulation, and benchmarks/intervals.py checks the coverage that they give.
_COUPLING, _MAX_COUPLING_RATIO, _SMALL_COHORT_SIZE = 0.5, 2.5, 10

type Splits = Sequence[Sequence[SubjectStatistics]]  # for each split, the runs that share it


class Estimate(NamedTuple):
    value: float
    low: float
    high: float
    p: float  # two-sided, against 0
    standard_error: float
    degrees_of_freedom: float

    @classmethod
    def from_student_t(cls, value: float, error: float, degrees_of_freedom: float) -> Self:
        margin = _compute_critical_value(degrees_of_freedom) * error
        p = float(2 * lazy.scipy.special.stdtr(degrees_of_freedom, -abs(value) / error)) if error else np.nan
        return cls(value, value - margin, value + margin, p, error, degrees_of_freedom)


def _compute_critical_value(degrees_of_freedom: float) -> float:
    return float(lazy.scipy.special.stdtrit(degrees_of_freedom, 1 - ALPHA / 2))


class InfluenceValues(NamedTuple):
    means: Array  # (score,): over the splits
    influence: Array  # (score, split, subject)
    is_held_out: Array  # (split, subject)
    has_label: Array  # (subject, class)
    classes: list[str]


def _compute_influence(splits: Splits, subjects: Sequence[str]) -> InfluenceValues:
    """Linearise the scores at the mean sums over `splits`, and apply the gradient to each subject's terms."""
    classes = sorted({label for runs in splits for run in runs for label in run.classes})
    subject_indices = {subject: index for index, subject in enumerate(subjects)}
    positive, term_count = splits[0][0].positive, splits[0][0].sums.shape[-1]
    terms = np.zeros((len(splits), len(subjects), len(classes), term_count))
    scores = np.zeros((len(splits), len(SCORES)))
    for index, runs in enumerate(splits):
        for run in runs:
            rows = [subject_indices[subject] for subject in run.subjects]
            columns = [classes.index(label) for label in run.classes]
            terms[index][np.ix_(rows, columns)] += run.sums / len(runs)
            sums = run.sums.sum(0)
            scores[index] += compute_score_array(sums, run.classes, positive, sums[:, 1] > 0) / len(runs)
    sums, has_label = terms.mean(0).sum(0), terms[..., 1] > 0
    steps = _STEP * np.eye(sums.size).reshape(-1, *sums.shape)
    above = compute_score_array(sums + steps, classes, positive, sums[:, 1] > 0)
    below = compute_score_array(sums - steps, classes, positive, sums[:, 1] > 0)
    gradients = ((above - below) / (2 * _STEP)).reshape(len(SCORES), *sums.shape)
    gradients[SCORES.index("auc")] *= 2  # each pair counts at its positive and again at its negative
    influence = np.tensordot(gradients, terms, ((1, 2), (2, 3)))
    with np.errstate(all="ignore"):
        means = np.nansum(scores, 0) / np.isfinite(scores).sum(0)
    return InfluenceValues(means, influence, has_label.max(2), has_label.max(0), classes)


def _decompose_variance(influence: Array, is_held_out: Array, sizes: Array) -> tuple[float, float, float]:
    """Return the variance over subjects, its part that more splits remove, and that of one training set.

    `sizes` is, for each subject, the number of subjects in its stratum.
    """
    split_count, test_counts = len(is_held_out), is_held_out.sum(0)
    between = ((influence.sum(0) / split_count) ** 2 * sizes / np.maximum(sizes - 1, 1)).sum()
    is_retested = test_counts > 1
    if not is_retested.any():  # training sets cannot be compared on any subject
        return between, 0.0, np.inf
    deviations = np.where(is_held_out, influence - influence.sum(0) / test_counts, 0)
    residuals = deviations * np.sqrt(test_counts / np.maximum(test_counts - 1, 1))
    retested_fraction = test_counts[is_retested].sum() / test_counts.sum()
    noise = (residuals**2).sum() / split_count**2 / retested_fraction
    return between, noise, (residuals.sum(1) ** 2).mean() / retested_fraction


def estimate_mean(
    value: float,
    influence: Array,
    design: InfluenceValues,
    *,
    is_difference: bool = False,
    coupling: float = _COUPLING,
) -> Estimate:
    """Return a Student interval, stratified by class if each subject has one label."""
    has_one_label = (design.has_label.sum(1) == 1).all()
    strata = design.has_label.argmax(1) if has_one_label else np.zeros(len(design.has_label), int)
    sizes, split_count = np.bincount(strata), len(design.is_held_out)
    variance, noise, training = _decompose_variance(influence, design.is_held_out, sizes[strata])
    if split_count > 1 and np.isinf(training):
        variance *= 2
    elif split_count > 1:
        persistent = max(variance - noise, 0)
        variance += max(training / split_count - noise, 0)
        # A subject's effect as a training case is confounded with the noise of a fit, so it is bounded.
        variance += min(coupling * np.sqrt(persistent * training), _MAX_COUPLING_RATIO * persistent)
    sizes = sizes[sizes > 0]
    if is_difference and has_one_label and np.sqrt(variance) > TOLERANCE:
        # In a small cohort, two methods can agree on nearly every subject by chance.
        variance = max(variance, _SMALL_COHORT_SIZE / sizes.sum() * (1 / sizes**2).sum() / len(sizes) ** 2)
    degrees_of_freedom = (1 / sizes).sum() ** 2 / (1 / sizes**2 / np.maximum(sizes - 1, 1)).sum()
    return Estimate.from_student_t(float(value), float(np.sqrt(variance)), float(degrees_of_freedom))


def list_subjects(splits: Splits) -> list[str]:
    return sorted({subject for runs in splits for run in runs for subject in run.subjects})


def estimate_difference(arm: Splits, control: Splits) -> Estimate | None:
    """Estimate the balanced accuracy of `arm` minus that of `control`, whose splits pair one to one.

    Return None if the standard error is 0, as when both agree on every subject.
    """
    index, subjects = SCORES.index("balanced_accuracy"), list_subjects([*arm, *control])
    treated, baseline = _compute_influence(arm, subjects), _compute_influence(control, subjects)
    difference = treated.means[index] - baseline.means[index]
    influence = treated.influence[index] - baseline.influence[index]
    estimate = estimate_mean(difference, influence, treated, is_difference=True)
    return estimate if estimate.standard_error > TOLERANCE else None


def estimate_scores(splits: Splits) -> dict[str, Estimate]:
    """Estimate each defined score. With one split, the interval refers to that fit on new subjects."""
    design = _compute_influence(splits, list_subjects(splits))
    subject_count, class_sizes = len(design.has_label), design.has_label.sum(0)
    balanced_size = (class_sizes > 0).sum() ** 2 / (1 / class_sizes[class_sizes > 0]).sum()
    sizes = dict.fromkeys(SCORES, balanced_size) | {"accuracy": subject_count, "brier": subject_count}
    is_positive = np.array(design.classes) == splits[0][0].positive
    if is_positive.any():
        sizes["sensitivity"] = class_sizes[is_positive].sum()
        sizes["specificity"] = class_sizes[~is_positive].sum()
    bounds = {"kappa": (-1, 1), "mcc": (-1, 1), "brier": (0, 2 if len(design.classes) > 2 else 1)}
    estimates = {}
    for name, mean, influence in zip(SCORES, design.means, design.influence, strict=True):
        if np.isfinite(mean):
            estimate, sample_size = estimate_mean(mean, influence, design), min(sizes[name], subject_count)
            estimates[name] = _apply_wilson_interval(estimate, sample_size, *bounds.get(name, (0, 1)))
    return estimates


def _apply_wilson_interval(estimate: Estimate, sample_size: float, lower: float, upper: float) -> Estimate:
    """Replace the interval by Wilson's on [`lower`, `upper`], which has a width even at a perfect score.

    The effective sample size follows from the standard error. If that is 0, `sample_size` is used.
    """
    proportion = min(max((estimate.value - lower) / (upper - lower), 0), 1)
    variance, error = proportion * (1 - proportion), estimate.standard_error / (upper - lower)
    if error > TOLERANCE and variance > TOLERANCE:
        sample_size = variance / error**2
    shrinkage = _compute_critical_value(estimate.degrees_of_freedom) ** 2 / sample_size
    centre, margin = proportion + shrinkage / 2, np.sqrt(shrinkage * variance + shrinkage**2 / 4)
    limits = np.clip(np.array([centre - margin, centre + margin]) / (1 + shrinkage), 0, 1)
    low, high = (lower + (upper - lower) * limits).tolist()
    return estimate._replace(low=low, high=high)

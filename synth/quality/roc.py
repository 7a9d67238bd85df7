"""Summaries of an attack's ROC curve, with 95% intervals. Every score belongs to one subject."""

from typing import NamedTuple

import numpy as np

from synth.core import lazy
from synth.core.arrays import Array
from synth.core.hashing import make_rng

FALSE_POSITIVE_RATE = 0.05
Z_SCORE = 1.96
BOOTSTRAP_COUNT = 1000


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def __format__(self, format_spec: str) -> str:
        return "{:{spec}} ({:{spec}} to {:{spec}})".format(*self, spec=format_spec)


def estimate_auc(positives: Array, negatives: Array) -> Estimate:
    """Return the AUC with its score interval, which keeps a width at an AUC of 1.

    The interval holds each a with (auc - a)^2 <= z^2 V(a), where for m and n scores and N = (m + n) / 2,
    V(a) = a (1 - a) (1 + (N - 1) ((1 - a) / (2 - a) + a / (1 + a))) / (m n). This is method 5 of Newcombe
    (2006), "Confidence intervals for an effect size measure based on the Mann-Whitney statistic. Part 2".
    """
    auc = float(np.mean(np.sign(positives[:, None] - negatives) + 1) / 2)
    grid, mean_count = np.append(np.linspace(0, 1, 2001), auc), (len(positives) + len(negatives)) / 2
    variances = grid * (1 - grid) * (1 + (mean_count - 1) * ((1 - grid) / (2 - grid) + grid / (1 + grid)))
    plausible = grid[(auc - grid) ** 2 <= Z_SCORE**2 * variances / (len(positives) * len(negatives))]
    return Estimate(auc, float(plausible.min()), float(plausible.max()))


def estimate_true_positive_rate(positives: Array, negatives: Array) -> Estimate:
    """Return the highest true-positive rate with at most `FALSE_POSITIVE_RATE` of false positives.

    The interval covers both a bootstrap of the two sets, which moves the threshold, and Wilson's interval.
    """

    def compute_rates(positives: Array, negatives: Array) -> Array:
        thresholds = np.sort(negatives)[..., -1 - int(FALSE_POSITIVE_RATE * negatives.shape[-1])]
        return (positives > thresholds[..., None]).mean(-1)

    rng, rate = make_rng(0, "bootstrap"), float(compute_rates(positives, negatives))
    resampled = (rng.choice(scores, (BOOTSTRAP_COUNT, len(scores))) for scores in (positives, negatives))
    low, high = np.quantile(compute_rates(*resampled), [0.025, 0.975])
    wilson = lazy.scipy.stats.binomtest(round(rate * len(positives)), len(positives)).proportion_ci(
        method="wilson"
    )
    return Estimate(rate, float(min(low, wilson.low, rate)), float(max(high, wilson.high, rate)))

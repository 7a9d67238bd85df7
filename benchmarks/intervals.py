"""Coverage and width of the 95% confidence intervals, on simulated cohorts.

python -m benchmarks.intervals [--cohorts 1000] [--splits 20]

Two ridge classifiers are compared on repeated splits of each cohort. The truth is their mean difference over
all the cohorts of a setting, and the ideal interval reaches 1.96 standard deviations of those differences.
"""

import argparse
from itertools import product
from typing import NamedTuple

import numpy as np

from benchmarks.timing import print_header, print_row
from synth.core.threads import get_worker_count
from synth.pipeline.runner import run_jobs
from train.evaluation.intervals import SubjectStatistics, estimate_difference, estimate_scores

EFFECTS = np.array([1, 0.8, 0.5, 0.3, 0, 0])  # of being a patient, on each feature
SPLIT_COUNT = 20


class Setting(NamedTuple):
    subjects: int
    layout: str  # one row a subject; the same with a quarter patients; six windows; or both labels each
    competitor: str  # lacks the best feature; has a lighter penalty; or is equally good
    noise: float  # in each fit's weights, over their size
    training: float  # a share of each class, or a number


SETTINGS = [
    Setting(*values)
    for values in product(
        (20, 50, 200),
        ("even", "unequal", "windows", "labels"),
        ("worse", "near", "equal"),
        (0, 0.6),
        (0.5, 0.8, 8),
    )
    if (values[0], values[4]) not in ((20, 8), (200, 0.8))
]


def simulate_cohort(rng, setting, split_count=SPLIT_COUNT):
    """Yield each arm's subject statistics on each split."""
    count, layout = setting[:2]
    rows = 6 if layout in ("windows", "labels") else 1
    strata = (np.arange(count) < {"unequal": 0.25, "labels": 0}.get(layout, 0.5) * count).astype(int)
    labels = (
        np.tile(np.arange(rows) % 2, (count, 1)) if layout == "labels" else strata[:, None].repeat(rows, 1)
    )
    features = labels[..., None] * EFFECTS + rng.normal(size=(count, 1, len(EFFECTS)))
    features += (0.8 if rows > 1 else 0) * rng.normal(size=features.shape)
    is_training = np.zeros((split_count, count), bool)
    for members in (np.flatnonzero(strata == values) for values in set(strata)):
        quota = setting.training if setting.training > 1 else round(setting.training * len(members))
        is_training[:, members] = rng.random((split_count, len(members))).argsort(1) < quota
    names, one_hot = np.array([f"{index:03}" for index in range(count)]), np.stack([1 - labels, labels], -1)
    weights = (
        (is_training @ one_hot.sum(1)) ** -1.0 @ one_hot.reshape(-1, 2).T * is_training.repeat(rows, 1) / 2
    )
    for competitor in ("", setting.competitor):
        x = np.concatenate([features, np.full((count, rows, 1), 10)], -1).reshape(count * rows, -1)
        if competitor == "worse":
            x[:, 0] = 0
        weighted, penalty = x.T * weights[:, None], (0.03 if competitor == "near" else 1) * np.eye(x.shape[1])
        fit = np.linalg.solve(weighted @ x + penalty, weighted @ (2 * labels.reshape(-1, 1) - 1))[..., 0]
        if setting.competitor == "equal":  # each arm sees its own noisy measure of the best feature
            x[:, 0] += 0.7 * rng.normal(size=count).repeat(rows)
        fit[:, :-1] += setting.noise * fit[:, :-1].std(1, keepdims=True) * rng.normal(size=fit[:, :-1].shape)
        margins = (fit @ x.T).reshape(split_count, count, rows)
        is_positive = (margins if layout == "labels" else margins.mean(2, keepdims=True)) > 0
        predicted, sums = np.stack([~is_positive, is_positive], -1), np.zeros((split_count, count, 2, 6))
        sums[..., 0], sums[..., 1], sums[..., 2] = (
            (predicted * one_hot).mean(2),
            one_hot.mean(1),
            predicted.mean(2),
        )
        yield [
            [SubjectStatistics(("a", "b"), tuple(names[~mask]), values[~mask])]
            for mask, values in zip(is_training, sums, strict=True)
        ]


def measure_coverage(setting, cohort_count, split_count=SPLIT_COUNT):
    """Return the coverage, relative width and significance rate of differences, and score coverage."""
    rng, differences, scores = np.random.default_rng(SETTINGS.index(setting)), [], []
    for _ in range(cohort_count):
        control, arm = simulate_cohort(rng, setting, split_count)
        differences.append((estimate_difference(arm, control) or (0, 0, 0))[:3])
        scores.append(estimate_scores(control)["balanced_accuracy"][:3])

    def compute_coverage(values, lows, highs):
        return np.mean((lows <= values.mean()) & (values.mean() <= highs))

    values, lows, highs = np.transpose(differences)
    width = np.mean(highs - lows) / (3.92 * values.std())
    return (
        compute_coverage(values, lows, highs),
        width,
        np.mean(lows > 0),
        compute_coverage(*np.transpose(scores)),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=1000)
    parser.add_argument("--splits", type=int, default=SPLIT_COUNT)
    arguments = parser.parse_args()
    cohort_count, split_count = arguments.cohorts, arguments.splits
    print_header(
        *Setting._fields, "coverage", "width over the ideal", "said to be ahead", "coverage of a score"
    )
    results = run_jobs(
        lambda setting: measure_coverage(setting, cohort_count, split_count),
        SETTINGS,
        processes=get_worker_count(),
    )
    for setting, (coverage, width, significant_share, score_coverage) in zip(SETTINGS, results, strict=True):
        print_row(
            *setting, f"{coverage:.1%}", f"{width:.2f}", f"{significant_share:.1%}", f"{score_coverage:.1%}"
        )


if __name__ == "__main__":
    main()

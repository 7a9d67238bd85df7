"""An empirical lower bound on the epsilon of `recipe=private`, with and without its clipping.

python -m benchmarks.privacy_audit [--trials 100]

The mechanism runs on a cohort with and without one extreme subject. The attacker sees all its statistics,
which is more than a release shows. Reference: Jagielski, Ullman and Oprea (2020), "Auditing differentially
private machine learning: how private is private SGD?", NeurIPS.
"""

import argparse
from contextlib import ExitStack
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from scipy.special import rel_entr
from scipy.stats import binomtest

from benchmarks.timing import print_header, print_row
from synth.recipes.private import curator
from synth.recipes.private.features import FeatureBasis
from synth.recipes.private.mechanism import Contribution, Schema, compute_statistics

DELTA, SUBJECT_COUNT, LENGTH = 1e-5, 300, 32
SCHEMA = Schema(unit_codes=(0, 1), has_waveform=False, group_count=2, length=LENGTH)


class Audit(NamedTuple):
    """Lower bounds at 95% confidence."""

    epsilon: float
    rho: float  # the Kullback-Leibler divergence of the attacker's decision, which cannot exceed rho


def audit_mechanism(epsilon, trial_count, *, clip=True):
    """Run `trial_count` trials on each cohort, after a quarter as many that choose the threshold."""
    ordinary = np.random.default_rng(0).normal(size=(2, LENGTH))
    extreme = np.array([[1e12], [1e-6]]) * (np.sin(3 * np.arange(LENGTH)) + 1e4)
    basis = FeatureBasis(SCHEMA.unit_codes, LENGTH, SCHEMA.has_waveform)
    features = {id(values): basis.compute_features(values) for values in (ordinary, extreme)}
    # The planted subject is alone in its class, so nothing but the noise hides it.
    cohort = [Contribution(subject, 0, ordinary) for subject in range(SUBJECT_COUNT)]
    neighbour = [*cohort, Contribution(SUBJECT_COUNT, 1, extreme)]

    def compute_score(recordings):
        statistics = compute_statistics(
            recordings, SCHEMA, curator.Curator(curator.compute_rho(epsilon, DELTA))
        )
        stds = statistics.group_sum_stds[basis.block_indices]
        direction = (features[id(extreme)] - statistics.centre) / stds
        return direction @ (statistics.group_sums[1] / stds) / np.linalg.norm(direction)

    with ExitStack() as stack:
        stack.enter_context(
            patch.object(FeatureBasis, "compute_features", lambda _, values: features[id(values)])
        )
        if not clip:
            stack.enter_context(patch.object(curator, "clip_rows", lambda rows: rows))
        scores = np.array(
            [[compute_score(cohort), compute_score(neighbour)] for _ in range(5 * trial_count // 4)]
        )
    tuning, test = scores[trial_count:], scores[:trial_count]
    threshold = np.clip(np.median(tuning[:, 1]) / 2, 0, 5)  # without the subject, a score is N(0, 1)
    false_positives, true_positives = (test > threshold).sum(0).tolist()
    high_fpr = binomtest(false_positives, trial_count).proportion_ci().high  # Clopper-Pearson
    low_tpr = binomtest(true_positives, trial_count).proportion_ci().low
    if low_tpr <= high_fpr + DELTA:
        return Audit(0.0, 0.0)
    ratio = max((low_tpr - DELTA) / high_fpr, (1 - high_fpr - DELTA) / (1 - low_tpr))
    return Audit(np.log(ratio), rel_entr([low_tpr, 1 - low_tpr], [high_fpr, 1 - high_fpr]).sum())


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--trials", type=int, default=100)
    trial_count = parser.parse_args().trials
    print_header("stated epsilon, rho", "found", "found without clipping")
    for epsilon in (1, 4, 8):
        audits = (audit_mechanism(epsilon, trial_count, clip=clip) for clip in (True, False))
        stated = f"{epsilon}, {curator.compute_rho(epsilon, DELTA):.2f}"
        print_row(stated, *("{:.2f}, {:.2f}".format(*audit) for audit in audits))


if __name__ == "__main__":
    main()

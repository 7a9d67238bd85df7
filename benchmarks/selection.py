"""The bias of the winner's score in a sweep of 20 equally good settings, and how often it is called better.

python -m benchmarks.selection [--sweeps 300]

Each setting fits a line to its own noisy measurement of each subject's target. All settings are equal by
symmetry, so their mean score in a sweep is unbiased, and the bias is the mean excess over it.
"""

import argparse
from typing import NamedTuple

import numpy as np

from benchmarks.timing import print_header, print_row
from train.evaluation.objective import create_objective
from train.evaluation.predictions import OVERALL, Item, Predictions
from train.studies.arms import group_into_arms
from train.studies.ranking import rank_arms
from train.studies.results import Result

SETTING_COUNT = 20


class Scenario(NamedTuple):
    target: str  # "class" or "number"
    subjects: int  # half of them are held out
    splits: int
    shared_noise: float  # the fraction of the noise variance that all settings share


SCENARIOS = [
    Scenario("class", 20, 1, 0.0),
    Scenario("class", 50, 1, 0.7),
    Scenario("class", 20, 5, 0.7),
    Scenario("class", 50, 5, 0.0),
    Scenario("number", 50, 1, 0.7),
    Scenario("number", 50, 5, 0.0),
]


def simulate_sweep(rng, scenario, noise_scales=(1.0,) * SETTING_COUNT):
    """Return the results of one setting per entry of `noise_scales`, on every split."""
    count, classes = scenario.subjects, ("a", "b") if scenario.target == "class" else ()
    targets = np.resize([-1.0, 1.0], count) if classes else rng.normal(size=count)
    noise = np.sqrt(scenario.shared_noise) * rng.normal(size=count)
    noise = noise + np.sqrt(1 - scenario.shared_noise) * rng.normal(size=(len(noise_scales), count))
    measurements, objective = targets + np.array(noise_scales)[:, None] * noise, create_objective(classes)
    items = [
        Item(f"s{index}", "", f"s{index}", classes[index % 2])
        if classes
        else Item(f"s{index}", "", f"s{index}", "", target=target)
        for index, target in enumerate(targets)
    ]
    results = []
    for seed in range(scenario.splits):
        order = rng.permutation(count)
        training, test = (np.sort(order[np.argsort(order % 2, kind="stable")][start::2]) for start in (0, 1))
        for index, values in enumerate(measurements):
            slope = np.cov(values[training], targets[training])[0, 1] / values[training].var(ddof=1)
            predicted = targets[training].mean() + slope * (values[test] - values[training].mean())
            outputs = np.eye(2)[(predicted > 0).astype(int)] if classes else predicted[:, None]
            votes = Predictions(
                classes, tuple(items[row] for row in test), objective.complete_outputs(outputs, {})
            )
            settings = {"seed": seed, "recipe": {"name": "jitter", "sigma": index}, "fresh": False}
            statistics = {OVERALL: objective.summarise_subjects(votes)}
            results.append(
                Result(
                    f"{index}-{seed}", settings, votes, statistics, {}, str(seed), frozenset(), len(training)
                )
            )
    return results


def measure_sweep(rng, scenario):
    """Return the excess of the uncorrected and the corrected score, and whether any is called worse."""
    [ranking] = rank_arms(arms := group_into_arms(simulate_sweep(rng, scenario)))
    mean = np.mean([arm.primary.value for arm in arms])
    has_claim = any(contrast.verdict.startswith("worse") for contrast in ranking.contrasts)
    return ranking.best.primary.value - mean, ranking.corrected_score[0] - mean, has_claim


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweeps", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    print_header(
        *Scenario._fields, "bias, uncorrected", "bias, corrected", "its standard error", "called better"
    )
    for index, scenario in enumerate(SCENARIOS):
        rng = np.random.default_rng([arguments.seed, index])
        naive, corrected, claims = 100 * np.transpose(
            [measure_sweep(rng, scenario) for _ in range(arguments.sweeps)]
        )
        error = corrected.std(ddof=1) / np.sqrt(len(corrected))
        print_row(
            *scenario,
            f"{naive.mean():+.1f}",
            f"{corrected.mean():+.1f}",
            f"{error:.1f}",
            f"{claims.mean():.1f}%",
        )


if __name__ == "__main__":
    main()

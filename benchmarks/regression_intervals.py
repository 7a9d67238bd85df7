"""The coverage of the intervals of a numeric target, on simulated subjects whose true scores are known.

    python -m benchmarks.regression_intervals --cohorts 400

A ridge regression reads ten noisy features. Each subject has three recordings of two windows.
"""

import argparse
from collections import defaultdict
from itertools import product

import numpy as np

from synth.core.arrays import Array
from train.evaluation.conformal import fit_radius_components
from train.evaluation.objective import MEAN_KEY, RADIUS_KEY, create_objective
from train.evaluation.predictions import Item, Predictions
from train.evaluation.regression import describe_skill

FEATURE_COUNT, RECORDING_COUNT, WINDOW_COUNT = 10, 3, 2
FOLD_COUNT, SPLIT_COUNT, POPULATION_SIZE = 5, 10, 20_000
OBJECTIVE = create_objective(())

type Subjects = tuple[Array, Array]  # (subject, recording, window, feature) features, and (subject,) targets


def draw_subjects(count: int, signal: float, tail: float, rng: np.random.Generator) -> Subjects:
    """`signal` is the target's correlation with its predictor, and `tail` the noise's degrees of freedom."""
    shapes = (count, 1, 1), (count, RECORDING_COUNT, 1), (count, RECORDING_COUNT, WINDOW_COUNT)
    latent, *noises = (rng.normal(size=(*shape, FEATURE_COUNT)) for shape in shapes)
    noise = rng.standard_t(tail, count) * np.sqrt(1 - 2 / tail)
    targets = signal * latent.sum((1, 2, 3)) / np.sqrt(FEATURE_COUNT) + np.sqrt(1 - signal**2) * noise
    return latent + 0.5 * sum(noises), targets


def predict_subjects(training: Subjects, features: Array, penalty: float = 20) -> Array:
    rows, targets = training[0].reshape(-1, FEATURE_COUNT), training[1].repeat(RECORDING_COUNT * WINDOW_COUNT)
    centred = rows - rows.mean(0)
    slopes = np.linalg.solve(centred.T @ centred + penalty * np.eye(FEATURE_COUNT), centred.T @ targets)
    return (features - rows.mean(0)) @ slopes + targets.mean()


def build_windows(predicted: Array, targets: Array) -> Predictions:
    items = (
        Item(
            f"{subject}.{recording}.{window}",
            f"{subject}.{recording}",
            str(subject),
            "",
            target=targets[subject],
        )
        for subject, recording, window in np.ndindex(predicted.shape)
    )
    return Predictions((), tuple(items), predicted.reshape(-1, 1))


def measure_run(training: Subjects, held_out: Subjects, population: Subjects) -> dict[str, float]:
    """Return whether each interval of one run holds."""
    (features, targets), out_of_fold = training, np.empty(training[0].shape[:-1])
    for fold in range(FOLD_COUNT):
        mask = np.arange(len(targets)) % FOLD_COUNT == fold
        out_of_fold[mask] = predict_subjects((features[~mask], targets[~mask]), features[mask])
    [components] = fit_radius_components([build_windows(out_of_fold, targets)])
    windows = build_windows(predict_subjects(training, held_out[0]), held_out[1])
    outputs = OBJECTIVE.complete_outputs(
        windows.outputs, {MEAN_KEY: targets.mean(keepdims=True), RADIUS_KEY: components}
    )
    metrics = OBJECTIVE.evaluate(Predictions((), windows.items, outputs))
    outcomes = {level: metrics[f"by_{level}"]["coverage"] for level in ("window", "recording", "subject")}
    for name, value in score_population(training, population).items():
        outcomes[f"run {name}"] = metrics["intervals"][name][0] <= value <= metrics["intervals"][name][1]
    return outcomes | {"claims": describe_skill(metrics["intervals"]).startswith("It is better")}


def score_population(training: Subjects, population: Subjects, penalty: float = 20) -> dict[str, float]:
    errors = predict_subjects(training, population[0], penalty) - population[1]
    return {"r2": 1 - np.mean(errors**2) / population[1].var(), "mae": np.abs(errors).mean()}


def measure_study(cohort: Subjects, truth: dict[str, float], rng: np.random.Generator) -> dict[str, float]:
    """Return whether each interval of a study holds. Its two arms differ in the ridge's penalty."""
    (features, targets), arms = cohort, ([], [])
    for _ in range(SPLIT_COUNT):
        train, test = np.split(rng.permutation(len(targets)), 2)
        items = tuple(Item(str(row), "", str(row), "", target=targets[row]) for row in test)
        for splits, penalty in zip(arms, (20, 200), strict=True):
            predicted = predict_subjects(
                (features[train], targets[train]), features[test].mean((1, 2)), penalty
            )
            splits.append([OBJECTIVE.summarise_subjects(Predictions((), items, predicted[:, None]))])
    estimates = OBJECTIVE.estimate_scores(arms[0]) | {"difference": OBJECTIVE.estimate_difference(*arms)}
    return {
        f"study {name}": estimates[name].low <= value <= estimates[name].high for name, value in truth.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for index, (size, (signal, tail)) in enumerate(product((20, 50, 160), [(0, 100), (0.8, 100), (0.8, 5)])):
        rng, outcomes = np.random.default_rng([arguments.seed, index]), defaultdict(list)
        features, targets = draw_subjects(POPULATION_SIZE, signal, tail, rng)
        population = features.mean((1, 2)), targets
        halves = [
            [draw_subjects(size // 2, signal, tail, rng) for _ in range(2)] for _ in range(arguments.cohorts)
        ]
        first, second = (
            [score_population(half, population, penalty) for half, _ in halves] for penalty in (20, 200)
        )
        truth = {name: np.mean([scores[name] for scores in first]) for name in ("r2", "mae")}
        truth["difference"] = truth["r2"] - np.mean([scores["r2"] for scores in second])
        for training, held_out in halves:
            cohort = tuple(map(np.concatenate, zip(training, held_out, strict=True)))
            for name, value in (
                measure_run(training, held_out, population) | measure_study(cohort, truth, rng)
            ).items():
                outcomes[name].append(value)
        cells = (f"{name} {np.mean(values):.1%}" for name, values in outcomes.items())
        print(f"subjects {size}, signal {signal}, tail {tail}:", ", ".join(cells), flush=True)


if __name__ == "__main__":
    main()

"""The default model's probabilities and abstentions, on random labels and on the tasks of the suite.

python -m benchmarks.calibration --public DIRECTORY [--seeds development|final] [--tables ...]
"""

from dataclasses import replace

import numpy as np

import synth
import train
from benchmarks.arguments import add_seed_arguments, create_parser, list_seeds
from benchmarks.suite import TASKS, load_task_cohort
from benchmarks.timing import print_header, print_row
from train.inference import predict_cohort
from train.outliers import compute_extent, explain_outliers

NEW_SUBJECT_COUNT = 300
SCORES = {"balanced_accuracy": "balanced accuracy", "brier": "Brier score", "ece": "calibration error"}
CORRUPTIONS = {
    "genuine": lambda x, rng: x,
    "times 9.81": lambda x, rng: 9.81 * x,
    "white noise": lambda x, rng: rng.normal(x.mean(1, keepdims=True), x.std(1, keepdims=True), x.shape),
    "cut to a tenth": lambda x, rng: x[:, : x.shape[1] // 10],
}


def predict_both_ways(split, seed, **options):
    """Fit once, and return the held-out predictions of the network alone and of the calibrated model."""
    run = train.fit(split, seed=seed, **options)
    fits = [
        replace(
            fit, arrays={key: array for key, array in fit.arrays.items() if not key.startswith("readout.")}
        )
        for fit in run.model.fits
    ]
    return run.model.objective, (
        predict_cohort(run.model.model, fits, split.held_out, device="cpu"),
        run.held_out,
    )


def print_random_labels(arguments, seeds):
    print("\nNew subjects with a probability over 0.9 in %, after training on noise with random labels.")
    print_header("training subjects", "network alone", "calibrated", "calibrated, worst split")
    for count in (4, 12, 30):
        shares = []
        for seed in seeds:
            X = np.random.default_rng(seed).standard_normal((2 * count + NEW_SUBJECT_COUNT, 3, 192))
            cohort = synth.Cohort.from_arrays(X, np.arange(len(X)) % 2, subjects=np.arange(len(X)), rate=50)
            _, both = predict_both_ways(
                synth.split(cohort, "count", subjects=count, seed=seed), seed, recipe="default"
            )
            shares.append([100 * np.mean(predictions.outputs.max(1) > 0.9) for predictions in both])
        print_row(2 * count, *map("{:.1f}".format, [*np.mean(shares, 0), np.max(shares, 0)[1]]))


def iter_splits(arguments, task, seeds):
    cohort = load_task_cohort(task, arguments.public)
    return ((seed, synth.split(cohort, "count", subjects=TASKS[task].subjects, seed=seed)) for seed in seeds)


def print_task_table(arguments, seeds, measure_split, format_cells):
    """Print each task's mean of `measure_split` over its splits, and the mean over the tasks."""
    rows = []
    for task in arguments.tasks:
        rows.append(
            np.mean([measure_split(split, seed) for seed, split in iter_splits(arguments, task, seeds)], 0)
        )
        print_row(task, *format_cells(rows[-1]))
    print_row("mean", *format_cells(np.mean(rows, 0)))


def print_scores(arguments, seeds):
    def measure_split(split, seed):
        objective, both = predict_both_ways(split, seed, recipe="default")
        metrics = list(map(objective.evaluate, both))
        return [[level[name] for level in metrics] for name in SCORES]

    print("\nScores by subject: the network alone → calibrated.")
    print_header("task", *SCORES.values())
    print_task_table(
        arguments, seeds, measure_split, lambda row: ["{:.3f} → {:.3f}".format(*pair) for pair in row]
    )


def print_abstentions(arguments, seeds):
    def measure_split(split, seed):
        extent, rng, shares = compute_extent(split.training.recordings), np.random.default_rng(seed), []
        for corrupt_values in CORRUPTIONS.values():
            recordings = [
                replace(recording, values=corrupt_values(recording.values, rng).astype(np.float32))
                for recording in split.held_out.recordings
            ]
            causes = explain_outliers(recordings, extent, split.cohort.traits.channels)
            shares.append(100 * np.mean(list(map(bool, causes))))
        return shares

    print("\nHeld-out windows that are not judged, in %.")
    print_header("task", *CORRUPTIONS)
    print_task_table(arguments, seeds, measure_split, lambda row: map("{:.1f}".format, row))


TABLES = {"random": print_random_labels, "scores": print_scores, "abstention": print_abstentions}


def main():
    parser = create_parser(__doc__)
    add_seed_arguments(parser)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    arguments = parser.parse_args()
    for name in arguments.tables:
        TABLES[name](arguments, list_seeds(arguments))


if __name__ == "__main__":
    main()

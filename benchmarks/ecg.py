"""The ECG article's three steps, with and without separate patients, beside its figures.

    python -m benchmarks.ecg DATA [--seeds N]

DATA holds the directories mitdb and cinc2017. This trains real models, so it takes minutes; runs are cached.
"""

from argparse import ArgumentParser
from pathlib import Path

import numpy as np

from benchmarks.jobs import compute_job_metrics
from benchmarks.timing import print_header, print_row
from synth.core import progress

STEPS = {"ecg_10s": "10 s", "ecg_5s": "5 s", "ecg_transfer": "5 s, transfer"}
# The article's ranking-based average precision at each step.
ARTICLE = {"separate": (0.804, 0.826, 0.885), "shared": (0.968, 0.975, 0.984)}
SCORES = ("ranking_average_precision", "accuracy", "balanced_accuracy")


def format_mean_and_deviation(values):
    return f"{np.mean(values):.3f}" + (f" ± {np.std(values, ddof=1):.3f}" if len(values) > 1 else "")


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=3, help="how many splits of the patients")
    arguments = parser.parse_args()
    splits = {
        "separate": [[f"seed={seed}"] for seed in range(arguments.seeds)],
        "shared": [["split=within_subject"]],
    }
    print_header("patients", "step", "article's precision", "precision", "accuracy", "balanced accuracy")
    runs = {}
    for patients, variants in splits.items():
        for (experiment, step), published in zip(STEPS.items(), ARTICLE[patients], strict=True):
            common = f"experiment={experiment}", f"cohort.root={arguments.data / 'mitdb'}"
            results = runs[patients, experiment] = [
                compute_job_metrics(*common, *variant)["by_window"] for variant in variants
            ]
            print_row(
                patients,
                step,
                published,
                *(format_mean_and_deviation([result[key] for result in results]) for key in SCORES),
            )

    print_header("rhythm (separate patients, transfer)", "precision", "recall", "F1")
    by_class = [result["per_class"] for result in runs["separate", "ecg_transfer"]]
    for label in by_class[0]:
        print_row(
            label,
            *(
                format_mean_and_deviation([class_scores[label][key] for class_scores in by_class])
                for key in ("precision", "recall", "f1")
            ),
        )


if __name__ == "__main__":
    with progress.enable_progress():
        main()

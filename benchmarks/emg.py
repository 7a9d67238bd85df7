"""Held-out accuracy on the EMG gestures and the five UCI tables, beside the EMG paper's figures.

    python -m benchmarks.emg DATA [within across subjects tables thousandfold]

DATA holds the directories uci_emg_gestures and uci_tabular. Runs are cached, so a second call only prints.
"""

from argparse import ArgumentParser
from functools import partial
from pathlib import Path
from statistics import mean

from benchmarks.jobs import compute_job_metrics
from benchmarks.timing import print_header, print_row
from synth.pipeline.job import cohort_of, configure_job

VIRTUAL = "experiment=emg_virtual"
METHODS = {
    "classic features, LDA": ["experiment=emg_baseline"],
    "autoencoder, real rows only": [VIRTUAL, "recipe=none"],
    "autoencoder, 100-fold copies": [VIRTUAL, "recipe=duplicate"],
    "autoencoder, 100-fold virtual samples": [VIRTUAL],
}
THOUSANDFOLD = {"autoencoder, 1,000-fold virtual samples": [VIRTUAL, "recipe.per_class=1000x"]}
PAPER = {"iris": 98.5, "breast_tissue": 91.7, "sonar": 74.4, "seeds": 83.6, "liver": 85.1}


def get_accuracy_percent(scores):
    return 100 * scores["accuracy"]


def format_root_override(data_directory):
    return f"cohort.root={data_directory / 'uci_emg_gestures'}"


def report_gestures(title, methods, split, data_directory):
    print_header(title, "windows", "votes by repetition")
    for name, overrides in methods.items():
        scores = compute_job_metrics(*overrides, *split, format_root_override(data_directory))
        print_row(
            name,
            f"{get_accuracy_percent(scores['by_window']):.1f}",
            f"{get_accuracy_percent(scores['by_recording']):.1f}",
        )


def report_subject_models(data_directory):
    """Follow the paper's protocol: fit one model per subject, and average their accuracies."""
    subjects = cohort_of(configure_job([VIRTUAL, format_root_override(data_directory)])).subjects
    exclusions = [
        f"cohort.exclude={[other for other in subjects if other != subject]}" for subject in subjects
    ]
    print_header("a model for each subject", "windows", "worst to best subject", "votes by repetition")
    for name, overrides in METHODS.items():
        runs = [
            compute_job_metrics(*overrides, exclusion, format_root_override(data_directory))
            for exclusion in exclusions
        ]
        windows, votes = (
            [get_accuracy_percent(run["by_window"]) for run in runs],
            [get_accuracy_percent(run["by_recording"]) for run in runs],
        )
        print_row(
            name, f"{mean(windows):.1f}", f"{min(windows):.1f} to {max(windows):.1f}", f"{mean(votes):.1f}"
        )


def report_tables(data_directory):
    print_header(
        "table", "rows", "largest class", "real only", "copies", "virtual", "paper", "virtual − paper"
    )
    for name, paper in PAPER.items():
        job = "experiment=table_virtual", f"cohort={name}", f"cohort.root={data_directory / 'uci_tabular'}"
        runs = [
            compute_job_metrics(*job, f"recipe={recipe}")["by_window"]
            for recipe in ("none", "duplicate", "gaussian")
        ]
        count = runs[0]["count"]
        largest = 100 * max(class_scores["support"] for class_scores in runs[0]["per_class"].values()) / count
        cells = (f"{score:.1f}" for score in (largest, *map(get_accuracy_percent, runs), paper))
        print_row(name, count, *cells, f"{get_accuracy_percent(runs[-1]) - paper:+.1f}")


REPORTS = {
    "within": partial(report_gestures, "within subjects", METHODS, []),
    "across": partial(
        report_gestures, "across subjects", METHODS, ["split=folds", "split.k=3", "split.fold=all"]
    ),
    "subjects": report_subject_models,
    "tables": report_tables,
    "thousandfold": partial(report_gestures, "within subjects", THOUSANDFOLD, []),
}

if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(REPORTS)}; all by default")
    arguments = parser.parse_args()
    for part in arguments.parts or REPORTS:
        REPORTS[part](arguments.data)

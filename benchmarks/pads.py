"""Parkinson's on all of `pads_tasks`, in five folds of subjects.

python -m benchmarks.pads PATH/pads_tasks [healthy] ["other diagnoses"]
"""

import sys
from dataclasses import replace

import synth
import train
from benchmarks.timing import print_header, print_row

PATIENTS, HEALTHY = "Parkinson's", "Healthy"


def main(root, *comparisons):
    full_cohort = synth.load_cohort("pads_tasks", root=root)
    print_header("Parkinson's against", "subjects", "balanced accuracy")
    for name, is_included in {
        "healthy": lambda label: label in (PATIENTS, HEALTHY),
        "other diagnoses": lambda label: label != HEALTHY,
    }.items():
        if comparisons and name not in comparisons:
            continue
        cohort = full_cohort.select_recordings(
            index for index, recording in enumerate(full_cohort.recordings) if is_included(recording.label)
        )
        recordings = (
            recording if recording.label == PATIENTS else replace(recording, label=name)
            for recording in cohort.recordings
        )
        folds = synth.split(
            replace(cohort, recordings=tuple(recordings)), "folds", k=5, fold="all", seed=5000
        )
        scores = train.fit(folds, recipe="default").metrics["by_subject"]
        low, high = scores["intervals"]["balanced_accuracy"]
        print_row(
            name,
            scores["count"],
            f"{100 * scores['balanced_accuracy']:.1f} ({100 * low:.1f} to {100 * high:.1f})",
        )


if __name__ == "__main__":
    main(*sys.argv[1:])

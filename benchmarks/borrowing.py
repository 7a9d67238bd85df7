"""The accuracy gain from borrowed signatures, beside raw recordings and lenders with a domain shift.

python -m benchmarks.borrowing --public DIRECTORY [--seeds development|final] [--splits 5]

A split of the suite with twice the subjects is halved into a borrower and a lender. Results are cached
in --out, so an interrupted run resumes.
"""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import synth
import train
from benchmarks.arguments import add_seed_arguments, create_parser, list_seeds
from benchmarks.suite import (
    TASKS,
    average_estimates,
    compute_subject_statistics,
    format_estimate,
    load_task_cohort,
)
from benchmarks.timing import print_header, print_row
from synth.core.progress import enable_progress, track_progress
from synth.core.threads import get_worker_count
from synth.pipeline.runner import raise_for_failures, run_jobs
from train.evaluation.intervals import Estimate, estimate_difference

NO_BORROWING, RAW = "alone", "raw recordings"
PACK_OPTIONS = {"signatures": {"signatures": True}, "coarse": {"coarse": True, "least": 3}, "store": {}}
SHIFTED_LENDERS = ("twice the gain", "only patients", "only patients, twice the gain")
SUITE = [name for name, task in TASKS.items() if task.can_double]
SITES = ("Ga", "Ju", "Si")  # of gaitpdb


class Fit(NamedTuple):
    task: str  # of the suite, or a site, which borrows from the other two
    arm: str
    seed: int

    def get_result_path(self, output_path):
        return output_path / self.arm.replace(" ", "-") / f"{self.task}-{self.seed}.npy"

    def split_teams(self, data_directory):
        """Return the borrower's split, and each lender's cohort."""
        if self.task in SITES:
            cohort = load_task_cohort("gait", data_directory)
            sites = {
                site: cohort.select_recordings(
                    index
                    for index, recording in enumerate(cohort.recordings)
                    if recording.get_group("site") == site
                )
                for site in SITES
            }
            return synth.split(sites.pop(self.task), "count", subjects=8, seed=self.seed), list(
                sites.values()
            )
        cohort, subjects = load_task_cohort(self.task, data_directory), 2 * TASKS[self.task].subjects
        both, half = (
            synth.split(cohort, "count", subjects=subjects, seed=self.seed, used=used) for used in (1, 0.5)
        )
        if self.arm == RAW:
            return both, []
        return half, [cohort.select_recordings(sorted(set(both.indices.train) - set(half.indices.train)))]


def pack_lender(lender, arm, output_path):
    if "patients" in arm:
        lender = lender.select_recordings(
            index
            for index, recording in enumerate(lender.recordings)
            if recording.label == lender.traits.positive
        )
    if "gain" in arm:
        lender = replace(
            lender,
            recordings=tuple(
                replace(recording, values=2 * recording.values) for recording in lender.recordings
            ),
        )
    store = synth.decompose_cohort(lender)
    return synth.pack(
        store,
        output_path,
        key=output_path.with_name("key"),
        **PACK_OPTIONS.get(arm, PACK_OPTIONS["signatures"]),
    )


def run_fit(arguments, fit):
    split, lenders = fit.split_teams(arguments.public)
    with tempfile.TemporaryDirectory() as directory:
        packs = [
            pack_lender(lender, fit.arm, Path(directory, f"{index}.zip"))
            for index, lender in enumerate(lenders)
            if fit.arm != NO_BORROWING
        ]
        table = train.fit(split, recipe="default", borrow=packs or None, seed=fit.seed).predictions
    fit.get_result_path(arguments.out).parent.mkdir(parents=True, exist_ok=True)
    np.save(
        fit.get_result_path(arguments.out), table[[f"p_{label}" for label in split.cohort.labels]].to_numpy()
    )


def print_gains(arguments, tasks, arms, seeds):
    def load_statistics(task, arm):
        fits = (Fit(task, arm, seed) for seed in seeds)
        return [
            [
                compute_subject_statistics(
                    fit.split_teams(arguments.public)[0], np.load(fit.get_result_path(arguments.out))
                )
            ]
            for fit in fits
        ]

    print_header("gain over not borrowing", *arms)
    gains = {}
    for task in tasks:
        baseline = load_statistics(task, NO_BORROWING)
        gains[task] = [
            estimate_difference(load_statistics(task, arm), baseline) or Estimate.from_student_t(0, 0, 1)
            for arm in arms
        ]
        print_row(task, *(format_estimate(gain, "+") for gain in gains[task]))
    print_row(
        "mean",
        *(format_estimate(average_estimates(column), "+") for column in zip(*gains.values(), strict=True)),
    )


def main():
    parser = create_parser(__doc__)
    add_seed_arguments(parser)
    parser.add_argument("--out", type=Path, default=Path("outputs/borrowing"))
    arguments = parser.parse_args()
    seeds = list_seeds(arguments)
    tables = [(SUITE, [RAW, *PACK_OPTIONS]), (SITES, ["signatures", *SHIFTED_LENDERS])]
    fits = [
        Fit(task, arm, seed)
        for seed in seeds
        for tasks, arms in tables
        for task in tasks
        for arm in (NO_BORROWING, *arms)
    ]
    fits = [fit for fit in fits if not fit.get_result_path(arguments.out).exists()]
    with enable_progress():
        running = run_jobs(partial(run_fit, arguments), fits, processes=get_worker_count())
        raise_for_failures(list(track_progress(running, "Fitting", len(fits))), list(map(str, fits)))
    for tasks, arms in tables:
        print_gains(arguments, tasks, arms, seeds)


if __name__ == "__main__":
    from benchmarks import borrowing  # worker processes unpickle its functions by module name

    borrowing.main()

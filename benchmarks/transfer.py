"""What another lab's store is worth, on four pairs of real labs in both directions.

python -m benchmarks.transfer --public DIRECTORY [--seeds development|final] [--splits 5] [--model NAME]

Choose settings on the development seeds, and keep the final ones for a report. Predictions are cached in
--out, so an interrupted run resumes. Delete that directory after changing what an arm runs.
"""

import tempfile
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import synth
import train
from benchmarks import transfer_adaptation
from benchmarks.arguments import add_seed_arguments, create_parser, list_seeds
from benchmarks.labs import DIRECTIONS, LABS, PAIRS, Direction, load_lab, thin_cohort
from benchmarks.peers import MODELS, predict_with_peer
from benchmarks.suite import average_estimates, compute_subject_statistics, format_estimate
from benchmarks.timing import print_header, print_row
from synth.artifacts.storage.atomic import replace_file
from synth.core.progress import enable_progress, track_progress
from synth.core.threads import get_worker_count
from synth.pipeline.runner import raise_for_failures, run_jobs
from train.evaluation.intervals import Estimate, estimate_difference, estimate_scores

ALONE, TWICE, STORE, SIGNATURES = "alone", "twice the subjects", "store", "signatures"
SHUFFLED, ONE_CLASS = "shuffled labels", "one class"
ARMS = (ALONE, TWICE, STORE, SIGNATURES, SHUFFLED, ONE_CLASS)
MAX_TEST_WINDOWS, MAX_LENT_WINDOWS = 4, 4  # of one subject and class


class Trial(NamedTuple):
    direction: Direction
    seed: int

    def get_result_path(self, arguments, arm):
        name = f"{self.direction.own}-{self.seed}.npy"
        return arguments.out / arguments.model / arm.replace(" ", "-") / name


@cache
def split_lab(trial, is_doubled, data_directory):
    """Both sizes of the training side have the same test subjects, and the smaller is part of the larger."""
    cohort, subjects = load_lab(trial.direction.own, data_directory), LABS[trial.direction.own].subjects
    split = synth.split(
        cohort, "count", subjects=2 * subjects, seed=trial.seed, used=1 if is_doubled else 0.5
    )
    training, test = list(split.training.subjects), list(split.held_out.subjects)
    return synth.split(
        thin_cohort(cohort, MAX_TEST_WINDOWS, keep=training), "listed", train=training, test=test
    )


@cache
def load_lender(name, data_directory):
    return thin_cohort(load_lab(name, data_directory), MAX_LENT_WINDOWS)


def prepare_lender(trial, arm, data_directory, pack_directory):
    """Return the `borrow` of `arm`. The windows of one subject and class get the same shuffled label."""
    lender = load_lender(trial.direction.other, data_directory)
    if arm == SIGNATURES:
        store = synth.decompose_cohort(lender)
        return synth.pack(store, pack_directory / "lent.zip", key=pack_directory / "key", signatures=True)
    if arm == ONE_CLASS:
        return lender.select_recordings(
            np.flatnonzero(lender.strata == lender.labels[trial.seed % len(lender.labels)])
        )
    if arm == SHUFFLED:
        groups = sorted({(recording.subject, recording.label) for recording in lender.recordings})
        shuffled = np.random.default_rng(trial.seed).permutation([label for _, label in groups]).tolist()
        labels = dict(zip(groups, shuffled, strict=True))
        recordings = (replace(item, label=labels[item.subject, item.label]) for item in lender.recordings)
        return replace(lender, recordings=tuple(recordings))
    return lender if arm == STORE else None


def predict_held_out(arguments, split, dataset, seed):
    if arguments.model not in MODELS:
        table = train.fit(split, dataset, model=arguments.model, seed=seed).predictions
        return table[[f"p_{label}" for label in split.cohort.labels]].to_numpy()
    (values, labels, _), (test, *_) = split.training.to_arrays(), split.held_out.to_arrays()
    values, labels = (
        np.r_[values, dataset["signal"].values],
        np.r_[labels, dataset["label"].values.astype(str)],
    )
    return predict_with_peer(arguments.model, values, labels, test, seed=seed, python=arguments.peers)


def run_trial(arguments, trial):
    """Fit every arm. A lender with weight 0 leaves the samples unchanged, so that fit is not repeated."""
    baseline = None
    for arm in ARMS:
        split, path = split_lab(trial, arm == TWICE, arguments.public), trial.get_result_path(arguments, arm)
        if path.exists():
            continue
        with tempfile.TemporaryDirectory() as directory:
            borrow = prepare_lender(trial, arm, arguments.public, Path(directory))
            dataset = synth.make(split, borrow=borrow, seed=trial.seed)
        if baseline is not None and np.array_equal(dataset["signal"], baseline["signal"]):
            probabilities = np.load(trial.get_result_path(arguments, ALONE))
        else:
            probabilities = predict_held_out(arguments, split, dataset, trial.seed)
        baseline = dataset if arm == ALONE else baseline
        path.parent.mkdir(parents=True, exist_ok=True)
        with replace_file(path) as temporary_path, temporary_path.open("wb") as file:
            np.save(file, probabilities)


def print_gains(arguments, directions, seeds):
    def load_statistics(direction, arm):
        for trial in (Trial(direction, seed) for seed in seeds):
            probabilities = np.load(trial.get_result_path(arguments, arm))
            yield [compute_subject_statistics(split_lab(trial, False, arguments.public), probabilities)]

    def print_estimates(title, estimates):
        print_row(
            title, format_estimate(estimates[0]), *(format_estimate(gain, "+") for gain in estimates[1:])
        )

    print(f"\nBalanced accuracy alone, and gains over it, in %; {len(seeds)} splits from seed {seeds[0]}.")
    print_header("own lab, lender", *ARMS)
    rows = []
    for direction in directions:
        baseline, *others = (list(load_statistics(direction, arm)) for arm in ARMS)
        gains = (estimate_difference(other, baseline) or Estimate.from_student_t(0, 0, 1) for other in others)
        rows.append([estimate_scores(baseline)["balanced_accuracy"], *gains])
        print_estimates(f"{direction.own}, {direction.other}", rows[-1])
    print_estimates("mean", list(map(average_estimates, zip(*rows, strict=True))))


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--peers", help="the Python of an environment with aeon and skada")
    parser.add_argument(
        "--model", default="default", help=f"a model of imfsynth, or one of {', '.join(MODELS)}"
    )
    add_seed_arguments(parser)
    parser.add_argument("--pairs", nargs="+", choices=PAIRS, default=list(PAIRS))
    parser.add_argument("--out", type=Path, default=Path("outputs/transfer"))
    parser.add_argument("--tables", choices=["borrowing", "adaptation"], default="borrowing")
    arguments = parser.parse_args()
    if arguments.tables == "adaptation":
        if arguments.model != "default":
            parser.error("--tables adaptation uses the default model. Drop --model.")
        transfer_adaptation.main(arguments)
        return
    seeds = list_seeds(arguments)
    directions = [direction for direction in DIRECTIONS if direction.pair in arguments.pairs]
    trials = [Trial(direction, seed) for seed in seeds for direction in directions]
    with enable_progress():
        running = run_jobs(partial(run_trial, arguments), trials, processes=get_worker_count())
        raise_for_failures(list(track_progress(running, "Fitting", len(trials))), list(map(str, trials)))
    print_gains(arguments, directions, seeds)


if __name__ == "__main__":
    from benchmarks import transfer  # worker processes unpickle its functions by module name

    transfer.main()

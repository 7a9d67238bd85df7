"""A model in another lab: `device_shift` and `adapt`, beside CORAL and Euclidean alignment.

python -m benchmarks.transfer --tables adaptation --public DIRECTORY --peers PYTHON [--seeds final]

The default model trains on subjects of one lab. Half of the other lab's subjects, without labels, serve for
adaptation, and the rest are tested, with abstention off. Both peers also get `device_shift`, and unlike
`adapt` they need the first lab's recordings. Predictions are cached in --out, as in `benchmarks.transfer`.
"""

from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

import synth
import train
from benchmarks.arguments import list_seeds
from benchmarks.labs import DIRECTIONS, Direction, load_lab, thin_cohort
from benchmarks.peers import call_peer_process
from benchmarks.suite import average_estimates, compute_subject_statistics, format_estimate
from benchmarks.timing import print_header, print_row
from synth.artifacts.storage.atomic import replace_file
from synth.cohort.channels.mapping import map_channels
from synth.cohort.timing.resampling import resample_signal
from synth.core.progress import enable_progress, track_progress
from synth.core.threads import get_worker_count
from synth.pipeline.runner import raise_for_failures, run_jobs
from train.evaluation.intervals import Estimate, estimate_difference, estimate_scores
from train.models.calibration import convert_to_logits
from train.models.neural.training import predict_inputs

FINAL_SEED = 6000
BASELINE, SHIFTED, ADAPTED = "default recipe", "device_shift", "then adapted"
SKEWED, LABELLED = "adapted, skewed shares", "adapted, 2 labels a class"
CORAL_CHANNELS, CORAL_FEATURES, EUCLIDEAN = "CORAL of channels", "CORAL of features", "Euclidean alignment"
ARMS = (BASELINE, SHIFTED, ADAPTED, SKEWED, LABELLED, CORAL_CHANNELS, CORAL_FEATURES, EUCLIDEAN)
MAX_TRAINING_SIZE, MAX_WINDOWS = 600, 8  # windows in all, and of one subject and class
MIN_SHARE = 0.15  # of the rarest class's subjects or windows that the skewed arm keeps


class Trial(NamedTuple):
    direction: Direction
    seed: int

    def get_result_path(self, arguments, arm):
        name = arm.replace(",", "").replace(" ", "-")
        return arguments.out / "adaptation" / name / f"{self.direction.own}-{self.seed}.npy"


@cache
def split_other_lab(trial, data_directory):
    return synth.split(
        thin_cohort(load_lab(trial.direction.other, data_directory), MAX_WINDOWS), seed=trial.seed
    )


def select_training_subjects(trial, data_directory):
    cohort = thin_cohort(load_lab(trial.direction.own, data_directory), MAX_WINDOWS)
    if len(cohort) <= MAX_TRAINING_SIZE:
        return cohort
    return synth.split(cohort, train_fraction=MAX_TRAINING_SIZE / len(cohort), seed=trial.seed).training


def replace_values(cohort, signals, **fields):
    pairs = zip(cohort.recordings, signals, strict=True)
    recordings = tuple(replace(item, values=values.astype(np.float32), **fields) for item, values in pairs)
    return replace(cohort, recordings=recordings, mode_cache={})


def convert_cohort(cohort, like):
    """Give `cohort` the channels, units and rate of `like`."""
    (indices, factors), rate = map_channels(cohort.traits, like.traits), like.recordings[0].rate
    signals = (
        resample_signal(item.values[indices] * factors[:, None], item.rate, rate)
        for item in cohort.recordings
    )
    return replace(replace_values(cohort, signals, rate=rate), traits=like.traits, settings=like.settings)


def hide_labels(cohort, kept=()):
    recordings = (
        item if row in kept else replace(item, label="") for row, item in enumerate(cohort.recordings)
    )
    return replace(cohort, recordings=tuple(recordings))


def skew_shares(cohort, rng):
    fractions = dict(
        zip(cohort.labels, rng.permutation(np.geomspace(1, MIN_SHARE, len(cohort.labels))), strict=True)
    )
    return cohort.select_recordings(
        np.flatnonzero(rng.random(len(cohort)) < list(map(fractions.get, cohort.strata)))
    )


def align_subjects(cohort):
    """Whiten each subject by their mean second-moment matrix (He and Wu 2020, IEEE TBME 67(2))."""
    X, _, subjects = cohort.to_arrays()
    X = np.array(X, np.float64)
    for subject in cohort.subjects:
        signals = X[subjects == subject]
        values, vectors = np.linalg.eigh((signals @ signals.mT).mean(0) / X.shape[2])
        X[subjects == subject] = vectors / np.sqrt(values.clip(1e-9 * values.max())) @ vectors.T @ signals
    return replace(replace_values(cohort, X), traits=replace(cohort.traits, bounds=()))


def apply_coral(python, own, other, test):
    """Give the rows of `test` the mean and covariance of `own`, as estimated from the unlabelled `other`."""
    mean, std = own.mean(0), np.where(own.std(0) > 1e-3, own.std(0), 1)
    X, target, test = ((rows - mean) / std for rows in (other, own, test))
    return call_peer_process(python, "coral", X=X, target=target, test=test, seed=0) * std + mean


def predict_with_channel_coral(python, run, own, other, test):
    arrays = [np.array(cohort.to_arrays()[0]).mT for cohort in (own, other, test)]
    aligned = apply_coral(python, *(array.reshape(-1, array.shape[2]) for array in arrays))
    return run.predict_proba(replace_values(test, aligned.reshape(arrays[2].shape).mT), abstain=False)


def predict_with_feature_coral(python, run, own, other, test):
    model, fit = run.model.model, run.model.fits[0]
    columns = [
        (cohort.get_column("values"), np.array(cohort.get_column("rate"))) for cohort in (own, other, test)
    ]
    inputs = [model.prepare_inputs(fit.arrays, *column) for column in columns]
    aligned = apply_coral(python, *(model.get_summaries(fit.arrays, rows) for rows in inputs))
    for row, summary in zip(inputs[2], aligned, strict=True):
        row[0, : len(summary)] = summary
    logits = convert_to_logits(predict_inputs(model, fit, inputs[2], device="cpu"))
    return model.apply_readout(fit.arrays, logits, inputs[2], *columns[2])


def run_trial(arguments, trial):
    own, split = select_training_subjects(trial, arguments.public), split_other_lab(trial, arguments.public)
    new, rng = split.training, np.random.default_rng(trial.seed)
    other, test = convert_cohort(new, own), convert_cohort(split.held_out, own)
    labelled = {
        row for label in new.labels for row in rng.choice(np.flatnonzero(new.strata == label), 2, False)
    }
    skewed = skew_shares(new, rng)
    fit_shifted = cache(lambda: train.fit(own, recipe="device_shift", seed=trial.seed))

    def predict_trained(cohort, recipe, test):
        return train.fit(cohort, recipe=recipe, seed=trial.seed).predict_proba(test, abstain=False)

    def predict_adapted(cohort):
        return fit_shifted().adapt(cohort).predict_proba(split.held_out, abstain=False)

    functions = {
        BASELINE: lambda: predict_trained(own, "default", test),
        SHIFTED: lambda: fit_shifted().predict_proba(test, abstain=False),
        ADAPTED: lambda: predict_adapted(hide_labels(new)),
        SKEWED: lambda: predict_adapted(hide_labels(skewed)),
        LABELLED: lambda: predict_adapted(hide_labels(new, labelled)),
        CORAL_CHANNELS: lambda: predict_with_channel_coral(arguments.peers, fit_shifted(), own, other, test),
        CORAL_FEATURES: lambda: predict_with_feature_coral(arguments.peers, fit_shifted(), own, other, test),
        EUCLIDEAN: lambda: predict_trained(align_subjects(own), "device_shift", align_subjects(test)),
    }
    for arm in arguments.arms:
        if not (path := trial.get_result_path(arguments, arm)).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with replace_file(path) as temporary_path, temporary_path.open("wb") as file:
                np.save(file, np.asarray(functions[arm]()))


def print_gains(arguments, directions, seeds):
    def load_statistics(direction, arm):
        for trial in (Trial(direction, seed) for seed in seeds):
            probabilities = np.load(trial.get_result_path(arguments, arm))
            yield [compute_subject_statistics(split_other_lab(trial, arguments.public), probabilities)]

    def estimate_gain(direction, arm, baseline):
        statistics = (list(load_statistics(direction, name)) for name in (arm, baseline))
        return estimate_difference(*statistics) or Estimate.from_student_t(0, 0, 1)

    def format_mean_gain(arm, baseline):
        gains = [estimate_gain(direction, arm, baseline) for direction in directions]
        return format_estimate(average_estimates(gains), "+") if arm != baseline else ""

    print(f"\nBalanced accuracy in the other lab, in %; {len(seeds)} split(s) from seed {seeds[0]}.")
    print_header("trained in, tested in", *arguments.arms)
    rows = []
    for direction in directions:
        scores = (estimate_scores(list(load_statistics(direction, arm))) for arm in arguments.arms)
        rows.append([100 * score["balanced_accuracy"].value for score in scores])
        print_row(f"{direction.own}, {direction.other}", *(f"{score:.1f}" for score in rows[-1]))
    print_row("mean", *(f"{score:.1f}" for score in np.mean(rows, 0)))
    for baseline in filter(arguments.arms.__contains__, (BASELINE, ADAPTED)):
        print_row(f"over {baseline}", *(format_mean_gain(arm, baseline) for arm in arguments.arms))


def main(arguments):
    """`arguments` are those of `benchmarks.transfer`."""
    seeds = list_seeds(arguments, FINAL_SEED)
    directions = [direction for direction in DIRECTIONS if direction.pair in arguments.pairs]
    trials = [Trial(direction, seed) for seed in seeds for direction in directions]
    arguments.arms = [arm for arm in ARMS if arguments.peers or not arm.startswith("CORAL")]
    with enable_progress():
        running = run_jobs(partial(run_trial, arguments), trials, processes=get_worker_count())
        raise_for_failures(list(track_progress(running, "Adapting", len(trials))), list(map(str, trials)))
    print_gains(arguments, directions, seeds)

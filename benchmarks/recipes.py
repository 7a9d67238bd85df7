"""Recipes against tsaug and ratspy, recombination against a copy, SPAWNER, and streaming to disk.

With `--spirals DIRECTORY`, how spiral-like the samples of the UCI spirals are, in place of all that.
"""

import argparse
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import synth
from benchmarks.timing import format_duration, measure_best_times, print_header, print_row
from synth.artifacts.format.dataset import write_dataset
from synth.cohort.partitions import split_cohort
from synth.cohort.types import Cohort, Provenance, Recording, Traits
from synth.core.arrays import Modes
from synth.pipeline.datasets import plan_dataset
from synth.pipeline.job import cohort_of, configure_job
from synth.pipeline.synthesis import fit_planned_recipe
from synth.quality.spiral import compute_spiral_error
from synth.recipes.base import RECIPES
from synth.recipes.engine import fit_recipe
from synth.recipes.training_data import DonorPool

MODE_COUNT = 8


def make_peer_jobs(X):
    """Return the equivalent tsaug and ratspy calls for each recipe. Each allocates its output."""
    import ratspy
    import tsaug

    length, labels = X.shape[1], ["0"] * len(X)
    crop = int(0.9 * length)

    def make_ratspy_job(*augmenters):
        def run_augmenters():
            dataset = ratspy.Dataset(X, labels)
            for augmenter in augmenters:
                augmenter.augment_batch(dataset, parallel=True)
            return dataset.features

        return run_augmenters

    def make_tsaug_job(augmenter):
        return partial(augmenter.augment, X)

    return {
        "jitter": (make_tsaug_job(tsaug.AddNoise(scale=0.03)), make_ratspy_job(ratspy.Jittering(0.03))),
        "scaling": (None, make_ratspy_job(ratspy.Scaling(0.9, 1.1))),
        "rotation": (None, make_ratspy_job(ratspy.Rotation(0.0))),
        "permutation": (None, make_ratspy_job(ratspy.Permutate(length, length // 4))),
        "magnitude_warp": (
            make_tsaug_job(tsaug.Drift(max_drift=0.2, n_drift_points=4, kind="multiplicative")),
            make_ratspy_job(ratspy.Drift(0.2, 6)),
        ),
        "window_slice": (
            make_tsaug_job(tsaug.Crop(crop, resize=length)),
            make_ratspy_job(ratspy.Crop(crop), ratspy.Resize(length)),
        ),
        "time_warp": (
            make_tsaug_job(tsaug.TimeWarp(n_speed_change=4)),
            make_ratspy_job(ratspy.RandomTimeWarpAugmenter(0, (0.8, 1.2))),
        ),
        "window_warp": (None, make_ratspy_job(ratspy.RandomTimeWarpAugmenter(length // 10, (0.5, 2.0)))),
        "surrogate": (None, make_ratspy_job(ratspy.AmplitudePhasePerturbation(0.0, 1.0, True))),
    }


def benchmark_peers(count, seconds):
    X, y = np.random.default_rng(0).standard_normal((count, 2048)), np.zeros(count, int)
    print_header(f"{count:,} × 2,048, float64", "imfsynth", "tsaug / imfsynth", "ratspy / imfsynth")
    for name, peers in make_peer_jobs(X).items():
        job = partial(synth.augment, X[:, None], y, recipe=name, per_class=count)
        job()  # compiles
        imfsynth_time, *peer_times = measure_best_times(job, *filter(None, peers), seconds=seconds)
        print_row(
            name,
            format_duration(imfsynth_time),
            *(f"{peer_times.pop(0) / imfsynth_time:.1f}" if peer else "" for peer in peers),
        )


def make_donor_pool(length=2048, donors=24):
    """Build one class of two-channel recordings, each a sum of tones an octave apart."""
    rng = np.random.default_rng(0)
    cycles = 0.25 / 2.0 ** np.arange(MODE_COUNT + 1)[:, None, None] * rng.uniform(0.9, 1.1, (donors, 1, 1, 1))
    phases = rng.random((donors, MODE_COUNT + 1, 2, 1))
    parts = np.sin(2 * np.pi * (cycles * np.arange(length) + phases)).astype(np.float32)
    names = map(str, range(donors))
    recordings = (
        Recording(name, name, "a", components.sum(0), 100.0, name, name)
        for name, components in zip(names, parts, strict=True)
    )
    modes = [Modes(components[:-1], components[-1], np.zeros(MODE_COUNT, bool)) for components in parts]
    return DonorPool(
        Cohort(tuple(recordings), Traits(("x", "y"), ("", ""))), modes, [np.arange(MODE_COUNT)] * donors
    )


def fit_named_recipe(name, pool, count):
    return fit_recipe(RECIPES.build_plugin({"name": name, "per_class": count}), pool, 0)


def benchmark_recombination(count, seconds):
    pool = make_donor_pool()
    bank = np.concatenate([components.imf for components in pool.modes])
    print_header(f"{count:,} samples of 2 × 2,048", "fit and draw", "/ copying the parts it reads")
    for name in "recombine", "carrier", "graft":
        reads = np.random.default_rng(0).integers(
            len(bank), size=count * fit_named_recipe(name, pool, count).slot_count
        )
        imfsynth_time, copy_time = measure_best_times(
            lambda name=name: list(fit_named_recipe(name, pool, count).batches()),
            partial(bank.take, reads, axis=0),
            seconds=seconds,
        )
        print_row(name, format_duration(imfsynth_time), f"{imfsynth_time / copy_time:.2f}")


def stream_to_disk(count):
    """Write `count` samples, and return the peak memory of the process in bytes."""
    pool = make_donor_pool()
    synthesis = fit_named_recipe("recombine", pool, count)
    with tempfile.TemporaryDirectory() as directory:
        write_dataset(
            Path(directory),
            synthesis.batches(),
            traits=pool.cohort.traits,
            donors=[(recording.id, recording.subject) for recording in pool.cohort.recordings],
            sample_count=count,
            slot_count=synthesis.slot_count,
            max_length=synthesis.max_length,
            build_provenance=lambda donors: Provenance("benchmark", {}),
        )
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def benchmark_large_jobs(scale, seconds):
    print_header("job", "cost")
    streamed, averaged = round(100_000 * scale), round(200 * scale)
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        peak = process.submit(stream_to_disk, streamed).result()
    print_row(f"{streamed:,} samples of 2 × 2,048 to disk", f"{peak / 1e6:.0f} MB at the peak")
    pool = make_donor_pool(length=4096)
    list(fit_named_recipe("spawner", pool, 1).batches())  # compiles
    (elapsed,) = measure_best_times(
        lambda: list(fit_named_recipe("spawner", pool, averaged).batches()), seconds=seconds, rounds=1
    )
    print_row(f"{averaged} SPAWNER samples of 2 × 4,096", format_duration(elapsed))


def report_spiral_error(directory):
    print_header("settings", "median error", "within the worst real drawing")
    for choice in (
        "recipe=graft",
        "recipe=carrier",
        "recipe.turn=true",
        "recipe=recombine",
        "experiment=paper",
    ):
        job = configure_job(["cohort=uci_spiral", f"cohort.root={directory}", choice])
        split = split_cohort(cohort_of(job), job.split)
        fitted = fit_planned_recipe(plan_dataset(split, job.synthesis), job.context)
        worst = max(compute_spiral_error(recording.values) for recording in split.cohort.recordings)
        errors = np.array(
            [compute_spiral_error(xy) for batch in fitted.batches() for xy in batch.to_signals()]
        )
        print_row(choice, f"{np.median(errors):.3f}", f"{(errors <= worst).mean():.1%} of {len(errors)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on every count and on the time")
    parser.add_argument("--spirals", type=Path, metavar="DIRECTORY")
    arguments = parser.parse_args()
    if arguments.spirals:
        report_spiral_error(arguments.spirals)
    else:
        benchmark_large_jobs(
            arguments.scale, arguments.scale
        )  # first: a child's peak memory starts at its parent's
        benchmark_peers(round(4000 * arguments.scale), arguments.scale)
        benchmark_recombination(round(4000 * arguments.scale), arguments.scale)

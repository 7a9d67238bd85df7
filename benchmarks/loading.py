"""Loading a cohort against the bare library calls on the same files, and against its own size.

python -m benchmarks.loading [--public DIRECTORY] [--recordings 500]
"""

import argparse
import os
import tempfile
from functools import partial
from hashlib import sha256
from pathlib import Path

import numpy as np
import pandas as pd
import wfdb
from scipy.signal import resample_poly

from benchmarks.timing import format_duration, measure_best_times, print_header, print_row
from synth.cohort.duplicates.detection import find_canonical_fingerprints
from synth.cohort.inputs.arrays import from_arrays
from synth.cohort.loading import load_cohort
from synth.cohort.settings import CohortSettings
from synth.cohort.sources.discovery import find_files
from synth.pipeline.job import configure_job


def read_annotated(path):
    return wfdb.read_record(path, layout="uniform"), wfdb.read_annotations(path.with_suffix(".atr"))


PARSERS = {
    "uci_spiral": partial(pd.read_csv, sep=";", header=None),
    "uci_emg_gestures": partial(pd.read_csv, sep="\t"),
    "mitdb": read_annotated,
    "cinc2017": partial(wfdb.read_record, layout="uniform"),
    "pads": np.load,
    "pads_tasks": np.load,
    "gaitpdb": partial(pd.read_csv, sep="\t", header=None),
    "hapt": partial(pd.read_csv, sep=" ", header=None),
    "adhd_eeg": np.load,
    "myo": partial(np.fromfile, dtype="<i2"),
}


def prepare_spiral(frame):
    rows = frame.to_numpy()
    x, y, *_, time, _ = rows[rows[:, 6] == 0].T
    if len(time):
        grid = np.arange(time[0], time[-1], 1000 / 150)
        resample_poly([np.interp(grid, time, x), np.interp(grid, time, y)], 1, 3, axis=1)
    return np.stack([x, y])


def prepare_ecg(parsed):
    lead = parsed[0].signals.values[:, 0]
    resample_poly(lead, 5, 6)
    return lead


# Each preset's preprocessing, as library calls. Each returns the raw samples, to be hashed.
PREPARERS = {
    "uci_spiral": prepare_spiral,
    "mitdb": prepare_ecg,
    "cinc2017": lambda record: record.signals.values,
}


def write_cohort(directory, recordings, samples=1000):
    rng = np.random.default_rng(0)
    times = [f"{sample / 100:.2f}" for sample in range(samples)]
    cells = np.array([f"{x:.4f},{y:.4f}\n" for x, y in rng.normal(size=(10_000, 2))], object)
    for index in range(recordings):
        path = directory / "ab"[index % 2] / f"s{index}.csv"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(
            "t,x,y\n" + "".join(map(",".join, zip(times, rng.choice(cells, samples), strict=True)))
        )
    layout = {"files": "{label}/{subject}.csv", "channels": ["x", "y"], "time": "t", "time_unit": "s"}
    return CohortSettings.from_mapping({"root": str(directory), "rate": 100, **layout})


def benchmark_cohort(name, settings, parse):
    paths = [path for file in find_files(settings) for _, path in file.parts or [("", file.path)]]
    prepare = PREPARERS.get(name, np.asarray)
    load_time, parse_time, baseline_time = measure_best_times(
        partial(load_cohort, settings),
        lambda: [parse(path) for path in paths],
        lambda: [sha256(np.ascontiguousarray(prepare(parse(path)), np.float32)) for path in paths],
    )
    print_row(
        name,
        len(paths),
        format_duration(load_time),
        f"{load_time / parse_time:.2f}×",
        f"{load_time / baseline_time:.2f}×",
    )


def find_duplicates(cohort):
    return find_canonical_fingerprints(cohort.compute_prepared_sketches())


def benchmark_duplicate_search(base_count):
    """Time the duplicate search on `base_count` random walks, and on ten times as many."""
    walks = np.random.default_rng(0).normal(size=(10 * base_count, 2, 1000)).astype(np.float32).cumsum(2)
    cohorts = [from_arrays(walks[:count], np.arange(count) % 2) for count in (base_count, 10 * base_count)]
    small, large = measure_best_times(*(partial(find_duplicates, cohort) for cohort in cohorts))
    print_header(f"copies among {base_count:,}", f"among {10 * base_count:,}", "ratio")
    print_row(format_duration(small), format_duration(large), f"{large / small:.1f}×")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--public", type=Path, default=os.environ.get("IMFSYNTH_PUBLIC_DATA"))
    parser.add_argument("--recordings", type=int, default=500)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        small_cohort = write_cohort(Path(directory, "few"), arguments.recordings)
        large_cohort = write_cohort(Path(directory, "many"), 10 * arguments.recordings)
        load_cohort(small_cohort)  # excludes import time
        print_header("cohort", "files", "load_cohort", "/ parsing alone", "/ parsing, resampling and hashing")
        benchmark_cohort("CSV of 1,000 rows", small_cohort, pd.read_csv)
        for name, parse in PARSERS.items() if arguments.public else ():
            job = configure_job([f"cohort={name}", f"cohort.root={arguments.public / name}"])
            benchmark_cohort(name, job.cohort, parse)
        small, large = measure_best_times(
            partial(load_cohort, small_cohort), partial(load_cohort, large_cohort), seconds=5
        )
    print_header(f"{arguments.recordings:,} files", f"{10 * arguments.recordings:,} files", "ratio")
    print_row(format_duration(small), format_duration(large), f"{large / small:.1f}×")
    benchmark_duplicate_search(10 * arguments.recordings)


if __name__ == "__main__":
    main()

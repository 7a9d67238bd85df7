"""`verify` beside reading the arrays, and the number of files in a large store.

python -m benchmarks.artifacts [RECORDINGS]
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import xarray as xr

from benchmarks.timing import format_duration, measure_best_times, print_header, print_row
from synth.artifacts.format.opening import verify_artifact
from tests.artifacts import samples


def read_arrays(directory):
    xr.open_zarr(directory, chunks=None).load()


def main(recordings=1000):
    cohort = samples.make_cohort(per_class=recordings // 2, lengths=(1000, 2000))
    with tempfile.TemporaryDirectory() as root:
        artifacts = {
            f"store of {len(cohort):,} recordings": samples.make_store(
                Path(root, "store"), cohort, counts=(6, 7, 8)
            ),
            f"dataset of {10 * recordings:,} samples": samples.make_dataset(
                Path(root, "dataset"), cohort, per_class=5 * recordings
            ),
        }
        print_header("artifact", "files", "size", "verify", "xarray reads it", "verify / read")
        for name, directory in artifacts.items():
            sizes = [path.stat().st_size for path in directory.rglob("*") if path.is_file()]
            verify_time, read_time = measure_best_times(
                partial(verify_artifact, directory), partial(read_arrays, directory)
            )
            print_row(
                name,
                len(sizes),
                f"{sum(sizes) / 1e6:.0f} MB",
                format_duration(verify_time),
                format_duration(read_time),
                f"{verify_time / read_time:.2f}",
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

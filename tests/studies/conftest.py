import csv
from pathlib import Path

import numpy as np
import pytest

COHORT_YAML = """
root: data
files: "{label}/{subject}.csv"
reader: table
channels: [x]
source_rate: 50
rate: 50
positive: slow
"""


@pytest.fixture(scope="session")
def write_project():
    """Write a project whose classes differ so little that models misclassify some subjects."""

    def write_files(directory, *, amplitude=0.35, prefix="", seed=0):
        rng, times = np.random.default_rng(seed), np.arange(100) / 50
        for label, frequency in (("fast", 9), ("slow", 3)):
            (directory / "data" / label).mkdir(parents=True, exist_ok=True)
            for index in range(8):
                values = amplitude * np.sin(2 * np.pi * frequency * times) + rng.standard_normal(len(times))
                np.savetxt(
                    directory / f"data/{label}/{prefix}{label}{index}.csv", values, header="x", comments=""
                )
        (directory / "conf/cohort").mkdir(parents=True, exist_ok=True)
        (directory / "conf/cohort/tones.yaml").write_text(COHORT_YAML)

    return write_files


@pytest.fixture(scope="session")
def read_rows():
    return lambda path: list(csv.DictReader(Path(path).read_text().splitlines()))

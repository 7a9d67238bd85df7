"""Write a small cohort of CSV files with the README's layout."""

import numpy as np

DECLARATION = """\
root: data/my_study
files: "{label}/{subject}.csv"
reader: table
channels: [x, y]
time: t
time_unit: s
rate: 50
"""
TINY_NETWORK = ["model.hidden=[4]", "model.epochs=2"]


def write_subject(root, label, name, seed):
    rng = np.random.default_rng(seed)
    time = np.arange(rng.integers(150, 220)) / 50
    tremor = (label == "tremor") * np.sin(2 * np.pi * (6 * time + rng.random((2, 1))))
    xy = (
        5 * time * np.array([np.cos(2 * time), np.sin(2 * time)])
        + tremor
        + rng.normal(0, 0.1, (2, len(time)))
    )
    (root / label).mkdir(parents=True, exist_ok=True)
    np.savetxt(
        root / label / f"{name}.csv", np.vstack([time, xy]).T, "%.4f", ",", header="t,x,y", comments=""
    )


def write_cohort_files(directory):
    (directory / "conf/cohort").mkdir(parents=True, exist_ok=True)
    (directory / "conf/cohort/mine.yaml").write_text(DECLARATION)
    for number in range(16):
        write_subject(
            directory / "data/my_study", ("control", "tremor")[number % 2], f"person{number:02}", number
        )

import numpy as np

import synth

RATE = 50
PRIVATE = {"name": "private", "epsilon": 8}
NEAR_EXACT = {"name": "private", "epsilon": 1e5}


def make_arrays(subject_count=80, *, seed=0, length=64):
    """Return noise with a gain and a level per subject. Patients have a 10 Hz tone in the first channel."""
    rng, y = np.random.default_rng(seed), np.resize(["control", "patient"], subject_count)
    X = rng.normal(size=(subject_count, 2, length)) * np.exp(0.2 * rng.normal(size=(subject_count, 2, 1)))
    phases = 2 * np.pi * (10 * np.arange(length) / RATE + rng.random((subject_count, 1)))
    X[:, 0] += 2 * (y == "patient")[:, None] * np.sin(phases)
    return (
        X + np.array([[0], [5]]),
        y,
        np.array([f"person{seed}x{index:03}" for index in range(subject_count)]),
    )


def make_cohort(subject_count=80, *, seed=0, length=64, **options):
    X, y, subjects = make_arrays(subject_count, seed=seed, length=length)
    return synth.Cohort.from_arrays(X, y, subjects=subjects, rate=RATE, **options)

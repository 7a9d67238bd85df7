"""Small in-memory cohorts for tests."""

import numpy as np

from synth.cohort.types import Cohort, Recording, Traits
from synth.core.hashing import compute_digest


def make_recording(name, label, values, *, subject=None, rate=50.0, **fields):
    values = np.asarray(values, np.float32)
    return Recording(name, subject or name, label, values, rate, compute_digest(values), name, **fields)


def make_tone_cohort(*, per_class=6, lengths=(200, 300), channels=2, rate=50.0, seed=0):
    """Return noisy, drifting signals with a 3 Hz tone in class "slow" and a 9 Hz tone in class "fast"."""
    rng = np.random.default_rng(seed)
    recordings = []
    for label, frequency in (("fast", 9.0), ("slow", 3.0)):
        for index in range(per_class):
            time = np.arange(rng.integers(lengths[0], lengths[1] + 1)) / rate
            phase = rng.uniform(0, 2 * np.pi, (2, channels, 1))
            values = np.sin(2 * np.pi * frequency * time + phase[0]) + 2 * np.sin(2 * time + phase[1])
            values += 0.1 * rng.standard_normal(values.shape)
            recordings.append(make_recording(f"{label}{index}", label, values, rate=rate))
    names = tuple(f"c{channel}" for channel in range(channels))
    return Cohort(tuple(recordings), Traits(names, ("mm",) * channels, name="tones"))

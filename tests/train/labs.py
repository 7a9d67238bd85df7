"""Simulated labs: a ring of six electrodes, on which each gesture has its own pattern of amplitudes."""

import numpy as np

import synth

# No shift or mirror image maps the set of patterns to itself, but "open" is "close" turned by three places.
PATTERNS = {"close": [4, 2, 1, 1, 1, 1], "open": [1, 1, 1, 4, 2, 1], "pinch": [1, 1, 6, 1, 3, 3]}
RING = {"band": {"channels": "*", "kind": "ring"}}


def make_gestures(seed, *, subject_count=4, counts=(4, 4, 4), rate=100, prefix="s"):
    """Return X, y and the subjects, with `counts` recordings of each gesture per subject."""
    rng, time = np.random.default_rng(seed), np.arange(rate) / rate
    y = np.tile(np.repeat(list(PATTERNS), counts), subject_count)
    codes = np.arange(subject_count).repeat(sum(counts))
    amplitudes = [PATTERNS[label] for label in y] * rng.lognormal(0, 0.1, (subject_count, 6))[codes]
    frequencies, phases = rng.uniform([[[[3]]], [[[0]]]], [[[[15]]], [[[1]]]], (2, len(y), 6, 12))[..., None]
    X = amplitudes[..., None] * np.sin(2 * np.pi * (frequencies * time + phases)).sum(2)
    return X, y, np.strings.add(prefix, codes.astype(str))


def make_first_lab(seed=0, **options):
    X, y, subjects = make_gestures(seed, subject_count=6, **options)
    return synth.Cohort.from_arrays(X, y, subjects=subjects, rate=100, units="mV", sensors=RING)


def make_second_lab(seed, *, labelled=True, **options):
    """The ring is turned by three places, with other channel names, rate and unit, and an offset."""
    X, y, subjects = make_gestures(seed, rate=50, **{"prefix": f"new{seed}_", **options})
    y = np.where(labelled, y, "") if np.any(labelled) else None
    names = [f"emg_{letter}" for letter in "abcdef"]
    settings = {"subjects": subjects, "rate": 50, "units": "counts", "channels": names, "sensors": RING}
    settings["keep_unlabelled"] = np.ndim(labelled) > 0
    return synth.Cohort.from_arrays(512 + 40 * np.roll(X, 3, 1), y, **settings)

"""Four pairs of labs that record one task, as cohorts with equal labels."""

from collections import defaultdict
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

import synth

MAX_WINDOWS = 12  # of one subject and class, evenly spread
ACTIVITIES = ["walking", "upstairs", "downstairs", "sitting", "standing", "lying"]
GESTURES = ["neutral", "radial_deviation", "flexion", "ulnar_deviation", "extension", "close"]


class Lab(NamedTuple):
    preset: str
    keys: dict
    subjects: int = 2  # own training subjects per class: 2, or 4 where a subject has one label
    max_windows: int = MAX_WINDOWS


class Pair(NamedTuple):
    first: str
    second: str


# Each lab keeps its own unit and channel names, and the motion labs keep their own rates.
LABS = {
    "hapt": Lab("hapt", {"labels": ACTIVITIES, "window": 3.84}),
    "dsads": Lab("dsads", {"window": 3.84}),
    "myo": Lab("myo", {"labels": GESTURES, "window": 0.96}),
    "myo_second_lab": Lab("myo_second_lab", {"window": 0.96}),
    "mitdb": Lab("mitdb", {"labels": ["N", "AFIB"], "rate": 64, "window": 6}),
    "cinc2017": Lab(
        "cinc2017", {"labels": ["N", "AFIB"], "rename": {"A": "AFIB"}, "rate": 64, "window": 6}, 4, 4
    ),
    "Ga": Lab("gaitpdb", {"where": {"site": "Ga"}, "rate": 25, "window": 7.68}, 4),
    "Ju+Si": Lab("gaitpdb", {"where": {"site": ["Ju", "Si"]}, "rate": 25, "window": 7.68}, 4),
}
PAIRS = {
    "motion": Pair("hapt", "dsads"),
    "EMG": Pair("myo", "myo_second_lab"),
    "ECG": Pair("mitdb", "cinc2017"),
    "gait": Pair("Ga", "Ju+Si"),
}


class Direction(NamedTuple):
    """`own` trains, and `other` lends its subjects or is tested on."""

    pair: str
    own: str
    other: str


DIRECTIONS = [Direction(name, *labs) for name, pair in PAIRS.items() for labs in (pair[:2], pair[1::-1])]


def thin_cohort(cohort, max_windows, keep=()):
    """Keep `max_windows` evenly spread windows of each subject and class, and all of the subjects `keep`."""
    indices_by_group, selected = defaultdict(list), []
    for index, recording in enumerate(cohort.recordings):
        indices_by_group[recording.subject, recording.label].append(index)
    for (subject, _), indices in indices_by_group.items():
        count = len(indices) if subject in keep else min(len(indices), max_windows)
        selected += np.take(indices, np.linspace(0, len(indices) - 1, count).astype(int)).tolist()
    return cohort.select_recordings(sorted(selected))


@cache
def load_lab(name, data_directory):
    lab = LABS[name]
    cohort = synth.load_cohort(lab.preset, root=str(data_directory / lab.preset), **lab.keys)
    return replace(thin_cohort(cohort, lab.max_windows), notes=())

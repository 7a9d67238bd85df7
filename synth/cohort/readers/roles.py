"""Detection of the columns that are not measurements: clocks, counters, ids, triggers and labels.

An unambiguous name suffices. A name that a measurement can also have, such as `T` or `sample`, needs
values that fit the role, and a column of any other name needs values that no measurement has.
"""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Literal

import numpy as np

from synth.core.arrays import Array

type Role = Literal["time", "counter", "id", "trigger", "label"]

ROLE_NOUNS = {
    "time": "a clock",
    "counter": "a counter",
    "id": "an id",
    "trigger": "a trigger",
    "label": "a label",
}
MAX_SENSORS = 16  # that take turns in the rows of one table
_MAX_CACHED_NAMES = 1 << 16
_MIN_ROWS = 8  # in fewer rows, a measurement can look like a counter by chance
_MIN_DISTINCTIVE_ROWS = 20  # the same for the weaker patterns
MAX_ROWS = 20_000  # the rows of one recording that are inspected
_ENTITY = "patient|subject|subj|participant|person|user|case|record|study"
_ID = rf"id|mrn|pid|serial|({_ENTITY}) ?(id|no|nr|num|number)?|(sample|row) ?id|.* id|id .*"
_INDEX = r"|unnamed \d+|idx|index|no|nr|row|(sample|row) ?(no|nr|num|number|index|idx)"
_TIME_UNIT = r"[mun]?s|(milli|micro|nano|[mun]) ?sec(ond)?s?|millis|sec(ond)?s?|min(ute)?s?|h|hours?|days?"
_TIMESTAMP = r"(.* )?(time ?stamps?|date ?time|unix ?time)( .*)?|date"
_TRIGGER = r"(trig(ger)?s?|markers?|events?|([eb]df )?annotations?)"
_SIGNAL_NAMES: dict[Role, str] = {
    "time": rf"{_TIMESTAMP}|(times?|elapsed( time)?)( ?(in )?({_TIME_UNIT}))?",
    "counter": rf"{_INDEX}|(packet|frame|sample) (counter|no|nr|number|index)|sub ?frame",
    "id": _ID,
    "trigger": rf"{_TRIGGER}( ?\d+| code| channel| index| value| type| marker)?|status|sti ?\d+",
    "label": r"labels?|class|diagnosis",
}
_ROW_NAMES: dict[Role, str] = {"time": _TIMESTAMP, "counter": _INDEX, "id": f"{_ID}|sample"}
_AMBIGUOUS_TIME = re.compile(rf"(t|ts|.*time|epoch|clock|elapsed|ticks?|latency)( .*)?|{_TIME_UNIT}")
_AMBIGUOUS_COUNTER = re.compile(r"n|i|samples?|frames?|packets?|pkt|seq(uence)?|cnt|count|(.* )?counter")
_SENSOR = re.compile(r"(sensor|device|imu|node|stream|modality)( (id|no|name|type))?")
_AMBIGUOUS_CODE = re.compile(r"stim(ulus)?|target|group|condition|activity|gesture|trial|session|repetition")


def find_non_signals(
    columns: Mapping[str, Sequence[Array]], *, is_signal: bool, labels: Array | None = None
) -> dict[str, Role]:
    """Return the role of each column that is not a measurement.

    `columns` maps a name to its numeric values in each recording. If a row is a whole case, `is_signal` is
    false and there is one array. `labels` has the class or target of each row of all the recordings.
    """
    named: dict[str, Role] = {}
    inferred: dict[str, Role] = {}
    classes = None if labels is None else np.unique(labels, return_inverse=True)[1]
    for name, recordings in columns.items():
        if role := infer_role_from_name(name, is_signal=is_signal):
            named[name] = role
        elif role := _infer_role_from_values(split_words(name), recordings, is_signal=is_signal):
            inferred[name] = role
        elif labels is not None and _is_label_copy(np.concatenate(recordings), labels, np.asarray(classes)):
            named[name] = "label"
    # If values alone would exclude every column, as for ramps or spike trains, they are the measurements.
    return named if len(named) + len(inferred) == len(columns) else named | inferred


@lru_cache(maxsize=_MAX_CACHED_NAMES)
def infer_role_from_name(name: str, *, is_signal: bool = True) -> Role | None:
    """Return the role that `name` implies, whatever the values are."""
    words, patterns = split_words(name), _SIGNAL_NAMES if is_signal else _ROW_NAMES
    return next((role for role in patterns if re.fullmatch(patterns[role], words)), None)


def separates_sensors(name: str, codes: Array, values: Array, *, is_text: bool) -> bool:
    """Whether the `codes` in column `name` tell which sensor gave each row of `values` (channel, row)."""
    codes, values = codes[:MAX_ROWS], values[:, :MAX_ROWS].clip(-1e38, 1e38)
    is_change, level_count = codes[1:] != codes[:-1], len(np.unique(codes))
    if level_count > min(MAX_SENSORS, len(codes) / 2) or is_change.sum() < max(_MIN_ROWS, len(codes) / 20):
        return False
    if is_sensor_name(name):
        return True
    is_cyclic = np.mean(codes[level_count:] == codes[:-level_count]) > 0.9
    order = np.argsort(codes, kind="stable")
    jumps = np.nan_to_num(np.abs(np.diff(values)))[:, is_change].mean(1)
    has_jumps = (jumps > 3 * np.nan_to_num(np.abs(np.diff(values[:, order]))).mean(1)).any()
    return (
        bool(is_cyclic or (has_jumps and is_change.mean() > 0.2))
        if is_text
        else bool(is_cyclic and has_jumps)
    )


def is_sensor_name(name: str) -> bool:
    return _SENSOR.fullmatch(split_words(name)) is not None


def is_time_name(name: str) -> bool:
    """Whether a clock can be called `name`, as in "t", "epoch (ms)" or "milliSec"."""
    return infer_role_from_name(name) == "time" or _AMBIGUOUS_TIME.fullmatch(split_words(name)) is not None


def is_counter_name(name: str) -> bool:
    return _AMBIGUOUS_COUNTER.fullmatch(split_words(name)) is not None


def describe_exclusion(name: str, role: Role) -> str:
    return f"column {name} is taken for {ROLE_NOUNS[role]}, so it is no input unless `channels` names it"


@lru_cache(maxsize=_MAX_CACHED_NAMES)
def split_words(name: str) -> str:
    """Convert "subjectID", "Subject_id" and "subject (id)" to "subject id"."""
    separated = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[:100].replace("µ", "u"))
    return " ".join(re.findall(r"[^\W_]+", separated)).casefold()


def _infer_role_from_values(words: str, recordings: Sequence[Array], *, is_signal: bool) -> Role | None:
    is_time, is_counter = _AMBIGUOUS_TIME.fullmatch(words), _AMBIGUOUS_COUNTER.fullmatch(words)
    parts, steps = [], []
    for recording in recordings:
        values = np.asarray(recording[:MAX_ROWS], np.float64)
        parts.append(values := values[np.abs(values) < 1e38])
        steps.append(values[1:] - values[:-1])
    if not (step_count := sum(map(len, steps))):
        return None
    rise_count = sum(np.count_nonzero(step > 0) for step in steps)
    fall_count = sum(np.count_nonzero(step < 0) for step in steps)
    if not is_signal and _is_permutation(recordings[0]):  # of all rows, since a subset has gaps
        return "id"
    if not is_signal and is_time and _is_shuffled_clock(recordings[0]):
        return "time"
    if min(rise_count, fall_count) > step_count / 3:  # the usual case, so it is decided first
        is_toggle = step_count >= _MIN_DISTINCTIVE_ROWS and all(
            (part[2:] == part[:-2]).all() for part in parts
        )
        return "counter" if is_toggle and is_signal else None
    if (is_time or is_counter) and rise_count > 10 * fall_count and step_count >= _MIN_ROWS / 2:
        return "counter" if is_counter else "time"
    clocks = [_is_clock(part, is_signal=is_signal) for part in parts if len(part) >= _MIN_ROWS]
    if clocks and sum(clocks) >= 0.9 * len(clocks):
        return "counter" if np.median(np.concatenate(steps)) == 1 else "time"
    if not is_signal or rise_count + fall_count > step_count / 10:
        return None
    if _AMBIGUOUS_CODE.fullmatch(words):
        return "label"
    if len(parts) < 2:  # in one recording, a constant can be a dead channel, and pulses a quiet one
        return None
    values = np.concatenate(parts)
    if not rise_count + fall_count:
        return "id" if np.ptp(values) else None
    onset_count = sum(np.count_nonzero((part[:-1] == 0) != (part[1:] == 0)) for part in parts)
    min_zero_share = 0.9 if len(np.unique(values)) == 2 else 0.5  # a foot switch is a measurement
    is_code = (values == np.abs(np.rint(values))).all() and np.mean(values == 0) >= min_zero_share
    return "trigger" if is_code and onset_count > 0.9 * (rise_count + fall_count) else None


def _is_clock(values: Array, *, is_signal: bool) -> bool:
    """Whether `values` advance steadily, up to rounding, jitter, pauses, restarts and wrap-around."""
    steps = np.diff(values)
    step = np.median(steps)
    is_regular = np.abs(steps - step) <= 0.01 * abs(step)
    is_restart = (steps < 0) & (values[1:] == values.min())
    if step and (np.mean(is_regular) >= 0.85 or (step == 1 and (is_regular | is_restart).all())):
        return True
    if np.mean(steps < 0) > 0.01 or not (changes := np.flatnonzero(steps > 0)).size:
        return False
    if values.min() > 1e9:  # Unix time
        return True
    if not is_signal or len(values) < _MIN_DISTINCTIVE_ROWS or len(changes) < 3:
        return False
    rows = changes[np.unique(np.linspace(0, len(changes) - 1, 9).astype(int))]
    slopes = np.diff(values[rows + 1]) / np.diff(rows)
    spans_recording = rows[-1] - rows[0] >= len(values) / 2
    return bool(spans_recording and np.mean(np.abs(slopes - np.median(slopes)) < 0.05 * slopes) >= 0.75)


def _is_shuffled_clock(values: Array) -> bool:
    """Whether `values` are the ticks of a clock in any order. A duration, rounded, has repeated values."""
    ticks = np.unique(values := values[np.abs(values) < 1e38])
    return len(ticks) == len(values) >= _MIN_DISTINCTIVE_ROWS and _is_clock(ticks, is_signal=False)


def _is_permutation(values: Array) -> bool:
    """Whether `values` are shuffled row numbers."""
    values = values[np.abs(values) < 1e38]
    is_plausible = len(values) >= _MIN_DISTINCTIVE_ROWS and np.ptp(values) == len(values) - 1
    return bool(is_plausible and (np.diff(np.sort(values)) == 1).all())


def _is_label_copy(values: Array, labels: Array, classes: Array) -> bool:
    """Whether `values` equal `labels`, or are another code for the same `classes`."""
    class_count = int(classes.max(initial=0)) + 1
    if len(values) < _MIN_DISTINCTIVE_ROWS or class_count < 2:
        return False
    codes = np.zeros(class_count, values.dtype)
    codes[classes] = values
    if not np.array_equal(codes[classes], values, equal_nan=True) or len(np.unique(codes)) < class_count:
        return False
    return class_count <= len(values) / 4 or np.array_equal(
        values, labels, equal_nan=labels.dtype.kind == "f"
    )

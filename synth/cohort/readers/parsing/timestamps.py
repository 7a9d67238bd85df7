"""Conversion of numeric timestamps and clock times to seconds."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

import numpy as np

from synth.cohort.readers.cells import TextColumn, is_missing
from synth.cohort.readers.roles import split_words
from synth.core import lazy
from synth.core.arrays import Array
from synth.errors import InputError

_SECONDS_PER_DAY = 86_400
SECONDS_PER_UNIT = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60.0, "h": 3600.0, "d": 86_400.0}
_UNIT_SPELLINGS = {
    "ms": r"m ?s(ecs?|econds?)?|milli ?sec(ond)?s?|millis",
    "us": r"[uμ] ?s(ecs?|econds?)?|micro ?sec(ond)?s?|micros",
    "ns": r"n ?s(ecs?|econds?)?|nano ?sec(ond)?s?|nanos",
    "s": r"s(ecs?|econds?)?",
    "min": r"min(ute)?s?",
    "h": r"h(ou)?rs?|h",
    "d": r"d(ays?)?",
}
_DAY_NUMBER_RANGES = ((25_000, 60_000), (7.19e5, 7.6e5))  # 1970 to 2064, as Excel and MATLAB count days
_LOGGING_INTERVALS = np.array([10, 15, 20, 30, 60, 120, 300, 600, 900, 1800, 3600])  # seconds
_CLOCK_TIME = re.compile(r"(?:(.*?)[ T]+)??(?:(\d+):)?(\d+):(\d\d(?:\.\d+)?) ?(?:([ap]m)|Z)?", re.IGNORECASE)
_COLON_FRACTION = re.compile(r"(\d:\d\d:\d\d):(\d+)")


def parse_time_unit(text: str) -> str | None:
    """Return the time unit that `text` is or ends in, as in "t_ms", "milliSec" or "X[s]"."""
    words = split_words(text)
    return next((unit for unit, end in _UNIT_SPELLINGS.items() if re.search(rf"\b({end})$", words)), None)


def is_plausible_in_seconds(timestamps: Array) -> bool:
    """Whether `timestamps` of an unknown unit step like seconds, and are not the day numbers of dates."""
    if not (step := compute_median_step(timestamps)):
        return True
    is_date = any(low < timestamps[0] < high for low, high in _DAY_NUMBER_RANGES)
    is_interval = np.isclose(step * _SECONDS_PER_DAY, _LOGGING_INTERVALS, rtol=0.01).any()
    return 1e-4 < step < 1 and not (is_date and is_interval)


def convert_to_seconds(timestamps: Array, unit: str | None) -> tuple[Array, float]:
    """Return the elapsed seconds and their origin. Without `unit`, the step must be plausible in seconds."""
    if unit is None and not is_plausible_in_seconds(timestamps):
        raise InputError(
            f"its time step is {compute_median_step(timestamps):g}, in an unknown unit. "
            "Set cohort.time_unit to d, h, min, s, ms, us or ns."
        )
    # The origin is subtracted first, because a large count of nanoseconds does not fit a float.
    timestamps = timestamps.astype(np.float64 if timestamps.dtype.kind == "f" else np.int64, copy=False)
    origin, scale = timestamps[0] if np.isfinite(timestamps[0]) else 0, SECONDS_PER_UNIT[unit or "s"]
    return (timestamps - origin) * scale, float(origin) * scale


def compute_median_step(timestamps: Array) -> float:
    steps = np.diff(timestamps[:200][np.isfinite(timestamps[:200])])
    return float(np.median(steps)) if len(steps) else 0.0


def parse_clock_times(column: TextColumn, get_line_number: Callable[[int], int]) -> Array:
    """Return the elapsed seconds of ISO 8601 timestamps, or of times of day with an optional date."""
    texts = [text.replace(",", ".") for text in column.names]
    if _COLON_FRACTION.search("".join(texts[:2])):
        texts = _convert_colon_fractions(texts)
    is_present = np.array([not is_missing(text) for text in texts])[column.codes]
    codes, seconds = column.codes[is_present], np.full(len(is_present), np.nan)
    if not len(codes):
        return seconds
    if re.match(r"\d{4}-\d\d-\d\d", texts[codes[0]]):
        times = lazy.pandas.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
        seconds[is_present] = ((times - times[codes[0]]) / np.timedelta64(1, "s")).to_numpy()[codes]
    else:
        seconds[is_present] = _parse_times_of_day(texts, codes)
    if (is_invalid := np.isnan(seconds) & is_present).any():
        row = int(is_invalid.argmax())
        raise InputError(
            f"line {get_line_number(row)}: {column.get_cell(row)!r} is not a time that follows from those "
            "above it. Write times as numbers, as 14:03:59.250 or as 2024-05-17 14:03:59.250."
        )
    return np.round(seconds - seconds[is_present][0], 9)


def _convert_colon_fractions(texts: list[str]) -> list[str]:
    """Rewrite 10:25:02:500 as 10:25:02.500. Fewer than three digits throughout may count video frames."""
    width = max(len(match[2]) for match in map(_COLON_FRACTION.search, texts) if match)
    if width < 3:
        return texts
    return [_COLON_FRACTION.sub(lambda match: f"{match[1]}.{match[2].zfill(width)}", text) for text in texts]


def _count_days(dates: Array) -> Array | None:
    """Return the day numbers of `dates`. Of day-first and month-first, the shorter valid span is used."""
    codes, names = lazy.pandas.factorize(dates)
    texts, candidates = [re.sub(r"[-./ ]+", " ", name).strip() for name in names], []
    for order in (
        "%d %m %Y",
        "%m %d %Y",
        "%Y %m %d",
        "%d %b %Y",
        "%b %d %Y",
        "%d %m %y",
        "%m %d %y",
        "%d %b %y",
    ):
        with suppress(ValueError):
            candidates.append(np.array([datetime.strptime(text, order).toordinal() for text in texts]))
    return min(candidates, key=np.ptp)[codes] if candidates else None


def _parse_times_of_day(texts: list[str], codes: Array) -> Array:
    """Dates of an unknown format are only compared, and may then change only at midnight."""
    seconds, dates = np.full(len(texts), np.nan), np.full(len(texts), "", object)
    for index, text in enumerate(texts):
        if match := len(text) < 100 and _CLOCK_TIME.fullmatch(text):
            dates[index], hour, minute, second, meridiem = match.groups("")
            if dates[index] and not hour:  # after a date, 14:03 is hours and minutes
                hour, minute, second = minute, second, "0"
            hours = int(hour or 0)
            if meridiem:
                hours = hours % 12 + (12 if meridiem.lower() == "pm" else 0)
            seconds[index] = 3600 * hours + 60 * float(minute) + float(second)
    seconds, dates = seconds[codes], dates[codes]
    if (dates != dates[0]).any() and not np.isnan(seconds).any() and (days := _count_days(dates)) is not None:
        return seconds + _SECONDS_PER_DAY * (days - days[0])
    is_midnight = np.diff(seconds) < -_SECONDS_PER_DAY / 2
    seconds[1:] += _SECONDS_PER_DAY * np.cumsum(is_midnight)
    seconds[1:][(dates[1:] != dates[:-1]) & ~is_midnight] = np.nan
    return seconds

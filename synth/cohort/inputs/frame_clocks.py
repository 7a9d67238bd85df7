"""The clock of a DataFrame, which is a level of its index or a column."""

from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from synth.cohort.prepare.grid import MIN_UNAMBIGUOUS_RATE
from synth.cohort.readers.parsing.timestamps import SECONDS_PER_UNIT, parse_time_unit
from synth.cohort.readers.roles import infer_role_from_name, is_time_name
from synth.cohort.timing.clocks import fit_uniform_clock
from synth.core import lazy
from synth.core.arrays import Array
from synth.errors import InputError

# For each sample whose clock is not regular, by index: its rows' times in sampling steps.
type Ticks = Mapping[int, Array]

_MAX_RATE_ERROR = 0.05  # between the stated rate and the clock's


class FrameClock(NamedTuple):
    name: Any
    level: int | None  # of the index; None for a column
    scale: float | None  # seconds per unit of `read_times`, if known

    def read_times(self, frame: Any) -> Array:
        """Return the time since the first row, and NaN for a row that has none."""
        if find_time_level(frame.index) != self.level or (self.level is None and self.name not in frame):
            raise InputError("Only some DataFrames of X have timestamps. Give them to all or to none.")
        column = frame[self.name] if self.level is None else frame.index.get_level_values(self.level)
        times = lazy.pandas.Series(column)
        if times.dtype.kind not in "iufmM":
            times = lazy.pandas.to_datetime(times, errors="coerce", format="mixed", utc=True)
        if times.isna().all():
            return np.full(len(times), np.nan)
        elapsed = times - times.min()  # before the conversion, since float64 cannot hold Unix nanoseconds
        elapsed = elapsed.dt.total_seconds() if elapsed.dtype.kind == "m" else elapsed
        return elapsed.to_numpy(np.float64, na_value=np.nan)


def find_time_level(index: Any) -> int | None:
    """Return the last level of `index` that has a time type or name. An unnamed integer level is none."""
    for level, name in reversed(list(enumerate(index.names))):
        kind = index.get_level_values(level).dtype.kind
        if kind in "mM" or (kind == "f" if name is None else is_time_name(str(name).removesuffix("points"))):
            return level
    return None


def find_clock(frame: Any, *, exclude: Container[Any]) -> FrameClock | None:
    """Return the time level of the index, or else the first time column that is not in `exclude`."""
    if (level := find_time_level(frame.index)) is not None:
        column = frame.index.get_level_values(level)
    else:
        columns = (column for name, column in frame.items() if name not in exclude)
        if (column := next(filter(_is_time_column, columns), None)) is None:
            return None
    unit = parse_time_unit(str(column.name)) if column.dtype.kind in "iuf" else "s"
    return FrameClock(column.name, level, SECONDS_PER_UNIT[unit] if unit else None)


def _is_time_column(column: Any) -> bool:
    name, kind = str(column.name), column.dtype.kind
    if kind in "mM" or infer_role_from_name(name) == "time":
        return True
    return kind in "iuf" and is_time_name(name) and (column.diff() < 0).mean() < 0.1


def convert_to_ticks(
    clock: FrameClock, times: Sequence[Array], rate: float | None
) -> tuple[float | None, Ticks]:
    """Return `rate` or else the clock's, if its unit is known, and the ticks of the irregular samples."""
    steps = [np.diff(sample) for sample in times]
    all_steps = np.concatenate(steps)
    # With so few steps it is a date rather than a clock. The caller refuses an invalid rate.
    if np.count_nonzero(all_steps > 0) < 3 or (rate is not None and not 0 < rate < np.inf):
        return rate, {}
    interval = np.median(all_steps[all_steps > 0])
    step = all_steps[(all_steps >= 0) & (all_steps <= 1.5 * interval)].mean()
    scale = clock.scale or (1.0 if 1 / step >= MIN_UNAMBIGUOUS_RATE and not rate else None)
    longest = max(times, key=len) * (scale or 1)
    fitted = np.isfinite(longest).all() and fit_uniform_clock(longest, np.zeros((1, len(longest))), None)
    if fitted:  # rounded timestamps bias the mean of the typical steps
        step = 1 / (fitted.rate * (scale or 1))
    if scale and not rate:
        rate = fitted.rate if fitted else float(f"{1 / (step * scale):.4g}")
    # A stated rate fixes the unit of a numeric clock.
    scales = [scale] if scale else SECONDS_PER_UNIT.values()
    factors = [unit * rate for unit in scales if rate and abs(step * unit * rate - 1) < _MAX_RATE_ERROR]
    if scale and not factors and (all_steps != 0).all():
        raise InputError(
            f"rate={rate:g} contradicts the timestamps of X, which give {1 / (step * scale):.4g} Hz. "
            "Correct rate, or drop the timestamps."
        )
    ticks = {}
    for index, sample_steps in enumerate(steps):
        is_regular = ((sample_steps == 0) | (np.abs(sample_steps - interval) <= 0.45 * interval)).all()
        # A sample at another rate is irregular too, unless repeated timestamps hide its rate.
        drift = abs(sample_steps.sum() / step - len(sample_steps)) if sample_steps.all() else 0
        if not is_regular or drift > 1 + _MAX_RATE_ERROR * len(sample_steps):
            ticks[index] = times[index] * (factors[0] if factors else 1 / step)
    return rate, ticks

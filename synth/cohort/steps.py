"""Preparation steps. Each acts independently on one uniformly sampled segment of one repetition."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from synth.cohort.timing import resampling
from synth.cohort.timing.resampling import MIN_SAMPLES, check_size, resample_signal, resample_spline
from synth.core import lazy
from synth.core.arrays import Array
from synth.core.plugins import Plugin, Registry
from synth.errors import InputError

type BalanceTarget = Literal["smallest", "largest"] | PositiveInt


@dataclass(frozen=True, slots=True)
class Segment:
    values: Array  # (channel, time), finite; read-only
    rate: float
    suffix: str = ""  # distinguishes the segments of one repetition
    start: float = 0.0  # seconds since the start of the repetition, without its gaps


class Step(Plugin):
    @abstractmethod
    def apply(self, segment: Segment) -> list[Segment]:
        """Return the segments that result from `segment`, or none if it is too short."""

    def keeps_level(self) -> bool:
        """Return whether the step preserves offset and scale, so that physical bounds still apply."""
        return isinstance(self, Resample | Crop | Window | Stretch | Balance)


class Resample(Step):
    """Low-pass filter and resample. `cohort.rate` sets the rate of the last such step."""

    rate: PositiveFloat | None = None  # cohort.rate replaces that of the last such step

    def apply(self, segment: Segment) -> list[Segment]:
        rate = self.rate or segment.rate
        resampling.check_rates(segment.rate, rate)
        return [replace(segment, values=resample_signal(segment.values, segment.rate, rate), rate=rate)]


class Filter(Step):
    """A zero-phase Butterworth filter with a pass band of `low` to `high` Hz, and a notch filter."""

    low: PositiveFloat | None = None  # the pass band's lower edge in Hz
    high: PositiveFloat | None = None  # its upper edge in Hz
    notch: PositiveFloat | None = None  # a frequency in Hz to remove, with a quality factor of 30
    order: int = Field(4, ge=1, le=12)  # of the Butterworth filter

    @model_validator(mode="after")
    def _check_frequencies(self) -> Self:
        if not (self.low or self.high or self.notch):
            raise ValueError("a filter needs `low`, `high` or `notch`, in Hz.")
        if self.low and self.high and self.low >= self.high:
            raise ValueError("`low` must be below `high`: the filter keeps what lies between them.")
        return self

    def keeps_level(self) -> bool:
        return self.low is None

    def apply(self, segment: Segment) -> list[Segment]:
        edges = [edge for edge in (self.low, self.high, self.notch) if edge]
        if max(edges) >= segment.rate / 2:
            raise InputError(
                f"cannot be filtered at {max(edges):g} Hz, since its rate is {segment.rate:g} Hz by then. "
                "Lower the frequency, or put a `resample` step after the filter in cohort.prepare."
            )
        pad_length = min(segment.values.shape[1] - 1, round(3 * segment.rate / min(edges)) + 6 * self.order)
        sections = _design_sections(self, segment.rate)
        values = lazy.scipy.signal.sosfiltfilt(sections, segment.values, padlen=pad_length)
        return [replace(segment, values=values)]


@lru_cache(maxsize=64)
def _design_sections(step: Filter, rate: float) -> Array:
    signal = lazy.scipy.signal
    edges = {"highpass": step.low, "lowpass": step.high}
    sections = [
        signal.butter(step.order, edge, band, fs=rate, output="sos") for band, edge in edges.items() if edge
    ]
    if step.notch:
        sections.append(signal.tf2sos(*signal.iirnotch(step.notch, 30, fs=rate)))
    return np.concatenate(sections)


class Detrend(Step):
    """Subtracts each channel's least-squares polynomial."""

    degree: int = Field(1, ge=1, le=10)  # of the polynomial

    def apply(self, segment: Segment) -> list[Segment]:
        time = np.linspace(-1, 1, segment.values.shape[1])
        basis = np.linalg.qr(np.polynomial.legendre.legvander(time, self.degree)).Q
        return [replace(segment, values=segment.values - segment.values @ basis @ basis.T)]


class Centre(Step):
    """Subtracts each channel's mean."""

    def apply(self, segment: Segment) -> list[Segment]:
        return [replace(segment, values=segment.values - segment.values.mean(1, np.float64, keepdims=True))]


class Standardise(Step):
    """Scales each channel to zero mean and unit variance. A constant channel becomes 0."""

    def apply(self, segment: Segment) -> list[Segment]:
        centred = segment.values - segment.values.mean(1, np.float64, keepdims=True)
        std = centred.std(1, keepdims=True)
        is_varying = std > np.finfo(np.float32).eps * np.abs(segment.values).max(1, keepdims=True)
        return [replace(segment, values=np.divide(centred, std, np.zeros_like(centred), where=is_varying))]


class Crop(Step):
    """Keeps at most `seconds`, from `start` seconds on."""

    start: NonNegativeFloat = 0.0  # seconds to skip
    seconds: PositiveFloat | None = None  # the maximum duration

    def apply(self, segment: Segment) -> list[Segment]:
        skipped = round(self.start * segment.rate)
        length = round(self.seconds * segment.rate) if self.seconds else None
        values = segment.values[:, skipped:][:, :length]
        return [replace(segment, values=values, start=segment.start + skipped / segment.rate)]


class Window(Step):
    """Whole windows of `seconds`, one every `hop` seconds."""

    seconds: PositiveFloat  # in each window
    hop: PositiveFloat | None = None  # seconds from one window to the next

    def apply(self, segment: Segment) -> list[Segment]:
        values, rate, suffix = segment.values, segment.rate, segment.suffix
        width = round(self.seconds * rate)
        hop = self.hop * rate if self.hop else width
        if width < MIN_SAMPLES or hop < 1 - 1e-9:
            raise InputError(
                f"at {rate:g} Hz, a window needs {MIN_SAMPLES} samples and a hop needs one. "
                "cohort.window and cohort.hop are in seconds: lengthen them."
            )
        count = int((values.shape[1] - width) / hop + 1e-9 + 1)
        check_size(len(values), count * width)
        starts = (round(index * hop) for index in range(count))
        return [
            Segment(values[:, index : index + width], rate, f"{suffix}@{index}", segment.start + index / rate)
            for index in starts
        ]


class Stretch(Step):
    """Resamples to `points` samples. The rate changes to match, which preserves duration and frequencies."""

    points: int = Field(ge=MIN_SAMPLES, le=10_000_000)  # in the result

    def apply(self, segment: Segment) -> list[Segment]:
        check_size(len(segment.values), self.points)
        step = (segment.values.shape[1] - 1) / (self.points - 1)
        values = segment.values if step == 1 else resample_spline(segment.values, self.points, step=step)
        return [replace(segment, values=values, rate=segment.rate / step)]


class Balance(Step):
    """Equalises the class sizes. It acts after the split, on the training partition only."""

    to: BalanceTarget = "smallest"  # `smallest`, `largest` or a count

    def apply(self, segment: Segment) -> list[Segment]:
        return [segment]


_BUILT_IN_STEPS = (Resample, Filter, Detrend, Centre, Standardise, Crop, Window, Stretch, Balance)
_STEP_PATHS = {step.__name__.lower(): f"{__name__}:{step.__name__}" for step in _BUILT_IN_STEPS}
STEPS: Registry[Step] = Registry(Step, "cohort.prepare", "imfsynth.steps", _STEP_PATHS)

"""Recipes that transform the time axis. All channels share the transform, and lengths are preserved."""

from abc import abstractmethod
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from synth.core.arrays import Array
from synth.recipes import kernels
from synth.recipes.kernels.rng import draw_normal, draw_uniform
from synth.recipes.transform import Transform, TransformInput
from synth.recipes.transforms.amplitude import compute_spline_coefficients


class TimeMap(Transform):
    """A piecewise linear map of time."""

    moves_discrete: ClassVar[bool] = True

    @abstractmethod
    def draw_knots(self, keys: Array, last: Array) -> tuple[list[Array], list[Array]]:
        """Return the output times of the knots, from 0 to the index `last`, and their input times."""

    def apply(self, inputs: TransformInput, out: Array) -> None:
        knots = self.draw_knots(inputs.keys, inputs.signals.lengths - 1.0)
        new_times, old_times = map(np.column_stack, knots)
        kernels.timing.warp_piecewise_linear(inputs.signals, new_times, old_times, inputs.data.discrete, out)


class WindowSlice(TimeMap):
    """Crop to the fraction `share` of the length, and stretch the window to the original length."""

    share: float = Field(0.9, gt=0, le=1)  # fraction of the length that is kept

    def draw_knots(self, keys: Array, last: Array) -> tuple[list[Array], list[Array]]:
        start = draw_uniform(keys, 1)[:, 0] * (1 - self.share) * last
        return [np.zeros_like(last), last], [start, start + self.share * last]


class WindowWarp(TimeMap):
    """Stretch a window by one of `factors`, and then the whole signal to its original length."""

    share: float = Field(0.1, gt=0, lt=1)  # fraction of the length that is warped
    # Each sample uses one, chosen uniformly.
    factors: tuple[Annotated[float, Field(ge=0.01, le=100)], ...] = Field((0.5, 2.0), min_length=1)

    def draw_knots(self, keys: Array, last: Array) -> tuple[list[Array], list[Array]]:
        start_draws, factor_draws = draw_uniform(keys, 2).T
        zero, start = np.zeros_like(last), start_draws * (1 - self.share) * last
        width = self.share * np.array(self.factors)[(factor_draws * len(self.factors)).astype(int)]
        total = 1 - self.share + width
        new_times = [zero, start / total, (start + width * last) / total, last]
        return new_times, [zero, start, start + self.share * last, last]


class TimeShift(TimeMap):
    """Shift by a whole number of points in either direction, and fill the gap by reflection."""

    share: float = Field(0.1, gt=0, le=1)  # maximum shift, as a fraction of the length

    def draw_knots(self, keys: Array, last: Array) -> tuple[list[Array], list[Array]]:
        shift_draws, sign_draws = draw_uniform(keys, 2).T
        zero, is_delay = np.zeros_like(last), sign_draws < 0.5
        shift = np.ceil(shift_draws * self.share * last)
        new_times = [zero, np.where(is_delay, shift, last - shift), last]
        return new_times, [shift, np.where(is_delay, zero, last), last - shift]


class TimeWarp(Transform):
    """Vary the speed along a cubic spline through normally distributed factors with mean 1."""

    sigma: float = Field(0.2, ge=0, le=10)  # the speed's standard deviation
    knots: int = Field(4, ge=1, le=64)  # interior knots

    moves_discrete: ClassVar[bool] = True

    def apply(self, inputs: TransformInput, out: Array) -> None:
        coefficients = compute_spline_coefficients(1 + self.sigma * draw_normal(inputs.keys, self.knots + 2))
        kernels.timing.warp_by_speed(inputs.signals, coefficients, inputs.data.discrete, out)


class Permutation(Transform):
    """Split into 2 to `max_segments` equal segments, and permute them."""

    max_segments: int = Field(5, ge=2, le=1024)  # the count is uniform from 2 to this

    moves_discrete: ClassVar[bool] = True

    def apply(self, inputs: TransformInput, out: Array) -> None:
        draws, segments = draw_uniform(inputs.keys, self.max_segments + 1), np.arange(self.max_segments)
        counts = 2 + (draws[:, 0] * (self.max_segments - 1)).astype(np.int64)
        counts = np.minimum(counts, inputs.signals.lengths)
        is_unused = segments >= counts[:, None]
        orders = np.argsort(np.where(is_unused, np.inf, draws[:, 1:]), axis=1)
        is_identity = ((orders == segments) | is_unused).all(1)
        orders[is_identity] = (segments + 1) % counts[is_identity, None]
        kernels.timing.reorder_segments(inputs.signals, counts, orders, out)

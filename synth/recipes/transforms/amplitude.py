"""Recipes that preserve the time axis: scaling, additive noise and phase randomisation."""

from abc import abstractmethod
from functools import cache
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from synth.core import lazy
from synth.core.arrays import Array, Signals
from synth.errors import InputError
from synth.recipes import kernels
from synth.recipes.base import InputKind, TrainingData
from synth.recipes.kernels.rng import draw_normal, draw_uniform
from synth.recipes.transform import Transform, TransformInput


def compute_centres(signals: Signals, *, centred: bool) -> Array:
    """Return the (sample, channel) fixed points of a linear map: the means if `centred`, and else zeros."""
    if centred:
        return kernels.amplitude.compute_moments(signals)[0]
    return np.zeros((len(signals.lengths), signals.channels))


@cache
def _compute_spline_basis(knot_count: int) -> Array:
    """Return (knot, piece, power): the natural cubic spline through each unit vector, on uniform knots."""
    identity = np.eye(knot_count)
    system = 4 * identity + np.eye(knot_count, k=1) + np.eye(knot_count, k=-1)
    curvature = np.zeros_like(identity)
    curvature[1:-1] = np.linalg.solve(system[1:-1, 1:-1], 6 * np.diff(identity, 2, axis=0))
    slope = np.diff(identity, axis=0) - (2 * curvature[:-1] + curvature[1:]) / 6
    return np.stack([identity[:-1], slope, curvature[:-1] / 2, np.diff(curvature, axis=0) / 6]).T


def compute_spline_coefficients(values: Array) -> Array:
    """Convert (..., knot) `values` to (..., piece, power) coefficients."""
    basis = _compute_spline_basis(values.shape[-1])
    return sum((values[..., knot, None, None] * spline for knot, spline in enumerate(basis)), np.zeros(1))


class Gain(Transform):
    """Multiply by a factor that is constant over time."""

    per_channel: bool = False  # draw a factor for each channel, instead of one for the sample
    centred: bool = False  # scale about each channel's mean, for signals with an arbitrary offset

    @abstractmethod
    def draw_factors(self, keys: Array, count: int) -> Array: ...

    def apply(self, inputs: TransformInput, out: Array) -> None:
        sample_count, channel_count = out.shape[:2]
        factor_count = channel_count if self.per_channel else 1
        factors = self.draw_factors(inputs.keys, factor_count) * np.ones(channel_count)
        centres = compute_centres(inputs.signals, centred=self.centred and not inputs.data.is_table)
        sources = np.tile(np.arange(channel_count)[:, None], (sample_count, 1, 1))
        bias = (1 - factors) * centres
        kernels.amplitude.combine_channels(inputs.signals, sources, factors[..., None], bias, out)


class Scaling(Gain):
    """Multiply by a normally distributed factor with mean 1."""

    sigma: float = Field(0.1, ge=0, le=10)  # the factor's standard deviation

    takes: ClassVar[frozenset[InputKind]] = frozenset({"signals", "rows"})

    def draw_factors(self, keys: Array, count: int) -> Array:
        return 1 + self.sigma * draw_normal(keys, count)


class LogNormalGain(Gain):
    """Multiply by a log-normal factor with median 1, which never changes the sign."""

    sigma: float = Field(0.5, ge=0, le=5)  # standard deviation of the factor's natural logarithm

    def draw_factors(self, keys: Array, count: int) -> Array:
        return np.exp(self.sigma * draw_normal(keys, count))


class SignFlip(Gain):
    """Negate a fraction of the samples. Adrán Otero et al. (2022) call this rotation."""

    probability: float = Field(0.5, ge=0, le=1)  # that a sample is negated; the others are copies

    def draw_factors(self, keys: Array, count: int) -> Array:
        return np.where(draw_uniform(keys, count) < self.probability, -1.0, 1.0)


class MagnitudeWarp(Transform):
    """Multiply each channel by a cubic spline through normally distributed factors with mean 1."""

    sigma: float = Field(0.2, ge=0, le=10)  # the factors' standard deviation
    knots: int = Field(4, ge=1, le=64)  # interior knots
    centred: bool = False  # scale about each channel's mean, for signals with an arbitrary offset

    def apply(self, inputs: TransformInput, out: Array) -> None:
        shape = *out.shape[:2], self.knots + 2
        factors = 1 + self.sigma * draw_normal(inputs.keys, shape[1] * shape[2]).reshape(shape)
        centres = compute_centres(inputs.signals, centred=self.centred)
        coefficients = compute_spline_coefficients(factors)
        kernels.amplitude.multiply_by_splines(inputs.signals, coefficients, centres, out)


def compute_stratum_std(data: TrainingData, members: Array, recipe_name: str) -> Array:
    """Return the standard deviation over `members` of each feature, or of each channel over all points."""
    signals = data.signals.take(members)
    if not data.is_table:
        means, stds = kernels.amplitude.compute_moments(signals)
        return np.sqrt(means.var(0) + (stds**2).mean(0))
    if len(members) < 2:
        stratum = next(stratum for stratum, indices in data.members.items() if members[0] in indices)
        raise InputError(
            f"Class {stratum!r} has one training row, so recipe={recipe_name} cannot estimate its variance. "
            "Add rows, or raise split.train_fraction."
        )
    rows = signals.data[signals.starts[:, None] + np.arange(signals.lengths[0])]
    return rows.std(0, ddof=1, dtype=np.float64)


class Jitter(Transform):
    """Add white noise, `sigma` times the standard deviation of each channel (of a feature: in its class)."""

    sigma: float = Field(0.03, ge=0, le=100)  # relative to each channel's standard deviation

    takes: ClassVar[frozenset[InputKind]] = frozenset({"signals", "rows"})

    def learn(self, data: TrainingData, members: Array) -> Array | None:
        return compute_stratum_std(data, members, self.name) if data.is_table else None

    def apply(self, inputs: TransformInput, out: Array) -> None:
        amplitude = kernels.amplitude
        if inputs.statistics is None:
            amplitude.add_relative_noise(inputs.signals, inputs.keys, self.sigma, out)
        else:
            stds = np.tile((self.sigma * inputs.statistics).astype(np.float32), (len(out), 1))
            add_noise = amplitude.add_feature_noise if inputs.data.is_table else amplitude.add_noise
            add_noise(inputs.signals, inputs.keys, stds, out)


class Gaussian(Jitter):
    """Virtual samples: a normal draw centred on a real sample, with `sigma` times its class's `spread`."""

    sigma: float = Field(1.0, ge=0, le=100)
    # The scale of the noise: the class's standard error, or its standard deviation.
    spread: Literal["standard_error", "deviation"] = "standard_error"

    def learn(self, data: TrainingData, members: Array) -> Array:
        std = compute_stratum_std(data, members, self.name)
        return std / np.sqrt(len(members)) if self.spread == "standard_error" else std


class Surrogate(Transform):
    """Shift every frequency's phase. Channels share the shifts, so spectra and cross-spectra are kept."""

    strength: float = Field(1.0, ge=0, le=1)  # maximum phase shift in either direction, as a fraction of pi

    def apply(self, inputs: TransformInput, out: Array) -> None:
        kernels.amplitude.copy_signals(inputs.signals, out)
        for length in np.unique(inputs.signals.lengths):
            samples = np.flatnonzero(inputs.signals.lengths == length)
            bin_count = (length - 1) // 2  # the DC and Nyquist terms must stay real
            draws = draw_uniform(inputs.keys[samples], bin_count)
            angles = ((draws - 0.5) * (2 * np.pi * self.strength)).astype(out.dtype)
            spectra = lazy.scipy.fft.rfft(out[samples, :, :length], overwrite_x=True)
            spectra[..., 1 : bin_count + 1] *= (np.cos(angles) + 1j * np.sin(angles))[:, None]
            out[samples, :, :length] = lazy.scipy.fft.irfft(spectra, length, overwrite_x=True)

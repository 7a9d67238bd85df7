"""Recipes that average a recording with partners from its stratum."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from synth.core import lazy
from synth.core.arrays import NO_DONOR, Array, Signals
from synth.features.statistics import replace_zeros
from synth.recipes import kernels
from synth.recipes.base import InputKind
from synth.recipes.kernels.rng import draw_uniform
from synth.recipes.transform import Transform, TransformInput


def standardise_channels(values: Array) -> Array:
    """Z-score each channel, so that units and offsets do not affect dynamic time warping."""
    centred = values - values.mean(1, keepdims=True, dtype=np.float64)
    return centred / replace_zeros(centred.std(1, keepdims=True))


class Mixup(Transform):
    """A weighted mean of two recordings. The one with the larger weight sets the length and rate."""

    alpha: float = Field(1.0, ge=0.01, le=1000)  # weights follow Beta(alpha, alpha)

    takes: ClassVar[frozenset[InputKind]] = frozenset({"signals", "rows"})

    def count_partners(self) -> int:
        return 1

    def draw_weights(self, keys: Array) -> Array:
        weights = lazy.scipy.special.betaincinv(self.alpha, self.alpha, 0.5 + draw_uniform(keys, 1) / 2)
        return np.hstack([weights, 1 - weights])

    def apply(self, inputs: TransformInput, out: Array) -> None:
        data, partners = inputs.data, inputs.partners[:, 0]
        weights = self.draw_weights(inputs.keys)[:, 0].copy()
        steps = np.ones(len(out)) if data.is_table else data.rates[partners] / inputs.rates
        kernels.amplitude.blend_signals(inputs.signals, data.signals.take(partners), weights, steps, out)


class Spawner(Transform):
    """SPAWNER (Kamycki et al. 2020): average two recordings along a warp forced through a random point."""

    sigma: float = Field(0.05, ge=0, le=100)  # noise, relative to each channel's standard deviation
    band: float = Field(0.1, gt=0, le=1)  # radius of the warping window, as a fraction of the length

    def count_partners(self) -> int:
        return 1

    def apply(self, inputs: TransformInput, out: Array) -> None:
        averages = np.empty_like(out)
        for sample, (waypoint,) in enumerate(draw_uniform(inputs.keys, 1)):
            signal = inputs.signals.get_signal(sample)
            partner = inputs.data.signals.get_signal(inputs.partners[sample, 0])
            averages[sample, :, : signal.shape[1]] = self._average_pair(signal, partner, waypoint)
        signals = Signals.from_padded(averages, inputs.signals.lengths)
        kernels.amplitude.add_relative_noise(signals, inputs.keys, self.sigma, out)

    def _average_pair(self, signal: Array, partner: Array, waypoint: float) -> list[Array]:
        first, second, length = standardise_channels(signal), standardise_channels(partner), partner.shape[1]
        row, column, radius = int(waypoint * signal.shape[1]), int(waypoint * length), self.band * length
        # Both segments use the radius of the whole path, which is a larger fraction of their lengths.
        compute_path = kernels.timing.compute_dtw_path
        head = compute_path(first[:, : row + 1], second[:, : column + 1], radius / (column + 1))
        tail = compute_path(first[:, row:], second[:, column:], radius / (length - column))
        rows, columns = np.r_[head[0], row + tail[0][1:]], np.r_[head[1], column + tail[1][1:]]
        path_times = rows / max(rows[-1], 1) + columns / max(columns[-1], 1)
        times = np.linspace(0, path_times[-1], signal.shape[1])
        return [np.interp(times, path_times, mean) for mean in (signal[:, rows] + partner[:, columns]) / 2]


class Barycentre(Transform):
    """DTW barycentre averaging (Petitjean et al. 2011) with random weights, timed like the first donor."""

    partners: int = Field(2, ge=1, le=64)  # other recordings in each average
    iterations: int = Field(3, ge=1, le=100)  # of warping and averaging
    band: float = Field(0.1, gt=0, le=1)  # radius of the warping window, as a fraction of the length

    def count_partners(self) -> int:
        return self.partners

    def draw_weights(self, keys: Array) -> Array:
        return 0.25 + draw_uniform(keys, self.partners + 1)  # the offset makes every donor contribute

    def apply(self, inputs: TransformInput, out: Array) -> None:
        for sample, weights in enumerate(self.draw_weights(inputs.keys)):
            partners = [index for index in inputs.partners[sample] if index != NO_DONOR]
            signals = [inputs.signals.get_signal(sample), *map(inputs.data.signals.get_signal, partners)]
            weights = weights[: len(signals)]
            out[sample, :, : signals[0].shape[1]] = self._compute_barycentre(signals, weights / weights.sum())

    def _compute_barycentre(self, signals: list[Array], weights: Array) -> Array:
        average, standardised = signals[0], list(map(standardise_channels, signals))
        for _ in range(self.iterations):
            reference, average = standardise_channels(average), np.zeros(average.shape)
            for signal, query, weight in zip(signals, standardised, weights, strict=True):
                rows, columns = kernels.timing.compute_dtw_path(reference, query, self.band)
                run_starts = np.flatnonzero(np.diff(rows, prepend=-1))
                sums = np.add.reduceat(signal[:, columns], run_starts, axis=1)
                average += weight * sums / np.bincount(rows)
        return average

"""A conditional GAN (Mirza and Osindero 2014), trained on all training recordings."""

import math
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from pydantic import Field

from synth.cohort.timing.resampling import stretch_signal
from synth.core import lazy
from synth.core.arrays import NO_DONOR, Array, Batch
from synth.core.hashing import make_rng
from synth.errors import InputError
from synth.features.statistics import replace_zeros
from synth.recipes.base import InputKind, Recipe, SampleGenerator, SampleRange, TrainingData
from synth.recipes.generative import networks
from synth.recipes.generative.networks import LATENT_SIZE, LENGTH_MULTIPLE, STRIDE, WIDTHS, run_generator
from synth.recipes.kernels.rng import draw_normal


class ConditionalGan(Recipe):
    """A conditional GAN. A sample has no donors, and the length and rate of a recording of its class."""

    steps: int = Field(800, ge=1, le=1_000_000)  # training steps
    batch_size: int = Field(32, ge=2, le=1024)  # recordings per step
    learning_rate: float = Field(5e-4, gt=0, le=0.1)  # of both networks
    points: int = Field(1024, ge=LENGTH_MULTIPLE, le=65536)  # maximum signal length in the networks

    takes: ClassVar[frozenset[InputKind]] = frozenset({"signals", "rows"})

    def needs_recordings(self) -> bool:
        return False

    def compute_length(self, data: TrainingData) -> int:
        """Return the signal length of the networks."""
        length = min(int(data.signals.lengths.max()), self.points)
        return 1 if data.is_table else math.ceil(length / LENGTH_MULTIPLE) * LENGTH_MULTIPLE

    def learn_parameters(self, data: TrainingData, seed: int) -> dict[str, Array]:
        signals = [data.signals.get_signal(index) for index in range(len(data))]
        signals, length = [row.T for row in signals] if data.is_table else signals, self.compute_length(data)
        real = np.empty((len(signals), len(signals[0]), length))
        for row, signal in zip(real, signals, strict=True):
            if (padding := length - signal.shape[1]) < 0:
                row[:] = _resize_signal(signal, length)
            else:
                row[:] = np.pad(signal, ((0, 0), (0, padding)), "symmetric")
        parameters = {"mean": real.mean((0, 2))[:, None], "std": real.std((0, 2))[:, None]}
        real = (real - parameters["mean"]) / replace_zeros(parameters["std"])
        layers = networks.train_generator(
            np.ascontiguousarray(real.mT, np.float32),
            list(data.members.values()),
            make_rng(seed, "gan"),
            stride=1 if data.is_table else STRIDE,
            steps=self.steps,
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
        )
        for index, (weight, bias) in enumerate(layers):
            if not np.isfinite(weight).all():
                raise InputError("The GAN's training diverged. Lower recipe.learning_rate.")
            parameters |= {f"weight{index}": weight, f"bias{index}": bias}
        for channel in np.flatnonzero(data.discrete):
            channel_values = np.concatenate([signal[channel] for signal in signals])
            parameters[f"levels{channel}"] = np.unique(channel_values)
        return parameters

    def fit(self, data: TrainingData, counts: Mapping[str, int], seed: int) -> SampleGenerator:
        return GanGenerator(self.get_parameters(data, seed), data, self.compute_length(data), seed)


def _resize_signal(values: Array, length: int) -> Array:
    """Stretch `values` to `length` points, after a moving average that limits aliasing."""
    width = max(round(values.shape[1] / length), 1)
    smoothed = lazy.scipy.ndimage.uniform_filter1d(values, width, mode="nearest")
    return stretch_signal(smoothed.astype(np.float64), length)


class GanGenerator(SampleGenerator):
    """Each sample takes its length, rate and numeric target from a template recording of its stratum."""

    def __init__(self, parameters: Mapping[str, Array], data: TrainingData, length: int, seed: int) -> None:
        self.data, self.seed, self.fitted_indices = data, seed, range(len(data))
        self.mean, self.std = parameters["mean"], parameters["std"]
        self.layers = [(parameters[f"weight{i}"], parameters[f"bias{i}"]) for i in range(len(WIDTHS) + 1)]
        self.levels = {channel: parameters[f"levels{channel}"] for channel in np.flatnonzero(data.discrete)}
        if data.signals.lengths.max() > length and not data.is_table:
            self.warnings = [f"The GAN saw recordings squeezed to {length} points, and nothing finer."]

    def generate(self, request: SampleRange, out: Array) -> Batch:
        data, members = self.data, self.data.members[request.stratum]
        templates = members[request.indices % len(members)]
        lengths, stride = data.signals.lengths[templates], 1 if data.is_table else STRIDE
        one_hot = np.tile([stratum == request.stratum for stratum in data.members], (len(out), 1))
        noise = draw_normal(request.derive_keys(self.seed), LATENT_SIZE)
        codes = np.hstack([noise, one_hot], dtype=np.float32)
        for sample, code, length in zip(out, codes, lengths, strict=True):
            values = run_generator(self.layers, code[None], stride, np)[0].T * self.std + self.mean
            if not data.is_table:
                values = values[:, :length] if length <= values.shape[1] else _resize_signal(values, length)
            for channel, levels in self.levels.items():
                values[channel] = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, values[channel])]
            sample[:, :length] = values.T if data.is_table else values
        donors, targets = np.full((len(out), 1), NO_DONOR), data.targets[templates]
        return Batch(request.stratum, out, lengths, data.rates[templates], donors, targets=targets)

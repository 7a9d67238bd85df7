"""The interface of every feature step, which maps each signal to one row."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import batched
from typing import Literal

import numpy as np

from synth.cohort.types import Cohort, Traits
from synth.config.project import find_preset
from synth.core.arrays import Array, Batch
from synth.core.plugins import Plugin, Registry
from synth.core.threads import parallel_map
from synth.errors import InputError

MAX_STACK_VALUES = 1 << 17


def compute_stacked_rows(
    measure: Callable[[Array, float], Array], signals: Sequence[Array], rates: Sequence[float] | Array
) -> Array:
    """Return a float32 row per signal, from `measure(stack, rate)` on stacks of equal length and rate."""
    groups = defaultdict(list)
    for index, (signal, rate) in enumerate(zip(signals, rates, strict=True)):
        groups[signal.size, float(rate)].append(index)
    chunks: list[tuple[int, ...]] = []
    for (size, _), indices in groups.items():
        chunks += batched(indices, max(1, MAX_STACK_VALUES // size), strict=False)

    def measure_chunk(indices: tuple[int, ...]) -> Array:
        stack = np.array([signals[index] for index in indices], np.float64)
        return measure(stack, float(rates[indices[0]])).reshape(len(stack), -1).astype(np.float32)

    return np.concatenate(parallel_map(measure_chunk, chunks))[np.argsort(np.concatenate(chunks))]


class FeatureStep(Plugin):
    """Each row depends on one signal only, so a step has no fitted state and cannot leak."""

    when: Literal["before", "after"] = "before"  # whether it runs before or after synthesis

    @abstractmethod
    def columns(self, unit: str) -> dict[str, str]:
        """Return the name and unit of each feature of a channel measured in `unit`."""

    @abstractmethod
    def measure(self, stack: Array, rate: float) -> Array:
        """Map `stack`, (sample, channel, time), to (sample, channel, feature)."""

    def compute_rows(self, signals: Sequence[Array], rates: Sequence[float] | Array) -> Array:
        return compute_stacked_rows(self.measure, signals, rates)

    def transform_traits(self, signal_traits: Traits) -> Traits:
        if signal_traits.kind != "signals":
            raise InputError(f"features={self.name} needs signals, but this is a table. Set features=none.")
        units = {
            f"{channel}.{name}": unit
            for channel, channel_unit in zip(signal_traits.channels, signal_traits.units, strict=True)
            for name, unit in self.columns(channel_unit).items()
        }
        table_traits = replace(signal_traits, kind="rows", drawing=False, discrete=(), sensors=(), bounds=())
        return replace(table_traits, channels=tuple(units), units=tuple(units.values()))

    def transform_cohort(self, cohort: Cohort) -> Cohort:
        traits, recordings = self.transform_traits(cohort.traits), cohort.recordings
        signals, rates = [item.values for item in recordings], [item.rate for item in recordings]
        pairs = zip(recordings, self.compute_rows(signals, rates) if recordings else (), strict=True)
        rows = tuple(replace(recording, values=row[:, None], rate=0.0) for recording, row in pairs)
        return replace(cohort, recordings=rows, traits=traits)

    def transform_batch(self, batch: Batch) -> Batch:
        rows = self.compute_rows(batch.to_signals(), batch.rates)[:, :, None]
        lengths, rates = np.ones_like(batch.lengths), np.zeros_like(batch.rates)
        return replace(batch, values=rows, lengths=lengths, rates=rates)


FEATURES: Registry[FeatureStep] = Registry(
    FeatureStep,
    "features",
    "imfsynth.features",
    {"emg": "synth.features.emg:EmgFeatures", "spectrogram": "synth.features.spectrogram:Spectrogram"},
    find_preset,
)

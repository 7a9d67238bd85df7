"""Decode a descriptor to a new waveform.

Decoding draws a Gaussian process with the descriptor's signature and a phase with its rhythm, transports the
process along the flow, restores the signature's levels and band powers, and applies the envelope.
The network sees pre-emphasised signals, since its squared error would otherwise ignore high frequencies.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from synth.core import lazy
from synth.core.arrays import Array
from synth.recipes.generative.flow import rhythm
from synth.recipes.generative.flow.descriptors import Descriptors, analyse_recordings, standardise_signal
from synth.recipes.generative.flow.network import integrate_flow
from synth.recipes.generative.flow.training import Example, train_network
from synth.recipes.generative.signature import SignatureLayout

MAX_CORRELATED_CHANNELS = 128
MAX_TRAINING_VALUES, MIN_EXCERPT_LENGTH = 2**24, 512  # longer recordings give the network an excerpt
POSITION_COUNT, LOCKED_POSITION_COUNT = 3, 16
EMPHASIS = 0.8  # the filter's coefficient, relative to the typical autocorrelation at lag 1


@dataclass(frozen=True)
class WaveformModel:
    """The decoder, as arrays. Its signals are scaled so that a typical recording has unit variance."""

    arrays: Mapping[str, Array]

    @classmethod
    def from_signals(
        cls,
        signals: Sequence[Array],
        rates: Array,
        cells: Array,
        rng: np.random.Generator,
        *,
        is_locked: bool,
        steps: int,
        device: str,
    ) -> Self:
        length = int(np.median([signal.shape[1] for signal in signals]))
        arrays = {"shape": np.array([len(signals[0]), length])}
        model = cls(arrays)
        descriptors, carriers, markers, is_cyclic = analyse_recordings(signals, rates, cells, model.layout)
        autocorrelations = [np.vecdot(values[:, 1:], values[:, :-1]) / values.shape[1] for values in carriers]
        periods = np.exp(descriptors.rhythm[is_cyclic[cells], 0])
        arrays |= descriptors.fit_embedding() | {
            "descriptors": np.hstack(descriptors, dtype=np.float32),
            "part_sizes": np.array([part.shape[1] for part in descriptors]),
            "is_cyclic": is_cyclic,
            "period": np.array(np.median(periods) if len(periods) else 0.0),
            "positions": np.linspace(0, length, LOCKED_POSITION_COUNT if is_locked else POSITION_COUNT),
            "emphasis": EMPHASIS * np.median(autocorrelations, 0).clip(0),
        }
        max_length = max(MAX_TRAINING_VALUES // (len(signals) * len(signals[0])), MIN_EXCERPT_LENGTH)
        examples, signatures = [], descriptors.signatures
        for row, conditions in enumerate(model.build_conditions(arrays["descriptors"], cells)):
            target = standardise_signal(model.apply_emphasis(carriers[row], 1)).T
            times = np.arange(min(len(target), max_length)) + rng.integers(
                max(len(target) - max_length, 0) + 1
            )
            noise = rng.standard_normal((2, target.shape[1], len(times)), np.float32)
            sources = model.synthesise_sources(signatures[row], is_cyclic[cells[row]], noise)
            guides = model.build_guides(markers[row], descriptors.evaluate_envelope(row, times), times)
            examples.append(Example(target[times], sources, guides, conditions))
        probabilities = 1 / (len(is_cyclic) * np.bincount(cells)[cells])
        return cls(arrays | train_network(examples, probabilities, rng, steps=steps, device=device))

    @cached_property
    def layout(self) -> SignatureLayout:
        layout = SignatureLayout(*self.arrays["shape"].tolist())
        return (
            layout if layout.channel_count <= MAX_CORRELATED_CHANNELS else replace(layout, max_group_count=0)
        )

    @cached_property
    def band_layout(self) -> SignatureLayout:
        return replace(self.layout, max_group_count=0)

    def embed_descriptors(self, table: Array) -> Array:
        """Return the leading principal components, in which similar recordings are close."""
        return ((table - self.arrays["centre"])[:, None] @ self.arrays["components"])[:, 0]

    def build_conditions(self, table: Array, cells: Array) -> Array:
        one_hot = cells[:, None] == np.arange(len(self.arrays["is_cyclic"]))
        return np.hstack([self.embed_descriptors(table), 2 * one_hot], dtype=np.float32)

    def build_guides(self, markers: Array, log_amplitudes: Array, times: Array) -> Array:
        """Return the (time, feature) conditions at consecutive `times`: position, amplitude and any phase."""
        centres = self.arrays["positions"]
        offsets = (np.minimum(times, centres[-1])[:, None] - centres) / (centres[1] - centres[0])
        guides = [np.exp(-(offsets**2).clip(max=50)), log_amplitudes.mean(0)[:, None]]
        if period := float(self.arrays["period"]):
            guides.append(rhythm.compute_phase_features(markers - times[0], len(times), period))
        return np.hstack(guides, dtype=np.float32)

    def compute_emphasis(self, frequencies: Array) -> Array:
        """Return the (channel, frequency) power gain of the filter x[t] - a * x[t - 1]. Nyquist is at 1."""
        coefficients = self.arrays["emphasis"][:, None]
        return 1 + coefficients**2 - 2 * coefficients * np.cos(np.pi * frequencies)

    def apply_emphasis(self, values: Array, exponent: int) -> Array:
        """Apply that gain with zero phase, or with an `exponent` of -1 its inverse."""
        gains = self.compute_emphasis(np.arange(values.shape[-1]) / values.shape[-1]) ** (exponent / 2)
        return lazy.scipy.fft.idct(lazy.scipy.fft.dct(values) * gains.astype(values.dtype))

    def synthesise_sources(self, signatures: Array, is_cyclic: Array, noise: Array) -> Array:
        """Return standardised, pre-emphasised Gaussian processes of (..., time, channel)."""
        layout, (levels, log_powers, correlations) = self.layout, self.layout.split_parts(signatures)
        frequencies = (layout.edges[1:] + layout.edges[:-1] - 1) / 2 / layout.edges[-1]
        log_powers = _smooth_harmonics(log_powers, is_cyclic) + np.log(self.compute_emphasis(frequencies))
        signatures = layout.join_parts(0 * levels, log_powers - self._average_bands(log_powers), correlations)
        return layout.synthesise_signals(signatures, noise).mT.astype(np.float32, order="C")

    def decode_descriptors(
        self, table: Array, cells: Array, length: int, rngs: Sequence[np.random.Generator]
    ) -> Array:
        """Return a (channel, time) signal for each row of `table`, each drawn with its own of `rngs`."""
        descriptors, times = Descriptors.from_table(table, self.arrays["part_sizes"]), np.arange(length)
        log_amplitudes = np.array([descriptors.evaluate_envelope(row, times) for row in range(len(table))])
        is_cyclic, guides = self.arrays["is_cyclic"][cells], []
        for row, rng in enumerate(rngs):
            markers = (
                rhythm.draw_markers(descriptors.rhythm[row], length, rng) if is_cyclic[row] else np.empty(0)
            )
            guides.append(self.build_guides(markers, log_amplitudes[row], times))
        noise = np.array([rng.standard_normal(log_amplitudes.shape[1:], np.float32) for rng in rngs])
        sources = self.synthesise_sources(descriptors.signatures, is_cyclic, noise)
        carriers = integrate_flow(self.arrays, sources, np.array(guides), self.build_conditions(table, cells))
        values = self._restore_powers(descriptors, is_cyclic, self.apply_emphasis(carriers.mT, -1))
        medians = np.sort(values)[..., length // 2, None]
        return medians + (values - medians) * np.exp(log_amplitudes)

    def _restore_powers(self, descriptors: Descriptors, is_cyclic: Array, values: Array) -> Array:
        layout = self.band_layout
        _, actual, empty = layout.split_parts(layout.compute_signatures(values))
        expected = descriptors.log_powers.reshape(actual.shape)
        log_powers = actual + _smooth_harmonics(expected - actual, is_cyclic)
        log_powers += self._average_bands(expected) - self._average_bands(log_powers)
        return layout.impose_signatures(
            layout.join_parts(descriptors.levels, log_powers, empty), values, correlate=False
        )

    def _average_bands(self, log_powers: Array) -> Array:
        """Return the log variance of each channel."""
        widths = np.diff(self.layout.edges)
        return np.log((np.exp(log_powers) * widths).sum(-1, keepdims=True) / widths.sum())


def _smooth_harmonics(log_powers: Array, is_cyclic: Array) -> Array:
    """Smooth the bands of cyclic signals, whose harmonics follow the drawn phase and not the signature."""
    smoothed = lazy.scipy.ndimage.gaussian_filter1d(log_powers, 1, mode="nearest")
    return np.where(is_cyclic[..., None, None], smoothed, log_powers)

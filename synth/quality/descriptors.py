"""Fixed-length descriptors of signals of any length and rate, or of table rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from synth.cohort.types import Cohort, Recording
from synth.core import lazy
from synth.core.arrays import Array
from synth.core.threads import parallel_map
from synth.features.base import compute_stacked_rows
from synth.features.spectral import compute_band_power
from synth.features.statistics import compute_mean_square, compute_moments, replace_zeros

BAND_COUNT = 24
WAVEFORM_VALUES = 4096
MIN_SCALE = 0.05  # keeps a nearly constant, dimensionless descriptor from dominating the distances


@dataclass(frozen=True, slots=True)
class Sample:
    label: str
    index: int  # within its class
    values: Array  # (channel, time)
    rate: float
    donors: tuple[int, ...]  # distinct indices into the training cohort, in slot order
    target: float | None = None
    covariates: Mapping[str, str | float] = field(default_factory=dict)  # if the recipe generates them


type Item = Recording | Sample


class DescriptorExtractor:
    """Bands and scales are fitted on the `real` recordings, so descriptors are independent of units."""

    def __init__(self, real: Cohort) -> None:
        self.is_table, recordings = real.traits.kind == "rows", real.recordings
        stds = [recording.values.std(axis=1, dtype=np.float64) for recording in recordings]
        self._channel_scales = replace_zeros(np.mean(stds, axis=0))[:, None]
        if not self.is_table:
            nyquist = min(recording.rate for recording in recordings) / 2
            duration = np.median([recording.length / recording.rate for recording in recordings])
            self._edges = np.geomspace(min(2 / duration, nyquist / 4), nyquist, BAND_COUNT + 1)
            self.frequencies = np.sqrt(self._edges[1:] * self._edges[:-1])
        self._known: dict[int, tuple[Item, Array]] = {}  # by `id`, which the item's reference keeps unique
        descriptors = self._get_raw_descriptors(recordings)
        self._mean, std = descriptors.mean(axis=0), descriptors.std(axis=0)
        is_constant = np.ptp(descriptors, axis=0) == 0
        self._scale = np.where(is_constant, np.inf, std) if self.is_table else std.clip(MIN_SCALE)

    def compute_spectra(self, items: Sequence[Item]) -> Array:
        """Return the (item, channel, band) power density in dB, relative to the channel's variance per Hz."""
        shape = len(items), len(self._channel_scales), BAND_COUNT
        return self._get_raw_descriptors(items)[:, : shape[1] * BAND_COUNT].reshape(shape)

    def compute_descriptors(self, items: Sequence[Item]) -> Array:
        """Return (item, feature) z-scores against the real recordings: spectra and moments, or the rows."""
        table = self._get_raw_descriptors(items)
        return (table.reshape(len(items), len(self._mean)) - self._mean) / self._scale

    def compute_waveforms(self, items: Sequence[Item]) -> Array:
        """Return (item, point): each standardised signal, sampled at evenly spaced relative times."""
        times = np.linspace(0, 1, max(16, WAVEFORM_VALUES // len(self._channel_scales)))

        def sample_waveform(item: Item) -> Array:
            centred, _, std = self._centre_channels(item.values)
            return (centred[:, (times * (centred.shape[1] - 1)).round().astype(int)] / std).ravel()

        return np.array(parallel_map(sample_waveform, items))

    def _centre_channels(self, values: Array) -> tuple[Array, Array, Array]:
        """Return the centred channels, their means and their standard deviations, in channel scales."""
        scaled = values / self._channel_scales
        scaled -= (mean := scaled.mean(-1, keepdims=True))
        return scaled, mean, np.sqrt(compute_mean_square(scaled))[..., None].clip(1e-7)

    def _get_raw_descriptors(self, items: Sequence[Item]) -> Array:
        """Describe each item once, since most measures read the same items."""
        if self.is_table:
            return np.array([item.values[:, 0] for item in items], np.float64)
        if missing := [item for item in items if id(item) not in self._known]:
            signals, rates = [item.values for item in missing], [item.rate for item in missing]
            rows = compute_stacked_rows(self._describe_stack, signals, rates).astype(np.float64)
            self._known |= {id(item): (item, row) for item, row in zip(missing, rows, strict=True)}
        return np.array([self._known[id(item)][1] for item in items])

    def _describe_stack(self, stack: Array, rate: float) -> Array:
        centred, mean, std = self._centre_channels(stack)
        power = compute_band_power(centred, rate, self._edges)
        spectra = 10 * np.log10(power.clip(1e-14) / np.diff(self._edges))
        skewness, kurtosis = compute_moments(centred / std)
        parts = spectra, mean, np.log(std), skewness, np.log1p(kurtosis)
        return np.hstack([part.reshape(len(stack), -1) for part in parts])


def compute_rms_distances(left: Array, right: Array) -> Array:
    """Return the root mean square difference between each row of `left` and each row of `right`."""
    return lazy.scipy.spatial.distance.cdist(left, right) / np.sqrt(left.shape[1])

"""The spectra of modes in Hz, and the cost of matching two modes: 1 minus the correlation of the spectra."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from synth.core.arrays import Array, Modes
from synth.features.spectral import compute_power_spectrum, sum_bands
from synth.features.statistics import replace_zeros

MAX_BINS = 2049  # finer spectra are rebinned to this size


@dataclass(frozen=True, slots=True)
class Spectra:
    """The power spectra of the non-zero modes of one recording."""

    has_energy: Array  # (all modes,) bool: the mask of the modes below
    power: Array  # (mode, bin); bin k is centred on k * step
    step: float  # Hz
    octaves: Array  # (mode,) the energy-weighted mean of log2 frequency

    def __len__(self) -> int:
        return len(self.power)


def compute_mode_spectra(modes: Modes, rate: float) -> Spectra:
    """Sum each mode's spectrum over the non-constant channels, which are normalised to equal energy."""
    length = modes.imf.shape[-1]
    power = np.zeros((len(modes.imf), length // 2 + 1))
    energy = np.einsum("mct,mct->c", modes.imf, modes.imf, dtype=np.float64)
    # Sifting a constant channel can leave rounding noise, which normalisation must not amplify.
    noise_floor = np.finfo(modes.imf.dtype).eps ** 2 * np.square(modes.residue, dtype=np.float64).sum(-1)
    weights = np.divide(1, energy, out=np.zeros_like(energy), where=energy > noise_floor)
    for row, mode in zip(power, modes.imf, strict=True):
        row[:] = np.einsum("c,cb->b", weights, compute_power_spectrum(mode.astype(np.float64)))

    has_energy = power.sum(axis=1) > 0
    power, step = power[has_energy], rate / length
    frequencies = np.arange(power.shape[1]).clip(0.5) * step
    octaves = (power * np.log2(frequencies)).sum(axis=1) / power.sum(axis=1)
    if power.shape[1] > MAX_BINS:
        grid = FrequencyGrid(rate / 2 / (MAX_BINS - 1), MAX_BINS)
        power, step = grid.rebin_power(power, step), grid.step
    return Spectra(has_energy, power, step, octaves)


@dataclass(frozen=True, slots=True)
class FrequencyGrid:
    """Evenly spaced frequencies from 0 Hz, on which recordings of any length and rate are compared."""

    step: float
    size: int

    @classmethod
    def from_spectra(cls, sample: Sequence[Spectra]) -> Self:
        """Return the grid with the median resolution of `sample`, up to its highest frequency."""
        highest = max(spectra.step * (spectra.power.shape[1] - 1) for spectra in sample)
        step = max(float(np.median([spectra.step for spectra in sample])), highest / (MAX_BINS - 1))
        return cls(step, round(highest / step) + 1)

    def rebin_power(self, power: Array, step: float) -> Array:
        """Redistribute `power`, whose bins are `step` Hz wide, onto this grid, conserving its sum."""
        if (step, power.shape[1]) == (self.step, self.size):
            return power
        edges = (np.arange(self.size + 1) - 0.5) * self.step / step
        edges[0] = -0.5  # the first bin extends below 0 Hz
        return sum_bands(power, edges)

    def normalise_spectra(self, spectra: Spectra) -> Array:
        """Return (mode, bin) amplitude spectra with zero mean and unit norm."""
        amplitude = np.sqrt(self.rebin_power(spectra.power, spectra.step))
        centred = amplitude - amplitude.mean(axis=1, keepdims=True)
        return centred / replace_zeros(np.linalg.norm(centred, axis=1, keepdims=True), np.inf)


def compute_costs(left: Array, right: Array) -> Array:
    """Return 1 minus Pearson's r between normalised spectra, rounded so that ties are reproducible."""
    return (1 - left @ right.T).round(9).clip(0, 2)


def compute_distance_matrix(sample: Sequence[Spectra]) -> Array:
    """Return the costs between all modes of all recordings, in the order of `sample`."""
    grid = FrequencyGrid.from_spectra(sample)
    normalised = np.concatenate([grid.normalise_spectra(spectra) for spectra in sample])
    distances = compute_costs(normalised, normalised)
    np.fill_diagonal(distances, 0)
    return distances

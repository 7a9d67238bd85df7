"""The signature of a recording: the amplitude of each channel, and their correlations, in each band.

The bands are half octaves shared by all recordings, and a mode is assigned to them by its centre frequency.
A signature is computed from the signal itself, so it is independent of the decomposition method.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from synth.core.arrays import Array
from synth.core.memo import memoise
from synth.features import spectral
from synth.features.statistics import compute_matrix_log, compute_nanmean, replace_zeros

MAX_RELATIVE_FREQUENCY = 0.42  # the highest band centre, in cycles per sample
MIN_CYCLES = 8  # a slower mode counts as drift
MAX_BANDS = 15
MAX_PATTERN_CHANNELS = 64  # with more, the pattern would be larger than its recording, and is omitted
TAPER_FRACTION = 0.16  # of the Tukey window
SHRINKAGE = 0.15  # of the correlations towards the identity, since few cycles estimate them poorly
RELATIVE_FLOOR = 1e-3  # of a band's amplitude, relative to that of the signal's first difference


class Signatures(NamedTuple):
    """The signature of one recording, or of several along leading axes."""

    level: Array  # (channel,): the mean
    size: Array  # (band, channel): the logarithm of the root mean square; NaN for a constant channel
    pattern: Array  # (band, channel, channel): half the matrix logarithm of the correlations

    @classmethod
    def from_sequence(cls, signatures: Sequence[Self]) -> Self:
        return cls(*map(np.stack, zip(*signatures, strict=True)))

    def take(self, indices: Array | int) -> Self:
        return type(self)(*(field[indices] for field in self))

    def compute_mean(self) -> Self:
        return type(self)(*map(compute_nanmean, self))

    def compute_std(self) -> Self:
        squares = ((field - compute_nanmean(field)) ** 2 for field in self)
        return type(self)(*(np.sqrt(compute_nanmean(field)) for field in squares))


def compute_band_centres(rates: Array, lengths: Array) -> Array:
    """Return the band centres in Hz, descending. The last band includes all lower frequencies."""
    highest = MAX_RELATIVE_FREQUENCY * rates.min()
    band_count = 2 * np.log2(highest * np.median(lengths / rates) / MIN_CYCLES) + 2
    return highest / 2 ** (np.arange(int(np.clip(band_count, 2, MAX_BANDS))) / 2)


def compute_band_weights(frequencies: Array, centres: Array, *, half_width: float = 1) -> Array:
    """Return (band, frequency) triangular weights, `half_width` bands wide, that sum to 1 over the bands."""
    coordinates = (2 * np.log2(centres[0] / np.maximum(frequencies, 1e-300))).clip(0, len(centres) - 1)
    weights = (1 - np.abs(coordinates - np.arange(len(centres))[:, None]) / half_width).clip(0)
    return weights / weights.sum(0)


@lru_cache(maxsize=8)
def _design_filter_bank(length: int, centres: tuple[float, ...]) -> tuple[Array, Array]:
    """Return the window and the (bin, band) weights for `centres`, in cycles per sample."""
    frequencies = np.fft.rfftfreq(length)
    weights = compute_band_weights(frequencies, np.array(centres))
    weights[:, frequencies > 1.001 * centres[0] * 0.5 / MAX_RELATIVE_FREQUENCY] = 0  # the lowest Nyquist rate
    return spectral.normalise_window(spectral.make_tukey_window(length, TAPER_FRACTION)), weights.T


@lru_cache
def _compute_smoothing_weights(band_count: int) -> Array:
    centres = 2 ** -(np.arange(band_count) / 2)
    return compute_band_weights(centres, centres, half_width=2)


def _normalise_channels(values: Array) -> tuple[Array, Array, Array]:
    """Return the centred channels at range 1, their log ranges (NaN if constant) and their power floors."""
    ranges = np.ptp(values, axis=1).astype(np.float64)
    gains = 1 / replace_zeros(ranges, np.inf)
    normalised = (values - values.mean(1, np.float64, keepdims=True)) * gains[:, None]
    floors = RELATIVE_FLOOR**2 * np.square(np.diff(normalised)).sum(1) / values.shape[1] + 1e-30
    return normalised, np.log(replace_zeros(ranges, np.nan)), floors


def compute_log_amplitudes(values: Array, rate: float, centres: Array) -> Array:
    """Return `Signatures.size` alone."""
    normalised, log_ranges, floors = _normalise_channels(values)
    window, bank = _design_filter_bank(values.shape[1], tuple(centres / rate))
    return np.log(spectral.apply_filter_bank(normalised * window, bank).T + floors) / 2 + log_ranges


@memoise
def compute_signature(values: Array, rate: float, centres: Array) -> Signatures:
    level = values.mean(1, dtype=np.float64)
    if len(values) > MAX_PATTERN_CHANNELS:
        empty_pattern = np.zeros((len(centres), 0, 0), np.float32)
        return Signatures(level, compute_log_amplitudes(values, rate, centres), empty_pattern)
    normalised, log_ranges, floors = _normalise_channels(values)
    window, bank = _design_filter_bank(values.shape[1], tuple(centres / rate))
    covariance = spectral.compute_filter_bank_covariance(normalised, window, bank)
    powers = np.einsum("bcc->bc", covariance) + floors
    # One band has too few cycles to estimate correlations, so they are smoothed across adjacent bands.
    scales = 1 / np.sqrt(powers)
    smoothing = _compute_smoothing_weights(len(centres))
    correlations = np.einsum("ab,acd->bcd", smoothing, covariance * scales[..., None] * scales[:, None])
    correlations *= 1 - SHRINKAGE
    np.einsum("bcc->bc", correlations)[:] = 1
    pattern = compute_matrix_log(correlations)[1] / 2
    return Signatures(level, np.log(powers) / 2 + log_ranges, pattern.astype(np.float32))


def assign_modes_to_bands(values: Array, imf: Array, rate: float, centres: Array) -> tuple[Array, Array]:
    """Return zero-mean modes whose sum is the centred `values`, and their (band, mode) weights.

    Slow modes partly cancel each other, so they are merged with the residue into the last mode.
    """
    from synth.decomposition.kernels.energies import sum_energies  # imports numba

    ranges, energies = np.ptp(values, axis=1), np.empty((2, *imf.shape[:2]))
    sum_energies(np.require(imf, requirements=["C", "W"]), *energies)
    # The frequency, in cycles per sample, of the sinusoid with each mode's Hjorth mobility.
    energy, slope_energy = energies @ replace_zeros(ranges.astype(np.float64), np.inf) ** -2
    ratio = slope_energy / (energy + 1e-30)
    frequencies = np.arccos(1 - ratio.clip(0, 4) / 2) / (2 * np.pi)
    is_fast = frequencies > max(MIN_CYCLES / values.shape[1], centres[-1] / rate)
    modes = np.empty((is_fast.sum() + 1, *values.shape), values.dtype)
    modes[:-1] = imf[is_fast]
    modes[-1] = values - values.mean(1, np.float64, keepdims=True) - modes[:-1].sum(0)
    modes[:, ranges == 0] = 0
    fast_weights = compute_band_weights(frequencies[is_fast] * rate, centres, half_width=2)
    modes -= modes.mean(2, keepdims=True)
    return modes, np.column_stack([fast_weights, np.eye(len(centres))[-1]])

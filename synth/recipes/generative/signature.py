"""An invertible summary of a window's second-order statistics, and Gaussian synthesis from it.

A signature is one vector with three parts, each of which may take any real value:

- levels, (channel,): the mean of each channel.
- log powers, (channel, band): the log mean square of the orthonormal DCT-II coefficients in each band. This
  is a spectral density, so it does not depend on the length of a stationary signal.
- correlations, (group, pair): the upper triangle of the matrix logarithm of the channels' correlation
  matrix, in each of a few groups of adjacent bands (Archakov and Hansen 2021, "A new parametrization of
  correlation matrices", Econometrica).

Every function takes any leading batch axes, and treats each window independently.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from synth.core import lazy
from synth.core.arrays import Array
from synth.features.statistics import compute_matrix_log, replace_zeros

SHRINKAGE = 0.02  # of a correlation matrix towards the identity, which keeps its logarithm finite
MAX_LOG_CORRELATION = 8.0
DIAGONAL_ITERATIONS = 6


@dataclass(frozen=True)
class SignatureLayout:
    """The bands of a signature. They depend on these fields alone, and never on recorded values."""

    channel_count: int
    length: int  # the window length for which the bands are laid out; windows may have any other
    max_band_count: int = 24
    max_group_count: int = 3  # 0 omits the correlations
    power_floor: float = 1e-8  # added before the logarithm; it suits channels of about unit variance

    @cached_property
    def edges(self) -> Array:
        """The first DCT coefficient of each band at `length`, and the end of the last. Bands widen."""
        edges = 1 + (max(self.length, 2) - 1) * np.linspace(0, 1, self.max_band_count + 1) ** 1.6
        return np.unique(edges.round().astype(np.int64))

    @property
    def band_count(self) -> int:
        return len(self.edges) - 1

    @property
    def group_count(self) -> int:
        return min(self.max_group_count, self.band_count)

    @property
    def size(self) -> int:
        pair_count = self.channel_count * (self.channel_count - 1) // 2
        return self.channel_count * (1 + self.band_count) + self.group_count * pair_count

    def split_parts(self, signatures: Array) -> tuple[Array, Array, Array]:
        """Return the levels, the log powers and the correlations of (..., size) `signatures`."""
        shape, count = signatures.shape[:-1], self.channel_count
        levels, log_powers, correlations = np.split(signatures, [count, count * (1 + self.band_count)], -1)
        correlations = correlations.reshape(*shape, self.group_count, count * (count - 1) // 2)
        return levels, log_powers.reshape(*shape, count, self.band_count), correlations

    def join_parts(self, levels: Array, log_powers: Array, correlations: Array) -> Array:
        """Invert `split_parts`."""
        parts = (part.reshape(*levels.shape[:-1], -1) for part in (levels, log_powers, correlations))
        return np.concatenate(list(parts), -1)

    def compute_signatures(self, values: Array) -> Array:
        """Map (..., channel, time) `values` to (..., size) float64 signatures."""
        levels, coefficients = values.mean(-1, dtype=np.float64), _transform_signals(values)
        powers = self._compute_band_powers(coefficients)
        whitened = (
            coefficients / np.sqrt(powers + self.power_floor)[..., self._assign_bands(values.shape[-1])]
        )
        correlations = self.split_parts(np.zeros((*levels.shape[:-1], self.size)))[2]
        rows, columns = np.triu_indices(self.channel_count, 1)
        for group, span in enumerate(self._list_group_spans(values.shape[-1])):
            logarithm = compute_matrix_log(_compute_correlation(whitened[..., span]))[1]
            correlations[..., group, :] = logarithm[..., rows, columns]
        return self.join_parts(levels, np.log(powers + self.power_floor), correlations)

    def synthesise_signals(self, signatures: Array, noise: Array) -> Array:
        """Return a Gaussian process with the expected `signatures`, of the shape of the white `noise`."""
        coefficients = self._correlate_channels(signatures, noise[..., 1:].astype(np.float64))
        return self._scale_bands(signatures, coefficients)

    def impose_signatures(self, signatures: Array, values: Array, *, correlate: bool = True) -> Array:
        """Filter `values` to have `signatures`. Levels and powers are exact, and correlations approximate."""
        coefficients = self._whiten_bands(_transform_signals(values))
        if correlate:
            for span in self._list_group_spans(values.shape[-1]):
                whitening = _raise_matrices(_compute_correlation(coefficients[..., span]), -0.5)
                coefficients[..., span] = whitening @ coefficients[..., span]
            coefficients = self._whiten_bands(self._correlate_channels(signatures, coefficients))
        return self._scale_bands(signatures, coefficients)

    def _assign_bands(self, length: int) -> Array:
        """Return the band of each DCT coefficient from 1 to `length - 1`."""
        return np.searchsorted(self.edges[1:-1] - 0.5, np.arange(1, length) * self.length / length)

    def _list_group_spans(self, length: int) -> list[slice]:
        first_bands = np.linspace(0, self.band_count, self.group_count + 1).round()
        return [slice(*span) for span in pairwise(np.searchsorted(self._assign_bands(length), first_bands))]

    def _compute_band_powers(self, coefficients: Array) -> Array:
        """A band without a coefficient, in a window shorter than `length`, takes the next band's power."""
        if not coefficients.shape[-1]:
            return np.zeros((*coefficients.shape[:-1], self.band_count))
        bands = self._assign_bands(coefficients.shape[-1] + 1)
        occupied, starts, counts = np.unique(bands, return_index=True, return_counts=True)
        powers = np.add.reduceat(coefficients**2, starts, -1) / counts
        return powers[..., np.searchsorted(occupied[:-1], np.arange(self.band_count))]

    def _whiten_bands(self, coefficients: Array) -> Array:
        deviations = replace_zeros(np.sqrt(self._compute_band_powers(coefficients)))
        return coefficients / deviations[..., self._assign_bands(coefficients.shape[-1] + 1)]

    def _correlate_channels(self, signatures: Array, coefficients: Array) -> Array:
        if self.channel_count > 1:
            mixing = _compute_mixing(self.split_parts(signatures)[2], self.channel_count)
            for group, span in enumerate(self._list_group_spans(coefficients.shape[-1] + 1)):
                coefficients[..., span] = mixing[..., group, :, :] @ coefficients[..., span]
        return coefficients

    def _scale_bands(self, signatures: Array, coefficients: Array) -> Array:
        """Give white `coefficients` the powers and levels of `signatures`, and return the signals."""
        levels, log_powers, _ = self.split_parts(signatures)
        deviations = np.sqrt((np.exp(log_powers) - self.power_floor).clip(0))
        coefficients = coefficients * deviations[..., self._assign_bands(coefficients.shape[-1] + 1)]
        coefficients = np.concatenate([np.zeros((*coefficients.shape[:-1], 1)), coefficients], -1)
        return lazy.scipy.fft.idct(coefficients, norm="ortho") + levels[..., None]


def _transform_signals(values: Array) -> Array:
    """Return the DCT coefficients without the first, which is the level."""
    return lazy.scipy.fft.dct(values.astype(np.float64), norm="ortho")[..., 1:]


def _compute_correlation(rows: Array) -> Array:
    """Return the shrunk correlation matrix of zero-mean `rows`. A zero row is uncorrelated."""
    rows = rows / replace_zeros(np.linalg.norm(rows, axis=-1, keepdims=True))
    return np.where(np.eye(rows.shape[-2], dtype=bool), 1, (1 - SHRINKAGE) * (rows @ rows.mT))


def _raise_matrices(matrices: Array, exponent: float) -> Array:
    """Raise positive definite `matrices` to the power `exponent`."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrices)
    return (eigenvectors * eigenvalues[..., None, :] ** exponent) @ eigenvectors.mT


def _compute_mixing(correlations: Array, channel_count: int) -> Array:
    """Return M such that M M' is the correlation matrix with the off-diagonal logarithm `correlations`.

    The diagonal x of the logarithm A follows from the fixed-point iteration x <- x - log(diag(exp(A))).
    """
    (rows, columns), diagonal = np.triu_indices(channel_count, 1), np.arange(channel_count)
    logarithm = np.zeros((*correlations.shape[:-1], channel_count, channel_count))
    logarithm[..., columns, rows] = correlations.clip(-MAX_LOG_CORRELATION, MAX_LOG_CORRELATION)
    for _ in range(DIAGONAL_ITERATIONS):
        eigenvalues, eigenvectors = np.linalg.eigh(logarithm)  # reads the lower triangle
        factor = eigenvectors * np.exp(eigenvalues / 2)[..., None, :]
        variances = (factor**2).sum(-1)
        logarithm[..., diagonal, diagonal] -= np.log(variances)
    return factor @ eigenvectors.mT / np.sqrt(variances)[..., None]

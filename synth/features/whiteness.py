"""Tests of whether a multichannel signal is distinguishable from white noise."""

import numpy as np

from synth.core.arrays import Array
from synth.features.statistics import compute_mean_square, replace_zeros

BAND_COUNT = 8
PASSBAND = 0.005, 0.4  # in cycles per time point; it excludes a resampler's roll-off


def compute_structure_scores(stack: Array) -> Array:
    """Return three z-scores for each signal of the float64 `stack`. They are N(0, 1) for white noise.

    They test for correlation between channels, for unequal power in the bands (Bartlett), and for
    autocorrelation of the magnitude, as spikes cause. Wilson and Hilferty's cube root normalises chi-squares.
    """
    (_, channel_count, length), z_scores = stack.shape, np.zeros((len(stack), 3))
    start, stop = np.ceil(np.multiply(PASSBAND, length)).astype(int)
    if (bin_count := stop - start) < BAND_COUNT:
        return z_scores

    def normalise_chi_square(statistic: Array, degrees: int) -> Array:
        return (np.cbrt(statistic / degrees) - 1 + 2 / (9 * degrees)) * np.sqrt(4.5 * degrees)

    spectrum = np.fft.rfft(stack)[..., start:stop]
    magnitudes = np.abs(spectrum)
    if channel_count > 1:  # phases alone, so that the test also holds for coloured noise
        parts = (spectrum / replace_zeros(magnitudes)).view(np.float64)
        products = (parts @ parts.mT)[:, *np.triu_indices(channel_count, 1)]
        z_scores[:, 0] = normalise_chi_square(2 / bin_count * (products**2).sum(1), products.shape[1])
    edges = np.linspace(0, bin_count, BAND_COUNT + 1).astype(int)
    band_power = np.add.reduceat(magnitudes**2, edges[:-1], -1) / np.diff(edges)
    ratios = replace_zeros(band_power / replace_zeros(compute_mean_square(magnitudes))[..., None])
    bartlett = -2 * np.log(ratios).sum(1) @ np.diff(edges) / (1 + BAND_COUNT / (6 * bin_count))
    z_scores[:, 1] = normalise_chi_square(bartlett, channel_count * (BAND_COUNT - 1))
    envelope = np.abs(stack - stack.mean(-1, keepdims=True))
    envelope -= envelope.mean(-1, keepdims=True)
    correlations = np.vecdot(envelope[..., 1:], envelope[..., :-1]) / replace_zeros(
        np.vecdot(envelope, envelope)
    )
    z_scores[:, 2] = correlations.mean(1) * np.sqrt(channel_count * length)
    return z_scores

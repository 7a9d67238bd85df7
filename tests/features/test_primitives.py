"""The spectral and statistical primitives against scipy, numpy and closed forms."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, signal, stats

from synth.features import spectral, statistics

seeds = st.integers(0, 99)


@given(length=st.integers(3, 200), seed=seeds)
def test_periodogram_matches_scipy_between_dc_and_nyquist(length, seed):
    values = np.random.default_rng(seed).standard_normal((2, length))
    _, density = signal.periodogram(values, window=signal.windows.hann(length + 2)[1:-1], detrend=False)
    interior = slice(1, (length + 1) // 2)
    actual = spectral.compute_periodogram(values)
    np.testing.assert_allclose(actual[:, interior], density[:, interior] / length, atol=1e-12)


@given(size=st.integers(1, 30), edges=st.lists(st.floats(-3, 35), min_size=2, max_size=9), seed=seeds)
def test_sum_bands_matches_interval_overlaps(size, edges, seed):
    power, edges = np.random.default_rng(seed).random((2, size)), np.sort(edges)
    overlaps = [
        [max(0, min(high, index + 0.5) - max(low, index - 0.5)) for low, high in pairwise(edges)]
        for index in range(size)
    ]
    np.testing.assert_allclose(spectral.sum_bands(power, edges), power @ overlaps, atol=1e-12)


def test_sum_bands_keeps_weak_band_between_strong_bins():
    power = np.array([1e20, 0, 1, 2, 0, 1e20])
    assert spectral.sum_bands(power, np.array([1.5, 3.0])) == pytest.approx([2])


def test_band_power_of_tone_is_half_its_squared_amplitude():
    tone = 3 * np.sin(2 * np.pi * 12.3 * np.arange(1000) / 100)
    power = spectral.compute_band_power(tone, 100, np.array([0, 10, 15, 50]))
    np.testing.assert_allclose(power, [0, 4.5, 0], atol=1e-4)


@given(length=st.integers(2, 200), fraction=st.floats(0.05, 1))
def test_tukey_window_matches_scipy(length, fraction):
    expected = signal.windows.tukey(length + 2, fraction)[1:-1]
    np.testing.assert_allclose(spectral.make_tukey_window(length, fraction), expected, atol=1e-12)


@given(length=st.integers(4, 99), seed=seeds)
def test_filter_bank_covariance_matches_cross_spectrum(length, seed):
    values = np.random.default_rng(seed).standard_normal((3, length))
    window, bank = np.hamming(length), spectral.make_triangular_bank(length, [0, 0.01, 0.02, 0.2, 0.5])
    np.testing.assert_allclose(bank.sum(axis=1), 1)
    spectrum = np.fft.fft(values * window)[:, : len(bank)]
    expected = np.einsum("cf,df,fb->bcd", spectrum, spectrum.conj(), bank).real
    covariance = spectral.compute_filter_bank_covariance(values, window, bank)
    np.testing.assert_allclose(covariance, expected, atol=1e-9)
    power = spectral.apply_filter_bank(values * window, bank)
    np.testing.assert_allclose(power, np.einsum("bcc->cb", expected), atol=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_detrending_and_power_spectrum_preserve_dtype(dtype):
    values = np.random.default_rng(0).standard_normal((2, 50)).cumsum(axis=1).astype(dtype)
    detrended = spectral.remove_trend(values)
    np.testing.assert_allclose(detrended, signal.detrend(values), atol=1e-4)
    assert spectral.compute_power_spectrum(detrended).dtype == dtype


@pytest.mark.parametrize("amplitude", [1e-30, 1, 1e30])
def test_centre_frequency_of_float32_tone_is_scale_invariant(amplitude):
    tone = amplitude * np.sin(2 * np.pi * 7 * np.arange(500) / 100)
    imf = np.array([[tone], [0 * tone]], np.float32)
    assert spectral.compute_centre_frequencies(imf, 100) == pytest.approx([7, 0], abs=1e-3)


@given(seeds)
def test_moments_match_scipy(seed):
    values = np.random.default_rng(seed).exponential(size=(2, 40))
    expected = stats.skew(values, axis=1), stats.kurtosis(values, axis=1, fisher=False)
    np.testing.assert_allclose(statistics.compute_moments(stats.zscore(values, axis=1)), expected)


@given(seeds)
def test_matrix_functions_match_scipy(seed):
    correlations = np.corrcoef(np.random.default_rng(seed).standard_normal((3, 30)))
    _, [logarithm] = statistics.compute_matrix_log(correlations[None])
    np.testing.assert_allclose(linalg.expm(logarithm), correlations, atol=1e-12)
    np.testing.assert_allclose(statistics.compute_matrix_exponential(logarithm), correlations, atol=1e-3)

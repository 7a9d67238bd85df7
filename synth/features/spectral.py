"""Windows, power spectra and band powers. The last axis is time, and float32 input stays float32."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from synth.core import lazy
from synth.core.arrays import Array

MAX_CHUNK_VALUES = 2**18


def normalise_window(window: Array) -> Array:
    """Scale `window` so that the one-sided power spectrum of a signal sums to its mean square."""
    return window * np.sqrt(2 / (len(window) * (window @ window)))


@lru_cache(maxsize=4)
def _make_hann_window(length: int) -> Array:
    return normalise_window(np.hanning(length + 2)[1:-1])  # without the zero end points


def make_tukey_window(length: int, fraction: float) -> Array:
    """Return a Tukey window without zero end points, whose two tapers together cover `fraction` of it."""
    edge_distances = np.minimum(np.arange(length) + 1, length - np.arange(length)) / (length + 1)
    return np.sin(np.pi * np.minimum(edge_distances / fraction, 0.5)) ** 2


def make_triangular_bank(length: int, centres: Sequence[float]) -> Array:
    """Return (bin, band) triangular filters at ascending `centres`, in cycles per sample."""
    return np.array([np.interp(np.fft.rfftfreq(length), centres, peak) for peak in np.eye(len(centres))]).T


@lru_cache(maxsize=16)
def _make_ramp(length: int, dtype: np.dtype) -> Array:
    return np.linspace(-1, 1, length, dtype=dtype)


def remove_trend(values: Array) -> Array:
    """Subtract the least-squares line."""
    ramp = _make_ramp(values.shape[-1], values.dtype)
    centred = values - values.mean(-1, keepdims=True)
    centred -= (np.vecdot(centred, ramp) / (ramp @ ramp))[..., None] * ramp
    return centred


def compute_power_spectrum(values: Array, size: int | None = None) -> Array:
    """Return the squared magnitude of the real FFT, zero-padded to `size` points."""
    # scipy is faster in float32, and numpy spares the float64 callers the import of scipy.
    fft = lazy.scipy.fft if values.dtype == np.float32 else np.fft
    spectrum = np.ascontiguousarray(fft.rfft(values, size))
    parts = spectrum.view(spectrum.real.dtype)  # squaring in place is faster than on strided views
    parts *= parts
    return spectrum.real + spectrum.imag


def compute_periodogram(values: Array) -> Array:
    """Return the one-sided power in each bin under a Hann window, in float64."""
    return compute_power_spectrum(values * _make_hann_window(values.shape[-1]))


def sum_bands(power: Array, edges: Array) -> Array:
    """Integrate `power` between ascending `edges`, in bins. Bin `k` spans `k - 0.5` to `k + 0.5`."""
    coordinates = (edges + 0.5).clip(0, power.shape[-1])
    bins = coordinates.astype(int).clip(max=power.shape[-1] - 1)
    # Differences of a cumulative sum would lose weak bands in the rounding error of strong ones.
    whole_bins = np.where(np.diff(bins) > 0, np.add.reduceat(power, bins, axis=-1)[..., :-1], 0)
    below_edges = power[..., bins] * (coordinates - bins)
    return (whole_bins + np.diff(below_edges)).clip(0)


def compute_band_power(values: Array, rate: float, edges: Array) -> Array:
    """Return the power of the Hann periodogram between ascending `edges`, in Hz."""
    return sum_bands(compute_periodogram(values), edges * values.shape[-1] / rate)


def apply_filter_bank(windowed: Array, bank: Array) -> Array:
    """Return the power of `windowed` in each filter of `bank`, (bin, band)."""
    return compute_power_spectrum(windowed) @ bank


def compute_filter_bank_covariance(values: Array, window: Array, bank: Array) -> Array:
    """Return the (band, channel, channel) cross-power, whose diagonal is `apply_filter_bank`."""
    spectrum = np.fft.rfft(values * window).view(np.float64)  # interleaved real and imaginary parts
    covariance = np.zeros((bank.shape[1], len(values), len(values)))
    for band, weights in enumerate(bank.T):
        if len(support := np.flatnonzero(weights)):
            start, stop = support[0], support[-1] + 1
            passband = spectrum[:, 2 * start : 2 * stop]
            covariance[band] = (passband * weights[start:stop].repeat(2)) @ passband.T
    return covariance


def compute_mode_energies(imf: Array) -> Array:
    """Return the sum of squares of each mode of `imf`, (mode, channel, time), in float64."""
    return np.einsum("mct,mct->m", imf, imf, dtype=np.float64)


def compute_centre_frequencies(imf: Array, rate: float) -> Array:
    """Return the spectral centroid of each mode in Hz, pooled over channels; 0 for a zero mode."""
    mode_count, channel_count, length = imf.shape
    window, frequencies = _make_hann_window(length), np.fft.rfftfreq(length, 1 / rate)
    window = (window / window.max()).astype(imf.dtype)
    centroids, chunk_size = np.zeros(mode_count), max(MAX_CHUNK_VALUES // (channel_count * length), 1)
    for chunk in (slice(start, start + chunk_size) for start in range(0, mode_count, chunk_size)):
        # The squares are accumulated in float64, because they can underflow or overflow in float32.
        spectrum = lazy.scipy.fft.rfft(imf[chunk] * window).view(imf.dtype)
        power = np.einsum("mcf,mcf->mf", spectrum, spectrum, dtype=np.float64)
        total, moment = power.sum(1), np.einsum("mf,f->m", power, frequencies.repeat(2))
        np.divide(moment, total, out=centroids[chunk], where=total > 0)
    return centroids

"""Detection of resampled copies, which share no sample with their original and so have another sketch.

Both waveforms are whitened and brought to one rate, so that noise weighs as much as rhythm. An excerpt from
the middle of one is then correlated with the other at every lag, which also finds a trimmed copy.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from synth.core.arrays import Array

MAX_CHANNELS = 3
SEARCH_CACHE_KEY = (
    "resampled copies"  # in `Cohort.mode_cache`: the fingerprints searched, and the pairs found
)
RATE_TOLERANCE = 0.015  # source rates within this relative difference count as equal
_EXCERPT_LENGTH = 256  # points at the common rate
_OVERSAMPLING = 2  # lags per point, since the two sampling grids need not coincide
_BANDWIDTH = 0.45  # of the common rate; above it, anti-aliasing filters differ
_BAND_COUNT = 32
_TAPER_LENGTH, _SPECTRAL_FLOOR = 32, 1e-3  # points, and a fraction of the peak; they suppress leakage
# A decimation factor, with the minimum length and correlation at it. Aliasing lowers the correlation of a
# broadband copy. In a smooth signal, rounding noise dominates unless it is decimated.
_LEVELS = (1, 64, 0.4), (4, 128, 0.85)
_MIN_Z_SCORE = 7.5  # of the Fisher-transformed correlation
_MIN_PEAK_RATIO = 1.8
# Each waveform is searched for the excerpts of those with the nearest spectra: of all, if this many points
# suffice, and otherwise of at least `_MIN_CANDIDATES`.
_SEARCH_POINTS, _MIN_CANDIDATES = 2**20, 2


class Waveform(NamedTuple):
    values: Array  # (channel, time), finite
    rate: float  # Hz
    source_rate: float  # Hz, before preparation


def select_channels(count: int, limit: int = MAX_CHANNELS) -> Array:
    """Return up to `limit` evenly spaced indices below `count`."""
    return np.linspace(0, count - 1, min(count, limit)).round().astype(int)


def collect_waveforms(cohort: Any, channels: Array) -> dict[str, Waveform]:
    """Concatenate the `channels` of the windows of each fingerprint's first repetition in `cohort`."""
    windows, firsts, hop = defaultdict(list), dict[str, Any](), cohort.settings.get("hop")
    for recording in cohort.recordings:
        if recording.origin == firsts.setdefault(recording.fingerprint, recording).origin:
            stop = round(hop * recording.rate) if hop else None
            windows[recording.fingerprint].append(recording.values[channels, :stop])
    return {
        key: Waveform(np.hstack(windows[key]), first.rate, get_source_rate(first.rate, first.acquisition))
        for key, first in firsts.items()
    }


def get_source_rate(rate: float, acquisition: Mapping[str, Any]) -> float:
    """Return the rate before preparation. A whole number is preferred, since `step` has only four digits."""
    source_rate = 1000 / acquisition["step"] if acquisition.get("step") else rate
    return (
        float(round(source_rate))
        if abs(source_rate - round(source_rate)) < 5e-4 * source_rate
        else source_rate
    )


def find_resampled_copies(cohort: Any) -> list[tuple[str, str]]:
    """Return the fingerprint pairs of a `Cohort` that are one recording at two source rates."""
    traits, fingerprints = cohort.traits, set(cohort.get_column("fingerprint"))
    searched, pairs = cohort.mode_cache.get(SEARCH_CACHE_KEY, (set(), []))  # subsets reuse the search
    continuous = np.flatnonzero(~np.isin(traits.channels, traits.discrete))
    if traits.kind == "signals" and len(continuous) and not fingerprints <= searched:
        columns = cohort.get_column("rate"), cohort.get_column("acquisition")
        rates = np.unique(list(map(get_source_rate, *columns, strict=True)))
        boundaries = rates[:-1][rates[1:] > rates[:-1] * np.exp(RATE_TOLERANCE)]  # a rate may be 0
        if len(boundaries):
            waveforms = collect_waveforms(cohort, continuous[select_channels(len(continuous))])
            groups = np.searchsorted(boundaries, [waveform.source_rate for waveform in waveforms.values()])
            keys, matches = list(waveforms), sorted(find_matches(list(waveforms.values()), groups))
            pairs = [(keys[first], keys[second]) for first, second in matches]
            cohort.mode_cache[SEARCH_CACHE_KEY] = fingerprints, pairs
    return [pair for pair in pairs if fingerprints.issuperset(pair)]


def find_matches(waveforms: Sequence[Waveform], groups: Array) -> set[tuple[int, int]]:
    """Return the index pairs of `waveforms` that are copies and have different `groups`."""
    common_rate = min(min(waveform.rate, waveform.source_rate) for waveform in waveforms)
    durations = np.array([waveform.values.shape[1] / waveform.rate for waveform in waveforms])
    matches: set[tuple[int, int]] = set()
    for factor, min_length, min_correlation in _LEVELS:
        indices = np.flatnonzero(durations * common_rate / factor >= min_length)
        if len(set(groups[indices])) > 1:
            whitened = [
                _whiten_waveform(waveforms[index], common_rate / factor) for index in indices.tolist()
            ]
            signals, shapes = zip(*whitened, strict=True)
            pairs = _search_excerpts(signals, shapes, groups[indices], min_correlation)
            matches |= {(int(indices[min(pair)]), int(indices[max(pair)])) for pair in pairs}
    return matches


def _whiten_waveform(waveform: Waveform, rate: float) -> tuple[Array, Array]:
    """Return the white, clipped signal at `_OVERSAMPLING * rate`, and the shape of its former spectrum."""
    slopes = np.diff(waveform.values.astype(np.float64))
    duration, ramp_length = slopes.shape[1] / waveform.rate, ceil(_TAPER_LENGTH * waveform.rate / rate)
    distances = np.minimum(np.arange(slopes.shape[1]), np.arange(slopes.shape[1])[::-1])
    taper = np.sin(np.pi / 2 * np.minimum(distances / ramp_length, 1)) ** 3
    slopes = (slopes - slopes.mean(1, keepdims=True)) * taper
    # Of the possible amounts of zero padding, take the one for which both lengths are closest to integers.
    sizes = (slopes.shape[1] + ramp_length + np.arange(64)) * (_OVERSAMPLING * rate / waveform.rate)
    padding = np.argmin(np.abs(sizes - sizes.round()).round(2))
    size = round(sizes[padding])
    spectrum = np.fft.rfft(slopes, slopes.shape[1] + ramp_length + padding)
    peaks = np.abs(spectrum).max(1, keepdims=True)
    spectrum = spectrum[:, : int(_BANDWIDTH * size / _OVERSAMPLING)]
    totals = np.cumulative_sum(np.abs(spectrum), axis=1, include_initial=True)
    bins, width = np.arange(spectrum.shape[1]), max(spectrum.shape[1] // 64, 2)
    lower, upper = np.maximum(bins - width, 0), np.minimum(bins + width + 1, len(bins))
    envelope = (totals[:, upper] - totals[:, lower]) / (upper - lower)
    floors = _SPECTRAL_FLOOR * np.maximum(envelope.max(1, keepdims=True), peaks / (2 * width + 1)) + 1e-300
    spectrum *= np.median(envelope, 1, keepdims=True) > 3 * floors  # a channel without noise is no evidence
    envelope += floors
    # A spectral line is limited as well, since subjects may share mains interference or a stimulus.
    spectrum /= np.maximum(envelope, np.abs(spectrum) / 2)
    white = np.fft.irfft(spectrum, size)[:, : round(duration * rate * _OVERSAMPLING)]
    # Clipping keeps impulses that any two subjects share, such as heartbeats, from dominating.
    white = np.clip(white / (2 * np.median(np.abs(white), 1, keepdims=True) + 1e-300), -1, 1)
    shape = np.log(envelope[:, (np.arange(_BAND_COUNT) * 2 + 1) * len(bins) // (2 * _BAND_COUNT)])
    return white.astype(np.float32), (shape - shape.mean(1, keepdims=True)).astype(np.float32).ravel()


def _search_excerpts(
    signals: Sequence[Array], shapes: Sequence[Array], groups: Array, min_correlation: float
) -> Iterator[tuple[int, int]]:
    lengths, spectra = np.array([signal.shape[1] for signal in signals]), np.array(shapes)
    excerpt_lengths = np.minimum(lengths, _EXCERPT_LENGTH * _OVERSAMPLING)
    excerpts = np.zeros((len(signals), len(signals[0]), width := excerpt_lengths.max()), np.float32)
    for excerpt, signal, length in zip(excerpts, signals, excerpt_lengths, strict=True):
        excerpt[:, :length] = signal[:, (signal.shape[1] - length) // 2 :][:, :length]
    candidate_count = max(_SEARCH_POINTS // (lengths + width).sum(), _MIN_CANDIDATES)
    half_norms = np.vecdot(spectra, spectra) / 2
    for index, signal in enumerate(signals):
        others = np.flatnonzero(groups != groups[index])
        others = others[np.argsort((half_norms - spectra @ spectra[index])[others])[:candidate_count]]
        padded = np.pad(signal, ((0, 0), (width // 2, width)))
        size = 1 << (padded.shape[1] - 1).bit_length()
        products = np.fft.rfft(excerpts[others], size).conj() * np.fft.rfft(padded, size)
        curves = np.fft.irfft(products.sum(1), size)[:, : padded.shape[1] - width]
        lags = curves.argmax(1)
        # A shared rhythm also correlates at other lags, whereas shared noise gives a single peak.
        is_far = np.abs(np.arange(curves.shape[1]) - lags[:, None]) > 3 * _OVERSAMPLING
        is_unique = curves.max(1) > _MIN_PEAK_RATIO * np.abs(curves * is_far).max(1)
        aligned = np.lib.stride_tricks.sliding_window_view(padded, width, axis=1)[:, lags].swapaxes(0, 1)
        aligned = aligned * (np.arange(width) < excerpt_lengths[others, None, None])
        norms = np.sqrt(np.vecdot(aligned, aligned) * np.vecdot(excerpts[others], excerpts[others]))
        correlations = np.sort(np.vecdot(aligned, excerpts[others]) / np.where(norms > 0, norms, np.inf))
        # Two varying channels must match, since a single one may be a stimulus common to all subjects.
        counts = np.count_nonzero(norms, axis=1).clip(1, 2)
        scores = correlations[np.arange(len(others)), -counts]
        points = np.minimum(excerpt_lengths[others], lengths[index]) * counts * 2 * _BANDWIDTH / _OVERSAMPLING
        is_copy = scores >= np.maximum(np.tanh(_MIN_Z_SCORE / np.sqrt(points)), min_correlation)
        yield from ((index, other) for other in others[is_copy & is_unique].tolist())

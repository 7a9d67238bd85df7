"""Nearest-neighbour distances to the training recordings, of samples and of other real subjects."""

from collections.abc import Sequence
from functools import reduce
from math import ceil
from operator import iadd

import numpy as np

from synth.core import lazy
from synth.core.arrays import Array
from synth.core.hashing import compute_digest
from synth.core.threads import parallel_map
from synth.features.statistics import replace_zeros
from synth.quality.descriptors import DescriptorExtractor, Item, compute_rms_distances
from synth.quality.inputs import ReportInputs, select_evenly, subsample_evenly
from synth.quality.measures import Measure

CLOSE_QUANTILE = 0.05
MAX_QUERIES = 150
MAX_CANDIDATES = 400
EXCERPT_LENGTH = 128
MAX_SEARCH_LENGTH = 8192  # samples from the start of a recording
MAX_EXCERPT_CHANNELS = 4
BLOCK_VALUES = 2**15


def measure_privacy(inputs: ReportInputs) -> tuple[list[Measure], dict[str, tuple[Array, Array]]]:
    """Return the measures, and for each view the distances of the samples and of the reference."""
    samples, recordings = inputs.samples, inputs.training.recordings
    # The queries are limited so that all their donors fit among the candidates.
    is_large = len(recordings) > MAX_CANDIDATES
    max_donors = max(1, *(len(sample.donors) for sample in samples)) if is_large else 1
    queries = subsample_evenly(samples, min(MAX_QUERIES, MAX_CANDIDATES // max_donors + 1))
    donors = {donor for sample in queries for donor in sample.donors}
    non_donors = [index for index in inputs.real_indices if index not in donors]
    indices = [*sorted(donors), *subsample_evenly(non_donors, max(MAX_CANDIDATES - len(donors), 0))]
    candidates = [recordings[index] for index in indices]
    references = subsample_evenly(inputs.held_out or inputs.real.recordings, MAX_QUERIES)
    # Without held-out subjects, training recordings are the reference, excluding matches within a subject.
    reference_subjects = np.array([recording.subject for recording in references])
    is_same_subject = reference_subjects[:, None] == np.array([recording.subject for recording in candidates])
    training_digests = {compute_digest(recording.values) for recording in recordings}

    def compute_copy_rate(items: Sequence[Item]) -> float:
        is_copy = [compute_digest(item.values) in training_digests for item in items]
        return float(np.mean(is_copy)) if items else np.nan

    text = "Any share above 0 means that real recordings are in the dataset unchanged."
    copy_rates = compute_copy_rate(samples), compute_copy_rate(inputs.held_out)
    nearest, measures = {}, [Measure("Exact copies", *copy_rates, ".1%", text)]
    views = _compute_view_distances(inputs.extractor, [*queries, *references], candidates)
    for view, distances in views.items():
        synthetic, real = np.split(distances, [len(queries)])
        real = (real if inputs.held_out else np.where(is_same_subject, np.inf, real)).min(axis=1)
        nearest[view] = synthetic.min(axis=1), real[np.isfinite(real)]
        measures += _measure_closeness(view, *nearest[view])
    return measures, nearest


def _compute_view_distances(
    extractor: DescriptorExtractor, items: Sequence[Item], candidates: Sequence[Item]
) -> dict[str, Array]:
    """Return (item, candidate) distances by view. A waveform survives mode swaps, and an excerpt shifts."""
    descriptors = compute_rms_distances(*map(extractor.compute_descriptors, (items, candidates)))
    if extractor.is_table:
        return {"features": descriptors}
    waveforms = compute_rms_distances(*map(extractor.compute_waveforms, (items, candidates)))
    excerpts = compute_excerpt_distances(items, candidates)
    return {"waveform": waveforms, "excerpt": excerpts, "spectrum": descriptors}


def _measure_closeness(view: str, synthetic: Array, real: Array) -> list[Measure]:
    median = float(np.median(synthetic))
    real_median = synthetic_rate = real_rate = np.nan
    if len(real):
        threshold, real_median = np.quantile(real, CLOSE_QUANTILE, method="lower"), float(np.median(real))
        synthetic_rate, real_rate = float(np.mean(synthetic <= threshold)), float(np.mean(real <= threshold))
    median_text = "The median distance; well below the reference, samples are nearer than strangers come."
    rate_text = "The share as near as the nearest 5% of the reference; far more gives donors away."
    return [
        Measure(f"Nearest recording, by {view}", median, real_median, ".3f", median_text),
        Measure(f"Very close, by {view}", synthetic_rate, real_rate, ".0%", rate_text),
    ]


def compute_excerpt_distances(items: Sequence[Item], recordings: Sequence[Item]) -> Array:
    """Return (item, recording): 1 minus the peak absolute cross-correlation of a central excerpt."""
    fft = lazy.scipy.fft
    queries = [_standardise_differences(item) for item in items]
    candidates = [_standardise_differences(recording) for recording in recordings]
    lengths = [signal.shape[1] for signal in (*queries, *candidates)]
    width, size = max(min(EXCERPT_LENGTH, min(lengths) // 2), 1), fft.next_fast_len(max(lengths), real=True)
    excerpts = np.array([query[:, (query.shape[1] - width) // 2 :][:, :width] for query in queries])
    norms = np.sqrt(np.square(excerpts).sum(axis=(1, 2), keepdims=True))
    templates = fft.rfft(excerpts / norms.clip(1e-6), size).conj().swapaxes(0, 1)
    # A block's products stay in the cache.
    blocks = np.array_split(templates, ceil(templates[0].size / BLOCK_VALUES), axis=1)

    def match_templates(signal: Array) -> Array:
        energy = np.convolve(np.square(signal, dtype=np.float64).sum(axis=0), np.ones(width), "valid")
        gains = (energy.clip(1e-4) ** -0.5).astype(np.float32)  # a constant matches nothing
        spectrum, peaks = fft.rfft(signal, size), []
        for block in blocks:
            products = fft.irfft(reduce(iadd, map(np.multiply, block, spectrum, strict=True)), size)[
                :, : len(gains)
            ]
            peaks.append(np.abs(products * gains).max(axis=1))
        return np.concatenate(peaks, dtype=np.float64)

    return (1 - np.column_stack(parallel_map(match_templates, candidates))).clip(0)


def _standardise_differences(item: Item) -> Array:
    """Return the first differences at unit variance. They suppress slow drifts, which always correlate."""
    values = item.values[select_evenly(len(item.values), MAX_EXCERPT_CHANNELS), :MAX_SEARCH_LENGTH]
    differences = np.diff(values.astype(np.float64), prepend=values[:, :1])
    return (differences / replace_zeros(differences.std(axis=1, keepdims=True))).astype(np.float32)

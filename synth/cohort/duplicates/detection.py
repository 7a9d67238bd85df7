"""Detection of near duplicates: copies that were rounded, rescaled, trimmed or saved in another format.

A sketch holds short excerpts of a few channels, each hashed to the 64 signs of its cosine transform. Excerpts
start at landmarks of the signal, so a trimmed copy has the same ones. The signs are invariant to gain and
offset, and weight noise as much as rhythm: two subjects may share a rhythm, but not their noise.
A sketch is (excerpt, 2) uint64: the location, (channel × 4 + scale) × 2³² + start, and the hash.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from synth.cohort.duplicates.waveforms import select_channels
from synth.core import lazy
from synth.core.arrays import Array
from synth.core.hashing import compute_digest

type Sketches = Mapping[str, Array]  # by fingerprint

MAX_CHANNELS = 4
SHORT_LENGTH = 256  # samples; shorter recordings and rows have few excerpts, so they are also hashed whole
_WHOLE_LOCATION = 1 << 40  # the location of a whole-signal hash
# Locality-sensitive hashing: candidates must agree on all bits of one band.
_BANDS = 0x00000000FFFFFFFF, 0x5555555555555555, 0xAAAAAAAAAAAAAAAA
_NEIGHBOUR_COUNT = 3  # compared in a band's sort order; duplicates link in a chain, so the cost stays linear
_MAX_DISTANCE = 12  # Hamming distance, of 64 bits
_EFFECTIVE_LENGTH = 48  # the points of an excerpt after tapering
_MIN_EVIDENCE, _MAX_EVIDENCE = 64, 256  # the range of the match threshold, in bits


def compute_sketch(values: Array) -> Array:
    """Sketch (channel, time) `values`, which may hold NaN."""
    parts = [np.empty((0, 2), np.uint64)]
    if values.shape[1] >= 2 * _EFFECTIVE_LENGTH:
        from synth.cohort.duplicates.kernels import sketch_channels  # imports numba

        channels = select_channels(len(values), MAX_CHANNELS)
        parts.append(sketch_channels(values[channels]))
    if values.shape[1] < SHORT_LENGTH and np.isfinite(values).all():
        rows = [(_WHOLE_LOCATION, word) for word in _hash_whole_signal(values.astype(np.float64))]
        parts.append(np.array(rows, np.uint64).reshape(-1, 2))
    return np.concatenate(parts)


def _hash_whole_signal(values: Array) -> Iterator[int]:
    """Hash `values` at several precisions and standardised, skipping variants with too little entropy."""
    variants = [np.rint(values * 10.0**decimals) for decimals in range(2, 7)]
    if values.shape[1] >= 16 and (std := values.std(1, keepdims=True)).any():
        variants.append(np.rint(100 * (values - values.mean(1, keepdims=True)) / np.where(std, std, 1)))
    for index, variant in enumerate(variants):
        residual = variant if values.shape[1] == 1 else np.diff(variant, 2)
        min_bits = 40 if values.shape[1] == 1 else _MAX_EVIDENCE
        if np.log2(1 + np.abs(residual)).sum() >= min_bits:
            yield int(compute_digest(index, variant + 0.0)[:16], 16)


def find_canonical_fingerprints(sketches: Sketches, pairs: Iterable[tuple[str, str]] = ()) -> dict[str, str]:
    """Map each fingerprint to the representative of its group of duplicates, which include `pairs`."""
    names = list(sketches)
    edges = [(names[first], names[second]) for first, second in _find_duplicate_pairs([*sketches.values()])]
    roots = find_representatives([*edges, *pairs])
    return {name: roots.get(name, name) for name in names}


def find_copies(sources: Sketches, candidates: Sketches) -> set[str]:
    """Return the fingerprints of the `candidates` that duplicate one of the `sources`."""
    roots = find_representatives(_find_duplicate_pairs([*sources.values(), *candidates.values()]))
    source_roots = {root for index, root in roots.items() if index < len(sources)}
    return {name for index, name in enumerate(candidates, len(sources)) if roots.get(index) in source_roots}


def find_representatives[H: Hashable](edges: Iterable[tuple[H, H]]) -> dict[H, H]:
    """Map each node of `edges` to the representative of its connected component."""
    if not (edges := list(edges)):
        return {}  # the usual case, which avoids importing scipy
    components = lazy.scipy.cluster.hierarchy.DisjointSet(node for edge in edges for node in edge)
    for edge in edges:
        components.merge(*edge)
    return {node: components[node] for node in components}


def _find_duplicate_pairs(sketches: Sequence[Array]) -> Iterator[tuple[int, int]]:
    confirmed = set()
    candidates = _find_candidate_pairs(sketches).tolist() if len(sketches) > 1 else []
    for first, second, shift, is_whole in candidates:
        if (first, second) in confirmed:
            continue
        if is_whole or _is_match(sketches[first], sketches[second], shift):
            confirmed.add((first, second))
            yield first, second


def _find_candidate_pairs(sketches: Sequence[Array]) -> Array:
    """Return rows of (first, second, shift, is_whole) for sketches that share a whole hash or 2 excerpts."""
    sketch_indices = np.repeat(np.arange(len(sketches)), list(map(len, sketches)))
    locations, hashes = np.concatenate(sketches).T
    series_salts, pairs = (locations >> 32) * np.uint64(0x9E3779B97F4A7C15), [np.empty(0, np.int64)]
    locations, is_whole = locations.astype(np.int64), locations == _WHOLE_LOCATION
    for band in _BANDS:
        keys = hashes & np.uint64(band) ^ series_salts
        order = np.argsort(keys)
        is_equal = keys[order[1:]] == keys[order[:-1]]
        order = order[np.append(is_equal, False) | np.append(False, is_equal)] if len(order) else order
        order = order[np.lexsort([order, keys[order]])]
        for offset in range(1, _NEIGHBOUR_COUNT + 1):
            left, right = order[:-offset], order[offset:]
            distances = np.bitwise_count(hashes[left] ^ hashes[right])
            mask = distances <= np.where(is_whole[left], 0, _MAX_DISTANCE)
            mask &= (keys[left] == keys[right]) & (sketch_indices[left] != sketch_indices[right])
            pairs.append((left * len(hashes) + right)[mask])
    left, right = np.divmod(np.unique(np.concatenate(pairs)), max(len(hashes), 1))
    shifts = locations[right] - locations[left]
    columns = [sketch_indices[left], sketch_indices[right], shifts, is_whole[left]]
    candidates, counts = np.unique(np.column_stack(columns), axis=0, return_counts=True)
    return candidates[(counts > 1) | (candidates[:, 3] == 1)]


def _is_match(first: Array, second: Array, shift: int) -> bool:
    """Test whether, at some scale, the excerpts that `shift` aligns agree far beyond chance."""
    locations = [sketch[:, 0].astype(np.int64) for sketch in (first, second)]
    shared, first_rows, second_rows = np.intersect1d(locations[0] + shift, locations[1], return_indices=True)
    distances, series = np.bitwise_count(first[first_rows, 1] ^ second[second_rows, 1]), shared >> 32
    all_series = [column[column < _WHOLE_LOCATION] >> 32 for column in locations]
    for level in np.unique(series[shared < _WHOLE_LOCATION] % 4).tolist():
        available = [column[column % 4 == level] for column in all_series]
        evidence = []
        for series_id in np.unique(series[(series % 4 == level) & (shared < _WHOLE_LOCATION)]):
            if (error_rate := distances[series == series_id].mean() / 64) <= _MAX_DISTANCE / 64:
                entropy = -error_rate * np.log2(error_rate or 1) - (1 - error_rate) * np.log2(1 - error_rate)
                spacing = np.diff(shared[series == series_id]) / 4**level
                coverage = _EFFECTIVE_LENGTH + np.minimum(spacing, _EFFECTIVE_LENGTH).sum()
                evidence.append((1 - entropy) * coverage)
        # The threshold rises with the excerpt count, and at coarse scales, where subjects may share a rhythm.
        threshold = np.clip(3 * min(map(len, available)), (2 if level else 1) * _MIN_EVIDENCE, _MAX_EVIDENCE)
        # Two channels must match, since a single one may be a stimulus common to all subjects.
        if sum(evidence) >= threshold and len(evidence) >= min(2, len(np.intersect1d(*available))):
            return True
    return False

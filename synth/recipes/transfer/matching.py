"""Detection of local recordings among external signatures, which have no waveform to compare.

A copy that was resampled, trimmed or rounded has a similar spectrum, and so may any other subject. The test
is therefore relative: a copy is much nearer than the second-nearest subject. Among unrelated subjects,
k log(d[k+1] / d[k]) is about exponentially distributed, with one mean for every neighbour rank k.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product

import numpy as np

from synth.cohort.timing.resampling import interpolate_signal
from synth.cohort.types import Cohort, Recording
from synth.core import lazy
from synth.core.arrays import Array
from synth.decomposition.signatures import MAX_RELATIVE_FREQUENCY, compute_log_amplitudes
from synth.recipes.training_data import ExternalSignatures

MIN_SIGNATURE_SIZE = 6  # bands times channels; smaller signatures match by chance
MAX_EQUAL_DISTANCE = 0.003  # between log spectra, which are then equal regardless of their neighbours
MAX_POOLED_DISTANCE = 0.0003  # the same for the spectra of whole sensors, which have fewer dimensions
ROUNDING_FLOOR = 0.01  # of the peak power; a second search ignores weaker bands, which rounding alters
FALSE_ALARM_RATE = 1e-5  # nominal, of each of the two tests
MIN_MEAN_GAP = 2.5  # over all subjects, relative to its expected value
NEIGHBOUR_COUNT, MAX_LOCAL_RECORDINGS = 6, 256
MAX_VARIANT_VALUES = 2**23  # trimmed variants are tried in small cohorts, whose spectra have few dimensions
TRIM_FRACTIONS = 0, 0.03, 0.06, 0.1, 0.15, 0.2, 0.25, 0.33, 0.5


def match_signatures(held_out: Cohort, training: Cohort, external: ExternalSignatures) -> set[str]:
    """Return the fingerprints of the `held_out` recordings that `external` appears to contain."""
    traits, rate = held_out.traits, external.centres[0] / MAX_RELATIVE_FREQUENCY
    min_rate, channels = min(held_out.get_column("rate")), ~np.isin(traits.channels, traits.discrete)
    # Resampling alters the bands near the lower of the two Nyquist frequencies.
    bands = np.isclose(min_rate, rate) | (external.centres < 0.32 * min(min_rate, rate))
    if bands.sum() * channels.sum() < MIN_SIGNATURE_SIZE:
        return set()
    cycles = external.centres[bands]  # a band's estimate has a variance that is inverse to this
    # Borrowing undoes a rotation or a ring shift, so a last search uses each sensor's total power.
    sensors = traits.get_sensor_indices("axes") + traits.get_sensor_indices("ring")
    can_pool = bands.sum() * len(sensors) >= MIN_SIGNATURE_SIZE

    def normalise_spectra(log_amplitudes: Array, floor: float, is_pooled: bool) -> Array:
        """Add `floor` times the peak power, and subtract the mean over bands, which removes any gain."""
        selected = log_amplitudes[:, bands].mT
        if is_pooled:
            log_powers = np.where(np.isnan(selected), -np.inf, 2 * selected)
            selected = np.stack([np.logaddexp.reduce(log_powers[:, sensor], 1) / 2 for sensor in sensors], 1)
        selected = np.nan_to_num(selected if is_pooled else selected[:, channels], neginf=0)
        weights = np.sqrt(cycles) / np.sqrt(cycles).sum() / selected.shape[1]
        floored = np.log(np.exp(2 * (selected - selected.max(2, keepdims=True))) + floor) / 2
        centred = floored - np.average(floored, 2, cycles, keepdims=True)
        return (centred * weights).reshape(len(centred), -1)

    def measure_spectra(signals: Iterable[tuple[Array, float]]) -> Array:
        return np.array([compute_log_amplitudes(*signal, external.centres) for signal in signals])

    step = len(training) // MAX_LOCAL_RECORDINGS + 1
    local = [training.recordings[index] for index in range(0, len(training), step)]
    references = np.r_[external.signatures.size, measure_spectra((item.values, item.rate) for item in local)]
    names, codes = np.unique(external.subject, return_inverse=True)
    codes = np.r_[codes, len(names) + np.unique([item.subject for item in local], return_inverse=True)[1]]
    references, starts = references[np.argsort(codes)], np.flatnonzero(np.diff(np.sort(codes), prepend=-1))
    cost = sum(recording.values.size + 4096 for recording in held_out.recordings) * len(TRIM_FRACTIONS) ** 2
    fractions = TRIM_FRACTIONS if cost <= MAX_VARIANT_VALUES else (0,)
    variants = [measure_spectra(_iter_variants(item, rate, fractions)) for item in held_out.recordings]
    is_copy = np.zeros(len(held_out), bool)
    searches = [(1e-30, False, MAX_EQUAL_DISTANCE), (ROUNDING_FLOOR, False, 0)]
    for floor, is_pooled, equal_distance in searches + (
        [(1e-30, True, MAX_POOLED_DISTANCE)] if can_pool else []
    ):
        targets = normalise_spectra(references, floor, is_pooled)
        queries = np.split(
            normalise_spectra(np.concatenate(variants), floor, is_pooled),
            np.cumsum(list(map(len, variants)))[:-1],
        )
        distances = np.ones((len(held_out), len(starts)))
        for row, spectra, query in zip(distances, variants, queries, strict=True):
            if np.isfinite(spectra[..., channels]).any():
                pairwise = lazy.scipy.spatial.distance.cdist(query, targets, "cityblock")
                row[:] = np.minimum.reduceat(pairwise.min(0), starts)
        is_copy |= _test_nearest_neighbours(distances, len(names), held_out.get_column("subject"))
        is_copy |= distances[:, : len(names)].min(1) < equal_distance
    return {held_out.recordings[index].fingerprint for index in np.flatnonzero(is_copy)}


def _iter_variants(
    recording: Recording, rate: float, fractions: Sequence[float]
) -> Iterator[tuple[Array, float]]:
    """Yield `recording` with `fractions` trimmed at each end, and at `rate` without anti-aliasing."""
    length = recording.length
    for head, tail in product(fractions, repeat=2):
        if head + tail <= 0.5:
            yield recording.values[:, int(head * length) : length - int(tail * length)], recording.rate
    if not np.isclose(recording.rate, rate):
        times = np.arange(0, length - 0.99, recording.rate / rate)
        yield interpolate_signal(recording.values, np.arange(length), times), rate


def _test_nearest_neighbours(distances: Array, external_count: int, subjects: Sequence[str]) -> Array:
    """Return a mask of the copies in (recording, subject) `distances`, where external subjects come first."""
    nearest = np.log(np.sort(distances)[:, :NEIGHBOUR_COUNT] + MAX_EQUAL_DISTANCE / 10)
    gaps = np.diff(nearest) * np.arange(1, nearest.shape[1])
    expected_gap = max(gaps[:, 1:].mean(), 0.04) if gaps.shape[1] > 2 else 0.25
    scores = np.where(distances.argmin(1) < external_count, gaps[:, 0] / expected_gap, 0)
    is_copy = scores > np.log(len(scores) / FALSE_ALARM_RATE)
    # Many subjects may each match weakly. This is the Chernoff bound on a mean of exponential variables.
    codes = np.unique(subjects, return_inverse=True)[1]
    mean = (np.bincount(codes, scores) / np.bincount(codes)).mean()
    if mean > MIN_MEAN_GAP and (codes.max() + 1) * (mean - 1 - np.log(mean)) > -np.log(FALSE_ALARM_RATE):
        is_copy |= scores > MIN_MEAN_GAP
    return is_copy

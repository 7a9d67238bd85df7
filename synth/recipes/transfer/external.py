"""Signatures for `borrow=`: measure them, aggregate them by class, and interpolate them to other bands."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from synth.cohort.types import Cohort, Traits
from synth.core.arrays import Array, LazySequence, Modes
from synth.core.progress import show_progress
from synth.core.threads import limit_blas_threads, parallel_map
from synth.decomposition.signatures import Signatures, compute_band_centres, compute_signature
from synth.errors import InputError
from synth.recipes.training_data import COLUMNS, ExternalSignatures
from synth.recipes.transfer.registration import compute_group_means

EXTERNAL_PREFIX = "external:"  # of another site's subject or recording id that the local cohort has too
MIN_POINTS = 32  # a shorter recording has hardly more values than its signature


def map_with_progress[T, R](description: str, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Call `parallel_map` with a progress bar and single-threaded BLAS."""
    with show_progress(description, len(items)) as advance, limit_blas_threads():

        def process_item(item: T) -> R:
            result = function(item)
            advance()
            return result

        return parallel_map(process_item, items)


def _build_columns(rows: Sequence[tuple[str, str, str, str, str, int]]) -> dict[str, Any]:
    columns = dict(zip(COLUMNS, np.array(rows, object).T, strict=True))
    return columns | {"count": columns["count"].astype(np.int64)}


def measure_signatures(signals: Sequence[tuple[Array, float]], centres: Array, traits: Traits) -> Signatures:
    """Return the signatures of (values, rate) pairs, in which discrete channels count as constant."""
    is_discrete = np.isin(traits.channels, traits.discrete)[:, None]

    def measure_signal(signal: tuple[Array, float]) -> Signatures:
        return compute_signature(np.where(is_discrete, 0, signal[0]), signal[1], centres)

    return Signatures.from_sequence(map_with_progress("Measuring signatures", measure_signal, signals))


def extract_signatures(cohort: Cohort, modes: Sequence[Modes] | None = None) -> ExternalSignatures:
    recordings, traits = cohort.recordings, cohort.traits
    rates = np.array([recording.rate for recording in recordings])
    lengths = np.array([recording.length for recording in recordings])
    if not len(lengths) or np.median(lengths) < MIN_POINTS:
        raise InputError(f"Signatures need recordings of {MIN_POINTS} points or more. Raise cohort.window.")
    centres = compute_band_centres(rates, lengths)
    signatures = measure_signatures([(row.values, row.rate) for row in recordings], centres, traits)
    rows = [(row.id, row.subject, row.label, row.get_group("task"), row.fingerprint, 1) for row in recordings]
    lazy_modes = LazySequence(len(rows), lambda index: (modes[index], float(rates[index]))) if modes else None
    return ExternalSignatures(traits, centres, signatures, recordings=lazy_modes, **_build_columns(rows))


def aggregate_signatures(external: ExternalSignatures, min_subjects: int) -> ExternalSignatures:
    """Return the mean and standard deviation over subjects of each class and task with `min_subjects`."""
    rows, means, stds = [], [], []
    for label, task in sorted(set(zip(external.label, external.task, strict=True))):
        in_group = (external.label == label) & (external.task == task)
        subjects = np.unique(external.subject[in_group])
        masks = [in_group & (external.subject == subject) for subject in subjects]
        if len(masks) >= min_subjects:
            by_subject = compute_group_means(external.signatures, masks)
            # A channel may be constant in some subjects, and each amplitude needs `min_subjects` values.
            by_subject.size[:, np.isfinite(by_subject.size).sum(0) < min_subjects] = np.nan
            rows.append((" ".join(filter(None, (label, task))), "", label, task, "", len(masks)))
            means.append(by_subject.compute_mean())
            stds.append(by_subject.compute_std())
    if not rows:
        raise InputError(f"No class has {min_subjects} subjects in one task, so a coarse pack is empty.")
    mean, std = Signatures.from_sequence(means), Signatures.from_sequence(stds)
    return ExternalSignatures(external.traits, external.centres, mean, deviations=std, **_build_columns(rows))


def interpolate_bands(signatures: Signatures, centres: Array, new_centres: Array) -> Signatures:
    """Interpolate in log frequency. Bands outside the range of `centres` are NaN."""
    if np.array_equal(centres, new_centres):
        return signatures
    indices = np.interp(-np.log(new_centres), -np.log(centres), np.arange(len(centres)))
    lower, fraction = indices.astype(int), (indices % 1).astype(np.float32)
    upper = np.minimum(lower + 1, len(centres) - 1)
    in_range = (new_centres < 1.1 * centres[0]) & (new_centres > centres[-1] / 1.5)

    def interpolate_field(values: Array) -> Array:
        values = np.moveaxis(values, 1, -1)
        blend = (1 - fraction) * values[..., lower] + fraction * values[..., upper]
        return np.moveaxis(blend * np.where(in_range, np.float32(1), np.nan), -1, 1)

    return Signatures(signatures.level, *map(interpolate_field, (signatures.size, signatures.pattern)))


def encode_subjects(names: Array) -> Array:
    """Return integer codes from 0. The rows of a coarse pack have no names, and each counts as a subject."""
    return np.unique(names, return_inverse=True)[1] if names[0] else np.arange(len(names))

"""Move the subjects of an external site to the local device, and weigh the site."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from synth.cohort.types import Traits
from synth.core.arrays import Array, LazySequence, Modes
from synth.core.hashing import make_rng
from synth.decomposition.signatures import Signatures
from synth.recipes.training_data import ExternalSignatures
from synth.recipes.transfer.external import encode_subjects, interpolate_bands
from synth.recipes.transfer.registration import (
    LabelledSignatures,
    apply_placements,
    estimate_gain,
    estimate_placements,
    scale_signatures,
    subtract_signatures,
)
from synth.recipes.transfer.shapes import measure_shape
from synth.recipes.transfer.weighting import (
    estimate_agreement,
    estimate_informativeness,
    estimate_systematic_fraction,
    measure_distance,
)

# Each pair holds for a difference between the sites' class contrasts that is all sampling noise, and for one
# that is all systematic.
CLASS_OFFSET_FRACTIONS = 0.25, 0.85  # of each class's offset that is removed after the site's
WEIGHT_FACTORS = 1.0, 0.3
MAX_SURROGATE_RATIO = 4  # simulated subjects of a coarse pack per local subject
# A model also trains on the local recordings themselves, so an external subject gets more samples.
WEIGHT_PER_SUBJECT, MAX_WEIGHT = 2.0, 3.0
MIN_PROBABILITY = 0.3  # that a site is informative and agrees; below it, the weight is 0


class LocalSite(NamedTuple):
    """The training recordings of one task."""

    traits: Traits
    centres: Array  # (band,) Hz
    signatures: Signatures
    shapes: Array  # (row, feature, channel)
    labels: Array
    subjects: Array


@dataclass(frozen=True)
class Transfer:
    """The moved rows of one source and task, and what was done to them."""

    rows: ExternalSignatures
    gain: Array  # (channel,), after the conversion of units
    placements: Array  # (subject, channel, channel)
    distance_before: float  # see `measure_distance`
    distance_after: float
    zero_weight_cause: str  # "" if `rows.weight` is positive


def move_site(external: ExternalSignatures, site: LocalSite, weight: float | None = None) -> Transfer:
    """Move `external`, which has the channels, units and task of `site` and a subset of its labels.

    With the gain g, the placement M of a subject and the offset d_c of class c's mean signature, a
    signature s of that class becomes M(g s) - mean(d) - f (d_c - mean(d)). Averaging d over classes keeps
    class frequencies from biasing it, and f rises with `estimate_systematic_fraction`. Modes get g and M; the
    recipe then rescales them to the signature. `weight` replaces the estimated weight.
    """
    labels, classes = np.unique(external.label, return_inverse=True)
    is_shared, traits = np.isin(site.labels, labels), site.traits
    local_codes = np.searchsorted(labels, site.labels[is_shared]), encode_subjects(site.subjects[is_shared])
    local = LabelledSignatures(site.signatures.take(is_shared), *local_codes)
    subjects = np.zeros(len(external), int) if external.deviations else encode_subjects(external.subject)
    original = LabelledSignatures(_conform_signatures(external.signatures, external, site), classes, subjects)
    if external.recordings:
        signals = (modes.imf.sum(0) + modes.residue for modes, _ in external.recordings)
        shapes = np.array([measure_shape(values, is_locked=traits.time_locked) for values in signals])
        original, local = original._replace(shapes=shapes), local._replace(shapes=site.shapes[is_shared])

    gain = estimate_gain(original, local, traits)
    scaled = original._replace(signatures=scale_signatures(original.signatures, gain))
    placements = estimate_placements(scaled, local, traits)
    placed = apply_placements(scaled, placements)
    unplaced, subject_count = scaled, subjects.max() + 1
    if external.deviations:
        stds = _rotate_deviations(
            _conform_signatures(external.deviations, external, site), placements[0], gain
        )
        rows, placed = _simulate_site(placed, stds, external.count, local)
        classes_per_subject = len(local.list_cells()[0]) / (local.subjects.max() + 1)
        unplaced, subject_count = placed, external.count.sum() / classes_per_subject
        external = external.take(rows)
    systematic = estimate_systematic_fraction(placed, local, traits)
    moved = _remove_offsets(placed, local, float(np.interp(systematic, (0, 1), CLASS_OFFSET_FRACTIONS)))

    cause = "borrow.weight is 0" if weight == 0 else ""
    if weight is None:
        validity, cause = _estimate_validity(unplaced, placed, local, len(set(site.labels)))
        size_factor = min(WEIGHT_PER_SUBJECT * subject_count / len(set(site.subjects)), MAX_WEIGHT)
        weight = float(validity * size_factor * np.interp(systematic, (0, 1), WEIGHT_FACTORS))
    recordings = external.recordings and _move_recordings(external.recordings, placements * gain, subjects)
    external = replace(external, centres=site.centres, signatures=moved.signatures, deviations=None)
    distances = measure_distance(original, local, traits), measure_distance(moved, local, traits)
    return Transfer(
        replace(external, recordings=recordings, weight=weight), gain, placements, *distances, cause
    )


def _remove_offsets(
    external: LabelledSignatures, local: LabelledSignatures, class_fraction: float
) -> LabelledSignatures:
    offsets = subtract_signatures(external.compute_class_means(), local.compute_class_means())
    pairs = zip(offsets, offsets.compute_mean(), strict=True)
    offsets = Signatures(*(mean + class_fraction * np.nan_to_num(field - mean) for field, mean in pairs))
    return external._replace(
        signatures=subtract_signatures(external.signatures, offsets.take(external.classes))
    )


def _estimate_validity(
    unplaced: LabelledSignatures, placed: LabelledSignatures, local: LabelledSignatures, class_count: int
) -> tuple[float, str]:
    """Return a factor up to 1 that rises with the probability that the site is valid, or 0 and the cause."""
    if class_count == 1:
        return 1.0, ""
    if not local.classes.any():
        return 0.0, "it has only one of this cohort's classes, so its site and that class are confounded"
    # Placements are fitted to the local classes, so they would make random labels look informative.
    informativeness, agreement = estimate_informativeness(unplaced, local), estimate_agreement(placed, local)
    if (probability := informativeness * agreement) > MIN_PROBABILITY:
        return (probability - MIN_PROBABILITY) / (1 - MIN_PROBABILITY), ""
    if informativeness < agreement:
        return 0.0, "its labels do not tell its own subjects' recordings apart"
    return 0.0, "the differences between its classes contradict those in the training subjects"


def _conform_signatures(signatures: Signatures, external: ExternalSignatures, site: LocalSite) -> Signatures:
    signatures, shape = (
        interpolate_bands(signatures, external.centres, site.centres),
        site.signatures.pattern.shape,
    )
    if signatures.pattern.shape[1:] != shape[1:]:  # one site has too many channels for a pattern
        return signatures._replace(pattern=np.full((len(external), *shape[1:]), np.nan))
    return signatures


def _move_recordings(
    recordings: Sequence[tuple[Modes, float]], matrices: Array, subjects: Array
) -> Sequence[tuple[Modes, float]]:
    def move_recording(index: int) -> tuple[Modes, float]:
        (modes, rate), matrix = recordings[index], matrices[subjects[index]].astype(np.float32)
        return Modes(matrix @ modes.imf, matrix @ modes.residue, modes.capped), rate

    return LazySequence(len(recordings), move_recording)


def _rotate_deviations(stds: Signatures, placement: Array, gain: Array) -> Signatures:
    weights = np.abs(placement) ** 2
    pattern = weights @ np.nan_to_num(stds.pattern) @ weights.T if stds.pattern.size else stds.pattern
    return Signatures((gain * stds.level) @ weights.T, np.nan_to_num(stds.size) @ weights.T, pattern)


def _simulate_site(
    means: LabelledSignatures, stds: Signatures, subject_counts: Array, local: LabelledSignatures
) -> tuple[Array, LabelledSignatures]:
    """Simulate the subjects of a coarse pack, and return the row of `means` that each is drawn from."""
    groups = []
    for row, code in enumerate(means.classes):
        members = np.flatnonzero(local.classes == code)
        ratio = min(subject_counts[row] / len(set(local.subjects[members])), MAX_SURROGATE_RATIO)
        order = make_rng(0, "stand-ins", int(code)).permutation(members)
        templates = local.signatures.take(np.resize(order, max(round(ratio * len(members)), 2)))
        population = local.signatures.take(members)
        groups.append(_simulate_subjects(means.signatures.take(row), stds.take(row), population, templates))
    rows = np.repeat(np.arange(len(groups)), [len(group.level) for group in groups])
    signatures = Signatures(*map(np.concatenate, zip(*groups, strict=True)))
    return rows, LabelledSignatures(signatures, means.classes[rows], np.arange(len(rows)))


def _simulate_subjects(
    means: Signatures, stds: Signatures, population: Signatures, templates: Signatures
) -> Signatures:
    """Add the rescaled residuals of local `templates` to `means`, since a coarse pack has no covariances."""

    def simulate_field(mean: Array, std: Array, values: Array, local_mean: Array, local_std: Array) -> Array:
        ratio = np.divide(std, local_std, out=np.ones(local_std.shape), where=local_std > 0)
        # Only `local_std` includes within-subject variance, so a ratio below 1 is uninformative.
        return mean + np.nan_to_num(values - local_mean) * np.nan_to_num(ratio, nan=1).clip(1, 1.5)

    moments = population.compute_mean(), population.compute_std()
    return Signatures(*map(simulate_field, means, stds, templates, *moments, strict=True))

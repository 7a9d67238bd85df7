"""Find the gain, level and placement that bring another lab's recordings closest to a `Reference`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from synth.cohort.types import Recording, Traits
from synth.core import lazy
from synth.core.arrays import Array
from synth.recipes.transfer.placements import list_placement_groups
from train.adaptation.reference import (
    Reference,
    average_groups,
    compute_moments,
    permute_descriptors,
    select_evenly,
    whiten_rows,
)

UNLABELLED = -1
SPREAD_TOLERANCE, GRAVITY_TOLERANCE = 3.0, 1.5  # ratios beyond the range of the strata that mean another unit
LEVEL_TOLERANCE = 2.0  # beyond the range of the strata, in standard deviations within them
DEGREES_OF_FREEDOM = 8
OFFSET_VARIANCE, LOG_GAIN_VARIANCE = 3.0, 4.0  # of the priors; the first is relative to that within strata
PRIOR_COUNT = 4  # recordings that support no change; few recordings then move the estimates little
ITERATION_COUNT = 8
MAX_SEARCH_SIZE = 600  # recordings, in the search for the lab's placement
MIN_SESSION_SIZE = 4  # in fewer recordings, another placement is hard to tell from another class
MAX_SESSION_SIZE = 6  # the recordings of one session count as at most this many independent ones
MOVE_PENALTY = 3.0  # the log odds against a placement that no other session has


class ChannelTransform(NamedTuple):
    """`placement @ (gains * (x - mean(x)) + level_gains * mean(x) + offsets)`."""

    gains: Array
    level_gains: Array
    offsets: Array
    sources: Array  # the placement, as the index and the sign of each channel
    signs: Array

    @classmethod
    def create_identity(cls, channel_count: int) -> ChannelTransform:
        ones = np.ones(channel_count)
        return cls(ones, ones, np.zeros(channel_count), np.arange(channel_count), ones)

    @property
    def placement(self) -> Array:
        return self.signs[:, None] * np.eye(len(self.signs))[self.sources]

    def with_placement(self, placement: Array) -> ChannelTransform:
        return self._replace(sources=np.abs(placement).argmax(1), signs=placement.sum(1))

    def apply(self, recording: Recording) -> Recording:
        mean = recording.values.mean(1, np.float64)
        shifts = (self.level_gains - self.gains) * mean + self.offsets
        values = (self.gains[:, None] * recording.values + shifts[:, None])[self.sources]
        return replace(recording, values=(self.signs[:, None] * values).astype(np.float32))


class Alignment(NamedTuple):
    transform: ChannelTransform  # with the placement that most sessions have
    exceptions: Mapping[int, ChannelTransform]  # by the index of each recording with another placement
    log_likelihoods: Array | None = None  # (recording, stratum)


class MixtureFit(NamedTuple):
    score: float  # the mean log likelihood, plus the log prior of the offset
    offset: Array  # (descriptor,) whitened
    log_gains: Array  # (group,)
    shares: Array  # (stratum,)


class OffsetMixture:
    """A mixture of Student's t distributions, whose shares and common offset are unknown.

    Whitened descriptors are `mean[stratum] + offset + noise`. The offset is the sum of a log gain for each
    group of channels and of an isotropic term, both with Gaussian priors. Expectation maximisation estimates
    it together with the shares, so a lab with other class shares is not mistaken for another device.

    Reference: Saerens, Latinne and Decaestecker (2002), "Adjusting the outputs of a classifier to new a
    priori probabilities", Neural Computation 14(1).
    """

    def __init__(self, reference: Reference) -> None:
        self.whitening = reference.compute_whitening()
        self.means = whiten_rows(reference.means, self.whitening)
        self.directions = whiten_rows(reference.list_gain_directions(), self.whitening)
        precision = self.directions @ self.directions.T / (1 + OFFSET_VARIANCE)
        precision += np.eye(len(precision)) / LOG_GAIN_VARIANCE
        self.gain_estimator = np.linalg.solve(precision, self.directions) / (1 + OFFSET_VARIANCE)

    def compute_log_likelihoods(self, rows: Array, offset: Array) -> Array:
        distances = lazy.scipy.spatial.distance.cdist(rows - offset, self.means, "sqeuclidean")
        return -(DEGREES_OF_FREEDOM + rows.shape[1]) / 2 * np.log1p(distances / DEGREES_OF_FREEDOM)

    def compute_joint(self, rows: Array, labels: Array, offset: Array, shares: Array) -> Array:
        """Return the log of the joint density, which is -inf for a stratum that contradicts a label."""
        is_possible = (labels[:, None] == UNLABELLED) | (labels[:, None] == np.arange(len(shares)))
        return np.where(is_possible, self.compute_log_likelihoods(rows, offset) + np.log(shares), -np.inf)

    def fit(self, rows: Array, labels: Array) -> MixtureFit:
        """Start from no offset and from the offset for equal shares, and return the better fit."""
        starts = np.zeros(rows.shape[1]), rows.mean(0) - self.means.mean(0)
        return max((self._maximise(rows, labels, start) for start in starts), key=lambda fit: fit.score)

    def _maximise(self, rows: Array, labels: Array, offset: Array) -> MixtureFit:
        special, shares = lazy.scipy.special, np.full(len(self.means), 1 / len(self.means))
        for _ in range(ITERATION_COUNT):
            posterior = special.softmax(self.compute_joint(rows, labels, offset, shares), 1).mean(0)
            shares = 0.95 * posterior + 0.05 / len(shares)
            residual = (rows.mean(0) - posterior @ self.means) * len(rows) / (len(rows) + PRIOR_COUNT)
            log_gains = self.gain_estimator @ residual
            remainder = residual - log_gains @ self.directions
            variance = max(np.square(remainder).mean(), OFFSET_VARIANCE)  # empirical Bayes
            remainder *= variance / (1 + variance)
            offset = log_gains @ self.directions + remainder
        penalty = remainder @ remainder / variance + len(remainder) * np.log(variance / OFFSET_VARIANCE)
        penalty += log_gains @ log_gains / LOG_GAIN_VARIANCE
        score = special.logsumexp(self.compute_joint(rows, labels, offset, shares), 1).mean() - penalty / 2
        return MixtureFit(score, offset, log_gains, shares)


def align_recordings(
    reference: Reference, recordings: Sequence[Recording], traits: Traits, labels: Array
) -> Alignment:
    """Align `recordings`, which have the channels of `traits`. `labels` are strata or `UNLABELLED`."""
    moments, mixture = compute_moments(recordings), OffsetMixture(reference)
    transform = ChannelTransform.create_identity(len(traits.channels))
    if traits.kind == "signals":
        transform = _match_moments(reference, moments, traits, transform.gains)
    rows = reference.describe_recordings(list(map(transform.apply, recordings)))
    keys = [repr((recording.subject, recording.get_group("session"))) for recording in recordings]
    sessions = np.unique(keys, return_inverse=True)[1]
    candidate_groups = list_placement_groups(traits) if traits.kind == "signals" else []
    placements: Array = np.empty(0)  # of the lab, and then of each session
    for candidates in candidate_groups:
        choices = _search_placements(mixture, rows, labels, sessions, candidates)
        rows = _permute_rows(rows, candidates, choices[sessions])
        choices = np.r_[np.bincount(choices[sessions]).argmax(), choices]
        placements = candidates[choices] @ placements if len(placements) else candidates[choices]
    fit = mixture.fit(rows := whiten_rows(rows, mixture.whitening), labels)
    if traits.kind == "signals":
        transform = _match_moments(reference, moments, traits, np.exp(-fit.log_gains)[reference.groups])
    else:
        whitening = mixture.whitening
        offset = fit.offset / whitening if whitening.ndim == 1 else np.linalg.solve(whitening.T, fit.offset)
        is_continuous = ~np.isin(traits.channels, traits.discrete)
        transform = transform._replace(offsets=-1.0 * is_continuous * offset * reference.scale)
    transforms = list(map(transform.with_placement, placements)) or [transform]
    is_moved = [not np.array_equal(placement, placements[0]) for placement in placements[1:]]
    moved = np.flatnonzero(np.isin(sessions, np.flatnonzero(is_moved))).tolist()
    exceptions = {row: transforms[sessions[row] + 1] for row in moved}
    return Alignment(transforms[0], exceptions, mixture.compute_log_likelihoods(rows, fit.offset))


def _match_moments(reference: Reference, moments: Array, traits: Traits, gains: Array) -> ChannelTransform:
    """Correct each scale and level that no shares of the strata can explain, and apply `gains` too."""
    (levels, variances), groups, channel_count = moments, reference.groups, len(traits.channels)

    def compute_scale_correction(powers: Array, expected_powers: Array, tolerance: float) -> Array:
        actual, expected = (np.sqrt(average_groups(power, groups)) for power in (powers, expected_powers))
        is_outside = (actual * tolerance < expected.min(0)) | (actual > tolerance * expected.max(0))
        typical = np.sqrt(np.square(expected).mean(0))
        return np.divide(
            typical, actual, out=np.ones(channel_count), where=is_outside & (actual * typical > 0)
        )

    unit_gains = compute_scale_correction(variances.mean(0), reference.spreads**2, SPREAD_TOLERANCE)
    # Gravity gives the unit of an accelerometer, and its level follows the orientation rather than the gain.
    has_gravity = np.isin(range(channel_count), list(chain(*traits.get_sensor_indices("axes"))))
    has_gravity &= average_groups(reference.levels**2 - reference.spreads**2, groups).min(0) > 0
    gravity_gains = compute_scale_correction((levels**2).mean(0), reference.levels**2, GRAVITY_TOLERANCE)
    has_gravity &= average_groups((levels**2 - variances).mean(0), groups) > 0
    gains = gains * np.where(has_gravity, gravity_gains, unit_gains)
    level_gains = np.where(has_gravity, gravity_gains, gains)
    level, margin = level_gains * levels.mean(0), LEVEL_TOLERANCE * reference.level_std
    is_shifted = (level < reference.levels.min(0) - margin) | (level > reference.levels.max(0) + margin)
    is_shifted &= ~np.isin(traits.channels, [bound.channel for bound in traits.bounds])
    offsets = np.where(is_shifted & ~has_gravity, reference.levels.mean(0) - level, 0)
    is_discrete = np.isin(traits.channels, traits.discrete)
    gains[is_discrete], level_gains[is_discrete], offsets[is_discrete] = 1, 1, 0
    identity = ChannelTransform.create_identity(channel_count)
    return identity._replace(gains=gains, level_gains=level_gains, offsets=offsets)


def _search_placements(
    mixture: OffsetMixture, rows: Array, labels: Array, sessions: Array, candidates: Array
) -> Array:
    """Return the index into `candidates` for each session. The lab's best placement is their prior."""

    def place_rows(selected: Array, placement: Array) -> Array:
        return whiten_rows(permute_descriptors(selected, placement), mixture.whitening)

    subset = select_evenly(np.arange(len(rows)), MAX_SEARCH_SIZE)
    subset = np.union1d(subset, select_evenly(np.flatnonzero(labels != UNLABELLED), MAX_SEARCH_SIZE))
    fits = [mixture.fit(place_rows(rows[subset], placement), labels[subset]) for placement in candidates]
    sizes, is_moved = np.bincount(sessions), np.arange(len(candidates)) > 0
    weights = np.minimum(sizes, MAX_SESSION_SIZE)
    best = np.argmax([fit.score for fit in fits] - is_moved * MOVE_PENALTY / weights.sum())
    fit, choices = fits[best], np.full(len(sizes), best)
    for _ in range(3):
        scores = np.log(np.bincount(choices, minlength=len(candidates)) + np.exp(-MOVE_PENALTY))
        scores = np.tile(scores, (len(sizes), 1))
        for index, placement in enumerate(candidates):
            joint = mixture.compute_joint(place_rows(rows, placement), labels, fit.offset, fit.shares)
            scores[:, index] += (
                np.bincount(sessions, lazy.scipy.special.logsumexp(joint, 1)) * weights / sizes
            )
        choices = np.where(sizes < MIN_SESSION_SIZE, best, scores.argmax(1))
        placed = _permute_rows(rows, candidates, choices[sessions])
        fit = mixture.fit(whiten_rows(placed, mixture.whitening), labels)
    return choices


def _permute_rows(rows: Array, candidates: Array, choices: Array) -> Array:
    permuted = np.empty_like(rows)
    for index in np.unique(choices):
        permuted[choices == index] = permute_descriptors(rows[choices == index], candidates[index])
    return permuted

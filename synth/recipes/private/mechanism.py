"""The private statistics of a cohort. docs/privacy.md proves their guarantee.

Real values appear only as rows for a `Curator` query. The row of a subject is a function of that subject's
recordings, of public information and of earlier answers, and never of another subject's recordings.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from synth.core.arrays import Array
from synth.recipes.private.curator import Curator
from synth.recipes.private.features import FeatureBasis

REVISION = 1  # of the statistics; a new one spends the budget again
MIN_LENGTH, MAX_LENGTH = 2, 2**14  # of an estimated length; a failed estimate must not exhaust the memory
LENGTH_EDGES = np.unique(np.geomspace(MIN_LENGTH, MAX_LENGTH + 1, 100).round().astype(np.int64))
GAIN_EDGES = np.arange(-40, 25, 0.5)  # log amplitudes, from femtotesla in tesla to raw 32-bit counts
LOG_CONTRAST_EDGES = np.arange(-2.5, 3.5, 0.5)

# Shares of the budget. The group means get the remainder.
SUBJECT_COUNT_SHARE, GROUP_COUNT_SHARE = 0.02, 0.04
RADIUS_SHARE, CENTRE_SHARES = 0.025, (0.04, 0.08)
# A median gets the share at which the subject count is `MEDIAN_MARGIN` times the scale of its noise.
MEDIAN_MARGIN, MEDIAN_SHARE_RANGE = 26, (0.005, 0.16)
MAX_LOG_RADIUS_STEP = 1.2


class Contribution(NamedTuple):
    """One recording."""

    subject: int  # from 0, without gaps
    group: int  # its combination of class and task
    values: Array  # (channel, time)


class Schema(NamedTuple):
    """The public information that the mechanism uses."""

    unit_codes: tuple[int, ...]
    has_waveform: bool
    group_count: int
    length: int | None  # None if no setting declares it


class Statistics(NamedTuple):
    """The output of the mechanism. Anything that is computed from it alone has the same guarantee."""

    length: Array  # ()
    subject_count: Array  # ()
    group_weights: Array  # (group,) a subject who is in k groups adds 1 / sqrt(k) to each
    group_weight_std: Array  # () of its noise
    centre: Array  # (feature,)
    radii: Array  # (block,) the typical distance of a subject's features from `centre`
    group_sums: Array  # (group, feature) the weighted sums of the clipped differences from `centre`
    group_sum_stds: Array  # (block,) of their noise


def compute_statistics(recordings: Sequence[Contribution], schema: Schema, curator: Curator) -> Statistics:
    subjects, groups = np.array([recording[:2] for recording in recordings]).T
    counts = np.zeros((subjects.max() + 1, schema.group_count))
    np.add.at(counts, (subjects, groups), 1)
    # Each row of `fractions` sums to 1, and each row of `weights` has a norm of 1.
    fractions = (counts > 0) / (counts > 0).sum(1, keepdims=True)
    weights = np.sqrt(fractions)

    subject_count = max(curator.sum_rows(np.ones((len(counts), 1)), SUBJECT_COUNT_SHARE)[0], 1.0)
    group_weights = curator.sum_rows(weights, GROUP_COUNT_SHARE)
    median_share = (MEDIAN_MARGIN * curator.compute_noise_std(1) / 2 / subject_count) ** 2
    median_share = float(np.clip(median_share, *MEDIAN_SHARE_RANGE))
    remaining_share = 1 - SUBJECT_COUNT_SHARE - GROUP_COUNT_SHARE

    def select_median(values: Array, edges: Array) -> Array:
        nonlocal remaining_share
        remaining_share -= median_share
        return edges[curator.select_median(values, edges, median_share) :][:2]

    if (length := schema.length) is None:
        lengths = np.zeros(len(counts), np.int64)
        np.maximum.at(lengths, subjects, [recording.values.shape[1] for recording in recordings])
        lengths = lengths.clip(MIN_LENGTH, MAX_LENGTH)
        start, stop = select_median(lengths, LENGTH_EDGES)
        length = int(select_median(lengths, np.arange(start, stop + 1))[0])

    basis = FeatureBasis(schema.unit_codes, length, schema.has_waveform)
    features = np.zeros((*counts.shape, len(basis.block_indices)))  # (subject, group, feature)
    for subject, group, values in recordings:
        features[subject, group] += basis.compute_features(values) / counts[subject, group]
    subject_features = np.einsum("sg,sgf->sf", fractions, features)

    # The unit of each channel is unknown, so two medians find the orders of magnitude.
    sizes, prior_stds, block_weights = np.array(list(basis.blocks.values())).T
    parts, names = basis.split_blocks(subject_features), list(basis.blocks)
    centre, radii = np.zeros(features.shape[2]), prior_stds * np.sqrt(sizes)
    centre[0] = select_median(parts["gain"][:, 0], GAIN_EDGES).mean()
    if "channel_gain" in parts:
        contrasts = np.log(np.sqrt(np.square(parts["channel_gain"]).mean(1)) + 1e-12)
        contrast = select_median(contrasts.clip(*LOG_CONTRAST_EDGES[[0, -2]]), LOG_CONTRAST_EDGES).mean()
        radii[names.index("channel_gain")] = np.exp(contrast) * np.sqrt(len(schema.unit_codes))

    block_scales = np.sqrt(block_weights / block_weights.sum())
    block_starts = np.searchsorted(basis.block_indices, np.arange(len(sizes)))

    def refine_radii(differences: Array, fractions: Array) -> Array:
        """Move `radii` towards the geometric mean of the subjects' RMS `differences` in each block."""
        squares = np.einsum("sg,sgb->sb", fractions, np.add.reduceat(differences**2, block_starts, -1))
        steps = (np.log(squares + 1e-30) / 2 - np.log(radii)).clip(-MAX_LOG_RADIUS_STEP, MAX_LOG_RADIUS_STEP)
        norm = 0.7 * MAX_LOG_RADIUS_STEP * np.sqrt(len(radii))
        step = curator.sum_rows(steps / norm, RADIUS_SHARE) * norm / subject_count
        return radii * np.exp(step.clip(-MAX_LOG_RADIUS_STEP, MAX_LOG_RADIUS_STEP))

    def sum_differences(differences: Array, weights: Array, share: float) -> tuple[Array, Array]:
        """Return the weighted (group, feature) sums of `differences`, and their noise SD in each block."""
        scales = (block_scales / radii)[basis.block_indices]
        rows = (differences * scales * weights[..., None]).reshape(len(differences), -1)
        sums = curator.sum_rows(rows, share).reshape(-1, len(scales)) / scales
        return sums, curator.compute_noise_std(share) * radii / block_scales

    # The noise is proportional to the radii, which shrink as the centre improves (Biswas et al. 2020).
    ones = np.ones((len(counts), 1))
    for share in CENTRE_SHARES:
        differences = (subject_features - centre)[:, None]
        radii = refine_radii(differences, ones)
        sums, noise_stds = sum_differences(differences, ones, share)
        step = shrink_blocks(sums / subject_count, noise_stds / subject_count, basis)[0]
        centre = centre + step
        remaining_share -= share + RADIUS_SHARE
    radii = refine_radii(features - centre, fractions)
    sums, noise_stds = sum_differences(features - centre, weights, remaining_share - RADIUS_SHARE)
    weight_std = curator.compute_noise_std(GROUP_COUNT_SHARE)
    answers = length, subject_count, group_weights, weight_std, centre, radii, sums, noise_stds
    return Statistics(*map(np.asarray, answers))


def shrink_blocks(estimates: Array, noise_stds: Array, basis: FeatureBasis, floor: float = 0.0) -> Array:
    """Shrink each block of (row, feature) `estimates` by the positive-part James-Stein factor."""
    indices = basis.block_indices
    mean_squares = np.bincount(indices, np.square(estimates).mean(0)) / np.bincount(indices)
    return estimates * (1 - noise_stds**2 / (mean_squares + 1e-300)).clip(floor)[indices]

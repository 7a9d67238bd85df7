"""Register the signatures of an external site to the local one: gain, sensor placement and offset."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from synth.cohort.types import Traits
from synth.core.arrays import Array
from synth.decomposition.signatures import SHRINKAGE, Signatures
from synth.features.statistics import compute_matrix_log, compute_nanmean, replace_zeros
from synth.recipes.transfer.placements import list_devices, list_placement_groups
from synth.recipes.transfer.shapes import SKEWNESS, rotate_shapes

# A placement replaces the default one if it leaves at most this fraction of the squared distance.
MAX_SITE_COST_RATIO, MAX_SUBJECT_COST_RATIO, MAX_ROTATION_COST_RATIO = 0.7, 0.7, 0.35
MIN_COST = 0.2  # added to every squared distance, so that a ratio of negligible ones decides nothing
MIN_SIZE_STD, MIN_PATTERN_STD = 0.1, 0.05
MIN_LEVEL_STD = 0.3  # relative to the channel's amplitude
ROTATION_PENALTY = 2.0  # per class, in squared standard deviations; it keeps a rotation without evidence at 0


class LabelledSignatures(NamedTuple):
    """The signatures of one site in one task. Both sites have the same class codes, from 0 without gaps."""

    signatures: Signatures
    classes: Array  # (row,) integer codes
    subjects: Array  # (row,) integer codes
    shapes: Array | None = None  # (row, feature, channel) from `measure_shape`, if both sites have waveforms

    def compute_class_means(self) -> Signatures:
        return compute_group_means(
            self.signatures, [self.classes == code for code in np.unique(self.classes)]
        )

    def list_cells(self) -> tuple[Array, Array, list[Array]]:
        """Return the subject, the class and the rows of each pair of a subject and a class."""
        cells, codes = np.unique(np.c_[self.subjects, self.classes], axis=0, return_inverse=True)
        return (
            cells[:, 0],
            cells[:, 1],
            np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1]),
        )


def compute_group_means(signatures: Signatures, groups: Sequence[Array]) -> Signatures:
    """Return the mean signature of each group, which is an index array or a mask."""
    return Signatures.from_sequence([signatures.take(group).compute_mean() for group in groups])


def subtract_signatures(first: Signatures, second: Signatures) -> Signatures:
    return Signatures(
        first.level - second.level,
        first.size - second.size,
        np.subtract(first.pattern, second.pattern, dtype=np.float32),
    )


def _pool_channels(values: Array, traits: Traits) -> Array:
    """Average the last axis over the channels of each sensor that a placement mixes, ignoring NaN."""
    pooled = values.copy()
    for channels in traits.get_sensor_indices("axes") + traits.get_sensor_indices("ring"):
        pooled[..., channels] = compute_nanmean(np.moveaxis(values[..., channels], -1, 0))[..., None]
    return pooled


def estimate_gain(external: LabelledSignatures, local: LabelledSignatures, traits: Traits) -> Array:
    """Return the (channel,) ratio of the sites' standard deviations, over time and over class means.

    It is near 1 for an accelerometer that measures gravity, even if the sites differ in their movements.
    """
    sites = external.compute_class_means(), local.compute_class_means()
    is_shared = np.isfinite(sites[0].size + sites[1].size)
    external_variance, local_variance = (
        _pool_channels(np.where(is_shared, np.exp(2 * size), 0).sum(1).mean(0) + level.var(0), traits)
        for level, size, _ in sites
    )
    return replace_zeros(np.sqrt(local_variance / replace_zeros(external_variance, np.inf)))


def scale_signatures(signatures: Signatures, gain: Array) -> Signatures:
    return Signatures(signatures.level * gain, signatures.size + np.log(gain), signatures.pattern)


def rotate_signatures(signatures: Signatures, matrix: Array) -> Signatures:
    """Return the signatures of `matrix @ values`, for an orthogonal (channel, channel) `matrix`."""
    level, size, pattern = signatures
    identity, amplitudes = np.eye(len(matrix)), np.nan_to_num(np.exp(size))
    if pattern.size:  # rebuild each band's covariances, by undoing the logarithm and the shrinkage
        eigenvalues, vectors = np.linalg.eigh(np.nan_to_num(pattern).astype(np.float64))
        correlations = (vectors * np.exp(2 * eigenvalues).clip(SHRINKAGE + 1e-9)[..., None, :]) @ vectors.mT
        correlations -= SHRINKAGE * identity
        mixing = matrix * (amplitudes / np.sqrt(np.linalg.diagonal(correlations)))[..., None, :]
        covariances = mixing @ correlations @ mixing.mT
        amplitudes = np.sqrt(np.linalg.diagonal(covariances))
        scales = 1 / replace_zeros(amplitudes, np.inf)
        correlations = (1 - SHRINKAGE) * covariances * scales[..., None] * scales[..., None, :]
        logarithm = compute_matrix_log(np.where(identity, 1, correlations))[1]
        pattern = np.where(np.isnan(pattern), np.nan, logarithm / 2)
    else:
        amplitudes = np.sqrt(amplitudes**2 @ matrix.T**2)
    return Signatures(level @ matrix.T, np.log(replace_zeros(amplitudes, np.nan)), pattern)


def apply_placements(site: LabelledSignatures, placements: Array) -> LabelledSignatures:
    """Rotate each subject of `site` by their matrix in `placements`."""
    signatures = Signatures(*(field.copy() for field in site.signatures))
    shapes = None if site.shapes is None else site.shapes.copy()
    for subject in np.flatnonzero((placements != np.eye(placements.shape[1])).any((1, 2))):
        rows, matrix = np.flatnonzero(site.subjects == subject), placements[subject]
        for field, rotated in zip(signatures, rotate_signatures(signatures.take(rows), matrix), strict=True):
            field[rows] = rotated
        if shapes is not None:
            shapes[rows] = rotate_shapes(shapes[rows], matrix)
    return site._replace(signatures=signatures, shapes=shapes)


def compute_scales(site: LabelledSignatures, traits: Traits) -> Signatures:
    """Return the within-class standard deviations of `site`, pooled so that no placement changes them."""
    means = site.compute_class_means()
    squares = (field**2 for field in subtract_signatures(site.signatures, means.take(site.classes)))
    level, size, pattern = map(compute_nanmean, squares)
    level += MIN_LEVEL_STD**2 * np.nansum(np.exp(2 * means.size), 1).mean(0)
    pattern_variance = np.nan_to_num(compute_nanmean(pattern.ravel()))
    return Signatures(
        replace_zeros(np.sqrt(_pool_channels(level, traits))),
        np.sqrt(np.nan_to_num(_pool_channels(size, traits)) + MIN_SIZE_STD**2),
        np.sqrt(pattern_variance + MIN_PATTERN_STD**2),
    )


def estimate_placements(external: LabelledSignatures, local: LabelledSignatures, traits: Traits) -> Array:
    """Return the (subject, channel, channel) matrices that bring each subject nearest to the local classes.

    The site's placement is searched first, among `list_placement_groups`. A subject gets another one only
    if that is clearly nearer. One rotation for the whole site then aligns the class means of the levels.
    """
    scales, channel_count = compute_scales(local, traits), len(traits.channels)
    cell_subjects, cell_classes, groups = external.list_cells()
    is_shared = np.isfinite(external.signatures.size).any((0, 2))

    def standardise(signatures: Signatures) -> Signatures:
        """Average over bands, and remove the amplitude that a sensor's channels have in common."""
        size = (signatures.size - _pool_channels(signatures.size, traits)) / scales.size
        size, pattern = (
            np.nan_to_num(field[:, is_shared]).mean(1)
            for field in (size, signatures.pattern / scales.pattern)
        )
        return Signatures(signatures.level / scales.level, size, pattern / np.sqrt(channel_count))

    source = standardise(compute_group_means(external.signatures, groups))
    target = standardise(local.compute_class_means())
    # The level of a lead is arbitrary, but the direction of its peaks shows its polarity.
    leads = list(chain(*traits.get_sensor_indices("bipolar")))
    source.level[:, leads] = target.level[:, leads] = 0
    if external.shapes is not None and local.shapes is not None:
        source.level[:, leads] = np.array([external.shapes[rows, SKEWNESS].mean(0) for rows in groups])[
            :, leads
        ]
        target.level[:, leads] = local.shapes[:, SKEWNESS, leads].mean(0)
    site_means = compute_group_means(source, [cell_classes == code for code in range(len(target.level))])
    placements = np.tile(np.eye(channel_count), (cell_subjects.max() + 1, 1, 1))
    for matrices in list_placement_groups(traits):
        site_costs = _compute_costs(site_means, np.arange(len(target.level)), target, matrices).sum(0)
        costs = np.zeros((len(placements), len(matrices)))
        np.add.at(costs, cell_subjects, _compute_costs(source, cell_classes, target, matrices))
        site_choice = _select_placements(site_costs, 0, MAX_SITE_COST_RATIO)
        placements = matrices[_select_placements(costs, site_choice, MAX_SUBJECT_COST_RATIO)] @ placements
    levels = np.matvec(placements[cell_subjects], source.level)
    levels = np.array([levels[cell_classes == code].mean(0) for code in range(len(target.level))])
    return _fit_rotation(levels, target.level, traits) @ placements


def _select_placements(costs: Array, default: Array | int, max_ratio: float) -> Array:
    return np.where(costs.min(-1) < max_ratio * costs[..., default], costs.argmin(-1), default)


def _compute_costs(source: Signatures, classes: Array, target: Signatures, matrices: Array) -> Array:
    """Return the (row, placement) squared distances to `target[classes]`, in the channels that are moved."""
    channels = np.flatnonzero((matrices != matrices[0]).any((0, 1)))

    def flatten(level: Array, size: Array, pattern: Array) -> Array:
        pattern = pattern[:, channels] if pattern.size else pattern
        return np.c_[level[:, channels], size[:, channels], pattern.reshape(len(level), -1)]

    rows, costs = flatten(*source), []
    for matrix in matrices:  # the inverse is applied to `target`, which has fewer rows
        pattern = matrix.T @ target.pattern @ matrix if target.pattern.size else target.pattern
        moved = flatten(target.level @ matrix, target.size @ np.abs(matrix), pattern)
        costs.append(MIN_COST + np.square(rows - moved[classes]).sum(1))
    return np.column_stack(costs)


def _fit_rotation(levels: Array, target_levels: Array, traits: Traits) -> Array:
    """Solve the orthogonal Procrustes problem (Kabsch 1976) for each device's (class, channel) levels."""
    matrix = np.eye(len(traits.channels))
    for device in list_devices(traits):
        source, target = (values[:, device].reshape(-1, len(device[0])) for values in (levels, target_levels))
        left, _, right = np.linalg.svd(
            target.T @ source + ROTATION_PENALTY * len(levels) * np.eye(len(device[0]))
        )
        left[:, -1] *= np.sign(np.linalg.det(left @ right))
        rotation = left @ right
        if (
            np.square(source @ rotation.T - target).sum()
            < MAX_ROTATION_COST_RATIO * np.square(source - target).sum()
        ):
            for axes in device:
                matrix[np.ix_(axes, axes)] = rotation
    return matrix

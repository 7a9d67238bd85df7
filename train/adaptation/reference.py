"""The reference of a fit: a Gaussian for each stratum over descriptors of the training recordings.

It has no value of a single recording, and it lets `run.adapt` find the placement and gain of another device.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from synth.cohort.channels.units import get_scale_names
from synth.cohort.types import Cohort, Recording, Traits
from synth.core.arrays import Array, ArrayMap
from synth.core.threads import limit_blas_threads
from synth.features import spectral
from synth.features.base import compute_stacked_rows
from synth.features.statistics import replace_zeros
from train.models.base import add_key_prefix, select_key_prefix

KEY_PREFIX = "reference"  # in saved models
BAND_CENTRES = (0.01, 0.04, 0.12, 0.3)  # in cycles per time point, at the training rate
SIGNED_COUNT = 2  # a channel's descriptors are its level and skewness, and then its log band amplitudes
CHANNEL_WIDTH = SIGNED_COUNT + len(BAND_CENTRES)
MAX_CORRELATED_CHANNELS = 16
MAX_COVARIANCE_SIZE = 256  # with more descriptors, the covariance is diagonal
MAX_LENGTH = 4096  # time points that are described
MAX_PER_STRATUM = 150  # recordings
SHRINKAGE, VARIANCE_FLOOR, POWER_FLOOR = 0.3, 1e-4, 1e-6


class Reference(NamedTuple):
    groups: Array  # (channel,) the channels of one group share a gain
    scale: Array  # (channel,) divides the values before they are described
    rate: Array  # (1,) Hz; 0 for table rows
    levels: Array  # (stratum, channel) means
    level_std: Array  # (channel,) of the recordings' means, within strata
    spreads: Array  # (stratum, channel) root mean squares about the mean of each recording
    means: Array  # (stratum, descriptor)
    covariance: Array  # (descriptor, descriptor) within strata, or its diagonal

    @classmethod
    def from_arrays(cls, arrays: ArrayMap) -> Self | None:
        """Return None for a fit of an earlier version."""
        fields = select_key_prefix(KEY_PREFIX, arrays)
        return cls(**fields) if fields else None

    def describe_recordings(self, recordings: Sequence[Recording]) -> Array:
        return _describe_recordings(recordings, self.scale, self.rate.item())

    def compute_whitening(self) -> Array:
        """Return the operand of `whiten_rows` that gives descriptors the identity covariance."""
        covariance = self.covariance.astype(np.float64)
        return covariance**-0.5 if covariance.ndim == 1 else np.linalg.inv(np.linalg.cholesky(covariance)).T

    def list_gain_directions(self) -> Array:
        """Return (group, descriptor): the change of the descriptors per unit of a group's log gain."""
        if not self.rate.item():
            return np.zeros((0, self.means.shape[1]))
        is_member = np.arange(self.groups.max() + 1)[:, None] == self.groups
        directions = np.kron(is_member, np.arange(CHANNEL_WIDTH) >= SIGNED_COUNT).astype(np.float64)
        return np.pad(directions, ((0, 0), (0, self.means.shape[1] - directions.shape[1])))


def whiten_rows(rows: Array, whitening: Array) -> Array:
    return rows * whitening if whitening.ndim == 1 else rows @ whitening


def fit_reference(cohort: Cohort, task: str = "") -> dict[str, Array]:
    """Return the reference of the recordings of `task`, or of all tasks, as entries of `Fitted.arrays`."""
    is_included = np.ones(len(cohort), bool)
    if task:
        is_included = np.array([recording.get_group("task") == task for recording in cohort.recordings])
    names = sorted(set(cohort.strata[is_included].tolist()))
    members = [select_evenly(np.flatnonzero(is_included & (cohort.strata == name))) for name in names]
    recordings = [cohort.recordings[index] for index in np.concatenate(members)]
    strata = np.arange(len(members)).repeat(list(map(len, members)))

    def average_strata(rows: Array) -> Array:
        return np.array([rows[strata == index].mean(0, np.float64) for index in range(len(members))])

    levels, variances = compute_moments(recordings)
    rate, groups = np.median([recording.rate for recording in recordings]), _group_channels(cohort.traits)
    scale = np.sqrt(average_groups(variances.mean(0), groups)) if rate else levels.std(0)
    scale = replace_zeros(scale)
    with limit_blas_threads():
        rows = _describe_recordings(recordings, scale, rate)
        residuals = rows - (means := average_strata(rows))[strata]
        covariance = np.square(residuals).mean(0) + VARIANCE_FLOOR
        if len(covariance) <= MAX_COVARIANCE_SIZE:
            products = residuals.T @ residuals / len(rows) + VARIANCE_FLOOR * np.eye(len(covariance))
            covariance = (1 - SHRINKAGE) * products + SHRINKAGE * np.diag(covariance)
    level_std = (levels - (mean_levels := average_strata(levels))[strata]).std(0)
    moments = mean_levels, level_std, np.sqrt(average_strata(variances))
    reference = Reference(groups, scale, np.array([rate]), *moments, means, covariance.astype(np.float32))
    return add_key_prefix(KEY_PREFIX, reference._asdict())


def select_evenly(indices: Array, max_count: int = MAX_PER_STRATUM) -> Array:
    return indices[np.linspace(0, len(indices) - 1, min(len(indices), max_count)).astype(int)]


def compute_moments(recordings: Sequence[Recording]) -> Array:
    """Return the means and the variances, (2, recording, channel)."""
    signals = (recording.values for recording in recordings)
    return np.stack([(values.mean(1, np.float64), values.var(1, np.float64)) for values in signals], 1)


def average_groups(values: Array, groups: Array) -> Array:
    """Replace each channel's entry, on the last axis, by the mean over its group."""
    is_partner = groups[:, None] == groups
    return values @ is_partner / is_partner.sum(0)


def _group_channels(traits: Traits) -> Array:
    if traits.kind == "rows":
        return np.arange(len(traits.channels))
    groups = np.unique(get_scale_names(traits.units, drawing=traits.drawing), return_inverse=True)[1]
    for channels in (*traits.get_sensor_indices("axes"), *traits.get_sensor_indices("ring")):
        groups[channels] = groups.max() + 1
    groups[np.isin(traits.channels, traits.discrete)] = groups.max() + 1
    return np.unique(groups, return_inverse=True)[1]


def _describe_recordings(recordings: Sequence[Recording], scale: Array, training_rate: float) -> Array:
    if not training_rate:
        return np.array([recording.values[:, 0] for recording in recordings], np.float64) / scale
    signals = [recording.values[:, :MAX_LENGTH] for recording in recordings]
    rates = [recording.rate / training_rate for recording in recordings]
    return compute_stacked_rows(partial(_describe_stack, scale), signals, rates).astype(np.float64)


def _describe_stack(scale: Array, stack: Array, relative_rate: float) -> Array:
    """Return `CHANNEL_WIDTH` descriptors of each channel, followed by the correlation of each pair."""
    (count, channel_count, length), stack = stack.shape, stack / scale[:, None]
    levels = stack.mean(2)
    centred = stack - levels[..., None]
    window = spectral.normalise_window(spectral.make_tukey_window(length, 0.2))
    bank = spectral.make_triangular_bank(length, [centre / relative_rate for centre in BAND_CENTRES])
    amplitudes = np.log(spectral.apply_filter_bank(centred * window, bank) + POWER_FLOOR) / 2
    z_scores = centred / (centred.std(2, keepdims=True) + POWER_FLOOR)
    skewness = np.vecdot(z_scores * z_scores, z_scores) / length
    parts = [np.dstack([np.arcsinh(levels), np.arcsinh(skewness), amplitudes]).reshape(count, -1)]
    if channel_count <= MAX_CORRELATED_CHANNELS:
        parts.append((z_scores @ z_scores.mT)[:, *np.triu_indices(channel_count, 1)] / length)
    return np.hstack(parts)


def permute_descriptors(rows: Array, placement: Array) -> Array:
    """Return the descriptors of `placement @ values`, a signed permutation, from the `rows` of `values`."""
    sources, signs, count = np.abs(placement).argmax(1), placement.sum(1), len(placement)
    offsets = np.arange(CHANNEL_WIDTH)
    columns = (CHANNEL_WIDTH * sources[:, None] + offsets).ravel()
    factors = np.where(offsets < SIGNED_COUNT, signs[:, None], 1).ravel()
    if rows.shape[1] > len(columns):
        first, second = np.triu_indices(count, 1)
        pair_columns = np.empty((count, count), int)
        pair_columns[first, second] = pair_columns[second, first] = len(columns) + np.arange(len(first))
        columns = np.r_[columns, pair_columns[sources[first], sources[second]]]
        factors = np.r_[factors, signs[first] * signs[second]]
    return rows[:, columns] * factors

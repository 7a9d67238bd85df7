"""How a synthetic subject differs from its donor: in its signature, and in its sensor placement."""

from collections.abc import Collection

import numpy as np

from synth.cohort.types import Traits
from synth.core.arrays import NO_DONOR, Array
from synth.decomposition.signatures import Signatures
from synth.features.statistics import compute_matrix_exponential, compute_nanmean
from synth.recipes.kernels.rng import draw_normal, draw_uniform

CONTRAST_WEIGHT = 0.4  # multiplies the difference between the second and the third donor
NOISE_WEIGHT = 0.5  # multiplies the within-stratum standard deviation
# Of the log gains: at most this, and at most this fraction of the within-stratum standard deviation.
MAX_GAIN_STD, GAIN_WEIGHT = 0.2, 0.5
SMOOTHING_BANDS = 3  # half-width of the triangular smoothing window
RANGE_MARGIN = 0.2  # by which a log amplitude may exceed the range of its stratum
RESTORE_STEPS = 4  # of raising the lowered bands, until the total amplitude is within that margin too
MIN_STD = 0.1  # of a log amplitude, for strata that are too small to estimate it
MAD_TO_STD = 1.48  # for a normal distribution
MAX_PERTURBATION = Signatures(level=np.array(np.inf), size=np.array(1.5), pattern=np.array(0.5))
ROTATION_STD = np.radians(8)  # about each axis; doubled for drawings
RING_SHIFT_STD = 0.15  # as a fraction of the electrode spacing
ASYMMETRY_THRESHOLD = 3.0  # standard errors


def select_other_subjects(selected: Array, members: Array, subjects: Array, draws: Array) -> Array:
    """For each of `selected`, return a member of another subject, else another member, else NO_DONOR."""
    groups = subjects if np.ptp(subjects[members]) else np.arange(len(subjects))
    members = members[np.argsort(groups[members], kind="stable")]
    start, stop = (np.searchsorted(groups[members], groups[selected], side) for side in ("left", "right"))
    choices = (draws * (len(members) - (stop - start))).astype(np.int64)
    indices = np.where(choices < start, choices, choices + stop - start)
    return np.where(stop - start < len(members), members.take(indices, mode="clip"), NO_DONOR)


def smooth_signatures(signatures: Signatures) -> Signatures:
    """Smooth the band powers over two octaves, so that interpolation does not cancel nearby peaks."""
    amplitudes = signatures.size
    bands = np.arange(amplitudes.shape[1])
    weights = (1 - np.abs(bands - bands[:, None]) / SMOOTHING_BANDS).clip(0)
    weights[-1, :-1] = weights[:-1, -1] = 0  # the last band holds the drift, which may dominate the others
    offset = np.nan_to_num(compute_nanmean(amplitudes.swapaxes(0, 1)))[:, None]
    powers = np.einsum("ab,nbc->nac", weights, np.nan_to_num(np.exp(2 * (amplitudes - offset))))
    return signatures._replace(size=np.log(np.where(np.isnan(amplitudes), np.nan, powers)) / 2 + offset)


def _compute_total_amplitudes(log_amplitudes: Array) -> Array:
    """Return the (signature, channel) log RMS over all bands except the drift; NaN if a band is unknown."""
    offset = log_amplitudes[:, :-1].max(1)
    return np.log(np.exp(2 * (log_amplitudes[:, :-1] - offset[:, None])).sum(1)) / 2 + offset


def _compute_within_std(values: Array, strata: Collection[Array]) -> Array:
    """Return the unbiased pooled within-stratum standard deviation along axis 0, ignoring NaN."""
    squares = np.concatenate([(values[rows] - compute_nanmean(values[rows])) ** 2 for rows in strata])
    correction = len(squares) / max(len(squares) - len(strata), 1)
    return np.sqrt(np.nan_to_num(compute_nanmean(squares)) * correction)


class PerturbationModel:
    """Draws the signature s' that `Virtual` defines. `strata` holds each stratum's rows of `signatures`."""

    def __init__(self, signatures: Signatures, strata: Collection[Array], strength: float) -> None:
        self.signatures, self.smoothed, self.strength = signatures, smooth_signatures(signatures), strength
        self.totals = _compute_total_amplitudes(signatures.size)
        level, amplitudes, pattern = self.smoothed
        # Levels are often nearly equal apart from a few outliers, so their spread is estimated robustly.
        residuals = np.concatenate([level[rows] - np.median(level[rows], 0) for rows in strata])
        self.level_std = MAD_TO_STD * np.median(np.abs(residuals), 0)
        common = compute_nanmean(np.moveaxis(amplitudes - compute_nanmean(amplitudes), 2, 0))[..., None]
        self.common_std = _compute_within_std(common, strata).clip(MIN_STD)  # (band, 1): of all channels
        self.channel_std = _compute_within_std(amplitudes - common, strata)  # (band, channel): the remainder
        self.pattern_std = _compute_within_std(pattern, strata)

    def draw_signatures(self, donors: Array, members: Array, keys: Array) -> Signatures:
        """Draw one signature per row of `donors` (sample, 3). The first donor replaces a missing one.

        Amplitudes stay in the range of `members`, per band and in total, so a peak such as a tremor is kept.
        """
        donors = np.where(donors == NO_DONOR, donors[:, :1], donors)
        first, second, third = map(self.smoothed.take, donors.T)
        fractions, sign_draws = draw_uniform(keys + np.uint64(1), 2).T
        contrasts = np.where(sign_draws < 0.5, -CONTRAST_WEIGHT, CONTRAST_WEIGHT)

        def perturb_field(base: Array, second: Array, third: Array, noise: Array, limit: Array) -> Array:
            shape = (-1,) + (1,) * (base.ndim - 1)
            interpolation = fractions.reshape(shape) * np.nan_to_num(second - base)
            contrast = contrasts.reshape(shape) * np.nan_to_num(second - third)
            return (interpolation + contrast + NOISE_WEIGHT * noise).clip(-limit, limit)

        noise = self._draw_noise(keys)
        level, size, pattern = map(perturb_field, first, second, third, noise, MAX_PERTURBATION, strict=True)
        low, high = np.fmin.reduce(self.smoothed.size[members]), np.fmax.reduce(self.smoothed.size[members])
        size = np.nan_to_num((first.size + size).clip(low - RANGE_MARGIN, high + RANGE_MARGIN) - first.size)
        size += self._draw_log_gains(members, keys)[:, None]
        pairs = zip(self.signatures.take(donors[:, 0]), (level, size, pattern), strict=True)
        result = Signatures(*(base + self.strength * change for base, change in pairs))
        # If the members' peaks lie in different bands, each band's range includes the noise floor.
        original = self.signatures.size[donors[:, 0]]
        min_total = np.fmin.reduce(self.totals[members]) - RANGE_MARGIN
        for _ in range(RESTORE_STEPS):
            deficit = np.nan_to_num(min_total - _compute_total_amplitudes(result.size)).clip(0)[:, None]
            result.size[:] = np.minimum(result.size + deficit, np.maximum(result.size, original))
        return result

    def _draw_log_gains(self, members: Array, keys: Array) -> Array:
        """Return (sample, channel) sums of a gain that the channels share and one of their own."""
        stds = (GAIN_WEIGHT * _compute_within_std(self.totals, [members])).clip(max=MAX_GAIN_STD)
        draws = draw_normal(keys + np.uint64(7), len(stds) + 1).clip(-2, 2)
        return stds * (draws[:, :1] + draws[:, 1:])

    def _draw_noise(self, keys: Array) -> Signatures:
        """Half of each amplitude's variance is common to all bands, like the variance of a sensor's gain."""
        (band_count, channel_count), width = self.channel_std.shape, self.pattern_std.shape[-1]
        draws = draw_normal(keys + np.uint64(2), (band_count + 2) * (channel_count + 1))
        draws = draws.reshape(len(keys), band_count + 2, -1)
        amplitudes = (draws[:, 1:2] + draws[:, 2:]) / np.sqrt(2)
        pattern = draw_normal(keys + np.uint64(3), width**2).reshape(len(keys), 1, width, width)
        return Signatures(
            self.level_std * draws[:, 0, 1:],
            self.common_std * amplitudes[..., :1] + self.channel_std * amplitudes[..., 1:],
            self.pattern_std * (pattern + pattern.mT) / np.sqrt(2) * (1 - np.eye(width)),
        )


def compute_mirror_permutation(traits: Traits) -> Array:
    """Return the channel permutation that swaps mirrored sensors of continuous channels with equal units."""
    permutation, units = np.arange(len(traits.channels)), np.array(traits.units)
    is_discrete = np.isin(traits.channels, traits.discrete)
    indices = {sensor.name: list(map(traits.channels.index, sensor.channels)) for sensor in traits.sensors}
    for sensor in traits.sensors:
        side, opposite = indices[sensor.name], indices.get(sensor.mirror, [])
        if not is_discrete[side + opposite].any() and np.array_equal(units[side], units[opposite]):
            permutation[side], permutation[opposite] = opposite, side
    return permutation


def is_asymmetric(features: Array, subjects: Array, mirror: Array) -> bool:
    """Test whether `features` (recording, ..., channel) differ between sides, which may encode a class."""
    differences = np.nan_to_num(features - features[..., mirror])
    means = np.array([differences[subjects == subject].mean(0) for subject in np.unique(subjects)])
    means = means if len(means) > 2 else differences
    threshold = ASYMMETRY_THRESHOLD + 8 / len(means)
    return bool((np.abs(means.mean(0)) * np.sqrt(len(means)) > threshold * means.std(0)).any())


def shift_electrodes(amplitudes: Array, traits: Traits, keys: Array) -> Array:
    """Interpolate (sample, band, channel) log `amplitudes` at a random fractional shift of each ring."""
    amplitudes, rings = amplitudes.copy(), traits.get_sensor_indices("ring")
    shifts = RING_SHIFT_STD * draw_normal(keys, len(rings)).T[..., None, None]
    for ring, shift in zip(rings, shifts, strict=True):
        current = amplitudes[..., ring]
        neighbour = np.where(shift > 0, np.roll(current, 1, -1), np.roll(current, -1, -1))
        amplitudes[..., ring] = current + np.abs(shift) * np.nan_to_num(neighbour - current)
    return amplitudes


def draw_rotations(traits: Traits, keys: Array) -> Array | None:
    """Return (sample, channel, channel) rotations. Sensors share one, since they are often in one device."""
    units, angle_std = np.array(traits.units), ROTATION_STD
    sensors = [axes for axes in traits.get_sensor_indices("axes") if len(set(units[axes])) == 1]
    if traits.drawing:
        sensors, angle_std = [[0, 1]], 2 * ROTATION_STD
    if not sensors:
        return None
    generators = np.cross(np.eye(3), angle_std * draw_normal(keys, 3)[:, None])
    matrices = np.tile(np.eye(len(traits.channels)), (len(keys), 1, 1))
    for axes in sensors:
        matrices[:, np.c_[axes], axes] = compute_matrix_exponential(generators[:, : len(axes), : len(axes)])
    return matrices

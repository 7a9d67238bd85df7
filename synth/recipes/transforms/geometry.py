"""Recipes that change the sensor placement: rotations, and permutations of channels."""

from collections.abc import Sequence
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from synth.cohort.types import Traits
from synth.core.arrays import Array, Signals
from synth.errors import InputError, suggest_name
from synth.recipes import kernels
from synth.recipes.base import TrainingData
from synth.recipes.kernels.rng import draw_uniform
from synth.recipes.transform import Transform, TransformInput
from synth.recipes.transforms.amplitude import compute_centres

type Groups = Annotated[tuple[tuple[int | str, ...], ...], Field(min_length=1)]  # channel names or indices

NO_GROUPS = np.empty((0, 0), int)


def resolve_channel_groups(groups: Sequence[Sequence[int | str]], traits: Traits) -> Array:
    """Return the (group, member) channel indices of `groups`, which must be disjoint and of equal size."""
    lookup: dict[int | str, int] = {name: index for index, name in enumerate(traits.channels)}
    lookup |= {index: index for index in range(len(traits.channels))}
    if unknown := [channel for group in groups for channel in group if channel not in lookup]:
        remedy = suggest_name(str(unknown[0]), traits.channels)
        raise InputError(f"recipe.groups names {unknown[0]!r}, which is not a channel. {remedy}")
    indices = [[lookup[channel] for channel in group] for group in groups]
    if len(set(map(len, indices))) > 1 or not indices[0] or len(np.unique(indices)) < np.size(indices):
        raise InputError("recipe.groups must be disjoint and of equal size, as in [[0,1],[2,3]].")
    return np.array(indices)


def _roll_channels(signals: Signals, cycles: Sequence[Array], shifts: Array, out: Array) -> None:
    """Copy `signals` to `out`, with the channels of each cycle shifted by the sample's entry of `shifts`."""
    shape = out.shape[:2]
    sources = np.tile(np.arange(shape[1]), (shape[0], 1))
    for cycle in cycles:
        sources[:, cycle] = cycle[(np.arange(len(cycle)) + shifts[:, None]) % len(cycle)]
    weights, bias = np.ones((*shape, 1)), np.zeros(shape)
    kernels.amplitude.combine_channels(signals, sources[..., None], weights, bias, out)


class Rotate(Transform):
    """Apply one rotation to every group of 2 or 3 channels. Drawings rotate about their centroid."""

    degrees: float = Field(15, ge=0, le=180)  # maximum angle, in either direction
    groups: Groups | None = None  # if unset: a pen's x and y, the cohort's sensors, or consecutive triples

    def _resolve_groups(self, traits: Traits) -> Array:
        count = len(traits.channels)
        if self.groups:
            return resolve_channel_groups(self.groups, traits)
        if traits.drawing:
            return np.array([[0, 1]])
        if traits.sensors:
            axes = traits.get_sensor_indices("axes")
            return np.array(axes) if len(set(map(len, axes))) == 1 else NO_GROUPS
        return np.arange(count).reshape(-1, count if count % 3 else 3)

    def check(self, data: TrainingData) -> None:
        groups = self._resolve_groups(data.traits)
        if groups.shape[1] not in (2, 3) or data.has_mixed_units(groups):
            raise InputError(
                f"recipe={self.name} rotates groups of 2 or 3 channels that have one unit. Name them in "
                "cohort.sensors or recipe.groups, as in [[x,y]], or flip signs with recipe=rotation."
            )

    def apply(self, inputs: TransformInput, out: Array) -> None:
        groups, (sample_count, channel_count) = self._resolve_groups(inputs.data.traits), out.shape[:2]
        sources = np.tile(np.arange(channel_count)[:, None], (sample_count, 1, groups.shape[1]))
        weights = np.zeros(sources.shape)
        weights[..., 0] = 1
        sources[:, groups] = groups[:, None, :]
        weights[:, groups] = self._draw_rotations(inputs.keys, groups.shape[1])[:, None]
        centres = compute_centres(inputs.signals, centred=inputs.data.traits.drawing)
        bias = centres - (weights * centres[:, sources[0]]).sum(2)
        kernels.amplitude.combine_channels(inputs.signals, sources, weights, bias, out)

    def _draw_rotations(self, keys: Array, dimension: int) -> Array:
        """Apply Rodrigues' formula about a uniformly random axis, or about z if `dimension` is 2."""
        fraction, height, azimuth = 2 * draw_uniform(keys, 3).T - 1
        z = height if dimension == 3 else np.ones_like(height)
        axis = np.stack([np.cos(np.pi * azimuth), np.sin(np.pi * azimuth), z], axis=1)
        axis[:, :2] *= np.sqrt(1 - z**2)[:, None]
        angle = np.radians(self.degrees) * fraction[:, None, None]
        cross, outer = np.cross(np.eye(3), axis[:, None, :]), axis[:, :, None] * axis[:, None, :]
        matrices = np.cos(angle) * np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * outer
        return matrices[:, :dimension, :dimension]


class ChannelSwap(Transform):
    """Exchange groups of channels, such as those of the left and the right wrist."""

    groups: Groups | None = None  # if unset: the cohort's mirrored sensors, or the two halves of the channels
    probability: float = Field(1.0, ge=0, le=1)  # that a sample is swapped

    moves_discrete: ClassVar[bool] = True

    def _resolve_groups(self, traits: Traits) -> Array:
        if self.groups:
            return resolve_channel_groups(self.groups, traits)
        if traits.sensors:
            channels = {sensor.name: sensor.channels for sensor in traits.sensors}
            mirrored = [(sensor.name, sensor.mirror) for sensor in traits.sensors if sensor.mirror]
            sides = zip(*{frozenset(pair): pair for pair in mirrored}.values(), strict=True)
            groups = [[channel for name in side for channel in channels[name]] for side in sides]
            return resolve_channel_groups(groups, traits) if groups else NO_GROUPS
        return NO_GROUPS if len(traits.channels) % 2 else np.arange(len(traits.channels)).reshape(2, -1)

    def check(self, data: TrainingData) -> None:
        groups = self._resolve_groups(data.traits)
        if len(groups) < 2 or data.has_mixed_units(groups.T):
            raise InputError(
                f"recipe={self.name} swaps two or more groups of channels with the same units. "
                "Name mirrors in cohort.sensors, or recipe.groups, as in [[left_x,left_y],[right_x,right_y]]."
            )

    def apply(self, inputs: TransformInput, out: Array) -> None:
        groups = self._resolve_groups(inputs.data.traits)
        swap_draws, shift_draws = draw_uniform(inputs.keys, 2).T
        shifts = np.where(swap_draws < self.probability, 1 + (shift_draws * (len(groups) - 1)).astype(int), 0)
        _roll_channels(inputs.signals, list(groups.T), shifts, out)


class RingShift(Transform):
    """Shift each ring of electrodes by a whole number of electrodes, like a rotated armband."""

    places: int = Field(1, ge=1, le=1024)  # maximum shift, in either direction

    def _resolve_rings(self, traits: Traits) -> list[Array]:
        if traits.sensors:
            return list(map(np.array, traits.get_sensor_indices("ring")))
        return [np.arange(len(traits.channels))]

    def check(self, data: TrainingData) -> None:
        rings = self._resolve_rings(data.traits)
        if min(map(len, rings), default=0) < 2 or data.has_mixed_units(rings):
            raise InputError(
                f"recipe={self.name} shifts a ring of channels of one unit. Declare it in cohort.sensors."
            )

    def apply(self, inputs: TransformInput, out: Array) -> None:
        sign_draws, shift_draws = draw_uniform(inputs.keys, 2).T
        shifts = np.where(sign_draws < 0.5, -1, 1) * (1 + (shift_draws * self.places).astype(int))
        _roll_channels(inputs.signals, self._resolve_rings(inputs.data.traits), shifts, out)

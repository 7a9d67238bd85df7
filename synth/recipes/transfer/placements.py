"""The placements of a cohort's declared sensors: rotations, ring shifts and lead polarities."""

from functools import reduce
from itertools import permutations, product

import numpy as np

from synth.cohort.types import Traits
from synth.core.arrays import Array

MAX_PLACEMENTS = 1024  # of the product over independent sensors


def list_devices(traits: Traits) -> list[list[list[int]]]:
    """Return the channel indices of each rotatable sensor, grouped by device.

    Consecutive axes with different or unknown units are one device, such as an accelerometer and its
    gyroscope.
    """
    units, is_signed = np.array(traits.units), _find_signed_channels(traits)
    devices: list[list[list[int]]] = []
    for axes in traits.get_sensor_indices("axes"):
        if len(set(units[axes])) == 1 and is_signed[axes].all():
            last = devices[-1] if devices else []
            is_new_quantity = not units[axes[0]] or all(units[other[0]] != units[axes[0]] for other in last)
            if last and len(last[0]) == len(axes) and is_new_quantity:
                last.append(axes)
            else:
                devices.append([axes])
    return devices


def list_placement_groups(traits: Traits) -> list[Array]:
    """Return the (placement, channel, channel) matrices of each device, ring and bipolar lead.

    Each matrix is a signed permutation that acts as `matrix @ values`, and the first is the identity.
    """
    units, is_signed = np.array(traits.units), _find_signed_channels(traits)
    blocks = [(device, _list_rotations(len(device[0]))) for device in list_devices(traits)]
    for ring in traits.get_sensor_indices("ring"):
        if len(set(units[ring])) == 1:
            blocks.append(([ring], _list_ring_symmetries(len(ring))))
    for leads in traits.get_sensor_indices("bipolar"):
        blocks += [([[lead]], np.array([[[1.0]], [[-1.0]]])) for lead in leads if is_signed[lead]]
    groups = []
    for sensors, block in blocks:
        matrices = np.tile(np.eye(len(units)), (len(block), 1, 1))
        for indices in sensors:
            matrices[:, np.array(indices)[:, None], indices] = block
        groups.append(matrices)
    return groups


def list_placements(traits: Traits) -> Array:
    """Return the products of `list_placement_groups`, omitting the groups that exceed `MAX_PLACEMENTS`."""

    def multiply_group(matrices: Array, group: Array) -> Array:
        if len(matrices) * len(group) > MAX_PLACEMENTS:
            return matrices
        return (matrices[:, None] @ group).reshape(-1, *group.shape[1:])

    return reduce(multiply_group, list_placement_groups(traits), np.eye(len(traits.channels))[None])


def _find_signed_channels(traits: Traits) -> Array:
    """Return a mask of the channels that can change sign: not discrete, one-sided, or a pen's x and y."""
    one_sided = [channel for channel, low, high in traits.bounds if low != (None if high is None else -high)]
    pen = traits.channels[:2] if traits.drawing else ()
    return ~np.isin(traits.channels, [*traits.discrete, *one_sided, *pen])


def _list_rotations(dimension: int) -> Array:
    """Return the 4 rotations of a square or the 24 of a cube."""
    orders, signs = permutations(range(dimension)), product((1, -1), repeat=dimension)
    matrices = np.array([np.diag(sign)[list(order)] for order, sign in product(orders, signs)], float)
    return matrices[np.linalg.det(matrices) > 0]


def _list_ring_symmetries(size: int) -> Array:
    """Return the distinct cyclic shifts of a ring and of its mirror image."""
    orders = (tuple((step * np.arange(size) + shift) % size) for step in (1, -1) for shift in range(size))
    return np.eye(size)[list(map(list, dict.fromkeys(orders)))]


def describe_placements(placements: Array, traits: Traits) -> list[str]:
    """Return a phrase for each sensor that any of the (subject, channel, channel) `placements` changes."""
    phrases = []
    for sensor in traits.sensors:
        indices = list(map(traits.channels.index, sensor.channels))
        blocks = placements[:, indices][..., indices]
        is_changed = (blocks != np.eye(len(indices))).any((1, 2))
        if not is_changed.any():
            continue
        distinct, counts = np.unique(blocks[is_changed], axis=0, return_counts=True)
        block, change = distinct[counts.argmax()], "inverted"
        if sensor.kind == "axes":
            cosine = (np.trace(block) - (len(block) - 2)) / 2
            change = f"rotated, most often by {np.degrees(np.arccos(cosine.clip(-1, 1))):.0f} degrees,"
        elif sensor.kind == "ring":
            first, second = block[:2].argmax(1)
            is_mirrored = (second - first) % len(block) != 1
            change = f"shifted, most often by {first} electrodes{' and mirrored' if is_mirrored else ''},"
        phrases.append(f"{sensor.name} {change} in {is_changed.mean():.0%} of its subjects")
    return phrases

"""Map the channels of one cohort to those of another, by name or by declared sensor."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from synth.cohort.channels.units import get_conversion_factor, is_known_unit
from synth.cohort.types import Sensor, Traits
from synth.core.arrays import Array
from synth.errors import InputError, format_names


class ChannelMapping(NamedTuple):
    """`values[indices] * factors[:, None]` has the target's channels and units."""

    indices: list[int]
    factors: Array


def map_channels(
    source: Traits, target: Traits, rename: Mapping[str, str] | None = None, *, name: str = "The source"
) -> ChannelMapping:
    """Return the channel of `source` for each channel of `target`, and its unit conversion factor.

    Channels match by `rename`, then by name in any case, and then by their index in sensors of one kind,
    size and physical quantity. Sensors overrule names that they contradict, such as column numbers. Two
    cohorts with one channel each always match. Errors start with `name`.
    """
    names = [(rename or {}).get(channel, channel) for channel in source.channels]
    matches: dict[str, int] = {}
    for channel in target.channels:
        exact = [index for index, other in enumerate(names) if other == channel]
        caseless = [index for index, other in enumerate(names) if other.casefold() == channel.casefold()]
        if len(exact or caseless) == 1:
            matches[channel] = (exact or caseless)[0]
    renamed = set((rename or {}).values())
    available = list(source.sensors)
    for sensor in target.sensors:
        named = {source.channels[matches[channel]] for channel in sensor.channels if channel in matches}
        is_named = len(named) == len(sensor.channels)
        if is_named and renamed.intersection(sensor.channels):
            continue
        if is_named and not named <= {channel for other in source.sensors for channel in other.channels}:
            continue  # the source has these channels, and declares no sensor for them
        candidates = _list_partner_sensors(sensor, source, target, available)
        partners = [other for other in candidates if set(other.channels) == named] or candidates
        if len(partners) == 1:
            available.remove(partner := partners[0])
            if set(partner.channels) != named:
                matches |= dict(
                    zip(sensor.channels, map(source.channels.index, partner.channels), strict=True)
                )
    if len(source.channels) == len(target.channels) == 1:
        matches = {target.channels[0]: 0}
    if len(set(matches.values())) < len(target.channels):
        raise InputError(
            f"{name} has the channels {format_names(source.channels, max_count=24)}, but this cohort has "
            f"{format_names(target.channels, max_count=24)}. Declare cohort.sensors and cohort.units on both "
            "sides, or rename the channels that are the same."
        )
    indices, factors = [matches[channel] for channel in target.channels], []
    for channel, index, unit in zip(target.channels, indices, target.units, strict=True):
        factors.append(_get_factor(source.units[index], unit))
        if factors[-1] is None:
            raise InputError(
                f"{name} has {channel} in {source.units[index]}, but this cohort in {unit}, and the units "
                "are not convertible. Check cohort.units on both sides."
            )
    return ChannelMapping(indices, np.array(factors, float))


def _get_factor(unit: str, new_unit: str) -> float | None:
    """Return 1 if a unit has no physical scale, as for "counts", and None for different quantities."""
    factor = get_conversion_factor(unit, new_unit)
    return 1.0 if factor is None and not (is_known_unit(unit) and is_known_unit(new_unit)) else factor


def _list_partner_sensors(
    sensor: Sensor, source: Traits, target: Traits, others: list[Sensor]
) -> list[Sensor]:
    """Return those of `others` that can stand for `sensor`, or only the one that also has its name."""
    units = [target.units[target.channels.index(channel)] for channel in sensor.channels]

    def is_compatible(other: Sensor) -> bool:
        other_units = [source.units[source.channels.index(channel)] for channel in other.channels]
        return (other.kind, len(other_units)) == (sensor.kind, len(units)) and all(
            map(_get_factor, other_units, units, strict=True)
        )

    compatible = list(filter(is_compatible, others))
    return [other for other in compatible if other.name.casefold() == sensor.name.casefold()] or compatible

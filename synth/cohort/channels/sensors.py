"""The `sensors` and `bounds` of a cohort: groups of channels, and the physical limits of their values."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import chain
from typing import Any, Literal

import numpy as np
from pydantic import model_validator

from synth.cohort.types import Bound, Sensor
from synth.core.arrays import Array
from synth.core.settings import OneOrMore, Settings
from synth.errors import InputError, suggest_name

type Names = Sequence[str]
type Sensors = dict[str, SensorSettings]
type Bounds = dict[str, tuple[float | None, float | None]]  # by pattern of channel names


class SensorSettings(Settings):
    """The channels of one sensor. A plain list is shorthand for `channels`."""

    channels: OneOrMore[str]  # names or patterns
    # `axes` can rotate, a `ring` can shift, and a `bipolar` lead can be inverted. Unset: axes for two or
    # three channels, and otherwise `array`, which has no symmetry.
    kind: Literal["axes", "ring", "bipolar", "array"] | None = None
    mirror: str | None = None  # the same sensor on the body's other side

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        return value if isinstance(value, Mapping | SensorSettings) else {"channels": value}


@lru_cache(4096)
def matches_channel(channel: str, pattern: str) -> bool:
    """Match a name or a glob pattern. The name of a matrix also matches its numbered columns."""
    return channel == pattern or fnmatchcase(channel, pattern) or fnmatchcase(channel, f"{pattern}_[0-9]*")


def resolve_sensors(channels: Names, declared: Sensors, available: Names = ()) -> tuple[Sensor, ...]:
    """Match `declared` to the `available` channels. Partly selected axes or rings become an "array"."""
    sensors, candidates = {}, list(dict.fromkeys([*available, *channels]))
    for name, settings in declared.items():
        key = f"cohort.sensors.{name}"
        members = list(chain(*(_select_channels(key, pattern, candidates) for pattern in settings.channels)))
        kind = settings.kind or ("axes" if len(members) in (2, 3) else "array")
        if kind == "axes" and len(members) not in (2, 3):
            raise InputError(f"{key} has {len(members)} channels, but axes come in twos or threes.")
        if settings.mirror is not None and settings.mirror not in declared.keys() - {name}:
            raise InputError(f"{key}.mirror names no other sensor. {suggest_name(settings.mirror, declared)}")
        if selected := tuple(channel for channel in members if channel in channels):
            kind = kind if len(selected) == len(members) or kind == "bipolar" else "array"
            sensors[name] = Sensor(name, selected, kind, settings.mirror or "")
    used = [channel for sensor in sensors.values() for channel in sensor.channels]
    if len(set(used)) < len(used):
        raise InputError(f"cohort.sensors names the channel {max(used, key=used.count)} twice. Remove one.")
    for name, sensor in sensors.items():
        if sensor.mirror not in sensors:
            sensors[name] = sensor._replace(mirror="")
        elif len(sensors[sensor.mirror].channels) != len(sensor.channels):
            raise InputError(f"cohort.sensors: {name} and {sensor.mirror} need equally many channels.")
    return tuple(sensors.values())


def resolve_bounds(channels: Names, declared: Bounds, available: Names = ()) -> tuple[Bound, ...]:
    """Return the bounds of `channels`. The first pattern of `declared` that matches a channel applies."""
    bounds: dict[str, Bound] = {}
    for pattern, (low, high) in declared.items():
        if low is not None and high is not None and low >= high:
            raise InputError(f"cohort.bounds: {pattern} has no room in [{low:g}, {high:g}]. Set low < high.")
        for channel in _select_channels("cohort.bounds", pattern, [*available, *channels]):
            bounds.setdefault(channel, Bound(channel, low, high))
    return tuple(bounds[channel] for channel in channels if channel in bounds)


def compute_limits(channels: Sequence[str], bounds: Sequence[Bound]) -> Array:
    """Return the lower and upper limit of each channel as (2, channel, 1), infinite where unbounded."""
    limits = np.tile([[-np.inf], [np.inf]], len(channels))
    for channel, low, high in bounds:
        limits[:, channels.index(channel)] = -np.inf if low is None else low, np.inf if high is None else high
    return limits[..., None]


def _select_channels(key: str, pattern: str, channels: Sequence[str]) -> list[str]:
    if not (matches := [channel for channel in channels if matches_channel(channel, pattern)]):
        raise InputError(f"{key}: no channel fits {pattern}. {suggest_name(pattern, channels)}")
    return matches

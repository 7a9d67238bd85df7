"""Selection of a file's channels, and their combination into one (channel, time) array."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from synth.cohort.readers.base import Record, Source
from synth.cohort.readers.names import find_name, normalise_name, require_name
from synth.cohort.timing.resampling import interpolate_signal, resample_signal
from synth.core.arrays import Array
from synth.errors import InputError


class ChannelSelection(NamedTuple):
    indices: list[int]
    names: list[str]
    repairs: list[str]


def select_channels(names: Sequence[str], source: Source, *, default: Sequence[str] = ()) -> ChannelSelection:
    """Find `source.channels` in `names`. If it is unset, select `default`, or else all `names`."""
    selection = ChannelSelection([], list(source.channels or default or names), [])
    indices, counts = {name: index for index, name in enumerate(names)}, Counter(names)
    for name in selection.names:
        if counts[name] == 1:  # a search for each of many names would take quadratic time
            selection.indices.append(indices[name])
            continue
        match = find_channel(name, names, source) or name
        selection.indices.append(require_name(match, names, "channel"))
        if match != name:
            selection.repairs.append(f"channel {match} stands in for {name}, which is absent")
    return selection


def find_channel(name: str, names: Sequence[str], source: Source) -> str | None:
    """Return `name` or the first of its fallbacks that occurs in `names`."""
    candidates = (name, *source.fallback.get(name, ()))
    return next((candidate for candidate in candidates if find_name(candidate, names) is not None), None)


def resolve_channel_names(names: list[str], source: Source) -> list[str]:
    """Return `source.columns`, which must rename every channel, or else the file's `names`."""
    if source.columns and len(source.columns) != len(names):
        raise InputError(
            f"has {len(names)} channels ({', '.join(names)}), but cohort.columns names "
            f"{len(source.columns)}. Name all of them there, or select some with cohort.channels."
        )
    return source.columns or names


def get_discrete_mask(channels: Sequence[str], source: Source) -> Array:
    names = set(map(normalise_name, (*source.discrete, *source.plugin.discrete())))
    return np.array([normalise_name(channel) in names for channel in channels])


def check_stated_rate(rate: float | None, source: Source, *, tolerance: float = 0.0) -> None:
    """Reject a `source.source_rate` that differs from the `rate` in the file's metadata."""
    if rate and source.source_rate and abs(source.source_rate - rate) > tolerance * rate:
        raise InputError(f"states {rate:g} Hz, not {source.source_rate:g}. Remove cohort.source_rate.")


def strip_padding(values: Array) -> Array:
    """Remove the trailing samples of (channel, time) `values` that are NaN in every channel."""
    if not values.size or not np.isnan(values[0, -1]):
        return values
    return values[:, : np.flatnonzero((~np.isnan(values)).any(0)).max(initial=-1) + 1]


def stack_channels(
    channels: Sequence[Array], rates: Sequence[float], selection: ChannelSelection, source: Source
) -> Record:
    """Stack the selected `channels` at the highest of their `rates`."""
    max_rate = max(rates)
    check_stated_rate(max_rate, source)
    values = np.empty((len(channels), len(channels[rates.index(max_rate)])))
    repairs, discrete = list(selection.repairs), get_discrete_mask(selection.names, source)
    for index, (name, channel, rate) in enumerate(zip(selection.names, channels, rates, strict=True)):
        if rate != max_rate:
            repairs.append(f"resampled {name} from {rate:g} Hz to the {max_rate:g} Hz of other channels")
            channel = _upsample_channel(channel, rate, max_rate, discrete[[index]])
        values[index] = channel[: values.shape[1]]
    return Record(values, selection.names, rate=max_rate, repairs=repairs)


def _upsample_channel(channel: Array, rate: float, new_rate: float, discrete: Array) -> Array:
    """Hold the last sample for a full step, and keep invalid samples NaN."""
    channel = np.pad(channel, (0, 2), "edge")
    is_valid, indices = np.isfinite(channel), np.arange(len(channel))
    if is_valid.any():
        channel = interpolate_signal(channel[None, is_valid], indices[is_valid], indices, discrete)[0]
    upsampled = resample_signal(np.nan_to_num(channel)[None], rate, new_rate, discrete=discrete)[0]
    source_indices = (np.arange(len(upsampled)) * rate / new_rate).astype(np.int64)
    return np.where(is_valid[source_indices], upsampled, np.nan)

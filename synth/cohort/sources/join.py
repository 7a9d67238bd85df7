"""Merging of a recording whose channels are stored in several files."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from synth.cohort.readers.base import Record, Source
from synth.cohort.readers.channels import select_channels
from synth.cohort.readers.names import find_name
from synth.cohort.readers.rows import SourceTable
from synth.cohort.readers.table import TableReader
from synth.cohort.sources.files import SourceFile
from synth.errors import InputError


def read_joined_records(file: SourceFile, source: Source) -> list[Record]:
    """Read all parts of `file`, and merge the records that have the same name."""
    if missing := [name for name, path in file.parts.items() if path is None]:
        raise InputError(f"has no file for its {source.join} {missing[0]}. Restore it, or remove the rest.")
    paths, parts = {name: path for name, path in file.parts.items() if path}, {}
    part_source = source.model_copy(update={"channels": None, "fallback": {}})
    available, selections = _select_columns(paths, source, part_source)
    for name in selections or paths:
        selection = selections.get(name, {})
        try:
            reader_source = part_source.model_copy(update={"channels": list(selection) or None})
            records = list(source.plugin.read(paths[name], reader_source))
        except InputError as error:
            prefix = "" if paths[name] == file.path else f"its part {paths[name].name} "
            raise InputError(f"{prefix}{error}") from None
        parts[name] = [
            replace(record, channels=[*selection.values()] or record.channels) for record in records
        ]
    if len({tuple(record.name for record in part) for part in parts.values()}) > 1:
        raise InputError(f"does not contain the same recordings as the other files of its {source.join}.")
    groups = (dict(zip(parts, records, strict=True)) for records in zip(*parts.values(), strict=True))
    return [_merge_records(group, paths, available, source) for group in groups]


def _qualify_names(channels: Mapping[str, Sequence[str]]) -> list[str]:
    """Concatenate the `channels` of each part. If they collide, the part is prefixed, as in acc_x."""
    names = [name for part in channels for name in channels[part]]
    if len(set(names)) == len(names):
        return names
    return [
        f"{part}_{name}" if len(channels[part]) > 1 else part for part in channels for name in channels[part]
    ]


def _select_columns(
    paths: Mapping[str, Path], source: Source, part_source: Source
) -> tuple[list[str], dict[str, dict[str, str]]]:
    """Find `source.channels` in the headers of tables, so that no other column is parsed.

    Return all channels, and for each part the channel that each column gives. Both are empty on failure.
    """
    if not source.channels or type(source.plugin) is not TableReader:
        return [], {}
    with suppress(InputError):  # reading reports it
        headers = {
            part: SourceTable(paths[part], source.plugin, part_source).unassigned_names for part in paths
        }
        columns = [(part, name) for part in headers for name in headers[part]]
        qualified, selections = _qualify_names(headers), dict[str, dict[str, str]]()
        for channel in source.channels:
            if (index := find_name(channel, qualified)) is None:
                index = find_name(channel, [name for _, name in columns])
            if index is None:
                return [], {}
            part, name = columns[index]
            selections.setdefault(part, {})[name] = qualified[index] = channel
        return qualified, {part: selections[part] for part in paths if part in selections}
    return [], {}


def _merge_records(
    parts: Mapping[str, Record], paths: Mapping[str, Path], available: list[str], source: Source
) -> Record:
    records = list(parts.values())
    first = records[0]
    for part, record in parts.items():
        if first.values.shape[1] != record.values.shape[1]:
            raise InputError(
                f"has {first.values.shape[1]} samples, but {paths[part].name} has {record.values.shape[1]}, "
                "so they cannot be joined. Export both over the same interval and at the same rate."
            )
        if record.rate != first.rate or not _have_equal_times(first, record):
            raise InputError(
                f"differs from {paths[part].name} in rate or timestamps. Export both on one clock."
            )
    names = _qualify_names({part: record.channels for part, record in parts.items()})
    units = [unit for record in records for unit in record.units or [""] * len(record.channels)]
    indices, channels, repairs = select_channels(names, source)
    return replace(
        first,
        values=np.concatenate([record.values for record in records])[indices],
        channels=channels,
        units=[units[index] for index in indices],
        repairs=repairs + [repair for record in records for repair in record.repairs],
        available_channels=available or names,
        gaps=[gap for record in records for gap in record.gaps],
        exclusion=next((record.exclusion for record in records if record.exclusion), ""),
    )


def _have_equal_times(first: Record, other: Record) -> bool:
    """Whether the timestamps, or else the start times, agree to within half a step."""
    if first.times is None or other.times is None:
        return first.times is other.times and abs(first.start - other.start) * (first.rate or 0) <= 0.5
    differences = np.abs(first.times - other.times + first.start - other.start)
    return not (differences > np.nanmax(first.times) / max(len(differences) - 1, 1) / 2).any()

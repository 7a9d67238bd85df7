"""The pauses, bad spans, bad channels and non-signal channels that a file flags."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

import numpy as np

from synth.cohort.readers.annotations import Event, Indexer
from synth.cohort.readers.base import COLUMN_KEYS, Reader, Record, Source
from synth.cohort.readers.channels import ChannelSelection, select_channels
from synth.cohort.readers.names import normalise_name
from synth.cohort.readers.roles import infer_role_from_name
from synth.errors import InputError, format_names, prefix_read_errors

# As MNE, EEGLAB and BrainVision write them. MNE exports its annotations to BrainVision as comments.
_PAUSE = re.compile(r"(?i)(comment/)?(((bad|edge)[ _])?boundary|edge|(new segment|dc correction)(/.*)?)")
_BAD_SPAN = re.compile(r"(Comment/)?(BAD|(?i:bad)[\W_])")
NON_SIGNAL_NOTE = "left out channel {}, which is not a signal"


class FlagReader(Reader):
    """Base class of the readers of formats that can flag invalid data."""

    keep_bad: bool = False  # use the channels and spans that a file flags as bad

    ignores: ClassVar[frozenset[str]] = COLUMN_KEYS

    def list_bad_channels(self, path: Path, source: Source) -> list[str]:
        """Return the channels that `path` flags as bad, without reading its samples."""
        return []

    def resolve_channels(self, paths: Sequence[Path], source: Source) -> list[str] | None:
        """If files differ in their bad channels, select the channels that are good in all of them.

        A file in which most channels are bad has no influence, so it is excluded.
        """
        if source.channels or source.join or self.keep_bad:
            return source.channels
        paths_by_flags: dict[frozenset[str], Path] = {}
        for path in paths:
            with suppress(Exception):  # `read` reports the unreadable files
                flags = frozenset(map(normalise_name, self.list_bad_channels(path, source)))
                paths_by_flags.setdefault(flags, path)
        if len(paths_by_flags) < 2:
            return None
        reader, path = self.model_copy(update={"keep_bad": True}), next(iter(paths_by_flags.values()))
        channels = prefix_read_errors(path, lambda: next(iter(reader.read(path, source)))).channels
        flag_sets = [flags & set(map(normalise_name, channels)) for flags in paths_by_flags]
        bad_names = {name for flags in flag_sets if len(flags) <= len(channels) / 2 for name in flags}
        if good_channels := [name for name in channels if normalise_name(name) not in bad_names]:
            return good_channels
        raise InputError(
            f"cohort.channels: each of {format_names(channels, max_count=8)} is flagged as bad in some file. "
            "Name some, which excludes the files that flag them, or set cohort.options.keep_bad=true."
        )

    def apply_bad_channels(self, record: Record, bad_channels: Collection[str], source: Source) -> None:
        """Remove `bad_channels` from `record`, or exclude it if it needs one of them."""
        names = set(map(normalise_name, bad_channels))
        used = [name for name in record.channels if normalise_name(name) in names]
        if self.keep_bad:
            record.repairs = [
                *record.repairs,
                *(f"kept channel {name}, which is flagged as bad" for name in used),
            ]
        elif used and (source.channels or len(used) == len(record.channels)):
            record.exclusion = (
                f"its channel {used[0]} is flagged as bad; select others with cohort.channels, "
                "or set cohort.options.keep_bad=true"
            )
        else:
            remove_channels(record, used)
            repairs = (f"left out channel {name}, which is flagged as bad" for name in bad_channels)
            record.repairs = list(dict.fromkeys([*record.repairs, *repairs]))


def select_signals(
    names: Sequence[str], source: Source, *, non_signals: Collection[str] = ()
) -> ChannelSelection:
    """Select `source.channels`, or else all `names` but `non_signals`, triggers, clocks and counters."""
    if source.channels:
        return select_channels(names, source)
    candidates = [name for name in dict.fromkeys(names) if name.strip("-. ") and name != source.trigger]
    omitted = [name for name in candidates if name in non_signals or infer_role_from_name(name)]
    if len(omitted) == len(candidates):
        raise InputError("has no channel that is a signal. Name the channels to use in cohort.channels.")
    selection = select_channels(names, source, default=[name for name in candidates if name not in omitted])
    selection.repairs.extend(map(NON_SIGNAL_NOTE.format, omitted))
    return selection


def remove_channels(record: Record, names: Collection[str]) -> None:
    if indices := [index for index, name in enumerate(record.channels) if name in names]:
        record.values = np.delete(record.values, indices, axis=-2)
        record.units = record.units and [unit for i, unit in enumerate(record.units) if i not in indices]
        record.channels = [name for name in record.channels if name not in names]


def is_flag(text: str) -> bool:
    return bool(_PAUSE.fullmatch(text) or _BAD_SPAN.match(text))


def extract_gaps(
    record: Record, events: Sequence[Event], to_index: Indexer, *, keep_bad: bool
) -> list[Event]:
    """Add the pauses and bad spans among `events` to `record.gaps`, and return the other events."""
    length, gaps, others = record.values.shape[1], set(), []
    for event in events:
        is_pause = _PAUSE.fullmatch(str(event.label))
        if not is_pause and (keep_bad or not _BAD_SPAN.match(str(event.label))):
            others.append(event)
            continue
        # The duration of a pause is that of the data that were removed. EEGLAB puts it between two samples.
        start = to_index(event.start + 1e-6)
        stop = start if is_pause or not np.isfinite(event.stop) else max(start, to_index(event.stop))
        if stop > 0 and start < length:
            gaps.add((max(start, 0), min(stop, length)))
    if gaps := gaps.difference(record.gaps):
        pause_count = sum(start == stop for start, stop in gaps)
        repair = (
            f"took the {pause_count} pause(s) and {len(gaps) - pause_count} bad span(s) that it flags as gaps"
        )
        record.gaps, record.repairs = sorted([*record.gaps, *gaps]), [*record.repairs, repair]
    return others

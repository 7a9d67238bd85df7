"""Detection of the channels that a comparison of several records shows not to be signals."""

from collections import defaultdict
from collections.abc import Sequence
from math import ceil

from synth.cohort.readers.base import Record, Source
from synth.cohort.readers.names import normalise_name
from synth.cohort.readers.roles import MAX_ROWS, Role, find_non_signals, is_counter_name, is_time_name
from synth.cohort.sources.files import SourceFile
from synth.core.arrays import Array

_MAX_FILES = 8
_TYPED_READERS = ("edf", "wfdb", "mne", "bids")  # their formats declare each channel as a measurement
# The other readers have fixed columns, or cannot be assumed to select channels for prediction.
_SCREENED_READERS = ("table", "array", "binary", *_TYPED_READERS)


class ChannelScreen:
    """Keeps the first samples of some records while they are loaded, so that no file is read for it."""

    def __init__(self, source: Source, files: Sequence[SourceFile] = ()) -> None:
        is_active = files and not source.channels and source.reader in _SCREENED_READERS
        self._paths = {file.path for file in files[:: ceil(len(files) / _MAX_FILES)]} if is_active else set()
        self._declared = set(map(normalise_name, source.discrete))
        self._is_typed = source.reader in _TYPED_READERS
        self._samples: list[dict[str, Array]] = []

    def add_record(self, file: SourceFile, index: int, record: Record) -> None:
        """Keep the records whose `index` in `file` is 0 or a power of two, which span a file of many."""
        if file.path in self._paths and index.bit_count() <= 1:
            self._samples.append(dict(zip(record.channels, record.values[:, :MAX_ROWS].copy(), strict=True)))

    def find_non_signals(self) -> dict[str, Role]:
        columns = defaultdict(list)
        for sample in self._samples:
            for name, values in sample.items():
                columns[name].append(values)
        self._samples.clear()
        roles = find_non_signals(columns, is_signal=True)
        return {name: role for name, role in roles.items() if not self._is_measurement(name, role)}

    def _is_measurement(self, name: str, role: Role) -> bool:
        """A declared measurement may rise steadily, as a cumulative volume does."""
        is_named = len(name) > 1 and (is_time_name(name) or is_counter_name(name))  # "I" is an ECG lead
        is_ramp = role in ("time", "counter") and not is_named
        return (is_ramp and self._is_typed) or normalise_name(name) in self._declared

"""The reader interface. A reader converts one file to raw records and does no preparation."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

from synth.cohort.readers.settings import SourceSettings
from synth.core.arrays import Array
from synth.core.plugins import Plugin, Registry

TIME_KEYS = frozenset({"time", "time_unit", "pen", "pen_up"})
COLUMN_KEYS = TIME_KEYS | {"subject", "recording", "session", "site"}  # they name columns or variables


class LabelRun(NamedTuple):
    """The samples `start:stop` of a record, which share one label and task."""

    start: int
    stop: int
    label: str | None  # None for the label of the whole record
    task: str = ""


@dataclass(slots=True)
class Record:
    """The selected channels of one recording, before preparation."""

    values: Array  # (channel, time); NaN where a value is missing
    channels: Sequence[str]
    units: Sequence[str] | None = None
    rate: float | None = None  # Hz, if the file states it
    times: Array | None = None  # seconds, if each sample has a timestamp
    pen_down: Array | None = None  # bool
    name: str = ""  # unique among the records of one file
    fields: Mapping[str, str] = field(default_factory=dict)  # subject, label, target, recording, covariates
    runs: Sequence[LabelRun] | None = None  # if the label changes within the record
    repairs: Sequence[str] = ()
    available_channels: Sequence[str] = ()  # all channels of the file
    unit_assumed: bool = False  # `times` are assumed to be in seconds
    uneven: bool = False  # `times` are event times, not the ticks of a uniform clock
    start: float = 0.0  # the first timestamp in seconds, which is the origin of `times`
    time_locked: bool = False  # the record is an epoch around an event
    gaps: Sequence[tuple[int, int]] = ()  # (start, stop) of invalid samples; (i, i) is a pause before i
    exclusion: str = ""  # why the file marks this record as unusable


class Reader(Plugin):
    """Base class of readers. An InputError states the cause and remedy; the caller prepends the path."""

    kind: ClassVar[Literal["signals", "rows"]] = "signals"
    default_rate: ClassVar[float | None] = None  # used if cohort.rate is unset
    ignores: ClassVar[frozenset[str]] = frozenset()  # unsupported cohort keys, which are rejected

    @abstractmethod
    def read(self, path: Path, source: Source) -> Iterable[Record]: ...

    def sidecars(self, path: Path, source: Source) -> list[Path]:
        """Return the other files that `read` opens."""
        return []

    def select_files(self, paths: Sequence[Path], source: Source) -> Sequence[Path]:
        """Return the `paths` that are recordings, without the sidecars and later parts of others."""
        return paths

    def resolve_channels(self, paths: Sequence[Path], source: Source) -> list[str] | None:
        """Return the value of `source.channels` with which all `paths` are read."""
        return source.channels

    def holds_only_annotations(self, path: Path) -> bool:
        return False

    def discrete(self) -> list[str]:
        """Return the names of the categorical channels."""
        return []


_BUILT_IN_READERS = {
    "array": "synth.cohort.readers.array:ArrayReader",
    "bids": "synth.cohort.readers.bids:BidsReader",
    "mne": "synth.cohort.readers.mne:MneReader",
    "binary": "synth.cohort.readers.array:BinaryReader",
    "edf": "synth.cohort.readers.edf:EdfReader",
    "features": "synth.cohort.readers.features:FeatureReader",
    "rr": "synth.cohort.readers.table:IntervalReader",
    "svc": "synth.cohort.readers.table:SvcReader",
    "table": "synth.cohort.readers.table:TableReader",
    "ucr": "synth.cohort.readers.ucr:UcrReader",
    "wfdb": "synth.cohort.readers.wfdb:WfdbReader",
}
READERS: Registry[Reader] = Registry(Reader, "cohort.reader", "imfsynth.readers", _BUILT_IN_READERS)


class Source(SourceSettings):
    """Files of one layout, with the reader that their settings select."""

    @cached_property
    def plugin(self) -> Reader:
        return READERS.build_plugin({**self.options, "name": self.reader}, key="cohort.options")

    def to_prediction_source(self) -> Source:
        """Return the same layout for new recordings, whose subjects and labels are unknown."""
        training_only = {"manifest", "covariates", "same_subject"}
        return _PredictionSource.from_mapping(self.model_dump(exclude=training_only))


class _PredictionSource(Source):
    is_training: ClassVar[bool] = False

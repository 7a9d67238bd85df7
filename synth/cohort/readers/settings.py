"""The cohort keys that locate and describe the files of one layout."""

from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from synth.cohort.readers.bids_layout import apply_bids_defaults
from synth.cohort.readers.formats import infer_reader
from synth.cohort.readers.names import FIELD_PATTERN, fill_template
from synth.cohort.types import GROUPING_FIELDS
from synth.core.settings import OneOrMore, Settings

IDENTITY_FIELDS = ("subject", "recording", "label", *GROUPING_FIELDS)
_MAPPING_KEYS = {"options", "fallback", "where", "rename", "same_subject", "fields", "sensors", "bounds"}
_FILE_SHORTHAND = BeforeValidator(lambda value: {"file": value} if isinstance(value, str) else value)

type EventField = Literal[
    "start", "stop", "first", "last", "duration", "label", "task", "file", "subject", "recording", "session"
]


class Manifest(Settings):
    """A table with one row for each file, recording or subject."""

    file: str  # its path relative to `root`
    columns: list[str] | None = None  # column names for a table without a header
    fields: dict[str, str] = Field(default_factory=dict)  # field name: column name, where they differ
    sheet: int | str = 0  # the sheet of an Excel file
    encoding: str | None = None  # the text encoding; detected if unset


class Events(Settings):
    """A file with the time intervals of labels or tasks."""

    file: str  # relative to `root`; it may contain *, a path field, {stem} or {prefix}
    columns: list[str] | None = None  # column names for a table without a header
    fields: dict[EventField, str] = Field(default_factory=dict)  # field name: column name, where they differ
    unit: Literal["samples", "min", "s", "ms", "us"] | None = None  # `samples`, `min`, `s`, `ms` or `us`
    first_sample: Literal[0, 1] = 0  # the table's index of the first sample
    origin: Literal["first_sample", "clock"] | None = None  # time zero, if the recording has timestamps
    outside: Literal["refuse", "cut"] = "refuse"  # the policy for an interval that exceeds the recording
    sheet: int | str = 0  # the sheet of an Excel file

    @model_validator(mode="after")
    def _check_first_sample(self) -> Self:
        if self.first_sample and self.unit not in (None, "samples"):
            raise ValueError(f"first_sample=1 requires unit=samples, got {self.unit}. Remove one of them.")
        return self


class SourceSettings(Settings):
    """The location and layout of a set of files."""

    is_training: ClassVar[bool] = True

    # The directory of the files.
    root: Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, PurePath) else value)]
    files: OneOrMore[str] = Field(default_factory=list)  # a pattern relative to `root`, or a list of them
    reader: str = "table"  # inferred from the file extension if unset
    options: dict[str, Any] = Field(default_factory=dict)  # the settings of the reader
    manifest: Annotated[Manifest | None, _FILE_SHORTHAND] = None  # a table of labels, subjects and covariates
    columns: list[str] | None = None  # names for unnamed columns, which are otherwise numbered from 1
    # The channels to use, in order; if unset, every column that has no other role.
    channels: Annotated[OneOrMore[str], Field(min_length=1)] | None = None
    # Substitutes for an absent channel, as in `{MLII: V5}`; each use is recorded.
    fallback: dict[str, OneOrMore[str]] = Field(default_factory=dict)
    # One unit, a list, or a mapping from name patterns, as in `{"*_acc_*": g}`.
    units: dict[str, str] | OneOrMore[str] | None = None
    # The rows or files to keep, as in `{test: 0}`; each value of a list gives a separate recording.
    where: dict[str, OneOrMore[int | float | str]] = Field(default_factory=dict)

    subject: str | None = None  # its column, or a template of path fields, as in `"{clinic}-{number}"`
    recording: str | None = None  # the column or template that distinguishes a subject's recordings
    label: str | None = None  # its column or template, `annotations`, or a trigger channel
    target: str | None = None  # a number instead of a label: its manifest column, column or path field
    task: str | None = None  # its column, or `annotations`
    session: str | None = None  # its column
    site: str | None = None  # its column
    fields: dict[str, str] = Field(default_factory=dict)  # constants, or templates such as "{site}-{number}"
    join: str | None = None  # the path field that distinguishes the files of one recording
    events: Annotated[Events | None, _FILE_SHORTHAND] = None  # a table or file of labelled intervals
    epoch: tuple[float, float] | None = None  # start and end in seconds, relative to each event
    # Further columns or path fields, such as age; each is audited and scored separately.
    covariates: OneOrMore[str] = Field(default_factory=list)
    rename: dict[str, str] = Field(default_factory=dict)  # new label names, which `labels` and `positive` use
    same_subject: dict[str, str] = Field(default_factory=dict)  # ids of one subject, as in `{"202": "201"}`
    distinct_subjects: bool = False  # accept ids that look like repeated recordings of one subject
    discrete: OneOrMore[str] = Field(default_factory=list)  # channels that contain categories or counts

    time: str | None = None  # the column of timestamps
    # `d`, `h`, `min`, `s`, `ms`, `us` or `ns`; clock times, and a column such as `t_ms`, need none.
    time_unit: Literal["d", "h", "min", "s", "ms", "us", "ns"] | None = None
    source_rate: PositiveFloat | None = None  # the sampling rate in Hz of files without timestamps
    pen: str | None = None  # the column that is 0 while a pen is lifted
    pen_up: Literal["drop", "keep"] = "drop"  # `drop` treats those rows as a gap, and `keep` keeps them
    # `auto`, `split`, `close`, `bridge` or `refuse`.
    gaps: Literal["auto", "bridge", "close", "split", "refuse"] = "auto"
    max_gap: PositiveFloat | None = None  # seconds; a longer pause is a gap; ten steps if unset

    @model_validator(mode="before")
    @classmethod
    def _apply_defaults(cls, values: Any) -> Any:
        """Treat `null` as an empty mapping, move templates to `fields`, and infer the reader."""
        if not isinstance(values, Mapping):
            return values
        keys = {key: value for key, value in values.items() if value is not None or key not in _MAPPING_KEYS}
        if keys.get("target") and (conflicts := [key for key in ("label", "rename") if keys.get(key)]):
            raise ValueError(f"cohort.{conflicts[0]} needs classes, but cohort.target is set. Remove one.")
        for key in IDENTITY_FIELDS:
            if isinstance(template := keys.get(key), str) and "{" in template:
                keys |= {key: None, "fields": {**keys.get("fields", {}), key: template}}
        files, root = keys.get("files"), Path(str(keys.get("root")))
        if not files and (root / "dataset_description.json").expanduser().is_file():
            keys.setdefault("reader", "bids")
        if keys.get("reader") == "bids":
            return apply_bids_defaults(keys, is_training=cls.is_training)
        readers = {infer_reader(str(pattern)) for pattern in (files if isinstance(files, list) else [files])}
        if keys.get("columns") and readers == {"svc"}:  # the tablet's seven columns do not apply
            return keys
        return {"reader": readers.pop(), **keys} if len(readers) == 1 and None not in readers else keys

    @property
    def root_directory(self) -> Path:
        return Path(self.root).expanduser()

    @property
    def manifest_path(self) -> Path | None:
        return self.root_directory / Path(self.manifest.file).expanduser() if self.manifest else None

    @property
    def has_target(self) -> bool:
        """Whether a numeric target is declared explicitly, in which case it replaces any label."""
        is_in_manifest = self.manifest is not None and "target" in self.manifest.fields
        return bool(self.target) or (is_in_manifest and "target" not in self.covariates)

    @property
    def column_fields(self) -> dict[str, str]:
        """The column or variable name of each field that is declared by one."""
        return {field: name for field in (*IDENTITY_FIELDS, "target") if (name := getattr(self, field))}

    @property
    def reads_events(self) -> bool:
        """Whether events are needed: for labels in training, and for epochs or tasks in prediction too."""
        has_task_events = self.events is not None and "task" in self.events.fields
        return self.is_training or bool(self.epoch or self.task) or has_task_events

    @property
    def reads_annotations(self) -> bool:
        return self.reads_events and "annotations" in (self.label, self.task)

    @property
    def trigger(self) -> str | None:
        """The channel whose codes are the labels, in a format without columns."""
        return None if self.label == "annotations" else self.label

    def derive_fields(self, fields: Mapping[str, str], *, exclude: Iterable[str] = ()) -> dict[str, str]:
        """Evaluate the templates of `self.fields` whose placeholders are all defined in `fields`."""
        return {
            name: fill_template(template, fields)
            for name, template in self.fields.items()
            if name not in exclude and fields.keys() >= set(FIELD_PATTERN.findall(template))
        }

    def resolve_subject(self, subject: str) -> str:
        """Follow `same_subject` to the end of the chain. A cycle resolves to the smallest visited id."""
        visited = {subject}
        while (subject := self.same_subject.get(subject, subject)) not in visited:
            visited.add(subject)
        return subject if self.same_subject.get(subject, subject) == subject else min(visited)

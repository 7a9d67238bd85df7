"""The schema of conf/cohort/NAME.yaml."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path, PurePath
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, PositiveFloat, field_validator, model_validator

from synth.cohort.channels.sensors import Bounds, Sensors
from synth.cohort.readers.base import READERS, Source
from synth.cohort.steps import STEPS, Balance, BalanceTarget, Resample, Step, Stretch, Window
from synth.core.settings import OneOrMore
from synth.errors import InputError

# The names of variables and coordinates in stores and datasets.
_RESERVED_NAMES = {"subject", "label", "recording", "length", "rate", "n_modes", "fingerprint", "origin"}
_RESERVED_NAMES |= {"imf", "residue", "mode", "channel", "time", "unit"}
_PREREQUISITES = {"time_unit": "time", "pen_up": "pen"}


class CohortSettings(Source):
    """One or more sources, and the preparation that they share. docs/cohorts.md explains each key."""

    # Several layouts in one cohort; each entry overrides the keys on files and reading.
    sources: list[dict[str, Any]] = Field(default_factory=list)
    labels: Annotated[OneOrMore[str], Field(min_length=1)] | None = None  # the classes to keep
    keep_unlabelled: bool = False  # keep the files without a label beside labelled ones, for `adapt`
    exclude: OneOrMore[str] = Field(default_factory=list)  # subjects to drop; no note or id records them

    rate: PositiveFloat | None = None  # the rate in Hz to resample to
    prepare: OneOrMore[Any] = Field(default_factory=list)  # further steps, in order
    window: PositiveFloat | None = None  # the window length in seconds
    hop: PositiveFloat | None = None  # seconds from one window to the next
    stretch: int | None = Field(None, ge=4, le=10_000_000)  # resample each recording to this many points
    balance: BalanceTarget | None = None  # `smallest`, `largest` or a count of training recordings per class

    name: str = ""
    credit: str = ""  # the attribution; saved in every result
    licence: str = ""  # the licence of the data; saved in every result
    positive: str | None = None  # the positive class for sensitivity and specificity; it is never inferred
    drawing: bool = False  # the first two channels are a pen's x and y
    sensors: Sensors = Field(default_factory=dict)  # the channels of each sensor
    bounds: Bounds = Field(default_factory=dict)  # the valid range of channels, as in `{spo2: [0, 100]}`
    time_locked: bool = False  # recordings start at a fixed offset from an event
    simulated: bool = False  # flags every result as simulated

    @field_validator("positive", "labels", mode="before")
    @classmethod
    def _convert_booleans(cls, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [cls._convert_booleans(item) for item in value]
        return str(value) if isinstance(value, bool | np.generic) else value

    @cached_property
    def resolved_sources(self) -> list[Source]:
        """The sources, with their unset keys inherited from the cohort."""
        shared, sources = self.model_dump(include=self.model_fields_set & set(Source.model_fields)), []
        for index, overrides in enumerate(self.sources or [{}]):
            root = self.root_directory / Path(str(overrides.get("root", ""))).expanduser()
            options = self.options if overrides.get("reader", self.reader) == self.reader else {}
            keys = {**shared, "options": options, **overrides, "root": str(root)}
            sources.append(Source.from_mapping(keys, key=f"cohort.sources.{index}"))
        return sources

    @cached_property
    def steps(self) -> list[Step]:
        """The steps of `prepare`, followed by those that `window`, `stretch` and `balance` imply."""
        steps = [STEPS.build_plugin(step, key=f"cohort.prepare.{i}") for i, step in enumerate(self.prepare)]
        resample_indices = [index for index, step in enumerate(steps) if isinstance(step, Resample)]
        if resample_indices and self.rate:
            steps[resample_indices[-1]] = Resample(name="resample", rate=self.rate)
        if self.window:
            steps.append(Window(name="window", seconds=self.window, hop=self.hop))
        if self.stretch:
            steps.append(Stretch(name="stretch", points=self.stretch))
        if self.balance:
            steps.append(Balance(name="balance", to=self.balance))
        return steps

    @cached_property
    def preserves_scale(self) -> bool:
        """Whether `bounds` still applies to the prepared values."""
        return all(step.keeps_level() for step in self.steps)

    @cached_property
    def has_resample_step(self) -> bool:
        return any(isinstance(step, Resample) for step in self.steps)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.hop and not self.window:
            raise ValueError("cohort.hop is set without cohort.window. Set both, in seconds.")
        for source in self.resolved_sources:
            _check_source(source)
        kinds = {source.plugin.kind for source in self.resolved_sources}
        if len(kinds) > 1:
            raise ValueError("cohort.sources mixes signals with feature tables. Make two cohorts of them.")
        time_steps = [step.name for step in self.steps if not isinstance(step, Balance)]
        if kinds == {"rows"} and (time_steps or self.rate):
            name = next(iter(time_steps), "rate")
            key = name if name in self.model_fields_set else "prepare"
            raise ValueError(f"cohort.{key}: a feature table has no time axis for `{name}`. Remove it.")
        if any(isinstance(step, Resample) and not step.rate for step in self.steps):
            raise ValueError("cohort.prepare resamples to no rate. Set cohort.rate.")
        return self

    def check_unused_keys(self) -> None:
        """Reject a key that no reader applies. Validation accepts it, since stored settings may have one."""
        unused = [_find_unused_keys(source) for source in self.resolved_sources]
        for source, keys, overrides in zip(self.resolved_sources, unused, self.sources or [{}], strict=True):
            if key := min(keys.intersection(overrides) | set.intersection(*unused), default=None):
                if key in source.plugin.ignores or key == "task":
                    cause = f"to the {source.reader} reader"
                elif key in _PREREQUISITES:
                    cause = f"without cohort.{_PREREQUISITES[key]}"
                else:
                    cause = "for these cohort.channels"
                raise InputError(f"cohort.{key} means nothing {cause}. Remove it.")

    def to_dict(self) -> dict[str, Any]:
        """Return the settings as JSON values, without absolute paths and excluded subjects."""
        settings = self.model_dump(mode="json", exclude={"root", "exclude"}, exclude_defaults=True)
        return self._to_portable(settings)

    def get_identity(self) -> dict[str, Any]:
        """Return what an id hashes: the settings, and the revisions of the plug-ins that they name."""
        plugins = [*(source.plugin for source in self.resolved_sources), *self.steps]
        return {"settings": self.to_dict(), "revisions": [plugin.get_version() for plugin in plugins]}

    def _to_portable(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        portable = dict(settings)
        if PurePath(str(portable.get("root", ""))).is_absolute():
            del portable["root"]
        for key in ("manifest", "events"):
            if table := portable.get(key):
                table = {"file": table} if isinstance(table, str) else table
                path = PurePath(table["file"])
                portable[key] = {**table, "file": path.name} if path.is_absolute() else table
        aliases = {str(alias): str(subject) for alias, subject in portable.pop("same_subject", {}).items()}
        excluded = {*self.exclude, *(aliases[alias] for alias in self.exclude if alias in aliases)}
        if aliases := {alias: subject for alias, subject in aliases.items() if subject not in excluded}:
            portable["same_subject"] = aliases
        if "sources" in portable:
            portable["sources"] = [self._to_portable(source) for source in portable["sources"]]
        return portable


def _find_unused_keys(source: Source) -> set[str]:
    explicit, unused = set(source.model_dump(exclude_defaults=True)), set(source.plugin.ignores)
    if source.reader in READERS.built_in:
        # An .svc file has implicit time and pen columns, and RR intervals are times themselves.
        prerequisites = {"svc": {}, "rr": {"pen_up": "pen"}}.get(source.reader, _PREREQUISITES)
        unused |= {key for key, prerequisite in prerequisites.items() if prerequisite not in explicit}
        if source.fallback.keys().isdisjoint(source.channels or ()):
            unused.add("fallback")
        if "session" in unused and source.task != "annotations":  # a format without columns
            unused.add("task")
    return explicit & unused


def _check_source(source: Source) -> None:
    if not source.files:
        raise ValueError('cohort.files is missing. Give a pattern such as "{label}/{subject}.csv".')
    for pattern in source.files:
        if PurePath(pattern).is_absolute() or ".." in PurePath(pattern).parts:
            raise ValueError(f"cohort.files={pattern} leaves cohort.root. Put its directory in cohort.root.")
    if source.epoch and source.epoch[0] >= source.epoch[1]:
        raise ValueError("cohort.epoch is empty. Give seconds from each event, as in [-0.2, 0.8].")
    if source.events and source.label:
        raise ValueError("cohort.label and cohort.events both define the labels. Remove one.")
    if source.time and source.source_rate:
        raise ValueError("cohort.time and cohort.source_rate both give the files' rate. Remove one.")
    if source.channels and len(set(source.channels)) < len(source.channels):
        raise ValueError(f"cohort.channels={source.channels} names a channel twice. Name each once.")
    reserved = _RESERVED_NAMES | {"target"} if source.target else _RESERVED_NAMES
    if names := reserved.intersection(source.covariates):
        raise ValueError(f"cohort.covariates cannot contain {min(names)}, which stores use. Rename it.")

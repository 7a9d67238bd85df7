"""Building the shared form of a store or a dataset from the fields that are listed here, and no others."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import astuple
from pathlib import PurePath
from typing import Any

import numpy as np

from synth.artifacts.format.artifact import Artifact
from synth.artifacts.format.keys import PackKey, is_pseudonym
from synth.artifacts.format.store import StoreContents
from synth.artifacts.share.pseudonyms import Scrubber, collect_ids, contains_id, is_distinctive, list_aliases
from synth.cohort.types import Cohort, Note, Provenance, Recording, Traits
from synth.core.arrays import Array, LazySequence
from synth.core.hashing import make_id
from synth.errors import InputError, suggest_name

_TRAITS = {"channels", "units", "kind", "licence", "simulated", "drawing", "has_subject_ids", "discrete"}
_TRAITS |= {"sensors", "bounds", "time_locked", "label_type"}
_DATASET_VARIABLES = {"channel", "unit", "feature", "length", "rate", "target", "is_copy"}
_SECTIONS = {"decompose", "align", "features", "recipe", "seed", "borrow"}

# The cohort settings that shape the values, which `store=` compares and a model repeats on new files.
PREPARATION_SETTINGS = {"rate", "prepare", "window", "hop", "stretch", "balance", "gaps", "max_gap", "epoch"}
_COHORT_SETTINGS = PREPARATION_SETTINGS | {"channels", "units", "discrete", "sensors", "bounds", "drawing"}
_COHORT_SETTINGS |= {"reader", "time", "time_unit", "source_rate", "pen", "pen_up", "time_locked"}
_COHORT_SETTINGS |= {"licence", "simulated"}
# The reader options that are not plain numbers, and describe only the encoding of the signals.
_TEXT_OPTIONS = {"delimiter", "decimal", "encoding", "dtype", "shape", "axes", "annotator", "categories"}
_TEXT_OPTIONS |= {"skip"}
# The cohort settings that exclude a column from the channels by giving it another role.
_ROLE_SETTINGS = {"subject", "recording", "label", "target", "task", "session", "site", "covariates", "where"}


def compute_pack_id(source_id: str, key: PackKey | None, settings: Mapping[str, Any]) -> str:
    prefix = "sig" if "signatures" in settings else source_id.partition("-")[0]
    return make_id(prefix, key.make_pseudonym("x", source_id) if key else source_id, settings)


def share_store(store: StoreContents, key: PackKey | None, covariates: Collection[str] = ()) -> StoreContents:
    """Build the shared form of `store`, with pseudonyms from `key` and only the named `covariates`."""
    cohort = store.cohort
    for name in covariates:
        _check_covariate(name, cohort.recordings)
    label_subjects = {(recording.label, recording.subject) for recording in cohort.recordings}
    mapper = FieldMapper(key, collect_ids(cohort), store.provenance, label_subjects)
    recordings = [mapper.map_recording(recording, covariates) for recording in cohort.recordings]
    # The original order reveals the order of the names. The sort is stable within a subject.
    order = sorted(range(len(recordings)), key=lambda index: recordings[index].subject)
    traits, notes = mapper.map_traits(cohort.traits), mapper.map_notes(cohort.notes)
    return StoreContents(
        Cohort(tuple(recordings[index] for index in order), traits, notes=notes, sketches=cohort.sketches),
        LazySequence(len(order), lambda index: store.modes[order[index]]),
        mapper.map_provenance(covariates, cohort.traits.channels),
    )


def _check_covariate(name: str, recordings: Sequence[Recording]) -> None:
    def has_subject_id(value: str | float, subject: str) -> bool:
        if value == subject or (subject.isdecimal() and value == int(subject)):
            return True
        return isinstance(value, str) and is_distinctive(subject) and subject.casefold() in value.casefold()

    if not (rows := [recording for recording in recordings if name in recording.covariates]):
        suggestion = suggest_name(name, {key for recording in recordings for key in recording.covariates})
        raise InputError(f"covariates: the store has no covariate {name}. {suggestion}")
    if all(has_subject_id(row.covariates[name], row.subject) for row in rows):
        raise InputError(
            f"covariates: {name} repeats the subject ids, and would undo the pseudonyms. Drop it."
        )


class SharedDataset(Artifact):
    """The shared form of the dataset `source`, with pseudonyms from `key`. Samples are read on demand."""

    def __init__(self, source: Artifact, key: PackKey | None) -> None:
        ids = {*source["donor"].flat, *source["donor_subject"].flat}
        ids |= {name for note in source.notes for name in (note.subject, note.origin)}
        rows = zip(source["label"], source["donor_subject"], strict=True)
        label_subjects = {(label, subject) for label, subjects in rows for subject in subjects}
        mapper = FieldMapper(key, ids, source.provenance, label_subjects)
        functions = {"donor": mapper.map_recording_id, "donor_subject": mapper.map_subject}
        functions |= dict.fromkeys(("label", "task"), mapper.map_label)
        self.variables = {}
        for name, values in source.variables.items():
            if name in _DATASET_VARIABLES:
                self.variables[name] = values
            elif name in functions:
                mapped = {text: functions[name](text) for text in set(values.flat)}
                self.variables[name] = np.vectorize(mapped.get, otypes=[object])(values)
        if "subject" in source.variables:
            # The default name of a synthetic subject contains its label, which may be the id of a person.
            identifying = set(source["subject"][self["label"] != source["label"]])
            mapped = {name: mapper.scrub_text(name) for name in set(source["subject"])}
            mapped |= {name: mapper.hide_text("x", name) for name in identifying}
            self.variables["subject"] = np.vectorize(mapped.get, otypes=[object])(source["subject"])
        self.provenance, self.traits = mapper.map_provenance(), mapper.map_traits(source.traits)
        self.sketches, self._source = source.sketches, source
        names = [*source.streamed_names, *self.variables]
        attributes = {name: source.attributes[name] for name in ("format_version", "content_hash")}
        attributes |= {"id": self.provenance.id, "notes": []}
        attributes["coordinates"] = " ".join(name for name in source.coordinate_names if name in names)
        dimensions = {name: source.dimensions[name] for name in names}
        shapes = {name: source.shapes[name] for name in names}
        super().__init__(source.location, attributes, dimensions, shapes)
        self.notes = mapper.map_notes(source.notes)

    def read_rows(self, name: str, start: int, stop: int) -> Array:
        return self._source.read_rows(name, start, stop)

    def open_streamed_arrays(self) -> dict[str, Any]:
        return self._source.open_streamed_arrays()


class FieldMapper:
    """Maps the allowed fields of one artifact, and replaces `ids` in them unless `key` is None.

    `label_subjects` holds the (label, subject) pairs of the artifact.
    """

    def __init__(
        self, key: PackKey | None, ids: set[str], provenance: Provenance, label_subjects: set[tuple[str, str]]
    ) -> None:
        self._key, self._provenance = key, provenance
        ids = ids.union(provenance.source_subjects, *list_aliases(provenance.settings))
        self.scrub_text = Scrubber(key, ids) if key else str
        pairs = sorted((label, subject) for label, subject in label_subjects if subject)
        self._classes = {label for label, subject in pairs if not contains_id(label, subject)}
        self._identifying_labels = {
            label: self.map_subject(subject) if label == subject else self.hide_text("x", label)
            for label, subject in pairs
            if label not in self._classes
        }

    def hide_text(self, prefix: str, text: str) -> str:
        """Keep an existing pseudonym, so that its issuer can still trace and withdraw the subject."""
        return (
            self._key.make_pseudonym(prefix, text) if self._key and not is_pseudonym(text, prefix) else text
        )

    def map_subject(self, name: str) -> str:
        return self.hide_text("s", name)

    def map_recording_id(self, name: str) -> str:
        return self.hide_text("r", name)

    def map_label(self, name: str) -> str:
        """Keep a class name, even if a subject shares it. Replace a label that is a subject id."""
        if name in self._classes:
            return name
        return self._identifying_labels.get(name) or self.scrub_text(name)

    def map_recording(self, recording: Recording, covariate_names: Collection[str]) -> Recording:
        # Splits and audits only compare these values for equality, so pseudonyms suffice.
        groups = {name: recording.get_group(name) for name in ("session", "site")}
        covariates: dict[str, Any] = {
            name: self.hide_text("x", text) for name, text in groups.items() if text
        }
        for name in recording.covariates.keys() & {"task", *covariate_names}:
            value = recording.covariates[name]
            covariates[name] = self.map_label(value) if isinstance(value, str) else value
        acquisition: dict[str, Any] = {}
        for name, value in recording.acquisition.items():
            if name == "step" or (name == "split" and value in ("train", "test")):
                acquisition[name] = value
            elif name in ("folder", "channels"):
                acquisition[name] = self.hide_text("x", str(value))
        return Recording(
            id=self.map_recording_id(recording.id),
            origin=self.map_recording_id(recording.origin),
            subject=self.map_subject(recording.subject),
            label=self.map_label(recording.label),
            covariates=covariates,
            acquisition=acquisition,
            **{
                name: getattr(recording, name)
                for name in ("values", "rate", "fingerprint", "target", "start")
            },
        )

    def map_notes(self, notes: Iterable[Note]) -> tuple[Note, ...]:
        """Keep the notes on source subjects, without their details, which may quote a file."""
        subjects = set(self._provenance.source_subjects)
        mapped = {
            Note(
                note.action, self.map_subject(note.subject), self.map_recording_id(note.origin), "not shared"
            )
            for note in notes
            if note.subject in subjects
        }
        return tuple(sorted(mapped, key=astuple))

    def map_traits(self, traits: Traits) -> Traits:
        return Traits(
            name=self.scrub_text(traits.name),
            credit=self.scrub_text(traits.credit),
            positive=traits.positive and self.map_label(traits.positive),
            **{name: getattr(traits, name) for name in _TRAITS},
        )

    def map_provenance(self, covariates: Collection[str] = (), channels: Sequence[str] = ()) -> Provenance:
        """Keep the fingerprints of the sources only, which the leak guard needs."""
        source = self._provenance
        settings = {name: section for name, section in source.settings.items() if name in _SECTIONS}
        settings["cohort"] = self._map_cohort_settings(source.settings["cohort"], channels)
        settings["pack"] = {"covariates": sorted(covariates)}
        if split := source.settings.get("split"):
            settings["split"] = _select_settings(split, text_keys={"name", "fold"})
        if isinstance(counts := settings.get("recipe", {}).get("per_class"), Mapping):
            counts = {self.map_label(label): count for label, count in counts.items()}
            settings["recipe"] = {**settings["recipe"], "per_class": counts}
        return Provenance(
            compute_pack_id(source.id, self._key, settings),
            settings,
            parents=(source.id,),
            source_subjects=tuple(sorted(map(self.map_subject, source.source_subjects))),
            source_fingerprints=source.source_fingerprints,
            source_rates=source.source_rates,
            joint=source.joint,
            marks={name: self.scrub_text(text) for name, text in source.marks.items()},
        )

    def _map_cohort_settings(self, source: Mapping[str, Any], channels: Sequence[str]) -> dict[str, Any]:
        mapped = {name: value for name, value in source.items() if name in _COHORT_SETTINGS}
        mapped |= {name: self.scrub_text(source[name]) for name in ("name", "credit") if name in source}
        mapped |= {name: "annotations" for name in ("label", "task") if source.get(name) == "annotations"}
        if channels and source.keys() & _ROLE_SETTINGS:  # otherwise those columns would become channels
            mapped.setdefault("channels", list(channels))
        if files := source.get("files"):
            suffixes = (PurePath(glob).suffix for glob in ([files] if isinstance(files, str) else files))
            mapped["files"] = sorted({f"*{suffix}" if suffix[1:].isalnum() else "*" for suffix in suffixes})
        if columns := source.get("columns"):
            signals = {*channels, *source.get("channels", ()), source.get("time"), source.get("pen")}
            mapped["columns"] = [name if name in signals else f"_{n}" for n, name in enumerate(columns, 1)]
        if options := source.get("options"):
            mapped["options"] = _select_settings(options, text_keys=_TEXT_OPTIONS)
            variables = [key for key in ("variable", "rate") if isinstance(options.get(key), str)]
            mapped["options"] |= {key: self.scrub_text(options[key]) for key in variables}
        if source.get("positive"):
            mapped["positive"] = self.map_label(source["positive"])
        if isinstance(source.get("labels"), list):
            mapped["labels"] = [self.map_label(str(label)) for label in source["labels"]]
        if children := source.get("sources"):
            mapped["sources"] = [self._map_cohort_settings(child, channels) for child in children]
        return mapped


def _select_settings(section: Mapping[str, Any], *, text_keys: Collection[str]) -> dict[str, Any]:
    """Select the numbers and booleans of `section`, and the values of `text_keys`."""
    return {
        key: value for key, value in section.items() if key in text_keys or isinstance(value, int | float)
    }

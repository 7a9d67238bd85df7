"""Loading of one source: each record is read, gets its fields, and is passed to the preparer."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import partial

from synth.cohort.prepare.records import PreparedRecord, RecordPreparer
from synth.cohort.readers.base import LabelRun, Record
from synth.cohort.readers.cells import MISSING_NAMES, matches_filter
from synth.cohort.readers.flags import remove_channels
from synth.cohort.readers.names import FIELD_PATTERN, fill_template
from synth.cohort.readers.parsing.delimited import Dialect
from synth.cohort.readers.roles import Role, describe_exclusion
from synth.cohort.sources.events import EventLoader
from synth.cohort.sources.files import SourceFile, get_path_fields
from synth.cohort.sources.join import read_joined_records
from synth.cohort.sources.manifest import ManifestIndex
from synth.cohort.sources.screen import ChannelScreen
from synth.cohort.types import strip_leading_zeros
from synth.errors import InputError, prefix_read_errors, suggest_name


class SourceLoader:
    """Combines the fields of path, manifest and file, and applies `cohort.exclude` and `cohort.where`."""

    def __init__(
        self, preparer: RecordPreparer, id_prefix: str = "", files: Sequence[SourceFile] = ()
    ) -> None:
        self.source = source = preparer.source
        self._screen = ChannelScreen(source, files)
        self._non_signals: dict[str, Role] = {}
        self._preparer, self._id_prefix, path = preparer, id_prefix, source.manifest_path
        self._manifest = prefix_read_errors(path, partial(ManifestIndex, path, source)) if path else None
        self._events = EventLoader(source, lambda text: preparer.accepts_label(preparer.resolve_label(text)))
        # Values as the files spell them, against which the caller checks the names in the settings.
        self.subjects: set[str] = set()
        self.path_subjects: set[str] = set()
        self.excluded_subjects: set[str] = set()
        self.labels: set[str] = set()
        self._excluded_aliases = defaultdict(list)  # excluding one id of a subject excludes all of them
        for subject in preparer.settings.exclude:
            self._excluded_aliases[source.resolve_subject(subject)].append(subject)

        manifest_fields = self._manifest.fields if self._manifest else set()
        record_fields = get_path_fields(source) | manifest_fields
        self._filters = source.where if source.is_training else {}
        self._reader_source, self._target_template = source, None
        target = "target" if source.target and "target" in manifest_fields else source.target or ""
        if target in record_fields or "{" in target:  # it is not a column of the files
            self._target_template = target if "{" in target else f"{{{target}}}"
            self._reader_source = source.model_copy(update={"target": None})
        if isinstance(source.plugin, Dialect):  # a table filters its rows; other filters select whole records
            record_fields |= source.column_fields.keys() & {"session", "site"}
            if source.task or source.events or "{task}" in str(source.options):
                record_fields.add("task")
            self._filters = {key: values for key, values in self._filters.items() if key in record_fields}
            row_filters = {key: values for key, values in source.where.items() if key not in record_fields}
            self._reader_source = self._reader_source.model_copy(update={"where": row_filters})

    def load_file(self, file: SourceFile) -> list[PreparedRecord]:
        source, file_id = self.source, self._id_prefix + file.stem
        derived = source.derive_fields(file.fields)
        file = replace(file, fields=file.fields | derived)
        pending = source.fields.keys() - derived.keys()  # these need fields from the manifest or the contents
        if not source.subject and "subject" not in pending:  # the file may not need to be read
            if self._check_exclusion(file.fields, file_id):
                return []
            if self._check_exclusion(fields := self._merge_fields(file, {}), file_id):
                return []
            result = self._create_result(file_id, fields)
            is_path_subject = "subject" in file.fields and "subject" not in derived
            if is_path_subject and fields["subject"] == file.fields["subject"]:
                self.path_subjects.add(result.subject)
            label = self._preparer.resolve_label(fields.get("label", ""))
            is_final_label = not (source.label or source.events or source.has_target or "label" in pending)
            if label and is_final_label and not self._preparer.accepts_label(label):
                result.labels = {label}
                result.add_exclusion(file_id, "its label is not in cohort.labels")
                return [result]
            if not self._apply_filters(result, fields):
                return [result]
        read = partial(read_joined_records, file) if file.parts else partial(source.plugin.read, file.path)
        results = []
        for index, record in enumerate(read(self._reader_source)):
            if prepared := self._load_record(file, self._remove_non_signals(record), derived.keys()):
                results.append(prepared)
                if prepared.recordings and not self._non_signals:
                    self._screen.add_record(file, index, record)
        return results

    def exclude_non_signals(self) -> bool:
        """Screen the records loaded so far, and return whether they must be loaded with fewer channels."""
        self._non_signals = self._screen.find_non_signals()
        return bool(self._non_signals)

    def _remove_non_signals(self, record: Record) -> Record:
        if not self._non_signals:
            return record
        notes = [describe_exclusion(name, role) for name, role in self._non_signals.items()]
        record = replace(record, repairs=[*record.repairs, *notes])  # a reader may reuse its record
        remove_channels(record, self._non_signals)
        return record

    def _load_record(self, file: SourceFile, record: Record, derived: Set[str]) -> PreparedRecord | None:
        source, record_id = self.source, self._id_prefix + ":".join(filter(None, [file.stem, record.name]))
        if self._check_exclusion({**file.fields, **record.fields}, record_id):
            return None
        fields = self._merge_fields(file, record.fields)
        fields |= {key: file.fields[key] for key in derived if key in record.fields}
        fields |= source.derive_fields(fields, exclude=derived)
        placeholders = FIELD_PATTERN.findall(" ".join([*source.fields.values(), self._target_template or ""]))
        if source.is_training and (name := min(set(placeholders) - fields.keys(), default=None)):
            raise InputError(f"has no field {name}, which a template uses. {suggest_name(name, fields)}")
        if self._check_exclusion(fields, record_id):
            return None
        self._attach_runs(file, fields, record)
        if record.fields.get("subject", "-").casefold() in MISSING_NAMES:
            raise InputError(f"names no subject{record.name and ' for record ' + record.name}. Fill it in.")
        if self._target_template:
            fields["target"] = fill_template(self._target_template, fields)
        available = {*fields, *("task" for run in record.runs or () if run.task)}
        target = ["target"] if source.target and source.is_training else []
        for key, names in (("covariates", source.covariates), ("where", self._filters), ("target", target)):
            if missing := [name for name in names if name not in available]:
                raise InputError(f"no path field, column or manifest gives {missing[0]}. Check cohort.{key}.")
        result = self._create_result(record_id, fields)
        result.subject = file.subject or result.subject
        if self._apply_filters(result, fields):
            fields = self._select_outcome(fields, record)
            try:
                self._preparer.prepare_record(result, record, fields, self._get_directory(file, fields))
            except InputError as error:
                raise InputError(f"record {record.name}: {error}" if record.name else str(error)) from None
        return result

    def _merge_fields(self, file: SourceFile, record_fields: Mapping[str, str]) -> dict[str, str]:
        """The file's contents take precedence over the manifest, and the manifest over the path."""
        row = self._manifest.lookup_fields(file, {**file.fields, **record_fields}) if self._manifest else {}
        return {**file.fields, **row, **record_fields}

    def _select_outcome(self, fields: Mapping[str, str], record: Record) -> dict[str, str]:
        """Keep either the label or the target in `fields`, and neither for prediction."""
        has_label = "label" in fields or any(run.label is not None for run in record.runs or ())
        if not self.source.is_training:
            unused = {"label", "target"}
        elif self.source.has_target:
            unused = {"label"}
        else:
            unused = {"target"}.difference(self.source.covariates) if has_label else set()
        return {key: fields[key] for key in fields if key not in unused}

    def _get_directory(self, file: SourceFile, fields: Mapping[str, str]) -> str:
        """Return the directory that the audit uses, without the levels that only repeat an id or a label."""
        keys = {"label", "subject", "recording", "task"}
        templates = [self.source.fields.get(key, "") for key in keys]
        if "target" in fields and "target" not in self.source.covariates:
            templates.append(self._target_template or "{target}")
        keys.update(FIELD_PATTERN.findall(" ".join(templates)))
        values = [file.fields[key] for key in keys if key in file.fields]
        levels = [level for level in file.name.split("/")[:-1] if not any(value in level for value in values)]
        return self._id_prefix + "/".join(levels)

    def _attach_runs(self, file: SourceFile, fields: Mapping[str, str], record: Record) -> None:
        source = self.source
        if (source.events or file.annotations) and source.reads_events and record.values.size:
            record.runs = self._events.load_runs(file, fields, record)
        if source.task == "annotations":
            record.runs = [LabelRun(run.start, run.stop, None, str(run.label)) for run in record.runs or ()]
        if not source.reads_events:
            record.runs = None
        elif source.epoch and record.runs is None:
            raise InputError("has no events for cohort.epoch. Name them as cohort.label or cohort.events.")
        if source.has_target and record.runs:  # the events then only delimit the recordings
            record.runs = [run._replace(label=None) for run in record.runs]
        self.labels.update(run.label for run in record.runs or () if run.label is not None)

    def _create_result(self, record_id: str, fields: Mapping[str, str]) -> PreparedRecord:
        subject = self.source.resolve_subject(fields.get("subject", record_id))
        return PreparedRecord(record_id, subject, "subject" in fields)

    def _apply_filters(self, result: PreparedRecord, fields: Mapping[str, str]) -> bool:
        """Return whether `cohort.where` keeps the record, and add an exclusion to `result` if not."""
        for key, values in self._filters.items():
            if key in fields and not matches_filter(fields[key], values):
                result.add_exclusion(result.id, f"its {key} is not in cohort.where")
                return False
        return True

    def _check_exclusion(self, fields: Mapping[str, str], record_id: str) -> bool:
        """Register the subject and label in `fields`, and return whether the subject is excluded."""
        self.subjects.add(subject := fields.get("subject", record_id))
        self.labels.add(fields.get("label", ""))
        aliases = self._excluded_aliases.get(self.source.resolve_subject(subject), ())
        self.excluded_subjects.update(aliases)
        return bool(aliases)

    def report_unmatched_rows(self) -> Iterator[str]:
        """Count the manifest rows that no file matched. No id is named, as its subject may have withdrawn."""
        if (manifest := self._manifest) is None:
            return
        unpadded = {strip_leading_zeros(name) for name in self.excluded_subjects if name.isdecimal()}
        rows = []
        for key, fields in manifest.rows.items():
            result = self._create_result(self._id_prefix + " ".join(key), fields)
            names = result.subject, result.id.rpartition(".")[0]
            aliases = [self._excluded_aliases.get(self.source.resolve_subject(name), ()) for name in names]
            self.excluded_subjects.update(*aliases)
            self.labels.add(fields.get("label", ""))
            if key not in manifest.matched_keys and not any(aliases) and unpadded.isdisjoint((*key, *names)):
                rows.append(manifest.row_indices[key])
        if rows:
            line = manifest.table.get_line_number(rows[0])
            yield f"{manifest.name} has {len(rows)} row(s) that no file matches, the first in line {line}."

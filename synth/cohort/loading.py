"""Loading of a cohort from files, for training or for prediction."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from synth.cohort.prepare.assembly import assemble_cohort
from synth.cohort.prepare.records import PreparedRecord, RecordPreparer
from synth.cohort.prepare.spill import SpillAllocator
from synth.cohort.prepare.subject_ids import check_restarted_numbering, check_subject_ids
from synth.cohort.readers.base import Source
from synth.cohort.settings import CohortSettings
from synth.cohort.sources.discovery import find_files
from synth.cohort.sources.files import SourceFile
from synth.cohort.sources.loader import SourceLoader
from synth.cohort.sources.new_files import assign_subjects, find_new_files
from synth.cohort.types import Cohort
from synth.core.progress import show_progress
from synth.core.threads import parallel_map
from synth.errors import InputError, suggest_name, translate_read_errors

REVISION = 5  # increment it whenever the same files and settings would give a different cohort
_MIN_PARALLEL_FILE_BYTES = 64_000  # for smaller files, threads only contend for the GIL

type LoadTask = tuple[SourceLoader, SourceFile]


def load_cohort(settings: CohortSettings) -> Cohort:
    """Read, prepare and validate the files of `settings`. One InputError lists every invalid file."""
    settings.check_unused_keys()
    allocator, sources, loaders, tasks = SpillAllocator(), settings.resolved_sources, [], []
    for number, source in enumerate(sources, 1):
        try:
            files, id_prefix = find_files(source), f"{number}/" if len(sources) > 1 else ""
        except InputError as error:
            key = f"cohort.sources.{number - 1}: " if settings.sources else ""
            raise InputError(f"{key}{error}") from None
        paths = [file.path for file in files if file.fields.get("subject") not in settings.exclude]
        source = source.model_copy(update={"channels": source.plugin.resolve_channels(paths, source)})
        loaders.append(SourceLoader(RecordPreparer(settings, source, allocator), id_prefix, files))
        tasks += [(loaders[-1], file) for file in files]
    results = _load_files(tasks)
    if sum(loader.exclude_non_signals() for loader in loaders):
        results.clear()
        results = _load_files(tasks)
    remarks = tuple(remark for loader in loaders for remark in loader.report_unmatched_rows())
    _check_referenced_names(settings, loaders)
    cohort = assemble_cohort(results, settings)
    for loader in loaders:
        path_fields = [file.fields for file_loader, file in tasks if file_loader is loader]
        check_restarted_numbering(path_fields, loader.path_subjects, cohort.labels, loader.source)
        if not loader.source.distinct_subjects:
            check_subject_ids(loader.path_subjects & set(cohort.subjects), cohort.labels, loader.source)
    return replace(cohort, remarks=(*cohort.remarks, *remarks))


def _check_referenced_names(settings: CohortSettings, loaders: Sequence[SourceLoader]) -> None:
    """Reject names in `exclude`, `same_subject` and `rename` that match nothing, as a typo could leak."""
    if unknown := set(settings.exclude).difference(*(loader.excluded_subjects for loader in loaders)):
        raise InputError(
            f"cohort.exclude: there is no subject {min(unknown)}. Check the spelling, and quote an id with "
            "leading zeros. If the subject's files are already deleted, remove the id from the list."
        )
    subjects = {subject for loader in loaders for subject in loader.subjects}
    labels = {label for loader in loaders for label in loader.labels}
    for source in settings.resolved_sources:
        # A name that occurs more than once may be a new name for several ids.
        for name, count in Counter([*source.same_subject, *source.same_subject.values()]).items():
            if count == 1 and name not in subjects:
                raise InputError(
                    f"cohort.same_subject: there is no subject {name}. Correct it, quote it if it has "
                    f"leading zeros, or remove it. {suggest_name(name, subjects)}"
                )
        if name := min(source.rename.keys() - labels, default=""):
            raise InputError(f"cohort.rename: no recording is labelled {name}. {suggest_name(name, labels)}")


def load_prediction_files(
    recorded_settings: Mapping[str, Any],
    paths: Iterable[str | Path],
    *,
    known_subjects: Collection[str] = (),
    known_labels: Collection[str] = (),
) -> Cohort:
    """Load unlabelled files or directories, in order, with the `recorded_settings` of a training cohort.

    Its `known_subjects` and `known_labels` show which directories stand for one subject.
    """
    settings = CohortSettings.from_mapping({**recorded_settings, "root": ".", "positive": None}, key="cohort")
    sources = [source.to_prediction_source() for source in settings.resolved_sources]
    manifest_names = {
        source.manifest_path.name for source in settings.resolved_sources if source.manifest_path
    }
    recordings, allocator, remarks = find_new_files(paths, sources, manifest_names), SpillAllocator(), []
    tasks: dict[Path, LoadTask] = {}
    for index, source in enumerate(sources):
        files = [file for source_index, file in recordings if source_index == index]
        files, source_remarks = assign_subjects(files, source, known_subjects, known_labels)
        loader = SourceLoader(RecordPreparer(settings, source, allocator))
        tasks |= {file.path: (loader, file) for file in files}
        remarks += source_remarks
    results = _load_files([tasks[file.path] for _, file in recordings])
    return replace(assemble_cohort(results, settings, is_training=False), remarks=tuple(remarks))


def _load_files(tasks: Sequence[LoadTask]) -> list[PreparedRecord]:
    with show_progress("Reading", len(tasks)) as advance:

        def run_task(task: LoadTask) -> list[PreparedRecord] | str:
            """Return the records, or the error message. A traceback would keep the file's contents alive."""
            loader, file = task
            try:
                return translate_read_errors(file.path, partial(loader.load_file, file))
            except InputError as error:
                return _append_key(str(error), loader.source)
            finally:
                advance()

        # The first file is read before any thread starts, because it imports the reader's libraries.
        outcomes = [run_task(task) for task in tasks[:1]]
        paths = [path for loader, file in tasks[:20] for path in file.list_paths(loader.source)]
        size = sum(path.stat().st_size for path in paths if path.is_file())
        map_tasks = parallel_map if size > _MIN_PARALLEL_FILE_BYTES * len(tasks[:20]) else map
        outcomes += map_tasks(run_task, tasks[1:])
    pairs = zip(tasks, outcomes, strict=True)
    errors = {file.path: outcome for (_, file), outcome in pairs if isinstance(outcome, str)}
    lines = [f"{path}: {message}" for path, message in errors.items()]
    if len(errors) == len(tasks) > 3 and len(set(errors.values())) == 1:
        raise InputError(f"{lines[0]} The same goes for all {len(tasks)} files.")
    if errors:
        header = [f"{len(errors)} of {len(tasks)} files cannot be used:"] if len(errors) > 1 else []
        raise InputError("\n  ".join([*header, *lines]))
    return [result for outcome in outcomes if isinstance(outcome, list) for result in outcome]


def _append_key(message: str, source: Source) -> str:
    """Name the key that declares a column, channel or variable that `message` quotes."""
    for key in ("channels", "time", "pen", "where", *source.column_fields, "columns"):
        value = getattr(source, key) or ()
        names = "|".join(map(re.escape, [value] if isinstance(value, str) else value))
        context = r"(, column|Choose from:)" if key == "columns" else r"has no [\w ]+"
        if names and f"cohort.{key}" not in message and re.search(rf"{context} ({names})[.,:]", message):
            return f"{message} Check cohort.{key}."
    return message

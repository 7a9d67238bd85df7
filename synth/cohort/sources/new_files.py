"""The files to predict on, which need not follow the directory layout of the training cohort."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from synth.cohort.readers.base import Source
from synth.cohort.readers.cells import matches_filter
from synth.cohort.readers.names import FIELD_PATTERN
from synth.cohort.sources.discovery import walk_files
from synth.cohort.sources.files import SourceFile, group_files, match_path, resolve_events_path
from synth.core.progress import print_notice
from synth.errors import InputError, format_names

_REPETITION = re.compile(r"(?i)(trial|rep(etition)?|run|ses(sion)?|visit|take)[-_ ]?\d+")


def find_new_files(
    paths: Iterable[str | Path], sources: Sequence[Source], manifest_names: Collection[str]
) -> list[tuple[int, SourceFile]]:
    """Return each recording with the index of its source, in the order of `paths`."""
    named_paths, source_indices = list(map(Path, paths)), dict[str, int]()  # by extension; "*" for any
    for index, source in enumerate(sources):
        for suffix in (Path(pattern).suffix.lower() for pattern in source.files):
            source_indices.setdefault(suffix if suffix[1:].isalnum() else "*", index)
    names, files_by_source = _expand_paths(named_paths, sources, source_indices), defaultdict(list)
    for path, name in names.items():
        index = source_indices.get(path.suffix.lower(), source_indices.get("*", 0))
        groups = match.groupdict() if (match := match_path(path, sources[index])) else {}
        fields = {key: text.strip() for key, text in groups.items() if key != "label"}
        files_by_source[index].append(SourceFile(path, name, fields))
    recordings = []
    for index, files in files_by_source.items():
        tables = _find_tables(files, sources[index], manifest_names).difference(named_paths)
        files = [file for file in files if file.path not in tables]
        if (join := sources[index].join) and any(join in file.fields for file in files):
            strays = [file for file in files if join not in file.fields and file.path not in named_paths]
            files = [file for file in files if file not in strays]
            if strays:
                names_text = format_names([file.name for file in strays])
                print_notice(f"Skipped {names_text}: cohort.files finds no {join} in the name.")
        # Of a directory's files, keep those with a task that `where` selected for training.
        files, tasks = group_files(files, sources[index]), sources[index].where.get("task", [])
        selected = {file.path for file in files if matches_filter(file.fields.get("task", ""), tasks)}
        kept_paths = selected.union(named_paths)
        recordings += [(index, file) for file in files if not selected or file.path in kept_paths]
    if named_paths and not recordings:
        raise InputError(f"{named_paths[0]} holds only a manifest or events. Give the recordings.")
    positions = {path: position for position, path in enumerate(names)}
    return sorted(recordings, key=lambda recording: positions[recording[1].path])


def _find_tables(files: Sequence[SourceFile], source: Source, manifest_names: Collection[str]) -> set[Path]:
    """Return the manifests and the events among `files`, which share the recordings' extension."""
    tables = {file.path for file in files if file.path.name in manifest_names}
    for file in files if source.events else ():
        with suppress(InputError):  # the name of a table lacks the fields of a recording's
            tables |= {resolve_events_path(file, source)} - {file.path}
    return tables


def _expand_paths(paths: list[Path], sources: Sequence[Source], suffixes: Collection[str]) -> dict[Path, str]:
    """Replace each directory with its files that have one of `suffixes`, and give all files unique names."""
    names: dict[Path, str] = {}
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist. Give a recording, or a directory of recordings.")
        children = walk_files(path) if path.is_dir() else ()
        files = {file: name for file, name in children if "*" in suffixes or file.suffix.lower() in suffixes}
        if path.is_dir() and not files:
            raise InputError(f"{path} holds no {' or '.join(suffixes)} file. Name the files explicitly.")
        if all(source.reader == "bids" for source in sources):  # its metadata tables have the same suffixes
            files = {file: name for file, name in files.items() if match_path(file, sources[0])} or files
        if repeated := names.keys() & (files or {path}):
            raise InputError(f"{min(repeated)} is given twice. Give each recording once.")
        names |= files or {path: path.name}
    if len(set(names.values())) == len(names):
        return names
    depth = len(Path(os.path.commonpath([path.absolute() for path in names])).parts)
    return {path: "/".join(path.absolute().parts[depth:]) for path in names}


def assign_subjects(
    files: Sequence[SourceFile],
    source: Source,
    known_subjects: Collection[str],
    known_labels: Collection[str],
) -> tuple[list[SourceFile], list[str]]:
    """Separate the `files` that their path fields would merge without evidence. Also return remarks.

    The known names are those of the training cohort. `subject: "{subject}"` declares that equal ids are one.
    """
    template = source.fields.get("subject")
    if source.subject or template == "{subject}":
        return list(files), []
    keys = [key for key in FIELD_PATTERN.findall(template or "{subject}") if key != "label"]
    groups: dict[tuple[str, str], list[SourceFile]] = defaultdict(list)
    for file in files:
        if keys and (match := match_path(file.path, source)) and match.re.groupindex.keys() >= set(keys):
            subject = "-".join(file.fields[key] for key in keys)
            groups[subject, _find_scope(match, source, keys)].append(file)
    scope_counts = Counter(subject for subject, _ in groups)
    depth = len(os.path.commonpath([scope for _, scope in groups] or [""]))
    name_counts, shapes = Counter(file.path.name for file in files), set(map(_get_id_shape, known_subjects))
    # Any directory matches a bare {subject}, whereas sub-{subject} or a file name is evidence in itself.
    levels = {level for pattern in source.files for level in pattern.split("/")[:-1]}
    is_directory = all(f"{{{key}}}" in levels for key in keys)
    subjects, remarks = dict[Path, str](), []
    for (subject, scope), members in groups.items():
        stems = [file.path.stem for file in members]
        are_numbered = all("#" in shape and shape not in shapes for shape in map(_get_id_shape, stems))
        is_shared = any(name_counts[file.path.name] > 1 for file in members)
        has_layout = (
            scope.rpartition("/")[2] in known_labels or is_shared or (len(groups) > 1 and are_numbered)
        )
        is_subject = _get_id_shape(subject) in shapes or has_layout or _are_repetitions(members, subject)
        if is_directory and len(members) > 1 and (subject in known_labels or not is_subject):
            subjects |= {file.path: file.stem for file in members}
            remarks.append(
                f"The {len(members)} files in {subject} count as {len(members)} subjects. If they are one "
                "person's, name them trial1, trial2 and so on, or name the directory like a training subject."
            )
        elif scope_counts[subject] > 1:
            subjects |= {file.path: f"{scope[depth:]}/{subject}".lstrip("/") for file in members}
        elif template and "{label}" in template:  # the template cannot be filled without the label
            subjects |= {file.path: subject for file in members}
    return [replace(file, subject=subjects.get(file.path)) for file in files], remarks


def _are_repetitions(files: Sequence[SourceFile], subject: str) -> bool:
    """Whether the names of `files` differ only in a repetition or a task, or contain a numbered `subject`."""
    stems = [file.path.stem for file in files]
    return (
        len({_REPETITION.sub("", stem) for stem in stems}) == 1
        or (any(map(str.isdigit, subject)) and all(subject in stem for stem in stems))
        or all(file.fields.keys() & {"task", "session"} and "recording" not in file.fields for file in files)
    )


def _find_scope(match: re.Match[str], source: Source, keys: Collection[str]) -> str:
    """Return the directory within which ids are unique: the label's, or that which replaces `source.root`."""
    groups, path = match.re.groupindex, match.string
    start = min((match.start(key) for key in keys if key in groups), default=len(path))
    if "label" in groups and (end := path.find("/", match.end("label"), start)) >= 0:
        return path[:end]
    if any("**" in pattern for pattern in source.files):
        return ""
    return path.rsplit("/", max(pattern.count("/") for pattern in source.files) + 1)[0]


def _get_id_shape(name: str) -> str:
    """Replace the digits, so that P07 and P112 are equal. An id of digits alone keeps its length."""
    return re.sub(r"\d" if name.isdecimal() else r"\d+", "#", name)

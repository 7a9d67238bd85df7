"""Discovery of the files that a source's patterns match."""

import os
import re
import unicodedata
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path

from synth.cohort.readers.base import Source
from synth.cohort.readers.formats import get_bids_suffix
from synth.cohort.settings import CohortSettings
from synth.cohort.sources.files import (
    SourceFile,
    compile_pattern,
    get_path_fields,
    group_files,
    resolve_events_path,
)
from synth.errors import InputError

# Files that operating systems, editors and publishers add to a data directory.
_IGNORED = re.compile(r"(?i)\.|~\$|(__MACOSX|thumbs\.db|desktop\.ini|(readme|licen[cs]e)(\.\w+)?|.*\.dvc)$")


def walk_files(directory: Path, pattern: str = "**/*") -> Iterator[tuple[Path, str]]:
    """Yield the path and relative name of each file in the subdirectories that `pattern` can match."""
    ancestors: list[str] = []

    def walk_directory(path: str, prefix: str, levels: list[str]) -> Iterator[tuple[Path, str]]:
        if (real_path := os.path.realpath(path)) in ancestors:  # a cycle of symbolic links
            return
        try:
            entries = sorted(os.scandir(path), key=lambda entry: entry.name)
        except OSError as error:
            raise InputError(f"{path} cannot be listed: {error.strerror}. Check its permissions.") from None
        checksums = Path(path, "checksums.json")
        if prefix and checksums.is_file() and checksums.read_bytes().startswith(b'{"digest":"'):
            return  # an exported dataset can match the pattern, but is not real data
        ancestors.append(real_path)
        for entry in entries:
            if _IGNORED.match(name := unicodedata.normalize("NFC", entry.name).strip()):
                continue
            if not entry.is_dir():
                yield Path(entry.path), prefix + name
            elif levels[0] == "**" or (len(levels) > 1 and compile_pattern(levels[0]).fullmatch(name)):
                sublevels = levels if levels[0] == "**" else levels[1:]
                yield from walk_directory(entry.path, f"{prefix}{name}/", sublevels)
        ancestors.pop()

    return walk_directory(str(directory), "", pattern.removeprefix("./").split("/"))


def find_files(source: Source) -> list[SourceFile]:
    """Return the recordings sorted by name. Of files with the same stem, the earliest pattern wins."""
    _check_path_fields(source)
    root, manifest_path = source.root_directory, source.manifest_path
    if not root.is_dir():
        cause = "is not a directory" if root.exists() else "does not exist"
        raise InputError(f"cohort.root: {root} {cause}. Set cohort.root to the directory of the recordings.")
    if manifest_path and not manifest_path.is_file():
        keys = "cohort.label, cohort.target or " if source.reader == "bids" else ""  # they imply a manifest
        raise InputError(f"{manifest_path}: cannot be read, as it is no file. Check {keys}cohort.manifest.")
    files: list[SourceFile] = []
    for pattern in source.files:
        regex, stems = compile_pattern(pattern), {file.stem for file in files}
        for path, name in walk_files(root, pattern):
            if (match := regex.fullmatch(name)) and path != manifest_path:
                file = SourceFile(path, name, {key: text.strip() for key, text in match.groupdict().items()})
                if file.stem not in stems:
                    files.append(file)
    if not files:
        example = next((f"Its first file is {name}" for _, name in walk_files(root)), "It is empty")
        raise InputError(
            f"cohort.files: nothing in {root} matches {' or '.join(source.files)}. {example}. "
            "Correct cohort.files or cohort.root."
        )
    if source.reader == "bids":  # keep one modality
        files = [file for file in files if get_bids_suffix(file.path) == get_bids_suffix(files[0].path)]
    if source.events:
        events_paths = {resolve_events_path(file, source) for file in files}
        files = [file for file in files if file.path not in events_paths]
    return group_files(sorted(files, key=lambda file: file.name), source)


def _check_path_fields(source: Source) -> None:
    fields = get_path_fields(source)
    if source.join and source.join not in fields:
        raise InputError(f"cohort.join={source.join} is not a path field. Add it to cohort.files.")
    # Any name is a valid field, so {Subject} would make each file a separate subject.
    fields.difference_update(source.covariates)
    for field in () if "subject" in fields or source.subject or source.manifest else sorted(fields):
        if get_close_matches(field.casefold(), ["subject"], cutoff=0.7):
            raise InputError(f"cohort.files: {{{field}}} does not name the subject. Write {{subject}}.")


def list_source_files(settings: CohortSettings) -> list[Path]:
    """Return every readable file that the cohort depends on. Loading reports those that are missing."""
    paths: list[Path | None] = []
    for source in settings.resolved_sources:
        paths.append(source.manifest_path)
        for file in find_files(source):
            paths += [file.path, *file.list_paths(source)]
            paths.append(resolve_events_path(file, source) if source.events or file.annotations else None)
    return [path for path in dict.fromkeys(paths) if path and path.is_file() and os.access(path, os.R_OK)]


def find_unmatched_files(settings: CohortSettings) -> list[str]:
    """Return the names of the files under the cohort's roots that it does not read."""
    matched = set(list_source_files(settings))
    roots = dict.fromkeys(source.root_directory for source in settings.resolved_sources)
    names = {path: name for root in roots for path, name in walk_files(root)}
    return [name for path, name in names.items() if path not in matched]

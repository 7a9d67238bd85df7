"""The files of a source: the fields in their paths, and their grouping into recordings."""

import glob
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from synth.cohort.readers.base import Source
from synth.cohort.readers.names import FIELD_PATTERN, fill_template
from synth.errors import InputError, suggest_name

_TOKEN = re.compile(r"(\*\*/|\*|\?|\{[A-Za-z_]\w*(?::\d{1,3})?\})")
_WILDCARDS = {"**/": "(?:[^/]+/)*", "*": "[^/]*?", "?": "[^/]"}


@dataclass(frozen=True, slots=True)
class SourceFile:
    path: Path
    name: str  # relative to the root, with forward slashes
    fields: dict[str, str]
    parts: dict[str, Path | None] = field(default_factory=dict)  # with `join`; None for a missing part
    annotations: Path | None = None  # a separate file that contains only annotations
    subject: str | None = None  # for prediction; it replaces the subject that `fields` give

    @property
    def stem(self) -> str:
        """`name` without its extension."""
        return self.name.removesuffix(self.path.suffix.strip())

    @property
    def aliases(self) -> tuple[str, ...]:
        """The names by which the `file` column of a table can refer to this file."""
        return self.name, self.stem, Path(self.name).name, Path(self.stem).name

    def list_paths(self, source: Source) -> list[Path]:
        """Return the signal files and their sidecars."""
        paths = filter(None, self.parts.values() or [self.path])
        return [item for path in paths for item in (path, *source.plugin.sidecars(path, source))]


@cache
def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Translate a glob with `{field}` and `{field:width}` placeholders to a regular expression."""
    parts, names = [], set()
    for token in _TOKEN.split(unicodedata.normalize("NFC", pattern).removeprefix("./")):
        if token in _WILDCARDS:
            parts.append(_WILDCARDS[token])
        elif _TOKEN.fullmatch(token):
            name, _, width = token[1:-1].partition(":")
            quantifier = f"{{{width}}}" if width else "+?"
            parts.append(f"(?P={name})" if name in names else f"(?P<{name}>[^/]{quantifier})")
            names.add(name)
        else:
            parts.append(re.escape(token))
    return re.compile("".join(parts), re.IGNORECASE)


def get_path_fields(source: Source) -> set[str]:
    """Return the names of the placeholders in `source.files` and of the derived `source.fields`."""
    return set(source.fields).union(*(compile_pattern(pattern).groupindex for pattern in source.files))


def iter_partial_matches(name: str, source: Source) -> Iterator[re.Match[str]]:
    """Match the end of `name` against each pattern, omitting ever more of its leading directories."""
    for pattern in source.files:
        levels = pattern.removeprefix("./").split("/")
        for start, level in enumerate(levels):
            match = compile_pattern("/".join(["**", *levels[start:]])).fullmatch(name)
            if match and level != "**":
                yield match


def match_path(path: Path, source: Source) -> re.Match[str] | None:
    """Match the end of a `path` that need not be under `source.root`."""
    name = unicodedata.normalize("NFC", os.path.abspath(path)).replace(os.sep, "/").lstrip("/")  # noqa: PTH100
    return next(iter_partial_matches(name, source), None)


def normalise_file_name(name: str) -> str:
    return name.replace("\\", "/").removeprefix("./")


def group_files(files: list[SourceFile], source: Source) -> list[SourceFile]:
    """Return one entry per recording, with its annotation file and the parts that `source.join` merges."""
    selected = set(source.plugin.select_files([file.path for file in files], source))
    files = [file for file in files if file.path in selected]
    if source.reads_annotations:
        files = _attach_annotation_files(files, source)
    if not (join := source.join):
        return files
    missing_parts = dict.fromkeys(sorted({file.fields.get(join, "") for file in files}))
    recordings: dict[object, SourceFile] = {}
    for file in files:
        fields = {key: text for key, text in file.fields.items() if key != join}
        matches = iter_partial_matches(file.name, source)
        match = next((match for match in matches if join in match.groupdict()), None)
        name = f"{file.name[: match.start(join)]}+{file.name[match.end(join) :]}" if match else file.name
        joined = SourceFile(file.path, name, fields, dict(missing_parts))
        recordings.setdefault((name, *fields.items()), joined).parts[file.fields.get(join, "")] = file.path
    return list(recordings.values())


def _attach_annotation_files(files: list[SourceFile], source: Source) -> list[SourceFile]:
    """Attach each annotation file to the signal file with equal fields and the longest common prefix."""
    signal_files, annotation_files, unattached, names_by_fields = {}, [], [], defaultdict(list)
    for file in files:
        if source.plugin.holds_only_annotations(file.path):
            annotation_files.append(file)
        else:
            signal_files[file.name] = file
            names_by_fields[tuple(file.fields.items())].append(file.name)
    for file in annotation_files:
        names = names_by_fields[tuple(file.fields.items())]
        lengths = {name: len(os.path.commonprefix([name, file.name])) for name in names}  # noqa: RUF071
        best = [name for name in names if lengths[name] == max(lengths.values())]
        if len(best) == 1 and not signal_files[best[0]].annotations:
            signal_files[best[0]] = replace(signal_files[best[0]], annotations=file.path)
        else:
            unattached.append(file)
    return [*signal_files.values(), *unattached]


def resolve_events_path(file: SourceFile, source: Source) -> Path:
    """Return the events file of `file`. For prediction there is no root, so it is in the same directory."""
    if file.annotations:
        return file.annotations
    assert source.events
    template, fields = source.events.file, file.fields | source.derive_fields(file.fields)
    fields |= {"stem": file.stem, "prefix": file.stem.rpartition("_")[0]}
    if name := min(set(FIELD_PATTERN.findall(template)) - fields.keys(), default=None):
        raise InputError(f"cohort.events.file: {{{name}}} is not a path field. {suggest_name(name, fields)}")
    escaped = {name: glob.escape(text) for name, text in fields.items()}
    path, pattern = (Path(fill_template(template, values)).expanduser() for values in (fields, escaped))
    directory = source.root_directory
    if not source.is_training:
        directory, path, pattern = file.path.parent, Path(path.name), Path(pattern.name)
    matches = sorted(glob.glob(str(pattern), root_dir=directory)) if "*" in template else []  # noqa: PTH207
    if len(matches) > 1:
        raise InputError(f"cohort.events.file matches both {matches[0]} and {matches[1]}. Narrow it.")
    return directory / (matches[0] if matches else path)

"""Inference of the `files` pattern, and of the path parts that give the subject and the label."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from synth.cohort.drafting.draft import FIELD_NAMES, MAX_CLASSES, Draft, infer_field, is_categorical
from synth.cohort.drafting.manifest import draft_manifest, find_manifest
from synth.cohort.prepare.subject_ids import find_repeated_subjects
from synth.errors import format_names

_DATE = re.compile(r"(19|20)\d\d[-_.]\d\d([-_.]\d\d)?|\d\d[-_.]\d\d[-_.](19|20)\d\d")
_FINE_TOKEN = r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|."
_COARSE_TOKEN = r"[^-_ .]+|."


@dataclass(eq=False)
class PathPart:
    """A directory level, or a token of the file name, that varies among the files."""

    name: str
    values: list[str]  # one per file
    is_directory: bool = False
    width: int | None = None  # set if no separator follows it

    def __str__(self) -> str:
        return f"{{{self.name}:{self.width}}}" if self.width else f"{{{self.name}}}"

    @property
    def is_unassigned(self) -> bool:
        return self.name not in FIELD_NAMES

    def format_values(self, max_count: int) -> str:
        return format_names(sorted(set(self.values)), max_count=max_count)

    def format_option(self) -> str:
        return f'"{{{self.name}}}" gives {self.format_values(4)}'


type Ids = list[str] | None  # one per file
type Token = str | PathPart  # a constant or a field of the pattern


def draft_pattern(draft: Draft, stems: list[str], suffix: str, tables: Mapping[str, Path]) -> None:
    """Infer `files` from the recordings' `stems`. One of `tables` may be a manifest."""
    paths = [stem.split("/") for stem in stems]
    depth, names = min(map(len, paths)), [path[-1] for path in paths]
    levels: list[Token] = ["**"] if any(len(path) > depth for path in paths) else []
    for level in range(1, depth):
        values = [path[level - depth - 1] for path in paths]
        levels.append(_make_token(f"folder{level}", values, is_directory=True))
    directories = _select_parts(levels)
    names_are_ids = len(set(names)) == len(names) and not find_repeated_subjects(names, ["a", "b"])
    words = _tokenise_names(names, [_COARSE_TOKEN])
    fine_tokens = _tokenise_names(names, [_FINE_TOKEN, _COARSE_TOKEN]) if names_are_ids else words
    candidates = [names, *(part.values for part in directories), *draft.column_values.values()]
    # If an id may itself contain the class, as GaPt07 does, the label is a question instead.
    if not (names_are_ids and any(is_categorical(part.values) for part in _select_parts(fine_tokens))):
        candidates += [part.values for part in _select_parts(words) if _are_ids(part.values)]
    manifest = find_manifest(tables, candidates)
    listed_ids = manifest.values if manifest else None
    for name, cells in draft.column_values.items():
        if cells is listed_ids and "subject" not in draft.keys:
            draft.set_key("subject", name, "the column that the manifest lists")
    has_label = (
        manifest
        or draft.keys.keys() & {"label", "events"}
        or any(is_categorical(part.values) for part in directories)
    )
    if listed_ids != names and any(part.values == listed_ids for part in _select_parts(words)):
        tokens = words
    elif listed_ids == names or (names_are_ids and has_label):
        tokens = [_make_token("name", names)]
    else:
        tokens = fine_tokens
    parts = directories + _select_parts(tokens)
    subjects = _assign_subject(draft, parts, tokens, listed_ids, names if names_are_ids else None)
    if manifest:
        draft_manifest(draft, manifest)
    if subjects:
        _assign_other_fields(draft, parts, subjects, is_listed=bool(manifest))
    if {"label", "target", "manifest", "events"}.isdisjoint([*draft.keys, *(part.name for part in parts)]):
        unassigned = [part for part in parts if part.is_unassigned]
        options = [part.format_option() for part in unassigned if is_categorical(part.values)]
        for name, cells in draft.list_unassigned_columns().items():
            if len(cells) <= MAX_CLASSES:
                options.append(f"{name} gives {format_names(cells, max_count=4)}")
        if draft.keys["reader"] in ("edf", "wfdb", "mne"):
            options.append("annotations, or the name of a trigger channel")
        options += [f"{name}, as `manifest` or as `events` with labelled intervals" for name in [*tables][:2]]
        hint = "; ".join(options) or "Name a column, or add a manifest"
        draft.add_question("label", f"what gives the classes? {hint}")
    comments = [f"{{{part.name}}}: {part.format_values(3)}" for part in parts]
    is_in_path = any(part.name == "subject" for part in parts) or "{" in draft.keys.get("subject", "")
    if subjects and is_in_path and len(set(subjects)) == len(subjects):
        comments.append("each file is taken for one person")
    file_pattern = "".join(map(str, tokens)) + suffix
    draft.set_key("files", "/".join([*map(str, levels), file_pattern]), "; ".join(comments))


def _select_parts(tokens: Iterable[Token]) -> list[PathPart]:
    return [token for token in tokens if isinstance(token, PathPart)]


def _are_ids(values: list[str]) -> bool:
    """A few numbers, such as those of trials, would match the ids of any table."""
    return not all(map(str.isdigit, values)) or len(set(values)) ** 2 >= len(values) > 3


def _make_token(name: str, values: list[str], *, is_directory: bool = False) -> Token:
    is_constant = len(set(values)) == 1
    return re.sub(r"[{}*$]", "?", values[0]) if is_constant else PathPart(name, values, is_directory)


def _tokenise_names(names: list[str], regexes: Sequence[str]) -> list[Token]:
    """Split `names` with the first of `regexes` that gives all of them the same, unambiguous tokens."""
    for regex in regexes:
        matches = [re.findall(regex, name) for name in names]
        if len(set(map(len, matches))) > 1:
            continue
        tokens = [_make_token("name", list(values)) for values in zip(*matches, strict=True)]
        parts = _select_parts(tokens)
        adjacent = [left for left, right in pairwise(parts) if (left, right) in pairwise(tokens)]
        if all(len(set(map(len, part.values))) == 1 for part in adjacent):
            for part in adjacent:
                part.width = len(part.values[0])
            for number, part in enumerate(parts if len(parts) > 1 else (), 1):
                part.name = f"part{number}"
            return tokens
    return [_make_token("name", names)]


def _assign_field(draft: Draft, field: str, candidates: Iterable[PathPart]) -> PathPart | None:
    """Name the first unassigned of `candidates` after `field`, unless a column already gives it."""
    part = None if field in draft.keys else next((part for part in candidates if part.is_unassigned), None)
    if part:
        part.name = field
    return part


def _assign_subject(draft: Draft, parts: list[PathPart], tokens: list[Token], listed: Ids, ids: Ids) -> Ids:
    """Assign the conventionally named parts and the subject, and return each file's subject if it is known.

    `listed` are the values that a manifest matches, and `ids` the file names if each can be a subject.
    """
    prefixes = {right: infer_field(left) for left, right in pairwise(tokens) if isinstance(left, str)}

    def find_named_parts(field: str) -> list[PathPart]:
        match = re.compile(rf"({FIELD_NAMES[field]})[-_ ]?\d+", re.IGNORECASE).fullmatch
        return [part for part in parts if prefixes.get(part) == field or all(map(match, part.values))]

    for field in ("session", "recording", "site"):
        _assign_field(draft, field, find_named_parts(field))
    listed_parts = [part for part in parts if part.values == listed]
    if subject := _assign_field(draft, "subject", listed_parts + find_named_parts("subject")):
        return subject.values
    for part in parts:  # numbered directories may be subjects with several files each
        is_numbered = len(set(part.values)) > 2 and all(value[-1].isdigit() for value in part.values)
        if part.is_directory and part.is_unassigned and is_numbered:
            ids = None
    if "subject" in draft.keys:
        return ids
    name_parts = [part for part in parts if not part.is_directory]
    unassigned = [part for part in name_parts if part.is_unassigned]
    is_repetition = any(part.name in ("recording", "session") for part in name_parts)
    if ids and len(name_parts) > 1:
        template = "".join(token if isinstance(token, str) else f"{{{token.name}}}" for token in tokens)
        draft.set_key("subject", template)
    elif len(unassigned) == 1 and (ids or is_repetition):
        unassigned[0].name = "subject"
        return unassigned[0].values
    elif not ids and parts:
        options = "; ".join(part.format_option() for part in parts)
        example = "-".join(f"{{{part.name}}}" for part in parts[:2])
        question = f'which part tells people apart? {options}. Parts can be joined, as in "{example}"'
        question += "".join(f"; or the column {name}" for name in [*draft.list_unassigned_columns()][:3])
        draft.add_question("subject", question, example)
    elif not parts and (columns := draft.list_unassigned_columns()):
        options = "; ".join(f"{name} gives {format_names(columns[name], max_count=4)}" for name in columns)
        draft.add_question("subject", f"which column tells people apart? {options}. Write null if none does")
    return ids


def _assign_other_fields(
    draft: Draft, parts: list[PathPart], subjects: list[str], *, is_listed: bool
) -> None:
    """A label is constant within each subject, whereas a session or a task varies."""
    subject_count = len(set(subjects))
    varying = [part for part in parts if len(set(zip(subjects, part.values, strict=True))) > subject_count]
    constant = [part for part in reversed(parts) if part not in varying]
    label_parts = [part for part in constant if part.is_directory and is_categorical(part.values)]
    has_label = draft.keys.keys() & {"manifest", "label", "events"} or _assign_field(
        draft, "label", label_parts
    )
    if not any(part.name == "session" for part in parts):
        _assign_field(draft, "session", [part for part in varying if all(map(_DATE.fullmatch, part.values))])
    subject = next((part for part in parts if part.name == "subject"), None)
    outer = [part for part in parts[: parts.index(subject) if subject else 0] if part.is_directory]
    if not is_listed and (repeating := [part for part in outer if part in varying and part.is_unassigned]):
        template = "-".join(f"{{{part.name}}}" for part in repeating) + "-{subject}"
        question = f"the same ids occur in {repeating[0].format_values(4)}. Are they different people?"
        draft.add_question(
            "subject", f'{question} If so, write "{template}"; if not, "{{subject}}"', template
        )
    elif has_label:
        _assign_field(draft, "task", [part for part in varying if not any(map(str.isdigit, part.values))])

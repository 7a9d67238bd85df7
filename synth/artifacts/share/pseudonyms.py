"""The spellings and aliases of subject ids, and the detection and replacement of ids."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import islice, product
from typing import Any

from synth.artifacts.format.keys import PackKey
from synth.cohort.types import Cohort, strip_leading_zeros, strip_store_prefix
from synth.recipes.transfer.external import EXTERNAL_PREFIX

_WORD_PATTERN = re.compile(r"[^\W_]+")
_MAX_CASINGS = 4096


def normalise_id(name: str) -> str:
    """Remove the store prefix, the letter case and the leading zeros of an id."""
    return strip_leading_zeros(strip_store_prefix(name.removeprefix(EXTERNAL_PREFIX)).casefold())


def list_spellings(name: str) -> set[str]:
    """List the ids that differ from `name` in letter case or leading zeros. Each has another pseudonym."""
    if name.isdecimal():
        return {name, *(strip_leading_zeros(name).zfill(width) for width in range(12))}
    casings = product(*(dict.fromkeys((letter, letter.swapcase())) for letter in name))
    return {name.lower(), name.upper(), name.title(), *map("".join, islice(casings, _MAX_CASINGS))}


def list_aliases(settings: Any) -> list[tuple[str, str]]:
    """List the pairs of every `same_subject` in the settings of a job, a cohort or one of its sources."""
    if not isinstance(settings, Mapping):
        return []
    aliases, sources = settings.get("same_subject"), settings.get("sources")
    pairs = [(str(old), str(new)) for old, new in aliases.items()] if isinstance(aliases, Mapping) else []
    sections = [settings.get("cohort"), *(sources if isinstance(sources, list) else ())]
    return pairs + [pair for section in sections for pair in list_aliases(section)]


def resolve_aliases(subject: str, aliases: Iterable[tuple[str, str]]) -> set[str]:
    """Return `subject` and every id that a chain of `aliases` links to it, in either direction."""
    names, pending = {subject}, set(aliases)
    while True:
        normalised = set(map(normalise_id, names))
        if not (linked := {pair for pair in pending if not normalised.isdisjoint(map(normalise_id, pair))}):
            return names
        names.update(*linked)
        pending -= linked


class Scrubber:
    """Replaces ids that occur in a text as whole words, regardless of letter case and separators."""

    def __init__(self, key: PackKey, names: Iterable[str]) -> None:
        self._key = key
        self._names = {_split_words(name): name for name in sorted(names) if is_distinctive(name)}
        self._word_counts = sorted({len(words) for words in self._names}, reverse=True)

    def __call__(self, text: str) -> str:
        matches, words = list(_WORD_PATTERN.finditer(text)), _split_words(text)
        parts, index, text_offset = [], 0, 0
        while index < len(words):
            phrases = (words[index : index + word_count] for word_count in self._word_counts)
            if phrase := next((phrase for phrase in phrases if phrase in self._names), ()):
                parts.append(text[text_offset : matches[index].start()])
                parts.append(self._key.make_pseudonym("s", self._names[phrase]))
                text_offset = matches[index + len(phrase) - 1].end()
            index += len(phrase) or 1
        return "".join(parts) + text[text_offset:]


def is_distinctive(name: str) -> bool:
    """Whether `name` is unlikely to occur in a text by chance, unlike ids such as 100 or MS."""
    characters = "".join(_split_words(name))
    if characters.isdigit():
        return len(characters) >= (3 if characters[0] == "0" else 5)
    return len(characters) >= (4 if characters.isalpha() else 2)


def contains_id(text: str, name: str) -> bool:
    return f" {' '.join(_split_words(name))} " in f" {' '.join(_split_words(text))} "


def _split_words(text: str) -> tuple[str, ...]:
    return tuple(word.casefold() for word in _WORD_PATTERN.findall(text))


def collect_ids(cohort: Cohort) -> set[str]:
    ids = {name for row in cohort.recordings for name in (row.id, row.subject, row.origin)}
    return (ids | {name for note in cohort.notes for name in (note.subject, note.origin)}) - {""}


def rename_ids(cohort: Cohort, *, subject: Callable[[str], str], recording: Callable[[str], str]) -> Cohort:
    """Apply `subject` to every subject id, and `recording` to every recording id and origin."""
    recordings = [
        replace(row, id=recording(row.id), subject=subject(row.subject), origin=recording(row.origin))
        for row in cohort.recordings
    ]
    notes = [replace(row, subject=subject(row.subject), origin=recording(row.origin)) for row in cohort.notes]
    return replace(cohort, recordings=tuple(recordings), notes=tuple(notes))

"""Lookup of column, channel and variable names, and `{field}` templates."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from synth.errors import InputError, suggest_name

FIELD_PATTERN = re.compile(r"\{([A-Za-z_]\w*)\}")


@lru_cache(maxsize=1 << 16)
def normalise_name(name: str) -> str:
    """Fold case and remove whitespace, underscores, a leading `#` and EDF's trailing dots."""
    return "".join(name.split()).replace("_", "").lstrip("#").rstrip(".").casefold()


def find_name(name: str, names: Sequence[str]) -> int | None:
    """Return the index of `name` in `names`. An exact match takes precedence over a normalised one."""
    if names.count(name) == 1:
        return names.index(name)
    matches = [index for index, other in enumerate(names) if normalise_name(other) == normalise_name(name)]
    if len(matches) > 1:
        raise InputError(f"has {len(matches)} columns called {name}. Give unique names in cohort.columns.")
    return matches[0] if matches else None


def require_name(name: str, names: Sequence[str], noun: str = "column") -> int:
    """Return the index of `name` in `names`, or raise an InputError that suggests the closest name."""
    if (index := find_name(name, names)) is None:
        raise InputError(f"has no {noun} {name}. {suggest_name(name, filter(None, names))}")
    return index


def make_numbered_names(count: int) -> list[str]:
    return [str(number) for number in range(1, count + 1)]


def fill_template(template: str, fields: Mapping[str, str]) -> str:
    """Substitute the placeholders that `fields` defines, and keep the others."""
    return FIELD_PATTERN.sub(lambda match: fields.get(match[1], match[0]), template)


def match_names(template: str, names: Sequence[str], noun: str) -> list[tuple[str, dict[str, str]]]:
    """Return the `names` that match a template such as "trials.{task}", with their field values."""
    pattern = re.sub(r"\\\{([A-Za-z_]\w*)\\\}", r"(?P<\1>[^.]+?)", re.escape(template))
    matches = [(name, match.groupdict()) for name in names if (match := re.fullmatch(pattern, name))]
    if not matches:
        raise InputError(f"has no {noun} like {template}. {suggest_name(template, names)}")
    return matches

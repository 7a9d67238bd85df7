"""The draft of a cohort's settings, and the naming conventions from which it is inferred."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from synth.cohort.readers.names import normalise_name

UNANSWERED = "???"  # Hydra's marker for a mandatory value
# The conventional names of a column, or prefixes in a path, for each field.
FIELD_NAMES = {
    "subject": r"(sub(j|ject)?|patient|participant|person|user|pid)(id|no|nr)?",
    "label": r"label|class|diagnosis|condition|group|activity|gesture|target",
    "session": r"ses(sion)?|visit|day",
    "recording": r"trial|run|rep(etition)?|exp|take|recording",
    "task": r"task",
    "site": r"site|cent(re|er)|clinic|hospital",
}
MAX_CLASSES = 30
_LEADING_KEYS = ("name", "root", "files", "subject", "label", "manifest")
_PLAIN_SCALAR = re.compile(r"(?!(?i:on|off|yes|no|true|false|null)$)[A-Za-z_][\w./-]*")


@dataclass
class Draft:
    """Cohort keys. A question has the value `UNANSWERED`, and may have a default for the preview."""

    keys: dict[str, Any] = field(default_factory=dict)
    comments: dict[str, str] = field(default_factory=dict)
    defaults: dict[str, Any] = field(default_factory=dict)
    column_values: dict[str, list[str]] = field(default_factory=dict)  # of columns that can be ids or labels
    has_one_rate: bool = False  # the clocks of the sampled files agree

    @property
    def questions(self) -> list[str]:
        return list(self.defaults)

    def list_unassigned_columns(self) -> dict[str, list[str]]:
        used = [*self.keys.values(), *(self.defaults.get("where") or ())]
        return {name: cells for name, cells in self.column_values.items() if name not in used}

    def set_key(self, key: str, value: Any, comment: str = "") -> None:
        self.keys[key], self.comments[key] = value, comment

    def add_question(self, key: str, question: str, default: Any = None) -> None:
        self.set_key(key, UNANSWERED, f"QUESTION: {question}")
        self.defaults[key] = default

    def format_lines(self) -> Iterator[str]:
        """Yield each key as a line of YAML, with its comment."""
        for key in filter(self.keys.__contains__, dict.fromkeys([*_LEADING_KEYS, *self.keys])):
            line = f"{key}: {UNANSWERED if self.keys[key] == UNANSWERED else format_value(self.keys[key])}"
            yield f"{line}  # {to_printable(self.comments[key])}" if self.comments[key] else line


def infer_field(name: str) -> str | None:
    """Return the field that a column or variable called `name` conventionally contains."""
    return next((key for key in FIELD_NAMES if re.fullmatch(FIELD_NAMES[key], normalise_name(name))), None)


def is_subject_name(name: str) -> bool:
    """Whether a column called `name` can identify subjects. "id" alone can also number the rows."""
    return infer_field(name) == "subject" or bool(
        re.fullmatch(r"(record|study|case)?id", normalise_name(name))
    )


def is_categorical(values: Sequence[str]) -> bool:
    """Whether `values` has few enough distinct entries to be class labels."""
    return 2 <= len(set(values) - {""}) <= min(MAX_CLASSES, max(len(values) // 2, 2))


def format_value(value: Any) -> str:
    """Format `value` as flow-style YAML, escaping `${` so that Hydra does not interpolate it."""
    if isinstance(value, dict):
        return (
            "{" + ", ".join(f"{format_value(key)}: {format_value(item)}" for key, item in value.items()) + "}"
        )
    if isinstance(value, list):
        return f"[{', '.join(map(format_value, value))}]"
    if not isinstance(value, str):
        return f"{value:.10g}"
    escaped = re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    return value if _PLAIN_SCALAR.fullmatch(value) else json.dumps(escaped, ensure_ascii=False)


def to_printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)

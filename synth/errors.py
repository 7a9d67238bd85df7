"""The errors that the command line prints without a traceback, and helpers that format their messages."""

import re
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from typing import Any


class InputError(ValueError):
    """Invalid input or settings. The message names the file or key, the cause and the remedy.

    Examples
    --------
    >>> import synth
    >>> synth.decompose([1, 2, 3], method="mmd")
    Traceback (most recent call last):
    synth.errors.InputError: decompose=mmd is unknown. Did you mean memd?
    """

    def __init__(self, message: str) -> None:
        super().__init__(redact_urls(message))


class CorruptArtifactError(InputError):
    """A stored artifact is incomplete or was altered."""


def redact_urls(text: str) -> str:
    """Hide the user information and the query of each URL in `text`, which may hold a password or token."""
    text = re.sub(r"://[^/?\s]*@", "://", text)
    return re.sub(r"""(://[^?\n]{,2048})\?[^\s"]*[^\s'".,:)\]]""", r"\1?…", text)


def suggest_name(name: str, allowed: Iterable[str]) -> str:
    """Return a sentence that suggests the closest match to `name` in `allowed`, or else lists `allowed`."""
    names = sorted(allowed)
    if matches := get_close_matches(name, names, n=1):
        return f"Did you mean {matches[0]}?"
    return f"Choose from: {format_names(names, max_count=100)}."


def format_names(names: Iterable[str], *, max_count: int = 60) -> str:
    names = list(names)
    text = ", ".join(names[:max_count]) or "none"
    return f"{text} and {len(names) - max_count} more" if len(names) > max_count else text


def format_range(values: Iterable[float], digits: int = 7) -> str:
    """Format the range of `values` as "6 to 14", or as "100" if both ends are equal."""
    values = list(values)
    low, high = f"{min(values):.{digits}g}", f"{max(values):.{digits}g}"
    return low if low == high else f"{low} to {high}"


def check_type(name: str, value: object, expected: type, source: str) -> None:
    if not isinstance(value, expected):
        raise InputError(
            f"{name} is a {type(value).__name__}, not a {expected.__name__}. Get one from {source}."
        )


def import_optional(module: str, *, extra: str, purpose: str) -> Any:
    """Import a `module` that only `extra` installs. The caller prefixes the error message with a path."""
    try:
        return import_module(module)
    except ImportError:
        package, command = module.partition(".")[0], f"pip install 'imfsynth[{extra}]'"
        raise InputError(f"is {purpose}, which needs {package}. Install it with: {command}") from None


def translate_read_errors[T](path: Path, read: Callable[[], T]) -> T:
    """Call `read`, and convert any exception to an `InputError` that the caller prefixes with `path`."""
    try:
        return read()
    except InputError:
        raise
    except OSError as error:
        sidecar = f" ({Path(error.filename).name})" if error.filename and Path(error.filename) != path else ""
        raise InputError(
            f"cannot be read{sidecar}: {error.strerror or error}. Check that it exists and is readable."
        ) from None
    except Exception as error:  # format libraries raise arbitrary exceptions on a corrupt file
        raise InputError(
            f"cannot be read ({type(error).__name__}: {' '.join(str(error).split())[:200]}). "
            "Check that it is complete, and that cohort.reader matches its format."
        ) from error


def prefix_read_errors[T](path: Path, read: Callable[[], T]) -> T:
    try:
        return translate_read_errors(path, read)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None

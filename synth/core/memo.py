"""Reuse of per-recording results among the runs of a study, which read the same recordings many times.

Results are keyed by the content of the arguments, so reuse changes no value and carries nothing from one
recording to another. Outside `enable_memo`, nothing is hashed or kept.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from typing import Any

import numpy as np

from synth.core.arrays import Array
from synth.core.hashing import compute_digest

MAX_BYTES = 2**27
_OBJECT_BYTES = 128  # an allowance for each Python object of an entry


class _Memo:
    """A thread-safe cache that evicts its least recently used entries above `MAX_BYTES`."""

    def __init__(self) -> None:
        self.is_enabled, self.byte_count, self.lock = False, 0, threading.Lock()
        self.entries: OrderedDict[Hashable, Any] = OrderedDict()

    def get_value(self, key: Hashable) -> Any:
        """Raise KeyError if `key` is missing."""
        with self.lock:
            self.entries.move_to_end(key)
            return self.entries[key]

    def add_value(self, key: Hashable, value: Any) -> None:
        with self.lock:
            if key not in self.entries:
                self.entries[key] = value
                self.byte_count += _count_bytes(value)
            while self.byte_count > MAX_BYTES:
                self.byte_count -= _count_bytes(self.entries.popitem(last=False)[1])


_memo = _Memo()


def _count_bytes(value: Any) -> int:
    parts = tuple(value.values()) if isinstance(value, dict) else value
    size = sum(map(_count_bytes, parts)) if isinstance(parts, tuple | list) else getattr(value, "nbytes", 0)
    return size + _OBJECT_BYTES


@contextmanager
def enable_memo() -> Iterator[None]:
    """Reuse results inside the block, on all threads. They remain for later blocks until `clear_memo`."""
    was_enabled, _memo.is_enabled = _memo.is_enabled, True
    try:
        yield
    finally:
        _memo.is_enabled = was_enabled


def clear_memo() -> None:
    with _memo.lock:
        _memo.entries.clear()
        _memo.byte_count = 0


def get_or_compute[T](key: Hashable, compute: Callable[[], T]) -> T:
    """Return the result of `compute`, which `key` must determine and no caller may modify."""
    if not _memo.is_enabled:
        return compute()
    with suppress(KeyError):
        return _memo.get_value(key)
    _memo.add_value(key, value := compute())
    return value


def _make_key(*arguments: Any) -> tuple[Hashable, ...]:
    return tuple(compute_digest(value) if isinstance(value, np.ndarray) else value for value in arguments)


def memoise[F: Callable[..., Any]](function: F) -> F:
    """Decorate a pure function of positional arrays and hashable values, as by `get_or_compute`."""

    @wraps(function)
    def call_function(*arguments: Any) -> Any:
        key = _make_key(function, *arguments) if _memo.is_enabled else None
        return get_or_compute(key, lambda: function(*arguments))

    return call_function  # type: ignore[return-value]


def map_memoised[T](function: Callable[[list[int]], list[T]], items: Collection[Any], *key: Any) -> list[T]:
    """Return a result for each of `items`. `function` gets the indices of those that are not known.

    An item is an array or a tuple of arguments. Together with `key`, it must determine its result.
    """
    if not _memo.is_enabled:
        return function(list(range(len(items))))
    shared_key, results, missing = _make_key(*key), list[Any](), dict[int, Hashable]()
    for index, item in enumerate(items):
        item_key = shared_key, _make_key(*item if isinstance(item, tuple) else [item])
        try:
            results.append(_memo.get_value(item_key))
        except KeyError:
            results.append(None)
            missing[index] = item_key
    for index, result in zip(missing, function(list(missing)) if missing else (), strict=True):
        results[index] = result
        _memo.add_value(missing[index], result)
    return results


def memoise_rows[F: Callable[..., tuple[Array, ...]]](function: F) -> F:
    """As `memoise`, for each row of the first argument, which gives the same row of each returned array."""

    @wraps(function)
    def call_function(stack: Array, *arguments: Any) -> tuple[Array, ...]:
        def compute_rows(indices: list[int]) -> list[tuple[Array, ...]]:
            rows = zip(*function(stack[indices], *arguments), strict=True)
            return [tuple(map(np.array, row)) for row in rows]  # copies, since a view keeps the whole stack

        if not _memo.is_enabled:
            return function(stack, *arguments)
        rows = map_memoised(compute_rows, stack, function, *arguments)
        return tuple(map(np.array, zip(*rows, strict=True)))

    return call_function  # type: ignore[return-value]

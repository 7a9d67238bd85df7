"""Content hashes, ids, and random generators derived from a seed."""

import hashlib
import json
import time
from collections.abc import Hashable
from functools import lru_cache
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from synth.errors import InputError

DIGEST_LENGTH = 32  # hexadecimal digits
TIMESTAMP_RESOLUTION = 3  # seconds; FAT timestamps have a resolution of 2


def compute_digest(*parts: Any) -> str:
    """Hash arrays and JSON values with SHA-256, independently of the order of a mapping's keys."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            hasher.update(f"{part.dtype.str}{part.shape}".encode())
            hasher.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            hasher.update(json.dumps(part, sort_keys=True).encode() + b"\0")
    return hasher.hexdigest()[:DIGEST_LENGTH]


def get_file_state(path: Path) -> Hashable:
    """Return a key that changes with the file: its metadata, or its digest if the timestamp is too recent."""
    status = path.stat()
    if time.time() - max(status.st_ctime, status.st_mtime) < TIMESTAMP_RESOLUTION:
        return _hash_file.__wrapped__(path, None)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def compute_file_digest(path: Path) -> str:
    """Hash the content of `path`. The result is memoised while the file is unchanged."""
    state = get_file_state(path)
    return state if isinstance(state, str) else _hash_file(path, state)


@lru_cache(maxsize=2**17)
def _hash_file(path: Path, _state: Hashable) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]


def make_id(prefix: str, *parts: Any) -> str:
    """Return an id such as "imf-3f9a…". The `prefix` prevents YAML from parsing it as a number."""
    return f"{prefix}-{compute_digest(*parts)[:20]}"


def validate_seed(seed: Any) -> int:
    if not isinstance(seed, Integral):
        raise InputError(f"seed={seed!r} is not allowed. Give a whole number.")
    return int(seed)


def make_rng(seed: int, *key: str | int) -> np.random.Generator:
    """Return a generator that is determined by `seed` and `key`, independently of any other stream."""
    return np.random.Generator(np.random.SFC64(int(compute_digest(int(seed), *key), 16)))

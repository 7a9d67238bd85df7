"""The secret key of a project's pseudonyms, and the record of the pseudonyms that it issued."""

import hmac
import re
import secrets
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from synth.artifacts.storage import cache
from synth.artifacts.storage.atomic import get_staging_path, lock_staging_path, translate_write_errors
from synth.cohort.types import strip_store_prefix
from synth.errors import InputError

_MIN_KEY_BYTES = 16


@dataclass(frozen=True)
class PackKey:
    path: Path
    secret: bytes = field(repr=False)

    def make_pseudonym(self, prefix: str, name: str) -> str:
        """Compute an HMAC of `name`. `prefix` is "s" for a subject, "r" for a recording and "x" otherwise."""
        return (
            name and f"{prefix}-{hmac.digest(self.secret, f'{prefix}:{name}'.encode(), 'sha256')[:8].hex()}"
        )

    @property
    def _line_prefix(self) -> str:
        """Identifies this key in the record, which outlives a key file that is replaced."""
        return f"{self.make_pseudonym('x', 'key')}:"

    def read_issued(self) -> set[str]:
        """Read the subject pseudonyms that packs and exports with this key have contained."""
        record, prefix = Path(f"{self.path}.issued"), self._line_prefix
        lines = record.read_text("ascii", "replace").split() if record.exists() else []
        return {line.removeprefix(prefix) for line in lines if line.startswith(prefix)}

    def record_issued(self, subjects: Iterable[str]) -> None:
        """Append the pseudonyms of `subjects`, unless the key's directory is read-only."""
        issued = {self.make_pseudonym("s", name) for name in subjects if not is_pseudonym(name)}
        with suppress(OSError), Path(f"{self.path}.issued").open("a") as file:
            file.write(
                "".join(f"{self._line_prefix}{name}\n" for name in sorted(issued - self.read_issued()))
            )


def is_pseudonym(name: str, prefix: str = "s") -> bool:
    return bool(re.fullmatch(f"{prefix}-[0-9a-f]{{16}}", strip_store_prefix(name)))


def get_default_key_file() -> Path:
    return cache.get_cache_root() / "pack.key"


def load_key(path: Path | None) -> PackKey:
    """Read the key at `path`, by default in the cache."""
    if not (path := path or get_default_key_file()).exists():
        raise InputError(f"{path} does not exist. Give the key file that `pack` used.")
    if len(secret := path.read_bytes().strip()) < _MIN_KEY_BYTES:
        raise InputError(f"The key in {path} is under {_MIN_KEY_BYTES} bytes. Give a new path to create one.")
    return PackKey(path, secret)


def find_default_key() -> PackKey | None:
    return load_key(None) if get_default_key_file().exists() else None


def load_or_create_key(path: Path | None) -> PackKey:
    """Like `load_key`, but create a missing file with a random key."""
    if path is None:
        cache.prepare_cache()
        path = get_default_key_file()
    if not path.exists():
        with translate_write_errors(path), lock_staging_path(get_staging_path(path)) as staging_path:
            if not path.exists():
                staging_path.touch(0o600)
                staging_path.write_text(secrets.token_hex(32) + "\n")
                staging_path.rename(path)
                print(  # also in Python, where notices are disabled
                    f"Making a new key in {path}, so these pseudonyms will match no earlier pack or export. "
                    "Git and DVC do not share the key. To use another clone's, have its key file sent "
                    "privately, copy it over this one, and run this again.",
                    file=sys.stderr,
                )
    return load_key(path)

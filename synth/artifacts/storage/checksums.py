"""The checksum manifest of a directory, and reads that are verified against it.

The manifest lists each file as consecutive blocks, with a size and a digest per block. In a zarr shard each
chunk is a block, so one recording is verified without reading any other.
"""

import hashlib
import json
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, count, pairwise, takewhile
from pathlib import Path, PureWindowsPath
from typing import Any

from synth.artifacts.storage.containers import MANIFEST_FILE, Location, open_container
from synth.artifacts.storage.gitignore import GITIGNORE_FILE
from synth.errors import CorruptArtifactError, InputError

type Block = tuple[int, str]  # the size in bytes, and the digest
type FileBlocks = Mapping[str, list[Block]]
BLOCK_BYTES = 1 << 23


def hash_block(data: bytes | memoryview) -> Block:
    return len(data), hashlib.sha256(data).hexdigest()[:16]


def hash_file(path: Path, offsets: Sequence[int]) -> list[Block]:
    """Hash a file in blocks that start at `offsets`."""
    byte_ranges = pairwise([*offsets, path.stat().st_size])
    with path.open("rb") as file:
        return [hash_block(file.read(stop - start)) for start, stop in byte_ranges]


def write_checksums(
    location: Location, *, subjects: Iterable[str] | None = None, known_blocks: FileBlocks | None = None
) -> None:
    """Write the manifest of a complete directory that holds the data of `subjects`.

    Files in `known_blocks` are not hashed again.
    """
    container, files = open_container(location), dict(known_blocks or {})
    for name in set(container.list_files() or ()) - files.keys():
        blocks = (container.fetch_bytes(name, start, start + BLOCK_BYTES) for start in count(0, BLOCK_BYTES))
        files[name] = list(map(hash_block, takewhile(len, blocks)))
    contents = {"files": files, "subjects": None if subjects is None else sorted(set(subjects))}
    container.append_bytes(MANIFEST_FILE, _encode_manifest(contents))


def write_directory(
    location: Location, files: Mapping[str, bytes], *, subjects: Iterable[str] | None
) -> None:
    """Write `files` and their manifest to an empty directory or a MemoryContainer."""
    container = open_container(location)
    for name, data in files.items():
        container.append_bytes(name, data)
    write_checksums(container, subjects=subjects)


def _encode_manifest(contents: Mapping[str, Any]) -> bytes:
    body = json.dumps(contents, sort_keys=True, separators=(",", ":")).encode()
    return b'{"digest":"%s","contents":%s}\n' % (hashlib.sha256(body).hexdigest().encode(), body)


def _is_safe_path(name: str) -> bool:
    path = PureWindowsPath(name)  # parses both separators, and drives
    return bool(path.parts) and not path.anchor and ".." not in path.parts and "\0" not in name


class ChecksummedDirectory:
    """A local, zipped or remote directory with a manifest. Every byte that it returns has been verified."""

    def __init__(self, location: Location) -> None:
        self.container = open_container(location)
        try:
            self.manifest = self.container.fetch_bytes(MANIFEST_FILE).replace(b"\r\n", b"\n")
        except FileNotFoundError:
            raise CorruptArtifactError(
                f"{self.container.location} has no {MANIFEST_FILE}, so it is incomplete or not from "
                "imfsynth. Check the path, or fetch or build it again."
            ) from None
        try:
            contents = json.loads(self.manifest)["contents"]
            self.files: dict[str, list[Block]] = contents["files"]
            self.subjects: list[str] | None = contents["subjects"]
            self._offsets = {
                name: list(accumulate((int(size) for size, _ in blocks), initial=0))
                for name, blocks in self.files.items()
            }
        except ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError:
            raise self.make_damage_error(MANIFEST_FILE, "was truncated or altered") from None
        if _encode_manifest(contents) != self.manifest:
            raise self.make_damage_error(MANIFEST_FILE, "was altered")
        if unsafe_names := [name for name in self.files if not _is_safe_path(name)]:
            raise self.make_damage_error(MANIFEST_FILE, f"lists {unsafe_names[0]!r}, outside the directory")

    def make_damage_error(self, name: str, cause: str) -> CorruptArtifactError:
        return CorruptArtifactError(f"{self.container} is damaged: {name} {cause}. Fetch or build it again.")

    def get_file_size(self, name: str) -> int:
        if name not in self.files:
            raise self.make_damage_error(name, f"is not listed in {MANIFEST_FILE}")
        return self._offsets[name][-1]

    def read_file(self, name: str, start: int = 0, stop: int | None = None) -> bytes:
        """Return the byte range from `start` to `stop`, after verifying every block that it overlaps."""
        size = self.get_file_size(name)
        stop = size if stop is None else stop
        if not 0 <= start <= stop <= size:
            raise self.make_damage_error(name, f"has {size} bytes, but bytes {start} to {stop} are indexed")
        offsets = self._offsets[name]
        first_block, stop_block = bisect_right(offsets, start) - 1, bisect_left(offsets, stop)
        read_start, read_stop = offsets[first_block], offsets[stop_block]
        try:
            data = self.container.read_range(name, read_start, read_stop, size=size)
        except FileNotFoundError:
            raise self.make_damage_error(name, "is missing") from None
        indices = range(first_block, stop_block)
        if cause := self._find_mismatch(name, data, indices):
            data = self._restore_line_endings(name)[read_start:read_stop]
            if not data or self._find_mismatch(name, data, indices):
                raise self.make_damage_error(name, cause)
        return data[start - read_start : stop - read_start]

    def _find_mismatch(self, name: str, data: bytes, indices: range) -> str | None:
        """Describe how `data` differs from the blocks at `indices`, or return None if it matches them."""
        offsets, start = self._offsets[name], self._offsets[name][indices.start]
        if len(data) != offsets[indices.stop] - start:
            return "was truncated or altered"
        for index in indices:
            block = memoryview(data)[offsets[index] - start : offsets[index + 1] - start]
            if hash_block(block) != tuple(self.files[name][index]):
                return "was altered"
        return None

    def _restore_line_endings(self, name: str) -> bytes:
        """Undo git's `autocrlf` conversion in either direction, or return b"" if the size rules it out."""
        if "." not in name:  # a zarr shard, which git treats as binary
            return b""
        size = self.get_file_size(name)
        with_lf = self.container.fetch_bytes(name, 0, 2 * size + 1).replace(b"\r\n", b"\n")
        return next((data for data in (with_lf, with_lf.replace(b"\n", b"\r\n")) if len(data) == size), b"")

    def iter_blocks(self, name: str) -> Iterator[bytes]:
        """Yield a whole file in reads of about BLOCK_BYTES that end at block boundaries."""
        offsets, size = self._offsets[name], self.get_file_size(name)
        boundaries = {offsets[bisect_left(offsets, start)] for start in range(0, size, BLOCK_BYTES)}
        byte_ranges = list(pairwise(sorted({*boundaries, size}))) or [(0, 0)]
        return (self.read_file(name, start, stop) for start, stop in byte_ranges)

    def verify_files(self, names: Iterable[str] | None = None) -> None:
        for name in self.files if names is None else names:
            deque(self.iter_blocks(name), maxlen=0)

    def copy_to(self, directory: Path) -> None:
        for name in self.files:
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            with (directory / name).open("wb") as file:
                file.writelines(self.iter_blocks(name))
        (directory / MANIFEST_FILE).write_bytes(self.manifest)

    def list_unexpected_files(self) -> list[str]:
        """List the files that are neither in the manifest nor metadata of git or a file browser."""
        unlisted_names = set(self.container.list_files() or ()) - {*self.files, MANIFEST_FILE, GITIGNORE_FILE}
        return sorted(name for name in unlisted_names if not is_os_metadata(name))


def is_os_metadata(name: str) -> bool:
    base_name = name.rpartition("/")[2]
    return base_name in (".DS_Store", "Thumbs.db") or base_name.startswith("._")


def is_artifact_zip(path: Path) -> bool:
    """Whether `path` is a zip file that holds a checksummed directory and no other file."""
    try:
        return not ChecksummedDirectory(path).list_unexpected_files()
    except InputError:
        return False

"""An artifact in a checksummed zarr directory. Its attributes are read without importing zarr."""

import json
import re
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from synth.artifacts import format
from synth.artifacts.format.artifact import (
    AXIS_COORDINATES,
    BLOCK_BYTES,
    FORMAT_VERSION,
    METADATA_FILE,
    Artifact,
    count_rows,
)
from synth.artifacts.format.attributes import decode_attributes
from synth.artifacts.format.sketches import read_sketches
from synth.artifacts.storage import cache
from synth.artifacts.storage.checksums import ChecksummedDirectory
from synth.artifacts.storage.containers import Location, open_container
from synth.artifacts.storage.git import resolve_revision
from synth.core.arrays import Array
from synth.errors import InputError

_ATTRIBUTE_TYPES: dict[str, type] = {
    **dict.fromkeys(("id", "content_hash", "credit", "licence"), str),
    **dict.fromkeys(("parents", "source_subjects", "source_fingerprints", "other_fingerprints"), list),
    **dict.fromkeys(("settings", "marks", "traits"), dict),
    **dict.fromkeys(("joint", "simulated"), bool),
}
_DATA_TYPES = ("float32", "float64", "int64", "bool", "string")
_SHARDED_CODECS = ["sharding_indexed", "bytes", "zstd", "bytes", "crc32c"]
_CODEC_CHAINS = (["bytes", "zstd"], ["vlen-utf8", "zstd"], _SHARDED_CODECS)
_MAX_CACHED_BLOCKS, _MIN_BLOCK_ROWS = 128, 8
_BLOCK_CACHE_LOCK = threading.Lock()


def open_directory(location: Location, kind: str = "dataset") -> ChecksummedDirectory:
    """Open a result. If `location` is a revision, that is its result of `kind`."""
    container = open_container(resolve_revision(location, kind))
    try:  # a later format may store its checksums differently, so its version is read first
        version = int(json.loads(container.fetch_bytes(METADATA_FILE))["attributes"]["format_version"])
    except InputError:
        raise
    except FileNotFoundError, ValueError, LookupError, TypeError:
        version = FORMAT_VERSION  # the checksums identify a missing or corrupt file
    if version > FORMAT_VERSION:
        raise InputError(
            f"{container.location}: {METADATA_FILE} has format_version {version}, which is newer than this "
            f"imfsynth reads ({FORMAT_VERSION}). Upgrade imfsynth."
        )
    return ChecksummedDirectory(container)


class StoredArtifact(Artifact):
    """The metadata is verified on opening, the schema on the first read, and each chunk when it is read."""

    def __init__(self, directory: ChecksummedDirectory, *, always_validate: bool = False) -> None:
        self.directory, location = directory, directory.container.location
        self._always_validate = always_validate
        self._blocks: dict[str, dict[int, Array]] = defaultdict(dict)  # by array name and offset
        if METADATA_FILE not in directory.files:
            raise InputError(f"{location} is not a store, dataset or signature pack. Give one of these.")
        with self._translate_errors(METADATA_FILE, "has invalid metadata"):
            group = json.loads(directory.read_file(METADATA_FILE))
            attributes, arrays = (
                decode_attributes(group["attributes"]),
                group["consolidated_metadata"]["metadata"],
            )
            arrays = {name: array for name, array in arrays.items() if name not in AXIS_COORDINATES}
            _check_metadata(attributes, arrays)
            dimensions = {name: tuple(array["dimension_names"]) for name, array in arrays.items()}
            shapes = {name: tuple(array["shape"]) for name, array in arrays.items()}
            super().__init__(location, attributes, dimensions, shapes)
        directory.verify_files(f"{name}/{METADATA_FILE}" for name in arrays)

    @cached_property
    def _arrays(self) -> dict[str, Any]:
        with self._translate_errors(METADATA_FILE, "has invalid metadata"):
            return format.zarr_io.open_arrays(self.directory, self.shapes)

    @cached_property
    def variables(self) -> dict[str, Array]:  # type: ignore[override]
        names = (name for name in self.shapes if name not in self.streamed_names)
        variables = {name: self._read_array(name, ...) for name in names}
        axis_files = (name for name in self.directory.files if name.partition("/")[0] in AXIS_COORDINATES)
        if "://" not in str(self.location):  # only plain xarray reads them, so they are not downloaded
            self.directory.verify_files(axis_files)
        # An entry of the project's cache was validated when it was written.
        if self._always_validate or not cache.has_identical_entry(f"{self.kind}s", self.id, self.directory):
            with self._translate_errors(METADATA_FILE, f"violates the schema of a {self.kind}"):
                format.validation.validate_arrays(self, self._arrays | variables)
        return variables

    @cached_property
    def sketches(self) -> dict[str, Array]:  # type: ignore[override]
        return read_sketches(self.directory, self.attributes["source_fingerprints"])

    def read_rows(self, name: str, start: int, stop: int) -> Array:
        # A zarr call costs more than decoding a small row, so single rows are read ahead in blocks.
        block_rows = count_rows(self.shapes[name], BLOCK_BYTES)
        offset, fits_cache = start - start % block_rows, len(self) <= block_rows * _MAX_CACHED_BLOCKS
        if stop - start > 1 or block_rows < _MIN_BLOCK_ROWS:
            return self._read_array(name, slice(start, stop))
        with _BLOCK_CACHE_LOCK:
            # In random order, a block of a large array would be evicted before its other rows are read.
            if offset not in (blocks := self._blocks[name]) and (fits_cache or start == offset):
                if len(blocks) == _MAX_CACHED_BLOCKS:
                    del blocks[next(iter(blocks))]  # the oldest
                blocks[offset] = self._read_array(name, slice(offset, offset + block_rows))
            if (block := blocks.get(offset)) is not None:
                return block[start - offset : stop - offset]
        return self._read_array(name, slice(start, stop))

    def open_streamed_arrays(self) -> dict[str, Any]:
        return format.zarr_io.open_lazy_variables(
            self.directory, exclude=[*self.variables, *AXIS_COORDINATES]
        )

    def verify_files(self) -> None:
        self.directory.verify_files()

    def _read_array(self, name: str, selection: Any) -> Array:
        with self._translate_errors(name, "cannot be decoded"):
            values = self._arrays[name][selection]
        # zarr returns StringDType, which scikit-learn rejects.
        return values.astype(object) if values.dtype.kind == "T" else values

    @contextmanager
    def _translate_errors(self, name: str, cause: str) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (RuntimeError, ValueError, TypeError, LookupError, AttributeError) as error:
            raise self.directory.make_damage_error(name, f"{cause} ({error})") from None


def _check_metadata(attributes: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
    """Raise ValueError for an invalid attribute, or for an array encoding that imfsynth does not write."""
    for name, expected_type in _ATTRIBUTE_TYPES.items():
        if not isinstance(attributes[name], expected_type):
            raise ValueError(f"{name} is not a {expected_type.__name__}")
    if not re.fullmatch(r"[\w-]+", attributes["id"]):  # the id becomes a file name
        raise ValueError(f"id={attributes['id']!r}")
    source_filter = attributes.get("source_filter")
    if source_filter and (
        source_filter.keys() != {"salt", "bits"} or not bytes.fromhex(source_filter["bits"])
    ):
        raise ValueError("source_filter is malformed")
    for name, array in arrays.items():
        if (codecs := [*_iter_codecs(array)]) not in _CODEC_CHAINS or array["data_type"] not in _DATA_TYPES:
            raise ValueError(f"{name} has the data type {array['data_type']} and the codecs {codecs}")
        # xarray applies attributes such as scale_factor, and would return other values than zarr.
        if array["attributes"] or array.get("storage_transformers"):
            raise ValueError(f"{name} has attributes or storage transformers")


def _iter_codecs(configuration: Mapping[str, Any]) -> Iterator[str]:
    for codec in (*configuration.get("codecs", ()), *configuration.get("index_codecs", ())):
        yield codec["name"]
        yield from _iter_codecs(codec.get("configuration", {}))

"""The zarr calls: creating arrays in a directory, and reading them through the checksums."""

import asyncio
import json
import threading
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.buffer import default_buffer_prototype
from zarr.codecs import ZstdCodec
from zarr.storage import MemoryStore

from synth.artifacts.format.artifact import METADATA_FILE, count_rows
from synth.artifacts.format.attributes import encode_attributes
from synth.artifacts.storage.checksums import ChecksummedDirectory
from synth.core import lazy

# DVC is slow on many files, so an array has at most SHARD_COUNT shards unless they exceed MAX_SHARD_BYTES.
SHARD_COUNT = 12
MIN_SHARD_BYTES, MAX_SHARD_BYTES = 1 << 20, 1 << 24

_CONFIG_LOCK = threading.Lock()


@contextmanager
def _use_fused_pipeline() -> Iterator[None]:
    """Give the arrays constructed in this block zarr's synchronous codec pipeline, the faster one."""
    pipeline = "zarr.core.codec_pipeline.FusedCodecPipeline"
    with _CONFIG_LOCK, zarr.config.set({"codec_pipeline.path": pipeline}):
        yield


def create_array(
    path: Path,
    sizes: Mapping[str, int],
    dtype: Any,
    *,
    chunk_bytes: int | None = None,
    attributes: dict[str, Any] | None = None,
) -> Any:
    """Create an array of one chunk or, with `chunk_bytes`, a float32 array that is sharded by rows."""
    shape, shards = tuple(sizes.values()), None
    chunks = tuple(max(size, 1) for size in shape)
    if chunk_bytes is not None:
        chunk_rows = count_rows(shape, chunk_bytes)
        shard_rows = max(ceil(shape[0] / SHARD_COUNT), count_rows(shape, MIN_SHARD_BYTES))
        shard_rows = chunk_rows * ceil(min(shard_rows, count_rows(shape, MAX_SHARD_BYTES)) / chunk_rows)
        chunks, shards = (chunk_rows, *chunks[1:]), (shard_rows, *chunks[1:])
    with _use_fused_pipeline():
        return zarr.create_array(
            path,
            shape=shape,
            dimension_names=tuple(sizes),
            dtype=str if dtype == np.object_ else dtype,
            fill_value=np.nan if np.issubdtype(dtype, np.floating) else None,
            chunks=chunks,
            shards=shards,
            # Floats barely compress. The fast levels still remove padding, at five times the speed.
            compressors=ZstdCodec(level=-1 if shards is None else -50, checksum=True),
            attributes=attributes,
            zarr_format=3,
            config={"write_empty_chunks": True, "order": "C"},  # a missing chunk must be an error
        )


def write_group(directory: Path, attributes: Mapping[str, Any], array_names: Iterable[str]) -> None:
    """Write the root metadata, with the metadata of `array_names` consolidated in it."""
    names = sorted(array_names)
    consolidated = {name: json.loads((directory / name / METADATA_FILE).read_bytes()) for name in names}
    group = {"zarr_format": 3, "node_type": "group", "attributes": encode_attributes(attributes)}
    group["consolidated_metadata"] = {"kind": "inline", "must_understand": False, "metadata": consolidated}
    (directory / METADATA_FILE).write_bytes(json.dumps(group).encode())


def read_chunk_offsets(shard_file: Path, chunks_per_shard: int) -> list[int]:
    """Read the byte offsets of a shard's chunks, and of the trailing index that lists them."""
    index_offset = shard_file.stat().st_size - 16 * chunks_per_shard - 4  # (offset, size) pairs, then a CRC
    offsets = np.fromfile(shard_file, "<u8", 2 * chunks_per_shard, offset=index_offset)[::2]
    return [*sorted(offsets[offsets < index_offset].tolist()), index_offset]


def open_arrays(directory: ChecksummedDirectory, names: Iterable[str]) -> dict[str, Any]:
    with _use_fused_pipeline():
        group = zarr.open_group(_ChecksummedStore(directory), mode="r", zarr_format=3, use_consolidated=True)
        return {name: group[name] for name in names}


def open_lazy_variables(directory: ChecksummedDirectory, *, exclude: Iterable[str]) -> dict[str, Any]:
    store: Any = _ChecksummedStore(directory)
    with _use_fused_pipeline():
        dataset = lazy.xarray.open_zarr(
            store, consolidated=True, zarr_format=3, chunks=None, drop_variables=list(exclude)
        )
    return {str(name): variable for name, variable in dataset.variables.items()}


class _ChecksummedStore(MemoryStore):
    """A read-only store that raises on a missing or altered chunk, where zarr would return fill values.

    The base class lists the keys of the manifest, and every read goes to `directory`.
    """

    def __init__(self, directory: ChecksummedDirectory) -> None:
        super().__init__(directory.files, read_only=True)  # type: ignore[arg-type]
        self.directory = directory

    def get_sync(
        self, key: str, *, prototype: BufferPrototype | None = None, byte_range: ByteRequest | None = None
    ) -> Buffer:
        start, stop = 0, self.directory.get_file_size(key)
        match byte_range:
            case RangeByteRequest():
                start, stop = byte_range.start, byte_range.end
            case OffsetByteRequest():
                start = byte_range.offset
            case SuffixByteRequest():
                start = stop - byte_range.suffix
        data = self.directory.read_file(key, start, stop)
        return (prototype or default_buffer_prototype()).buffer.from_bytes(data)

    async def get(
        self, key: str, prototype: BufferPrototype | None = None, byte_range: ByteRequest | None = None
    ) -> Buffer:
        return await asyncio.to_thread(self.get_sync, key, prototype=prototype, byte_range=byte_range)

    async def get_ranges(
        self, key: str, byte_ranges: Sequence[ByteRequest | None], *, prototype: BufferPrototype, **_: Any
    ) -> AsyncIterator[Sequence[tuple[int, Buffer | None]]]:
        """The base class would wrap CorruptArtifactError in an ExceptionGroup."""
        yield await asyncio.to_thread(self.get_ranges_sync, key, byte_ranges, prototype=prototype)

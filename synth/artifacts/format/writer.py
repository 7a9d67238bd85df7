"""Assembling an artifact in memory, or streaming it to a checksummed zarr directory."""

import json
from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from synth.artifacts import format
from synth.artifacts.format.artifact import (
    BLOCK_BYTES,
    FORMAT_VERSION,
    Artifact,
    MemoryArtifact,
    count_rows,
    hash_contents,
    hash_rows,
)
from synth.artifacts.format.sketches import SKETCHES_FILE, encode_sketches
from synth.artifacts.format.stored import StoredArtifact
from synth.artifacts.storage.checksums import Block, ChecksummedDirectory, hash_file, write_checksums
from synth.cohort.types import Note, Provenance, Traits
from synth.core.arrays import Array
from synth.core.threads import parallel_map
from synth.errors import InputError

_SAMPLE_CHUNK_BYTES = 1 << 18  # a chunk of a store is one recording
_BUFFER_BYTES = 1 << 25
_EXTRA_ATTRIBUTES = ("covariates", "source_filter")  # of a store and of a coarse pack


class ArtifactWriter:
    """Collects the arrays of an artifact. With `directory=None` they stay in memory, unencoded."""

    def __init__(self, directory: Path | None) -> None:
        self.directory = directory
        self.dimensions: dict[str, tuple[str, ...]] = {}
        self._streams: dict[str, RowWriter] = {}
        self._variables: dict[str, Array] = {}
        self._coordinate_names: list[str] = []

    def add_stream(self, name: str, **sizes: int) -> RowWriter:
        """Add a streamed float32 array with the dimensions `sizes`."""
        self.dimensions[name] = tuple(sizes)
        self._streams[name] = RowWriter(self.directory, name, sizes)
        return self._streams[name]

    def add_variables(self, dimensions: tuple[str, ...], variables: Mapping[str, Array]) -> None:
        self.dimensions |= dict.fromkeys(variables, dimensions)
        self._variables |= variables

    def add_coordinates(self, dimension: str, coordinates: Mapping[str, Array]) -> None:
        self.add_variables((dimension,), coordinates)
        self._coordinate_names += coordinates

    def copy_arrays(self, source: Artifact) -> None:
        for name in source.streamed_names:
            stream = self.add_stream(name, **source.get_sizes(name))
            for block in source.iter_blocks(name):
                stream.append_rows(block)
        self.dimensions |= source.dimensions
        self._variables |= source.variables
        self._coordinate_names += source.coordinate_names

    def build_artifact(
        self,
        provenance: Provenance,
        traits: Traits,
        notes: Iterable[Note],
        sketches: Mapping[str, Array],
        extra_attributes: Mapping[str, Any] | None = None,
    ) -> Artifact:
        """Return the artifact. A directory cannot be opened before this method writes its checksums."""
        if "channel" not in self._variables:
            channels, units = np.array(traits.channels, object), np.array(traits.units, object)
            self.add_coordinates("channel", {"channel": channels, "unit": units})
        fingerprints = provenance.source_fingerprints
        row_hashes = {name: stream.flush_rows() for name, stream in self._streams.items()}
        stored_traits = asdict(traits)
        del stored_traits["channels"], stored_traits["units"]
        if traits.label_type == "str":  # the default, which release 0.3 reads only if it is absent
            del stored_traits["label_type"]
        attributes = {
            "format_version": FORMAT_VERSION,
            **vars(provenance),
            "content_hash": hash_contents(self._variables, row_hashes),
            **{name: stored_traits.pop(name) for name in ("credit", "licence", "simulated")},
            "traits": stored_traits,
            "notes": [asdict(note) for note in notes],
            "coordinates": " ".join(self._coordinate_names),  # xarray's convention
            **(extra_attributes or {}),
        }
        # The round trip gives the attributes the same types in memory as on disk.
        attributes = json.loads(json.dumps(attributes, default=_to_json_value))
        arrays = {name: stream.array for name, stream in self._streams.items()} | self._variables
        sketches = {key: sketches[key] for key in fingerprints if len(sketches.get(key, ()))}
        artifact = MemoryArtifact(attributes, self.dimensions, arrays, sketches)
        if (directory := self.directory) is None:
            return artifact
        try:
            format.validation.validate_arrays(artifact, artifact.arrays)
        except ValueError as error:
            raise InputError(
                f"The {artifact.kind} violates its schema: {error}. Check any plug-in that produced it."
            ) from None
        for name, values in self._variables.items():
            array = format.zarr_io.create_array(directory / name, artifact.get_sizes(name), values.dtype)
            array[...] = values
        axes = artifact.compute_axis_coordinates()
        for name, (values, metadata) in axes.items():
            array = format.zarr_io.create_array(
                directory / name, {name: len(values)}, values.dtype, attributes=metadata
            )
            array[...] = values
        format.zarr_io.write_group(directory, artifact.attributes, [*artifact.arrays, *axes])
        if artifact.sketches:
            (directory / SKETCHES_FILE).write_bytes(encode_sketches(artifact.sketches, fingerprints))
        shard_blocks = ChainMap(*(stream.blocks for stream in self._streams.values()))
        write_checksums(directory, known_blocks=shard_blocks)
        return StoredArtifact(ChecksummedDirectory(directory))


def _to_json_value(value: Any) -> Any:
    return dict(value) if isinstance(value, Mapping) else value.item()


class RowWriter:
    """Fills an array from its first row to its last. On disk, it buffers and writes whole shards."""

    def __init__(self, directory: Path | None, name: str, sizes: Mapping[str, int]) -> None:
        self.blocks: dict[str, list[Block]] = {}  # the checksums of each shard file
        self._directory, self._name = directory, name
        self._row_hashes: list[str] = []
        self._written_count = self._buffered_count = 0
        row_count, *row_shape = sizes.values()
        if directory is None:
            self._buffer = np.empty((row_count, *row_shape), np.float32)
            self.array: Any = self._buffer
            return
        chunk_bytes = _SAMPLE_CHUNK_BYTES if "sample" in sizes else 0
        self.array = format.zarr_io.create_array(directory / name, sizes, np.float32, chunk_bytes=chunk_bytes)
        shard_rows, *_ = shard_shape = self.array.shards
        shard_count = max(_BUFFER_BYTES // (4 * np.prod(shard_shape)), 1)
        self._buffer = np.empty((min(shard_count * shard_rows, row_count), *row_shape), np.float32)

    def append_rows(self, rows: Array) -> None:
        """Append `rows`, padded with NaN along their last axis."""
        if self._written_count + self._buffered_count + len(rows) > self.array.shape[0]:
            raise ValueError(f"{self._name} received more than {self.array.shape[0]} rows")
        while len(rows):
            if self._buffered_count == len(self._buffer):
                self._flush_buffer()
            target = self._buffer[self._buffered_count :][: len(rows)]
            target[..., : rows.shape[-1]] = rows[: len(target)]
            target[..., rows.shape[-1] :] = np.nan
            rows = rows[len(target) :]
            self._buffered_count += len(target)

    def flush_rows(self) -> list[str]:
        """Write the remaining rows, and return the hash of every row."""
        self._flush_buffer()
        if self._written_count != self.array.shape[0]:
            raise ValueError(f"{self._name} received {self._written_count} of {self.array.shape[0]} rows")
        return self._row_hashes

    def _flush_buffer(self) -> None:
        step = self.array.shards[0] if self._directory else count_rows(self.array.shape, BLOCK_BYTES)
        rows = self._buffer[: self._buffered_count]

        def flush_block(start: int) -> list[str]:
            block = rows[start : start + step]
            if self._directory and block.size:
                self._write_shard(self._directory, self._written_count + start, block)
            return hash_rows(block)

        for row_hashes in parallel_map(flush_block, range(0, len(rows), step)):
            self._row_hashes += row_hashes
        self._written_count, self._buffered_count = self._written_count + len(rows), 0

    def _write_shard(self, directory: Path, start: int, rows: Array) -> None:
        """Write one shard, with a checksum per chunk so that a chunk can be verified alone."""
        self.array[start : start + len(rows)] = rows
        shard_rows, chunk_rows = self.array.shards[0], self.array.chunks[0]
        shard_index = (start // shard_rows, *[0] * (rows.ndim - 1))
        key = f"{self._name}/{self.array.metadata.encode_chunk_key(shard_index)}"
        offsets = format.zarr_io.read_chunk_offsets(directory / key, shard_rows // chunk_rows)
        self.blocks[key] = hash_file(directory / key, offsets)


def save_artifact(artifact: Artifact, directory: Path) -> None:
    """Write `artifact` to the empty `directory`, with its id unchanged."""
    if isinstance(artifact, StoredArtifact):
        artifact.directory.copy_to(directory)
        return
    writer = ArtifactWriter(directory)
    writer.copy_arrays(artifact)
    extras = {key: value for key, value in artifact.attributes.items() if key in _EXTRA_ATTRIBUTES}
    writer.build_artifact(artifact.provenance, artifact.traits, artifact.notes, artifact.sketches, extras)

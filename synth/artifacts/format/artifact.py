"""The common interface of stores, datasets and signature packs, and its in-memory implementation."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from functools import cached_property
from hashlib import sha256
from itertools import chain
from math import prod
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from synth.artifacts import format
from synth.artifacts.format.keys import is_pseudonym
from synth.artifacts.format.source_filter import match_unlisted_sources
from synth.cohort.types import Note, Provenance, Traits
from synth.core import lazy
from synth.core.arrays import Array
from synth.core.hashing import compute_digest
from synth.core.threads import parallel_imap, parallel_map

if TYPE_CHECKING:
    from synth.recipes.engine import RecipeOrigin

type ResultMetadata = Artifact | RecipeOrigin  # both have `provenance`, `traits` and `notes`

FORMAT_VERSION = 2
METADATA_FILE = "zarr.json"
RECIPE_FILE = "recipe.json"
SOURCE_KEY = "imfsynth"  # the key of the source Artifact in `xarray.Dataset.encoding`
BLOCK_BYTES = 1 << 20  # of float32 rows per read, in random order
SEQUENTIAL_BLOCK_BYTES = 1 << 22
READ_AHEAD_BYTES = 1 << 24  # of the rows that threads prepare for a sequential consumer

# The kind that each main variable identifies. The order matters, since a covariate may be named "size".
KINDS = {"imf": "store", "signal": "dataset", "features": "dataset"}
KINDS |= dict.fromkeys(("size", "size_mean"), "signature pack")
# By main variable, the float32 arrays that are streamed by rows and never loaded whole.
_STREAMED_VARIABLES = {"imf": ("imf", "residue"), "signal": ("signal",), "features": ("features",)}
# These coordinates are stored for plain xarray. They follow from other variables, so no hash covers them.
AXIS_COORDINATES = ("mode", "time")


class Artifact(ABC):
    """Named arrays with JSON attributes. `open_artifact` returns one for any source."""

    variables: dict[str, Array]  # all arrays except the streamed ones; strings have the dtype object
    sketches: dict[str, Array]  # of the source recordings, by fingerprint

    def __init__(
        self,
        location: str,
        attributes: dict[str, Any],
        dimensions: Mapping[str, tuple[str, ...]],
        shapes: Mapping[str, tuple[int, ...]],
    ) -> None:
        self.location, self.attributes = location, attributes
        self.dimensions, self.shapes = dimensions, shapes
        self.id: str = attributes["id"]
        self.content_hash: str = attributes["content_hash"]
        self.notes = tuple(Note(**note) for note in attributes["notes"])
        self.coordinate_names: list[str] = attributes["coordinates"].split()
        self.main_variable = next((name for name in KINDS if name in shapes), "imf")
        self.streamed_names = _STREAMED_VARIABLES.get(self.main_variable, ())
        self.kind = KINDS[self.main_variable]
        self.row_dimension = dimensions[self.main_variable][0]
        self.sizes = {dimension: size for name in shapes for dimension, size in self.get_sizes(name).items()}

    @abstractmethod
    def read_rows(self, name: str, start: int, stop: int) -> Array:
        """Read `name[start:stop]` of a streamed array. The caller must not modify the result."""

    @abstractmethod
    def open_streamed_arrays(self) -> dict[str, Any]:
        """Return the streamed arrays as xarray variables, without reading them."""

    def verify_files(self) -> None:  # noqa: B027
        """Verify the checksum of every file, if there are files."""

    def __len__(self) -> int:
        return self.sizes[self.row_dimension]

    def __getitem__(self, name: str) -> Array:
        return self.variables[name]

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # `xarray.Dataset.copy` deep-copies the encoding, which refers to the artifact

    @property
    def targets(self) -> Array | None:
        """The numeric target of each row. An older store may have a covariate named "target"."""
        is_covariate = "target" in self.attributes.get("covariates", {}).values()
        return None if is_covariate else self.variables.get("target")

    @cached_property
    def traits(self) -> Traits:
        terms = {name: self.attributes[name] for name in ("credit", "licence", "simulated")}
        channels = {"channels": list(self["channel"]), "units": list(self["unit"])}
        return Traits.from_json(channels | terms | self.attributes["traits"])

    @cached_property
    def provenance(self) -> Provenance:
        names = {field.name for field in fields(Provenance)} & self.attributes.keys()
        values = {name: self.attributes[name] for name in names}
        sequences: Any = {name: tuple(value) for name, value in values.items() if isinstance(value, list)}
        return Provenance(**values | sequences)

    @property
    def is_packed(self) -> bool:
        """Whether `pack` built it, so that its settings do not suffice to load its cohort again."""
        settings, subjects = self.provenance.settings, self.provenance.source_subjects
        # Release 0.3 wrote no `pack` section, but cleared `split_id`.
        has_pseudonyms = bool(subjects) and all(map(is_pseudonym, subjects))
        return "pack" in settings or (has_pseudonyms and not self.provenance.split_id)

    def match_fingerprints(self, fingerprints: Iterable[str]) -> set[str]:
        """Return the `fingerprints` that are among its sources, which a coarse pack does not list."""
        if self.row_dimension == "group" and not self.provenance.source_fingerprints:
            return match_unlisted_sources(fingerprints, self.attributes)
        return set(fingerprints).intersection(self.provenance.source_fingerprints)

    def get_sizes(self, name: str) -> dict[str, int]:
        return dict(zip(self.dimensions[name], self.shapes[name], strict=True))

    def list_blocks(self, name: str) -> list[tuple[int, int]]:
        """List the (start, stop) row ranges that divide a streamed array into sequential blocks."""
        step = count_rows(self.shapes[name], SEQUENTIAL_BLOCK_BYTES)
        return [(start, min(start + step, len(self))) for start in range(0, len(self), step)]

    def iter_blocks(self, name: str) -> Iterator[Array]:
        blocks, shape = self.list_blocks(name), self.shapes[name]
        chunk_size = count_rows(shape, READ_AHEAD_BYTES) // count_rows(shape, SEQUENTIAL_BLOCK_BYTES)
        return parallel_imap(lambda rows: self.read_rows(name, *rows), blocks, chunk_size=chunk_size)

    def compute_content_hash(self) -> str:
        def hash_array(name: str) -> list[str]:
            hashes = parallel_map(lambda rows: hash_rows(self.read_rows(name, *rows)), self.list_blocks(name))
            return list(chain.from_iterable(hashes))

        return hash_contents(self.variables, {name: hash_array(name) for name in self.streamed_names})

    def compute_axis_coordinates(self) -> dict[str, tuple[Array, dict[str, str]]]:
        """Return the values and attributes of `mode`, and of `time` in seconds if all rows have one rate."""
        coordinates: dict[str, tuple[Array, dict[str, str]]] = {}
        if "mode" in self.sizes:
            coordinates["mode"] = np.arange(self.sizes["mode"], dtype=np.int64), {}
        if "time" in self.sizes and len(rates := np.unique(self["rate"])) == 1 and rates[0] > 0:
            coordinates["time"] = np.arange(self.sizes["time"]) / rates[0], {"units": "s"}
        return coordinates

    def to_xarray(self) -> lazy.xarray.Dataset:
        """Return a Dataset that `open_artifact` accepts. Streamed arrays on disk stay lazy."""
        return format.xarray_dataset.convert_to_xarray(self)


class MemoryArtifact(Artifact):
    """An artifact whose `arrays` are numpy arrays, or streamed arrays that support slicing."""

    def __init__(
        self,
        attributes: dict[str, Any],
        dimensions: Mapping[str, tuple[str, ...]],
        arrays: Mapping[str, Any],
        sketches: dict[str, Array],
    ) -> None:
        shapes = {name: array.shape for name, array in arrays.items()}
        super().__init__("the result in memory", attributes, dimensions, shapes)
        self.arrays, self.sketches = arrays, sketches
        self.variables = {name: array for name, array in arrays.items() if name not in self.streamed_names}

    def read_rows(self, name: str, start: int, stop: int) -> Array:
        return np.ascontiguousarray(self.arrays[name][start:stop], np.float32)

    def open_streamed_arrays(self) -> dict[str, Any]:
        return {name: (self.dimensions[name], self.arrays[name]) for name in self.streamed_names}


def count_rows(shape: Sequence[int], byte_count: int) -> int:
    """Count the rows of a float32 array that fit in `byte_count`, with a minimum of 1."""
    return max(1, min(byte_count // max(4 * prod(shape[1:]), 1), shape[0]))


def hash_rows(rows: Array) -> list[str]:
    return [sha256(row).hexdigest()[:16] for row in rows if row.size]


def hash_contents(variables: Mapping[str, Array], row_hashes: Mapping[str, list[str]]) -> str:
    """Compute the `content_hash` attribute, which does not depend on chunks, shards or codecs."""
    contents = {name: array.tolist() if array.dtype == object else array for name, array in variables.items()}
    return compute_digest({name: compute_digest(value) for name, value in {**contents, **row_hashes}.items()})

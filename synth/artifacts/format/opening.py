"""Opening and verifying an artifact from any source."""

from importlib.metadata import entry_points
from typing import Any, cast

import numpy as np

from synth.artifacts import format
from synth.artifacts.format.artifact import METADATA_FILE, RECIPE_FILE, SOURCE_KEY, Artifact, MemoryArtifact
from synth.artifacts.format.copies import COPY_COORDINATE
from synth.artifacts.format.stored import StoredArtifact, open_directory
from synth.artifacts.storage.containers import Location
from synth.core import lazy
from synth.core.hashing import make_id
from synth.errors import InputError

type ArtifactSource = Location | Artifact | lazy.xarray.Dataset


def open_artifact(source: ArtifactSource, *, kind: str | None = None) -> Artifact:
    """Open a path, URL, revision or xarray.Dataset. `kind` restricts it to "store" or "dataset"."""
    if hasattr(source, "data_vars"):  # `isinstance` would import xarray
        artifact = _convert_from_xarray(cast("lazy.xarray.Dataset", source))
    elif isinstance(source, Artifact):
        artifact = source
    else:
        artifact = StoredArtifact(open_directory(source, kind or "dataset"))
    if kind not in (None, artifact.kind):
        key = "borrow" if artifact.kind == "signature pack" else artifact.kind
        raise InputError(f"{artifact.location} is a {artifact.kind}, not a {kind}. Give it as {key}=.")
    return artifact


def _convert_from_xarray(data: lazy.xarray.Dataset) -> Artifact:
    """Return the artifact that `data` holds. If any value was modified, the artifact gets a new id."""
    if (source := data.encoding.get(SOURCE_KEY)) is None:
        raise InputError(
            "This xarray.Dataset does not say whose recordings it was made from, so it may leak. "
            "Pass one from synth.open or synth.make, optionally sliced with isel or sel, or pass its path."
        )
    for name, dimensions in source.dimensions.items():
        if name not in data.variables or data[name].dims != dimensions:
            raise InputError(f"This {source.kind} must keep the variable {name}({', '.join(dimensions)}).")
    arrays: dict[str, Any] = {name: data.variables[name] for name in source.streamed_names}
    arrays |= {name: np.array(data[name], array.dtype) for name, array in source.variables.items()}
    content_hash = MemoryArtifact(source.attributes, source.dimensions, arrays, {}).compute_content_hash()
    if content_hash == source.content_hash and isinstance(source, StoredArtifact):
        return source
    # A cohort reads its modes lazily, so a store is copied to isolate it from later edits of `data`.
    to_array = np.array if source.kind == "store" else np.asarray
    arrays |= {name: to_array(arrays[name], np.float32) for name in source.streamed_names}
    if content_hash == source.content_hash:
        return MemoryArtifact(source.attributes, source.dimensions, arrays, source.sketches)

    dimensions, coordinate_names = dict(source.dimensions), source.coordinate_names
    if COPY_COORDINATE in data.coords and COPY_COORDINATE not in arrays:  # row order no longer implies it
        arrays[COPY_COORDINATE], dimensions[COPY_COORDINATE] = np.array(data[COPY_COORDINATE]), ("sample",)
        coordinate_names = [*coordinate_names, COPY_COORDINATE]
        content_hash = MemoryArtifact(source.attributes, dimensions, arrays, {}).compute_content_hash()
    new_id = make_id(source.id.partition("-")[0], source.id, content_hash)
    attributes = {"id": new_id, "parents": [source.id], "split_id": "", "content_hash": content_hash}
    attributes["coordinates"] = " ".join(coordinate_names)
    artifact = MemoryArtifact(source.attributes | attributes, dimensions, arrays, source.sketches)
    try:
        format.validation.validate_arrays(artifact, arrays)
    except ValueError as error:
        raise InputError(f"The edited {source.kind} violates its schema: {error}. Undo that edit.") from None
    # After xarray.concat, the attributes describe only the first operand.
    subjects = arrays.get("donor_subject" if source.kind == "dataset" else "subject", ())
    if unknown_subjects := set(np.ravel(subjects)) - {"", *source.provenance.source_subjects}:
        raise InputError(
            f"This {source.kind} holds data of {min(unknown_subjects)}, who is not among its sources. "
            "Combine stores with load_cohort([A, B]), and recipes with a mix."
        )
    return artifact


def verify_artifact(source: ArtifactSource) -> str:
    """Verify every checksum and the schema, and return a description of what was verified."""
    if isinstance(source, Artifact) or hasattr(source, "data_vars"):
        artifact = open_artifact(source)
        if isinstance(artifact, MemoryArtifact):
            format.validation.validate_arrays(artifact, artifact.arrays)
            return f"{artifact.kind} {artifact.id}"
        source = cast(StoredArtifact, artifact).directory.container
    directory = open_directory(source)
    if unexpected_files := directory.list_unexpected_files():
        raise directory.make_damage_error(unexpected_files[0], "was added to it")
    if METADATA_FILE not in directory.files:
        directory.verify_files()
        if RECIPE_FILE in directory.files:
            return f"fitted recipe {format.recipe.read_recipe_origin(directory).provenance.id}"
        for entry_point in entry_points(group="imfsynth.validators"):
            entry_point.load()(directory)
        return f"{len(directory.files)} files"
    artifact = StoredArtifact(directory, always_validate=True)
    # The content hash reads, and thereby verifies, the files of all arrays.
    directory.verify_files(name for name in directory.files if name.partition("/")[0] not in artifact.shapes)
    if artifact.compute_content_hash() != artifact.content_hash:
        raise directory.make_damage_error(METADATA_FILE, "has a content_hash that does not match the values")
    return f"{artifact.kind} {artifact.id}"


def open(location: ArtifactSource) -> lazy.xarray.Dataset:
    """Open an IMF store or a dataset lazily. The schema is validated now, and each chunk when it is read.

    Parameters
    ----------
    location : str or Path
        A directory, a zip file, or the URL of either. Or a git revision or the name of a DVC experiment,
        for its dataset; "v1:results/store" gives another path at that revision.

    Returns
    -------
    xarray.Dataset
        A store has `imf` (recording, mode, channel, time) and `residue` (recording, channel, time).
        A dataset has `signal` (sample, channel, time) or `features` (sample, feature).
        `time` is in seconds if all rows have one rate.
        A missing or altered file raises an InputError that names it.

    Examples
    --------
    >>> import synth
    >>> from tempfile import mkdtemp
    >>> directory = mkdtemp()
    >>> split = synth.split(synth.example_cohort())
    >>> _ = synth.make(split, recipe="jitter", per_class=5, out=directory)
    >>> synth.open(directory)["signal"].isel(sample=0).shape  # reads only the chunk of that sample
    (2, 200)
    """
    return open_artifact(location).to_xarray()

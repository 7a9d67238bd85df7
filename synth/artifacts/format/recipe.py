"""A saved fitted recipe: JSON and numeric arrays, so that loading it executes no code from the files.

`recipe.json` holds the settings and the `RecipeOrigin`. `training.json` holds the `TrainingData`, with each
numeric array replaced by its key in `arrays.npz`. The generator is rebuilt from those on loading.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from synth.artifacts.format.artifact import FORMAT_VERSION, RECIPE_FILE
from synth.artifacts.format.sketches import SKETCHES_FILE, encode_sketches, read_sketches
from synth.artifacts.storage.checksums import ChecksummedDirectory, write_checksums
from synth.artifacts.storage.containers import Location
from synth.cohort.types import Note, Provenance, Traits
from synth.core.arrays import LazySequence, Modes, Signals
from synth.core.hashing import compute_digest
from synth.decomposition.signatures import Signatures
from synth.errors import InputError
from synth.recipes.base import RECIPES, TrainingData
from synth.recipes.engine import Donor, FittedRecipe, RecipeOrigin
from synth.recipes.training_data import COLUMNS, ExternalSignatures

TRAINING_FILE, ARRAYS_FILE = "training.json", "arrays.npz"
ARRAY_TAG = "$array"


def write_recipe(directory: Path, fitted: FittedRecipe) -> None:
    """Write `fitted` to an empty `directory`. Recordings and covariates are written only if it needs them."""
    recipe, origin, data = fitted.recipe, fitted.origin, fitted.data
    if origin is None or (recipe.needs_modes() and any(fitted.counts.values()) and not data.modes):
        raise InputError("The fitted recipe has no provenance or no modes. Use synth.fit_recipe(out=...).")
    arrays: dict[str, Any] = {}

    def encode_value(value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            arrays[key := str(len(arrays))] = value
            return {ARRAY_TAG: key}
        if isinstance(value, LazySequence):
            return list(value)
        if is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in fields(value)}
        return dict(value) if isinstance(value, Mapping) else value.tolist()

    training = encode_value(data)
    if not recipe.needs_recordings():
        training["signals"] = data.signals._replace(data=np.empty(0, data.signals.data.dtype))
        training |= {"modes": (), "external": ()}
    if not recipe.needs_covariates():
        training["covariates"] = [{"task": task} for task in data.tasks]
    description = {
        "format_version": FORMAT_VERSION,
        "recipe": recipe.dump_settings(),
        "identity": compute_digest(recipe.get_identity()),
        "seed": fitted.seed,
        "counts": fitted.counts,
        "has_recordings": recipe.needs_recordings(),
        **{name: value for name, value in vars(origin).items() if name != "sketches"},
    }
    for name, contents in (RECIPE_FILE, description), (TRAINING_FILE, training):
        (directory / name).write_bytes(json.dumps(contents, default=encode_value).encode())
    np.savez(directory / ARRAYS_FILE, allow_pickle=False, **arrays)
    fingerprints = origin.provenance.source_fingerprints
    (directory / SKETCHES_FILE).write_bytes(encode_sketches(origin.sketches, fingerprints))
    write_checksums(directory, subjects=origin.provenance.source_subjects)


@contextmanager
def _report_malformed(directory: ChecksummedDirectory, name: str) -> Iterator[None]:
    """Checksums do not show that imfsynth wrote the files, so parsing them can still fail."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, BadZipFile) as error:
        raise directory.make_damage_error(name, f"is malformed ({error})") from None


def _read_description(source: Location | ChecksummedDirectory) -> tuple[ChecksummedDirectory, Any]:
    directory = source if isinstance(source, ChecksummedDirectory) else ChecksummedDirectory(source)
    location = directory.container.location
    if RECIPE_FILE not in directory.files:
        raise InputError(f"{location} is not a fitted recipe. Give the `out` directory of synth.fit_recipe.")
    with _report_malformed(directory, RECIPE_FILE):
        description = json.loads(directory.read_file(RECIPE_FILE))
        if (version := description["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"{location}: {RECIPE_FILE} has format_version {version}, which is newer than this imfsynth "
                f"reads ({FORMAT_VERSION}). Upgrade imfsynth."
            )
    return directory, description


def read_recipe_origin(source: Location | ChecksummedDirectory) -> RecipeOrigin:
    """Read the metadata of a saved recipe without its arrays."""
    directory, description = _read_description(source)
    with _report_malformed(directory, RECIPE_FILE):
        items = description["provenance"].items()
        values: Any = {name: tuple(value) if isinstance(value, list) else value for name, value in items}
        return RecipeOrigin(
            provenance=Provenance(**values),
            traits=Traits.from_json(description["traits"]),
            notes=tuple(Note(**note) for note in description["notes"]),
            sketches=read_sketches(directory, values["source_fingerprints"]),
            donors=tuple(map(Donor._make, description["donors"])),
            external_donors=tuple(map(Donor._make, description["external_donors"])),
            details=description["details"],
        )


def read_recipe(source: Location | ChecksummedDirectory) -> FittedRecipe:
    """Load a saved recipe, which then generates the same samples as before saving."""
    directory, description = _read_description(source)
    with _report_malformed(directory, RECIPE_FILE):
        recipe, seed = RECIPES.build_plugin(description["recipe"]), description["seed"]
        if compute_digest(recipe.get_identity()) != description["identity"]:
            raise InputError(
                f"{directory.container.location} was fitted with another version of recipe={recipe.name}, so "
                "its samples would change. Install that version, or fit it again."
            )
    with _report_malformed(directory, TRAINING_FILE):
        arrays = np.load(BytesIO(directory.read_file(ARRAYS_FILE)), allow_pickle=False)
        stored = json.loads(
            directory.read_file(TRAINING_FILE),
            object_hook=lambda value: arrays[value[ARRAY_TAG]] if value.keys() == {ARRAY_TAG} else value,
        )
        data = _decode_training_data(stored, has_recordings=recipe.needs_recordings())
    return FittedRecipe.from_training_data(recipe, data, seed, origin=read_recipe_origin(directory))


def _decode_training_data(stored: dict[str, Any], *, has_recordings: bool) -> TrainingData:
    """Kernels do not check indices, so the signal layout is validated here."""
    signals, modes = Signals(*stored["signals"]), [Modes(**arrays) for arrays in stored["modes"]]
    ends = signals.starts + signals.channels * signals.strides
    is_inside = (signals.starts >= 0) & (signals.lengths <= signals.strides) & (ends <= signals.data.size)
    if signals.lengths.min() < 1 or (has_recordings and not is_inside.all()):
        raise ValueError("the signals do not match their lengths")
    for index, recording_modes in enumerate(modes):
        shape = signals.get_signal(index).shape
        if recording_modes.imf.shape[1:] != shape or recording_modes.residue.shape != shape:
            raise ValueError(f"the modes of recording {index} do not match its signal")
    stored |= {"signals": signals, "modes": modes, "traits": Traits.from_json(stored["traits"])}
    for rows in stored["external"]:
        rows |= {name: np.array(rows[name], object) for name in COLUMNS if name != "count"}
        rows |= {name: rows[name] and Signatures(*rows[name]) for name in ("signatures", "deviations")}
        rows["recordings"] = [(Modes(**arrays), rate) for arrays, rate in rows["recordings"] or ()]
        rows["traits"] = Traits.from_json(rows["traits"])
    stored["external"] = [ExternalSignatures(**rows) for rows in stored["external"]]
    return TrainingData(**stored)

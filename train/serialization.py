"""Serialise a model as JSON and safetensors, so that loading it executes no code."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pkgutil import resolve_name
from typing import Any

import numpy as np
from pydantic import TypeAdapter
from safetensors import SafetensorError
from safetensors.numpy import load, save

from synth.artifacts.format.sketches import SKETCHES_FILE, encode_sketches, read_sketches
from synth.artifacts.storage.checksums import ChecksummedDirectory
from synth.artifacts.storage.containers import Location
from synth.artifacts.storage.git import resolve_revision
from synth.cohort.duplicates.detection import Sketches
from synth.cohort.types import Traits
from synth.core.arrays import Array
from synth.errors import InputError
from synth.pipeline.overlap import Lineage
from train.evaluation.objective import Objective, create_objective
from train.models.base import MODELS, Fitted, Model

FORMAT_VERSION = 1
CARD_FILE, WEIGHTS_FILE = "model.json", "model.safetensors"


@dataclass(frozen=True)
class ModelCard:
    """The preparation of a model's inputs, and the lineage of its training data."""

    id: str = ""
    cohort: Mapping[str, Any] = field(default_factory=dict)  # its recorded settings, preparation included
    features: Mapping[str, Any] | None = None
    parents: tuple[str, ...] = ()
    source_subjects: tuple[str, ...] = ()
    source_fingerprints: tuple[str, ...] = ()
    source_rates: tuple[float, ...] = ()  # see `Provenance`
    marks: Mapping[str, str] = field(default_factory=dict)
    extent: Mapping[str, list[list[float]]] = field(default_factory=dict)  # see `compute_extent`


@dataclass(frozen=True)
class SavedModel:
    model: Model
    fits: tuple[Fitted, ...]  # one for each fold, or for each fold and task
    card: ModelCard = field(default_factory=ModelCard)
    sketches: Sketches = field(default_factory=dict)  # of the source recordings

    @property
    def objective(self) -> Objective:
        classes = sorted({label for fit in self.fits for label in fit.classes})
        return create_objective(classes, self.fits[0].traits.positive)

    @property
    def parent(self) -> SavedModel | None:
        """The model that this one was adapted from."""
        return getattr(self.model, "parent", None)

    @property
    def lineage(self) -> Lineage:
        lineage = Lineage.from_record(self.card, self.sketches)
        return lineage | self.parent.lineage if self.parent else lineage

    def replace_parent(self, parent: SavedModel) -> SavedModel:
        return replace(self, model=self.model.model_copy(update={"parent": parent}))

    def as_plain_data(self) -> SavedModel:
        """Serialise the user's estimators that are in memory into the arrays of their fits."""
        if self.parent:
            return self.replace_parent(self.parent.as_plain_data())
        fits = (fit if fit.estimator is None else self.model.as_plain_data(fit) for fit in self.fits)
        return replace(self, fits=tuple(fits))

    def apply_load_options(self, options: Mapping[str, Any]) -> SavedModel:
        """Set the fields of the model, or of the parent that it was adapted from, which are not saved."""
        if self.parent:
            return self.replace_parent(self.parent.apply_load_options(options))
        if unused := options.keys() - type(self.model).model_fields.keys():
            raise InputError(f"{min(unused)} does not apply to a run of model={self.model.name}. Drop it.")
        return replace(self, model=self.model.model_copy(update=options))


def encode_json(value: Any) -> bytes:
    text = json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False, default=_to_json_value)
    return f"{text}\n".encode()


def _to_json_value(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else dict(value)


def serialize_model(saved: SavedModel) -> dict[str, bytes]:
    card, arrays = _flatten_model(saved)
    sketches = encode_sketches(saved.sketches, saved.card.source_fingerprints)
    return {CARD_FILE: encode_json(card), WEIGHTS_FILE: save(arrays), SKETCHES_FILE: sketches}


def _flatten_model(saved: SavedModel, prefix: str = "") -> tuple[dict[str, Any], dict[str, Array]]:
    arrays = {
        f"{prefix}{index}/{name}": np.asarray(array, order="C")  # safetensors ignores strides
        for index, fit in enumerate(saved.fits)
        for name, array in fit.arrays.items()
    }
    card = {"format_version": FORMAT_VERSION, **vars(saved.card), "model": saved.model.dump_settings()}
    card["fits"] = [
        {"classes": fit.classes, "traits": asdict(fit.traits), "history": fit.history, "choices": fit.choices}
        | ({"task": fit.task} if fit.task else {})
        for fit in saved.fits
    ]
    if saved.parent:
        card["parent"], parent_arrays = _flatten_model(saved.parent, f"{prefix}parent/")
        arrays |= parent_arrays
    return card, arrays


def load_model(location: Location) -> SavedModel:
    """Read a run's model from a directory, a zip file, a URL or a revision, and verify its checksums."""
    run = ChecksummedDirectory(resolve_revision(location, "run"))
    if CARD_FILE not in run.files:
        raise InputError(f"{location} holds no model. Give the directory that `imfsynth train` printed.")
    text, weights = run.read_file(CARD_FILE), run.read_file(WEIGHTS_FILE)
    try:
        card, arrays = json.loads(text), load(weights)
        if (version := card["format_version"]) > FORMAT_VERSION:
            raise InputError(f"{location} has the newer format_version {version}. Upgrade imfsynth.")
        saved = _parse_saved_model(card, arrays)
        return replace(saved, sketches=read_sketches(run, saved.card.source_fingerprints))
    except InputError:
        raise
    except ValueError, KeyError, TypeError, RecursionError, SafetensorError:
        raise run.make_damage_error(CARD_FILE, "does not describe a model") from None


def _parse_saved_model(card: Mapping[str, Any], arrays: Mapping[str, Any], prefix: str = "") -> SavedModel:
    """Parse a model without its sketches. Those of an adapted model include its parent's."""
    fits = tuple(_parse_fitted(fit, arrays, f"{prefix}{index}/") for index, fit in enumerate(card["fits"]))
    if "parent" in card:
        model_class = resolve_name("train.adaptation.model:AdaptedModel")  # its module depends on this one
        model = model_class(parent=_parse_saved_model(card["parent"], arrays, f"{prefix}parent/"))
    else:
        model = _parse_model(card["model"])
    return SavedModel(model, fits, TypeAdapter(ModelCard).validate_python(card))


def _parse_model(settings: Mapping[str, Any]) -> Model:
    if settings["name"] not in ("estimator", "module"):
        return MODELS.build_plugin(settings)
    from train.models.external import EXTERNAL_MODELS

    return EXTERNAL_MODELS[settings["name"]].from_mapping(settings, key="model")


def _parse_fitted(fit: Mapping[str, Any], arrays: Mapping[str, Any], prefix: str) -> Fitted:
    arrays = {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
    traits = TypeAdapter(Traits).validate_python(fit["traits"])
    task = str(fit.get("task", ""))
    return Fitted(tuple(fit["classes"]), traits, arrays, fit["history"], fit["choices"], task)

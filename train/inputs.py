"""Conversion of files, arrays and cohorts to a cohort that is prepared as a model's training data were."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import isclose
from pathlib import Path
from typing import Any

import numpy as np

from synth.cohort.channels.units import get_conversion_factor
from synth.cohort.inputs.arrays import prepare_new_arrays
from synth.cohort.loading import load_cohort, load_prediction_files
from synth.cohort.settings import CohortSettings
from synth.cohort.types import Cohort
from synth.core.arrays import Array, PreparedArray
from synth.errors import InputError
from synth.features.base import FEATURES
from train.serialization import SavedModel

_STEP_KEYS = ("prepare", "window", "hop", "stretch")
_PREPARATION_KEYS = ("rate", *_STEP_KEYS)
_TRAINING_KEYS = ("root", "manifest", "covariates", "same_subject", "balance", "positive")
_ARRAY_OPTIONS = ("subjects", "tasks", "rate", "units", "prepared")
_DEFAULT_RATE = 1.0  # Hz; `Cohort.from_arrays` assumes it if `rate` is unset
_MAX_LENGTH_RATIO = 1.5  # by which prepared arrays may be longer or shorter than the training recordings
# The recorded keys that a new value for a key makes obsolete.
_REPLACED_KEYS = {
    "source_rate": ("time", "time_unit"),
    "time": ("source_rate", "time_unit"),
    "reader": ("options",),
}


def build_input_cohort(saved: SavedModel, new: Any, options: Mapping[str, Any]) -> Cohort:
    """Prepare `new`. `options` are cohort keys for files, `_ARRAY_OPTIONS` for arrays, or else empty."""
    paths: Any = [new] if isinstance(new, str | os.PathLike) else new
    if isinstance(paths, list | tuple) and paths and isinstance(paths[0], str | os.PathLike):
        layout = {"source_rate" if key == "rate" else key: value for key, value in options.items()}
        return load_files(saved, paths, layout)
    if key := min(options.keys() - (() if isinstance(new, Cohort) else _ARRAY_OPTIONS), default=None):
        raise InputError(
            f"{key} means nothing here: arrays take {', '.join(_ARRAY_OPTIONS)}, and a Cohort has its own."
        )
    return conform_cohort(saved, new) if isinstance(new, Cohort) else _prepare_arrays(saved, new, options)


def use_sliding_windows(saved: SavedModel, new: Any, hop: float | None) -> SavedModel:
    """Return `saved` with a preparation that covers whole recordings with a window every `hop` seconds."""
    settings = dict(saved.card.cohort)
    if hop is not None and not 0 < hop < np.inf:
        raise InputError(f"hop={hop!r} is not allowed. Give the seconds between windows, above 0.")
    if saved.fits[0].traits.kind == "rows" and not saved.card.features:
        raise InputError("This model reads a feature table, which has no time axis for a timeline or a hop.")
    if isinstance(new, PreparedArray) and new.steps:
        raise InputError("A timeline or a hop needs raw recordings, but X is the output of `to_arrays`.")
    if isinstance(new, Cohort) and any(new.settings.get(key) for key in _STEP_KEYS):
        if hop and hop != (new.settings.get("hop") or new.settings.get("window")):
            raise InputError(
                f"hop={hop:g} does not apply to a prepared cohort. Pass its files, or load it raw."
            )
        return saved
    steps = [step if isinstance(step, Mapping) else {"name": step} for step in _list_steps(settings)]
    steps = [step for step in steps if step["name"] != "crop"]
    if settings.get("window"):
        settings["hop"] = hop or settings.get("hop")
    elif any(step["name"] == "window" for step in steps):
        steps = [{**step, "hop": hop} if hop and step["name"] == "window" else step for step in steps]
    else:  # it comes first, so that each window is prepared as a whole training recording was
        steps = [{"name": "window", "seconds": _get_training_duration(saved), "hop": hop}, *steps]
    settings |= {"prepare": steps, "epoch": None}
    if sources := settings.get("sources"):
        settings["sources"] = [{**source, "epoch": None} for source in sources]
    return replace(saved, card=replace(saved.card, cohort=settings))


def _list_steps(settings: Mapping[str, Any]) -> list[Any]:
    steps = settings.get("prepare") or []
    return steps if isinstance(steps, list) else [steps]


def _get_training_duration(saved: SavedModel) -> float:
    if "median_duration" not in saved.card.extent:
        raise InputError("This model has no cohort.window and no record of its input length. Train it again.")
    return saved.card.extent["median_duration"][0][0]


def load_files(saved: SavedModel, paths: Sequence[str | Path], layout: Mapping[str, Any]) -> Cohort:
    """Load unlabelled files. `layout` has the cohort keys in which they differ from the training files."""
    if key := min(layout.keys() & _TRAINING_KEYS, default=None):
        raise InputError(f"cohort.{key} does not apply to new files. Declare and load a cohort that has it.")
    settings = _merge_layout(saved, layout)
    subjects, labels = saved.card.source_subjects, saved.objective.classes
    cohort = load_prediction_files(settings, paths, known_subjects=subjects, known_labels=labels)
    expected_count = len(saved.card.extent["mean"][0]) if saved.card.extent else len(cohort.traits.channels)
    if len(cohort.traits.channels) != expected_count:
        raise InputError(f"The model reads {expected_count} channels. Name that many in cohort.channels.")
    return _convert_units(saved, cohort) if "units" in layout else cohort


def load_labelled_directory(saved: SavedModel, directory: Path, layout: Mapping[str, Any]) -> Cohort:
    """Load `directory` with labels. Raise InputError unless its layout is that of the training cohort."""
    overrides: dict[str, Any] = {"root": str(directory), "same_subject": {}, "positive": None}
    return load_cohort(CohortSettings.from_mapping(_merge_layout(saved, layout) | overrides))


def _merge_layout(saved: SavedModel, layout: Mapping[str, Any]) -> dict[str, Any]:
    recorded = saved.card.cohort
    for key in _PREPARATION_KEYS:
        if key in layout and layout[key] != recorded.get(key):
            raise InputError(
                f"cohort.{key} is part of the model, which was trained with {key}={recorded.get(key)}. "
                "Drop it. For files at another rate, set cohort.source_rate or cohort.time. For another "
                "hop, use --hop."
            )
    obsolete = {*layout, *(name for key in layout if layout[key] for name in _REPLACED_KEYS.get(key, ()))}
    merged = {key: value for key, value in recorded.items() if key not in obsolete}
    if sources := merged.get("sources"):
        merged["sources"] = [{key: row[key] for key in row if key not in obsolete} for row in sources]
    for key, value in layout.items():
        is_partial = key in ("options", "events") and isinstance(recorded.get(key), Mapping)
        merged[key] = {**recorded[key], **value} if is_partial and value and "reader" not in layout else value
    return merged


def apply_training_preparation(saved: SavedModel, settings: CohortSettings) -> CohortSettings:
    """Replace the preparation in an external cohort's `settings` by that of the training cohort."""
    preparation = {key: value for key, value in saved.card.cohort.items() if key in _PREPARATION_KEYS}
    declared = settings.model_dump(exclude_unset=True, exclude={*_PREPARATION_KEYS, "balance"})
    return CohortSettings.from_mapping(declared | preparation, key="cohort")


def get_training_rate(saved: SavedModel) -> float | None:
    """Return the rate of the prepared training recordings, or None if it varies or is not recorded."""
    if "rate" not in saved.card.extent:
        return None if saved.card.cohort.get("stretch") else saved.card.cohort.get("rate")
    [low], [high] = saved.card.extent["rate"]
    return low if low and isclose(low, high) else None


def _prepare_arrays(saved: SavedModel, X: Any, options: Mapping[str, Any]) -> Cohort:
    settings, rate = dict(saved.card.cohort), get_training_rate(saved)
    if (is_prepared := (options := dict(options)).pop("prepared", None)) is None:
        is_prepared = _has_training_steps(saved, X) or (not options.get("rate") and _is_prepared(saved, X))
    if is_prepared:
        if (rate := rate or options.get("rate")) is None:
            raise InputError(
                "X has the length of stretched recordings, which each have another rate. Pass the Cohort "
                "instead of its arrays, or set rate= if X is raw."
            )
        settings = {key: settings[key] for key in settings if key not in ("source_rate", *_STEP_KEYS)}
        settings["rate"] = rate
    elif rate and not (settings.get("rate") or settings.get("source_rate")):  # a step sets the rate
        settings["source_rate"] = rate
    return prepare_new_arrays(settings, X, **options)


def _has_training_steps(saved: SavedModel, X: Any) -> bool:
    """Return whether `to_arrays` marked `X` as prepared. Raise InputError if it had other steps."""
    samples = X if isinstance(X, list | tuple) else [X]
    expected = saved.card.cohort.get("prepare") or None
    steps = [sample.steps if isinstance(sample, PreparedArray) else None for sample in samples]
    if any(steps) and (different := [entry for entry in steps if entry != expected]):
        raise InputError(
            f"The model was trained with prepare={expected}, but X has arrays with prepare={different[0]}. "
            "Pass raw arrays, or only those of a cohort with the model's preparation."
        )
    return any(steps)


def _is_prepared(saved: SavedModel, X: Any) -> bool:
    """Tell the output of `to_arrays` from raw arrays by its lengths, if preparation changes the rate."""
    settings, extent = saved.card.cohort, saved.card.extent
    is_sequence = isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and X.ndim == 3)
    if "length" not in extent or not is_sequence or not len(X) or not all(map(_is_float_signal, X)):
        return False
    source_rate, rate = settings.get("source_rate") or settings.get("rate"), get_training_rate(saved)
    if rate and (not source_rate or isclose(rate, source_rate)):
        return False
    [shortest], [longest] = extent["length"]
    lengths = np.array([np.isfinite(signal).any(0).sum() for signal in X]).clip(min=1)
    if settings.get("window") or settings.get("stretch") or not rate or not source_rate:
        return bool((lengths == shortest).all())

    def compute_log_distance(points: Array) -> float:
        return np.abs(np.log(points / points.clip(shortest, longest))).mean()

    prepared_distance, raw_distance = map(compute_log_distance, (lengths, lengths * rate / source_rate))
    if prepared_distance == raw_distance == 0:
        raise InputError(
            f"X may be raw at {source_rate:g} Hz or resampled to {rate:g} Hz, since its lengths fit both. "
            "Set rate= to its rate, or pass the Cohort that it came from."
        )
    return prepared_distance < min(raw_distance, np.log(_MAX_LENGTH_RATIO))


def _is_float_signal(signal: Any) -> bool:
    return isinstance(signal, np.ndarray) and signal.ndim == 2 and signal.dtype.kind == "f"


def conform_cohort(saved: SavedModel, cohort: Cohort) -> Cohort:
    """Convert `cohort` to the model's units and rate, and apply the model's steps if it has had none."""
    if not len(cohort):
        raise InputError("The cohort has no recording to predict.")
    cohort = _convert_units(saved, cohort)
    if cohort.traits.kind == "signals":
        cohort = _conform_signals(saved, cohort)
    features = saved.card.features
    traits = FEATURES.build_plugin(features).transform_traits(cohort.traits) if features else cohort.traits
    actual, expected = traits.format_channels(), saved.fits[0].traits.format_channels()
    if actual != expected:
        raise InputError(
            f"The model reads {', '.join(expected)}, but this cohort has {', '.join(actual)}. "
            "Prepare it as the training cohort was."
        )
    return cohort


def apply_training_steps(saved: SavedModel, cohort: Cohort) -> Cohort:
    """Apply the model's steps to a cohort that has had none. Otherwise `cohort` keeps its rate."""
    if cohort.traits.kind == "rows":
        return cohort
    recorded = dict(saved.card.cohort)
    if not any(recorded.get(key) for key in _STEP_KEYS):  # such a model reads windows of any origin
        recorded |= {key: cohort.settings.get(key) for key in ("window", "hop")}
    conformed = _conform_signals(replace(saved, card=replace(saved.card, cohort=recorded)), cohort)
    if any(cohort.settings.get(key) for key in _STEP_KEYS) or not any(map(recorded.get, _STEP_KEYS)):
        return cohort
    preparation = {key: recorded[key] for key in _PREPARATION_KEYS if recorded.get(key)}
    return replace(conformed, settings={**cohort.settings, **preparation})


def _conform_signals(saved: SavedModel, cohort: Cohort) -> Cohort:
    recorded, rate = saved.card.cohort, get_training_rate(saved)
    source_rates = {settings.get("source_rate") for settings in (recorded, cohort.settings)}
    if _DEFAULT_RATE in source_rates and len(source_rates) > 1 and _list_rates(cohort) != [rate]:
        lacks_rate = "This cohort" if cohort.settings.get("source_rate") == _DEFAULT_RATE else "The model"
        raise InputError(
            f"{lacks_rate} has no rate, which counts as 1 Hz, so the two do not match. "
            "Give both cohorts their sampling rate with rate=."
        )
    has_steps = any(cohort.settings.get(key) for key in _STEP_KEYS)
    different = [
        key for key in _STEP_KEYS if (recorded.get(key) or None) != (cohort.settings.get(key) or None)
    ]
    if has_steps and (key := next((key for key in different if key != "hop"), None)):
        raise InputError(
            f"The model was trained with {key}={recorded.get(key)}, but this cohort has "
            f"{key}={cohort.settings.get(key)}. Load it with the same, or with no preparation."
        )
    if different and not has_steps:
        return _prepare_recordings(
            cohort, {key: recorded[key] for key in _PREPARATION_KEYS if key in recorded}
        )
    if rate and not recorded.get("stretch") and not np.allclose(_list_rates(cohort), rate):
        return _prepare_recordings(cohort, {"rate": rate})
    return cohort


def _list_rates(cohort: Cohort) -> list[float]:
    return sorted({recording.rate for recording in cohort.recordings})


def _prepare_recordings(cohort: Cohort, preparation: Mapping[str, Any]) -> Cohort:
    """Prepare the recordings of `cohort` as arrays, and keep their ids, labels and covariates."""
    traits, rates = cohort.traits, _list_rates(cohort)
    if len(rates) > 1:
        raise InputError("The recordings of this cohort differ in rate. Load it with cohort.rate set.")
    settings = {**preparation, "channels": list(traits.channels), "discrete": list(traits.discrete)}
    signals = [recording.values for recording in cohort.recordings]
    prepared = prepare_new_arrays(settings, signals, rate=rates[0], units=list(traits.units))
    is_windowed, recordings = bool(cohort.settings.get("window")), []
    for part in prepared.recordings:
        source = cohort.recordings[int(part.origin)]
        identity: Any = {
            "id": source.id + part.id.removeprefix(part.origin),
            "start": source.start + part.start,
        }
        origin = source.origin if is_windowed else source.id
        recordings.append(replace(source, **identity, origin=origin, values=part.values, rate=part.rate))
    # The notes name recordings by their index, perhaps followed by a segment's suffix.
    sources = {note: cohort.recordings[int(note.origin.partition("~")[0])] for note in prepared.notes}
    notes = tuple(replace(note, origin=source.id, subject=source.subject) for note, source in sources.items())
    origins = {} if is_windowed else {recording.id: recording.subject for recording in cohort.recordings}
    traits = replace(traits, units=prepared.traits.units)
    return replace(cohort, recordings=tuple(recordings), traits=traits, notes=notes, origins=origins)


def _convert_units(saved: SavedModel, cohort: Cohort) -> Cohort:
    """Convert the channels whose unit has the dimension of the training cohort's."""
    expected = saved.card.cohort.get("units") if saved.card.features else saved.fits[0].traits.units
    units = cohort.traits.units
    if not isinstance(expected, list | tuple) or len(expected) != len(units) or tuple(expected) == units:
        return cohort
    factors = list(map(get_conversion_factor, units, expected, strict=True))
    for unit, expected_unit, factor in zip(units, expected, factors, strict=True):
        if factor is None and unit and expected_unit and "sd" not in (unit, expected_unit):
            raise InputError(f"The model reads {expected_unit}, which {unit} cannot be converted to.")
    if None in factors:
        return cohort
    scale = np.array(factors, np.float32)[:, None]
    recordings = tuple(replace(recording, values=recording.values * scale) for recording in cohort.recordings)
    return replace(cohort, recordings=recordings, traits=replace(cohort.traits, units=tuple(expected)))

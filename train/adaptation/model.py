"""The model of an adapted run: its parent, between a transform of the channels and a linear head."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import Field

from synth.cohort.timing.resampling import resample_signal
from synth.cohort.types import Cohort, Recording, Traits
from synth.core.arrays import Array, ArrayMap
from synth.core.threads import limit_blas_threads
from synth.errors import InputError
from synth.features.base import FEATURES
from train.adaptation.alignment import ChannelTransform
from train.adaptation.head import apply_head
from train.inference import explain_model_outliers, predict_cohort
from train.models import neural
from train.models.base import FitOptions, Fitted, Model, TrainingSet, select_key_prefix
from train.serialization import SavedModel


class AdaptedModel(Model):
    """The result of `Run.adapt`. It has one fit for each task, and reads the new lab's channels and units."""

    name: str = "adapted"
    parent: Any = Field(exclude=True, repr=False)  # a SavedModel

    takes = frozenset({"signals", "rows"})
    is_plain_data = False  # the parent may be a user's estimator

    def fit(self, data: TrainingSet, run: FitOptions) -> Fitted:
        raise InputError("model=adapted cannot be trained. Train another model, and call run.adapt(cohort).")

    def predict(self, fitted: Fitted, values: Sequence[Array], rates: Array, *, device: str = "cpu") -> Array:
        covariates = {"task": fitted.task}
        recordings = [
            Recording(f"input {index}", "", "", signal, float(rate), "", "", covariates)
            for index, (signal, rate) in enumerate(zip(values, rates, strict=True))
        ]
        cohort = _map_to_parent(fitted, recordings)
        outputs = predict_parent(self.parent, cohort, device=device)
        if not (head := select_key_prefix("head", fitted.arrays)):
            return outputs
        features = extract_features(select_key_prefix("features", fitted.arrays), cohort.recordings)
        with limit_blas_threads():
            return apply_head(head, features, outputs)

    def confirm_outliers(self, fits: Sequence[Fitted], cohort: Cohort, causes: Sequence[str]) -> list[str]:
        """Accept what the parent accepts, since the new lab's recordings may lack a class or be few."""
        confirmed = list(causes)
        for fit in fits:
            tasks = (recording.get_group("task") for recording in cohort.recordings)
            if rows := [row for row, task in enumerate(tasks) if causes[row] and fit.task in ("", task)]:
                mapped = _map_to_parent(fit, [cohort.recordings[row] for row in rows])
                for row, cause in zip(rows, explain_model_outliers(self.parent, mapped), strict=True):
                    confirmed[row] = cause and causes[row]
        return confirmed


def convert_channels(arrays: ArrayMap, traits: Traits, recordings: Sequence[Recording]) -> Cohort:
    """Select the parent's channels, in its units and at its rate. They keep the names in `traits`."""
    indices, rate = arrays["indices"], arrays["rate"].item()
    channels = tuple(traits.channels[index] for index in indices)
    is_discrete = np.isin(channels, traits.discrete)

    def convert_recording(recording: Recording) -> Recording:
        values, new_rate = recording.values[indices] * arrays["factors"][:, None], rate or recording.rate
        values = resample_signal(values, recording.rate, new_rate, discrete=is_discrete)
        return replace(recording, values=values.astype(np.float32), rate=new_rate)

    discrete = tuple(channel for channel in channels if channel in traits.discrete)
    converted = Traits(channels, ("",) * len(channels), traits.kind, discrete=discrete)
    return Cohort(tuple(map(convert_recording, recordings)), converted)


def _map_to_parent(fitted: Fitted, recordings: Sequence[Recording]) -> Cohort:
    cohort = convert_channels(select_key_prefix("input", fitted.arrays), fitted.traits, recordings)
    transform = ChannelTransform(**select_key_prefix("transform", fitted.arrays))
    return replace(cohort, recordings=tuple(map(transform.apply, cohort.recordings)))


def predict_parent(parent: SavedModel, cohort: Cohort, *, device: str) -> Array:
    """Return the class probabilities of `parent`, or a column with its numeric predictions."""
    if parent.card.features:
        cohort = FEATURES.build_plugin(parent.card.features).transform_cohort(cohort)
    outputs = predict_cohort(parent.model, parent.fits, cohort, device=device).outputs
    return outputs[:, : parent.objective.output_count]


def fit_feature_scaling(cohort: Cohort) -> dict[str, Array]:
    """Return the `arrays` of `extract_features`."""
    if cohort.traits.kind == "rows":
        return {"gain": 1 / np.maximum(np.hstack(cohort.get_column("values")).std(1, np.float64), 1e-30)}
    unlabelled = tuple(replace(recording, label="") for recording in cohort.recordings)
    return neural.descriptors.fit_preprocessing(
        cohort.get_column("values"), Cohort(unlabelled, cohort.traits)
    )


def extract_features(arrays: ArrayMap, recordings: Sequence[Recording]) -> Array:
    """Return the summary features of `frame_bilstm`, or the rows of a table."""
    signals = [recording.values for recording in recordings]
    if "window" not in arrays:
        return np.hstack(signals).T * arrays["gain"]
    rates = np.array([recording.rate for recording in recordings])
    return np.array([parts[0] for parts in neural.descriptors.extract_features(arrays, signals, rates)])

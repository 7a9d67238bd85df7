"""Store the baseline and the prediction intervals in the fits of a numeric target."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from synth.cohort.types import Cohort
from synth.core.arrays import Array
from train.evaluation.conformal import fit_radius_components
from train.evaluation.objective import MEAN_KEY, RADIUS_KEY
from train.evaluation.predictions import Item, Predictions
from train.inference import predict_cohort
from train.models.base import FitOptions, Fitted, Model, TrainingSet
from train.models.validation import predict_out_of_fold

FOLD_COUNT = 5


def attach_intervals(
    model: Model, fits: Sequence[Fitted], data: TrainingSet, options: FitOptions
) -> list[Fitted]:
    """Extend the `fits` of one split, one for each task. They get no interval if one cannot be validated."""
    parts, arrays = [], []
    for fit in fits:
        subset = data.select_task(fit.task) if fit.task else data
        real = subset.source or subset.real
        if set(subset.real.subjects).isdisjoint(
            real.subjects
        ):  # it was fitted on a generator's samples alone
            parts.append(predict_cohort(model, [fit], real, device=options.device))
        else:
            parts.append(fit.out_of_fold or predict_out_of_fold(model, subset, options, FOLD_COUNT))
        arrays.append({**fit.arrays, MEAN_KEY: _compute_mean_target(real)})
    if all(part.items for part in parts):
        for fit_arrays, components in zip(arrays, fit_radius_components(parts), strict=True):
            fit_arrays[RADIUS_KEY] = components
    return [replace(fit, arrays=new, out_of_fold=None) for fit, new in zip(fits, arrays, strict=True)]


def _compute_mean_target(real: Cohort) -> Array:
    recordings = Predictions((), tuple(map(Item.from_recording, real.recordings)), real.targets[:, None])
    return np.average(recordings.outputs, 0, recordings.compute_subject_weights())

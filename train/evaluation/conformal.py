"""90% prediction intervals, from the out-of-fold errors of the training subjects.

The half-width for one window is the conformal quantile of the absolute errors, in which every subject has the
same weight. Its square is split into three components, which averaging reduces to different degrees:

    radius^2 = subject + (recording + window / window_count) / recording_count

The split is the one that keeps the coverage for recordings, and then for subjects. So the interval of a
subject depends on how many recordings they have.

References: Barber et al. (2021), "Predictive inference with the jackknife+", Annals of Statistics 49(1).
Lee, Barber and Willett (2023), "Distribution-free inference with hierarchical data", arXiv:2306.06342.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from synth.core import lazy
from synth.core.arrays import Array
from train.evaluation.predictions import Predictions, concatenate_predictions

COVERAGE = 0.9
_SUBJECT, _RECORDING, _WINDOW = np.eye(3)


def fit_radius_components(parts: Sequence[Predictions]) -> Array:
    """Return the (part, 3) components, given the out-of-fold predictions of each task's model."""
    squared_radii = np.array([_compute_radius(part) ** 2 for part in parts])
    windows = concatenate_predictions(parts)
    scales = np.repeat(squared_radii, [len(part.items) for part in parts])

    def pool_radii(pool: Callable[[Predictions], Predictions], fractions: Array) -> Predictions:
        columns = windows.outputs[:, 0], np.zeros(len(scales)), np.outer(scales, fractions)
        return pool(replace(windows, outputs=np.column_stack(columns)))

    fractions = _SUBJECT
    for pool, component in (
        (Predictions.pool_by_recording, _WINDOW),
        (Predictions.pool_by_subject, _RECORDING),
    ):
        step = fractions[0] * (component - _SUBJECT)
        fractions = fractions + step * _find_max_step(
            pool_radii(pool, fractions), pool_radii(pool, fractions + step)
        )
    return np.outer(squared_radii, fractions)


def _compute_radius(predictions: Predictions) -> float:
    errors, weights = (
        abs(predictions.outputs[:, 0] - predictions.targets),
        predictions.compute_subject_weights(),
    )
    if np.isfinite(radius := _compute_conformal_quantile(errors, weights)):
        return radius
    # Fewer than nine subjects have no conformal quantile, so normal errors are assumed.
    critical_value = lazy.scipy.special.stdtrit(weights.sum(), (1 + COVERAGE) / 2)
    return float(critical_value * np.sqrt(np.average(errors**2, weights=weights)))


def _find_max_step(start: Predictions, end: Predictions) -> float:
    """Return how far the squared radii can move from `start` to `end`, from 0 to 1, and keep the coverage."""
    slack = start.radii**2 - (start.outputs[:, 0] - start.targets) ** 2
    decrease = start.radii**2 - end.radii**2
    if not (is_averaged := decrease > 1e-9 * start.radii**2).any():
        return 0.0
    weights = start.take(np.flatnonzero(is_averaged).tolist()).compute_subject_weights()
    return float(
        np.clip(-_compute_conformal_quantile(-slack[is_averaged] / decrease[is_averaged], weights), 0, 1)
    )


def _compute_conformal_quantile(scores: Array, weights: Array) -> float:
    """Return the `COVERAGE` quantile of `scores` and of one more subject, whose score is infinite."""
    order = np.argsort(scores)
    index = np.searchsorted(weights[order].cumsum(), COVERAGE * (weights.sum() + 1) - 1e-9)
    return float(np.append(scores[order], np.inf)[index])

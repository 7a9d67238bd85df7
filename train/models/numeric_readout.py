"""Ridge regression of a numeric target on a table of features, followed by a quadratic link.

In standard deviations of the target, with `u` the prediction of `train.models.ridge` less its mean:

    prediction = ridge + a + b * u + c * u^2

Cross-validation by subject selects the ridge's penalty and the weight of the synthetic samples. The link is
fitted to the out-of-fold predictions, with a penalty on `b` and `c` that is worth `LINK_PENALTY` subjects.
It follows a target that saturates or diverges, such as a time whose inverse is linear in the features.

A network's prediction is mixed in with the weight `NETWORK_WEIGHT * rmse / std(target)`. Its errors are then
small beside the ridge's out-of-fold `rmse`, so prediction intervals need no refit of the network.

Reference: Ichimura (1993), "Semiparametric least squares (SLS) and weighted SLS estimation of single-index
models", Journal of Econometrics 58(1).
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from synth.core.arrays import Array, ArrayMap
from synth.core.hashing import make_rng
from train.evaluation.predictions import Item, Predictions
from train.models.base import Fitted, add_key_prefix, select_key_prefix
from train.models.ridge import RidgeSolver, compute_ridge_scores, fit_standardisation, standardise_features
from train.models.validation import ExampleInfo

PENALTIES = tuple(np.geomspace(1, 1e-5, 11).tolist())  # per feature; the first of equal candidates wins
# Of the total weight. 0 is for a recipe that alters what determines the target, which its samples keep.
SAMPLE_SHARES = 0.05, 0.2, 0.5, 0.0
LINK_PENALTY = 10
LINK_SLOPES = 0, 3
FOLD_COUNT = 10
MAX_VALIDATION_ROWS = 600  # that a fold trains on, of the recordings and again of the samples
NETWORK_WEIGHT = 0.25
_PREFIX = "regression"
_LINK_KEY, _SCALING_KEY, _ERROR_KEY = "link", "link_scaling", "relative_error"


def add_numeric_readout(fitted: Fitted, table: Array, targets: Array, info: ExampleInfo, seed: int) -> Fitted:
    """Fit `targets` on `table`, which has a row for each example of `info`, and extend `fitted` by it."""
    recordings, real_count = info.data.real.recordings, len(info.data.real)
    weights, real_targets = info.weights, targets[:real_count]
    arrays = fit_standardisation(table[:real_count], weights[:real_count])
    features = standardise_features(arrays, table)
    # The solver's products are in the precision of the features, where an offset would cost digits.
    centre, scale = real_targets.mean(), real_targets.std() or 1.0
    standardised = (targets[:, None] - centre) / scale
    penalty, share, validated = _select_settings(features, standardised, info, seed)
    solver, rows = RidgeSolver(features, standardised), np.arange(len(table))
    coefficients, bias = solver.solve(rows, _share_weights(weights, info.is_real, share), penalty)
    arrays |= {"weights": scale * coefficients.astype(np.float64), "bias": centre + scale * bias}
    rows = np.flatnonzero(np.isfinite(validated))
    items = tuple(Item.from_recording(recordings[row]) for row in rows)
    out_of_fold = Predictions((), items, centre + scale * validated[rows, None])
    arrays |= _fit_link(out_of_fold, scale)
    out_of_fold = replace(out_of_fold, outputs=_apply_link(arrays, out_of_fold.outputs))
    errors = (out_of_fold.outputs[:, 0] - out_of_fold.targets) / scale
    arrays[_ERROR_KEY] = np.sqrt([np.mean(errors**2) if items else 1]).clip(max=1)
    choices = {"penalty": penalty, "sample_share": share}
    return replace(
        fitted,
        arrays={**fitted.arrays, **add_key_prefix(_PREFIX, arrays)},
        choices={**fitted.choices, **add_key_prefix(_PREFIX, choices)},
        out_of_fold=out_of_fold,
    )


def predict_numbers(fitted: Fitted, table: Array, network_outputs: Array | None = None) -> Array:
    """Return the (row, 1) predictions of the readout, blended with `network_outputs` if there are any."""
    arrays = select_key_prefix(_PREFIX, fitted.arrays)
    outputs = _apply_link(arrays, compute_ridge_scores(arrays, table))
    if network_outputs is None:
        return outputs
    return outputs + NETWORK_WEIGHT * arrays[_ERROR_KEY] * (network_outputs - outputs)


def _share_weights(weights: Array, is_real: Array, share: float) -> Array:
    """Give the samples `share` of the total weight, but no more each than a recording."""
    if is_real.all():
        return weights
    factor = share / (1 - share) * weights[is_real].sum() / weights[~is_real].sum()
    return np.where(is_real, weights, min(factor, 1) * weights)


def _select_settings(
    features: Array, targets: Array, info: ExampleInfo, seed: int
) -> tuple[float, float, Array]:
    """Return the penalty, the samples' share, and each recording's out-of-fold prediction or NaN.

    The recordings alone select the penalty first, since a fit with the samples costs much more.
    """
    weights, is_real, rng = info.weights, info.is_real, make_rng(seed, "readout")
    folds = list(info.iter_folds(FOLD_COUNT, seed))
    real_rows, sample_rows = (
        np.sort(rng.permutation(np.flatnonzero(mask))[:MAX_VALIDATION_ROWS]) for mask in (is_real, ~is_real)
    )

    def search_candidates(
        rows: Array, candidates: Sequence[tuple[float, float]]
    ) -> tuple[float, float, Array]:
        solver = RidgeSolver(features[rows], targets[rows])
        predicted = np.full((len(candidates), is_real.sum()), np.nan)
        for training, validation in folds:
            mask, inputs = np.isin(rows, training), features[validation]
            for index, (penalty, share) in enumerate(candidates if is_real[rows[mask]].any() else ()):
                fold_weights = _share_weights(weights[rows[mask]], is_real[rows[mask]], share)
                coefficients, bias = solver.solve(np.flatnonzero(mask), fold_weights, penalty)
                predicted[index, validation] = inputs @ coefficients[0] + bias[0]
        errors = np.nansum(weights[is_real] * (predicted - targets[is_real, 0]) ** 2, 1)
        best = int(np.argmin(errors > errors.min() * (1 + 1e-6)))
        return *candidates[best], predicted[best]

    selected = search_candidates(real_rows, [(penalty, 0.0) for penalty in PENALTIES])
    if not len(sample_rows):
        return selected
    candidates = [(selected[0] * (1 - share), share) for share in SAMPLE_SHARES]
    return search_candidates(np.concatenate([real_rows, sample_rows]), candidates)


def _fit_link(out_of_fold: Predictions, scale: float) -> dict[str, Array]:
    """Return the coefficients of the correction to the ridge, and the centre and scale of its argument."""
    if not out_of_fold.items:
        return {}
    predicted, weights = out_of_fold.outputs[:, 0], out_of_fold.compute_subject_weights()
    centre = np.average(predicted, weights=weights)
    design = np.vander((predicted - centre) / scale, 3, increasing=True)
    gram = design.T * weights @ design + np.diag([0, LINK_PENALTY, LINK_PENALTY])
    coefficients = np.linalg.solve(gram, design.T * weights @ (out_of_fold.targets - predicted) / scale)
    return {_LINK_KEY: coefficients, _SCALING_KEY: np.array([centre, scale])}


def _apply_link(arrays: ArrayMap, predicted: Array) -> Array:
    """Continue the parabola along its tangent where its slope leaves `LINK_SLOPES`, to keep it monotonic."""
    if _LINK_KEY not in arrays:
        return predicted
    (offset, linear, quadratic), (centre, scale) = arrays[_LINK_KEY], arrays[_SCALING_KEY]
    u = (predicted - centre) / scale
    slopes = np.clip(1 + linear + 2 * quadratic * u, *LINK_SLOPES)
    knots = (slopes - 1 - linear) / (2 * quadratic) if abs(quadratic) > 1e-9 else u
    return centre + scale * (offset + (1 + linear) * knots + quadratic * knots**2 + slopes * (u - knots))

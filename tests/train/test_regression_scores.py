"""The scores, confidence intervals and prediction intervals of a numeric target."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as reference

from train.evaluation.conformal import fit_radius_components
from train.evaluation.objective import MEAN_KEY, RADIUS_KEY, create_objective
from train.evaluation.predictions import Item, Predictions
from train.evaluation.regression import describe_skill
from train.evaluation.tables import encode_table, iter_prediction_rows, parse_predictions

OBJECTIVE = create_objective(())


def make_predictions(targets, predicted, *, baseline=0.0, subjects=None):
    subjects = range(len(targets)) if subjects is None else subjects
    items = (
        Item(str(row), str(row), f"s{subject:03}", "", target=float(target))
        for row, (subject, target) in enumerate(zip(subjects, targets, strict=True))
    )
    return Predictions((), tuple(items), np.column_stack([predicted, np.full(len(targets), baseline)]))


def make_windows(errors):
    """Return predictions of the target 0, given (subject, recording, window) `errors`."""
    items = (
        Item(f"{subject}.{recording}.{window}", f"{subject}.{recording}", str(subject), "", target=0.0)
        for subject, recording, window in np.ndindex(errors.shape)
    )
    return Predictions((), tuple(items), errors.reshape(-1, 1))


def attach_radii(windows, components):
    arrays = {MEAN_KEY: np.zeros(1), RADIUS_KEY: components}
    return replace(windows, outputs=OBJECTIVE.complete_outputs(windows.outputs, arrays))


@settings(max_examples=15)
@given(st.integers(0, 999), st.sampled_from([1e-6, 1, 1e4]), st.sampled_from([0, 1e5]))
def test_scores_match_scikit_learn_in_any_unit(seed, scale, offset):
    rng = np.random.default_rng(seed)
    subjects = rng.integers(8, size=30)
    targets, predicted = scale * (offset + rng.normal(size=(2, 30)))
    weights, baseline = 1 / np.bincount(subjects)[subjects], np.full(30, scale * (offset + 0.3))
    predictions = make_predictions(targets, predicted, baseline=baseline[0], subjects=subjects)
    metrics = OBJECTIVE.evaluate(predictions)
    by_subject = OBJECTIVE.compute_scores(OBJECTIVE.summarise_subjects(predictions))
    for prefix, values in ("", predicted), ("baseline_", baseline):
        for name, function in {
            "r2": reference.r2_score,
            "mae": reference.mean_absolute_error,
            "rmse": reference.root_mean_squared_error,
        }.items():
            expected = function(targets, values, sample_weight=weights)
            assert metrics[prefix + name] == pytest.approx(expected, rel=1e-6, abs=0)
            assert by_subject[prefix + name] == pytest.approx(expected, rel=1e-6, abs=0)
            assert metrics["intervals"][prefix + name][0] < expected < metrics["intervals"][prefix + name][1]


def test_intervals_match_student_and_the_bootstrap():
    rng = np.random.default_rng(0)
    targets = rng.normal(size=300)
    predicted = 0.8 * targets + rng.normal(0.1, 0.5, 300)
    predictions, errors = make_predictions(targets, predicted), predicted - targets
    metrics = OBJECTIVE.evaluate(predictions)
    paired = stats.ttest_rel(abs(targets), abs(errors)).confidence_interval()
    np.testing.assert_allclose(metrics["intervals"]["mae_reduction"], paired)
    limits = errors.mean() + np.array([-1.96, 1.96]) * errors.std(ddof=1)
    np.testing.assert_allclose(metrics["limits_of_agreement"], limits)
    counts = rng.multinomial(300, np.full(300, 1 / 300), 2000)
    resampled = 1 - counts @ errors**2 / (counts @ targets**2 - (counts @ targets) ** 2 / 300)
    np.testing.assert_allclose(metrics["intervals"]["r2"], np.quantile(resampled, [0.025, 0.975]), atol=0.01)


def test_one_subject_has_no_interval():
    metrics = OBJECTIVE.evaluate(make_predictions([1.0], [2.0]))
    assert (metrics["mae"], metrics["r2"], metrics["intervals"]) == (1, None, {})
    assert "cannot be compared" in describe_skill(metrics["intervals"])


def test_verdict_needs_more_than_a_better_constant():
    targets = np.random.default_rng(0).exponential(size=2000)

    def describe_predictions(predicted):
        metrics = OBJECTIVE.evaluate(make_predictions(targets, predicted, baseline=1))
        return metrics["intervals"]["mae_reduction"][0] > 0, describe_skill(metrics["intervals"])

    is_lower, verdict = describe_predictions(np.full(2000, np.median(targets)))
    assert is_lower and "not shown" in verdict
    assert "is better" in describe_predictions(0.5 + targets / 2)[1]
    assert "is worse" in describe_predictions(targets[::-1])[1]


def test_stored_table_gives_the_same_scores():
    predictions = make_predictions([0.0, 2.5, -1], [0.1, 2, 1e-9], baseline=0.4)
    parsed = parse_predictions(encode_table(iter_prediction_rows(predictions)))
    assert OBJECTIVE.evaluate(parsed) == OBJECTIVE.evaluate(predictions)


def test_radius_is_the_conformal_order_statistic():
    errors = np.random.default_rng(0).permutation(np.arange(1.0, 30)).reshape(29, 1, 1)
    np.testing.assert_allclose(fit_radius_components([make_windows(errors)]), [[27**2, 0, 0]])
    few = errors[:4]
    expected = stats.t.ppf(0.95, 4) ** 2 * np.mean(few**2)
    assert fit_radius_components([make_windows(few)]).sum() == pytest.approx(expected)


@pytest.mark.parametrize("new_shape", [(3, 4), (1, 1), (1, 8), (6, 1)])
def test_coverage_holds_at_each_level_for_any_number_of_recordings(new_shape):
    rng = np.random.default_rng(0)

    def draw_errors(*shape):
        shapes = (shape[0], 1, 1), (*shape[:2], 1), shape
        return sum(rng.normal(0, std, size) for std, size in zip((1, 1.5, 2), shapes, strict=True))

    [components] = fit_radius_components([make_windows(draw_errors(400, 3, 4))])
    metrics = OBJECTIVE.evaluate(attach_radii(make_windows(draw_errors(600, *new_shape)), components))
    for level in "by_window", "by_recording", "by_subject":
        assert metrics[level]["coverage"] == pytest.approx(0.9, abs=0.045)


def test_each_task_has_its_own_radius():
    errors = np.random.default_rng(0).normal(size=(40, 1, 1))
    narrow, wide = fit_radius_components([make_windows(errors), make_windows(5 * errors)])
    assert wide.sum() == pytest.approx(25 * narrow.sum())

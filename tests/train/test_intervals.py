import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import calibration, metrics

from benchmarks.intervals import Setting, measure_coverage
from train.evaluation.intervals import estimate_difference, estimate_scores
from train.evaluation.objective import create_objective
from train.evaluation.predictions import OVERALL, Item, Predictions
from train.evaluation.scores import SCORES, SubjectStatistics
from train.studies.differences import adjust_holm


def make_predictions(actual, probabilities, subjects=None):
    classes = tuple("abcd"[: probabilities.shape[1]])
    subjects = range(len(actual)) if subjects is None else subjects
    rows = enumerate(zip(subjects, actual, strict=True))
    items = tuple(Item(f"r{row}", f"r{row}", f"s{subject}", classes[index]) for row, (subject, index) in rows)
    return Predictions(classes, items, probabilities)


def make_statistics(actual, is_correct):
    one_hot = np.eye(2)[np.where(is_correct, actual, 1 - actual)]
    return SubjectStatistics.from_predictions(make_predictions(actual, one_hot), "b")


def evaluate_subjects(predictions):
    return create_objective(predictions.classes, "b").evaluate(predictions)["by_subject"]


@given(st.integers(0, 1000), st.integers(2, 4), st.booleans())
def test_subject_scores_match_scikit_learn(seed, class_count, has_several_labels):
    rng, actual = np.random.default_rng(seed), np.arange(40) % class_count
    probabilities = rng.integers(1, 5, (40, class_count)) + np.eye(class_count)[actual]  # with ties
    probabilities /= probabilities.sum(1, keepdims=True)
    subjects = rng.integers(0, 7, 40) if has_several_labels else np.arange(40)
    weighted, predicted = {"sample_weight": 1 / np.bincount(subjects)[subjects]}, probabilities.argmax(1)
    brier_scores = [
        metrics.brier_score_loss(actual == index, probabilities[:, index], **weighted)
        for index in range(class_count)
    ]
    expected = {
        "balanced_accuracy": metrics.balanced_accuracy_score(actual, predicted, **weighted),
        "accuracy": metrics.accuracy_score(actual, predicted, **weighted),
        "sensitivity": metrics.recall_score(actual == 1, predicted == 1, **weighted),
        "specificity": metrics.recall_score(actual != 1, predicted != 1, **weighted),
        "auc": metrics.roc_auc_score(
            actual, probabilities if class_count > 2 else probabilities[:, 1], multi_class="ovr", **weighted
        ),
        "brier": sum(brier_scores) if class_count > 2 else brier_scores[1],
        "kappa": metrics.cohen_kappa_score(actual, predicted, **weighted),
        "mcc": metrics.matthews_corrcoef(actual, predicted, **weighted),
    }
    predictions = make_predictions(actual, probabilities, subjects)
    level = evaluate_subjects(predictions)
    statistics = SubjectStatistics.from_predictions(predictions.group_votes()[OVERALL], "b")
    assert statistics.compute_scores() == pytest.approx(expected)
    assert {name: level[name] for name in SCORES} == pytest.approx(expected)
    assert all(low <= level[name] <= high for name, (low, high) in level["intervals"].items())


def test_roc_and_calibration_match_scikit_learn():
    rng = np.random.default_rng(0)
    actual = (rng.random(200) < (probabilities := rng.random(200))).astype(int)
    level = evaluate_subjects(make_predictions(actual, np.column_stack([1 - probabilities, probabilities])))
    area = metrics.auc(*level["roc"]["b"].values())
    assert area == pytest.approx(metrics.roc_auc_score(actual, probabilities), abs=1e-5)
    curve = [[row[key] for row in level["calibration"]] for key in ("observed", "stated")]
    np.testing.assert_allclose(curve, calibration.calibration_curve(actual, probabilities, n_bins=10))


def test_auc_standard_error_matches_delong():
    rng, actual = np.random.default_rng(0), np.repeat([0, 1], [30, 12])
    probabilities = stats.norm.cdf(actual + rng.normal(size=42))
    is_concordant = probabilities[actual == 1, None] > probabilities[actual == 0]
    expected = np.sqrt(is_concordant.mean(1).var(ddof=1) / 12 + is_concordant.mean(0).var(ddof=1) / 30)
    predictions = make_predictions(actual, np.column_stack([1 - probabilities, probabilities]))
    estimate = estimate_scores([[SubjectStatistics.from_predictions(predictions, "b")]])["auc"]
    assert estimate.standard_error == pytest.approx(expected)


def test_constant_classifiers_get_paired_standard_error():
    rng, actual = np.random.default_rng(0), np.repeat([0, 1], [60, 25])
    arm, control = rng.random((2, 85)) < [[0.8], [0.6]]
    gains = [(arm.astype(float) - control)[actual == label] for label in (0, 1)]
    estimate = estimate_difference(
        [[make_statistics(actual, arm)]] * 5, [[make_statistics(actual, control)]] * 5
    )
    assert estimate.value == pytest.approx(np.mean([class_gains.mean() for class_gains in gains]))
    assert estimate.standard_error == pytest.approx(np.hypot(*map(stats.sem, gains)) / 2)


def test_perfect_score_has_wilson_interval():
    estimates = estimate_scores([[make_statistics(np.repeat([0, 1], [90, 10]), np.ones(100, bool))]])
    assert estimates["sensitivity"].low <= stats.binomtest(10, 10).proportion_ci(method="wilson").low
    assert estimates["sensitivity"].low > 0.6 and estimates["specificity"].low > 0.9


@pytest.mark.parametrize(
    "setting",
    [
        Setting(20, "even", "equal", 0.6, 0.5),
        Setting(50, "unequal", "equal", 0, 0.5),
        Setting(50, "labels", "worse", 0.6, 8),
        Setting(200, "windows", "near", 0.6, 0.5),
    ],
)
def test_interval_coverage_and_width(setting):
    coverage, width, false_positive_rate, _ = measure_coverage(setting, 120)
    assert coverage >= 0.93 and width < 1.6
    assert false_positive_rate <= 0.05 or setting.competitor != "equal"


@given(st.lists(st.floats(0, 1), max_size=8))
def test_holm_matches_step_down_procedure(p_values):
    adjusted = adjust_holm(p_values)
    for level in (0.05, 0.3, 0.9):
        retained = sorted(p_values)
        while retained and retained[0] * len(retained) < level:
            retained.pop(0)
        assert [p < level for p in adjusted] == [p not in retained for p in p_values]

import json
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from train.evaluation.objective import create_objective
from train.evaluation.predictions import Item, Predictions, concatenate_predictions
from train.evaluation.scores import ClassCounts


def make_predictions(labels, probabilities, classes="abcd"):
    items = tuple(Item(f"r{index}", f"r{index}", f"s{index}", label) for index, label in enumerate(labels))
    probabilities = np.array(probabilities, float)
    return Predictions(tuple(classes[: probabilities.shape[1]]), items, probabilities)


def evaluate_predictions(predictions, positive=None):
    return create_objective(predictions.classes, positive).evaluate(predictions)


@given(st.integers(2, 4), st.integers(1, 40), st.integers(0, 999))
def test_metrics_match_scikit_learn(class_count, item_count, seed):
    rng = np.random.default_rng(seed)
    classes = np.array(list("abcd"[:class_count]))
    labels = rng.choice(classes, item_count)
    predictions = make_predictions(labels, rng.integers(1, 5, (item_count, class_count)))  # with ties
    metrics, predicted = evaluate_predictions(predictions), predictions.predicted
    with warnings.catch_warnings(action="ignore"):
        ranking = reference.label_ranking_average_precision_score(
            labels[:, None] == classes, predictions.outputs
        )
        expected = {
            "accuracy": reference.accuracy_score(labels, predicted),
            "balanced_accuracy": reference.balanced_accuracy_score(labels, predicted),
            "kappa": np.nan_to_num(reference.cohen_kappa_score(labels, predicted)),
            "mcc": reference.matthews_corrcoef(labels, predicted),
            "ranking_average_precision": ranking if class_count > 2 else None,
        }
        per_class = reference.precision_recall_fscore_support(
            labels, predicted, labels=classes, zero_division=0
        )
    assert {key: metrics[key] for key in expected} == pytest.approx(expected, abs=1e-9)
    assert np.allclose([list(row.values()) for row in metrics["per_class"].values()], np.transpose(per_class))
    confusion = reference.confusion_matrix(labels, predicted, labels=classes)
    assert json.dumps(metrics["confusion"]["counts"]) == json.dumps(confusion.tolist())


@given(st.integers(0, 999))
def test_weighted_class_counts_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    (actual, predicted), weights = rng.integers(0, 3, (2, 12)), rng.random(12)
    counts = ClassCounts.from_indices(actual, predicted, class_count=4, weights=weights)
    expected = reference.precision_recall_fscore_support(
        actual, predicted, labels=range(4), sample_weight=weights, zero_division=0
    )
    np.testing.assert_allclose([counts.precision, counts.recall, counts.f1, counts.actual], expected)
    assert counts.accuracy == pytest.approx(
        reference.accuracy_score(actual, predicted, sample_weight=weights)
    )


@pytest.mark.parametrize(
    ("labels", "predicted", "positive", "expected"),
    [
        ("aaaabb", "aaabab", "a", ("a", 3 / 4, 1 / 2)),
        ("aaaabb", "aaabab", None, (None, None, None)),
        ("aabbcc", "abbbca", "b", ("b", 1, 3 / 4)),
        ("aabbcc", "abbbca", None, (None, 2 / 3, (3 / 4 + 3 / 4 + 1) / 3)),
        ("aa", "ab", "b", ("b", None, 1 / 2)),
    ],
)
def test_sensitivity_and_specificity_follow_positive_class(labels, predicted, positive, expected):
    classes = sorted({*labels, *predicted})
    one_hot = np.array(list(predicted))[:, None] == np.array(classes)
    metrics = evaluate_predictions(make_predictions(labels, one_hot, classes), positive)
    assert (metrics["positive"], metrics["sensitivity"], metrics["specificity"]) == pytest.approx(expected)
    json.dumps(metrics, allow_nan=False)


def test_pooling_weights_recordings_equally():
    items = [Item(f"long{index}", "long", "s", "a") for index in range(3)] + [
        Item("short", "short", "s", "a")
    ]
    windows = Predictions(
        ("a", "b"), tuple(items), np.array([[0.2, 0.8], [0.4, 0.6], [0.3, 0.7], [0.9, 0.1]])
    )
    assert np.allclose(windows.pool_by_recording().outputs, [[0.3, 0.7], [0.9, 0.1]])
    assert np.allclose(windows.pool_by_subject().outputs, [[0.6, 0.4]])
    metrics = evaluate_predictions(windows, "a")
    levels = metrics["by_window"], metrics["by_recording"], metrics["by_subject"]
    assert [level["accuracy"] for level in levels] == [0.25, 0.5, 1]
    assert [level["unit"] for level in levels] == ["windows", "recordings", "subjects"]


def test_subjects_with_several_labels_have_equal_weight():
    pairs = ["sa", "sb", "sa", "sb", "ta", "tb"]
    items = tuple(Item(f"r{index}", f"r{index}", *pair) for index, pair in enumerate(pairs))
    metrics = evaluate_predictions(Predictions(("a", "b"), items, np.eye(2)[[0, 1, 0, 1, 1, 0]]))
    assert (metrics["accuracy"], metrics["by_window"]["accuracy"]) == (0.5, 2 / 3)
    assert (metrics["by_subject"]["accuracy"], metrics["by_subject"]["count"]) == (0.5, 2)


def test_concatenation_aligns_different_classes():
    folds = make_predictions("d", [[0.1, 0.9]], "ab"), make_predictions("c", [[0.3, 0.7]], "bc")
    concatenated = concatenate_predictions(folds)
    assert concatenated.classes == tuple("abcd")
    assert concatenated.outputs.tolist() == [[0.1, 0.9, 0, 0], [0, 0.3, 0.7, 0]]


def test_auc_equals_fraction_of_concordant_pairs():
    probabilities = np.array([0.1, 0.4, 0.7, 0.4, 0.9])
    predictions = make_predictions("aaabb", np.column_stack([1 - probabilities, probabilities]))
    assert evaluate_predictions(predictions, "b")["auc"] == pytest.approx((1 + 0.5 + 3) / 6)

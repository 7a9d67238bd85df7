import numpy as np
import pytest
from scipy.linalg import subspace_angles
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import SVC

from train.models.classical.heads import ACTIVATIONS, KERNELS, Elm, Softmax, Svm
from train.models.classical.projection import compute_principal_axes, fit_discriminant_projection


def make_clusters(classes, *, count=120, features=5, seed=0):
    labels = np.arange(count) % classes
    rows = 0.3 * np.random.default_rng(seed).standard_normal((count, features))
    return (rows + 0.4 * np.eye(features)[labels]).astype(np.float32), labels


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("kernel", KERNELS)
def test_svm_scores_match_sklearn(kernel, classes):
    (rows, labels), (test_rows, _) = make_clusters(classes), make_clusters(classes, seed=1)
    degree, gamma = KERNELS[kernel]
    options = {"kernel": "poly", "degree": degree, "coef0": 1} if degree else {"kernel": "rbf"}
    reference = SVC(C=2, gamma=gamma, decision_function_shape="ovo", **options).fit(rows, labels)
    scores = Svm.compute_scores(Svm(kernel, 2, 1000).fit(rows, labels, np.ones(len(rows))), test_rows)
    margins = reference.decision_function(test_rows)
    first_class_margins = -margins if classes == 2 else margins[:, : classes - 1].min(1)
    np.testing.assert_allclose(scores[:, 0], first_class_margins, atol=1e-4)
    has_clear_winner = scores.max(1) > 1e-4
    assert has_clear_winner.mean() > 0.9
    np.testing.assert_array_equal(
        scores.argmax(1)[has_clear_winner], reference.predict(test_rows)[has_clear_winner]
    )


def test_svm_limits_rows_per_class():
    assert len(Svm("fine_gaussian", 1, 7).fit(*make_clusters(3), np.ones(120))["vectors"]) <= 21


@pytest.mark.parametrize("classes", [2, 4])
def test_softmax_probabilities_match_sklearn(classes):
    rows, labels = make_clusters(classes)
    scores = Softmax.compute_scores(Softmax(3).fit(rows, labels, np.ones(len(rows))), rows)
    expected = LogisticRegression(C=3).fit(rows, labels).predict_proba(rows)
    np.testing.assert_allclose(softmax(scores, axis=1), expected, atol=1e-3)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_streamed_elm_matches_weighted_ridge(activation):
    (rows, labels), weights = make_clusters(3), np.array([1, 2, 0.5])
    batches = (
        (rows[labels == label], labels[labels == label], np.full(40, weights[label])) for label in range(3)
    )
    arrays = Elm(activation, 0.01, 30, 0).fit_stream(batches, 3)
    hidden = ACTIVATIONS[activation](rows @ arrays["input"] + arrays["offset"]).astype(float)
    variance = np.cov(hidden.T, aweights=weights[labels], bias=True).diagonal().mean()
    reference = Ridge(0.01 * variance * weights[labels].sum()).fit(hidden, np.eye(3)[labels], weights[labels])
    np.testing.assert_allclose(Elm.compute_scores(arrays, rows), reference.predict(hidden), atol=1e-3)


def test_discriminant_subspace_matches_sklearn():
    rows, labels = make_clusters(3)
    actual = fit_discriminant_projection(rows, labels, shrinkage=1e-9)(rows)
    expected = LinearDiscriminantAnalysis().fit_transform(rows, labels)
    assert actual.shape == (120, 2) and subspace_angles(actual, expected).max() < 1e-3


@pytest.mark.parametrize("shape", [(30, 4), (6, 40)])
def test_principal_axes_preserve_inner_products(shape):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((shape[0], 3)) @ rng.standard_normal((3, shape[1]))
    points = rows @ compute_principal_axes(rows)
    assert points.shape[1] == 3
    np.testing.assert_allclose(points @ points.T, rows @ rows.T, atol=1e-9)


@pytest.mark.parametrize("class_count", [2, 3])
def test_softmax_of_a_wide_table_matches_scikit_learn(class_count):
    rng, labels = np.random.default_rng(0), np.arange(60) % class_count
    rows = (rng.standard_normal((60, 1500)) + 0.1 * labels[:, None]).astype(np.float32)
    rows[6] = rows[0]
    training, weights = rows[:40] - rows[:40].mean(0), rng.uniform(0.5, 2, 40)
    reference = LogisticRegression(C=0.01, tol=1e-8, max_iter=1000).fit(training, labels[:40], weights)
    scores = Softmax.compute_scores(Softmax(0.01).fit(training, labels[:40], weights), rows[40:])
    np.testing.assert_allclose(softmax(scores, 1), reference.predict_proba(rows[40:]), atol=0.01)

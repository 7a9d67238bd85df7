"""Probabilities hold for new subjects, and subjects weigh alike in training."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import Ridge

import synth
import train
from synth.core.arrays import NO_DONOR, Batch
from train.models.base import TrainingSet
from train.models.calibration import apply_calibration, compute_evidence, fit_calibration
from train.models.neural.dynamics import _compute_leads
from train.models.ridge import RidgeSolver
from train.models.validation import ExampleInfo, resample_indices

from_arrays = synth.Cohort.from_arrays
UNIFORM = np.array([0.5, 0.5])


def make_noise_split(count=12):
    X = np.random.default_rng(0).standard_normal((2 * count + 200, 2, 64))
    cohort = from_arrays(X, np.arange(len(X)) % 2, subjects=np.arange(len(X)), rate=50)
    return synth.split(cohort, "count", subjects=count)


def compute_confident_share(run):
    return (run.predictions[["p_0", "p_1"]].max(axis=1) > 0.9).mean()


@pytest.mark.parametrize(
    "options",
    [
        {"recipe": "duplicate", "epochs": 8},
        {"recipe": "jitter", "include_real": False, "epochs": 8},
        {"model": "ensemble", "networks": 1, "epochs": 8, "kernels": 84},
        {"readout": False, "calibration_folds": 2, "epochs": 8},
    ],
)
def test_random_labels_give_no_confident_prediction(options):
    assert compute_confident_share(train.fit(make_noise_split(), **options)) < 0.02


def test_network_alone_is_confident_on_random_labels():
    assert compute_confident_share(train.fit(make_noise_split(), readout=False, epochs=8)) > 0.15


@pytest.mark.parametrize("count", [1, 2])
def test_few_subjects_give_ranked_but_moderate_probabilities(count):
    split = synth.split(synth.example_cohort(), "count", subjects=count)
    run = train.fit(split, epochs=4)
    assert run.metrics["auc"] > 0.8 and run.predictions["p_tremor"].between(0.08, 0.92).all()


def calibrate_margins(margins, classes, subjects):
    logits = np.c_[np.zeros(len(margins)), margins][None]
    arrays = fit_calibration(
        compute_evidence(logits, classes, subjects, UNIFORM), [1], UNIFORM, len(set(subjects))
    )
    return apply_calibration(arrays, logits)[:, 1]


@pytest.mark.parametrize("factor", [0.25, 3])
def test_calibration_recovers_the_true_probabilities(factor):
    rng = np.random.default_rng(0)
    log_odds = rng.normal(0, 1.5, 4000)
    classes = (rng.random(4000) < expit(log_odds)).astype(int)
    probabilities = calibrate_margins(log_odds / factor, classes, np.arange(4000))
    np.testing.assert_allclose(probabilities, expit(log_odds), atol=0.03)


def test_repeated_windows_of_a_subject_add_no_confidence():
    classes = np.arange(6) % 2
    margins, subjects = 2.0 * classes - 1, np.arange(6)
    once = calibrate_margins(margins, classes, subjects)
    np.testing.assert_allclose(
        calibrate_margins(*np.tile([margins], 50), np.tile(classes, 50), np.tile(subjects, 50))[:6], once
    )
    more_subjects = calibrate_margins(np.tile(margins, 50), np.tile(classes, 50), np.arange(300))
    assert once.max() < 0.85 and more_subjects.max() > 0.98


@pytest.mark.parametrize("options", [{"epochs": 8}, {"model": "spectrum"}])
def test_heavily_recorded_subject_does_not_dominate(options):
    rng, time = np.random.default_rng(0), np.arange(64)

    def make_signals(has_tone):
        tones = np.sin(time + 7 * rng.random((len(has_tone), 1, 1)))
        return rng.standard_normal((len(has_tone), 1, 64)) + 1.5 * tones * has_tone[:, None, None]

    # One more patient has 100 times the recordings of the others, and no tone in any.
    labels, has_tone = np.r_[np.arange(48) % 2, np.ones(200, int)], np.r_[np.arange(48) % 2, np.zeros(200)]
    subjects = np.r_[np.arange(48) % 24, np.full(200, 24)]
    run = train.fit(from_arrays(make_signals(has_tone), labels, subjects=subjects, rate=50), **options)
    expected = np.arange(200) % 2
    assert (run.predict(make_signals(expected), abstain=False) == expected).mean() > 0.85


def test_samples_follow_their_donors_into_folds():
    cohort = make_noise_split(4).training
    donors = np.array([[0, NO_DONOR], [0, 2], [4, 6], [NO_DONOR, NO_DONOR]])
    batch = Batch("0", np.empty((4, 0, 0)), np.ones(4), np.ones(4), donors, is_untraced=np.arange(4) == 3)
    folds = list(ExampleInfo.from_batches(TrainingSet(cohort), [batch]).iter_folds(8, 0))
    assert sorted(np.concatenate([validation for _, validation in folds])) == list(range(8))
    for training, validation in folds:
        expected = [8 + row for row in range(3) if not set(donors[row]) & set(validation)]
        assert training.tolist() == [*np.setdiff1d(range(8), validation), *expected]


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.floats(0.01, 100), min_size=1, max_size=20), st.integers(1, 200))
def test_resampled_counts_are_within_one_of_their_expectation(weights, size):
    weights = np.array(weights)
    indices = resample_indices(np.arange(len(weights)), weights, size, np.random.default_rng(0))
    np.testing.assert_allclose(
        np.bincount(indices, minlength=len(weights)), size * weights / weights.sum(), atol=1
    )


@pytest.mark.parametrize("shape", [(30, 80), (80, 30)])
def test_ridge_on_a_subset_matches_sklearn(shape):
    rng, rows = np.random.default_rng(0), np.arange(5, shape[0])
    features, targets, weights = (
        rng.normal(1, 1, shape),
        rng.normal(size=(shape[0], 2)),
        rng.random(len(rows)),
    )
    coefficients, bias = RidgeSolver(features, targets).solve(rows, weights, 0.01)
    reference = Ridge(0.01 * shape[1]).fit(features[rows], targets[rows], weights / weights.sum())
    np.testing.assert_allclose(
        np.c_[coefficients, bias], np.c_[reference.coef_, reference.intercept_], atol=1e-9
    )


def test_leads_match_the_cross_correlation():
    x, y = values = np.random.default_rng(0).standard_normal((2, 100)).astype(np.float32)
    correlation = np.correlate((y - y.mean()) / y.std(), (x - x.mean()) / x.std(), "full") / 100
    asymmetry = correlation[99:] - correlation[99::-1]
    expected = [asymmetry[2**octave : 2 ** (octave + 1)].sum() for octave in range(5)]
    np.testing.assert_allclose(_compute_leads(values[None], 100)[0].ravel(), expected, atol=1e-4)

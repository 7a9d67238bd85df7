"""Models on a numeric target. `Estimator` is checked against scikit-learn called directly."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import synth
from synth.core.arrays import Batch
from synth.errors import InputError
from train.evaluation.objective import create_objective
from train.models.base import MODELS, FitOptions, TrainingSet
from train.models.external import Estimator


@given(seed=st.integers(0, 999), synthetic_count=st.integers(1, 8))
def test_regressor_fits_real_and_synthetic_targets(seed, synthetic_count):
    rng = np.random.default_rng(seed)
    signals = rng.standard_normal((12 + synthetic_count, 2, 20), np.float32)
    targets = rng.normal(50, 10, len(signals))
    real = synth.Cohort.from_arrays(signals[:12], target=targets[:12], subjects=np.arange(12), rate=50)
    lengths, rates = np.full(synthetic_count, 20), np.full(synthetic_count, 50.0)
    batch = Batch("", signals[12:], lengths, rates, np.zeros((synthetic_count, 1), int), targets=targets[12:])
    model = Estimator(Ridge(), input="flat")
    fitted = model.fit(TrainingSet(real, lambda epoch: [batch]), FitOptions())
    held_out = rng.standard_normal((5, 2, 20))
    expected = Ridge().fit(np.float64(signals).reshape(-1, 40), targets).predict(held_out.reshape(5, 40))
    assert fitted.classes == ()
    np.testing.assert_allclose(model.predict(fitted, list(held_out), np.full(5, 50.0)), expected[:, None])


@pytest.mark.parametrize(
    "wrap",
    [
        lambda estimator: estimator,
        lambda estimator: make_pipeline(StandardScaler(), estimator),
        lambda estimator: GridSearchCV(estimator, {"tol": [0.1]}),
    ],
)
def test_estimator_type_must_match_target_kind(wrap):
    classification, regression = create_objective(["a", "b"]), create_objective([])
    classifier, regressor = Estimator(wrap(LogisticRegression())), Estimator(wrap(Ridge()))
    classifier.check_objective(classification)
    regressor.check_objective(regression)
    with pytest.raises(InputError, match="Give a regressor"):
        classifier.check_objective(regression)
    with pytest.raises(InputError, match="Give a classifier"):
        regressor.check_objective(classification)


@pytest.mark.parametrize("are_targets_valid", [True, False])
def test_readout_weights_samples_by_their_validated_benefit(are_targets_valid):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((120, 10), np.float32)
    targets = rows.sum(1) if are_targets_valid else np.r_[rows[:12].sum(1), -rows[12:].sum(1)]
    real = synth.Cohort.from_arrays(rows[:12], target=targets[:12])
    donors = np.arange(108)[:, None] % 12
    batch = Batch("", rows[12:, :, None], np.ones(108, int), np.zeros(108), donors, targets=targets[12:])
    fitted = MODELS.build_plugin("linear").fit(TrainingSet(real, lambda epoch: [batch]), FitOptions())
    assert (fitted.choices["regression.sample_share"] > 0) == are_targets_valid

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_curve

from train.evaluation.objective import compute_roc_curve


@given(st.integers(2, 40), st.integers(1, 30), st.integers(0, 999))
def test_roc_curve_matches_scikit_learn(count, level_count, seed):
    rng = np.random.default_rng(seed)
    is_positive = np.r_[True, False, rng.random(count - 2) < 0.4]
    scores, weights = rng.integers(level_count, size=count) / 7, rng.choice([0.5, 1], count)
    expected = roc_curve(is_positive, scores, sample_weight=weights)[:2]
    np.testing.assert_allclose(compute_roc_curve(is_positive, scores, weights), expected)

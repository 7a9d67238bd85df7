"""The kernels of the default model against scipy and plain numpy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

from train.models.neural import measurements
from train.models.neural.descriptors import extract_features
from train.models.neural.recurrence import run_recurrence

UNIT_SCALING = {"centre": np.zeros(1), "gain": np.ones(1), "rate": np.ones(1), "is_locked": np.zeros(1)}


@given(st.integers(8, 300), st.integers(0, 99), st.sampled_from([1e-20, 1, 1e20]))
def test_measurements_match_references(length, seed, unit):
    stack = (unit * (np.random.default_rng(seed).gamma(2, size=(2, 3, length)) + 50)).astype(np.float32)
    measured, z_scores = measurements.measure_stack(stack, 64), stats.zscore(stack.astype(float), -1)
    np.testing.assert_allclose(measured.std[..., 0], stack.std(-1, float), rtol=1e-6)
    for order in range(3):
        values = np.diff(z_scores, order)
        moments = values.var(-1), stats.skew(values, -1), stats.kurtosis(values, -1, fisher=False)
        expected = np.stack([*moments, np.abs(stats.zscore(values, -1)).mean(-1)], -1)
        np.testing.assert_allclose(measured.moments[:, :, order], expected, atol=1e-4)
        extremes = np.stack([values.min(-1), values.max(-1)], -1)
        np.testing.assert_allclose(measured.quantiles[:, :, order][..., [0, -1]], extremes, atol=1e-5)
    last_frame = z_scores[..., -8:]
    expected = last_frame.mean(-1), np.abs(last_frame).mean(-1), last_frame.max(-1), last_frame.min(-1)
    np.testing.assert_allclose(measured.frame_values[..., -1], np.stack(expected, -1), atol=1e-5)
    detrended = signal.detrend(z_scores)
    products = (detrended**2).sum(-1), (detrended[..., 1:] * detrended[..., :-1]).sum(-1)
    np.testing.assert_allclose(measured.covariances[..., :2], np.stack(products, -1) / length, atol=1e-5)
    np.testing.assert_allclose(measured.channel_covariances[0, :, 0], np.corrcoef(z_scores[0]), atol=1e-5)


def test_features_match_reference_values():
    x = np.random.default_rng(0).gamma(2, size=(1, 1, 1001)).astype(np.float32)
    [(summary, _)] = extract_features(UNIT_SCALING | {"window": np.array([1001])}, list(x), np.ones(1))
    features = summary[1 + 2 * measurements.measure_stack(x, 1001).band_powers.size + 2 * 9 :]
    np.testing.assert_allclose(np.sinh(features[[0, 4, 8]]) / 3, np.quantile(x, [0, 0.5, 1]), rtol=1e-4)
    assert np.sinh(features[10]) == pytest.approx(stats.skew(x.ravel()), rel=1e-3)
    assert features[13] == pytest.approx(np.diff(x.ravel() > x.mean()).mean())
    tone = np.sin(2 * np.pi * np.arange(1000, dtype=np.float32) / 20)[None, None]
    covariances = measurements.compute_autocovariances(tone, np.array([10, 20]), 1000)[0, 0, :3]
    assert 2 * covariances == pytest.approx([1, -0.99, 0.98], abs=0.01)
    assert measurements.compute_band_powers(tone, (0, 0.02, 0.05, 0.1, 0.5)).argmax() == 2


def test_features_do_not_depend_on_other_signals():
    rng, arrays = np.random.default_rng(0), UNIT_SCALING | {"window": np.array([100])}
    signals = [rng.standard_normal((1, length), np.float32) for length in (101, 40, 100, 3, 100, 99)]
    rates = np.array([1, 1, 1, 1, 2, 1.0])
    for values, rate, row in zip(signals, rates, extract_features(arrays, signals, rates), strict=True):
        np.testing.assert_equal(row, extract_features(arrays, [values], rate[None])[0])


def test_gate_activation_matches_tanh():
    sums = np.r_[np.linspace(-25, 25, 2001), -1e30, 1e30].astype(np.float32)
    weights, inputs = np.zeros((2, 4, 1), np.float32), np.zeros((2, len(sums), 1), np.float32)
    gates = run_recurrence(weights, weights, inputs, np.tile(sums[:, None], (2, 1, 4)), [len(sums)]).gates[0]
    np.testing.assert_allclose(gates, np.tanh(sums[:, None] * [0.5, 0.5, 1, 0.5]), atol=5e-7)

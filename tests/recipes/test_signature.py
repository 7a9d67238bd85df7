"""A window's signature is inverted by Gaussian synthesis and by filtering."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from synth.recipes.generative.signature import SignatureLayout


def test_signature_matches_closed_form_of_autoregression():
    noise, layout = np.random.default_rng(0).normal(size=(2, 200_000)), SignatureLayout(2, 256)
    values = lfilter([1], [1, -0.6], np.array([[1, 0], [0.8, 0.6]]) @ noise) + np.array([[3], [-1]])
    levels, log_powers, correlations = layout.split_parts(layout.compute_signatures(values))
    frequencies = np.pi * (layout.edges[1:] + layout.edges[:-1] - 1) / 2 / 256
    assert_allclose(levels, [3, -1], atol=0.03)
    assert_allclose(log_powers[0], -np.log(1.36 - 1.2 * np.cos(frequencies)), atol=0.1)
    assert_allclose(correlations, np.arctanh(0.98 * 0.8), atol=0.02)  # Fisher's z for two channels


def test_gaussian_synthesis_has_expected_signature():
    rng, layout = np.random.default_rng(0), SignatureLayout(3, 64, max_band_count=8)
    expected = rng.normal(0, 0.5, layout.size)
    values = layout.synthesise_signals(expected, rng.normal(size=(3, 100_000)))
    assert_allclose(layout.compute_signatures(values), expected, atol=0.1)


@settings(max_examples=20)
@given(channel_count=st.integers(1, 4), length=st.integers(1, 100), layout_length=st.integers(1, 100))
def test_imposed_levels_and_powers_are_exact(channel_count, length, layout_length):
    layout = SignatureLayout(channel_count, layout_length)
    source, noise = np.random.default_rng(0).normal(size=(2, 3, channel_count, length))
    expected = layout.compute_signatures(source.cumsum(-1))
    values = layout.impose_signatures(expected, noise)
    for actual_part, expected_part in zip(
        layout.split_parts(layout.compute_signatures(values))[:2], layout.split_parts(expected), strict=False
    ):
        assert_allclose(actual_part, expected_part, atol=1e-6)
    assert_array_equal(layout.impose_signatures(expected[1], noise[1]), values[1])

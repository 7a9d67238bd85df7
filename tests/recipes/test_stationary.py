"""Stationary recordings get new realisations, and recordings whose timing matters do not."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import chirp, hilbert, lfilter
from scipy.stats import skew

import synth
from synth.recipes.imf.stationary import FADE_POINTS, Loop, draw_realisation, find_loop
from synth.recipes.kernels.virtual import read_loop, rotate_phases

TIME = np.arange(240)


def make_beats(times):
    """Return a narrow peak and a wide, lower one after it at each of `times`."""
    delays = TIME - np.c_[times]
    return (np.exp(-((delays / 2) ** 2)) + 0.3 * np.exp(-(((delays - 12) / 4) ** 2))).sum(0)


def compute_donor_correlations(X, **options):
    samples, _, donors = synth.augment(X, [0] * len(X), per_class=60, return_donors=True, **options)
    return np.array([np.corrcoef(a[0], b[0])[0, 1] for a, b in zip(samples, X[donors[:, 0]], strict=True)])


@given(st.integers(12, 40), st.integers(0, 8), st.integers(0, 39), st.integers(0, 999))
def test_read_loop_matches_modular_indexing(period, seam, start, seed):
    rng, start = np.random.default_rng(seed), start % period
    modes, fade, out = rng.standard_normal((2, 2, 60)), rng.random((2, 12)), np.empty((2, 2, 60))
    read_loop(modes, seam, period, start, fade, out)
    loop = modes[..., seam : seam + period].copy()
    loop[..., :12] = fade[0] * loop[..., :12] + fade[1] * modes[..., seam + period : seam + period + 12]
    np.testing.assert_allclose(out, loop[..., (start + np.arange(60)) % period], atol=1e-12)


def test_phase_rotation_matches_analytic_signal():
    modes = np.diff(np.random.default_rng(0).standard_normal((3, 2, 241)))
    angles, expected = np.array([1.0, 4.0]), modes.copy()
    expected[:2] = (hilbert(modes[:2]) * np.exp(-1j * angles)[:, None, None]).real
    rotate_phases(modes, find_loop(modes).quadrature, angles)
    np.testing.assert_allclose(modes, expected, atol=1e-5)


def test_cross_fade_preserves_variance_of_noise():
    modes, rng = np.random.default_rng(0).standard_normal((1, 4000, 64)), np.random.default_rng(1)
    realisation = draw_realisation(modes, Loop(64 - FADE_POINTS, modes[:0]), rng)
    np.testing.assert_allclose(realisation.std((0, 1)), 1, atol=0.05)


def test_noise_gets_new_waveforms_unless_disabled():
    X = lfilter([1], [1, -0.8], np.random.default_rng(0).standard_normal((6, 2, 240)))
    assert np.median(np.abs(compute_donor_correlations(X, pace=0.001))) < 0.3
    assert compute_donor_correlations(X, pace=0.001, random_phase=False).min() > 0.8


def test_regular_beats_start_anywhere_and_keep_their_shape():
    rng = np.random.default_rng(0)
    X = np.array([[make_beats(np.arange(-60, 300, 48) + offset)] for offset in range(0, 48, 8)])
    X += 0.01 * rng.standard_normal(X.shape)
    samples, _ = synth.augment(X, [0] * 6, per_class=60)
    assert np.median(compute_donor_correlations(X)) < 0.3
    np.testing.assert_allclose(skew(samples, 2), skew(X, 2).mean(), rtol=0.2)
    peaks = 20 + samples[:, 0, 20:-20].argmax(1)
    following, preceding = (samples[np.arange(60), 0, peaks + delay] for delay in (12, -12))
    assert (following - preceding > 0.15).all()


@pytest.mark.parametrize(
    "signal",
    [make_beats([10, 45, 120, 150, 215]), make_beats([80]), TIME / 240, 1.0 * (TIME > 100)],
    ids=["irregular beats", "single event", "trend", "step"],
)
def test_recording_with_timing_has_no_loop(signal):
    noise = 0.02 * np.random.default_rng(0).standard_normal((1, 1, 240))
    assert find_loop(noise) is not None and find_loop(noise + signal - signal.mean()) is None


def test_pulse_among_noise_channels_keeps_its_shape():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((8, 3, 240))
    phases = np.cumsum(rng.uniform(0.2, 0.7, (8, 240)), 1)
    X[:, 0] = np.cos(phases) + 0.5 * np.cos(2 * phases)
    samples, _ = synth.augment(X, [0] * 8, per_class=40)
    assert skew(samples[:, 0], 1).mean() == pytest.approx(skew(X[:, 0], 1).mean(), rel=0.25)


@pytest.mark.parametrize("kind", ["chirp", "induced response"])
def test_time_course_of_a_class_is_preserved(kind):
    rng = np.random.default_rng(0)
    if kind == "chirp":
        X = np.array([[chirp(TIME, 0.05, 240, 0.2, phi=phase)] for phase in rng.uniform(0, 360, 16)])
    else:
        X = rng.standard_normal((16, 1, 240)) * np.where(TIME < 120, 1, 1.7)
    samples, _ = synth.augment(X, [0] * 16, per_class=60)
    real, synthetic = (np.diff(values).std((0, 1)) for values in (X, samples))
    ratios = [profile[130:].mean() / profile[:110].mean() for profile in (real, synthetic)]
    assert ratios[1] == pytest.approx(ratios[0], rel=0.1)

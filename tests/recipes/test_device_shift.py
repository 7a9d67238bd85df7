"""`device_shift` changes only what the declared sensors allow, and each setting has its stated effect."""

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.transform import Rotation

import synth

UNCHANGED = {"degrees": 0, "places": 0, "near": 0, "mirror": 0, "polarity": 0}
UNCHANGED |= {"gain": 0, "tilt": 0, "bandwidth": 1, "noise": 0}
SIGNAL = np.random.default_rng(0).normal(size=(6, 256))
MOTION = {"channels": ["a1", "a2", "a3", "g1", "g2", "g3"], "sensors": {"acc": "a*", "gyro": "g*"}}
MOTION["units"] = ["g"] * 3 + ["rad/s"] * 3
RING = {"sensors": {"band": {"channels": "*", "kind": "ring"}}}


def make_samples(signal, settings, **cohort):
    cohort = synth.Cohort.from_arrays(signal[None], ["a"], rate=50, **cohort)
    return synth.make(cohort, recipe={"name": "device_shift", **settings}, per_class=200)["signal"].values


def fit_mixing(samples):
    return samples @ np.linalg.pinv(SIGNAL)


def test_neutral_settings_copy_the_recording():
    assert np.allclose(make_samples(SIGNAL, UNCHANGED, **MOTION), SIGNAL, atol=1e-5)


def test_sensors_share_one_uniform_rotation():
    mixing = fit_mixing(make_samples(SIGNAL, UNCHANGED | {"degrees": 180}, **MOTION))
    rotations = mixing[:, :3, :3]
    assert np.allclose(mixing, np.kron(np.eye(2), rotations), atol=1e-4)
    assert np.allclose(rotations @ rotations.mT, np.eye(3), atol=1e-4)
    expected = Rotation.random(5000, rng=0).magnitude()
    assert stats.ks_2samp(Rotation.from_matrix(rotations).magnitude(), expected).pvalue > 0.01


@pytest.mark.parametrize(("settings", "limit"), [({"degrees": 20}, 20), ({"degrees": 180, "near": 1}, 45)])
def test_rotation_reaches_its_limit_and_no_further(settings, limit):
    rotations = fit_mixing(make_samples(SIGNAL, UNCHANGED | settings, **MOTION))[:, :3, :3]
    assert 0.95 * limit < np.degrees(Rotation.from_matrix(rotations).magnitude()).max() < limit + 0.01


@pytest.mark.parametrize(
    ("settings", "count"), [({"places": 1}, 3), ({"places": None}, 6), ({"places": None, "mirror": 0.5}, 12)]
)
def test_ring_keeps_its_neighbours(settings, count):
    orders = fit_mixing(make_samples(SIGNAL, UNCHANGED | settings, **RING)).argmax(2)
    assert len(np.unique(orders, axis=0)) == count and set((np.diff(orders) % 6).flat) <= {1, 5}


def test_channels_without_sensors_are_neither_mixed_nor_inverted():
    mixing = fit_mixing(make_samples(SIGNAL, {"tilt": 0, "bandwidth": 1, "noise": 0}, units="g"))
    assert np.allclose(mixing, mixing[:, :1, :1] * np.eye(6), atol=0.1) and (mixing[:, 0, 0] > 0).all()


@pytest.mark.parametrize(("units", "expected"), [("mV", 0.25), (None, 0.25), ("N", 0)])
def test_only_leads_are_inverted(units, expected):
    samples = make_samples(SIGNAL[:1], UNCHANGED | {"polarity": 0.25}, units=units)
    assert (samples[:, 0] @ SIGNAL[0] < 0).mean() == pytest.approx(expected, abs=0.08 * bool(expected))


def test_gain_is_log_normal_by_unit_and_keeps_gravity():
    signal = SIGNAL - SIGNAL.mean(1, keepdims=True) + np.c_[[0, 0, 30, 0, 0, 0]]
    samples = make_samples(signal, UNCHANGED | {"gain": 0.5}, **MOTION)
    log_gains = np.log(samples.std(2) / signal.std(1))
    assert np.allclose(log_gains, log_gains[:, [0, 0, 0, 3, 3, 3]], atol=1e-3)
    assert np.allclose(log_gains.std(0), 0.5, atol=0.07) and abs(np.corrcoef(log_gains.T)[0, 3]) < 0.2
    assert np.allclose(
        np.linalg.norm(make_samples(signal, {"noise": 0}, **MOTION)[:, :3].mean(2), axis=1), 30
    )


def test_tilt_cutoff_and_noise_shape_the_spectrum():
    def compute_log_response(**settings):
        samples = make_samples(SIGNAL, UNCHANGED | settings, units="g")
        return np.log(
            np.linalg.norm(np.fft.rfft(samples), axis=1) / np.linalg.norm(np.fft.rfft(SIGNAL), axis=0)
        )

    slopes = np.polyfit(np.log(np.arange(10, 120)), compute_log_response(tilt=0.3)[:, 10:120].T, 1)[0]
    assert slopes.std() == pytest.approx(0.3, abs=0.04)
    response = compute_log_response(bandwidth=0.5)
    assert (
        0.4 < (response[:, -8:].mean(1) < -0.05).mean() < 0.6
        and np.ptp(response[:, 2:40], axis=1).max() < 0.2
    )
    ratios = (make_samples(SIGNAL, UNCHANGED | {"noise": 0.2}) - SIGNAL).std((1, 2))
    assert ratios.min() < 0.02 and ratios.max() == pytest.approx(0.2, abs=0.02)


def test_undeclared_force_stays_above_zero():
    force = np.maximum(np.sin(np.arange(256) / 6), 0)[None].repeat(2, 0)
    assert make_samples(force, {}, units="N").min() == 0

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import spectrogram
from scipy.stats import special_ortho_group

from synth.cohort.types import Cohort, Traits
from synth.errors import InputError
from tests.builders import make_recording
from train.models.base import MODELS

RATE = 25.0
NOISE = np.random.default_rng(0).standard_normal((6, 400)).astype(np.float32)


def extract_features(*signals, units=("g",) * 6, **settings):
    model = MODELS.build_plugin({"name": "spectrum", **settings})
    cohort = Cohort((make_recording("s", "a", NOISE, rate=RATE),), Traits(tuple("abcdef"), units))
    return model.extract_features(model.fit_preprocessing(cohort, 0), signals, np.full(len(signals), RATE))


def test_band_power_matches_median_of_scipy_spectrogram():
    taper = np.hanning(34)[1:-1]
    _, _, density = spectrogram(NOISE, RATE, taper, noverlap=16, detrend="linear")
    power = density.reshape(2, 3, 17, -1).sum(1) * RATE / 32
    inner_bands = (
        power[:, 2:13:2] / 2 + power[:, 3:14:2] + power[:, 4:15:2] / 2
    )  # an edge bin is shared by two bands
    expected = np.median(inner_bands, -1) / NOISE.std(1).reshape(2, 3).mean(1)[:, None] ** 2
    np.testing.assert_allclose(
        extract_features(NOISE, axes=3).reshape(2, 8)[:, 1:7], np.log(expected), atol=1e-4
    )


@given(st.integers(0, 999))
def test_features_are_rotation_invariant(seed):
    anisotropic = NOISE * np.c_[[1, 5, 25, 1, 5, 25]]
    rotated = (special_ortho_group.rvs(3, random_state=seed) @ anisotropic.reshape(2, 3, -1)).reshape(6, -1)
    np.testing.assert_allclose(*extract_features(anisotropic, rotated, axes=3), atol=1e-4)
    assert np.abs(np.subtract(*extract_features(anisotropic, rotated))).max() > 0.1


def test_features_are_robust_to_spike():
    with_spike = NOISE.copy()
    with_spike[:, 200] += 1000
    assert np.abs(np.subtract(*extract_features(NOISE, with_spike, axes=3))).max() < 0.3


@pytest.mark.parametrize("length", [1, 2, 5, 31])
def test_short_signal_gives_finite_features(length):
    assert np.isfinite(extract_features(NOISE[:, :length])).all()


@pytest.mark.parametrize(("axes", "units"), [(4, "gggggg"), (3, "ggVVVV")])
def test_axes_must_partition_channels_by_unit(axes, units):
    with pytest.raises(InputError, match=f"model.axes={axes} does not divide"):
        extract_features(NOISE, axes=axes, units=tuple(units))

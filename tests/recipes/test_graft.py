import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from synth.cohort.types import Cohort, Traits
from synth.core.arrays import Modes
from synth.recipes.training_data import DonorPool
from tests.builders import make_recording
from tests.recipes.pools import collect_samples, fit_named_recipe

RATE = 100.0
TIME = np.arange(1000) / RATE
FREQUENCIES = 5, 8, 11


def build_tone_pool(amplitudes, units):
    """Build recordings of a ramp plus one tone, with (recording, channel) `amplitudes`."""
    recordings, modes = [], []
    for index, (frequency, amplitude) in enumerate(zip(FREQUENCIES, amplitudes, strict=True)):
        tone = np.outer(amplitude, np.sin(2 * np.pi * frequency * TIME))
        ramp = np.outer(np.ones(len(units)), index + TIME)
        recordings.append(make_recording(f"s{index}", "a", ramp + tone, rate=RATE))
        modes.append(Modes(tone[None], ramp, np.zeros(1, bool)))
    return DonorPool(Cohort(tuple(recordings), Traits(tuple("xyz"[: len(units)]), units)), modes)


def iter_grafts(pool):
    """Yield the fast component, the carrier and the donor of each sample."""
    for _, signal, (carrier, donor) in collect_samples(
        fit_named_recipe(pool, "graft", band=[2, None], per_class=12)
    ):
        yield signal - pool.modes[carrier].residue, carrier, donor


@given(st.lists(st.floats(0.05, 20), min_size=3, max_size=3))
def test_graft_has_donor_frequency_and_carrier_amplitude(amplitudes):
    for (fast,), carrier, donor in iter_grafts(build_tone_pool(np.c_[amplitudes], ("mm",))):
        assert np.abs(np.fft.rfft(fast)).argmax() / 10 == pytest.approx(FREQUENCIES[donor], abs=0.15)
        assert fast.std() == pytest.approx(amplitudes[carrier] / np.sqrt(2), rel=0.02)


def test_gain_is_per_unit_and_preserves_donor_direction():
    amplitudes = np.array([[3.0, 4.0, 100.0], [12.0, 5.0, 1.0], [1.0, 0.5, 30.0]])
    for fast, carrier, donor in iter_grafts(build_tone_pool(amplitudes, ("g", "g", "rad/s"))):
        direction = amplitudes[donor, :2] / np.hypot(*amplitudes[donor, :2])
        expected = [*(np.hypot(*amplitudes[carrier, :2]) * direction), amplitudes[carrier, 2]]
        np.testing.assert_allclose(np.sqrt(2) * fast.std(1), expected, rtol=0.02)


def test_carrier_without_fast_component_gets_unscaled_donor():
    amplitudes = [0.0, 2.0, 3.0]
    pairs = [
        (fast, donor)
        for fast, carrier, donor in iter_grafts(build_tone_pool(np.c_[amplitudes], ("mm",)))
        if carrier == 0
    ]
    assert pairs and all(
        fast.std() == pytest.approx(amplitudes[donor] / np.sqrt(2), rel=0.02) for fast, donor in pairs
    )

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import synth

TIME = np.arange(2000) / 200
INTERIOR = slice(1, 9)  # seconds


@given(start=st.floats(4, 15), slope=st.floats(0, 1.5), amplitude=st.floats(1e-6, 1e3))
def test_instantaneous_recovers_modulated_chirp(start, slope, amplitude):
    envelope = amplitude * (2 + np.sin(TIME))
    chirp = envelope * np.cos(2 * np.pi * (start * TIME + slope * TIME**2 / 2))
    modes = synth.decompose(
        [chirp, np.cos(2 * np.pi * 3 * TIME)], method="emd", rate=200, channels=["a", "b"]
    )
    first_mode = synth.instantaneous(modes).isel(mode=0).sel(time=INTERIOR)
    time = first_mode["time"].values
    np.testing.assert_allclose(
        first_mode["amplitude"].sel(channel="a"), amplitude * (2 + np.sin(time)), rtol=0.06
    )
    assert np.abs(first_mode["frequency"].sel(channel="a") - start - slope * time).median() < 0.1
    assert first_mode["frequency"].sel(channel="b").median() == pytest.approx(3, abs=0.02)


def test_hilbert_spectrum_bins_squared_amplitude_by_frequency():
    tones = 2 * np.sin(2 * np.pi * 5 * TIME) + np.sin(2 * np.pi * 25 * TIME)
    spectrum = synth.hilbert_spectrum(synth.decompose(tones, rate=200), edges=[2, 10, 15, 35])
    np.testing.assert_allclose(spectrum.sel(channel=0, time=INTERIOR).mean("time"), [4, 0, 1], atol=0.05)
    assert synth.plot_hilbert_spectrum(spectrum).axes[0].get_ylabel() == "frequency (Hz)"


def test_instantaneous_excludes_store_padding():
    signals = [np.sin(2 * np.pi * 7 * TIME[None, :length]) for length in (400, 900)]
    store = synth.decompose_cohort(synth.Cohort.from_arrays(signals, ["a", "b"], rate=200))
    analytic = synth.instantaneous(store.isel(recording=0))
    assert analytic.sizes["time"] == 400 and analytic["frequency"][0].median() == pytest.approx(7, abs=0.05)
    assert not synth.hilbert_spectrum(synth.decompose(np.ones(50))).any()
    with pytest.raises(synth.InputError, match="isel"):
        synth.instantaneous(store)

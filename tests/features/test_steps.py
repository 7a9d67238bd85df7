import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, signal

from synth.core.arrays import Batch, pad_signals
from synth.errors import InputError
from synth.features import spectrogram
from synth.features.base import FEATURES
from tests.builders import make_tone_cohort

parametrize_steps = pytest.mark.parametrize("name", FEATURES.list_names())


def compute_row(settings, values, rate):
    return FEATURES.build_plugin(settings).compute_rows([values], [rate]).reshape(len(values), -1)


@pytest.mark.parametrize(
    ("block", "taper", "make_window"), [(1 << 19, "hamming", np.hamming), (4000, "rectangular", np.ones)]
)
def test_spectrogram_matches_scipy_frame_mean(block, taper, make_window, monkeypatch):
    monkeypatch.setattr(spectrogram, "MAX_BLOCK_VALUES", block)
    values = np.random.default_rng(0).standard_normal((2, 333))
    options = {"nfft": 1024, "detrend": False, "scaling": "spectrum", "return_onesided": False}
    *_, frames = signal.spectrogram(values, 200, make_window(40), noverlap=30, **options)
    actual = compute_row({"name": "spectrogram", "taper": taper}, values, 200)
    np.testing.assert_allclose(actual, frames.mean(-1)[:, :513] ** 0.25, 1e-5)


def test_tone_peaks_in_its_band():
    tone = np.sin(2 * np.pi * 65 * np.arange(40) / 200)[None]
    assert compute_row({"name": "spectrogram", "bands": 10}, tone, 200).argmax() == 6


def test_emg_features_match_worked_example():
    values = np.array([[1, 1, -2, -2, 0, 0, 3, 1]], float)
    expected = [10 / 8, np.sqrt(20 / 8), 10 / 2, 2 / 2, 2 / 2]
    np.testing.assert_allclose(compute_row({"name": "emg", "order": 0}, values, 4)[0], expected, 1e-6)


def test_autoregression_matches_levinsons_recursion_and_the_process():
    values = signal.lfilter([1], [1, -0.6, 0.3], np.random.default_rng(0).standard_normal(5000))
    centred = values - values.mean()
    lags = np.correlate(centred, centred, "full")[4999:]
    actual = compute_row("emg", values[None], 200)[0, 5:]
    np.testing.assert_allclose(actual, linalg.solve_toeplitz(lags[:4], lags[1:5]), 1e-5)
    np.testing.assert_allclose(actual, [0.6, -0.3, 0, 0], atol=0.05)


@parametrize_steps
@given(lengths=st.lists(st.sampled_from([6, 20, 21, 90]), min_size=1, max_size=6))
def test_batch_rows_equal_single_rows(name, lengths):
    rng = np.random.default_rng(0)
    signals = [rng.standard_normal((2, length), np.float32) for length in lengths]
    rates = rng.choice([50.0, 100.0], len(lengths))
    batch = Batch("a", pad_signals(signals), np.array(lengths), rates, np.arange(len(lengths))[:, None])
    rows = FEATURES.build_plugin(name).transform_batch(batch)
    expected = [compute_row(name, *sample).ravel() for sample in zip(signals, rates, strict=True)]
    np.testing.assert_array_equal(rows.values[:, :, 0], expected)
    assert (rows.lengths == 1).all() and (rows.donors == batch.donors).all()


@parametrize_steps
def test_transform_cohort_preserves_ids_and_names_features(name):
    signals = make_tone_cohort()
    rows = FEATURES.build_plugin(name).transform_cohort(signals)
    assert rows.traits.kind == "rows"
    for recording, row in zip(signals.recordings, rows.recordings, strict=True):
        assert (row.id, row.fingerprint) == (recording.id, recording.fingerprint)
        assert row.values.shape == (len(set(rows.traits.channels)), 1)


@parametrize_steps
def test_constant_channel_gives_finite_features(name):
    assert np.isfinite(compute_row(name, np.array([[0.0] * 40, [3.0] * 40]), 200)).all()


@parametrize_steps
def test_table_input_raises_input_error(name):
    step = FEATURES.build_plugin(name)
    with pytest.raises(InputError, match="features=none"):
        step.transform_cohort(step.transform_cohort(make_tone_cohort()))


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"name": "spectrogram", "fft": 16}, "features.fft"),
        ({"name": "spectrogram", "bands": 600}, "bands=600"),
        ({"name": "emg", "order": 32}, "features.order"),
    ],
)
def test_invalid_setting_error_names_key(settings, key):
    with pytest.raises(InputError, match=key):
        compute_row(settings, np.ones((1, 30)), 200)

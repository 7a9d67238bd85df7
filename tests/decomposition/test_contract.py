"""The contract of every decomposition method, including edge cases."""

import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import synth
from synth.decomposition.registry import METHODS

RNG = np.random.default_rng(0)
NOISE, TIME = RNG.standard_normal((2, 300)), np.arange(300)
EDGE_CASES = {
    "tiny": 1e-13 * NOISE,
    "huge": 1e9 * NOISE,
    "near the float limits": np.array([1e-200, 1e200])[:, None] * NOISE,
    "offset": NOISE + 1e9,
    "integers": (NOISE * 50).astype(np.int16),
    "plateaus": np.repeat(NOISE[:, :12].round(), 25, axis=1),
    "runs of zeros": NOISE * (TIME % 150 < 20),
    "constant": np.full((2, 300), 0.1),
    "zeros": np.zeros((2, 300)),
    "monotone": np.array([TIME, TIME**2]),
    "zero channel": NOISE * [[1], [0]],
    "mixed units": NOISE * [[1e-6], [1e4]],
    "square wave": np.array([TIME // 15 % 2, TIME // 40 % 2]),
    "four samples": NOISE[:, :4],
    "one sample": NOISE[:, :1],
    "one channel": NOISE[0],
    "strided": np.asfortranarray(NOISE)[:, ::2],
}

parametrize_methods = pytest.mark.parametrize("method", METHODS.list_names())


def run_method(x, method, **options):
    trial_options = {"trials": 6} if "trials" in METHODS.load_class(method).model_fields else {}
    return synth.decompose(x, method=method, **trial_options, **options)


def assert_reconstructs(modes, x):
    """The residue is the remainder, so this fails only if the modes are non-finite or very large."""
    x = np.atleast_2d(x).astype(float)
    assert np.abs(modes["imf"].values.sum(0) + modes["residue"].values - x).max() <= 1e-12 * np.abs(x).max()


@parametrize_methods
@pytest.mark.parametrize("case", EDGE_CASES)
def test_edge_cases_reconstruct_without_modifying_input(method, case):
    x = EDGE_CASES[case].copy()
    x.flags.writeable = False
    modes = run_method(x, method)
    assert_reconstructs(modes, x)
    assert modes.sizes["mode"] <= 16
    assert np.abs(modes["imf"].values).max(initial=0) <= 30 * np.ptp(x.astype(float), axis=-1).max() + 1e-15


@pytest.mark.parametrize("method", ["emd", "memd", "ceemdan"])
@given(x=arrays(float, st.tuples(st.integers(1, 3), st.integers(1, 80)), elements=st.floats(-1e6, 1e6)))
def test_any_finite_array_reconstructs(method, x):
    assert_reconstructs(run_method(x, method), x)


@parametrize_methods
@pytest.mark.parametrize("case", ["tiny", "huge", "integers", "plateaus", "square wave"])
def test_modes_are_scale_equivariant(method, case):
    x = EDGE_CASES[case].astype(float)
    volts, microvolts = run_method(x, method)["imf"], run_method(x * 1e6, method)["imf"]
    np.testing.assert_allclose(microvolts / 1e6, volts, atol=1e-6 * np.abs(x).max())


@parametrize_methods
def test_modes_are_invariant_to_large_offset(method):
    centred = NOISE - NOISE.mean(axis=1, keepdims=True)
    np.testing.assert_allclose(
        run_method(centred + 1e7, method)["imf"], run_method(centred, method)["imf"], atol=1e-4
    )


def test_memd_scales_each_unit_separately():
    scales = np.array([[1], [1e6]])
    expected = synth.decompose(NOISE, units=["mm", "Pa"])["imf"]
    np.testing.assert_allclose(
        synth.decompose(NOISE * scales, units=["mm", "Pa"])["imf"] / scales, expected, atol=1e-9
    )
    np.testing.assert_allclose(synth.decompose(NOISE * scales)["imf"] / scales, expected, atol=1e-9)
    assert not np.allclose(
        (synth.decompose(NOISE * scales, units="mm")["imf"] / scales)[0], expected[0], atol=0.1
    )


@parametrize_methods
def test_large_channel_does_not_leak_into_others(method):
    assert not run_method(NOISE * [[1], [0]], method)["imf"][:, 1].any()
    assert np.abs(run_method(NOISE * [[1e6], [1e-6]], method)["imf"][:, 1]).max() < 1e-4


@parametrize_methods
def test_max_modes_sets_mode_count(method):
    assert run_method(NOISE, method, max_modes=3).sizes["mode"] == 3


@pytest.mark.parametrize("method", [name for name in METHODS.list_names() if name != "mask"])
@pytest.mark.parametrize("shape", [(1, 20_000), (9, 2000)])
def test_modes_are_identical_at_any_worker_count(method, shape):
    x = np.random.default_rng(1).standard_normal(shape)
    options = {"max_modes": 2} | ({} if method == "dct" else {"sifts": 3})
    assert run_method(x, method, workers=1, **options).equals(run_method(x, method, workers=3, **options))


@pytest.mark.parametrize("method", ["emd", "eemd", "ceemdan"])
def test_univariate_methods_treat_channels_independently(method):
    multichannel, single_channel = run_method(NOISE, method)["imf"], run_method(NOISE[1], method)["imf"]
    np.testing.assert_array_equal(multichannel[: len(single_channel), 1:], single_channel)
    assert not multichannel[len(single_channel) :, 1].any()


@pytest.mark.parametrize(
    ("method", "shape"),
    [
        ("emd", (1, 500_000)),
        ("eemd", (1, 160_000)),
        ("ceemdan", (1, 160_000)),
        ("memd", (2, 60_000)),
        ("memd", (306, 400)),
    ],
)
def test_peak_memory_is_under_three_times_output(method, shape):
    # tracemalloc counts every thread of a process, including any that an earlier test left running.
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        peak, output_bytes = executor.submit(measure_peak_memory, method, shape).result()
    assert peak - output_bytes < 3 * output_bytes


def measure_peak_memory(method, shape):
    x = np.random.default_rng(2).standard_normal(shape)
    # Compiling would count as memory, and a long signal runs other kernels than a short one.
    synth.decompose(x, method=method, sifts=2, workers=2, max_modes=2)
    tracemalloc.start()
    modes = synth.decompose(x, method=method, sifts=2, workers=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_reconstructs(modes, x)
    return peak, modes.nbytes


def test_max_sifts_defaults_to_ten_for_long_signal():
    x = np.random.default_rng(3).standard_normal(500_000)
    default, ten_sifts, eleven_sifts = (
        synth.decompose(x, method="emd", max_modes=1, **limit)
        for limit in ({}, {"sifts": 10}, {"max_sifts": 11})
    )
    assert (
        default["capped"][0]
        and default["imf"].equals(ten_sifts["imf"])
        and not default["imf"].equals(eleven_sifts["imf"])
    )


def test_capped_flags_sift_limit():
    assert synth.decompose(NOISE, method="emd", max_sifts=1)["capped"][0]
    assert not synth.decompose(NOISE, method="emd")["capped"].any()


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (np.where(TIME == 17, np.nan, NOISE * [[0], [1]]), {}, "NaN at channel 0, sample 17"),
        ([[0, 1], [2, np.inf]], {}, "infinity at channel 1, sample 1"),
        (np.ma.masked_greater([1.0, 9.0, 2.0], 5), {}, "NaN at channel 0, sample 1"),
        (np.zeros((2, 2, 9)), {}, r"\(channel, time\)"),
        (np.zeros((2, 0)), {}, "not empty"),
        (NOISE.T, {}, "300 channels of 2 samples"),
        (NOISE * 1j, {}, "real numbers"),
        (NOISE, {"method": "mend"}, "Did you mean memd"),
        (NOISE, {"sift": 3}, "Did you mean sifts"),
        (NOISE, {"max_modes": 0}, "max_modes=0"),
        (NOISE, {"directions": [[1, 0, 0]]}, "2 numbers each"),
        (NOISE, {"units": ["mm"]}, "1 entries"),
    ],
)
def test_invalid_input_raises_input_error(x, options, message):
    with pytest.raises(synth.InputError, match=message):
        synth.decompose(x, **options)

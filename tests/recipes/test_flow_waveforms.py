"""The rhythm model, the network and the channel codec of `recipe=flow`."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.signal import find_peaks

import synth
from synth.recipes.generative.flow import network, rhythm
from synth.recipes.generative.flow.channels import ChannelCodec


def make_pulses(markers, length, width=1.5):
    return np.exp(-(((np.arange(length)[:, None] - markers) / width) ** 2) / 2).sum(1)[None]


@settings(max_examples=10)
@given(interval=st.floats(15, 60), irregularity=st.floats(0.02, 0.3), alternation=st.sampled_from([0, 1]))
def test_drawn_markers_have_their_statistics(interval, irregularity, alternation):
    expected = np.array([np.log(interval), np.log(irregularity), alternation])
    markers = rhythm.draw_markers(expected, 50_000, np.random.default_rng(0))
    assert markers[0] <= 0 and markers[-1] >= 50_000
    actual = rhythm.summarise_markers(markers)
    assert_allclose(actual[:2], expected[:2], atol=0.15)
    assert actual[2] == pytest.approx(alternation * (1 - rhythm.MIN_IRREGULARITY / irregularity), abs=0.1)


def test_detector_finds_irregular_pulses_and_nothing_in_noise():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(6, 1, 400))
    markers = [rng.uniform(30, 45, 8).cumsum() for _ in range(6)]
    signals = [make_pulses(times, 400) + rng.normal(0, 0.01, 400) for times in markers]
    detector, is_cyclic = rhythm.select_detector(
        [[values - values.mean() for values in signals], list(noise)]
    )
    assert is_cyclic.tolist() == [True, False]
    for values, expected in zip(signals, markers, strict=True):
        assert_allclose(detector.find_markers(values), expected, atol=0.2)
    assert rhythm.select_detector([list(noise)])[0] is None


def test_numpy_and_torch_compute_the_same_velocity():
    rng = np.random.default_rng(0)
    shapes = network.list_weight_shapes(channel_count=3, guide_count=2, condition_count=4)
    weights = {name: rng.normal(0, 0.05, shape).astype(np.float32) for name, shape in shapes.items()}
    state, guides = np.split(rng.normal(size=(2, 96, 5)).astype(np.float32), [3], 2)
    inputs = (
        state,
        network.embed_guides(weights, guides),
        network.append_angles(np.ones((2, 4)), rng.random(2)),
    )
    tensors = {name: torch.from_numpy(weight) for name, weight in weights.items()}
    expected = network.compute_velocity(tensors, *map(torch.from_numpy, inputs), torch)
    assert_allclose(network.compute_velocity(weights, *inputs, np), expected.numpy(), atol=1e-5)


def test_codec_removes_errors_from_rests_and_categories():
    rng = np.random.default_rng(0)
    signals = rng.normal(size=(4, 3, 200))
    signals[:, 1], signals[:, 2] = signals[:, 1].clip(0), rng.choice([1, 2, 50], (4, 200))
    codec = ChannelCodec.from_signals(list(signals), np.array([False, False, True]))
    encoded = np.array(list(map(codec.encode_signal, signals)))
    rests = np.array(list(map(codec.measure_rests, encoded)))
    errors = np.abs(codec.decode_signals(encoded + rng.uniform(0.05, 0.15, encoded.shape), rests) - signals)
    assert errors[:, 1][signals[:, 1] == 0].mean() < errors[:, 0].mean() / 10
    assert errors[:, :2].max() < 0.17 and not errors[:, 2].any()


def test_trained_flow_keeps_a_regular_rhythm_with_rests_beyond_the_training_length():
    rng = np.random.default_rng(0)
    X = np.array([make_pulses((np.arange(7) - rng.random()) * rng.uniform(19, 21), 96, 2) for _ in range(4)])
    samples, _ = synth.augment(X, ["a"] * 4, recipe="flow", steps=200, length=400, per_class=4)
    for (values,) in samples:
        intervals = np.diff(find_peaks(values, prominence=0.4)[0])
        assert len(intervals) > 16 and intervals.min() >= 17 and intervals.max() <= 23
        assert np.quantile(values, 0.3) < 0.02 and values.min() >= 0

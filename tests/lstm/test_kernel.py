"""The fused kernel against torch.nn.LSTM on packed sequences, in float64."""

import copy
import os
import platform
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import train
from synth.core.threads import use_workers
from synth.errors import InputError
from train.models.neural.lstm.packing import build_padded_runner


def build_network(channels=2, classes=3, seed=0, **options):
    torch.manual_seed(seed)
    return train.BiLSTM(channels, classes, **{"dropout": 0.0, **options})


def compute_reference_logits(network, x, lengths):
    packed = pack_padded_sequence(x.permute(2, 0, 1), torch.tensor(lengths), enforce_sorted=False)
    for layer in network.layers:
        packed, (final_states, _) = layer(packed)
    if network.pooling == "last":
        return network.head(torch.cat(list(final_states), 1))
    states, counts = pad_packed_sequence(packed)
    scores = network.attention(states)[..., 0] if network.attention else states.new_zeros(states.shape[:2])
    weights = scores.masked_fill(torch.arange(len(states))[:, None] >= counts, -torch.inf).softmax(0)
    return network.head((weights[..., None] * states).sum(0))


def compute_logits_and_gradients(forward, network, x, lengths):
    x = x.clone().requires_grad_()
    logits = forward(network, x, lengths)
    weights = torch.linspace(-1, 2, logits.numel(), dtype=x.dtype, device=x.device).view_as(logits)
    return [logits, *torch.autograd.grad((logits * weights).sum(), [x, *network.parameters()])]


def assert_matches_torch(network, x, lengths):
    expected = compute_logits_and_gradients(
        compute_reference_logits, copy.deepcopy(network).cpu().double(), x.cpu().double(), lengths
    )
    for actual, reference in zip(
        compute_logits_and_gradients(train.BiLSTM.__call__, network, x, lengths), expected, strict=True
    ):
        assert (actual.cpu() - reference).abs().max() <= 1e-4 * reference.abs().max() + 1e-9


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("lengths", [[40] * 9, [700, 3, 1, 90, 90, 17, 64]])
def test_default_network_matches_torch(fused, lengths):
    assert_matches_torch(build_network(fused=fused), torch.randn(len(lengths), 2, max(lengths)), lengths)


@given(
    channels=st.integers(1, 19),
    hidden=st.lists(st.integers(1, 70), min_size=1, max_size=3),
    lengths=st.lists(st.integers(1, 30), min_size=1, max_size=60),
    pooling=st.sampled_from(["last", "mean"]),
)
def test_arbitrary_sizes_match_torch(channels, hidden, lengths, pooling):
    network = build_network(channels, hidden=hidden, pooling=pooling)
    assert_matches_torch(network, torch.randn(len(lengths), channels, max(lengths) + 2), lengths)


def test_attention_matches_torch():
    assert_matches_torch(
        build_network(hidden=[9, 5], pooling="attention"), torch.randn(3, 2, 30), [30, 4, 19]
    )


@pytest.mark.parametrize("scale", [1e-5, 30.0, 300.0])
def test_tiny_inputs_and_saturated_gates_match_torch(scale):
    assert_matches_torch(build_network(hidden=[21, 7]), scale * torch.randn(20, 2, 50), [50] * 10 + [33] * 10)


def test_padded_runner_matches_packed_sequences(monkeypatch):
    monkeypatch.setattr("train.models.neural.lstm.network.select_layer_runner", build_padded_runner)
    assert_matches_torch(build_network(fused=False), torch.randn(4, 2, 30), [7, 30, 1, 18])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("lengths", [[40] * 9, [700, 3, 1, 90, 90, 17, 64]])
def test_cuda_matches_cpu(lengths):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert_matches_torch(
            build_network().cuda(), torch.randn(len(lengths), 2, max(lengths)).cuda(), lengths
        )


def test_outputs_are_invariant_to_padding_and_batch():
    network, x, lengths = build_network().eval(), torch.randn(11, 2, 60), list(range(10, 61, 5))
    network.head = torch.nn.Identity()
    for sample, length in zip(x, lengths, strict=True):
        sample[:, length:] = torch.nan
    with torch.no_grad():
        individual = torch.cat(
            [network(sample[None, :, :length]) for sample, length in zip(x, lengths, strict=True)]
        )
        assert torch.equal(network(x, lengths), individual)
    assert torch.equal(network(x, lengths), individual)
    assert not torch.equal(individual[0], individual[1])


def test_nan_does_not_propagate_across_samples_or_calls():
    network, x = build_network(hidden=[20, 5]), torch.randn(4, 2, 20)
    with_nan = x.clone()
    with_nan[1, 0, 3] = torch.nan
    assert compute_logits_and_gradients(train.BiLSTM.__call__, network, with_nan, None)[0].isnan().any(
        1
    ).tolist() == [0, 1, 0, 0]
    assert_matches_torch(network, x[:, :, :13], [13, 5, 13, 2])


def test_gradients_do_not_depend_on_threads():
    def compute_gradients(workers):
        network = build_network(dropout=0.2)
        with use_workers(workers):
            return compute_logits_and_gradients(train.BiLSTM.__call__, network, torch.randn(9, 2, 50), None)

    assert all(map(torch.equal, compute_gradients(1), compute_gradients(4), strict=True))


def test_kernel_preserves_torch_thread_count():
    torch.set_num_threads(2)
    try:
        ones = torch.ones(300, 300)
        assert (ones @ ones).min() == 300
        build_network()(torch.randn(2, 2, 9)).sum().backward()
        assert ((ones @ ones).min(), torch.get_num_threads()) == (300, 2)
    finally:
        torch.set_num_threads(1)


def test_concurrent_graphs_use_separate_buffers():
    network, first_input, second_input = (
        build_network(hidden=[8]),
        torch.randn(3, 2, 20),
        torch.randn(3, 2, 20),
    )
    expected = torch.autograd.grad(network(first_input).sum(), list(network.parameters()))
    first_loss = network(first_input).sum()
    network(second_input).sum().backward()
    for _ in range(2):
        actual = torch.autograd.grad(first_loss, list(network.parameters()), retain_graph=True)
        assert all(map(torch.equal, actual, expected, strict=True))


def test_dropout_matches_torch_variance_and_finite_differences():
    x = torch.randn(1, 2, 6).expand(4000, -1, -1)
    fused_net, torch_net = (
        build_network(hidden=[30, 6], dropout=0.3, fused=fused) for fused in (True, False)
    )
    with torch.no_grad():
        actual, expected = fused_net(x), torch_net(x)
    assert torch.allclose(actual.std(0), expected.std(0), rtol=0.08)
    assert ((actual.mean(0) - expected.mean(0)).abs() < 0.1 * expected.std(0)).all()

    def compute_loss(x):
        torch.manual_seed(1)
        return fused_net(x).sum()

    x, perturbation = x[:2].clone().requires_grad_(), 0.01 * torch.randn(2, 2, 6)
    compute_loss(x).backward()
    assert (compute_loss(x + perturbation) - compute_loss(x - perturbation)).item() / 2 == pytest.approx(
        (x.grad * perturbation).sum().item(), rel=0.02
    )


def test_initialisation_matches_matlab():
    network = build_network()
    assert [layer.hidden_size for layer in network.layers] == [52, 40, 25, 20, 15]
    layer = network.layers[1]
    assert torch.allclose(layer.weight_hh_l0.T @ layer.weight_hh_l0, torch.eye(40), atol=1e-5)
    assert layer.weight_ih_l0_reverse.abs().max().item() == pytest.approx(np.sqrt(6 / (104 + 160)), rel=0.01)
    assert (layer.bias_ih_l0 + layer.bias_hh_l0).view(4, 40).mean(1).tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize("lengths", [[5], [0, 5], [5, 6], [2.5, 5]])
def test_forward_rejects_invalid_lengths(lengths):
    with pytest.raises(InputError, match="lengths must be 2 integers from 1 to 5"):
        build_network()(torch.zeros(2, 2, 5), lengths)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="AVX2 needs x86")
def test_avx2_tile_matches_torch():
    code = (
        "import torch; from train.models.neural.lstm import matmul; from tests.lstm.test_kernel import *;"
        "assert matmul.WIDTH == 8;"
        "assert_matches_torch(build_network(), torch.randn(13, 2, 40), [40] * 7 + [9] * 6)"
    )
    avx2_environment = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2_environment,+fma"}
    subprocess.run([sys.executable, "-c", code], env=os.environ | avx2_environment, check=True)

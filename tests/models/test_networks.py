from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from synth.core.arrays import Batch, pad_signals
from synth.core.threads import use_workers
from synth.errors import InputError
from tests.builders import make_tone_cohort
from train.models.base import MODELS, FitOptions, TrainingSet
from train.models.neural import training
from train.models.neural.networks import compute_stem_shape
from train.models.neural.torch_backend import Adam

SMALL_SETTINGS = {
    "bilstm": {"hidden": [4, 3], "pooling": "attention"},
    "transformer": {"width": 8, "depth": 1, "heads": 2, "patch": 8, "pooling": "attention"},
    "ecg_cnn": {"width": 4},
}
COHORT = make_tone_cohort(per_class=8, lengths=(20, 70))
parametrize_networks = pytest.mark.parametrize("name", SMALL_SETTINGS)


def build_model(name, **settings):
    return MODELS.build_plugin({"name": name, "epochs": 3, **SMALL_SETTINGS[name], **settings})


def have_equal_arrays(first, second):
    assert first.arrays.keys() == second.arrays.keys()
    return all(array.tobytes() == second.arrays[name].tobytes() for name, array in first.arrays.items())


def predict_recordings(model, fitted, recordings):
    return model.predict(
        fitted,
        [recording.values for recording in recordings],
        np.array([recording.rate for recording in recordings]),
    )


def map_values(cohort, transform):
    recordings = (
        replace(recording, values=transform(recording.values).astype(np.float32))
        for recording in cohort.recordings
    )
    return replace(cohort, recordings=tuple(recordings))


def make_noise_batch(epoch):
    values = pad_signals([np.random.default_rng(epoch).normal(size=(2, length)) for length in (30, 50)])
    return Batch("slow", values, np.array([30, 50]), np.full(2, 50.0), np.zeros((2, 1), int))


@parametrize_networks
def test_fit_depends_only_on_seed(name):
    def fit_model(seed, workers):
        with use_workers(workers):
            return build_model(name).fit(TrainingSet(COHORT), FitOptions(seed))

    torch.manual_seed(1)
    state, thread_count = torch.get_rng_state(), torch.get_num_threads()
    first = fit_model(0, 1)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_num_threads() == thread_count
    torch.manual_seed(2)
    assert have_equal_arrays(first, fit_model(0, 3))
    assert not have_equal_arrays(first, fit_model(1, 1))


@parametrize_networks
def test_predictions_are_invariant_to_padding(name):
    model = build_model(name)
    fitted = model.fit(TrainingSet(COHORT), FitOptions())
    batched = predict_recordings(model, fitted, COHORT.recordings)
    individual = np.concatenate(
        [predict_recordings(model, fitted, [recording]) for recording in COHORT.recordings]
    )
    assert np.allclose(batched, individual, atol=1e-5)
    assert np.ptp(batched[:, 0]) > 1e-3


@parametrize_networks
def test_resumed_fit_equals_uninterrupted_fit(name, tmp_path):
    requested_epochs = []

    def generate_batches(epoch):
        requested_epochs.append(epoch)
        if requested_epochs == [0, 1, 2]:
            raise KeyboardInterrupt
        return [make_noise_batch(epoch)]

    model, data = (
        build_model(name, batch_size=7, drop_every=1),
        TrainingSet(COHORT, generate_batches, fresh=True),
    )
    with pytest.raises(KeyboardInterrupt):
        model.fit(data, FitOptions(checkpoints=tmp_path))
    resumed = model.fit(data, FitOptions(checkpoints=tmp_path))
    assert requested_epochs == [0, 1, 2, 0, 2]  # `initialise_statistics` reads epoch 0 again
    uninterrupted = model.fit(data, FitOptions())
    assert have_equal_arrays(resumed, uninterrupted)
    assert resumed.history == uninterrupted.history


@pytest.mark.parametrize("corrupt", [lambda data: data[:-9], lambda data: data[:-900] + b"x" + data[-899:]])
def test_corrupt_checkpoint_is_ignored(corrupt, tmp_path):
    model, run = build_model("transformer"), FitOptions(checkpoints=tmp_path)
    uninterrupted = model.fit(TrainingSet(COHORT), run)
    (checkpoint,) = tmp_path.iterdir()
    original_bytes = checkpoint.read_bytes()
    checkpoint.write_bytes(corrupt(original_bytes))
    assert have_equal_arrays(model.fit(TrainingSet(COHORT), run), uninterrupted)
    assert checkpoint.read_bytes() == original_bytes


def test_fit_matches_torch_adam_with_step_schedule():
    """With one batch per epoch and no dropout, a reference torch loop gives the same weights."""
    model = build_model(
        "transformer", epochs=7, dropout=0, drop_every=2, drop_factor=0.5, l2=0.05, balance="weights"
    )
    cohort = COHORT.select_recordings(range(4, 16))
    parent = build_model("transformer", epochs=1).fit(TrainingSet(cohort), FitOptions())
    fitted = model.model_copy(update={"reset": 0}).fit(TrainingSet(cohort), FitOptions(parent=parent))

    network = model.build_network(channels=2, classes=2, window=1)
    network.load_state_dict(
        {key: torch.tensor(parent.arrays[f"network.{key}"]) for key in network.state_dict()}
    )
    weights = [parameter for parameter in network.parameters() if parameter.ndim > 1]
    biases = [parameter for parameter in network.parameters() if parameter.ndim == 1]
    optimiser = torch.optim.Adam([{"params": weights, "weight_decay": 0.05}, {"params": biases}], lr=1e-3)
    schedule = torch.optim.lr_scheduler.StepLR(optimiser, 2, 0.5)
    x = torch.tensor(
        pad_signals(
            [
                model.scale_signal(fitted.arrays, recording.values, recording.rate)
                for recording in cohort.recordings
            ],
            fill=0,
        )
    )
    lengths, targets = (
        torch.tensor([recording.length for recording in cohort.recordings]),
        torch.tensor([0] * 4 + [1] * 8),
    )
    losses = []
    for _ in range(7):
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(network(x, lengths), targets, torch.tensor([2.0, 1.0]))
        loss.backward()
        optimiser.step()
        schedule.step()
        losses.append(loss.item())
    assert [row["loss"] for row in fitted.history] == pytest.approx(losses, rel=1e-5)
    assert np.allclose(
        fitted.arrays["network.embedding.weight"], network.embedding.weight.detach(), atol=1e-6
    )


@given(seed=st.integers(0, 999), l2=st.sampled_from([0.0, 0.01]), step_count=st.integers(1, 5))
def test_adam_equals_torch_optimiser_bitwise(seed, l2, step_count):
    generator = torch.Generator().manual_seed(seed)
    actual = [torch.randn(shape, generator=generator) for shape in ((3, 5), (3,), (2, 3, 4))]
    expected = [parameter.clone().requires_grad_() for parameter in actual]
    groups = [{"params": expected[::2], "weight_decay": l2}, {"params": expected[1]}]
    optimiser, reference = Adam(actual, l2), torch.optim.Adam(groups, lr=0.1, fused=True)
    for _ in range(step_count):
        for parameter in expected:
            parameter.grad = torch.randn(parameter.shape, generator=generator)
        optimiser.apply_gradient(torch.cat([parameter.grad.ravel() for parameter in expected]), 0.1)
        reference.step()
    assert all(map(torch.equal, actual, expected, strict=True))


def test_weight_decay_excludes_biases():
    weight, bias = torch.ones(2, 2), torch.ones(2)
    Adam([weight, bias], l2=0.1).apply_gradient(torch.zeros(6), learning_rate=0.01)
    assert torch.allclose(weight, torch.tensor(0.99))
    assert torch.equal(bias, torch.ones(2))


def test_bilstm_defaults_match_paper():
    model = MODELS.build_plugin("bilstm")
    assert model.hidden == (52, 40, 25, 20, 15)
    assert (model.dropout, model.epochs, model.batch_size) == (0.2, 25, 48)
    rates = [model.compute_learning_rate(epoch, 0) for epoch in (0, 9, 10, 24)]
    assert rates == pytest.approx([1e-3, 1e-3, 9e-4, 8.1e-4])


def test_equalise_samples_classes_uniformly():
    targets = np.repeat([0, 1, 2], [25, 4, 1])
    order = training.sample_epoch_indices(targets, np.ones(30), 30, np.random.default_rng(0), equalise=True)
    assert np.bincount(targets[order]).tolist() == [10, 10, 10]
    assert len(set(order)) == 10 + 4 + 1


@pytest.mark.parametrize(
    "settings", [{}, {"input": "velocity", "asinh": True}, {"input": "acceleration", "scaling": "recording"}]
)
def test_inputs_are_invariant_to_units_and_offsets(settings):
    def prepare_inputs(cohort):
        model = build_model("bilstm", **settings)
        scaling = model.fit_scaling(cohort)
        return np.hstack(
            [model.scale_signal(scaling, recording.values, recording.rate) for recording in cohort.recordings]
        )

    converted = map_values(COHORT, lambda values: (values + 3) * [[1e-9], [1e6]])
    assert np.allclose(prepare_inputs(converted), prepare_inputs(COHORT), atol=1e-4)
    assert not prepare_inputs(map_values(COHORT, lambda values: values * [[1], [0]] + 0.1))[1].any()


def test_derivatives_scale_with_sampling_rate():
    unscaled = {"centre": np.zeros(1), "gain": np.ones(1)}
    time = np.arange(50) / 25
    free_fall = 4.9 * time[None] ** 2
    assert np.allclose(build_model("bilstm", input="acceleration").scale_signal(unscaled, free_fall, 25), 9.8)
    compressed = build_model("bilstm", input="velocity", asinh=True).scale_signal(unscaled, free_fall, 25)
    assert np.allclose(compressed, np.arcsinh(9.8 * (time[1:] - 0.02)))


def test_scaling_excludes_synthetic_samples():
    model = build_model("transformer", epochs=1)
    real = model.fit(TrainingSet(COHORT), FitOptions())
    mixed = model.fit(TrainingSet(COHORT, lambda epoch: [make_noise_batch(epoch)]), FitOptions())
    assert np.array_equal(real.arrays["gain"], mixed.arrays["gain"])
    assert not have_equal_arrays(real, mixed)


def test_ecg_network_has_documented_depth_and_stem():
    network = MODELS.build_plugin("ecg_cnn").build_network(channels=1, classes=6, window=1500)
    assert sum(isinstance(module, torch.nn.Conv1d | torch.nn.Linear) for module in network.modules()) == 16
    assert (compute_stem_shape(3000), compute_stem_shape(1500)) == ((31, 3), (15, 2))


@pytest.mark.parametrize(
    ("name", "reset", "transferred_key", "reset_key"),
    [
        ("ecg_cnn", 10, "layers.5.convolution.weight", "layers.6.convolution.weight"),
        ("bilstm", 2, "layers.0.weight_ih_l0", "layers.1.weight_ih_l0"),
    ],
)
def test_transfer_resets_only_final_layers(name, reset, transferred_key, reset_key):
    parent = build_model(name, epochs=1).fit(TrainingSet(COHORT), FitOptions(1))
    child = build_model(name, epochs=1, reset=reset, learning_rate=1e-9).fit(
        TrainingSet(COHORT), FitOptions(parent=parent)
    )
    differences = [
        np.abs(child.arrays[f"network.{key}"] - parent.arrays[f"network.{key}"]).max()
        for key in (transferred_key, reset_key)
    ]
    assert differences[0] < 1e-6 < 1e-2 < differences[1]
    with pytest.raises(InputError, match=r"model\.reset=0"):
        build_model(name, reset=0).fit(
            TrainingSet(COHORT), FitOptions(parent=replace(parent, classes=("x", "y")))
        )


@parametrize_networks
def test_reset_is_limited_to_layer_count(name):
    model = build_model(name)
    count = len(model.get_layers(model.build_network(channels=2, classes=2, window=50)))
    assert build_model(name, reset=count).reset == count
    with pytest.raises(InputError, match=f"model.reset={count + 1}"):
        build_model(name, reset=count + 1)


def test_divergence_raises_input_error():
    with pytest.raises(InputError, match=r"model\.learning_rate"):
        build_model("transformer", learning_rate=1e30).fit(TrainingSet(COHORT), FitOptions())

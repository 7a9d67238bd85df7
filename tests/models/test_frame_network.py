"""The numpy implementation of `frame_bilstm` against the torch module."""

import subprocess
import sys

import numpy as np
import pytest

from synth.errors import InputError
from tests.builders import make_tone_cohort
from train.evaluation.objective import create_objective
from train.models.base import MODELS, FitOptions, TrainingSet, select_key_prefix
from train.models.neural import torch_backend, training
from train.models.neural.base import NetworkShape
from train.models.neural.descriptors import count_features
from train.models.neural.weights import restore_tensors

SHAPE = NetworkShape(channels=2, classes=3, window=64)


def make_inputs(frame_counts):
    (summary_size, frame_size), rng = count_features(SHAPE.channels, SHAPE.window), np.random.default_rng(0)
    return [rng.standard_t(2, (1, summary_size + count * frame_size)).astype("f4") for count in frame_counts]


@pytest.mark.parametrize("classes", ["abc", ""])
def test_steps_and_outputs_match_torch(classes):
    objective, inputs = create_objective(classes), make_inputs([1, 9, 4, 9, 2, 7])
    shape, targets = SHAPE._replace(classes=objective.output_count), np.arange(6) % 3
    model = MODELS.build_plugin({"name": "frame_bilstm", "hidden": [5], "noise": 0, "dropout": 0, "l2": 0.01})
    buffers, rng = model.fit_buffers(shape, inputs, targets), np.random.default_rng(0)
    class_weights = np.array([0.5, 1, 2]) if classes else None
    with (
        model.open_learner(shape, objective, buffers, FitOptions()) as learner,
        torch_backend.open_learner(model, shape, objective, {}, FitOptions()) as reference,
    ):
        assert not isinstance(learner, torch_backend.TorchLearner)
        restore_tensors(reference.network.state_dict(prefix="network."), learner.copy_state())
        for _ in range(5):
            arguments = inputs, targets, class_weights, 0.01, rng
            assert learner.train_batch(*arguments) == pytest.approx(reference.train_batch(*arguments), 1e-4)
        state, expected_state = learner.copy_state(), reference.copy_state()
    for name, expected in select_key_prefix("network", expected_state).items():
        assert np.quantile(np.abs(state[f"network.{name}"] - expected), 0.999) < 1e-4, name
    expected = torch_backend.compute_outputs(model, shape, state, inputs, "cpu")
    np.testing.assert_allclose(model.compute_outputs(shape, state, inputs, "cpu"), expected, atol=1e-5)
    with pytest.raises(InputError, match=r"no network\.lstm\.head\.bias of shape"):
        model.compute_outputs(shape, state | {"network.lstm.head.bias": np.zeros(7)}, inputs, "cpu")


def test_initial_weights_and_noise_match_torch_in_distribution():
    model, inputs, targets = MODELS.build_plugin("frame_bilstm"), make_inputs([6] * 60), np.arange(60) % 3
    arguments = SHAPE, create_objective("abc"), model.fit_buffers(SHAPE, inputs, targets), FitOptions()
    with (
        model.open_learner(*arguments) as learner,
        torch_backend.open_learner(model, *arguments) as reference,
    ):
        state = learner.copy_state()
        for name, expected in select_key_prefix("network", reference.copy_state()).items():
            if not name.endswith("linear.bias"):  # torch's are small but random
                assert state[f"network.{name}"].std() == pytest.approx(expected.std(), 0.15), name
        noisy, clean = (
            learner.network.run_forward(inputs, std, np.random.default_rng(0)).frame.features
            for std in (0.5, 0)
        )
    assert (noisy - clean).std() == pytest.approx(0.5, 0.05)
    assert np.ptp((noisy - clean).reshape(6, 60, -1), axis=0).max() < 1e-5


def test_interrupted_fit_resumes_after_its_last_epoch(monkeypatch, tmp_path):
    def generate_batches(epoch):
        requested_epochs.append(epoch)
        if requested_epochs == [0, 1, 2, 3]:
            raise KeyboardInterrupt
        return []

    monkeypatch.setattr(training, "MIN_CHECKPOINT_INTERVAL", 1e6)
    model, requested_epochs = MODELS.build_plugin({"name": "frame_bilstm", "epochs": 4}), []
    data = TrainingSet(make_tone_cohort(per_class=4, lengths=(20, 70)), generate_batches, fresh=True)
    with pytest.raises(KeyboardInterrupt):
        model.fit(data, FitOptions(checkpoints=tmp_path))
    resumed = model.fit(data, FitOptions(checkpoints=tmp_path))
    assert requested_epochs[4:] == [0, 3]
    np.testing.assert_equal(resumed.arrays, model.fit(data, FitOptions()).arrays)


def test_default_model_imports_neither_torch_nor_sklearn():
    script = (
        "import sys, synth, train; train.fit(synth.split(synth.example_cohort()), epochs=1, device='cpu');"
        "print(sorted({'torch', 'sklearn'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"

"""Torch's devices, global precision and allocation failures, and the work for recordings of mixed lengths."""

import numpy as np
import pytest
import torch

import synth
import train
from synth.errors import InputError
from train.models.neural import frame_network
from train.models.neural.recurrence import run_recurrence


def test_fit_accepts_torch_device_and_keeps_global_precision():
    split = synth.split(synth.example_cohort())
    expected = train.fit(split, model="transformer", epochs=1)
    torch.backends.fp32_precision = "tf32"
    try:
        run = train.fit(split, model="transformer", epochs=1, device=torch.device("cpu"))
        run.predict(split.held_out, device=torch.device("cpu"))
        assert torch.backends.mkldnn.matmul.fp32_precision == "tf32"
    finally:
        torch.backends.fp32_precision = "none"
    assert torch.backends.mkldnn.matmul.fp32_precision == "none"
    assert run.predictions.equals(expected.predictions)


def test_allocation_failure_raises_input_error():
    class OversizedModule(torch.nn.Linear):
        def forward(self, x):
            return torch.empty(2**60) if self.training else super().forward(x.mean(2))

    with pytest.raises(InputError, match=r"out of memory on device=cpu.*model\.batch_size"):
        train.fit(synth.split(synth.example_cohort()), model=OversizedModule(2, 2), device="cpu")


def test_few_long_recordings_cost_no_more_than_many(monkeypatch):
    def count_training_values(lengths):
        sizes, rng = [], np.random.default_rng(0)

        def record_size(input_weights, recurrent_weights, inputs, *arguments):
            sizes.append(inputs.size)
            return run_recurrence(input_weights, recurrent_weights, inputs, *arguments)

        monkeypatch.setattr(frame_network, "run_recurrence", record_size)
        X = [rng.standard_normal((1, length)) for length in lengths]
        train.fit(synth.Cohort.from_arrays(X, np.arange(20) % 2, subjects=np.arange(20), rate=100), epochs=1)
        return sum(sizes)

    assert 0 < count_training_values([25_600] * 3 + [256] * 17) <= count_training_values([25_600] * 20)

"""Optimiser steps and inference of a torch module."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.functional import adam

from synth.core.arrays import Array, ArrayMap
from synth.core.hashing import make_rng
from train.evaluation.objective import Objective
from train.models.base import FitOptions, add_key_prefix
from train.models.neural.base import ADAM_BETAS, ADAM_EPSILON, NetworkModel, NetworkShape
from train.models.neural.torch_state import isolate_torch_state, map_micro_batches, seed_torch
from train.models.neural.weights import restore_tensors, to_arrays, transfer_weights

PREDICTION_BATCH_SIZE = 192


class Adam:
    """The update of `torch.optim.Adam(fused=True)`, with weight decay `l2` on matrices only, as in MATLAB.

    That class imports `torch._dynamo` when it is constructed, which adds about two seconds to every run.
    """

    def __init__(self, parameters: Sequence[Tensor], l2: float) -> None:
        self.parameters, self.l2 = [parameter.detach() for parameter in parameters], l2
        self.state: dict[str, Tensor] = {}  # by checkpoint key
        for index, parameter in enumerate(self.parameters):
            self.state |= {f"{name}.{index}": torch.zeros_like(parameter) for name in ("mean", "square")}
            self.state[f"steps.{index}"] = torch.zeros((), device=parameter.device)

    def apply_gradient(self, flat_gradient: Tensor, learning_rate: float) -> None:
        """Take one step, given the concatenated gradients of all parameters."""
        gradients = flat_gradient.split([parameter.numel() for parameter in self.parameters])
        is_matrix = np.array([parameter.ndim > 1 for parameter in self.parameters])
        for indices, weight_decay in (np.flatnonzero(is_matrix), self.l2), (np.flatnonzero(~is_matrix), 0.0):
            adam(
                params=[self.parameters[index] for index in indices],
                grads=[gradients[index].view_as(self.parameters[index]) for index in indices],
                exp_avgs=[self.state[f"mean.{index}"] for index in indices],
                exp_avg_sqs=[self.state[f"square.{index}"] for index in indices],
                max_exp_avg_sqs=[],
                state_steps=[self.state[f"steps.{index}"] for index in indices],
                lr=learning_rate,
                weight_decay=weight_decay,
                fused=True,
                beta1=ADAM_BETAS[0],
                beta2=ADAM_BETAS[1],
                eps=ADAM_EPSILON,
                amsgrad=False,
                maximize=False,
            )


class TorchLearner:
    """The `Learner` of a torch module."""

    def __init__(self, model: NetworkModel, network: nn.Module, objective: Objective, device: str) -> None:
        self.model, self.network, self.objective, self.device = model, network, objective, device
        self.parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self.optimiser = Adam(self.parameters, model.l2)

    def _get_tensors(self) -> dict[str, Tensor]:
        return self.network.state_dict(prefix="network.") | add_key_prefix("adam", self.optimiser.state)

    def copy_state(self) -> dict[str, Array]:
        return to_arrays(self._get_tensors())

    def restore_state(self, state: ArrayMap) -> None:
        restore_tensors(self._get_tensors(), state)

    def seed_epoch(self, rng: np.random.Generator) -> None:
        seed_torch(rng, self.device)

    def train_batch(
        self,
        inputs: Sequence[Array],
        targets: Array,
        class_weights: Array | None,
        learning_rate: float,
        rng: np.random.Generator,
    ) -> float:
        model, objective, device, count = self.model, self.objective, self.device, len(inputs)
        weights = None if class_weights is None else torch.tensor(class_weights).float().to(device)
        seeds = rng.integers(2**63, size=count)

        @torch.enable_grad()
        def differentiate_loss(indices: Array, x: Tensor, lengths: Tensor) -> tuple[float, Tensor]:
            if model.micro_batch_size:  # concurrent micro-batches need separate generators for dropout
                generator = torch.Generator(device).manual_seed(int(seeds[indices[0]]))
                outputs = self.network(x, lengths, generator)
            else:
                outputs = self.network(x, lengths)
            expected = torch.from_numpy(targets[indices]).to(device)
            loss = objective.compute_loss(
                outputs, expected, class_weights=weights, label_smoothing=model.label_smoothing
            )
            gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
            return loss.item(), torch.cat([gradient.reshape(-1) for gradient in gradients])

        results = map_micro_batches(differentiate_loss, inputs, model.micro_batch_size, count, device)
        losses, gradients = zip(*results, strict=True)
        self.optimiser.apply_gradient(sum(gradients[1:], gradients[0]) / count, learning_rate)
        return sum(losses) / count


@contextmanager
def open_learner(
    model: NetworkModel, shape: NetworkShape, objective: Objective, buffers: ArrayMap, run: FitOptions
) -> Iterator[TorchLearner]:
    """Yield the learner of a new network, which has `buffers` unless `run.parent` replaces them."""
    with isolate_torch_state(run.device):
        seed_torch(make_rng(run.seed, "initial weights"), run.device)
        network = model.build_network(**shape._asdict())
        restore_tensors({name: network.get_buffer(name) for name in buffers}, buffers)
        if run.parent:
            transfer_weights(model, network, run.parent, objective.classes)
        yield TorchLearner(model, network.to(run.device), objective, run.device)


def compute_outputs(
    model: NetworkModel, shape: NetworkShape, arrays: ArrayMap, inputs: Sequence[Array], device: str
) -> Array:
    """Return the (sample, output) values of the last layer of the network in `arrays`."""
    outputs = np.empty((len(inputs), shape.classes))

    @torch.no_grad()
    def predict_batch(indices: Array, x: Tensor, lengths: Tensor) -> None:
        outputs[indices] = network(x, lengths).cpu().double().numpy()

    with isolate_torch_state(device):
        network = model.build_network(**shape._asdict())
        restore_tensors(network.state_dict(prefix="network."), arrays)
        network.to(device).eval()
        map_micro_batches(predict_batch, inputs, model.micro_batch_size, PREDICTION_BATCH_SIZE, device)
    return outputs

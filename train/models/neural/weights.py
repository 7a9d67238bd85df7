"""Conversion between the tensors of a torch module and the arrays of a fitted model."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from synth.core.arrays import Array, ArrayMap
from synth.errors import InputError
from train.models.base import Fitted, get_saved_array
from train.models.neural.base import NetworkModel


def to_arrays(tensors: Mapping[str, Tensor]) -> dict[str, Array]:
    return {name: tensor.cpu().numpy().copy() for name, tensor in tensors.items()}


def restore_tensors(tensors: Mapping[str, Tensor], arrays: ArrayMap) -> None:
    """Copy into each tensor the array of the same name."""
    for name, tensor in tensors.items():
        tensor.copy_(torch.tensor(get_saved_array(arrays, name, tuple(tensor.shape))))


def transfer_weights(
    model: NetworkModel, network: nn.Module, parent: Fitted, classes: tuple[str, ...]
) -> None:
    """Copy the weights of `parent` into `network`, except for the last `model.reset` layers."""
    if not model.reset and parent.classes != classes:
        raise InputError(
            f"model.reset=0 keeps an output layer for the classes {', '.join(parent.classes)}, "
            f"but this cohort has {', '.join(classes)}. Set model.reset=1 or more."
        )
    # Attention pooling is not counted as a layer: it is reinitialised with the output layer.
    transferred = model.get_layers(network)[: -model.reset] if model.reset else [network]
    for name, module in network.named_modules(prefix="network"):
        if module in transferred:
            restore_tensors(module.state_dict(prefix=f"{name}."), parent.arrays)

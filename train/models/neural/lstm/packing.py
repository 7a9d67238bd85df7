"""Packed sequences: one row per sample and time step, with no rows for padding."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from synth.core.arrays import Array


class Packing:
    """The row order of torch's `PackedSequence`."""

    def __init__(self, lengths: Array) -> None:
        self.lengths = lengths
        order = np.argsort(-lengths, kind="stable")
        self._ranks = np.argsort(order)
        self.batch_sizes = len(lengths) - np.cumsum(np.bincount(lengths))[:-1]  # active samples per step
        self.starts = np.concatenate([[0], np.cumsum(self.batch_sizes)])
        self.row_count = int(self.starts[-1])
        self.times = np.repeat(np.arange(len(self.batch_sizes)), self.batch_sizes)
        self.samples = order[np.arange(self.row_count) - self.starts[self.times]]

    def get_final_rows(self) -> Array:
        """Return the (direction, sample) indices of the last row that each direction processes."""
        return np.stack([self.starts[self.lengths - 1] + self._ranks, self._ranks])

    def get_all_rows(self) -> Array:
        """Return the (direction, row) indices of all rows, ordered by sample and then by time."""
        return np.tile(np.argsort(self.samples, kind="stable"), (2, 1))


type LayerRunner = Callable[[nn.Module, Tensor], Tensor]
MAX_PADDED_ROWS = 300_000  # beyond this, padding would take gigabytes of GPU memory


def select_layer_runner(packing: Packing, device: torch.device) -> LayerRunner:
    steps, count = len(packing.batch_sizes), len(packing.lengths)
    if packing.row_count == steps * count:
        return lambda layer, rows: layer(rows.view(steps, count, -1))[0].flatten(0, 1)
    if device.type == "cuda" and 2 * steps * count <= MAX_PADDED_ROWS:
        return build_padded_runner(packing, device)
    return lambda layer, rows: layer(PackedSequence(rows, torch.from_numpy(packing.batch_sizes)))[0].data


def build_padded_runner(packing: Packing, device: torch.device) -> LayerRunner:
    """Run a layer on a padded batch of twice the size, which cuDNN does much faster than on packed sequences.

    Each sample is right-padded for the forward direction and left-padded for the reverse direction, so that
    padding does not affect the outputs that are kept.
    """
    steps, count, samples = len(packing.batch_sizes), len(packing.lengths), packing.samples
    forward_rows = torch.from_numpy(packing.times * 2 * count + samples).to(device)
    left_padding = steps - packing.lengths[samples]
    reverse_rows = forward_rows + torch.from_numpy(left_padding * 2 * count + count).to(device)

    def run_layer(layer: nn.Module, rows: Tensor) -> Tensor:
        padded = rows.new_zeros(steps * 2 * count, rows.shape[1])
        padded[forward_rows], padded[reverse_rows] = rows, rows
        forward, reverse = layer(padded.view(steps, 2 * count, -1))[0].flatten(0, 1).chunk(2, 1)
        return torch.cat([forward[forward_rows], reverse[reverse_rows]], 1)

    return run_layer

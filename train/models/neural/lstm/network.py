"""The torch modules of `bilstm` and `frame_bilstm`. Names of submodules and buffers are saved keys."""

from collections.abc import Sequence
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor, nn

from synth.core.arrays import Array
from synth.errors import InputError, suggest_name
from train.models.neural.base import Pooling
from train.models.neural.frame_network import EMBEDDING_GAIN, EMBEDDING_SIZE, INITIAL_STDS
from train.models.neural.lstm.fused import BufferPool, FusedStack, StackOptions
from train.models.neural.lstm.packing import Packing, select_layer_runner
from train.models.ridge import FEATURE_WEIGHTS_KEY, MAX_Z_SCORE

POOLINGS = get_args(Pooling.__value__)
PAPER_HIDDEN = (52, 40, 25, 20, 15)


class BiLSTM(nn.Module):
    """Maps (sample, channel, time) and each sample's length to (sample, class) logits.

    The parameters are those of the `torch.nn.LSTM` modules in `layers`. For float32 on a CPU they
    run through a fused kernel; otherwise, or with `fused=False`, through torch (cuDNN on CUDA).

    Parameters
    ----------
    channels, classes : int
    hidden : list of int
        The number of units of each layer, per direction. The default is the spiral paper's.
    dropout : float
        The dropout probability after each layer.
    pooling : str
        "last", "mean" or "attention".
    fused : bool

    Examples
    --------
    >>> import torch, train
    >>> train.BiLSTM(channels=2, classes=4)(torch.randn(3, 2, 100), [100, 80, 7]).shape
    torch.Size([3, 4])
    """

    def __init__(
        self,
        channels: int,
        classes: int,
        *,
        hidden: Sequence[int] = PAPER_HIDDEN,
        dropout: float = 0.2,
        pooling: Pooling = "last",
        fused: bool = True,
    ) -> None:
        super().__init__()
        if pooling not in POOLINGS:
            raise InputError(f"pooling={pooling} is unknown. {suggest_name(pooling, POOLINGS)}")
        if not 0 <= dropout < 1:
            raise InputError(f"dropout={dropout} is not allowed. Give a probability in [0, 1).")
        widths = [channels, *(2 * size for size in hidden)]
        self.layers = nn.ModuleList(
            nn.LSTM(width, size, bidirectional=True) for width, size in zip(widths, hidden, strict=False)
        )
        self.dropout = nn.Dropout(dropout)
        self.attention = nn.Linear(widths[-1], 1, bias=False) if pooling == "attention" else None
        self.head = nn.Linear(widths[-1], classes)
        self.channels, self.pooling, self.fused = channels, pooling, fused
        self._buffer_pool = BufferPool()
        self.apply(initialise_parameters)

    def forward(self, x: Tensor, lengths: Tensor | Sequence[int] | Array | None = None) -> Tensor:
        lengths = self._validate_lengths(x, lengths)
        if len(x) == 0:
            return self.head(x.new_zeros(0, self.head.in_features))
        packing = Packing(lengths)
        output_rows = packing.get_final_rows() if self.pooling == "last" else packing.get_all_rows()
        if self.fused and x.is_cpu and x.dtype == next(self.parameters()).dtype == torch.float32:
            states = self._compute_fused_states(x, packing, output_rows)
        else:
            states = self._compute_torch_states(x, packing, output_rows)
        if self.pooling != "last":
            states = self._pool_samples(states, lengths)
        return self.head(self.dropout(states))

    def _validate_lengths(self, x: Tensor, lengths: Tensor | Sequence[int] | Array | None) -> Array:
        if x.ndim != 3 or x.shape[1] != self.channels:
            raise InputError(f"x must have shape (sample, {self.channels}, time); got {tuple(x.shape)}.")
        values = np.full(len(x), x.shape[2]) if lengths is None else torch.as_tensor(lengths).cpu().numpy()
        if values.shape != (len(x),) or ((values < 1) | (values > x.shape[2]) | (values % 1 != 0)).any():
            raise InputError(f"lengths must be {len(x)} integers from 1 to {x.shape[2]}; got {values}.")
        return values.astype(np.int64)

    def _compute_fused_states(self, x: Tensor, packing: Packing, output_rows: Array) -> Tensor:
        tensors = [x, *self.layers.parameters()]
        needs_grad = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
        dropout = self.dropout.p if self.training else 0.0
        options = StackOptions(packing, output_rows, dropout, needs_grad, self._buffer_pool)
        return FusedStack.apply(options, *tensors)

    def _compute_torch_states(self, x: Tensor, packing: Packing, output_rows: Array) -> Tensor:
        rows, run_layer = x[packing.samples, :, packing.times], select_layer_runner(packing, x.device)
        for depth, layer in enumerate(self.layers):
            rows = run_layer(layer, self.dropout(rows) if depth else rows)
        forward, reverse = rows.chunk(2, 1)
        return torch.cat([forward[output_rows[0]], reverse[output_rows[1]]], 1)

    def _pool_samples(self, states: Tensor, lengths: Array) -> Tensor:
        """Pool `states`, whose rows are ordered by sample and then by time."""
        if lengths.min() == lengths.max():
            return self._pool_time_axis(states.view(len(lengths), -1, states.shape[1]))
        return torch.stack([self._pool_time_axis(sample) for sample in states.split(lengths.tolist())])

    def _pool_time_axis(self, states: Tensor) -> Tensor:
        if self.attention is None:
            return states.mean(-2)
        return (self.attention(states).softmax(-2) * states).sum(-2)


@torch.no_grad()
def initialise_parameters(module: nn.Module) -> None:
    """Apply MATLAB's defaults: Glorot input weights, orthogonal recurrent weights and a forget bias of 1."""
    for name, parameter in module.named_parameters(recurse=False):
        if name.startswith("weight_hh"):
            nn.init.orthogonal_(parameter)
        elif name.startswith("weight"):
            nn.init.xavier_uniform_(parameter)
        else:
            parameter.zero_()
            if name.startswith("bias_ih"):
                parameter.view(4, -1)[1] = 1


class FeatureEmbedding(nn.Module):
    """Standardises and projects features. A gain of 3 / sqrt(size) lets one learning rate suit any size."""

    centre: Tensor
    gain: Tensor

    def __init__(self, size: int, *, noise: float, initial_std: float) -> None:
        super().__init__()
        self.linear, self.noise = nn.Linear(size, EMBEDDING_SIZE), noise
        nn.init.normal_(self.linear.weight, std=initial_std)
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("gain", torch.ones(size))
        self.register_buffer(FEATURE_WEIGHTS_KEY, torch.ones(size))

    @property
    def feature_weights(self) -> Tensor:
        return self.get_buffer(FEATURE_WEIGHTS_KEY)

    def forward(self, x: Tensor) -> Tensor:
        """Embed (sample, step, feature). All steps of a sample get the same uniform training noise."""
        x = (x - self.centre).mul_(self.gain).clamp_(-MAX_Z_SCORE, MAX_Z_SCORE)
        if self.training and self.noise:
            noise = torch.rand(len(x), 1, x.shape[2], device=x.device).sub_(0.5)
            x = x.addcmul_(noise, self.gain.sign(), value=self.noise * 12**0.5)
        return self.linear(x.mul_(self.feature_weights)) * (EMBEDDING_GAIN / x.shape[2] ** 0.5)


class FrameEncoder(nn.Module):
    def __init__(self, summary_size: int, frame_size: int, noise: float) -> None:
        super().__init__()
        self.summary_size, self.frame_size = summary_size, frame_size
        self.summary = FeatureEmbedding(summary_size, noise=noise, initial_std=INITIAL_STDS["summary"])
        self.frame = FeatureEmbedding(frame_size, noise=noise, initial_std=INITIAL_STDS["frame"])

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Map padded rows to (sample, 2 × EMBEDDING_SIZE, frame), and `lengths` to frame counts."""
        frames = self.frame(x[:, 0, self.summary_size :].unflatten(1, (-1, self.frame_size)))
        context = self.summary(x[:, :, : self.summary_size]).expand_as(frames)
        return torch.cat([frames, context], 2).mT, (lengths - self.summary_size) // self.frame_size


class FrameBiLSTM(nn.Module):
    def __init__(self, sizes: tuple[int, int], classes: int, *, noise: float, **options: Any) -> None:
        super().__init__()
        self.reader = FrameEncoder(*sizes, noise)
        self.lstm = BiLSTM(2 * EMBEDDING_SIZE, classes, **options)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        return self.lstm(*self.reader(x, lengths))

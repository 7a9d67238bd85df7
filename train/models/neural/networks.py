"""The torch modules other than the biLSTM. They take zero-padded batches and the length of each sample.

The attribute names of submodules are keys in saved models.
"""

from copy import deepcopy
from inspect import signature
from itertools import pairwise
from math import ceil

import torch
from torch import Tensor, nn
from torch.nn import functional

from synth.errors import InputError
from train.models.neural.architectures import EcgCnnModel, TransformerModel

KERNEL_SIZE = 7
WIDTH_MULTIPLIERS = (1, 1, 1.5, 2, 2, 3, 4, 4)  # of the ECG network's first layer and residual blocks


def build_length_mask(lengths: Tensor, x: Tensor) -> Tensor:
    """Return a (sample, step) mask that is False in the padding of the last axis of `x`."""
    return torch.arange(x.shape[-1], device=x.device) < lengths.to(x.device)[:, None]


def compute_strided_lengths(lengths: Tensor, stride: int) -> Tensor:
    return (lengths + stride - 1) // stride


def apply_dropout(x: Tensor, rate: float, generator: torch.Generator | None) -> Tensor:
    """Apply dropout unless `generator` is None. Threads would race for torch's global generator."""
    if generator is None or not rate:
        return x
    return x * ((torch.rand(x.shape, generator=generator, device=x.device) >= rate) / (1 - rate))


class ModuleAdapter(nn.Module):
    """Wraps a copy of a user's module, whose `forward` may or may not take `lengths`."""

    def __init__(self, module: nn.Module, *, channels: int, classes: int, window: int) -> None:
        super().__init__()
        self.module = deepcopy(module).cpu().float().eval()
        self.takes_lengths = any(
            parameter.name == "lengths" or parameter.default is parameter.empty
            for parameter in list(signature(module.forward).parameters.values())[1:2]
        )
        try:  # this also initialises lazy layers
            with torch.no_grad():
                shape = tuple(self(torch.zeros(2, channels, window), torch.full((2,), window)).shape)
        except (RuntimeError, ValueError, TypeError, AttributeError) as error:
            raise InputError(f"The module fails on input shape {(2, channels, window)}: {error}") from None
        if shape != (2, classes):
            raise InputError(f"The module returns shape {shape} for 2 samples. Return (2, {classes}) logits.")
        self.train()

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        if x.shape[2] == 1:  # table rows
            return self.module(x[:, :, 0])
        if self.takes_lengths:
            return self.module(x, lengths)
        if self.training or lengths.min() == x.shape[2]:
            return self.module(x)
        # Padding would make a sample's prediction depend on the other samples of its batch.
        return torch.cat([self.module(x[None, index, :, :length]) for index, length in enumerate(lengths)])


def compute_stem_shape(window: int) -> tuple[int, int]:
    """Return the first layer's (kernel size, stride): (31, 3) for `window` 3,000, and (15, 2) for 1,500."""
    return max(3, window // 100) | 1, ceil(window / 1000)


class ConvolutionLayer(nn.Module):
    """A convolution with per-sample normalisation, since batch statistics would couple the samples."""

    def __init__(self, inputs: int, outputs: int, *, kernel: int = KERNEL_SIZE, stride: int = 1) -> None:
        super().__init__()
        self.convolution = nn.Conv1d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        self.norm = nn.GroupNorm(1, outputs)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """`lengths` are those of the output, whose padding is zero."""
        x = self.convolution(x)
        if lengths.min() == x.shape[-1]:
            return self.norm(x)
        mask = build_length_mask(lengths, x)[:, None]
        count = mask.sum(2, keepdim=True) * x.shape[1]
        x = (x - (x * mask).sum((1, 2), keepdim=True) / count) * mask
        x = x * (x.square().sum((1, 2), keepdim=True) / count + self.norm.eps).rsqrt()
        return (x * self.norm.weight[:, None] + self.norm.bias[:, None]) * mask


class EcgCnn(nn.Module):
    def __init__(self, channels: int, classes: int, window: int, settings: EcgCnnModel) -> None:
        super().__init__()
        kernel, self.stride = compute_stem_shape(window)
        self.dropout, width = settings.dropout, settings.width
        widths = [int(width * factor) for factor in WIDTH_MULTIPLIERS]
        self.layers = nn.ModuleList([ConvolutionLayer(channels, width, kernel=kernel, stride=self.stride)])
        for inputs, outputs in pairwise(widths):
            self.layers += [ConvolutionLayer(inputs, outputs, stride=2), ConvolutionLayer(outputs, outputs)]
        self.head = nn.Linear(widths[-1], classes)

    def forward(self, x: Tensor, lengths: Tensor, generator: torch.Generator | None = None) -> Tensor:
        lengths = compute_strided_lengths(lengths, self.stride)
        x = self.layers[0](x, lengths).relu()
        for depth in range(1, len(self.layers), 2):
            lengths = compute_strided_lengths(lengths, 2)
            residual = self.layers[depth + 1](self.layers[depth](x, lengths).relu(), lengths)
            # `x` is non-negative, so zero padding does not change the maximum.
            shortcut = functional.max_pool1d(x, 2, ceil_mode=True)
            x = (residual + functional.pad(shortcut, (0, 0, 0, residual.shape[1] - x.shape[1]))).relu()
        return self.head(apply_dropout(x.sum(2) / lengths.to(x)[:, None], self.dropout, generator))


class EncoderBlock(nn.Module):
    """A pre-norm Transformer block. `nn.TransformerEncoderLayer` takes no generator for its dropout."""

    def __init__(self, width: int, *, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, x: Tensor, mask: Tensor, generator: torch.Generator | None) -> Tensor:
        query, key, value = self.project(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value, mask[:, None, None])
        x = x + apply_dropout(self.merge(attended.transpose(1, 2).flatten(2)), self.dropout, generator)
        return x + apply_dropout(self.feed(x), self.dropout, generator)


class Transformer(nn.Module):
    def __init__(self, channels: int, classes: int, settings: TransformerModel) -> None:
        super().__init__()
        self.patch, width = settings.patch, settings.width
        self.embedding = nn.Linear(channels * self.patch, width)
        self.blocks = nn.ModuleList(
            EncoderBlock(width, heads=settings.heads, dropout=settings.dropout) for _ in range(settings.depth)
        )
        self.attention = nn.Linear(width, 1, bias=False) if settings.pooling == "attention" else None
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, classes))

    def forward(self, x: Tensor, lengths: Tensor, generator: torch.Generator | None = None) -> Tensor:
        patches = functional.pad(x, (0, -x.shape[2] % self.patch)).unflatten(2, (-1, self.patch))
        tokens = self.embedding(patches.transpose(1, 2).flatten(2))
        tokens = tokens + _build_positional_encoding(*tokens.shape[1:]).to(tokens)
        mask = build_length_mask(compute_strided_lengths(lengths, self.patch), tokens[..., 0])
        for block in self.blocks:
            tokens = block(tokens, mask, generator)
        scores = self.attention(tokens)[..., 0] if self.attention else torch.zeros_like(tokens[..., 0])
        weights = scores.masked_fill(~mask, -torch.inf).softmax(1)
        return self.head((weights[..., None] * tokens).sum(1))


def _build_positional_encoding(token_count: int, width: int) -> Tensor:
    """Return sinusoidal encodings, which are defined for any `token_count`."""
    angles = torch.arange(token_count)[:, None] * 1e4 ** -(torch.arange(0, width, 2) / width)
    return torch.cat([angles.sin(), angles.cos()], 1)

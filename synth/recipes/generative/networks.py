"""The two networks of the conditional GAN, as functions of their weights, and their training.

`xp` is torch or numpy. Sampling uses numpy, so a fitted recipe needs neither torch nor its threads.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from itertools import batched, pairwise
from types import ModuleType
from typing import Any

import numpy as np

from synth.core import lazy
from synth.core.arrays import Array
from synth.core.progress import track_progress

LATENT_SIZE = 32
STRIDE = 4
WIDTHS = (64, 32, 16)  # channels of the hidden layers, from the coarsest time resolution to the finest
LENGTH_MULTIPLE = STRIDE ** len(WIDTHS)
ROW_WIDTHS = (64, 64, 64)


def _apply_leaky_relu(hidden: Any, xp: ModuleType) -> Any:
    return xp.maximum(hidden, 0.2 * hidden)


def _apply_layer(hidden: Any, layer: tuple[Any, Any], xp: ModuleType) -> Any:
    """Apply a convolution of width 3 or 1, depending on the weight's shape, to (sample, time, channel)."""
    weight, bias = layer
    if len(weight) > hidden.shape[2]:
        hidden = xp.concatenate([hidden[:, :1], hidden, hidden[:, -1:]], axis=1)
        hidden = xp.concatenate([hidden[:, :-2], hidden[:, 1:-1], hidden[:, 2:]], axis=2)
    return xp.einsum("sti,io->sto", hidden, weight) + bias


def run_generator(layers: Sequence[Any], codes: Any, stride: int, xp: ModuleType) -> Any:
    """Map `codes`, the concatenated noise and one-hot strata, to (sample, time, channel)."""
    hidden = _apply_layer(codes[:, None], layers[0], xp).reshape(len(codes), -1, WIDTHS[0])
    for layer in layers[1:]:
        hidden = _apply_layer(_apply_leaky_relu(hidden, xp), layer, xp)
        hidden = hidden.reshape(len(codes), -1, hidden.shape[2] // stride)
    return hidden


def run_discriminator(layers: Sequence[Any], one_hot: Any, stride: int, samples: Any) -> Any:
    """Return the logit of "real": an unconditional score plus the score of the sample's stratum."""
    hidden, xp = samples, lazy.torch
    for layer in layers[:-1]:
        hidden = hidden.reshape(len(samples), -1, hidden.shape[2] * stride)
        hidden = _apply_leaky_relu(_apply_layer(hidden, layer, xp), xp)
    hidden = hidden.reshape(len(samples), 1, -1)
    batch_std = (hidden.var(0) + 1e-8).sqrt().mean().expand(len(samples), 1, 1)  # detects mode collapse
    scores = _apply_layer(xp.cat([hidden, batch_std], 2), layers[-1], xp)[:, 0]
    return scores[:, 0] + (scores[:, 1:] * one_hot).sum(1)


def compute_layer_shapes(length: int, channel_count: int, stratum_count: int, stride: int) -> list[list[Any]]:
    """Return the (input, output) sizes of the generator's layers, and those of the discriminator's."""
    kernel_size, widths = (3, WIDTHS) if stride > 1 else (1, ROW_WIDTHS)
    dense_size, pairs = widths[0] * length // stride ** len(widths), list(pairwise([*widths, channel_count]))
    upsampling = [(kernel_size * coarse, stride * fine) for coarse, fine in pairs]
    downsampling = [(kernel_size * stride * fine, coarse) for coarse, fine in reversed(pairs)]
    generator = [(LATENT_SIZE + stratum_count, dense_size), *upsampling]
    return [generator, [*downsampling, (dense_size + 1, stratum_count + 1)]]


def _draw_noise(rng: np.random.Generator, *shape: int) -> lazy.torch.Tensor:
    return lazy.torch.from_numpy(rng.standard_normal(shape, np.float32))


class _Network:
    """The weights and the optimiser of one network."""

    def __init__(self, shapes: list[tuple[int, int]], rng: np.random.Generator, learning_rate: float) -> None:
        # The zero biases consume draws from `rng`, on which all later values depend.
        self.layers = [
            (_draw_noise(rng, inputs, outputs) / inputs**0.5, _draw_noise(rng, outputs).zero_())
            for inputs, outputs in shapes
        ]
        self.weights = [weight.requires_grad_() for layer in self.layers for weight in layer]
        self.optimiser = lazy.torch.optim.Adam(self.weights, learning_rate, betas=(0.5, 0.99), fused=True)

    def minimise_loss(self, loss: lazy.torch.Tensor) -> None:
        self.optimiser.zero_grad()
        loss.mean().backward(inputs=self.weights)
        self.optimiser.step()


def train_generator(
    real: Array,
    members: Sequence[Array],
    rng: np.random.Generator,
    *,
    stride: int,
    steps: int,
    batch_size: int,
    learning_rate: float,
) -> list[tuple[Array, Array]]:
    """Minimise the non-saturating loss on standardised (recording, time, channel) values.

    Strata are sampled uniformly. The returned layers are a moving average, which damps their oscillation.
    """
    torch, softplus = lazy.torch, lazy.torch.nn.functional.softplus
    sizes, indices = np.array(list(map(len, members))), np.concatenate(members)
    shapes = compute_layer_shapes(real.shape[1], real.shape[2], len(members), stride)
    with ExitStack() as stack, torch.enable_grad():
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)  # the summation order is then independent of the core count
        generator, discriminator = (_Network(layer_shapes, rng, learning_rate) for layer_shapes in shapes)
        averages = [weight.detach().clone() for weight in generator.weights]
        for step in track_progress(range(steps), "Training the GAN", steps):
            strata = rng.integers(len(members), size=batch_size)
            one_hot = torch.from_numpy(np.eye(len(members), dtype=np.float32)[strata])
            rows = indices[np.cumsum(sizes)[strata] - 1 - rng.integers(sizes[strata])]
            batch = torch.from_numpy(real[rows])
            codes = torch.cat([_draw_noise(rng, batch_size, LATENT_SIZE), one_hot], 1)
            fake = run_generator(generator.layers, codes, stride, torch)
            # Annealed instance noise keeps the discriminator from overfitting the few recordings.
            noise = _draw_noise(rng, *batch.shape) * (0.5 - 0.4 * step / steps)
            score_samples = partial(run_discriminator, discriminator.layers, one_hot, stride)
            real_logits = score_samples(batch + noise)
            fake_logits = score_samples(fake.detach() + noise)
            discriminator.minimise_loss(softplus(-real_logits) + softplus(fake_logits))
            generator.minimise_loss(softplus(-score_samples(fake + noise)))
            for average, weight in zip(averages, generator.weights, strict=True):
                average.lerp_(weight.detach(), 10 / (step + 10))
    return [(weight.numpy(), bias.numpy()) for weight, bias in batched(averages, 2, strict=True)]

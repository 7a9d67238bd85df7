"""Flow matching on random crops of the recordings."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from synth.core import lazy
from synth.core.arrays import Array
from synth.core.progress import track_progress
from synth.recipes.generative.flow import network
from synth.recipes.generative.flow.network import LENGTH_MULTIPLE

POINTS_PER_STEP, MAX_CROP_LENGTH, MAX_BATCH_SIZE = 5632, 256, 64
LEARNING_RATE, MOMENTUM, WARMUP_STEPS = 0.02, 0.9, 20
CONDITION_NOISE = 0.2  # blurs the identity of a recording, so that the network interpolates between them
ZERO_INITIALISED = ("modulation", "gate", "output", "projection")
ORTHOGONALISATION_STEPS = 4


class Example(NamedTuple):
    """A standardised recording and its conditions. Arrays are float32 and (time, feature)."""

    target: Array
    sources: Array  # (2, time, channel): independent Gaussian processes with its signature
    guides: Array
    conditions: Array  # (condition,)


class CropSampler:
    """Draws batches of crops. A crop of a short recording is padded with zeros."""

    def __init__(self, examples: Sequence[Example], probabilities: Array, rng: np.random.Generator) -> None:
        self.examples, self.probabilities, self.rng = examples, probabilities, rng
        # A crop is shorter than a typical recording, so that tokens start at every offset.
        length = np.median([len(example.target) for example in examples]) - LENGTH_MULTIPLE // 2
        self.length = int(
            np.clip(length // LENGTH_MULTIPLE * LENGTH_MULTIPLE, LENGTH_MULTIPLE, MAX_CROP_LENGTH)
        )
        self.batch_size = min(POINTS_PER_STEP // self.length, MAX_BATCH_SIZE, 4 * len(examples))

    def draw_batch(self) -> list[Array]:
        """Return the states, guides, conditions, velocities and the mask of recorded time points."""
        rng, size = self.rng, self.batch_size
        indices = rng.choice(len(self.examples), size, p=self.probabilities)
        examples = [self.examples[index] for index in indices]
        targets, sources, guides, mask = self._crop_examples(examples)
        # A rotation of two independent Gaussian processes is a new one.
        rotations = rng.uniform(0, 2 * np.pi, (size, 1, 1)).astype(np.float32)
        sources = np.cos(rotations) * sources[0] + np.sin(rotations) * sources[1]
        angles = ((np.arange(size) + rng.random()) / size * np.pi / 2).astype(np.float32)
        conditions = np.array([example.conditions for example in examples])
        conditions = conditions + rng.normal(0, CONDITION_NOISE, conditions.shape)
        cosines, sines = np.cos(angles)[:, None, None], np.sin(angles)[:, None, None]
        states, velocities = cosines * sources + sines * targets, cosines * targets - sines * sources
        return [states, guides, network.append_angles(conditions, angles), velocities, mask]

    def _crop_examples(self, examples: Sequence[Example]) -> tuple[Array, Array, Array, Array]:
        shape = len(examples), self.length
        targets = np.zeros((*shape, examples[0].target.shape[1]), np.float32)
        guides = np.zeros((*shape, examples[0].guides.shape[1]), np.float32)
        sources, mask = np.zeros((2, *targets.shape), np.float32), np.zeros((*shape, 1), np.float32)
        for row, (example, draws) in enumerate(zip(examples, self.rng.random((shape[0], 3)), strict=True)):
            count = min(len(example.target), self.length)
            start, *shifts = (draws * (len(example.target) - count + 1)).astype(int)
            targets[row, :count], mask[row, :count] = example.target[start : start + count], 1
            guides[row, :count] = example.guides[start : start + count]
            # A source is stationary and reversible, so any crop in either direction is a valid draw.
            for index, direction in enumerate(self.rng.integers(2, size=2) * 2 - 1):
                sources[index, row, :count] = example.sources[index, ::direction][shifts[index] :][:count]
        return targets, sources, guides, mask


class Muon:
    """Momentum whose update is orthogonalised by Newton-Schulz iterations (Jordan et al. 2024).

    `torch.optim.Muon` iterates in bfloat16, which most CPUs emulate slowly.
    """

    def __init__(self, weights: Sequence[Any]) -> None:
        self.groups = defaultdict(list)  # matrices of one shape are updated together
        for weight in weights:
            self.groups[weight.shape].append(weight)
        self.momenta = {shape: group[0].new_zeros(len(group), *shape) for shape, group in self.groups.items()}

    def apply_gradients(self, learning_rate: float) -> None:
        torch = lazy.torch
        for (inputs, outputs), group in self.groups.items():
            gradients = torch.stack([weight.grad for weight in group])
            update = gradients.lerp(self.momenta[inputs, outputs].lerp_(gradients, 1 - MOMENTUM), MOMENTUM)
            update = update.mT if inputs > outputs else update
            update = update / (torch.linalg.matrix_norm(update, keepdim=True) + 1e-12)
            for _ in range(ORTHOGONALISATION_STEPS):
                gram = update @ update.mT
                polynomial = torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315)
                update = torch.baddbmm(update, polynomial, update, beta=3.4445)
            for weight, matrix in zip(group, update.mT if inputs > outputs else update, strict=True):
                weight.data.sub_(matrix, alpha=learning_rate)
                weight.grad = None


def train_network(
    examples: Sequence[Example], probabilities: Array, rng: np.random.Generator, *, steps: int, device: str
) -> dict[str, Array]:
    """Minimise the squared error of the velocity on `examples`, which are drawn with `probabilities`."""
    torch, sampler, first = lazy.torch, CropSampler(examples, probabilities, rng), examples[0]
    shapes = network.list_weight_shapes(first.target.shape[1], first.guides.shape[1], len(first.conditions))
    weights = {}
    for name, shape in shapes.items():
        values = rng.normal(0, 0 if name.startswith(ZERO_INITIALISED) else shape[0] ** -0.5, shape)
        weights[name] = torch.tensor(values, dtype=torch.float32, device=device, requires_grad=True)
    optimiser = Muon(list(weights.values()))
    with (
        ExitStack() as stack,
        torch.enable_grad(),
        torch.backends.cudnn.flags(enabled=True, deterministic=True),
    ):
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)  # the summation order is then independent of the core count
        for step in track_progress(range(steps), "Training the flow", steps):
            batch = (torch.from_numpy(array).to(device) for array in sampler.draw_batch())
            states, guides, conditions, velocities, mask = batch
            tokens = network.embed_guides(weights, guides)
            errors = network.compute_velocity(weights, states, tokens, conditions, torch) - velocities
            (errors * mask).square().mean().backward()
            optimiser.apply_gradients(
                LEARNING_RATE * min((step + 1) / WARMUP_STEPS, 1, 1.5 * (1 - step / steps))
            )
    return {name: weight.detach().cpu().numpy() for name, weight in weights.items()}

"""The velocity field of the flow: a two-level convolutional U-Net, as a function of its weights.

The flow follows x(a) = cos(a) * source + sin(a) * target from a = 0 to pi / 2, and the network regresses
dx/da (Lipman et al. 2023, "Flow matching for generative modeling"; Albergo and Vanden-Eijnden 2023,
"Building normalizing flows with stochastic interpolants"). If the target is distributed like the Gaussian
source, the best velocity is zero, so the network learns only what a signature does not describe.

Arrays are (sample, time, channel), of torch for training and of numpy for sampling. numpy multiplies the
matrices of each sample separately, so a sample does not depend on its batch.
"""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np

from synth.core.arrays import Array

PATCH_SIZE, POOL_SIZE = 4, 4  # time points per fine token, and fine tokens per coarse token
LENGTH_MULTIPLE = PATCH_SIZE * POOL_SIZE
WIDTH, EMBEDDING_SIZE = 64, 64
ENCODER, BOTTLENECK, DECODER = (1,), (1, 2, 4), (2, 1)  # the dilation of each residual block
ANGLE_FREQUENCIES = np.array([1, 2, 4, 8], np.float32)
INTEGRATION_STEPS = 6


def list_weight_shapes(
    channel_count: int, guide_count: int, condition_count: int
) -> dict[str, tuple[int, int]]:
    """Return the (input, output) size of each matrix."""
    block_count = len(ENCODER + BOTTLENECK + DECODER)
    shapes = {
        "condition": (condition_count + 2 * len(ANGLE_FREQUENCIES) + 1, EMBEDDING_SIZE),
        "embedding": (EMBEDDING_SIZE, EMBEDDING_SIZE),
        "modulation": (EMBEDDING_SIZE, 2 * block_count * WIDTH),
        "gate": (WIDTH, channel_count),
        "input": (PATCH_SIZE * channel_count, WIDTH),
        "guide": (PATCH_SIZE * guide_count, WIDTH),
        "down": (POOL_SIZE * WIDTH, WIDTH),
        "up": (WIDTH, POOL_SIZE * WIDTH),
        "output": (WIDTH, PATCH_SIZE * channel_count),
    }
    for block in range(block_count):
        shapes |= {f"convolution{block}": (3 * WIDTH, WIDTH), f"projection{block}": (WIDTH, WIDTH)}
    return shapes


def _apply_silu(hidden: Any, xp: ModuleType) -> Any:
    if xp is not np:
        return xp.nn.functional.silu(hidden)
    half = 0.5 * hidden
    return (np.tanh(half) + 1) * half


def _convolve(hidden: Any, weight: Any, dilation: int, xp: ModuleType) -> Any:
    """Apply a zero-padded convolution with three taps."""
    if xp is np:
        taps = np.zeros((*hidden.shape[:2], 3, hidden.shape[2]), np.float32)
        taps[:, dilation:, 0], taps[:, :, 1] = hidden[:, :-dilation], hidden
        taps[:, :-dilation, 2] = hidden[:, dilation:]
        return taps.reshape(*hidden.shape[:2], -1) @ weight
    kernel = weight.reshape(1, 3, hidden.shape[2], -1).permute(3, 2, 0, 1)
    image = hidden[:, None].permute(0, 3, 1, 2)  # channels-last, which torch convolves without a copy
    image = xp.nn.functional.conv2d(image, kernel, padding=(0, dilation), dilation=(1, dilation))
    return image.permute(0, 2, 3, 1).squeeze(1)


def embed_guides(weights: Mapping[str, Any], guides: Any) -> Any:
    """Map the time-varying conditions to tokens, which do not change along the flow."""
    return guides.reshape(len(guides), guides.shape[1] // PATCH_SIZE, -1) @ weights["guide"]


def append_angles(conditions: Array, angles: Array) -> Array:
    """Return the (sample, 1, feature) input of the embedding, whose constant feature acts as a bias."""
    phases = angles[:, None] * ANGLE_FREQUENCIES
    features = conditions, np.cos(phases), np.sin(phases), np.ones((len(angles), 1))
    return np.hstack(features, dtype=np.float32)[:, None]


def compute_velocity(
    weights: Mapping[str, Any], state: Any, tokens: Any, conditions: Any, xp: ModuleType
) -> Any:
    """Return dx/da at `state`, given the results of `embed_guides` and `append_angles`."""
    embedding = _apply_silu(_apply_silu(conditions @ weights["condition"], xp) @ weights["embedding"], xp)
    modulation = (embedding @ weights["modulation"]).reshape(len(state), -1, 1, WIDTH)
    modulations, blocks = iter(modulation.swapaxes(0, 1)), iter(range(modulation.shape[1]))

    def apply_blocks(hidden: Any, dilations: tuple[int, ...]) -> Any:
        for dilation, block in zip(dilations, blocks, strict=False):
            update = _convolve(hidden, weights[f"convolution{block}"], dilation, xp)
            update = _apply_silu(update * (1 + next(modulations)) + next(modulations), xp)
            hidden = hidden + update @ weights[f"projection{block}"]
        return hidden

    fine = apply_blocks(state.reshape(*tokens.shape[:2], -1) @ weights["input"] + tokens, ENCODER)
    coarse = apply_blocks(fine.reshape(len(state), -1, POOL_SIZE * WIDTH) @ weights["down"], BOTTLENECK)
    fine = apply_blocks(fine + (coarse @ weights["up"]).reshape(fine.shape), DECODER)
    # The gate modulates the amplitude of detail that is too rich to pass through the tokens.
    gated = (fine @ weights["gate"])[:, :, None] * state.reshape(*tokens.shape[:2], PATCH_SIZE, -1)
    return (fine @ weights["output"]).reshape(state.shape) + gated.reshape(state.shape)


def integrate_flow(weights: Mapping[str, Array], source: Array, guides: Array, conditions: Array) -> Array:
    """Transport `source` along the flow by the two-step Adams-Bashforth method."""
    length, step = source.shape[1], np.pi / 2 / INTEGRATION_STEPS
    padding = (0, 0), (0, -length % LENGTH_MULTIPLE), (0, 0)
    state, tokens = np.pad(source.astype(np.float32), padding), embed_guides(weights, np.pad(guides, padding))
    previous = None
    for index in range(INTEGRATION_STEPS):
        inputs = append_angles(conditions, np.full(len(state), index * step))
        velocity = compute_velocity(weights, state, tokens, inputs, np)
        velocity[:, length:] = 0
        state += step * (velocity if previous is None else 1.5 * velocity - 0.5 * previous)
        previous = velocity
    return state[:, :length]

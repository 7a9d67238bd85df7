"""All LSTM layers as one autograd function, with the two directions on two threads.

Its float32 buffers are aligned, and their last axis is padded to whole SIMD vectors.
"""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from synth.core.arrays import Array
from synth.core.threads import parallel_map
from train.models.neural.lstm.cell import Direction, State
from train.models.neural.lstm.matmul import WIDTH
from train.models.neural.lstm.packing import Packing
from train.models.neural.lstm.passes import Weights, run_backward, run_forward
from train.models.neural.torch_state import pause_torch_threads

CACHE_LINE_BYTES = 64
type Shape = tuple[int, ...]
CHUNK_ROWS = 48
DROPOUT_TABLE_SIZE = 16_384


def pad_size(size: int) -> int:
    """Round `size` up to a multiple of the SIMD width."""
    return -(-size // WIDTH) * WIDTH


@lru_cache(maxsize=1024)
def _compute_layout(shapes: tuple[Shape, ...]) -> tuple[list[tuple[Shape, int]], int]:
    """Return the padded shape and byte offset of each array, and the buffer size in bytes."""
    padded_shapes = [(*shape[:-1], pad_size(shape[-1])) for shape in shapes]
    # At least two unused cache lines follow each array, because a vector access may overrun its end.
    line_counts = (4 * prod(shape) // CACHE_LINE_BYTES + 3 for shape in padded_shapes)
    *offsets, end = accumulate((count * CACHE_LINE_BYTES for count in line_counts), initial=0)
    return list(zip(padded_shapes, offsets, strict=True)), end + CACHE_LINE_BYTES


def _split_buffer(buffer: Array, layout: list[tuple[Shape, int]]) -> list[Array]:
    start = -buffer.ctypes.data % CACHE_LINE_BYTES
    return [np.ndarray(shape, np.float32, buffer, start + offset) for shape, offset in layout]


def allocate_zeros(*shapes: Shape) -> list[Array]:
    layout, byte_count = _compute_layout(shapes)
    return _split_buffer(np.zeros(byte_count, np.uint8), layout)


class BufferPool:
    """Reuses one memory block across training steps, which avoids the page faults of new memory."""

    def __init__(self) -> None:
        self._blocks: list[Array] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return BufferPool, ()  # a copied network starts with an empty pool

    def acquire_arrays(self, *shapes: Shape) -> tuple[Array, list[Array]]:
        """Return a lease and uninitialised arrays, which stay valid until the lease is garbage-collected."""
        layout, byte_count = _compute_layout(shapes)
        try:
            block = self._blocks.pop()
        except IndexError:
            block = np.empty(0, np.uint8)
        if block.size < byte_count:
            del block
            block = np.zeros(byte_count + byte_count // 4, np.uint8)  # pages are committed on first use
        lease = block[:byte_count]
        weakref.finalize(lease, self._release_block, block)
        return lease, _split_buffer(block, layout)

    def _release_block(self, block: Array) -> None:
        self._blocks[:] = [max([block, *self._blocks], key=len)]


@dataclass(frozen=True)
class StackOptions:
    packing: Packing
    output_rows: Array  # (direction, n): the rows of the last layer to return
    dropout: float  # between layers
    saves_activations: bool  # whether a backward pass may follow
    buffer_pool: BufferPool


class FusedStack(torch.autograd.Function):
    """`parameters` are those of each `torch.nn.LSTM` layer, in the order of its `parameters()`."""

    @staticmethod
    def forward(ctx: Any, options: StackOptions, x: Tensor, *parameters: Tensor) -> Tensor:
        pause_torch_threads()
        weights = _group_by_layer(parameters)
        sizes = [layer[0][1].shape[1] for layer in weights]
        inputs = np.ascontiguousarray(x.detach().numpy()[options.packing.samples, :, options.packing.times])
        lease, ctx.layers, ctx.planes = _allocate_layers(options, inputs, sizes)
        for directions, layer_weights in zip(ctx.layers, weights, strict=True):
            parallel_map(lambda job: _compute_outputs(*job), zip(directions, layer_weights, strict=True))
        # As a saved tensor, the lease lives exactly as long as the graph can be differentiated.
        ctx.save_for_backward(torch.from_numpy(lease), *parameters)
        ctx.options, ctx.shape = options, x.shape
        pairs = zip(ctx.layers[-1], options.output_rows, strict=True)
        states = [direction.outputs[rows, : sizes[-1]] for direction, rows in pairs]
        return torch.from_numpy(np.hstack(states))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_states: Tensor) -> tuple[Tensor | None, ...]:
        pause_torch_threads()
        packing, weights = ctx.options.packing, _group_by_layer(ctx.saved_tensors[1:])
        units, needs_d_x = d_states.shape[1] // 2, ctx.needs_input_grad[1]
        d_outputs = _view_plane(ctx.planes, len(weights), packing.row_count, 2 * units)
        d_outputs[:] = 0
        for rows, half in zip(ctx.options.output_rows, np.s_[:units, units : 2 * units], strict=True):
            d_outputs[0, rows, half] = d_states.numpy()[:, half]
        gradients: list[Array] = []
        for depth in reversed(range(len(weights))):
            d_inputs = _view_plane(ctx.planes, depth, packing.row_count, weights[depth][0][0].shape[1])
            if depth == 0 and not needs_d_x:
                d_inputs = d_inputs[:, :0]
            jobs = zip(ctx.layers[depth], weights[depth], [d_outputs] * 2, d_inputs, strict=True)
            d_forward, d_reverse = parallel_map(lambda job: _compute_gradients(*job), jobs)
            gradients, d_outputs = [*d_forward, *d_reverse, *gradients], d_inputs
        d_x = None
        if needs_d_x:
            d_x = torch.zeros(ctx.shape)
            d_x.numpy()[packing.samples, :, packing.times] = d_outputs.sum(axis=0)[:, : ctx.shape[1]]
        return None, d_x, *(torch.from_numpy(gradient.copy()) for gradient in gradients)


def _group_by_layer(parameters: Sequence[Tensor]) -> list[list[list[Array]]]:
    """Return [layer][direction] lists of input weights, recurrent weights and the two biases."""
    arrays = [parameter.detach().numpy() for parameter in parameters]
    return [[arrays[start : start + 4], arrays[start + 4 : start + 8]] for start in range(0, len(arrays), 8)]


def _view_plane(planes: Sequence[Array], depth: int, row_count: int, width: int) -> Array:
    """Return a (direction, row, width) view of one of the two buffers between which layers alternate."""
    return planes[depth % 2][: 2 * row_count * pad_size(width)].reshape(2, row_count, -1)


def _allocate_layers(
    options: StackOptions, inputs: Array, sizes: list[int]
) -> tuple[Array, list[list[Direction]], list[Array]]:
    """Return the buffer's lease, the directions of each layer, and two scratch planes.

    The planes hold the gradients between layers during training, and the outputs during inference.
    """
    (row_count, channels), starts = inputs.shape, options.packing.starts
    saved_rows = row_count if options.saves_activations else 0
    plane_width = max(channels, 2 * max(sizes)) if options.saves_activations else max(sizes)
    shapes: list[Shape] = [(2 * row_count * pad_size(plane_width),)] * 2
    shapes += [(2, saved_rows, width) for units in sizes for width in (units, 4 * units, units, units)]
    lease, arrays = options.buffer_pool.acquire_arrays(*shapes)
    chunks = np.append(np.flatnonzero(np.diff(starts[:-1] // CHUNK_ROWS, prepend=-1)), len(starts) - 1)
    masks = _sample_dropout_masks(options.dropout, len(sizes), row_count, pad_size(max(sizes)))
    layers, planes, sources = [], arrays[:2], inputs[None]
    for depth, (units, (mask, offsets)) in enumerate(zip(sizes, masks, strict=True)):
        outputs, *saved = arrays[2 + 4 * depth : 6 + 4 * depth]
        if not options.saves_activations:
            outputs = _view_plane(planes, depth, row_count, units)
        forward, reverse = zip(offsets, outputs, *saved, strict=True)
        shared = units, starts, chunks, sources, mask
        layers.append([Direction(False, *shared, *forward), Direction(True, *shared, *reverse)])
        sources = outputs
    return lease, layers, planes


def _sample_dropout_masks(rate: float, depth: int, row_count: int, width: int) -> list[tuple[Array, Array]]:
    """Return a table of factors and (direction, row) offsets into it for each of `depth` layers.

    One random offset per row is much faster than one draw per unit. The last layer gets factors of 1.
    """
    identity = np.ones(width, np.float32), np.zeros((2, row_count), np.uint16)
    if rate == 0 or depth == 1:
        return [identity] * depth
    rng = np.random.default_rng(int(torch.randint(2**62, ())))
    table = (rng.random(DROPOUT_TABLE_SIZE + width, np.float32) >= rate) / np.float32(1 - rate)
    offsets = rng.integers(DROPOUT_TABLE_SIZE, size=(depth - 1, 2, row_count), dtype=np.uint16)
    return [*((table, layer_offsets) for layer_offsets in offsets), identity]


def _allocate_weights(direction: Direction, input_size: int) -> Weights:
    sources, units, gates = len(direction.inputs), direction.units, 4 * direction.units
    return Weights(*allocate_zeros((sources, input_size // sources, gates), (units, gates), (1, gates)))


def _allocate_state(direction: Direction, sum_count: int) -> State:
    shape = int(direction.starts[1]), direction.units
    return State(*allocate_zeros((CHUNK_ROWS + shape[0], sum_count), shape, shape))


def _compute_outputs(direction: Direction, parameters: list[Array]) -> None:
    input_weights, recurrent_weights, input_bias, recurrent_bias = parameters
    gates, units = recurrent_weights.shape
    weights = _allocate_weights(direction, input_weights.shape[1])
    weights.input[..., :gates] = input_weights.T.reshape(len(direction.inputs), -1, gates)
    weights.recurrent[:, :gates] = recurrent_weights.T
    weights.bias[:, :gates] = input_bias + recurrent_bias
    (is_tanh,) = allocate_zeros((gates,))
    is_tanh[2 * units : 3 * units] = 1
    run_forward(direction, weights, is_tanh, _allocate_state(direction, gates))


def _compute_gradients(
    direction: Direction, parameters: list[Array], d_outputs: Array, d_inputs: Array
) -> list[Array]:
    """Fill `d_inputs`, and return the gradients of `parameters`."""
    (gates, width), units = parameters[0].shape, direction.units
    transposed = Weights(*allocate_zeros((gates, width), (gates, units), (1, max(width, units))))
    transposed.input[:, :width], transposed.recurrent[:, :units] = parameters[:2]
    (unit_mask,) = allocate_zeros((units,))
    unit_mask[:units] = 1
    d_weights = _allocate_weights(direction, width)
    d_state = _allocate_state(direction, 3 * units + pad_size(units))
    ones = np.ones((len(d_state.sums), 1), np.float32)
    run_backward(direction, transposed, unit_mask, ones, d_outputs, d_inputs, d_weights, d_state)
    d_input, d_recurrent, d_bias = (gradient[..., :gates] for gradient in d_weights)
    return [d_input.reshape(width, gates).T, d_recurrent.T, d_bias[0], d_bias[0]]

"""The forward pass and backpropagation through time of one direction of one layer.

Rows are in the order of torch's `PackedSequence`. Time steps are processed in chunks, so that the
non-recurrent matrix products have enough rows to run at full speed, and few enough to stay in the cache.
"""

from typing import NamedTuple

from synth.core.arrays import Array
from synth.core.simd import inline, kernel, load, splat, store
from train.models.neural.lstm.cell import Direction, State, activate_gates, step_backward, step_forward
from train.models.neural.lstm.matmul import LANES, WIDTH, matmul


class Weights(NamedTuple):
    """The parameters of one direction, or their gradients."""

    input: Array  # (source, input, gate)
    recurrent: Array  # (unit, gate)
    bias: Array  # (1, gate)


@inline
def _make_range(start: int, stop: int, reverse: bool) -> range:
    return range(stop - 1, start - 1, -1) if reverse else range(start, stop)


@inline
def _copy_array(source: Array, target: Array) -> None:
    for offset in range(0, target.size, WIDTH):
        store(target, offset, load(source, offset, LANES))


@inline
def _clear_array(target: Array) -> None:
    for offset in range(0, target.size, WIDTH):
        store(target, offset, splat(0.0, LANES))


@kernel
def run_forward(direction: Direction, weights: Weights, is_tanh: Array, state: State) -> None:
    """Fill `direction.outputs`, and the saved activations if they have rows."""
    starts, chunks = direction.starts, direction.chunks
    columns, is_saving = len(is_tanh), len(direction.gates) > 0
    for chunk in _make_range(0, len(chunks) - 1, direction.reverse):
        start, stop = starts[chunks[chunk]], starts[chunks[chunk + 1]]
        sums = state.sums[: stop - start]
        for source in range(len(direction.inputs)):
            addend = weights.bias if source == 0 else sums
            matmul(sums, addend, direction.inputs[source][start:stop], weights.input[source], columns, False)
        for time in _make_range(chunks[chunk], chunks[chunk + 1], direction.reverse):
            rows = slice(starts[time], starts[time + 1])
            step_sums = sums[rows.start - start : rows.stop - start]
            matmul(step_sums, step_sums, state.hidden, weights.recurrent, columns, False)
            gates = direction.gates[rows] if is_saving else step_sums
            activate_gates(step_sums, is_tanh, gates)
            if is_saving:
                _copy_array(state.hidden, direction.previous_hidden[rows])
                _copy_array(state.cells, direction.previous_cells[rows])
            step_forward(direction, rows, gates, state)


@kernel
def run_backward(
    direction: Direction,
    transposed: Weights,
    unit_mask: Array,
    ones: Array,
    d_outputs: Array,
    d_inputs: Array,
    d_weights: Weights,
    d_state: State,
) -> None:
    """Fill `d_inputs` and accumulate `d_weights`. `transposed` is (gate, input), (gate, unit) and zeros."""
    starts, chunks = direction.starts, direction.chunks
    columns, zeros = d_weights.bias.shape[1], transposed.bias
    for chunk in _make_range(0, len(chunks) - 1, not direction.reverse):
        start, stop = starts[chunks[chunk]], starts[chunks[chunk + 1]]
        d_sums, is_nonzero = d_state.sums[: stop - start], False
        for time in _make_range(chunks[chunk], chunks[chunk + 1], not direction.reverse):
            rows = slice(starts[time], starts[time + 1])
            d_step_sums = d_sums[rows.start - start : rows.stop - start]
            d_hidden = d_state.hidden[: len(d_step_sums)]
            if step_backward(direction, rows, unit_mask, d_outputs, d_state, d_step_sums):
                matmul(d_hidden, zeros, d_step_sums, transposed.recurrent, len(unit_mask), False)
                is_nonzero = True
            else:
                _clear_array(d_hidden)
        if not is_nonzero:  # the gradient vanishes far from the time steps whose output is used
            _clear_array(d_inputs[start:stop])
            continue
        if len(d_inputs):
            matmul(d_inputs[start:stop], zeros, d_sums, transposed.input, d_inputs.shape[1], False)
        for source in range(len(direction.inputs)):
            d_input = d_weights.input[source]
            matmul(d_input, d_input, direction.inputs[source][start:stop], d_sums, columns, True)
        hidden = direction.previous_hidden[start:stop]
        matmul(d_weights.recurrent, d_weights.recurrent, hidden, d_sums, columns, True)
        matmul(d_weights.bias, d_weights.bias, ones, d_sums, columns, True)

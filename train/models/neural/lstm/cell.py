"""One LSTM time step and its derivative. Gates are in torch's order: input, forget, candidate, output.

Hidden units map to SIMD lanes. Lanes past the last unit hold arbitrary values that no matrix product reads.
The prefix `d_` marks the gradient of the loss with respect to a variable.
"""

from typing import Any, NamedTuple

from synth.core.arrays import Array
from synth.core.simd import clip, fma, has_nonzero, inline, load, shift_to_exponent, splat, store, subroutine
from train.models.neural.lstm.matmul import LANES, WIDTH

LN2 = 0.6931471805599453
ROUNDING_OFFSET = 1.5 * 2**23 + 127  # adding it rounds a float32 to an integer and adds the exponent bias
FLUSH_THRESHOLD = 1e-20


class Direction(NamedTuple):
    """The inputs, outputs and saved activations of one direction of one layer."""

    reverse: bool
    units: int
    starts: Array  # the first row of each time step, then the row count
    chunks: Array  # the first time step of each chunk, then the step count
    inputs: Array  # (source, row, input): the signal, or both directions of the previous layer
    dropout_mask: Array  # dropout factors, which each row reads from its entry of `dropout_offsets`
    dropout_offsets: Array
    outputs: Array  # (row, unit)
    # Saved for the backward pass. They have no rows during inference.
    gates: Array
    previous_hidden: Array
    previous_cells: Array


class State(NamedTuple):
    """The recurrent state, or its gradient. It starts as zeros."""

    sums: Array  # (row of a chunk, gate): the gate pre-activations
    hidden: Array  # (sample, unit)
    cells: Array  # (sample, unit)


@inline
def apply_sigmoid_or_tanh(x: Any, is_tanh: Any) -> Any:
    """Return tanh(x) in lanes where `is_tanh` is 1, and the logistic function where it is 0.

    With e = exp(x) or exp(2x) they are e / (e + 1) and (e - 1) / (e + 1). Computing e - 1 from
    expm1(remainder) preserves the relative precision of both near zero.
    """
    x = clip(fma(x, is_tanh, x), -30.0, 30.0)
    rounded = fma(x, 1 / LN2, ROUNDING_OFFSET)
    power, remainder = shift_to_exponent(rounded), fma(rounded - ROUNDING_OFFSET, -LN2, x)
    series = fma(fma(fma(remainder, 1 / 720, 1 / 120), remainder, 1 / 24), remainder, 1 / 6)
    expm1 = remainder * fma(fma(series, remainder, 1 / 2), remainder, 1.0)
    return fma(power, expm1, power - is_tanh) / fma(power, expm1, power + 1.0)


@inline
def flush_to_zero(x: Any) -> Any:
    """Zero values below `FLUSH_THRESHOLD`, so that vanishing gradients never become slow denormals."""
    return x - clip(x, -FLUSH_THRESHOLD, FLUSH_THRESHOLD)


@inline
def _load_gates(gates: Array, offset: int, units: int) -> tuple[Any, Any, Any, Any]:
    return (
        load(gates, offset, LANES),
        load(gates, offset + units, LANES),
        load(gates, offset + 2 * units, LANES),
        load(gates, offset + 3 * units, LANES),
    )


@subroutine
def activate_gates(sums: Array, is_tanh: Array, gates: Array) -> None:
    for row in range(len(sums)):
        for column in range(0, len(is_tanh), WIDTH):
            offset = row * len(is_tanh) + column
            activations = apply_sigmoid_or_tanh(load(sums, offset, LANES), load(is_tanh, column, LANES))
            store(gates, offset, activations)


@subroutine
def step_forward(direction: Direction, rows: slice, gates: Array, state: State) -> None:
    """Update `state`, and write the hidden state after dropout to `direction.outputs[rows]`."""
    outputs, mask_offsets = direction.outputs[rows], direction.dropout_offsets[rows]
    for row in range(len(outputs)):
        for unit in range(0, outputs.shape[1], WIDTH):
            offset = row * outputs.shape[1] + unit
            i, f, g, o = _load_gates(gates, row * gates.shape[1] + unit, direction.units)
            cell = flush_to_zero(fma(f, load(state.cells, offset, LANES), i * g))
            hidden = flush_to_zero(o * apply_sigmoid_or_tanh(cell, splat(1.0, LANES)))
            store(state.cells, offset, cell)
            store(state.hidden, offset, hidden)
            store(outputs, offset, hidden * load(direction.dropout_mask, mask_offsets[row] + unit, LANES))


@subroutine
def step_backward(
    direction: Direction, rows: slice, unit_mask: Array, d_outputs: Array, d_state: State, d_sums: Array
) -> bool:
    """Write `d_sums`, update `d_state.cells`, and return whether any gradient is non-zero.

    `d_outputs` is (2, row, 2 × unit), with one term from each direction of the next layer.
    """
    gates, cells, units = direction.gates[rows], direction.previous_cells[rows], direction.units
    mask_offsets, plane_size = direction.dropout_offsets[rows], d_outputs.shape[1] * d_outputs.shape[2]
    first_column, is_nonzero = units if direction.reverse else 0, False
    for row in range(len(gates)):
        # In descending order, so that the overrun of a gate's last vector into the next gate is overwritten.
        for unit in range(len(unit_mask) - WIDTH, -1, -WIDTH):
            offset = row * len(unit_mask) + unit
            source = (rows.start + row) * d_outputs.shape[2] + first_column + unit
            d_output = load(d_outputs, source, LANES) + load(d_outputs, source + plane_size, LANES)
            dropout = load(direction.dropout_mask, mask_offsets[row] + unit, LANES)
            d_hidden = fma(d_output, dropout, load(d_state.hidden, offset, LANES))
            d_hidden = d_hidden * load(unit_mask, unit, LANES)
            i, f, g, o = _load_gates(gates, row * gates.shape[1] + unit, units)
            previous_cell = load(cells, offset, LANES)
            tanh_cell = apply_sigmoid_or_tanh(fma(f, previous_cell, i * g), splat(1.0, LANES))
            d_cell = fma(d_hidden * o, 1.0 - tanh_cell * tanh_cell, load(d_state.cells, offset, LANES))
            is_nonzero |= has_nonzero(d_cell) | has_nonzero(d_hidden)
            store(d_state.cells, offset, flush_to_zero(d_cell * f) * load(unit_mask, unit, LANES))
            target = row * d_sums.shape[1] + unit
            store(d_sums, target, flush_to_zero(d_cell * g * (i * (1.0 - i))))
            store(d_sums, target + units, flush_to_zero(d_cell * previous_cell * (f * (1.0 - f))))
            store(d_sums, target + 2 * units, flush_to_zero(d_cell * i * (1.0 - g * g)))
            store(d_sums, target + 3 * units, flush_to_zero(d_hidden * tanh_cell * (o * (1.0 - o))))
    return is_nonzero

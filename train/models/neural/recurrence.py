"""A bidirectional LSTM layer and its backpropagation through time, for a few dozen time steps.

BLAS computes the matrix products, and two kernels the cell, which compile far faster than those of `lstm`.
Arrays are (direction, row, feature). Rows are packed as in torch: by step, and then by sample, with the
longest sample first. Gates are input, forget, candidate, output. The prefix `d_` marks a gradient.
"""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from synth.core.arrays import Array
from synth.core.simd import inline, vectorised_kernel

ONE, HALF = np.float32(1), np.float32(0.5)
MAX_HALF_ARGUMENT = np.float32(4.9)  # tanh(9.8) rounds to 1
# The [7/6] Padé approximant of tanh: the coefficients of its numerator and denominator, by descending power.
NUMERATOR = tuple(map(np.float32, (1, 378, 17325, 135135)))
DENOMINATOR = tuple(map(np.float32, (28, 3150, 62370, 135135)))
# One tanh serves all gates, since sigmoid(x) = (1 + tanh(x / 2)) / 2.
GATE_FACTORS = np.array([0.5, 0.5, 1, 0.5], np.float32)


class Recurrence(NamedTuple):
    """The result of `run_recurrence`, and the activations that backpropagation needs."""

    totals: Array  # (direction, sample, unit): the sum of the hidden states over the steps
    counts: list[int]  # the samples of each step
    input_weights: Array  # (direction, gate × unit, input)
    recurrent_weights: Array  # (direction, gate × unit, unit)
    operands: Array  # each row's input, and then the previous hidden state
    gates: Array  # the tanh of each pre-activation times its factor
    previous_cells: Array
    squashed_cells: Array  # tanh of the new cells


@inline
def _compute_tanh(x: np.float32) -> np.float32:
    """The double-angle formula extends the approximant's float32 precision to all arguments."""
    half = HALF * x
    half = MAX_HALF_ARGUMENT if half > MAX_HALF_ARGUMENT else half
    half = -MAX_HALF_ARGUMENT if half < -MAX_HALF_ARGUMENT else half
    square = half * half
    p = half * (((NUMERATOR[0] * square + NUMERATOR[1]) * square + NUMERATOR[2]) * square + NUMERATOR[3])
    q = ((DENOMINATOR[0] * square + DENOMINATOR[1]) * square + DENOMINATOR[2]) * square + DENOMINATOR[3]
    return (p + p) * q / (p * p + q * q)


@vectorised_kernel
def _step_forward(
    start: int, sums: Array, offsets: Array, gates: Array, cells: Array, squashed: Array, hidden: Array
) -> None:
    """Advance `cells` and `hidden`. `gates` holds the inputs' terms, and `sums` those of `hidden`."""
    units = cells.shape[2]
    for direction in range(2):
        for sample in range(sums.shape[1]):
            row = gates[direction, start + sample]
            for column in range(len(row)):
                total = row[column] + sums[direction, sample, column] + offsets[direction, sample, column]
                row[column] = _compute_tanh(total)
        for sample in range(sums.shape[1]):
            row, squashed_row = gates[direction, start + sample], squashed[direction, start + sample]
            forget, candidate, output = row[units:], row[2 * units :], row[3 * units :]
            for unit in range(units):
                kept = (ONE + forget[unit]) * cells[direction, sample, unit]
                cells[direction, sample, unit] = cell = HALF * (kept + (ONE + row[unit]) * candidate[unit])
                squashed_row[unit] = value = _compute_tanh(cell)
                hidden[direction, sample, unit] = HALF * (ONE + output[unit]) * value


@vectorised_kernel
def _step_backward(
    start: int, d_hidden: Array, d_cells: Array, gates: Array, cells: Array, squashed: Array, d_sums: Array
) -> None:
    """Fill one step of `d_sums`, and move `d_cells` to the step before. Gates have their own axis here."""
    for direction in range(2):
        for sample in range(d_hidden.shape[1]):
            row, d_row = gates[direction, start + sample], d_sums[direction, start + sample]
            previous_cells, squashed_row = (
                cells[direction, start + sample],
                squashed[direction, start + sample],
            )
            for unit in range(cells.shape[2]):
                i, f, o = HALF + HALF * row[0, unit], HALF + HALF * row[1, unit], HALF + HALF * row[3, unit]
                g, value = row[2, unit], squashed_row[unit]
                d_value = d_hidden[direction, sample, unit] * o
                d_cell = d_cells[direction, sample, unit] + d_value * (ONE - value * value)
                d_row[0, unit] = d_cell * g * i * (ONE - i)
                d_row[1, unit] = d_cell * previous_cells[unit] * f * (ONE - f)
                d_row[2, unit] = d_cell * i * (ONE - g * g)
                d_row[3, unit] = d_value * value * (ONE - o)
                d_cells[direction, sample, unit] = d_cell * f


def run_recurrence(
    input_weights: Array, recurrent_weights: Array, inputs: Array, offsets: Array, counts: list[int]
) -> Recurrence:
    """Run both directions over their `inputs`. `offsets` are (direction, sample, gate × unit) biases."""
    (_, row_count, input_size), units = inputs.shape, recurrent_weights.shape[2]
    factors = GATE_FACTORS.repeat(units)
    gates, operands = (
        inputs @ (input_weights.mT * factors),
        np.empty((2, row_count, input_size + units), "f4"),
    )
    operands[..., :input_size] = inputs
    previous_cells, squashed = np.empty((2, 2, row_count, units), np.float32)
    hidden, cells, totals = np.zeros((3, 2, counts[0], units), np.float32)
    matrices, offsets = np.multiply(recurrent_weights.mT, factors, order="C"), offsets * factors
    for start, count in zip(accumulate(counts, initial=0), counts, strict=False):
        rows, state = slice(start, start + count), hidden[:, :count]
        operands[:, rows, input_size:], previous_cells[:, rows] = state, cells[:, :count]
        _step_forward(start, state @ matrices, offsets, gates, cells, squashed, hidden)
        totals[:, :count] += state
    return Recurrence(
        totals, counts, input_weights, recurrent_weights, operands, gates, previous_cells, squashed
    )


def backpropagate_recurrence(recurrence: Recurrence, d_totals: Array) -> tuple[Array, Array, Array, Array]:
    """Return the gradients of the array arguments of `run_recurrence`, given that of `recurrence.totals`."""
    totals, counts, input_weights, recurrent_weights, operands, gates, previous_cells, squashed = recurrence
    d_sums, d_offsets = np.empty_like(gates), np.zeros((2, counts[0], gates.shape[2]), np.float32)
    (d_hidden, d_cells), stop = np.zeros((2, *totals.shape), np.float32), gates.shape[1]
    gates, d_gates = (values.reshape(2, stop, 4, -1) for values in (gates, d_sums))
    for count in reversed(counts):
        start, d_state = stop - count, np.add(d_hidden[:, :count], d_totals[:, :count], order="C")
        _step_backward(start, d_state, d_cells, gates, previous_cells, squashed, d_gates)
        np.matmul(d_sums[:, start:stop], recurrent_weights, out=d_hidden[:, :count])
        d_offsets[:, :count] += d_sums[:, start:stop]
        stop = start
    d_input_weights, d_recurrent_weights = np.split((operands.mT @ d_sums).mT, [input_weights.shape[2]], 2)
    return d_input_weights, d_recurrent_weights, d_sums @ input_weights, d_offsets

"""The slow amplitude of each channel, as (channel, knot) logarithms at evenly spaced times.

Dividing by it makes a recording nearly stationary. Otherwise one movement would dominate the signature, and
hide the weak tremor that follows it.
"""

import numpy as np

from synth.core.arrays import Array

KNOT_COUNT = 12
MIN_AMPLITUDE = 1e-3  # relative to the cohort's scale
CHANCE_VARIANCE = 0.02  # of the log amplitude of a stationary signal; this part is left to the network


def measure_envelope(deviations: Array, min_width: float) -> Array:
    """Return the centred log RMS of (channel, time) `deviations`, in windows of at least `min_width`."""
    length = deviations.shape[1]
    width = max(length / (KNOT_COUNT - 1) / 2, min_width)
    offsets = (np.arange(length)[:, None] - np.linspace(0, length - 1, KNOT_COUNT)) / width
    windows = np.exp(-(offsets**2) / 2)
    envelope = np.log(deviations**2 @ windows / windows.sum(0) + MIN_AMPLITUDE**2) / 2
    envelope -= envelope.mean(1, keepdims=True)
    return envelope * (1 - CHANCE_VARIANCE / envelope.var(1, keepdims=True).clip(CHANCE_VARIANCE))


def evaluate_envelope(envelope: Array, span: float, times: Array) -> Array:
    """Interpolate knots that cover `span` points at `times`. The last knot holds beyond them."""
    positions = np.minimum(times / max(span - 1, 1), 1) * (KNOT_COUNT - 1)
    return envelope @ (1 - np.abs(positions - np.arange(KNOT_COUNT)[:, None])).clip(0)

"""Detection of a time-locked (evoked) response in recordings whose cohort does not declare one."""

from collections.abc import Iterable, Sequence
from math import ceil

import numpy as np

from synth.cohort.timing.resampling import stretch_signal
from synth.core.arrays import Array

SEGMENT_COUNT = 32
Z_THRESHOLD = 5.0  # standard errors; the maximum over a thousand segments is about 4 by chance
MAX_RECORDINGS = 400  # tested per class


def compute_segment_means(values: Array, segment_count: int = SEGMENT_COUNT) -> Array:
    """Average the last axis over equal segments. Samples repeat if there are fewer than `segment_count`."""
    length = values.shape[-1]
    starts = np.arange(segment_count) * length // segment_count
    return np.add.reduceat(values, starts, -1) / np.diff(starts, append=length).clip(1).astype(values.dtype)


def compute_evoked_response(signals: Sequence[Array]) -> Array:
    """Average the (channel, time) `signals` after stretching them to their median length."""
    length = int(np.median([signal.shape[1] for signal in signals]))
    return sum((stretch_signal(signal, length) for signal in signals), np.zeros(length)) / len(signals)


def has_evoked_response(classes: Iterable[Sequence[Array]]) -> bool:
    """Test whether the signals of any class have a significant mean in a segment away from their ends."""
    samples = (signals[:: ceil(len(signals) / MAX_RECORDINGS)] for signals in classes if len(signals) > 2)
    return any(map(_has_significant_mean, samples))


def _has_significant_mean(signals: Sequence[Array]) -> bool:
    means = np.array([compute_segment_means(signal.astype(np.float64)) for signal in signals])[..., 3:-3]
    means -= means.mean(2, keepdims=True)
    std = means.std(2, keepdims=True)
    z_scores = np.divide(means, std, out=np.zeros_like(means), where=std > 1e-9 * std.max(0))
    # The standard error is per segment, so that a few large coincident events do not count as a response.
    errors = np.sqrt((z_scores.var(0) + 1 / len(signals)) / len(signals))
    return bool((np.abs(z_scores.mean(0)) > (Z_THRESHOLD + 20 / len(signals)) * errors).any())

"""Physical limits and baselines of the channels, estimated from the recordings."""

import numpy as np

from synth.cohort.channels.sensors import compute_limits
from synth.cohort.types import Traits
from synth.core.arrays import Array
from synth.core.memo import memoise
from synth.decomposition.signatures import Signatures

MARGIN = 0.25  # fraction of a channel's range that is added on a side without a detected limit
ONE_SIDED_TOLERANCE = 0.1  # overshoot past zero, such as filter ringing, relative to the other extreme
FLOAT32_TOLERANCE = 1e-6  # relative rounding error of a float32 sum of modes
LEVEL_MARGIN = 3  # between a new level and a limit, in RMS amplitudes of the channel's strongest band
MAX_CLIPPED_FRACTION = 0.05  # of a channel's points
BASELINE_QUANTILE = 0.25  # a channel has a baseline if it is at its minimum for this fraction of the time


def estimate_bounds(extremes: Array, traits: Traits) -> tuple[Array, Array]:
    """Return (2, channel) limits and a mask of one-sided channels. `extremes` is (recording, 2, channel).

    A channel is limited to its observed range if it is one-sided (a force, a saturation), or if several
    recordings reach the same extreme (clipping). Declared bounds override the estimates.
    """
    extremes = extremes.astype(np.float64)
    low, high = observed = np.array([extremes[:, 0].min(0), extremes[:, 1].max(0)])
    is_one_sided = (low >= -ONE_SIDED_TOLERANCE * high) | (high <= -ONE_SIDED_TOLERANCE * low)
    tolerance, outward = FLOAT32_TOLERANCE * np.abs(observed).max(0), np.array([[-1], [1]])
    is_limit = is_one_sided | ((np.abs(extremes - observed) <= tolerance).sum(0) > 1)
    margins = np.where(is_limit, -np.minimum(tolerance, (high - low) / 2), MARGIN * (high - low))
    limits = observed + outward * margins
    if traits.drawing:  # limiting x and y to the range of other drawings would distort the shape
        limits[:, :2], is_one_sided[:2] = outward * np.inf, False
    declared = compute_limits(traits.channels, traits.bounds)[..., 0]
    return np.where(np.isfinite(declared), declared, limits), is_one_sided


def limit_levels(levels: Array, source: Signatures, limits: Array) -> Array:
    """Keep (sample, channel) `levels` a margin inside `limits`, or half as far inside as `source.level`."""
    margins = LEVEL_MARGIN * np.exp(source.size.max(1))
    low, high = (limits[:, None] + source.level) / 2
    return levels.clip(np.fmin(limits[0] + margins, low), np.fmax(limits[1] - margins, high))


def is_within_limits(values: Array, limits: Array) -> bool:
    """Test whether clipping to `limits` would leave every channel of `values` nearly unchanged."""
    is_outside = (values < limits[0, :, None]) | (values > limits[1, :, None])
    return bool(is_outside.sum(1).max() <= MAX_CLIPPED_FRACTION * values.shape[1])


@memoise
def estimate_baselines(values: Array, is_one_sided: Array) -> Array:
    """Return the `baselines` of `apply_soft_limits`, such as the zero force of a lifted foot."""
    baselines = np.full((2, len(values)), np.nan)
    if is_one_sided.any():
        quantiles = [0.05, BASELINE_QUANTILE, 1]
        low, quartile, high = np.quantile(values[is_one_sided], quantiles, axis=1, method="nearest")
        has_baseline = quartile - low < 0.03 * (high - low)
        baselines[:, is_one_sided] = np.where(has_baseline, [low, (high - low) / 8], np.nan)
    return baselines

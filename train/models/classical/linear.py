"""The `linear` model."""

import numpy as np
from pydantic import Field, PositiveInt

from synth.cohort.types import Cohort
from synth.core.arrays import Array, ArrayMap
from synth.decomposition.registry import METHODS
from synth.features.spectral import compute_band_power
from synth.features.statistics import compute_mean_square
from train.models.classical.base import ClassicalModel
from train.models.classical.heads import Head, Softmax
from train.models.classical.projection import compute_channel_scale

SIFT_COUNT = 5
LOG_FLOOR = 1e-10  # relative to the channel's variance in the training set


class LinearModel(ClassicalModel):
    """Logistic regression on table rows, or on channel means, variances, roughness, band and mode powers."""

    bands: int = Field(12, ge=1, le=256)  # the number of log-spaced frequency bands
    modes: int = Field(4, ge=0, le=16)  # the number of highest-frequency EMD modes of each channel
    epochs: PositiveInt = 200  # the maximum number of L-BFGS iterations

    predicts_numbers = True

    def build_heads(self, seed: int) -> list[Head]:
        return [Softmax(cost, self.epochs) for cost in (0.1, 0.01, 1.0, 10.0)]

    def fit_preprocessing(self, cohort: Cohort, seed: int) -> dict[str, Array]:
        nyquist = min(recording.rate for recording in cohort.recordings) / 2
        lowest = float(np.median([2 * recording.rate / recording.length for recording in cohort.recordings]))
        edges = np.geomspace(min(lowest, nyquist / 2), nyquist, self.bands + 1)
        return {"band_edges": edges, "channel_scale": compute_channel_scale(cohort)}

    def compute_features(self, arrays: ArrayMap, stack: Array, rate: float) -> Array:
        stack = stack / arrays["channel_scale"][:, None]
        mean = stack.mean(-1, keepdims=True)
        centred = stack - mean
        # Roughness is the log ratio of the mean squares of successive derivatives.
        mean_squares = [compute_mean_square(np.diff(centred, order)) for order in range(3)]
        log_squares = np.log(LOG_FLOOR + np.stack(mean_squares, -1))
        roughness = np.diff(log_squares) + 2 * np.log(rate)
        powers = compute_band_power(centred, rate, arrays["band_edges"])
        if self.modes:
            powers = np.concatenate([powers, compute_mode_powers(centred, self.modes)], -1)
        return np.concatenate([mean, log_squares[..., :1], roughness, np.log(LOG_FLOOR + powers)], -1)


def compute_mode_powers(stack: Array, count: int) -> Array:
    """Return the mean square of the first `count` EMD modes of each channel; 0 for a missing mode."""
    method = METHODS.build_plugin({"name": "emd", "max_modes": count, "sifts": SIFT_COUNT})
    imf = method.decompose_recording(stack.reshape(-1, stack.shape[-1])).imf
    powers = np.pad(compute_mean_square(imf), ((0, count - len(imf)), (0, 0)))
    return powers.T.reshape(*stack.shape[:2], count)

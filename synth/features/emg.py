"""Classic EMG features: Hudgins's time-domain set, the root mean square and an autoregressive model."""

import numpy as np
from pydantic import Field

from synth.core.arrays import Array
from synth.errors import InputError
from synth.features.base import FeatureStep
from synth.features.statistics import compute_mean_square


class EmgFeatures(FeatureStep):
    """Sums and counts are per second, so they are comparable between signals of unequal length."""

    order: int = Field(default=4, ge=0, le=32)  # of the autoregressive model

    def columns(self, unit: str) -> dict[str, str]:
        return {
            "mean_absolute": unit,
            "root_mean_square": unit,
            "waveform_length": f"{unit or 1}/s",
            "zero_crossings": "1/s",
            "slope_changes": "1/s",
            **{f"ar{lag + 1}": "" for lag in range(self.order)},
        }

    def measure(self, stack: Array, rate: float) -> Array:
        length = stack.shape[-1]
        if length <= self.order:
            raise InputError(
                f"features.order={self.order} needs over {self.order} samples, but a signal has {length}. "
                "Lower it, or use longer windows."
            )
        differences, duration = np.diff(stack), length / rate
        time_domain = [
            np.abs(stack).mean(-1),
            np.sqrt(compute_mean_square(stack)),
            np.abs(differences).sum(-1) / duration,
            _count_sign_changes(stack) / duration,
            _count_sign_changes(differences) / duration,
        ]
        return np.concatenate([np.stack(time_domain, -1), _solve_yule_walker(stack, self.order)], -1)


def _count_sign_changes(values: Array) -> Array:
    """Count sign changes along the last axis. A zero inherits the preceding sign."""
    last_nonzero = np.maximum.accumulate(np.where(values != 0, np.arange(values.shape[-1]), 0), axis=-1)
    signs = np.take_along_axis(np.sign(values), last_nonzero, -1)
    return (signs[..., 1:] * signs[..., :-1] < 0).sum(-1)


def _solve_yule_walker(stack: Array, order: int) -> Array:
    centred, length = stack - stack.mean(-1, keepdims=True), stack.shape[-1]
    lags = np.arange(order + 1)
    covariance = np.stack([np.vecdot(centred[..., lag:], centred[..., : length - lag]) for lag in lags], -1)
    covariance[covariance[..., 0] == 0, 0] = 1  # a constant channel gets zero coefficients
    toeplitz = covariance[..., np.abs(lags[1:, None] - lags[1:])]
    return np.linalg.solve(toeplitz, covariance[..., 1:, None])[..., 0]

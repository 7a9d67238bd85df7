"""The `spectrum` model."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field, PositiveInt

from synth.cohort.types import Cohort
from synth.core.arrays import Array, ArrayMap
from synth.errors import InputError
from synth.features.spectral import compute_band_power, remove_trend
from train.models.classical.base import ClassicalModel
from train.models.classical.heads import Head, Softmax
from train.models.classical.linear import LOG_FLOOR
from train.models.classical.projection import compute_channel_scale

SENSOR_INDICES_KEY = "sensor_of"  # in saved models


class SpectrumModel(ClassicalModel):
    """Logistic regression on each sensor's band powers, which are invariant to its orientation.

    A feature is the log of the median power over half-overlapping segments, which is robust to a single
    transient. The defaults suit tremor sampled at about 25 Hz.
    """

    # The number of adjacent channels per sensor, whose powers are summed. None follows `cohort.sensors`.
    axes: int | None = Field(None, ge=1, le=1024)
    bands: int = Field(8, ge=1, le=256)  # the number of equal-width bands up to the Nyquist frequency
    segment: int = Field(32, ge=4, le=65_536)  # the segment length in time points
    epochs: PositiveInt = 200  # the maximum number of L-BFGS iterations

    takes = frozenset({"signals"})
    predicts_numbers = True

    def build_heads(self, seed: int) -> list[Head]:
        return [Softmax(cost, self.epochs) for cost in (10.0, 1.0, 100.0)]

    def fit_preprocessing(self, cohort: Cohort, seed: int) -> dict[str, Array]:
        units, axes = np.array(cohort.traits.units), self.axes or 1
        if len(units) % axes or (units != units[::axes].repeat(axes)).any():
            raise InputError(
                f"model.axes={self.axes} does not divide the {len(units)} channels into sensors with one "
                "unit each. List a sensor's channels consecutively in cohort.channels, or set model.axes=1."
            )
        sensors = np.arange(len(units)) // axes
        for channels in () if self.axes else cohort.traits.get_sensor_indices("axes"):
            sensors[channels] = min(channels)
        sensors = np.unique(sensors, return_inverse=True)[1]
        nyquist = min(recording.rate for recording in cohort.recordings) / 2
        return {
            "band_edges": np.linspace(0, nyquist, self.bands + 1),
            SENSOR_INDICES_KEY: sensors,
            "sensor_scale": np.bincount(sensors, compute_channel_scale(cohort)) / np.bincount(sensors),
        }

    def compute_features(self, arrays: ArrayMap, stack: Array, rate: float) -> Array:
        width = min(self.segment, stack.shape[-1])
        segments = sliding_window_view(stack, width, axis=-1)[:, :, :: max(width // 2, 1)]
        powers = compute_band_power(remove_trend(segments), rate, arrays["band_edges"])
        sensors = arrays.get(SENSOR_INDICES_KEY, np.arange(stack.shape[1]) // (self.axes or 1))
        totals = np.stack([powers[:, sensors == sensor].sum(1) for sensor in range(sensors.max() + 1)], 1)
        return np.log(LOG_FLOOR + np.median(totals, 2) / arrays["sensor_scale"][:, None] ** 2)

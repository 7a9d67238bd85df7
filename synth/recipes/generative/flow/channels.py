"""The map between recorded values and the scaled signals that the flow generates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from synth.core.arrays import Array
from synth.features.statistics import replace_zeros

MAX_LEVELS, MIN_VALUES_PER_LEVEL = 256, 50  # of a channel that counts as quantised
REST_QUANTILE, REST_TOLERANCE = 0.15, 0.02  # a channel rests if it is this often this close to its floor
MAX_UNDERSHOOT = 0.2  # below the floor, relative to the range, as from a filter's ringing
GATE_WIDTH = 0.06  # relative to the range
MATCHED_QUANTILES = np.arange(0.05, 0.7, 0.1)


@dataclass(frozen=True)
class ChannelCodec:
    """Standardises each channel. A discrete one is first replaced by the rank of its category.

    Decoding rounds a discrete or quantised channel to its recorded levels. A channel that rests at a floor,
    such as the force under a lifted foot, gets its lower quantiles restored and is then gated, so that it
    rests as long as a recording does and small errors vanish there.
    """

    arrays: Mapping[str, Array]

    @classmethod
    def from_signals(cls, signals: Sequence[Array], is_discrete: Array) -> Self:
        count = len(is_discrete)
        arrays = {"is_discrete": is_discrete, "offset": np.zeros((count, 1)), "scale": np.ones((count, 1))}
        arrays["gates"] = np.full((count, 2), np.nan)  # the floor and the width
        for channel in range(count):
            values = np.sort(np.concatenate([signal[channel] for signal in signals])).astype(np.float64)
            levels = values[np.r_[True, values[1:] > values[:-1]]]
            if is_discrete[channel] or len(levels) <= min(MAX_LEVELS, len(values) / MIN_VALUES_PER_LEVEL):
                arrays[f"levels{channel}"] = levels
            low, rest, high = values[(np.array([0.05, REST_QUANTILE, 0.99]) * len(values)).astype(int)]
            span = high - low
            if (
                not is_discrete[channel]
                and rest - low < REST_TOLERANCE * span
                and low - values[0] < MAX_UNDERSHOOT * span
            ):
                arrays["gates"][channel] = low, GATE_WIDTH * span
        encoded = map(cls(arrays).encode_signal, signals)
        means, stds = np.stack([(values.mean(1), values.std(1)) for values in encoded], 1)
        scale = np.array([np.median(column[column > 0]) if column.any() else 0 for column in stds.T])
        scale = np.where(scale > 0, scale, means.std(0))
        return cls(arrays | {"offset": means.mean(0)[:, None], "scale": scale[:, None]})

    @property
    def is_gated(self) -> Array:
        return np.isfinite(self.arrays["gates"][:, 0])

    def encode_signal(self, values: Array) -> Array:
        values = values.astype(np.float64)
        for channel in np.flatnonzero(self.arrays["is_discrete"]):
            values[channel] = np.searchsorted(self.arrays[f"levels{channel}"], values[channel])
        return (values - self.arrays["offset"]) / replace_zeros(self.arrays["scale"])

    def measure_rests(self, values: Array) -> Array:
        """Return the (gated channel, quantile) lower quantiles of encoded (channel, time) `values`."""
        return np.sort(values[self.is_gated])[:, (MATCHED_QUANTILES * values.shape[1]).astype(int)]

    def decode_signals(self, values: Array, rests: Array) -> Array:
        """Return (sample, channel, time) `values` in the recordings' units, with the quantiles `rests`."""
        values, is_gated = values.copy(), self.is_gated
        for sample, quantiles in zip(values, rests, strict=True):
            channels, measured = np.flatnonzero(is_gated).tolist(), self.measure_rests(sample)
            for channel, actual, expected in zip(channels, measured, quantiles, strict=True):
                # Decreasing shifts only compress the values, so they amplify no error.
                row, shifts = sample[channel], np.minimum.accumulate(expected - actual)
                row += np.interp(row, np.append(actual, row.max()), np.append(shifts, 0))
        values = values * self.arrays["scale"] + self.arrays["offset"]
        floors, widths = self.arrays["gates"][is_gated].T[..., None]
        heights = (values[:, is_gated] - floors).clip(0)
        values[:, is_gated] = floors + heights * np.minimum(heights / widths, 1)
        for channel, is_discrete in enumerate(self.arrays["is_discrete"]):
            if (levels := self.arrays.get(f"levels{channel}")) is not None:
                codes = np.arange(len(levels)) if is_discrete else levels
                values[:, channel] = levels[np.searchsorted((codes[1:] + codes[:-1]) / 2, values[:, channel])]
        return values

"""The short-time spectrum of each channel, averaged over its frames."""

from typing import Literal, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from synth.core.arrays import Array
from synth.errors import InputError
from synth.features.base import FeatureStep
from synth.features.spectral import compute_power_spectrum, sum_bands

MAX_BLOCK_VALUES = 1 << 19


class Spectrogram(FeatureStep):
    """Features are the fourth root of power: nearly Gaussian and, unlike a logarithm, finite at 0."""

    window: PositiveFloat = 0.2  # seconds
    step: PositiveFloat = 0.05  # seconds
    # `hamming`, or `rectangular`, which has more spectral leakage but less variance.
    taper: Literal["hamming", "rectangular"] = "hamming"
    fft: int = Field(default=1024, ge=2, le=65536)  # points of the zero-padded FFT; a frame may not be longer
    bands: PositiveInt | None = None  # equal parts of 0 Hz to half the rate; None keeps every bin

    @property
    def bin_count(self) -> int:
        return self.fft // 2 + 1

    @model_validator(mode="after")
    def _check_band_count(self) -> Self:
        if self.bands and self.bands > self.bin_count:
            raise ValueError(f"bands={self.bands} exceeds the {self.bin_count} bins. Lower it, or raise fft.")
        return self

    def columns(self, unit: str) -> dict[str, str]:
        prefix, feature_unit = "band" if self.bands else "bin", f"sqrt({unit})" if unit else ""
        return {f"{prefix}{index}": feature_unit for index in range(self.bands or self.bin_count)}

    def measure(self, stack: Array, rate: float) -> Array:
        width = min(max(1, round(self.window * rate)), stack.shape[-1])  # a shorter signal is one frame
        if width > self.fft:
            raise InputError(
                f"features.window={self.window:g} holds {width} samples at {rate:g} Hz, more than "
                f"features.fft={self.fft}. Raise features.fft or shorten the window."
            )
        frames = sliding_window_view(stack, width, axis=-1)[:, :, :: max(1, round(self.step * rate))]
        taper = np.hamming(width) if self.taper == "hamming" else np.ones(width)
        taper /= taper.sum()
        total = np.zeros((*stack.shape[:2], self.bin_count))
        frames_per_block = max(1, MAX_BLOCK_VALUES // total[0].size)
        samples_per_block = max(1, frames_per_block // frames.shape[2])
        for first_sample in range(0, len(stack), samples_per_block):
            samples = slice(first_sample, first_sample + samples_per_block)
            for first_frame in range(0, frames.shape[2], frames_per_block):
                block = frames[samples, :, first_frame : first_frame + frames_per_block]
                total[samples] += compute_power_spectrum(block * taper, self.fft).sum(2)
        power = total / frames.shape[2]
        if self.bands:
            edges = np.arange(self.bands + 1) * self.bin_count // self.bands
            power = sum_bands(power, edges - 0.5) / np.diff(edges)
        return np.sqrt(np.sqrt(power))

"""Decompositions into predefined frequency bands: the mask sift and DCT octaves."""

import logging
import warnings
from functools import cache
from types import ModuleType
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveFloat

from synth import decomposition
from synth.core import lazy
from synth.core.arrays import Array
from synth.decomposition.method import Method, Units, stack_channels
from synth.features.statistics import compute_pooled_std


class DctBands(Method):
    """Octave bands of the DCT below the Nyquist frequency, identical for all recordings of one rate."""

    per_octave: Annotated[int, Field(ge=1, le=16)] = 1  # bands in each octave

    def is_quick(self) -> bool:
        return True

    def find_modes(self, signal: Array, units: Units) -> tuple[Array, Array]:
        length = signal.shape[1]
        # Components with less than about one cycle in the recording stay in the residue.
        mode_count = min(self.max_modes or length, max(0, int(self.per_octave * np.log2(length / 2))))
        edges = np.ceil(length * 2.0 ** (-np.arange(mode_count + 1) / self.per_octave)).astype(int)
        coefficients, imf = lazy.scipy.fft.dct(signal), np.zeros((mode_count, *signal.shape))
        for mode, high, low in zip(imf, edges, edges[1:], strict=False):
            mode[:, low:high] = coefficients[:, low:high]
        return lazy.scipy.fft.idct(imf, overwrite_x=True), np.zeros(mode_count, bool)


class MaskSift(Method):
    """The mask sift of the `emd` package (Deering and Kaiser 2005), channel by channel."""

    first_mask: Annotated[float, Field(gt=0, lt=0.5)] = 0.25  # cycles per sample; each later mask halves it
    mask_amplitude: PositiveFloat = 1.0  # relative to the channel's standard deviation

    def find_modes(self, signal: Array, units: Units) -> tuple[Array, Array]:
        return stack_channels([self._sift_channel(series) for series in signal])

    def _sift_channel(self, series: Array) -> tuple[Array, Array]:
        length, scale = len(series), compute_pooled_std(series) or 1.0
        residue, modes = (series - series.mean()) / scale, []
        tolerance = float(decomposition.sifters.compute_tolerance(residue.min(), residue.max()))
        capped = np.zeros(self.get_mode_limit(length), bool)
        for index, frequency in enumerate(self.first_mask / 2.0 ** np.arange(len(capped))):
            if frequency * length < 2 or not decomposition.sifters.is_oscillating(residue, tolerance):
                break
            emd = import_emd()
            try:
                with warnings.catch_warnings(action="ignore"):
                    mode = emd.sift.get_next_imf_mask(residue[:, None], frequency, self.mask_amplitude)[0]
            except emd.support.EMDSiftCovergeError:
                capped[max(index - 1, 0)] = True
                break
            modes.append(mode[:, 0] * scale)
            residue = residue - mode[:, 0]
        return np.array(modes).reshape(-1, length), capped[: len(modes)]


@cache
def import_emd() -> ModuleType:
    """Import `emd`, and re-enable the loggers that its import disables."""
    loggers = logging.root.manager.loggerDict.values()
    enabled = [logger for logger in loggers if isinstance(logger, logging.Logger) and not logger.disabled]
    import emd

    for logger in enabled:
        logger.disabled = False
    return emd

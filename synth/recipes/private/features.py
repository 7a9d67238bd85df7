"""The feature vector of one recording: its signature in a fixed basis, in blocks of like coordinates."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from synth.core import lazy
from synth.core.arrays import Array
from synth.recipes.generative.signature import SignatureLayout

SLOPE_TERMS, DETAIL_TERMS = 3, 16  # cosine terms of the log spectrum
WAVEFORM_TERMS = 32
MAX_CORRELATED_CHANNELS = 32
POWER_FLOOR = 1e-5  # of a channel at unit variance
MIN_RELATIVE_STD = 1e-3  # of a channel, relative to the largest of its unit
MIN_STD = 1e-18


class Block(NamedTuple):
    size: int
    prior_std: float  # a guess of each coordinate's distance from 0, which the mechanism refines
    weight: float  # its squared share of a subject's sensitivity is proportional to this


@dataclass(frozen=True)
class FeatureBasis:
    """Maps a recording to features, and features to signatures. Nothing in it is fitted to recordings."""

    unit_codes: tuple[int, ...]  # per channel; equal for channels of one unit
    length: int
    has_waveform: bool  # recordings are aligned in time, so their mean waveform is informative

    @cached_property
    def layout(self) -> SignatureLayout:
        channel_count = len(self.unit_codes)
        group_count = 3 * (1 < channel_count <= MAX_CORRELATED_CHANNELS)
        return SignatureLayout(channel_count, self.length, 24, group_count, POWER_FLOOR)

    @property
    def tilt_count(self) -> int:
        """The number of cosine terms in which a channel's spectrum may differ from the shared one."""
        return max(DETAIL_TERMS // len(self.unit_codes), 2)

    @cached_property
    def blocks(self) -> dict[str, Block]:
        channel_count, group_count = self.layout.channel_count, self.layout.group_count
        contrast_count = channel_count * (channel_count > 1)
        pair_count = channel_count * (channel_count - 1) // 2 * (channel_count > 2 and group_count > 0)
        blocks = {
            "gain": Block(1, 0.4, 0.5),  # the mean log amplitude
            "slope": Block(SLOPE_TERMS, 0.4, 1),  # the shape of the log spectrum that channels share
            "detail": Block(DETAIL_TERMS, 0.07, 1),
            "channel_gain": Block(contrast_count, 0.3, 1),  # each channel's difference from those
            "channel_tilt": Block(contrast_count * self.tilt_count, 0.12, 1),
            "level": Block(channel_count, 0.5, 1),  # asinh(mean / standard deviation)
            "coupling": Block(group_count, 0.1, 0.5),  # the mean log-correlation in each group of bands
            "correlation": Block(pair_count, 0.2, 2),  # each pair's difference from that
            "waveform": Block(channel_count * WAVEFORM_TERMS * self.has_waveform, 0.1, 4),
        }
        return {name: block for name, block in blocks.items() if block.size}

    @cached_property
    def block_indices(self) -> Array:
        """The index into `blocks` of each feature."""
        return np.repeat(np.arange(len(self.blocks)), [block.size for block in self.blocks.values()])

    @cached_property
    def _cosines(self) -> Array:
        """(term, band) cosines with a mean square of 1. Terms beyond the number of bands are 0."""
        band_count, term_count = self.layout.band_count, 1 + SLOPE_TERMS + DETAIL_TERMS
        cosines = lazy.scipy.fft.idct(np.eye(term_count, band_count), norm="ortho")
        return cosines * np.sqrt(band_count)

    def split_blocks(self, features: Array) -> dict[str, Array]:
        stops = np.cumsum([block.size for block in self.blocks.values()])
        return dict(zip(self.blocks, np.split(features, stops[:-1], -1), strict=True))

    def compute_features(self, values: Array) -> Array:
        """Return the features of one (channel, time) recording of any length."""
        values, codes = values.astype(np.float64), np.array(self.unit_codes)
        levels, stds = values.mean(1), values.std(1)
        unit_stds = np.where(codes == codes[:, None], stds, 0).max(1)
        stds = np.max([stds, MIN_RELATIVE_STD * unit_stds, 1e-7 * np.abs(levels) + MIN_STD], 0)
        values = (values - levels[:, None]) / stds[:, None]
        _, log_powers, correlations = self.layout.split_parts(self.layout.compute_signatures(values))
        terms = (log_powers / 2 + np.log(stds)[:, None]) @ self._cosines.T / self.layout.band_count
        shared_terms = terms.mean(0)
        parts = {
            "gain": shared_terms[:1],
            "slope": shared_terms[1 : 1 + SLOPE_TERMS],
            "detail": shared_terms[1 + SLOPE_TERMS :],
            "channel_gain": (terms - shared_terms)[:, 0],
            "channel_tilt": (terms - shared_terms)[:, 1 : 1 + self.tilt_count],
            "level": np.arcsinh(levels / stds),
        }
        if correlations.size:
            parts |= {
                "coupling": correlations.mean(1),
                "correlation": correlations.mean(0) - correlations.mean(),
            }
        if self.has_waveform:
            coefficients = lazy.scipy.fft.dct(values, norm="ortho")[:, 1 : 1 + WAVEFORM_TERMS]
            padding = (0, 0), (0, WAVEFORM_TERMS - coefficients.shape[1])
            parts["waveform"] = np.pad(coefficients, padding) / np.sqrt(values.shape[1])
        return np.concatenate([parts[name] for name in self.blocks], axis=None)

    def build_signatures(self, features: Array) -> tuple[Array, Array, Array]:
        """Invert (sample, feature) `features` to signatures at unit variance, and channels' means and SDs."""
        parts, layout = self.split_blocks(features), self.layout
        shape = len(features), layout.channel_count
        terms = np.hstack([parts[name] for name in ("gain", "slope", "detail")])[:, None].repeat(shape[1], 1)
        if "channel_gain" in parts:
            terms[..., 0] += parts["channel_gain"]
            terms[..., 1 : 1 + self.tilt_count] += parts["channel_tilt"].reshape(*shape, -1)
        log_powers = 2 * (np.einsum("sct,tb->scb", terms, self._cosines)).clip(
            np.log(MIN_STD), -np.log(MIN_STD)
        )
        stds = np.sqrt((np.exp(log_powers) * np.diff(layout.edges)).sum(-1) / self.length)
        correlations = layout.split_parts(np.zeros((len(features), layout.size)))[2]
        if "coupling" in parts:
            correlations += parts["coupling"][..., None]
        if "correlation" in parts:
            correlations += parts["correlation"][:, None]
        signatures = layout.join_parts(
            np.zeros(shape), log_powers - 2 * np.log(stds)[..., None], correlations
        )
        return signatures, np.sinh(parts["level"].clip(-17, 17)) * stds, stds

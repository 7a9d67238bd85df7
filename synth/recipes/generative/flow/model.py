"""The whole generator as plain arrays: channel codec, descriptors, network and, for a drawing, pen paths."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from synth.core.arrays import Array
from synth.core.threads import limit_blas_threads, parallel_map
from synth.features.statistics import replace_zeros
from synth.recipes.generative.flow import paths
from synth.recipes.generative.flow.channels import ChannelCodec
from synth.recipes.generative.flow.population import Blend
from synth.recipes.generative.flow.waveforms import WaveformModel

POINTS_PER_BATCH = 4096
STORED_PATH_WEIGHTS = np.array([0.5, 0.25, 0.25])


class Window(NamedTuple):
    """All that determines one sample."""

    blend: Blend
    cell: int
    length: int
    rng: np.random.Generator


@dataclass(frozen=True)
class FlowModel:
    arrays: Mapping[str, Array]

    @classmethod
    def from_signals(
        cls,
        signals: Sequence[Array],
        rng: np.random.Generator,
        *,
        rates: Array,
        cells: Array,
        is_discrete: Array,
        is_drawing: bool,
        is_locked: bool,
        steps: int,
        device: str,
    ) -> Self:
        arrays = {}
        with limit_blas_threads():
            if is_drawing:
                signals, arrays["paths"] = _separate_paths(signals, rates, cells)
            codec = ChannelCodec.from_signals(signals, is_discrete)
            encoded = [codec.encode_signal(signal).astype(np.float32) for signal in signals]
            arrays["rests"] = np.array(list(map(codec.measure_rests, encoded)))
            waveforms = WaveformModel.from_signals(
                encoded, rates, cells, rng, is_locked=is_locked, steps=steps, device=device
            )
        return cls({**arrays, **codec.arrays, **waveforms.arrays})

    @cached_property
    def waveforms(self) -> WaveformModel:
        return WaveformModel(self.arrays)

    def compute_embeddings(self) -> Array:
        """Return the coordinates in which the population model looks for similar recordings."""
        embeddings = self.waveforms.embed_descriptors(self.arrays["descriptors"])
        if "paths" in self.arrays:  # a blend of unlike paths is not a plausible drawing, so they dominate
            points = self.arrays["paths"].reshape(len(embeddings), -1)
            scale = 3 * np.sqrt(embeddings.var(0).sum() / replace_zeros(points.var(0).sum()))
            embeddings = np.hstack([embeddings, scale * points])
        return embeddings

    def synthesise_windows(self, windows: Sequence[Window], out: Array) -> None:
        """Write each of `windows` into its row of `out`, (sample, channel, time)."""
        lengths, chunks = np.array([window.length for window in windows]), []
        for length in np.unique(lengths).tolist():
            indices, size = np.flatnonzero(lengths == length), max(POINTS_PER_BATCH // length, 1)
            chunks += np.split(indices, range(size, len(indices), size))

        def synthesise_chunk(indices: Array) -> None:
            out[indices, :, : lengths[indices[0]]] = self._synthesise_batch(
                [windows[index] for index in indices]
            )

        with limit_blas_threads():
            parallel_map(synthesise_chunk, chunks)

    def _synthesise_batch(self, windows: Sequence[Window]) -> Array:
        """Return (sample, channel, time) values for `windows` of one length."""
        blends, cells, (length, *_), rngs = zip(*windows, strict=True)
        table = np.array([blend.combine_rows(self.arrays["descriptors"]) for blend in blends])
        rests = np.array(
            [np.tensordot(blend.weights, self.arrays["rests"][blend.rows], 1) for blend in blends]
        )
        values = self.waveforms.decode_descriptors(table, np.array(cells), length, rngs)
        values = ChannelCodec(self.arrays).decode_signals(values, rests)
        for sample, blend in zip(values, blends, strict=True) if "paths" in self.arrays else ():
            sample[:2] += paths.evaluate_path(
                paths.blend_paths(self.arrays["paths"][blend.rows], blend.weights), length
            )
        return values


def _separate_paths(signals: Sequence[Array], rates: Array, cells: Array) -> tuple[list[Array], Array]:
    """Return `signals` without their pen paths, and each path blended with its nearest ones in its cell."""
    point_count = paths.count_control_points(np.median([signal.shape[1] for signal in signals] / rates))
    points = np.array([paths.fit_path(signal[:2], point_count) for signal in signals])
    residuals, blends = [signal.astype(np.float64) for signal in signals], []
    for residual, path, cell in zip(residuals, points, cells, strict=True):
        residual[:2] -= paths.evaluate_path(path, residual.shape[1])
        candidates = points[cells == cell]
        nearest = np.argsort(np.linalg.norm(candidates - path, axis=(1, 2)), kind="stable")
        blends.append(
            paths.blend_paths(candidates[np.resize(nearest, len(STORED_PATH_WEIGHTS))], STORED_PATH_WEIGHTS)
        )
    return residuals, np.array(blends)

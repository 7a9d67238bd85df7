"""Waveforms from private statistics. This module reads no recording, so it is post-processing."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from synth.core import lazy
from synth.core.arrays import NO_DONOR, Array, Batch
from synth.recipes.base import SampleGenerator, SampleRange
from synth.recipes.kernels.rng import draw_normal, draw_uniform, mix_bits
from synth.recipes.private.features import WAVEFORM_TERMS, FeatureBasis
from synth.recipes.private.mechanism import Statistics, shrink_blocks

MIN_CLASS_SHRINKAGE = 0.15
MAX_CLASS_DIRECTIONS = 4
BLOCK_SIZE_EXPONENT = 0.4  # a large block has more noise, so its coordinates count less in a class direction
CLIPPING_ITERATIONS = 3


def estimate_group_means(statistics: Statistics, basis: FeatureBasis, class_count: int) -> Array:
    """Return (class, task, feature) means: a grand mean, a class effect and a task effect, each shrunk."""
    weights = statistics.group_weights.clip(statistics.group_weight_std).reshape(class_count, -1)
    sums = statistics.group_sums.reshape(*weights.shape, -1)

    def estimate_effects(axis: int, floor: float) -> tuple[Array, Array]:
        """Return the mean and the effects of the factor that remains after summing over `axis`."""
        totals = weights.sum(axis)
        means = sums.sum(axis) / totals[:, None]
        noise_stds = statistics.group_sum_stds * np.sqrt(
            weights.shape[axis] * np.mean(totals**-2.0) / len(totals)
        )
        effects = shrink_blocks(means - means.mean(0), noise_stds * np.sqrt(len(totals) - 1), basis, floor)
        return shrink_blocks(means.mean(0, keepdims=True), noise_stds, basis), effects

    grand_mean, class_effects = estimate_effects(1, MIN_CLASS_SHRINKAGE)
    return statistics.centre + grand_mean + class_effects[:, None] + estimate_effects(0, 0)[1]


class PrivateGenerator(SampleGenerator):
    """Draws features around their group's mean, and synthesises a Gaussian process that has them.

    Sample k of every class takes the same random numbers and the same synthetic subject. Random variation
    then cancels between the classes, and a model learns only the differences that were measured. Within a
    class, features do not vary along those differences, or a model would look for separation elsewhere.
    """

    def __init__(
        self,
        statistics: Statistics,
        basis: FeatureBasis,
        *,
        strata: Sequence[str],
        tasks: Sequence[str],
        task_indices: Sequence[Array],
        rate: float,
        limits: Array,
        target_edges: Sequence[float] | None,
        seed: int,
    ) -> None:
        """`task_indices[i]` lists the `tasks` that `strata[i]` has samples of."""
        self.basis, self.rate, self.target_edges, self.seed = basis, rate, target_edges, seed
        self.strata, self.tasks, self.task_indices = list(strata), np.array(tasks, object), task_indices
        self.means = estimate_group_means(statistics, basis, len(strata))
        self.limits, sizes = limits, np.bincount(basis.block_indices)
        self.stds = (statistics.radii / np.sqrt(sizes))[basis.block_indices]
        self.scales = self.stds * sizes[basis.block_indices] ** BLOCK_SIZE_EXPONENT
        effects = (self.means[:, 0] - self.means[:, 0].mean(0)) / self.scales
        self.class_directions = np.linalg.svd(effects, full_matrices=False).Vh[
            : min(len(strata) - 1, MAX_CLASS_DIRECTIONS)
        ]

    def generate(self, request: SampleRange, out: Array) -> Batch:
        count, channel_count, length = out.shape
        stratum = self.strata.index(request.stratum)
        subjects, positions = np.divmod(request.indices, len(self.task_indices[stratum]))
        tasks = self.task_indices[stratum][positions]
        keys = replace(request, stratum="").derive_keys(self.seed)
        deviations = draw_normal(keys, len(self.stds)) * self.stds / self.scales
        for direction in self.class_directions:  # a matrix product would round by batch size
            deviations -= (deviations * direction).sum(1, keepdims=True) * direction
        noise = draw_normal(mix_bits(keys), channel_count * length).reshape(out.shape)
        out[:] = self._synthesise_signals(self.means[stratum, tasks] + deviations * self.scales, noise)
        targets = None
        if self.target_edges:
            low, high = self.target_edges[stratum : stratum + 2]
            targets = low + (high - low) * draw_uniform(mix_bits(~keys), 1)[:, 0]
        return Batch(
            request.stratum,
            out,
            lengths=np.full(count, length),
            rates=np.full(count, self.rate),
            donors=np.full((count, 1), NO_DONOR),
            tasks=self.tasks[tasks] if any(self.tasks) else None,
            subjects=subjects.astype(str).astype(object),
            targets=targets,
        )

    def _synthesise_signals(self, features: Array, noise: Array) -> Array:
        layout, (count, channel_count, length) = self.basis.layout, noise.shape
        signatures, levels, stds = self.basis.build_signatures(features)
        levels, stds, values = (
            levels[..., None],
            stds[..., None],
            layout.synthesise_signals(signatures, noise),
        )
        # Alternating between the bounds and the spectrum gives, for example, a force that rests at zero.
        low, high = (self.limits[:, None] - levels) / stds
        values = layout.impose_signatures(signatures, values, correlate=False)
        for _ in range(CLIPPING_ITERATIONS if np.isfinite(self.limits).any() else 0):
            clipped = values.clip(low, high)
            is_varying = np.ptp(clipped, axis=2, keepdims=True) > 0
            values = layout.impose_signatures(
                signatures, np.where(is_varying, clipped, values), correlate=False
            )
        if self.basis.has_waveform:
            coefficients = lazy.scipy.fft.dct(values, norm="ortho")
            terms = self.basis.split_blocks(features)["waveform"].reshape(count, channel_count, -1)
            coefficients[..., 1 : 1 + WAVEFORM_TERMS] = terms[..., : length - 1] * np.sqrt(length)
            values = lazy.scipy.fft.idct(coefficients, norm="ortho")
        return values * stds + levels

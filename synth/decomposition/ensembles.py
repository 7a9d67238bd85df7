"""EEMD (Wu and Huang 2009) and CEEMDAN (Torres et al. 2011; Colominas et al. 2014), channel by channel.

Trials are antithetic pairs, which add and subtract the same noise, so it cancels in the sum of the modes.
"""

import threading
from abc import abstractmethod
from contextlib import nullcontext
from tempfile import TemporaryFile
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat

from synth import decomposition
from synth.core.arrays import Array
from synth.core.hashing import make_rng
from synth.core.threads import get_worker_count, parallel_imap, parallel_map
from synth.decomposition.method import SiftingMethod, Units, stack_channels
from synth.features.statistics import compute_pooled_std

SAMPLES_PER_BLOCK = 8192  # of noise; it amortises the call overhead and still fits in the cache
SAMPLES_PER_CHUNK = 131_072  # bounds the memory of partial sums
MAX_IN_MEMORY_LENGTH = 65_536  # for longer signals, CEEMDAN's noise is memory-mapped
HEADROOM = 2**12  # an upper bound on the ratio of a mean mode to the signal's peak
TOLERANCE = 1e-12  # for signals scaled to a standard deviation of 1
FLOAT32_TOLERANCE = 2.5e-7  # two float32 rounding errors, relative to the peak

type RowSifter = decomposition.sifters.RowSifter


class NoiseEnsemble(SiftingMethod):
    trials: Annotated[int, Field(ge=1, le=100_000)] = 100  # noisy copies, in pairs of opposite noise
    noise: PositiveFloat = 0.2  # relative to the channel's standard deviation
    # Of the noise. It is independent of the top-level `seed`, so a sweep reuses one store.
    seed: NonNegativeInt = 0

    @abstractmethod
    def _sift_channel(self, series: Array, sifter: RowSifter) -> tuple[Array, Array]: ...

    def find_modes(self, signal: Array, units: Units) -> tuple[Array, Array]:
        sifter = decomposition.sifters.RowSifter(self, signal.shape[1])

        def decompose_channel(series: Array) -> tuple[Array, Array]:
            if not np.ptp(series):
                return np.zeros((0, len(series))), np.zeros(0, bool)
            scale = compute_pooled_std(series)
            imf, capped = self._sift_channel(series / scale, sifter)
            imf *= scale
            return imf, capped

        return stack_channels(parallel_map(decompose_channel, signal))

    def _split_pairs(self, length: int) -> list[range]:
        """Return blocks of pair indices. They are independent of the thread count, and so are the sums."""
        pair_count = (self.trials + 1) // 2
        size = max(1, min(SAMPLES_PER_BLOCK // length, (pair_count + 1) // 2))
        return [range(start, min(start + size, pair_count)) for start in range(0, pair_count, size)]

    def _draw_noise(self, block: range, length: int) -> Array:
        return make_rng(self.seed, "noise", block.start).standard_normal((len(block), length), np.float32)

    def _add_noise(self, series: Array, noise: Array, block: range) -> Array:
        return np.concatenate([series + noise, (series - noise)[: self.trials // 2 - block.start]])


class Eemd(NoiseEnsemble):
    """The mean of the EMDs of noisy copies (Wu and Huang 2009)."""

    def _sift_channel(self, series: Array, sifter: RowSifter) -> tuple[Array, Array]:
        length, lock = len(series), threading.Lock()
        limit = self.get_mode_limit(length)
        imf, capped = np.zeros((0, length)), np.zeros(limit, bool)
        # Adding and subtracting `bias` quantises to a grid on which sums are exact in any order.
        bias = 1.5 * 2.0 ** np.ceil(np.log2(HEADROOM * self.trials * (np.abs(series).max() + self.noise)))

        def add_trials(block: range) -> None:
            residues = self._add_noise(series, self.noise * self._draw_noise(block, length), block)
            modes, tolerances = np.empty_like(residues), np.full(len(residues), TOLERANCE)
            for index in range(limit):
                status = sifter.extract_modes(residues, tolerances, modes)
                if status == decomposition.sifters.NO_MODE:
                    return
                total = modes.sum(axis=0)
                total += bias
                total -= bias
                with lock:
                    if index == len(imf):
                        imf.resize((index + 1, length), refcheck=False)
                    imf[index] += total
                    capped[index] |= status == decomposition.sifters.CAPPED

        parallel_map(add_trials, self._split_pairs(length))
        imf /= self.trials
        capped[-1] |= self.max_modes is None  # only reached by a decomposition that does not terminate
        return imf, capped[: len(imf)]


class Ceemdan(NoiseEnsemble):
    """Adds noise mode by mode (Torres et al. 2011). Above 65,536 points the noise is in a temporary file."""

    improved: ClassVar[bool] = False

    def _sift_channel(self, series: Array, sifter: RowSifter) -> tuple[Array, Array]:
        length, blocks, stage = len(series), self._split_pairs(len(series)), 0
        chunk_size = get_worker_count() * max(1, SAMPLES_PER_CHUNK // (get_worker_count() * length))
        # The float32 residue of each noise realisation exceeds the result, so a long one is on disk.
        file = TemporaryFile() if length > MAX_IN_MEMORY_LENGTH else None  # noqa: SIM115
        noise_residues = np.empty((0 if file else blocks[-1].stop, length), np.float32)

        def compute_stage_noise(block: range) -> Array:
            """Return the next mode of the noise. The 2011 algorithm starts with the white noise itself."""
            stored = noise_residues[block.start : block.stop]
            if file:
                stored = np.memmap(file, np.float32, "r+", 4 * block.start * length, (len(block), length))
            if stage == 0:
                stored[:] = self._draw_noise(block, length)
                if not self.improved:
                    return np.array(stored, np.float64)
            residues, modes = np.array(stored, np.float64), np.empty(stored.shape)
            sifter.extract_modes(residues, FLOAT32_TOLERANCE * np.abs(residues).max(axis=1), modes)
            stored[:] = residues
            if stage == 0 or not self.improved:  # as in the reference code of each paper
                modes /= np.maximum(modes.std(axis=1, keepdims=True), TOLERANCE)
            return modes

        def extract_mode(mode: Array) -> int:
            nonlocal stage
            if not decomposition.sifters.is_oscillating(series, TOLERANCE):
                return decomposition.sifters.NO_MODE
            amplitude = self.noise * series.std()

            def sum_trials(block: range) -> tuple[Array, int]:
                trials = self._add_noise(series, amplitude * compute_stage_noise(block), block)
                modes = np.empty_like(trials)
                status = sifter.extract_modes(trials, np.full(len(trials), TOLERANCE), modes)
                return (trials if self.improved else modes).sum(axis=0), status

            mode[:], max_status = 0, decomposition.sifters.NO_MODE
            for total, status in parallel_imap(sum_trials, blocks, chunk_size=chunk_size):
                mode += total
                max_status = max(max_status, status)
            mode /= self.trials
            if self.improved:  # the average is that of the local means, so the mode is the remainder
                np.subtract(series, mode, out=mode)
            np.subtract(series, mode, out=series)
            stage += 1
            return max_status

        with file or nullcontext():
            if file:
                file.truncate(4 * blocks[-1].stop * length)
            return decomposition.sifters.collect_modes(self, (length,), extract_mode)


class ImprovedCeemdan(Ceemdan):
    """The variant of CEEMDAN that averages local means (Colominas et al. 2014)."""

    improved: ClassVar[bool] = True

"""The interface of every aligner, and the base class of those that compare spectra."""

from abc import abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from synth.core.arrays import Array, Modes
from synth.core.hashing import make_rng
from synth.core.plugins import Plugin
from synth.core.threads import parallel_map
from synth.decomposition.align.spectra import Spectra, compute_mode_spectra

NO_SLOT = -1
MAX_FIT_RECORDINGS = 128  # slots are fitted on a subsample, so that the time is linear in the cohort size

type SlotAssigner = Callable[[Spectra], Array]  # the spectra of one recording -> the slot of each


class Aligner(Plugin):
    @abstractmethod
    def fit(self, modes: Sequence[Modes], rates: Sequence[float]) -> list[Array]:
        """Return for each recording the slot of each mode (0 is the fastest), or `NO_SLOT`.

        Several modes of one recording may share a slot. Each item of `modes` is read once.
        """


class ByIndex(Aligner):
    """Assigns the n-th mode of every recording to slot n, regardless of its spectrum."""

    def fit(self, modes: Sequence[Modes], rates: Sequence[float]) -> list[Array]:
        return [np.arange(len(recording.imf)) for recording in modes]


class SpectralAligner(Aligner):
    """Fits slots on a bounded sample of the recordings, then assigns each recording independently."""

    @abstractmethod
    def fit_assigner(self, sample: list[Spectra]) -> SlotAssigner:
        """Fit the slots. Every item of `sample`, and every argument of the result, has at least one mode."""

    def fit(self, modes: Sequence[Modes], rates: Sequence[float]) -> list[Array]:
        sampled: dict[int, Spectra] = {}
        usable_count = 0
        for index in make_rng(0, "align").permutation(len(modes)).tolist():
            sampled[index] = compute_mode_spectra(modes[index], rates[index])
            usable_count += len(sampled[index]) > 0
            if usable_count == MAX_FIT_RECORDINGS:
                break
        sample = [sampled[index] for index in sorted(sampled) if len(sampled[index])]
        assigner = self.fit_assigner(sample) if sample else None

        def assign_slots(index: int) -> Array:
            spectra = sampled[index] if index in sampled else compute_mode_spectra(modes[index], rates[index])
            slots = np.full(len(spectra.has_energy), NO_SLOT)
            if assigner and len(spectra):
                slots[spectra.has_energy] = assigner(spectra)
            return slots

        return parallel_map(assign_slots, range(len(modes)))

"""Univariate, serial, multivariate and noise-assisted multivariate empirical mode decomposition."""

import itertools
from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, field_validator

from synth import decomposition
from synth.core.arrays import Array, Modes
from synth.core.hashing import make_rng
from synth.decomposition import method
from synth.decomposition.method import JointMethod, SiftingMethod, Stop, Units
from synth.errors import InputError
from synth.features.statistics import compute_pooled_std, replace_zeros

QUICK_DIRECTION_COUNT = 16
# With more channels the prime bases of the Hammersley set approach the number of points, its
# coordinates become correlated, and the directions cluster. The reference code has the same limit.
MAX_HAMMERSLEY_CHANNELS = 16
REPULSION_STEPS = 100


class Emd(SiftingMethod):
    """EMD of each channel separately (Huang et al. 1998). A channel with fewer modes is padded with zeros.

    Envelopes are not-a-knot cubic splines, with two maxima and two minima mirrored at each end by
    Rilling's rule. A plateau is one extremum, at its centre. Sifting ends below three extrema.
    """

    def find_modes(self, signal: Array, units: Units) -> tuple[Array, Array]:
        return decomposition.sifters.sift_rows(self, signal)


class SerialEmd(SiftingMethod, JointMethod):
    """One EMD of all signals, standardised and concatenated with cross-fades (Zhang et al. 2021)."""

    joint: bool = True
    transition: Annotated[float, Field(gt=0, le=1)] = 0.2  # a cross-fade, relative to the shorter neighbour

    def find_modes(self, signal: Array, units: Units) -> tuple[Array, Array]:
        (imf,), capped = self._sift_concatenation([signal])
        return imf, capped

    def decompose_jointly(self, recordings: Sequence[Array], units: Sequence[str]) -> list[Modes]:
        signals = [method.validate_signal(recording, units) for recording in recordings]
        imfs, capped = self._sift_concatenation(signals)
        if np.any(overshoots := list(map(method.detect_overshoot, signals, imfs, strict=True))):
            dithered = list(map(method.add_dither, signals, overshoots, strict=True))
            imfs, capped = self._sift_concatenation(dithered)
        return [method.attach_residue(signal, imf, capped) for signal, imf in zip(signals, imfs, strict=True)]

    def _sift_concatenation(self, signals: Sequence[Array]) -> tuple[list[Array], Array]:
        # Unequal means would become slow modes, and a large channel would leak into a small one.
        centred = [signal - signal.mean(axis=1, keepdims=True) for signal in signals]
        scales = compute_pooled_std(np.concatenate(centred, axis=1), axis=1)[:, None]
        rows = [row for signal in centred for row in signal / replace_zeros(scales)]
        segments = [rows[0]]
        for previous, row in itertools.pairwise(rows):
            # Cross-fade from the mirrored end of `previous` to the mirrored start of `row`.
            length = max(1, int(self.transition * min(len(previous), len(row))))
            weights = np.arange(1, length + 1) / (length + 1)
            segments += [(1 - weights) * previous[: -length - 1 : -1] + weights * row[length - 1 :: -1], row]
        imf, capped = decomposition.sifters.sift_rows(self, np.concatenate(segments)[None])
        boundaries = np.cumsum([len(segment) for segment in segments[:-1]], dtype=int)
        row_modes = np.split(imf[:, 0], boundaries, axis=1)[::2]
        for modes, row in zip(row_modes, rows, strict=True):
            if not np.ptp(row):
                modes[:] = 0
        by_signal = itertools.batched(row_modes, len(scales), strict=True)
        return [np.stack(channels, axis=1) * scales for channels in by_signal], capped


class Memd(SiftingMethod, JointMethod):
    """Multivariate EMD, in which all channels share each mode (Rehman and Mandic 2010).

    By default it projects on 16 evenly spaced directions, with the `settled` stop rule. Setting
    `directions`, `thresholds`, `sifts` or another `stop` gives the reference algorithm, with 64
    directions unless set. Those are even angles for two channels, the Hammersley set for 3 to 16, and
    fixed orthonormal bases for more. The channels of each unit are first scaled to a standard deviation
    of 1.
    """

    # The count, or the (direction, channel) vectors. The default depends on the stop rule.
    directions: Annotated[int, Field(ge=1, le=4096)] | list[list[float]] | None = None
    stop: Stop | None = None  # type: ignore[assignment]

    revision: ClassVar[int] = 4

    def get_stop_name(self) -> Stop:
        """Return `stop`, which defaults to Rilling's rule if `directions` or `thresholds` is set."""
        is_reference = self.directions or self.thresholds != Memd.model_fields["thresholds"].default
        return self.stop or ("rilling" if is_reference else "settled")

    def is_quick(self) -> bool:
        return self.get_stop_name() == "settled" and not (self.sifts or self.directions)

    @field_validator("directions", mode="before")
    @classmethod
    def _convert_array(cls, value: Any) -> Any:
        return value.tolist() if isinstance(value, np.ndarray) else value

    def find_modes(self, signal: Array, units: Units) -> tuple[Array, Array]:
        names, scales = np.array([""] * len(signal) if units is None else units), np.ones((len(signal), 1))
        for name in set(names):
            scales[names == name] = compute_pooled_std(signal[names == name]) or 1.0
        imf, capped = self._sift_channels(signal / scales)
        imf *= scales
        return imf, capped

    def _sift_channels(self, residue: Array, output_channels: int | None = None) -> tuple[Array, Array]:
        """Sift `residue` in place, and return the modes of its first `output_channels` (default: all)."""
        if (dimension := len(residue)) == 1:
            return decomposition.sifters.sift_rows(self, residue)
        if self.is_quick():
            vectors = make_repelled_directions(QUICK_DIRECTION_COUNT, dimension)
        elif not isinstance(self.directions, list):
            vectors = make_reference_directions(self.directions or 64, dimension)
        elif set(map(len, self.directions)) == {dimension} and all(map(any, self.directions)):
            vectors = np.array(self.directions) / np.linalg.norm(self.directions, axis=1, keepdims=True)
        else:
            raise InputError(f"directions must be a count, or non-zero vectors of {dimension} numbers each.")
        return decomposition.sifters.sift_vectors(self, residue, vectors, output_channels)


class NoiseAssistedMemd(Memd):
    """MEMD with temporary white-noise channels, which impose octave bands (Rehman and Mandic 2011)."""

    noise_channels: Annotated[int, Field(ge=1, le=64)] = 2  # the number of channels to add
    noise: PositiveFloat = 0.2  # relative to the signal's standard deviation
    seed: NonNegativeInt = 0  # of the noise

    def _sift_channels(self, residue: Array, output_channels: int | None = None) -> tuple[Array, Array]:
        if not np.ptp(residue, axis=1).any():
            return np.zeros((0, *residue.shape)), np.zeros(0, bool)
        noise = make_rng(self.seed, "noise").standard_normal((self.noise_channels, residue.shape[1]))
        return super()._sift_channels(np.concatenate([residue, self.noise * noise]), len(residue))


def make_reference_directions(count: int, channel_count: int) -> Array:
    if channel_count == 2:
        # Opposite directions give the same pair of envelopes, so a half circle suffices.
        angles = np.pi * (np.arange(count) + 0.5) / count
        return np.stack([np.cos(angles), np.sin(angles)], axis=1)
    if channel_count <= MAX_HAMMERSLEY_CHANNELS:
        return make_hammersley_directions(count, channel_count)
    return make_orthogonal_directions(count, channel_count)


@lru_cache(64)
def make_repelled_directions(count: int, channel_count: int) -> Array:
    """Return directions that cover the sphere evenly, by gradient descent on their pairwise cosines."""
    if channel_count == 2:
        return make_reference_directions(count, 2)
    vectors = make_orthogonal_directions(count, channel_count)
    for _ in range(REPULSION_STEPS if count > channel_count else 0):
        cosines = np.einsum("ac,bc->ab", vectors, vectors) - np.eye(count)
        vectors -= 0.2 * np.einsum("ab,bc->ac", cosines**5, vectors)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors


def make_hammersley_directions(count: int, channel_count: int) -> Array:
    """Return the directions of Rehman and Mandic (2010), for three channels or more."""
    indices = np.arange(1, count + 1)
    first_coordinate = (indices + 0.5) / count
    if channel_count == 3:
        height = np.minimum(2 * first_coordinate - 1, 1)
        angle, radius = 2 * np.pi * _compute_radical_inverse(indices, 2), np.sqrt(1 - height**2)
        return np.stack([radius * np.cos(angle), radius * np.sin(angle), height], axis=1)
    primes = (n for n in itertools.count(2) if all(n % factor for factor in range(2, int(n**0.5) + 1)))
    inverses = [_compute_radical_inverse(indices, next(primes)) for _ in range(channel_count - 1)]
    points = 2 * np.stack([first_coordinate, *inverses], axis=1) - 1
    points[:, -1] = np.abs(points[:, -1])  # the angles of the reference span one hemisphere
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def make_orthogonal_directions(count: int, channel_count: int) -> Array:
    """Return the vectors of consecutive random orthonormal bases, from a fixed seed."""
    vectors = make_rng(0, "directions").standard_normal((count, channel_count))
    for index, vector in enumerate(vectors):
        # Gram-Schmidt, because the rounding of LAPACK's QR depends on its thread count.
        basis = vectors[index - index % channel_count : index]
        vector -= ((basis * vector).sum(1, keepdims=True) * basis).sum(0)
        vector /= np.sqrt((vector**2).sum())
    return vectors


def _compute_radical_inverse(indices: Array, base: int) -> Array:
    """Reflect the digits of `indices` in `base` about the radix point (the van der Corput sequence)."""
    exponents = np.arange(int(np.log(indices[-1]) / np.log(base)) + 2)
    digits = indices[:, None] // base**exponents % base
    return (digits / float(base) ** (exponents + 1)).sum(axis=1)

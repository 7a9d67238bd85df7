"""The interface of every decomposition, with the checks and conditioning that all of them share."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from synth.cohort.channels.units import get_scale_names
from synth.core.arrays import Array, Modes
from synth.core.hashing import make_rng
from synth.core.plugins import Plugin
from synth.errors import InputError

MAX_LENGTH = 100_000_000
MIN_PLATEAU_FRACTION, MIN_PLATEAU_LENGTH = 0.05, 32  # a long plateau satisfies both
MAX_PLATEAU_AMPLITUDE = 0.35  # of a mode on a long plateau, relative to the channel's range
DITHER_AMPLITUDE = 0.003  # relative to the channel's range

type Units = Sequence[str] | None
type Stop = Literal["settled", "rilling", "sd", "s_number", "fixed"]
type SiftCount = Annotated[int, Field(ge=1, le=100_000)]
type UnitInterval = Annotated[float, Field(ge=0, le=1)]


class Method(Plugin):
    """Subclasses implement `find_modes`. The residue is the remainder, so the sum is always the signal."""

    max_modes: Annotated[int, Field(ge=1, le=256)] | None = None  # stop after this many modes

    @abstractmethod
    def find_modes(self, signal: Array, units: Units) -> tuple[Array, Array]:
        """Return the modes, (mode, channel, time), and their `capped` flags, without modifying `signal`."""

    def decompose_recording(self, values: Any, units: Units = None) -> Modes:
        """Validate and decompose one (channel, time) recording."""
        signal = validate_signal(values, units)
        scale_groups = get_scale_names([""] * len(signal) if units is None else units)
        # An offset that exceeds a channel's range would cost precision.
        low, high = signal.min(axis=1, keepdims=True), signal.max(axis=1, keepdims=True)
        centred, is_large = signal, np.abs(low + high) > 2 * (high - low)
        if is_large.any():
            centred = signal - np.where(is_large, signal.mean(axis=1, keepdims=True), 0)
        imf, capped = self.find_modes(centred, scale_groups)
        if isinstance(self, SiftingMethod) and (overshoots := detect_overshoot(centred, imf)).any():
            del imf
            imf, capped = self.find_modes(add_dither(centred, overshoots), scale_groups)
        return attach_residue(signal, imf, capped)

    def is_quick(self) -> bool:
        """Whether recomputing a recording's modes is cheaper than caching them on disk."""
        return False

    def get_mode_limit(self, length: int) -> int:
        """Return `max_modes`, or a bound well above the expected log2(`length`) modes."""
        return self.max_modes or 2 * length.bit_length() + 6


class JointMethod(Method):
    """A method that can also decompose many recordings together, so that their modes correspond."""

    joint: bool = False  # decompose the training recordings together
    before_split: bool = False  # include held-out subjects, as the spiral paper did; results are marked

    def decompose_jointly(self, recordings: Sequence[Array], units: Sequence[str]) -> list[Modes]:
        lengths, count = {recording.shape[1] for recording in recordings}, len(recordings)
        if len(lengths) > 1:
            raise InputError(
                f"decompose.joint needs recordings of one length, but they have {min(lengths)} to "
                f"{max(lengths)} samples. Set cohort.stretch=1024, window them, or set decompose.joint=false."
            )
        modes = self.decompose_recording(np.concatenate(recordings), get_scale_names(units) * count)
        pairs = zip(np.split(modes.imf, count, axis=1), np.split(modes.residue, count), strict=True)
        return [Modes(imf, residue, modes.capped) for imf, residue in pairs]


def is_joint(method: Method) -> bool:
    return isinstance(method, JointMethod) and method.joint


class SiftingMethod(Method):
    sifts: SiftCount | None = None  # a fixed count, instead of the stop rule
    # The stop rule: `settled`, `rilling`, `sd`, `s_number` or `fixed` (10 sifts).
    stop: Stop = "rilling"
    # Rilling's rule (a, b, f): mean / amplitude may exceed a on a fraction f of the points, and b on none.
    thresholds: tuple[PositiveFloat, PositiveFloat, UnitInterval] = (0.075, 0.75, 0.075)
    # The `sd` rule: the mean envelope has less than this fraction of the energy; `settled` uses 0.05.
    sd: PositiveFloat = 0.2
    # The `s_number` rule: extrema and zero crossings differ by at most one for this many sifts.
    s_number: PositiveInt = 4
    # Unless set, 10 for `settled`; else 1,000 up to 5,000 points, falling to 10 at 500,000.
    max_sifts: SiftCount | None = None

    revision: ClassVar[int] = 3

    def get_stop_name(self) -> Stop:
        return self.stop


def validate_signal(values: Any, units: Units) -> Array:
    """Return `values` as a finite, contiguous (channel, time) float64 array."""
    try:
        unmasked = np.ma.filled(values, np.nan) if np.ma.is_masked(values) else values
        signal = np.atleast_2d(np.asarray(unmasked))
    except ValueError:
        raise InputError("x has channels of unequal length. Decompose each separately.") from None
    if signal.dtype.kind not in "biuf":
        raise InputError(f"x must hold real numbers, but its dtype is {signal.dtype}. Convert it first.")
    if signal.ndim != 2 or signal.size == 0:
        raise InputError(f"x must be (channel, time) and not empty, but its shape is {signal.shape}.")
    if signal.shape[1] > MAX_LENGTH:
        raise InputError(f"x has {signal.shape[1]:,} samples; the limit is {MAX_LENGTH:,}. Window it.")
    if units is not None and len(units) != len(signal):
        raise InputError(f"units has {len(units)} entries, but x has {len(signal)} channels. Give one each.")
    signal = np.ascontiguousarray(signal, np.float64)
    if not np.isfinite(signal).all():
        channel, time = np.argwhere(~np.isfinite(signal))[0]
        value = "NaN" if np.isnan(signal[channel, time]) else "infinity"
        raise InputError(f"x holds {value} at channel {channel}, sample {time}. Fill or cut the gap first.")
    return signal


def attach_residue(signal: Array, imf: Array, capped: Array) -> Modes:
    residue = imf.sum(axis=0)
    return Modes(imf, np.subtract(signal, residue, out=residue), np.asarray(capped, bool))


def detect_overshoot(signal: Array, imf: Array) -> Array:
    """Return for each channel whether a mode exceeds its range, or `MAX_PLATEAU_AMPLITUDE` on a plateau.

    Envelopes have no knots on a plateau. Modes that overshoot there cancel in their own sum, but not when
    they are recombined with the modes of another recording.
    """
    if not len(imf):
        return np.zeros(len(signal), bool)
    ranges = np.ptp(signal, axis=1)
    overshoots = np.maximum(imf.max((0, 2)), -imf.min((0, 2))) > ranges
    is_flat = signal[:, 1:] == signal[:, :-1]
    min_length = max(MIN_PLATEAU_LENGTH, MIN_PLATEAU_FRACTION * signal.shape[1])
    for channel in np.flatnonzero((is_flat.sum(1) >= min_length) & ~overshoots):
        plateaus = np.flatnonzero(np.diff(is_flat[channel], prepend=False, append=False)).reshape(-1, 2)
        for start, stop in plateaus[np.diff(plateaus)[:, 0] >= min_length]:
            peak = np.abs(imf[:, channel, start:stop]).max()
            overshoots[channel] |= peak > MAX_PLATEAU_AMPLITUDE * ranges[channel]
    return overshoots & (ranges > 0)


def add_dither(signal: Array, channel_mask: Array) -> Array:
    """Add weak, seeded noise to the masked channels, which creates extrema on their plateaus."""
    noise = make_rng(0, "swings").standard_normal(signal.shape)
    return signal + DITHER_AMPLITUDE * np.where(channel_mask, np.ptp(signal, axis=1), 0)[:, None] * noise


def stack_channels(results: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
    """Stack the ((mode, time), capped) results of single channels, padding the mode axis with zeros."""
    first_modes, first_capped = results[0]
    if len(results) == 1:
        return first_modes[:, None], first_capped
    mode_count = max(len(modes) for modes, _ in results)
    imf, capped = np.zeros((mode_count, len(results), first_modes.shape[1])), np.zeros(mode_count, bool)
    for channel, (modes, channel_capped) in enumerate(results):
        imf[: len(modes), channel] = modes
        capped[: len(modes)] |= channel_capped
    return imf, capped

"""`carrier` and `graft`: one recording's slow modes plus another's fast modes, at their original rate."""

import math
from collections.abc import Mapping, Sequence
from typing import ClassVar, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, model_validator

from synth.core import lazy
from synth.core.arrays import Array, Modes
from synth.errors import InputError, suggest_name
from synth.recipes.base import InputKind, Recipe, SampleGenerator, TrainingData
from synth.recipes.imf.bounds import FLOAT32_TOLERANCE
from synth.recipes.imf.fast_component import (
    compute_channel_weights,
    extract_fast_component,
    make_periodic,
    select_cutoff,
    trim_edges,
)
from synth.recipes.imf.recombine import ComponentSumGenerator, get_aligned_slots

MAX_ANALYSED_RECORDINGS = 256  # whose spectra select the cutoff


class Carrier(Recipe):
    """Slot 0 is the carrier. Slot 1 gives all swapped modes, so no oscillation is split between donors."""

    band: tuple[NonNegativeFloat, NonNegativeFloat | None] | None = None  # Hz; if unset, chosen from the data
    share: float | None = Field(None, gt=0, le=1)  # swap this fraction of the aligned slots, fastest first
    shift: bool | None = None  # read the donor from a random offset; if unset, true unless time-locked
    turn: bool = False  # preserve the angle of a pen's tremor to the stroke, not to the tablet
    match: str | None = None  # a covariate on which carrier and donor must agree
    within: NonNegativeFloat | None = None  # tolerance of `match`; if unset, half a standard deviation

    takes: ClassVar[frozenset[InputKind]] = frozenset({"modes"})
    revision: ClassVar[int] = 2

    @model_validator(mode="after")
    def _validate_band(self) -> Self:
        if self.band and self.share:
            raise ValueError("band and share both select the modes to swap. Set only one.")
        if self.band and self.band[1] is not None and self.band[0] >= self.band[1]:
            raise ValueError(f"band={list(self.band)} is empty. Give [low, high] in Hz, such as [4, 12].")
        return self

    def needs_alignment(self) -> bool:
        return self.share is not None

    def fit(self, data: TrainingData, counts: Mapping[str, int], seed: int) -> SampleGenerator:
        return CarrierGenerator(self, data, counts, seed)


class CarrierGenerator(ComponentSumGenerator):
    slot_count = 2

    def __init__(self, recipe: Carrier, data: TrainingData, counts: Mapping[str, int], seed: int) -> None:
        if recipe.turn and not data.traits.drawing:
            raise InputError("recipe.turn is for pen drawings. If these are, set cohort.drawing=true.")
        if recipe.band and recipe.band[0] >= data.rates.max() / 2:
            raise InputError(
                f"recipe.band starts at {recipe.band[0]:g} Hz, but the recordings hold nothing above "
                f"{data.rates.max() / 2:g} Hz. Lower it, or correct their rate."
            )
        self.recipe = recipe
        self.is_periodic = not data.traits.time_locked if recipe.shift is None else recipe.shift
        self.headings: dict[int, Array] = {}
        if recipe.share:
            assignments, total = get_aligned_slots(data)
            slot_limit = math.ceil(recipe.share * total)
            self.is_swapped = [(slots >= 0) & (slots < slot_limit) for slots in assignments]
            self.description = f"fastest {recipe.share:.0%} of the modes"
        else:
            if not recipe.band:  # all strata share one cutoff, or the cutoff itself would encode the class
                self.fitted_indices = range(0, len(data), math.ceil(len(data) / MAX_ANALYSED_RECORDINGS))
            self.band = low, high = recipe.band or (select_cutoff(data, np.array(self.fitted_indices)), None)
            extent = f"from {low:.3g} to {high:.3g}" if high else f"above {low:.3g}"
            self.description = f"modes {extent} Hz"
        if recipe.match:
            self.covariate, self.tolerance = _encode_covariate(data, recipe.match, recipe.within)
            self.fitted_indices = range(len(data))
        super().__init__(recipe.name, data, counts, seed)

    def split_components(self, index: int, modes: Modes) -> Sequence[Array]:
        # Summing the modes gives the same bytes whether a store is used with or without its raw files.
        return self.split_slow_fast(index, modes.imf.sum(0, dtype=np.float64) + modes.residue, modes)

    def split_slow_fast(self, index: int, values: Array, modes: Modes) -> Sequence[Array]:
        rate, weights = self.data.rates[index], compute_channel_weights(values, self.data)
        if self.recipe.share:
            fast = modes.imf[self.is_swapped[index]].sum(0, dtype=np.float64)
        else:
            low, high = self.band
            fast = extract_fast_component(low / rate, values, modes.imf, weights)
            fast -= extract_fast_component((high or np.inf) / rate, values, modes.imf, weights)
        slow = values - fast
        if self.recipe.turn:
            self.headings[index] = _estimate_heading(slow)
            _rotate_in_place(fast, self.headings[index].conj())
        return slow, make_periodic(fast, weights) if self.is_periodic else fast

    def describe_slot(self, slot: int) -> str:
        return self.description if slot else "carrier"

    def build_plan(self, stratum: str, rng: np.random.Generator) -> Array:
        """Use every pair of recordings once, and then repeat the pairs at other offsets."""
        offset_rng = np.random.default_rng(rng.integers(2**63))
        pairs = self.select_donors(stratum, rng, self._match_covariate if self.recipe.match else None)
        periods = np.ones(len(pairs), int)
        if self.is_periodic:
            periods = self.components.lengths[self.component_indices[pairs[:, 1], 1]]
        first_offsets = (offset_rng.random(len(pairs)) * periods).astype(np.int64)
        unique_periods, inverse = np.unique(periods, return_inverse=True)
        strides = np.array(list(map(_find_coprime_stride, unique_periods.tolist())), np.int64)[inverse]
        blocks, total = [np.empty((0, 3), np.int32)], 0
        for repeat in range(periods.max(initial=0)):
            offsets = (first_offsets + repeat * strides) % periods
            blocks.append(np.c_[pairs, offsets][periods > repeat].astype(np.int32))
            total += len(blocks[-1])
            if total >= self.counts[stratum]:
                break
        return np.concatenate(blocks)

    def _match_covariate(self, pairs: Array) -> Array:
        return np.abs(self.covariate[pairs[:, 0]] - self.covariate[pairs[:, 1]]) <= self.tolerance

    def sum_plan(self, plan: Array, out: Array) -> None:
        super().sum_plan(plan, out)
        if self.recipe.turn:
            for sample, carrier in zip(out, plan[:, 0], strict=True):
                slow = self.components.get_signal(self.component_indices[carrier, 0])[:2]
                fast = sample[:2, : slow.shape[1]] - slow
                _rotate_in_place(fast, self.headings[carrier])
                sample[:2, : slow.shape[1]] = slow + fast


def _find_coprime_stride(period: int) -> int:
    """Return a stride near the golden section of `period`, which visits every offset once, evenly spread."""
    return next(step for step in range(round(0.618 * period), period + 1) if math.gcd(step, period) == 1)


def _estimate_heading(slow: Array) -> Array:
    """Return the stroke direction as unit complex numbers, smoothed to be stable where the pen stops."""
    width, smooth = slow.shape[1] // 24 + 1, lazy.scipy.ndimage.uniform_filter1d
    dx, dy = smooth(np.gradient(slow[:2], axis=1), width, mode="nearest")
    return np.exp(1j * smooth(np.unwrap(np.arctan2(dy, dx)), width, mode="nearest"))


def _rotate_in_place(values: Array, heading: Array) -> None:
    rotated = (values[0] + 1j * values[1]) * heading
    values[:2] = rotated.real, rotated.imag


def _encode_covariate(data: TrainingData, name: str, within: float | None) -> tuple[Array, float]:
    """Return covariate `name` as numbers, with NaN (which matches nothing) if missing, and its tolerance."""
    names = {key for covariates in data.covariates for key in covariates}
    if name not in names:
        remedy = suggest_name(name, names) if names else "Declare it in cohort.covariates."
        raise InputError(f"recipe.match={name} is not a covariate of this cohort. {remedy}")
    values = [covariates.get(name, "") for covariates in data.covariates]
    codes = {value: code for code, value in enumerate(values) if isinstance(value, str) and value}
    if codes:
        return np.array([codes.get(value, np.nan) for value in values]), 0.0  # type: ignore[arg-type]
    numbers = np.array([np.nan if value == "" else value for value in values], np.float64)
    return numbers, float(np.nanstd(numbers) / 2) if within is None else within


class Graft(Carrier):
    """`carrier`, with the donor's modes scaled to the RMS amplitude of the modes that they replace.

    If nearly all of a signal is fast, an unscaled swap reproduces the donor. Scaling combines every rhythm
    with every amplitude of its class, and keeps the amplitudes within the recorded range.
    """

    def fit(self, data: TrainingData, counts: Mapping[str, int], seed: int) -> SampleGenerator:
        return GraftGenerator(self, data, counts, seed)


class GraftGenerator(CarrierGenerator):
    def __init__(self, recipe: Graft, data: TrainingData, counts: Mapping[str, int], seed: int) -> None:
        # (recording, channel) RMS of the fast component: as removed from a carrier, and as added by a donor.
        self.removed_rms, self.added_rms = np.zeros((2, len(data), data.signals.channels))
        super().__init__(recipe, data, counts, seed)

    def split_slow_fast(self, index: int, values: Array, modes: Modes) -> Sequence[Array]:
        slow, fast = super().split_slow_fast(index, values, modes)
        threshold = FLOAT32_TOLERANCE * self._compute_rms(values)
        removed, added = trim_edges(values - slow), fast if self.is_periodic else trim_edges(fast)
        for table, component in (self.removed_rms, removed), (self.added_rms, added):
            rms = self._compute_rms(component)
            table[index] = np.where(rms > threshold, rms, 0)
        return slow, fast

    def compute_gains(self, donors: Array) -> Array:
        """The gain is 1 where the carrier or the donor has no fast component."""
        removed, added = self.removed_rms[donors[:, 0]], self.added_rms[donors[:, 1]]
        return np.divide(removed, added, out=np.ones_like(removed), where=(removed > 0) & (added > 0))

    def _compute_rms(self, component: Array) -> Array:
        """Return, per channel, the root of the total mean square of the continuous channels of its unit."""
        units, power = self.data.unit_codes, np.einsum("ct,ct->c", component, component) / component.shape[1]
        return np.sqrt(np.bincount(units, np.where(self.data.discrete, 0, power)))[units]

"""The donors of `virtual`: the training and external signatures, and the recordings that carry them."""

from typing import NamedTuple

import numpy as np

from synth.cohort.types import Traits
from synth.core.arrays import NO_DONOR, Array
from synth.core.hashing import make_rng
from synth.decomposition import signatures
from synth.decomposition.signatures import Signatures
from synth.recipes.imf.bounds import estimate_bounds
from synth.recipes.imf.time_warp import SignalType, classify_signal, compute_block_powers
from synth.recipes.training_data import ExternalSignatures, TrainingData, interleave_subjects
from synth.recipes.transfer.carriers import CARRIER_COUNT, find_nearest_carriers, fit_recording
from synth.recipes.transfer.external import encode_subjects, interpolate_bands, map_with_progress

MAX_INDEXED_VALUES = 2**27  # mode values in memory, for the training set and for each external store
MIN_DONORS = 8  # per stratum, regardless of that limit
MAX_REPEATS = 32  # of the local rows in `draw_order`; an external source with more rows per weight is sampled
LEVEL_MARGIN = 2.5  # standard deviations between an external level and a limit, unless a local one is nearer
SHAPE_POWER_FRACTION = 0.97  # the slowest mode's minimum fraction of the power, for a recording to be a shape
SHAPE_MAX_CYCLES, SHAPE_MAX_FREQUENCY = 32, 0.04  # of a shape's bands: per recording, and per point


class CarrierRecording(NamedTuple):
    """A recording whose modes are rescaled to form samples."""

    row: int  # in the index
    rate: float
    modes: Array  # (mode, channel, time)
    values: Array  # their sum, plus the level
    band_weights: Array  # (band, mode)
    block_powers: Array
    signature: Signatures
    discrete_values: Array  # (discrete channel, time)
    signal_type: SignalType


def find_shape_bands(carrier: CarrierRecording, centres: Array, traits: Traits) -> Array:
    """Return a mask of the bands that hold the shape, if a few slow cycles dominate (as in a spiral)."""
    powers = np.einsum("mct,mct->mc", carrier.modes, carrier.modes, dtype=np.float64)
    is_shape = traits.drawing or (powers[-1] >= SHAPE_POWER_FRACTION * powers.sum(0)).all()
    is_slow = centres / carrier.rate < min(SHAPE_MAX_CYCLES / carrier.modes.shape[2], SHAPE_MAX_FREQUENCY)
    return is_shape & (is_slow | (centres == centres[-1]))


class SignatureIndex:
    """One row per signature. The first rows are the recordings of `data`, and each carries itself.

    `training_indices` and `external_indices` map a row to its entry of `Batch.donors` and
    `Batch.external_donors`.
    """

    def __init__(self, data: TrainingData) -> None:
        self.centres = signatures.compute_band_centres(data.rates, data.signals.lengths)
        self._max_points = MAX_INDEXED_VALUES / ((len(self.centres) // 2 + 1) * data.signals.channels)
        fraction = self._max_points / data.signals.lengths.sum()
        strata = data.members.values()
        orders = (interleave_subjects(rows, data.subjects, make_rng(0, "donors")) for rows in strata)
        selected = [order[: max(int(fraction * len(order)), MIN_DONORS)] for order in orders]
        self.training_indices = np.sort(np.concatenate(selected))
        self.external_indices = np.full_like(self.training_indices, NO_DONOR)
        self.data = data.take(self.training_indices)
        self.carriers = map_with_progress("Reading modes", self._load_carrier, range(len(self.data)))
        self.signatures = Signatures.from_sequence([carrier.signature for carrier in self.carriers])
        self.subjects, self.members = self.data.subjects, dict(self.data.members)
        self.carrier_candidates = np.repeat(np.arange(len(self.data))[:, None], CARRIER_COUNT, 1)
        self._weighted_rows: dict[str, list[tuple[Array, float]]] = {stratum: [] for stratum in self.members}
        for external in data.external:
            self._add_external(external)

    def draw_order(self, stratum: str, rng: np.random.Generator) -> Array:
        """Return the shuffled rows of `stratum`, repeated so that each external source has its weight."""
        rows = self.data.members[stratum]
        if sources := self._weighted_rows[stratum]:
            count = np.clip(
                max(len(rows) / weight for rows, weight in sources), len(rows), MAX_REPEATS * len(rows)
            )
            parts = [(rows, 1.0), *sources]
            rows = np.concatenate(
                [np.resize(rng.permutation(part), round(weight * count)) for part, weight in parts]
            )
        return interleave_subjects(rows, self.subjects, rng)

    def _load_carrier(self, row: int) -> CarrierRecording:
        # Summing the modes gives the same bytes whether a store is used with or without its raw files.
        modes, signal = self.data.modes[row], self.data.signals.get_signal(row)
        values = (modes.imf.sum(0, dtype=np.float64) + modes.residue).astype(signal.dtype)
        carrier = self._build_carrier(row, values, modes.imf, self.data.rates[row])
        return carrier._replace(discrete_values=signal[self.data.discrete])

    def _build_carrier(self, row: int, values: Array, imf: Array, rate: float) -> CarrierRecording:
        discrete_values = values[self.data.discrete]
        values[self.data.discrete] = 0
        modes, band_weights = signatures.assign_modes_to_bands(values, imf, rate, self.centres)
        return CarrierRecording(
            row=row,
            rate=rate,
            modes=modes,
            values=values,
            band_weights=band_weights,
            block_powers=compute_block_powers(values),
            signature=signatures.compute_signature(values, rate, self.centres),
            discrete_values=discrete_values,
            signal_type=classify_signal(values),
        )

    def _add_external(self, external: ExternalSignatures) -> None:
        data, first_row = self.data, len(self.subjects)
        rows = np.flatnonzero(np.isin(external.label, list(data.members)) & (external.task == data.tasks[0]))
        if not len(rows):
            return
        indices, external = external.row_offset + rows, external.take(rows)
        added = interpolate_bands(external.signatures, external.centres, self.centres)
        added = added._replace(level=self._clip_levels(added))
        candidates = np.empty((len(rows), CARRIER_COUNT), np.int64)
        for label in set(external.label):
            members = np.flatnonzero(external.label == label)
            candidates[members] = find_nearest_carriers(
                added.take(members), self.signatures, data.members[label]
            )
            self.members[label] = np.r_[self.members[label], first_row + members]
            self._weighted_rows[label].append((first_row + members, external.weight))

        def load_carrier(index: int) -> CarrierRecording | None:
            assert external.recordings
            nearest = self.carriers[candidates[index, 0]].values
            recording = fit_recording(*external.recordings[index], added.level[index], nearest, data)
            return None if recording is None else self._build_carrier(first_row + index, *recording)

        if external.recordings and not data.discrete.any():
            step = int(len(rows) * data.signals.lengths.max() / self._max_points) + 1
            for carrier in map_with_progress("Reading modes", load_carrier, range(0, len(rows), step)):
                if carrier is not None:
                    candidates[carrier.row - first_row] = len(self.carriers)
                    self.carriers.append(carrier)
        self.signatures = Signatures(*map(np.concatenate, zip(self.signatures, added, strict=True)))
        self.subjects = np.r_[self.subjects, self.subjects.max() + 1 + encode_subjects(external.subject)]
        self.training_indices = np.r_[self.training_indices, np.full(len(rows), NO_DONOR)]
        self.external_indices = np.r_[self.external_indices, indices]
        self.carrier_candidates = np.r_[self.carrier_candidates, candidates]

    def _clip_levels(self, added: Signatures) -> Array:
        """Keep levels away from the limits of the local recordings, which would flatten their samples."""
        signals = (carrier.values for carrier in self.carriers[: len(self.data)])
        extremes = np.array([(values.min(1), values.max(1)) for values in signals])
        (low, high), local = (
            estimate_bounds(extremes, self.data.traits)[0],
            self.signatures.level[: len(self.data)],
        )
        margins = LEVEL_MARGIN * np.sqrt(np.nansum(np.exp(2 * added.size), 1))
        return added.level.clip(
            np.minimum(low + margins, local.min(0)), np.maximum(high - margins, local.max(0))
        )

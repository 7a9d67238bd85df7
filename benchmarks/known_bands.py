"""Simulated cohorts whose sources lie in known bands, and the score of an alignment on them."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from synth.core.hashing import make_rng
from synth.decomposition.registry import METHODS

SUBJECT_COUNT = 18
SOURCE_PROBABILITY = 0.75  # the probability that a subject has a given source
MIN_CORRELATION = 0.75  # a mode belongs to a source if it correlates with it at least this well


@dataclass(frozen=True)
class Scenario:
    name: str
    bands: tuple[float, ...]  # Hz
    rates: tuple[float, ...]
    seconds: tuple[float, float]
    channels: int
    method: dict

    def simulate_subject(self, rng):
        """Return one recording's modes, its rate, and its true sources by band index."""
        rate = rng.choice(self.rates)
        time = np.arange(round(rng.uniform(*self.seconds) * rate)) / rate
        present = rng.random(len(self.bands)) < SOURCE_PROBABILITY
        present[rng.integers(len(self.bands))] = True
        sources = np.array([self._simulate_source(band, time, rng) for band in self.bands])
        noise = 10 ** rng.uniform(-2, -0.5) * rng.standard_normal(sources[0].shape)
        modes = METHODS.build_plugin(self.method).decompose_recording(sources[present].sum(0) + noise)
        return modes, rate, {band: sources[band] for band in np.flatnonzero(present)}

    def _simulate_source(self, band, time, rng):
        """Simulate a tone within 15% of `band` Hz, with random frequency and amplitude modulation."""
        frequency = band * rng.uniform(0.85, 1.15)
        knots = np.arange(0, time[-1] + 5 / frequency, 5 / frequency)
        frequency_drift, amplitude_drift = (
            np.interp(time, knots, rng.standard_normal(len(knots))) for _ in range(2)
        )
        phase = 2 * np.pi * np.cumsum(frequency * (1 + 0.1 * frequency_drift)) * time[1]
        gains, offsets = rng.uniform(0.5, 1.5, (self.channels, 1)), rng.uniform(0, 7, (self.channels, 1))
        return gains * np.exp(0.2 * amplitude_drift) * np.sin(phase + offsets)

    def simulate_cohort(self, seed):
        rng = make_rng(seed, self.name)
        return zip(*(self.simulate_subject(rng) for _ in range(SUBJECT_COUNT)), strict=True)


CEEMDAN = {"name": "ceemdan", "trials": 20, "noise": 0.05, "max_sifts": 100}
SCENARIOS = (
    Scenario("heart rate", (1.0, 0.3, 0.1, 0.03), (8.0,), (300, 300), 1, CEEMDAN),
    Scenario("pen", (18.0, 6.0, 1.5, 0.4), (100.0,), (10, 40), 2, {"name": "memd"}),
    Scenario("mixed rates", (30.0, 10.0, 3.0, 0.8), (128.0, 250.0, 500.0), (5, 20), 1, {"name": "emd"}),
)


def score_alignment(modes, sources, slots):
    """Return whether each matched mode is in its source's slot, and the R² of each source with that slot.

    Bands are mapped one-to-one to slots by optimal assignment, so merging all modes scores no better.
    """
    matches = np.array(
        [
            (band, slot)
            for recording, true_sources, recording_slots in zip(modes, sources, slots, strict=True)
            for mode, slot in zip(recording.imf, recording_slots, strict=True)
            for band, source in true_sources.items()
            if _compute_correlation(mode, source) >= MIN_CORRELATION
        ]
    )
    table = np.zeros(
        (max(map(max, sources)) + 1, max(recording_slots.max() for recording_slots in slots) + 1)
    )
    np.add.at(table, tuple(matches[matches[:, 1] >= 0].T), 1)
    band_slots = dict(zip(*linear_sum_assignment(table, maximize=True), strict=True))
    recovered = [
        _compute_correlation(recording.imf[recording_slots == band_slots.get(band)].sum(0), source) ** 2
        for recording, true_sources, recording_slots in zip(modes, sources, slots, strict=True)
        for band, source in true_sources.items()
    ]
    return [slot == band_slots.get(band) for band, slot in matches], recovered


def _compute_correlation(estimate, source):
    return np.corrcoef(estimate.ravel(), source.ravel())[0, 1] if estimate.any() else 0.0

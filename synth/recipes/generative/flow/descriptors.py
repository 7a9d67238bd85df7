"""The descriptor of a recording: the statistics that the population model draws and the network is given."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from synth.core import lazy
from synth.core.arrays import Array
from synth.features.statistics import compute_moments, compute_nanmean
from synth.recipes.generative.flow import rhythm
from synth.recipes.generative.flow.envelope import MIN_AMPLITUDE, evaluate_envelope, measure_envelope
from synth.recipes.generative.signature import SignatureLayout

EMBEDDING_SIZE = 24
MAX_SCORED_RECORDINGS = 64  # from which the marker detector is selected
MIN_ENVELOPE_WIDTH = 6.0  # points
MIN_DEVIATION = 0.05  # a part that varies less is not amplified in the embedding


class Descriptors(NamedTuple):
    """Each part is (recording, feature)."""

    levels: Array  # the three parts of the signature of the demodulated recording
    log_powers: Array
    correlations: Array
    envelopes: Array
    skewness: Array
    kurtosis: Array
    rhythm: Array
    log_length: Array
    log_rate: Array

    @classmethod
    def from_table(cls, table: Array, sizes: Array) -> Self:
        return cls(*np.split(table, sizes.cumsum()[:-1], 1))

    @property
    def signatures(self) -> Array:
        return np.hstack([self.levels, self.log_powers, self.correlations])

    def evaluate_envelope(self, row: int, times: Array) -> Array:
        """Return the (channel, time) log amplitude of one recording."""
        envelope = self.envelopes[row].reshape(self.levels.shape[1], -1)
        return evaluate_envelope(envelope, np.exp(self.log_length[row, 0]), times)

    def fit_embedding(self) -> dict[str, Array]:
        """Fit a PCA, in which the weight of each part grows slowly with its size."""
        parts, table = [part for part in self if part.size], np.hstack(self)
        sizes, deviations = np.transpose([(part.shape[1], np.sqrt(part.var(0).mean())) for part in parts])
        gains = np.repeat(sizes**-0.25 / deviations.clip(MIN_DEVIATION), sizes.astype(int))
        rows, decompose = (table - table.mean(0)) * gains, lazy.sklearn.utils.extmath.randomized_svd
        _, singular_values, components = decompose(rows, EMBEDDING_SIZE, random_state=0)
        scale = max(np.sqrt((singular_values**2).mean() / len(rows)), MIN_DEVIATION)
        return {"centre": table.mean(0), "components": gains[:, None] * components.T / scale}


class Analysis(NamedTuple):
    descriptors: Descriptors
    carriers: list[Array]  # each recording, demodulated and standardised
    markers: list[Array]
    is_cyclic: Array  # (cell,)


def standardise_signal(values: Array) -> Array:
    centred = values - values.mean(-1, keepdims=True)
    return centred / np.maximum(centred.std(-1, keepdims=True), MIN_AMPLITUDE)


def analyse_recordings(
    signals: Sequence[Array], rates: Array, cells: Array, layout: SignatureLayout
) -> Analysis:
    """Describe (channel, time) `signals`, which are scaled so that a typical one has unit variance."""
    members = [np.flatnonzero(cells == cell) for cell in range(cells.max() + 1)]
    count = max(MAX_SCORED_RECORDINGS // len(members), 6)
    selected = (rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int)] for rows in members)
    detector, is_cyclic = rhythm.select_detector(
        [[standardise_signal(signals[row]) for row in rows] for rows in selected]
    )
    markers = [
        detector.find_markers(standardise_signal(values)) if detector and is_cyclic[cell] else np.empty(0)
        for values, cell in zip(signals, cells, strict=True)
    ]
    statistics = np.array(list(map(rhythm.summarise_markers, markers)))
    for rows in members:  # a recording with too few cycles takes the mean of its cell
        means = compute_nanmean(statistics[rows])
        defaults = np.where(np.isnan(means), [np.log(layout.length), 0, 0], means)
        statistics[rows] = np.where(np.isnan(statistics[rows]), defaults, statistics[rows])
    carriers, table = [], []
    for values, rate, cell, row in zip(signals, rates, cells, statistics, strict=True):
        length, median = values.shape[1], np.median(values, 1, keepdims=True)
        envelope = measure_envelope(
            values - median, max(np.exp(row[0]) * is_cyclic[cell], MIN_ENVELOPE_WIDTH)
        )
        demodulated = median + (values - median) / np.exp(
            evaluate_envelope(envelope, length, np.arange(length))
        )
        carriers.append(standardise_signal(demodulated).astype(np.float32))
        skewness, kurtosis = compute_moments(carriers[-1])
        parts = *layout.split_parts(layout.compute_signatures(demodulated)), envelope
        table.append([*parts, np.arcsinh(skewness), np.log1p(kurtosis), row, np.log(length), np.log(rate)])
    columns = (np.array(column, np.float64).reshape(len(signals), -1) for column in zip(*table, strict=True))
    return Analysis(Descriptors(*columns), carriers, markers, is_cyclic)

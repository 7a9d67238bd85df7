"""The fidelity and diversity measures of a report, each with a reference value between real sets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from synth.cohort.channels.sensors import compute_limits
from synth.cohort.types import Traits
from synth.core import lazy
from synth.core.arrays import Array
from synth.core.hashing import compute_digest
from synth.quality.descriptors import Item, compute_rms_distances
from synth.quality.inputs import ReportInputs, group_by_class, select_evenly
from synth.quality.spiral import spiral_error

MAX_SPIRAL_ERROR = 0.15  # real drawings with a higher median error are not spirals
MAX_SPIRALS = 200
MAX_EXTREME_DEVIATIONS = 3  # standard deviations of the recordings' extremes, past the most extreme one
RANGE_TOLERANCE = 0.02  # of a channel's range

type Metric = Callable[[Array, Array], float]
type Fold = tuple[Array, Array]  # the (item, feature) tables of both sets, from one half of the subjects
type Extract = Callable[[Sequence[Item]], Array]


@dataclass(frozen=True)
class Measure:
    name: str
    synthetic: float  # NaN if there are too few items
    reference: float
    format_spec: str
    interpretation: str


def measure_fidelity(inputs: ReportInputs) -> list[Measure]:
    extractor, measures = inputs.extractor, []
    if not extractor.is_table:
        values = _average_over_classes(inputs, compute_spectral_distance, extractor.compute_spectra)
        text = "The gap between mean spectra of a class; no larger than the reference is good."
        measures.append(Measure("Spectral distance, dB", *values, ".2f", text))
    values = _average_over_classes(inputs, compute_squared_mmd, extractor.compute_descriptors)
    text = "Near or below 0, the two sets could be one population; well above the reference, they differ."
    measures.append(Measure("Squared MMD", *values, ".3f", text))
    values = _compute_synthetic_auc(inputs), _compute_reference_auc(inputs)
    text = "At 0.5 a classifier cannot tell synthetic from real in new people; at 1 it always can."
    measures += [Measure("Classifier's AUC", *values, ".2f", text), _measure_out_of_range(inputs)]
    return measures + _measure_spiral_error(inputs) if inputs.traits.drawing else measures


def measure_diversity(inputs: ReportInputs) -> list[Measure]:
    spread = _average_over_classes(inputs, compute_spread_ratio, inputs.extractor.compute_descriptors)
    spread_text = "At 1 a class varies as much as its training recordings do; well below 1, it has collapsed."
    sets = inputs.samples, inputs.real.recordings
    rate, real_rate = (len({compute_digest(item.values) for item in items}) / len(items) for items in sets)
    distinct = Measure("Distinct", rate, real_rate, ".0%", "Below 100%, some samples repeat each other.")
    return [Measure("Spread", *spread, ".2f", spread_text), distinct]


def _average_over_classes(inputs: ReportInputs, metric: Metric, extract: Extract) -> tuple[float, float]:
    """Return the mean of `metric` over the dataset's classes, for the samples and for the reference."""

    def average_metric(items: Sequence[Item], real: Sequence[Item]) -> float:
        item_groups, real_groups = group_by_class(items), group_by_class(real)
        pairs = [(item_groups.get(label, ()), real_groups.get(label, ())) for label in inputs.scan.counts]
        values = [metric(*map(extract, pair)) for pair in pairs if min(map(len, pair)) >= 2]
        return float(np.mean(values)) if values else np.nan

    return average_metric(inputs.samples, inputs.real.recordings), average_metric(*inputs.reference)


def _compute_synthetic_auc(inputs: ReportInputs) -> float:
    """Return the discriminator's AUC, with the recipe refitted on each half of the training subjects.

    The dataset's samples cannot be assigned to folds: they link their donors, and a fitted recipe links all
    subjects, so the discriminator would recognise subjects instead of synthesis.
    """
    halves = inputs.resynthesise_halves(within_subject=inputs.split.within_subject)
    extract = inputs.extractor.compute_descriptors
    folds = [(extract(half.recordings), extract(half.samples)) for half in halves]
    return compute_discriminator_auc(*folds) if folds else np.nan


def _compute_reference_auc(inputs: ReportInputs) -> float:
    """Return the discriminator's AUC between the two real sets of `inputs.reference`."""
    halves = [inputs.split_halves(recordings) for recordings in inputs.reference]
    if any(len(half) < 2 for pair in halves for half in pair):
        return np.nan
    extract = inputs.extractor.compute_descriptors
    folds = [(extract(left), extract(right)) for left, right in zip(*halves, strict=True)]
    return compute_discriminator_auc(*folds)


def _measure_out_of_range(inputs: ReportInputs) -> Measure:
    def compute_extremes(items: Sequence[Item]) -> Array:
        return np.array([(item.values.min(1), item.values.max(1)) for item in items])

    low, high = _estimate_range(compute_extremes(inputs.training.recordings), inputs.training.traits)

    def compute_fraction(items: Sequence[Item]) -> float:
        if not items:
            return np.nan
        extremes = compute_extremes(items)
        return float(((extremes < low) | (extremes > high)).any(axis=(1, 2)).mean())

    text = "The share with a value past a declared bound, or far past the training recordings' extremes."
    fractions = compute_fraction(inputs.samples), compute_fraction(inputs.held_out)
    return Measure("Out of range", *fractions, ".0%", text)


def _estimate_range(extremes: Array, traits: Traits) -> Array:
    """Return the (2, channel) plausible limits from the (recording, 2, channel) minima and maxima.

    No recipe may use this estimate, because a recipe that clamps to it could never fail the measure.
    """
    low, high = observed = np.array([extremes[:, 0].min(0), extremes[:, 1].max(0)], np.float64)
    outward, is_clipped = np.array([[-1], [1]]), (extremes == observed).sum(0) > 1
    limits = observed + outward * np.where(
        is_clipped, 0, MAX_EXTREME_DEVIATIONS * extremes.std(0, np.float64)
    )
    limits = limits.clip(np.where(low >= 0, 0, -np.inf), np.where(high <= 0, 0, np.inf))  # keep the sign
    if traits.drawing:  # a drawing can be anywhere on the tablet
        limits[:, :2] = outward * np.inf
    declared = compute_limits(traits.channels, traits.bounds)[..., 0]
    return np.where(np.isfinite(declared), declared, limits) + outward * RANGE_TOLERANCE * (high - low)


def _measure_spiral_error(inputs: ReportInputs) -> list[Measure]:
    def compute_median_error(items: Sequence[Item]) -> float:
        indices = select_evenly(len(items), MAX_SPIRALS)
        return float(np.median([spiral_error(items[index].values[:2]) for index in indices]))

    if (real_error := compute_median_error(inputs.real.recordings)) > MAX_SPIRAL_ERROR:
        return []
    text = "The median distance from an Archimedes spiral; it should be close to the training drawings'."
    return [Measure("Spiral error", compute_median_error(inputs.samples), real_error, ".3f", text)]


def compute_spectral_distance(spectra: Array, real: Array) -> float:
    """Return the RMS difference between the means of two sets of (item, channel, band) spectra in dB."""
    is_varying = np.ptp(real, axis=0).any(axis=1) | np.ptp(spectra, axis=0).any(axis=1)
    squares = (spectra.mean(axis=0) - real.mean(axis=0)) ** 2
    return float(np.sqrt(np.mean(squares[is_varying] if is_varying.any() else squares)))


def compute_squared_mmd(vectors: Array, real: Array) -> float:
    """Return the unbiased squared MMD (Gretton et al. 2012). The bandwidth is the median `real` distance."""
    real_distances = _compute_pairwise_distances(real)
    bandwidth = np.median(real_distances) or 1.0

    def average_rbf(distances: Array) -> float:
        return float(np.exp(-0.5 * (distances / bandwidth) ** 2).mean())

    within = average_rbf(_compute_pairwise_distances(vectors)) + average_rbf(real_distances)
    return within - 2 * average_rbf(compute_rms_distances(vectors, real))


def compute_spread_ratio(vectors: Array, real: Array) -> float:
    """Return the mean pairwise distance of `vectors`, divided by that of `real`."""
    real_mean = _compute_pairwise_distances(real).mean()
    return float(_compute_pairwise_distances(vectors).mean() / real_mean) if real_mean else np.nan


def _compute_pairwise_distances(vectors: Array) -> Array:
    return lazy.scipy.spatial.distance.pdist(vectors) / np.sqrt(vectors.shape[1])


def compute_discriminator_auc(first: Fold, second: Fold) -> float:
    """Return the two-fold cross-validated ROC AUC of a random forest that separates the two sets."""

    def stack_fold(fold: Fold) -> tuple[Array, Array]:
        # The z-scores are rounded, because a tree would split on any gap, such as 0 against 0.0001.
        return np.concatenate(fold).round(1), np.repeat([0, 1], [len(table) for table in fold])

    def score_fold(training: Fold, test: Fold) -> float:
        forest = lazy.sklearn.ensemble.RandomForestClassifier(60, class_weight="balanced", random_state=0)
        features, labels = stack_fold(test)
        scores = forest.fit(*stack_fold(training)).predict_proba(features)[:, 1]
        return lazy.sklearn.metrics.roc_auc_score(labels, scores)

    return float(score_fold(first, second) + score_fold(second, first)) / 2

"""Estimate how much an external site can teach the local one, and how far the sites differ."""

from typing import NamedTuple

import numpy as np

from synth.cohort.types import Traits
from synth.core import lazy
from synth.core.arrays import Array
from synth.decomposition.signatures import Signatures
from synth.features.statistics import compute_nanmean, replace_zeros
from synth.recipes.transfer.registration import (
    LabelledSignatures,
    compute_group_means,
    compute_scales,
    subtract_signatures,
)

FOLD_COUNT, MAX_ROWS, MIN_SUBJECTS = 5, 1024, 4  # of a cross-validation
RIDGE_PENALTY = 0.01  # per feature, on standardised features
MAX_PATTERN_FEATURES = 256
PRIOR_ODDS = 4.0  # that a site's labels are informative, and again that they mean what the local ones do
MIN_EFFECT, MIN_STANDARD_ERROR = 0.05, 0.015  # in units of `ClassEffect`
MIN_RELATIVE_EFFECT = 0.3  # of an informative site, as a fraction of the effect that the local site shows
TRANSFER_MEAN, TRANSFER_STD = 0.7, 0.2  # of the local effect as a fraction of the external one


class ClassEffect(NamedTuple):
    """The covariance of predicted and true class indicators: 0 by chance, and 1 for perfect predictions."""

    mean: float
    subject_std: float
    subject_count: int

    @property
    def standard_error(self) -> float:
        return max(self.subject_std / self.subject_count**0.5, MIN_STANDARD_ERROR)


def _embed_site(site: LabelledSignatures) -> Array:
    """Return (row, feature) values, centred on the mean of the class means. Unknown values are NaN."""
    level, size, pattern = site.signatures
    pairs = np.triu_indices(pattern.shape[-1], 1)
    correlations = compute_nanmean(pattern.swapaxes(0, 1))[:, *pairs]
    step = correlations.shape[1] // MAX_PATTERN_FEATURES + 1
    features = np.c_[level, size.reshape(len(size), -1), correlations[:, ::step]]
    features = features if site.shapes is None else np.c_[features, site.shapes.reshape(len(size), -1)]
    means = [compute_nanmean(features[site.classes == code]) for code in np.unique(site.classes)]
    return features - compute_nanmean(np.array(means))


def _predict_classes(features: Array, classes: Array, queries: Array, class_count: int) -> Array:
    """Fit a class-balanced ridge regression to the class indicators, and return (query, class) values."""
    rows = np.linspace(0, len(classes) - 1, min(len(classes), MAX_ROWS)).astype(int)
    features, classes = features[rows], classes[rows]
    weights = 1 / (class_count * np.bincount(classes)[classes])
    gains = 1 / replace_zeros(np.sqrt(weights @ np.nan_to_num(features) ** 2), np.inf)
    design = np.nan_to_num(features) * gains * np.sqrt(weights)[:, None]
    targets = (np.eye(class_count)[classes] - 1 / class_count) * np.sqrt(weights)[:, None]
    penalty = RIDGE_PENALTY * max(int(np.count_nonzero(gains)), 1) * np.eye(min(design.shape))
    if len(design) < len(gains):  # the dual form is smaller
        coefficients = design.T @ np.linalg.solve(design @ design.T + penalty, targets)
    else:
        coefficients = np.linalg.solve(design.T @ design + penalty, design.T @ targets)
    return np.nan_to_num(queries) * gains @ coefficients


def _summarise_predictions(predictions: Array, site: LabelledSignatures) -> ClassEffect:
    class_count, classes = predictions.shape[1], site.classes
    scores = predictions[np.arange(len(classes)), classes] * class_count / (class_count - 1)
    weights = 1 / (class_count * np.bincount(classes)[classes])
    mean = weights @ scores
    residuals = np.bincount(site.subjects, weights * (scores - mean))
    count = len(residuals)
    return ClassEffect(mean, count * np.linalg.norm(residuals) / np.sqrt(max(count - 1, 1)), count)


def cross_validate_site(site: LabelledSignatures) -> ClassEffect:
    """Predict each subject's classes from the site's other subjects."""
    features, class_count = _embed_site(site), site.classes.max() + 1
    first_classes = site.classes[np.unique(site.subjects, return_index=True)[1]]
    folds = (np.argsort(np.argsort(first_classes, kind="stable")) % FOLD_COUNT)[site.subjects]
    predictions = np.zeros((len(folds), class_count))
    for fold in np.unique(folds):
        if (is_fitted := folds != fold).any():
            arguments = features[is_fitted], site.classes[is_fitted], features[~is_fitted]
            predictions[~is_fitted] = _predict_classes(*arguments, class_count)
    return _summarise_predictions(predictions, site)


def predict_site(external: LabelledSignatures, local: LabelledSignatures) -> ClassEffect:
    arguments = _embed_site(external), external.classes, _embed_site(local), local.classes.max() + 1
    return _summarise_predictions(_predict_classes(*arguments), local)


def estimate_informativeness(external: LabelledSignatures, local: LabelledSignatures) -> float:
    """Return the posterior probability that the external labels have an effect, and are not random.

    The prior of that effect is uniform, from a fraction of the local effect's lower confidence bound up to 1.
    """
    effect, local_effect = cross_validate_site(external), cross_validate_site(local)
    if effect.subject_count < MIN_SUBJECTS:
        return PRIOR_ODDS / (1 + PRIOR_ODDS)
    min_effect = max(MIN_RELATIVE_EFFECT * (local_effect.mean - 2 * local_effect.standard_error), MIN_EFFECT)
    error = effect.standard_error
    log_likelihood = lazy.scipy.special.log_ndtr((effect.mean - min_effect) / error)
    log_null = -((effect.mean / error) ** 2) / 2 - np.log(error * np.sqrt(2 * np.pi))
    return float(lazy.scipy.special.expit(np.log(PRIOR_ODDS) + log_likelihood - log_null))


def estimate_agreement(external: LabelledSignatures, local: LabelledSignatures) -> float:
    """Return the posterior probability that the external classes are the local ones, and not a permutation.

    A classifier of the external subjects keeps `TRANSFER_MEAN` of its effect on the local subjects in the
    first case. In the second, that effect is reversed for two classes, and about 0 for more.
    """
    own, transferred = cross_validate_site(external), predict_site(external, local)
    effect = max(own.mean, MIN_EFFECT)
    subject_std = max(own.subject_std, transferred.subject_std)
    variance = subject_std**2 / transferred.subject_count + (TRANSFER_STD * effect) ** 2
    expected = TRANSFER_MEAN * effect
    squared_errors = (
        transferred.mean - np.array([expected, -expected if local.classes.max() == 1 else 0])
    ) ** 2
    return float(lazy.scipy.special.expit(np.log(PRIOR_ODDS) + np.diff(squared_errors)[0] / (2 * variance)))


def estimate_systematic_fraction(
    external: LabelledSignatures, local: LabelledSignatures, traits: Traits
) -> float:
    """Return the fraction of the sites' difference in class contrasts that sampling does not explain.

    It is the positive-part James-Stein factor 1 - v (1/m + 1/n) / d^2, for the squared difference d^2, the
    variance v of one external subject's contrast, and m and n subjects per class.
    """
    scales, means = compute_scales(local, traits), external.compute_class_means()

    def embed_signatures(signatures: Signatures) -> Array:
        size = np.nan_to_num(signatures.size / scales.size) / np.sqrt(len(scales.size))
        return np.c_[signatures.level / scales.level, size.reshape(len(size), -1)]

    differences = embed_signatures(subtract_signatures(means, local.compute_class_means()))
    class_count, (subjects, classes, groups) = len(differences), external.list_cells()
    residuals = embed_signatures(
        subtract_signatures(compute_group_means(external.signatures, groups), means.take(classes))
    )
    # What a subject's classes have in common cancels in a contrast.
    subject_means = np.array([residuals[subjects == subject].mean(0) for subject in np.unique(subjects)])
    shares = (np.bincount(subjects)[subjects] / class_count)[:, None]
    variance = np.square(residuals).sum(1).mean() - (shares * subject_means[subjects] ** 2).sum(1).mean()
    sampling_variance = variance * class_count * (1 / len(groups) + 1 / len(local.list_cells()[0]))
    return float(1 - sampling_variance / max(differences.var(0).sum(), sampling_variance, 1e-12))


def measure_distance(external: LabelledSignatures, local: LabelledSignatures, traits: Traits) -> float:
    """Return the RMS difference of the class means, in local within-class standard deviations."""
    differences = subtract_signatures(external.compute_class_means(), local.compute_class_means())
    ratios = map(np.divide, differences, compute_scales(local, traits), strict=True)
    return float(
        np.sqrt(compute_nanmean(np.array([compute_nanmean(field.ravel() ** 2) for field in ratios])))
    )

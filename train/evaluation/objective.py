"""Target encoding, loss, output transform, pooling and metrics, for classes and for numbers."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from synth.cohort.types import GROUPING_FIELDS, Recording
from synth.core import lazy
from synth.core.arrays import Array, ArrayMap, Batch
from train.evaluation import intervals, regression
from train.evaluation.intervals import Estimate, Splits
from train.evaluation.metric import (
    AUC,
    BALANCED_ACCURACY,
    BASELINE_MAE,
    MAE,
    R2,
    Metric,
    define_target_metric,
)
from train.evaluation.predictions import Predictions
from train.evaluation.scores import (
    SCORES,
    ClassCounts,
    SubjectStatistics,
    compute_ranking_scores,
    compute_scores,
    compute_terms,
)

if TYPE_CHECKING:
    from torch import Tensor

MEAN_KEY, RADIUS_KEY = "target_mean", "radius_components"  # in the arrays of a fit to a numeric target
_SCALING_KEY = "target_scaling"
_CALIBRATION_BIN_COUNT = 10


@dataclass(frozen=True)
class Objective(ABC):
    """Everything in training and evaluation that depends on the kind of target."""

    classes: tuple[str, ...] = ()
    positive: str | None = None

    target_kind: ClassVar[str]
    score_names: ClassVar[tuple[str, ...]]  # the scores that have confidence intervals
    headline_names: ClassVar[tuple[str, ...]]  # the keys of scores.json
    primary: ClassVar[Metric]  # what studies compare; higher is better
    # The scores that are displayed beside `primary`: in every table, in the summary, and after it.
    brief_metrics: ClassVar[tuple[Metric, ...]]
    summary_metrics: ClassVar[tuple[Metric, ...]]
    further_metrics: ClassVar[tuple[Metric, ...]]
    subject_error: ClassVar[Metric]  # see `compute_subject_errors`

    @property
    def output_count(self) -> int:
        return len(self.classes) or 1

    @property
    def column_count(self) -> int:
        """The width of `complete_outputs`."""
        return self.complete_outputs(np.empty((0, self.output_count)), {}).shape[1]

    @abstractmethod
    def encode_recordings(self, recordings: Sequence[Recording]) -> Array:
        """Return the training target of each recording."""

    @abstractmethod
    def encode_batch(self, batch: Batch) -> Array:
        """Return the training target of each synthetic sample."""

    @abstractmethod
    def compute_loss(
        self, outputs: Tensor, targets: Tensor, *, class_weights: Tensor | None, label_smoothing: float
    ) -> Tensor:
        """Sum the loss of network `outputs`, (sample, output). The options apply only to classes."""

    @abstractmethod
    def differentiate_loss(
        self, outputs: Array, targets: Array, *, class_weights: Array | None, label_smoothing: float
    ) -> tuple[float, Array]:
        """Return `compute_loss` of arrays, and its gradient with respect to `outputs`."""

    @abstractmethod
    def transform_outputs(self, outputs: Array) -> Array:
        """Convert network `outputs` to the values of `Predictions.outputs`."""

    def fit_target_scaling(self, recordings: Sequence[Recording]) -> dict[str, Array]:
        """Return the arrays with which a network's targets are standardised, and its outputs restored."""
        return {}

    def scale_targets(self, targets: Array, arrays: ArrayMap) -> Array:
        return targets

    def unscale_outputs(self, outputs: Array, arrays: ArrayMap) -> Array:
        return outputs

    def complete_outputs(self, outputs: Array, arrays: ArrayMap) -> Array:
        """Append the further columns of `Predictions.outputs` to those of a fit with these `arrays`."""
        return outputs

    @abstractmethod
    def compute_metrics(self, predictions: Predictions, weights: Array) -> dict[str, Any]:
        """Return the metrics of `predictions`, with one weight per item."""

    @abstractmethod
    def summarise_subjects(self, votes: Predictions) -> SubjectStatistics:
        """Reduce `votes` to what the scores and their intervals need from each subject."""

    @abstractmethod
    def compute_scores(self, statistics: SubjectStatistics) -> dict[str, float | None]:
        """Return the scores of `score_names`. An undefined score is None."""

    @abstractmethod
    def compute_subject_errors(self, statistics: SubjectStatistics) -> Array:
        """Return each subject's error rate, or mean absolute error."""

    @abstractmethod
    def estimate_scores(self, splits: Splits) -> dict[str, Estimate]:
        """Return each defined score with its 95% confidence interval."""

    @abstractmethod
    def estimate_difference(self, arm: Splits, control: Splits) -> Estimate | None:
        """Estimate the paired difference in `primary`. Return None if its standard error is 0."""

    @abstractmethod
    def compute_subject_losses(self, statistics: SubjectStatistics) -> Array:
        """Return each subject's term of 1 - `primary`. They are not finite if it is undefined."""

    @abstractmethod
    def pool_primary_score(self, levels: Sequence[Mapping[str, Any]]) -> float:
        """Combine the "by_subject" metrics of several validation folds."""

    @abstractmethod
    def describe_scores(self, estimates: Mapping[str, Estimate], test_set: str) -> str:
        """Complete the sentence "The model has …"."""

    @abstractmethod
    def is_informative(self, splits: Splits) -> bool:
        """Test whether the targets in `splits` differ, without which `primary` measures no skill."""

    def compute_subject_metrics(self, votes: Predictions, *, with_curves: bool) -> dict[str, Any]:
        estimates = self.estimate_scores([[self.summarise_subjects(votes)]])
        limits = {name: [low, high] for name, (_, low, high, *_) in estimates.items() if np.isfinite(low)}
        return self.compute_metrics(votes, votes.compute_subject_weights()) | {"intervals": limits}

    def evaluate(self, predictions: Predictions) -> dict[str, Any]:
        """Return the metrics of subjects, and under "by_…" those of each level and each group's subjects."""
        recordings, metrics = predictions.pool_by_recording(), dict[str, Any]()
        window_unit = "windows" if len(recordings.items) < len(predictions.items) else "recordings"
        for key, unit, items in (
            ("by_window", window_unit, predictions),
            ("by_recording", "recordings", recordings),
        ):
            metrics[key] = {"unit": unit, **self.compute_metrics(items, np.ones(len(items.items)))}
        unit = "subjects" if predictions.has_one_target_per_subject() else "subjects, equally weighted"
        for (name, value), votes in predictions.group_votes().items():
            level = {"unit": unit, **self.compute_subject_metrics(votes, with_curves=not name)}
            if not name:
                metrics["by_subject"] = level
            elif name in GROUPING_FIELDS:
                metrics.setdefault(f"by_{name}", {})[value] = level
            else:
                metrics.setdefault("by_covariate", {}).setdefault(name, {})[value] = level
        return metrics["by_subject"] | metrics


class ClassificationObjective(Objective):
    """Class indices, cross-entropy, and softmax probabilities."""

    target_kind = "class"
    score_names = SCORES
    headline_names = (*SCORES, "ece")
    primary = BALANCED_ACCURACY
    brief_metrics = (AUC,)
    summary_metrics = AUC, Metric("sensitivity", "sensitivity"), Metric("specificity", "specificity")
    further_metrics = (
        Metric("accuracy", "accuracy"),
        Metric("brier", "Brier score"),
        Metric("kappa", "kappa"),
        Metric("mcc", "MCC"),
    )
    subject_error = Metric("wrong", "wrong", value_format=".0f")

    def encode_recordings(self, recordings: Sequence[Recording]) -> Array:
        return np.array([self.classes.index(recording.label) for recording in recordings], np.int64)

    def encode_batch(self, batch: Batch) -> Array:
        return np.full(len(batch), self.classes.index(batch.label), np.int64)

    def compute_loss(
        self, outputs: Tensor, targets: Tensor, *, class_weights: Tensor | None, label_smoothing: float
    ) -> Tensor:
        return lazy.torch.nn.functional.cross_entropy(
            outputs, targets, class_weights, reduction="sum", label_smoothing=label_smoothing
        )

    def differentiate_loss(
        self, outputs: Array, targets: Array, *, class_weights: Array | None, label_smoothing: float
    ) -> tuple[float, Array]:
        expected = (1 - label_smoothing) * np.eye(self.output_count)[targets]
        expected += label_smoothing / self.output_count
        expected *= 1 if class_weights is None else class_weights
        log_probabilities = lazy.scipy.special.log_softmax(outputs, 1)
        gradient = np.exp(log_probabilities) * expected.sum(1, keepdims=True) - expected
        return -float((expected * log_probabilities).sum()), gradient

    def transform_outputs(self, outputs: Array) -> Array:
        return lazy.scipy.special.softmax(outputs, 1)

    def compute_metrics(self, predictions: Predictions, weights: Array) -> dict[str, Any]:
        """Return the scores, per-class scores and confusion matrix. Unit weights give integer counts."""
        classes, probabilities = predictions.classes, predictions.outputs
        actual, predicted = predictions.encode_labels(), probabilities.argmax(1)
        confusion = np.zeros((len(classes), len(classes)), int if (weights == 1).all() else float)
        np.add.at(confusion, (actual, predicted), weights.astype(confusion.dtype))
        counts = ClassCounts(confusion.diagonal(), confusion.sum(1), confusion.sum(0))
        columns = {name: getattr(counts, name) for name in ("precision", "recall", "f1")}
        columns["support"] = counts.actual
        # scikit-learn's label_ranking_average_precision_score loops over rows, and is slower than training.
        ranks = (probabilities >= probabilities[np.arange(len(actual)), actual, None]).sum(1)
        ranking_precision = float(np.average(1 / ranks, weights=weights))
        return {
            **compute_scores(compute_terms(predictions, weights), classes, self.positive),
            "ece": compute_calibration_error(probabilities.max(1), predicted == actual, weights),
            "ranking_average_precision": ranking_precision if len(classes) > 2 else None,
            "positive": self.positive if self.positive in classes else None,
            "count": round(weights.sum()),
            "per_class": {
                label: {name: column[index].item() for name, column in columns.items()}
                for index, label in enumerate(classes)
            },
            "confusion": {"classes": list(classes), "counts": confusion.tolist()},
        }

    def compute_subject_metrics(self, votes: Predictions, *, with_curves: bool) -> dict[str, Any]:
        metrics = super().compute_subject_metrics(votes, with_curves=with_curves)
        return metrics | compute_curves(votes, self.positive) if with_curves else metrics

    def summarise_subjects(self, votes: Predictions) -> SubjectStatistics:
        return SubjectStatistics.from_predictions(votes, self.positive)

    def compute_scores(self, statistics: SubjectStatistics) -> dict[str, float | None]:
        return statistics.compute_scores()

    def compute_subject_errors(self, statistics: SubjectStatistics) -> Array:
        return (1 - statistics.sums[..., 0].sum(1)).round(9)

    def estimate_scores(self, splits: Splits) -> dict[str, Estimate]:
        return intervals.estimate_scores(splits)

    def estimate_difference(self, arm: Splits, control: Splits) -> Estimate | None:
        return intervals.estimate_difference(arm, control)

    def compute_subject_losses(self, statistics: SubjectStatistics) -> Array:
        sums = statistics.sums[:, statistics.sums[..., 1].any(0)]  # of the classes that occur
        correct, actual = sums[..., 0], sums[..., 1]
        return ((actual - correct) / actual.sum(0)).mean(1)

    def pool_primary_score(self, levels: Sequence[Mapping[str, Any]]) -> float:
        """Pool each class's recall over the folds before averaging, since a fold may lack a class."""
        correct, support = Counter[str](), Counter[str]()
        for level in levels:
            for label, scores in level["per_class"].items():
                correct[label] += scores["recall"] * scores["support"]
                support[label] += scores["support"]
        return fmean(correct[label] / total for label, total in support.items() if total)

    def describe_scores(self, estimates: Mapping[str, Estimate], test_set: str) -> str:
        score, low, high = estimates[self.primary.name][:3]
        auc = f", and an AUC of {estimates['auc'].value:.2f}" if "auc" in estimates else ""
        return f"a balanced accuracy of {score:.0%} ({100 * low:.0f} to {100 * high:.0f}) on {test_set}{auc}."

    def is_informative(self, splits: Splits) -> bool:
        return "auc" in self.estimate_scores(splits)


class RegressionObjective(Objective):
    """Numeric targets, squared error, and untransformed outputs."""

    target_kind = "number"
    score_names = regression.REGRESSION_SCORES
    headline_names = "r2", "mae", "baseline_mae", "coverage"
    primary = R2
    brief_metrics = summary_metrics = MAE, BASELINE_MAE
    further_metrics = (
        define_target_metric("mae_reduction", "reduction in MAE"),
        define_target_metric("rmse", "RMSE"),
        define_target_metric("bias", "bias"),
    )
    subject_error = define_target_metric("absolute_error", "absolute error")

    def encode_recordings(self, recordings: Sequence[Recording]) -> Array:
        return np.array([recording.target for recording in recordings], np.float64)

    def encode_batch(self, batch: Batch) -> Array:
        return np.asarray(batch.targets, np.float64)

    def compute_loss(
        self, outputs: Tensor, targets: Tensor, *, class_weights: Tensor | None, label_smoothing: float
    ) -> Tensor:
        return lazy.torch.nn.functional.mse_loss(outputs[:, 0], targets.to(outputs.dtype), reduction="sum")

    def differentiate_loss(
        self, outputs: Array, targets: Array, *, class_weights: Array | None, label_smoothing: float
    ) -> tuple[float, Array]:
        errors = outputs - targets[:, None]
        return float(np.square(errors).sum()), 2 * errors

    def transform_outputs(self, outputs: Array) -> Array:
        return outputs

    def fit_target_scaling(self, recordings: Sequence[Recording]) -> dict[str, Array]:
        targets = self.encode_recordings(recordings)
        return {_SCALING_KEY: np.array([targets.mean(), targets.std() or 1])}

    def scale_targets(self, targets: Array, arrays: ArrayMap) -> Array:
        centre, scale = arrays[_SCALING_KEY]
        return (targets - centre) / scale

    def unscale_outputs(self, outputs: Array, arrays: ArrayMap) -> Array:
        centre, scale = arrays[_SCALING_KEY]
        return centre + scale * outputs

    def complete_outputs(self, outputs: Array, arrays: ArrayMap) -> Array:
        constants = [arrays.get(key, np.full(size, np.nan)) for key, size in ((MEAN_KEY, 1), (RADIUS_KEY, 3))]
        return np.hstack([outputs, np.tile(np.concatenate(constants), (len(outputs), 1))])

    def compute_metrics(self, predictions: Predictions, weights: Array) -> dict[str, Any]:
        """Return the scores, and the coverage and mean width of the prediction intervals if there are any."""
        terms, radii = regression.compute_terms(predictions, np.arange(len(weights))), predictions.radii
        has_intervals = np.isfinite(radii).all()
        return {
            **regression.compute_scores(terms, weights),
            "limits_of_agreement": regression.compute_agreement_limits(terms.error, weights),
            "coverage": np.average(terms.absolute_error <= radii, weights=weights) if has_intervals else None,
            "interval_width": 2 * np.average(radii, weights=weights) if has_intervals else None,
            "count": round(weights.sum()),
        }

    def summarise_subjects(self, votes: Predictions) -> SubjectStatistics:
        return regression.summarise_subjects(votes)

    def compute_scores(self, statistics: SubjectStatistics) -> dict[str, float | None]:
        return regression.compute_scores(regression.get_terms(statistics))

    def compute_subject_errors(self, statistics: SubjectStatistics) -> Array:
        return regression.get_terms(statistics).absolute_error

    def estimate_scores(self, splits: Splits) -> dict[str, Estimate]:
        return regression.estimate_scores(splits)

    def estimate_difference(self, arm: Splits, control: Splits) -> Estimate | None:
        return regression.estimate_difference(arm, control)

    def compute_subject_losses(self, statistics: SubjectStatistics) -> Array:
        return regression.compute_r2_losses(regression.get_terms(statistics))

    def pool_primary_score(self, levels: Sequence[Mapping[str, Any]]) -> float:
        """Compare the squared error with the baseline's, since the targets of a small fold may not vary."""
        model, baseline = (
            sum(level["count"] * level[name] ** 2 for level in levels) for name in ("rmse", "baseline_rmse")
        )
        return 1 - model / baseline if baseline else 0.0

    def describe_scores(self, estimates: Mapping[str, Estimate], test_set: str) -> str:
        r2, mae, baseline = (
            metric.format_estimate(*estimates[metric.name][:3]) if metric.name in estimates else "no score"
            for metric in (R2, MAE, BASELINE_MAE)
        )
        limits = {name: (estimate.low, estimate.high) for name, estimate in estimates.items()}
        return (
            f"an R² of {r2} on {test_set}, and a mean absolute error of {mae}, where predicting the mean has "
            f"{baseline}. {regression.describe_skill(limits)}"
        )

    def is_informative(self, splits: Splits) -> bool:
        return "r2" in self.estimate_scores(splits)


def create_objective(classes: Sequence[str], positive: str | None = None) -> Objective:
    """Return the objective of a cohort or fit with these `classes`. No classes means a numeric target."""
    return ClassificationObjective(tuple(classes), positive) if classes else RegressionObjective()


def compute_roc_curve(is_positive: Array, scores: Array, weights: Array) -> Array:
    """Return the two rates of scikit-learn's `roc_curve`, whose import takes longer than a default fit."""
    ranks = np.unique(-scores, return_inverse=True)[1]
    totals = np.cumsum([np.bincount(ranks, weights * mask) for mask in (~is_positive, is_positive)], 1)
    is_corner = np.ones(totals.shape[1], bool)
    is_corner[1:-1] = np.diff(totals, 2).any(0)
    return np.pad(totals[:, is_corner], ((0, 0), (1, 0))) / totals[:, -1:]


def compute_curves(votes: Predictions, positive: str | None) -> dict[str, Any]:
    """Return the one-vs-rest ROC curves and the reliability diagram. Two classes give one curve."""
    classes, weights = votes.classes, votes.compute_subject_weights()
    indices = list(range(len(classes)))
    if len(classes) == 2:
        indices = [classes.index(positive) if positive in classes else 1]
    is_actual, probabilities = votes.encode_labels()[:, None] == np.array(indices), votes.outputs[:, indices]
    roc, scores = {}, compute_ranking_scores(votes.outputs)[:, indices]
    for index, is_positive, column in zip(indices, is_actual.T, scores.T, strict=True):
        if is_positive.any() and not is_positive.all():
            rates = compute_roc_curve(is_positive, column, weights)
            false_positive_rate, sensitivity = np.round(rates, 6).tolist()
            roc[classes[index]] = {"false_positive_rate": false_positive_rate, "sensitivity": sensitivity}
    bins = _bin_probabilities(probabilities.ravel())
    calibration = average_bins(bins, weights.repeat(len(indices)), probabilities.ravel(), is_actual.ravel())
    return {"roc": roc, "calibration": calibration}


def compute_calibration_error(confidence: Array, is_correct: Array, weights: Array) -> float:
    """Return the expected calibration error: the mean over ten bins of |confidence - accuracy|, by weight.

    Reference: Guo et al. (2017), "On calibration of modern neural networks", ICML.
    """
    gaps = np.bincount(_bin_probabilities(confidence), weights * (confidence - is_correct))
    return float(np.abs(gaps).sum() / weights.sum())


def _bin_probabilities(probabilities: Array) -> Array:
    return np.searchsorted(np.linspace(0, 1, _CALIBRATION_BIN_COUNT + 1)[1:-1], probabilities)


def average_bins(bins: Array, weights: Array, stated: Array, observed: Array) -> list[dict[str, float]]:
    """Return the weighted means of the `stated` and `observed` probabilities in each non-empty bin."""
    totals = np.bincount(bins, weights)
    stated, observed = np.bincount(bins, weights * stated), np.bincount(bins, weights * observed)
    return [
        {"bin": index, "weight": total, "stated": stated[index] / total, "observed": observed[index] / total}
        for index, total in enumerate(totals)
        if total
    ]

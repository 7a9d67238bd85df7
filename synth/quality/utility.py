"""Train on synthetic and test on real (Esteban et al. 2017), beside training on the real recordings."""

from collections.abc import Sequence

import numpy as np

from synth.cohort.types import Recording
from synth.core import lazy
from synth.quality.attacks import predict_with_ridge
from synth.quality.descriptors import Item
from synth.quality.inputs import ReportInputs
from synth.quality.measures import Measure

type Fold = tuple[Sequence[Item], Sequence[Item], Sequence[Recording]]  # synthetic, real training, test


def measure_utility(inputs: ReportInputs) -> list[Measure]:
    """Score a ridge on the descriptors, for each subject and class. A cohort without targets has none."""
    labels, kind = inputs.training.labels, inputs.training.target_kind
    if kind == "unknown" or len(labels) == 1:
        return []
    folds: list[Fold] = [(inputs.samples, inputs.real.recordings, inputs.held_out)]
    if not inputs.held_out:
        halves = inputs.resynthesise_halves(within_subject=inputs.split.within_subject)
        folds = [(*half, other.recordings) for half, other in zip(halves, halves[::-1], strict=True)]

    def score_items(training: Sequence[Item], test: Sequence[Recording]) -> float:
        if kind == "number":
            targets, weights = np.array([[item.target] for item in training], float), None
        else:
            targets = 1.0 * (np.array([[item.label] for item in training]) == labels)
            weights = len(training) / len(labels) / (targets @ targets.sum(0))
        features, queries = map(inputs.extractor.compute_descriptors, (training, test))
        outputs = predict_with_ridge(features, targets, queries, weights).reshape(len(test), -1)
        truth = np.array([row.target if kind == "number" else labels.index(row.label) for row in test])
        votes = (
            lazy.pandas.DataFrame(outputs).groupby([np.array([row.subject for row in test]), truth]).mean()
        )
        truth = votes.index.get_level_values(1).to_numpy()
        if kind == "number":
            return lazy.sklearn.metrics.r2_score(truth, votes[0]) if len(truth) > 1 else np.nan
        is_correct = votes.to_numpy().argmax(1) == truth
        return float(np.mean([is_correct[truth == label].mean() for label in np.unique(truth)]))

    scores = [[score_items(synthetic, test), score_items(real, test)] for synthetic, real, test in folds]
    values = np.mean(scores, 0).tolist() if scores else [np.nan, np.nan]
    text = "The nearer the two, the better the samples stand in for the recordings."
    if kind == "number":
        return [Measure("R² on real subjects", values[0], values[1], ".2f", f"{text} Chance is 0.")]
    text += f" Chance is {1 / len(labels):.0%}."
    return [Measure("Balanced accuracy on real subjects", values[0], values[1], ".0%", text)]

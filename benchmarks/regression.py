"""Regression on gaitpdb in five folds of subjects, beside predicting the mean and aeon's MultiRocket.

    python -m benchmarks.regression PUBLIC_DATA [--peers PYTHON_WITH_AEON]

Scores are pooled over the folds, and brackets hold 95% intervals over subjects.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import synth
import train
from benchmarks.peers import call_peer_process
from synth.cohort.partitions import AllFolds
from synth.core.arrays import Array
from train.evaluation.metric import BASELINE_MAE, MAE, R2
from train.evaluation.objective import create_objective
from train.evaluation.predictions import Item, Predictions
from train.evaluation.regression import describe_skill

TARGETS = {
    "speed": {"target": "Speed_01 (m/sec)"},
    "tuag": {"target": "TUAG"},
    "updrs": {"target": "UPDRS", "where": {"diagnosis": "PD"}},
}


def extract_peer_features(root: Path, seed: int, python: str) -> dict[str, Array]:
    """Return each subject's MultiRocket features. They take minutes, so all folds and targets share them."""
    cohort = synth.load_cohort("gaitpdb", root=root)
    X, _, subjects = cohort.to_arrays()
    length = min(recording.length for recording in cohort.recordings)
    return dict(
        zip(
            subjects,
            call_peer_process(python, "multirocket_features", X=X[..., :length], seed=seed),
            strict=True,
        )
    )


def score_peer(folds: AllFolds, features: dict[str, Array]) -> dict:
    """Fit the scaler and the ridge of aeon's `MultiRocketRegressor` in each fold."""
    items, outputs = [], []
    for fold in folds:
        X, test = (
            np.array([features[subject] for subject in side.get_column("subject")], np.float64)
            for side in (fold.training, fold.held_out)
        )
        model = make_pipeline(StandardScaler(with_mean=False), RidgeCV(np.logspace(-3, 3, 10)))
        predicted = model.fit(X, fold.training.targets).predict(test)
        items += map(Item.from_recording, fold.held_out.recordings)
        outputs.append(np.column_stack([predicted, np.full(len(test), fold.training.targets.mean())]))
    return create_objective(()).evaluate(Predictions((), tuple(items), np.vstack(outputs)))


def format_row(target: str, model: str, metrics: dict) -> str:
    intervals = metrics["intervals"]
    scores = (
        metric.format_estimate(metrics[metric.name], *intervals[metric.name])
        for metric in (R2, MAE, BASELINE_MAE)
    )
    coverage = "-" if metrics["coverage"] is None else f"{metrics['coverage']:.1%}"
    cells = target, str(metrics["count"]), model, *scores, coverage, describe_skill(intervals)
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the directory that holds gaitpdb")
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--models", nargs="*", default=["default", "ensemble"])
    parser.add_argument("--recipe", help="by default, no samples")
    parser.add_argument("--peers", help="the Python of an environment with aeon")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    root = arguments.data / "gaitpdb"
    features = arguments.peers and extract_peer_features(root, arguments.seed, arguments.peers)
    print("| target | subjects | model | R² | MAE | MAE of the mean | 90% intervals cover | verdict |")
    print("|---" * 8 + "|")
    for target in arguments.targets:
        cohort = synth.load_cohort("gaitpdb_scores", root=root, **TARGETS[target])
        folds = synth.split(cohort, "folds", k=5, fold="all", seed=arguments.seed)
        for model in arguments.models:
            run = train.fit(folds, model=model, recipe=arguments.recipe, seed=arguments.seed)
            print(format_row(target, model, run.metrics), flush=True)
        if features:
            print(format_row(target, "MultiRocket", score_peer(folds, features)), flush=True)


if __name__ == "__main__":
    main()

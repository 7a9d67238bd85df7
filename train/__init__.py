"""Fit and evaluate classifiers on real and synthetic recordings."""

from typing import TYPE_CHECKING

from synth.lazy import exports

if TYPE_CHECKING:
    from train.api import compare, fit, load, study
    from train.models.external import Estimator
    from train.models.neural.lstm.network import BiLSTM
    from train.runs import Run
    from train.studies.comparison import Comparison

__all__, __getattr__, __dir__ = exports(
    __name__,
    {
        "train.api": "compare fit load study",
        "train.models.external": "Estimator",
        "train.models.neural.lstm.network": "BiLSTM",
        "train.runs": "Run",
        "train.studies.comparison": "Comparison",
    },
)

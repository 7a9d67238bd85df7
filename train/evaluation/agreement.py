"""The Bland-Altman plot. This module imports matplotlib."""

from collections.abc import Sequence
from math import ceil

import numpy as np
from matplotlib.figure import Figure

from synth.quality.figures import GREY, REAL, SYNTHETIC, create_panels
from train.evaluation.predictions import Predictions, concatenate_predictions
from train.evaluation.regression import compute_agreement_limits

MAX_COLUMNS = 3


def plot_bland_altman(panels: Sequence[tuple[str, Sequence[Predictions]]]) -> Figure:
    """Draw a panel for each title and the votes of its runs: the error against the mean of both values.

    Reference: Bland and Altman (1986), "Statistical methods for assessing agreement between two methods of
    clinical measurement", Lancet 327(8476).
    """
    column_count = min(len(panels), MAX_COLUMNS)
    figure, grid = create_panels(ceil(len(panels) / column_count), column_count, height=3.4)
    for axes, (title, runs) in zip(grid.flat, panels, strict=False):
        # Runs from memory and from disk differ in their further columns.
        votes = concatenate_predictions([Predictions((), run.items, run.outputs[:, :1]) for run in runs])
        predicted, targets, weights = votes.outputs[:, 0], votes.targets, votes.compute_subject_weights()
        errors = predicted - targets
        axes.axhline(0, color=GREY, linewidth=0.5)
        axes.plot(
            (predicted + targets) / 2, errors, ".", color=REAL, alpha=0.6, rasterized=len(errors) > 5000
        )
        low, high = compute_agreement_limits(errors, weights)
        for name, value in (
            ("+1.96 SD", high),
            ("bias", np.average(errors, weights=weights)),
            ("−1.96 SD", low),
        ):
            axes.axhline(value, color=SYNTHETIC, linewidth=1, linestyle="-" if name == "bias" else "--")
            position = {"transform": axes.get_yaxis_transform(), "ha": "right", "va": "bottom"}
            axes.text(1, value, f"{name}: {value:z.3g}", fontsize=8, **position)
        axes.set(xlabel="mean of target and prediction", ylabel="prediction − target")
        axes.set_title(title, fontsize=10)
    for axes in grid.flat[len(panels) :]:
        axes.remove()
    return figure

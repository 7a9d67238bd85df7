"""The figures of a comparison. Each is truncated to a legible size, whereas the tables are complete."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import numpy as np
from matplotlib.figure import Figure

from synth.core.arrays import Array
from synth.quality.figures import GREY, REAL, SYNTHETIC, create_panels, format_plot_label
from train.evaluation.agreement import plot_bland_altman
from train.evaluation.objective import average_bins, compute_curves
from train.evaluation.predictions import OVERALL
from train.studies.arms import (
    DUPLICATE,
    NONE,
    NOT_BORROWING,
    Arm,
    FlatSettings,
    LearningCurves,
    make_natural_key,
    name_variants,
)
from train.studies.differences import Difference

MAX_ROWS, MAX_PANELS, MAX_LINES, MAX_CURVES = 80, 12, 20, 10
_CONTROL_STYLES = {NONE: (REAL, -0.15), DUPLICATE: (SYNTHETIC, 0.15), NOT_BORROWING: (GREY, 0)}

type Panels = Mapping[str, Mapping[str, Mapping[str, Arm]]]  # by panel title, line name and x tick


def draw_figures(
    arms: Sequence[Arm], differences: Sequence[Difference], curves: LearningCurves
) -> Iterator[tuple[str, Figure]]:
    yield "scores", _plot_scores(arms)
    for name, plot in _DIAGNOSTIC_PLOTS[arms[0].objective.target_kind].items():
        yield name, plot(arms)
    if curves:
        yield "subjects", _plot_learning_curves(curves)
    if differences:
        yield "differences", _plot_differences(differences)
    if panels := _group_by_sample_count(arms):
        yield "samples", _plot_curve_panels(panels, "synthetic samples a class")
    if panels := _group_by_train_fraction(arms):
        yield "shares", _plot_curve_panels(panels, "share of the subjects in training")
    for key, lines in islice(_group_by_numeric_key(arms).items(), MAX_PANELS):
        yield (
            "sweep_" + re.sub(r"[^\w.]", "_", key),
            _plot_curve_panels({"": lines}, format_plot_label(key, width=80)),
        )


def _format_score_label(arm: Arm) -> str:
    metric = arm.objective.primary
    return f"{metric.label} over subjects" + (f" ({metric.unit})" if metric.unit else "")


def _create_row_figure(arms: Sequence[Arm], xlabel: str) -> Figure:
    """Create empty axes with a labelled row for each of the first `MAX_ROWS` arms."""
    labels = [format_plot_label(f"{arm.setup_name}  {arm.name}", width=80) for arm in arms[:MAX_ROWS]]
    figure, ((axes,),) = create_panels(1, 1, height=0.26 * len(labels) + 0.5)
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xlabel=xlabel, ylim=(len(labels) - 0.5, -0.5))
    if len(labels) < len(arms):
        axes.set_title(f"the first {len(labels)} of {len(arms)}", fontsize=10)
    return figure


def _compute_error_bars(arms: Sequence[Arm]) -> tuple[Array, Array]:
    values, lows, highs = arms[0].objective.primary.scale * np.array([arm.primary[:3] for arm in arms]).T
    return values, np.abs([values - lows, highs - values])


def _format_arm_label(arm: Arm) -> str:
    return format_plot_label(f"{arm.setup_name} {arm.name}", width=48)


def _plot_roc_and_calibration(arms: Sequence[Arm]) -> Figure:
    figure, ((roc_axes, calibration_axes),) = create_panels(1, 2, height=4)
    grid = np.linspace(0, 1, 201)
    for index, arm in enumerate(arms[:MAX_CURVES]):
        runs = [compute_curves(run.votes, run.statistics[OVERALL].positive) for run in arm.runs.values()]
        if lines := [np.interp(grid, *line.values()) for run in runs for line in run["roc"].values()]:
            roc_axes.plot([0, *grid], [0, *np.mean(lines, 0)], color=f"C{index}")
        bins, *columns = np.transpose([list(row.values()) for run in runs for row in run["calibration"]])
        rows = average_bins(bins.astype(int), *columns)
        points = np.transpose([(row["stated"], row["observed"]) for row in rows])
        calibration_axes.plot(*points, "o-", color=f"C{index}", markersize=3, label=_format_arm_label(arm))
    roc_axes.set(xlabel="1 − specificity", ylabel="sensitivity", aspect="equal")
    calibration_axes.set(xlabel="stated probability", ylabel="share that was true", aspect="equal")
    for axes in figure.axes:
        axes.plot([0, 1], [0, 1], ":", color=GREY)
    title = f"the first {MAX_CURVES} of {len(arms)}" if len(arms) > MAX_CURVES else ""
    figure.legend(loc="outside right upper", frameon=False, fontsize=8, title=title)
    return figure


def _plot_learning_curves(curves: LearningCurves) -> Figure:
    figure, ((axes,),) = create_panels(1, 1, height=3.2)
    for index, (arm, points) in enumerate(islice(curves.items(), MAX_CURVES)):
        sizes, label = np.array([point.training_subjects for point in points]), _format_arm_label(arm)
        axes.errorbar(sizes * 1.015**index, *_compute_error_bars(points), fmt="o-", label=label, capsize=3)
    axes.set(xscale="log", xlabel="subjects in training", ylabel=_format_score_label(arm))
    axes.set_xticks(sizes, [f"{size:.0f}" for size in sizes])
    axes.minorticks_off()
    figure.legend(loc="outside right upper", frameon=False, fontsize=8)
    return figure


def _plot_scores(arms: Sequence[Arm]) -> Figure:
    figure = _create_row_figure(arms, _format_score_label(arms[0]))
    scale = arms[0].objective.primary.scale
    for row, arm in enumerate(arms[:MAX_ROWS]):
        (mean, errors), scores = _compute_error_bars([arm]), scale * np.array(arm.list_scores())
        figure.axes[0].plot(scores, [row] * len(scores), ".", color=GREY, alpha=0.5)
        figure.axes[0].errorbar(mean, [row], xerr=errors, fmt="D", color=REAL, capsize=3, markersize=5)
    return figure


def _plot_differences(differences: Sequence[Difference]) -> Figure:
    arms = list(dict.fromkeys(difference.arm for difference in differences))
    metric = arms[0].objective.primary
    figure = _create_row_figure(arms, f"difference in {metric.label}" + (" (points)" if metric.unit else ""))
    axes, rows = figure.axes[0], {arm: row for row, arm in enumerate(arms[:MAX_ROWS])}
    axes.axvline(0, color=GREY, linewidth=1)
    for control, (colour, offset) in _CONTROL_STYLES.items():
        if pairs := [pair for pair in differences if pair.control == control and pair.arm in rows]:
            x, y = [metric.scale * pair.mean for pair in pairs], [rows[pair.arm] + offset for pair in pairs]
            errors = [
                metric.scale * (pair.estimate.high - pair.mean) if pair.estimate else np.nan for pair in pairs
            ]
            axes.errorbar(x, y, xerr=errors, fmt=".", color=colour, label=f"against {control}")
    figure.legend(loc="outside upper right", ncols=3, frameon=False, fontsize=8)
    return figure


def _group_by_sample_count(arms: Sequence[Arm]) -> Panels:
    """Group the arms into one line per recipe, which starts at `none`."""
    origins = {arm.setup: {"0": arm} for arm in arms if arm.recipe == NONE}
    panels: dict[str, dict[str, dict[str, Arm]]] = defaultdict(dict)
    for arm in arms:
        if arm.recipe != NONE and arm.count:
            line = panels[arm.setup_name].setdefault(arm.method_name, {**origins.get(arm.setup, {})})
            line[arm.count] = arm
    return {title: lines for title, lines in panels.items() if max(map(len, lines.values())) >= 3}


def _group_by_train_fraction(arms: Sequence[Arm]) -> Panels:
    panels: dict[FlatSettings, dict[str, dict[str, Arm]]] = defaultdict(dict)
    for arm in arms:
        setup = dict(arm.setup)
        if fraction := setup.pop("split.train_fraction", None):
            panels[tuple(setup.items())].setdefault(arm.name, {})[fraction] = arm
    titles = name_variants(list(panels))
    return {titles[setup]: lines for setup, lines in panels.items() if max(map(len, lines.values())) >= 2}


def _group_by_numeric_key(arms: Sequence[Arm]) -> Panels:
    """For each swept key with several numeric values, group the arms into lines by their other settings."""
    panels: dict[str, dict[str, dict[str, Arm]]] = defaultdict(lambda: defaultdict(dict))
    for arm in arms:
        for key, value in arm.swept_values.items():
            if isinstance(value, int | float):
                tick = np.format_float_positional(value, trim="-")
                panels[key][arm.format_swept_values(exclude=key)][tick] = arm
    return {key: lines for key, lines in panels.items() if len(set().union(*lines.values())) > 1}


def _make_tick_key(tick: str) -> tuple[float, list[str | float]]:
    return float(tick) if tick.startswith("-") else 0, make_natural_key(tick)


def _plot_curve_panels(panels: Panels, xlabel: str) -> Figure:
    figure, grid = create_panels(min(len(panels), MAX_PANELS), 1, height=3.2)
    for axes, (title, lines) in zip(grid.flat, panels.items(), strict=False):
        ticks = sorted({tick for line in lines.values() for tick in line}, key=_make_tick_key)
        for index, (name, line) in enumerate(islice(lines.items(), MAX_LINES)):
            x = np.flatnonzero([tick in line for tick in ticks])
            means, errors = _compute_error_bars([line[tick] for tick in ticks if tick in line])
            offset = 0.15 * ((index + 0.5) / min(len(lines), MAX_LINES) - 0.5)  # separates the error bars
            style = "o-" if index < 10 else "s--"  # the colour cycle has ten entries
            label = format_plot_label(name, width=64)
            axes.errorbar(x + offset, means, errors, fmt=style, label=label, markersize=4)
        axes.set_xticks(range(len(ticks)), list(map(format_plot_label, ticks)))
        axes.set(xlabel=xlabel, ylabel=_format_score_label(next(iter(line.values()))))
        axes.set_title(format_plot_label(title, width=100), fontsize=10)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=7)
    if len(panels) > MAX_PANELS or any(len(lines) > MAX_LINES for lines in panels.values()):
        figure.suptitle(f"at most {MAX_PANELS} set-ups and {MAX_LINES} recipes are drawn", fontsize=10)
    return figure


def _plot_mcc_kappa_gap(arms: Sequence[Arm]) -> Figure:
    kappa, mcc = (np.concatenate([arm.list_scores(name) for arm in arms]) for name in ("kappa", "mcc"))
    figure, ((axes,),) = create_panels(1, 1, height=2.6)
    axes.axhline(0, color=GREY, linewidth=1)
    axes.plot(kappa, mcc - kappa, "o", color=REAL, alpha=0.5, markersize=4)
    axes.set(xlabel="kappa", ylabel="MCC − kappa")
    return figure


def _plot_agreement(arms: Sequence[Arm]) -> Figure:
    votes = [(_format_arm_label(arm), [run.votes for run in arm.runs.values()]) for arm in arms[:MAX_PANELS]]
    return plot_bland_altman(votes)


_DIAGNOSTIC_PLOTS = {
    "class": {"roc_calibration": _plot_roc_and_calibration, "mcc_kappa": _plot_mcc_kappa_gap},
    "number": {"bland_altman": _plot_agreement},
}

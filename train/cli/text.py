"""Format metrics, predictions and tables for the terminal."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from synth.cohort.types import GROUPING_FIELDS
from train.evaluation.conformal import COVERAGE
from train.evaluation.objective import Objective, create_objective
from train.evaluation.predictions import Predictions
from train.evaluation.regression import describe_skill
from train.evaluation.tables import INTERVAL_COLUMNS, tabulate_intervals

type Metrics = Mapping[str, Any]


def describe_metrics(metrics: Metrics) -> str:
    if "by_subject" not in metrics:
        return join_lines("Nobody new was tested, so there are no metrics.", *metrics["marks"].values())
    subjects = metrics["by_subject"]
    levels = {level["unit"]: level for level in (metrics["by_recording"], metrics["by_window"])}
    finer_levels = [level for level in levels.values() if level["count"] > subjects["count"]]
    rows = [["held out", _format_count(subjects), "95% interval", *map(_format_count, finer_levels)]]
    objective = create_objective(subjects.get("per_class", ()))
    for key in dict.fromkeys([*objective.headline_names, *objective.score_names]):
        if subjects.get(key) is not None:
            rows.append(
                [
                    key,
                    *_format_score(subjects, key),
                    *(_format_score(level, key)[0] for level in finer_levels),
                ]
            )
    groupings = {name: metrics[f"by_{name}"] for name in GROUPING_FIELDS if f"by_{name}" in metrics}
    groupings |= metrics.get("by_covariate", {})
    remarks = _describe_positive_class(subjects) if objective.classes else _describe_agreement(subjects)
    return join_paragraphs(
        format_table(rows),
        _format_confusion(subjects) if objective.classes else "",
        *(_format_groups(name, groups, objective) for name, groups in groupings.items()),
        join_lines(*remarks, *metrics["marks"].values()),
    )


def _describe_positive_class(level: Metrics) -> list[str]:
    scope = f"about the class {level['positive']}" if level["positive"] else "averages over the classes"
    if not level["positive"] and len(level["per_class"]) == 2:
        scope = "left out, since no class is named as the positive one. Set cohort.positive"
    return [f"Sensitivity and specificity are {scope}."]


def _describe_agreement(level: Metrics) -> list[str]:
    low, high = map(_format_measurement, level["limits_of_agreement"])
    return [
        f"The baseline is the training mean. Coverage is that of the {COVERAGE:.0%} prediction intervals.",
        f"The model's 95% limits of agreement are {low} to {high}. {describe_skill(level['intervals'])}",
    ]


def _format_confusion(level: Metrics) -> str:
    classes, scores = level["confusion"]["classes"], ("precision", "recall", "f1")
    rows = [["subjects: true \\ predicted", *classes, *scores]]
    for label, counts in zip(classes, level["confusion"]["counts"], strict=True):
        cells = (f"{count:.1f}" if isinstance(count, float) else count for count in counts)
        rows.append([label, *cells, *(level["per_class"][label][key] for key in scores)])
    return format_table(rows)


def _format_groups(name: str, groups: Mapping[str, Metrics], objective: Objective) -> str:
    primary, others = objective.primary.name, [metric.name for metric in objective.brief_metrics]
    rows = [[name, "held out", primary, "95% interval", *others]]
    for group, level in groups.items():
        cells = (_format_score(level, key)[0] for key in others)
        rows.append([group, _format_count(level), *_format_score(level, primary), *cells])
    return format_table(rows)


def _format_count(level: Metrics) -> str:
    return f"{level['count']} {level['unit']}"


def _format_score(level: Metrics, key: str) -> tuple[str, str]:
    """Return the cells of a score and of its interval."""
    interval = level.get("intervals", {}).get(key)
    if "mae" in level and level[key] is not None:
        return _format_measurement(level[key]), " to ".join(map(_format_measurement, interval or ())) or "-"
    return _format_cell(level[key]), "{:.2f} to {:.2f}".format(*interval) if interval else "-"


def _format_measurement(value: float) -> str:
    """Keep three significant digits, since the unit of a numeric target may be large."""
    return f"{value:#.3g}" if 0 < abs(value) < 0.1 else _format_cell(value)


def describe_seen(seen: Mapping[str, str], with_seen: Metrics | None = None) -> str:
    """List the subjects that the model was trained on, grouped by the evidence."""
    sentences = []
    for evidence in sorted(set(seen.values())):
        subjects = ", ".join(subject for subject in seen if seen[subject] == evidence)
        sentences.append(f"The model was trained on {evidence}: {subjects}.")
    if with_seen:
        key = "mae" if "mae" in with_seen else "balanced_accuracy"
        score = f"{key.replace('_', ' ')} is {_format_score(with_seen, key)[0]}"
        sentences.append(f"The scores leave those out. With them, {score} over {_format_count(with_seen)}.")
    return join_lines(*sentences)


def describe_predictions(predictions: Predictions, heading: str) -> str:
    """Tabulate the items that have a prediction."""
    answered = predictions.take(np.flatnonzero(np.isfinite(predictions.outputs[:, 0])).tolist())
    rows: Iterable[Sequence[Any]]
    if answered.classes:
        rows = zip(answered.predicted, *answered.outputs.T.tolist(), strict=True)
        header = [heading, "predicted", *answered.classes]
    else:
        rows = zip(
            *(map(_format_measurement, column) for column in tabulate_intervals(answered).values()),
            strict=True,
        )
        header = [heading, "predicted", *(f"{COVERAGE:.0%} {name}" for name in INTERVAL_COLUMNS)]
    return format_table(
        [header, *([item.id, *cells] for item, cells in zip(answered.items, rows, strict=True))]
    )


def join_lines(*texts: str) -> str:
    return "\n".join(map(_format_cell, texts))


def join_paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def format_table(rows: Iterable[Sequence[Any]]) -> str:
    cells = [[_format_cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([name.ljust(widths[0]), *map(str.rjust, rest, widths[1:], strict=True)])
        for name, *rest in cells
    )


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        return "-" if np.isnan(value) else f"{value:.3f}"
    text = "-" if value is None else str(value)
    return text if text.isprintable() else repr(text)  # escapes terminal control sequences

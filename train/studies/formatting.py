"""Format a comparison's tables for the page, the terminal, Markdown and LaTeX."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from synth.artifacts.storage.tables import escape_markdown
from train.evaluation.metric import Metric
from train.evaluation.objective import Objective
from train.evaluation.tables import Row

PUBLISHED_METRICS = ("accuracy", "sensitivity", "specificity")
MAX_LISTED_SUBJECTS = 10


def format_tables(
    tables: Mapping[str, Sequence[Row]], objective: Objective, swept_keys: Sequence[str] = ()
) -> dict[str, list[Row]]:
    """Format `tables` for display, and drop the columns that are empty in every row.

    If `swept_keys` hold more than the recipe's name, their columns replace the labels of an arm.
    """
    primary, error = objective.primary, objective.subject_error
    scores = primary, *objective.brief_metrics
    labels = {
        key: key.removesuffix(".name") for key in (swept_keys if swept_keys[1:] else ("setup", "recipe"))
    }

    def identify_arm(row: Row) -> dict[str, Any]:
        cells = {"revision": row.get("revision")} | {heading: row[key] for key, heading in labels.items()}
        return {heading: "" if value is None else str(value) for heading, value in cells.items()}

    def format_scores(rows: Sequence[Row], keys: Sequence[str], *metrics: Metric) -> list[Row]:
        return [
            identify_arm(row) | {key: row[key] for key in keys} | _format_scores(row, metrics) for row in rows
        ]

    summary = tables["summary"]
    curve = [{**row, "trained on": f"{row['training_subjects']:.0f} subjects"} for row in tables["curve"]]
    subjects = tables["subjects"][:MAX_LISTED_SUBJECTS]
    groups = sorted(tables["groups"], key=lambda row: (row["by"], row["group"]))
    formatted: dict[str, Sequence[Row]] = {
        "ranking": [
            {"rank": row["rank"]} | identify_arm(row) | _format_rank(row, primary)
            for row in tables["ranking"]
        ],
        "summary": format_scores(summary, ("splits", "subjects"), primary, *objective.summary_metrics),
        "further": format_scores(summary, (), *objective.further_metrics),
        "curve": format_scores(curve, ("trained on",), *scores),
        "groups": format_scores(groups, ("by", "group", "subjects"), *scores),
        "differences": [
            identify_arm(row)
            | {key: row[key] for key in ("against", "pairs", "splits")}
            | _format_difference(row, primary)
            for row in tables["differences"]
        ],
        "subjects": [_format_subject(row, error) for row in subjects if row[error.name]],
        "published": list(map(_format_published, tables.get("published", ()))),
    }
    return {name: _drop_empty_columns(rows) for name, rows in formatted.items()}


def _format_scores(row: Row, metrics: Sequence[Metric]) -> dict[str, str]:
    def format_score(metric: Metric) -> str:
        value, low, high = (row[metric.name + suffix] for suffix in ("", "_low", "_high"))
        return "" if value is None else metric.format_estimate(value, low, high)

    return {metric.label: format_score(metric) for metric in metrics}


def _format_rank(row: Row, metric: Metric) -> dict[str, str]:
    test = _format_difference(row, metric)
    del test["p"]
    if row["rank"] == 1:
        test = dict.fromkeys(test, "")
    return _format_scores(row, [metric]) | test | {"verdict": row["verdict"]}


def _format_difference(row: Row, metric: Metric) -> dict[str, str]:
    has_interval = row["p"] is not None
    return {
        "difference": metric.format_difference(row["difference"]),
        "95% interval": metric.format_difference_interval(row["low"], row["high"]) if has_interval else "-",
        "p": f"{row['p']:.2g}" if has_interval else "-",
        "adjusted p": f"{row['adjusted_p']:.2g}" if has_interval else "-",
    }


def _format_subject(row: Row, error: Metric) -> Row:
    cells = {"cohort": row["cohort"], "subject": row["subject"], "runs held out": row["runs"]}
    return cells | {error.label: error.format_value(row[error.name]) + error.unit}


def _format_published(row: Row) -> Row:
    cells = {"setting": row["setting"]}
    for name in PUBLISHED_METRICS:
        if row[name] is not None:
            cells[f"{name} (published)"] = f"{100 * row[name]:.1f} ({100 * row[f'published_{name}']:.1f})"
    cells["balanced accuracy"] = f"{100 * row['balanced_accuracy']:.1f}"
    return cells | {"|MCC - kappa|": f"{100 * row['mcc_kappa_gap']:.1f}"}


def _drop_empty_columns(rows: Sequence[Row]) -> list[Row]:
    columns = {key for row in rows for key, value in row.items() if value != ""}
    return [{key: value for key, value in row.items() if key in columns} for row in rows]


def render_markup(rows: Sequence[Row]) -> dict[str, str]:
    """Return formatted `rows` as a Markdown table and as a LaTeX tabular for booktabs, by file extension."""
    from tabulate import tabulate

    cells = [
        [" ".join(str(cell).split()) for cell in row] for row in (rows[0], *(row.values() for row in rows))
    ]
    escaped = [list(map(escape_markdown, row)) for row in cells]
    markdown = tabulate(escaped, "firstrow", "pipe", disable_numparse=True)
    latex = tabulate(cells, "firstrow", "latex_booktabs", disable_numparse=True)
    # After the \\ that ends a row, LaTeX would read [ or * as its argument.
    return {"md": f"{markdown}\n", "tex": re.sub(r"(?m)^ (?=[\[*])", " {}", latex) + "\n"}

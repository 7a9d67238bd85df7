"""The rows of a comparison's tables. Scores are fractions, as in metrics.json."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import isnan, nan
from operator import sub
from statistics import fmean, stdev
from typing import Any

from train.evaluation.intervals import Estimate, list_subjects
from train.evaluation.predictions import OVERALL
from train.evaluation.tables import Row
from train.studies.arms import Arm, LearningCurves, name_variants
from train.studies.differences import Difference


def build_tables(
    arms: Sequence[Arm], differences: Sequence[Difference], curves: LearningCurves
) -> dict[str, list[Row]]:
    return {
        "summary": list(map(_summarize_arm, arms)),
        "differences": list(map(_summarize_difference, differences)),
        "curve": [
            _make_row(arm, training_subjects=point.training_subjects)
            | _flatten_estimates(arm, point.intervals)
            for arm, curve in curves.items()
            for point in curve
        ],
        "groups": [row for arm in arms for row in _iter_group_rows(arm)],
        "subjects": _rank_subjects(arms),
        "runs": [
            _make_row(arm, id=run.id, **run.scores, **dict(repeat), marks=" ".join(run.marks))
            for arm in arms
            for repeat, run in arm.runs.items()
        ],
    }


def _make_row(arm: Arm, **columns: Any) -> dict[str, Any]:
    return arm.identifying_columns | columns


def _join_marks(arm: Arm) -> str:
    return " ".join(sorted({name for run in arm.runs.values() for name in run.marks}))


def _flatten_estimates(arm: Arm, estimates: Mapping[str, Estimate]) -> dict[str, float | None]:
    fields = {"": "value", "_low": "low", "_high": "high"}
    pairs = product(arm.objective.score_names, fields)
    cells = {name + suffix: getattr(estimates.get(name), fields[suffix], nan) for name, suffix in pairs}
    return {column: None if isnan(value) else value for column, value in cells.items()}


def _summarize_arm(arm: Arm) -> Row:
    splits = arm.group_by_split()
    row = _make_row(arm, per_class=arm.count, train_fraction=dict(arm.setup).get("split.train_fraction"))
    row |= {"runs": len(arm.runs), "splits": len(splits), "subjects": len(list_subjects(splits))}
    row |= _flatten_estimates(arm, arm.intervals)
    columns = {metric: arm.list_scores(metric) for metric in arm.objective.score_names}
    if "mcc" in columns:
        columns["mcc_minus_kappa"] = list(map(sub, columns["mcc"], columns["kappa"], strict=True))
    if coverages := [run.coverage for run in arm.runs.values() if run.coverage is not None]:
        columns["coverage"] = coverages
    for name, values in columns.items():
        row.setdefault(name, fmean(values) if values else None)
        row[f"{name}_sd"] = stdev(values) if len(values) > 1 else None
    return row | {"marks": _join_marks(arm)}


def _summarize_difference(difference: Difference) -> Row:
    row = _make_row(difference.arm, against=difference.control)
    row |= {"pairs": difference.pairs, "splits": difference.splits, "difference": difference.mean}
    row |= {key: getattr(difference.estimate, key, None) for key in ("low", "high", "p")}
    return row | {"adjusted_p": difference.adjusted_p, "marks": _join_marks(difference.arm)}


def _iter_group_rows(arm: Arm) -> Iterator[Row]:
    for name, value in sorted({group for run in arm.runs.values() for group in run.statistics} - {OVERALL}):
        splits = arm.group_by_split((name, value))
        row = _make_row(arm, by=name, group=value, subjects=len(list_subjects(splits)))
        yield row | _flatten_estimates(arm, arm.objective.estimate_scores(splits))


def _rank_subjects(arms: Sequence[Arm]) -> list[Row]:
    """Sort the subjects by descending error. The same id in two cohorts denotes two subjects."""
    cohorts = [tuple(pair for pair in arm.setup if pair[0].startswith("cohort.")) for arm in arms]
    cohort_names, errors = name_variants(cohorts), defaultdict(list)
    objective = arms[0].objective
    column = objective.subject_error.name
    for arm, cohort in zip(arms, cohorts, strict=True):
        for run in arm.runs.values():
            overall = run.statistics[OVERALL]
            for subject, error in zip(
                overall.subjects, objective.compute_subject_errors(overall), strict=True
            ):
                errors[cohort_names[cohort], subject].append(error)
    rows: list[Row] = [
        {"cohort": cohort_name, "subject": subject, "runs": len(values), column: fmean(values)}
        for (cohort_name, subject), values in sorted(errors.items())
    ]
    return sorted(rows, key=lambda row: (-row[column], -row["runs"]))

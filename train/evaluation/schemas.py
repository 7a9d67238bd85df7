"""The pandera schemas of the CSV tables in a run and in a comparison. Importing this module is slow."""

from math import inf

import pandas as pd
from pandera.errors import SchemaErrors
from pandera.pandas import Check, Column, DataFrameSchema

_TOLERANCE = 1e-6


def _define_number(
    lower: float, upper: float, *, is_optional: bool = False, is_required: bool = True
) -> Column:
    """Define the float columns whose names match the key, which is a regular expression."""
    in_range = Check.in_range(lower - _TOLERANCE, upper + _TOLERANCE)
    return Column(
        float,
        in_range,
        nullable=is_optional,
        required=is_required and not is_optional,
        regex=True,
        coerce=True,
    )


def _has_class_columns(table: pd.DataFrame) -> bool:
    """Test whether each class that a row names has a probability column."""
    if "target" in table:
        return pd.to_numeric(table["predicted"], errors="coerce").notna().all().item()
    return {f"p_{label}" for label in {*table["label"], *table["predicted"]}} <= set(table.columns)


_NAME, _COUNT = Column(checks=Check.ne("")), Column(checks=Check.ge(1))
_FRACTION, _OPTIONAL_FRACTION = _define_number(0, 1), _define_number(0, 1, is_optional=True)
_ARM = {"setup": Column(), "recipe": _NAME}
_SCORES = {
    "^(balanced_accuracy|accuracy)$": _define_number(0, 1, is_required=False),
    "^(balanced_accuracy|mae)$": _define_number(0, inf),
    "^(baseline_)?r2(_low|_high)?$": _define_number(-inf, 1, is_optional=True),
    "^(baseline_)?(mae|rmse)(_low|_high)?$": _define_number(0, inf, is_optional=True),
    "^(published_)?(.*accuracy|sensitivity|specificity|auc)(_low|_high)?$": _OPTIONAL_FRACTION,
    "^(kappa|mcc)(_low|_high)?$": _define_number(-1, 1, is_optional=True),
    "^brier(_low|_high)?$": _define_number(0, 2, is_optional=True),
}
_DIFFERENCE = {"^difference$": _define_number(-inf, inf), "^(adjusted_)?p$": _OPTIONAL_FRACTION}
_SUBJECT_ERRORS = {
    "^wrong$": _define_number(0, 1, is_required=False),
    "^(wrong|absolute_error)$": _define_number(0, inf),
}
_PREDICTIONS = DataFrameSchema(
    {
        "id": _NAME,
        "subject": _NAME,
        "recording": Column(),
        "target": Column(float, required=False, coerce=True),
        "predicted": Column(),
        "^(low|high|baseline)$": _define_number(-inf, inf, is_optional=True),
        "^p_": Column(float, _FRACTION.checks, regex=True, required=False, coerce=True),
    },
    checks=Check(_has_class_columns, error="label and predicted need a p_ column, or a numeric target"),
)

SCHEMAS = {
    "run": {
        "predictions": _PREDICTIONS,
        "recordings": _PREDICTIONS,
        "subjects": _PREDICTIONS,
        "confusion": DataFrameSchema({"label": _NAME, "predicted": _NAME}, strict=True),
        "history": DataFrameSchema({"loss": Column(float, nullable=True, required=False, coerce=True)}),
    },
    "comparison": {
        "summary": DataFrameSchema({**_ARM, "runs": _COUNT, "splits": _COUNT, "subjects": _COUNT, **_SCORES}),
        "differences": DataFrameSchema({**_ARM, "against": _NAME, "pairs": _COUNT, **_DIFFERENCE}),
        "ranking": DataFrameSchema({**_ARM, "rank": _COUNT, "verdict": _NAME, **_SCORES, **_DIFFERENCE}),
        "curve": DataFrameSchema({**_ARM, "training_subjects": _COUNT, **_SCORES}),
        "groups": DataFrameSchema({**_ARM, "by": _NAME, "group": Column(), "subjects": _COUNT, **_SCORES}),
        "subjects": DataFrameSchema({"subject": _NAME, "runs": _COUNT, **_SUBJECT_ERRORS}),
        "runs": DataFrameSchema({**_ARM, "id": _NAME, **_SCORES}),
        "published": DataFrameSchema({"setting": Column(), "runs": _COUNT, **_SCORES}),
    },
}


def find_violation(table: pd.DataFrame, result_kind: str, name: str) -> str:
    """Describe the first violation of the schema of table `name`, or return "" if there is none."""
    try:
        if len(table):
            SCHEMAS[result_kind][name].validate(table, lazy=True)
    except SchemaErrors as errors:
        column, check, value = errors.failure_cases.iloc[0][["column", "check", "failure_case"]]
        return f"fails the check {check} at {column or 'its columns'}={value}"
    return ""

"""Encode, parse and validate result tables. Only validation and `read_frame` import pandas."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from synth.artifacts.storage.checksums import ChecksummedDirectory
from synth.artifacts.storage.tables import encode_csv, unescape_cell
from synth.cohort.types import GROUPING_FIELDS
from synth.core import lazy
from synth.core.arrays import Array
from synth.errors import InputError
from train.evaluation.predictions import Item, Predictions

type Row = Mapping[str, Any]

INTERVAL_COLUMNS = "low", "high"  # of the 90% prediction interval
_STRATUM_PREFIX, _PROBABILITY_PREFIX = "by_", "p_"
_TEXT_COLUMNS = ("id", "recording", "subject", *GROUPING_FIELDS, "label")
_COMPARISON_TEXT_COLUMNS = ("setup", "recipe", "by", "group", "setting")


def tabulate_intervals(predictions: Predictions) -> dict[str, Array]:
    """Return the predicted numbers and the limits of their prediction intervals, by column."""
    values, radii = predictions.outputs[:, 0], predictions.radii
    return dict(zip(("predicted", *INTERVAL_COLUMNS), (values, values - radii, values + radii), strict=True))


def tabulate_outputs(predictions: Predictions) -> tuple[list[str], Array]:
    """Return the names and the values of the columns that follow `predicted`.

    They are unrounded, since rounding would create ties that change the AUC.
    """
    if predictions.classes:
        return [_PROBABILITY_PREFIX + label for label in predictions.classes], predictions.outputs
    _, *limits = tabulate_intervals(predictions).values()
    return [*INTERVAL_COLUMNS, "baseline"], np.column_stack([*limits, predictions.baseline])


def iter_prediction_rows(predictions: Predictions) -> Iterator[Row]:
    columns, outputs = tabulate_outputs(predictions)
    for item, predicted, values in zip(
        predictions.items, predictions.predicted, outputs.tolist(), strict=True
    ):
        row: dict[str, Any] = {"id": item.id, "recording": item.recording, "subject": item.subject}
        row |= item.get_groups() | {_STRATUM_PREFIX + name: value for name, value in item.strata}
        if item.label:
            row["label"] = item.label
        if item.target is not None:
            row["target"] = item.target
        yield {**row, "predicted": predicted, **dict(zip(columns, values, strict=True))}


def parse_predictions(content: bytes) -> Predictions:
    """Parse the predictions.csv of a run. Numeric outputs have only the prediction and the baseline."""
    header, *lines = csv.reader(io.StringIO(content.decode(), newline=""))
    rows = [dict(zip(header, map(unescape_cell, line), strict=True)) for line in lines]
    strata = {key.removeprefix(_STRATUM_PREFIX): key for key in header if key.startswith(_STRATUM_PREFIX)}
    items = tuple(
        Item(
            **{key: row.get(key, "") for key in _TEXT_COLUMNS},
            strata=tuple((name, row[key]) for name, key in strata.items() if row[key]),
            target=float(row["target"]) if "target" in row else None,
        )
        for row in rows
    )
    columns = [key for key in header if key.startswith(_PROBABILITY_PREFIX)]
    classes = tuple(key.removeprefix(_PROBABILITY_PREFIX) for key in columns)
    outputs = [[float(row[key]) for key in columns or ("predicted", "baseline")] for row in rows]
    return Predictions(classes, items, np.array(outputs))


def encode_table(rows: Iterable[Row], *, first: Sequence[str] = ()) -> bytes:
    """Encode `rows` as CSV. The header starts with the columns in `first`, even if there is no row."""
    rows = list(rows)
    columns = list(dict.fromkeys([*first, *(column for row in rows for column in row)]))
    return encode_csv([columns, *([row.get(column, "") for column in columns] for row in rows)])


def read_frame(directory: ChecksummedDirectory, name: str) -> lazy.pandas.DataFrame:
    """Read the table `name`, keeping identifiers such as "007" and "NA" as text."""
    buffer = io.StringIO(directory.read_file(f"{name}.csv").decode(), newline="")
    header = next(csv.reader(buffer), [])
    buffer.seek(0)
    text_columns = {*_TEXT_COLUMNS, *_COMPARISON_TEXT_COLUMNS, *([] if "target" in header else ["predicted"])}
    converters: Any = dict.fromkeys(text_columns, unescape_cell)
    missing = {column: ["", "nan"] for column in header if column not in text_columns}
    frame = lazy.pandas.read_csv(buffer, converters=converters, keep_default_na=False, na_values=missing)
    return frame.rename(columns=unescape_cell)


def validate_rows(tables: Mapping[str, Sequence[Row]], result_kind: Literal["run", "comparison"]) -> None:
    """Validate `tables` before they are written."""
    from train.evaluation.schemas import find_violation

    for name, rows in tables.items():
        if violation := find_violation(lazy.pandas.DataFrame(rows), result_kind, name):
            raise InputError(f"The {result_kind}'s {name} table {violation}. Check the model's outputs.")


def validate_directory(directory: ChecksummedDirectory) -> None:
    """Validate the tables of a stored run or comparison, and ignore any other `directory`."""
    if {"model.json", "comparison.html"}.isdisjoint(directory.files):
        return
    from train.evaluation.schemas import SCHEMAS, find_violation

    result_kind = "run" if "model.json" in directory.files else "comparison"
    for name in SCHEMAS[result_kind]:
        if f"{name}.csv" not in directory.files:
            continue
        try:
            violation = find_violation(read_frame(directory, name), result_kind, name)
        except InputError:
            raise
        except ValueError, csv.Error:
            violation = "is not valid CSV"
        if violation:
            raise directory.make_damage_error(f"{name}.csv", violation)

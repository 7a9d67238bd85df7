"""Detection of the table that gives the labels: a manifest, or the participants.tsv of BIDS."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from python_calamine import CalamineError

from synth.cohort.drafting.draft import Draft, format_value, infer_field, is_categorical, is_subject_name
from synth.cohort.readers.formats import SPREADSHEET_SUFFIXES
from synth.cohort.readers.parsing.delimited import DelimitedTable, Dialect
from synth.cohort.readers.parsing.workbook import open_workbook
from synth.cohort.types import strip_leading_zeros
from synth.errors import format_names

_MAX_TABLE_BYTES = 1 << 24


class ManifestMatch(NamedTuple):
    location: dict[str, str]  # the manifest's keys `file` and, for a later sheet, `sheet`
    columns: dict[str, list[str]]
    id_column: str
    values: list[str]  # the candidate that `id_column` matches


def find_manifest(tables: Mapping[str, Path], candidates: Sequence[list[str]]) -> ManifestMatch | None:
    """Find a table with a column of ids that contains 90% of the values of one of `candidates`."""
    for file, path in tables.items():
        for sheet, columns in _iter_sheets(path):
            for name, cells in columns.items():
                if len(set(cells)) <= 0.9 * len(cells) and not is_subject_name(name):
                    continue
                ids = {strip_leading_zeros(re.sub(r".*/|\.\w{2,4}$", "", cell)) for cell in (name, *cells)}
                for values in candidates:
                    matches = [strip_leading_zeros(value) in ids for value in set(values)]
                    if len(matches) > (1 if is_subject_name(name) else 2) and sum(matches) >= 0.9 * len(
                        matches
                    ):
                        location = {"file": file} | ({"sheet": sheet} if sheet else {})
                        return ManifestMatch(location, columns, name, values)
    return None


def draft_manifest(draft: Draft, match: ManifestMatch) -> None:
    location, columns, id_column, _ = match
    others = [name for name in columns if name != id_column]
    if len(others) == 1 and others[0] in columns[others[0]]:  # the first row is data, not a header
        names = ["subject" if name == id_column else "label" for name in columns]
        draft.set_key("manifest", {**location, "columns": names})
        return
    # A longitudinal export has several rows for each id, and a label has the same value in all that give it.
    cells = {
        name: {row for row in zip(columns[id_column], columns[name], strict=True) if row[1]}
        for name in others
    }
    constant = [name for name in others if len(dict(cells[name])) == len(cells[name])]
    categorical = [name for name in constant if is_categorical([cell for _, cell in cells[name]])]
    label_columns = [name for name in categorical if infer_field(name) == "label"] or categorical
    if subject_column := next((name for name in others if infer_field(name) == "subject"), None):
        fields = {"file": id_column, "subject": subject_column}
    else:
        fields = {"file" if any("." in cell for cell in columns[id_column]) else "subject": id_column}
    fields["label"] = next(iter(label_columns), "COLUMN")
    if len(label_columns) == 1:
        draft.set_key("manifest", {**location, "fields": fields})
    else:
        example = format_value({**location, "fields": fields})
        question = f"which of {format_names(others, max_count=12)} holds the classes? As in {example}"
        draft.add_question("manifest", f"{question}; for a number to predict, write target in place of label")


def draft_bids(draft: Draft, paths: Mapping[str, Path]) -> None:
    draft.set_key("reader", "bids")
    columns = _read_columns(paths["participants.tsv"]) if "participants.tsv" in paths else {}
    columns.pop("participant_id", None)
    classes = {name: sorted(set(cells)) for name, cells in columns.items() if is_categorical(cells)}
    label_columns = [name for name in classes if infer_field(name) == "label"]
    has_events = any(name.endswith("_events.tsv") for name in paths)
    if len(label_columns) == 1 and not has_events:
        draft.set_key("label", label_columns[0], "a column of participants.tsv")
        return
    options = [f"{name} gives {format_names(values, max_count=4)}" for name, values in classes.items()]
    if has_events:
        options.append("trial_type gives each event's")
    question = f"which column holds the classes? {'; '.join(options)}"
    draft.add_question("label", question, next(iter(label_columns), None))


def _iter_sheets(path: Path) -> Iterator[tuple[str, dict[str, list[str]]]]:
    """Yield the columns of each sheet with its name, which is empty for the first."""
    yield "", _read_columns(path)
    if path.suffix.lower() in SPREADSHEET_SUFFIXES and path.stat().st_size < _MAX_TABLE_BYTES:
        with suppress(CalamineError):
            yield from ((sheet, _read_columns(path, sheet)) for sheet in open_workbook(path).sheet_names[1:])


def _read_columns(path: Path, sheet: int | str = 0) -> dict[str, list[str]]:
    """Return the cells by column name, or nothing if `path` is large or not a table."""
    with suppress(ValueError, CalamineError):
        if path.stat().st_size < _MAX_TABLE_BYTES:
            return DelimitedTable(path, Dialect(sheet=sheet)).to_dict()
    return {}

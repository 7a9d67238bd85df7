"""The manifest: a table that assigns labels, targets and other fields to files, recordings or subjects."""

from collections.abc import Mapping
from pathlib import Path
from typing import cast

from synth.cohort.readers.base import Source
from synth.cohort.readers.cells import MISSING_NAMES, is_missing, is_number
from synth.cohort.readers.names import find_name, require_name
from synth.cohort.readers.parsing.delimited import DelimitedTable, Dialect
from synth.cohort.sources.files import SourceFile, get_path_fields, normalise_file_name
from synth.cohort.types import strip_leading_zeros
from synth.core import lazy
from synth.errors import InputError

type Key = tuple[str, ...]
_KEY_FIELDS = ("subject", "recording", "session", "task")


class ManifestIndex:
    """The rows of a manifest, keyed by the `file` column or else by the ids that the files also have."""

    def __init__(self, path: Path, source: Source) -> None:
        manifest = source.manifest
        assert manifest
        file_fields = get_path_fields(source) | source.column_fields.keys()
        has_label = "label" in file_fields or source.events is not None
        expected = ({} if has_label or source.has_target else {"label": "label"}) | manifest.fields
        dialect = Dialect(sheet=manifest.sheet, encoding=manifest.encoding)
        table = DelimitedTable(path, dialect, expected_names=[*expected.values()], columns=manifest.columns)
        self.name, self.table, names = path.name, table, table.layout.names
        optional = ("file", "subject", "recording", "label", "split", *source.covariates, *source.where)
        columns = {field: column for field in optional if (column := find_name(field, names)) is not None}
        columns |= {field: require_name(name, names) for field, name in manifest.fields.items()}
        is_target = source.has_target or not (has_label or {"label", "target"} & columns.keys())
        if is_target and (column := find_name(source.target or "target", names)) is not None:
            columns.setdefault("target", column)
        shared_fields = [field for field in _KEY_FIELDS if field in columns and field in file_fields]
        self.fields, self.keys = set(columns), ["file"] if "file" in columns else shared_fields
        if not self.keys:
            raise InputError(
                "shares no field with the files. Add a `file` column, or put {subject} or {recording} in "
                "cohort.files and name that column in cohort.manifest.fields."
            )
        if not has_label and self.fields == set(self.keys):  # the manifest would have no effect
            require_name(source.target or "label", names)
        texts = self.table.read((), set(columns.values())).texts
        frame = lazy.pandas.DataFrame({field: texts[column].to_list() for field, column in columns.items()})
        if "file" in frame:
            frame["file"] = frame["file"].map(normalise_file_name)
        frame = frame[(frame[self.keys] != "").any(axis="columns")]
        if frame.duplicated(
            self.keys
        ).any():  # as in a longitudinal export; an empty cell contradicts nothing
            first_cells = (
                frame.mask(frame == "").groupby([frame[key] for key in self.keys]).transform("first")
            )
            frame = frame.mask(frame == "", first_cells.fillna("")).drop_duplicates()
        self._validate_frame(frame, is_target=is_target)
        keys = list(frame[self.keys].itertuples(index=False, name=None))
        records = cast(list[dict[str, str]], frame.to_dict("records"))
        self.rows: dict[Key, dict[str, str]] = dict(zip(keys, records, strict=True))
        self.row_indices: dict[Key, int] = dict(zip(keys, frame.index, strict=True))
        self.matched_keys: dict[Key, Key] = {}  # the key of each row that was read, as its file spells it

    def _validate_frame(self, frame: lazy.pandas.DataFrame, *, is_target: bool) -> None:
        """The schema: all cells are text, the key is unique, and a target is a number or missing."""
        import pandera.pandas as pa

        columns = {field: pa.Column(str) for field in frame}
        if is_target:
            is_numeric = pa.Check(lambda cell: is_number(cell) or is_missing(cell), element_wise=True)
            columns["target"] = pa.Column(str, is_numeric, required=False)
        try:
            pa.DataFrameSchema(columns, unique=self.keys, report_duplicates="exclude_first").validate(frame)
        except pa.errors.SchemaError as error:
            row = error.failure_cases["index"].min()
            if error.reason_code is pa.errors.SchemaErrorReason.DUPLICATES:
                cause = f"contradicts an earlier row for {' '.join(frame.loc[row, self.keys])}. Keep one."
            else:
                cause = f"has the non-numeric target {frame.at[row, 'target']!r}. Correct or empty it."
            raise InputError(f"line {self.table.get_line_number(row)} {cause}") from None

    def lookup_fields(self, file: SourceFile, fields: Mapping[str, str]) -> dict[str, str]:
        """Return the row of `file`, with the ids as it spells them; nothing while `fields` lacks a key."""
        if self.keys == ["file"]:
            candidates = [(name,) for name in file.aliases]
            key: Key = next((key for key in candidates if self._resolve_key(key)), candidates[0])
        elif fields.keys() >= set(self.keys):
            key = tuple(fields[field] for field in self.keys)
        else:
            return {}
        name = " ".join(key)
        if (row_key := self._resolve_key(key)) is None:
            similar = [other for other in map(" ".join, self.rows) if other.lstrip("0") == name.lstrip("0")]
            hint = f" It has {similar[0]}, but leading zeros count." if similar else ""
            raise InputError(f"{self.name} has no row for {name}.{hint} Add one, or narrow cohort.files.")
        if (other_key := self.matched_keys.setdefault(row_key, key)) != key:
            raise InputError(
                f"both {name} and {' '.join(other_key)} fit the row for {' '.join(row_key)} in {self.name}. "
                "Give each a row with its leading zeros, or spell them identically."
            )
        if self.rows[row_key].get("subject", "-").casefold() in MISSING_NAMES and "subject" not in self.keys:
            raise InputError(f"its row in {self.name} names no subject. Fill in the cell.")
        return self.rows[row_key] | dict(zip(self.keys, key, strict=True))

    def _resolve_key(self, key: Key) -> Key | None:
        """Find `key` as it is, without leading zeros, or with the "sub-" prefix of BIDS."""
        pairs = zip(self.keys, key, strict=True)
        prefixed = tuple(f"sub-{value}" if field == "subject" else value for field, value in pairs)
        candidates = key, tuple(map(strip_leading_zeros, key)), prefixed
        return next((candidate for candidate in candidates if candidate in self.rows), None)

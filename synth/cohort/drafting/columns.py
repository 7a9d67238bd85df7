"""Inference of the clock, the channels and the fields of tables, from the names and values of the columns."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from synth.cohort.drafting.draft import MAX_CLASSES, Draft, infer_field, is_subject_name
from synth.cohort.readers.cells import is_missing, is_number
from synth.cohort.readers.names import normalise_name
from synth.cohort.readers.parsing import timestamps
from synth.cohort.readers.parsing.delimited import Dialect
from synth.cohort.readers.roles import find_non_signals, is_time_name
from synth.cohort.readers.rows import Table, is_unnamed, open_table
from synth.core.arrays import Array
from synth.errors import InputError, format_names

_MAX_STEP_SECONDS = 0.061  # the default time unit is the largest one that gives a shorter step
_MIN_DENSITY = 0.5  # a channel with a smaller fraction of values would cut the others into fragments
_MAX_SENSORS = 8  # a number with more values in turn is a packet counter
_MAX_SAMPLED_CHARACTERS = 1 << 27
_CLOCK_TIME = re.compile(r"\d:\d\d")


@dataclass
class Column:
    """One column of the sampled files."""

    name: str
    unit: str = ""
    values: list[Array] = field(default_factory=list)  # per file: numbers, seconds or the codes of texts
    texts: dict[str, None] = field(default_factory=dict)  # the distinct cells, if it is not numeric
    role: str | None = None  # None for a signal

    def list_cells(self) -> list[str]:
        if self.texts:
            return [text for text in self.texts if not is_missing(text)]
        return [
            f"{value:.15g}" for value in np.unique(np.concatenate([[], *self.values])) if np.isfinite(value)
        ]

    def find_changes(self) -> Array:
        """Return whether each row differs from the previous one of its file."""
        return np.concatenate([values[1:] != values[:-1] for values in self.values])


def draft_table(draft: Draft, paths: Sequence[Path]) -> None:
    tables = _open_tables(paths)
    layout = tables[0].layout
    has_header = layout.names[0] != "1"
    columns = _read_columns(tables)
    if not has_header:
        draft.set_key("columns", [f"c{name}" for name in layout.names], "the files have no header")
        for column in columns:
            column.name = f"c{column.name}"
    numeric = {column.name: column.values for column in columns if not column.role}
    roles = find_non_signals(numeric, is_signal=True)
    for column in columns:
        column.role = column.role or roles.get(column.name)
    clock = _find_clock(columns, has_header=has_header)
    others = [column for column in columns if column is not clock]
    signals = [column for column in others if not column.role]
    codes = [column for column in signals if is_code(column.values)]
    if len(codes) < len(signals) and (clock or len(tables) > 1):  # otherwise they may be sorted features
        for column in codes:
            column.role = "code"
    _draft_fields(draft, others, clock)
    _draft_channels(draft, [column for column in others if column.role != "field"])
    if clock:
        draft.set_key("time", clock.name, "" if has_header else "the column that keeps rising")
        unit = timestamps.parse_time_unit(clock.unit) or timestamps.parse_time_unit(clock.name)
        draft_clock(draft, clock.name, clock.values, "s" if clock.role == "clock time" else unit)
    elif not (layout.rate or layout.title_rate):
        question = "How many rows a second? If a row is a whole case, replace this with `reader: features`"
        draft.add_question("source_rate", f"no column is a clock. {question}", 100)


def _open_tables(paths: Sequence[Path]) -> list[Table]:
    tables: list[Table] = []
    for path in paths:
        if len(tables) > 1 and sum(len(table.text) for table in tables) > _MAX_SAMPLED_CHARACTERS:
            break
        try:
            tables.append(open_table(path, Dialect(), is_signal=True))
        except InputError as error:
            if not tables and path == paths[-1]:
                raise InputError(f"{path}: {error}") from None
    return tables


def _read_columns(tables: Sequence[Table]) -> list[Column]:
    """Read the named columns of `tables`. Those that are not numeric get a role."""
    columns: dict[str, Column] = {}
    for layout in (table.layout for table in tables):
        if (layout.names[0] == "1") != (tables[0].layout.names[0] == "1"):
            continue
        for index, (key, name) in enumerate(zip(_list_column_keys(layout.names), layout.names, strict=True)):
            if key not in columns and not is_unnamed(name):
                cell = layout.get_sample_cell(index)
                role = None if is_number(cell) else "clock time" if _CLOCK_TIME.search(cell) else "text"
                columns[key] = Column(name, layout.get_unit(index), role=role)
    for table in tables:
        with suppress(InputError, IndexError):  # loading reports a malformed file
            _append_values(columns, table)
    for column in columns.values():
        if column.role == "text" and (cells := column.list_cells()) and all(map(is_number, cells)):
            numbers = np.array(
                [text.replace(",", ".") if is_number(text) else "nan" for text in column.texts]
            )
            column.values = [numbers.astype(np.float64)[codes] for codes in column.values]
            column.texts, column.role = {}, None
        column.values = column.values or [np.zeros(1)]
    return list(columns.values())


def _list_column_keys(names: list[str]) -> list[str]:
    """Files may spell a name differently, unless one file has both spellings, as `t` and `T`."""
    keys = list(map(normalise_name, names))
    return keys if len(set(keys)) == len(keys) else names


def _append_values(columns: dict[str, Column], table: Table) -> None:
    keys = _list_column_keys(table.layout.names)
    indices = {key: index for index, key in enumerate(keys)}  # a clock may be repeated before each channel
    present = {index: columns[key] for key, index in indices.items() if key in columns}
    texts = {index for index, column in present.items() if column.role}
    parsed = table.read(present.keys() - texts, texts)
    for index, column in present.items():
        if column.role == "clock time":
            column.values.append(timestamps.parse_clock_times(parsed.texts[index], table.get_line_number))
        elif column.role:
            codes, names = parsed.texts[index]
            column.texts |= dict.fromkeys(names)
            code_by_text = {text: code for code, text in enumerate(column.texts)}
            column.values.append(np.array([code_by_text[name] for name in names])[codes])
        else:
            column.values.append(parsed.numbers[index])


def is_code(recordings: Sequence[Array]) -> bool:
    """Whether the values are a few integers that change rarely, as a label for each sample does."""
    if recordings[0].dtype.kind not in "iuf" or (recordings[0] % 1).any():
        return False
    changes = np.concatenate([np.diff(values) != 0 for values in recordings])
    return (
        bool(0 < changes.sum() < 0.05 * len(changes))
        and len(np.unique(np.concatenate(recordings))) <= MAX_CLASSES
    )


def _find_clock(columns: Sequence[Column], *, has_header: bool) -> Column | None:
    """Prefer a number with the name of a clock, then a clock time, then any number that keeps rising."""
    rising = [
        column
        for column in columns
        if column.role != "text"
        and not infer_field(column.name)
        and (column.role or not has_header or is_time_name(column.name))
        and len(_estimate_steps(column.values)) >= 0.9 * len(column.values)
    ]
    candidates = [column for column in rising if column.role != "clock time" and is_time_name(column.name)]
    candidates += [column for column in columns if column.role == "clock time"]
    candidates += [column for column in rising if column.role == "time"]
    return next(iter(candidates if has_header else candidates + rising), None)


def _draft_fields(draft: Draft, columns: Sequence[Column], clock: Column | None) -> None:
    """Assign the conventionally named columns, and ask about others that separate recordings or sensors."""
    for column in columns:
        key = infer_field(column.name)
        if not key and is_subject_name(column.name) and np.mean(column.find_changes()) < 0.1:
            key = None if any(infer_field(other.name) == "subject" for other in columns) else "subject"
        if key and key not in draft.keys and (cells := column.list_cells()):
            column.role, draft.column_values[column.name] = "field", cells
            is_measurement = key == "label" and not column.texts and len(cells) > MAX_CLASSES
            draft.set_key("target" if is_measurement else key, column.name, "a column")
    steps = np.concatenate([np.diff(values) for values in clock.values]) if clock else np.zeros(0)
    is_reset = steps < 0

    def has_same_rows(column: Column) -> bool:
        """A column may be absent from some files, or unreadable in them."""
        return clock is not None and list(map(len, column.values)) == list(map(len, clock.values))

    for column in columns:
        changes = column.find_changes()
        if has_same_rows(column) and column.role == "field":
            is_reset &= ~changes
    for column in columns:
        changes = column.find_changes()
        if column.role in ("field", "time", "clock time") or not changes.size:
            continue
        has_clock = has_same_rows(column)
        is_repeat = steps == 0 if has_clock else np.zeros(len(changes), bool)
        separates_repeats = np.mean(is_repeat) > 0.2 and changes[is_repeat].all()
        separates_resets = has_clock and is_reset.any() and changes[is_reset].all() and np.mean(changes) < 0.1
        if not (column.role or separates_repeats or separates_resets):
            continue
        cells = column.list_cells()
        examples = f"{column.name} ({format_names(cells, max_count=4)})"
        is_alternating = bool(column.texts) and np.mean(changes) > (0.3 if clock else 0.95)
        if 2 <= len(cells) <= (MAX_CLASSES if column.texts else _MAX_SENSORS) and (
            is_alternating or separates_repeats
        ):
            question = f"the rows alternate between the values of {examples}. Which are the signal?"
            example = f"{{{column.name}: {cells[0]}}}"
            draft.add_question("where", f"{question} As in {example}", {column.name: cells[0]})
            if clock and has_clock:  # the rate is that of one sensor
                pairs = zip(clock.values, column.values, strict=True)
                clock.values = [ticks[sensors == sensors[0]] for ticks, sensors in pairs]
        elif separates_resets:
            key = "recording" if "subject" in draft.keys or len(column.values) > 1 else "subject"
            question = f"the clock restarts where {examples} changes. Which column gives the {key}?"
            draft.add_question(key, question, column.name)
            is_reset &= ~changes
        elif len(cells) < 2 or np.mean(changes) > 0.1:
            continue
        column.role, draft.column_values[column.name] = column.role or "id", cells


def _draft_channels(draft: Draft, columns: Sequence[Column]) -> None:
    signals = [column for column in columns if not column.role]
    file_count = max((len(column.values) for column in signals), default=0)
    density = {column.name: np.isfinite(np.concatenate(column.values)).mean() for column in signals}
    min_density = _MIN_DENSITY * max(density.values(), default=0)
    partial = [column for column in signals if len(column.values) < file_count]
    causes = [f"{column.name} is missing from some files" for column in partial]
    causes += [f"{name} is {1 - share:.0%} empty" for name, share in density.items() if share < min_density]
    complete = [column.name for column in signals if len(column.values) == file_count]
    channels = [name for name in complete if density[name] >= min_density]
    if causes or not channels:
        cause = format_names(causes, max_count=4) if causes else "no column behaves like a signal"
        question = f"{cause}. Which columns are the signals? As in [{format_names(channels, max_count=12)}]"
        draft.add_question("channels", question, channels or None)
    elif omitted := [f"{column.name} ({column.role})" for column in columns if column.role]:
        draft.set_key("channels", channels, f"without {format_names(omitted, max_count=6)}")
    else:
        draft.set_key("channels", channels, "every other column of numbers; keep those that are signals")


def draft_clock(draft: Draft, name: str, ticks: Sequence[Array], stated_unit: str | None) -> None:
    """Set the unit and the rate of the clock `name`, which has the values `ticks[i]` in file `i`."""
    if not (steps := _estimate_steps(ticks)):
        draft.add_question("rate", "at how many samples a second should the recordings be used?")
        return
    step, seconds = float(np.median(steps)), timestamps.SECONDS_PER_UNIT
    unit = next((unit for unit in ("s", "ms", "us") if step * seconds[unit] < _MAX_STEP_SECONDS), "ns")
    if stated_unit:
        draft.set_key("time_unit", unit := stated_unit)
    elif unit == "s" and timestamps.is_plausible_in_seconds(ticks[0]):
        draft.set_key("time_unit", unit, f"it advances by {step:.4g} a row")
    else:
        question = "In d, h, min, s, ms, us or ns? (If it only counts rows, set source_rate instead.)"
        draft.add_question("time_unit", f"{name} advances by {step:.4g} a row. {question}", unit)
    rate = 1 / (max(steps) * seconds[unit])
    rate = float(f"{rate:.3g}") if abs(rate - round(rate, 1)) > 1e-5 * rate else round(rate, 1)
    draft.set_key("rate", rate, f"Hz: the slowest file's, with time in {unit}")
    draft.has_one_rate = max(steps) < 1.001 * min(steps)


def _estimate_steps(ticks: Sequence[Array]) -> list[float]:
    """Return the mean step without pauses, for each array of `ticks` that is almost monotonic."""
    means = []
    for steps in (np.diff(values.astype(np.float64)) for values in ticks):
        rise_count = np.count_nonzero(steps > 0)
        if len(steps) > 2 and 10 * np.count_nonzero(steps < 0) < rise_count and rise_count > len(steps) / 20:
            means.append(float(steps[(steps >= 0) & (steps < 3 * np.median(steps[steps > 0]))].mean()))
    return means

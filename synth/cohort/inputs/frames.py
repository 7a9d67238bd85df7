"""Conversion of pandas DataFrames and MNE Epochs to the plain arrays that `from_arrays` takes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from synth.cohort.channels.units import FIF_UNITS
from synth.cohort.inputs.frame_clocks import Ticks, convert_to_ticks, find_clock, find_time_level
from synth.cohort.readers.roles import find_non_signals, infer_role_from_name, is_time_name
from synth.core import lazy
from synth.core.arrays import Array
from synth.errors import InputError, format_names, suggest_name

_MIN_PANEL_LENGTH = 16  # with fewer time points per subject and no rate, the rows are repeated visits


@dataclass(frozen=True)
class ArrayInputs:
    """The arguments of `from_arrays` that describe the data."""

    X: Any
    y: Any = None
    target: Any = None
    subjects: Any = None
    rate: float | None = None
    channels: Sequence[str] | None = None
    units: str | Sequence[str] | None = None
    covariates: Any = None
    recording: str | None = None
    discrete: Sequence[int | str] | None = None
    drawing: bool = False
    time_locked: bool = False
    # The last two fields are results of `unpack_inputs`.
    ticks: Ticks = field(default_factory=dict)
    remarks: Sequence[str] = ()


def unpack_inputs(inputs: ArrayInputs, *, is_verbatim: bool = False) -> ArrayInputs:
    """Replace DataFrames, Epochs and column names by arrays. `is_verbatim` keeps every column and row."""
    X = inputs.X
    is_list = isinstance(X, list | tuple) and len(X) > 0
    first = X[0] if is_list else X
    if hasattr(inputs.covariates, "columns"):
        inputs = replace(inputs, covariates=dict(inputs.covariates.items()))
    if inputs.recording and not (hasattr(X, "columns") and inputs.rate):
        raise InputError("recording names a column of one DataFrame of signals. Pass that, and its rate.")
    if hasattr(first, "event_id"):
        return _unpack_epochs(inputs, list(X) if is_list else [X], one_per_subject=is_list)
    if not hasattr(first, "columns"):
        return inputs
    if is_list and not all(hasattr(frame, "columns") for frame in X):
        raise InputError("X mixes DataFrames with other types. Give a DataFrame for every sample.")
    references = [inputs.y, inputs.target, inputs.subjects, inputs.recording]
    references += inputs.covariates if isinstance(inputs.covariates, list) else []
    reserved = {name for name in references if isinstance(name, str)}
    candidates = inputs.channels or [name for name in first.columns if name not in reserved]
    frames, samples = list(X) if is_list else [X], None
    if not is_list and (inputs.rate or _is_panel(X)):
        inputs, samples = _find_samples(inputs, X)
    elif not is_list:
        inputs = _resolve_columns(inputs, X)
    is_signal = is_list or samples is not None

    def split_samples(arrays: list[Array]) -> list[Array]:
        return arrays if samples is None else [arrays[0][rows] for rows in samples]

    if not (inputs.channels or is_verbatim):
        columns = {
            name: split_samples([_read_column(frame, name) for frame in frames]) for name in candidates
        }
        roles = _find_excluded_columns(columns, inputs, references, is_signal=is_signal)
        inputs = _drop_columns(inputs, candidates, roles)
    channels = inputs.channels or candidates
    values = split_samples([_extract_values(frame, channels) for frame in frames])
    inputs = replace(inputs, X=[array.T for array in values] if is_signal else values[0], channels=channels)
    if is_signal and not is_verbatim and (clock := find_clock(first, exclude={*reserved, *channels})):
        times = split_samples([clock.read_times(frame) for frame in frames])
        rate, ticks = convert_to_ticks(clock, times, inputs.rate)
        return replace(inputs, rate=rate, ticks=ticks)
    return inputs


def _is_panel(frame: Any) -> bool:
    """Whether `frame` has a time series for each value of its outer index levels."""
    if frame.index.nlevels < 2 or (level := find_time_level(frame.index)) is None:
        return False
    return len(frame) >= _MIN_PANEL_LENGTH * frame.index.droplevel(level).nunique()


def _find_samples(inputs: ArrayInputs, frame: Any) -> tuple[ArrayInputs, list[Array]]:
    """Return the rows of each sample: a run of one label or target within a subject's recording."""
    index, time_level = frame.index, find_time_level(frame.index)
    levels = list(range(index.nlevels))
    del levels[-1 if time_level is None else time_level]
    if inputs.subjects is None:
        id_levels = (name for name in index.names if name and infer_role_from_name(str(name)) == "id")
        inputs = replace(inputs, subjects=next(id_levels, None))
    outputs = [value for value in (inputs.y, inputs.target) if value is not None]
    if not levels and not all(isinstance(value, str) for value in (inputs.subjects, *outputs)):
        raise InputError("With a rate, X has a row per time point. Name its columns as y= and subjects=.")
    id_names = [name for name in (inputs.subjects, inputs.recording) if isinstance(name, str)]
    output_names = [name for name in outputs if isinstance(name, str)]
    keys = [
        *map(index.get_level_values, levels),
        *(_get_column(frame, name) for name in id_names + output_names),
    ]
    codes = np.array([lazy.pandas.factorize(key)[0] for key in keys])
    if (is_missing := (codes < 0).any(1)).any():
        name = keys[is_missing.argmax()].name or "its index"
        raise InputError(f"X lacks a value of {name} in some row. Fill or drop the row.")
    id_codes = lazy.pandas.DataFrame(codes[: len(levels) + len(id_names)].T)
    order = np.argsort(id_codes.groupby(list(id_codes), sort=False).ngroup().to_numpy(), kind="stable")
    starts = np.flatnonzero(np.diff(codes[:, order], prepend=-1).any(0))
    return _resolve_columns(inputs, frame.iloc[order[starts]]), np.split(order, starts[1:])


def _find_excluded_columns(
    columns: dict[Any, list[Array]], inputs: ArrayInputs, references: list[Any], *, is_signal: bool
) -> dict[Any, str]:
    """Return the role of each column that is not a measurement. `columns` has an array per sample."""
    lengths = [len(part) for part in next(iter(columns.values()), [])]
    roles: dict[Any, str] = {}
    labels = None
    keys = (inputs.y, inputs.target, inputs.subjects)
    for role, values, reference in zip(("label", "label", "id"), keys, references, strict=False):
        count = len(lengths) if is_signal else sum(lengths)
        if not count or np.shape(values) != (count,) or lazy.pandas.isna(np.asarray(values)).any():
            continue  # absent, or invalid and refused later
        expected = np.repeat(np.asarray(values), lengths if is_signal else 1)
        if role == "label":
            labels = expected if expected.dtype.kind in "biuf" else lazy.pandas.factorize(expected)[0]
        for name, parts in columns.items():
            if name == getattr(reference, "name", None) or np.array_equal(np.concatenate(parts), expected):
                roles[name] = role
    numeric = {}
    for name, parts in columns.items():
        if all(part.dtype.kind in "biuf" for part in parts):
            numeric[str(name)] = parts
        elif parts[0].dtype.kind in "mM" or is_time_name(str(name)):
            roles.setdefault(name, "time")
        elif named_role := infer_role_from_name(str(name), is_signal=is_signal):
            roles.setdefault(name, named_role)
    inferred = find_non_signals(numeric, is_signal=is_signal, labels=labels)
    return {name: inferred[str(name)] for name in columns if str(name) in inferred} | roles


def _drop_columns(inputs: ArrayInputs, names: Sequence[Any], roles: dict[Any, str]) -> ArrayInputs:
    """Select the `names` without a role, and those that `inputs.discrete` lists."""
    by_position: dict[Any, str] = dict(enumerate(map(str, names)))
    declared = () if inputs.discrete is None else inputs.discrete
    discrete = [by_position.get(entry, entry) for entry in declared]
    roles = {name: role for name, role in roles.items() if str(name) not in discrete}
    if not roles:
        return inputs
    listing = format_names((f"{name} ({role})" for name, role in roles.items()), max_count=12)
    if len(roles) == len(names):
        raise InputError(f"X has no measurement, only the columns {listing}. Choose with channels=.")
    units = inputs.units
    if units is not None and not isinstance(units, str) and len(units) == len(names):
        units = [unit for name, unit in zip(names, units, strict=True) if name not in roles]
    channels = [name for name in names if name not in roles]
    remark = f"Columns that are not inputs: {listing}. To use one, list it in channels=."
    return replace(inputs, channels=channels, units=units, discrete=discrete, remarks=[remark])


def _unpack_epochs(inputs: ArrayInputs, epochs_list: list[Any], *, one_per_subject: bool) -> ArrayInputs:
    first = epochs_list[0]
    types = dict(zip(first.ch_names, first.get_channel_types(), strict=True))
    excluded = {*first.info["bads"], *(name for name in types if types[name] == "stim")}
    channels = inputs.channels or [name for name in types if name not in excluded]
    rates, signals, labels, epoch_counts = {float(inputs.rate or first.info["sfreq"])}, [], [], []
    for epochs in epochs_list:
        usable = set(epochs.ch_names) - set(epochs.info["bads"])
        if absent := [name for name in channels if name not in usable]:
            raise InputError(f"Channel {absent[0]} is absent or bad in some Epochs. Choose with channels=.")
        rates.add(float(epochs.info["sfreq"]))
        signals.extend(epochs.get_data(picks=channels, verbose=False))  # this drops bad epochs in place
        event_names = {code: name for name, code in epochs.event_id.items()}
        labels += [event_names[code] for code in epochs.events[:, 2]]
        epoch_counts.append(len(epochs.events))
    if len(rates) > 1:
        raise InputError(f"The rates are {min(rates):g} and {max(rates):g} Hz. Resample, or drop rate=.")
    subjects = range(1, len(epochs_list) + 1) if inputs.subjects is None else inputs.subjects
    if one_per_subject and not isinstance(subjects, str) and len(subjects) == len(epochs_list):
        inputs = replace(inputs, subjects=np.repeat(subjects, epoch_counts))
    if inputs.y is None and inputs.target is None:
        inputs = replace(inputs, y=labels)
    tables = [epochs.metadata for epochs in epochs_list if epochs.metadata is not None]
    inputs = _resolve_columns(inputs, lazy.pandas.concat(tables or [lazy.pandas.DataFrame()]))
    unit_codes = {channel["ch_name"]: channel["unit"] for channel in first.info["chs"]}
    units = inputs.units or [FIF_UNITS.get(unit_codes[name], "") for name in channels]
    return replace(inputs, X=signals, rate=rates.pop(), time_locked=True, channels=channels, units=units)


def _resolve_columns(inputs: ArrayInputs, frame: Any) -> ArrayInputs:
    """Replace the column names in `y`, `target`, `subjects` and `covariates` by the columns of `frame`."""

    def get_column(value: Any) -> Any:
        return _get_column(frame, value).to_numpy() if isinstance(value, str) else value

    if isinstance(inputs.covariates, list):
        inputs = replace(inputs, covariates={name: get_column(name) for name in inputs.covariates})
    return replace(inputs, **{key: get_column(getattr(inputs, key)) for key in ("y", "target", "subjects")})


def _get_column(frame: Any, name: Any) -> Any:
    """Return the column or, if there is none, the index level `name`."""
    if name not in frame.columns and name in frame.index.names:
        return frame.index.get_level_values(name)
    if (column := frame[_check_column_name(name, frame)]).ndim > 1:
        raise InputError(f"X has {column.shape[1]} columns called {name}. Give each a unique name.")
    return column


def _read_column(frame: Any, name: Any) -> Array:
    """Return numbers as float64 with NaN, times as datetime64, and other values as objects with None."""
    column = _get_column(frame, name)
    if column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, na_value=np.nan)
    if column.dtype.kind in "mM":
        return np.zeros(len(column), "M8[s]")  # only the type matters
    return column.to_numpy(object, na_value=None)


def _check_column_name(name: str, frame: Any) -> str:
    if name not in frame.columns:
        raise InputError(f"There is no column {name}. {suggest_name(str(name), map(str, frame.columns))}")
    return name


def _extract_values(frame: Any, columns: Sequence[str]) -> Array:
    frame = frame.set_axis(list(map(str, frame.columns)), axis=1)
    selected = frame[[_check_column_name(str(name), frame) for name in columns]]
    if non_numeric := [name for name, dtype in selected.dtypes.items() if dtype.kind not in "biuf"]:
        raise InputError(f"Column {non_numeric[0]} does not hold numbers. Drop it, or choose with channels=.")
    dtype = np.float32 if (selected.dtypes == np.float32).all() else np.float64
    return selected.to_numpy(dtype, na_value=np.nan)

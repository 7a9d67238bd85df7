"""Cohorts from in-memory arrays, which pass the same preparation and validation as files."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from synth.cohort.channels.sensors import resolve_bounds, resolve_sensors
from synth.cohort.inputs.frame_clocks import Ticks
from synth.cohort.inputs.frames import ArrayInputs, unpack_inputs
from synth.cohort.prepare.assembly import assemble_cohort, convert_covariate
from synth.cohort.prepare.records import PreparedRecord, RecordPreparer
from synth.cohort.prepare.spill import SpillAllocator
from synth.cohort.prepare.subject_ids import check_subject_ids
from synth.cohort.readers.base import Record
from synth.cohort.readers.cells import MISSING_NAMES
from synth.cohort.readers.channels import strip_padding
from synth.cohort.readers.names import make_numbered_names
from synth.cohort.readers.roles import ROLE_NOUNS, find_non_signals
from synth.cohort.settings import CohortSettings
from synth.cohort.types import Cohort, LabelType, RecordingColumns, Traits
from synth.cohort.validation import check_values, validate_cohort
from synth.core.arrays import Array, check_time_last
from synth.core.progress import print_notice
from synth.errors import InputError, suggest_name

# The keyword arguments of `wrap_arrays`.
WRAP_KEYS = (*(field.name for field in fields(ArrayInputs)[2:-2]), "sensors", "bounds")
# The keys of a cohort's YAML file that apply to arrays.
_PREPARATION_KEYS = ("prepare", "window", "hop", "stretch", "bounds")
_METADATA_KEYS = ("name", "credit", "licence", "simulated", "sensors", "time_locked")
_LABEL_KEYS = ("balance", "labels", "positive", "keep_unlabelled")
_SETTING_KEYS = (*_PREPARATION_KEYS, *_METADATA_KEYS, *_LABEL_KEYS, "distinct_subjects")
_LABEL_TYPES: dict[str, LabelType] = {"b": "bool", "i": "int", "u": "int", "f": "float"}  # by dtype kind
_MAX_SCREENED_SIGNALS = 16
_NO_FILES = {"root": ".", "files": "*"}  # required by CohortSettings
_SHAPE_ADVICE = "Give (sample, channel, time), (sample, feature), or a list of (channel, time) arrays."


def from_arrays(
    X: Any,
    y: Any = None,
    *,
    target: Any = None,
    subjects: Any = None,
    rate: float | None = None,
    channels: Sequence[str] | None = None,
    units: str | Sequence[str] | None = None,
    covariates: Any = None,
    recording: str | None = None,
    discrete: Sequence[int | str] = (),
    drawing: bool = False,
    **settings: Any,
) -> Cohort:
    """Make a cohort of in-memory recordings, in the order given.

    Parameters
    ----------
    X : array, list, DataFrame or mne.Epochs
        Signals as (sample, channel, time), where NaN may pad the ends, or as a list of (channel, time)
        arrays or of (time, channel) DataFrames. A table of features as (sample, feature).
        Epochs, or a list with one Epochs for each subject, supply their labels, rate, channels and units.
        One DataFrame with a `rate` has a row for each point in time. Index levels count as columns.
        A masked value counts as NaN.
    y, target : (sample,) array or str
        Each sample's class (`y`) or number (`target`), or the column of the DataFrame or of the Epochs'
        metadata that holds it. With neither, the cohort is unlabelled.
    subjects : (sample,) array or str
        Each sample's subject, or its column. Without it each sample counts as a separate subject,
        and every result states that.
    rate : float
        The sampling rate of `X` in Hz. By default that of the DataFrames' clock, or else 1.
    channels : list of str
        Names for the channels or features. For a DataFrame or Epochs, the channels to select.
        By default a DataFrame's ids, counters, clocks, triggers and labels are left out,
        and an array with a counter, trigger or label among its channels is refused.
    units : str or list of str
        One unit for all channels, or one for each. A channel without a unit is scaled independently.
    covariates : mapping or list of str
        Names with a value for each sample, or names of columns, including `task`, `session` and `site`.
    recording : str
        The column that identifies a subject's recordings, in a DataFrame with a `rate`.
    discrete : list of int or str
        The categorical channels or features.
    drawing : bool
        Whether the first two channels are a pen's x and y.
    **settings
        As in a cohort's YAML file: prepare, window, hop, stretch, balance, labels, positive, name,
        credit, licence, simulated, sensors, bounds, time_locked, distinct_subjects and keep_unlabelled.

    Returns
    -------
    Cohort

    Examples
    --------
    >>> import synth
    >>> X, y, ids = synth.example_cohort().to_arrays()
    >>> synth.Cohort.from_arrays(X, y, subjects=ids, rate=100, units="g", positive="tremor").labels
    ('control', 'tremor')
    >>> synth.Cohort.from_arrays(X, target=X.std((1, 2)), subjects=ids, rate=100).target_kind
    'number'
    """
    if unknown := min(settings.keys() - set(_SETTING_KEYS), default=None):
        raise InputError(f"{unknown} is not a setting of from_arrays. {suggest_name(unknown, _SETTING_KEYS)}")
    arguments = (X, y, target, subjects, rate, channels, units, covariates, recording, discrete, drawing)
    inputs = unpack_inputs(ArrayInputs(*arguments))
    raw = _build_raw_cohort(inputs)
    if raw.traits.kind == "rows" and rate is not None:
        raise InputError("rate is set, but X is a (sample, feature) table. For one channel, pass X[:, None].")
    check_values(raw, array_name="X")  # preparation would treat missing values as gaps
    if inputs.channels is None:
        _refuse_non_signals(raw)
    if (positive := settings.get("positive")) is not None:
        settings["positive"] = str(positive)
    if (labels := settings.get("labels")) is not None:
        settings["labels"] = list(map(str, [labels] if np.isscalar(labels) else labels))
    settings = {"time_locked": inputs.time_locked, **settings}
    cohort = _prepare_cohort(raw, settings, inputs.ticks, is_training=True)
    if cohort.traits.has_subject_ids and not settings.get("distinct_subjects"):
        check_subject_ids(cohort.subjects, cohort.labels, None)
    for remark in inputs.remarks:
        print_notice(remark)
    return replace(cohort, remarks=(*inputs.remarks, *cohort.remarks))


def _refuse_non_signals(raw: Cohort) -> None:
    """Refuse a counter, trigger or label among unnamed channels. Dropping one would renumber the others."""
    is_signal = raw.traits.kind == "signals"
    samples = raw.get_column("values")[:: 1 + len(raw) // _MAX_SCREENED_SIGNALS if is_signal else 1]
    columns: list[Any] = list(zip(*samples, strict=True) if is_signal else np.moveaxis(samples, 0, -1))
    named_columns = dict(zip(raw.traits.channels, columns, strict=True))
    labels = None if is_signal or not raw.labels else np.array(raw.get_column("label"))
    for name, role in find_non_signals(named_columns, is_signal=is_signal, labels=labels).items():
        parts = named_columns[name]
        # A static covariate is a common input, as is a feature that was sorted or a shared time axis.
        is_common_input = role == "id" if is_signal else role == "time"
        is_shared = is_signal and all(np.array_equal(part, parts[0]) for part in parts)
        if not (is_common_input or is_shared or name in raw.traits.discrete):
            raise InputError(
                f"X[:, {raw.traits.channels.index(name)}] behaves like {ROLE_NOUNS[role]}, from which a "
                "model can learn the classes. Remove it, or name every channel in channels= to keep it."
            )


def prepare_new_arrays(stored: Mapping[str, Any], X: Any, tasks: Any = None, **options: Any) -> Cohort:
    """Make an unlabelled cohort for prediction, prepared as the cohort with the `stored` settings was."""
    options |= {key: stored.get(key) for key in ("channels", "discrete")}
    inputs = unpack_inputs(ArrayInputs(X, covariates=None if tasks is None else {"task": tasks}, **options))
    rate = inputs.rate or stored.get("source_rate") or stored.get("rate")
    settings = {key: stored[key] for key in (*_PREPARATION_KEYS, "rate", "units") if key in stored}
    raw = _build_raw_cohort(replace(inputs, y=None, rate=rate))
    check_values(raw, array_name="X")
    return _prepare_cohort(raw, settings, inputs.ticks, is_training=False)


def wrap_arrays(X: Any, y: Any = None, *, sensors: Any = None, bounds: Any = None, **options: Any) -> Cohort:
    """Validate the arguments of `from_arrays`, but skip preparation, copying and hashing.

    Recording `i` is a view of `X[i]` that keeps float64 precision, and its fingerprint is its id.
    """
    cohort = _build_raw_cohort(unpack_inputs(ArrayInputs(X, y, **options), is_verbatim=True), is_final=True)
    if sensors or bounds:
        settings = CohortSettings.from_mapping({**_NO_FILES, "sensors": sensors, "bounds": bounds})
        sensors = resolve_sensors(cohort.traits.channels, settings.sensors)
        bounds = resolve_bounds(cohort.traits.channels, settings.bounds)
        cohort = replace(cohort, traits=replace(cohort.traits, sensors=sensors, bounds=bounds))
    return validate_cohort(cohort, array_name="X")


def _prepare_cohort(raw: Cohort, overrides: Mapping[str, Any], ticks: Ticks, *, is_training: bool) -> Cohort:
    traits, first = raw.traits, raw.recordings[0]
    description: Any = {"reader": "features" if traits.kind == "rows" else "array", "drawing": traits.drawing}
    description |= {"channels": list(traits.channels), "discrete": list(traits.discrete)}
    description |= {"covariates": list(first.covariates), "source_rate": first.rate or None}
    settings = CohortSettings.from_mapping({**_NO_FILES, **description, **overrides}, key="cohort")
    [source] = settings.resolved_sources
    source = source if is_training else source.to_prediction_source()
    preparer = RecordPreparer(settings, source, SpillAllocator())
    results = []
    for index, recording in enumerate(raw.recordings):
        record_fields = {name: str(value) for name, value in recording.covariates.items()}
        if raw.labels:
            record_fields["label"] = recording.label
        if recording.target is not None:
            record_fields["target"] = str(recording.target)
        results.append(PreparedRecord(recording.id, recording.subject, traits.has_subject_ids))
        times = ticks[index][: recording.length] / recording.rate if index in ticks else None
        record = Record(recording.values, traits.channels, traits.units, times=times)
        try:
            preparer.prepare_record(results[-1], record, record_fields, "")
        except InputError as error:
            raise InputError(f"X[{index}] {error}") from None
    cohort = assemble_cohort(results, settings, is_training=is_training)
    return replace(cohort, traits=replace(cohort.traits, label_type=traits.label_type))


def _build_raw_cohort(inputs: ArrayInputs, *, is_final: bool = False) -> Cohort:
    """Check the arguments, and make one recording of each sample. Covariates stay text unless `is_final`."""
    arrays, is_table = _split_samples(inputs.X)
    count, traits = len(arrays), _build_traits(inputs, arrays, is_table=is_table)
    if inputs.rate is not None and not 0 < inputs.rate < np.inf:
        raise InputError(f"rate={inputs.rate!r} is not allowed. Give the sampling rate in Hz, above 0.")
    if not isinstance(inputs.covariates or {}, Mapping):
        raise InputError("covariates must map names to values, as in {'age': ages}.")
    if inputs.target is not None and "target" in (inputs.covariates or {}):
        raise InputError("covariates cannot hold `target` when target= is set. Rename the covariate.")
    rate = 0.0 if is_table else float(inputs.rate or 1)
    ids = list(map(f"{{:0{len(str(count - 1))}}}".format, range(count)))
    subjects = ids if inputs.subjects is None else _convert_identifiers("subjects", inputs.subjects, count)
    labels = [""] * count if inputs.y is None else _convert_identifiers("y", inputs.y, count)
    targets = [None] * count if inputs.target is None else _convert_targets(inputs.target, count)
    covariates: list[dict[str, str | float]] = [{}] * count  # shared, since a table may have millions of rows
    for name, column in (inputs.covariates or {}).items():
        cells = list(map(_normalise_text, _check_column(name, column, count)))
        converted = convert_covariate(cells) if is_final else {cell: cell for cell in cells}
        covariates = [{**row, name: converted[cell]} for row, cell in zip(covariates, cells, strict=True)]
    columns: Any = {"id": ids, "origin": ids, "fingerprint": ids, "subject": subjects, "label": labels}
    columns |= {"values": arrays, "rate": [rate] * count, "covariates": covariates, "target": targets}
    return Cohort(RecordingColumns(columns), traits)


def _build_traits(inputs: ArrayInputs, arrays: Sequence[Array], *, is_table: bool) -> Traits:
    width, units = len(arrays[0]), inputs.units
    if units is None or isinstance(units, str):
        if inputs.channels is None and not is_table:
            check_time_last("X", width, max(array.shape[1] for array in arrays), "X.transpose(0, 2, 1)")
        units = [units or ""] * width
    channels = list(map(str, make_numbered_names(width) if inputs.channels is None else inputs.channels))
    for key, entries in (("units", units), ("channels", channels)):
        if len(entries) != width:
            raise InputError(f"{key} has {len(entries)} entries, but X has {width} channels. Give one each.")
    discrete = () if inputs.discrete is None else inputs.discrete
    if not set(discrete) <= {*range(width), *channels}:
        raise InputError(f"discrete={discrete!r} is invalid. Give names, or positions from 0 to {width - 1}.")
    return Traits(
        tuple(channels),
        tuple(units),
        kind="rows" if is_table else "signals",
        drawing=bool(inputs.drawing),
        has_subject_ids=inputs.subjects is not None,
        discrete=tuple(channel if isinstance(channel, str) else channels[channel] for channel in discrete),
        time_locked=bool(inputs.time_locked),
        label_type="str" if inputs.y is None else _infer_label_type(inputs.y),
    )


def _infer_label_type(y: Any) -> LabelType:
    column = np.asarray(y)
    column = np.array(column.ravel().tolist()) if column.dtype == object else column
    return _LABEL_TYPES.get(column.dtype.kind, "str")


def _split_samples(X: Any) -> tuple[Any, bool]:
    """Return each sample as (channel, time) without its NaN padding, and whether `X` is a feature table."""
    is_list = isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 1)
    if is_list and len(X) and _to_float_array(X[0]).ndim == 2:
        samples = [_to_float_array(sample, f"X[{index}]", ndims=(2,)) for index, sample in enumerate(X)]
    elif (samples := _to_float_array(X, ndims=(2, 3))).ndim == 2 or not np.isnan(samples[:, 0, -1]).any():
        return np.atleast_3d(samples), samples.ndim == 2
    # A sample that is all NaN stays whole, so that `check_values` refuses it.
    return [stripped if (stripped := strip_padding(sample)).size else sample for sample in samples], False


def _to_float_array(values: Any, name: str = "X", *, ndims: Sequence[int] = ()) -> Any:
    try:
        array = np.asarray(_fill_masked_values(values))
        dtype = np.float32 if array.dtype == np.float32 else np.float64
        array = array.astype(dtype, "C", "unsafe" if array.dtype == object else "same_kind", copy=False)
    except TypeError, ValueError:
        raise InputError(f"{name} is not an array of real numbers. {_SHAPE_ADVICE}") from None
    if not array.size:
        raise InputError(f"{name} holds no values. {_SHAPE_ADVICE}")
    if ndims and array.ndim not in ndims:
        raise InputError(f"{name} has the shape {array.shape}. {_SHAPE_ADVICE}")
    return array


def _fill_masked_values(values: Any, dtype: type = np.float64) -> Any:
    """Replace the masked values of an array, or of a nested list of arrays, by NaN."""
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        return np.ma.filled(values if values.dtype.kind in "fc" else values.astype(dtype), np.nan)
    if isinstance(values, list | tuple) and values and isinstance(values[0], np.ndarray | list | tuple):
        return list(map(_fill_masked_values, values))
    return values


def _normalise_text(value: object) -> str:
    """Strip and compose the text of `value`, as the readers do with a cell."""
    return unicodedata.normalize("NFC", str(value).strip())


def _check_column(name: str, values: Any, count: int) -> Array:
    column = np.asarray(_fill_masked_values(values, object))
    if column.shape != (count,):
        raise InputError(f"{name} has shape {column.shape}. Give a value for each of the {count} samples.")
    return column


def _convert_identifiers(name: str, values: Any, count: int) -> list[str]:
    try:
        distinct, codes = np.unique(_check_column(name, values, count), return_inverse=True)
        is_valid = (distinct == distinct).all() and distinct[0] is not None  # NaN differs from itself
    except TypeError:
        is_valid = False
    texts = list(map(_normalise_text, distinct)) if is_valid else []
    # numpy converts a NaN in a list of strings to "nan".
    markers = MISSING_NAMES if name == "subjects" else {"nan"}
    if not is_valid or not markers.isdisjoint(map(str.casefold, texts)):
        raise InputError(f"{name} has missing values or mixed types. Give every sample one, all of one type.")
    return np.array(texts, object)[codes].tolist()


def _convert_targets(values: Any, count: int) -> list[Any]:
    column = _check_column("target", values, count)
    try:
        return np.asarray_chkfinite(column, np.float64).tolist()
    except TypeError, ValueError:
        raise InputError("target must hold a finite number for every sample. Pass classes as y.") from None

"""The reader for BrainVision, EEGLAB, FIF and GDF. Values keep the unit that the file states."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from synth.cohort.channels.units import FIF_UNITS, get_conversion_factor
from synth.cohort.readers.annotations import Event, decode_trigger, make_indexer, place_events
from synth.cohort.readers.base import Record, Source
from synth.cohort.readers.cells import format_cell
from synth.cohort.readers.channels import check_stated_rate, resolve_channel_names
from synth.cohort.readers.flags import FlagReader, extract_gaps, is_flag, select_signals
from synth.cohort.readers.names import find_name, require_name
from synth.cohort.readers.parsing.text import decode_text
from synth.cohort.readers.parsing.variables import encode_cells, read_variables
from synth.errors import InputError, import_optional, suggest_name

_FIF_SUFFIXES = (".fif", ".fif.gz")
_PAUSE_CODES = {".set": ("-99", "-99.0"), ".gdf": ("32766",)}
_GDF_UNITS = {4256: "V", 4274: "mV", 4275: "uV", 4276: "nV"}  # by the codes of GDF 2
_MAX_MARKER_SECONDS = 0.02  # these formats cannot omit a duration, so such a marker lasts until the next


class MneReader(FlagReader):
    """`label` is `annotations`, a trigger channel, or a metadata column of a file of epochs.

    With `annotations`, an epoch gets the name of its event at time 0. The parts of a split FIF file are read
    once. Events in an `-annot.fif` are shifted by the time that was cropped from the recording; if neither
    file has a date and that is ambiguous, set `events.origin`.
    """

    def read(self, path: Path, source: Source) -> Iterator[Record]:
        if self.holds_only_annotations(path):
            raise InputError(
                "contains only annotations. Exclude it from cohort.files, or name it as cohort.events."
            )
        data = _open_file(path)
        names, rate = resolve_channel_names(data.ch_names, source), float(data.info["sfreq"])
        check_stated_rate(rate, source, tolerance=1e-5)
        types = zip(names, data.get_channel_types(), strict=True)
        triggers = [name for name, channel_type in types if channel_type == "stim"]
        indices, channels, repairs = select_signals(names, source, non_signals=triggers)
        units, factors = zip(*_iter_units(data, path), strict=True)
        values = data.get_data(picks=indices, verbose="error")
        values *= np.array(factors)[indices, None]
        record = Record(values, channels, [units[index] for index in indices], rate, repairs=repairs)
        record.available_channels = [name for name in names if name not in (*triggers, source.trigger)]
        self.apply_bad_channels(record, _list_bad_channels(data.info, source), source)
        if values.ndim == 3:
            epochs = zip(record.values, _list_epoch_fields(data, path, source), strict=True)
            for number, (epoch, fields) in enumerate(epochs, 1):
                yield replace(record, values=epoch, name=str(number), fields=fields, time_locked=True)
            return
        used = {
            data.ch_names[index]
            for index, name in zip(indices, channels, strict=True)
            if name in record.channels
        }
        to_index = make_indexer(rate, start=data.first_time)
        events = extract_gaps(
            record, _list_events(data.annotations, path, used), to_index, keep_bad=self.keep_bad
        )
        if source.trigger and source.reads_events:
            index = require_name(source.trigger, names, "channel")
            codes = data.get_data(picks=[index], verbose="error")[0] * factors[index]
            place_events(record, decode_trigger(codes, rate), make_indexer(rate))
        elif source.reads_annotations:
            place_events(record, events, to_index)
        yield record

    def holds_only_annotations(self, path: Path) -> bool:
        return path.name.removesuffix(".gz").endswith(("-annot.fif", "_annot.fif"))

    def list_bad_channels(self, path: Path, source: Source) -> list[str]:
        if not path.name.lower().endswith(_FIF_SUFFIXES):
            return []
        return _list_bad_channels(_import_mne(path).io.read_info(path, verbose="error"), source)

    def select_files(self, paths: Sequence[Path], source: Source) -> Sequence[Path]:
        """Omit the later parts of a split FIF file, which are read with the first."""
        available, later_parts = set(paths), set()
        for path in paths:
            if (first := _get_first_part(path)) in available:
                with suppress(Exception):  # `read` reports the unreadable files
                    # A name such as s1-2.fif can also be a recording of its own.
                    is_certain = re.search(r"_split-|epo-\d+\.fif", path.name)
                    if is_certain or path.name in (part.name for part in _open_file(first).filenames):
                        later_parts.add(path)
        if not source.is_training and not source.reads_annotations:
            later_parts.update(filter(self.holds_only_annotations, paths))
        return [path for path in paths if path not in later_parts] or paths

    def sidecars(self, path: Path, source: Source) -> list[Path]:
        suffix = path.suffix.lower()
        if suffix == ".vhdr" and path.is_file():
            names = re.findall(r"(?m)^(?:Data|Marker)File=(.*?)\s*$", path.read_text("utf-8", "replace"))
            return [path.parent / name for name in (*names, f"{path.stem}.eeg", f"{path.stem}.vmrk")]
        if path.name.endswith(_FIF_SUFFIXES):
            return sorted(part for part in path.parent.glob("*-[0-9]*fif*") if _get_first_part(part) == path)
        return [path.with_suffix(".fdt")] if suffix == ".set" else []


def read_mne_annotations(path: Path, signal_path: Path) -> tuple[list[Event], float, bool]:
    """Return the events, the time of the first sample on their clock, and whether that time is certain."""
    annotations = _import_mne(path).read_annotations(path)
    events = _list_events(annotations, path)
    if not signal_path.name.lower().endswith(_FIF_SUFFIXES):
        return events, 0.0, True
    raw = _open_file(signal_path)
    if date := raw.info["meas_date"]:  # as `Raw.set_annotations` does
        origin = annotations.orig_time
        return events, (date - origin).total_seconds() + raw.first_time if origin else 0.0, True
    # Without a date, onsets count from before any cropping only if they were saved from `Raw.annotations`.
    onsets = raw.annotations.onset
    is_copy = len(onsets) == len(annotations) and np.allclose(onsets, annotations.onset)
    return events, raw.first_time, bool(is_copy or annotations.orig_time)


def _import_mne(path: Path) -> Any:
    return import_optional("mne", extra="mne", purpose=f"a {path.suffix} file")


def _open_file(path: Path) -> Any:
    mne = _import_mne(path)
    if re.search(r"epo(-\d+)?\.fif(\.gz)?$", path.name):
        return mne.read_epochs(path, verbose="error")
    try:
        return mne.io.read_raw(path, verbose="error")
    except TypeError:  # raised for an EEGLAB file that contains epochs
        if path.suffix.lower() != ".set":
            raise
        return mne.io.read_epochs_eeglab(path, verbose="error")


def _get_first_part(path: Path) -> Path | None:
    """Return the name of the first part, if `path` is named like a later part of a split FIF file."""
    if match := re.fullmatch(r"(.*_split-)(\d+)(_\w+\.fif(?:\.gz)?)", path.name):
        return path.with_name(f"{match[1]}{1:0{len(match[2])}}{match[3]}") if int(match[2]) > 1 else None
    match = re.fullmatch(r"(.+)-\d+(\.fif|\.fif\.gz|\.gz)", path.name)
    return match and path.with_name(match[1] + match[2])


def _list_bad_channels(info: Any, source: Source) -> list[str]:
    names = zip(info["ch_names"], resolve_channel_names(info["ch_names"], source), strict=True)
    return [name for stored_name, name in names if stored_name in info["bads"]]


def _iter_units(data: Any, path: Path) -> Iterator[tuple[str, float]]:
    """Yield the unit of each channel, and the factor that converts MNE's values to it."""
    suffix, stated_units = path.suffix.lower(), getattr(data, "_orig_units", None) or {}
    if suffix == ".gdf":  # MNE converts only some voltages, and calls every channel's unit V
        for unit, gain in zip(
            _read_gdf_units(path, len(data.ch_names)), data._raw_extras[0]["units"], strict=True
        ):
            volts = get_conversion_factor(unit, "V")
            yield "V" if volts else unit, (volts or 1) / gain
        return
    for channel in data.info["chs"]:
        si_unit = FIF_UNITS.get(channel["unit"], "")
        unit = re.sub("[µμ]", "u", stated_units.get(channel["ch_name"], si_unit))
        if suffix == ".set":  # MNE scales every channel as if it were in microvolts
            yield "uV" if si_unit == "V" else "", 1e6
        elif suffix == ".vhdr" and not si_unit:
            yield unit.replace("n/a", ""), 1 / channel["range"]
        else:
            factor = get_conversion_factor(si_unit, unit)
            yield (unit, factor) if si_unit and factor else (si_unit, 1.0)


def _read_gdf_units(path: Path, count: int) -> list[str]:
    with path.open("rb") as file:
        is_version_1 = float(file.read(8)[4:]) < 1.9
        file.seek(256 + 96 * count)
        texts = [decode_text(file.read(8 if is_version_1 else 6)).strip("\0 ") for _ in range(count)]
        codes = [0] * count if is_version_1 else np.frombuffer(file.read(2 * count), "<u2").tolist()
    return [_GDF_UNITS.get(code, text) for code, text in zip(codes, texts, strict=True)]


def _list_events(annotations: Any, path: Path, channels: set[str] | None = None) -> list[Event]:
    """Omit the flags that concern none of `channels`."""
    events = []
    for annotation in annotations:
        onset, duration = float(annotation["onset"]), float(annotation["duration"])
        text = str(annotation["description"]).strip()
        text = "boundary" if text in _PAUSE_CODES.get(path.suffix.lower(), ()) else text
        text = re.sub("(?i)^bad", "BAD", text)  # in MNE, any text with this prefix is a flag
        if not is_flag(text):
            events.append(Event(onset, onset + duration if duration > _MAX_MARKER_SECONDS else np.nan, text))
        elif not (channels and annotation.get("ch_names") and channels.isdisjoint(annotation["ch_names"])):
            events.append(Event(onset, onset + duration, text))
    return events


def _list_epoch_fields(epochs: Any, path: Path, source: Source) -> list[dict[str, str]]:
    """Return the fields of each epoch, from the metadata columns that `source` names or from its event."""
    names = [] if epochs.metadata is None else list(map(str, epochs.metadata.columns))
    columns: dict[str, list[str]] = {}
    for field, name in (
        {name: name for name in (*source.covariates, *source.where)} | source.column_fields
    ).items():
        if (index := find_name(name, names)) is not None:
            cells = epochs.metadata.iloc[:, index]
            columns[field] = list(map(format_cell, cells.astype(object).where(cells.notna(), "")))
        elif field == "label" and name in ("annotations", *epochs.ch_names):
            columns[field] = _list_locking_events(epochs, path)
        elif field in source.column_fields and name != "annotations" and source.is_training:
            raise InputError(
                f"has no metadata column {name}. {suggest_name(name, names)} "
                "To label the epochs by their events, set cohort.label=annotations."
            )
    return [{field: cells[row] for field, cells in columns.items()} for row in range(len(epochs))]


def _list_locking_events(epochs: Any, path: Path) -> list[str]:
    """Return the name of each epoch's event at time 0. For EEGLAB, MNE joins all its events with "/"."""
    event_names = {code: name for name, code in epochs.event_id.items()}
    labels = [event_names[code] for code in epochs.events[:, 2]]
    if path.suffix.lower() != ".set" or not any("/" in label for label in labels):
        return labels
    variables = {name.removeprefix("EEG."): values for name, values in read_variables(path).items()}
    for row, label in enumerate(labels):
        types, parts = encode_cells(variables[f"epoch.{row + 1}.eventtype"]).to_list(), label.split("/")
        latencies = encode_cells(variables.get(f"epoch.{row + 1}.eventlatency", np.zeros(0))).to_list()
        if len(types) > 1:
            if len(latencies) != len(types):
                raise InputError(
                    f"epoch {row + 1} has the events {label}, but no eventlatency for each. Export it again."
                )
            distances = np.abs(np.array(latencies, np.float64))
            names = np.array(parts if len(parts) == len(types) else types)
            labels[row] = "/".join(dict.fromkeys(names[distances == distances.min()]))
    return labels

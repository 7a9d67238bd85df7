"""The reader for EDF, EDF+ and BDF.

edfio reads the signals. Annotations and truncation are handled here, because edfio decodes annotations only
as UTF-8 and only warns about a truncated file.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

from synth.cohort.readers.annotations import Event, decode_trigger, make_indexer, place_events
from synth.cohort.readers.base import Record, Source
from synth.cohort.readers.channels import resolve_channel_names, stack_channels
from synth.cohort.readers.flags import FlagReader, extract_gaps, select_signals
from synth.cohort.readers.names import require_name
from synth.cohort.readers.parsing.text import decode_text
from synth.core import lazy
from synth.core.arrays import Array
from synth.errors import InputError

# A time-stamped annotation list (TAL) of the EDF+ standard: onset, optional duration and texts.
_SECONDS = rb"(?:\d{1,20}+(?:\.\d{0,40}+)?|\.\d{1,40}+)"
_ONSET = re.compile(rb"[-+]%b(?=[\x14\x15])" % _SECONDS)
_TAL = re.compile(rb"([-+]%b)(?:\x15(%b)?)?\x14++([^\x00]++)" % (_SECONDS, _SECONDS))


class EdfReader(FlagReader):
    """Channels of different rates are resampled to the highest rate among those selected.

    An event without a duration lasts until the next, and one of duration 0 labels nothing. Events in a
    separate file are shifted by the difference of the two start times.
    """

    def read(self, path: Path, source: Source) -> Iterator[Record]:
        is_bdf, annotation_bytes = _read_annotation_bytes(path)
        edf = (lazy.edfio.read_bdf if is_bdf else lazy.edfio.read_edf)(path, header_encoding="latin-1")
        if not edf.signals:
            raise InputError(
                "contains only annotations, and no unique signal file has the same path fields. "
                "Exclude it from cohort.files, or name it as cohort.events."
            )
        names = resolve_channel_names([_decode_header(label) for label in edf.labels], source)
        unique_names = list(names)  # an exact copy of a channel does not make its name ambiguous
        for index, first in enumerate(map(names.index, names)):
            if first < index and np.array_equal(edf.signals[first].digital, edf.signals[index].digital):
                unique_names[index] = ""
        selection = select_signals(unique_names, source)
        signals = [edf.signals[index] for index in selection.indices]
        for name, signal in zip(selection.names, signals, strict=True):
            if signal.physical_min == signal.physical_max or signal.digital_min == signal.digital_max:
                raise InputError(
                    f"cannot be calibrated: channel {name} has the same minimum and maximum in its header. "
                    "Export it again, or exclude the file or the channel."
                )
            if not signal.samples_per_data_record:
                raise InputError(f"channel {name} has no samples. Select the others with cohort.channels.")
        rates = [signal.sampling_frequency for signal in signals]
        record = stack_channels([signal.data for signal in signals], rates, selection, source)
        record.units = [_decode_header(signal.physical_dimension) for signal in signals]
        record.available_channels = names
        if "+D" in edf.reserved:
            _add_pauses(record, annotation_bytes, max(rates))
        to_index = make_indexer(record.rate, record.times, start=_parse_first_onset(annotation_bytes))
        events = extract_gaps(record, _parse_events(annotation_bytes), to_index, keep_bad=self.keep_bad)
        if source.trigger and source.reads_events:
            trigger = edf.signals[require_name(source.trigger, names, "channel")]
            # BioSemi stores the amplifier's state in the high bits.
            codes = trigger.digital & 0xFFFF if is_bdf and trigger.label == "Status" else trigger.data
            place_events(record, decode_trigger(codes, trigger.sampling_frequency), make_indexer(record.rate))
        elif source.reads_annotations:
            place_events(record, events, to_index)
        yield record

    def holds_only_annotations(self, path: Path) -> bool:
        with suppress(OSError, ValueError), path.open("rb") as file:
            signal_count = int(file.read(256)[252:])
            return signal_count > 0 and all(b"DF Annotations" in file.read(16) for _ in range(signal_count))
        return False

    def select_files(self, paths: Sequence[Path], source: Source) -> Sequence[Path]:
        if source.is_training or source.reads_annotations:
            return paths
        return [path for path in paths if not self.holds_only_annotations(path)] or paths


def read_edf_annotations(path: Path, signal_path: Path) -> tuple[list[Event], float, bool]:
    """Return the events, the time of the first sample on their clock, and whether that time is certain."""
    annotation_bytes, starts = _read_annotation_bytes(path)[1], []
    for header_path in (signal_path, path):
        with suppress(ValueError), header_path.open("rb") as file:
            starts.append(datetime.strptime(file.read(184)[168:].decode(), "%d.%m.%y%H.%M.%S"))
    if len(starts) < 2:
        return _parse_events(annotation_bytes), _parse_first_onset(annotation_bytes), True
    offset = (starts[0] - starts[1]).total_seconds()
    if any(start.year == 1985 for start in starts):  # an anonymised date: use only the time of day
        offset = (offset + 43_200) % 86_400 - 43_200
    # A header states whole seconds, and the first onset the fraction.
    fraction = _parse_first_onset(_read_annotation_bytes(signal_path, max_records=1)[1])
    return _parse_events(annotation_bytes), offset + fraction, True


def _decode_header(text: str) -> str:
    """The standard requires ASCII, but devices write µV in several encodings."""
    return decode_text(text.encode("latin-1"))


def _parse_first_onset(annotation_bytes: Array) -> float:
    match = _ONSET.match(annotation_bytes[0].tobytes())
    return float(match[0]) if match else 0.0


def _parse_events(annotation_bytes: Array) -> list[Event]:
    return [
        Event(float(onset), float(onset) + float(duration or "nan"), text.strip())
        for onset, duration, texts in _TAL.findall(annotation_bytes.tobytes())
        for text in filter(None, decode_text(texts).split("\x14"))
    ]


def _add_pauses(record: Record, annotation_bytes: Array, rate: float) -> None:
    """Set the gaps and times of a discontinuous recording (EDF+D) from the onsets of its data records."""
    matches = [_ONSET.match(row.tobytes()) for row in annotation_bytes]
    onsets = np.array([float(match[0]) if match else np.nan for match in matches])
    size = record.values.shape[1] // len(onsets)
    pauses = np.diff(onsets, prepend=onsets[0] - size / rate) * rate - size  # in samples
    if not (is_valid := pauses > -0.5).all():
        number = is_valid.argmin() + 1
        raise InputError(
            f"data record {number} has no onset, or overlaps the one before it. Export it again."
        )
    if len(starts := np.flatnonzero(pauses > 0.5) * size):
        delays = np.rint(np.cumsum(np.where(pauses > 0.5, pauses, 0))).repeat(size)
        record.times = (np.arange(len(delays)) + delays) / rate
        record.gaps = [(start, start) for start in starts.tolist()]
        record.repairs = [*record.repairs, f"took its {len(starts)} pause(s) between data records as gaps"]


def _read_annotation_bytes(path: Path, max_records: int | None = None) -> tuple[bool, Array]:
    """Return whether the file is BDF, and the (data record, byte) contents of its annotation signals."""
    with path.open("rb") as file:
        header = file.read(256)
        is_bdf = header.startswith(b"\xff")
        sample_bytes = 3 if is_bdf else 2
        try:
            expected_count, signal_count = int(header[236:244]), int(header[252:256])
            labels = [file.read(16) for _ in range(signal_count)]
            file.seek(256 + 216 * signal_count)
            offsets = list(accumulate((sample_bytes * int(file.read(8)) for _ in labels), initial=0))
            header_bytes, duration = int(header[184:192]), float(header[244:252])
            has_duration = 0 < duration < np.inf or all(b"DF Annotations" in label for label in labels)
            is_ordered = all(start <= stop for start, stop in pairwise(offsets))
            if not (labels and has_duration and is_ordered and header_bytes >= 256 * (signal_count + 1)):
                raise ValueError
        except ValueError:
            raise InputError("has no valid EDF or BDF header. Restore it, or check cohort.reader.") from None
    record_count = max(path.stat().st_size - header_bytes, 0) // max(1, offsets[-1])
    if record_count < max(expected_count, 1):
        raise InputError(f"is cut off after {record_count} of its {expected_count} data records. Restore it.")
    signal_spans = zip(labels, pairwise(offsets), strict=True)
    data = np.memmap(path, np.uint8, "r", header_bytes, (record_count, offsets[-1]))[:max_records]
    blocks = [data[:, start:stop] for label, (start, stop) in signal_spans if b"DF Annotations" in label]
    terminator = np.zeros((len(data), 1), np.uint8)
    return is_bdf, np.hstack([part for block in blocks for part in (block, terminator)] or [terminator])

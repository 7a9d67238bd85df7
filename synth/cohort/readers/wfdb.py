"""The reader for WFDB records. With `label: annotations`, rhythm notes give the labels."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

import numpy as np

from synth.cohort.readers.annotations import Event, decode_trigger, make_indexer, place_events
from synth.cohort.readers.base import COLUMN_KEYS, Reader, Record, Source
from synth.cohort.readers.channels import resolve_channel_names, stack_channels
from synth.cohort.readers.flags import select_signals
from synth.cohort.readers.names import require_name
from synth.core import lazy
from synth.errors import InputError


class WfdbReader(Reader):
    """`cohort.files` matches the .hea files. Channels of different rates are resampled to the highest.

    A rhythm lasts from a `+` annotation such as `(AFIB` until the next.
    """

    annotator: str = "atr"  # the extension of the annotation file

    ignores: ClassVar[frozenset[str]] = COLUMN_KEYS

    def read(self, path: Path, source: Source) -> Iterator[Record]:
        if path.suffix != ".hea":
            raise InputError("is not a .hea file (lower case, as WFDB requires). Correct cohort.files.")
        # The uniform layout would average the samples of each frame.
        stored = lazy.wfdb.read_record(path.absolute(), layout="expanded")
        signals, values = stored.metadata.signals, stored.signals.values
        frame_rate = float(stored.metadata.fs)
        rates = [frame_rate * count for count in stored.signals.samples_per_frame]
        names = [signal.name or str(number) for number, signal in enumerate(signals, 1)]
        names = resolve_channel_names(names, source)
        selection = select_signals(names, source)
        channels = [np.ma.filled(values[index], np.nan) for index in selection.indices]
        selected_rates = [rates[index] for index in selection.indices]
        record, rate = stack_channels(channels, selected_rates, selection, source), max(selected_rates)
        record.units = [signals[index].units or "" for index in selection.indices]
        record.available_channels = names
        if source.trigger and source.reads_events:
            index = require_name(source.trigger, names, "channel")
            place_events(
                record, decode_trigger(np.ma.filled(values[index], 0), rates[index]), make_indexer(rate)
            )
        elif source.reads_annotations:
            place_events(record, list(self._iter_rhythms(path, frame_rate)), make_indexer(rate))
        yield record

    def _iter_rhythms(self, path: Path, frame_rate: float) -> Iterator[Event]:
        """A rhythm starts at a "+" annotation with a note such as "(AFIB", and lasts until the next one."""
        annotation_path = path.absolute().with_suffix(f".{self.annotator}")
        annotations = lazy.wfdb.read_annotations(annotation_path, annotator=self.annotator)
        onsets = (annotations.sample / (annotations.fs or frame_rate)).tolist()
        for onset, symbol, note in zip(onsets, annotations.symbol, annotations.aux_note, strict=True):
            if symbol == "+" and note and note.startswith("("):
                yield Event(onset, np.nan, note[1:].strip("\0 "))

    def sidecars(self, path: Path, source: Source) -> list[Path]:
        if path.suffix != ".hea":
            return []
        annotation_paths = [path.with_suffix(f".{self.annotator}")] if source.label or source.task else []
        return [*_iter_signal_files(path, include_segments=True), *annotation_paths]


def _iter_signal_files(header: Path, *, include_segments: bool) -> Iterator[Path]:
    """Yield the files that a header references, without the slow import of wfdb."""
    try:
        lines = [line.split() for line in header.read_text("latin-1").splitlines()]
    except OSError:
        return
    names = [tokens[0] for tokens in lines if tokens and not tokens[0].startswith("#")]
    for name in names[1:]:
        if "/" not in names[0]:
            yield header.parent / name
        elif include_segments:
            yield header.parent / f"{name}.hea"
            yield from _iter_signal_files(header.parent / f"{name}.hea", include_segments=False)

"""Inference of the reader and its keys from the contents of a few files."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from synth.cohort.drafting.columns import draft_clock, draft_table, is_code
from synth.cohort.drafting.draft import UNANSWERED, Draft, infer_field
from synth.cohort.readers.base import Source
from synth.cohort.readers.formats import SPREADSHEET_SUFFIXES, infer_reader
from synth.cohort.readers.names import normalise_name
from synth.cohort.readers.parsing.timestamps import parse_time_unit
from synth.cohort.readers.parsing.variables import list_signal_variables, read_variables
from synth.cohort.readers.roles import find_non_signals, is_time_name
from synth.core.arrays import Array
from synth.errors import format_names, prefix_read_errors

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".csv.gz", ".tsv.gz", ".txt.gz", *SPREADSHEET_SUFFIXES)
_RATE_NAME = re.compile(r"fs|sfreq|s?rate|sampl\w*(rate|freq\w*)")
_RATE_QUESTION = "the files state no rate. How many samples a second?"
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")


def draft_reader(draft: Draft, suffix: str, paths: Sequence[Path], *, has_rhythms: bool) -> None:
    reader = infer_reader(paths[0].name.strip())
    reader = reader or ("table" if suffix in TABLE_SUFFIXES or _is_text(paths[0]) else "binary")
    draft.set_key("reader", reader)
    if reader == "table":
        draft_table(draft, paths)
    elif reader == "svc":
        question = "a tablet's timestamps are uneven. At how many samples a second should they be used?"
        draft.add_question("rate", question, 100)
    elif reader == "binary":
        question = 'which type and shape do these raw numbers have? As in {dtype: "<i2", shape: [-1, 8]}'
        draft.add_question("options", question)
        draft.add_question("source_rate", _RATE_QUESTION, 100)
    elif reader == "array":
        _draft_arrays(draft, prefix_read_errors(paths[0], partial(read_variables, paths[0])))
    elif reader != "ucr":
        _draft_from_headers(draft, reader, paths[:8], has_rhythms=has_rhythms)


def _is_text(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(1 << 14)
    return b"\n" in head and not _CONTROL_BYTE.search(head)


def _draft_arrays(draft: Draft, variables: dict[str, Array]) -> None:
    leaves = {name: name.rpartition(".")[2] for name in variables}
    signals = list_signal_variables(variables)
    vectors = {leaves[name]: name for name in reversed(signals) if variables[name].squeeze().ndim == 1}
    roles = find_non_signals({leaf: [variables[vectors[leaf]].ravel()] for leaf in vectors}, is_signal=True)
    clocks = [vectors[leaf] for leaf in roles if roles[leaf] == "time"]
    time = next((name for name in clocks if is_time_name(leaves[name])), None)
    rate = next((name for name in variables if _RATE_NAME.fullmatch(normalise_name(leaves[name]))), None)
    signals = [name for name in signals if leaves[name] not in roles and not infer_field(leaves[name])]
    largest = max(signals, key=lambda name: variables[name].size, default="")
    shape = variables[largest].squeeze().shape if largest else ()
    length = variables[time].size if time else max(shape, default=0)
    for name, values in variables.items():
        key, is_per_sample = infer_field(leaves[name]), len(shape) < 3 and 1 < values.size == length
        if key and key not in draft.keys and (key == "label" or not is_per_sample):
            draft.set_key(key, name, "a variable")
        elif is_per_sample and not key and name != time and is_code([values.ravel()]):
            draft.column_values[name] = [f"{value:g}" for value in np.unique(values)]
    signals = [name for name in signals if name not in draft.column_values]
    options: dict[str, Any] = {"rate": rate} if rate and not time else {}
    # With a clock, the signals are the variables of its length in its group.
    group = (time or largest).rpartition(".")[0]
    aligned = [name for name in signals if length in variables[name].shape]
    channels = [name for name in aligned if name.rpartition(".")[0] == group]
    omitted = format_names([name for name in signals if name not in channels], max_count=6)
    if len(signals) > 1 and channels and len(shape) < 3 and (time or len(shape) == 1):
        draft.set_key("channels", channels, f"without {omitted}" if len(channels) < len(signals) else "")
    elif largest:
        options |= {"variable": largest} if len(variables) > 1 else {}
        if variables[largest].ndim == len(shape) == 2 and shape[0] > shape[1]:
            options["axes"] = ["time", "channel"]
    candidates = format_names(signals, max_count=6)
    if "variable" in options and sum(variables[name].size >= length for name in signals) > 1:
        draft.add_question("options", f"which variable holds the signals? {candidates}", options)
        draft.keys["options"] = options | {"variable": UNANSWERED}
    elif options:
        is_choice = "variable" in options and len(signals) > 1
        draft.set_key("options", options, f"the largest of {candidates}" if is_choice else "")
    if time:
        draft.set_key("time", time)
        draft_clock(draft, time, [variables[time].ravel()], parse_time_unit(leaves[time]))
    elif not rate:
        draft.add_question("source_rate", _RATE_QUESTION, 100)


def _draft_from_headers(draft: Draft, reader: str, paths: Sequence[Path], *, has_rhythms: bool) -> None:
    source = Source.from_mapping({"root": ".", "reader": reader})
    records = [
        prefix_read_errors(path, partial(next, iter(source.plugin.read(path, source))))
        for path in paths
        if not source.plugin.holds_only_annotations(path)
    ]
    if records:
        channels, rate = records[0].channels, min(record.rate or 0 for record in records)
        is_uniform = all(record.channels == channels for record in records)
        if reader == "mne" and (is_uniform or source.plugin.resolve_channels(paths, source)):
            draft.comments["reader"] = "it reads every channel that no file marks as bad"
        elif shared := [name for name in channels if all(name in record.channels for record in records)]:
            draft.set_key("channels", shared, "those that the first files all have")
        else:
            names = format_names(channels, max_count=8)
            draft.add_question("channels", f"the files have no channel in common. The first has {names}")
        draft.set_key("rate", rate, "Hz: the lowest that those files state")
    if has_rhythms or len(records) < len(paths):
        draft.set_key("label", "annotations")

"""The reader for the UCR and UEA archives: .ts, .tsv and .arff files with one series per line."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

import numpy as np

from synth.cohort.readers.base import COLUMN_KEYS, Reader, Record, Source
from synth.cohort.readers.channels import select_channels, strip_padding
from synth.cohort.readers.names import make_numbered_names
from synth.cohort.readers.parsing.text import read_text
from synth.core.arrays import Array
from synth.errors import InputError


class UcrReader(Reader):
    """Labelled series in `.ts` (no timestamps), `.tsv` or `.arff`, at 1 Hz or `source_rate`."""

    ignores: ClassVar[frozenset[str]] = COLUMN_KEYS | {"label", "task"}

    def read(self, path: Path, source: Source) -> Iterator[Record]:
        suffix, lines = path.suffix.lower(), [line.strip() for line in read_text(path).split("\n")]
        rows = [(number, line) for number, line in enumerate(lines, 1) if line and line[0] not in "#%@"]
        if not rows:
            raise InputError("contains no series. Restore it, or move it out of cohort.root.")
        header = "".join(" ".join(line.split()) + "\n" for line in lines[: rows[0][0]] if line[:1] == "@")
        has_labels, has_equal_lengths, classes = _parse_header(header, suffix)
        for index, (number, line) in enumerate(rows):
            try:
                values, label = _parse_series(line, number, suffix, has_labels=has_labels)
            except InputError:
                raise
            except ValueError as error:
                raise InputError(f"line {number} is damaged or cut off ({error!s:.80}). Fix it.") from None
            if index == 0:
                shape, names = values.shape, source.columns or make_numbered_names(len(values))
                indices, channels, repairs = select_channels(names, source)
            if len(values) != len(names) or (has_equal_lengths and values.shape != shape):
                raise InputError(
                    f"line {number} has {len(values)} channels of {values.shape[1]} samples, unlike the "
                    "preceding lines or cohort.columns. Correct it, or restore the file if it is cut off."
                )
            if classes and label.casefold() not in classes:
                raise InputError(f"line {number} has the class {label[:40]!r}. Add it to the file's header.")
            fields = {"label": classes.get(label.casefold(), label)} if has_labels else {}
            values = strip_padding(values[indices])
            yield Record(values, channels, rate=1.0, name=str(index + 1), fields=fields, repairs=repairs)


def _parse_header(header: str, suffix: str) -> tuple[bool, bool, dict[str, str]]:
    """Return whether the series have labels and equal lengths, and the classes by case-folded name."""
    lowercase = header.lower()
    if "@timestamps true" in lowercase:
        raise InputError("has a timestamp on each value, which is unsupported. Save it as a long table.")
    if re.search(r"@targetlabel true|@attribute target (numeric|real)\n@data", lowercase):
        raise InputError("has targets for regression, which are not classes. Use a classification dataset.")
    if suffix == ".ts":
        match = re.search(r"@classlabel true (.*)", header, re.IGNORECASE)
        names = match[1].split() if match else []
    else:
        match = re.search(r"\{(.*)\}\n@data", header, re.IGNORECASE)
        names = [name.strip(" '\"") for name in match[1].split(",")] if match else []
    classes = {name.casefold(): name for name in names}
    if len(classes) < len(names):
        classes = {}  # classes that differ only by case keep the spelling of each line
    return "@classlabel false" not in lowercase, suffix != ".ts" or "@equallength true" in lowercase, classes


def _parse_series(line: str, number: int, suffix: str, *, has_labels: bool) -> tuple[Array, str]:
    if suffix == ".ts":
        channels = line.split(":")
        label = channels.pop() if has_labels else ""
    elif suffix == ".arff":
        body, _, label = line.rpartition(",")
        channels = body.strip("'\"").split("\\n")  # a multivariate series is one quoted cell
    else:
        label, *cells = line.replace(",", " ").split()
        channels = [",".join(cells)]
        if re.fullmatch(r"[-+]?\d+\.\d+(e[-+]\d+)?", label):  # older files write class 1 as 1.0000000e+00
            label = f"{float(label):g}"
    if not channels or not all(channels):
        raise ValueError("it lacks values or a label")
    if len(lengths := {channel.count(",") + 1: None for channel in channels}) > 1:
        raise InputError(
            f"line {number} has channels of different lengths ({', '.join(map(str, lengths)):.60}). "
            "Resample them to one length, or restore the file if it is cut off."
        )
    rows = [channel.replace("?", "nan") for channel in channels]
    return np.loadtxt(rows, delimiter=",", comments=None, ndmin=2), label.strip(" '\"")

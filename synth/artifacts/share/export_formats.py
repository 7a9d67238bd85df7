"""Writers of the export formats. Each one returns the file name of every sample."""

import re
import unicodedata
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path

import numpy as np

from synth.artifacts.format.artifact import Artifact
from synth.artifacts.format.copies import find_copied_samples
from synth.artifacts.format.dataset import iter_signals
from synth.artifacts.format.summary import format_title, list_warnings
from synth.artifacts.share.real_windows import REAL, ROLE_COLUMNS, describe_real_windows
from synth.artifacts.storage.tables import encode_csv
from synth.core import lazy
from synth.core.arrays import Array
from synth.errors import InputError, format_names

_FLOAT32_FORMAT = "%.9g"  # enough digits for an exact round trip
_TIME_FORMAT = "%.12g"
# The svc columns after x, y and time, with the value that replaces a missing channel.
_SVC_DEFAULTS = {"pen": 1.0, "azimuth": 0.0, "altitude": 0.0, "pressure": 0.0}


def sanitise_names(names: Iterable[str], *, ascii_only: bool = False) -> dict[str, str]:
    """Map `names` to names for files and header fields, which are unique regardless of letter case."""
    safe_names, used_names = {}, set()
    for name in sorted(set(names)):
        text = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode() if ascii_only else name
        # Unlike \w, the Unicode categories include the combining marks that many scripts need.
        text = "".join(
            char if unicodedata.category(char)[0] in "LMN" or char == "-" else "_" for char in text
        )
        stem = candidate = text[:60] or "_"
        suffix = 2
        while candidate.lower() in used_names:
            candidate, suffix = f"{stem}_{suffix}", suffix + 1
        used_names.add(candidate.lower())
        safe_names[name] = candidate
    return safe_names


def describe_real_samples(dataset: Artifact) -> list[str]:
    """Return the sentences on added real windows, and on the samples that `duplicate` contributed."""
    sentences = describe_real_windows(dataset)
    if copy_count := np.count_nonzero(find_copied_samples(dataset)):
        sample_count = len(dataset) - np.count_nonzero(dataset.variables.get("origin") == REAL)
        is_chain = "'chain'" in repr(dataset.provenance.settings.get("recipe"))
        suffix = ", which later steps of a chain may have transformed" if is_chain else ""
        sentences.append(f"{copy_count} of {sample_count} samples are real recordings{suffix}.")
    return sentences


def _make_unique_name(name: str, channels: Sequence[str]) -> str:
    return _make_unique_name(f"{name}_", channels) if name in map(str.lower, channels) else name


def _format_rows(table: Array, row_format: str) -> str:
    return (row_format + "\n") * len(table) % tuple(table.ravel().tolist())


def _format_header_lines(dataset: Artifact) -> list[str]:
    """Format the id, warnings and terms, which stay in a file that is separated from its data card."""
    terms = {"Credit": dataset.traits.credit, "Licence": dataset.traits.licence}
    lines = [format_title(dataset), *list_warnings(dataset), *describe_real_samples(dataset)]
    lines += [f"{name}: {text}" for name, text in terms.items() if text]
    return [" ".join(line.split()) for line in lines]


def _get_targets(dataset: Artifact) -> tuple[str, Array]:
    """Return the name and the values of the coordinate to predict: the numeric target or the label."""
    return ("label", dataset["label"]) if dataset.targets is None else ("target", dataset.targets)


def _iter_named_samples(dataset: Artifact, format_name: str) -> Iterator[tuple[str, Array, float]]:
    """Yield the file stem, the (time, channel) values and the rate of each sample."""
    if dataset.traits.kind == "rows":
        raise InputError(
            f"--format {format_name} holds signals, and this dataset has rows. Use csv, npz or ts."
        )
    safe_labels = sanitise_names(dataset["label"], ascii_only=format_name == "wfdb")
    digit_count = len(str(len(dataset)))
    for index, (signal, label) in enumerate(zip(iter_signals(dataset), dataset["label"], strict=True)):
        suffix = f"_{safe_labels[label]}" if label else ""
        yield f"{index:0{digit_count}}{suffix}", signal.T, float(dataset["rate"][index])


def write_npz(dataset: Artifact, directory: Path) -> list[str]:
    arrays = {name: values for name, values in dataset.variables.items() if name != "label"}
    arrays |= {"y": _get_targets(dataset)[1], "about": np.array(_format_header_lines(dataset))}
    header = {"descr": "<f4", "fortran_order": False, "shape": dataset.shapes[dataset.main_variable]}
    # Deflate removes padding, but is slow on signal values and barely compresses them.
    is_padded = dataset["length"].mean() < 0.8 * dataset["length"].max()
    compression = zipfile.ZIP_DEFLATED if is_padded else zipfile.ZIP_STORED
    with zipfile.ZipFile(directory / "dataset.npz", "w", compression, compresslevel=4) as archive:
        with archive.open("X.npy", "w", force_zip64=True) as file:  # np.savez would load all samples
            np.lib.format.write_array_header_1_0(file, header)
            for block in dataset.iter_blocks(dataset.main_variable):
                file.write(block.tobytes())
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, values.astype(str) if values.dtype == object else values, allow_pickle=False)
    return ["dataset.npz"] * len(dataset)


def write_ts(dataset: Artifact, directory: Path) -> list[str]:
    is_table, channel_count = dataset.traits.kind == "rows", len(dataset.traits.channels)
    # A feature row becomes one univariate series.
    lengths, dimension_count = ({channel_count}, 1) if is_table else (set(dataset["length"]), channel_count)
    header = [f"# {line}" for line in _format_header_lines(dataset)]
    header += ["@problemName synthetic", "@timeStamps false", "@missing false"]
    multivariate = ["@univariate false", f"@dimensions {dimension_count}"]
    header += ["@univariate true"] if dimension_count == 1 else multivariate
    equal_length = ["@equalLength true", f"@seriesLength {min(lengths)}"]
    header += ["@equalLength false"] if len(lengths) > 1 else equal_length
    if dataset.targets is not None:
        header.append("@targetLabel true")
        suffixes = [f":{target!r}" for target in dataset.targets.tolist()]
    else:
        safe_labels = sanitise_names(filter(None, dataset["label"]))
        header.append(" ".join(["@classLabel", "true" if safe_labels else "false", *safe_labels.values()]))
        suffixes = [f":{safe_labels[label]}" if label else "" for label in dataset["label"]]
    file_names = ["dataset.ts"] * len(dataset)
    if "split" in dataset.variables:  # the format has no columns, and names its partitions by convention
        file_names = [f"dataset_{split.upper()}.ts" for split in dataset["split"]]
    for file_name, rows in groupby(
        zip(file_names, iter_signals(dataset), suffixes, strict=True), itemgetter(0)
    ):
        with (directory / file_name).open("w", newline="\n", encoding="utf-8") as file:
            file.write("\n".join([*header, "@data\n"]))
            for _, signal, suffix in rows:
                series = signal.T if is_table else signal
                lines = _format_rows(series, ",".join([_FLOAT32_FORMAT] * series.shape[1])).splitlines()
                file.write(f"{':'.join(lines)}{suffix}\n")
    return file_names


def write_csv(dataset: Artifact, directory: Path) -> list[str]:
    channels = dataset.traits.channels
    if dataset.traits.kind == "rows":
        target_name, targets = _get_targets(dataset)
        columns = {target_name: targets}
        if "origin" in dataset.variables:
            columns |= {name: dataset[name] for name in ROLE_COLUMNS}
        header = [*channels, *(_make_unique_name(name, channels) for name in columns)]
        rows = (
            [*row[:, 0], *cells] for row, *cells in zip(iter_signals(dataset), *columns.values(), strict=True)
        )
        (directory / "dataset.csv").write_bytes(encode_csv(chain([header], rows)))
        return ["dataset.csv"] * len(dataset)
    header_line = encode_csv([[_make_unique_name("time", channels), *channels]])
    file_names, row_format = [], ",".join([_TIME_FORMAT, *[_FLOAT32_FORMAT] * len(channels)]) + "\r"
    for stem, values, rate in _iter_named_samples(dataset, "csv"):
        table = np.column_stack([np.arange(len(values)) / rate, values])
        file_names.append(f"{stem}.csv")
        (directory / file_names[-1]).write_bytes(header_line + _format_rows(table, row_format).encode())
    return file_names


def write_svc(dataset: Artifact, directory: Path) -> list[str]:
    channels = [name.lower() for name in dataset.traits.channels]
    if dataset.traits.drawing:
        channels[:2] = "x", "y"
    if not {"x", "y"} <= set(channels) <= {"x", "y", *_SVC_DEFAULTS}:
        raise InputError(
            f"--format svc holds a pen's x and y, and only {', '.join(_SVC_DEFAULTS)} besides, but this "
            f"dataset has {format_names(dataset.traits.channels, max_count=10)}. Use csv or npz."
        )
    column_names = ("x", "y", "time", *_SVC_DEFAULTS)
    row_format = " ".join(_TIME_FORMAT if name == "time" else _FLOAT32_FORMAT for name in column_names)
    file_names = []
    for stem, values, rate in _iter_named_samples(dataset, "svc"):
        columns = {name: np.full(len(values), value) for name, value in _SVC_DEFAULTS.items()}
        columns |= dict(zip(channels, values.T, strict=True))
        columns |= {"time": np.arange(len(values)) * 1000 / rate, "pen": columns["pen"] >= 0.5}
        text = _format_rows(np.column_stack([columns[name] for name in column_names]), row_format)
        file_names.append(f"{stem}.svc")
        (directory / file_names[-1]).write_text(f"{len(values)}\n{text}", newline="\n")
    return file_names


def write_wfdb(dataset: Artifact, directory: Path) -> list[str]:
    channels = dataset.traits.channels
    safe_channels = sanitise_names(channels, ascii_only=True)
    # WFDB headers are ASCII, and an empty unit defaults to mV. NU means no unit.
    units = [re.sub("[µμ]", "u", unit) for unit in dataset.traits.units]
    units = [re.sub(r"[^\w^%/-]", "_", unit, flags=re.ASCII) or "NU" for unit in units]
    comments = [line.encode("ascii", "replace").decode() for line in _format_header_lines(dataset)]
    target_name, targets = _get_targets(dataset)
    stems = []
    for (stem, values, rate), target in zip(_iter_named_samples(dataset, "wfdb"), targets, strict=True):
        # The largest power of two that keeps the peak of each channel within 30 bits.
        gains = 2.0 ** (30 - np.frexp(np.abs(values).max(axis=0))[1].astype(float))
        lazy.wfdb.wrsamp(
            stem,
            fs=rate,
            units=units,
            sig_name=[safe_channels[name] for name in channels],
            d_signal=np.rint(values * gains).astype(np.int64),
            fmt=["32"] * len(channels),
            adc_gain=gains.tolist(),
            baseline=[0] * len(channels),
            comments=[f"{target_name.title()}: {str(target).encode('unicode_escape').decode()}", *comments],
            write_dir=str(directory),
        )
        stems.append(stem)
    (directory / "RECORDS").write_text("".join(f"{stem}\n" for stem in stems), newline="\n")
    return [f"{stem}.hea" for stem in stems]


# The writer of each format, and the description of its files in the data card.
FORMATS: dict[str, tuple[Callable[[Artifact, Path], list[str]], str]] = {
    "npz": (write_npz, "dataset.npz holds the samples as X, NaN past each length, and their targets as y."),
    "ts": (write_ts, "A .ts file holds one sample a line. Its labels keep only letters, digits, _ and -."),
    "csv": (write_csv, "A signal is one file, with time in seconds. Feature rows are all in dataset.csv."),
    "svc": (
        write_svc,
        "A sample is one file: x, y, time in ms, pen, azimuth, altitude, pressure. "
        "Where the dataset lacks a channel, pen is 1 and the others are 0.",
    ),
    "wfdb": (write_wfdb, "A sample is one record of 32-bit integers, with its target in a header comment."),
}

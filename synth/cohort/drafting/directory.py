"""The entry point of drafting, which separates a directory's recordings from its metadata tables."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from math import ceil
from pathlib import Path, PurePosixPath
from statistics import mode

from synth.cohort.drafting.contents import TABLE_SUFFIXES, draft_reader
from synth.cohort.drafting.draft import Draft
from synth.cohort.drafting.manifest import draft_bids
from synth.cohort.drafting.paths import draft_pattern
from synth.cohort.readers.formats import READER_BY_SUFFIX
from synth.cohort.readers.names import normalise_name
from synth.cohort.readers.parsing.delimited import Dialect
from synth.cohort.readers.rows import open_table
from synth.cohort.sources.discovery import walk_files
from synth.errors import InputError, format_names

_HEADER_SUFFIXES = (".hea", ".vhdr", ".set")  # these reference the data files beside them
_KNOWN_SUFFIXES = (*TABLE_SUFFIXES, *READER_BY_SUFFIX, ".fif.gz", ".dat", ".bin")
_METADATA_NAME = re.compile(r"(?i)label|manifest|participants|patients|subjects|meta|demograph|events")
_FIF_ANNOTATIONS = re.compile(r"[-_]annot\.fif$")
_MAX_SAMPLED_FILES = 24


def draft_cohort(directory: Path) -> Draft:
    """Infer the settings of the cohort in `directory`. What the files do not determine becomes a question."""
    draft, paths = Draft(), {name: path for path, name in walk_files(directory)}
    if "dataset_description.json" in paths:
        draft_bids(draft, paths)
        return draft
    suffix = _find_main_suffix(directory, paths)
    names = [name for name in paths if name.lower().endswith(suffix)]
    if suffix in TABLE_SUFFIXES and len(names) >= 4:
        depth = mode(name.count("/") for name in names)
        names = [name for name in names if not _is_metadata(name, depth)]
    if suffix in TABLE_SUFFIXES:
        outliers = _find_other_layouts({name: paths[name] for name in names})
        names = [name for name in names if name not in outliers]
    if template := _find_annotation_template(names):
        names = [name for name in names if not _FIF_ANNOTATIONS.search(name)]
        draft.set_key("events", {"file": template}, "the annotations beside each recording give the labels")
    recordings = set(names)
    tables = [name for name in paths if name.lower().endswith(TABLE_SUFFIXES) and name not in recordings]
    draft.set_key("files", f"**/*{suffix}")
    sampled_paths = [paths[name] for name in names[:: ceil(len(names) / _MAX_SAMPLED_FILES)]]
    draft_reader(draft, suffix, sampled_paths, has_rhythms=any(name.endswith(".atr") for name in paths))
    if draft.keys["reader"] != "ucr":  # each of its files contains many labelled cases
        stems = [name[: -len(suffix)] for name in names]
        draft_pattern(draft, stems, suffix, {name: paths[name] for name in tables[:20]})
    return draft


def _find_annotation_template(names: Collection[str]) -> str | None:
    """Return the `events.file` that names the MNE annotation file of every recording, if there is one."""
    annotation_names = {name: match[0] for name in names if (match := _FIF_ANNOTATIONS.search(name))}
    stems = [name.removesuffix(".fif") for name in names if name not in annotation_names]
    for ending in sorted(set(annotation_names.values())) if stems else ():
        for field, starts in (("stem", stems), ("prefix", [stem.rpartition("_")[0] for stem in stems])):
            if all(start + ending in annotation_names for start in starts):
                return f"{{{field}}}{ending}"
    return None


def _find_main_suffix(directory: Path, names: Collection[str]) -> str:
    """Prefer header files, then formats other than tables, if they are frequent enough."""
    counts = Counter(suffix for name in names for suffix in _KNOWN_SUFFIXES if name.lower().endswith(suffix))
    if not counts:
        suffixes = format_names(sorted({PurePosixPath(name).suffix for name in names}), max_count=8)
        raise InputError(
            f"{directory} holds no file of a known format (it has: {suffixes}). Export them as EDF, "
            "BrainVision, FIF, CSV, Parquet, HDF5, .mat or .npy."
        )

    def rank_suffix(suffix: str) -> tuple[bool, bool, int]:
        count, max_count = counts[suffix], max(counts.values())
        is_header = suffix in _HEADER_SUFFIXES and 3 * count >= max_count
        return is_header, suffix not in TABLE_SUFFIXES and 2 * count >= max_count, count

    return max(counts, key=rank_suffix)


def _find_other_layouts(paths: Mapping[str, Path]) -> list[str]:
    """Return the few tables in the root that share at most half of their columns with the largest table."""

    def read_names(path: Path) -> set[str]:
        try:
            return set(map(normalise_name, open_table(path, Dialect(), is_signal=True).layout.names))
        except InputError:
            return set()

    by_size = sorted(paths, key=lambda name: paths[name].stat().st_size)
    if not (candidates := [name for name in by_size[:-1] if "/" not in name][:_MAX_SAMPLED_FILES]):
        return []
    expected, layouts = read_names(paths[by_size[-1]]), {name: read_names(paths[name]) for name in candidates}
    outliers = [name for name, names in layouts.items() if names and 2 * len(names & expected) <= len(names)]
    return outliers if len(outliers) <= 3 and (len(paths) < 4 or 2 * len(outliers) < len(paths)) else []


def _is_metadata(name: str, typical_depth: int) -> bool:
    """Whether a table has a metadata name, or is in the root while the recordings are in subdirectories."""
    stem = PurePosixPath(name).stem
    has_metadata_name = bool(_METADATA_NAME.search(stem)) and not re.search(r"\d", stem)
    return has_metadata_name or stem.endswith("_events") or ("/" not in name and typical_depth > 0)

"""Load a cohort from its files through the project's cache."""

import json
import os
import tempfile
from dataclasses import asdict, fields
from pathlib import Path

import numpy as np

from synth.artifacts.format.sketches import SKETCHES_FILE, encode_sketches, read_sketches
from synth.artifacts.storage import cache
from synth.artifacts.storage.checksums import ChecksummedDirectory, write_checksums
from synth.cohort.duplicates.waveforms import SEARCH_CACHE_KEY, find_resampled_copies
from synth.cohort.loading import REVISION, load_cohort
from synth.cohort.settings import CohortSettings
from synth.cohort.simulated import write_simulated_cohort
from synth.cohort.sources.discovery import list_source_files
from synth.cohort.types import Cohort, Note, Recording, Traits
from synth.config.project import find_project_root
from synth.core.hashing import compute_file_digest, make_id
from synth.core.threads import parallel_map
from synth.pipeline.execution import ExecutionContext

_PARALLEL_HASH_MIN_BYTES = 1 << 25
_last_cohort: dict[Path, Cohort] = {}  # by cache entry; the jobs of a sweep usually share one cohort


def load_prepared_cohort(settings: CohortSettings, context: ExecutionContext) -> Cohort:
    root = settings.root_directory
    is_default = settings.name == "simulated" and root.absolute() == find_project_root() / "data/simulated"
    if is_default and not root.exists():
        return _load_generated_cohort(settings, context)
    if not context.cache:
        return load_cohort(settings)
    paths = list_source_files(settings)
    map_files = parallel_map if sum(path.stat().st_size for path in paths) > _PARALLEL_HASH_MIN_BYTES else map
    files = [os.path.relpath(path, root) for path in paths], list(map_files(compute_file_digest, paths))
    aliases = [source.same_subject for source in settings.resolved_sources]
    cohort_id = make_id("cohort", settings.get_identity(), sorted(settings.exclude), aliases, files, REVISION)
    entry = cache.get_entry_path("cohorts", cohort_id)
    if entry not in _last_cohort:
        cache.build_entry("cohorts", cohort_id, lambda path: _write_cohort(load_cohort(settings), path))
        _last_cohort.clear()
        _last_cohort[entry] = _read_cohort(entry)
    return _last_cohort[entry]


def _load_generated_cohort(settings: CohortSettings, context: ExecutionContext) -> Cohort:
    """Load the default cohort outside a project, from files written to the cache or a temporary directory."""

    def load_directory(root: Path) -> Cohort:
        relocated = CohortSettings.from_mapping({**settings.model_dump(), "root": str(root)})
        return load_prepared_cohort(relocated, context)

    if context.cache:
        entry_id = f"simulated-{REVISION}"
        entry = cache.build_entry("cohorts", entry_id, lambda path: write_simulated_cohort(path / "files"))
        return load_directory(entry / "files")
    with tempfile.TemporaryDirectory() as directory:
        write_simulated_cohort(directory)
        return load_directory(Path(directory))


def _write_cohort(cohort: Cohort, directory: Path) -> None:
    with (directory / "values.f32").open("wb") as file:
        for recording in cohort.recordings:
            file.write(np.ascontiguousarray(recording.values, "<f4").data)
    names = [field.name for field in fields(Recording) if field.name != "values"]
    metadata = {
        "traits": asdict(cohort.traits),
        "settings": cohort.settings,
        "notes": [asdict(note) for note in cohort.notes],
        "remarks": cohort.remarks,
        "sketched": list(cohort.sketches),
        "resampled_copies": find_resampled_copies(cohort),
        "lengths": [recording.length for recording in cohort.recordings],
        "recordings": [{name: getattr(recording, name) for name in names} for recording in cohort.recordings],
    }
    (directory / "cohort.json").write_text(json.dumps(metadata, default=dict))
    (directory / SKETCHES_FILE).write_bytes(encode_sketches(cohort.sketches, cohort.sketches))
    write_checksums(directory, subjects={*cohort.subjects, *(note.subject for note in cohort.notes)})


def _read_cohort(directory: Path) -> Cohort:
    """Read a cache entry. The values are memory-mapped, so the cohort may be larger than memory."""
    metadata = json.loads((directory / "cohort.json").read_text())
    traits = Traits.from_json(metadata["traits"])
    channel_count = len(traits.channels)
    flat_values = np.asarray(np.memmap(directory / "values.f32", "<f4", "c"))
    segments = np.split(flat_values, channel_count * np.cumsum(metadata["lengths"])[:-1])
    recordings = tuple(
        Recording(values=segment.reshape(channel_count, -1), **attributes)
        for segment, attributes in zip(segments, metadata["recordings"], strict=True)
    )
    notes = tuple(Note(**note) for note in metadata["notes"])
    sketches = dict.fromkeys(metadata["sketched"], np.empty((0, 2), np.uint64))
    sketches |= read_sketches(ChecksummedDirectory(directory), sketches)
    cohort = Cohort(recordings, traits, metadata["settings"], notes, sketches, tuple(metadata["remarks"]))
    copies = list(map(tuple, metadata["resampled_copies"]))
    cohort.mode_cache[SEARCH_CACHE_KEY] = set(cohort.get_column("fingerprint")), copies
    return cohort

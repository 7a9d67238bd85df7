"""Listing and pruning the cache."""

import time
from contextlib import suppress
from pathlib import Path

from synth.artifacts.inspect.locations import (
    find_recorded_outputs,
    list_entries,
    list_partial_outputs,
    list_sweep_logs,
)
from synth.artifacts.inspect.trace import trace_subject
from synth.artifacts.storage import cache
from synth.artifacts.storage.atomic import acquire_lock, remove_path, remove_staging_directory
from synth.artifacts.storage.containers import MANIFEST_FILE, DirectoryContainer


def prune_cache(
    *,
    remove_all: bool = False,
    kind: str | None = None,
    subject: str | None = None,
    min_age_days: float | None = None,
) -> tuple[int, int]:
    """Remove the entries that meet every condition or, without a condition, the corrupt entries.

    Returns the number of removed entries, and their size in bytes.
    """
    cache.remove_stale_files(cache.get_cache_root())
    for path in list_partial_outputs():
        with suppress(PermissionError):
            remove_staging_directory(path)
    for record, path in find_recorded_outputs().items():
        if not path.exists():
            record.unlink(missing_ok=True)
    for log_directory in list_sweep_logs() if kind is None else ():
        with suppress(TimeoutError), acquire_lock(log_directory / cache.SWEEP_LOCK, blocking=False):
            if compute_age_days(log_directory) >= (min_age_days or 0):
                remove_path(log_directory)
    entries = list_entries([kind] if kind else cache.KINDS)
    if subject is not None:
        locations = trace_subject(subject, list_entries(), key_file=None)
        entries = [entry for entry in entries if entry in locations]
    if min_age_days is not None:
        entries = [entry for entry in entries if compute_age_days(entry) >= min_age_days]
    if not remove_all and (kind, subject, min_age_days) == (None, None, None):
        entries = list(filter(_is_corrupt, entries))
    freed_bytes = sum(map(compute_size, entries))
    for entry in entries:
        cache.remove_entry(entry)
    return len(entries), freed_bytes


def _is_corrupt(entry: Path) -> bool:
    is_active_checkpoint = entry.parent.name == "checkpoints" and not (entry / MANIFEST_FILE).exists()
    return not is_active_checkpoint and not cache.is_intact(entry)


def compute_size(directory: Path) -> int:
    return sum((directory / name).stat().st_size for name in DirectoryContainer(directory).list_files())


def compute_age_days(directory: Path) -> float:
    return max(time.time() - directory.stat().st_mtime, 0) / 86400

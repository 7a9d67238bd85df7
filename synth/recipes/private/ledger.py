"""The project's record of privacy budget spent and of releases written. It is not part of the cache.

Each entry is one JSON file that is never changed, so concurrent jobs and git merges lose none:

- `local/NAME.json` has the whole entry, with hashes of its subjects' ids and recordings. Git ignores it, so
  it survives the checkout of an older commit.
- `NAME.json` has a fit without those hashes. Committing it lets a clone reuse the fit and count its cost.
"""

import json
import os
import secrets
from collections.abc import Callable, Collection, Iterable
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from synth.config.project import find_dvc_root
from synth.core.progress import print_notice
from synth.errors import InputError
from synth.recipes.private.curator import compute_epsilon

LOCAL_DIRECTORY = "local"


@dataclass(frozen=True)
class Entry:
    kind: Literal["fit", "release", "coarse pack"]
    id: str
    cohort: str
    epsilon: float | None = None  # None for a release without a guarantee
    delta: float | None = None
    rho: float = 0.0  # only a fit spends budget
    destination: str = ""
    statistics: dict[str, Any] = field(default_factory=dict)  # the noisy output of a fit
    fingerprints: Collection[str] = ()
    subject_hashes: Collection[str] = ()
    time: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="milliseconds"))

    def __str__(self) -> str:
        destination = self.destination and f", to {self.destination}"
        return f"{self.time[:10]} {self.kind} {self.id}, {self.format_budget()}{destination}"

    def format_budget(self) -> str:
        return f"epsilon={self.epsilon:g} at delta={self.delta:g}" if self.epsilon else "no guarantee"


def get_ledger_directory() -> Path:
    return find_dvc_root() / Path(os.environ.get("IMFSYNTH_LEDGER") or "ledger").expanduser()


def read_entries(entry_id: str = "*") -> list[Entry]:
    """Return the entries with `entry_id`, by default all, oldest first."""
    root, entries = get_ledger_directory(), []
    directories = root, root / LOCAL_DIRECTORY
    paths = {
        path.name: path for directory in directories for path in directory.glob(f"{entry_id}.entry-*.json")
    }
    for _, path in sorted(paths.items()):
        try:
            entries.append(Entry(**json.loads(path.read_bytes())))
        except (ValueError, TypeError) as error:
            raise InputError(
                f"The ledger entry {path} is damaged ({error}). Restore it from git or from a backup: "
                "without it, the ledger understates what was spent."
            ) from None
    return sorted(entries, key=lambda entry: entry.time)


def append_entry(entry: Entry) -> None:
    name = f"{entry.id}.entry-{secrets.token_hex(4)}.json"
    _write_entry(_prepare_local_directory() / name, entry)
    if entry.kind == "fit":
        _write_entry(get_ledger_directory() / name, replace(entry, fingerprints=(), subject_hashes=()))


def _prepare_local_directory() -> Path:
    directory = get_ledger_directory() / LOCAL_DIRECTORY
    try:
        directory.mkdir(parents=True, exist_ok=True)
        (directory / ".gitignore").write_bytes(b"*\n")
    except OSError as error:
        raise InputError(
            f"The ledger {directory.parent} cannot be written: {error}. Set IMFSYNTH_LEDGER to move it."
        ) from None
    return directory


def _write_entry(path: Path, entry: Entry) -> None:
    staging_path = get_ledger_directory() / LOCAL_DIRECTORY / f"{path.name}.partial"
    with staging_path.open("wb") as file:
        file.write(json.dumps(asdict(entry)).encode())
        file.flush()
        os.fsync(file.fileno())
    staging_path.replace(path)


def get_or_record_fit(fit_id: str, run_mechanism: Callable[[], Entry]) -> Entry:
    """Return the fit with `fit_id`. A new one is on disk before any caller sees its statistics."""
    from filelock import FileLock

    if entries := read_entries(fit_id):
        return entries[0]
    with FileLock(_prepare_local_directory() / "fit.lock"):
        if entries := read_entries(fit_id):  # the previous holder of the lock recorded it
            return entries[0]
        append_entry(entry := run_mechanism())
    total = format_total(find_cohort_entries(entry.cohort, entry.fingerprints))
    print_notice(f"Spent epsilon={entry.epsilon:g}. On this cohort, the ledger now has {total}.")
    return entry


def group_by_cohort(entries: Iterable[Entry]) -> list[list[Entry]]:
    """Group the entries that a chain of shared cohort names or shared recordings links."""
    groups: list[tuple[set[str], list[Entry]]] = []
    for entry in entries:
        keys, members = set(entry.fingerprints), [entry]
        if entry.cohort or not keys:
            keys.add(f"name:{entry.cohort}")
        for other_keys, other_members in [group for group in groups if not keys.isdisjoint(group[0])]:
            groups.remove((other_keys, other_members))
            keys, members = keys | other_keys, other_members + members
        groups.append((keys, members))
    return [sorted(members, key=lambda entry: entry.time) for _, members in groups]


def find_cohort_entries(name: str, fingerprints: Collection[str]) -> list[Entry]:
    """Return the entries on the cohort that has `name` or any of `fingerprints`."""
    query = Entry("release", "", name, fingerprints=fingerprints)
    group = next(group for group in group_by_cohort([*read_entries(), query]) if query in group)
    return [entry for entry in group if entry is not query]


def compute_total(entries: Iterable[Entry]) -> tuple[float, float]:
    """Return (epsilon, delta) of all fits among `entries` together, at the smallest of their deltas."""
    if not (fits := [entry for entry in entries if entry.rho]):
        return 0.0, 0.0
    delta = min(entry.delta for entry in fits if entry.delta)
    return compute_epsilon((entry.rho for entry in fits), delta), delta


def format_total(entries: Collection[Entry]) -> str:
    epsilon, delta = compute_total(entries)
    fit_count = sum(entry.kind == "fit" for entry in entries)
    return f"{fit_count} private fit(s)" + (
        f", in all epsilon={epsilon:.4g} at delta={delta:g}" if fit_count else ""
    )

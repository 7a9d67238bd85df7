"""Class balancing. It runs after the split, so that held-out subjects cannot influence it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, cycle, islice

from synth.cohort.steps import Balance
from synth.cohort.types import Cohort, Note, Recording
from synth.core.hashing import compute_digest
from synth.errors import InputError

MAX_RECORDINGS = 10_000_000


def balance_classes(training: Cohort, seed: int) -> Cohort:
    """Undersample or oversample as `cohort.balance` specifies. If that is unset, return `training`."""
    balance = None
    for step in training.settings.get("prepare", ()):
        step = step if isinstance(step, dict) else {"name": step}
        if step["name"] == "balance":
            balance = Balance.from_mapping(step).to
    if not (balance := training.settings.get("balance") or balance):
        return training
    training.require_classes("cohort.balance")
    classes = defaultdict(list)
    for recording in training.recordings:
        classes[recording.label].append(recording)
    sizes = list(map(len, classes.values()))
    size = balance if isinstance(balance, int) else {"smallest": min(sizes), "largest": max(sizes)}[balance]
    if size * len(classes) > MAX_RECORDINGS:
        raise InputError(f"cohort.balance={balance} makes over {MAX_RECORDINGS:,} recordings. Lower it.")
    repeats: Counter[str] = Counter()
    for members in classes.values():
        repeats.update(islice(cycle(_interleave_subjects(members, seed)), size))
    # A repeated recording keeps its id, so that donors and stored modes refer to the real recording.
    recordings = tuple(recording for recording in training.recordings for _ in range(repeats[recording.id]))
    old_counts = Counter((recording.subject, recording.label) for recording in training.recordings)
    new_counts = Counter((recording.subject, recording.label) for recording in recordings)
    notes = list(training.notes)
    for (subject, label), old_count in old_counts.items():
        if (new_count := new_counts[subject, label]) != old_count:
            detail = f"balancing turned {old_count} recordings of {label} into {new_count}"
            notes.append(Note("excluded" if new_count < old_count else "repaired", subject, subject, detail))
    return replace(training, recordings=recordings, notes=tuple(notes))


def _interleave_subjects(recordings: list[Recording], seed: int) -> list[str]:
    """Return the recordings' ids in a random order that is round-robin over their subjects."""
    shuffled = sorted(recordings, key=lambda recording: compute_digest(seed, "balance", recording.id))
    ranks: dict[str, Iterator[int]] = defaultdict(count)
    return [recording.id for recording in sorted(shuffled, key=lambda item: next(ranks[item.subject]))]

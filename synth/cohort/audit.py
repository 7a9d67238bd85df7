"""The audit of a cohort for duplicates and confounders, which can inflate a score."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import ceil, isqrt, sqrt
from operator import methodcaller
from statistics import fmean, median_low
from typing import Any

import numpy as np

from synth.cohort.numeric_shortcuts import NumericShortcut
from synth.cohort.types import GROUPING_FIELDS, Cohort, Recording
from synth.core.arrays import Array
from synth.core.hashing import make_rng

FAMILYWISE_ALPHA = 0.05  # the probability that a cohort without confounding has any suspect shortcut

_CONFOUNDERS: dict[str, Callable[[Recording], Any]] = {
    "sampling step": lambda recording: recording.acquisition.get("step"),
    "duration": lambda recording: round(recording.length / recording.rate, 2) if recording.rate else None,
    "set of channels present": lambda recording: recording.acquisition.get("channels"),
    "site": lambda recording: recording.get_group("site") or None,
    "task": lambda recording: recording.get_group("task") or None,
    "session": lambda recording: recording.get_group("session") or None,
    "source folder": lambda recording: recording.acquisition.get("folder"),
}
FLAT_TOLERANCE = 1e-3  # of a channel's range, which allows for the ringing of filters
MIN_PADDING_POINTS, MIN_PADDING_FRACTION = 5, 0.03


def _join_distinct(names: list[str]) -> str:
    return "\n".join(sorted(set(names)))


# How a subject's recordings give one value, if not by their median. Only a last window may be padded.
_SUMMARIES: dict[str, Callable[..., Any]] = {
    "task": _join_distinct,
    "session": _join_distinct,
    "padding": max,
}


@dataclass(frozen=True, slots=True)
class DuplicateGroup:
    """Repetitions with the same raw samples, up to rounding, rescaling, trimming and resampling."""

    origins: tuple[str, ...]
    subjects: tuple[str, ...]
    labels: tuple[str, ...]

    @property
    def description(self) -> str:
        conflict = f", under different labels ({', '.join(self.labels)})" if len(self.labels) > 1 else ""
        if len(self.subjects) == 1:
            return f"{self.subjects[0]} has one recording several times{conflict}: {', '.join(self.origins)}."
        return f"One recording is shared by {', '.join(self.subjects)}{conflict}."


@dataclass(frozen=True, slots=True)
class Shortcut:
    """The leave-one-subject-out accuracy with which one confounder predicts the label."""

    confounder: str
    directory: str  # "" for the whole cohort
    correct_count: int
    total_count: int  # a subject in several classes counts once for each
    subject_count: int
    balanced_accuracy: float
    chance_level: float
    suspect: bool

    @property
    def description(self) -> str:
        unit = "subjects" if self.total_count == self.subject_count else "pairs of subject and label"
        scope = f" in {self.directory}" if self.directory else ""
        return (
            f"The {self.confounder} alone labels {self.correct_count} of {self.total_count} {unit}{scope} "
            f"(balanced accuracy {self.balanced_accuracy:.0%}, chance {self.chance_level:.0%})."
        )


@dataclass(frozen=True, slots=True, repr=False)
class Audit:
    copies: tuple[DuplicateGroup, ...]
    shortcuts: tuple[Shortcut | NumericShortcut, ...]  # one for every confounder that varies, suspect or not
    cautions: tuple[str, ...]

    def __repr__(self) -> str:
        return "\n".join(self.sentences()) or "The audit found nothing."

    def sentences(self) -> list[str]:
        """Return the descriptions of the suspect shortcuts, the cautions and the duplicates."""
        suspects = [shortcut.description for shortcut in self.shortcuts if shortcut.suspect]
        return [*suspects, *self.cautions, *(group.description for group in self.copies)]


def audit_cohort(cohort: Cohort) -> Audit:
    copies, shortcuts = tuple(_find_duplicates(cohort)), tuple(_find_shortcuts(cohort))
    return Audit(copies, shortcuts, tuple(_list_cautions(cohort)))


def _find_duplicates(cohort: Cohort) -> Iterator[DuplicateGroup]:
    groups: dict[str, dict[str, Recording]] = defaultdict(dict)
    for recording in cohort.recordings:
        groups[cohort.canonical_fingerprints[recording.fingerprint]][recording.origin] = recording
    for group in groups.values():
        if len(group) > 1:
            subjects = sorted({recording.subject for recording in group.values()})
            labels = sorted({recording.label for recording in group.values()} - {""})
            yield DuplicateGroup(tuple(group), tuple(subjects), tuple(labels))


def _find_shortcuts(cohort: Cohort) -> Iterator[Shortcut | NumericShortcut]:
    pairs, directories = list(zip(cohort.recordings, cohort.strata.tolist(), strict=True)), defaultdict(list)
    targets = defaultdict(list)
    for recording, stratum in pairs:
        if recording.target is not None:
            targets[recording.subject, stratum].append(recording.target)
        directories[str(recording.acquisition.get("folder", ""))].append((recording, stratum))
    # A model can exploit a confounder within one directory even if it is diluted in the whole cohort.
    scopes = {"": pairs}
    if len(directories) > 1:
        scopes |= {name: subset for name, subset in directories.items() if name}
    covariates = {name for recording in cohort.recordings for name in recording.covariates}
    confounders = dict(_CONFOUNDERS)
    if cohort.traits.kind == "signals" and cohort.recordings:
        confounders |= _build_signal_confounders(cohort)
    for name in sorted(covariates.difference(GROUPING_FIELDS)):
        confounders[f"covariate {name}"] = methodcaller("get_covariate", name)
    tests = {}
    for directory, subset in scopes.items():
        for confounder, get_value in confounders.items():
            observed = defaultdict(list)
            for recording, stratum in subset:
                if (value := get_value(recording)) is not None:
                    observed[recording.subject, stratum].append(value)
            summarise = _SUMMARIES.get(confounder, median_low)
            medians = {key: summarise(values) for key, values in observed.items()}
            if len({stratum for _, stratum in medians}) > 1 and len(set(medians.values())) > 1:
                tests[confounder, directory] = medians
    # Bonferroni correction, with equal shares of alpha for the whole cohort and for its directories.
    test_counts = Counter(bool(directory) for _, directory in tests)
    for (confounder, directory), medians in tests.items():
        values, labels = np.array(list(medians.values())), [stratum for _, stratum in medians]
        alpha = FAMILYWISE_ALPHA / len(test_counts) / test_counts[bool(directory)]
        subject_count = len({subject for subject, _ in medians})
        if targets:
            means = np.array([fmean(targets[key]) for key in medians])
            yield NumericShortcut.from_values(confounder, directory, subject_count, values, means, alpha)
            continue
        _, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        [correct] = _score_leave_one_out(values, codes[None])
        score = float(np.mean(np.bincount(codes, correct) / sizes))
        yield Shortcut(
            confounder,
            directory,
            correct_count=int(correct.sum()),
            total_count=len(correct),
            subject_count=subject_count,
            balanced_accuracy=score,
            chance_level=1 / len(sizes),
            suspect=_is_significant(values, codes, score, alpha),
        )


def _build_signal_confounders(cohort: Cohort) -> dict[str, Callable[[Recording], Any]]:
    ranges = {recording.id: np.ptp(recording.values, 1) for recording in cohort.recordings}
    # A filter leaves rounding errors in a constant channel.
    max_range = 1e-5 * np.quantile(list(ranges.values()), 0.9, axis=0)
    is_continuous = ~np.isin(cohort.traits.channels, cohort.traits.discrete)

    def get_dead_channels(recording: Recording) -> str:
        return str(np.flatnonzero((ranges[recording.id] <= max_range) & is_continuous).tolist())

    def measure_padding(recording: Recording) -> float:
        """Return the fraction of the length, at its start and end, in which no channel changes."""
        values, tolerance = recording.values, FLAT_TOLERANCE * ranges[recording.id][:, None]
        min_length, total = max(MIN_PADDING_POINTS, int(MIN_PADDING_FRACTION * recording.length)), 0
        for ordered in values, values[:, ::-1]:
            if (np.abs(ordered[:, :min_length] - ordered[:, :1]) <= tolerance).all():
                total += int((np.abs(ordered - ordered[:, :1]) > tolerance).any(0).argmax())
        return round(total / recording.length, 2)

    return {"set of dead channels": get_dead_channels, "padding": measure_padding}


def _is_significant(values: Array, labels: Array, score: float, alpha: float) -> bool:
    """Test whether `score` is well above chance, by a permutation test that stops at 10 exceedances."""
    sizes = np.bincount(labels)
    chance_level = 1 / len(sizes)
    if score - chance_level <= 0.2 * (1 - chance_level):
        return False
    standard_error = sqrt(chance_level * (1 - chance_level) * np.sum(1 / sizes)) / len(sizes)
    if score - chance_level > 8 * standard_error:
        return True
    rng, exceedance_count = make_rng(0, "shortcut"), 0
    for _ in range(ceil(10 / alpha / 200)):
        permuted = rng.permuted(np.tile(labels, (200, 1)), axis=1)
        scores = (_score_leave_one_out(values, permuted) / sizes[permuted]).sum(1) / len(sizes)
        exceedance_count += int(np.count_nonzero(scores >= score - 1e-9))
        if exceedance_count >= 10:
            return False
    return True


def _score_leave_one_out(values: Array, labels: Array) -> Array:
    """For each row of `labels`, return whether each label has the top frequency in its bin of `values`."""
    sizes, (distinct, ranks) = np.bincount(labels[0]), np.unique(values, return_inverse=True)
    bins, max_bins = np.broadcast_to(ranks, labels.shape), max(2 * len(sizes), isqrt(len(ranks)))
    if values.dtype.kind == "f" and len(distinct) > max_bins:
        bins = np.searchsorted(np.quantile(values, np.linspace(0, 1, max_bins + 1)[1:]), values)
        # Each class's maximum is also a bin edge, so that classes that do not overlap share no bin.
        for label in range(len(sizes)):
            bins = bins + np.where(ranks > np.where(labels == label, ranks, -1).max(1, keepdims=True), 1, 0)
    bins = bins + (bins.max() + 1) * np.arange(len(labels))[:, None]
    counts = np.bincount((bins * len(sizes) + labels).ravel(), minlength=(bins.max() + 1) * len(sizes))
    counts = counts.reshape(-1, len(sizes))
    left_out, frequencies = (counts[bins, labels] - 1) / np.maximum(sizes[labels] - 1, 1), counts / sizes
    ranked = np.sort(frequencies)
    return left_out > np.where(frequencies.argmax(1)[bins] == labels, ranked[bins, -2], ranked[bins, -1])


def _list_cautions(cohort: Cohort) -> Iterator[str]:
    if not cohort.traits.has_subject_ids:
        yield "There are no subject ids, so each recording counts as its own subject."
    if cohort.target_kind == "unknown":
        yield "There are no labels or targets, so no model can be trained and no shortcut was tested."
    if cohort.target_kind == "number" and np.ptp(cohort.targets) == 0:
        yield f"Every target is {cohort.targets[0]:g}, so there is nothing to predict."
    if len(cohort.labels) == 1:
        yield f"There is only one class, {cohort.labels[0]}, so there is nothing to tell apart."
    pairs = {(recording.subject, recording.label) for recording in cohort.recordings if recording.label}
    for label, count in sorted(Counter(label for _, label in pairs).items()):
        if count == 1:
            yield f"Class {label} has one subject, so it cannot be tested on a new one."
    label_counts = Counter(subject for subject, _ in pairs)
    if multilabel := [subject for subject, count in label_counts.items() if count > 1]:
        yield (
            f"Subjects with several labels: {len(multilabel)}, such as {min(multilabel)}. "
            "Each is taken for one person, and stays on one side of a split."
        )
    if cohort.traits.kind == "signals":
        flat = [recording.id for recording in cohort.recordings if not np.ptp(recording.values, 1).all()]
        if flat:
            yield f"Recordings with a channel that never changes: {len(flat)}, such as {flat[0]}."

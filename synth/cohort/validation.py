"""The checks that every cohort passes, whether it comes from files, arrays, DataFrames, Epochs or a store."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from operator import attrgetter

import numpy as np

from synth.cohort.readers.cells import is_number, parse_number
from synth.cohort.types import GROUPING_FIELDS, Cohort
from synth.errors import InputError, format_range

_BATCH_VALUES = 1 << 16  # small recordings are checked in batches of about this size, for speed
_ZERO_DECIMALS = re.compile(r"^(-?\d+)[.,]0+$")  # an integer column with a blank cell is saved as floats


def validate_cohort(cohort: Cohort, *, array_name: str = "") -> Cohort:
    """Return `cohort` if it is valid. With `array_name`, errors name a recording by index, as in X[3]."""
    traits = cohort.traits
    check_values(cohort, array_name=array_name)
    _check_targets(cohort)
    if traits.drawing and (traits.kind == "rows" or len(traits.channels) < 2):
        raise InputError("cohort.drawing=true needs signals whose first two channels are x and y. Unset it.")
    if traits.has_subject_ids:
        check_spellings(cohort.subjects, cohort.subjects, noun="subjects", key="same_subject")
    for field in GROUPING_FIELDS:
        spellings: dict[str, str] = {}
        for group in cohort.list_groups(field):
            if (other := spellings.setdefault(group.casefold(), group)) != group:
                raise InputError(f"The {field}s {other} and {group} differ only by case. Use one spelling.")
    return cohort


def check_values(cohort: Cohort, *, array_name: str = "") -> None:
    """Check that every recording has the cohort's number of channels and only finite values."""
    arrays, channel_count = cohort.get_column("values"), len(cohort.traits.channels)
    if isinstance(arrays, np.ndarray) and np.isfinite([arrays.min(), arrays.max()]).all():
        return

    def format_name(index: int) -> str:
        return f"{array_name}[{index}]" if array_name else f"Recording {cohort.recordings[index].id}"

    for index, values in enumerate(arrays):
        if len(values) != channel_count:
            raise InputError(
                f"{format_name(index)} does not have the {channel_count} channels of {format_name(0)}, "
                f"but {len(values)}. Give every recording the same channels."
            )
    batch_size = max(1, _BATCH_VALUES // max(map(attrgetter("size"), arrays), default=1))
    for start in range(0, len(arrays), batch_size):
        batch = arrays[start : start + batch_size]
        if not np.isfinite(np.concatenate(batch, axis=1) if batch_size > 1 else batch[0]).all():
            index = start + int(np.argmin([np.isfinite(values).all() for values in batch]))
            raise InputError(
                f"{format_name(index)} has missing or infinite values. Fill or drop them; "
                "NaN may only pad the end of a signal, in all its channels."
            )


def _check_targets(cohort: Cohort) -> None:
    """Check that all recordings have a class, that all have a finite number, or that none has either."""
    if cohort.labels and cohort.target_kind == "number":
        raise InputError("The cohort has both labels and a numeric target. Remove `label` (y) or `target`.")
    is_numeric = cohort.target_kind == "number"
    missing = ~np.isfinite(cohort.targets) if is_numeric else ~np.fromiter(cohort.get_column("label"), bool)
    is_allowed = cohort.settings.get("keep_unlabelled") and not is_numeric
    if cohort.target_kind != "unknown" and missing.any() and not is_allowed:
        key = "finite target" if is_numeric else "label"
        raise InputError(
            f"{missing.sum()} of {len(cohort)} recordings have no {key}, such as "
            f"{cohort.recordings[missing.argmax()].id}. Give every recording one, or drop those without."
        )


def check_labels_are_classes(cohort: Cohort) -> None:
    """Refuse labels that look like a measurement: many numbers, which are not codes from 0 or 1."""
    class_count = len(cohort.labels)
    if class_count <= 5 or not all(map(is_number, cohort.labels)):
        return
    numbers = np.array(list(map(parse_number, cohort.labels)))
    if (numbers == np.rint(numbers)).all() and numbers.min() <= 1 and np.ptp(numbers) < 1.25 * class_count:
        return
    pairs = set(zip(cohort.get_column("label"), cohort.get_column("subject"), strict=True))
    subject_counts = np.array(list(Counter(label for label, _ in pairs).values()))
    # Stimulus codes occur in most subjects, or equally often. A measurement has rare values.
    rare_fraction = np.mean(subject_counts <= min(2, len(cohort.subjects) / 2))
    is_uneven = subject_counts.max() > 2 * subject_counts.min() and len(pairs) == len(cohort.subjects)
    if rare_fraction > (0.2 if class_count > 10 else 0.7) or (class_count > 20 and is_uneven):
        raise InputError(
            f"The labels are {class_count} different numbers from {format_range(numbers)}, which looks like "
            "a measurement. For a regression, name it as cohort.target (target= in Python) instead. "
            "If the numbers are classes, list them in cohort.labels (labels=)."
        )


def check_spellings(names: Iterable[str], references: Iterable[str], *, noun: str, key: str) -> None:
    """Refuse any of `names` that differs from one of `references` only by case or by a trailing ".0".

    Merging them automatically would let one file's spelling change another file's label or subject.
    """

    def normalise_spelling(name: str) -> str:
        return (_ZERO_DECIMALS.sub(r"\1", name) if name.endswith("0") else name).casefold()

    spellings = defaultdict(list)
    for reference in sorted(references):
        spellings[normalise_spelling(reference)].append(reference)
    for name in sorted(names):
        for other in spellings[normalise_spelling(name)]:
            if other != name:
                cause = "by case" if other.casefold() == name.casefold() else "in how the number is written"
                raise InputError(
                    f"The {noun} {name} and {other} differ only {cause}. "
                    f'Use one spelling, or add `{key}: {{"{name}": "{other}"}}` to the cohort.'
                )

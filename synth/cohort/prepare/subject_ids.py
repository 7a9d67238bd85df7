"""Detection of subject ids that identify recordings, which would leak a subject across a split."""

import os
import re
from collections.abc import Collection, Mapping, Sequence

from synth.cohort.readers.base import Source
from synth.cohort.readers.cells import matches_filter
from synth.errors import InputError

_REPETITION_SUFFIX = re.compile(
    r"(?<![^\W\d_])(trial|rep(etition)?|run|ses(sion)?|visit|take|day|task|test|left|right|pre|post|copy)"
    r"(?![^\W\d_]).*",
    re.IGNORECASE,
)
_ID_SUFFIX = re.compile(r"(.+)[-_ .]\(?[^\W_]+\)?|(.*\d)[^\W\d_]+\d*")
_MIN_SUBJECTS = 4  # fewer prefixes are more likely to be sites or classes, as in site1_007


def find_repeated_subjects(ids: Collection[str], labels: Collection[str]) -> dict[str, str]:
    """Map each id to its probable subject if several ids appear to share one. Otherwise return {}."""
    for subjects in (_strip_repetition_suffixes(ids), _strip_shared_suffixes(ids)):
        prefixes = set(subjects.values())
        are_subjects = len(prefixes) > len(labels) or any(re.search(r"\d", prefix) for prefix in prefixes)
        if 1 < len(prefixes) < len(subjects) and are_subjects and not prefixes.issubset(labels):
            return subjects
    return {}


def check_restarted_numbering(
    paths: Sequence[Mapping[str, str]], ids: Collection[str], labels: Collection[str], source: Source
) -> None:
    """Refuse a numbered id that occurs under two labels or sites, since each may have its own numbering.

    `paths` holds the path fields of each file, and `ids` the subjects that were taken from a path.
    """
    for key in ("label", "site"):
        if not any(re.search(rf"\{{{key}\b.*\{{subject\b", pattern) for pattern in source.files):
            continue
        first_groups: dict[str, str] = {}
        for fields in paths:
            subject, group = fields.get("subject", ""), fields.get(key, "")
            if key in source.where and not matches_filter(group, source.where[key]):
                continue
            is_used = key != "label" or source.rename.get(group, group) in labels
            is_used = is_used and source.resolve_subject(subject) in ids
            if (
                is_used
                and subject[-1:].isdigit()
                and (other := first_groups.setdefault(subject, group)) != group
            ):
                raise InputError(
                    f"The subject id {subject} occurs under both {other} and {group}. If those are different "
                    f'people, add `subject: "{{{key}}}-{{subject}}"` to the cohort. If they are one person, '
                    'add `subject: "{subject}"`.'
                )


def check_subject_ids(ids: Collection[str], labels: Collection[str], source: Source | None) -> None:
    """Refuse `ids` if several appear to be one subject. `source` is None for the ids of arrays."""
    if not (subjects := find_repeated_subjects(ids, labels)):
        return
    first_ids: dict[str, str] = {}
    second_id = next(id for id in sorted(subjects) if first_ids.setdefault(subjects[id], id) != id)
    suffixes = [id[len(prefix) :] for id, prefix in subjects.items()]
    separator = os.path.commonprefix(suffixes).rstrip("0123456789")  # noqa: RUF071
    override = "add `distinct_subjects: true` to the cohort" if source else "pass distinct_subjects=True"
    if source is None:
        remedy = "give them the same value in subjects="
    elif separator and all(id.find(separator, 1) == len(prefix) for id, prefix in subjects.items()):
        pattern = source.files[0].replace("{subject}", f"{{subject}}{separator}{{recording}}", 1)
        remedy = f'set cohort.files to "{pattern}"'
    else:
        remedy = "let {subject} in cohort.files match the person alone, or name each file's in a manifest"
    subject = subjects[second_id]
    raise InputError(
        f"{first_ids[subject]} and {second_id} look like recordings of one person, {subject}, but would "
        f"count as two subjects. If they are one, {remedy}. If every id really is another person, "
        f"{override}."
    )


def _strip_repetition_suffixes(ids: Collection[str]) -> dict[str, str]:
    return {id: prefix for id in ids if (prefix := _REPETITION_SUFFIX.sub("", id).rstrip("-_ .("))}


def _strip_shared_suffixes(ids: Collection[str]) -> dict[str, str]:
    """Detect many prefixes with few suffixes, as in P01_1, P01_2, P02_1, P02_2."""
    subjects = {id: match[1] or match[2] if (match := _ID_SUFFIX.fullmatch(id)) else id for id in ids}
    prefixes, suffixes = set(subjects.values()), {id[len(prefix) :] for id, prefix in subjects.items()}
    are_numbered = all(re.search(r"\d", prefix) for prefix in prefixes)
    are_repeated = len(subjects) >= 1.5 * len(prefixes) and 2 * len(suffixes) <= len(subjects)
    has_few_suffixes = len(suffixes) <= len(prefixes) or (are_numbered and len(prefixes) >= 2 * _MIN_SUBJECTS)
    return subjects if len(prefixes) >= _MIN_SUBJECTS and are_repeated and has_few_suffixes else {}

"""Verification of a draft by loading it, with the default answer to each question."""

import re
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from synth.cohort.drafting.draft import Draft
from synth.cohort.loading import load_cohort
from synth.cohort.settings import CohortSettings
from synth.cohort.types import Cohort
from synth.errors import InputError, format_names, format_range

# A load error that names one of these keys concerns the draft rather than a file.
_ANSWERABLE_KEY = re.compile(r"cohort\.(time_unit|source_rate|rate|units|where|channels|epoch|subject)\b")
_MAX_FRAGMENT_LENGTH = 32  # samples


def verify_draft(draft: Draft, directory: Path) -> list[str]:
    """Add a question for each problem that loading reveals, and return the lines of a preview."""
    if required := [
        key for key in ("options", "manifest") if key in draft.questions and not draft.defaults[key]
    ]:
        return [f"The subjects and classes depend on the answer for {format_names(required)}."]
    try:
        cohort = _load_draft(draft, directory)
    except InputError as error:
        lines = str(error).splitlines()
        message, counts = " ".join(lines[:2]), re.match(r"(\d+) of (\d+) files", lines[0])
        is_one_file = message.startswith(str(directory)) and "The same goes for all" not in message
        is_general = 2 * int(counts[1]) > int(counts[2]) if counts else not is_one_file
        if is_general and (match := _ANSWERABLE_KEY.search(message)) and not draft.questions:
            draft.add_question(match[1], message.replace(f"{directory}/", ""))
        return [f"It does not load yet: {message}"]
    lengths = [recording.length for recording in cohort.recordings if "~" in recording.id]
    if 2 * len(lengths) > len(cohort) and median(lengths) < _MAX_FRAGMENT_LENGTH:
        cause = f"gaps cut the recordings into pieces of about {median(lengths):g} samples"
        draft.add_question("max_gap", f"{cause}. Up to how many seconds should a gap be interpolated?")
    if "subject" in draft.questions:
        return ["The subjects and classes depend on the answer for subject."]
    return list(_describe_cohort(cohort))


def _load_draft(draft: Draft, directory: Path) -> Cohort:
    """Load at the files' own rate if they share one, so that a rounded `rate` does not resample them."""
    keys = {key: value for key, value in (draft.keys | draft.defaults).items() if value is not None}
    keys["root"] = directory
    if draft.has_one_rate:
        try:
            cohort = load_cohort(CohortSettings.from_mapping(keys | {"rate": None}, key="cohort"))
        except InputError as error:
            if "cohort.rate" not in str(error):
                raise
        else:
            if "time_unit" in draft.questions or draft.keys["rate"] != cohort.recordings[0].rate:
                del draft.keys["rate"]
            return cohort
    return load_cohort(CohortSettings.from_mapping(keys, key="cohort"))


def _describe_cohort(cohort: Cohort) -> Iterator[str]:
    ids = format_names(cohort.subjects, max_count=5)
    yield f"It gives {len(cohort)} recordings of {len(cohort.subjects)} subjects: {ids}."
    if not cohort.traits.has_subject_ids:
        yield "Each recording counts as a subject. Set `subject` if some share a person."
    for label in filter(None, cohort.labels[:30]):
        subjects = {recording.subject for recording in cohort.recordings if recording.label == label}
        yield f"  {label}: {len(subjects)} subjects"
    lengths = format_range(recording.length for recording in cohort.recordings)
    yield f"They have {lengths} samples of {format_names(cohort.traits.channels, max_count=8)}."
    for action, noun in (("excluded", "exclusion"), ("repaired", "repair")):
        if notes := [note for note in cohort.notes if note.action == action]:
            yield f"{len(notes)} {noun}(s), such as {notes[0].origin}: {notes[0].detail}."
    yield from cohort.remarks

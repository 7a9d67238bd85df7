"""`imfsynth check`: print a cohort's contents, its repairs and exclusions, and the findings of its audit."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import median

from synth.cohort.audit import audit_cohort
from synth.cohort.partitions import list_splits
from synth.cohort.sources.discovery import find_unmatched_files
from synth.cohort.types import GROUPING_FIELDS, Cohort, Note
from synth.errors import InputError, format_names
from synth.pipeline.job import Job, cohort_of

_MAX_SECTION_LINES = 50
_MAX_SIMILAR_NOTES = 5


def run_check(job: Job) -> str:
    cohort = cohort_of(job)
    audit = audit_cohort(cohort)
    shortcuts = [("SUSPECT  " if item.suspect else "") + item.description for item in audit.shortcuts]
    names = find_unmatched_files(job.cohort) if not job.store and job.cohort.root_directory.is_dir() else []
    unmatched = f"{len(names)} file(s) under the root miss cohort.files, such as {', '.join(names[:3])}."
    sections = {
        "Split": [_format_split(job, cohort)],
        "Exclusions": _format_notes([note for note in cohort.notes if note.action == "excluded"]),
        "Not read": [unmatched, *cohort.remarks] if names else list(cohort.remarks),
        "Repairs": _format_notes([note for note in cohort.notes if note.action == "repaired"]),
        "Copies": [duplicate.description for duplicate in audit.copies] or ["None."],
        "Shortcuts": shortcuts or ["None: step, duration, channels and folder do not vary."],
        "Cautions": list(audit.cautions),
    }
    lines = [*_format_summary(cohort), "", "Classes" if cohort.labels else "Recordings"]
    lines += [f"  {row}" for row in _format_recording_table(cohort)]
    for title, entries in sections.items():
        if entries:
            lines += ["", title, *(f"  {entry}" for entry in _truncate_lines(entries, _MAX_SECTION_LINES))]
    # Names are read from files, and may contain terminal control characters.
    return "\n".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", line) for line in lines)


def _truncate_lines(lines: list[str], max_count: int, suffix: str = "and {} more") -> list[str]:
    return lines if len(lines) <= max_count else [*lines[:max_count], suffix.format(len(lines) - max_count)]


def _format_summary(cohort: Cohort) -> Iterator[str]:
    traits, is_table = cohort.traits, cohort.traits.kind == "rows"
    size = f"{len(cohort)} {'rows' if is_table else 'recordings'}, {len(cohort.subjects)} subjects"
    outcome = {0: "no labels", 1: "1 class"}.get(len(cohort.labels), f"{len(cohort.labels)} classes")
    if cohort.target_kind == "number":
        outcome = f"a numeric target of {_format_range(cohort.targets.tolist())}"
    yield f"{traits.name or 'The cohort'} is usable: {size}, {outcome}."
    if traits.simulated:
        yield "These data are simulated: no score on them is evidence about real recordings."
    yield f"{'Features' if is_table else 'Channels'}: {format_names(traits.format_channels(), max_count=12)}"
    for field in GROUPING_FIELDS:
        if groups := cohort.list_groups(field):
            yield f"{field.title()}s: {format_names(groups, max_count=20)}"
    if sensors := [f"{sensor.name} ({sensor.kind})" for sensor in traits.sensors]:
        yield f"Sensors: {format_names(sensors, max_count=20)}"
    if traits.credit:
        yield f"Source: {traits.credit}" + (f"; licence: {traits.licence}" if traits.licence else "")


def _format_recording_table(cohort: Cohort) -> Iterator[str]:
    """Yield a header and one row per class, or a single row for a cohort without classes."""
    recordings_by_label = defaultdict(list)
    for recording in cohort.recordings:
        recordings_by_label[recording.label].append(recording)
    table = [["label", "subjects", "recordings", "file rate (Hz)", "rate (Hz)", "duration (s)"]]
    for label, recordings in sorted(recordings_by_label.items()):
        name = f"{label} (positive)" if label == cohort.traits.positive else label or "(none)"
        row = [name, str(len({recording.subject for recording in recordings})), str(len(recordings))]
        if cohort.traits.kind == "signals":
            steps_ms = [recording.acquisition.get("step") for recording in recordings]
            row.append(_format_range([1000 / float(step) for step in steps_ms if step], digits=3))
            row.append(_format_range([recording.rate for recording in recordings]))
            row.append(_format_range([recording.length / recording.rate for recording in recordings]))
        table.append(row)
    widths = [max(map(len, column)) for column in zip(*table, strict=False)]
    for row in table:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=False)).rstrip()


def _format_range(values: Sequence[float], *, digits: int = 4) -> str:
    if not values:
        return "unknown"
    low, middle, high = (float(f"{statistic(values):.{digits}g}") for statistic in (min, median, max))
    return f"{low:g}" if low == high else f"{low:g} to {high:g}, median {middle:g}"


def _format_split(job: Job, cohort: Cohort) -> str:
    """Describe `job.split`, or return its error message, since another split may suit the cohort."""
    try:
        splits = list_splits(cohort, job.split)
    except InputError as error:
        return str(error)
    return repr(splits[0]).replace(":", f", first of {len(splits)} folds:" if len(splits) > 1 else ":", 1)


def _format_notes(notes: Sequence[Note]) -> list[str]:
    """Group the notes whose details differ only in numbers, and truncate every group."""
    groups = defaultdict(list)
    for note in notes:
        groups[re.sub(r"\d[\d.]*", "", note.detail)].append(f"{note.origin}: {note.detail}")
    suffix = "  and {} more like these"
    return [line for group in groups.values() for line in _truncate_lines(group, _MAX_SIMILAR_NOTES, suffix)]


def format_audit_summary(cohort: Cohort) -> str:
    """Count the repairs, exclusions and audit findings, for the output of other verbs."""
    audit, actions = audit_cohort(cohort), Counter(note.action for note in cohort.notes)
    finding_count = len(audit.sentences())
    suspect_count = sum(shortcut.suspect for shortcut in audit.shortcuts)
    text = f"Repairs: {actions['repaired']}. Exclusions: {actions['excluded']}. "
    text += f"Audit findings: {finding_count}"
    text += f", of which {suspect_count} SUSPECT." if suspect_count else "."
    if finding_count or actions:
        text += " `imfsynth check` lists them."
    return " ".join([*cohort.remarks, text])

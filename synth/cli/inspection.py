"""`imfsynth show`, `diff`, `trace` and `cache`."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from textwrap import indent

from synth.artifacts.format.artifact import Artifact
from synth.artifacts.format.opening import open_artifact
from synth.artifacts.format.stored import StoredArtifact, open_directory
from synth.artifacts.format.summary import format_title, list_warnings
from synth.artifacts.inspect import cache_contents, trace
from synth.artifacts.inspect.diff import diff_artifacts
from synth.artifacts.inspect.locations import list_results
from synth.artifacts.inspect.run_diff import MODEL_FILE, diff_runs, read_json
from synth.artifacts.inspect.show import format_result
from synth.artifacts.storage import cache
from synth.artifacts.storage.checksums import ChecksummedDirectory
from synth.artifacts.storage.containers import Location
from synth.artifacts.storage.git import resolve_revision
from synth.config.revisions import is_revision
from synth.errors import InputError, format_names


def run_show(arguments: Namespace) -> str:
    return format_result(arguments.path)


def run_diff(arguments: Namespace) -> str:
    locations = arguments.first, arguments.second
    old, new = map(open_directory, locations)
    if MODEL_FILE in old.files and MODEL_FILE in new.files:
        return _format_run_diff(old, new)
    if MODEL_FILE in old.files or MODEL_FILE in new.files:
        raise InputError(
            f"Only one of {old.container} and {new.container} is a run. "
            "Give two of one kind; the run of a revision is REVISION:results/run."
        )
    sections = [_format_artifact_diff(StoredArtifact(old), StoredArtifact(new))]
    if all(is_revision(location) and ":" not in location for location in locations):
        with suppress(InputError):  # a revision has no run of its dataset
            sections.append(_format_run_diff(*(open_directory(location, "run") for location in locations)))
    return "\n\n".join(sections)


def _format_artifact_diff(old: Artifact, new: Artifact) -> str:
    titles = [f"{format_title(artifact)} ({artifact.location})" for artifact in (old, new)]
    return _format_diff(titles, list_warnings(old) + list_warnings(new), diff_artifacts(old, new))


def _format_run_diff(old: ChecksummedDirectory, new: ChecksummedDirectory) -> str:
    cards = [read_json(run, MODEL_FILE) for run in (old, new)]
    titles = [f"Run {card.get('id')} ({run.container})" for card, run in zip(cards, (old, new), strict=True)]
    warnings = [warning for card in cards for warning in card.get("marks", {}).values()]
    return _format_diff(titles, warnings, diff_runs(old, new))


def _format_diff(titles: Sequence[str], warnings: Sequence[str], sections: Mapping[str, list[str]]) -> str:
    lines = [f"A: {titles[0]}", f"B: {titles[1]}", *(f"! {warning}" for warning in dict.fromkeys(warnings))]
    for name, changes in sections.items():
        lines += [f"{name}:", *(f"  {change}" for change in changes)] if changes else [f"{name}: identical"]
    return "\n".join(lines)


def run_trace(arguments: Namespace) -> str:
    locations = [resolve_revision(path) for path in arguments.paths]
    if arguments.subject is not None:
        return format_subject_trace(arguments.subject, locations, arguments.key)
    if len(locations) != 1:
        raise InputError("--sample needs one dataset. Run `imfsynth trace PATH --sample N`.")
    return _format_sample_trace(locations[0], arguments.sample)


def format_subject_trace(subject: str, locations: Sequence[Location] = (), key: Path | None = None) -> str:
    """List the results in `locations`, by default the cache and the project, that depend on `subject`."""
    results = list_results(locations)
    findings = trace.trace_subject(subject, results, key, include_disclosures=not locations)
    results = list(dict.fromkeys([*results, *findings]))
    lines = [f"{location}\n{indent(description, '  ')}" for location, description in findings.items()]
    certain_count = sum(not description.startswith(trace.UNCERTAIN) for description in findings.values())
    counts = [f"found in {certain_count} of {len(results)} results"] if certain_count or not findings else []
    if uncertain_count := len(findings) - certain_count:
        counts.append(f"cannot tell for {uncertain_count} of {len(results)} results")
    return "\n".join([*lines, f"Subject {subject}: {'; '.join(counts)}."])


def _format_sample_trace(location: Location, index: int) -> str:
    dataset = open_artifact(location, kind="dataset")
    if not 0 <= index < len(dataset):
        raise InputError(f"{dataset.location} has no sample {index}. Give an index below {len(dataset)}.")
    lines = [f"Sample {index} ({dataset['label'][index] or 'no class'}) of {format_title(dataset)}"]
    lines += [f"! {warning}" for warning in list_warnings(dataset)]
    subjects = dataset["donor_subject"][index]
    for slot, (donor, subject) in enumerate(zip(dataset["donor"][index], subjects, strict=True)):
        if donor:
            source = f"recording {donor} of subject {subject}" if subject else f"the borrowed class {donor}"
            lines.append(f"  slot {slot}: {source}")
    if not any(subjects):
        lines.append(f"  no single donor; fitted on {format_names(dataset.provenance.source_subjects)}")
    return "\n".join(lines)


def run_cache(arguments: Namespace) -> str:
    if arguments.action != "prune":
        return _format_cache_overview()
    conditions = {"kind": arguments.kind, "subject": arguments.subject, "min_age_days": arguments.older_than}
    count, size = cache_contents.prune_cache(remove_all=arguments.all, **conditions)
    root, remaining_count = cache.get_cache_root(), len(cache_contents.list_entries())
    return f"Removed {count} entries ({_format_megabytes(size)}) from {root}; {remaining_count} remain."


def _format_cache_overview() -> str:
    lines, total_size = [str(cache.get_cache_root())], 0
    for kind in cache.KINDS:
        sizes = {entry: cache_contents.compute_size(entry) for entry in cache_contents.list_entries([kind])}
        total_size += sum(sizes.values())
        lines.append(f"{kind}: {len(sizes)} ({_format_megabytes(sum(sizes.values()))})")
        if kind != "modes":  # which has one entry per recording
            for entry, size in sizes.items():
                age_days = cache_contents.compute_age_days(entry)
                lines.append(f"  {entry.name}  {_format_megabytes(size):>10}  {age_days:.0f} days old")
    return "\n".join([*lines, f"total: {_format_megabytes(total_size)}"])


def _format_megabytes(size: int) -> str:
    return f"{size / 1e6:.1f} MB"

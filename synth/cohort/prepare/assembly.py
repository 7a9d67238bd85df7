"""Assembly of prepared records into a validated cohort."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from math import nan
from typing import Any

import numpy as np

from synth.cohort.channels.sensors import resolve_bounds, resolve_sensors
from synth.cohort.channels.units import get_conversion_factor
from synth.cohort.prepare.records import PreparedRecord
from synth.cohort.readers.cells import is_missing, is_number, parse_number
from synth.cohort.readers.names import normalise_name
from synth.cohort.settings import CohortSettings
from synth.cohort.steps import Standardise
from synth.cohort.timing.clocks import RATE_TOLERANCE
from synth.cohort.types import GROUPING_FIELDS, Cohort, Recording, Traits
from synth.cohort.validation import check_labels_are_classes, check_spellings, validate_cohort
from synth.errors import InputError, format_names, suggest_name


def assemble_cohort(
    results: list[PreparedRecord], settings: CohortSettings, *, is_training: bool = True
) -> Cohort:
    """Combine `results` and validate them. Settings about classes apply only if `is_training`."""
    used = [result for result in results if result.recordings]
    is_standardised = any(isinstance(step, Standardise) for step in settings.steps)
    _harmonise_units(used, rescale=not is_standardised)
    labels = {label for result in results for label in result.labels if label}
    if is_training:
        _check_labels(labels, settings)
    if not used:
        note = next((note for result in results for note in result.notes if note.action == "excluded"), None)
        reason = f" For one, {note.origin} is left out because {note.detail}." if note else ""
        raise InputError(f"cohort: no recording is left to work with.{reason} Check the cohort's settings.")
    sources = settings.resolved_sources
    keeps_rate = not (settings.rate or settings.has_resample_step or sources[0].plugin.default_rate)
    if keeps_rate:
        _harmonise_rates(used)
    _check_consistency(used, by_name=not all(source.channels for source in sources), check_rate=keeps_rate)
    recordings = _convert_covariates(used, text_names=set(GROUPING_FIELDS).difference(settings.covariates))
    notes = tuple(note for result in results for note in result.notes)
    traits = _build_traits(used, settings, is_standardised)
    if not traits.has_subject_ids:  # otherwise `validate_cohort` checks all subjects
        subjects = {result.subject for result in used if result.has_subject_id}
        check_spellings(subjects, subjects, noun="subjects", key="same_subject")
    # Settings inferred from the files are recorded, so that new files get the same form at prediction.
    inferred: dict[str, Any] = {"channels": list(traits.channels)}
    if keeps_rate and used[0].source_rate:
        inferred["rate"] = used[0].source_rate
    if any(used[0].units) and not settings.sources:
        inferred["units"] = list(used[0].units)
    sketches = {fingerprint: sketch for result in used for fingerprint, sketch in result.sketches.items()}
    cohort = validate_cohort(Cohort(recordings, traits, inferred | settings.to_dict(), notes, sketches))
    if not is_training:
        origins: dict[str, str] = {}
        for result in results:
            names = [recording.origin for recording in result.recordings] or [result.id]
            origins |= dict.fromkeys(names, result.subject)
        return replace(cohort, origins=origins)
    for key in ("labels", "positive", "balance"):
        if getattr(settings, key) is not None:
            cohort.require_classes(f"cohort.{key}")
    if not settings.labels:
        check_labels_are_classes(cohort)
    if unused := sorted(labels.difference(cohort.labels)):
        return replace(cohort, remarks=(f"Labels that are left out: {format_names(unused, max_count=12)}.",))
    return cohort


def _build_traits(results: list[PreparedRecord], settings: CohortSettings, is_standardised: bool) -> Traits:
    first, reader = results[0], settings.resolved_sources[0].plugin
    channels, available = tuple(first.channels), first.available_channels
    if settings.channels and len(settings.channels) == len(channels):
        channels = tuple(settings.channels)
    declared = [name for source in settings.resolved_sources for name in source.discrete]
    if unknown := [name for name in declared if normalise_name(name) not in map(normalise_name, channels)]:
        raise InputError(f"cohort.discrete: no channel {unknown[0]}. {suggest_name(unknown[0], channels)}")
    discrete_names = set(map(normalise_name, (*declared, *reader.discrete())))
    discrete = tuple(name for name in channels if normalise_name(name) in discrete_names)
    units = tuple(first.units)
    if is_standardised:
        units = tuple(unit if name in discrete else "sd" for name, unit in zip(channels, units, strict=True))
    labels = {recording.label for result in results for recording in result.recordings} - {""}
    return Traits(
        channels,
        units,
        reader.kind,
        **settings.model_dump(include={"name", "credit", "licence", "simulated", "drawing"}),
        positive=_resolve_positive_class(settings, labels),
        has_subject_ids=all(result.has_subject_id for result in results),
        discrete=discrete,
        sensors=resolve_sensors(channels, settings.sensors, available),
        bounds=resolve_bounds(channels, settings.bounds, available) if settings.preserves_scale else (),
        time_locked=settings.time_locked or all(result.time_locked for result in results),
    )


def _harmonise_units(results: Sequence[PreparedRecord], *, rescale: bool) -> None:
    """Convert each channel to its most frequent unit. `_check_consistency` reports incompatible units."""
    variants = {tuple(result.units) for result in results}
    if len(variants) < 2 or len(set(map(len, variants))) > 1:
        return
    unit_columns = zip(*(result.units for result in results), strict=True)
    columns = [Counter(filter(None, units)) for units in unit_columns]
    common_units = [max(counts, key=counts.__getitem__, default="") for counts in columns]
    # A file without units is assumed to have those of the other files only if they all agree.
    pairs = zip(common_units, columns, strict=True)
    agree = [all(get_conversion_factor(other, unit) == 1 for other in counts) for unit, counts in pairs]
    for result in results:
        units = [unit or (common_units[i] if agree[i] else "") for i, unit in enumerate(result.units)]
        factors = list(map(get_conversion_factor, units, common_units, strict=True))
        if list(result.units) == common_units or None in factors:
            continue
        before = ", ".join(dict.fromkeys(unit or "no stated unit" for unit in result.units))
        after = ", ".join(dict.fromkeys(common_units))
        result.add_repairs(result.id, [f"went from {before} to {after}, as in the other files"])
        result.units = common_units
        for recording in result.recordings if rescale else ():
            recording.values[:] *= np.array(factors)[:, None]


def _harmonise_rates(results: Sequence[PreparedRecord]) -> None:
    """Give all records one rate if their estimates differ by no more than an oscillator's error."""
    rates = {result.source_rate for result in results}
    if not 0 < max(rates) - min(rates) <= RATE_TOLERANCE * max(rates):
        return
    longest = max(results, key=lambda result: sum(recording.length for recording in result.recordings))
    rate = float(f"{longest.source_rate:.6g}")
    for result in results:
        result.recordings = [
            replace(recording, rate=recording.rate / result.source_rate * rate)
            for recording in result.recordings
        ]
        result.source_rate = rate


def _check_consistency(results: Sequence[PreparedRecord], *, by_name: bool, check_rate: bool) -> None:
    """Check that the records have distinct ids and the same channels, units and, if `check_rate`, rate."""
    if repeated := [id for id, count in Counter(result.id for result in results).items() if count > 1]:
        raise InputError(f"Two records are both called {repeated[0]}. Rename one, or narrow cohort.files.")

    @cache
    def format_channels(channels: tuple[str, ...]) -> str:
        return ", ".join(map(normalise_name, channels)) if by_name else f"{len(channels)} in number"

    first = results[0]
    for result in results:
        actual, expected = (format_channels(tuple(record.channels)) for record in (result, first))
        if actual != expected:
            cause = f"{result.id} has the channels {actual}, but {first.id} has {expected}"
            raise InputError(f"{cause}. Set cohort.channels.")
    for result in results:
        if (actual := ", ".join(result.units)) != (expected := ", ".join(first.units)):
            cause = f"{result.id} is in {actual}, but {first.id} is in {expected}"
            raise InputError(f"{cause}. Set cohort.units to convert them.")
        if check_rate and result.source_rate != first.source_rate:
            raise InputError(
                f"cohort.rate is not set, and the files disagree: {result.id} has {result.source_rate:g} Hz "
                f"and {first.id} has {first.source_rate:g} Hz. Set cohort.rate to one rate for all."
            )


def _check_labels(labels: set[str], settings: CohortSettings) -> None:
    expected = set(settings.labels or ())
    check_spellings(labels - expected, expected or labels, noun="labels", key="rename")
    if labels and (absent := min(expected - labels, default=None)):
        raise InputError(f"cohort.labels: no recording is labelled {absent}. {suggest_name(absent, labels)}")


def _resolve_positive_class(settings: CohortSettings, labels: set[str]) -> str | None:
    """Match `cohort.positive` to one of `labels`, ignoring case. It is None if `cohort.labels` omits it."""
    positive = settings.positive
    if positive is None or positive in labels or not labels:
        return positive

    def normalise_label(label: str) -> str | float:
        """As in Python, 1, 1.0 and True are equal."""
        text = label.casefold()
        return parse_number(text) if is_number(text) else {"true": 1.0, "false": 0.0}.get(text, text)

    matches = [label for label in sorted(labels) if normalise_label(label) == normalise_label(positive)]
    if not matches and (not settings.labels or positive in settings.labels):
        raise InputError(f"cohort.positive={positive} is not a class. {suggest_name(positive, labels)}")
    return matches[0] if matches else None


def convert_covariate(cells: Iterable[str]) -> dict[str, str | float]:
    """Map each cell to a float if the column is numeric, and else to itself. 007 counts as text.

    A measurement stays numeric beside a few cells such as ">89" or "unknown", which become NaN.
    Single-digit codes beside text, as in 1, 2, 2a, 3, are categories.
    """
    cells = set(cells)
    numbers = {cell: parse_number(cell) for cell in cells if is_number(cell) and not is_missing(cell)}
    text_count = sum(not is_missing(cell) for cell in cells.difference(numbers))
    is_measurement = len(numbers) > max(text_count, 2) and any(len(cell) > 1 for cell in numbers)
    if (text_count and not is_measurement) or any(cell[0] == "0" and cell[1:2].isdigit() for cell in numbers):
        return {cell: cell for cell in cells}
    return {cell: numbers.get(cell, nan) for cell in cells}


def _convert_covariates(results: list[PreparedRecord], *, text_names: set[str]) -> tuple[Recording, ...]:
    """Apply `convert_covariate` to every covariate that is not in `text_names`, and note lost cells."""
    columns, recordings = defaultdict(set), []
    for result in results:
        for recording in result.recordings:
            for name in recording.covariates.keys() - text_names:
                columns[name].add(str(recording.covariates[name]))
    converted = {name: convert_covariate(cells) for name, cells in columns.items()}
    for result in results:
        for name, cell in result.recordings[0].covariates.items():
            if name in converted and converted[name][str(cell)] is nan and not is_missing(str(cell)):
                result.add_repairs(result.id, [f"its {name} is not a number, and counts as missing"])
        for recording in result.recordings:
            cells = recording.covariates
            numbers = {name: converted[name][str(cells[name])] for name in cells.keys() - text_names}
            recordings.append(replace(recording, covariates={**cells, **numbers}) if numbers else recording)
    return tuple(recordings)

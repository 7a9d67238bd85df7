"""Take a cohort from artifacts, and reject settings that conflict with those the artifacts record."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from synth.artifacts.format.opening import ArtifactSource, open_artifact
from synth.artifacts.share.merge import read_stores
from synth.cohort.settings import CohortSettings
from synth.cohort.types import Cohort, Provenance, StoredModes
from synth.core.plugins import Plugin
from synth.errors import InputError, suggest_name
from synth.pipeline.cohort_cache import load_prepared_cohort
from synth.pipeline.execution import ExecutionContext

# A selection key must match the store's wherever it is set, and the other keys if `cohort=` is given.
_SELECTION_KEYS = {"labels", "window", "hop", "stretch", "balance"}
_PREPARATION_KEYS = {"rate", "prepare", "gaps", "max_gap", "pen_up", "epoch"}
_CHANNEL_KEYS = {"channels", "drawing", "discrete", "sensors", "bounds"}


def load_stored_cohort(stores: Sequence[ArtifactSource]) -> Cohort:
    """Merge the recordings of `stores` into one cohort that carries their modes."""
    contents = read_stores(stores)
    indices = {recording.id: index for index, recording in enumerate(contents.cohort.recordings)}
    return replace(contents.cohort, stored_modes=StoredModes(contents.provenance, contents.modes, indices))


def select_source_recordings(location: str, cohort: Cohort) -> Cohort:
    """Restrict `cohort` to the recordings that the artifact at `location` was made from, to rebuild it."""
    if (artifact := open_artifact(location)).is_packed:
        raise InputError(
            f"{location} is a pack, which omits the settings that a rebuild needs. "
            "Give the original, or use the pack as store= or dataset=."
        )
    expected = {*artifact.provenance.source_fingerprints, *artifact.provenance.other_fingerprints}
    fingerprints = [recording.fingerprint for recording in cohort.recordings]
    if missing := expected.difference(fingerprints):
        raise InputError(
            f"{location} was made from {len(expected)} recordings, of which {len(missing)} are absent or "
            "changed. Point cohort.root= or store= at the data that it was made from."
        )
    subset = cohort.select_recordings(index for index, value in enumerate(fingerprints) if value in expected)
    # Files added later can leave notes, even if they yield no recording.
    new_origins = {record.origin for record in cohort.recordings if record.fingerprint not in expected}
    recorded_notes, subjects = set(artifact.notes), set(subset.subjects)
    notes = tuple(
        note
        for note in subset.notes
        if note in recorded_notes or (note.subject in subjects and note.origin not in new_origins)
    )
    return replace(subset, notes=notes)


def reconcile_stored_cohort(
    cohort: Cohort, settings: CohortSettings, method: Plugin, explicit_keys: Collection[str]
) -> Cohort:
    """Check `settings` and `method` against the store of `cohort`. Only `cohort.positive` is applied."""
    assert cohort.stored_modes
    provenance, requested = cohort.stored_modes.provenance, settings.to_dict()
    if settings.exclude:
        raise InputError("cohort.exclude cannot remove subjects from store=. Ask for a store without them.")
    keys = {key.split(".")[1] for key in explicit_keys if key.startswith("cohort.")}
    keys |= requested.keys() & _SELECTION_KEYS
    if "cohort" in explicit_keys:
        keys |= requested.keys() & (_PREPARATION_KEYS | _CHANNEL_KEYS)
    for key in sorted(keys - {"root", "positive"}):
        _check_recorded_value("store", f"cohort.{key}", requested.get(key), cohort.settings.get(key))
    if "cohort.root" in explicit_keys or ("cohort" in explicit_keys and settings.root_directory.exists()):
        recordings = load_prepared_cohort(settings, ExecutionContext(cache=True)).recordings
        expected = {*provenance.source_fingerprints, *provenance.other_fingerprints}
        if {recording.fingerprint for recording in recordings} != expected:
            raise InputError(
                "store= replaces the files under cohort.root, but holds other recordings than they do. "
                "Drop one of the two, or decompose the cohort and give both stores as store=[A,B]."
            )
    check_recorded_settings("store", provenance, {"decompose": method}, explicit_keys)
    sets_positive = "cohort" in explicit_keys or "cohort.positive" in explicit_keys
    return set_positive_class(cohort, settings.positive) if sets_positive else cohort


def set_positive_class(cohort: Cohort, positive: str | None) -> Cohort:
    if positive is None or positive == cohort.traits.positive:
        return cohort
    cohort.require_classes("cohort.positive")
    if positive not in cohort.labels:
        suggestion = suggest_name(str(positive), cohort.labels)
        raise InputError(f"cohort.positive={positive} is not a class. {suggestion}")
    return replace(cohort, traits=replace(cohort.traits, positive=positive))


def check_recorded_settings(
    kind: str, provenance: Provenance, plugins: Mapping[str, Plugin], explicit_keys: Collection[str]
) -> None:
    """Raise if one of `explicit_keys` has another value in `plugins` than in `provenance.settings`."""
    for key in explicit_keys:
        section, _, path = key.partition(".")
        if section in plugins and section in provenance.settings:
            setting = path.partition(".")[0] or "name"
            requested = plugins[section].dump_settings().get(setting)
            _check_recorded_value(kind, key, requested, provenance.settings[section].get(setting))


def _check_recorded_value(kind: str, key: str, requested: Any, recorded: Any) -> None:
    if requested != recorded:
        requested, recorded = ("null" if value is None else value for value in (requested, recorded))
        raise InputError(
            f"{key}={requested} cannot be applied to {kind}=, which was made with {recorded}. "
            f"Set {key}={recorded}, or make the {kind} again from the files."
        )

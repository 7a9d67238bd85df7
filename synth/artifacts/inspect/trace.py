"""Finding every result that holds data of a subject, or that the subject influenced."""

import csv
import json
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from synth.artifacts.format.artifact import Artifact, ResultMetadata
from synth.artifacts.format.keys import PackKey, find_default_key, is_pseudonym, load_key
from synth.artifacts.format.summary import format_ranges, format_title
from synth.artifacts.inspect.locations import identify_standalone_result, list_entries
from synth.artifacts.inspect.show import open_result
from synth.artifacts.inspect.subjects import collect_aliases
from synth.artifacts.share import pseudonyms
from synth.artifacts.share.croissant import CROISSANT_FILE
from synth.artifacts.share.disclosure import hash_subject
from synth.artifacts.share.pack import is_packed_with
from synth.artifacts.storage.checksums import ChecksummedDirectory
from synth.artifacts.storage.containers import Location
from synth.cohort.types import strip_store_prefix
from synth.errors import InputError, format_names
from synth.recipes.private import ledger

AGGREGATE_PAGE_TAG = b'<body class="aggregates-only">'  # of a report without recordings and ids
UNCERTAIN = "cannot tell"  # the start of a description that neither confirms nor rules out a dependency


def trace_subject(
    subject: str, locations: Sequence[Location], key_file: Path | None, *, include_disclosures: bool = False
) -> dict[Location, str]:
    """Describe the `locations` that depend on `subject`, or for which that cannot be ruled out.

    With `include_disclosures`, add the releases and coarse packs in the ledger, which may no longer exist.
    """
    # The cache has an entry of modes per recording, with neither aliases nor fingerprints.
    mode_entries = set(list_entries(["modes"]))
    main_results = [location for location in locations if location not in mode_entries]
    names = pseudonyms.resolve_aliases(subject, collect_aliases(main_results))
    matcher = _SubjectMatcher(names, load_key(key_file) if key_file else find_default_key())
    for location in main_results:
        with suppress(InputError):  # the second pass reports it
            if isinstance(result := open_result(location), Artifact):
                matcher.collect_identifiers(result)
    descriptions = {}
    for location in locations:
        try:
            descriptions[location] = matcher.describe_result(location)
        except InputError as error:
            descriptions[location] = f"{UNCERTAIN}: {error}"
    descriptions |= matcher.describe_disclosures(locations, include_all=include_disclosures)
    return {location: description for location, description in descriptions.items() if description}


class _SubjectMatcher:
    """Matches a subject by id, by pseudonym, and by fingerprints, which survive any renaming."""

    def __init__(self, ids: Collection[str], key: PackKey | None) -> None:
        """`ids` are the aliases of one subject."""
        self.ids, self.key, self.names = ids, key, set(map(pseudonyms.normalise_id, ids))
        self.has_pseudonym = any(map(is_pseudonym, ids))
        self.fingerprints: set[str] = set()
        self.disclosures = [entry for entry in ledger.read_entries() if entry.kind != "fit"]
        self.known_pseudonyms = key.read_issued() if key else set()
        if key:
            spellings = set[str]().union(*map(pseudonyms.list_spellings, ids))
            self.names |= {key.make_pseudonym("s", spelling) for spelling in spellings}

    def collect_identifiers(self, artifact: Artifact) -> None:
        if artifact.row_dimension == "recording":
            self.fingerprints.update(artifact["fingerprint"][self._match_subjects(artifact["subject"])])
        if self.key and is_packed_with(self.key, artifact.provenance):
            self.known_pseudonyms.update(artifact.provenance.source_subjects)

    def describe_result(self, location: Location) -> str:
        """Describe how the result at `location` depends on the subject, or return "" if it does not."""
        if (kind := identify_standalone_result(location)) == "predictions":
            return self._describe_predictions(Path(str(location)))
        if kind == "a report" and AGGREGATE_PAGE_TAG in Path(str(location)).read_bytes():
            return ""
        if kind:
            remedy = "Delete it or make it again."
            return f"{UNCERTAIN}: it is {kind}, which may show anyone in its cohort. {remedy}"
        if not isinstance(result := open_result(location), ChecksummedDirectory):
            return self._describe_provenance(result)
        if CROISSANT_FILE in result.files:
            description = self._describe_disclosure(json.loads(result.read_file(CROISSANT_FILE))["name"])
            return f"{UNCERTAIN}: it is a release of another project." if description is None else description
        if result.subjects is None:
            return f"{UNCERTAIN}: it may hold their data, and does not say whose it holds"
        if any(self._match_subjects(result.subjects)):
            return "holds their data"
        return self._describe_unknown_pseudonyms(result.subjects)

    def describe_disclosures(
        self, locations: Sequence[Location], *, include_all: bool
    ) -> dict[Location, str]:
        """Describe the subject's releases and coarse packs: those at `locations`, or all in the ledger."""
        known = {str(Path(path).resolve()): path for path in locations if isinstance(path, str | Path)}
        descriptions: dict[Location, list[str]] = {}
        for entry in self.disclosures:
            if self._match_entry(entry) and (include_all or entry.destination in known):
                descriptions.setdefault(known.get(entry.destination, entry.destination), []).append(
                    f"{entry.kind} {entry.id}, written on {entry.time[:10]} with {entry.format_budget()}: "
                    "they are among its sources. Tell its receivers."
                )
        return {location: "\n".join(lines) for location, lines in descriptions.items()}

    def _match_entry(self, entry: ledger.Entry) -> bool:
        has_id = not set(map(hash_subject, self.names)).isdisjoint(entry.subject_hashes)
        return has_id or not self.fingerprints.isdisjoint(entry.fingerprints)

    def _describe_disclosure(self, result_id: str) -> str | None:
        """Describe a release or coarse pack, which may have moved. Return None if the ledger lacks it."""
        if not (entries := [entry for entry in self.disclosures if entry.id == result_id]):
            return None
        is_source = any(map(self._match_entry, entries))
        return f"{entries[0].kind} {result_id}: they are among its sources" if is_source else ""

    def _match_subjects(self, subjects: Iterable[str]) -> list[bool]:
        return [pseudonyms.normalise_id(name) in self.names for name in subjects]

    def _describe_unknown_pseudonyms(self, subjects: Iterable[str]) -> str:
        unknown_names = set(map(strip_store_prefix, subjects)) - self.known_pseudonyms
        if any(map(is_pseudonym, unknown_names)) and not self.has_pseudonym:
            return f"{UNCERTAIN}: its ids are pseudonyms. Give the key that `pack` used as --key."
        return ""

    def _describe_predictions(self, path: Path) -> str:
        with path.open(encoding="utf-8", errors="replace", newline="") as file:
            names = [cell for row in csv.reader(file) for cell in row[1:4]]
        is_mentioned = any(pseudonyms.contains_id(name, alias) for name in names for alias in self.ids)
        return "predictions: it names them" if is_mentioned or any(self._match_subjects(names)) else ""

    def _describe_provenance(self, result: ResultMetadata) -> str:
        provenance, title = result.provenance, format_title(result)
        if (
            isinstance(result, Artifact)
            and result.row_dimension == "group"
            and not provenance.source_subjects
        ):
            if (description := self._describe_disclosure(result.id)) is not None:
                return description
            if result.match_fingerprints(self.fingerprints):
                return f"{title}: their recordings are among those behind its figures"
            is_tested = self.fingerprints and "source_filter" in result.attributes
            return "" if is_tested else f"{UNCERTAIN}: a coarse pack does not list its subjects."
        shared_fingerprints = self.fingerprints.intersection(provenance.source_fingerprints)
        if shared_fingerprints or any(self._match_subjects(provenance.source_subjects)):
            if not isinstance(result, Artifact):
                return f"{title}: fitted on them, so they may shape every sample"
            describe_rows = self._describe_samples if result.kind == "dataset" else self._describe_recordings
            return f"{title}: {describe_rows(result)}"
        names = [*(note.subject for note in result.notes), *_collect_strings(provenance.settings)]
        if any(self._match_subjects(names)) or self.fingerprints.intersection(provenance.other_fingerprints):
            return f"{title}: no value depends on them, but it has their id or fingerprint"
        if self.has_pseudonym and _has_class_donors(result):
            return f"{UNCERTAIN}: it borrowed from a coarse pack, which does not list its subjects."
        return self._describe_unknown_pseudonyms(provenance.source_subjects)

    def _describe_recordings(self, artifact: Artifact) -> str:
        if artifact.row_dimension == "group":
            return "their recordings are among those behind its figures"
        recording_ids = artifact["recording"][np.isin(artifact["fingerprint"], list(self.fingerprints))]
        suffix = "; decomposed jointly, so they shaped every mode" if artifact.provenance.joint else ""
        return f"recordings {format_names(recording_ids, max_count=len(artifact))}{suffix}"

    def _describe_samples(self, dataset: Artifact) -> str:
        rows = np.flatnonzero([any(self._match_subjects(row)) for row in dataset["donor_subject"]])
        if not len(rows):
            return f"fitted on, or a donor under another name: may have shaped all {len(dataset)} samples"
        return (
            f"donor of {len(rows)} of {len(dataset)} samples: {', '.join(format_ranges(rows))}\n"
            "Where the recipe or the alignment was fitted on them, they shaped the other samples too."
        )


def _has_class_donors(result: ResultMetadata) -> bool:
    """Whether `result` is a dataset with a donor that has no subject, which is a row of a coarse pack."""
    if not isinstance(result, Artifact) or "borrow" not in result.provenance.settings:
        return False
    return bool(np.any((result["donor"] != "") & (result["donor_subject"] == "")))


def _collect_strings(value: object) -> list[str]:
    if isinstance(value, dict):
        return _collect_strings([*value, *value.values()])
    if isinstance(value, list | tuple):
        return [text for item in value for text in _collect_strings(item)]
    return [value] if isinstance(value, str) else []

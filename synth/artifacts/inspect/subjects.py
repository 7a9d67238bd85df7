"""Looking up the aliases and the pseudonyms of a project's subjects."""

import json
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

import yaml

from synth.artifacts.format.keys import PackKey
from synth.artifacts.inspect.locations import list_entries, list_results
from synth.artifacts.inspect.show import open_result
from synth.artifacts.share.pseudonyms import list_aliases, list_spellings, resolve_aliases
from synth.artifacts.storage.checksums import ChecksummedDirectory
from synth.artifacts.storage.containers import Location
from synth.config.project import find_project_root
from synth.errors import InputError, format_names

_SETTINGS_FILES = {"cohort.json", "run.json"}  # of a cached cohort and of a run


def collect_aliases(locations: Iterable[Location]) -> set[tuple[str, str]]:
    """Collect the `same_subject` pairs of `locations`, the cached cohorts and the project's conf/."""
    aliases: set[tuple[str, str]] = set()
    for location in dict.fromkeys([*locations, *list_entries(["cohorts"])]):
        with suppress(ValueError, LookupError, TypeError):  # `trace` reports a result that cannot be read
            if not isinstance(result := open_result(location), ChecksummedDirectory):
                aliases.update(list_aliases(result.provenance.settings))
                continue
            for name in result.files.keys() & _SETTINGS_FILES:
                if b"same_subject" in (data := result.read_file(name)):
                    aliases.update(list_aliases(json.loads(data)["settings"]))
    for path in (find_project_root() / "conf").rglob("*.yaml"):
        with suppress(yaml.YAMLError, OSError):
            if b"same_subject" in (data := path.read_bytes()):
                aliases.update(list_aliases(yaml.load(data, yaml.BaseLoader)))  # every scalar stays text
    return aliases


def find_pseudonyms(subjects: Sequence[str], key: PackKey, packed_subjects: Collection[str]) -> list[str]:
    """Return the pseudonym of each subject, which `key` must have issued or `packed_subjects` must hold."""
    issued, aliases = key.read_issued(), None
    if not issued:  # the key is from release 0.3, or was restored without its record
        names = _collect_project_subjects()
        issued = names | {key.make_pseudonym("s", name) for name in names}
    issued.update(packed_subjects)

    def select_issued(names: Iterable[str]) -> list[str]:
        return sorted(name for name in names if key.make_pseudonym("s", name) in issued)

    pseudonyms = []
    for subject in subjects:
        if not (matches := select_issued([subject])):
            aliases = collect_aliases(list_results()) if aliases is None else aliases
            matches = select_issued(resolve_aliases(subject, aliases))
        if not matches:
            spellings = select_issued(list_spellings(subject))
            remedy = (
                "Check the spelling and the key. For a pack that the key's record lacks, add --pack PATH."
            )
            raise InputError(
                f"No subject {subject} was packed with {key.path}. "
                + (f"Did you mean {format_names(spellings)}?" if spellings else remedy)
            )
        pseudonyms.append(key.make_pseudonym("s", matches[0]))
    return pseudonyms


def _collect_project_subjects() -> set[str]:
    subjects: set[str] = set()
    for location in list_results():
        with suppress(InputError):
            if isinstance(result := open_result(location), ChecksummedDirectory):
                subjects.update(result.subjects or ())
            else:
                subjects.update(result.provenance.source_subjects)
    return subjects

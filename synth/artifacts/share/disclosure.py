"""What a dataset discloses about its subjects, and the ledger's record of what has left the project."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from synth.artifacts.format.artifact import Artifact
from synth.artifacts.share.pseudonyms import contains_id, is_distinctive, list_aliases, normalise_id
from synth.cohort.types import Provenance
from synth.core.hashing import compute_digest
from synth.errors import InputError
from synth.recipes.base import RECIPES
from synth.recipes.private import ledger


@dataclass(frozen=True)
class Guarantee:
    epsilon: float
    delta: float
    unit: Literal["subject", "recording"]

    def __str__(self) -> str:
        unit = "one subject with all their recordings"
        if self.unit == "recording":
            unit = "one recording. The cohort has no subject ids, so a person with several is protected less"
        return (
            f"The samples are differentially private with epsilon = {self.epsilon:g} and delta = "
            f"{self.delta:g}, for adding or removing {unit}."
        )


NO_GUARANTEE = (
    "There is no privacy guarantee. The samples are not anonymous: someone who holds a recording of a person "
    "may be able to tell whether that person took part."
)


def find_guarantee(dataset: Artifact) -> Guarantee | None:
    """Return the guarantee of the samples. An edited or packed dataset has no `split_id`, and so none."""
    recipe = dataset.provenance.settings.get("recipe", {})
    if recipe.get("name") != "private" or not dataset.provenance.split_id:
        return None
    unit: Any = "subject" if dataset.traits.has_subject_ids else "recording"
    return Guarantee(recipe["epsilon"], recipe["delta"], unit)


def has_donor_waveforms(dataset: Artifact) -> bool:
    """Whether samples name donors, or come from a recipe that reads recordings or is not installed."""
    try:
        recipe = RECIPES.build_plugin(dataset.provenance.settings.get("recipe"))
    except InputError:
        return True
    return recipe.needs_recordings() or bool((dataset["donor"] != "").any())


def select_recipe_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Select the name, the numbers and the member recipes. Other text may name a subject or a file."""
    selected = {
        key: value for key, value in settings.items() if key == "name" or isinstance(value, int | float)
    }
    members = {key: settings[key] for key in ("steps", "recipes") if isinstance(settings.get(key), list)}
    return selected | {key: list(map(select_recipe_settings, value)) for key, value in members.items()}


def list_subject_ids(provenance: Provenance) -> set[str]:
    return set(provenance.source_subjects).union(*list_aliases(provenance.settings))


def find_subject_id(text: str, subjects: Iterable[str]) -> str | None:
    """Return one of `subjects` that `text` names, unless the id could stand there by chance."""
    return next((name for name in subjects if contains_id(text, name) and is_distinctive(name)), None)


def check_public_texts(texts: Mapping[str, Iterable[str]], subjects: Collection[str]) -> None:
    """Reject a subject's id in any of `texts`, which are keyed by the setting that declares them."""
    for key, values in texts.items():
        for text in sorted(set(values)):
            if subject := find_subject_id(text, subjects):
                raise InputError(
                    f"{key} contains {text!r}, which names the subject {subject} and would be published. "
                    "Rename it, and make the result again."
                )


def hash_subject(name: str) -> str:
    """The ledger outlives a withdrawal, so it holds this hash in place of an id."""
    return compute_digest("ledger", normalise_id(name))


def record_disclosure(
    kind: Literal["release", "coarse pack"],
    result_id: str,
    source: Artifact,
    out: Path,
    epsilon: float | None = None,
    delta: float | None = None,
) -> None:
    """Add the result that `out` holds to the ledger, unless it is there already."""
    destination = str(out.expanduser().resolve())
    subject_hashes = sorted(map(hash_subject, list_subject_ids(source.provenance)))
    known = [(entry.destination, entry.subject_hashes) for entry in ledger.read_entries(result_id)]
    if (destination, subject_hashes) not in known:
        entry = ledger.Entry(
            kind,
            result_id,
            source.traits.name,
            epsilon=epsilon,
            delta=delta,
            destination=destination,
            fingerprints=source.provenance.source_fingerprints,
            subject_hashes=subject_hashes,
        )
        ledger.append_entry(entry)

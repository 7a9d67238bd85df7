"""The file names of a BIDS directory, its inheritance principle, and the cohort keys that it implies."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from synth.cohort.readers.formats import get_bids_suffix
from synth.cohort.readers.names import FIELD_PATTERN, normalise_name

_ENDINGS = [
    f"_{modality}.{extension}"
    for modality in ("eeg", "ieeg", "meg", "emg")
    for extension in ("vhdr", "edf", "bdf", "set", "fif")
]
_ENDINGS += ["_motion.tsv", "_physio.tsv.gz"]


def apply_bids_defaults(keys: dict[str, Any], *, is_training: bool) -> dict[str, Any]:
    """`label` names a column of participants.tsv or of each events.tsv, and `target` one of the former."""
    label, defaults = (
        keys.get("label"),
        dict[str, Any](files=[f"sub-{{subject}}/**/sub-*{end}" for end in _ENDINGS]),
    )
    path_fields = {"task", "session", *FIELD_PATTERN.findall(str(keys.get("files")))}
    participants = {"file": "participants.tsv", "fields": {"subject": "participant_id"}}
    if is_training and (
        keys.get("target") or set(map(str, np.ravel(keys.get("covariates") or []))) - path_fields
    ):
        defaults["manifest"] = participants
    if label not in (None, "annotations"):
        if _is_event_column(str(label), Path(str(keys.get("root"))).expanduser()):
            defaults["events"] = {"file": "{prefix}_events.tsv", "fields": {"label": label}}
        else:
            defaults["manifest"] = {**participants, "fields": {"subject": "participant_id", "label": label}}
    explicit = {key: value for key, value in keys.items() if value not in (None, [])}
    return {**keys, **defaults, **explicit, "label": label if label == "annotations" else None}


def _is_event_column(name: str, root: Path) -> bool:
    def has_column(path: Path) -> bool:
        with suppress(OSError), path.open(encoding="utf-8-sig", errors="replace") as file:
            return normalise_name(name) in map(normalise_name, file.readline().replace('"', "").split("\t"))
        return False

    if name in ("trial_type", "value"):
        return True
    paths = (path for pattern in ("*events.tsv", "sub-*/**/*_events.tsv") for path in root.glob(pattern))
    return not has_column(root / "participants.tsv") and any(map(has_column, paths))


def select_recordings(paths: Sequence[Path], patterns: Sequence[str]) -> Sequence[Path]:
    """Return the raw recordings of the first modality in `patterns`, or all `paths` if there is none."""
    endings = [pattern.rpartition("*")[2].rpartition("}")[2].lower() for pattern in patterns]
    first = next((path for ending in endings for path in paths if path.name.lower().endswith(ending)), None)
    if first is None:
        return paths
    paths = [path for path in paths if get_bids_suffix(path) == get_bids_suffix(first)]
    depths = [sum(part in ("derivatives", "sourcedata") for part in path.parts) for path in paths]
    min_depth = min(depths)
    return [path for path, depth in zip(paths, depths, strict=True) if depth == min_depth]


def parse_entities(path: Path) -> list[tuple[str, ...]]:
    return [tuple(part.split("-", 1)) for part in path.name.partition(".")[0].split("_") if "-" in part]


def find_sidecars(path: Path, suffix: str, extension: str) -> list[Path]:
    """Return the sidecars that apply to `path` by the inheritance principle, the most general first."""
    sidecars: list[Path] = []
    entities = set(parse_entities(path))
    for directory in path.absolute().parents[:4]:
        matches = [
            sidecar
            for sidecar in directory.glob(f"*{suffix}{extension}")
            if get_bids_suffix(sidecar) == suffix and entities.issuperset(parse_entities(sidecar))
        ]
        sidecars = sorted(matches, key=lambda sidecar: len(sidecar.name)) + sidecars
        if (directory / "dataset_description.json").exists():
            break
    return sidecars

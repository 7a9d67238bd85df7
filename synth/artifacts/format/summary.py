"""Text summaries of an artifact or a saved recipe, and of its settings."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Any

from synth.artifacts.format.artifact import Artifact, ResultMetadata
from synth.errors import format_names, format_range

_TITLES = {"store": "IMF store", "dataset": "Synthetic dataset", "signature pack": "Signature pack"}


def format_title(result: ResultMetadata) -> str:
    title = _TITLES[result.kind] if isinstance(result, Artifact) else "Fitted recipe"
    return f"{title} {result.provenance.id}"


def list_warnings(result: ResultMetadata) -> list[str]:
    simulated = {"simulated": "Simulated data."} if result.traits.simulated else {}
    return list({**simulated, **result.provenance.marks}.values())


def summarise_artifact(result: ResultMetadata) -> dict[str, str]:
    traits, provenance = result.traits, result.provenance
    channels = {"features" if traits.kind == "rows" else "channels": format_names(traits.format_channels())}
    origin = {
        "cohort": traits.name or "unnamed",
        "subjects": f"{len(provenance.source_subjects)} ({format_names(provenance.source_subjects)})",
        "parents": format_names(provenance.parents),
        "credit": traits.credit or "not stated",
        "licence": traits.licence or "not stated",
    }
    if not isinstance(result, Artifact):
        return channels | origin
    if "source_filter" in result.attributes:
        origin["subjects"] = "not listed"
    rows = {f"{result.row_dimension}s": f"{len(result)} ({_format_targets(result)})"}
    version = result.attributes["format_version"]
    storage = {"content hash": result.content_hash, "format": f"version {version}"}
    return rows | channels | _summarise_values(result) | origin | storage


def _format_targets(artifact: Artifact) -> str:
    if not len(artifact):
        return "empty"
    if artifact.targets is not None:
        return f"target {format_range(artifact.targets)}"
    if not any(artifact["label"]):
        return "unlabelled"
    return ", ".join(f"{count} {label}" for label, count in sorted(Counter(artifact["label"]).items()))


def _summarise_values(artifact: Artifact) -> dict[str, str]:
    summary = {}
    if artifact.kind == "signature pack":
        summary["bands"] = f"{artifact.sizes['band']}, {format_range(artifact['band'], 3)} Hz"
        if tasks := sorted(set(artifact["task"]) - {""}):
            summary["tasks"] = format_names(tasks, max_count=24)
        if artifact.row_dimension == "group":
            summary["each from"] = f"{format_range(artifact['subjects'])} subjects"
    elif artifact.traits.kind == "signals" and len(artifact):
        summary = {"rate": f"{format_range(artifact['rate'])} Hz", "length": format_range(artifact["length"])}
    if artifact.kind == "store" and len(artifact):
        scope = "jointly" if artifact.provenance.joint else "one recording at a time"
        mode_counts, capped_count = format_range(artifact["n_modes"]), artifact["capped"].sum()
        summary["modes"] = f"{mode_counts}, decomposed {scope}; {capped_count} capped"
    return summary


def format_settings(result: ResultMetadata) -> list[str]:
    return [f"    {key}={value}" for key, value in flatten_settings(result.provenance.settings).items()]


def format_ranges(indices: Iterable[int]) -> list[str]:
    """Format [0, 1, 2, 7] as ["0-2", "7"]."""
    groups = groupby(enumerate(indices), lambda pair: pair[1] - pair[0])
    runs = ([index for _, index in group] for _, group in groups)
    return [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]


def flatten_settings(settings: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """Flatten nested settings to {dotted key: value as text}."""
    flattened: dict[str, str] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping) and value:
            flattened |= flatten_settings(value, f"{prefix}{key}.")
        else:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)
            flattened[f"{prefix}{key}"] = text
    return flattened


def diff_settings(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[tuple[str, str, str]]:
    """List (dotted key, first value, second value) for every setting that differs."""
    old, new = flatten_settings(first), flatten_settings(second)
    keys = [key for key in old | new if old.get(key) != new.get(key)]
    return [(key, old.get(key, "unset"), new.get(key, "unset")) for key in keys]

"""Pack a training run. The package that defines runs registers the code for it as an entry point."""

from collections.abc import Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from synth.artifacts.format.artifact import Artifact
from synth.artifacts.format.keys import PackKey
from synth.artifacts.format.stored import open_directory
from synth.errors import InputError


def is_run(source: Any) -> bool:
    """Return whether `source` is a `train.Run` or the location of one."""
    if hasattr(source, "data_vars") or isinstance(source, Artifact):
        return False
    return "model.json" in open_directory(getattr(source, "container", source)).files


def pack_run(source: Any, out: str | None, key: PackKey | None, options: Mapping[str, Any]) -> Path:
    """`options` are the other arguments of `synth.pack`, none of which applies to a run."""
    if name := next((name for name, value in {"keep_ids": not key, **options}.items() if value), None):
        raise InputError(f"{name} does not apply to a run, whose pack has only the model. Drop it.")
    for entry_point in entry_points(group="imfsynth.packers", name="run"):
        return entry_point.load()(source, out, key)
    raise InputError("No installed package packs runs. Install imfsynth again.")

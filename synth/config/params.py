"""DVC's params.yaml: the settings of conf/, with the overrides of the experiment that was last applied."""

import json
from pathlib import Path
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf

from synth.config.compose import ConfigRequest, add_project_exclusions, format_yaml, resolve_config
from synth.config.loader import translate_hydra_errors
from synth.config.project import declares_cohort
from synth.errors import InputError

# Starts the first line of an experiment's file. The rest is JSON: the sections of conf/ that it changed.
_BASE_PREFIX = "# A DVC experiment changed these settings of conf/: "
_ABSENT = object()


def read_params(path: Path) -> dict[str, Any]:
    return parse_params(path.read_text("utf-8"))


def parse_params(text: str) -> dict[str, Any]:
    with translate_hydra_errors():
        return add_project_exclusions(resolve_config(cast(DictConfig, OmegaConf.create(text))))


def discard_experiment(path: Path) -> None:
    """Delete params.yaml if it keeps an experiment's overrides, so that `dvc repro` follows conf/ alone."""
    if path.is_file() and path.read_bytes().startswith(_BASE_PREFIX.encode()):
        path.unlink()


def update_params(path: Path, *, is_experiment: bool) -> list[str]:
    """Bring params.yaml up to date with conf/, and return the top-level keys in which it differs.

    With `is_experiment`, DVC has just composed the file with its -S overrides.
    """
    text = path.read_text("utf-8") if path.exists() else ""
    if text and not declares_cohort(path):
        raise InputError("params.yaml is not imfsynth's, and would be overwritten. Move it away.")
    try:
        config = _normalise_config(ConfigRequest(()).compose())
    except InputError:
        if is_experiment:  # an override may supply a value that conf/ leaves missing
            return ["cohort"]
        raise
    params = config
    if is_experiment:
        params = _normalise_config(read_params(path))
    elif text.startswith(_BASE_PREFIX):
        base = json.loads(text.splitlines()[0].removeprefix(_BASE_PREFIX))
        experiment = _normalise_config(read_params(path))
        params = config | {
            key: _merge_changes(base[key], experiment.get(key), config.get(key)) for key in base
        }
    base = {key: config.get(key) for key in params if params[key] != config.get(key)}
    header = f"{_BASE_PREFIX}{json.dumps(base)}\n" if base else ""
    path.write_text(header + format_yaml(params), encoding="utf-8")
    return list(base)


def _normalise_config(config: dict[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(config))  # the keys become strings, as in the header


def _merge_changes(base: Any, experiment: Any, current: Any) -> Any:
    """Merge three ways: a value that changed in conf/ since `base` wins, and otherwise the experiment's."""
    if current == base:
        return experiment
    are_mappings = all(isinstance(value, dict) for value in (base, experiment, current))
    if not are_mappings or current.get("name") != base.get("name"):
        return current
    merged = {
        key: _merge_changes(base.get(key, _ABSENT), experiment.get(key, _ABSENT), current.get(key, _ABSENT))
        for key in experiment | current
    }
    return {key: value for key, value in merged.items() if value is not _ABSENT}

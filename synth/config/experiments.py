"""Conversion of overrides to an equivalent experiment file."""

from collections.abc import Sequence
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from synth.config.compose import ConfigRequest, resolve_config
from synth.config.overrides import (
    CONFIG_GROUPS,
    get_override_key,
)

_MACHINE_KEYS = ("workers", "device", "cluster")


def build_experiment_config(overrides: Sequence[str]) -> dict[str, Any]:
    """Build a conf/experiment/ config that is equivalent to `overrides`, with `split.seed` pinned."""
    config = ConfigRequest(tuple(overrides)).compose()
    assignments = {get_override_key(override): override.partition("=")[2] for override in overrides}
    options = {group: assignments.pop(group) for group in CONFIG_GROUPS if group in assignments}
    base = options.pop("experiment", "null")
    defaults: list[Any] = ["_self_"] if base == "null" else [base, "_self_"]
    keys = [key for key in assignments if key not in _MACHINE_KEYS and not key.startswith("hydra")]
    for group, option in options.items():
        if f"{option}.yaml" in ConfigStore.instance().repo.get(group, {}):  # a plug-in without a YAML file
            defaults.append({f"override /{group}": None})
            keys.append(f"{group}.name")
        else:
            defaults.append({f"override /{group}": option})
    values = OmegaConf.create()
    for key in [*keys, "split.seed", "recipe.per_class"]:
        path, value = [], config
        for name in key.split("."):
            if isinstance(value, list):  # an element of a list cannot be set alone
                break
            path.append(name)
            value = value[name]
        OmegaConf.update(values, ".".join(path), value)
    return {"defaults": defaults, **resolve_config(values)}

"""Composition of one job's configuration from conf/, the packaged defaults and overrides."""

from collections.abc import Hashable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict

from synth.config.loader import (
    create_config_loader,
    list_group_options,
    translate_hydra_errors,
    translate_overrides,
)
from synth.config.overrides import (
    get_override_key,
    map_paths,
    parse_override,
    translate_override,
)
from synth.config.project import declares_cohort, find_project_root, get_packaged_conf_directory
from synth.config.yaml_files import read_config_file
from synth.core.hashing import get_file_state
from synth.errors import InputError


@dataclass(frozen=True)
class ConfigRequest:
    """One job's overrides. `composed` is set if a Hydra launcher has already composed them."""

    overrides: tuple[str, ...]
    composed: DictConfig | None = None

    def compose(self) -> dict[str, Any]:
        state = _get_conf_state()
        with translate_hydra_errors():
            config = _compose_config(self.overrides, state) if self.composed is None else self.composed
            return anchor_paths(add_project_exclusions(resolve_config(config), state))


def resolve_config(config: DictConfig) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))


def add_project_exclusions(config: dict[str, Any], conf_state: Hashable = None) -> dict[str, Any]:
    """Add `cohort.exclude` of conf/config.yaml to the cohort's list, so that neither replaces the other."""
    project_exclusions = _read_project_exclusions(conf_state or _get_conf_state())
    if project_exclusions and "cohort" in config:
        exclusions = _to_list(config["cohort"].get("exclude")) + project_exclusions
        config["cohort"]["exclude"] = list(dict.fromkeys(exclusions))
    return config


@lru_cache(maxsize=1)
def _read_project_exclusions(_conf_state: Hashable) -> list[str]:
    path = find_project_root() / "conf/config.yaml"
    if not declares_cohort(path):
        return []
    return _to_list(OmegaConf.select(read_config_file(path), "cohort.exclude"))


def _to_list(names: Any) -> list[str]:
    return [str(names)] if isinstance(names, str | int) else list(names or [])


def _compose_config(overrides: Sequence[str], conf_state: Hashable) -> DictConfig:
    """Apply value overrides to a cached merge of the selected files, which takes 0.1 s to compute."""
    if any(override.startswith("~") for override in overrides):  # a deletion depends on its order
        return _load_config(tuple(overrides), conf_state)
    assignments = {override: _parse_assignment(override, conf_state) for override in overrides}
    selections = tuple(override for override in overrides if assignments[override] is None)
    config = deepcopy(_load_config(selections, conf_state))
    for key, value in filter(None, map(assignments.get, overrides)):
        OmegaConf.update(config, key, value, force_add=True)
    return config


def _get_conf_state() -> Hashable:
    paths = sorted((find_project_root() / "conf").rglob("*.yaml"))
    return Path.cwd(), *((path, get_file_state(path)) for path in paths)


@lru_cache(maxsize=4096)
def _parse_assignment(override: str, _conf_state: Hashable) -> tuple[str, Any] | None:
    """Return the key and value of a plain KEY=VALUE override, and None for any that needs Hydra's loader."""
    key = get_override_key(override)
    if "=" not in override or key.startswith("hydra") or "@" in key or "/" in key:
        return None
    if (find_project_root() / "conf" / key).is_dir() or (get_packaged_conf_directory() / key).is_dir():
        return None
    parsed = parse_override(translate_override(override, multirun=False))
    return None if parsed.is_sweep_override() else (key, parsed.value())


@lru_cache(maxsize=64)
def _load_config(overrides: tuple[str, ...], _conf_state: Hashable) -> DictConfig:
    loader = create_config_loader()
    config = loader.load_configuration(
        "config", translate_overrides(loader, overrides, multirun=False), RunMode.RUN
    )
    with open_dict(config):
        del config["hydra"]
    return config


def compose_section(group: str, name: str | None = None) -> dict[str, Any]:
    """Return the settings of the option `group=name` in this project, or of the group's default."""
    return ConfigRequest(() if name is None else (f"{group}={name}",)).compose()[group]


def read_cohort_file(path: Path) -> dict[str, Any]:
    """Read a cohort's YAML file. `root` is relative to its project root, or else to its directory."""
    path = path.expanduser().absolute()
    if not path.is_file():
        raise InputError(f"{path} does not exist. Give a cohort's name, its YAML file or a mapping.")
    if path.parent == find_project_root() / "conf/cohort" and path.suffix == ".yaml":
        return compose_section("cohort", path.stem)
    with translate_hydra_errors():
        settings = resolve_config(OmegaConf.create({"cohort": read_config_file(path)}))["cohort"]
    base = path.parents[2] if path.parent.parts[-2:] == ("conf", "cohort") else path.parent
    return map_paths(settings, lambda root: str(base / root) if (base / root).exists() else root)


def anchor_paths(config: dict[str, Any]) -> dict[str, Any]:
    """Resolve relative paths against the project root, if the working directory is below it."""
    root = find_project_root()
    if root == Path.cwd():
        return config
    return map_paths(config, lambda path: str(root / Path(path).expanduser()))


def list_matching_cohorts(recorded: Mapping[str, Any]) -> list[str]:
    """List the cohorts in conf/ with the name of `recorded`, or with its files if it has no name."""
    loader, options = create_config_loader(), []
    with translate_hydra_errors():
        for option in list_group_options(loader, "cohort"):
            source = next(source for source in loader.get_sources() if source.is_config(f"cohort/{option}"))
            declared = cast(
                dict[str, Any], OmegaConf.to_container(source.load_config(f"cohort/{option}").config)
            )
            if is_same_cohort(declared, recorded):
                options.append(option)
    return options


def is_same_cohort(declared: Mapping[str, Any], recorded: Mapping[str, Any]) -> bool:
    files = declared.get("files") or []
    same_files = recorded.get("files", []) in (files, [files])
    return declared.get("name", "") == recorded.get("name", "") and ("name" in recorded or same_files)


def find_declared_root(artifact: str, recorded: Mapping[str, Any]) -> str:
    """Return the `root` of the cohort in conf/ that matches `recorded`. Artifacts store no paths."""
    roots = {compose_section("cohort", option).get("root") for option in list_matching_cohorts(recorded)}
    if len(roots) != 1:
        raise InputError(
            f"{artifact} does not record where its recordings are. Add cohort.root=FOLDER, or store=PATH."
        )
    return str(roots.pop())


def format_yaml(config: Mapping[str, Any]) -> str:
    return OmegaConf.to_yaml(dict(config))

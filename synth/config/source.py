"""The Hydra plug-ins that read a project's conf/, for the commands and for `dvc exp run`."""

import builtins
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import OmegaConf

from synth.config.project import declares_cohort, find_project_root, get_packaged_conf_directory
from synth.config.yaml_files import read_config_file
from synth.core.progress import print_notice

PACKAGED_CONF_URI = "pkg://synth.conf"
# The name of a virtual config with the values that the user changed in config.yaml.
_USER_VALUES = "_user_values_"
_PACKAGE_HEADER_PATTERN = re.compile(r"(?:\s*#\s*@.*\n)*?\s*#\s*@package +(\S+)")


class ProjectSearchPath(SearchPathPlugin):
    """Rank conf/ first, as a `ProjectSource`. Hydra's --config-dir would rank it below the packaged files."""

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        main_path = next((item.path for item in search_path.get_path() if item.provider == "main"), "")
        if main_path == PACKAGED_CONF_URI:
            directory = find_project_root() / "conf"
        else:  # DVC, or another application, which is affected only if it composes an imfsynth project
            directory = Path(main_path.removeprefix("file://"))
            config_path = directory / "config.yaml"
            if not config_path.is_file() or PACKAGED_CONF_URI.encode() not in config_path.read_bytes():
                return
        uri = f"{ProjectSource.scheme()}://{directory}"
        if (directory / "config.yaml").is_file() and not declares_cohort(directory / "config.yaml"):
            print_notice(
                "conf/config.yaml names no cohort, so it is passed over and the packaged files rank first."
            )
            search_path.append("project", uri, SearchPathQuery("main"))
        elif directory.is_dir():
            search_path.prepend("project", uri)


class ProjectSource(ConfigSource):
    """The YAML files of a project's conf/ directory."""

    @staticmethod
    def scheme() -> str:
        return "imfsynth"

    def load_config(self, config_path: str) -> ConfigResult:
        path = self._get_file_path(config_path)
        if _USER_VALUES in config_path:
            config = OmegaConf.create(_read_user_values(path))
            return ConfigResult(self.provider, self.full_path(), config, {"package": "_global_"})
        config = read_config_file(path)  # type: ignore[assignment]
        if path == self._get_file_path("config"):
            _insert_user_values(cast(Any, config).get("defaults") or [])
        header = _PACKAGE_HEADER_PATTERN.match(path.read_text("utf-8"))
        return ConfigResult(self.provider, self.full_path(), config, {"package": header and header[1]})

    def available(self) -> bool:
        return self.is_group("")

    def is_group(self, config_path: str) -> bool:
        return Path(self.path, config_path).is_dir()

    def is_config(self, config_path: str) -> bool:
        return self._get_file_path(config_path).is_file()

    def list(self, config_path: str, results_filter: ObjectType | None) -> builtins.list[str]:
        paths = sorted(Path(self.path, config_path).iterdir())
        groups = [path.name for path in paths if path.is_dir()]
        options = [path.stem for path in paths if path.suffix == ".yaml"]
        return {ObjectType.GROUP: groups, ObjectType.CONFIG: options, None: groups + options}[results_filter]

    def _get_file_path(self, config_path: str) -> Path:
        name = config_path.removesuffix(".yaml")
        return Path(self.path, "config.yaml" if name == _USER_VALUES else f"{name}.yaml")


def _insert_user_values(defaults: Any) -> None:
    """Merge the user's values after the groups' files, which override `_self_`, but before an experiment."""
    if "_self_" in defaults:
        groups = [entry if isinstance(entry, str) else next(iter(entry)) for entry in defaults]
        late_indices = (i for i, group in enumerate(groups) if group.startswith(("experiment", "override ")))
        defaults.insert(next(late_indices, len(groups)), _USER_VALUES)


def _read_user_values(config_path: Path) -> dict[str, Any]:
    """Return the values of a project's config.yaml that differ from the packaged config.yaml."""
    packaged_config = OmegaConf.load(get_packaged_conf_directory() / "config.yaml")
    project, packaged = map(OmegaConf.to_container, (read_config_file(config_path), packaged_config))
    values = _subtract_config(cast(Any, project), cast(Any, packaged))
    if isinstance(values.get("cohort"), dict):
        values["cohort"].pop("exclude", None)  # `compose` adds it to the cohort's own list
    return {key: value for key, value in values.items() if key not in ("defaults", "hydra")}


def _subtract_config(config: Mapping[str, Any], base: Mapping[str, Any]) -> dict[str, Any]:
    changes = {key: value for key, value in config.items() if key not in base or value != base[key]}
    return {
        key: _subtract_config(value, base[key])
        if isinstance(value, dict) and isinstance(base.get(key), dict)
        else value
        for key, value in changes.items()
    }

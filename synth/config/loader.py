"""Hydra's config loader, with the project's conf/ ranked above the packaged configuration."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import entry_points
from threading import Lock

import yaml
from hydra import initialize_config_module
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from synth.config.overrides import CONFIG_GROUPS, get_override_key, translate_override
from synth.config.source import ProjectSearchPath, ProjectSource
from synth.errors import InputError, suggest_name

_GLOBAL_HYDRA_LOCK = Lock()


def create_config_loader() -> ConfigLoader:
    """Create a loader for the current project, and restore the caller's global Hydra instance."""
    with _GLOBAL_HYDRA_LOCK:
        Plugins.instance().register(ProjectSource)
        Plugins.instance().register(ProjectSearchPath)
        global_hydra = GlobalHydra.instance()
        previous = global_hydra.hydra
        global_hydra.clear()
        try:
            initialize_config_module("synth.conf", job_name="imfsynth", version_base="1.3")
            return global_hydra.config_loader()
        finally:
            global_hydra.hydra = previous


def list_group_options(loader: ConfigLoader, group: str) -> list[str]:
    # `ConfigLoader.get_group_options` is slower, because it copies the config repository.
    sources = (source for source in loader.get_sources() if source.is_group(group))
    return sorted({option for source in sources for option in source.list(group, ObjectType.CONFIG)})


def translate_overrides(loader: ConfigLoader, overrides: Sequence[str], *, multirun: bool) -> list[str]:
    """Validate command-line overrides, and convert them to Hydra's grammar."""
    for override in overrides:
        if "=" not in override and not override.startswith("~"):
            raise InputError(
                f"{override} is not an override or an artifact. Write KEY=VALUE, as in recipe=jitter."
            )
        if (group := get_override_key(override)) in CONFIG_GROUPS:
            _register_options(loader, group, override.partition("=")[2].split(","))
    return [translate_override(override, multirun=multirun) for override in overrides]


def _register_options(loader: ConfigLoader, group: str, names: Sequence[str]) -> None:
    """Register a config for each plug-in in `names` that has no YAML file, and reject unknown names."""
    options = list_group_options(loader, group)
    for name in names:
        is_sweep_syntax = not name.replace("-", "_").isidentifier()
        if name in options or (group, name) == ("experiment", "null") or is_sweep_syntax:
            continue
        if not any(point.group.startswith("imfsynth.") for point in entry_points(name=name)):
            raise InputError(
                f"{group}={name}: there is no conf/{group}/{name}.yaml. {suggest_name(name, options)}"
            )
        ConfigStore.instance().store(name, {"name": name}, group=group)


@contextmanager
def translate_hydra_errors() -> Iterator[None]:
    """Re-raise the errors of Hydra, OmegaConf and PyYAML as `InputError`."""
    try:
        yield
    except MissingMandatoryValue as error:
        raise InputError(
            f"{error.full_key} is still an open question (???). Its comment in conf/ says what is asked. "
            f"Answer it there, or as {error.full_key}=VALUE."
        ) from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        cause = f"{error} {error.__cause__ or ''}".partition("Config search path")[0]
        cause = cause.replace("--multirun", "-m")
        raise InputError(f"The configuration is not valid: {' '.join(cause.split())}") from None

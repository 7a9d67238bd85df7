"""Hydra's launchers: `hydra/launcher=basic`, `joblib`, `submitit_local`, `submitit_slurm` or any other."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self, cast

from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf

from synth.config.compose import ConfigRequest, anchor_paths
from synth.config.loader import create_config_loader, translate_hydra_errors, translate_overrides
from synth.config.overrides import get_override_key, quote_values
from synth.config.project import find_project_root

# Submitit's default timeout is 60 minutes, which includes the time that a local job waits for a core.
_TIMEOUT_MINUTES = {"submitit_local": 365 * 24 * 60, "submitit_slurm": 24 * 60}
_NO_LOGGING_OVERRIDES = ["hydra.output_subdir=null", "hydra/job_logging=none", "hydra/hydra_logging=none"]


def is_hydra_override(override: str) -> bool:
    return get_override_key(override).startswith(("hydra.", "hydra/"))


def _is_in_conf(text: str) -> bool:
    return any(text.encode() in path.read_bytes() for path in (find_project_root() / "conf").rglob("*.yaml"))


def _uses_job_resolvers(overrides: Sequence[str]) -> bool:
    return any(prefix in " ".join(overrides) or _is_in_conf(prefix) for prefix in ("${hydra", "${now"))


def _set_default_timeouts() -> None:
    """Change the launchers' own defaults, so that any value that the user writes overrides them."""
    for name, minutes in _TIMEOUT_MINUTES.items():
        default = ConfigStore.instance().load(f"hydra/launcher/{name}.yaml")
        default.node.timeout_min = minutes
        ConfigStore.instance().store(name, default.node, group="hydra/launcher", provider=default.provider)


class _JobCallbacks:
    """Forward a launcher's job events to the callbacks in `hydra.callbacks`."""

    def __init__(self, config: DictConfig) -> None:
        self.callbacks = [instantiate(settings) for settings in config.hydra.callbacks.values()]

    def on_job_start(self, **arguments: Any) -> None:
        for callback in self.callbacks:
            _call_hook(callback.on_job_start, arguments)

    def on_job_end(self, **arguments: Any) -> None:
        for callback in reversed(self.callbacks):
            _call_hook(callback.on_job_end, arguments)


def _call_hook(hook: Callable[..., None], arguments: dict[str, Any]) -> None:
    """As in Hydra, a failing callback does not fail its job."""
    try:
        hook(**arguments)
    except Exception as error:
        warnings.warn(f"Callback {hook.__qualname__} raised {error!r}", stacklevel=2)


class LaunchSettings:
    """The launcher and sweep settings that `overrides` and conf/ select."""

    def __init__(self, overrides: Sequence[str]) -> None:
        with translate_hydra_errors():
            self._loader = create_config_loader()
            _set_default_timeouts()
            self._overrides = translate_overrides(self._loader, overrides, multirun=True)
            config = self._loader.load_configuration("config", self._overrides, RunMode.MULTIRUN)
            launcher, sweeper = config.hydra.launcher, config.hydra.sweeper
            self.launcher: str = launcher["_target_"].rpartition(".")[2]
            self.n_jobs: int = launcher.get("n_jobs", -1)
            self.sweep_overrides = [f"{key}={value}" for key, value in (sweeper.get("params") or {}).items()]
            self.workers = workers if isinstance(workers := config.get("workers"), int) else None
            job = config.hydra.job
            needs_hydra = (
                config.hydra.callbacks or job.env_set or job.env_copy or _uses_job_resolvers(overrides)
            )
            self.is_plain = self.launcher == "BasicLauncher" and not needs_hydra
            # An `out` with an interpolation already names each job's directory.
            is_literal = "out" in config and not OmegaConf.is_interpolation(config, "out")
            self.out: str | None = anchor_paths({"out": config.out})["out"] if is_literal else None
            self._hides_gpus = self.launcher == "LocalLauncher" and not launcher.gpus_per_node

    @classmethod
    def from_overrides(cls, overrides: Sequence[str]) -> Self | None:
        """Return None unless `overrides` or conf/ select a launcher."""
        if any(map(is_hydra_override, overrides)):
            return cls(overrides)
        # Skip the composition, which takes 0.1 s, if no file can select a launcher.
        if not _is_in_conf("launcher"):
            return None
        return settings if (settings := cls(overrides)).launcher != "BasicLauncher" else None

    def launch[R](
        self,
        task: Callable[[ConfigRequest], R],
        jobs: Sequence[ConfigRequest],
        *,
        directory: Path,
        batch_size: int,
    ) -> Iterator[R]:
        """Run `task` for each job, `batch_size` at a time. The launcher writes its files to `directory`."""

        hides_gpus, visible_gpus = self._hides_gpus, os.environ.get("CUDA_VISIBLE_DEVICES")

        def run_task(config: DictConfig) -> Any:
            if hides_gpus:  # submitit empties this variable, so `device=auto` would differ between launchers
                del os.environ["CUDA_VISIBLE_DEVICES"]
                if visible_gpus is not None:
                    os.environ["CUDA_VISIBLE_DEVICES"] = visible_gpus
            return task(ConfigRequest(tuple(HydraConfig.get().overrides.task), config))

        with translate_hydra_errors():
            overrides = [
                *_NO_LOGGING_OVERRIDES,
                f"hydra.sweep.dir={quote_values([str(directory)])}",
                *self._overrides,
            ]
            config = self._loader.load_configuration("config", overrides, RunMode.MULTIRUN)
            OmegaConf.save(config, directory / "multirun.yaml")
            context = HydraContext(self._loader, cast(Any, _JobCallbacks(config)))
            launcher = Plugins.instance().instantiate_launcher(context, run_task, config)
            for start in range(0, len(jobs), batch_size):
                batch = jobs[start : start + batch_size]
                translated = [
                    translate_overrides(self._loader, job.overrides, multirun=False) for job in batch
                ]
                yield from (job.return_value for job in launcher.launch(translated, initial_job_idx=start))

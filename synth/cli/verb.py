"""The two kinds of verb of the `imfsynth` command. A module that declares verbs imports nothing heavy."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from synth.core.devices import use_device
from synth.core.threads import use_workers

if TYPE_CHECKING:
    from synth.pipeline.job import Job


@dataclass(frozen=True)
class ConfiguredVerb:
    """A verb that takes Hydra overrides and `-m`. `run` is called per job and returns the text to print."""

    summary: str
    run: Callable[[Job], str]
    identify: Callable[[Job], str] | None = None  # returns the result's id without computing the result

    def run_job(self, job: Job) -> str:
        with use_workers(job.workers), use_device(job.device):
            return self.run(job)


@dataclass(frozen=True)
class PlainVerb:
    """A verb that takes argparse arguments. `run` returns the text to print."""

    summary: str
    add_arguments: Callable[[ArgumentParser], None]
    run: Callable[[Namespace], str]


def import_on_call(target: str) -> Callable[[Any], str]:
    """Wrap the function at `target`, "module:name", so that its module is imported only when it is called."""
    return lambda argument: resolve_name(target)(argument)

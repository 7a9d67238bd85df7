"""`-m`: run one verb for every combination of the overrides."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from urllib.parse import quote

from synth.cli.registry import load_verb
from synth.config.compose import ConfigRequest, format_yaml
from synth.config.launchers import LaunchSettings, is_hydra_override
from synth.config.overrides import get_override_key
from synth.config.sweeps import expand_sweeps
from synth.core.progress import print_notice
from synth.errors import redact_urls
from synth.pipeline.job import compose_job_config, configure_job
from synth.pipeline.runner import JobFailure, raise_for_failures, run_jobs


def run_sweep(verb_name: str, arguments: Sequence[str]) -> str:
    launching = LaunchSettings(arguments)
    names, requests = _expand_jobs(launching, arguments)
    work = partial(_run_sweep_job, verb_name)
    outcomes: list[str | JobFailure] = []
    for outcome in run_jobs(work, requests, launching=None if launching.is_plain else launching):
        text = f"failed: {outcome.message}" if isinstance(outcome, JobFailure) else outcome
        print(redact_urls(f"[{names[len(outcomes)]}]\n{text}"), flush=True)
        outcomes.append(outcome)
    raise_for_failures(outcomes, names)
    print_notice(f"{len(outcomes)} jobs done.")
    return ""


def format_sweep_configs(arguments: Sequence[str]) -> str:
    """Return the configuration of each job as one document of a YAML stream."""
    jobs = zip(*_expand_jobs(LaunchSettings(arguments), arguments), strict=True)
    return "".join(f"--- # {name}\n{format_yaml(compose_job_config(request))}" for name, request in jobs)


def _expand_jobs(
    launching: LaunchSettings, arguments: Sequence[str]
) -> tuple[list[str], list[ConfigRequest]]:
    """Return the name and the overrides of each job. Each gets its own subdirectory of `out`."""
    overrides = [argument for argument in arguments if not is_hydra_override(argument)]
    jobs = expand_sweeps([*launching.sweep_overrides, *overrides])
    names = [",".join(map(redact_urls, varying)).replace("'", "") for varying in get_varying_overrides(jobs)]
    if len(set(names)) < len(set(map(tuple, jobs))):  # URLs that differ only in their hidden queries
        names = [f"{name},job={index}" for index, name in enumerate(names)]
    if launching.out and len(jobs) > 1:
        for index, name in enumerate(names):
            retained = [override for override in jobs[index] if get_override_key(override) != "out"]
            jobs[index] = (*retained, f"out={Path(launching.out, quote(name, safe='=,[]:+'))}")
    return names, list(map(ConfigRequest, jobs))


def get_varying_overrides(jobs: Sequence[Sequence[str]]) -> list[list[str]]:
    """Return, per job, the overrides that are not common to all `jobs`."""
    common = set.intersection(*map(set, jobs))
    return [[override for override in job if override not in common] for job in jobs]


def _run_sweep_job(verb_name: str, request: ConfigRequest) -> str:
    return load_verb(verb_name).run_job(configure_job(request))

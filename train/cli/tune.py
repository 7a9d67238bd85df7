"""`imfsynth tune`."""

import os
from argparse import Namespace
from contextlib import closing
from functools import partial
from itertools import filterfalse
from pathlib import Path

from pydantic import Field

from synth.cohort.partitions import SplitCohort
from synth.config.compose import ConfigRequest
from synth.config.launchers import LaunchSettings, is_hydra_override
from synth.config.project import find_project_root
from synth.core.progress import print_notice
from synth.core.settings import Settings
from synth.core.threads import use_workers
from synth.errors import InputError, format_names
from synth.pipeline.caveats import get_split_caveats
from synth.pipeline.job import configure_job
from synth.pipeline.runner import run_jobs
from train.cli.candidates import NONE_OVERRIDE, expand_candidates
from train.cli.experiment import validate_output_path, write_experiment
from train.cli.text import format_table, join_lines, join_paragraphs
from train.cli.verbs import extract_options
from train.configuration import resolve_job
from train.evaluation.objective import create_objective
from train.studies import tuning
from train.studies.plan import make_validation_splits

_LAUNCH_BATCH_SIZE = 64  # candidates; a launcher receives no further batch after the deadline
_EXPERIMENTS = "conf/experiment"


class TuneOptions(Settings):
    budget: float = Field(600, gt=0, le=1e8)  # seconds
    folds: int = Field(3, ge=2, le=10_000)
    out: str  # the experiment file to write


def run_tune(arguments: Namespace) -> str:
    values, overrides = extract_options(arguments.overrides, TuneOptions.model_fields)
    default_path = os.path.relpath(find_project_root() / _EXPERIMENTS / "tuned.yaml")
    options = TuneOptions.from_mapping({"out": default_path, **values})
    deadline = tuning.time() + options.budget
    validate_output_path(options.out, overrides)
    shared, candidates = expand_candidates(list(filterfalse(is_hydra_override, overrides)))
    requests = [ConfigRequest((*shared, *candidate)) for candidate in candidates]
    fold = make_validation_splits(resolve_job(configure_job(requests[0])), options.folds)[0]
    launching = LaunchSettings.from_overrides([*filter(is_hydra_override, overrides), *shared])
    search, work = tuning.Search(list(candidates)), partial(_run_request, options.folds, deadline)
    with closing(run_jobs(work, requests, launching=launching, batch_size=_LAUNCH_BATCH_SIZE)) as outcomes:
        for candidate in search.record_outcomes(outcomes):
            print_notice(join_lines(f"{search.format_name(candidate)}: {search.scores[candidate]:.3f}"))
    if search.skipped and not search.untried and all(NONE_OVERRIDE in scored for scored in search.scores):
        candidate, message = next(iter(search.skipped.items()))
        raise InputError(f"No candidate but none could be made. {search.format_name(candidate)}: {message}")
    best = next(iter(search.rank_candidates()), candidates[0])
    return _describe_search(search, best, write_experiment(options.out, [*shared, *best]), options, fold)


def _run_request(fold_count: int, deadline: float, request: ConfigRequest) -> tuning.Trial | None:
    """Compose a candidate only when it is tried, so that composition counts against the budget."""
    if tuning.time() >= deadline:
        return None
    job = configure_job(request)
    with use_workers(job.workers):
        return tuning.run_trial(resolve_job(job), job.context, fold_count=fold_count, deadline=deadline)


def _describe_search(
    search: tuning.Search, best: tuning.Candidate, path: Path, options: TuneOptions, fold: SplitCohort
) -> str:
    format_name, metric = search.format_name, create_objective(fold.cohort.labels).primary
    rows = [[format_name(candidate), search.scores[candidate]] for candidate in search.rank_candidates()]
    remarks = [f"Skipped {format_name(candidate)}: {reason}" for candidate, reason in search.skipped.items()]
    if search.untried:
        names = format_names(map(format_name, search.untried), max_count=20)
        remarks.append(
            f"The budget of {options.budget:g} s left {len(search.untried)} untried: {names}. "
            "Run it again to resume."
        )
    basis = "since nothing was compared with it"
    if len(rows) > 1:
        basis = (
            f"by {options.folds} folds of the {len(fold.cohort.subjects)} training subjects. "
            "The best of several scores is optimistically biased, so judge the choice on held-out subjects"
        )
    is_in_conf = path.resolve().parent == (find_project_root() / _EXPERIMENTS).resolve()
    usage = "Use it" if is_in_conf else f"Put it in {_EXPERIMENTS}/ to use it"
    return join_paragraphs(
        format_table([["candidate", f"{metric.label} over subjects"], *rows]) if rows else "",
        join_lines(*remarks),
        join_lines(f"Chose {format_name(best)}, {basis}.", *get_split_caveats(fold).values()),
        join_lines(
            f"Wrote {path}. {usage} with: imfsynth train experiment={path.stem}",
            f"To keep it for `dvc repro`: imfsynth choose {path.stem}",
        ),
    )

"""The stages of dvc.yaml.

DVC cannot track a result's dependencies: the cohort may be outside the project, and an upgrade changes no
tracked file. So `plan` always runs and writes the id of every result, and a later stage depends on its id.
"""

import os
from pathlib import Path
from typing import Any

from synth.artifacts.format.artifact import RECIPE_FILE
from synth.artifacts.storage.atomic import replace_file
from synth.artifacts.storage.output import publish_directory
from synth.cli.registry import load_verb
from synth.cli.stage import IDS_DIRECTORY, OUTPUTS, UNUSED, read_stage_id
from synth.cli.verb import ConfiguredVerb
from synth.cohort.partitions import list_splits, split_cohort
from synth.config.overrides import map_paths
from synth.config.params import read_params, update_params
from synth.core.progress import print_notice
from synth.core.threads import count_cores
from synth.errors import InputError
from synth.pipeline.datasets import plan_dataset
from synth.pipeline.job import Job, cohort_of, parse_job, record_explicit_keys
from synth.pipeline.runner import reserve_cores
from synth.pipeline.synthesis import build_recipe_entry, compute_recipe_id, restore_recipe_entry

PARAMS_FILE = Path("params.yaml")


def run_needed_stage(name: str) -> str:
    if name == "plan":
        return _run_plan_stage()
    with reserve_cores(count_cores()):  # queued experiments may run concurrently
        job = parse_job({**_read_stage_params(), "out": str(OUTPUTS[name])})
        if name in ("make", "train") and (OUTPUTS["fit"] / RECIPE_FILE).exists():
            restore_recipe_entry(OUTPUTS["fit"], read_stage_id("fit"))  # a clone's cache is empty
        verb = ConfiguredVerb("fit a recipe", _run_fit) if name == "fit" else load_verb(name)
        return verb.run_job(job)


def _run_fit(job: Job) -> str:
    plan = plan_dataset(split_cohort(cohort_of(job), job.split), job.synthesis)
    return str(publish_directory(build_recipe_entry(plan, job.context), OUTPUTS["fit"]))


def _run_plan_stage() -> str:
    _replace_identifying_plot(Path("dvc.yaml"))
    is_experiment = "DVC_EXP_BASELINE_REV" in os.environ
    experiment_keys = update_params(PARAMS_FILE, is_experiment=is_experiment)
    job = parse_job(record_explicit_keys(_read_stage_params(), [], include_changed=bool(experiment_keys)))
    stage_ids = _compute_stage_ids(job)
    IDS_DIRECTORY.mkdir(parents=True, exist_ok=True)
    for stage, result_id in stage_ids.items():
        (IDS_DIRECTORY / stage).write_text(f"{result_id}\n", newline="\n")
    if experiment_keys and not is_experiment:
        keys = ", ".join(experiment_keys)
        return f"params.yaml keeps an experiment's {keys}. Delete it to follow conf/ alone."
    return ""


def _replace_identifying_plot(path: Path) -> None:
    """The `init` of release 0.3 plots predictions.csv, and DVC embeds its subject ids in the plot's page."""
    old, new = b"results/run/predictions.csv: predicted", b"results/run/confusion.csv: predicted"
    if path.is_file() and old in (content := path.read_bytes()):
        with replace_file(path) as staging_path:
            staging_path.write_bytes(content.replace(old, new))
        print_notice(
            f"{path} now plots confusion.csv, which has no subject ids. Delete any older dvc_plots/."
        )


def _compute_stage_ids(job: Job) -> dict[str, str]:
    split, *other_folds = list_splits(cohort_of(job), job.split)
    plan = None if other_folds or job.dataset else plan_dataset(split, job.synthesis)
    # DVC uploads the fitted recipe, so one that contains recordings stays in the cache.
    recipe_id = compute_recipe_id(plan) if plan and not job.recipe.needs_recordings() else None
    return {
        "decompose": plan.store.provenance.id if plan and plan.store and not job.store else UNUSED,
        "fit": recipe_id or UNUSED,
        "make": plan.id if plan and job.feed == "written" else UNUSED,
        "train": load_verb("train").identify(job),
    }


def _read_stage_params() -> dict[str, Any]:
    if not PARAMS_FILE.exists():
        raise InputError("params.yaml is missing. Run the stages through `dvc repro`.")
    # A queued experiment runs in a copy of the project, which lacks untracked files.
    project = Path(os.environ.get("DVC_ROOT", "."))

    def resolve_path(path: str) -> str:
        return str(project / path) if not Path(path).exists() and (project / path).exists() else path

    return map_paths(read_params(PARAMS_FILE), resolve_path)

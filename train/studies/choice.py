"""The configuration of a chosen job, `tune` result or DVC experiment, and the ids that it must rebuild."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from synth.artifacts.format.artifact import METADATA_FILE
from synth.artifacts.format.opening import open_artifact
from synth.artifacts.storage.checksums import ChecksummedDirectory
from synth.artifacts.storage.containers import MANIFEST_FILE, Location
from synth.artifacts.storage.git import resolve_revision
from synth.cohort.settings import CohortSettings
from synth.config.compose import ConfigRequest, compose_section, is_same_cohort, list_matching_cohorts
from synth.config.overrides import get_override_key
from synth.config.params import parse_params
from synth.config.project import find_project_root
from synth.config.revisions import find_commit, is_revision, read_tracked_file
from synth.errors import InputError
from synth.pipeline.job import parse_job
from synth.pipeline.resolution import REGISTRIES
from train.configuration import plan_job
from train.models.base import MODELS
from train.runs import RECORD_FILE
from train.studies.arms import separate_learning_curves
from train.studies.ranking import rank_arms
from train.studies.results import find_runs, read_results

# No result records these, so they come from conf/ or from an override.
_LOCATION_KEYS = ("cohort.root", "cohort.exclude", "store", "borrow", "dataset")


@dataclass(frozen=True)
class Choice:
    description: str
    config: dict[str, Any]
    expected_ids: frozenset[str]  # of its run or datasets

    def is_rebuilt_by(self, config: Mapping[str, Any]) -> bool:
        plan = plan_job(parse_job(config))
        return plan.id in self.expected_ids or {data.id for _, data in plan.folds} <= self.expected_ids


def load_choice(source: str, overrides: Sequence[str]) -> Choice:
    """Load a run or dataset, the best job of a sweep, an experiment's file, or a revision."""
    for key in map(get_override_key, overrides):
        if key not in _LOCATION_KEYS and not key.startswith("borrow."):
            raise InputError(f"{key} would change the choice. Only {', '.join(_LOCATION_KEYS)} can be added.")
    path, experiments = Path(source).expanduser(), find_project_root() / "conf/experiment"
    if path.suffix == ".yaml" and not (path.is_file() and path.resolve().parent == experiments.resolve()):
        raise InputError(f"{source} is not a file in conf/experiment/. Put the result of `tune` there.")
    if path.suffix == ".yaml" or (not path.exists() and (experiments / f"{source}.yaml").is_file()):
        name = source if path.suffix != ".yaml" else path.stem
        config = ConfigRequest((f"experiment={name}", *overrides)).compose()
        return Choice(f"conf/experiment/{name}.yaml", config, frozenset([plan_job(parse_job(config)).id]))
    if is_revision(source) and ":" not in source:
        return _load_revision(source, overrides)
    if path.is_dir() and not (path / MANIFEST_FILE).exists():
        return _load_result(_find_best_job(source), overrides)
    return _load_result(resolve_revision(source), overrides)


def _load_revision(revision: str, overrides: Sequence[str]) -> Choice:
    if overrides:
        raise InputError(f"{revision} records all its settings, so {overrides[0]} does not apply. Drop it.")
    commit = find_commit(revision)
    if not (params := read_tracked_file(commit, "params.yaml")):
        raise InputError(
            f"{revision} has no params.yaml. Give a DVC experiment, or a commit after `dvc repro`."
        )
    config, current = parse_params(params), ConfigRequest(()).compose()
    if is_same_cohort(current["cohort"], config["cohort"]):
        config["cohort"] |= _merge_exclusions(config["cohort"], current["cohort"])
    ids = (read_tracked_file(commit, f"results/ids/{stage}") for stage in ("make", "train"))
    return Choice(revision, config, frozenset(ids))


def _merge_exclusions(*cohorts: Mapping[str, Any]) -> dict[str, list[str]]:
    """An earlier choice must not bring back a subject who has been excluded since."""
    names = [name for cohort in cohorts for name in CohortSettings.from_mapping(cohort, key="cohort").exclude]
    return {"exclude": list(dict.fromkeys(names))} if names else {}


def _find_best_job(directory: str) -> Location:
    """Return the first repeat of the best setting. Its best repeat would differ only by chance."""
    arms, _ = separate_learning_curves(read_results([directory])[0])
    rankings = rank_arms(arms)
    if len(arms) != (len(rankings[0].contrasts) + 1 if rankings else 1):
        raise InputError(f"The runs in {directory} predict different things. Give the directory of one job.")
    run_id = next(iter((rankings[0].best if rankings else arms[0]).runs.values())).id
    return next(run.container for run in find_runs(directory) if run.metrics["id"] == run_id)


def _load_result(location: Location, overrides: Sequence[str]) -> Choice:
    directory = ChecksummedDirectory(location)
    if RECORD_FILE in directory.files:
        record = json.loads(directory.read_file(RECORD_FILE))
        recorded, ids = record.get("settings", {}), [record["id"], *record.get("parents", ())]
    elif METADATA_FILE in directory.files:
        dataset = open_artifact(directory.container, kind="dataset")
        recorded, ids = {} if dataset.is_packed else dataset.provenance.settings, [dataset.id]
    else:
        recorded, ids = {}, []
    if not {"cohort", "split", "seed"} <= recorded.keys():
        raise InputError(
            f"{directory.container} lacks the settings of a job. Give an unpacked run or dataset."
        )
    return Choice(str(directory.container), _restore_config(recorded, overrides), frozenset(ids))


def _restore_config(recorded: Mapping[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """Apply the `recorded` settings to conf/. A section that is equivalent already is left as it is."""
    config = ConfigRequest((f"seed={int(recorded['seed'])}", *overrides)).compose()
    if not is_same_cohort(config["cohort"], recorded["cohort"]):
        for option in list_matching_cohorts(recorded["cohort"])[:1]:
            config["cohort"] = ConfigRequest((f"cohort={option}", *overrides)).compose()["cohort"]
    declared = CohortSettings.from_mapping(config["cohort"], key="cohort").to_dict()
    config["cohort"] |= {
        key: value for key, value in recorded["cohort"].items() if declared.get(key) != value
    }
    for key in declared.keys() - recorded["cohort"].keys():  # a default is not recorded
        config["cohort"][key] = CohortSettings.model_fields[key].get_default(call_default_factory=True)
    job = parse_job(config)
    plugins = {group: getattr(job, group) for group in REGISTRIES} | {"model": MODELS.build_plugin(job.model)}
    for group, plugin in plugins.items():
        if group in recorded and (plugin is None or plugin.dump_settings() != recorded[group]):
            config[group] = dict(recorded[group])
    if "features" not in recorded:
        config["features"] = compose_section("features", "none")
    for key in ("borrow", "dataset"):
        if key not in recorded:
            config[key] = None
        elif not config.get(key):
            raise InputError(f"That job used {key}=, whose path it does not record. Add {key}=PATH.")
    if recorded.get("fresh") or config["feed"] == "fresh":
        config["feed"] = "fresh" if recorded.get("fresh") else "written"
    if "model" in recorded:  # a dataset leaves the settings of training as they are
        config |= {
            "include_real": recorded.get("include_real", True),
            "tasks": recorded.get("tasks", config["tasks"]),
        }
    return config

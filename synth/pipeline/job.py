"""Compose and validate the settings of one command, and load the cohort that they describe."""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import entry_points
from typing import Annotated, Any

from pydantic import Field, InstanceOf, NonNegativeInt, field_validator

from synth.artifacts.format.opening import open_artifact
from synth.cohort.settings import CohortSettings
from synth.cohort.splits import Splitter
from synth.cohort.types import Cohort
from synth.config.compose import ConfigRequest, find_declared_root
from synth.config.overrides import CONFIG_GROUPS, get_override_key
from synth.config.revisions import is_revision
from synth.core.settings import Settings
from synth.decomposition.align.base import Aligner
from synth.decomposition.method import Method
from synth.errors import InputError, format_names
from synth.features.base import FeatureStep
from synth.pipeline.cohort_cache import load_prepared_cohort
from synth.pipeline.cohorts import load_stored_cohort, reconcile_stored_cohort, select_source_recordings
from synth.pipeline.datasets import Synthesis
from synth.pipeline.execution import ExecutionContext
from synth.pipeline.external import open_external_sources
from synth.pipeline.resolution import REGISTRIES, build_plugin, restore_plugins
from synth.pipeline.samples import Feed, Tasks
from synth.recipes.base import Recipe


class Job(Settings):
    """The validated settings of one command. Creating a job reads no data."""

    cohort: InstanceOf[CohortSettings]
    split: InstanceOf[Splitter]
    decompose: InstanceOf[Method]
    align: InstanceOf[Aligner]
    features: InstanceOf[FeatureStep] | None
    recipe: InstanceOf[Recipe]
    model: dict[str, Any]
    # An experiment's settings by model name. Only interpolations in YAML files read them.
    for_model: dict[str, dict[str, Any]] = Field(default_factory=dict)

    seed: NonNegativeInt = 0  # of the split, the samples and the model
    # `written` trains on the stored dataset, `streamed` on the same samples unstored, and `fresh` on new
    # samples in every epoch.
    feed: Feed = "written"
    include_real: bool = True  # if false, the model is fitted on the synthetic samples alone
    # Fit a model per task (`separate`) or one (`pooled`). `auto` is separate if every task has every class.
    tasks: Tasks = "auto"
    store: tuple[str, ...] = ()  # IMF stores to use instead of raw files
    dataset: str | None = None  # a dataset to train on instead of the recipe's samples
    borrow: Any = None  # external signatures, stores, or the names of cohorts
    like: str | None = None  # an artifact; the cohort is restricted to the recordings it was made from

    asked: tuple[str, ...] = ()  # the keys set explicitly, which must match store= or dataset=
    out: str | None = None  # the output path; without it, the result stays in the cache
    workers: Annotated[int, Field(ge=1, le=1024)] | None = None  # threads, by default one per core
    # `auto`, `cpu`, `cuda` or `cuda:N`.
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    cluster: str | None = None  # the address of a Dask scheduler

    @field_validator("store", mode="before")
    @classmethod
    def _normalise_store(cls, store: Any) -> Any:
        return [store] if isinstance(store, str) else store or ()

    @property
    def synthesis(self) -> Synthesis:
        sources = open_external_sources(self.borrow, self.decompose, self.context)
        return Synthesis(self.recipe, self.decompose, self.align, self.features, self.seed, sources)

    @property
    def context(self) -> ExecutionContext:
        return ExecutionContext(cache=True, cluster=self.cluster)


def configure_job(overrides: Sequence[str] | ConfigRequest = ()) -> Job:
    """Return the job that `imfsynth VERB overrides` runs."""
    return parse_job(compose_job_config(overrides))


def parse_job(config: Mapping[str, Any]) -> Job:
    sections = {}
    if "cohort" in config:
        sections["cohort"] = CohortSettings.from_mapping(config["cohort"], key="cohort")
    sections |= {group: build_plugin(group, config[group]) for group in REGISTRIES if group in config}
    job = Job.from_mapping({**config, **sections})
    for group, registry in _load_external_registries().items():
        registry.build_plugin(config[group])
    return job


@cache
def _load_external_registries() -> dict[str, Any]:
    """Load the registries of sections that other packages own, such as `model`, so every verb checks them."""
    return {entry_point.name: entry_point.load() for entry_point in entry_points(group="imfsynth.sections")}


def restore_dataset_job(dataset: str, job: Job) -> Job:
    """Replace the settings of `job` by those that `dataset` records."""
    recorded = open_artifact(dataset).provenance.settings
    cohort = CohortSettings.from_mapping({**recorded["cohort"], "root": job.cohort.root}, key="cohort")
    updates = {"cohort": cohort, "seed": recorded["seed"], "like": dataset, "asked": (), "borrow": None}
    return job.model_copy(update=restore_plugins(recorded) | updates)


def cohort_of(job: Job) -> Cohort:
    """Load the cohort of `job`, from `job.store` or else from its files."""
    if job.store:
        cohort = reconcile_stored_cohort(load_stored_cohort(job.store), job.cohort, job.decompose, job.asked)
    else:
        cohort = load_prepared_cohort(job.cohort, job.context)
    return select_source_recordings(job.like, cohort) if job.like else cohort


def compose_job_config(arguments: Sequence[str] | ConfigRequest) -> dict[str, Any]:
    """Compose one job. An argument that is the location of an artifact supplies its recorded settings."""
    request, location = arguments, None
    if not isinstance(request, ConfigRequest):
        location = next(filter(_is_location, request), None)
        request = ConfigRequest(tuple(argument for argument in request if argument != location))
    config, keys = request.compose(), list(map(get_override_key, request.overrides))
    if location:
        config = _merge_recorded_settings(location, config, keys)
        return record_explicit_keys(config, [key for key in keys if key != "cohort.root"])
    return record_explicit_keys(config, keys, include_changed="experiment" in keys)


def record_explicit_keys(
    config: dict[str, Any], keys: Sequence[str], *, include_changed: bool = False
) -> dict[str, Any]:
    """Set `asked` to `keys`, plus any that differ from conf/ if `include_changed`, for store= or dataset=."""
    explicit_keys = {key for key in keys if key.partition(".")[0] in CONFIG_GROUPS}
    if include_changed and config.get("store"):
        defaults = compose_job_config([])
        for group in {"cohort", "decompose"} - explicit_keys:
            changed = {key for key, value in config[group].items() if value != defaults[group].get(key)}
            explicit_keys |= {group} if changed & {"name", "root"} else {f"{group}.{key}" for key in changed}
    has_artifact = config.get("store") or config.get("dataset")
    return {**config, "asked": sorted(explicit_keys)} if has_artifact and explicit_keys else config


def _is_location(argument: str) -> bool:
    """Tell a path or revision from an override. A path with "=" needs a prefix, as in `./seed=0`."""
    key, equals_sign, _ = argument.partition("=")
    if "://" in key or (not equals_sign and is_revision(argument)):
        return True
    return os.path.exists(argument) and (not equals_sign or os.sep in key)  # noqa: PTH110


def _merge_recorded_settings(location: str, config: dict[str, Any], keys: list[str]) -> dict[str, Any]:
    """Apply the settings recorded at `location`, except `keys`. They bypass Hydra, which expands `${…}`."""
    if (artifact := open_artifact(location)).is_packed:  # a pack does not describe the cohort's files
        from synth.artifacts.share.pack import find_cached_original

        if not (original := find_cached_original(artifact)):
            return {**config, "like": location}  # `report` finds the sources by fingerprint
        location, artifact = original, open_artifact(original)
    recorded = artifact.provenance.settings
    merged = {**config, "like": location}
    if recorded.get("borrow") and not config.get("borrow") and "borrow" not in keys:
        source_ids = format_names(source["id"] for source in recorded["borrow"])
        raise InputError(
            f"{location} borrowed from {source_ids}, whose path it does not record. Add borrow=PATH."
        )
    if "borrow" not in {key.partition(".")[0] for key in keys} and not recorded.get("borrow"):
        merged["borrow"] = None
    merged |= {key: recorded[key] for key in (*CONFIG_GROUPS, "seed") if key in recorded and key not in keys}
    if "cohort" not in keys:
        is_located = "cohort.root" in keys or config.get("store")
        root = config["cohort"]["root"] if is_located else find_declared_root(location, recorded["cohort"])
        merged["cohort"] = {**merged["cohort"], "root": root}
    for key in keys:
        group, _, path = key.partition(".")
        if path and group in CONFIG_GROUPS:
            setting = path.partition(".")[0]
            merged[group] = {**merged[group], setting: config[group][setting]}
    return merged

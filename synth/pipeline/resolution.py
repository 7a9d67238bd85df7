"""Resolve the arguments of the Python functions to typed values, with the defaults in conf/."""

from collections.abc import Mapping
from typing import Any

from synth.cohort.partitions import AllFolds, SplitCohort, split_cohort
from synth.cohort.splits import SPLITS
from synth.cohort.types import Cohort
from synth.config.compose import compose_section
from synth.core.hashing import validate_seed
from synth.core.plugins import Choice, Registry
from synth.decomposition.align.registry import ALIGNERS
from synth.decomposition.registry import METHODS
from synth.errors import InputError, check_type
from synth.features.base import FEATURES
from synth.pipeline.cohorts import check_recorded_settings
from synth.pipeline.datasets import Synthesis
from synth.pipeline.execution import ExecutionContext
from synth.pipeline.external import open_external_sources
from synth.recipes.base import RECIPES

REGISTRIES: dict[str, Registry[Any]] = {
    "split": SPLITS,
    "decompose": METHODS,
    "align": ALIGNERS,
    "features": FEATURES,
    "recipe": RECIPES,
}


def build_plugin(group: str, settings: Mapping[str, Any]) -> Any:
    """Build the plug-in of a complete configuration section. Return None for `features=none`."""
    if group == "features" and settings.get("name") == "none":
        return None
    # A splitter without folds ignores `fold: all`, so that an experiment can set it for any splitter.
    is_all_folds = group == "split" and settings.get("fold") == "all"
    if is_all_folds and "fold" not in SPLITS.load_class(str(settings.get("name"))).model_fields:
        settings = {key: value for key, value in settings.items() if key != "fold"}
    return REGISTRIES[group].build_plugin(settings)


def resolve_section(
    group: str, choice: str | Mapping[str, Any] | None, overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """Compose the section that `group=NAME group.KEY=VALUE` gives on the command line."""
    settings = dict(choice) if isinstance(choice, Mapping) else {"name": choice}
    return {**compose_section(group, settings.pop("name", None)), **settings, **overrides}


def resolve_plugin(group: str, choice: Choice, overrides: Mapping[str, Any] | None = None) -> Any:
    if isinstance(choice, str | Mapping | None):
        return build_plugin(group, resolve_section(group, choice, overrides or {}))
    return REGISTRIES[group].build_plugin(choice, overrides=overrides)


def resolve_split(split: SplitCohort | Cohort) -> SplitCohort:
    """Check that `split` is a single split. All subjects of a `Cohort` become training subjects."""
    if isinstance(split, Cohort):
        return split_cohort(split, SPLITS.build_plugin("all"))
    if isinstance(split, AllFolds):
        raise InputError('fold="all" stands for several splits. Take one, as in split[0], or set fold=0.')
    check_type("split", split, SplitCohort, "synth.split")
    return split


def resolve_per_class(per_class: Any) -> Any:
    """Convert the keys of a mapping to strings, the type of a cohort's labels."""
    if isinstance(per_class, Mapping):
        return {str(label): count for label, count in per_class.items()}
    return per_class


def resolve_synthesis(
    cohort: Cohort,
    *,
    recipe: Choice,
    per_class: Any,
    seed: int,
    decompose: Choice,
    align: Choice,
    features: Choice,
    borrow: Any,
    settings: Mapping[str, Any] | None = None,
) -> Synthesis:
    """Resolve the arguments of `synth.make`. `settings` override those of `recipe`."""
    recipe_overrides = dict(settings or {})
    if per_class is not None:
        recipe_overrides["per_class"] = resolve_per_class(per_class)
    method = resolve_plugin("decompose", decompose)
    if cohort.stored_modes and decompose is not None:
        explicit_settings = decompose if isinstance(decompose, Mapping) else method.dump_settings()
        keys = ["decompose.name"]
        if not isinstance(decompose, str):
            keys += [f"decompose.{key}" for key in explicit_settings]
        check_recorded_settings("store", cohort.stored_modes.provenance, {"decompose": method}, keys)
    return Synthesis(
        recipe=resolve_plugin("recipe", recipe, recipe_overrides),
        method=method,
        aligner=resolve_plugin("align", align),
        features=resolve_plugin("features", features),
        seed=validate_seed(seed),
        sources=open_external_sources(borrow, method, ExecutionContext()),
    )


def restore_plugins(recorded: Mapping[str, Any]) -> dict[str, Any]:
    """Build the plug-ins that a dataset's `recorded` settings name, by group."""
    sections = {"features": {"name": "none"}, **recorded}
    return {group: build_plugin(group, sections[group]) for group in REGISTRIES if group in sections}


def restore_synthesis(recorded: Mapping[str, Any]) -> Synthesis:
    """Rebuild the `Synthesis` of a dataset. A step that the dataset did not use takes its default."""
    plugins = restore_plugins(recorded)
    method, aligner = (resolve_plugin(group, plugins.get(group)) for group in ("decompose", "align"))
    return Synthesis(plugins["recipe"], method, aligner, plugins["features"], recorded["seed"])

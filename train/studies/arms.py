"""Group runs by their settings: a set-up contains arms, and an arm contains the repeats of one recipe."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any

from synth.artifacts.format.summary import flatten_settings
from synth.core.hashing import compute_digest
from train.evaluation.intervals import Estimate, Splits
from train.evaluation.objective import Objective
from train.evaluation.predictions import OVERALL, Group
from train.studies.results import Result

type FlatSettings = tuple[tuple[str, str], ...]  # dotted keys and their values, sorted
type LearningCurves = Mapping[Arm, Sequence[Arm]]  # each arm's points, by ascending training set size

NONE, DUPLICATE, NOT_BORROWING = "none", "duplicate", "not borrowing"

# These determine the samples. A control records no decomposition, so they cannot be part of the set-up.
_METHOD_KEYS = ("recipe", "decompose", "align", "fresh", "dataset", "borrow", "include_real")
_REPEAT_KEYS = ("seed", "split.seed", "split.fold", "split.train", "split.test")
_COUNT_KEY = "recipe.per_class"
_IMPLICIT_SETTINGS = {"include_real": "true", "features.name": "none"}  # a run records only other values


@dataclass(frozen=True, eq=False)
class Arm:
    setup: FlatSettings
    method: FlatSettings
    count: str  # the requested `per_class`, or "" for a fixed dataset
    setup_name: str
    method_name: str
    runs: Mapping[FlatSettings, Result] = field(repr=False)  # by the settings in which repeats differ
    swept_keys: tuple[str, ...] = ()  # those that differ among the arms of a comparison

    @property
    def recipe(self) -> str:
        return _get_recipe_name(self.method)

    @property
    def is_control(self) -> bool:
        return self.recipe in (NONE, DUPLICATE)

    @property
    def name(self) -> str:
        has_count = self.count not in ("", "auto") and self.recipe != NONE
        return f"{self.method_name} per_class={self.count}" if has_count else self.method_name

    @cached_property
    def swept_values(self) -> dict[str, str | float | None]:
        """The recipe's name and each swept setting, by its key on the command line. None if it is unset."""
        settings = _IMPLICIT_SETTINGS | dict(self.setup) | dict(self.method) | {_COUNT_KEY: self.count}
        values = {"recipe.name": self.recipe} | {
            key.removesuffix(".name"): _parse_number(settings.get(key)) for key in self.swept_keys
        }
        if "fresh" in values:
            values["feed"] = {"true": "fresh", "false": "written"}.get(str(values.pop("fresh")))
        return values

    @property
    def identifying_columns(self) -> dict[str, Any]:
        """The first columns of its rows in every table."""
        columns = {"setup": self.setup_name, "recipe": self.name, **self.swept_values}
        revisions = " ".join(sorted({run.revision for run in self.runs.values()} - {""}))
        return columns | {"revision": revisions} if revisions else columns

    def format_swept_values(self, *, exclude: str = "") -> str:
        values = {key: value for key, value in self.swept_values.items() if key != exclude}
        return " ".join(
            f"{key.removesuffix('.name')}={value}" for key, value in values.items() if value is not None
        )

    @property
    def training_subjects(self) -> float:
        return fmean(run.training_subjects for run in self.runs.values())

    @property
    def objective(self) -> Objective:
        return next(iter(self.runs.values())).objective

    @cached_property
    def intervals(self) -> dict[str, Estimate]:
        return self.objective.estimate_scores(self.group_by_split())

    @property
    def primary(self) -> Estimate:
        return self.intervals[self.objective.primary.name]

    def group_by_split(self, group: Group = OVERALL, repeats: Iterable[FlatSettings] | None = None) -> Splits:
        """Group the statistics of `repeats`, by default all, since runs on one split share their subjects."""
        by_split, setup = defaultdict(list), dict(self.setup)
        # Pooled folds always hold out every subject, and differ in the seed that assigned the folds.
        has_random_folds = setup.get("split.fold") == "all" and "split.k" in setup
        for repeat in self.runs if repeats is None else repeats:
            if group in (run := self.runs[repeat]).statistics:
                fold_seed = dict(repeat).get("split.seed") if has_random_folds else None
                by_split[run.held_out_digest, fold_seed].append(run.statistics[group])
        return list(by_split.values())

    def list_scores(self, metric: str = "") -> list[float]:
        """Return the runs' defined values of `metric`, by default the primary one."""
        metric = metric or self.objective.primary.name
        return [score for run in self.runs.values() if (score := run.scores[metric]) is not None]


def group_into_arms(results: Sequence[Result]) -> list[Arm]:
    """Return the arms sorted by set-up, with the controls first."""
    groups: dict[tuple[FlatSettings, FlatSettings, str], dict[FlatSettings, Result]] = defaultdict(dict)
    partitions = [(result, *_partition_settings(result.settings)) for result in results]
    cohort_hashes = defaultdict(set)
    for result, setup, *_ in partitions:
        cohort_hashes[setup].add(result.cohort)
    for result, setup, method, count, repeat in partitions:
        if len(cohort_hashes[setup]) > 1:  # the same settings on other recordings are another set-up
            setup = _sort_settings({**dict(setup), "cohort.recordings": result.cohort[:8] or "unknown"})
        groups[setup, method, count].setdefault(repeat, result)  # every empty recipe is the same `none`
    setup_names, method_names = name_variants([setup for setup, _, _ in groups]), dict[FlatSettings, str]()
    differences = list(_find_varying_settings(list(setup_names)).values())
    for recipe in {_get_recipe_name(method) for _, method, _ in groups}:
        methods = [method for _, method, _ in groups if _get_recipe_name(method) == recipe]
        method_names |= {
            method: f"{recipe} {name}".strip() for method, name in name_variants(methods).items()
        }
        differences += _find_varying_settings(methods).values()
    swept_keys = {key for settings in differences for key, _ in settings}
    if len({count for _, method, count in groups if _get_recipe_name(method) != NONE}) > 1:
        swept_keys.add(_COUNT_KEY)
    keys = tuple(sorted(swept_keys))
    arms = [
        Arm(setup, method, count, setup_names[setup], method_names[method], dict(sorted(runs.items())), keys)
        for (setup, method, count), runs in groups.items()
    ]
    arms.sort(key=lambda arm: (arm.recipe != NONE, arm.recipe != DUPLICATE, make_natural_key(arm.name)))
    return sorted(arms, key=lambda arm: make_natural_key(arm.setup_name))


def separate_learning_curves(results: Sequence[Result]) -> tuple[list[Arm], LearningCurves]:
    """Group `results` into arms. Arms with `split.used` are curve points, if the full set-up is present."""
    all_arms, points = group_into_arms(results), defaultdict(list)
    setups, full_results = {arm.setup for arm in all_arms}, list[Result]()
    for arm in sorted(all_arms, key=lambda arm: arm.training_subjects):
        full_setup = drop_setting(arm.setup, "split.used")
        if full_setup != arm.setup and full_setup in setups:
            points[full_setup, arm.method, arm.count].append(arm)
        else:
            full_results += arm.runs.values()
    arms = group_into_arms(full_results)
    return arms, {arm: [*curve, arm] for arm in arms if (curve := points[arm.setup, arm.method, arm.count])}


def drop_setting(settings: FlatSettings, key: str) -> FlatSettings:
    return tuple(pair for pair in settings if pair[0] != key)


def find_shared_settings(arms: Sequence[Arm]) -> dict[str, str]:
    return dict(sorted(set.intersection(*(set(arm.setup) for arm in arms))))


def _get_recipe_name(method: FlatSettings) -> str:
    return dict(method).get("recipe.name", "dataset")


def _partition_settings(settings: Mapping[str, Any]) -> tuple[FlatSettings, FlatSettings, str, FlatSettings]:
    """Return the set-up, the method, the sample count and the repeat."""
    recipe = dict(settings.get("recipe", {}))
    count = recipe.pop("per_class", "")
    method = {key: value for key, value in settings.items() if key in _METHOD_KEYS}
    if recipe:
        method["recipe"] = _name_by_members(recipe)
    if "borrow" in method:
        method["borrow"] = "+".join(
            source["id"][:12] + (f"*{compute_digest(source)[:4]}" if source.keys() - {"id"} else "")
            for source in method["borrow"]
        )
    if isinstance(count, dict):
        count = ",".join(f"{label}:{number}" for label, number in sorted(count.items()) if number) or 0
    if re.fullmatch(r"0+(\.0+)?x?", str(count)):
        method, count = {"recipe": {"name": NONE}}, 0
    setup = flatten_settings({key: value for key, value in settings.items() if key not in _METHOD_KEYS})
    # The score of pooled folds is not comparable with that of one fold, so fold=all stays in the set-up.
    repeat = {key: setup.pop(key) for key in _REPEAT_KEYS if setup.get(key, "all") != "all"}
    return _sort_settings(setup), _sort_settings(flatten_settings(method)), str(count), _sort_settings(repeat)


def _name_by_members(recipe: Mapping[str, Any]) -> Mapping[str, Any]:
    """Name a chain or mix after its members, whose settings then appear only where they differ."""
    key = {"chain": "steps", "mix": "recipes"}.get(recipe["name"])
    if key is None:
        return recipe
    members = [dict(_name_by_members(member)) for member in recipe[key]]
    name = f"{recipe['name']}({','.join(member.pop('name') for member in members)})"
    return {**recipe, "name": name, key: dict(enumerate(members))}


def _sort_settings(settings: Mapping[str, str]) -> FlatSettings:
    return tuple(sorted(settings.items()))


def _find_varying_settings(variants: Sequence[FlatSettings]) -> dict[FlatSettings, FlatSettings]:
    """Select each variant's settings that vary. A plug-in's settings are compared within that plug-in."""

    def get_plugin_name(key: str, settings: Mapping[str, str]) -> str | None:
        return None if key.endswith(".name") else settings.get(f"{key.partition('.')[0]}.name")

    mappings, values = {variant: dict(variant) for variant in variants}, defaultdict(set)
    for key in {key for settings in mappings.values() for key in settings}:
        for settings in mappings.values():
            values[key, get_plugin_name(key, settings)].add(settings.get(key))
    return {
        variant: tuple(
            pair for pair in variant if len(values[pair[0], get_plugin_name(pair[0], settings)]) > 1
        )
        for variant, settings in mappings.items()
    }


def name_variants(variants: Sequence[FlatSettings]) -> dict[FlatSettings, str]:
    """Name each variant by the settings that vary."""
    return {
        variant: " ".join(
            f"{key.removesuffix('.name').removeprefix('recipe.')}={value}" for key, value in settings
        )
        for variant, settings in _find_varying_settings(variants).items()
    }


def _parse_number(text: str | None) -> str | float | None:
    """Convert a setting that is a number as JSON writes it, and an empty one to None."""
    is_number = re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?(e[-+]\d+)?", text or "")
    return json.loads(is_number[0]) if is_number else text or None


def make_natural_key(text: str) -> list[str | float]:
    """Return a sort key that orders embedded numbers by value: 5, 50, 100."""
    parts = re.split(r"(\d+(?:\.\d+)?)", text)
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]

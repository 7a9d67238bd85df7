"""Expand the overrides of `tune` into candidates."""

from collections.abc import Sequence
from itertools import product
from math import prod

from synth.config.overrides import get_override_key
from synth.config.sweeps import expand_overrides
from synth.errors import InputError
from train.studies.tuning import Candidate

MAX_CANDIDATES = 10_000
NONE_OVERRIDE = "recipe=none"
_COUNT_KEY = "recipe.per_class"
# Any other section would change the folds, or the recordings in them.
_SWEEPABLE_SECTIONS = ("recipe", "decompose", "align", "feed", "features", "model", "tasks")

# They are tried in this order, so that a short budget still covers different kinds of recipe.
_DEFAULT_CANDIDATES = (
    (),  # the configured recipe
    ("recipe=duplicate",),
    ("recipe=graft",),
    ("recipe=jitter",),
    ("recipe=time_warp",),
    ("recipe=gaussian",),
    ("recipe=mixup",),
    ("recipe=scaling",),
    ("recipe=recombine",),
    ("recipe=window_warp",),
    ("recipe=surrogate",),
    ("recipe=rotate",),
    ("recipe=gain",),
    ("recipe=carrier",),
    ("recipe=graft", "recipe.share=0.5"),
    ("recipe=jitter", "recipe.sigma=0.1"),
    ("recipe=time_warp", "recipe.sigma=0.05"),
    ("recipe=scaling", "recipe.sigma=0.3"),
)
_DEFAULT_COUNTS = ((), (f"{_COUNT_KEY}=25",), (f"{_COUNT_KEY}=400",))


def expand_candidates(overrides: Sequence[str]) -> tuple[list[str], list[Candidate]]:
    """Return the shared overrides, and the candidates with `none` first."""
    if removal := next((override for override in overrides if override.startswith("~")), None):
        raise InputError(f"{removal} cannot be written to a config. Set the key to a value instead.")
    shared, recipe_axes, other_axes = [], [], []
    axes = expand_overrides(overrides, max_values=MAX_CANDIDATES + 1)
    for override, axis in zip(overrides, axes, strict=True):
        section = get_override_key(override).partition(".")[0]
        if len(axis) > 1 and section not in _SWEEPABLE_SECTIONS:
            raise InputError(
                f"{override}: every candidate must get the same folds. Give one value, "
                f"and sweep only {', '.join(_SWEEPABLE_SECTIONS)}."
            )
        if section == "recipe":
            recipe_axes.append(axis)
        elif len(axis) > 1:
            other_axes.append(axis)
        else:
            shared.append(override)
    if prod(map(len, [*recipe_axes, *other_axes])) > MAX_CANDIDATES:
        raise InputError(f"This sweep exceeds the limit of {MAX_CANDIDATES:,} candidates. Narrow it.")
    recipes = list(product(*sorted(recipe_axes, key=lambda axis: get_override_key(axis[0]) != "recipe")))
    if all(get_override_key(axis[0]) == _COUNT_KEY for axis in recipe_axes):
        counts = recipes if recipe_axes else _DEFAULT_COUNTS
        recipes = [(*recipe, *count) for count in counts for recipe in _DEFAULT_CANDIDATES]
    recipes.insert(0, (NONE_OVERRIDE,))
    return shared, [(*recipe, *rest) for recipe in recipes for rest in product(*other_axes)]

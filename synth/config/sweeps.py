"""Expansion of sweep overrides, such as seed=1,2, into the overrides of single jobs."""

from collections.abc import Sequence
from itertools import islice, product
from math import prod

from hydra.core.override_parser.overrides_parser import OverridesParser

from synth.config.loader import (
    create_config_loader,
    translate_hydra_errors,
    translate_overrides,
)
from synth.config.overrides import (
    get_override_key,
)
from synth.errors import InputError

MAX_JOBS = 100_000


def expand_overrides(overrides: Sequence[str], *, max_values: int) -> list[list[str]]:
    """Expand each override into a list with one override per swept value, up to `max_values`."""
    with translate_hydra_errors():
        loader, expanded = create_config_loader(), []
        parser = OverridesParser.create(config_loader=loader)
        parsed = parser.parse_overrides(translate_overrides(loader, overrides, multirun=True))
        for text, override in zip(overrides, parsed, strict=True):
            if override.is_sweep_override():
                values = islice(override.sweep_string_iterator(), max_values)
                expanded.append([f"{get_override_key(text)}={value}" for value in values])
            else:
                expanded.append([text])
        return expanded


def expand_sweeps(*sweeps: Sequence[str]) -> list[tuple[str, ...]]:
    """Return the overrides of each distinct job. Within a sweep, the last override of a key wins."""
    by_key = ({get_override_key(override): override for override in sweep} for sweep in sweeps)
    grids = [expand_overrides(list(overrides.values()), max_values=MAX_JOBS + 1) for overrides in by_key]
    job_count = sum(prod(map(len, grid)) for grid in grids)
    if not job_count:
        raise InputError("There is no job, since a range is empty. Widen it.")
    if job_count > MAX_JOBS:
        raise InputError(f"This makes over {MAX_JOBS:,} jobs, which is the limit. Split it.")
    return list(dict.fromkeys(job for grid in grids for job in product(*grid)))

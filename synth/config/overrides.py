"""Conversion of command-line overrides to Hydra's override grammar."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from synth.config.project import find_project_root, is_cohort_name
from synth.config.revisions import is_revision

CONFIG_GROUPS = ("cohort", "split", "decompose", "align", "features", "recipe", "model", "experiment")
PATH_KEYS = {"out", "store", "dataset", "like", "borrow", "pack", "root", "pretrained"}


def get_override_key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def translate_override(override: str, *, multirun: bool) -> str:
    """Force-add the key, which the YAML need not list, and quote paths and non-ASCII values."""
    key, value = get_override_key(override), override.partition("=")[2]
    if override.startswith("~") or key.startswith(("hydra.", "hydra/")):
        return override
    if key == "experiment":  # [] is Hydra's syntax for no option of a group
        value = ",".join("[]" if name == "null" else name for name in value.split(","))
    leaf_key = key.rpartition(".")[2]
    is_mapping = value.startswith("{") or (key == "borrow" and "{" in value)
    is_location = leaf_key in (*PATH_KEYS, "cluster") and ".rename." not in key
    is_unquoted_location = is_location and value != "null" and value[:1] not in ("'", '"') and not is_mapping
    # A path on the command line is relative to the working directory; one in conf/, to the project root.
    needs_absolute = leaf_key in PATH_KEYS and ".sources." not in key and find_project_root() != Path.cwd()

    def resolve_path(path: str) -> str:
        is_relative = needs_absolute and _is_local(path.strip(), leaf_key)
        return str(Path(path.strip()).expanduser().absolute()) if is_relative else path

    is_quoted = len(value) > 2 and value[0] == value[-1] in "'\"" and value[0] not in value[1:-1]
    if needs_absolute and is_quoted:
        value = quote_values([resolve_path(value[1:-1])])
    if is_unquoted_location or not _is_parseable(f"key={value}"):
        if value.startswith("[") and value.endswith("]") and key != "out":
            value = f"[{quote_values(map(resolve_path, value[1:-1].split(',')))}]"
        else:
            value = quote_values(
                map(resolve_path, value.split(",") if multirun and key != "out" else [value])
            )
    return f"{key}={value}" if key in CONFIG_GROUPS else f"++{key}={value}"


def map_paths(config: Any, function: Callable[[str], str], key: str = "") -> Any:
    """Return `config` with `function` applied to each local path in it."""
    if isinstance(config, dict):
        # The root of an entry in `sources` is relative to the cohort's root.
        return {
            name: value if name in ("sources", "rename") else map_paths(value, function, name)
            for name, value in config.items()
        }
    if isinstance(config, list):
        return [map_paths(item, function, key) for item in config]
    is_path = key in PATH_KEYS and isinstance(config, str) and _is_local(config, key)
    return function(config) if is_path else config


def _is_local(path: str, key: str) -> bool:
    if "://" in path or path.startswith("${") or (key == "borrow" and is_cohort_name(path)):
        return False
    return key in ("out", "root") or (find_project_root() / path).exists() or not is_revision(path)


@lru_cache(maxsize=4096)
def parse_override(override: str) -> Override:
    return OverridesParser.create().parse_override(override)


def _is_parseable(override: str) -> bool:
    try:
        parse_override(override)
    except HydraException:
        return False
    return True


def quote_values(values: Iterable[str]) -> str:
    return ",".join(QuotedString(value.strip(), Quote.single).with_quotes() for value in values)


def format_overrides(values: Mapping[str, object]) -> list[str]:
    return [f"{key}={value}" for key, value in values.items()]

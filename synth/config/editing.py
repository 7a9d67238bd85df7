"""Rewriting a project's conf/ so that it composes to a given configuration."""

import io
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from synth.config.compose import (
    ConfigRequest,
    compose_section,
    format_yaml,
    is_same_cohort,
    list_matching_cohorts,
)
from synth.config.overrides import CONFIG_GROUPS, map_paths
from synth.config.project import declares_cohort, find_project_root
from synth.errors import InputError

_OPTION_NAME = "chosen"
_HEADER = "# Written by `imfsynth choose`.\n"
_UNWRITTEN_KEYS = {"workers", "device", "cluster", "out", "asked", "like", "for_model"}
# These stay in config.yaml, so that they also apply to another option of the group, such as a control.
_SHARED_KEYS = {"recipe": "per_class", "split": "seed", "cohort": "exclude"}


def plan_conf_files(target: Mapping[str, Any]) -> dict[Path, str]:
    """Return the new text of the files with which conf/ composes to `target`.

    A group that differs gets a new option file, which config.yaml selects. Unlike those of an
    experiment, its values do not apply to an option that a later command selects.
    """
    conf = find_project_root() / "conf"
    if not declares_cohort(conf / "config.yaml"):
        raise InputError("There is no conf/config.yaml of imfsynth here. Run `imfsynth init` first.")
    editor = _create_editor()
    document, files = editor.load(conf / "config.yaml"), dict[Path, str]()
    target = _to_relative_paths({key: value for key, value in target.items() if key not in _UNWRITTEN_KEYS})
    current = _to_relative_paths(ConfigRequest(("experiment=null", f"seed={target['seed']}")).compose())
    _find_entry(document, "experiment")["experiment"] = None
    current["seed"] = document.get("seed")
    for key, value in target.items():
        if key not in CONFIG_GROUPS and value != current.get(key):
            document[key] = _escape_interpolations(value)
    for group in (group for group in CONFIG_GROUPS if group in target):
        files |= _plan_group(document, conf / group, dict(target[group]), dict(current[group]))
    editor.dump(document, buffer := io.StringIO())
    return files | {conf / "config.yaml": buffer.getvalue()}


def _create_editor() -> YAML:
    """Create a round-trip parser, which keeps comments and quotes."""
    editor = YAML()
    editor.indent(mapping=2, sequence=4, offset=2)
    editor.preserve_quotes, editor.width = True, 4096
    editor.representer.add_representer(
        type(None), lambda representer, _: representer.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    return editor


def _find_entry(document: Any, group: str) -> Any:
    """Return the entry of the defaults list that selects an option of `group`, or an unused mapping."""
    entries = (entry for entry in document.get("defaults", ()) if isinstance(entry, Mapping))
    return next((entry for entry in entries if group in entry), {})


def _plan_group(
    document: Any, directory: Path, settings: dict[str, Any], current: dict[str, Any]
) -> dict[Path, str]:
    """Edit `document` so that a group composes to `settings`, and return any option file that this needs."""
    group, files = directory.name, {}
    shared_key, entry = _SHARED_KEYS.get(group, ""), _find_entry(document, group)
    value, current_value = settings.pop(shared_key, None), current.pop(shared_key, None)
    section = document.get(group) or {}
    # An option's own `per_class` outranks `auto` in config.yaml, so that option is replaced.
    if settings != current or (value == "auto" and current_value != "auto"):
        defaults = {}
        if group == "cohort" and (parent := _find_parent_cohort(entry.get(group), current, settings)):
            entry[group], declared = parent, _to_relative_paths(compose_section(group, parent))
            defaults, current_value = {"defaults": [parent, "_self_"]}, declared.get(shared_key)
            settings = {
                key: item for key, item in settings.items() if key in section or declared.get(key) != item
            }
        elif group == "recipe":
            current_value = section.get(shared_key, "auto")
        if settings:
            text = _HEADER + format_yaml(defaults | _escape_interpolations(settings))
            files[path := _find_option_path(directory, text)] = text
            entry[group] = path.stem
        for key in set(section) - {shared_key}:
            del section[key]
    # The count of recipe=none is 0, which must not apply to a recipe that is selected later.
    if value not in (None, [], current_value) and settings.get("name") != "none":
        section[shared_key] = value
    if section:
        document[group] = section
    elif group in document:
        del document[group]
    return files


def _find_parent_cohort(
    option: str | None, current: Mapping[str, Any], target: Mapping[str, Any]
) -> str | None:
    """Return the declaration that a chosen cohort extends, so that later edits of it still apply."""
    if option and not option.startswith(_OPTION_NAME) and is_same_cohort(current, target):
        return option
    return next(iter(list_matching_cohorts(target)), None)


def _find_option_path(directory: Path, text: str) -> Path:
    """Return the first of chosen.yaml, chosen_2.yaml and so on that is missing or already holds `text`."""
    paths = (directory / f"{_OPTION_NAME}{f'_{number}' if number > 1 else ''}.yaml" for number in count(1))
    return next(path for path in paths if not path.exists() or path.read_text("utf-8") == text)


def _to_relative_paths(config: dict[str, Any]) -> dict[str, Any]:
    root = find_project_root()
    return map_paths(
        config,
        lambda path: Path(path).relative_to(root).as_posix() if Path(path).is_relative_to(root) else path,
    )


def _escape_interpolations(value: Any) -> Any:
    """Keep `${…}` in a recorded setting as text."""
    if isinstance(value, Mapping):
        return {key: _escape_interpolations(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_escape_interpolations, value))
    return value.replace("${", r"\${") if isinstance(value, str) else value

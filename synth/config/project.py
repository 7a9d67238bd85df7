"""The project's root directory and configuration files. Importing this module does not import Hydra."""

import re
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from pkgutil import resolve_name
from typing import Any


def find_project_root() -> Path:
    """Return the nearest directory, from the working directory upwards, with an imfsynth conf/ or .dvc/."""
    working_directory = Path.cwd()
    if (working_directory / "conf").is_dir():
        return working_directory
    return next(filter(_is_project_root, (working_directory, *working_directory.parents)), working_directory)


def find_dvc_root() -> Path:
    """Return the root of the enclosing DVC repository, which holds the cache, or else the project's root.

    A queued experiment runs in a copy of the project, with its own conf/ but the original's cache.
    """
    directories = (Path.cwd(), *Path.cwd().parents)
    for directory in directories:
        if directory.parts[-3:] == (".dvc", "tmp", "exps"):
            return directory.parents[2]
    return next((path for path in directories if (path / ".dvc").is_dir()), find_project_root())


def _is_project_root(directory: Path) -> bool:
    has_conf = (directory / "conf/cohort").is_dir() or declares_cohort(directory / "conf/config.yaml")
    return has_conf or (directory / ".dvc").is_dir()


def declares_cohort(config_path: Path) -> bool:
    """Whether a conf/config.yaml mentions a cohort, which that of another program does not."""
    return config_path.is_file() and b"cohort" in config_path.read_bytes()


def append_missing_lines(path: Path, lines: Iterable[str]) -> None:
    """Append the `lines` that the file lacks, and preserve its existing bytes."""
    content = path.read_bytes() if path.exists() else b""
    if missing := [line for line in lines if line.encode() not in content.splitlines()]:
        separator = "\n" if content and not content.endswith(b"\n") else ""
        with path.open("ab") as file:
            file.write((separator + "\n".join(missing) + "\n").encode())


def add_to_gitignore(path: Path) -> None:
    append_missing_lines(path.with_name(".gitignore"), [f"/{path.name}"])


def get_packaged_conf_directory() -> Path:
    return Path(str(files("synth.conf")))


def find_preset(group: str, name: str) -> dict[str, Any] | None:
    """Return the settings of conf/GROUP/NAME.yaml except `per_class`, or None if there is no such file."""
    directories = find_project_root() / "conf", get_packaged_conf_directory()
    paths = (directory / f"{group}/{name}.yaml" for directory in directories)
    if not re.fullmatch(r"[\w/-]+", name) or not any(path.is_file() for path in paths):
        return None
    settings = resolve_name("synth.config.compose:compose_section")(group, name)
    return {key: value for key, value in settings.items() if key != "per_class"}


def is_cohort_name(value: Any) -> bool:
    """Whether `value` names a cohort in conf/cohort/ or a preset, and no file or directory has that name."""
    if not isinstance(value, str) or not re.fullmatch(r"[\w-]+", value):
        return False
    root = find_project_root()
    paths = (
        directory / f"cohort/{value}.yaml" for directory in (root / "conf", get_packaged_conf_directory())
    )
    return any(path.is_file() for path in paths) and not (Path(value).exists() or (root / value).exists())

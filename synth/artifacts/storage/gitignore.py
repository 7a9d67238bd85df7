"""Hiding results from `git add`, since they hold subjects' ids, labels and recordings."""

import re
import subprocess
from contextlib import suppress
from pathlib import Path

from synth.config.project import append_missing_lines

GITIGNORE_FILE = ".gitignore"
_IGNORE_ALL = b"# Written by imfsynth. Track this directory with `dvc add` or `git add --force`.\n*\n"


def ignore_directory(directory: Path) -> None:
    """Write a .gitignore into `directory`. It also applies after a move or a later `git init`."""
    if not (directory / GITIGNORE_FILE).exists():
        (directory / GITIGNORE_FILE).write_bytes(_IGNORE_ALL)


def has_generated_gitignore(directory: Path) -> bool:
    path = directory / GITIGNORE_FILE
    return path.is_file() and path.read_bytes().splitlines() == _IGNORE_ALL.splitlines()


def ignore_in_git(path: Path) -> None:
    """List the file `path` in the .gitignore beside it, if it is an untracked file that git would add."""
    path.parent.mkdir(parents=True, exist_ok=True)
    status_command = ["git", "check-ignore", "--quiet", f"./{path.name}"]
    tracked_command = ["git", "--literal-pathspecs", "ls-files", "--", path.name]
    with suppress(FileNotFoundError):  # git is not installed
        # The exit code is 0 for an ignored path, and 128 outside a repository.
        is_visible = subprocess.run(status_command, cwd=path.parent, capture_output=True).returncode == 1
        if is_visible and not subprocess.run(tracked_command, cwd=path.parent, capture_output=True).stdout:
            pattern = re.sub(r"[][*?\\]| $", r"\\\g<0>", path.name)
            append_missing_lines(path.with_name(GITIGNORE_FILE), [f"/{pattern}"])

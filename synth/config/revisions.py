"""Git revisions and DVC experiments, and the files that git tracks in them. Only git is invoked."""

import subprocess
from pathlib import Path

from synth.config.project import find_dvc_root
from synth.errors import InputError


def run_git(*arguments: str) -> str:
    """Return the output of git in the DVC repository, or "" if git fails or is not installed."""
    try:
        command = ["git", "-C", str(find_dvc_root()), *arguments]
        process = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    except FileNotFoundError:
        return ""
    return "" if process.returncode else process.stdout.strip()


def find_commit(name: str) -> str:
    """Return the commit of a git revision or of a DVC experiment's name, or "" if `name` is neither."""
    if commit := run_git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}"):
        return commit
    commits = {}  # by baseline; DVC's references are refs/exps/<2 digits of the baseline>/<the rest>/<name>
    for line in run_git("for-each-ref", "--format=%(objectname) %(refname)", "refs/exps").splitlines():
        commit, _, reference = line.partition(" ")
        if (parts := reference.split("/", 4))[4:] == [name]:
            commits[parts[2] + parts[3]] = commit
    if len(commits) <= 1:
        return next(iter(commits.values()), "")
    if commit := commits.get(run_git("rev-parse", "HEAD"), ""):
        return commit
    hashes = ", ".join(commit[:7] for commit in commits.values())
    raise InputError(f"{len(commits)} DVC experiments are named {name}. Give one of their commits: {hashes}.")


def is_revision(text: str) -> bool:
    """Whether `text` is REVISION or REVISION:PATH. An existing path of that name takes precedence."""
    if "://" in text or text.startswith("~") or Path(text).exists():
        return False
    return bool(find_commit(text.partition(":")[0]))


def read_tracked_file(commit: str, path: str) -> str:
    """Return the text of `path`, relative to the DVC root, at `commit`, or "" if git does not track it."""
    return run_git("show", f"{commit}:./{path}")

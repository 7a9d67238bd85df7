"""Helpers that resolve command-line overrides and run the shell examples in docs/."""

import os
import re
import subprocess
import sys
from pathlib import Path

from synth.cohort.partitions import split_cohort
from synth.pipeline.job import cohort_of, configure_job
from tests.fork_server import start_fork_server
from train.configuration import plan_job


def load_job_cohort(overrides):
    return cohort_of(configure_job(overrides))


def load_job_split(overrides):
    job = configure_job(overrides)
    return split_cohort(cohort_of(job), job.split)


def compute_run_id(overrides):
    return plan_job(configure_job(overrides)).id


DOCS = Path(__file__).parents[1] / "docs"
# The studies in docs/ take minutes, so this shell function limits them to two seeds and one epoch.
SHORT_STUDIES = """imfsynth() {
  if [ "$1" = study ]; then set -- "$@" 'seed=range(2)' curve=false model.epochs=1 workers=1; fi
  command imfsynth "$@"
}
"""


def read_code_blocks(page, language="sh"):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def run_shell(script):
    script = SHORT_STUDIES + script.replace(" && ", "\n")
    process = subprocess.run(
        ["bash", "-ec", script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert process.returncode == 0, process.stdout
    return process.stdout


def add_commands_to_path(monkeypatch, *, is_forked=True):
    directories = [*([start_fork_server()] if is_forked else []), Path(sys.executable).parent]
    monkeypatch.setenv("PATH", os.pathsep.join([*map(str, directories), os.environ["PATH"]]))


def set_user_environment(directory, monkeypatch):
    """Change to `directory`, and set PATH, a git identity and the default cache location."""
    monkeypatch.chdir(directory)
    add_commands_to_path(monkeypatch)
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(directory / "dvc-site"))
    (directory / "gitconfig").write_text("[user]\nname = test\nemail = test@example.invalid\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(directory / "gitconfig"))
    monkeypatch.delenv("IMFSYNTH_CACHE")

"""`imfsynth choose`."""

import os
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from synth.artifacts.storage.atomic import replace_file
from synth.config.compose import ConfigRequest
from synth.config.editing import plan_conf_files
from synth.config.params import discard_experiment
from synth.config.project import find_project_root
from synth.errors import InputError
from train.cli.text import join_lines
from train.studies.choice import load_choice


def run_choose(arguments: Namespace) -> str:
    choice = load_choice(arguments.source, arguments.overrides)
    with _write_tentatively(files := plan_conf_files(choice.config)):
        is_exact = choice.is_rebuilt_by(ConfigRequest(()).compose())
        if not (is_exact or arguments.force):
            raise InputError(
                f"The settings of {choice.description} now give another dataset, so conf/ is unchanged. "
                "Its recordings or version of imfsynth differ: add any cohort.root=, cohort.exclude= or "
                "store= that it had, or keep only its settings with --force."
            )
        discard_experiment(find_project_root() / "params.yaml")
    outcome = (
        "rebuilds exactly that result" if is_exact else "applies those settings, and gives another dataset"
    )
    paths = ", ".join(map(os.path.relpath, files))
    return join_lines(f"Chose {choice.description}.", f"Wrote {paths}. `dvc repro` now {outcome}.")


@contextmanager
def _write_tentatively(files: Mapping[Path, str]) -> Iterator[None]:
    """Write `files`, and restore their previous state if the block raises."""
    previous = {path: path.read_bytes() if path.exists() else None for path in files}
    try:
        for path, text in files.items():
            _set_content(path, text.encode())
        yield
    except BaseException:
        for path, content in previous.items():
            _set_content(path, content)
        raise


def _set_content(path: Path, content: bytes | None) -> None:
    if content is None:
        path.unlink(missing_ok=True)
    else:
        with replace_file(path) as staging_path:
            staging_path.write_bytes(content)

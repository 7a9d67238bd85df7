"""The experiment file in which `tune` records its choice."""

from collections.abc import Sequence
from pathlib import Path

from synth.artifacts.storage.atomic import replace_file
from synth.artifacts.storage.output import check_local_path
from synth.config.compose import format_yaml
from synth.config.experiments import build_experiment_config
from synth.core.hashing import compute_digest
from synth.errors import InputError

_HEADER = """\
# @package _global_
# Chosen by `imfsynth tune`. The split is pinned: another would test on subjects who shaped the choice.
"""


def validate_output_path(out: str, overrides: Sequence[str]) -> Path:
    """Return `out` as a path, if it is a new YAML file or an unedited output of `tune`."""
    check_local_path(out)
    path = Path(out).expanduser()
    if path.suffix != ".yaml":
        raise InputError(f"out={out} is not a .yaml file. Name one, such as conf/experiment/tuned.yaml.")
    if f"experiment={path.stem}" in overrides:
        raise InputError(f"out={out} would replace the experiment that it builds on. Name another file.")
    text = path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
    if path.exists() and text != _append_checksum(text.rpartition("# checksum")[0]):
        raise InputError(
            f"out={out} was not written by `tune`, or was edited since, so it is not replaced. "
            "Move it away, or name another file."
        )
    return path


def _append_checksum(text: str) -> str:
    return f"{text}# checksum {compute_digest(text)}\n"


def write_experiment(out: str, overrides: Sequence[str]) -> Path:
    """Write an experiment that is equivalent to `overrides`."""
    text = _append_checksum(_HEADER + format_yaml(build_experiment_config(overrides)))
    path = validate_output_path(out, overrides)
    with replace_file(path) as temporary_path:
        temporary_path.write_bytes(text.encode())
    return path

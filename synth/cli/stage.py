"""`imfsynth stage NAME`: the commands in dvc.yaml. An unused stage imports nothing heavy."""

from argparse import Namespace
from pathlib import Path

from synth.cli.verb import import_on_call

IDS_DIRECTORY = Path("results/ids")
OUTPUTS = {
    "decompose": Path("results/store"),
    "fit": Path("results/recipe"),
    "make": Path("results/dataset"),
    "train": Path("results/run"),
}
UNUSED = "unused"


def run_stage(arguments: Namespace) -> str:
    if (name := arguments.name) != "plan" and read_stage_id(name) == UNUSED:
        OUTPUTS[name].mkdir()
        (OUTPUTS[name] / "unused.txt").write_text("These settings do not need this stage.\n")
        return f"{name} is not needed."
    return import_on_call("synth.cli.dvc_stages:run_needed_stage")(name)


def read_stage_id(stage: str) -> str:
    return (IDS_DIRECTORY / stage).read_text().strip()

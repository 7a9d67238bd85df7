"""`imfsynth export`."""

from argparse import Namespace
from typing import Any

from synth.api.exporting import export_dataset
from synth.artifacts.share.export import open_exportable_dataset
from synth.core.progress import print_notice
from synth.errors import InputError

_SOURCE_PREFIXES = ("cohort.root=", "store=")


def run_export(arguments: Namespace) -> str:
    values = [value for value in (arguments.out, *arguments.sources) if value]
    overrides = [value for value in values if value.startswith(_SOURCE_PREFIXES)]
    outputs = [value.removeprefix("out=") for value in values if value not in overrides]
    if len(outputs) > 1 or any(value.startswith(("cohort=", "cohort.")) for value in outputs):
        raise InputError(f"export cannot apply {' '.join(outputs)}. It takes out=, cohort.root= and store=.")
    if overrides and not arguments.with_real:
        raise InputError(f"{overrides[0]} locates the real recordings. Add --with-real, or drop it.")
    dataset = open_exportable_dataset(arguments.path)
    options: dict[str, Any] = {name: getattr(arguments, name) for name in ("format", "key", "keep_ids")}
    if arguments.with_real:
        from synth.pipeline.real_windows import restore_split  # imports Hydra

        options["with_real"] = restore_split(arguments.path, overrides)
    directory = export_dataset(dataset, next(iter(outputs), None), **options)
    if arguments.with_real:
        print_notice("This export holds real recordings. Share it only with those who may see them.")
    return str(directory)

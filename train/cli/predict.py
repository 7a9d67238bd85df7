"""`imfsynth predict`."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from math import isnan
from pathlib import Path
from typing import Any

from synth.artifacts.storage.atomic import replace_file
from synth.artifacts.storage.gitignore import ignore_in_git
from synth.artifacts.storage.output import check_destination
from synth.cohort.types import Cohort
from synth.core.devices import resolve_device
from synth.core.memo import enable_memo
from synth.core.progress import print_notice
from synth.errors import InputError
from train import inputs
from train.cli import text
from train.evaluation.tables import Row, encode_table, iter_prediction_rows, tabulate_outputs
from train.inference import (
    OK_STATUS,
    Inference,
    Level,
    check_targets,
    find_seen_subjects,
    run_inference,
    score_cohort,
)
from train.serialization import SavedModel, load_model
from train.timeline import Timeline, build_timeline

_LEVELS: tuple[Level, ...] = ("recording", "subject")
_FIRST_COLUMNS = ("level", "id", "recording", "subject")


def run_predict(arguments: Namespace) -> str:
    if arguments.out and arguments.out.exists():
        raise InputError(f"{arguments.out} exists already. Remove it, or give --out another name.")
    saved, device = load_model(arguments.run), resolve_device(arguments.device)
    if arguments.timeline:
        check_destination(arguments.timeline)
    elif arguments.smoothing:
        raise InputError("--smoothing applies to the episodes of a timeline. Add --timeline DIR.")
    if arguments.timeline or arguments.hop is not None:
        saved = inputs.use_sliding_windows(saved, arguments.paths, arguments.hop)
    cohort, labelled = _load_cohorts(saved, arguments.paths)
    with enable_memo() if labelled else nullcontext():  # the two cohorts mostly hold the same windows
        inference = run_inference(saved, cohort, device=device, abstain=arguments.abstain)
        for message in (*cohort.remarks, *inference.list_refusals()):
            print_notice(text.join_lines(message))
        metrics = score_cohort(saved, labelled, device=device, abstain=arguments.abstain) if labelled else {}
    if labelled:
        seen_text = text.describe_seen(metrics["seen"], metrics.get("with_seen"))
        summary = seen_text, text.describe_metrics(metrics)
    else:
        seen, caveats = find_seen_subjects(saved, cohort)
        summary = text.describe_seen(seen), text.join_lines(*saved.card.marks.values(), *caveats.values())
    if arguments.out:
        has_windows = any(recording.id != recording.origin for recording in cohort.recordings)
        levels: Sequence[Level] = ("window", *_LEVELS) if has_windows else _LEVELS
        rows = [row for level in levels for row in _iter_rows(inference, level)]
        outputs = ["predicted", *tabulate_outputs(inference.predictions)[0]]
        details = [key for row in rows for key in row if key not in outputs]
        ignore_in_git(arguments.out)
        with replace_file(arguments.out) as temporary_path:
            temporary_path.write_bytes(encode_table(rows, first=[*_FIRST_COLUMNS, *details, *outputs]))
    tables = [text.describe_predictions(inference.pool_outputs(level)[0], level) for level in _LEVELS]
    if arguments.timeline:
        timeline = build_timeline(inference, saved.fits[0].traits, smoothing=arguments.smoothing)
        tables = [_describe_episodes(timeline), f"The timeline is in {timeline.save(arguments.timeline)}."]
    return text.join_paragraphs(*tables, *summary)


def _describe_episodes(timeline: Timeline) -> str:
    durations = timeline.episodes.groupby(["recording", "trial_type"], sort=False)["duration"]
    totals = durations.agg(["size", "sum", "max"]).reset_index().to_numpy()
    return text.format_table([["recording", "predicted", "episodes", "seconds", "longest"], *totals])


def _iter_rows(inference: Inference, level: Level) -> Iterator[Row]:
    predictions, statuses = inference.pool_outputs(level)
    times = inference.get_window_times(predictions) if level == "window" else {}
    for index, (row, status) in enumerate(zip(iter_prediction_rows(predictions), statuses, strict=True)):
        cells = {
            "level": level,
            **row,
            **{name: round(times[name][index], 6) for name in times},
            "status": status,
        }
        if status != OK_STATUS:
            del cells["predicted"]
        yield {key: cell for key, cell in cells.items() if not (isinstance(cell, float) and isnan(cell))}


def _load_cohorts(saved: SavedModel, arguments: Sequence[str]) -> tuple[Cohort, Cohort | None]:
    """Return the recordings to predict, and the labelled cohort to score if there is one."""
    overrides = [argument for argument in arguments if "=" in argument and not Path(argument).exists()]
    if not any(override.startswith(("cohort=", "cohort.", "experiment=")) for override in overrides):
        overrides = []  # they are paths that do not exist
    paths = [Path(argument) for argument in arguments if argument not in overrides]
    if not paths:
        from synth.pipeline.job import cohort_of, configure_job  # imports Hydra

        job = configure_job(overrides)
        cohort = cohort_of(
            job.model_copy(update={"cohort": inputs.apply_training_preparation(saved, job.cohort)})
        )
        return inputs.conform_cohort(saved, cohort), None if cohort.target_kind == "unknown" else cohort
    layout = _parse_layout(overrides) if overrides else {}
    cohort = inputs.load_files(saved, paths, layout)
    if len(paths) == 1 and paths[0].is_dir():
        with suppress(InputError):  # it has no labels, or not the model's
            labelled = inputs.load_labelled_directory(saved, paths[0], layout)
            check_targets(saved, labelled)
            inputs.conform_cohort(saved, labelled)
            return cohort, labelled
    return cohort, None


def _parse_layout(overrides: Sequence[str]) -> dict[str, Any]:
    """Convert `cohort.KEY=VALUE` texts to a nested mapping."""
    from synth.config.overrides import parse_override, translate_override  # imports Hydra

    layout: dict[str, Any] = {}
    for override in overrides:
        group, *keys = override.partition("=")[0].split(".")
        parsed = parse_override(translate_override(override, multirun=False))
        if group != "cohort" or not keys or parsed.is_sweep_override():
            raise InputError(
                f"{override} does not apply to the files given. Describe them with cohort.KEY=VALUE, "
                "or give cohort=NAME and no files."
            )
        section = layout
        for key in keys[:-1]:
            section = section.setdefault(key, {})
        section[keys[-1]] = parsed.value()
    return layout

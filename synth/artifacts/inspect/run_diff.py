"""The settings, subjects, scores and predictions that differ between two training runs."""

import csv
import io
import json
from typing import Any

from synth.artifacts.inspect.diff import diff_mappings, diff_subjects
from synth.artifacts.storage.checksums import ChecksummedDirectory
from synth.errors import format_names

MODEL_FILE = "model.json"


def read_json(run: ChecksummedDirectory, name: str) -> dict[str, Any]:
    """Return the contents of the file `name`, or {} if `run` lacks it, as a packed run may."""
    try:
        return dict(json.loads(run.read_file(name))) if name in run.files else {}
    except json.JSONDecodeError, TypeError:
        raise run.make_damage_error(name, "is not a JSON object") from None


def read_scores(run: ChecksummedDirectory) -> dict[str, float]:
    """Return the scores over held-out subjects, the primary one first."""
    scores = read_json(run, "scores.json")
    return dict(sorted(scores.items(), key=lambda item: item[0] not in ("balanced_accuracy", "r2")))


def diff_runs(old: ChecksummedDirectory, new: ChecksummedDirectory) -> dict[str, list[str]]:
    """Return the lines that describe the differences, by section."""
    runs = old, new
    settings = [read_json(run, "run.json").get("settings", {}) for run in runs]
    subjects = [read_json(run, MODEL_FILE).get("source_subjects", ()) for run in runs]
    scores = [{name: f"{value:.3f}" for name, value in read_scores(run).items()} for run in runs]
    old_rows, new_rows = map(_read_predictions, runs)
    shared_ids = [row_id for row_id in new_rows if row_id in old_rows]
    changed = [name for name in shared_ids if old_rows[name]["predicted"] != new_rows[name]["predicted"]]
    changes = f"{len(changed)} of the {len(shared_ids)} that both made differ: {format_names(changed)}"
    return {
        "settings": diff_mappings(*settings),
        "training subjects": diff_subjects(*subjects),
        "held-out subjects": diff_subjects(
            *([row["subject"] for row in rows.values()] for rows in (old_rows, new_rows))
        ),
        "scores": diff_mappings(*scores),
    } | ({"predictions": [changes] if changed else []} if shared_ids else {})


def _read_predictions(run: ChecksummedDirectory) -> dict[str, dict[str, str]]:
    text = run.read_file("predictions.csv").decode() if "predictions.csv" in run.files else ""
    return {row["id"]: row for row in csv.DictReader(io.StringIO(text, newline=""))}

"""Application of a saved model to a prepared cohort: predictions, refusals and scores."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from synth.cohort.duplicates.detection import find_copies
from synth.cohort.types import Cohort, Recording, strip_store_prefix
from synth.errors import InputError, format_names
from synth.features.base import FEATURES
from synth.pipeline.caveats import get_cohort_caveats
from train.evaluation.objective import create_objective
from train.evaluation.predictions import (
    Item,
    Predictions,
    align_outputs,
    attach_strata,
)
from train.inputs import build_input_cohort, conform_cohort
from train.models.base import Fitted, Model
from train.outliers import explain_outliers
from train.serialization import SavedModel

type Level = Literal["window", "recording", "subject"]

OK_STATUS = "ok"
_OUTLIER_REMEDY = "Check its unit and the sensor. `--no-abstain`, or abstain=False, predicts it anyway."
_TARGET_DESCRIPTIONS = {"class": "classes", "number": "numbers", "unknown": "unlabelled recordings"}


@dataclass(frozen=True)
class Inference:
    """The outcome for every input of a cohort."""

    cohort: Cohort
    predictions: Predictions  # of the windows that were not refused
    causes: Mapping[str, str]  # of the refusals, by window id

    def list_refusals(self) -> list[str]:
        """Describe each input, or part of one, that gets no prediction."""
        exclusions = [(note.origin, note.detail) for note in self.cohort.notes if note.action == "excluded"]
        refused = (recording for recording in self.cohort.recordings if recording.id in self.causes)
        causes = {recording.origin: self.causes[recording.id] for recording in refused}
        predicted = {item.recording for item in self.predictions.items}
        return [
            f"{'Part of ' if origin in predicted else ''}{origin} gets no prediction: {cause}."
            for origin, cause in (*exclusions, *causes.items())
        ]

    def pool_outputs(self, level: Level) -> tuple[Predictions, list[str]]:
        """Return a prediction and a status for each item of `level`, in input order. A refused one is NaN."""
        key = "id" if level == "window" else level
        groups = defaultdict(list)
        for item, status in self._list_windows():
            groups[getattr(item, key)].append((item, status))
        # Without labels, a subject with several of them gets one prediction.
        items = tuple(replace(item, label="", target=None) for item in self.predictions.items)
        pooled = replace(self.predictions, items=items)
        if level != "window":
            pooled = pooled.pool_by_recording() if level == "recording" else pooled.pool_by_subject()
        rows = {item.id: row for row, item in enumerate(pooled.items)}
        outputs = np.vstack([pooled.outputs, np.full_like(pooled.outputs[:1], np.nan)])
        items = tuple(_merge_items([item for item, _ in group], level) for group in groups.values())
        statuses = [OK_STATUS if name in rows else group[0][1] for name, group in groups.items()]
        return Predictions(pooled.classes, items, outputs[[rows.get(name, -1) for name in groups]]), statuses

    def get_window_times(self, windows: Predictions) -> dict[str, list[float]]:
        """Return the start and end of `windows` in seconds. They are NaN for an input without a window."""
        timed = {recording.id: recording for recording in self.cohort.recordings if recording.rate}
        return {
            name: [getattr(timed.get(item.id), name, np.nan) for item in windows.items]
            for name in ("start", "end")
        }

    def _list_windows(self) -> list[tuple[Item, str]]:
        """List each window with its status, and one entry for each input that has no window."""
        windows = [
            (Item.from_recording(recording), self.causes.get(recording.id, OK_STATUS))
            for recording in self.cohort.recordings
        ]
        origins, has_window = self.cohort.origins, {item.recording for item, _ in windows}
        exclusions = (note for note in self.cohort.notes if note.action == "excluded")
        details = {note.origin: note.detail for note in exclusions}
        for origin in origins.keys() - has_window:
            status = details.get(origin) or details.get(f"{origin}~1", "no part of it is usable")
            windows.append((Item(origin, origin, origins[origin], ""), status))
        positions = {origin: index for index, origin in enumerate(origins)}
        return sorted(windows, key=lambda window: positions.get(window[0].recording, 0))


def _merge_items(items: Sequence[Item], level: Level) -> Item:
    """Return the item of `level` that consists of `items`. It has their target if they agree on one."""
    first = items[0]
    if len({(item.label, item.target) for item in items}) > 1:
        first = replace(first, label="", target=None)
    if level == "subject":
        return Item(first.subject, "", first.subject, first.label, target=first.target)
    return replace(first, id=first.recording) if level == "recording" else first


def run_inference(saved: SavedModel, cohort: Cohort, *, device: str, abstain: bool = True) -> Inference:
    """Predict the windows of the prepared `cohort` that have a known task and are not outliers."""
    tasks, causes = sorted({fit.task for fit in saved.fits}), {}
    remedy = "Use the training cohort's file layout, or give arrays `tasks`."
    if abstain:
        outliers = explain_model_outliers(saved, cohort)
    else:  # without an extent, only flat recordings are refused
        outliers = explain_outliers(cohort.recordings, {}, cohort.traits.channels)
    for recording, outlier_cause in zip(cohort.recordings, outliers, strict=True):
        if cause := _explain_unknown_task(recording, tasks):
            causes[recording.id] = cause
        elif outlier_cause:
            causes[recording.id], remedy = outlier_cause, _OUTLIER_REMEDY
    accepted = tuple(recording for recording in cohort.recordings if recording.id not in causes)
    if not accepted:
        first = cohort.recordings[0]
        raise InputError(f"{first.origin} gets no prediction: {causes[first.id]}. {remedy}")
    inputs = replace(cohort, recordings=accepted)
    if saved.card.features:
        inputs = FEATURES.build_plugin(saved.card.features).transform_cohort(inputs)
    return Inference(cohort, predict_cohort(saved.model, saved.fits, inputs, device=device), causes)


def explain_model_outliers(saved: SavedModel, cohort: Cohort) -> list[str]:
    """Return why the model does not judge each recording of the prepared `cohort`, or "" if it does."""
    causes = explain_outliers(cohort.recordings, saved.card.extent, cohort.traits.channels)
    return saved.model.confirm_outliers(saved.fits, cohort, causes)


def _explain_unknown_task(recording: Recording, tasks: Sequence[str]) -> str:
    if "" in tasks or (task := recording.get_group("task")) in tasks:
        return ""
    cause = f"its task is {task}" if task else "it names no task"
    return f"{cause}, and the model knows {format_names(tasks, max_count=12)}"


def apply_model(saved: SavedModel, new: Sequence[Path] | Cohort, *, device: str = "cpu") -> Predictions:
    """Prepare files as the training cohort was, and predict each window that is not refused."""
    return run_inference(saved, build_input_cohort(saved, new, {}), device=device).predictions


def find_seen_subjects(saved: SavedModel, cohort: Cohort) -> tuple[dict[str, str], dict[str, str]]:
    """Return the evidence for each subject of `cohort` that the model was trained on, and caveats."""
    fingerprints = {*saved.card.source_fingerprints, *find_copies(saved.sketches, cohort.collect_sketches())}
    copied = (recording.subject for recording in cohort.recordings if recording.fingerprint in fingerprints)
    seen = dict.fromkeys(copied, "the same recording")
    have_ids = cohort.traits.has_subject_ids and saved.fits[0].traits.has_subject_ids
    trained = set(map(strip_store_prefix, saved.card.source_subjects)) if have_ids else set()
    same_ids = [subject for subject in cohort.subjects if strip_store_prefix(subject) in trained]
    if seen or not same_ids:  # sites often number their subjects alike, so ids alone are no evidence
        return dict.fromkeys(same_ids, "the same id") | seen, {}
    caveat = (
        f"{len(same_ids)} subject(s) have the id of a training subject, but no training recording, so they "
        "count as new. If they are the same people, scores on them say nothing of new ones."
    )
    return seen, {"shared_ids": caveat}


def score_cohort(saved: SavedModel, cohort: Cohort, *, device: str, abstain: bool = True) -> dict[str, Any]:
    """Return the metrics of the unseen subjects, and under "with_seen" those of all subjects."""
    check_targets(saved, cohort)
    if cohort.labels and cohort.settings.get("keep_unlabelled"):
        cohort = cohort.select_recordings(np.flatnonzero(list(map(bool, cohort.get_column("label")))))
    inference = run_inference(saved, conform_cohort(saved, cohort), device=device, abstain=abstain)
    predictions = attach_strata(inference.predictions, inference.cohort)
    seen, caveats = find_seen_subjects(saved, cohort)
    unseen_rows = [row for row, item in enumerate(predictions.items) if item.subject not in seen]
    metrics = saved.objective.evaluate(predictions.take(unseen_rows)) if unseen_rows else {}
    if seen:
        metrics["with_seen"] = saved.objective.evaluate(predictions)["by_subject"]
    windows, statuses = inference.pool_outputs("window")
    pairs = zip(windows.items, statuses, strict=True)
    if refused := {item.id: status for item, status in pairs if status != OK_STATUS}:
        metrics["refused"] = refused
        caveats["refused"] = (
            f"The scores leave out {len(refused)} of {len(statuses)} recordings or windows, which get no "
            f"prediction. For one, {next(iter(refused.values()))}."
        )
    return {
        **metrics,
        "seen": seen,
        "marks": {**saved.card.marks, **get_cohort_caveats(cohort.traits), **caveats},
    }


def check_targets(saved: SavedModel, cohort: Cohort) -> None:
    """Check that `cohort` has the model's kind of target, and no class that the model lacks."""
    if cohort.target_kind != saved.objective.target_kind:
        raise InputError(
            f"The model predicts {_TARGET_DESCRIPTIONS[saved.objective.target_kind]}, so it cannot be scored "
            f"on {_TARGET_DESCRIPTIONS[cohort.target_kind]}. Give the cohort that kind of target, or predict."
        )
    classes = {label for fit in saved.fits for label in fit.classes}
    if unknown := set(cohort.labels) - classes:
        raise InputError(
            f"The model knows {format_names(sorted(classes), max_count=12)}, but not {min(unknown)}. "
            "Map the labels with cohort.rename, or choose among them with cohort.labels."
        )


def predict_cohort(model: Model, fits: Sequence[Fitted], cohort: Cohort, *, device: str) -> Predictions:
    """Average each recording's outputs over the `fits` that cover its task. At least one must."""
    classes = tuple(sorted({label for fit in fits for label in fit.classes}))
    objective = create_objective(classes)
    sums, fit_counts = np.zeros((len(cohort), objective.column_count)), np.zeros(len(cohort))
    tasks = [recording.get_group("task") for recording in cohort.recordings]
    for fit in fits:
        rows = [row for row, task in enumerate(tasks) if fit.task in ("", task)]
        if not rows:
            continue
        recordings = [cohort.recordings[row] for row in rows]
        rates = np.array([recording.rate for recording in recordings])
        outputs = model.predict(fit, [recording.values for recording in recordings], rates, device=device)
        if (non_finite := np.flatnonzero(~np.isfinite(outputs).all(1))).size:
            raise InputError(
                f"The model's output for {recordings[non_finite[0]].id} is not finite. "
                "Check that its values are in the units of the training recordings."
            )
        sums[rows] += objective.complete_outputs(align_outputs(outputs, fit.classes, classes), fit.arrays)
        fit_counts[rows] += 1
    items = tuple(map(Item.from_recording, cohort.recordings))
    return Predictions(classes, items, sums / fit_counts[:, None])

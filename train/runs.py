"""A training run: a checksummed directory, on disk or in memory, with the model and its scores."""

import json
import os
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

import numpy as np

import synth
from synth.artifacts.storage.checksums import ChecksummedDirectory, write_directory
from synth.artifacts.storage.containers import Container, MemoryContainer
from synth.artifacts.storage.output import check_destination, publish_directory
from synth.cohort.types import Cohort
from synth.core import lazy
from synth.core.arrays import Array
from synth.core.devices import resolve_device
from synth.core.threads import use_workers
from synth.errors import InputError, check_type, format_names
from train.evaluation.objective import create_objective
from train.evaluation.predictions import OVERALL, Predictions, concatenate_predictions
from train.evaluation.tables import (
    Row,
    encode_table,
    iter_prediction_rows,
    parse_predictions,
    read_frame,
    tabulate_intervals,
    validate_rows,
)
from train.inference import OK_STATUS, Inference, Level, run_inference, score_cohort
from train.inputs import build_input_cohort, use_sliding_windows
from train.models.base import Fitted
from train.serialization import SavedModel, encode_json, load_model, serialize_model
from train.timeline import Timeline, build_timeline

AGREEMENT_FILE = "bland_altman.png"  # rendered on saving, so that the runs of a study do not pay for it
METRICS_FILE, RECORD_FILE = "metrics.json", "run.json"
TUNING_KEY = "tuning"  # the recorded setting that identifies a validation fold of `tune`


@dataclass(frozen=True, repr=False)
class Run:
    """A fitted model with its held-out scores, from `train.fit` or `train.load`.

    Attributes
    ----------
    metrics : dict
        The contents of metrics.json. The top level counts subjects, and "by_window" counts windows.
    predictions, history : DataFrame
        A row for each held-out recording or window, and for each epoch.

    Examples
    --------
    >>> import synth, train
    >>> split = synth.split(synth.example_cohort())
    >>> run = train.fit(split, model="spectrum")
    >>> run.metrics["count"], list(run.predictions.columns[-3:])
    (6, ['predicted', 'p_control', 'p_tremor'])
    """

    container: Container
    fitted: SavedModel | None = None  # the model, if it is in memory
    held_out: Predictions | None = None  # the predictions, if they are in memory
    tables: Mapping[str, Sequence[Row]] | None = None  # rows that are validated when they are first stored

    def __repr__(self) -> str:
        metrics = self.metrics
        level = metrics.get("by_subject", metrics)
        scores = [f"  {name:<18}{value:6.3f}" for name, value in _select_headline_scores(level).items()]
        unit = "subjects" if "by_subject" in metrics else "recordings or windows"
        test_set = f"{level['count']} held-out {unit}" if scores else "nobody held out"
        return "\n".join([f"Run {metrics['id']}: {test_set}", *scores, *metrics["marks"].values()])

    @cached_property
    def metrics(self) -> dict[str, Any]:
        metrics = json.loads(ChecksummedDirectory(self.container).read_file(METRICS_FILE))
        if "by_window" in metrics or "by_subject" not in metrics:
            return metrics
        # Earlier versions stored the scores of windows at the top level.
        sections = {key: metrics.pop(key) for key in list(metrics) if key.startswith(("by_", "marks", "id"))}
        return {**sections["by_subject"], "by_window": metrics, **sections}

    @cached_property
    def model(self) -> SavedModel:
        return self.fitted or load_model(self.container)

    @property
    def predictions(self) -> lazy.pandas.DataFrame:
        table = read_frame(ChecksummedDirectory(self.container), "predictions")
        if "label" not in table or (traits := self.model.fits[0].traits).label_type == "str":
            return table
        return table.assign(**{name: traits.convert_labels(table[name]) for name in ("label", "predicted")})

    @property
    def history(self) -> lazy.pandas.DataFrame:
        return read_frame(ChecksummedDirectory(self.container), "history")

    def predict(self, new: Any, **options: Any) -> Array:
        """Predict the most probable class, or the numeric target, of new recordings.

        Parameters
        ----------
        new, **options
            As in `predict_proba`.

        Returns
        -------
        (recording,) array
            Classes in the type of the training labels, or numbers. A recording that gets no prediction has
            "" among strings, NaN among floats, and otherwise None.

        Examples
        --------
        >>> import synth, train
        >>> X, y, ids = synth.example_cohort().to_arrays()
        >>> split = synth.split(synth.example_cohort())
        >>> train.fit(split, model="spectrum").predict(X[:4])
        array(['control', 'control', 'tremor', 'tremor'], dtype='<U7')
        """
        table = self._predict_outputs(new, **options)[0]
        if self.model.objective.target_kind == "number":
            return table.to_numpy()[:, 0]
        labels = np.array(table.columns.tolist())[table.to_numpy().argmax(1)]
        if not (is_refused := table.isna().any(axis=1)).any():
            return labels
        placeholder: Any = {"U": "", "f": np.nan}.get(labels.dtype.kind)
        return np.where(is_refused, placeholder, labels)

    def predict_interval(self, new: Any, **options: Any) -> lazy.pandas.DataFrame:
        """Predict the numeric target of new recordings, with a 90% prediction interval for each.

        Parameters
        ----------
        new, **options
            As in `predict_proba`.

        Returns
        -------
        DataFrame
            As from `predict_proba`, with the columns `predicted`, `low` and `high` in place of the classes.

        Examples
        --------
        >>> import synth, train
        >>> X, _, ids = synth.example_cohort().to_arrays()
        >>> cohort = synth.Cohort.from_arrays(X, target=X.std((1, 2)), subjects=ids, rate=100)
        >>> list(train.fit(cohort, model="spectrum").predict_interval(X[:2]))
        ['predicted', 'low', 'high']
        """
        if self.model.objective.target_kind != "number":
            raise InputError("This run predicts classes, so it has no intervals. Call predict_proba instead.")
        return _attach_statuses(*self._predict_outputs(new, **options))

    def plot_bland_altman(self) -> lazy.matplotlib.figure.Figure:
        """Plot each held-out subject's error against the mean of their numeric target and its prediction.

        Returns
        -------
        matplotlib.figure.Figure
            `save` writes it as bland_altman.png.

        Examples
        --------
        >>> import synth, train
        >>> X, _, ids = synth.example_cohort().to_arrays()
        >>> cohort = synth.Cohort.from_arrays(X, target=X.std((1, 2)), subjects=ids, rate=100)
        >>> train.fit(synth.split(cohort), model="spectrum").plot_bland_altman().axes[0].get_ylabel()
        'prediction − target'
        """
        from train.evaluation.agreement import plot_bland_altman  # imports matplotlib

        if "mae" not in self.metrics:
            raise InputError("A Bland-Altman plot needs a numeric target, and subjects who were held out.")
        directory = ChecksummedDirectory(self.container)
        held_out = self.held_out or parse_predictions(directory.read_file("predictions.csv"))
        return plot_bland_altman([("", [held_out.group_votes()[OVERALL]])])

    def predict_proba(
        self,
        new: Any,
        *,
        by: Level = "recording",
        hop: float | None = None,
        abstain: bool = True,
        device: str = "auto",
        **metadata: Any,
    ) -> lazy.pandas.DataFrame:
        """Predict each class's probability for new recordings, as `imfsynth predict` does.

        Parameters
        ----------
        new : Cohort, array, str, Path or list
            A cohort, such as `split.held_out`, files and directories, or arrays of (sample, channel, time).
            Raw recordings are prepared as the training cohort was.
        by : str
            A row for each "recording", "subject" or "window". A cohort's recordings may be windows already.
        hop : float
            Cover each recording with windows of the training length, one every `hop` seconds.
        abstain : bool
            False also predicts recordings that are unlike those in training, unless they are flat.
        device : str
            "auto", "cpu" or "cuda".
        **metadata
            For arrays: `subjects`, `tasks`, and `rate` and `units` if they are not the training cohort's.
            `prepared=True` skips the preparation, as for the output of `to_arrays` that was saved to disk.
            For files: their `rate`, or any cohort key in which they differ, such as `time` or `channels`.

        Returns
        -------
        DataFrame
            A column for each class, and rows in input order. A recording that is flat, or unlike those in
            training in unit, level, length or spectrum, gets NaN and a warning. `attrs["status"]` maps each
            such row to its cause. Windows also have the columns `recording`, `subject`, `start` and `end`
            in seconds, and `status`, which is "ok" or the cause.

        Examples
        --------
        >>> import synth, train
        >>> split = synth.split(synth.example_cohort())
        >>> train.fit(split, model="spectrum").predict_proba(split.held_out, by="subject").shape
        (6, 2)
        """
        if self.model.objective.target_kind == "number":
            raise InputError("This run predicts a number, so it has no probabilities. Call predict_interval.")
        options: dict[str, Any] = {"by": by, "hop": hop, "abstain": abstain, "device": device}
        return _attach_statuses(*self._predict_outputs(new, **options, **metadata))

    def predict_timeline(
        self,
        new: Any,
        *,
        hop: float | None = None,
        smoothing: float = 0,
        abstain: bool = True,
        device: str = "auto",
        **metadata: Any,
    ) -> Timeline:
        """Predict along long recordings, as `imfsynth predict --timeline` does.

        Parameters
        ----------
        new, abstain, device, **metadata
            As in `predict_proba`.
        hop : float
            The seconds between windows. By default that of training, or else the length of a window. A
            model that was trained without `cohort.window` uses the median length of its recordings.
        smoothing : float
            The seconds over which probabilities are averaged before episodes are formed.

        Returns
        -------
        Timeline
            With `windows`, `episodes`, `plot` and `save`.

        Examples
        --------
        >>> import numpy as np, synth, train
        >>> cohort = synth.example_cohort()
        >>> long = np.hstack(cohort.to_arrays()[0][:2])
        >>> train.fit(cohort, model="spectrum").predict_timeline([long], hop=1).windows["start"].tolist()
        [0.0, 1.0, 2.0]
        """
        inference = _infer_inputs(use_sliding_windows(self.model, new, hop), new, metadata, abstain, device)
        return build_timeline(inference, self.model.fits[0].traits, smoothing=smoothing)

    def _predict_outputs(
        self,
        new: Any,
        *,
        by: Level = "recording",
        hop: float | None = None,
        abstain: bool = True,
        device: str = "auto",
        **metadata: Any,
    ) -> tuple[lazy.pandas.DataFrame, lazy.pandas.DataFrame]:
        """Return the outputs, and the columns that describe each row if it is a window."""
        if by not in get_args(Level.__value__):
            raise InputError(f'by={by!r} is not allowed. Give "recording", "subject" or "window".')
        if hop is not None and metadata.get("prepared"):
            raise InputError(f"hop={hop} needs raw recordings, but prepared=True. Drop one.")
        saved = self.model if hop is None else use_sliding_windows(self.model, new, hop)
        inference = _infer_inputs(saved, new, metadata, abstain, device)
        predictions, statuses = inference.pool_outputs(
            "window" if by == "recording" and not inference.cohort.origins else by
        )
        index = lazy.pandas.Index([item.id for item in predictions.items], name=by)
        if columns := self.model.fits[0].traits.convert_labels(predictions.classes).tolist():
            table = lazy.pandas.DataFrame(predictions.outputs, index, columns).sort_index(axis=1)
        else:
            table = lazy.pandas.DataFrame(tabulate_intervals(predictions), index)
        ids = {name: [getattr(item, name) for item in predictions.items] for name in ("recording", "subject")}
        window_columns = {**ids, **inference.get_window_times(predictions), "status": statuses}
        return table, lazy.pandas.DataFrame(window_columns, index)

    def score(self, cohort: Cohort, *, abstain: bool = True, device: str = "auto") -> dict[str, Any]:
        """Score the model on a labelled external cohort, as `imfsynth predict RUN cohort=NAME` does.

        Parameters
        ----------
        cohort : Cohort
            Raw, or prepared as the training cohort was.
        abstain, device
            As in `predict_proba`.

        Returns
        -------
        dict
            As `metrics`, of the subjects that are new to the model. `seen` maps the others to the evidence.
            `refused` maps the recordings that get no prediction, if there are any, to the cause.

        Examples
        --------
        >>> import synth, train
        >>> cohort = synth.example_cohort()
        >>> metrics = train.fit(synth.split(cohort), model="spectrum").score(cohort)
        >>> metrics["by_subject"]["count"], len(metrics["seen"])
        (6, 6)
        """
        check_type("cohort", cohort, Cohort, "synth.load_cohort or Cohort.from_arrays")
        return score_cohort(self.model, cohort, device=resolve_device(device), abstain=abstain)

    def adapt(
        self,
        cohort: Cohort,
        *,
        rename: Mapping[str, str] | None = None,
        out: str | os.PathLike[str] | None = None,
        device: str = "auto",
        workers: int | None = None,
    ) -> Run:
        """Fit the model to another lab, as `imfsynth adapt` does. The training recordings are not needed.

        Parameters
        ----------
        cohort : Cohort
            The new lab's recordings, at any rate and in any class shares. Labels or numeric targets are
            used where there are any. Load a partly labelled cohort with `keep_unlabelled=True`.
        rename : mapping
            The model's name for each channel of `cohort` that matches neither by name nor by sensor.
        out, device, workers
            As in `train.fit`.

        Returns
        -------
        Run
            A new run that reads the new lab's recordings. The subjects of `cohort` count as seen.

        Examples
        --------
        >>> import synth, train
        >>> split = synth.split(synth.example_cohort())
        >>> X, y, ids = split.held_out.to_arrays()
        >>> new = synth.Cohort.from_arrays(50 * X, subjects=ids, rate=100)
        >>> adapted = train.fit(split, model="spectrum").adapt(new)
        >>> bool((adapted.predict(50 * X) == y).mean() > 0.8)
        True
        """
        from train.adaptation.fitting import adapt_model, list_labelled_subjects  # imports scipy

        check_type("cohort", cohort, Cohort, "synth.load_cohort or Cohort.from_arrays")
        if out:
            check_destination(out)
        with use_workers(workers):
            saved = adapt_model(self.model, cohort, dict(rename or {}), device=resolve_device(device))
        subjects = {"subjects": cohort.subjects, "labelled_subjects": list_labelled_subjects(cohort)}
        run = build_run(saved, [], {"cohort": cohort.content_hash, **subjects, "version": synth.__version__})
        if out:
            run.save(out)
        return run

    def save(self, out: str | os.PathLike[str]) -> Path:
        """Write the directory that `imfsynth train out=` writes.

        Parameters
        ----------
        out : str or Path
            A missing or empty directory, or an unedited run.

        Returns
        -------
        Path

        Examples
        --------
        >>> import synth, train
        >>> from tempfile import mkdtemp
        >>> split = synth.split(synth.example_cohort())
        >>> directory = train.fit(split, model="spectrum").save(mkdtemp())
        >>> sorted(path.stem for path in directory.glob("*.csv"))
        ['confusion', 'history', 'predictions', 'recordings', 'subjects']
        """
        if self.tables:
            validate_rows(self.tables, "run")
        directory, files = ChecksummedDirectory(self.container), dict[str, bytes]()
        if (saved := self.fitted) and not saved.model.is_plain_data:
            files |= serialize_model(saved.as_plain_data())
        if "mae" in self.metrics and AGREEMENT_FILE not in directory.files:
            from synth.quality.figures import render_png  # imports matplotlib

            files[AGREEMENT_FILE] = render_png(self.plot_bland_altman())
        if not files:
            return publish_directory(self.container, out)
        files = {name: directory.read_file(name) for name in directory.files} | files
        write_directory(container := MemoryContainer(), files, subjects=directory.subjects)
        return publish_directory(container, out)


def _attach_statuses(
    table: lazy.pandas.DataFrame, window_columns: lazy.pandas.DataFrame
) -> lazy.pandas.DataFrame:
    """Prepend `window_columns` to a table of windows. Other tables keep only outputs in their columns."""
    if table.index.name == "window":
        return lazy.pandas.concat([window_columns, table], axis=1)
    table.attrs["status"] = window_columns["status"][window_columns["status"] != OK_STATUS].to_dict()
    return table


def _infer_inputs(
    saved: SavedModel, new: Any, metadata: Mapping[str, Any], abstain: bool, device: str
) -> Inference:
    """Prepare and predict `new`, and warn of what gets no prediction."""
    cohort = build_input_cohort(saved, new, metadata)
    if not cohort.origins:  # the notes of a cohort that is used as it is concern no input
        cohort = replace(cohort, notes=())
    inference = run_inference(saved, cohort, device=resolve_device(device), abstain=abstain)
    if messages := [*inference.list_refusals(), *(() if isinstance(new, Cohort) else cohort.remarks)]:
        warnings.warn(format_names(messages, max_count=5), skip_file_prefixes=(str(Path(__file__).parent),))
    return inference


def _select_headline_scores(level: Mapping[str, Any]) -> dict[str, float]:
    names = create_objective(level.get("per_class", ())).headline_names
    return {name: level[name] for name in names if level.get(name) is not None}


def build_run(saved: SavedModel, fold_predictions: Sequence[Predictions], record: Mapping[str, Any]) -> Run:
    """Build a run in memory. Without predictions it has empty tables, since DVC stages expect the files."""
    card, held_out, metrics = saved.card, None, {}
    tables = {"history": list(_iter_history_rows(saved.fits)), "predictions": [], "confusion": []}
    if fold_predictions:
        held_out = concatenate_predictions(fold_predictions)
        metrics = saved.objective.evaluate(held_out)
        tables["predictions"] = list(iter_prediction_rows(held_out))
        tables["recordings"] = list(iter_prediction_rows(held_out.pool_by_recording()))
        if held_out.has_one_target_per_subject():
            tables["subjects"] = list(iter_prediction_rows(held_out.pool_by_subject()))
        if held_out.classes:  # for plots, so it has no ids, and is sorted so that row numbers identify nobody
            pairs = sorted(
                (row["label"], row["predicted"]) for row in tables.get("subjects", tables["predictions"])
            )
            tables["confusion"] = [{"label": label, "predicted": predicted} for label, predicted in pairs]
    headers = {"history": ("epoch", "loss"), "confusion": ("label", "predicted")}
    headers |= {} if held_out else {"predictions": headers["confusion"]}
    files = {
        RECORD_FILE: encode_json({"id": card.id, "parents": card.parents, **record}),
        METRICS_FILE: encode_json({**metrics, "marks": card.marks, "id": card.id}),
        # A flat file, because `dvc metrics show` makes a column of every value.
        "scores.json": encode_json(_select_headline_scores(metrics.get("by_subject", {}))),
        **{f"{name}.csv": encode_table(rows, first=headers.get(name, ())) for name, rows in tables.items()},
        **serialize_model(saved),
    }
    subjects = {*saved.lineage.subjects, *(row["subject"] for row in tables["predictions"])}
    write_directory(container := MemoryContainer(), files, subjects=subjects)
    return Run(container, saved, held_out, tables)


def _iter_history_rows(fits: Sequence[Fitted]) -> Iterator[Row]:
    fold_counts: Counter[str] = Counter()
    has_several_folds = len(fits) > len({fit.task for fit in fits})
    for fit in fits:
        keys: dict[str, int | str] = {"fold": fold_counts[fit.task]} if has_several_folds else {}
        if fit.task:
            keys["task"] = fit.task
        fold_counts[fit.task] += 1
        yield from ({**row, **keys} for row in fit.history)

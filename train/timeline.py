"""Predictions along a recording: its windows, the episodes that they form, a plot, and event tables."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, starmap
from pathlib import Path
from typing import Any

import numpy as np

from synth.artifacts.storage.checksums import write_directory
from synth.artifacts.storage.containers import MemoryContainer
from synth.artifacts.storage.output import publish_directory
from synth.artifacts.storage.tables import encode_csv
from synth.cohort.types import Traits
from synth.core import lazy
from synth.core.arrays import Array
from synth.errors import InputError
from synth.features.statistics import replace_zeros
from train.evaluation.tables import iter_prediction_rows
from train.inference import OK_STATUS, Inference
from train.serialization import encode_json

REFUSED_LABEL = "BAD_not_judged"  # MNE rejects the data under an annotation with this prefix
MAX_PLOTTED_RECORDINGS = 12
_TIME_TOLERANCE = 0.02  # of a window's length, since a hop is rounded to whole time points
_EVENT_COLUMNS = {  # BIDS asks for a description of each column that it does not define
    "probability": "The mean probability of trial_type over the windows of the episode",
    "value": "The predicted number",
    "windows": "The number of windows in the episode",
    "status": "ok, or why the first window of the episode has no prediction",
}

type DataFrame = lazy.pandas.DataFrame  # `dataclass` evaluates annotations, but not the value of an alias


@dataclass(frozen=True, repr=False)
class Timeline:
    """Predictions along recordings, from `Run.predict_timeline`. Times are seconds from the first sample.

    Attributes
    ----------
    windows : DataFrame
        The `recording`, `subject`, `start`, `end` and `status` of each window, then `predicted`, and a
        column `p_CLASS` for each class.
    episodes : DataFrame
        The `recording`, `onset`, `duration` and `trial_type` of each run of windows with one prediction, its
        mean `probability`, its number of `windows`, and a `status`. A pause ends an episode. Windows without
        a prediction form episodes of "BAD_not_judged". For a number, each window is a row with its `value`.

    Examples
    --------
    >>> import numpy as np, synth, train
    >>> cohort = synth.example_cohort()
    >>> X = cohort.to_arrays()[0]
    >>> timeline = train.fit(cohort, model="spectrum").predict_timeline([np.hstack(X[:4])])
    >>> timeline.episodes[["onset", "duration", "trial_type"]].to_numpy().tolist()
    [[0.0, 4.0, 'control'], [4.0, 4.0, 'tremor']]
    """

    windows: DataFrame
    episodes: DataFrame

    def __repr__(self) -> str:
        return f"Timeline of {len(self.windows)} windows\n{self.episodes}"

    def plot(self) -> lazy.matplotlib.figure.Figure:
        """Draw the episodes and the outputs of the first 12 recordings, with a panel for each.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import synth, train
        >>> cohort = synth.example_cohort()
        >>> len(train.fit(cohort, model="spectrum").predict_timeline(cohort.to_arrays()[0][:2]).plot().axes)
        2
        """
        from synth.quality.figures import GREY, create_panels, format_plot_label

        names = self.episodes["recording"].unique()[:MAX_PLOTTED_RECORDINGS]
        columns = _list_output_columns(self.windows)
        colours = {column.removeprefix("p_"): f"C{index}" for index, column in enumerate(columns)}
        figure, grid = create_panels(len(names), 1, height=1.8)
        for name, axes in zip(names, grid[:, 0], strict=True):
            windows = self.windows[self.windows["recording"] == name].dropna(subset="start")
            start, end = windows[["start", "end"]].to_numpy().T
            breaks = np.flatnonzero(~_find_continuations(start, end))
            times = np.insert((start + end) / 2, breaks, np.nan)
            lines = axes.plot(times, np.insert(windows[columns].to_numpy(), breaks, np.nan, 0), ".-", ms=2)
            for label, episodes in self.episodes[self.episodes["recording"] == name].groupby(
                "trial_type", sort=False
            ):
                style = {"color": colours.get(str(label), GREY), "transform": axes.get_xaxis_transform()}
                axes.broken_barh(episodes[["onset", "duration"]].to_numpy(), (0, 1), alpha=0.2, lw=0, **style)
            axes.set_title(format_plot_label(name, width=80), loc="left", fontsize=9)
            axes.set(**{"ylabel": "probability", "ylim": (-0.03, 1.03)} if len(columns) > 1 else {})
        grid[-1, 0].set_xlabel("seconds; grey spans have no prediction")
        figure.legend(lines, list(map(format_plot_label, colours)), loc="outside right upper", frameon=False)
        return figure

    def save(self, out: str | os.PathLike[str]) -> Path:
        """Write the directory that `imfsynth predict --timeline` writes.

        It has both tables and the plot. For each recording, NAME_events.tsv is a BIDS events table, and
        `mne.read_annotations` reads NAME_annotations.txt.

        Parameters
        ----------
        out : str or Path
            A missing or empty directory, or an unedited timeline.

        Returns
        -------
        Path

        Examples
        --------
        >>> import synth, train
        >>> from tempfile import mkdtemp
        >>> cohort = synth.example_cohort()
        >>> timeline = train.fit(cohort, model="spectrum").predict_timeline(cohort.to_arrays()[0][:1])
        >>> sorted(path.name for path in timeline.save(mkdtemp()).glob("0_*"))
        ['0_annotations.txt', '0_events.json', '0_events.tsv']
        """
        from synth.quality.figures import render_png

        files = {"timeline.png": render_png(self.plot())}
        for name, table in {"windows": self.windows, "episodes": self.episodes}.items():
            files[f"{name}.csv"] = encode_csv([table.columns, *table.astype(object).fillna("").to_numpy()])
        stems: set[str] = set()  # case-folded, as on some file systems
        for recording, episodes in self.episodes.groupby("recording", sort=False):
            stem = re.sub(r"[^\w-]+", "_", re.sub(r"_(physio|[im]?eeg|emg|motion)$", "", str(recording)))
            while stem.casefold() in stems:
                stem += "_"
            stems.add(stem.casefold())
            files |= {f"{stem}_{suffix}": content for suffix, content in _encode_events(episodes).items()}
        write_directory(container := MemoryContainer(), files, subjects=set(self.windows["subject"]))
        return publish_directory(container, out)


def _encode_events(episodes: lazy.pandas.DataFrame) -> dict[str, bytes]:
    """Return the files of one recording's `episodes`, by suffix."""
    events = episodes.drop(columns="recording")
    sidecar = {name: {"Description": _EVENT_COLUMNS[name]} for name in events if name in _EVENT_COLUMNS}
    # MNE's text format has no quoting, and # starts a comment.
    descriptions = events["trial_type"].astype(str).str.replace(r"[,#\r\n]", " ", regex=True)
    annotations = events[["onset", "duration"]].assign(description=descriptions).to_numpy()
    lines = ["# MNE-Annotations", "# onset, duration, description", *starmap("{},{},{}".format, annotations)]
    return {
        "events.tsv": encode_csv([events.columns, *events.astype(object).fillna("n/a").to_numpy()], "\t"),
        "events.json": encode_json(sidecar),
        "annotations.txt": "\n".join([*lines, ""]).encode(),
    }


def _list_output_columns(windows: lazy.pandas.DataFrame) -> list[str]:
    return [column for column in windows if str(column).startswith("p_")] or ["predicted"]  # type: ignore[misc]


def build_timeline(inference: Inference, traits: Traits, *, smoothing: float) -> Timeline:
    """Tabulate the windows of `inference`, and merge them into episodes. `traits` give the labels' type."""
    if not 0 <= smoothing < np.inf:
        raise InputError(f"smoothing={smoothing!r} is not allowed. Give a number of seconds, 0 or more.")
    predictions, statuses = inference.pool_outputs("window")
    labels = traits.convert_labels(predictions.classes)
    outputs = lazy.pandas.DataFrame(list(iter_prediction_rows(predictions)))
    windows = outputs[["recording", "subject"]].assign(
        **inference.get_window_times(predictions), status=statuses
    )
    windows = windows.join(outputs.loc[:, "predicted":])  # type: ignore[misc]
    # A record that was cut at its events keeps one clock, and its parts are called RECORD#ONSET.
    windows["recording"] = windows["recording"].str.replace(r"#\d+'*$", "", regex=True)
    if len(labels):
        predicted = labels[np.nan_to_num(predictions.outputs).argmax(1)].astype(object)
        predicted[np.array(statuses) != OK_STATUS] = None
        windows["predicted"] = predicted
    rows = [
        {"recording": name, **episode}
        for name, group in windows.dropna(subset="start").groupby("recording", sort=False)
        for episode in _iter_episodes(group.sort_values("start"), labels, smoothing)
    ]
    return Timeline(windows, lazy.pandas.DataFrame(rows))


def _find_continuations(start: Array, end: Array) -> Array:
    """Return whether each window follows the previous one by the regular hop, and so without a pause."""
    steps = np.diff(start)
    hop = np.median(steps) if len(steps) > 2 else 0
    return np.r_[False, steps <= np.maximum(hop, (end - start)[:-1]) * (1 + _TIME_TOLERANCE)]


def _iter_episodes(
    windows: lazy.pandas.DataFrame, labels: Array, smoothing: float
) -> Iterator[dict[str, Any]]:
    """Yield the episodes of one recording. Adjacent ones meet midway between their windows' centres."""
    start, end = windows[["start", "end"]].to_numpy().T
    outputs, statuses = windows[_list_output_columns(windows)].to_numpy(), windows["status"].to_numpy()
    is_refused, is_continued = statuses != OK_STATUS, _find_continuations(start, end)
    centres = (start + end) / 2
    sums = np.cumsum(np.vstack([np.zeros(outputs.shape[1]), np.nan_to_num(outputs)]), 0)
    counts = np.cumsum(np.r_[0, ~is_refused])
    first = np.searchsorted(centres, centres - smoothing / 2, "left")
    stop = np.searchsorted(centres, centres + smoothing / 2, "right")
    smoothed = (sums[stop] - sums[first]) / replace_zeros(counts[stop] - counts[first])[:, None]
    codes = np.where(is_refused, -1, smoothed.argmax(1))
    midpoints = (centres + np.roll(centres, 1)) / 2
    onsets = np.where(is_continued, midpoints, start)
    offsets = np.where(np.roll(is_continued, -1), np.roll(midpoints, -1), end)
    is_merged = is_continued & (codes == np.roll(codes, 1)) & (is_refused | bool(len(labels)))
    edges = np.flatnonzero(~is_merged).tolist()
    values = outputs if len(labels) else smoothed
    for first_row, stop_row in pairwise([*edges, len(codes)]):
        code, onset = codes[first_row], round(onsets[first_row], 6)
        yield {
            "onset": onset,
            "duration": round(offsets[stop_row - 1] - onset, 6),
            "trial_type": REFUSED_LABEL if code < 0 else labels.item(code) if len(labels) else "predicted",
            "probability" if len(labels) else "value": values[first_row:stop_row, code].mean()
            if code >= 0
            else np.nan,
            "windows": stop_row - first_row,
            "status": statuses[first_row],
        }

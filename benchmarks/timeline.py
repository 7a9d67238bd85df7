"""The clock of a timeline on a held-out record of `mitdb`, and its cost for up to 24 hours.

python -m benchmarks.timeline PATH/mitdb [HOURS ...]
"""

import sys
import tempfile
import time
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import wfdb

import synth
import train
from benchmarks.timing import print_header, print_row
from train.inputs import build_input_cohort, use_sliding_windows

RECORD, RATE = "219", 360  # sinus rhythm and atrial fibrillation
PAUSE_START, PAUSE_SECONDS = 900, 61.7
HOP = 2.5
MAX_SHIFT = 180  # samples


def fit_without_record(root, model):
    cohort = synth.load_cohort("mitdb", root=str(root), labels=["N", "AFIB"], exclude=[RECORD])
    return train.fit(cohort.select_recordings(range(0, len(cohort), 6)), model=model)


def read_signal(root):
    return np.asarray(
        wfdb.read_record(root / RECORD, layout="expanded", channel_names=["MLII"]).signals.values[0]
    )


def remove_pause(seconds):
    return seconds - PAUSE_SECONDS * (seconds >= PAUSE_START + PAUSE_SECONDS / 2)


def find_shift(signal, window, start):
    """Return the shift in samples from `start` seconds at which `window` best matches `signal`."""
    points = np.arange(int((window.length - 1) / window.rate * RATE))
    values = np.interp(points / RATE * window.rate, np.arange(window.length), window.values[0])
    context = np.pad(signal, MAX_SHIFT + 1)[round(start * RATE) + 1 :][: len(values) + 2 * MAX_SHIFT]
    return np.correlate(context, values - values.mean()).argmax() - MAX_SHIFT


def measure_clock(run, root, *, has_pause):
    """Return the window count, their largest shift, and the shares not judged and judged as annotated."""
    signal, path, keys = read_signal(root), root / f"{RECORD}.hea", {}
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        if has_pause:
            times = np.arange(len(signal)) / RATE
            table = pd.DataFrame({"t": times + PAUSE_SECONDS * (times >= PAUSE_START), "MLII": signal})
            table.to_csv(path := Path(directory, "paused.csv"), index=False)
            keys = {"reader": "table", "files": "*.csv", "time": "t", "time_unit": "s"}
        windows = run.predict_timeline(path, hop=HOP, **keys).windows
        prepared = build_input_cohort(use_sliding_windows(run.model, path, HOP), path, keys).recordings
    starts = remove_pause(windows["start"].to_numpy()) if has_pause else windows["start"].to_numpy()
    shifts = [find_shift(signal, window, start) for window, start in zip(prepared, starts, strict=True)]
    annotations = wfdb.read_annotations(root / f"{RECORD}.atr", annotator="atr")
    pairs = zip(annotations.sample / RATE, annotations.aux_note, strict=True)
    onsets, rhythms = zip(
        *((onset, note.strip("(\0")) for onset, note in pairs if note[:1] == "("), strict=True
    )
    actual = np.array(rhythms)[np.searchsorted(onsets, starts + HOP) - 1]
    agreement = (windows["predicted"] == actual)[np.isin(actual, ["N", "AFIB"])].mean()
    return len(windows), np.abs(shifts).max(), (windows["status"] != "ok").mean(), agreement


def measure_cost(run, root, hours):
    """Return the CPU seconds and the peak of allocated megabytes, for a file that repeats the record."""
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        signal = np.resize(read_signal(root), round(hours * 3600 * RATE))[:, None]
        wfdb.wrsamp("long", RATE, ["mV"], ["MLII"], signal, fmt=["16"], write_dir=directory)
        tracemalloc.start()
        start = time.process_time()
        run.predict_timeline(Path(directory, "long.hea"))
        seconds, (_, peak) = time.process_time() - start, tracemalloc.get_traced_memory()
        tracemalloc.stop()
    return seconds, peak / 1e6


def main(directory, *durations):
    run = fit_without_record(root := Path(directory), "default")
    print_header(
        f"record {RECORD}", "windows", "largest shift in samples", "not judged", "rhythm as annotated"
    )
    for name, has_pause in {"as published": False, f"with a pause of {PAUSE_SECONDS} s": True}.items():
        count, shift, *shares = measure_clock(run, root, has_pause=has_pause)
        print_row(name, count, shift, *map("{:.0%}".format, shares))
    print_header("hours", "CPU seconds, with memory tracing", "peak MB")
    for hours in map(float, durations or (0.5, 3, 24)):
        print_row(f"{hours:g}", *map("{:.1f}".format, measure_cost(run, root, hours)))


if __name__ == "__main__":
    main(*sys.argv[1:])

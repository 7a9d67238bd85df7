"""A timeline keeps the recording's clock, merges windows into episodes, and is read by MNE and BIDS tools."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

import synth
import train
from synth.cli.main import main
from synth.errors import InputError
from tests.train.test_answers import HAS_TREMOR, RATE, SUBJECTS, fit_arrays, make_signals, write_signal
from train.timeline import REFUSED_LABEL, _iter_episodes

pytestmark = pytest.mark.filterwarnings("ignore:.*no prediction:UserWarning")

LABELS = np.array(["control", "tremor, #1"])
TREMOR, CONTROL = make_signals([1, 0], seed=1, seconds=8)
COLUMNS = ["onset", "duration", "trial_type"]


@pytest.fixture(scope="module")
def run():
    return fit_arrays(LABELS[HAS_TREMOR], window=2)


def test_command_writes_episodes_for_mne_and_bids(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for subject, label, signal in zip(SUBJECTS, LABELS[HAS_TREMOR], make_signals(), strict=True):
        write_signal(f"data/{label}/{subject}.csv", signal)
    layout = {"root": "data", "files": "{label}/{subject}.csv", "source_rate": RATE, "window": 2}
    run = train.fit(synth.load_cohort(layout), model="spectrum", out="run")
    times = np.r_[np.arange(800), np.arange(6025, 6825), np.arange(9000, 9400)] / RATE
    write_signal("day.csv", np.vstack([times, np.hstack([TREMOR, CONTROL, np.zeros((2, 400))])]), "t,x,y")
    keys = ["cohort.time=t", "cohort.time_unit=s", "--hop", "0.5", "--timeline", "timeline"]
    assert main(["predict", "run", "day.csv", *keys]) == 0
    assert "episodes" in capsys.readouterr().out and Path("timeline/timeline.png").stat().st_size > 5000
    expected = [[0, 8, LABELS[1]], [60.25, 8, "control"], [90, 4, REFUSED_LABEL]]
    assert pd.read_csv("timeline/day_events.tsv", sep="\t")[COLUMNS].to_numpy().tolist() == expected
    timeline = run.predict_timeline("day.csv", hop=0.5, time="t", time_unit="s")
    assert timeline.episodes[COLUMNS].to_numpy().tolist() == expected
    starts = np.r_[0:6.1:0.5, 60.25:66.3:0.5, 90:92.1:0.5]
    for windows in (timeline.windows, pd.read_csv("timeline/windows.csv")):
        np.testing.assert_allclose(windows[["start", "end"]], np.add.outer(starts, [0, 2]))
    annotations = pytest.importorskip("mne").read_annotations("timeline/day_annotations.txt")
    assert [annotations.onset.tolist(), annotations.duration.tolist()] == [[0, 60.25, 90], [8, 8, 4]]
    assert annotations.description[1:].tolist() == ["control", REFUSED_LABEL]


@pytest.mark.parametrize("options", [{}, {"prepare": [{"name": "crop", "seconds": 2}]}, {"stretch": 300}])
def test_model_without_windows_slides_its_training_length(options):
    timeline = fit_arrays(**options).predict_timeline([np.hstack([TREMOR, CONTROL])], hop=1, smoothing=2)
    seconds = 2 if "prepare" in options else 4
    assert timeline.windows["end"].tolist() == pytest.approx(np.arange(seconds, 17), abs=0.02)
    assert timeline.episodes["trial_type"].tolist() == [1, 0]
    assert timeline.episodes["onset"][1] == pytest.approx(8, abs=1.6)


def test_smoothing_removes_a_single_window(run):
    X = [np.hstack([CONTROL, TREMOR[:, :200], CONTROL])]
    assert run.predict_timeline(X).episodes["duration"].tolist() == [8, 2, 8]
    assert run.predict_timeline(X, smoothing=8).episodes[COLUMNS].to_numpy().tolist() == [[0, 18, "control"]]


def test_hop_gives_the_same_windows_for_arrays_and_cohorts(run):
    raw = synth.Cohort.from_arrays([TREMOR], rate=RATE)
    expected = run.predict_proba([TREMOR], by="window", hop=3)
    assert expected["start"].tolist() == [0, 3, 6]
    np.testing.assert_allclose(run.predict_timeline(raw, hop=3).windows["p_control"], expected["control"])
    with pytest.raises(InputError, match="hop=3 does not apply to a prepared cohort"):
        run.predict_timeline(synth.Cohort.from_arrays([TREMOR], rate=RATE, window=2), hop=3)
    for key in ("hop", "smoothing"):
        with pytest.raises(InputError, match=f"{key}=-1 is not allowed"):
            run.predict_timeline([TREMOR], **{key: -1})


def test_numeric_target_has_a_value_for_each_window():
    cohort = synth.Cohort.from_arrays(make_signals(), target=10.0 * HAS_TREMOR, subjects=SUBJECTS, rate=RATE)
    timeline = train.fit(cohort, model=Ridge()).predict_timeline([np.hstack([TREMOR, CONTROL])])
    np.testing.assert_allclose(timeline.windows["predicted"], [10, 10, 0, 0], atol=2)
    np.testing.assert_allclose(timeline.episodes["value"], timeline.windows["predicted"])
    assert len(timeline.plot().axes[0].lines) == 1


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([0, 1, -1]), min_size=4, max_size=30), st.sampled_from([0.5, 2, 5]))
def test_episodes_tile_the_recording_and_contain_their_windows(codes, hop):
    start, codes = hop * np.arange(len(codes)), np.array(codes)
    columns = {"p_a": np.where(codes < 0, np.nan, 1 - codes), "p_b": np.where(codes < 0, np.nan, codes)}
    windows = pd.DataFrame({"start": start, "end": start + 2, "status": np.where(codes < 0, "flat", "ok")})
    episodes = pd.DataFrame(_iter_episodes(windows.assign(**columns), np.array(["a", "b"]), 0))
    assert np.cumsum(episodes["duration"]).tolist() == [*episodes["onset"][1:], start[-1] + 2]
    containing = episodes["trial_type"][np.searchsorted(episodes["onset"], start + 1) - 1]
    assert containing.tolist() == [["a", "b", REFUSED_LABEL][code] for code in codes]
    assert len(episodes) == 1 + np.count_nonzero(np.diff(codes))


def test_mitdb_windows_keep_the_annotation_clock_across_a_pause():
    if not (root := Path(os.environ.get("IMFSYNTH_PUBLIC_DATA", "")) / "mitdb").is_dir():
        pytest.skip("IMFSYNTH_PUBLIC_DATA has no mitdb")
    from benchmarks.timeline import fit_without_record, measure_clock

    window_count, largest_shift, *_ = measure_clock(
        fit_without_record(root, "spectrum"), root, has_pause=True
    )
    assert (window_count, largest_shift) == (720, 0)

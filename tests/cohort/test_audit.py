from dataclasses import replace

import numpy as np
import pytest

from synth.cli.main import main
from synth.cohort.audit import audit_cohort
from synth.cohort.types import Cohort, Traits
from tests.builders import make_recording
from tests.cohort.tables import format_table, make_signal


def make_confounded_cohort(*, seed=0, confounder=None):
    """Return 40 subjects. `confounder` equals the label, and the other confounders are random."""
    rng, recordings = np.random.default_rng(seed), []
    for index in range(40):
        is_ill = index >= 15
        levels = {
            name: is_ill if name == confounder else rng.integers(2)
            for name in ("step", "channels", "folder", "length")
        }
        acquisition = {"step": 7.0 + 2 * levels["step"]}
        acquisition |= {name: f"kind{int(levels[name])}" for name in ("channels", "folder")}
        values = rng.normal(size=(1, rng.integers(50, 100) + 50 * levels["length"]))
        recordings.append(
            make_recording(f"s{index}", "ill" if is_ill else "well", values, acquisition=acquisition)
        )
    return Cohort(tuple(recordings), Traits(("x",), ("",)))


@pytest.mark.parametrize(
    ("confounder", "name"),
    [
        ("step", "sampling step"),
        ("length", "duration"),
        ("channels", "set of channels present"),
        ("folder", "source folder"),
    ],
)
def test_audit_detects_confounder(confounder, name):
    shortcuts = audit_cohort(make_confounded_cohort(confounder=confounder)).shortcuts
    [shortcut] = [shortcut for shortcut in shortcuts if shortcut.suspect and not shortcut.directory]
    assert (shortcut.confounder, shortcut.total_count) == (name, 40)
    assert shortcut.correct_count >= 38


def test_random_confounders_are_rarely_suspect():
    shortcuts = [
        shortcut
        for seed in range(30)
        for shortcut in audit_cohort(make_confounded_cohort(seed=seed)).shortcuts
    ]
    assert np.mean([shortcut.suspect for shortcut in shortcuts]) < 0.03
    assert np.mean([shortcut.balanced_accuracy for shortcut in shortcuts]) < 0.55


def test_audit_reports_duplicates_but_not_windows():
    cohort = make_confounded_cohort()
    first = cohort.recordings[0]
    additions = (
        replace(first, id="s0@9"),
        replace(first, id="twin", origin="twin", subject="twin", label="ill"),
    )
    [group] = audit_cohort(replace(cohort, recordings=cohort.recordings + additions)).copies
    assert group.description == "One recording is shared by s0, twin, under different labels (ill, well)."


def test_check_exit_code_is_nonzero_only_for_errors(write_file, tmp_path, monkeypatch, capsys):
    write_file(
        "conf/cohort/mine.yaml",
        'root: d\nfiles: "{label}/{subject}.csv"\nchannels: [x, y]\ntime: t\nrate: 100\n',
    )
    for index, name in enumerate(["a/[red]p", "a/q", "b/r", "b/\x1b[2Js"]):
        write_file(f"d/{name}.csv", format_table(make_signal(seed=index % 3)))
    monkeypatch.chdir(tmp_path)
    assert main(["check", "cohort=mine"]) == 0
    output = capsys.readouterr().out
    assert "4 recordings, 4 subjects, 2 classes" in output
    assert "shared by ?[2Js, [red]p" in output
    write_file("d/a/q.csv", "")
    assert main(["check", "cohort=mine"]) == 1
    assert "q.csv: is empty" in capsys.readouterr().err


def test_shortcut_counts_subject_label_pairs(write_file, load_files):
    for subject in "pqr":
        write_file(f"a/{subject}.csv", format_table(make_signal(40)))
        write_file(f"b/{subject}.csv", format_table(make_signal(80)))
    assert "6 of 6 pairs of subject and label" in audit_cohort(load_files()).shortcuts[0].description


@pytest.mark.parametrize(("subject_count", "directory_count"), [(12, 1), (40, 4), (200, 20)])
def test_familywise_error_rate_is_controlled(subject_count, directory_count):
    def generate_recordings(rng):
        for index in range(subject_count):
            acquisition = {
                "step": float(rng.choice([7, 8, 9])),
                "folder": f"site{index // 2 % directory_count}",
            }
            values = np.zeros((1, rng.integers(5, 90)))
            yield make_recording(f"s{index}", "ab"[index % 2], values, acquisition=acquisition)

    cohorts = (
        Cohort(tuple(generate_recordings(np.random.default_rng(seed))), Traits(("x",), ("",)))
        for seed in range(100)
    )
    assert (
        sum(any(shortcut.suspect for shortcut in audit_cohort(cohort).shortcuts) for cohort in cohorts) <= 9
    )

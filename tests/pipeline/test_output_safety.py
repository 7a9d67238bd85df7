"""Commands overwrite or delete only imfsynth's files, and keep recordings out of git."""

import errno
import subprocess
from pathlib import Path

import pytest
from matplotlib.image import imread

from synth.cli.main import main

FAST_OVERRIDES = ["recipe=jitter", "model=spectrum"]


def list_untracked_files():
    subprocess.run(["git", "init", "-q"], check=True)
    return subprocess.check_output(["git", "status", "--porcelain", "-uall"], text=True)


def test_cache_preserves_user_files_in_its_directory(cohort_root, run_verb, monkeypatch):
    monkeypatch.setenv("IMFSYNTH_CACHE", "work")
    user_files = [
        Path("work", name, "mine.txt")
        for name in ("datasets/x", "runs/y", "partial/runs.z", "sweep-20240101")
    ]
    for path in user_files:
        path.parent.mkdir(parents=True)
        path.write_text("mine")
    dataset = Path(run_verb("make", *FAST_OVERRIDES))
    assert (
        "data-" not in list_untracked_files()
        and "cohort-" not in list_untracked_files()
        and str(user_files[0]) in list_untracked_files()
    )
    assert main(["cache", "prune"]) == main(["cache", "prune", "--all"]) == 0
    assert not dataset.exists() and all(path.exists() for path in user_files)


def test_makefile_deletes_nothing():
    assert "rm " not in (Path(__file__).parents[2] / "Makefile").read_text()


def test_edited_or_different_result_is_not_overwritten(cohort_root, run_verb, capsys):
    dataset = run_verb("make", *FAST_OVERRIDES)
    export = ["export", dataset, "out=exported", "--format", "csv"]
    assert main(export) == main(export) == 0
    assert "holds an export" in run_verb("make", *FAST_OVERRIDES, "out=exported", status=1)
    Path("exported/manifest.csv").write_text("my notes")
    assert main(export) == 1 and "manifest.csv, which was edited" in capsys.readouterr().err
    assert Path("exported/manifest.csv").read_text() == "my notes"
    assert main(["pack", run_verb("decompose"), "out=shared.zip"]) == 0
    assert main(["pack", dataset, "out=shared.zip"]) == 1 and "holds an IMF store" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["page.html", "picture.png"])
def test_report_overwrites_only_unmodified_report(cohort_root, run_verb, name):
    for seed in (0, 1):
        run_verb("report", *FAST_OVERRIDES, f"seed={seed}", f"out={name}")
    assert name.endswith("html") or imread(name).ndim == 3
    original = Path(name).read_bytes()
    for user_files in (b"\x89PNG of my own", b"", original[:200] + b"!" + original[200:]):
        Path(name).write_bytes(user_files)
        assert "not replaced" in run_verb("report", *FAST_OVERRIDES, f"out={name}", status=1)
        assert Path(name).read_bytes() == user_files


def test_full_disk_leaves_no_partial_predictions(cohort_root, run_verb, monkeypatch, capsys):
    def raise_disk_full(path, data):
        path.write_text("level,id")
        raise OSError(errno.ENOSPC, "No space left on device")

    run_verb("train", *FAST_OVERRIDES, "out=run")
    monkeypatch.setattr(Path, "write_bytes", raise_disk_full)
    assert main(["predict", "run", str(cohort_root), "--out", "new/answers.csv"]) == 1
    assert "disk is full" in capsys.readouterr().err and not list(Path("new").iterdir())


def test_default_pack_and_export_paths_are_gitignored(cohort_root, run_verb):
    dataset = run_verb("make", *FAST_OVERRIDES)
    assert main(["pack", dataset]) == main(["export", dataset]) == 0
    assert len(list(Path().glob("data-*"))) == 2 and "data-" not in list_untracked_files()

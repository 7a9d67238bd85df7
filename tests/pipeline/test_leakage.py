"""`train` rejects training data that depends on a held-out subject."""

import json
import shutil
from pathlib import Path

import pytest

from tests.pipeline.cohort_files import TINY_NETWORK

pytestmark = pytest.mark.usefixtures("cohort_root")
FAST_OVERRIDES = ["model=linear"]
PAPER_OVERRIDES = ["experiment=paper", "cohort.stretch=128", *FAST_OVERRIDES]


def test_dataset_is_rejected_for_other_split(run_verb):
    run_verb("make", "recipe=jitter", "out=made")
    run_verb("train", *FAST_OVERRIDES, "dataset=made")
    assert "held-out subjects (person" in run_verb(
        "train", *FAST_OVERRIDES, "dataset=made", "seed=1", status=1
    )


def test_renamed_subjects_are_detected(run_verb, cohort_root):
    run_verb("make", "recipe=jitter", "split=all", "out=made")
    for path in list(cohort_root.rglob("*.csv")):
        path.rename(path.with_stem(path.stem.replace("person", "alias")))
    assert "held-out subjects (alias" in run_verb("train", *FAST_OVERRIDES, "dataset=made", status=1)


def test_joint_store_of_all_subjects_requires_before_split(run_verb):
    run_verb("decompose", *PAPER_OVERRIDES, "split=all", "out=store")
    assert "joint store" in run_verb("train", *PAPER_OVERRIDES, "store=store", status=1)
    run_verb("train", *PAPER_OVERRIDES, "decompose.before_split=true", "out=run")
    assert "before_split" in json.loads(Path("run/metrics.json").read_text())["marks"]


def test_before_split_does_not_admit_dataset_of_other_split(run_verb):
    run_verb("make", *PAPER_OVERRIDES, "decompose.before_split=true", "out=made")
    assert "leak" in run_verb(
        "train", *PAPER_OVERRIDES, "decompose.before_split=true", "dataset=made", "seed=1", status=1
    )


def test_dataset_with_other_rate_is_rejected(run_verb):
    run_verb("make", "recipe=jitter", "cohort.rate=25", "out=made")
    assert "50 Hz" in run_verb("train", *FAST_OVERRIDES, "dataset=made", status=1)


def test_streamed_feed_equals_written_and_fresh_differs(run_verb, private_cache):
    def train_and_read_predictions(feed):
        run_verb("train", "recipe=jitter", *TINY_NETWORK, f"feed={feed}", "out=run")
        shutil.rmtree(private_cache / "runs")
        return Path("run/predictions.csv").read_text()

    assert (
        train_and_read_predictions("written")
        == train_and_read_predictions("streamed")
        != train_and_read_predictions("fresh")
    )


def test_cached_run_still_checks_leakage_and_checksums(run_verb):
    run_verb("make", *PAPER_OVERRIDES, "decompose.before_split=true", "out=made")
    run_verb("train", *PAPER_OVERRIDES, "decompose.before_split=true", "dataset=made")
    assert "leak" in run_verb("train", *PAPER_OVERRIDES, "dataset=made", status=1)
    Path("made/signal/c/0/0/0").unlink()
    assert "missing" in run_verb(
        "train", *PAPER_OVERRIDES, "decompose.before_split=true", "dataset=made", status=1
    )


def test_dataset_with_other_features_is_rejected(run_verb):
    features = ["features=coarse_spectrogram", "recipe=gaussian"]
    run_verb("make", *features, "features.taper=hamming", "out=made")
    assert "features.taper=hamming" in run_verb("train", *FAST_OVERRIDES, *features, "dataset=made", status=1)


def test_all_folds_are_scored_from_store_or_joint_modes(run_verb):
    run_verb("decompose", "out=store")
    for source in (["store=store", *FAST_OVERRIDES], PAPER_OVERRIDES):
        run_verb("train", *source, "split=folds", "split.k=2", "split.fold=all", "out=run")
        assert json.loads(Path("run/metrics.json").read_text())["count"] == 16
    assert [row.split(",")[0] for row in Path("run/history.csv").read_text().split()] == ["epoch", "1", "1"]

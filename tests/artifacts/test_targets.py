"""Numeric targets, unlabelled cohorts and synthetic subjects in stores, datasets, packs and exports."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import wfdb
import xarray as xr

import synth
from synth.artifacts.format.dataset import iter_batches
from synth.artifacts.format.opening import open_artifact
from synth.artifacts.share.merge import read_stores
from synth.core.arrays import NO_DONOR
from synth.errors import InputError
from tests.artifacts import samples

COHORT = samples.make_cohort()
SUBJECTS = np.repeat(["virtual-a", "virtual-b", "virtual-c", "virtual-d"], 2).astype(object)
TARGETS = np.arange(8) / 4


def make_unlabelled_cohort(targets=(None,) * 6, cohort=COHORT):
    pairs = zip(cohort.recordings, targets, strict=True)
    recordings = (
        replace(recording, label="", target=target, covariates={"target": "arm"})
        for recording, target in pairs
    )
    return replace(cohort, recordings=tuple(recordings), traits=replace(cohort.traits, positive=None))


def make_numeric_dataset(directory, cohort=COHORT):
    batches = zip(
        samples.make_noisy_batches(cohort, 4), np.split(SUBJECTS, 2), np.split(TARGETS, 2), strict=True
    )
    batches = [
        replace(batch, label="", subjects=subjects, targets=targets) for batch, subjects, targets in batches
    ]
    return samples.make_dataset(directory, cohort, batches=batches)


@pytest.mark.parametrize(
    ("targets", "summary"),
    [([None] * 6, "6 (unlabelled)"), (TARGETS[:6].tolist(), "6 (target 0 to 1.25)")],
)
def test_store_round_trips_targets_beside_covariate_named_target(run_cli, targets, summary):
    samples.make_store(Path("store"), make_unlabelled_cohort(targets))
    run_cli("pack", "store", "store.zip")
    original, packed = (read_stores([name]).cohort.recordings for name in ("store", "store.zip"))
    assert [(row.label, row.target, row.covariates) for row in original] == [
        ("", target, {"target": "arm"}) for target in targets
    ]
    assert {row.fingerprint: row.target for row in packed} == {
        row.fingerprint: row.target for row in original
    }
    assert summary in run_cli("show", "store")


def test_merge_rejects_conflicting_targets(tmp_path):
    numeric = samples.make_store(tmp_path / "numeric", make_unlabelled_cohort([1.0] * 6))
    for name, cohort, message in [
        ("classes", COHORT, "target is"),
        ("other", make_unlabelled_cohort([2.0] * 6), r"\(2\.0\)"),
    ]:
        with pytest.raises(InputError, match=message):
            read_stores([numeric, samples.make_store(tmp_path / name, cohort)])


def test_subject_and_target_survive_reading_and_packing(run_cli):
    make_numeric_dataset(Path("dataset"))
    run_cli("pack", "dataset", "packed")
    for name in ("dataset", "packed"):
        data = xr.open_zarr(name, chunks=None)
        assert data.coords["subject"].values.tolist() == SUBJECTS.tolist()
        np.testing.assert_array_equal(data.coords["target"], TARGETS)
        [batch] = iter_batches(open_artifact(name), COHORT)
        np.testing.assert_equal([batch.subjects, batch.targets], [SUBJECTS, TARGETS])


def test_pack_pseudonymises_synthetic_subjects_that_contain_ids(run_cli):
    first, second = samples.make_noisy_batches(COHORT, 4)
    first = replace(first, subjects=np.array(["like-fast0"] * 2 + ["like-fast1"] * 2, object))
    samples.make_dataset(Path("dataset"), batches=[first, replace(second, subjects=SUBJECTS[4:])])
    run_cli("pack", "dataset", "packed")
    subjects = synth.open("packed")["subject"].values
    assert "fast" not in "".join(subjects)
    assert pd.factorize(subjects)[0].tolist() == [0, 0, 1, 1, 2, 2, 3, 3]


def test_exports_contain_subject_and_target(run_cli):
    from sktime.datasets import load_from_tsfile

    make_numeric_dataset(Path("dataset"))
    make_numeric_dataset(Path("rows"), samples.make_row_cohort())
    for name, format_name in [("dataset", "npz"), ("dataset", "ts"), ("dataset", "wfdb"), ("rows", "csv")]:
        run_cli("export", name, format_name, "--format", format_name)
        manifest = pd.read_csv(f"{format_name}/manifest.csv")
        np.testing.assert_equal(
            [manifest["subject"].tolist(), manifest["target"].tolist()], [SUBJECTS.tolist(), TARGETS.tolist()]
        )
    with np.load("npz/dataset.npz") as arrays:
        np.testing.assert_equal([arrays["y"], arrays["subject"].tolist()], [TARGETS, SUBJECTS.tolist()])
    np.testing.assert_allclose(load_from_tsfile("ts/dataset.ts")[1].astype(float), TARGETS)
    np.testing.assert_allclose(pd.read_csv("csv/dataset.csv")["target"], TARGETS)
    assert "Target: 0.75" in wfdb.rdheader("wfdb/3").comments


def test_external_donors_are_stored_by_name():
    first, second = samples.make_noisy_batches(COHORT, 4)
    first = replace(first, external_donors=np.tile([NO_DONOR, 1], (4, 1)))
    dataset = samples.build_dataset(
        None, batches=[first, second], external_donors=[("r0", "s0"), ("r1", "s1")]
    )
    assert dataset["donor"][[0, 4]].tolist() == [["fast0", "r1"], ["slow0", ""]]
    assert dataset["donor_subject"][0].tolist() == ["fast0", "s1"]

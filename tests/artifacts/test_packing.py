import json
from dataclasses import replace
from pathlib import Path
from unittest.mock import ANY

import numpy as np
import pytest

import synth
from synth.artifacts.share.merge import read_stores
from synth.artifacts.share.pseudonyms import rename_ids
from synth.cohort.settings import CohortSettings
from synth.cohort.types import Note
from tests.artifacts import samples

NAMES = {
    "fast0": "anna_berg",
    "fast1": "bo-lind",
    "fast2": "Cecilia",
    "slow0": "dmitri",
    "slow1": "Émile",
    "slow2": "40217",
}
IDENTIFYING_WORDS = [
    "anna",
    "berg",
    "lind",
    "cecilia",
    "dmitri",
    "40217",
    "émile",
    "gustav",
    "hanna",
    "ingrid",
    "ward9",
]
SETTINGS = samples.SETTINGS | {
    "cohort": {
        "files": ["{label}/anna_berg_v1.csv"],
        "same_subject": {"gustav": "dmitri"},
        "manifest": {"file": "dmitri.xlsx"},
        "subject": "who",
        "where": {"who": [40217, "hanna"], "test": [0]},
        "sources": [{"root": "ward9", "files": "Cecilia/*.txt"}],
        "name": "Bo Lind and others",
        "rate": 50.0,
    },
    "split": {"name": "listed", "train": ["dmitri"], "test": ["ingrid"]},
}


def make_named_cohort():
    cohort = rename_ids(
        samples.make_cohort(), subject=NAMES.get, recording=lambda name: f"visits/{NAMES[name]}"
    )
    recordings = tuple(
        replace(
            recording,
            covariates={**recording.covariates, "scan": f"{recording.subject}2.png", "carer": "Anna Berg"},
            acquisition={"folder": "ward9", "split": "train", "step": 20.0},
        )
        for recording in cohort.recordings
    )
    notes = (Note("excluded", "hanna", "hanna/1", "it copies DMITRI"), *cohort.notes)
    return replace(cohort, recordings=recordings, notes=notes, traits=replace(cohort.traits, name="Émile's"))


def collect_text(location):
    """Return all strings of an artifact as one lower-case text."""
    opened = synth.open(location).load()
    texts = [opened[name].values.tolist() for name in opened.variables if opened[name].dtype.kind in "OTU"]
    return json.dumps([opened.attrs, texts, list(opened.variables)], ensure_ascii=False).casefold()


@pytest.fixture
def originals(run_cli, tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "SETTINGS", SETTINGS)
    samples.make_store(tmp_path / "store", make_named_cohort(), settings=SETTINGS)
    samples.make_dataset(tmp_path / "dataset", make_named_cohort())
    Path("key").write_text("a fixed key, so that no pseudonym holds an id by chance")


@pytest.mark.parametrize("kind", ["store", "dataset"])
def test_pack_removes_every_original_id(run_cli, originals, kind):
    run_cli("pack", kind, "out=shared.zip", "--key", "key")
    run_cli("verify", "shared.zip")
    assert [name for name in IDENTIFYING_WORDS if name in collect_text("shared.zip")] == []
    assert sum(name in collect_text(kind) for name in IDENTIFYING_WORDS) >= 10
    before, after = synth.open(kind).attrs, synth.open("shared.zip").attrs
    assert after["id"] != before["id"]
    assert len(after["source_subjects"]) == len(before["source_subjects"])
    for name in ("source_fingerprints", "credit", "licence", "simulated"):
        assert after[name] == before[name]
    assert CohortSettings.from_mapping({**after["settings"]["cohort"], "root": "."}).where == {}


def test_pack_preserves_values_and_reorders_subjects(run_cli, originals):
    run_cli("pack", "store", "shared_store", "--key", "key", "--covariates", "age")
    run_cli("pack", "dataset", "shared_dataset", "--key", "key")
    before, after = read_stores(["store"]), read_stores(["shared_store"])
    indices = {recording.fingerprint: index for index, recording in enumerate(before.cohort.recordings)}
    order = [indices[recording.fingerprint] for recording in after.cohort.recordings]
    assert sorted(order) == list(range(6)) != order
    for original_index, recording, modes in zip(order, after.cohort.recordings, after.modes, strict=True):
        np.testing.assert_array_equal(modes.imf, before.modes[original_index].imf)
        assert (recording.label, recording.covariates["age"]) == (
            before.cohort.recordings[original_index].label,
            50 + original_index,
        )
        assert recording.acquisition["split"] == "train"
    dataset = synth.open("shared_dataset")
    np.testing.assert_array_equal(dataset["signal"], synth.open("dataset")["signal"])
    assert dataset["donor"].values[0].tolist() == [after.cohort.recordings[order.index(0)].id, ""]


def test_key_determines_pseudonyms_and_is_not_packed(run_cli, originals, private_cache):
    first, second = (Path(run_cli("pack", "store", *out).strip()) for out in ([], ["again.zip"]))
    assert first.read_bytes() == second.read_bytes()
    assert first.name == f"{synth.open(first).attrs['id']}.zip"
    key = private_cache / "pack.key"
    assert key.read_bytes().strip() not in first.read_bytes()
    assert key.stat().st_mode & 0o077 == 0
    run_cli("pack", "store", "again.zip", "--key", "key")
    assert not set(synth.open(first)["subject"].values) & set(synth.open(second)["subject"].values)
    run_cli("cache", "prune", "--all")
    assert key.exists()


def test_pack_keeps_ids_on_request_and_preserves_other_files(run_cli, originals):
    run_cli("pack", "store", "copy", "--keep-ids")
    assert samples.read_files(Path("copy")) == samples.read_files(Path("store")) | {".gitignore": ANY}
    Path("thesis.zip").write_text("mine")
    assert "not a zip that imfsynth packed" in run_cli("pack", "store", "thesis.zip", fails=True)
    assert "the original would be lost" in run_cli("pack", "store", "store", fails=True)
    assert Path("thesis.zip").read_text() == "mine"

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import synth
from synth.artifacts.format.opening import open_artifact
from synth.cohort.types import Note
from synth.recipes.private import ledger
from tests.artifacts.samples import read_files
from tests.privacy.cohorts import NEAR_EXACT, PRIVATE, RATE, make_arrays, make_cohort

pytestmark = pytest.mark.filterwarnings("ignore:.*too small for a useful result")


def test_release_loads_with_numpy_xarray_and_mlcroissant():
    import mlcroissant

    X, y, subjects = make_arrays()
    labels = np.where(y == "patient", "=тремор", y)
    cohort = synth.Cohort.from_arrays(
        X, labels, subjects=subjects, rate=RATE, credit="A <lab>", licence="CC0"
    )
    data = synth.make(cohort, recipe=PRIVATE, per_class=3)
    directory = synth.release_dataset(data, out="release", intended_use="Teaching")
    arrays, dataset = np.load(directory / "samples.npz"), xr.load_dataset(directory / "samples.nc")
    for values, classes in ((arrays["X"], arrays["y"]), (dataset["signal"], dataset["label"])):
        np.testing.assert_array_equal(values, data["signal"])
        assert list(np.asarray(classes)) == list(data["label"].values)
    croissant = mlcroissant.Dataset(directory / "croissant.json")
    assert croissant.metadata.issues.report() == ""
    assert [record["samples/sample"] for record in croissant.records("samples")] == list(range(6))
    card = (directory / "README.md").read_text()
    for text in (
        "A \\<lab>",
        "CC0",
        "Teaching",
        "epsilon = 8 and delta = 1e-05",
        "sampling rate",
        "## Limits",
    ):
        assert text in card
    assert synth.verify(directory) == "5 files"


@pytest.mark.parametrize("recipe", [PRIVATE | {"length": 64}, "duplicate"], ids=["private", "duplicate"])
def test_release_and_evidence_hold_no_identifier(recipe):
    cohort = make_cohort(16)
    notes = tuple(Note("repaired", name, name, "values became gaps") for name in cohort.subjects)
    split = synth.split(replace(cohort, notes=notes))
    data = synth.make(split, recipe=recipe, per_class=4)
    synth.release_dataset(data, out="release", split=split, receiver_may_see_recordings=True)
    files, evidence = read_files(Path("release")), Path("release-evidence.html").read_text()
    contents = b"".join(files.values()) + evidence.encode()
    words = ["person0x", "became gaps", *split.cohort.get_column("fingerprint")]
    words += [data.attrs[key] for key in ("id", "split_id", "content_hash")]
    assert data.attrs["notes"] and "Membership by waveform" in evidence
    assert [word for word in words for code in ("utf-8", "utf-32-le") if word.encode(code) in contents] == []
    assert (b"no privacy guarantee" in files["README.md"]) == (recipe == "duplicate")
    assert (b"8 of the 8 samples are real recordings" in files["README.md"]) == (recipe == "duplicate")
    assert len(ledger.read_entries("fit-*")) == (recipe != "duplicate")


def test_unsafe_releases_are_refused(run_cli):
    cohort = make_cohort(8)
    synth.make(cohort, recipe="jitter", per_class=2, out="jitter")
    assert "--receiver-may-see-recordings" in run_cli("release", "jitter", fails=True)
    edited = synth.make(cohort, recipe=PRIVATE, length=64, per_class=2).copy(deep=True)
    edited["signal"].values[0] = cohort.recordings[0].values
    named = synth.make(
        make_cohort(8, credit="With thanks to person0x003"), recipe=PRIVATE, length=64, per_class=2
    )
    for data, message in (edited, "guarantee cannot be confirmed"), (named, "names the subject person0x003"):
        with pytest.raises(synth.InputError, match=message):
            synth.release_dataset(data, out="release")
    assert not list(Path().glob("release*")) and set(synth.read_ledger()["kind"]) == {"fit"}


def test_trace_lists_a_release_that_was_moved_or_deleted(run_cli):
    split = synth.split(make_cohort(8))
    member, non_member = split.training.subjects[0], split.held_out.subjects[0]
    synth.make(split, recipe=PRIVATE, length=64, per_class=2, out="dataset")
    for _ in range(2):
        run_cli("release", "dataset", "out=sent")
    assert "No attack was run" in Path("sent-evidence.html").read_text()
    release_id = json.loads(Path("sent/croissant.json").read_text())["name"]
    Path("sent").rename("moved")
    assert release_id in run_cli("trace", "--subject", member, "moved")
    assert "found in 0" in run_cli("trace", "--subject", non_member)
    for name in ("moved", "dataset"):
        shutil.rmtree(name)
    run_cli("cache", "prune", "--all")
    assert run_cli("trace", "--subject", member).count(release_id) == 1
    assert not any(
        member.encode() in content for content in read_files(ledger.get_ledger_directory()).values()
    )


def test_coarse_pack_is_noisy_and_identifies_no_source(monkeypatch):
    store = synth.decompose_cohort(make_cohort(), method="dct")
    fingerprints = store["fingerprint"].values
    first, repeated = (open_artifact(synth.pack(store, name, coarse=True)) for name in ("first", "repeated"))
    assert first.content_hash == repeated.content_hash and len(ledger.read_entries("fit-*")) == 1
    assert first.match_fingerprints(fingerprints) == set(fingerprints)
    monkeypatch.setenv("IMFSYNTH_LEDGER", "another project")
    assert not first.match_fingerprints(fingerprints)
    second = open_artifact(synth.pack(store, "second", coarse=True))
    assert np.abs(first["size_mean"] - second["size_mean"]).max() > 0.01
    differences = {key for key, value in first.attributes.items() if second.attributes[key] != value}
    assert differences == {"id", "content_hash"} and not first.provenance.parents


def test_coarse_pack_approaches_the_class_means_at_a_large_epsilon():
    store = synth.decompose_cohort(make_cohort(length=200), method="dct")
    coarse = synth.open(synth.pack(store, "coarse", coarse=True, epsilon=NEAR_EXACT["epsilon"]))
    fine = synth.open(synth.pack(store, "fine", signatures=True))
    assert np.abs(coarse["size_mean"].values - fine["size"].groupby("label").mean().values).mean() < 0.15
    assert coarse["subjects"].values.tolist() == [40, 40]
    with pytest.raises(synth.InputError, match="need coarse=True"):
        synth.pack(store, "refused", signatures=True, epsilon=1)


def test_keep_ids_omits_the_fingerprints_of_held_out_subjects():
    split = synth.split(make_cohort(8))
    data = synth.make(split, recipe="jitter", per_class=4)
    packed = synth.open(synth.pack(data, "packed", keep_ids=True))
    assert packed.equals(data) and packed.attrs["id"] == data.attrs["id"]
    held_out, contents = split.held_out.recordings[0].fingerprint, read_files(Path("packed")).values()
    assert held_out in data.attrs["other_fingerprints"] and held_out.encode() not in b"".join(contents)

"""`imfsynth pack RUN`: the pack works as the run does, and has nothing of a single subject."""

import json
from dataclasses import fields
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import synth
import train
from synth.artifacts.format.keys import load_or_create_key
from tests.artifacts.test_allow_list import decode_output, write_marked_cohort
from tests.train.labs import make_first_lab, make_gestures, make_second_lab
from train.serialization import ModelCard


@pytest.fixture(scope="module")
def split():
    return synth.split(make_first_lab())


@pytest.fixture(scope="module")
def run(split):
    return train.fit(split, model="spectrum")


@settings(max_examples=2)
@given(st.text("qxzjkQXZжщюé", min_size=7, max_size=9))
def test_no_marker_reaches_a_packed_run(tmp_path, marker):
    root = Path(mkdtemp(dir=tmp_path))
    (root / "data").mkdir()
    cohort = synth.load_cohort(write_marked_cohort(root / "data", marker) | {"name": f"from {marker}c"})
    split = synth.split(cohort, "listed", test=[f"{marker}a", f"{marker}b"])
    run = train.fit(split, model="spectrum", recipe="jitter", per_class=4, out=root / "run")
    adapted, key = run.adapt(split.training, out=root / "adapted"), load_or_create_key(root / "key")
    absent = [marker.casefold(), *(key.make_pseudonym("s", marker + letter) for letter in "abdefgh")]
    absent += [*split.held_out.get_column("fingerprint"), *map(repr, run.predictions["p_calm"])]
    assert all(word in decode_output(root / "run") for word in (absent[0], absent[-1]))
    files = sorted((root / "data").glob(f"*/{marker}[ab]-*.csv"))
    for name, source in ("run", run), ("adapted", adapted):
        path = synth.pack(root / name, root / f"packed_{name}", key=key.path)
        text = decode_output(path)
        assert [word for word in absent if word in text] == [] and "987650" not in text and "shaky" in text
        assert train.load(path).predictions.empty
        expected = source.predict_proba(files, abstain=False).to_numpy()
        assert np.array_equal(train.load(path).predict_proba(files, abstain=False), expected)


def test_every_field_of_the_card_has_a_decision(run, tmp_path):
    """A new field of ModelCard needs a decision in the allow-list."""
    card, packed = run.model.card, train.load(synth.pack(run, tmp_path / "model.zip")).model.card
    kept = {"features", "source_fingerprints", "source_rates", "marks", "extent"}
    assert {field.name for field in fields(ModelCard)} == {
        *kept,
        "id",
        "parents",
        "cohort",
        "source_subjects",
    }
    assert all(getattr(card, name) == getattr(packed, name) for name in kept)
    assert packed.parents == (card.id,) and packed.source_subjects == ()


def test_no_array_has_an_entry_for_each_recording_or_subject(tmp_path):
    X, y, subjects = make_gestures(0, subject_count=19, counts=(1, 1, 1))
    run = train.fit(synth.Cohort.from_arrays(X, y, subjects=subjects, rate=100), epochs=1)
    arrays = load_file(synth.pack(run, tmp_path / "model") / "model.safetensors")
    assert [name for name, array in arrays.items() if {19, 57} & set(array.shape)] == []


def test_pack_predicts_adapts_and_has_a_model_card(run, split, run_cli):
    run_cli("pack", run.save("run"), "out=model.zip")
    assert Path("model.zip").read_bytes() == synth.pack(run, "python.zip").read_bytes()
    packed, test = train.load("model.zip"), make_second_lab(2)
    assert packed.predict_proba(split.held_out).equals(run.predict_proba(split.held_out))
    assert (
        packed.adapt(make_second_lab(1, labelled=False)).predict(test) == test.to_arrays()[1]
    ).mean() > 0.9
    card = (synth.pack("model.zip", "repacked") / "README.md").read_text()
    assert f"| balanced accuracy | {run.metrics['balanced_accuracy']:.3f} |" in card
    assert all(text in card for text in ("close, open, pinch", "1 (mV)", "100 Hz", "training subjects: 3"))
    assert "Model card" in run_cli("show", "model.zip") and "is whole" in run_cli("verify", "model.zip")


def test_leak_guard_recognises_renamed_and_rescaled_sources(split, tmp_path):
    network = {"model": "transformer", "epochs": 1}
    path = synth.pack(train.fit(split, **network), tmp_path / "model.zip")
    X, y, subjects = split.cohort.to_arrays()
    copy = synth.Cohort.from_arrays(1.1 * X, y, subjects=np.strings.add("x", subjects), rate=100, units="mV")
    sources = [f"x{subject}" for subject in split.training.subjects]
    assert sorted(train.load(path).score(copy)["seen"]) == sources
    with pytest.raises(synth.InputError, match=f"made from held-out subjects .{sources[0]}."):
        train.fit(synth.split(copy, "listed", test=sources[:1]), pretrained=str(path), **network)
    train.fit(synth.split(copy, "listed", train=sources), pretrained=str(path), **network)


def test_numeric_run_keeps_its_scores_in_the_card(tmp_path):
    X, _, subjects = make_gestures(0, subject_count=8, counts=(1, 1, 1))
    cohort = synth.Cohort.from_arrays(X, target=X[:, 0].std(1), subjects=subjects, rate=100)
    run = train.fit(synth.split(cohort), model=Ridge())
    path = synth.pack(run, tmp_path / "model")
    assert json.loads((path / "run.json").read_text())["held_out"]["mae"] == run.metrics["mae"]
    assert np.array_equal(train.load(path).predict(X, abstain=False), run.predict(X, abstain=False))
    assert not list(path.glob("*.png"))


@pytest.mark.parametrize(
    "model", [make_pipeline(StandardScaler(), LogisticRegression()), RandomForestClassifier(3)]
)
def test_estimator_is_packed(split, tmp_path, model):
    run = train.fit(split, model=model)
    packed = train.load(synth.pack(run, tmp_path / "model.zip"))
    assert packed.predict_proba(split.held_out).equals(run.predict_proba(split.held_out))


@pytest.mark.parametrize(
    "model",
    [
        KNeighborsClassifier(1),
        make_pipeline(StandardScaler(), SVC()),
        RandomForestClassifier(20, oob_score=True),
    ],
)
def test_estimator_that_stores_recordings_is_refused(split, tmp_path, model):
    with pytest.raises(synth.InputError, match="values of single recordings"):
        synth.pack(train.fit(split, model=model), tmp_path / "model.zip")
    assert not (tmp_path / "model.zip").exists()


def test_stored_runs_of_an_earlier_version_are_packed_unless_they_store_recordings(tmp_path):
    fixtures = Path(__file__).with_name("fixtures")
    assert (
        train.load(synth.pack(fixtures / "run-folds-tasks-v1.zip", tmp_path / "model.zip")).model.fits[0].task
    )
    with pytest.raises(synth.InputError, match="support vector machine"):
        synth.pack(fixtures / "run-lda-svm-v1.zip", tmp_path / "svm.zip")


def test_classes_that_are_subject_ids_are_refused(tmp_path):
    X, _, subjects = make_gestures(0, prefix="anna")
    run = train.fit(synth.Cohort.from_arrays(X, subjects, subjects=subjects, rate=100), model="spectrum")
    with pytest.raises(synth.InputError, match="anna0 holds a subject's id"):
        synth.pack(run, tmp_path / "model.zip")


@pytest.mark.parametrize("options", [{"keep_ids": True}, {"signatures": True}, {"covariates": ["age"]}])
def test_options_of_stores_are_refused(run, tmp_path, options):
    with pytest.raises(synth.InputError, match=f"{min(options)} does not apply to a run"):
        synth.pack(run, tmp_path / "model.zip", **options)


def test_pack_never_replaces_its_run(run, tmp_path):
    with pytest.raises(synth.InputError, match="is the input"):
        synth.pack(run.save(tmp_path / "run"), tmp_path / "run")

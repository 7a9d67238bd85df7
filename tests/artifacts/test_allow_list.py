"""Packs and exports contain no text of the user's files, and nothing of subjects who did not contribute."""

import io
import json
import zipfile
from dataclasses import fields
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import synth
from synth.artifacts.format.keys import load_or_create_key
from synth.artifacts.format.opening import open_artifact
from synth.artifacts.share.export_formats import FORMATS
from synth.cohort.types import Traits
from tests.artifacts import samples

FILTERED = 8  # the index of the subject that `where` leaves out


def write_marked_cohort(root, marker):
    """Write files with `marker` in every text except class and channel names, and return their settings."""
    rng, rows = np.random.default_rng(0), [f"subject,label,{marker}_age,{marker}_note,{marker}_arm,visit"]
    for index in range(11):
        label, subject = ("calm", "shaky")[index % 2], f"{marker}{'abcdefghijk'[index]}"
        lines = [f"# {marker} title", f"time,x,y,{marker}_unused"]
        lines += [f"{n / 50},{x:.4f},{y:.4f},{marker}" for n, (x, y) in enumerate(rng.normal(size=(80, 2)))]
        lines[30] = lines[30].split(",")[0] + f",,,{marker}"  # its repair leaves a note
        path = root / f"{marker}_ward{index % 3}" / f"{subject}-{marker}.csv"
        path.parent.mkdir(exist_ok=True)
        path.write_text("\n".join(lines) + "\n")
        arm = f"{marker}_{'out' if index == FILTERED else 'in'}"
        rows.append(f"{subject},{label},{987650 + index},born {marker},{arm},{marker}_visit{index % 2}")
    (root / f"{marker}.txt").write_text("\n".join(rows) + "\n")
    return {
        "root": str(root),
        "files": f"{marker}_{{site}}/{{subject}}-{marker}.csv",
        "manifest": {"file": f"{marker}.txt", "fields": {"session": "visit"}},
        "time": "time",
        "channels": ["x", "y"],
        "covariates": [f"{marker}_age", f"{marker}_note"],
        "where": {f"{marker}_arm": f"{marker}_in"},
        "exclude": [f"{marker}j"],
        "same_subject": {f"{marker}k": f"{marker}e"},
    }


def decode_output(path):
    """Return the names and decoded contents of all files under `path`, in lower case."""
    texts = []
    if (path / "zarr.json").exists():
        data = xr.open_zarr(path, chunks=None)
        texts += [
            json.dumps(variable.values.tolist(), ensure_ascii=False) for variable in data.variables.values()
        ]
    for name, content in samples.read_files(path).items():
        texts.append(name)
        if name.endswith(".npz"):
            texts += [repr(array.tolist()) for array in np.load(io.BytesIO(content)).values()]
        elif name.endswith(".json"):
            texts.append(json.dumps(json.loads(content), ensure_ascii=False))
        else:
            texts.append(content.decode(errors="ignore"))
    return "\n".join(texts).casefold()


@settings(max_examples=2)
@given(st.text("qxzjkQXZжщюé", min_size=7, max_size=9))
def test_no_marker_reaches_a_pack_or_an_export(tmp_path, marker):
    root = Path(mkdtemp(dir=tmp_path))
    (root / "data").mkdir()
    cohort = synth.load_cohort(write_marked_cohort(root / "data", marker))
    split = synth.split(cohort, "listed", test=[f"{marker}a", f"{marker}b"])
    store = synth.decompose_cohort(cohort, method="dct", out=root / "store")
    dataset = synth.make(split, recipe="jitter", per_class=4, out=root / "dataset")
    assert all(marker.casefold() in decode_output(root / name) for name in ("store", "dataset"))
    key = load_or_create_key(root / "key")
    forms = [{}, {"signatures": True}, {"coarse": True, "least": 3, "epsilon": 1e5}]
    packs = [synth.pack(store, root / f"pack{n}", key=key.path, **form) for n, form in enumerate(forms)]
    from_dataset = [synth.pack(dataset, root / "packed_dataset", key=key.path)]
    from_dataset += [
        synth.export_dataset(dataset, root / name, format=name, key=key.path) for name in FORMATS
    ]

    absent = [marker.casefold(), *(key.make_pseudonym("s", marker + letter) for letter in "ijk")]
    held_out = [key.make_pseudonym("s", subject) for subject in split.held_out.subjects]
    held_out += [recording.fingerprint for recording in split.held_out.recordings]
    for path in packs + from_dataset:
        text = decode_output(path)
        assert [word for word in absent + held_out * (path in from_dataset) if word in text] == [], path.name
        assert "987650.0" not in text and "shaky" in text
    assert all(word in decode_output(packs[0]) for word in held_out)


@pytest.fixture
def store(run_cli):
    Path("data").mkdir()
    cohort = synth.load_cohort(write_marked_cohort(Path("data"), "maria"))
    return synth.decompose_cohort(cohort, method="dct", out="store")


def test_covariates_are_packed_only_on_request(store):
    plain = synth.load_cohort(synth.pack(store, "plain.zip"))
    assert {name for recording in plain.recordings for name in recording.covariates} == {"session", "site"}
    assert len(synth.split(plain, "site")) == 3
    requested = synth.pack(store, "requested.zip", covariates=["maria_age", "site"])
    assert synth.open(requested).attrs["id"] != synth.open("plain.zip").attrs["id"]
    assert set(synth.open(requested)["maria_age"].values) == set(store["maria_age"].values)
    assert set(synth.open(requested)["site"].values) == {"ward0", "ward1", "ward2"}
    assert "maria_note" not in synth.open(requested).variables
    for options, message in [({}, "no covariate age"), ({"signatures": True}, "applies to a store")]:
        with pytest.raises(synth.InputError, match=message):
            synth.pack(store, "refused.zip", covariates=["age"], **options)


def test_covariate_that_repeats_the_ids_is_rejected(tmp_path):
    X, y, subjects, _ = samples.make_task_arrays()
    scans = [f"scan_{subject}.png" for subject in subjects]
    cohort = synth.Cohort.from_arrays(X, y, subjects=subjects, rate=50, covariates={"scan": scans})
    with pytest.raises(synth.InputError, match="scan repeats the subject ids"):
        synth.pack(synth.decompose_cohort(cohort, method="dct"), tmp_path / "p.zip", covariates=["scan"])


def test_every_trait_survives_packing(tmp_path):
    """A new field of Traits needs a decision in the allow-list."""
    values = {field.name: not field.default for field in fields(Traits) if isinstance(field.default, bool)}
    values |= {"name": "tones", "credit": "A lab", "licence": "CC0", "positive": "fast", "discrete": ["c1"]}
    values |= {"sensors": [["arm", ["c0", "c1"], "array"]], "bounds": [["c0", -99, 99]], "kind": "signals"}
    values |= {"channels": ["c0", "c1"], "units": ["g", "g"], "label_type": "int"}
    assert values.keys() == {field.name for field in fields(Traits)}
    cohort = samples.make_cohort()
    samples.make_dataset(tmp_path / "dataset", type(cohort)(cohort.recordings, Traits.from_json(values)))
    assert open_artifact(synth.pack(tmp_path / "dataset", tmp_path / "p.zip")).traits == Traits.from_json(
        values
    )


def test_window_times_survive_storing_and_packing(tmp_path):
    X, y, subjects, _ = samples.make_task_arrays()
    cohort = synth.Cohort.from_arrays(X, y, subjects=subjects, rate=50, window=1)
    pack = synth.pack(synth.decompose_cohort(cohort, method="dct"), tmp_path / "p.zip")
    assert [recording.start for recording in synth.load_cohort(pack).recordings] == [0, 1, 2] * 16


def test_coarse_pack_lists_no_source_but_matches_each(store):
    pack = open_artifact(synth.pack(store, "coarse.zip", coarse=True, least=3, epsilon=1e5))
    fingerprints = set(store["fingerprint"].values)
    assert pack.provenance.source_subjects == pack.provenance.source_fingerprints == ()
    metadata = zipfile.ZipFile("coarse.zip").read("zarr.json").decode()
    assert not any(word in metadata for word in [*fingerprints, *synth.pseudonyms(store["subject"].values)])
    assert pack.match_fingerprints([*fingerprints, *map(str, range(5000))]) == fingerprints


def test_export_names_donors_only_on_request(run_cli):
    samples.make_dataset(Path("dataset"))
    run_cli("export", "dataset", "out=default")
    run_cli("export", "dataset", "out=named", "--keep-ids")
    default, named = (pd.read_csv(f"{name}/manifest.csv")["donor_subject_0"] for name in ("default", "named"))
    assert named[:2].tolist() == ["fast0", "fast1"] and default.tolist() == synth.pseudonyms(named)
    assert "found in 1 of 1" in run_cli("trace", "--subject", "fast0", "default")


MIX = {"name": "mix", "recipes": ["jitter", "duplicate"], "weights": [3, 1]}


@pytest.mark.parametrize(
    "recipe", ["jitter", "duplicate", MIX, {"name": "mix", "recipes": [MIX, "duplicate", "scaling"]}]
)
def test_data_card_counts_real_recordings(run_cli, recipe):
    X, y, subjects, tasks = samples.make_task_arrays()
    cohort = synth.Cohort.from_arrays(X, y, subjects=subjects, rate=50, covariates={"task": tasks})
    signals = synth.make(cohort, recipe=recipe, per_class=21, out="dataset")["signal"].values
    count = sum(any(np.array_equal(signal, row.values) for row in cohort.recordings) for signal in signals)
    run_cli("export", "dataset", "out=out")
    for text in (Path("out/README.md").read_text(), " ".join(np.load("out/dataset.npz")["about"])):
        assert (
            f"{count} of 42 samples are real recordings." in text if count else "real recordings" not in text
        )
    assert (count == 0) == (recipe == "jitter")


@pytest.mark.parametrize(
    "labels", [("здоров", "тремор"), ("健康", "震颤"), ("स्वस्थ", "कंपन"), ("sain", "agité")]
)
def test_ts_export_keeps_labels_of_any_script(run_cli, labels):
    from sktime.datasets import load_from_tsfile

    cohort = synth.Cohort.from_arrays(samples.make_task_arrays()[0], np.resize(labels, 16), rate=50)
    dataset = synth.make(cohort, recipe="jitter", per_class=2, out="dataset")
    run_cli("export", "dataset", "out=out", "--format", "ts")
    assert load_from_tsfile("out/dataset.ts")[1].tolist() == dataset["label"].values.tolist()

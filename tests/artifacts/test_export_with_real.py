"""`export --with-real`, and the data card's count of real recordings."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import synth
from synth.errors import InputError
from tests.artifacts import samples

MIX = {"name": "mix", "recipes": ["jitter", "duplicate"], "weights": [2, 1]}
COHORT_YAML = 'root: walks\nfiles: "{label}/{subject}.csv"\nsource_rate: 50\nwindow: 2\n'


def make_split(**options):
    X, y, subjects, tasks = samples.make_task_arrays()
    signals = [signal[:, : 100 + 3 * index] for index, signal in enumerate(X)]
    cohort = synth.Cohort.from_arrays(
        signals, None if options else y, subjects=subjects, rate=50, covariates={"task": tasks}, **options
    )
    return synth.split(cohort)


def assert_rows_equal(arrays, mask, cohort):
    rows = zip(arrays["X"][mask], arrays["length"][mask], cohort.recordings, strict=True)
    for padded, length, recording in rows:
        np.testing.assert_array_equal(np.atleast_3d([padded])[0, :, :length], recording.values)


@pytest.mark.parametrize("options", [{}, {"target": np.arange(16) // 2 * 1.5}])
def test_real_windows_follow_the_samples(run_cli, options):
    split = make_split(**options)
    data = synth.make(split, recipe="jitter", per_class=3)
    arrays = dict(np.load(synth.export_dataset(data, "out", with_real=split) / "dataset.npz"))
    is_real, is_test = arrays["origin"] == "real", arrays["split"] == "test"
    np.testing.assert_array_equal(arrays["X"][~is_real][..., : data.sizes["time"]], data["signal"])
    for mask, cohort in ((is_real & ~is_test, split.training), (is_test, split.held_out)):
        assert_rows_equal(arrays, mask, cohort)
        assert arrays["y"][mask].tolist() == [row.label or row.target for row in cohort.recordings]
        assert arrays["task"][mask].tolist() == [row.get_group("task") for row in cohort.recordings]
        assert arrays["subject"][mask].tolist() == synth.pseudonyms(cohort.get_column("subject"))
    assert np.isnan(arrays["X"][:, 0]).sum(1).tolist() == (145 - arrays["length"]).tolist()
    assert not set(arrays["subject"][is_test]) & set(arrays["donor_subject"][~is_test].flat)

    manifest = pd.read_csv("out/manifest.csv")
    assert all(manifest[name].tolist() == arrays[name].tolist() for name in ("split", "subject", "origin"))
    for text in (Path("out/README.md").read_text(), " ".join(arrays["about"])):
        assert "holds real recordings: 8 windows of 4 subjects for training, and 8 windows of 4" in text
    held_out_subject = split.held_out.subjects[0]
    assert held_out_subject not in Path("out/manifest.csv").read_text()
    assert "found in 1 of 1" in run_cli("trace", "--subject", held_out_subject, "out")


def test_ts_export_has_a_file_per_split(tmp_path):
    from sktime.datasets import load_from_tsfile

    split = make_split()
    data = synth.make(split, recipe="jitter", per_class=3)
    directory = synth.export_dataset(data, tmp_path, format="ts", with_real=split)
    assert len(load_from_tsfile(directory / "dataset_TRAIN.ts")[1]) == 6 + len(split.training)
    assert load_from_tsfile(directory / "dataset_TEST.ts")[1].tolist() == list(
        split.held_out.get_column("label")
    )


def test_command_restores_the_split_and_features_of_the_dataset(run_cli):
    samples.write_random_walks(Path("walks"))
    Path("conf/cohort").mkdir(parents=True)
    Path("conf/cohort/walks.yaml").write_text(COHORT_YAML)
    run_cli(
        "make", "cohort=walks", "cohort.window=3", "seed=4", "recipe=jitter", "recipe.per_class=2", "out=a"
    )
    split = synth.split(synth.load_cohort("walks", window=3), seed=4)
    synth.make(split, recipe="gaussian", features="emg", per_class=2, out="b")
    Path("walks").rename("moved")
    assert "walks" in run_cli("export", "a", "--with-real", "out=out", fails=True)
    run_cli("export", "a", "--with-real", "cohort.root=moved", "out=out")
    arrays = np.load("out/dataset.npz")
    assert_rows_equal(arrays, arrays["split"] == "test", split.held_out)

    run_cli("export", "b", "out=rows", "cohort.root=moved", "--with-real", "--format", "csv", "--keep-ids")
    held_out = pd.read_csv("rows/dataset.csv").query("split == 'test' and origin == 'real'")
    assert held_out["subject"].tolist() == list(split.held_out.get_column("subject"))
    assert held_out.columns[:-4].tolist() == synth.open("b")["feature"].values.tolist()
    assert held_out.notna().all(axis=None)
    assert "Add --with-real" in run_cli("export", "a", "cohort.root=moved", fails=True)
    assert "cannot apply cohort.rate=5" in run_cli("export", "a", "cohort.rate=5", "--with-real", fails=True)


def test_another_split_is_refused(tmp_path):
    split = make_split()
    data = synth.make(split, recipe="jitter", per_class=4)
    for dataset in (data, data.isel(sample=slice(5))):
        with pytest.raises(InputError, match="another cohort or split"):
            synth.export_dataset(dataset, tmp_path, with_real=synth.split(split.cohort, seed=1))


@pytest.mark.parametrize("options", [{}, {"target": np.arange(16) // 2 * 1.5}])
def test_card_counts_real_recordings_of_a_slice(run_cli, options):
    split = make_split(**options)
    data = synth.make(split, recipe=MIX, per_class=13)
    originals = {recording.values[:, :100].tobytes() for recording in split.training.recordings}
    is_copy = np.array([signal[:, :100].tobytes() in originals for signal in data["signal"].values])
    assert data["is_copy"].values.tolist() == is_copy.tolist()
    rows = [*np.flatnonzero(is_copy)[:3], np.flatnonzero(~is_copy)[0]]
    synth.pack(data.isel(sample=rows), "slice.zip")
    run_cli("verify", "slice.zip")
    run_cli("export", "slice.zip", "out=out")
    assert "**3 of 4 samples are real recordings.**" in Path("out/README.md").read_text()
    synth.export_dataset(data.isel(sample=~is_copy), "out")
    assert "are real recordings" not in Path("out/README.md").read_text()


def test_new_key_is_announced_once_and_can_be_shared(tmp_path, monkeypatch, capsys):
    dataset = samples.make_dataset(tmp_path / "dataset")

    def pack_in_clone(name):
        monkeypatch.setenv("IMFSYNTH_CACHE", str(tmp_path / name))
        subjects = synth.open(synth.pack(dataset, tmp_path / f"{name}.zip")).attrs["source_subjects"]
        return subjects, capsys.readouterr().err

    (first, _), (second, notice) = pack_in_clone("first"), pack_in_clone("second")
    assert first != second and f"Making a new key in {tmp_path / 'second/pack.key'}" in notice
    (tmp_path / "first/pack.key").copy(tmp_path / "second/pack.key")
    assert pack_in_clone("second") == (first, "")

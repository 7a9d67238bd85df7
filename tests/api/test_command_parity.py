"""The Python functions and the commands produce identical files."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from torch.utils.data import DataLoader

import synth
import train
from synth.cli.main import main
from synth.decomposition.emd import Memd
from tests.pipeline.cohort_files import DECLARATION
from tests.pipeline.test_building import read_files

TRAINING_SUBJECTS = [f"person{number:02}" for number in range(8)]
LISTED_OVERRIDES = ["cohort=mine", "split=listed", f"split.train=[{','.join(TRAINING_SUBJECTS)}]"]


def run_command(*arguments):
    assert main([*arguments, "out=cli_output"]) == 0
    files = read_files(Path("cli_output"))
    Path("cli_output").rename(f"cli_output{len(list(Path().glob('cli_output*')))}")
    return files


@pytest.mark.parametrize("recipe", ["jitter", "drawings", None])
def test_make_and_fit_match_commands(recipe):
    cohort, recipe_overrides = synth.load_cohort("mine"), [f"recipe={recipe}"] if recipe else []
    split = synth.split(cohort, "listed", train=TRAINING_SUBJECTS)
    synth.decompose_cohort(cohort, method="memd", out="store")
    assert read_files(Path("store")) == run_command("decompose", "cohort=mine")
    data = synth.make(split, recipe=recipe, per_class=9, seed=0)
    xr.testing.assert_identical(data, synth.make(split, recipe=recipe, per_class=9, out="made"))
    assert read_files(Path("made")) == run_command(
        "make", *LISTED_OVERRIDES, *recipe_overrides, "recipe.per_class=9"
    )
    run = train.fit(split, data, model="spectrum", seed=0)
    expected = run_command(
        "train", *LISTED_OVERRIDES, *recipe_overrides, "recipe.per_class=9", "model=spectrum"
    )
    assert (
        read_files(run.save("run"))
        == expected
        == run_command("train", *LISTED_OVERRIDES, "dataset=made", "model=spectrum")
    )
    assert run.metrics == json.loads(Path("run/metrics.json").read_bytes())


@pytest.mark.parametrize(
    ("split_options", "options", "overrides"),
    [
        ({}, {}, "recipe=none"),
        (
            {"how": "folds", "k": 2, "fold": "all"},
            {"recipe": "mixup"},
            "split=folds split.k=2 split.fold=all recipe=mixup",
        ),
        (
            {"seed": 2},
            {"recipe": "gaussian", "features": "emg", "seed": 2},
            "recipe=gaussian features=emg seed=2",
        ),
        (
            {},
            {"recipe": "virtual", "feed": "fresh", "model": "velocity_bilstm", "hidden": [4], "epochs": 2},
            "feed=fresh model=velocity_bilstm model.hidden=[4] model.epochs=2",
        ),
    ],
)
def test_fit_options_match_overrides(split_options, options, overrides):
    train.fit(
        synth.split(synth.load_cohort("mine"), **split_options), **{"model": "linear", **options}, out="run"
    )
    assert read_files(Path("run")) == run_command("train", "cohort=mine", "model=linear", *overrides.split())


# The launcher starts a process for every run, so its study has no learning curve.
@pytest.mark.parametrize(
    ("processes", "launcher", "curve"), [(1, "workers=1", True), (2, "hydra/launcher=submitit_local", False)]
)
def test_study_matches_command(processes, launcher, curve):
    result = train.study(
        synth.load_cohort("mine"), per_class=4, model="spectrum", repeats=2, processes=processes, curve=curve
    )
    expected = run_command(
        "study", "cohort=mine", "recipe.per_class=4", "model=spectrum", "seed=0,1", launcher, f"curve={curve}"
    )
    assert read_files(result.save("api_output")) == expected
    pd.testing.assert_series_equal(
        result.differences["difference"], pd.read_csv("api_output/differences.csv")["difference"]
    )


def test_report_and_pack_match_commands():
    split = synth.split(synth.load_cohort("mine"))
    data = synth.make(split, recipe="jitter", per_class=6, out="made")
    assert main(["report", "cohort=mine", "dataset=made", "out=cli_output.html"]) == 0
    assert (
        synth.report(split, data).save("api_output.html").read_bytes() == Path("cli_output.html").read_bytes()
    )
    assert main(["pack", "made", "out=cli_output.zip", "--key", "key"]) == 0
    assert synth.pack(data, "api_output.zip", key="key").read_bytes() == Path("cli_output.zip").read_bytes()
    with pytest.raises(synth.InputError, match="another cohort or split"):
        synth.report(synth.split(split.cohort, seed=1), data)


def test_files_arrays_and_stores_yield_equal_samples():
    cohort = synth.load_cohort("mine")
    X, y, subjects = cohort.to_arrays()
    arrays = synth.Cohort.from_arrays(X, y, subjects=subjects, rate=50, channels=["x", "y"])
    stored = synth.load_cohort(synth.decompose_cohort(cohort))
    first, *others = (synth.make(synth.split(source), per_class=5) for source in (cohort, arrays, stored))
    for other in others:
        np.testing.assert_allclose(other["signal"], first["signal"], atol=1e-4)
        np.testing.assert_array_equal(other["donor_subject"], first["donor_subject"])
    windows = synth.Cohort.from_arrays(X, y, subjects=subjects, rate=50, window=1, prepare=["centre"])
    expected = synth.load_cohort("mine", window=1, prepare=["centre"])
    np.testing.assert_allclose(windows.to_arrays()[0], expected.to_arrays()[0], atol=1e-5)


def test_load_cohort_accepts_name_file_or_mapping(project, monkeypatch):
    Path("loose.yaml").write_text(DECLARATION)
    mapping = {
        "root": project / "data/my_study",
        "files": "{label}/{subject}.csv",
        "time": "t",
        "time_unit": "s",
    }
    content = synth.load_cohort("mine").content_hash
    assert synth.load_cohort(mapping, channels=["x", "y"], rate=50).content_hash == content
    monkeypatch.chdir(project.parent)
    for path in (project / "loose.yaml", str(project / "conf/cohort/mine.yaml")):
        assert synth.load_cohort(path).content_hash == content


def test_project_conf_edits_are_applied(split):
    Path("conf/recipe").mkdir()
    for sigma in (0.5, 0.25):
        Path("conf/recipe/jitter.yaml").write_text(f"name: jitter\nsigma: {sigma}\n")
        assert synth.make(split, recipe="jitter").attrs["settings"]["recipe"]["sigma"] == sigma


def test_uncached_calls_write_nothing_and_memoise_modes(project, private_cache, monkeypatch):
    calls, find_modes, before = [], Memd.find_modes, set(project.rglob("*"))
    monkeypatch.setattr(Memd, "find_modes", lambda *arguments: calls.append(1) or find_modes(*arguments))
    cohort = synth.load_cohort("mine")
    for seed in (0, 1):
        split = synth.split(cohort, seed=seed)
        train.fit(split, synth.make(split, per_class=4), model="bilstm", hidden=[3], epochs=1)
    train.study(cohort, per_class=4, model="spectrum", repeats=2)
    synth.decompose_cohort(cohort)
    assert len(calls) == len(cohort)
    assert set(project.rglob("*")) == before and not list(private_cache.iterdir())
    synth.make(split, cache=True)
    assert list(private_cache.glob("datasets/*"))


def test_make_and_fit_without_out_import_neither_zarr_nor_pandera():
    code = """if True:
        import sys, synth, train
        split = synth.split(synth.load_cohort(synth.decompose_cohort(synth.example_cohort())))
        train.fit(split, synth.make(split, per_class=4), model="spectrum")
        assert not {"zarr", "pandera"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_python_docs_examples_run(project):
    page = Path(__file__).parents[2] / "docs/python.md"
    namespace = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(block.replace("repeats=20", "repeats=2").replace("range(25)", "range(4)"), namespace)
    assert len(namespace["scores"]) == 3 and min(namespace["scores"]) > 0.7
    signals, lengths, classes = next(iter(DataLoader(namespace["samples"], batch_size=1000)))
    predicted = namespace["network"].eval()(signals.diff(), lengths - 1).argmax(1)
    assert (predicted == classes).float().mean() > 0.7

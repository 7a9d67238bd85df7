"""`include_real=False` fits a model on the samples alone."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import synth
import train
from synth import InputError
from synth.cli.main import main


@pytest.fixture(scope="module")
def split():
    return synth.split(synth.example_cohort())


def test_model_equals_one_fitted_on_a_cohort_of_the_samples(split):
    data = synth.make(split, recipe="jitter", per_class=8, sigma=0.5)
    receiver = synth.Cohort.from_arrays(
        data["signal"].values, data["label"].values, subjects=data["donor_subject"].values[:, 0], rate=100
    )
    options, test = {"model": "bilstm", "epochs": 1, "hidden": [4]}, split.held_out.to_arrays()[0]
    expected = train.fit(receiver, **options).predict_proba(test, abstain=False)  # real ones are less noisy
    assert_allclose(train.fit(split, data, include_real=False, **options).predict_proba(test), expected)
    assert not np.allclose(train.fit(split, data, **options).predict_proba(test), expected)


@pytest.mark.parametrize("options", [{}, {"recipe": "jitter", "per_class": {"tremor": 4}}])
def test_every_class_needs_samples(split, options):
    with pytest.raises(InputError, match="include_real=False trains on samples alone"):
        train.fit(split, include_real=False, model="spectrum", **options)


def test_controls_of_a_study_keep_the_recordings(split):
    options = {"recipes": ["jitter"], "per_class": 6, "model": "spectrum", "repeats": 1, "curve": False}
    result = train.study(split.cohort, include_real=False, **options)
    settings = {arm.recipe: dict(arm.method).get("include_real") for arm in result.arms}
    assert settings == {"none": None, "duplicate": None, "jitter": "false"}


def test_command_records_the_setting(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = ["recipe=jitter", "recipe.per_class=30", "model=spectrum", "include_real=false", "out=run"]
    assert main(["train", *arguments]) == 0
    assert '"include_real": false' in Path("run/run.json").read_text()

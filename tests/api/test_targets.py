"""`check`, `decompose` and `make` on cohorts with a numeric target or without labels."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from sklearn.linear_model import Ridge

import synth
import train
from synth import InputError
from synth.cli.main import main
from tests.pipeline.cohort_files import DECLARATION

X, LABELS, SUBJECTS = synth.example_cohort().to_arrays()
SCORES = np.repeat(np.arange(12.0), 2)
UNLABELLED_DECLARATION = DECLARATION.replace("{label}/", "*/")


def make_cohort(labels=None, **options):
    return synth.Cohort.from_arrays(X, labels, subjects=SUBJECTS, rate=100, **options)


@pytest.mark.parametrize("recipe", ["jitter", "virtual"])
def test_unlabelled_files_are_checked_decomposed_and_synthesised(recipe, capsys):
    Path("conf/cohort/mine.yaml").write_text(UNLABELLED_DECLARATION)
    assert main(["check", "cohort=mine"]) == 0
    assert "16 recordings, 16 subjects, no labels." in capsys.readouterr().out
    assert main(["decompose", "cohort=mine", "out=store"]) == 0
    assert main(["make", "store=store", f"recipe={recipe}", "recipe.per_class=7", "out=dataset"]) == 0
    data = synth.open("dataset")
    assert list(data["label"].values) == [""] * 7 and "target" not in data.coords
    assert np.isfinite(data["signal"][:, :, 0]).all() and len(set(data["subject"].values)) == 7


def test_commands_read_numeric_target_from_files(capsys):
    rows = "".join(f"person{number:02},{10 + number}\n" for number in range(16))
    Path("data/my_study/scores.txt").write_text(f"subject,target\n{rows}")
    Path("conf/cohort/mine.yaml").write_text(
        UNLABELLED_DECLARATION + "manifest: scores.txt\ntarget: target\n"
    )
    assert main(["check", "cohort=mine"]) == 0
    assert "a numeric target of 10 to 25, median 17.5." in capsys.readouterr().out
    assert main(["make", "cohort=mine", "recipe=jitter", "recipe.per_class=4", "out=dataset"]) == 0
    data = synth.open("dataset")
    donor_targets = [10 + int(subject[-2:]) for subject in data["donor_subject"].values[:, 0]]
    assert list(data["target"].values) == donor_targets


def test_store_preserves_numeric_target():
    cohort = make_cohort(target=SCORES)
    stored = synth.load_cohort(synth.decompose_cohort(cohort, out="store"))
    np.testing.assert_array_equal(stored.targets, SCORES)
    expected, actual = (synth.make(synth.split(source), per_class=3) for source in (cohort, stored))
    xr.testing.assert_allclose(actual, expected, atol=1e-3)


def test_fit_rejects_dataset_with_other_target_kind():
    cohorts = {"class": make_cohort(LABELS), "number": make_cohort(target=SCORES), "unknown": make_cohort()}
    splits = {kind: synth.split(cohort, "listed", test=["s00", "s01"]) for kind, cohort in cohorts.items()}
    datasets = {kind: synth.make(split, recipe="jitter", per_class=4) for kind, split in splits.items()}
    train.fit(splits["number"], datasets["number"], model=Ridge())
    with pytest.raises(InputError, match="has no numeric target"):
        train.fit(splits["number"], datasets["unknown"], model=Ridge())
    with pytest.raises(InputError, match="has the class control"):
        train.fit(splits["number"], datasets["class"], model=Ridge())
    with pytest.raises(InputError, match=r"has the class \(none\)"):
        train.fit(splits["class"], datasets["number"], model="spectrum")


def test_borrow_requires_classes():
    with pytest.raises(InputError, match=r"borrow=.*class"):
        synth.make(make_cohort(), borrow=synth.decompose_cohort(make_cohort(LABELS)))

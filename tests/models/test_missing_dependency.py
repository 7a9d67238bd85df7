"""Python 3.15 has no sktime-cython, so only the models that need it are refused there."""

import sys
from pathlib import Path

import pytest

import synth
import train
from tests.artifacts.samples import write_random_walks

FIXTURES = Path(__file__).parents[1] / "artifacts/fixtures"
ERROR_PATTERN = r"sktime-cython.*Python 3\.15"


@pytest.fixture(autouse=True)
def hide_sktime_cython(monkeypatch):
    monkeypatch.setitem(sys.modules, "sktime_cython.transformations.rocket", None)


@pytest.mark.parametrize("model", ["minirocket", "ensemble"])
def test_fit_and_predict_report_missing_package(model, tmp_path):
    with pytest.raises(synth.InputError, match=ERROR_PATTERN):
        train.fit(synth.split(synth.example_cohort()), model=model)
    write_random_walks(tmp_path)
    run = train.load(FIXTURES / f"run-{model}-v1.zip")
    assert run.metrics["by_subject"]["count"] == 2
    with pytest.raises(synth.InputError, match=ERROR_PATTERN):
        run.predict(tmp_path / "calm/w0.csv")


def test_default_model_trains_without_sktime_cython():
    run = train.fit(synth.split(synth.example_cohort()), epochs=1)
    assert run.metrics["by_subject"]["count"] == 6

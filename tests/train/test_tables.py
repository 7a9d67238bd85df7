"""Result tables are validated on writing, on `verify` and on opening."""

import numpy as np
import pandas as pd
import pytest

import synth
import train
from synth.artifacts.storage.checksums import write_checksums
from synth.errors import InputError
from train.models.classical.spectrum import SpectrumModel


@pytest.fixture(scope="module")
def split():
    return synth.split(synth.example_cohort())


def edit_table(path, edit):
    """Edit a table and renew the checksums, as a faulty writer would leave them."""
    edit(pd.read_csv(path)).to_csv(path, index=False)
    (path.parent / "checksums.json").unlink()
    write_checksums(path.parent)


@pytest.mark.parametrize("open_run", [synth.verify, train.load, train.compare])
@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda table: table.assign(p_tremor=1.5), "p_tremor"),
        (lambda table: table.assign(p_tremor="high"), "high"),
        (lambda table: table.assign(label="other"), "label"),
        (lambda table: table.drop(columns="subject"), "subject"),
    ],
)
def test_invalid_predictions_are_refused(open_run, edit, message, split, tmp_path):
    train.fit(split, model="spectrum", out=tmp_path)
    edit_table(tmp_path / "predictions.csv", lambda table: table)
    open_run(tmp_path)
    edit_table(tmp_path / "predictions.csv", edit)
    with pytest.raises(InputError, match=f"predictions.csv .*{message}"):
        open_run(tmp_path)


def test_verify_refuses_invalid_comparison(split, tmp_path):
    train.compare(train.fit(split, model="spectrum"), out=tmp_path)
    synth.verify(tmp_path)
    edit_table(tmp_path / "summary.csv", lambda table: table.assign(auc_high=88))
    with pytest.raises(InputError, match=r"summary\.csv .*auc_high"):
        synth.verify(tmp_path)


def test_invalid_probabilities_are_not_written(split, monkeypatch, tmp_path):
    monkeypatch.setattr(
        SpectrumModel, "predict", lambda self, fitted, values, *_, **__: np.full((len(values), 2), 3.0)
    )
    with pytest.raises(InputError, match="predictions table"):
        train.fit(split, model="spectrum", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_identifiers_are_read_as_text():
    signals, labels, subjects = synth.example_cohort().to_arrays()
    numbers = (100 + np.unique(subjects, return_inverse=True)[1]).astype(str)
    cohort = synth.Cohort.from_arrays(
        signals, np.where(labels == "tremor", "1", "2"), subjects=numbers, rate=50
    )
    split = synth.split(cohort)
    table = train.fit(split, model="spectrum").predictions
    assert set(table["subject"]) == set(split.held_out.subjects)
    assert set(table["label"]) == {"1", "2"} >= set(table["predicted"])

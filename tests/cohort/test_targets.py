"""Cohorts with a numeric target or without labels: construction, strata, splits and audits."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import synth
from synth.cohort.types import Cohort, Traits
from synth.errors import InputError
from tests.builders import make_recording

X = np.random.default_rng(0).normal(size=(40, 2, 50))
TARGETS = np.random.default_rng(1).permutation(40) * 2.5
SUBJECTS = [f"s{index:02}" for index in range(40)]


def make_numeric_cohort(pairs):
    recordings = (
        make_recording(f"r{index}", "", [[index]], subject=f"s{subject}", target=float(target))
        for index, (subject, target) in enumerate(pairs)
    )
    return Cohort(tuple(recordings), Traits(("x",), ("",)))


@pytest.mark.parametrize(
    ("y", "target", "kind"),
    [(list("ab") * 20, None, "class"), (None, TARGETS, "number"), (None, None, "unknown")],
)
def test_arrays_round_trip(y, target, kind):
    cohort = Cohort.from_arrays(X, y, target=target, subjects=SUBJECTS)
    assert (cohort.target_kind, cohort.labels) == (kind, ("a", "b") if y else ())
    values, outputs, subjects = cohort.to_arrays()
    np.testing.assert_array_equal(values, X.astype(np.float32))
    np.testing.assert_array_equal(outputs, y or target)
    assert subjects.tolist() == SUBJECTS


def test_windows_inherit_target():
    cohort = Cohort.from_arrays(X, target=TARGETS, rate=50, window=0.5)
    np.testing.assert_array_equal(cohort.targets, np.repeat(TARGETS, 2))
    assert "target: 0 to 97.5" in repr(cohort)


def test_dataframe_column_is_target_and_not_channel():
    frame = pd.DataFrame({"x": X[:, 0].ravel(), "score": TARGETS.repeat(50), "id": np.repeat(SUBJECTS, 50)})
    signals = Cohort.from_arrays(frame, target="score", subjects="id", rate=50)
    table = Cohort.from_arrays(frame[::50], target="score", subjects="id")
    for cohort in (signals, table):
        assert cohort.traits.channels == ("x",)
        np.testing.assert_array_equal(cohort.targets, TARGETS)


def test_target_changes_content_hash_and_split_id():
    first, second = (Cohort.from_arrays(X, target=TARGETS + offset) for offset in (0, 1))
    assert first.content_hash != second.content_hash
    assert synth.split(first).id != synth.split(second).id


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": ["a"] * 40, "target": TARGETS}, "both labels and a numeric target"),
        ({"target": ["mild"] * 40}, "target must hold a finite number"),
        ({"target": np.r_[TARGETS[1:], np.nan]}, "target must hold a finite number"),
        ({"target": TARGETS[1:]}, "each of the 40 samples"),
        ({"target": TARGETS, "balance": "largest"}, "cohort.balance needs classes.*a numeric target"),
        ({"target": TARGETS, "covariates": {"target": TARGETS}}, "Rename the covariate"),
        ({"positive": "a"}, "cohort.positive needs classes.*no labels"),
        ({"labels": ["a"]}, "cohort.labels needs classes"),
    ],
)
def test_invalid_target_raises(options, message):
    with pytest.raises(InputError, match=message):
        Cohort.from_arrays(X, **options)


def test_strata_match_pandas_quintiles():
    expected = pd.qcut(TARGETS, 5, labels=[f"q{index}" for index in range(5)])
    assert Cohort.from_arrays(X, target=TARGETS).strata.tolist() == list(expected)


def test_strata_ignore_recording_counts():
    pairs = list(enumerate(TARGETS))
    assert (
        make_numeric_cohort(pairs + pairs[:1] * 100).strata[:40].tolist()
        == make_numeric_cohort(pairs).strata.tolist()
    )


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 6)), min_size=1, max_size=60))
def test_strata_are_monotonic_and_have_two_subjects(pairs):
    cohort = make_numeric_cohort(pairs)
    ordered = cohort.strata[np.argsort(cohort.targets)].tolist()
    assert ordered == sorted(ordered)
    assert len(set(zip(cohort.targets, cohort.strata, strict=True))) == len(set(cohort.targets))
    members = {(stratum, subject) for stratum, (subject, _) in zip(cohort.strata, pairs, strict=True)}
    assert min(Counter(stratum for stratum, _ in members).values()) >= min(2, len(cohort.subjects))


@pytest.mark.parametrize("seed", range(3))
def test_split_is_stratified_by_target(seed):
    split = synth.split(Cohort.from_arrays(X, target=TARGETS, subjects=SUBJECTS), seed=seed)
    assert np.histogram(split.training.targets, bins=[0, 20, 40, 60, 80, 100])[0].tolist() == [4] * 5


def test_unlabelled_cohort_is_split_by_subject():
    cohort = Cohort.from_arrays(X, subjects=np.arange(40) // 2)
    split = synth.split(cohort)
    assert (len(split.training.subjects), len(split.held_out.subjects)) == (10, 10)
    assert sorted(split.training.subjects + split.held_out.subjects) == list(cohort.subjects)
    with pytest.raises(InputError, match="nothing to train on"):
        synth.split(cohort, "listed", test=list(cohort.subjects))


def test_audit_detects_confounder_of_numeric_target():
    covariates = {"age": 20 + TARGETS / 2, "noise": X[:, 0, 0]}
    audit = synth.audit(Cohort.from_arrays(X, target=TARGETS, subjects=SUBJECTS, covariates=covariates))
    [sentence] = audit.sentences()
    assert sentence.startswith("The covariate age alone predicts the target of 40 subjects")


def test_audit_of_unlabelled_cohort_reports_duplicates():
    audit = synth.audit(Cohort.from_arrays(10 * X[[*range(39), 0]], subjects=SUBJECTS))
    assert not audit.shortcuts
    assert "no labels or targets" in audit.cautions[0]
    assert audit.sentences()[1:] == ["One recording is shared by s00, s39."]

from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from synth.cohort.prepare.balance import balance_classes
from synth.cohort.splits import SPLITS
from synth.cohort.types import Cohort, Traits
from synth.errors import InputError
from tests.builders import make_recording


def make_cohort(pairs, copies=()):
    """Return one recording per (subject, label) pair. Those at the indices in `copies` are identical."""
    recordings = (
        make_recording(f"r{index}", label, [[-1 if index in copies else index]], subject=subject)
        for index, (subject, label) in enumerate(pairs)
    )
    return Cohort(tuple(recordings), Traits(("x",), ("",)))


def make_binary_cohort(first_count=24, second_count=27, **options):
    return make_cohort(
        [(f"s{index:02}", "ab"[index >= first_count]) for index in range(first_count + second_count)],
        **options,
    )


def make_partitions(cohort, name="fraction", **overrides):
    split = SPLITS.build_plugin({"name": name, **overrides}).split(cohort)
    return cohort.select_recordings(split.train), cohort.select_recordings(split.test)


def count_classes(cohort):
    return dict(Counter(recording.label for recording in cohort.recordings))


@pytest.mark.parametrize(
    ("fraction", "expected"),
    [(0.5, [12, 14]), (0.3, [7, 8]), (0.1, [2, 3]), (0.001, [1, 1]), (0.999, [23, 26])],
)
def test_fraction_is_stratified(fraction, expected):
    train, test = make_partitions(make_binary_cohort(), train_fraction=fraction)
    assert list(count_classes(train).values()) == expected
    assert sorted(train.subjects + test.subjects) == list(make_binary_cohort().subjects)


def test_split_depends_only_on_seed_and_ids():
    cohort = make_binary_cohort()
    expected = make_partitions(cohort)[0].subjects
    assert make_partitions(replace(cohort, recordings=cohort.recordings[::-1]))[0].subjects == expected
    pairs = [(recording.subject, recording.label) for recording in cohort.recordings]
    assert make_partitions(make_cohort(pairs + pairs[:9]))[0].subjects == expected
    assert set(make_partitions(cohort, train_fraction=0.2)[0].subjects) < set(expected)
    assert make_partitions(cohort, seed=1)[0].subjects != expected


@pytest.mark.parametrize("name", ["fraction", "folds"])
def test_duplicates_stay_in_one_partition(name):
    cohort, linked = make_binary_cohort(copies={0, 1, 2, 30}), {"s00", "s01", "s02", "s30"}

    def count_held_out(**overrides):
        return {
            len(linked & set(make_partitions(cohort, name, seed=seed, **overrides)[1].subjects))
            for seed in range(8)
        }

    assert count_held_out() <= {0, 4}
    assert not count_held_out(join_copies=False) <= {0, 4}


@settings(max_examples=60)
@given(
    st.lists(st.sets(st.sampled_from("abcde"), min_size=1, max_size=3), min_size=3, max_size=7),
    st.integers(0, 9),
)
def test_classes_are_in_both_partitions_if_feasible(label_sets, seed):
    cohort = make_cohort(
        [(f"s{index}", label) for index, labels in enumerate(label_sets) for label in sorted(labels)]
    )
    testable = {label for label in cohort.labels if sum(label in labels for labels in label_sets) > 1}

    def is_valid_split(held_out):
        train, test = (
            {
                label
                for labels, is_held_out in zip(label_sets, held_out, strict=True)
                if is_held_out == partition
                for label in labels
            }
            for partition in (0, 1)
        )
        return train == set(cohort.labels) and test == testable

    if testable and any(map(is_valid_split, product((0, 1), repeat=len(label_sets)))):
        train, test = make_partitions(cohort, seed=seed)
        assert (train.labels, set(test.labels)) == (cohort.labels, testable)
        assert not set(train.subjects) & set(test.subjects)


def test_infeasible_class_goes_to_training():
    triangle = make_cohort(zip("AABBCC", "122331", strict=True))
    assert all(make_partitions(triangle, seed=seed)[0].labels == ("1", "2", "3") for seed in range(3))


def test_folds_hold_out_each_subject_once():
    tests = [make_partitions(make_binary_cohort(), "folds", fold=fold)[1] for fold in range(5)]
    assert sorted(subject for test in tests for subject in test.subjects) == list(
        make_binary_cohort().subjects
    )
    assert {(count_classes(test)["a"], count_classes(test)["b"]) for test in tests} <= {
        (5, 5),
        (5, 6),
        (4, 6),
    }


def test_within_subject_folds_keep_repetitions_whole():
    unwindowed = make_cohort([(subject, label) for subject in "PQ" for label in "ab" for _ in range(3)])
    cohort = replace(
        unwindowed,
        recordings=tuple(
            replace(recording, id=f"{recording.id}@{index}")
            for recording in unwindowed.recordings
            for index in range(2)
        ),
    )
    held_out = []
    for fold in range(3):
        train, test = make_partitions(cohort, "within_subject", fold=fold)
        assert not {recording.origin for recording in train.recordings} & {
            recording.origin for recording in test.recordings
        }
        assert Counter(
            (recording.subject, recording.label) for recording in test.recordings
        ) == dict.fromkeys(product("PQ", "ab"), 2)
        held_out += [recording.id for recording in test.recordings]
    assert len(set(held_out)) == len(cohort)
    assert SPLITS.build_plugin({"name": "within_subject", "fold": 0}).split(cohort).within_subject


def test_listed_and_all_select_expected_subjects():
    cohort = make_binary_cohort(2, 2)
    assert [partition.subjects for partition in make_partitions(cohort, "listed", test=["s00"])] == [
        ("s01", "s02", "s03"),
        ("s00",),
    ]
    assert make_partitions(cohort, "listed", train=["s00", "s03"])[1].subjects == ("s01", "s02")
    assert list(map(len, make_partitions(cohort, "all"))) == [4, 0]


def test_published_split_drops_duplicates_of_test_set():
    cohort = make_binary_cohort(3, 3, copies={1, 2})
    recordings = (
        replace(recording, acquisition={"split": "test" if index % 3 == 2 else "train"})
        for index, recording in enumerate(cohort.recordings)
    )
    train, test = make_partitions(replace(cohort, recordings=tuple(recordings)), "published")
    assert (train.subjects, test.subjects) == (("s00", "s03", "s04"), ("s02", "s05"))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"name": "listed"}, "lists nobody"),
        ({"name": "listed", "test": ["s0"]}, "no subject s0"),
        ({"name": "listed", "train": ["s02"], "test": ["s02"]}, "in both"),
        ({"name": "listed", "test": ["s00"]}, "linked by copies"),
        ({"name": "listed", "test": ["s02", "s03"]}, "leaves class b nothing to train on"),
        ({"name": "folds", "k": 9}, "split.k=9 is more than the 3"),
        ({"name": "folds", "fold": 5}, "split.fold=5 does not exist"),
        ({"name": "published"}, "marked both train and test"),
        ({"train_fraction": 1}, "split.train_fraction=1 is not allowed"),
    ],
)
def test_invalid_split_raises(overrides, message):
    with pytest.raises(InputError, match=message):
        make_partitions(make_binary_cohort(2, 2, copies={0, 1}), **overrides)


@pytest.mark.parametrize(
    ("declared", "size"),
    [({"balance": "largest"}, 10), ({"balance": 6}, 6), ({"prepare": ["centre", "balance"]}, 3)],
)
def test_balancing_equalises_classes_and_retains_subjects(declared, size):
    cohort = make_cohort([("P", "a")] * 9 + [("Q", "a")] + [("R", "b")] * 3)
    assert balance_classes(cohort, 0) is cohort
    result = balance_classes(replace(cohort, settings=declared), 0)
    assert count_classes(result) == {"a": size, "b": size}
    assert result.subjects == ("P", "Q", "R")
    assert (
        np.ptp(
            list(Counter(recording.id for recording in result.recordings if recording.label == "b").values())
        )
        <= 1
    )
    assert "balancing" in result.notes[0].detail


@given(st.integers(1, 23), st.integers(0, 99))
def test_count_selects_equal_subjects_per_class(subjects, seed):
    train, test = make_partitions(make_binary_cohort(), "count", subjects=subjects, seed=seed)
    assert count_classes(train) == {"a": subjects, "b": subjects}
    assert count_classes(test) == {"a": 24 - subjects, "b": 27 - subjects}


def test_count_without_test_subjects_raises():
    with pytest.raises(InputError, match="nobody to test in a class of 24"):
        make_partitions(make_binary_cohort(), "count", subjects=24)

"""Every way to construct a cohort applies the same checks."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from synth.cohort.inputs.arrays import from_arrays, wrap_arrays
from synth.cohort.validation import validate_cohort
from synth.errors import InputError
from tests.builders import make_tone_cohort

X = np.random.default_rng(0).normal(size=(4, 2, 30))


@pytest.mark.parametrize("construct", [from_arrays, wrap_arrays])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subjects": ["s1", "S1", "s2", "s3"]}, "subjects S1 and s1 differ only by case"),
        ({"subjects": ["1", "1.0", "2", "3"]}, "how the number is written"),
        ({"covariates": {"task": ["walk", "Walk", "sit", "sit"]}}, "tasks Walk and walk differ only by case"),
        ({"X": X[:, :1], "drawing": True}, "first two channels are x and y"),
        ({"X": [X[0], X[1], X[2, :1], X[3]]}, r"X\[2\] does not have the 2 channels"),
        ({"X": [X[0], X[1] * np.nan, X[2], X[3]]}, r"X\[1\] has missing"),
        ({"sensors": {"wrist": ["1", "z"]}}, "no channel fits z"),
    ],
)
def test_array_constructors_raise_same_error(construct, options, message):
    with pytest.raises(InputError, match=message):
        construct(**{"X": X, "y": list("abab"), **options})


@given(st.sampled_from([8, 700, 40_000]), st.integers(0, 59), st.sampled_from([np.nan, np.inf]))
def test_non_finite_value_is_located_at_any_batch_size(length, index, value):
    values = np.zeros((60, 1, length), np.float32)
    values[index, 0, length // 2] = value
    with pytest.raises(InputError, match=rf"X\[{index}\] has missing"):
        wrap_arrays(values)


def test_wrap_arrays_matches_from_arrays_without_copying():
    padded = X.copy()
    padded[1, :, 20:] = np.nan
    options = {
        "subjects": list("ppqq"),
        "rate": 50,
        "covariates": {"age": [30, 30, 41, 41]},
        "bounds": {"1": [-9, 9]},
    }
    wrapped, prepared = (
        wrap_arrays(padded, [1, 2, 1, 2], **options),
        from_arrays(padded, [1, 2, 1, 2], **options),
    )
    assert wrapped.traits == prepared.traits
    for view, copy in zip(wrapped.recordings, prepared.recordings, strict=True):
        for name in ("id", "subject", "label", "rate", "covariates"):
            assert getattr(view, name) == getattr(copy, name)
        np.testing.assert_array_equal(view.values.astype(np.float32), copy.values)
        assert np.shares_memory(view.values, padded) and not np.shares_memory(copy.values, padded)
    assert [recording.length for recording in wrapped.recordings] == [30, 20, 30, 30]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"label": ""}, "1 of 12 recordings have no label, such as fast0"),
        ({"target": 1.0}, "both labels and a numeric target"),
        ({"values": np.full((2, 9), np.inf)}, "Recording fast0 has missing or infinite values"),
    ],
)
def test_inconsistent_recording_raises(changes, message):
    cohort = validate_cohort(make_tone_cohort())
    first, *others = cohort.recordings
    with pytest.raises(InputError, match=message):
        validate_cohort(replace(cohort, recordings=(replace(first, **changes), *others)))

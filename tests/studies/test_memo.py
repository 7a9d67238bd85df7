"""Results that a study reuses equal those that are computed afresh."""

import numpy as np
import pytest

import synth
import train
from synth.core import memo


@pytest.fixture(autouse=True)
def clear_memo():
    yield
    memo.clear_memo()


def test_rows_are_computed_once_and_evicted_in_order_of_use(monkeypatch):
    @memo.memoise_rows
    def scale_rows(stack, factor):
        computed_rows.extend(stack[:, 0].tolist())
        return (factor * stack,)

    computed_rows, stack = [], np.arange(4.0).repeat(1000).reshape(4, -1)
    monkeypatch.setattr(memo, "MAX_BYTES", 3.5 * stack[0].nbytes)
    with memo.enable_memo():
        for rows, factor in ([0, 1], 2), ([2, 1, 0], 2), ([3], 2), ([0, 1], 2), ([0], 3):
            np.testing.assert_array_equal(scale_rows(stack[rows], factor)[0], factor * stack[rows])
    assert computed_rows == [0, 1, 2, 3, 1, 0]
    scale_rows(stack[:1], 3)
    assert len(computed_rows) == 7


def test_runs_do_not_depend_on_earlier_runs():
    def fit_run(seed, recipe):
        run = train.fit(synth.split(cohort, seed=seed), recipe=recipe, per_class=9, epochs=1)
        return run.model.fits[0].arrays, run.model.card.extent, run.held_out.outputs

    cohort = synth.example_cohort()
    arguments = (0, "default"), (1, "none"), (1, "duplicate"), (1, "default")
    expected = [fit_run(*pair) for pair in arguments]
    with memo.enable_memo():
        np.testing.assert_equal([fit_run(*pair) for pair in arguments], expected)

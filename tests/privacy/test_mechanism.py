import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

from benchmarks.privacy_audit import audit_mechanism
from synth.recipes.private.curator import RESOLUTION, Curator, SimulatedCurator, compute_epsilon, compute_rho
from synth.recipes.private.mechanism import Contribution, Schema, compute_statistics


class ReplayingCurator(SimulatedCurator):
    """Records the exact input of every query, and answers as `original` did, if it is given."""

    def __init__(self, original=None):
        super().__init__(1.0, np.random.default_rng(0))
        self.queries, self.answers, self.original = [], [], original

    def _record_query(self, kind, values, scale, answer):
        self.queries.append((kind, values, scale))
        self.answers.append(self.original.answers[len(self.answers)] if self.original else answer)
        return self.answers[-1]

    def _add_noise(self, totals, scale):
        return self._record_query("sum", totals, scale, super()._add_noise(totals, scale))

    def _select_minimum(self, costs, scale):
        return self._record_query("median", costs, scale, super()._select_minimum(costs, scale))


def make_recordings(subject_count=40):
    rng = np.random.default_rng(0)
    return [
        Contribution(index // 2, index % 3, rng.normal(size=(3, 24))) for index in range(2 * subject_count)
    ]


@settings(max_examples=12)
@given(
    st.lists(
        st.tuples(
            st.integers(0, 2), st.integers(1, 300), st.sampled_from([0, 1e-30, 1, 1e30]), st.floats(-1e6, 1e6)
        ),
        min_size=1,
        max_size=6,
    )
)
def test_one_subject_changes_each_query_by_at_most_its_sensitivity(planted):
    """This is the premise of the proof: with equal earlier answers, the next inputs are neighbours."""
    rng, schema, recordings = np.random.default_rng(1), Schema((0, 0, 1), True, 3, None), make_recordings(6)
    added = [
        Contribution(6, group, scale * rng.normal(size=(3, length)) + level)
        for group, length, scale, level in planted
    ]
    expected = compute_statistics(recordings, schema, original := ReplayingCurator())
    actual = compute_statistics(added + recordings, schema, neighbour := ReplayingCurator(original))
    np.testing.assert_equal(actual, expected)
    rho = 0
    for (kind, values, scale), (_, other_values, other_scale) in zip(
        original.queries, neighbour.queries, strict=True
    ):
        assert scale == other_scale
        if kind == "sum":
            assert np.linalg.norm(other_values - values) <= RESOLUTION
            rho += (RESOLUTION / scale) ** 2 / 2
        else:
            assert set(other_values - values) <= {0, 1}
            rho += 1 / (8 * scale**2)
    assert 0.999 < rho <= 1


@pytest.mark.parametrize("epsilon", [0.1, 1, 8, 1000])
def test_rho_is_between_the_exact_gaussian_and_the_classic_bound(epsilon):
    def compute_log_delta(rho):  # of one Gaussian mechanism (Balle and Wang 2018), the best case for a rho
        mu = np.sqrt(2 * rho)
        first, second = stats.norm.logcdf([mu / 2 - epsilon / mu, -mu / 2 - epsilon / mu])
        return first + np.log1p(-np.exp(epsilon + second - first))

    classic = optimize.brentq(lambda rho: rho + 2 * np.sqrt(rho * np.log(1e5)) - epsilon, 1e-9, 1e4)
    rho = compute_rho(epsilon, 1e-5)
    assert rho >= 0.999 * classic and compute_log_delta(rho) <= np.log(1e-5)
    assert compute_epsilon([rho / 2, rho / 2], 1e-5) == pytest.approx(epsilon)


def test_opendp_draws_the_stated_noise_and_the_budget_is_enforced():
    curator = Curator(rho=2.0)
    noise = curator.sum_rows(np.zeros((1, 3000)), share=0.25)
    assert stats.kstest(noise, "norm").pvalue > 1e-6  # 1 / sqrt(2 * 0.25 * 2) = 1
    curator.select_median(np.arange(9), np.arange(10), share=0.75)
    assert curator.spent_rho == pytest.approx(2)
    with pytest.raises(RuntimeError, match="the budget is 2"):
        curator.sum_rows(np.zeros((1, 1)), share=0.001)


def test_length_is_the_median_of_the_subjects():
    rng = np.random.default_rng(0)
    lengths = [700, 9, *[123] * 38]
    recordings = [
        Contribution(index, 0, rng.normal(size=(1, length))) for index, length in enumerate(lengths)
    ]
    assert compute_statistics(recordings, Schema((0,), False, 1, None), Curator(100.0)).length == 123


def test_audit_finds_at_most_epsilon_and_detects_missing_clipping():
    assert audit_mechanism(1, 20).epsilon <= 1 < audit_mechanism(1, 20, clip=False).epsilon

"""The subjects, targets and external donors of a batch."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import synth
from synth.core.arrays import NO_DONOR, Batch
from synth.recipes.base import Recipe, SampleGenerator
from synth.recipes.compose import allocate_samples
from synth.recipes.engine import fit_recipe
from synth.recipes.training_data import DonorPool
from synth.recipes.transfer.external import extract_signatures
from tests.builders import make_tone_cohort
from tests.recipes.pools import build_pool, fit_named_recipe, replace_recordings

TARGETS = np.linspace(1, 20, 20) ** 2


class PairedSubjects(Recipe):
    """Copies, of which samples 2k and 2k + 1 of every class belong to subject k."""

    def fit(self, data, counts, seed):
        return PairedGenerator(data)


class PairedGenerator(SampleGenerator):
    def __init__(self, data):
        self.data = data

    def generate(self, request, out):
        donors = np.resize(self.data.members[request.stratum], len(out))
        out[:] = [self.data.signals.get_signal(donor) for donor in donors]
        lengths, rates = self.data.signals.lengths[donors], self.data.rates[donors]
        subjects = (request.indices // 2).astype(str)
        return Batch(request.stratum, out, lengths, rates, donors[:, None], subjects=subjects)


@pytest.fixture(scope="module")
def pool():
    return DonorPool(make_tone_cohort(lengths=(64, 64)))


def collect_column(fitted, name, epoch=0):
    return np.concatenate([getattr(batch, name) for batch in fitted.batches(epoch=epoch)])


def test_default_subjects_are_unique_across_samples_and_epochs(pool):
    fitted = fit_named_recipe(pool, "mix", recipes=["jitter", "mixup"], per_class=9)
    subjects = [*collect_column(fitted, "subjects"), *collect_column(fitted, "subjects", epoch=1)]
    assert len(set(subjects)) == 36 and set(subjects).isdisjoint(pool.cohort.subjects)
    assert all(batch.targets is None for batch in fitted.batches())


def test_generator_subjects_span_classes_and_survive_a_chain(pool):
    expected = collect_column(fit_recipe(PairedSubjects(per_class=4), pool, 0), "subjects")
    assert expected.tolist() == ["synthetic-0", "synthetic-0", "synthetic-1", "synthetic-1"] * 2
    steps = [PairedSubjects, {"name": "mix", "recipes": ["jitter", "scaling"]}]
    chained = fit_named_recipe(pool, "chain", steps=steps, per_class=4)
    np.testing.assert_array_equal(collect_column(chained, "subjects"), expected)


def test_mix_members_have_distinct_subjects(pool):
    fitted = fit_named_recipe(pool, "mix", recipes=[PairedSubjects, PairedSubjects, "jitter"], per_class=6)
    _, sizes = np.unique(fitted.generate_batch("slow", 0, 6).subjects, return_counts=True)
    assert sorted(sizes) == [1, 1, 2, 2]


@pytest.mark.parametrize(
    "settings",
    [
        {"name": "duplicate"},
        {"name": "mixup"},
        {"name": "dba", "partners": 6},
        {"name": "chain", "steps": ["mixup", {"name": "mix", "recipes": ["mixup", "duplicate"]}]},
    ],
)
@pytest.mark.parametrize("task_count", [1, 2])
def test_numeric_target_is_averaged_like_the_signal(settings, task_count):
    X = TARGETS[:, None, None] * np.ones((1, 8))
    tasks = {"task": (np.arange(20) % task_count).astype(str)}
    cohort = synth.Cohort.from_arrays(X, target=TARGETS, subjects=np.arange(20), covariates=tasks)
    for batch in fit_named_recipe(DonorPool(cohort), **settings, per_class=12).batches():
        assert batch.label == ""
        np.testing.assert_allclose(batch.targets, batch.values[:, 0, 0], rtol=1e-5)
        assert len(set(cohort.strata[batch.donors[batch.donors != NO_DONOR]])) == 1


def test_mode_and_generative_recipes_derive_targets_from_recordings():
    cohort = make_tone_cohort(per_class=10, lengths=(64, 100))
    cohort = replace_recordings(cohort, lambda index, _: {"label": "", "target": TARGETS[index]})
    pool = build_pool(cohort, "dct")
    for batch in fit_named_recipe(pool, "virtual", per_class=5).batches():
        np.testing.assert_array_equal(batch.targets, TARGETS[batch.donors[:, 0]])
    for batch in fit_named_recipe(pool, "carrier", per_class=5).batches():
        np.testing.assert_allclose(batch.targets, TARGETS[batch.donors].mean(1))
    batch = fit_named_recipe(pool, "cgan", steps=1).generate_batch("q0", 0, 4)
    np.testing.assert_array_equal(batch.targets, TARGETS[cohort.strata == "q0"])


def test_unlabelled_cohort_is_one_stratum(pool):
    cohort = replace_recordings(pool.cohort, lambda *_: {"label": ""})
    (batch,) = fit_named_recipe(DonorPool(cohort), "duplicate", per_class=12).batches()
    assert batch.label == "" and batch.targets is None and sorted(batch.donors[:, 0]) == list(range(12))


@pytest.mark.parametrize("steps", [["virtual"], ["virtual", "mixup"]])
def test_external_donors_index_the_external_rows(pool, steps):
    other = build_pool(make_tone_cohort(per_class=3, lengths=(64, 64), seed=1), "dct")
    external = replace(extract_signatures(other.cohort, other.modes), row_offset=100)
    local = replace(build_pool(pool.cohort, "dct"), external=[external])
    for batch in fit_named_recipe(local, "chain", steps=steps, per_class=24).batches():
        is_local, is_external = batch.donors != NO_DONOR, batch.external_donors != NO_DONOR
        assert batch.donors.min() >= NO_DONOR and not (is_local & is_external).any()
        assert (is_local | is_external)[:, :3].all() and is_external[:, 0].any()
        assert set(external.label[batch.external_donors[is_external] - 100]) == {batch.label}
        assert set(pool.cohort.strata[batch.donors[is_local]]) == {batch.label}


@given(st.lists(st.floats(0.1, 10), min_size=1, max_size=5), st.integers(1, 200))
def test_allocation_is_proportional_and_prefix_stable(weights, count):
    weights = np.array(weights)
    routes, indices = allocate_samples(weights, count)
    np.testing.assert_array_equal(allocate_samples(weights, count + 17)[0][:count], routes)
    for route, fraction in enumerate(weights / weights.sum()):
        np.testing.assert_array_equal(indices[routes == route], np.arange((routes == route).sum()))
        assert abs((routes == route).sum() - count * fraction) <= len(weights) / 2

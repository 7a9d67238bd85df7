from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from synth.core.arrays import Modes
from synth.decomposition.registry import METHODS
from synth.errors import InputError
from synth.recipes.imf.recombine import select_donor_combinations
from synth.recipes.training_data import DonorPool
from tests.builders import make_tone_cohort
from tests.recipes.pools import build_pool, collect_samples, fit_named_recipe, replace_recordings

for_each_recipe = pytest.mark.parametrize("name", ["recombine", "carrier", "graft"])


@pytest.fixture(scope="module")
def pool():
    return build_pool(make_tone_cohort(per_class=6, lengths=(90, 300)))


def test_sample_equals_sum_of_donor_modes_on_joint_store():
    cohort = make_tone_cohort(per_class=4, lengths=(128, 128))
    modes = METHODS.build_plugin("memd").decompose_jointly(
        [recording.values for recording in cohort.recordings], ("mm", "mm")
    )
    pool = DonorPool(cohort, modes, [np.arange(len(recording_modes.imf)) for recording_modes in modes])
    for _, signal, donors in collect_samples(fit_named_recipe(pool, "recombine", per_class=20)):
        expected = modes[donors[-1]].residue + sum(modes[donor].imf[k] for k, donor in enumerate(donors[:-1]))
        np.testing.assert_allclose(signal, expected, atol=1e-5)


def test_shared_and_unassigned_modes_with_unequal_lengths(pool):
    slots = [np.array([0, 0, -1, 1, *[-1] * len(modes.imf)])[: len(modes.imf)] for modes in pool.modes]
    for _, signal, donors in collect_samples(
        fit_named_recipe(replace(pool, slots=slots), "recombine", per_class=20)
    ):
        modes, length = pool.modes[donors[-1]], signal.shape[1]
        expected = modes.residue + modes.imf[slots[donors[-1]] == -1].sum(0)
        for slot in np.flatnonzero(donors[:-1] >= 0):
            component = pool.modes[donors[slot]].imf[slots[donors[slot]] == slot].sum(0)
            expected = expected + np.pad(component, ((0, 0), (0, length)), "symmetric")[:, :length]
        np.testing.assert_allclose(signal, expected, atol=1e-5)


@for_each_recipe
def test_components_sum_to_sample(pool, name):
    fitted = fit_named_recipe(pool, name, per_class=5)
    for index in range(5):
        batch, components = (
            fitted.generate_batch("slow", index, index + 1),
            fitted.get_components("slow", index),
        )
        np.testing.assert_allclose(
            sum(component for _, _, component in components), batch.to_signals()[0], atol=1e-5
        )
        assert sorted(donor for donor, _, _ in components) == sorted(batch.donors[batch.donors >= 0])


@for_each_recipe
def test_samples_are_distinct_despite_duplicates_and_missing_modes(pool, name):
    line = np.linspace([0, 1], [2, 3], 150, axis=1, dtype=np.float32)
    values = {1: pool.cohort.recordings[0].values, 2: line, 3: 2 * line}
    degenerate = build_pool(
        replace_recordings(
            pool.cohort, lambda index, recording: {"values": values.get(index, recording.values)}
        )
    )
    fitted = fit_named_recipe(degenerate, name, per_class={"fast": 300})
    samples = collect_samples(fitted)
    signals = [signal for _, signal, _ in samples] + [
        recording.values for recording in degenerate.cohort.recordings[1:6]
    ]
    assert len({np.round(signal, 3).tobytes() for signal in signals}) == 305
    assert all(len(set(donors) - {-1}) >= 2 for _, _, donors in samples)
    assert "copy another" in fitted.generator.warnings[0]


@for_each_recipe
def test_donors_are_used_evenly_and_come_from_two_subjects(pool, name):
    cohort = replace_recordings(pool.cohort, lambda index, recording: {"subject": f"s{index // 2}"})
    paired = DonorPool(cohort, pool.modes, [np.minimum(slots, 2) for slots in pool.slots])
    donors = fit_named_recipe(paired, name, per_class=100).generate_batch("fast", 0, 100).donors
    assert (np.ptp(donors // 2, axis=1) > 0).all()
    assert all(np.ptp(np.bincount(column, minlength=6)) <= 1 for column in donors.T)


def test_maximum_count_equals_number_of_combinations(pool):
    subset = DonorPool(
        pool.cohort.select_recordings(range(3)),
        pool.modes[:3],
        [np.minimum(slots, 1) for slots in pool.slots[:3]],
    )
    fitted = fit_named_recipe(subset, "recombine", per_class=3**3 - 3)
    assert len({signal.tobytes() for _, signal, _ in collect_samples(fitted, epoch=4)}) == 24
    with pytest.raises(InputError, match="give only 24 distinct"):
        fit_named_recipe(subset, "recombine", per_class=25)
    with pytest.raises(InputError, match="give only 6 distinct"):
        fit_named_recipe(subset, "carrier", per_class=7, shift=False)
    with pytest.raises(InputError, match="give only"):
        fit_named_recipe(subset, "carrier", per_class=10_000)


def test_recordings_without_any_mode_are_refused(pool):
    flat = [Modes(modes.imf[:0], modes.residue, modes.capped[:0]) for modes in pool.modes]
    for name in "recombine", "carrier", "graft":
        with pytest.raises(InputError, match="too short or smooth"):
            fit_named_recipe(DonorPool(pool.cohort, flat, [np.arange(0)] * 12), name)


@pytest.mark.parametrize("name", ["recombine", "carrier", "mixup", "spawner", "dba"])
def test_single_recording_is_rejected_and_single_subject_warns(pool, name):
    with pytest.raises(InputError, match="Class 'slow' has one training recording"):
        fit_named_recipe(
            DonorPool(pool.cohort.select_recordings(range(7)), pool.modes[:7], pool.slots[:7]), name
        )
    cohort = replace_recordings(
        pool.cohort, lambda index, recording: {"subject": "only"} if recording.label == "slow" else {}
    )
    fitted = fit_named_recipe(replace(pool, cohort=cohort), name, per_class=6)
    assert ["'slow' has one training subject" in warning for warning in fitted.generator.warnings] == [True]
    assert all(len(set(donors) - {-1}) >= 2 for _, _, donors in collect_samples(fitted))


@given(st.integers(2, 4), st.integers(2, 4), st.integers(0, 1000))
def test_combinations_enumerate_all_novel_sums(donor_count, slot_count, seed):
    rng = np.random.default_rng(seed)
    hashes = rng.integers(0, 4, (donor_count, slot_count)).astype(np.uint64)  # some are shared, some empty
    hashes[:, 0] += 1
    columns = np.arange(slot_count)
    expected = {
        tuple(hashes[row, columns])
        for row in product(range(donor_count), repeat=slot_count)
        if any(donor != row[0] and hashes[donor, slot] for slot, donor in enumerate(row))
    } - set(map(tuple, hashes))
    rows = select_donor_combinations(np.arange(donor_count), hashes, np.arange(donor_count), 10**6, rng)
    assert sorted(map(tuple, np.where(rows < 0, 0, hashes[rows, columns]))) == sorted(expected)

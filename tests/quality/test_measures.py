from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import periodogram
from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel

from synth.cohort.types import Cohort, Traits
from synth.core.arrays import Batch
from synth.quality.descriptors import DescriptorExtractor
from synth.quality.inputs import compute_half_mask, scan_batches
from synth.quality.measures import (
    compute_discriminator_auc,
    compute_spectral_distance,
    compute_spread_ratio,
    compute_squared_mmd,
)
from synth.quality.privacy import compute_excerpt_distances
from synth.quality.spiral import spiral_error
from tests.builders import make_recording, make_tone_cohort


def make_spiral(length=900):
    angle = np.linspace(0, 6 * np.pi, length)
    return angle * np.array([np.cos(angle), np.sin(angle)])


def test_spiral_error_measures_perturbation_at_any_scale_and_offset():
    perturbed = make_spiral() * (1 + 0.1 * np.sin(np.linspace(0, 200, 900)))
    assert spiral_error(make_spiral()) < 0.01
    assert spiral_error(perturbed) == pytest.approx(0.1 / np.sqrt(2), rel=0.15)
    assert spiral_error(perturbed * [[1e-6], [-40]] + 3) == pytest.approx(spiral_error(perturbed), rel=1e-3)
    assert spiral_error(make_spiral() * [[1], [0]]) == np.inf


def test_spiral_error_matches_recorded_values_on_uci_spirals(public_data):
    import pandas as pd

    files = (public_data / "uci_spiral").glob("*/*/*.txt")
    tables = (pd.read_csv(path, sep=";", header=None).to_numpy() for path in files)
    drawings = [table[table[:, 6] == 0, :2].T for table in tables]
    errors = [spiral_error(xy) for xy in drawings if xy.size]
    assert (len(errors), np.median(errors), max(errors)) == pytest.approx((76, 0.048, 0.108), abs=1e-3)


def test_the_spectrum_is_a_density_in_hertz_at_any_rate():
    noise = np.random.default_rng(0).standard_normal((1, 40_000))
    real = make_recording("a", "a", noise, rate=50.0)
    extractor = DescriptorExtractor(replace(make_tone_cohort(channels=1), recordings=(real,)))
    for rate in (50.0, 200.0):
        level = 10 * np.log10(periodogram(noise[0], rate)[1].mean())
        spectra = extractor.compute_spectra([replace(real, rate=rate)])
        assert spectra[0, 0, -4:] == pytest.approx(level, abs=0.6)


@given(st.sampled_from([1e-13, 1e9]))
def test_descriptors_are_scale_invariant_with_zero_channel(scale):
    def compute_descriptors(factors):
        cohort = make_tone_cohort(per_class=3, channels=3)
        scaled = tuple(replace(r, values=r.values * np.float32(factors)[:, None]) for r in cohort.recordings)
        extractor = DescriptorExtractor(replace(cohort, recordings=scaled))
        return np.hstack([extractor.compute_descriptors(scaled), extractor.compute_waveforms(scaled)])

    np.testing.assert_allclose(
        compute_descriptors([scale, 1, 0]), compute_descriptors([1, 1, 0]), atol=1e-3, equal_nan=False
    )


def test_spectral_distance_ignores_constant_channels():
    real = np.random.default_rng(0).normal(size=(5, 2, 8))
    real[:, 1] = -140
    assert compute_spectral_distance(real + np.array([[6], [0]]), real) == pytest.approx(6)


def test_mmd_and_spread_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    synthetic, real = rng.normal(1, 2, (30, 4)), rng.normal(size=(20, 4))
    gamma = 0.5 / np.median(euclidean_distances(real)[np.triu_indices(20, 1)]) ** 2
    within = sum(
        (rbf_kernel(x, gamma=gamma).sum() - len(x)) / (len(x) * (len(x) - 1)) for x in (synthetic, real)
    )
    assert compute_squared_mmd(synthetic, real) == pytest.approx(
        within - 2 * rbf_kernel(synthetic, real, gamma).mean()
    )
    assert compute_spread_ratio(0.25 * real + 7, real) == pytest.approx(0.25)


def test_discriminator_auc_requires_shift_in_both_folds():
    rng = np.random.default_rng(0)

    def make_fold(shift):
        return rng.normal(size=(60, 2)), rng.normal(size=(60, 2)) + shift

    assert compute_discriminator_auc(make_fold([5, 0]), make_fold([5, 0])) > 0.95
    assert compute_discriminator_auc(make_fold([5, 0]), make_fold([-5, 0])) < 0.6


def test_excerpt_distance_is_invariant_to_shift_scale_and_sign():
    noise = np.random.default_rng(0).standard_normal((2, 2, 900))
    candidates = [make_recording("r", "a", values) for values in (*noise, np.zeros((2, 400)))]
    [distances] = compute_excerpt_distances(
        [make_recording("s", "a", 5 - 1e-3 * noise[1, :, 450:])], candidates
    )
    assert distances[1] < 0.01 and distances[0] > 0.6 and distances[2] == 1


def test_half_mask_groups_subjects_and_stratifies_classes():
    cohort = [make_recording(f"r{n}", "ab"[n % 8 < 4], [[n]], subject=f"s{n % 8}") for n in range(24)]
    mask = compute_half_mask(Cohort(tuple(cohort), Traits(("x",), ("",), "rows")), within_subject=False)
    assert (mask.reshape(3, 8) == mask[:8]).all()
    assert mask[:4].sum() == mask[4:8].sum() == 2


def test_scan_counts_all_samples_and_subsamples_uniformly():
    def generate_batches(size):
        for start in range(0, 1000, size):
            indices = np.arange(start, start + size)
            donors = np.c_[indices % 2, indices % 2, np.full(size, 2), np.full(size, -1)]
            values = np.c_[indices, np.full(size, np.nan)][:, None]
            yield Batch("fast", values, np.ones(size, int), np.ones(size), donors)

    scan = scan_batches(make_tone_cohort(per_class=2), generate_batches(50), per_class=20)
    assert scan.counts == {"fast": 1000}
    assert scan.donor_use.tolist() == [500, 500, 1000, 0]
    indices = [sample.index for sample in scan.samples]
    assert [sample.values.item() for sample in scan.samples] == indices
    assert len(indices) == 20 and np.ptp(indices) > 500
    assert [
        s.index for s in scan_batches(make_tone_cohort(), generate_batches(8), per_class=20).samples
    ] == indices

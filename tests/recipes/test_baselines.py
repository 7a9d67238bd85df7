"""Each baseline recipe matches its definition."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.interpolate import CubicSpline

import synth
from synth.errors import InputError
from synth.recipes.kernels.timing import compute_dtw_path
from synth.recipes.training_data import DonorPool
from tests.recipes.pools import build_table_cohort, collect_samples, fit_named_recipe

TIME = np.arange(1000.0)
RAMPS = np.array([TIME, 5 - 3 * TIME])  # the transformed values equal the warp path
NOISE = np.random.default_rng(0).standard_normal((6, 301))


def augment_signal(signal, recipe, count=200, **settings):
    return synth.augment(signal[None], [0], recipe=recipe, per_class=count, **settings)[0]


def test_jitter_is_white_gaussian_noise_scaled_per_channel():
    noise = (augment_signal(RAMPS, "jitter", sigma=0.1) - RAMPS) / (0.1 * RAMPS.std(1, keepdims=True))
    assert stats.kstest(noise.ravel(), "norm").pvalue > 0.01 and np.abs(noise).max() > 4
    np.testing.assert_allclose(noise.std((0, 2)), 1, atol=0.01)
    for axis in range(3):
        assert abs(np.mean(noise * np.roll(noise, 1, axis))) < 0.01


def test_gain_is_one_log_normal_factor():
    factors = augment_signal(NOISE, "gain", sigma=0.8) / NOISE
    assert np.ptp(factors, axis=(1, 2)).max() < 1e-12
    assert stats.kstest(factors[:, 0, 0], stats.lognorm(0.8).cdf).pvalue > 0.01


def test_scaling_is_one_normal_factor():
    factors = augment_signal(NOISE, "scaling", sigma=0.2) / NOISE
    assert np.ptp(factors, axis=(1, 2)).max() < 1e-12
    assert stats.kstest(factors[:, 0, 0], stats.norm(1, 0.2).cdf).pvalue > 0.01
    centred = augment_signal(RAMPS, "scaling", centred=True, per_channel=True)
    np.testing.assert_allclose(centred.mean(2) - RAMPS.mean(1), 0, atol=1e-9)


def test_rotation_flips_half_of_the_samples():
    signs = augment_signal(NOISE, "rotation") / NOISE
    assert set(signs.flat) == {-1, 1} and not np.ptp(signs, axis=(1, 2)).any() and abs(signs.mean()) < 0.2


def test_magnitude_warp_multiplies_by_a_natural_cubic_spline():
    gains = augment_signal(NOISE, "magnitude_warp") / NOISE
    spline = CubicSpline(np.arange(0, 301, 60), gains[..., ::60], axis=2, bc_type="natural")
    np.testing.assert_allclose(gains, spline(np.arange(301)), atol=1e-9)
    assert gains[..., ::60].std() == pytest.approx(0.2, rel=0.05)


@pytest.mark.parametrize("name", ["time_warp", "window_warp", "window_slice", "time_shift", "permutation"])
def test_channels_share_one_warp_path(name):
    samples = augment_signal(RAMPS, name)
    np.testing.assert_allclose(samples[:, 1], 5 - 3 * samples[:, 0], atol=1e-9)
    assert np.abs(samples[:, 0] - TIME).max(1).min() > 0.9


def test_time_warp_is_smooth_monotonic_and_preserves_end_points():
    warp_paths = augment_signal(RAMPS, "time_warp")[:, 0]
    np.testing.assert_allclose(warp_paths[:, [0, -1]] - [0, 999], 0, atol=1e-9)
    assert np.abs(np.diff(warp_paths, 2)).max() < 0.02 and 0.12 < np.diff(warp_paths).std() < 0.25
    assert np.diff(augment_signal(RAMPS, "time_warp", sigma=5)[:, 0]).min() > 0


def test_window_slice_stretches_nine_tenths():
    warp_paths = augment_signal(RAMPS, "window_slice")[:, 0]
    np.testing.assert_allclose(np.diff(warp_paths), 0.9)
    assert stats.kstest(warp_paths[:, 0], stats.uniform(0, 99.9).cdf).pvalue > 0.01


def test_window_warp_halves_or_doubles_a_tenth():
    factors = set()
    for speeds in np.diff(augment_signal(RAMPS, "window_warp")[:, 0]):
        window = speeds[~np.isclose(speeds, np.median(speeds))]
        assert window.sum() == pytest.approx(100, abs=4)
        factors.add(round(np.median(speeds) / np.median(window), 6))
    assert factors == {0.5, 2}


def test_time_shift_is_integer_and_pads_by_reflection():
    mirrored, samples = np.pad(NOISE, ((0, 0), (30, 30)), "reflect"), augment_signal(NOISE, "time_shift", 30)
    shifts = [
        next(k - 30 for k in range(61) if np.allclose(sample, mirrored[:, k : k + 301])) for sample in samples
    ]
    assert min(shifts) < -15 and max(shifts) > 15


def test_permutation_reorders_two_to_five_equal_segments():
    warp_paths = augment_signal(RAMPS, "permutation")[:, 0]
    assert (np.sort(warp_paths) == TIME).all()
    assert set(warp_paths[:, 1:][np.diff(warp_paths) != 1]) == {
        1000 * k // n for n in range(2, 6) for k in range(n)
    }


def test_rotate_applies_one_proper_rotation_to_all_triples():
    angles = []
    for sample in augment_signal(NOISE, "rotate", 50, degrees=40):
        matrix = sample[:3] @ np.linalg.pinv(NOISE[:3])
        np.testing.assert_allclose(matrix @ matrix.T, np.eye(3), atol=1e-9)
        np.testing.assert_allclose(matrix @ NOISE[3:], sample[3:], atol=1e-9)
        angles.append(np.degrees(np.arccos((np.trace(matrix) - 1) / 2)))
    assert 35 < max(angles) <= 40


def test_drawing_rotates_about_centroid_and_preserves_other_channels():
    drawing = NOISE[:3] + 100
    for sample in augment_signal(drawing, "rotate", 5, drawing=True):
        original, rotated = (
            [1, 1j] @ (xy[:2] - drawing[:2].mean(1, keepdims=True)) for xy in (drawing, sample)
        )
        np.testing.assert_allclose(
            rotated, original * np.exp(1j * np.angle(rotated[0] / original[0])), atol=1e-9
        )
        assert (sample[2] == drawing[2]).all() and not np.allclose(sample, drawing)


def test_channel_swap_exchanges_groups():
    assert (augment_signal(NOISE, "channel_swap", 3) == NOISE[[3, 4, 5, 0, 1, 2]]).all()
    assert (augment_signal(NOISE, "channel_swap", 3, groups=[[0], [5]]) == NOISE[[5, 1, 2, 3, 4, 0]]).all()


@pytest.mark.parametrize("name", ["rotate", "channel_swap"])
@pytest.mark.parametrize("groups", [None, [[0, 1], [1, 2]], [[0, 9]], [[0, 1], [2]], [[]]])
def test_invalid_groups_are_rejected(name, groups):
    with pytest.raises(InputError, match=r"recipe\.groups"):
        augment_signal(NOISE[:5], name, groups=groups)


@pytest.mark.parametrize("length", [300, 301])
def test_surrogate_preserves_spectra_and_cross_spectra(length):
    real, samples = NOISE[:, :length], augment_signal(NOISE[:, :length], "surrogate", 3)
    for sample in samples:
        original_spectrum, spectrum = np.fft.rfft(real), np.fft.rfft(sample)
        np.testing.assert_allclose(
            spectrum * spectrum[0].conj(), original_spectrum * original_spectrum[0].conj(), atol=1e-8
        )
        assert abs(np.corrcoef(sample.ravel(), real.ravel())[0, 1]) < 0.3


def test_gaussian_noise_std_equals_class_standard_error():
    cohort = build_table_cohort()
    rows = np.array([recording.values[:, 0] for recording in cohort.recordings])
    samples = collect_samples(fit_named_recipe(DonorPool(cohort), "gaussian", per_class="200x"))
    noise = np.array([row[:, 0] - rows[donor] for label, row, (donor,) in samples if label == "b"])
    assert len(noise) == 2400
    np.testing.assert_allclose(noise.std(0), [*stats.sem(rows[1::2, :3]), 0], rtol=0.05)


def test_mixup_is_convex_combination_of_donors():
    cohort = build_table_cohort()
    for _, row, donors in collect_samples(fit_named_recipe(DonorPool(cohort), "mixup", per_class=30)):
        first, partner = (cohort.recordings[donor].values[:3, 0] for donor in donors)
        weights = (row[:3, 0] - partner) / (first - partner)
        assert np.ptp(weights) < 1e-3 and 0.5 <= weights[0] <= 1


@pytest.mark.parametrize("name", ["spawner", "dba"])
def test_dtw_averages_preserve_misaligned_peaks(name):
    def make_peak(centre, length, sign):
        return [sign * np.exp(-(((np.linspace(0, 1, length) - centre) / 0.01) ** 2))]

    X = [
        make_peak(centre, length, sign)
        for centre, length in ((0.47, 400), (0.5, 500), (0.53, 450))
        for sign in (1, -1)
    ]
    samples, signs = synth.augment(X, [1, -1] * 3, recipe=name, per_class=30)
    heights = np.array([(sign * sample).max() for sample, sign in zip(samples, signs, strict=True)])
    assert np.median(heights) > 0.9
    assert all((sign * sample).min() > -0.05 for sample, sign in zip(samples, signs, strict=True))


@given(st.integers(1, 30), st.integers(1, 30), st.sampled_from([0.01, 0.2, 1.0]), st.integers(0, 99))
def test_dtw_path_has_minimum_cost_within_band(rows, columns, band, seed):
    rng = np.random.default_rng(seed)
    first, second = rng.standard_normal((2, rows)), rng.standard_normal((2, columns))
    costs = ((first[:, :, None] - second[:, None]) ** 2).sum(0)
    radius = max(int(band * columns), columns // max(rows - 1, 1) + 1)
    totals = np.full((rows + 1, columns + 1), np.inf)
    totals[0, 0] = 0
    for (i, j), cost in np.ndenumerate(costs):
        if abs(j - np.rint(np.linspace(0, columns - 1, rows)[i])) <= radius:
            totals[i + 1, j + 1] = cost + min(totals[i, j], totals[i, j + 1], totals[i + 1, j])
    path = compute_dtw_path(first, second, band)
    assert set(map(tuple, np.diff(path).T)) <= {(0, 1), (1, 0), (1, 1)}
    assert costs[path].sum() == pytest.approx(totals[-1, -1])


def test_gan_learns_classes_and_preserves_torch_state():
    import torch

    rng, y = np.random.default_rng(0), np.arange(16) % 2
    shapes = np.sin(2 * np.pi * np.c_[[1, 3]] * np.linspace(0, 1, 64))
    X = np.float32(shapes[y, None] * rng.uniform(0.7, 1.3, (16, 1, 1)))
    state, threads = torch.get_rng_state(), torch.get_num_threads()

    def compute_error(steps):
        samples, labels = synth.augment(X, y, recipe="cgan", steps=steps, per_class=20)
        assert samples[labels == 0].std(0).mean() > 0.02
        return np.std(samples[:, 0] - shapes[labels])

    assert compute_error(300) < 0.35 < 0.6 < compute_error(1)
    assert torch.equal(state, torch.get_rng_state()) and threads == torch.get_num_threads()

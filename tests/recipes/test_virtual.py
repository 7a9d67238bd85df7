"""The default recipe generates new subjects within the physical limits of the recordings."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import expm, logm
from scipy.signal import lfilter

import synth
from synth.decomposition.signatures import (
    SHRINKAGE,
    assign_modes_to_bands,
    compute_band_centres,
    compute_band_weights,
    compute_signature,
)
from synth.features.statistics import compute_matrix_exponential
from synth.quality.spiral import spiral_error
from synth.recipes.imf.perturbation import select_other_subjects
from synth.recipes.kernels.virtual import add_product, interpolate_lanczos
from tests.recipes.pools import build_pool, collect_samples, fit_named_recipe
from tests.recipes.test_carrier import make_tremor_cohort, measure_tremor

RNG = np.random.default_rng(0)
CENTRES = compute_band_centres(np.array([100.0]), np.array([4096]))


def draw_ar1_noise(rng, *shape):
    return lfilter([1], [1, -0.8], rng.standard_normal(shape))


def test_signature_has_tone_amplitude_and_channel_correlation():
    rng, time = np.random.default_rng(0), np.arange(4096) / 100
    tone = compute_signature(np.array([5 + 3 * np.sin(2 * np.pi * CENTRES[4] * time)]), 100, CENTRES)
    assert tone.size[:, 0].argmax() == 4 and tone.level == pytest.approx(5, abs=0.01)
    assert np.exp(tone.size[4, 0]) == pytest.approx(3 / np.sqrt(2), rel=0.01)
    noise = np.linalg.cholesky([[1, 0.8], [0.8, 1]]) @ rng.standard_normal((2, 4096))
    shrunk = 0.8 * (1 - SHRINKAGE)
    np.testing.assert_allclose(
        compute_signature(noise, 100, CENTRES).pattern[1], logm([[1, shrunk], [shrunk, 1]]) / 2, atol=0.03
    )


@given(st.integers(0, 999), st.integers(1, 400), st.integers(1, 4))
def test_assigned_modes_sum_to_signal_and_weights_sum_to_one(seed, length, channels):
    values = 7 + draw_ar1_noise(np.random.default_rng(seed), channels, length)
    modes, weights = assign_modes_to_bands(
        values, synth.decompose(values, units=["g"] * channels)["imf"].values, 100, CENTRES
    )
    np.testing.assert_allclose(modes.sum(0), values - values.mean(1, keepdims=True), atol=1e-9)
    np.testing.assert_allclose(weights.sum(0), 1)
    assert compute_band_weights(CENTRES, CENTRES) == pytest.approx(np.eye(len(CENTRES)))


def test_matrix_exponential_and_interpolation_match_closed_forms():
    matrices = 0.3 * RNG.standard_normal((5, 6, 6))
    np.testing.assert_allclose(
        compute_matrix_exponential(matrices), [expm(matrix) for matrix in matrices], atol=1e-3
    )
    times, out = np.linspace(5, 90, 100), np.empty((1, 100))
    interpolate_lanczos(np.sin(1.5 * np.arange(100.0))[None], times, out)
    np.testing.assert_allclose(out[0], np.sin(1.5 * times), atol=0.02)


@given(st.lists(st.integers(0, 3), min_size=1, max_size=12), st.floats(0, 0.999))
def test_next_donor_is_another_subject_if_available(codes, draw):
    subjects, members = np.array(codes), np.arange(len(codes))
    selected = select_other_subjects(members, members, subjects, np.full(len(members), draw))
    assert (selected != members).all() and (selected >= 0).all() == (len(codes) > 1)
    assert (subjects[selected] != subjects).all() == (len(set(codes)) > 1)


def test_zero_strength_and_pace_reproduce_first_donor():
    X = draw_ar1_noise(RNG, 6, 3, 200)
    samples, _, donors = synth.augment(X, [0] * 6, strength=0, pace=0, per_class=12, return_donors=True)
    np.testing.assert_allclose(samples, X[donors[:, 0]], atol=0.01)


def test_samples_preserve_class_mean_and_variance():
    amplitudes = np.exp(0.4 * RNG.standard_normal((24, 2, 1)) + np.repeat([0, 2], 12)[:, None, None])
    X, y = amplitudes * draw_ar1_noise(RNG, 24, 2, 400), np.repeat([0, 1], 12)
    samples, labels, donors = synth.augment(X, y, per_class=240, return_donors=True)
    real, synthetic = np.log(X.std(2)), np.log(samples.std(2))
    assert (synthetic - real[donors[:, 0]]).std() > 0.25
    for label in (0, 1):
        np.testing.assert_allclose(synthetic[labels == label].mean(0), real[y == label].mean(0), atol=0.1)
        np.testing.assert_allclose(synthetic[labels == label].std(0) / real[y == label].std(0), 1.1, atol=0.3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_undeclared_bounds_are_respected(dtype):
    rng, time = np.random.default_rng(1), np.arange(600)
    steps = np.sin(time / rng.uniform(14, 18, (12, 1)) + rng.uniform(0, 7, (12, 1))).clip(0)
    force = rng.uniform(300, 900, (12, 1)) * steps * (1 + 0.05 * rng.standard_normal(steps.shape))
    oxygen = (98 + rng.uniform(0.3, 2, (12, 1)) * draw_ar1_noise(rng, 12, 600)).clip(max=100)
    X = np.stack([force, oxygen], 1).astype(dtype)
    samples, _ = synth.augment(X, [0, 1] * 6, per_class=50)
    assert samples[:, 0].min() >= 0 and samples[:, 1].max() <= 100
    assert np.mean(samples[:, 0] < 20) == pytest.approx(
        np.mean(force < 20), abs=0.05
    )  # the baseline is preserved
    assert synth.augment(X, [0, 1] * 6, recipe="graft", per_class=50)[0][:, 1].max() > 100


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("width", [3, 12])
def test_evoked_response_preserves_latency_and_amplitude(declared, width):
    rng, y = np.random.default_rng(2), np.arange(120) % 2
    response = 2.25 * np.exp(-0.5 * ((np.arange(250) - 125) / width) ** 2)
    X = 0.6 * draw_ar1_noise(rng, 120, 2, 250) + y[:, None, None] * response
    samples, labels = synth.augment(X, y, subjects=np.arange(120) // 10, per_class=240, time_locked=declared)
    real, synthetic = X[y == 1].mean((0, 1)), samples[labels == 1].mean((0, 1))
    assert abs(synthetic.argmax() - real.argmax()) <= width // 3 and synthetic.max() == pytest.approx(
        real.max(), rel=0.12
    )
    assert np.abs(samples[labels == 0].mean((0, 1))).max() < 0.5


@pytest.mark.parametrize("width", [2, 15])
def test_single_event_stays_unique_and_near_its_time(width):
    rng, time = np.random.default_rng(3), np.arange(1000)
    times = rng.integers(60, 940, 16)
    X = 0.2 * rng.standard_normal((16, 1, 1000)) + 5 * np.exp(
        -0.5 * ((time - times[:, None, None]) / width) ** 2
    )
    samples, _, donors = synth.augment(X, [0] * 16, per_class=64, return_donors=True)
    is_distant = np.abs(time - times[donors[:, 0], None]) > 30 + 3 * width
    assert (samples[:, 0].max(1) > 2.5).all() and samples[:, 0][is_distant].max() < 2


@pytest.mark.parametrize("event_index", [4, 995])
def test_edge_event_is_neither_dropped_nor_duplicated(event_index):
    X = 0.2 * np.random.default_rng(3).standard_normal((16, 1, 1000))
    X += 5 * np.exp(-0.5 * ((np.arange(1000) - event_index) / 1.5) ** 2)
    X[1::2] = X[1::2, :, ::-1]
    samples, _ = synth.augment(X, [0] * 16, per_class=64)
    assert (np.diff(samples[:, 0] > 2.5, prepend=False, append=False).sum(1) == 2).all()


def test_spiral_shape_and_tremor_frequency_are_preserved():
    pool = build_pool(make_tremor_cohort(), "memd")
    samples = collect_samples(fit_named_recipe(pool, "virtual", per_class=40))
    tremors = {
        label: np.array([measure_tremor(xy) for sample_label, xy, _ in samples if sample_label == label])
        for label in pool.cohort.labels
    }
    assert np.abs(tremors["patient"][:, 0] - 6).max() < 0.35
    assert tremors["control"][:, 1].max() < tremors["patient"][:, 1].min() / 2
    assert max(spiral_error(xy) for _, xy, _ in samples) < 2 * max(
        spiral_error(recording.values) for recording in pool.cohort.recordings
    )


def test_mirroring_requires_declared_sensors_and_symmetric_classes():
    rng, y = np.random.default_rng(4), np.arange(24) % 2
    sensors = {"left": {"channels": ["l"], "mirror": "right"}, "right": ["r"]}

    def compute_side_agreement(is_left_dominant, **options):
        X = draw_ar1_noise(rng, 24, 2, 200) * np.where(is_left_dominant[:, None], [30, 1], [1, 30])[..., None]
        samples, _, donors = synth.augment(
            X, y, channels=["l", "r"], units="g", strength=0, return_donors=True, **options
        )
        return np.mean((samples[:, 0].std(1) > samples[:, 1].std(1)) == is_left_dominant[donors[:, 0]])

    assert compute_side_agreement(np.arange(24) % 4 < 2) == 1
    assert compute_side_agreement(np.arange(24) % 4 < 2, sensors=sensors) == pytest.approx(0.5, abs=0.12)
    assert compute_side_agreement(y == 1, sensors=sensors) == 1


@pytest.mark.parametrize(("recording_count", "count"), [(8, 100), (80, 200), (400, 300)])
def test_auto_count_scales_with_cohort_size(recording_count, count):
    X = RNG.standard_normal((recording_count, 1, 8))
    assert (
        len(synth.augment(X, np.arange(recording_count) % 2, recipe="duplicate", per_class="auto")[0])
        == 2 * count
    )


def test_real_gait_samples_are_within_bounds_and_not_copies(public_data):
    split = synth.split(
        synth.load_cohort("gaitpdb", root=public_data / "gaitpdb", where={"site": "Ga"}, rate=50, bounds={})
    )
    data = synth.make(split, per_class=30)
    assert data["signal"].min() >= min(item.values.min() for item in split.training.recordings)
    report = synth.report(split, data)
    assert report.measures.filter(like="Very close", axis=0)["synthetic"].max() <= 0.5
    _, bounds, copying = report.verdict
    assert bounds.is_good and copying.sentence.startswith("No sample is an exact copy.")
    assert not copying.is_good  # the samples keep their donors' waveforms, so membership attacks succeed
    assert report.html.index("Verdict") < report.html.index("Fidelity")


def test_beat_intervals_stay_regular():
    rng, time = np.random.default_rng(0), np.arange(1200)
    X = [
        [np.exp(-(((((time + rng.integers(60)) % period) - 10) / 2.5) ** 2))] for period in (62, 75, 90, 100)
    ]
    for (signal,) in synth.augment(
        np.array(X) + 0.005 * rng.standard_normal((4, 1, 1200)), [0] * 4, per_class=24
    )[0]:
        intervals = np.diff(np.flatnonzero(np.diff(1 * (signal > signal.max() / 2)) > 0))
        assert np.abs(np.diff(intervals)).max() <= 3


def test_tremor_is_preserved_across_frequencies():
    rng, time, frequency = np.random.default_rng(5), np.arange(800) / 100, np.linspace(4, 12, 10)
    X = 0.1 * rng.standard_normal((10, 1, 800)) + np.sin(
        2 * np.pi * frequency[:, None, None] * time + 7 * rng.random((10, 1, 1))
    )
    samples, _, donors = synth.augment(X, [0] * 10, rate=100, per_class=100, return_donors=True)
    assert samples.std(2).min() > 0.5 * X.std(2).min()
    np.testing.assert_allclose(
        np.abs(np.fft.rfft(samples[:, 0])).argmax(1) / 8, frequency[donors[:, 0]], rtol=0.08
    )


@pytest.mark.parametrize("shape", [(1, 1, 5), (3, 7, 513), (2, 8, 1100)])
def test_mixing_kernel_matches_matmul(shape):
    (channel_count, row_count, length), rng = shape, np.random.default_rng(0)
    matrix = rng.standard_normal((channel_count, row_count), np.float32)
    matrix[0, 1:] = 0  # groups of zeros are skipped
    rows, out = rng.standard_normal((row_count, length), np.float32), np.ones(shape[::2], np.float32)
    add_product(matrix, rows, out)
    np.testing.assert_allclose(out, 1 + matrix @ rows, atol=1e-5)

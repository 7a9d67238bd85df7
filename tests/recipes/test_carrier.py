from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import butter, sosfiltfilt

import synth
from synth.cohort.types import Cohort, Traits
from synth.core.arrays import Modes
from synth.errors import InputError
from synth.recipes.training_data import DonorPool
from tests.builders import make_recording, make_tone_cohort
from tests.recipes.pools import build_pool, collect_samples, fit_named_recipe, replace_recordings

RATE = 50.0
PEN = Traits(("x", "y"), ("mm", "mm"), drawing=True)
for_each_recipe = pytest.mark.parametrize("name", ["carrier", "graft"])


def make_spiral(seconds, rate=RATE):
    time = np.arange(0, seconds, 1 / rate)
    angle = 6 * np.pi * time / seconds
    return time, 3 * angle * np.array([np.cos(angle), np.sin(angle)])


def make_tremor_cohort(rates=(RATE,)):
    """Return spirals of 10 to 40 s. Each patient has a 6 Hz tremor along a random axis."""
    rng, recordings = np.random.default_rng(0), []
    for index, seconds in enumerate(np.linspace(10, 40, 10)):
        rate = rates[index % len(rates)]
        time, values = make_spiral(seconds, rate)
        amplitude, axis = index % 2 * rng.uniform(1, 1.5), rng.uniform(0, np.pi)
        values += amplitude * np.c_[[np.cos(axis), np.sin(axis)]] * np.sin(12 * np.pi * time + index)
        values += 0.05 * rng.standard_normal(values.shape)
        recordings.append(make_recording(f"s{index}", ("control", "patient")[index % 2], values, rate=rate))
    return Cohort(tuple(recordings), PEN)


def measure_tremor(values, rate=RATE):
    """Return the peak frequency and the RMS amplitude above 3 Hz."""
    fast = sosfiltfilt(butter(4, 3, "high", fs=rate, output="sos"), values)[:, int(rate) : -int(rate)]
    power = (np.abs(np.fft.rfft(fast)) ** 2).sum(0)
    return np.fft.rfftfreq(fast.shape[1], 1 / rate)[power.argmax()], np.sqrt(fast.var(1).sum())


def assert_tremor_is_preserved(pool, name="carrier", **settings):
    real = {label: [] for label in pool.cohort.labels}
    for recording in pool.cohort.recordings:
        real[recording.label].append(measure_tremor(recording.values, recording.rate)[1])
    for batch in fit_named_recipe(pool, name, per_class=20, **settings).batches():
        frequency, amplitudes = np.transpose(
            list(map(measure_tremor, batch.to_signals(), batch.rates, strict=True))
        )
        assert amplitudes.max() < max(real[batch.label]) * (1.03 if batch.label == "patient" else 1.25)
        if batch.label == "patient":
            assert amplitudes.min() > 0.97 * min(real["patient"]) and np.abs(frequency - 6).max() < 0.35


@pytest.fixture(scope="module")
def pool():
    return build_pool(make_tremor_cohort(), "memd")


@pytest.mark.parametrize("settings", [{}, {"turn": True}, {"band": [3, 12]}, {"shift": False}])
@for_each_recipe
def test_tremor_frequency_and_amplitude_are_preserved(pool, name, settings):
    assert_tremor_is_preserved(pool, name, **settings)


@for_each_recipe
def test_frequency_is_preserved_across_rates(name):
    assert_tremor_is_preserved(build_pool(make_tremor_cohort(rates=(50.0, 64.0, 80.0))), name)


def test_mode_mixing_does_not_drop_or_duplicate_tremor(pool):
    mixed = []
    for recording in pool.cohort.recordings:
        fast = recording.values - sosfiltfilt(butter(4, 2, fs=RATE, output="sos"), recording.values)
        fast *= np.clip(3 * np.sin(np.arange(recording.length) / RATE), 0, 1)  # simulates mode mixing
        mixed.append(Modes(np.array([fast, recording.values - fast]), 0 * fast, np.zeros(2, bool)))
    assert_tremor_is_preserved(DonorPool(pool.cohort, mixed))


def test_periodic_extension_is_continuous(pool):
    max_step = max(np.abs(np.diff(recording.values)).max() for recording in pool.cohort.recordings)
    assert (
        max(
            np.abs(np.diff(signal)).max()
            for _, signal, _ in collect_samples(fit_named_recipe(pool, "carrier"))
        )
        < 1.15 * max_step
    )


def test_only_the_band_changes():
    pool = build_pool(make_tone_cohort(lengths=(400, 400)))
    for label, signal, donors in collect_samples(
        fit_named_recipe(pool, "carrier", band=[6, 14], per_class=6)
    ):
        change = np.std(signal - pool.cohort.recordings[donors[0]].values)
        assert change < 0.25 if label == "slow" else change > 0.25  # 3 Hz stays, 9 Hz is swapped


def test_share_swaps_the_fastest_slots():
    pool = build_pool(make_tone_cohort(lengths=(200, 200)), {"name": "memd", "max_modes": 4, "directions": 8})
    for _, signal, (carrier, donor) in collect_samples(
        fit_named_recipe(pool, "carrier", share=0.5, shift=False, per_class=6)
    ):
        swap = (pool.modes[donor].imf[:2] - pool.modes[carrier].imf[:2]).sum(0)
        np.testing.assert_allclose(signal, pool.cohort.recordings[carrier].values + swap, atol=1e-5)


def test_turn_preserves_tremor_angle_to_stroke():
    recordings = []
    for seconds in 10, 13, 17:
        time, values = make_spiral(seconds)
        dx, dy = np.gradient(values, axis=1)
        normal = np.array([-dy, dx]) / np.hypot(dx, dy)
        recordings.append(make_recording(f"s{seconds}", "a", values + normal * np.sin(12 * np.pi * time)))
    pool = build_pool(Cohort(tuple(recordings), PEN))

    def compute_tangential_fraction(turn):
        fitted, fractions = fit_named_recipe(pool, "carrier", turn=turn, per_class=12), []
        for index in range(12):
            (_, _, slow), (_, _, fast) = fitted.get_components("a", index)
            stroke = np.gradient(slow, axis=1)
            fractions.append(((fast * stroke).sum(0) / np.hypot(*stroke)).var() / fast.var(1).sum())
        return np.mean(fractions)

    assert compute_tangential_fraction(True) < 0.1 < 0.3 < compute_tangential_fraction(False)


def test_donors_match_on_a_covariate(pool):
    cohort = replace_recordings(
        pool.cohort,
        lambda index, recording: {"covariates": {"hand": "LR"[index // 4 % 2], "age": 5.0 * index}},
    )
    pool = replace(pool, cohort=cohort)
    assert all(
        carrier // 4 % 2 == donor // 4 % 2
        for *_, (carrier, donor) in collect_samples(fit_named_recipe(pool, "carrier", match="hand"))
    )
    differences = {
        abs(carrier - donor)
        for *_, (carrier, donor) in collect_samples(fit_named_recipe(pool, "carrier", match="age", within=20))
    }
    assert differences == {2, 4}
    with pytest.raises(InputError, match="Did you mean hand"):
        fit_named_recipe(pool, "carrier", match="hands")


def test_heartbeat_shape_and_period_are_preserved():
    rng, time, X = np.random.default_rng(0), np.arange(1000) / 100, []
    periods = 0.62, 0.75, 0.9, 1.0
    for period in periods:
        phase = (time + rng.random()) % period
        beats = np.exp(-(((phase - 0.1) / 0.02) ** 2)) + 0.3 * np.exp(-(((phase - 0.35) / 0.05) ** 2))
        X.append([beats + 0.1 * np.sin(time + 6 * rng.random()) + 0.005 * rng.standard_normal(1000)])
    for (signal,) in synth.augment(np.float32(X), [0] * 4, recipe="graft", per_class=24)[0]:  # no rate
        peaks = np.flatnonzero(np.diff(1 * (signal > 0.6)) > 0)
        assert min(np.abs(np.diff(peaks) / 100 - period).max() for period in periods) < 0.03
        t_waves = [signal[peak + 26] - signal[peak + 12] for peak in peaks[:-1]]
        assert min(t_waves) > 0.15 and max(t_waves) < 0.45


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"band": [9, 4]}, "is empty"),
        ({"band": [30, 40]}, "nothing above 25 Hz"),
        ({"band": [4, 9], "share": 0.5}, "only one"),
        ({"turn": True}, "pen drawings"),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises(InputError, match=message):
        fit_named_recipe(build_pool(make_tone_cohort(), "dct"), "carrier", **settings)

"""Borrowing moves another lab's subjects to the local device, and weighs that lab."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import resample_poly
from scipy.spatial.transform import Rotation

import synth
from synth.cohort.channels.mapping import map_channels
from synth.cohort.types import Bound, Sensor, Traits
from synth.decomposition.signatures import compute_band_centres, compute_signature
from synth.errors import InputError
from synth.pipeline.execution import ExecutionContext
from synth.pipeline.external import open_external_sources
from synth.pipeline.modes import decompose_recordings
from synth.pipeline.resolution import resolve_plugin
from synth.pipeline.transfer import transfer_sources
from synth.recipes.transfer.placements import list_placements
from synth.recipes.transfer.registration import rotate_signatures
from tests.pipeline.cohort_files import DECLARATION, write_subject

LABELS = np.array(["lie", "stand", "walk"])
GRAVITY = np.array([[-0.3, 0.3, 0.9], [0.9, -0.3, -0.3], [0.95, 0.3, 0]])  # (class, axis)
AMPLITUDES = np.array([[0.02, 0.04, 0.08], [0.08, 0.04, 0.02], [0.4, 0.1, 0.2]])
AXES = {"channels": ["x", "y", "z"], "units": "g", "sensors": {"acc": ["x", "y", "z"]}}
RING = {"sensors": {"band": {"channels": "*", "kind": "ring"}}}


def make_signals(seed, subject_count, amplitudes=AMPLITUDES, levels=GRAVITY, length=128):
    """Return (subject, class, channel, time) white noise with a random gain for each subject."""
    rng = np.random.default_rng(seed)
    gains = np.exp(0.1 * rng.standard_normal((subject_count, 1, 1, 1))) * amplitudes[..., None]
    return levels[..., None] + gains * rng.standard_normal((subject_count, *amplitudes.shape, length))


def make_lab(signals, prefix="lab", *, labels=None, rate=50, **options):
    subjects = np.repeat([f"{prefix}{index}" for index in range(len(signals))], signals.shape[1])
    labels = np.resize(LABELS[: signals.shape[1]], len(subjects)) if labels is None else labels
    return synth.Cohort.from_arrays(np.concatenate(signals), labels, subjects=subjects, rate=rate, **options)


@cache
def make_local_lab():
    return make_lab(make_signals(0, 3), "own", **AXES)


def make_dataset(borrow, local=None, per_class=24):
    return synth.make(local or make_local_lab(), borrow=borrow, decompose="dct", per_class=per_class)


def move_lab(lender, local):
    method, context = resolve_plugin("decompose", "dct"), ExecutionContext()
    sources = open_external_sources(lender, method, context)
    (rows,), _ = transfer_sources(sources, local, decompose_recordings(local, method, context))
    return rows


def sum_modes(rows):
    return np.array([modes.imf.sum(0) + modes.residue for modes, _ in rows.recordings])


def find_borrowed_samples(dataset):
    """Slot 0 is the carrier, and slot 3 is the first donor if that is another recording."""
    return np.char.startswith(dataset["donor_subject"].values[:, [0, 3]].astype(str), "lab").any(1)


def join_marks(dataset):
    return " ".join(dataset.attrs["marks"].values())


@given(st.integers(0, 23), st.integers(0, 100))
def test_rotated_signature_equals_signature_of_rotated_signal(index, seed):
    rng, centres = np.random.default_rng(seed), compute_band_centres(np.array([50.0]), np.array([256]))
    values = rng.standard_normal((3, 3)) @ rng.standard_normal((3, 256)) + rng.standard_normal((3, 1))
    matrix, signature = (
        list_placements(make_local_lab().traits)[index],
        compute_signature(values, 50, centres),
    )
    actual = rotate_signatures(signature.from_sequence([signature]), matrix).take(0)
    for field, expected in zip(actual, compute_signature(matrix @ values, 50, centres), strict=True):
        np.testing.assert_allclose(field, expected, atol=1e-4)


def test_placements_are_the_symmetries_of_declared_sensors():
    traits = make_local_lab().traits
    expected = Rotation.create_group("O").as_matrix().round().astype(int)
    assert {*map(bytes, list_placements(traits).astype(int))} == {*map(bytes, expected)}
    assert len(list_placements(replace(traits, bounds=(Bound("x", 0, None),)))) == 1
    for kind, count in {"ring": 6, "bipolar": 8, "array": 1}.items():
        assert len(list_placements(replace(traits, sensors=(Sensor("s", traits.channels, kind),)))) == count


@pytest.mark.parametrize("signatures", [False, True])
def test_samples_of_rotated_lab_have_local_gravity_and_amplitudes(tmp_path, signatures):
    rotations = (
        Rotation.create_group("O").as_matrix()[[5, 5, 5, 5, 9, 20]]
        @ Rotation.from_rotvec([0, 0, 0.5]).as_matrix()
    )
    lender = make_lab(
        9.80665 * rotations[:, None] @ make_signals(1, 6),
        channels=["a1", "a2", "a3"],
        units="m/s^2",
        sensors={"imu": "a*"},
    )
    if signatures:
        store = synth.decompose_cohort(lender, method="dct")
        lender = synth.pack(store, tmp_path / "lent.zip", key=tmp_path / "key", signatures=True)
    data = make_dataset({"pack" if signatures else "cohort": lender, "weight": 3})
    is_borrowed = data["donor_subject"].values[:, 3] != "" if signatures else find_borrowed_samples(data)
    assert is_borrowed.mean() > 0.6
    for label, gravity, amplitudes in zip(LABELS, GRAVITY, AMPLITUDES, strict=True):
        samples = data["signal"].values[is_borrowed & (data["label"].values == label)]
        np.testing.assert_allclose(samples.mean((0, 2)), gravity, atol=0.12)
        np.testing.assert_allclose(np.log(samples.std(2)).mean(0), np.log(amplitudes), atol=0.35)
    for text in ("a1 as x", "unit m/s^2 to g", "acc rotated", "still differ by"):
        assert text in join_marks(data)


def test_each_subjects_ring_is_shifted_back():
    amplitudes, levels = np.exp(np.random.default_rng(0).standard_normal((3, 6))), np.zeros((3, 6))
    signals = make_signals(1, 5, amplitudes, levels)
    shifted = np.array([np.roll(item[:, :: (-1) ** shift], shift, 1) for shift, item in enumerate(signals)])
    rows = move_lab(
        make_lab(3 * shifted, **RING), make_lab(make_signals(0, 2, amplitudes, levels), "own", **RING)
    )
    correlations = [
        np.corrcoef(*pair)[0, 1]
        for pair in zip(*map(np.concatenate, (sum_modes(rows), np.concatenate(signals))), strict=True)
    ]
    assert min(correlations) > 0.999


def test_inverted_lead_is_restored():
    options = {"units": "mV", "sensors": {"ecg": {"channels": "*", "kind": "bipolar"}}}
    own, lent = (np.exp(make_signals(seed, 4, np.array([[0.5], [1.0]]), np.zeros((2, 1)))) for seed in (0, 1))
    lent[::2] *= -1
    values = sum_modes(
        move_lab(make_lab(lent, channels=["I"], **options), make_lab(own, "own", channels=["II"], **options))
    )
    assert (((values - values.mean(2, keepdims=True)) ** 3).mean(2) > 0).all()


@pytest.mark.parametrize(
    ("ratio", "fraction"), [(1, 0.25), (8, 0.85)], ids=["same contrast", "other contrast"]
)
def test_site_offset_and_a_fraction_of_each_class_offset_are_removed(ratio, fraction):
    amplitudes, levels = np.array([[1.0], [2.0]]), np.zeros((2, 1))
    own, lent = (
        make_signals(0, 3, amplitudes, levels),
        make_signals(2, 12, amplitudes * [[5], [5 * ratio]], levels),
    )
    rows = move_lab(make_lab(lent), make_lab(own, "own"))
    own_means, lent_means = (
        np.mean(
            [[compute_signature(values, 50, rows.centres).size for values in item] for item in signals], 0
        )
        for signals in (own, lent)
    )
    residuals = rows.signatures.size.reshape(12, *own_means.shape).mean(0) - own_means
    offsets = lent_means - own_means - (lent_means - own_means).mean(0)
    slope = np.vdot(residuals, offsets) / np.vdot(offsets, offsets)
    np.testing.assert_allclose(residuals, slope * offsets, atol=1e-4)
    assert slope == pytest.approx(1 - fraction, abs=0.15)
    assert (rows.weight > 2) == (ratio == 1)


def test_slower_lab_gets_local_high_frequencies_and_long_recordings_are_cut():
    lent = resample_poly(make_signals(1, 4, length=384), 1, 2, axis=3, padtype="line")
    data = make_dataset(make_lab(lent, rate=25, **AXES))
    assert data["signal"].shape[1:] == (3, 128) and "rate 25 to 50 Hz" in join_marks(data)
    is_carried = np.char.startswith(data["donor_subject"].values[:, 0].astype(str), "lab")
    powers = np.abs(np.fft.rfft(data["signal"].values[is_carried & (data["label"].values == "walk")])) ** 2
    assert 0.5 < powers[..., 36:56].mean() / powers[..., 4:24].mean() < 2
    assert len(move_lab(make_lab(lent, rate=25, **AXES), make_local_lab())) == 3 * 12


def test_levels_beyond_a_local_limit_do_not_give_flat_samples():
    amplitudes, levels = np.array([[0.1], [0.2]]), np.full((2, 1), 5.0)
    lent = make_signals(1, 6, amplitudes, levels) + np.linspace(-2, 2, 6)[:, None, None, None]
    local = make_lab(make_signals(0, 3, amplitudes, levels), "own")
    data = synth.make(local, borrow={"cohort": make_lab(lent), "weight": 3}, decompose="dct", per_class=12)
    assert data["signal"].std("time").min() > 0.03


@pytest.mark.parametrize("options", [AXES, {}], ids=["sensors", "no sensors"])
def test_misleading_lab_has_weight_zero(options):
    local, signals = make_lab(make_signals(0, 3), "own", **options), make_signals(1, 16)
    labels, expected = np.tile(LABELS, 16), make_dataset(None, local, 6)["signal"]
    lenders = {
        "do not tell": make_lab(signals, labels=np.random.default_rng(0).permutation(labels), **options),
        "contradict": make_lab(signals, labels=np.roll(labels, 1), **options),
        "only one": make_lab(signals[:, :1], **options),
    }
    for cause, lender in lenders.items():
        data = make_dataset(lender, local, 6)
        np.testing.assert_array_equal(data["signal"], expected)
        assert "has weight 0" in join_marks(data) and cause in join_marks(data)
    assert find_borrowed_samples(make_dataset(make_lab(signals, **options), local, 6)).mean() > 0.5


@pytest.mark.parametrize("weight", [0.25, 3])
def test_explicit_weight_sets_share_of_samples(weight):
    data = make_dataset(
        {"cohort": make_lab(make_signals(1, 8)[:, :1], **AXES), "weight": weight}, per_class=40
    )
    share = find_borrowed_samples(data)[data["label"].values == "lie"].mean()
    assert share == pytest.approx(weight / (1 + weight), abs=0.08)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight": -1}, "borrow.weight=-1"),
        ({"window": 2}, "not allowed"),
        ({"pack": "a.zip"}, "not allowed"),
    ],
)
def test_invalid_option_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        make_dataset({"cohort": make_local_lab(), **options})


def test_channels_map_by_sensor_kind_and_quantity():
    def make_traits(names, units):
        sensors = tuple(Sensor(name, (f"{name}0", f"{name}1"), "axes") for name in names)
        channels = tuple(channel for sensor in sensors for channel in sensor.channels)
        return Traits(channels, tuple(np.repeat(units, 2)), sensors=sensors)

    indices, factors = map_channels(make_traits("ab", ["deg/s", "g"]), make_traits("cd", ["m/s^2", "rad/s"]))
    assert indices == [2, 3, 0, 1] and factors == pytest.approx(np.repeat([9.80665, np.pi / 180], 2))
    swapped = make_traits("ab", ["rad/s", "g"])
    swapped = replace(
        swapped, sensors=(Sensor("gyro", ("a0", "a1"), "axes"), Sensor("acc", ("b0", "b1"), "axes"))
    )
    assert map_channels(swapped, make_traits("ab", ["g", "rad/s"])).indices == [2, 3, 0, 1]
    assert map_channels(make_traits("ab", ["g", "g"]), make_traits("ba", ["g", "g"])).indices == [2, 3, 0, 1]
    with pytest.raises(InputError, match="has the channels a0, a1, b0, b1"):
        map_channels(make_traits("ab", ["g", "g"]), make_traits("c", ["g"]))


def test_name_cohort_and_store_give_the_same_dataset(cohort_root, run_verb, monkeypatch):
    project = cohort_root.absolute().parents[1]
    (project / "conf/cohort/theirs.yaml").write_text(DECLARATION.replace("my_study", "theirs"))
    for number in range(8):
        write_subject(
            project / "data/theirs", ("control", "tremor")[number % 2], f"other{number}", 50 + number
        )
    monkeypatch.chdir("conf")
    expected = synth.open(run_verb("make", "decompose=dct", "borrow=theirs"))
    assert "other0" in expected["donor_subject"]
    arguments = "borrow.cohort=theirs", "borrow.root=../data/theirs"
    assert synth.open(run_verb("make", "decompose=dct", *arguments)).attrs["id"] == expected.attrs["id"]
    assert "borrow=theirs: " in run_verb("make", "borrow.cohort=theirs", "borrow.root=absent", status=1)
    split, lender = synth.split(synth.load_cohort("mine")), synth.load_cohort("theirs")
    for borrow in ("theirs", lender, synth.decompose_cohort(lender, method="dct")):
        assert synth.make(split, borrow=borrow, decompose="dct", per_class=6).identical(expected)

"""Clocks, counters, ids, triggers and labels are not inputs, and measurements are not mistaken for them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from synth.cohort.readers.roles import find_non_signals, infer_role_from_name
from synth.errors import InputError
from tests.cohort.tables import UNTIMED, join_note_details, make_signal

ROWS = np.arange(200)
NOISE = np.random.default_rng(0).standard_normal((4, 200))
SIGNAL = make_signal(200)
FEATURE_KEYS = {**UNTIMED, "reader": "features", "files": "all.csv", "channels": None}


def format_columns(columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("epoch (ms)", 1_927_875_600_000 + 20 * ROWS),
        ("host", 1.9e9 + np.cumsum(NOISE[0] ** 8)),
        ("a", np.round(ROWS / 0.256)),
        ("a", np.cumsum(10 + NOISE[0])),
        ("a", 40 * (ROWS // 10)),
        ("a", ROWS // 40),
        ("a", (ROWS + 17) % 64),
        ("a", ROWS % 4),
        ("a", np.where(ROWS < 90, ROWS, ROWS + 5000) / 50),
        ("ticks", np.cumsum(NOISE[0] ** 8)),
        ("when", [f"10:25:{row / 10:06.3f}" for row in ROWS]),
        ("Participant ID", ["P07"] * 200),
        ("Marker", [""] * 199 + ["stop"]),
        ("trial", ROWS // 70),
    ],
)
def test_non_signal_column_is_an_input_only_if_named(write_file, load_files, name, values):
    write_file("a/s1.csv", format_columns({"t": ROWS / 100, name: values, "x": SIGNAL[0], "y": SIGNAL[1]}))
    cohort = load_files(channels=None)
    np.testing.assert_array_equal(cohort.recordings[0].values, SIGNAL.astype(np.float32))
    assert f"column {name} is taken for" in join_note_details(cohort)
    if not isinstance(values, list):
        np.testing.assert_allclose(load_files(channels=[name]).recordings[0].values[0], values, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("T", 36 + np.sin(ROWS / 30)),
        ("sample", NOISE[1]),
        ("target", np.sin(ROWS / 9)),
        ("distance", np.cumsum(np.sin(ROWS / 70) ** 2)),
        ("dead", 0 * ROWS),
        ("saturated", 1023 + 0 * ROWS),
        ("triangle", np.abs(ROWS % 40 - 20)),
        ("contact", ROWS // 25 % 2),
        ("drift", ROWS + 3 * NOISE[1]),
    ],
)
def test_measurement_is_kept(name, values):
    assert find_non_signals({"x": [NOISE[0]], name: [values]}, is_signal=True) == {}


@given(st.integers(0, 2**32), st.integers(20, 400), st.sampled_from([0, 1, 2]), st.booleans())
@settings(max_examples=150, derandomize=True, deadline=None)
def test_noise_and_random_walks_are_kept(seed, length, integration_count, is_signal):
    values = np.random.default_rng(seed).standard_normal((3, length))
    for _ in range(min(integration_count, 1)):
        values = values.cumsum(1)
    columns = {name: [row * 10**integration_count] for name, row in zip("xyz", values, strict=True)}
    assert find_non_signals(columns, is_signal=is_signal) == {}


def test_several_recordings_reveal_ids_and_triggers():
    pulses = [np.where(ROWS % 50 == 7, code, 0) for code in (1, 2)]
    columns = {"x": NOISE[:2], "a": [0 * ROWS + 2100, 0 * ROWS + 2101], "b": pulses, "unused": [0 * ROWS] * 2}
    assert find_non_signals(columns, is_signal=True) == {"a": "id", "b": "trigger"}
    assert find_non_signals({"b": pulses}, is_signal=True) == {}


@pytest.mark.parametrize("name", ["Status", "TRIG", "STI 014", "Unnamed: 0", "subjectID", "Time (ms)"])
def test_name_implies_a_role(name):
    assert infer_role_from_name(name)


@pytest.mark.parametrize("name", ["T3", "Fp1", "x", "grid", "Rapid", "reaction time", "event rate", "Nz"])
def test_name_implies_no_role(name):
    assert infer_role_from_name(name) is None


def test_recoded_label_is_not_a_channel(write_file, load_files):
    columns = {"state": np.repeat(["rest", "walk"], 100), "code": np.repeat([7, 3], 100), "x": SIGNAL[0]}
    write_file("s1.csv", format_columns(columns))
    cohort = load_files(**UNTIMED, files="{subject}.csv", source_rate=10, label="state", channels=None)
    assert cohort.traits.channels == ("x",)


def test_feature_table_loses_only_non_features(write_file, load_files):
    classes, shuffled = ROWS % 3, np.random.default_rng(0).permutation(200)
    columns = {"kind": np.array(["a", "b", "c"])[classes], "code": 10 * classes, "is_a": 1 * (classes == 0)}
    columns |= {"key": shuffled, "time": ROWS**2, "reaction time": NOISE[0], "age": np.sort(shuffled % 60)}
    write_file("all.csv", format_columns(columns))
    assert load_files(**FEATURE_KEYS, label="kind").traits.channels == ("is_a", "reaction time", "age")
    write_file("all.csv", format_columns({"score": NOISE[0], "copy": NOISE[0], "x": NOISE[1]}))
    assert load_files(**FEATURE_KEYS, target="score").traits.channels == ("x",)


@pytest.mark.parametrize("channels", [None, ["x"]])
@pytest.mark.parametrize(
    ("name", "codes", "texts"),
    [
        ("sensor", ROWS % 2, ["accel", "gyro"]),
        ("sensor", ROWS // 10 % 2, ["accel", "gyro"]),
        ("k", ROWS % 2, ["0", "1"]),
    ],
)
def test_interleaved_sensors_are_not_one_signal(write_file, load_files, channels, name, codes, texts):
    values = NOISE[0] + 100 * codes
    write_file("a/s1.csv", format_columns({name: np.array(texts)[codes], "x": values}))
    keys = {**UNTIMED, "source_rate": 100, "channels": channels}
    with pytest.raises(InputError, match=f"several sensors, which column {name} tells apart"):
        load_files(**keys)
    [recording] = load_files(**keys, where={name: texts[1]}).recordings
    np.testing.assert_allclose(recording.values[0], values[codes == 1], rtol=1e-6)


def test_unrelated_text_column_does_not_separate_sensors(write_file, load_files):
    write_file("a/s1.csv", format_columns({"quality": np.where(NOISE[1] > 0, "good", "poor"), "x": NOISE[0]}))
    assert load_files(**UNTIMED, source_rate=100, channels=["x"]).recordings[0].length == 200


def test_files_together_reveal_an_unnamed_id_and_trigger(write_file, load_files):
    for number, name in enumerate(["a/s1.csv", "a/s2.csv", "b/s3.csv"]):
        columns = {"batch": 0 * ROWS + number, "din": np.where(ROWS % 50 == 7, number + 1, 0)}
        write_file(name, format_columns(columns | {"x": NOISE[number], "contact": ROWS // 25 % 2}))
    keys = {**UNTIMED, "source_rate": 100, "channels": None}
    assert load_files(**keys).traits.channels == ("x", "contact")
    assert load_files(**keys, discrete=["din"]).traits.channels == ("din", "x", "contact")

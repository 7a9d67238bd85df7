"""Event files, joined files, field templates, sensors and bounds."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from synth.errors import InputError
from tests.cohort.tables import format_table, make_signal

SIGNAL = make_signal(400)


@pytest.fixture
def load_with_events(write_file, load_files):
    write_file("s1.csv", format_table(SIGNAL))

    def write_events_and_load(text, *, epoch=None, **events):
        write_file("s1.events.txt", text)
        return load_files(files="{subject}.csv", events={"file": "{stem}.events.txt", **events}, epoch=epoch)

    return write_events_and_load


@given(st.integers(0, 150), st.integers(20, 100), st.integers(0, 40))
def test_event_units_select_the_same_samples(load_with_events, offset, length, pause):
    spans = [(offset, offset + length, "a"), (offset + length + pause, offset + 2 * length + pause, "b")]
    tables = [
        ("start,stop,label", spans, {"unit": "samples"}),
        ("first,last,label", [(start + 1, stop, name) for start, stop, name in spans], {"first_sample": 1}),
        (
            "Onset,Duration,Stage",
            [(start / 100, (stop - start) / 100, name) for start, stop, name in spans],
            {"unit": "s"},
        ),
    ]
    for header, rows, keys in tables:
        cohort = load_with_events("\n".join([header, *(",".join(map(str, row)) for row in rows), ""]), **keys)
        for recording, (start, stop, label) in zip(cohort.recordings, spans, strict=True):
            assert recording.label == label
            np.testing.assert_allclose(recording.values, SIGNAL[:, start:stop], rtol=1e-6)


def test_epochs_are_cut_around_events_and_time_locked(load_with_events):
    cohort = load_with_events("onset,label\n1,target\n1.3,other\n", unit="s", epoch=[-0.2, 0.6])
    assert cohort.traits.time_locked
    for recording, onset in zip(cohort.recordings, (100, 130), strict=True):
        np.testing.assert_allclose(recording.values, SIGNAL[:, onset - 20 : onset + 60], rtol=1e-6)


def test_out_of_range_event_reports_line_number(load_with_events):
    text = "start,stop,label\n0,1,a\n3,9,b\n"
    with pytest.raises(InputError, match=r"line 3 of s1.events.txt lies past the end"):
        load_with_events(text, unit="s")
    assert [recording.length for recording in load_with_events(text, unit="s", outside="cut").recordings] == [
        100,
        100,
    ]


@pytest.mark.parametrize("row", ["inf,2,a", ",2,a", "3,2,a"])
def test_invalid_event_times_report_line_number(load_with_events, row):
    with pytest.raises(InputError, match="an event in line 3"):
        load_with_events(f"start,stop,label\n0,1,a\n{row}\n", unit="s")


def test_event_unit_is_required(load_with_events):
    with pytest.raises(InputError, match="unknown unit"):
        load_with_events("start,stop,label\n0,1,a\n")


def test_missing_shared_events_file_is_reported_once(write_file, load_files):
    for number in range(3):
        write_file(f"s{number}.csv", format_table(make_signal(seed=number)))
    with pytest.raises(InputError, match=r"labels\.txt") as error:
        load_files(files="{subject}.csv", events={"file": "labels.txt", "unit": "s"})
    assert str(error.value).count("labels.txt") == 1


def test_join_merges_channels_from_several_files(write_file, load_files):
    write_file("a/s1_acc.csv", format_table(SIGNAL))
    write_file("a/s1_gyro.csv", format_table(SIGNAL[::-1] + 1))
    keys = {"files": "{label}/{subject}_{sensor}.csv", "join": "sensor", "channels": None}
    cohort = load_files(**keys)
    assert cohort.traits.channels == ("acc_x", "acc_y", "gyro_x", "gyro_y")
    np.testing.assert_allclose(cohort.recordings[0].values, [*SIGNAL, *(SIGNAL[::-1] + 1)], rtol=1e-6)
    write_file("a/s1_gyro.csv", format_table(SIGNAL[:, :300]))
    with pytest.raises(InputError, match=r"(?s)400.*300|300.*400"):
        load_files(**keys)


def test_templates_derive_subject_and_label(write_file, load_files):
    for seed, name in enumerate(["GaCo01", "JuPt01"]):
        write_file(f"{name}.csv", format_table(make_signal(seed=seed)))
    cohort = load_files(
        files="{site:2}{kind:2}{number}.csv",
        subject="{site}-{number}",
        label="{kind}",
        rename={"Co": "control"},
    )
    assert [
        (recording.subject, recording.label, recording.get_group("site")) for recording in cohort.recordings
    ] == [("Ga-01", "control", "Ga"), ("Ju-01", "Pt", "Ju")]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"sensors": {"wrist": "acc_*"}}, "no channel fits acc_"),
        ({"sensors": {"one": "*", "other": "x"}}, "names the channel x twice"),
        ({"sensors": {"one": {"channels": "x", "mirror": "two"}}}, "names no other sensor"),
        ({"bounds": {"x": [5, 1]}}, "has no room"),
        ({"bounds": {"x": [0, 1]}}, "bounds"),
    ],
)
def test_invalid_sensors_and_bounds_are_rejected(write_file, load_files, keys, message):
    write_file("a/s1.csv", format_table())
    with pytest.raises(InputError, match=message):
        load_files(**keys)

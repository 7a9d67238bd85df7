import edfio
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from synth.cohort.prepare.records import compute_fingerprint
from synth.cohort.sources.discovery import list_source_files
from synth.errors import InputError
from tests.cohort.tables import UNTIMED, join_note_details, make_signal

SIGNAL = np.round(make_signal(200))
NAMED = {"columns": ["x", "y"], "source_rate": 100}


def format_rows(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def write_wfdb(path):
    SIGNAL.T.astype("<i2").tofile(path.with_suffix(".dat"))
    signals = "".join(f"{path.stem}.dat 16 1/mV 16 0 0 0 0 {name}\n" for name in "xy")
    path.write_text(f"{path.stem} 2 100 200\n{signals}")


def write_edf(path, events=(), unit="mV"):
    file_class, signal_class = (
        (edfio.Bdf, edfio.BdfSignal) if path.suffix == ".bdf" else (edfio.Edf, edfio.EdfSignal)
    )
    signal_options = {
        "physical_range": (-1000, 1000),
        "digital_range": (-1000, 1000),
        "physical_dimension": unit,
    }
    signals = [
        signal_class(values, 100, label=name, **signal_options)
        for name, values in zip(["X..", "Y.."], SIGNAL, strict=True)
    ]
    file_class(signals, annotations=[edfio.EdfAnnotation(*event) for event in events]).write(path)


def write_svc(path):
    path.write_text(
        "200\n" + format_rows(([x, y, 10 * index, 1, 0, 0, 9] for index, (x, y) in enumerate(SIGNAL.T)), " ")
    )


def write_ts(path):
    path.write_text("@classLabel true a\n@data\n" + format_rows(SIGNAL).replace("\n", ":") + "a\n")


def write_arff(path):
    path.write_text(
        "@attribute c {a,b}\n@data\n'" + format_rows(SIGNAL).strip().replace("\n", "\\n") + "',a\n"
    )


FORMATS = {
    "csv": (lambda path: path.write_text(format_rows(SIGNAL.T)), NAMED),
    "xlsx": (lambda path: pd.DataFrame(SIGNAL.T, columns=["x", "y"]).to_excel(path), {"source_rate": 100}),
    "svc": (write_svc, {"reader": "svc"}),
    "npy": (lambda path: np.save(path, SIGNAL.T.astype(np.int16)), {"reader": "array", **NAMED}),
    "npz": (
        lambda path: np.savez(path, x=SIGNAL[0], y=SIGNAL[1], t=np.arange(200) / 100),
        {"reader": "array", "time": "t"},
    ),
    "mat": (lambda path: savemat(path, {"pen": SIGNAL, "fs": 100}), {"reader": "array", **NAMED}),
    "bin": (
        SIGNAL.T.astype(">i2").tofile,
        {"reader": "binary", "options": {"dtype": ">i2", "shape": [-1, 2]}, **NAMED},
    ),
    "hea": (write_wfdb, {"reader": "wfdb"}),
    "edf": (write_edf, {"reader": "edf"}),
    "bdf": (write_edf, {"reader": "edf"}),
    "ts": (write_ts, {"reader": "ucr", **NAMED}),
    "arff": (write_arff, {"reader": "ucr", **NAMED}),
}


@pytest.fixture(params=FORMATS)
def saved_file(request, write_file):
    write_format, keys = FORMATS[request.param]
    path = write_file(f"a/007.{request.param}", "")
    write_format(path)
    return path, UNTIMED | keys | {"files": "{label}/{subject}." + request.param}


def test_every_format_gives_the_same_recording(saved_file, load_files):
    [recording] = load_files(**saved_file[1]).recordings
    np.testing.assert_array_equal(recording.values, SIGNAL)
    assert (recording.subject, recording.label, recording.rate) == ("007", "a", 100)
    assert (recording.values.dtype, recording.fingerprint) == (np.float32, compute_fingerprint(SIGNAL))


def test_every_format_selects_channels_by_name(saved_file, load_files):
    np.testing.assert_array_equal(
        load_files(**saved_file[1], channels=["y"]).recordings[0].values, SIGNAL[1:]
    )
    with pytest.raises(InputError, match="007"):
        load_files(**saved_file[1], channels=["z"])


@pytest.mark.parametrize("fraction", [0, 0.501])
def test_every_format_reports_truncation(saved_file, load_files, make_settings, fraction):
    path = list_source_files(make_settings(**saved_file[1]))[-1]
    content = path.read_bytes()
    path.write_bytes(content[: int(fraction * len(content)) | bool(fraction)])
    try:
        details = join_note_details(load_files(**saved_file[1]))
    except InputError as error:
        assert "007" in str(error)
    else:
        assert "cut off" in details


def test_pickled_array_is_rejected(write_file, load_files):
    np.save(write_file("a/s1.npy", ""), np.array([{}], object))
    with pytest.raises(InputError, match="pickle"):
        load_files(**UNTIMED, **NAMED, files="{label}/{subject}.npy", reader="array")


def test_array_file_yields_multiple_recordings(write_file, load_files):
    signals = np.stack([SIGNAL, SIGNAL + 1])
    signals[1, :, 150:] = np.nan
    savemat(
        write_file("all.mat", ""), {"X": signals, "kind": [1.0, 2.0], "who": np.array(["01", "02"], object)}
    )
    cohort = load_files(**UNTIMED, **NAMED, files="all.mat", reader="array", label="kind", subject="who")
    assert [(recording.subject, recording.label, recording.length) for recording in cohort.recordings] == [
        ("01", "1", 200),
        ("02", "2", 150),
    ]


def test_time_first_array_requires_axes(write_file, load_files):
    np.save(write_file("a/s1.npy", ""), SIGNAL.T)
    keys = UNTIMED | {"files": "{label}/{subject}.npy", "channels": None, "source_rate": 100}
    with pytest.raises(InputError, match=r"axes=\[time,channel\]"):
        load_files(**keys, reader="array")
    assert (
        load_files(**keys, reader="array", options={"axes": ["time", "channel"]}).recordings[0].length == 200
    )


def test_long_table_groups_interleaved_subjects(write_file, load_files):
    rows = [
        [subject, "none", trial, index / 100, index + trial, 0]
        for trial in (1, 2)
        for index in range(6)
        for subject in ("01", "1")
    ]
    write_file("all.csv", "id,group,trial,t,x,y\n" + format_rows(rows))
    keys = {"files": "all.csv", "subject": "id", "label": "group"}
    for cohort in (load_files(**keys, recording="trial"), load_files(**keys, where={"trial": [1, 2]})):
        assert [recording.id for recording in cohort.recordings] == [
            "all:01:1",
            "all:01:2",
            "all:1:1",
            "all:1:2",
        ]
        assert (cohort.subjects, cohort.labels) == (("01", "1"), ("none",))
        assert cohort.recordings[1].values[0].tolist() == [2, 3, 4, 5, 6, 7]
    assert [recording.values[0, 0] for recording in load_files(**keys, where={"trial": 2}).recordings] == [
        2,
        2,
    ]
    with pytest.raises(InputError, match=r"all\.csv: record 01: .*cohort\.time_unit"):
        load_files(**keys, time_unit="us")


@pytest.mark.parametrize("selection_keys", [{"labels": [1, 2]}, {"where": {"c": [1, 2]}}])
def test_windows_do_not_cross_label_boundaries(write_file, load_files, selection_keys):
    labels = np.repeat([1, 0, 1, 2], [10, 5, 7, 9])
    write_file(
        "s1.csv",
        "t,x,y,c\n" + format_rows([index / 100, label, index, label] for index, label in enumerate(labels)),
    )
    cohort = load_files(files="{subject}.csv", label="c", window=0.04, **selection_keys)
    assert [recording.values[1, 0] for recording in cohort.recordings] == [0, 4, 15, 22, 26]
    assert all((recording.values[0] == int(recording.label)).all() for recording in cohort.recordings)
    assert len({(recording.origin, recording.fingerprint) for recording in cohort.recordings}) == 3


def test_overlapping_events_share_no_sample(write_file, load_files):
    write_edf(write_file("s1.edf", ""), [(0, 0.6, "rest"), (0.5, 0.5, "move"), (1.2, None, "rest")])
    cohort = load_files(**UNTIMED, files="{subject}.edf", reader="edf", label="annotations")
    for recording, (start, stop) in zip(cohort.recordings, [(0, 50), (60, 100), (120, 200)], strict=True):
        np.testing.assert_array_equal(recording.values, SIGNAL[:, start:stop])
    assert "cut 10 samples where another event overlaps it" in join_note_details(cohort)


def test_edf_units_are_converted_or_rejected(write_file, load_files):
    write_edf(write_file("a/s1.edf", ""))
    write_edf(write_file("a/s2.edf", ""), unit="uV")
    keys = UNTIMED | {"files": "{label}/{subject}.edf", "reader": "edf"}
    for cohort in (load_files(**keys), load_files(**keys, units="mV")):
        np.testing.assert_allclose(cohort.recordings[1].values, SIGNAL / 1000, rtol=1e-6)
    with pytest.raises(InputError, match=r"is in mV, which cannot be turned into g.*cohort\.units"):
        load_files(**keys, units="g")


def test_rr_intervals_are_timestamped_at_beats(write_file, load_files):
    intervals = np.tile([500, 750, 1000], 10)
    write_file("a/s1.txt", format_rows(intervals[:, None]))
    keys = {"files": "{label}/{subject}.txt", "reader": "rr", "channels": None, "time": None, "rate": None}
    cohort = load_files(**keys, time_unit="ms")
    [recording] = cohort.recordings
    beats = (np.cumsum(intervals) - 500) // 250
    np.testing.assert_allclose(recording.values[0, beats], intervals)
    assert (recording.rate, cohort.traits.units) == (4, ("ms",))
    with pytest.raises(InputError, match="time_unit"):
        load_files(**keys, time_unit="s")


def test_feature_table_encodes_categories(write_file, load_files):
    write_file("t.csv", "no,age,sex,class\n1,30,F,a\n2,,M,a\n3,50,m,b\n")
    keys = UNTIMED | {"files": "t.csv", "channels": None, "label": "class"}
    with pytest.raises(InputError, match="column sex holds text"):
        load_files(**keys, reader="features")
    options = {"ignore": ["no"], "categories": {"sex": ["F", "M"]}}
    cohort = load_files(**keys, reader="features", options=options)
    assert [recording.values.tolist() for recording in cohort.recordings] == [[[30], [0]], [[50], [1]]]
    assert (cohort.traits.kind, cohort.traits.discrete, cohort.traits.has_subject_ids) == (
        "rows",
        ("sex",),
        False,
    )
    assert join_note_details(cohort) == "it has no value for age"
    with pytest.raises(InputError, match="no time axis"):
        load_files(**keys, reader="features", options=options, stretch=64)


def test_channels_key_names_unnamed_array_channels(write_file, load_files):
    np.save(write_file("a/1.npy", ""), SIGNAL.T)
    keys = {**UNTIMED, "files": "{label}/{subject}.npy", "reader": "array", "source_rate": 100}
    np.testing.assert_array_equal(load_files(**keys).recordings[0].values, SIGNAL)
    np.save(write_file("a/1.npy", ""), SIGNAL)
    with pytest.raises(InputError, match="2 channels for 1 names"):
        load_files(**keys, channels=["y"])


def test_array_time_in_milliseconds_requires_unit(write_file, load_files):
    savemat(write_file("a/1.mat", ""), {"x": SIGNAL[0], "y": SIGNAL[1], "t": np.arange(200) * 10})
    keys = {"files": "{label}/{subject}.mat", "reader": "array", "rate": None}
    assert load_files(**keys, time_unit="ms").recordings[0].rate == 100
    with pytest.raises(InputError, match="unknown unit"):
        load_files(**keys, time_unit=None)

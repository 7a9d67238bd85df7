"""Subject and label assignment, manifests, exclusion, and loading for prediction."""

import json
from dataclasses import asdict

import numpy as np
import pytest

from synth.cohort import loading
from synth.cohort.inputs.arrays import from_arrays
from synth.cohort.loading import load_prediction_files
from synth.cohort.settings import CohortSettings
from synth.cohort.sources.discovery import list_source_files
from synth.core.threads import use_workers
from synth.errors import InputError
from tests.cohort.tables import UNTIMED, format_table, join_note_details, make_signal


@pytest.fixture
def recording_paths(write_file):
    return [
        write_file(name, format_table(make_signal(seed=index)))
        for index, name in enumerate(["a/001.csv", "a/002.csv", "b/003.csv"])
    ]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"root": "nowhere"}, "cohort.root: nowhere does not exist"),
        ({"files": "{label}/{subject}.txt"}, "nothing in .* matches.*a/001.csv"),
        ({"files": "{label}/{Subject}.csv"}, "does not name the subject"),
        ({"files": "{label}/{subj}.csv"}, "does not name the subject"),
        ({"files": None}, "cohort.files is missing"),
        ({"files": "*/{subject}.csv", "labels": ["a"]}, "cohort.labels"),
        ({"chanels": ["x"]}, "cohort.chanels is not a setting. Did you mean channels"),
        ({"reader": "tabel"}, "cohort.reader=tabel is unknown. Did you mean table"),
        ({"reader": "table", "options": {"delimeter": ";"}}, "cohort.options.delimeter is not a setting"),
        ({"prepare": [{"name": "crop", "secs": 1}]}, "cohort.prepare.0.secs is not a setting"),
        ({"hop": 1}, "without cohort.window"),
        ({"labels": ["a", "c"]}, "no recording is labelled c"),
        ({"positive": "c"}, "cohort.positive=c is not a class"),
        ({"exclude": [1]}, "no subject 1.*leading zeros"),
        ({"manifest": "absent.csv"}, "absent.csv: cannot be read"),
        ({"covariates": ["age"]}, "gives age"),
    ],
)
def test_invalid_settings_report_the_key(recording_paths, load_files, overrides, message):
    with pytest.raises(InputError, match=message):
        load_files(**overrides)


def test_broken_symlink_is_reported_as_unreadable(recording_paths, load_files):
    recording_paths[0].with_name("009.csv").symlink_to("gone")
    with pytest.raises(InputError, match=r"009\.csv: cannot be read"):
        load_files()


@pytest.mark.parametrize(
    ("name", "overrides"),
    [("A/004.csv", {"rename": {"A": "a"}}), ("b/S9.csv", {"same_subject": {"S9": "s9"}})],
)
def test_names_differing_by_case_are_rejected(recording_paths, write_file, load_files, name, overrides):
    write_file("a/s9.csv", format_table())
    write_file(name, format_table())
    with pytest.raises(InputError, match="differ only by case"):
        load_files()
    assert len(load_files(**overrides)) == 5


@pytest.mark.parametrize("names", [("1/p.csv", "1.0/q.csv"), ("a/7.csv", "a/7.0.csv")])
def test_names_differing_by_number_format_are_rejected(write_file, load_files, names):
    for name in names:
        write_file(name, format_table())
    with pytest.raises(InputError, match="how the number is written"):
        load_files()


def test_mixed_rates_require_rate_key(recording_paths, write_file, load_files):
    write_file("b/004.csv", format_table(times=np.arange(40) / 50))
    with pytest.raises(InputError, match=r"b/004 has 50 Hz and a/001 has 100 Hz\. Set cohort\.rate"):
        load_files(rate=None)
    assert {recording.rate for recording in load_files().recordings} == {100}


def test_channels_are_matched_by_name(recording_paths, write_file, load_files):
    write_file("b/004.csv", format_table(make_signal()[::-1], header="t,y,x"))
    np.testing.assert_allclose(load_files().recordings[-1].values, make_signal(), rtol=1e-6)
    with pytest.raises(InputError, match="has the channels y, x"):
        load_files(channels=None)


def test_manifest_provides_labels_and_covariates(recording_paths, write_file, load_files, make_settings):
    manifest = write_file(
        "who.csv", "Study 4\nID;Group;age;site\n001;x;61,5;01\n002;y;;02\n003;y;70;01\n004;x;50;02\n"
    )
    keys = {"files": "*/{subject}.csv", "covariates": ["age", "site"]}
    keys["manifest"] = {"file": "who.csv", "fields": {"subject": "id", "label": "group"}}
    cohort = load_files(**keys)
    assert [(recording.subject, recording.label) for recording in cohort.recordings] == [
        ("001", "x"),
        ("002", "y"),
        ("003", "y"),
    ]
    assert cohort.recordings[0].covariates == {"age": 61.5, "site": "01"}
    assert (cohort.notes, cohort.remarks) == (
        (),
        ("who.csv has 1 row(s) that no file matches, the first in line 6.",),
    )
    assert set(list_source_files(make_settings(**keys))) == {manifest, *recording_paths}
    write_file("who.csv", "id,group,age,site\n01,x,1,1\n")
    with pytest.raises(InputError, match=r"no row for 001\. It has 01, but leading zeros count"):
        load_files(**keys)
    write_file("who.csv", "id,group,age,site\n001,x,1,1\n001,y,1,1\n")
    with pytest.raises(InputError, match="line 3 contradicts"):
        load_files(**keys)


@pytest.mark.parametrize("column", ["subject", "file"])
def test_manifest_matches_ids_without_leading_zeros(recording_paths, write_file, load_files, column):
    keys = {"files": "*/{subject}.csv", "manifest": "who.csv"}
    write_file("who.csv", f"{column},label\n001,x\n002,y\n003,y\n")
    expected, expected_without_subject = load_files(**keys), load_files(**keys, exclude=["002"])
    write_file("who.csv", f"{column},label\n1,x\n2,y\n3,y\n")
    assert load_files(**keys).content_hash == expected.content_hash
    assert load_files(**keys, exclude=["002"]).content_hash == expected_without_subject.content_hash
    write_file("a/01.csv", recording_paths[0].read_bytes())
    with pytest.raises(InputError, match="both 01 and 001 fit the row for 1 in who"):
        load_files(**keys)


def test_error_common_to_all_files_is_reported_once(recording_paths, write_file, load_files):
    write_file("b/004.csv", recording_paths[0].read_bytes())
    with pytest.raises(InputError, match=r"001\.csv: has no channel q.*all 4 files") as error:
        load_files(channels=["q"])
    assert "\n" not in str(error.value)


def test_manifest_maps_several_files_to_one_subject(recording_paths, write_file, load_files):
    write_file("who.csv", "file,subject,label\na/001.csv,ann,x\n002.csv,ann,y\nb\\003.csv,bob,x\n")
    cohort = load_files(files="**/*.csv", manifest="who.csv")
    assert [(recording.subject, recording.label) for recording in cohort.recordings] == [
        ("ann", "x"),
        ("ann", "y"),
        ("bob", "x"),
    ]


def test_subject_defaults_to_record_id(recording_paths, load_files):
    cohort = load_files(files="{label}/*.csv", window=0.1)
    assert (cohort.subjects, cohort.traits.has_subject_ids) == (("a/001", "a/002", "b/003"), False)


def test_multiple_sources_are_concatenated(recording_paths, write_file, load_files, tmp_path):
    np.save(write_file("other/b_004.npy", ""), make_signal(80))
    second = {"root": str(tmp_path / "other"), "files": "{label}_{subject}.npy", "reader": "array"}
    cohort = load_files(sources=[{}, second | {"columns": ["x", "y"], "time": None, "source_rate": 200}])
    assert (cohort.subjects[-1], cohort.recordings[-1].length) == ("004", 40)
    assert str(tmp_path) not in json.dumps(cohort.settings)


def test_excluded_subject_does_not_change_content_hash(recording_paths, write_file, load_files):
    before = load_files()
    write_file("b/withdrawn.csv", "not even readable")
    write_file("b/second-visit.csv", format_table())
    after = load_files(exclude=["withdrawn"], same_subject={"second-visit": "withdrawn"})
    assert after.content_hash == before.content_hash


def test_recordings_are_prepared_independently(recording_paths, write_file, load_files):
    keys = {"prepare": ["detrend", {"name": "filter", "high": 9}], "stretch": 64, "rate": 50}
    before = load_files(**keys).recordings
    write_file("b/003.csv", format_table(1000 * make_signal(300), times=np.arange(300) / 77))
    after = load_files(**keys).recordings
    assert [
        np.array_equal(original.values, reloaded.values)
        for original, reloaded in zip(before, after, strict=True)
    ] == [True, True, False]


def test_fingerprint_is_invariant_to_preparation(recording_paths, load_files):
    prepared = load_files(rate=50, window=0.1, prepare=["centre"])
    assert {recording.fingerprint for recording in prepared.recordings} == {
        recording.fingerprint for recording in load_files().recordings
    }


def test_content_is_independent_of_worker_count(recording_paths, load_files, monkeypatch):
    monkeypatch.setattr(loading, "_MIN_PARALLEL_FILE_BYTES", 0)
    with use_workers(1):
        serial = load_files()
    with use_workers(3):
        assert load_files().content_hash == serial.content_hash


def test_recorded_settings_round_trip(recording_paths, make_settings, load_files, tmp_path):
    settings = make_settings(
        prepare=["centre", {"name": "crop", "seconds": 0.2}], where={"x": [1]}, stretch=16
    )
    recorded = json.loads(json.dumps(settings.to_dict()))
    assert CohortSettings.from_mapping({**recorded, "root": str(tmp_path)}).steps == settings.steps
    cohort = load_files(labels=["a"])
    assert "its label is not in cohort.labels" in join_note_details(cohort)
    assert str(tmp_path) not in json.dumps([cohort.settings, [asdict(note) for note in cohort.notes]])


def test_prediction_files_reuse_training_preparation(recording_paths, write_file, load_files, tmp_path):
    cohort = load_files(channels=None, rate=None, prepare=["centre"], labels=["a", "b"], positive="a")
    write_file("new/one/p.csv", format_table(make_signal()[::-1], header="t,y,x"))
    write_file("new/notes.txt", "ignored")
    other = write_file("else/q.csv", format_table(make_signal(80), times=np.arange(80) / 200))
    new_cohort = load_prediction_files(cohort.settings, [tmp_path / "new", other])
    assert [(recording.id, recording.label, recording.rate) for recording in new_cohort.recordings] == [
        ("one/p", "", 100),
        ("q", "", 100),
    ]
    np.testing.assert_array_equal(new_cohort.recordings[0].values, cohort.recordings[0].values)
    assert load_prediction_files(
        cohort.settings, [recording_paths[0], write_file("c/001.csv", format_table())]
    ).subjects == ("a/001", "c/001")


def test_prediction_files_reuse_subject_pattern(write_file, load_files, tmp_path):
    for seed, name in enumerate(["a/s1/r1", "b/s2/r1", "new/s3/r1", "new/s3/r2", "new/s4/r1"]):
        write_file(f"{name}.csv", format_table(make_signal(seed=seed)))
    cohort = load_files(files="{label}/{subject}/{recording}.csv", labels=["a", "b"])
    assert [
        recording.subject
        for recording in load_prediction_files(cohort.settings, [tmp_path / "new"]).recordings
    ] == ["s3", "s3", "s4"]


def test_prediction_rows_may_omit_label_column(write_file, load_files):
    write_file("t.csv", "1,2,a\n3,4,b\n")
    cohort = load_files(
        **UNTIMED, files="t.csv", reader="features", channels=None, columns=["u", "v", "c"], label="c"
    )
    new_cohort = load_prediction_files(
        cohort.settings, [write_file("n.csv", "5,6\n"), write_file("m.csv", "7,8,a\n")]
    )
    assert [(recording.label, recording.values[:, 0].tolist()) for recording in new_cohort.recordings] == [
        ("", [5, 6]),
        ("", [7, 8]),
    ]


def test_from_arrays_validates_input():
    signals = np.stack([make_signal(), make_signal(seed=1)])
    signals[1, :, 30:] = np.nan
    cohort = from_arrays(signals, np.array([0, 1]), subjects=["07", "07"], rate=50)
    assert [
        (recording.subject, recording.label, recording.length, recording.rate)
        for recording in cohort.recordings
    ] == [("07", "0", 40, 50), ("07", "1", 30, 50)]
    assert from_arrays(make_signal(), ["a", "b"]).traits.kind == "rows"
    signals[0, 0, 3] = np.inf
    for arguments, message in [
        ((signals, [0, 1]), r"X\[0\]"),
        ((signals[1:], [0, 1]), "y has"),
        (([1, 2], [0, 1]), "X has the shape"),
    ]:
        with pytest.raises(InputError, match=message):
            from_arrays(*arguments)

"""Files without labels, numeric targets, and validation of the manifest."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import synth
from synth.cohort.loading import load_prediction_files
from synth.errors import InputError
from tests.cohort.tables import UNTIMED, format_table, join_note_details, make_signal

SCORES = {"s1": 12.5, "s2": -3.0, "s3": 40.0}


def get_targets(cohort):
    assert (cohort.target_kind, cohort.labels) == ("number", ())
    return {recording.subject: recording.target for recording in cohort.recordings}


def append_column(text, name, cells):
    lines = zip(text.splitlines(), [name, *cells], strict=True)
    return "".join(f"{line},{cell}\n" for line, cell in lines)


@pytest.fixture
def signal_files(write_file):
    for seed, subject in enumerate(SCORES):
        write_file(f"a/{subject}.csv", format_table(make_signal(seed=seed)))


@pytest.mark.usefixtures("signal_files")
def test_files_without_labels_load_the_same_values(load_files):
    cohort, expected = load_files(files="*/{subject}.csv"), load_files()
    assert (cohort.target_kind, cohort.labels, cohort.subjects) == ("unknown", (), tuple(SCORES))
    np.testing.assert_array_equal(cohort.to_arrays()[0], expected.to_arrays()[0])


@pytest.mark.usefixtures("signal_files")
def test_labelled_and_unlabelled_sources_are_rejected(load_files):
    with pytest.raises(InputError, match="1 of 2 recordings have no label"):
        load_files(sources=[{"files": "{label}/s1.csv"}, {"files": "a/s2.csv"}])


@pytest.mark.usefixtures("signal_files")
def test_manifest_without_labels_must_provide_another_field(write_file, load_files):
    write_file("subjects.txt", "subject,diagnosis,age\ns1,x,50\ns2,y,60\ns3,y,70\n")
    keys = {"files": "*/{subject}.csv", "manifest": "subjects.txt"}
    cohort = load_files(**keys, covariates="age")
    assert [recording.covariates["age"] for recording in cohort.recordings] == [50, 60, 70]
    with pytest.raises(InputError, match=r"subjects\.txt: has no column label.*diagnosis"):
        load_files(**keys)
    with pytest.raises(InputError, match=r"has no column agee\. Did you mean age"):
        load_files(**keys, target="agee")


@pytest.mark.usefixtures("signal_files")
@pytest.mark.parametrize(
    ("column", "keys"),
    [
        ("score", {"target": "score"}),
        ("score", {"manifest": {"file": "subjects.txt", "fields": {"target": "score"}}}),
        ("target", {"files": "*/{subject}.csv"}),
    ],
)
def test_target_from_manifest(write_file, load_files, column, keys):
    write_file("subjects.txt", f"subject;{column}\ns3;40\ns1;12,5\ns2;-3\n")
    assert get_targets(load_files(**{"manifest": "subjects.txt", **keys})) == SCORES


@pytest.mark.usefixtures("signal_files")
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=3, max_size=3))
def test_manifest_targets_round_trip(write_file, load_files, scores):
    expected = dict(zip(SCORES, scores, strict=True))
    write_file("subjects.txt", "subject,score\n" + "".join(f"{key},{expected[key]}\n" for key in expected))
    assert get_targets(load_files(manifest="subjects.txt", target="score")) == expected


@pytest.mark.usefixtures("signal_files")
def test_missing_target_is_excluded_and_text_is_rejected(write_file, load_files):
    write_file("subjects.txt", "subject,score\ns1,1\ns2,n/a\ns3,3\n")
    cohort = load_files(manifest="subjects.txt", target="score")
    assert (get_targets(cohort), join_note_details(cohort)) == ({"s1": 1, "s3": 3}, "it has no target")
    write_file("subjects.txt", "subject,score\ns1,1\n\ns2,2\ns3,>89\n")
    with pytest.raises(InputError, match=r"subjects\.txt: line 5 has the non-numeric target '>89'"):
        load_files(manifest="subjects.txt", target="score")


@pytest.mark.parametrize(("field", "target"), [("age", "age"), ("age", "{age}"), ("target", None)])
def test_target_from_path(write_file, load_files, field, target):
    for seed, (subject, score) in enumerate(SCORES.items()):
        write_file(f"{subject}_{score}.csv", format_table(make_signal(seed=seed)))
    assert get_targets(load_files(files=f"{{subject}}_{{{field}}}.csv", target=target)) == SCORES


def test_target_from_column_is_not_a_channel(write_file, load_files):
    for seed, (subject, score) in enumerate(SCORES.items()):
        write_file(
            f"{subject}.csv", append_column(format_table(make_signal(seed=seed)), "score", [score] * 40)
        )
    keys = {"files": "{subject}.csv", "target": "score", "channels": None}
    cohort = load_files(**keys)
    assert (get_targets(cohort), cohort.traits.channels) == (SCORES, ("x", "y"))
    new_cohort = load_prediction_files(cohort.settings, [write_file("new/s4.csv", format_table())])
    assert new_cohort.target_kind == "unknown"
    np.testing.assert_array_equal(new_cohort.recordings[0].values, cohort.recordings[0].values)
    write_file("s1.csv", append_column(format_table(), "score", range(40)))
    with pytest.raises(InputError, match=r"s1\.csv: column score varies"):
        load_files(**keys)


def test_target_from_feature_table(write_file, load_files):
    write_file("all.csv", "who,u,score\n" + "".join(f"{key},0.5,{SCORES[key]}\n" for key in SCORES))
    keys = {**UNTIMED, "files": "all.csv", "reader": "features", "channels": None, "subject": "who"}
    cohort = load_files(**keys, target="score")
    assert (get_targets(cohort), cohort.traits.channels) == (SCORES, ("u",))


def test_target_from_array_variable(tmp_path):
    signals = np.stack([make_signal(seed=seed) for seed in range(3)])
    np.savez(tmp_path / "all.npz", X=signals, score=list(SCORES.values()), who=list(SCORES))
    keys = {"files": "all.npz", "subject": "who", "target": "score", "source_rate": 100}
    assert get_targets(synth.load_cohort({"root": str(tmp_path), **keys})) == SCORES


def test_target_from_bids_participants(write_file, tmp_path):
    write_file("dataset_description.json", "{}")
    write_file("task-rest_physio.json", '{"SamplingFrequency": 80, "Columns": ["x", "y"]}')
    write_file("participants.tsv", "participant_id\tage\nsub-01\t61\nsub-02\t47\n")
    for seed in (1, 2):
        path = write_file(f"sub-0{seed}/beh/sub-0{seed}_task-rest_physio.tsv.gz", "")
        np.savetxt(path, make_signal(seed=seed).T, delimiter="\t")
    assert get_targets(synth.load_cohort({"root": str(tmp_path), "target": "age"})) == {"01": 61, "02": 47}


def test_events_delimit_recordings_that_share_a_target(write_file, load_files):
    write_file("s1_7.csv", format_table(make_signal(400)))
    write_file("events.txt", "start,stop,label\n0,1,a\n2,4,b\n")
    cohort = load_files(files="{subject}_{age}.csv", target="age", events={"file": "events.txt", "unit": "s"})
    assert [(recording.target, recording.length) for recording in cohort.recordings] == [(7, 100), (7, 200)]


@pytest.mark.parametrize("covariates", [[], ["target"]])
def test_path_field_named_target_does_not_replace_labels(write_file, load_files, covariates):
    write_file("a/s1_left.csv", format_table())
    cohort = load_files(files="{label}/{subject}_{target}.csv", covariates=covariates)
    assert (cohort.target_kind, cohort.labels) == ("class", ("a",))
    assert cohort.recordings[0].covariates == dict.fromkeys(covariates, "left")


@pytest.mark.usefixtures("signal_files")
@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"target": "x", "label": "y"}, "cohort.label needs classes, but cohort.target is set"),
        ({"target": "x", "rename": {"a": "b"}}, "cohort.rename needs classes"),
        ({"target": "{age}"}, "has no field age"),
        ({"target": "age"}, "has no column age"),
        ({"target": "subject"}, "target s1, which is not a finite number"),
    ],
)
def test_invalid_target_settings_are_rejected(load_files, keys, message):
    with pytest.raises(InputError, match=message):
        load_files(**keys)


@pytest.mark.usefixtures("signal_files")
@pytest.mark.parametrize("manifest", [None, "subjects.txt"])
def test_pandera_is_imported_only_for_a_manifest(write_file, tmp_path, manifest):
    write_file("subjects.txt", "subject,label\ns1,x\ns2,y\ns3,y\n")
    keys = {"root": str(tmp_path), "files": "{label}/{subject}.csv", "source_rate": 100, "manifest": manifest}
    code = f"import sys, synth; synth.load_cohort({keys!r}); print('pandera' in sys.modules)"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert output.strip() == str(manifest is not None)

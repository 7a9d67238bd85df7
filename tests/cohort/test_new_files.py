"""The subjects and the order of files to predict on."""

import pytest

from synth.cohort.loading import load_prediction_files
from synth.errors import InputError
from tests.cohort.tables import format_table, make_signal

NESTED = "{label}/{subject}/{recording}.csv"


@pytest.fixture
def load_new_files(write_file, make_settings, tmp_path):
    def write_and_load(names, *, paths=None, **keys):
        files = [write_file(f"{name}.csv", format_table(make_signal(seed=i))) for i, name in enumerate(names)]
        paths = [tmp_path / path for path in paths] if paths else files
        known = {"known_subjects": ["P01", "P02"], "known_labels": ["control", "tremor"]}
        return load_prediction_files(make_settings(**keys).to_dict(), paths, **known)

    return write_and_load


def list_subjects(cohort):
    return [recording.subject for recording in cohort.recordings]


@pytest.mark.parametrize("paths", [None, ["new"]])
@pytest.mark.parametrize(
    "stems",
    [
        ["adam", "mia", "zoe"],
        ["1", "2", "3"],
        ["P07", "P08", "P09"],
        ["a_run1", "b_run1", "c_run2"],
        ["new1", "new2", "new3"],
    ],
)
def test_files_in_an_arbitrary_directory_are_separate_subjects(load_new_files, stems, paths):
    cohort = load_new_files([f"new/{stem}" for stem in stems], paths=paths, files=NESTED)
    assert list_subjects(cohort) == stems
    assert "count as 3 subjects" in cohort.remarks[0]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["P17/a", "P17/b"], ["P17", "P17"]),
        (["mia/trial1", "mia/trial2"], ["mia", "mia"]),
        (["tremor/mia/a", "tremor/mia/b"], ["mia", "mia"]),
        (["new/mia/a", "new/mia/b", "new/zoe/a"], ["mia", "mia", "zoe"]),
        (["control/ann", "control/bob", "tremor/cy", "tremor/di"], ["ann", "bob", "cy", "di"]),
        (["may/ann", "may/bob", "june/cy"], ["ann", "bob", "june"]),
        (["may/P07", "may/P08", "june/P09", "june/P10"], ["P07", "P08", "P09", "P10"]),
        (["control/P05/a", "control/P05/b", "tremor/P05/a"], ["control/P05", "control/P05", "tremor/P05"]),
    ],
)
def test_a_directory_is_one_subject_only_with_evidence(load_new_files, names, expected):
    assert list_subjects(load_new_files(names, files=NESTED)) == expected


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, ["tremor/01", "control/01"]),
        ({"files": "{subject}.csv"}, ["tremor/01", "control/01"]),
        ({"subject": "{label}-{subject}"}, ["tremor/01", "control/01"]),
        ({"subject": "{subject}"}, ["01", "01"]),
        ({"files": "{session}/{subject}.csv"}, ["01", "01"]),
    ],
)
def test_equal_ids_in_two_directories_merge_only_if_declared(load_new_files, keys, expected):
    assert list_subjects(load_new_files(["tremor/01", "control/01"], **keys)) == expected


def test_named_files_keep_their_order_and_their_task(load_new_files):
    keys = {"files": "{subject}_{task}.csv", "where": {"task": "walk"}}
    names = ["zoe_walk", "mia_sit", "adam_walk"]
    cohort = load_new_files(names, **keys)
    assert list_subjects(cohort) == ["zoe", "mia", "adam"]
    assert list_subjects(load_new_files(names, paths=["."], **keys)) == ["adam", "zoe"]


def test_a_repeated_path_is_rejected(load_new_files):
    with pytest.raises(InputError, match=r"mia\.csv is given twice"):
        load_new_files(["new/mia"], paths=["new", "new/mia.csv"])


def test_training_rejects_ids_that_repeat_across_classes(write_file, load_files):
    for seed, name in enumerate(f"{label}/0{number}" for label in ("control", "tremor") for number in (1, 2)):
        write_file(f"{name}.csv", format_table(make_signal(seed=seed)))
    with pytest.raises(InputError, match=r"\{label\}-\{subject\}"):
        load_files()
    assert len(load_files(subject="{label}-{subject}").subjects) == 4
    assert load_files(subject="{subject}").subjects == ("01", "02")


def test_manifest_and_events_in_a_directory_are_not_recordings(load_new_files, write_file):
    write_file("new/patients.csv", "subject,label\nadam,control\n")
    write_file("new/adam_events.csv", "start,label\n0,control\n")
    keys = {"files": "{subject}.csv", "paths": ["new"], "manifest": "patients.csv"}
    cohort = load_new_files(["new/adam"], events={"file": "{stem}_events.csv"}, **keys)
    assert list_subjects(cohort) == ["adam"]


def test_file_without_the_joined_field_is_skipped_only_in_a_directory(load_new_files):
    names, keys = ["new/a_u1", "new/b_u1", "new/notes"], {"files": "{part}_u{subject}.csv", "join": "part"}
    keys["channels"] = ["a_x", "b_x"]
    assert list_subjects(load_new_files(names, paths=["new"], **keys)) == ["1"]
    with pytest.raises(InputError, match=r"notes\.csv"):
        load_new_files(names, **keys)

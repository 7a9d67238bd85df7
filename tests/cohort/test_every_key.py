"""With every reader, every cohort key either changes the cohort or is rejected."""

import re
from dataclasses import replace

import numpy as np
import pytest

from synth.cohort.loading import load_cohort
from synth.cohort.prepare.balance import balance_classes
from synth.cohort.readers.base import READERS
from synth.cohort.settings import CohortSettings
from synth.errors import InputError
from tests.cohort.tables import format_table, make_signal
from tests.pins.outputs import FILES

CHANGES = {
    "root": "elsewhere",
    "files": "a/*",
    "reader": "absent",
    "options": {"absent": 1},
    "manifest": "absent.csv",
    "sources": [{"root": "a"}],
    "columns": ["only"],
    "channels": ["absent"],
    "fallback": {"absent": "x"},
    "units": {"absent": "g"},
    "where": {"ward": "north"},
    "subject": "absent",
    "recording": "absent",
    "label": "absent",
    "target": "absent",
    "covariates": ["ward"],
    "rename": {"absent": "a"},
    "same_subject": {"p1": "p2"},
    "discrete": "absent",
    "time": "absent",
    "time_unit": "ns",
    "source_rate": 7,
    "pen": "absent",
    "labels": ["a"],
    "exclude": ["p1"],
    "rate": 3,
    "prepare": ["centre"],
    "window": 2,
    "hop": 1,
    "stretch": 16,
    "balance": 3,
    "name": "mine",
    "credit": "us",
    "licence": "none",
    "positive": "a",
    "drawing": True,
    "simulated": True,
    "task": "absent",
    "session": "absent",
    "site": "absent",
    "fields": {"task": "walk"},
    "join": "absent",
    "events": "absent.csv",
    "epoch": [0, 1],
    "time_locked": True,
    "sensors": {"all": {"channels": "*", "kind": "array"}},
    "bounds": {"*": [-1000, 1000]},
}
# These keys act only on gaps, pen lifts or ambiguous ids, and have separate tests.
CONDITIONAL_KEYS = {"gaps", "max_gap", "pen_up", "distinct_subjects", "keep_unlabelled"}


def compute_content_hash(keys):
    cohort = balance_classes(load_cohort(CohortSettings.from_mapping(keys, key="cohort")), 0)
    return replace(cohort, settings={}, notes=()).content_hash


def test_overrides_cover_every_key_and_reader():
    assert CHANGES.keys() | CONDITIONAL_KEYS == CohortSettings.model_fields.keys()
    assert FILES.keys() == READERS.built_in.keys()


@pytest.mark.parametrize("reader", FILES)
def test_every_key_is_applied_or_rejected(reader, tmp_path):
    name, reader_keys, write_file = FILES[reader]
    for directory in ("a/north/p1", "b/south/p2"):
        (tmp_path / directory).mkdir(parents=True)
        write_file(tmp_path / directory / name)
    keys = {
        "root": str(tmp_path),
        "files": "{label}/{ward}/{subject}/" + name,
        "reader": reader,
        **reader_keys,
    }
    baseline, ignored, unnamed = compute_content_hash(keys), [], {}
    for key, value in CHANGES.items():
        if (reader, key) == ("ucr", "labels"):  # the labels come from the file's contents
            value = ["1"]
        try:
            if compute_content_hash({**keys, key: value}) == baseline:
                ignored.append(key)
        except InputError as error:
            assert key not in ("where", "covariates", "exclude", "same_subject")
            if not re.search(rf"cohort\.{key}\b", str(error)):
                unnamed[key] = str(error)
    assert ignored == []
    assert not unnamed, "\n".join(f"{key}: {message}" for key, message in unnamed.items())


@pytest.mark.parametrize("where", [{"task": "walk"}, {"age": [70, 71]}, {"ward": "A"}, {"subject": "s1"}])
@pytest.mark.parametrize("suffix", ["npy", "csv"])
def test_where_filters_by_path_and_manifest(tmp_path, write_file, load_files, where, suffix):
    write_file("list.txt", "subject,label,age,ward\ns1,a,70,A\ns2,a,50,B\n")
    for name in ("s1_walk", "s2_sit"):
        np.save(tmp_path / f"{name}.npy", make_signal())
        write_file(f"{name}.csv", format_table())
    keys = {"files": "{subject}_{task}." + suffix, "reader": None, "time": None, "time_unit": None}
    assert load_files(
        **keys, source_rate=100, manifest="list.txt", covariates="age", where=where
    ).subjects == ("s1",)


@pytest.mark.parametrize("aliases", [{"s9": "s1"}, {"s2": "sl"}, {8: 2}])
def test_same_subject_rejects_unknown_ids(write_file, load_files, aliases):
    for number in (1, 2):
        write_file(f"a/s{number}.csv", format_table(make_signal(seed=number)))
    with pytest.raises(InputError, match="same_subject: there is no subject"):
        load_files(same_subject=aliases)


@pytest.mark.parametrize(
    "aliases",
    [
        {"s1": "s2", "s2": "s3"},
        {"s1": "s2", "s2": "s3", "s3": "s1"},
        dict.fromkeys(["s1", "s2", "s3"], "new"),
    ],
)
def test_same_subject_resolves_chains(write_file, load_files, aliases):
    for number in (1, 2, 3):
        write_file(f"a/s{number}.csv", format_table(make_signal(seed=number)))
    assert len(load_files(same_subject=aliases).subjects) == 1


@pytest.mark.parametrize(
    "id_template", ["P{0:02}_trial{1}", "P{0:02}-{1}", "sub-{0}_ses-{1}_walk", "P{0}{2}", "{3} ({1})"]
)
def test_repeated_subject_ids_are_rejected(write_file, load_files, id_template):
    for subject_index, name in enumerate(["ann", "bob", "cy", "di", "ed", "flo"]):
        for trial in range(2):
            subject_id = id_template.format(subject_index, trial, "LR"[trial], name)
            write_file(
                f"{'ab'[subject_index % 2]}/{subject_id}.csv",
                format_table(make_signal(seed=2 * subject_index + trial)),
            )
    with pytest.raises(InputError, match=r"one person.*distinct_subjects: true") as error:
        load_files()
    assert len(load_files(distinct_subjects=True).subjects) == 12
    if suggested_pattern := str(error.value).partition('cohort.files to "')[2].partition('"')[0]:
        assert len(load_files(files=suggested_pattern).subjects) == 6
    assert suggested_pattern or "{2}" in id_template


@pytest.mark.parametrize(
    "id_template", ["site{0}_{1:03}", "{2}_{1:02}", "Ga{2}{1:02}_01", "H_P00{0}-00{1:02}", "{2}_test{1}"]
)
def test_distinct_subject_ids_are_accepted(write_file, load_files, id_template):
    for group in range(2):
        for number in range(12):
            write_file(
                f"{'ab'[group]}/{id_template.format(group, number, ('Co', 'Pt')[group])}.csv",
                format_table(make_signal(seed=number)),
            )
    assert len(load_files().subjects) == 24

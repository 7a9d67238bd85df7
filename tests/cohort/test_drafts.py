"""`init --from`: the draft, its questions, and the cohort that the answers give."""

import re

import numpy as np
import pytest

import synth
from synth.cli.main import main
from synth.errors import InputError
from tests.cohort.tables import format_table, make_signal


@pytest.fixture
def load_draft(tmp_path_factory, monkeypatch):
    def draft_and_load(directory, **answers):
        project = tmp_path_factory.mktemp("project")
        main(["init", str(project), "--from", str(directory)])
        monkeypatch.chdir(project)
        path = project / f"conf/cohort/{directory.name}.yaml"
        text = path.read_text()
        for key in re.findall(r"^(\w+): \?\?\?", text, re.MULTILINE)[:1]:
            with pytest.raises(InputError, match=key):
                synth.load_cohort(directory.name)
        for key, answer in answers.items():
            text = re.sub(rf"^{key}: .*\n", "", text, flags=re.MULTILINE) + f"{key}: {answer}\n"
        path.write_text(text)
        return synth.load_cohort(directory.name)

    return draft_and_load


def test_readme_layout_is_drafted_without_questions(write_file, tmp_path, load_draft, capsys):
    for number in range(6):
        write_file(
            f"study/{'ab'[number % 2]}/p{number}.csv",
            format_table(make_signal(seed=number), header="time_s,x,y"),
        )
    cohort = load_draft(tmp_path / "study")
    assert (len(cohort.subjects), cohort.labels, cohort.traits.channels) == (6, ("a", "b"), ("x", "y"))
    assert {recording.rate for recording in cohort.recordings} == {100}
    assert "a: 3 subjects" in capsys.readouterr().out


def test_draft_asks_for_rate_and_subject(tmp_path, load_draft):
    for number in range(8):
        (directory := tmp_path / f"study/{'ab'[number // 4]}/0{number // 2}").mkdir(
            parents=True, exist_ok=True
        )
        np.save(directory / f"{1000 + 37 * number}.npy", make_signal(seed=number))
    for answers, unanswered in (
        ({"source_rate": 50}, "subject"),
        ({"subject": '"{folder2}"', "label": '"{folder1}"'}, "source_rate"),
    ):
        with pytest.raises(InputError, match=unanswered):
            load_draft(tmp_path / "study", **answers)
    assert (
        len(
            load_draft(
                tmp_path / "study", source_rate=50, subject='"{folder2}"', label='"{folder1}"'
            ).subjects
        )
        == 4
    )


def test_draft_escapes_column_names(write_file, tmp_path, load_draft):
    for number in range(4):
        write_file(
            f"study/{'ab'[number % 2]}/p{number}.csv",
            format_table(make_signal(seed=number), header="time_s,${oc.env:HOME},on"),
        )
    assert load_draft(tmp_path / "study").traits.channels == ("${oc.env:HOME}", "on")


@pytest.mark.parametrize(
    ("name", "answers", "subjects"),
    [
        ("adhd_eeg", {"source_rate": 128}, 106),
        ("gaitpdb", {"label": '"{part2}"'}, 165),
        ("pads", {"source_rate": 100}, 107),
        ("uci_spiral", {"time_unit": "ms", "channels": "[c1, c2]", "where": "{c7: 0}"}, 76),
    ],
)
def test_public_cohorts_need_at_most_three_answers(public_data, load_draft, name, answers, subjects):
    cohort = load_draft(public_data / name, **answers)
    assert (len(cohort.subjects), len(cohort.labels)) == (subjects, 2)


def test_date_directories_are_drafted_as_sessions(write_file, tmp_path, load_draft):
    for number in range(8):
        path = f"study/{'ab'[number // 4]}/2026-0{number % 2 + 1}-15/patient{number // 2}.csv"
        write_file(path, format_table(make_signal(seed=number), header="time_s,x,y"))
    cohort = load_draft(tmp_path / "study")
    assert (cohort.labels, len(cohort.list_groups("session")), cohort.list_groups("task")) == (
        ("a", "b"),
        2,
        (),
    )

"""The README and the tutorial run unmodified, the reference is current, and the site builds."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import yaml

import synth
import train
from docs import generate
from tests.commands import DOCS, add_commands_to_path, read_code_blocks, run_shell, set_user_environment


@pytest.fixture
def user_environment(tmp_path, monkeypatch):
    set_user_environment(tmp_path, monkeypatch)
    monkeypatch.setattr(train, "study", partial(train.study, repeats=2, curve=False, epochs=1))


def test_readme_commands_run(user_environment, monkeypatch):
    add_commands_to_path(monkeypatch, is_forked=False)  # the installed executable
    for recording in synth.example_cohort().recordings[::2]:
        (directory := Path("recordings", recording.label)).mkdir(parents=True, exist_ok=True)
        table = np.c_[np.arange(recording.length) / 100, recording.values.T]
        np.savetxt(
            directory / f"{recording.subject}.csv", table, "%.4f", ",", header="time_s,x,y", comments=""
        )
    output = run_shell("".join(read_code_blocks("../README.md")))
    assert "12 subjects" in output and "Synthesis " in output
    monkeypatch.chdir("study")
    exec("".join(read_code_blocks("../README.md", "python")), names := {})
    assert len(names["result"].summary) == 3


def test_tutorial_prints_the_documented_output(user_environment, monkeypatch):
    output = run_shell("".join(read_code_blocks("tutorial.md")))
    documented = [line for block in read_code_blocks("tutorial.md", "text") for line in block.splitlines()]
    stable_lines = [
        line for line in documented if not re.search(r"[-+%]|\d\.\d|…", line)
    ]  # scores and ids vary
    assert (
        len(stable_lines) > 8
        and [
            line
            for line in stable_lines
            if line.split() and " ".join(line.split()) not in " ".join(output.split())
        ]
        == []
    )
    monkeypatch.chdir("spirals")
    exec("".join(read_code_blocks("tutorial.md", "python")), names := {})
    assert names["run"].metrics["by_subject"]["balanced_accuracy"] > 0.7


@pytest.mark.filterwarnings("error:.*gets no prediction")
def test_regression_example_runs(user_environment):
    exec("".join(read_code_blocks("regression.md", "python")), names := {})
    assert names["run"].metrics["r2"] > 0.8


def test_decomposition_example_runs():
    signal = synth.example_cohort().recordings[0].values
    exec("".join(read_code_blocks("decomposition.md", "python")), names := {"synth": synth, "x": signal})
    np.testing.assert_allclose(
        names["modes"]["imf"].sum("mode") + names["modes"]["residue"], signal, atol=1e-4
    )


def test_generated_reference_is_current():
    for name, text in generate.render_pages().items():
        assert (generate.REFERENCE_DIRECTORY / name).read_text("utf-8") == text, "run `make docs`"


def test_the_site_builds_without_a_warning_and_is_searchable(user_environment):
    run_shell(
        f"mkdocs build --strict --config-file {DOCS.parent / 'mkdocs.yml'} --site-dir {Path.cwd() / 'site'}"
    )
    assert "borrow" in Path("site/search/search_index.json").read_text("utf-8")
    text = "".join((DOCS.parent / name).read_text("utf-8") for name in ("README.md", "CHANGELOG.md"))
    for path, anchor in re.findall(r"\]\(docs/([^)#]+)#?([^)]*)", text):
        assert (DOCS / path).is_file()
        if anchor:
            assert f'id="{anchor}"' in Path("site", path).with_suffix(".html").read_text("utf-8"), path


def test_the_citation_names_this_version():
    assert yaml.safe_load((DOCS.parent / "CITATION.cff").read_text())["version"] == synth.__version__

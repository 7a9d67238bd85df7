"""Every public name has a complete docstring with a runnable example."""

import doctest
import inspect
import re
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pkgutil import resolve_name

import pytest

import synth
import train

METHODS = ["Cohort.from_arrays", "Cohort.to_arrays"], ["Run.predict", "Run.predict_proba", "Run.save"]
NAMES = [
    f"{package.__name__}:{name}"
    for package, methods in zip((synth, train), METHODS, strict=True)
    for name in (*package.__all__, *methods)
]


@pytest.mark.parametrize("name", [*NAMES, "synth.cohort.partitions:SplitCohort"])
def test_docstring_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    example = doctest.DocTestParser().get_doctest(resolve_name(name).__doc__, {}, name, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


@pytest.mark.parametrize("name", [name for name in NAMES if inspect.isfunction(resolve_name(name))])
def test_docstring_describes_every_parameter(name):
    function = resolve_name(name)
    headings = re.findall(r"^\S.*", inspect.getdoc(function).partition("----------\n")[2], re.MULTILINE)
    described = set(re.findall(r"\w+", " ".join(line.partition(" : ")[0] for line in headings)))
    assert set(inspect.signature(function).parameters) - {"self"} <= described


def test_packages_expose_names_without_heavy_imports():
    code = (
        "import sys, synth, train; print(dir(synth), dir(train), synth.__version__, 'numpy' in sys.modules)"
    )
    stdout = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "'load_cohort'" in stdout and "'study'" in stdout
    assert stdout.split()[-2:] == [version("imfsynth"), "False"]

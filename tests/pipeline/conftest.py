from pathlib import Path

import pytest

from synth.cli.main import main
from tests.pipeline.cohort_files import write_cohort_files


@pytest.fixture
def cohort_root(tmp_path, monkeypatch):
    """Change to a temporary project that declares the cohort `mine`."""
    monkeypatch.chdir(tmp_path)
    write_cohort_files(tmp_path)
    return Path("data/my_study")


@pytest.fixture
def run_verb(capsys):
    """Run a verb on the cohort `mine`, and return stdout, or stderr if `status` is not 0."""

    def run_verb(verb, *arguments, status=0):
        capsys.readouterr()
        assert main([verb, "cohort=mine", "recipe.per_class=6", *arguments]) == status
        captured = capsys.readouterr()
        return (captured.err if status else captured.out).strip()

    return run_verb

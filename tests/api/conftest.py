import pytest

import synth
from tests.pipeline.cohort_files import write_cohort_files


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Change to a temporary project that declares the cohort `mine`."""
    monkeypatch.chdir(tmp_path)
    write_cohort_files(tmp_path)
    return tmp_path


@pytest.fixture
def split():
    return synth.split(synth.example_cohort())

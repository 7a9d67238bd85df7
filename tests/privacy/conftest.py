import pytest

from tests.artifacts.conftest import run_cli  # noqa: F401


@pytest.fixture(autouse=True)
def enter_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

import pytest

from synth.cohort.loading import load_cohort
from synth.cohort.settings import CohortSettings


@pytest.fixture
def write_file(tmp_path):
    def write_content(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_content


@pytest.fixture
def make_settings(tmp_path):
    """The README's cohort settings with `tmp_path` as the root. An override of None removes the key."""

    def apply_overrides(**overrides):
        keys = {"root": str(tmp_path), "files": "{label}/{subject}.csv", "reader": "table", "rate": 100}
        keys |= {"channels": ["x", "y"], "time": "t", "time_unit": "s", **overrides}
        keys = {key: value for key, value in keys.items() if value is not None}
        return CohortSettings.from_mapping(keys, key="cohort")

    return apply_overrides


@pytest.fixture
def load_files(make_settings):
    return lambda **overrides: load_cohort(make_settings(**overrides))

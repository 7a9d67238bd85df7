import gc
import os
from itertools import count
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

os.environ["OMP_NUM_THREADS"] = "1"  # test processes run in parallel, and torch's threads would busy-wait
os.environ["DVC_NO_ANALYTICS"] = "1"
os.environ["DVC_TEST"] = "1"  # also turns off DVC's update check
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


_cache_numbers = count()
SLOW_FILES = (
    "test_dvc.py",
    "test_manual.py",
    "test_versions_page.py",
    "test_walkthroughs.py",
    "test_sweeps.py",
)


def pytest_collection_modifyitems(items):
    """Start the files that take minutes first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.path.name not in SLOW_FILES)


def pytest_collection_finish():
    gc.freeze()  # later collections then skip the objects of every imported library


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    # pytest's own numbering lists the thousands of earlier directories for each test.
    directory = tmp_path_factory.mktemp(f"cache-{next(_cache_numbers)}", numbered=False)
    monkeypatch.setenv("IMFSYNTH_CACHE", str(directory))
    monkeypatch.setenv("IMFSYNTH_LEDGER", str(directory.with_name(f"{directory.name}-ledger")))
    return directory


@pytest.fixture(scope="session")
def public_data():
    """The directory of public recordings that docs/presets.md describes."""
    directory = Path(os.environ.get("IMFSYNTH_PUBLIC_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip("the public recordings are absent; set IMFSYNTH_PUBLIC_DATA to their directory")
    return directory

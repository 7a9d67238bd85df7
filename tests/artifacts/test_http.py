"""Reading stores from HTTP servers with and without ranges, lengths and transient failures."""

import pytest

from synth.artifacts.format.opening import verify_artifact
from synth.artifacts.share.pack import pack_artifact
from synth.errors import InputError
from tests.artifacts import samples
from tests.artifacts.servers import serve_http


@pytest.fixture
def served_directory(tmp_path):
    (tmp_path / "store").mkdir()
    samples.make_store(tmp_path / "store")
    packed = pack_artifact(tmp_path / "store", str(tmp_path / "store.zip"), key=None)
    (tmp_path / "download").write_bytes(packed.read_bytes())
    return tmp_path


@pytest.mark.parametrize("name", ["store", "store.zip", "download?id=7"])
@pytest.mark.parametrize("options", [{}, {"lengths": False}, {"ranges": False}, {"failures": [503, 503]}])
def test_verify_reads_store_over_http(served_directory, name, options):
    with serve_http(served_directory, **options) as (address, response_sizes):
        assert verify_artifact(f"{address}/{name}") == verify_artifact(served_directory / "store")
    assert name == "store" or len(response_sizes) <= 3


@pytest.mark.parametrize("name", ["store", "store.zip"])
def test_http_403_is_not_reported_as_missing_file(served_directory, name):
    with (
        serve_http(served_directory, failures=[403] * 9) as (address, _),
        pytest.raises(InputError, match=r"403.*credentials"),
    ):
        verify_artifact(f"{address}/{name}")


def test_large_zip_is_read_without_range_support(tmp_path):
    store = samples.make_store(tmp_path / "store", samples.make_cohort(lengths=(9000, 9000)), counts=(3,))
    size = pack_artifact(store, str(tmp_path / "large file.zip"), key=None).stat().st_size
    with serve_http(tmp_path, ranges=False) as (address, response_sizes):
        assert verify_artifact(f"{address}/large file.zip") == verify_artifact(store)
    assert 1 << 20 < size == sum(response_sizes)


def test_http_uses_proxy_from_environment(served_directory, monkeypatch):
    with (
        serve_http(served_directory) as (proxy, proxy_responses),
        serve_http(served_directory / "store/imf") as (address, _),
    ):
        for name, value in (("http_proxy", proxy), ("no_proxy", ""), ("NO_PROXY", "")):
            monkeypatch.setenv(name, value)
        assert verify_artifact(f"{address}/store.zip") and proxy_responses

"""The same round trip for every storage backend."""

import shutil
from contextlib import ExitStack
from zipfile import ZipFile

import numpy as np
import pytest
import xarray as xr

import synth
from synth.artifacts.format.opening import verify_artifact
from synth.artifacts.share.merge import read_stores
from synth.artifacts.share.pack import pack_artifact
from synth.errors import InputError
from tests.artifacts import samples
from tests.artifacts.servers import serve_http, serve_s3

SHARD = "imf/c/0/0/0/0"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    cohort = samples.make_cohort(per_class=12, lengths=(4000, 4000))
    return samples.make_store(tmp_path_factory.mktemp("store"), cohort, counts=(3,))


@pytest.fixture(params=["zip", "deflated zip", "http", "http without ranges", "http zip", "s3"])
def upload(request, tmp_path, monkeypatch):
    """A function that uploads a subdirectory of tmp_path to the storage, and returns its location."""
    kind = request.param
    with ExitStack() as stack:
        if kind == "s3":
            s3 = stack.enter_context(serve_s3(monkeypatch, "bucket"))
        if "http" in kind:
            address, _ = stack.enter_context(serve_http(tmp_path, ranges="without" not in kind))

        def upload_directory(name):
            if kind == "s3":
                s3.put(str(tmp_path / name), f"bucket/{name}", recursive=True)
                return f"s3://bucket/{name}"
            if kind == "deflated zip":
                return shutil.make_archive(tmp_path / name, "zip", tmp_path, name)
            if "zip" in kind:
                with ZipFile(tmp_path / f"{name}.zip", "w") as archive:
                    for file, data in samples.read_files(tmp_path / name).items():
                        archive.writestr(file, data)
                name += ".zip"
            return f"{address}/{name}" if "http" in kind else tmp_path / name

        yield upload_directory


def test_backend_round_trips_store_and_detects_corruption(original, upload, tmp_path):
    for name in ("whole", "altered", "partial"):
        shutil.copytree(original, tmp_path / name)
    location = upload("whole")
    assert verify_artifact(location) == verify_artifact(original)
    samples.assert_same_as_plain(synth.open(location).load(), xr.open_zarr(original, chunks=None).load())
    assert read_stores([location]).cohort.content_hash == read_stores([original]).cohort.content_hash

    data = bytearray((original / SHARD).read_bytes())
    data[1000] ^= 1
    (tmp_path / "altered" / SHARD).write_bytes(data)
    (tmp_path / "partial" / SHARD).unlink()
    for name in ("altered", "partial"):
        with pytest.raises(InputError, match=SHARD):
            synth.open(upload(name))["imf"][0].load()


@pytest.mark.parametrize("name", ["shared", "shared.zip"])
def test_lazy_read_fetches_only_one_chunk(original, tmp_path, name):
    pack_artifact(original, str(tmp_path / name), key=None)
    with serve_http(tmp_path) as (address, response_sizes):
        store = synth.open(f"{address}/{name}")
        opening_bytes = sum(response_sizes)
        values = store["imf"][13].values
        assert opening_bytes < values.nbytes
        assert sum(response_sizes) - opening_bytes < 1.05 * values.nbytes
    np.testing.assert_array_equal(values, synth.open(original)["imf"][13])


def test_shard_is_fetched_once_without_range_support(original):
    with serve_http(original, ranges=False) as (address, response_sizes):
        read_stores([address])
    assert sum(response_sizes) < 1.5 * sum(map(len, samples.read_files(original).values()))


def test_invalid_location_raises_input_error(original, tmp_path):
    packed = pack_artifact(original, str(tmp_path / "cut.zip"), key=None)
    packed.write_bytes(packed.read_bytes()[:-100])
    with serve_http(tmp_path) as (address, _):
        for location, message in [
            (tmp_path / "absent", "does not exist"),
            (tmp_path, "has no checksums.json"),
            (packed, "not a whole zip"),
            (f"{address}/absent", "has no checksums.json"),
            (f"{address}/absent.zip", "does not exist"),
        ]:
            with pytest.raises(InputError, match=message):
                synth.open(location)
    with pytest.raises(InputError, match="cannot be fetched"):
        synth.open(f"{address}/stopped")

"""Signed URLs, login pages, dropped connections, public buckets and zip bombs."""

import json
import pickle
import zipfile

import pytest

import synth
from synth.artifacts.format.opening import verify_artifact
from synth.artifacts.storage.checksums import ChecksummedDirectory
from synth.artifacts.storage.output import write_output
from synth.cli.main import main
from synth.errors import InputError
from tests.artifacts import samples
from tests.artifacts.servers import serve_http, serve_s3

QUERY = "sv=2027&sig=SECRET%2Fa%3D"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    store = samples.make_store(root / "store")
    write_output(str(root / "store.zip"), ChecksummedDirectory(store).copy_to)
    return root


@pytest.mark.parametrize("name", ["store", "store/", "store.zip"])
def test_signed_url_is_read_and_its_token_is_hidden(directory, name, capsys, caplog):
    with serve_http(directory, query=QUERY) as (address, _):
        url = f"{address}/{name}?{QUERY}"
        assert main(["verify", url]) == main(["show", url]) == 0
        assert main(["verify", f"{address}/absent/{name}?{QUERY}"]) == 1
        pickle.loads(pickle.dumps(ChecksummedDirectory(url))).verify_files()
    with serve_http(directory, failures=[503] * 3 + [403] * 9) as (address, _):
        with pytest.raises(InputError, match="403") as error:
            synth.open(f"{address}/{name}?{QUERY}")
        assert "retrying" in caplog.text
    assert "SECRET" not in "".join([*capsys.readouterr(), caplog.text, str(error.value)])


@pytest.mark.parametrize("name", ["store", "store.zip", "download?id=7"])
def test_login_page_is_named(directory, name):
    with serve_http(directory, query=QUERY) as (address, _), pytest.raises(InputError, match="login"):
        synth.open(f"{address}/{name}")


@pytest.mark.parametrize("name", ["store", "store.zip"])
def test_dropped_connection_is_retried(directory, name):
    with serve_http(directory, failures=[None] * 5) as (address, _):
        assert verify_artifact(f"{address}/{name}") == verify_artifact(directory / "store")


def test_public_bucket_needs_no_credentials(directory, monkeypatch):
    with serve_s3(monkeypatch, "bucket") as s3:
        statement = {"Effect": "Allow", "Principal": "*", "Action": "s3:*"}
        statement["Resource"] = ["arn:aws:s3:::bucket", "arn:aws:s3:::bucket/*"]
        s3.put(str(directory / "store"), "bucket/store", recursive=True, ACL="public-read")
        s3.call_s3("put_bucket_policy", Bucket="bucket", Policy=json.dumps({"Statement": [statement]}))
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
            monkeypatch.delenv(name)
        assert verify_artifact("s3://bucket/store") == verify_artifact(directory / "store")


@pytest.mark.parametrize("name", ["checksums.json", "zarr.json", "imf/c/0/0/0/0"])
def test_zip_bomb_is_refused_before_it_is_expanded(directory, tmp_path, name):
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for member, data in samples.read_files(directory / "store").items():
            archive.writestr(member, data)
        archive.getinfo(name).file_size = 2**31 - 1  # only the central directory states this size
    with pytest.raises(InputError, match=f"{name} expands to 2,047 MiB, over the limit of 32 MiB"):
        verify_artifact(tmp_path / "bomb.zip")

"""HTTP and S3 servers on loopback."""

import io
import re
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit


@contextmanager
def serve_http(directory, *, ranges=True, lengths=True, failures=(), query=None):
    """Yield the URL and a list of the response sizes.

    The status codes in `failures` are sent first; None drops the connection. With `query`, a request that
    lacks it gets a login page.
    """
    response_sizes, failures = [], list(failures)

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            if failures:
                status = failures.pop(0)
                return status and self.send_error(status)
            if query and urlsplit(self.path).query != query:
                self.send_response(200)
                self.end_headers()
                return io.BytesIO(b"\n<!DOCTYPE html><title>Sign in</title>")
            path = Path(self.translate_path(urlsplit(self.path).path))  # a proxy is sent the whole URL
            if not path.is_file():
                return self.send_error(404)
            data, range_match = (
                path.read_bytes(),
                re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or ""),
            )
            self.send_response(206 if ranges and range_match else 200)
            if ranges and range_match:
                data = data[int(range_match[1]) : int(range_match[2] or len(data)) + 1]
            if lengths:
                self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            response_sizes.append(len(data) * (self.command == "GET"))
            return io.BytesIO(data)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", response_sizes
        finally:
            server.shutdown()


@contextmanager
def serve_s3(monkeypatch, bucket):
    """Yield a file system on a server with one bucket. Environment variables point every client to it."""
    import s3fs
    from moto.backends import get_backend
    from moto.server import ThreadedMotoServer

    get_backend("s3").reset()  # buckets belong to the process, and outlive their server
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.setenv(name, endpoint)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.setenv(name, "dummy")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, "absent")
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    try:
        filesystem = s3fs.S3FileSystem(endpoint_url=endpoint, skip_instance_cache=True)
        filesystem.mkdir(bucket)
        yield filesystem
    finally:
        server.stop()

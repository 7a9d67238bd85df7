"""Unverified byte-range access to the files in a directory, in memory, at a URL or in a zip file."""

import io
import logging
import os
import re
import string
import tempfile
import threading
import zipfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

from synth.artifacts.storage.atomic import recover_destination
from synth.core import lazy
from synth.errors import CorruptArtifactError, InputError, redact_urls

MANIFEST_FILE = "checksums.json"
_MAX_EAGER_ZIP_BYTES = 1 << 20  # a smaller remote zip file is fetched in one request
_MIN_REQUEST_BYTES = 1 << 10  # the read-ahead in a larger one
# A compressed zip member may expand to this size, or, unless it is JSON, by this ratio.
_MAX_EXPANDED_BYTES, _MAX_EXPANSION_RATIO = 32 << 20, 100
_HTML_PATTERN = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype|!--|\?xml|html|head|body|meta|script|form)", re.I)


class Container:
    def __init__(self, location: str) -> None:
        self._source = location
        self.location = redact_urls(location)  # for messages
        self._copies: dict[str, IO[bytes] | None] = {}  # None if the file supports range reads
        self._copy_lock = threading.Lock()

    def __str__(self) -> str:
        return self.location

    def __reduce__(self) -> tuple[Any, ...]:
        return open_container, (self._source,)

    def fetch_bytes(self, name: str, start: int = 0, stop: int | None = None) -> bytes:
        """Return the range, or the whole file if ranges are unsupported, or raise FileNotFoundError."""
        raise NotImplementedError

    def append_bytes(self, name: str, data: bytes) -> None:
        """Append `data` to the file `name`, which is created if necessary."""
        raise NotImplementedError

    def list_files(self) -> list[str] | None:
        """List all files, or return None if the storage cannot list them."""
        return None

    def read_range(self, name: str, start: int, stop: int, *, size: int) -> bytes:
        """Read a range of a file of `size` bytes. A range that ends at `size` includes appended bytes."""
        fetch_range = partial(self.fetch_bytes, name, start, stop if stop < size else None)
        if size == stop - start:
            return fetch_range()
        with self._copy_lock:
            if name not in self._copies:
                data = fetch_range()
                if len(data) != size:
                    if start:  # fsspec truncates a whole response to a range that starts at 0
                        self._copies[name] = None
                    return data
                # Ranges are unsupported. Without a local copy, every chunk would fetch the whole file.
                self._copies[name] = local_file = tempfile.TemporaryFile()  # noqa: SIM115
                local_file.write(data)
            if copy := self._copies[name]:
                copy.seek(start)
                return copy.read(stop - start)
        return fetch_range()

    def __del__(self) -> None:
        for copy in filter(None, self._copies.values()):
            copy.close()


type Location = str | os.PathLike[str] | Container


class DirectoryContainer(Container):
    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self.path = path.absolute()

    def __reduce__(self) -> tuple[Any, ...]:
        return DirectoryContainer, (self.path,)

    def fetch_bytes(self, name: str, start: int = 0, stop: int | None = None) -> bytes:
        try:
            with (self.path / name).open("rb") as file:
                file.seek(start)
                return file.read(-1 if stop is None else stop - start)
        except FileNotFoundError, NotADirectoryError, IsADirectoryError:
            raise FileNotFoundError(name) from None
        except OSError as error:
            raise InputError(f"{error.filename} cannot be read: {error.strerror}. Check access.") from None

    def append_bytes(self, name: str, data: bytes) -> None:
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(data)

    def list_files(self) -> list[str]:
        files = (Path(parent, name) for parent, _, names in os.walk(self.path) for name in names)
        return sorted(file.relative_to(self.path).as_posix() for file in files)


class MemoryContainer(Container):
    """A directory that exists only in memory."""

    def __init__(self, files: dict[str, bytearray] | None = None) -> None:
        super().__init__("the result in memory")
        self.files = files or {}

    def __reduce__(self) -> tuple[Any, ...]:
        return MemoryContainer, (self.files,)

    def fetch_bytes(self, name: str, start: int = 0, stop: int | None = None) -> bytes:
        if name not in self.files:
            raise FileNotFoundError(name)
        return bytes(memoryview(self.files[name])[start:stop])

    def append_bytes(self, name: str, data: bytes) -> None:
        self.files.setdefault(name, bytearray()).extend(data)

    def list_files(self) -> list[str]:
        return sorted(self.files)


class RemoteContainer(Container):
    """A directory on an fsspec file system."""

    def __init__(self, location: str, filesystem: Any, root: str) -> None:
        super().__init__(location)
        # The query of a signed URL follows the name of each file.
        path, separator, query = root.partition("?") if _is_http(root) else (root, "", "")
        self.filesystem, self.root, self._query = filesystem, path.rstrip("/"), separator + query

    def fetch_bytes(self, name: str, start: int = 0, stop: int | None = None) -> bytes:
        path = f"{self.root}/{name}".removesuffix("/") + self._query
        description = f"{self.location} ({name})" if name else self.location
        try:
            data = self.filesystem.cat_file(path, start=start or None, end=stop)
        except FileNotFoundError:
            raise FileNotFoundError(name) from None
        except Exception as error:  # each protocol raises its own types
            if start and isinstance(error, ValueError):  # the HTTP server ignores the Range header
                return self.fetch_bytes(name)
            raise InputError(
                f"{description} cannot be fetched: {error}. "
                "Check the address, your credentials and that the upload is complete."
            ) from None
        if not start and not name.endswith(".html") and _HTML_PATTERN.match(data):
            raise InputError(
                f"{description} returned a web page, probably a login or preview page, instead of the file. "
                "Give a direct or signed download link, or download the file in a browser."
            )
        return data

    def open_root_file(self) -> Any:
        """Open `root` as a seekable file, which is fetched on demand if it is large."""
        container, size = self, 0
        with suppress(Exception):  # fetching the file reports the cause
            size = self.filesystem.size(self.root + self._query) or 0
        if size <= _MAX_EAGER_ZIP_BYTES:
            return io.BytesIO(self.fetch_bytes(""))

        class RemoteFile(lazy.fsspec.spec.AbstractBufferedFile):
            def _fetch_range(self, start: int, end: int) -> bytes:
                return container.read_range("", start, end, size=size)

        return RemoteFile(None, self.location, block_size=_MIN_REQUEST_BYTES, size=size)


class ZipContainer(Container):
    """The members of a zip file, at its root or inside one directory."""

    def __init__(self, location: str, file: Any) -> None:
        super().__init__(location)
        self.file, self._seek_lock = file, threading.Lock()
        try:
            self.archive = zipfile.ZipFile(file)
        except zipfile.BadZipFile, NotImplementedError, UnicodeError:
            raise CorruptArtifactError(
                f"{location} is not a whole zip file. Give an artifact's directory, or copy the zip again."
            ) from None
        manifests = [name for name in self.archive.namelist() if name.rpartition("/")[2] == MANIFEST_FILE]
        self.prefix = min(manifests, key=len, default="").removesuffix(MANIFEST_FILE)

    def __del__(self) -> None:
        super().__del__()
        self.file.close()

    def fetch_bytes(self, name: str, start: int = 0, stop: int | None = None) -> bytes:
        try:
            member = self.archive.getinfo(self.prefix + name)
        except KeyError:
            raise FileNotFoundError(name) from None
        self._check_expansion(name, member)
        try:
            with self._seek_lock, self.archive.open(member) as file:
                if member.compress_type != zipfile.ZIP_STORED or not (start or stop):
                    return file.read(member.file_size + 1)  # bounded, since the header may understate it
                # Opening the member positioned `self.file` at the end of its local header.
                self.file.seek(start, os.SEEK_CUR)
                return self.file.read(min(stop or member.file_size, member.file_size) - start)
        except InputError:  # a remote zip file cannot be fetched
            raise
        except Exception as error:  # zipfile and its decompressors raise different types
            raise CorruptArtifactError(
                f"{self.location}: {name} cannot be read ({error}). Copy the zip again."
            ) from None

    def _check_expansion(self, name: str, member: zipfile.ZipInfo) -> None:
        if member.compress_type == zipfile.ZIP_STORED:
            return
        remedy = "If you trust it, extract it and give the directory."
        if member.compress_type != zipfile.ZIP_DEFLATED:  # zipfile does not bound the others' output
            raise InputError(f"{self.location} uses another compression method than deflate. {remedy}")
        ratio = 1 if name.endswith(".json") else _MAX_EXPANSION_RATIO
        if member.file_size > (limit := max(_MAX_EXPANDED_BYTES, ratio * member.compress_size)):
            sizes = f"{member.file_size >> 20:,} MiB, over the limit of {limit >> 20:,} MiB"
            raise InputError(f"{self.location}: {name} expands to {sizes}. {remedy}")

    def list_files(self) -> list[str]:
        files = (member.filename for member in self.archive.infolist() if not member.is_dir())
        return sorted(name.removeprefix(self.prefix) for name in files)


def open_container(location: Location) -> Container:
    """Open a directory, a zip file, or the URL of either."""
    if isinstance(location, Container):
        return location
    text = os.fspath(location)
    try:
        if "://" in text:
            return _open_url(text)
        recover_destination(path := Path(text).expanduser())
        return DirectoryContainer(path) if path.is_dir() else ZipContainer(text, path.open("rb"))
    except OSError as error:
        cause = "does not exist" if isinstance(error, FileNotFoundError) else f"cannot be opened: {error}"
        raise InputError(f"{text} {cause}. Give an artifact's directory, zip file or URL.") from None


def _open_url(url: str) -> Container:
    remote = RemoteContainer(url.rstrip("/"), *_open_filesystem(url))
    if url.partition("?")[0].lower().endswith(".zip"):
        return ZipContainer(url, remote.open_root_file())
    try:
        file = remote.open_root_file()
        is_zip = file.read(4) == b"PK\3\4"  # a download link need not end in .zip
    except FileNotFoundError, InputError:  # a directory, whose files report any failure
        return remote
    return ZipContainer(url, file) if is_zip else remote


def _is_http(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def _redact_log_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = redact_urls(record.getMessage()), ()
    return True


def _open_filesystem(url: str) -> tuple[Any, str]:
    options: dict[str, Any] = {"skip_instance_cache": True}
    if _is_http(url):
        from aiohttp import ClientTimeout

        logging.getLogger("fsspec.http").addFilter(_redact_log_record)  # a retry logs the URL
        # `trust_env` applies the proxy settings, and `encoded` keeps the escapes of a signed URL.
        client_options = {"trust_env": True, "timeout": ClientTimeout(sock_connect=60, sock_read=60)}
        options |= {"client_kwargs": client_options, "encoded": True, "retry_wait": 0.25}
        options["headers"] = {"Accept-Encoding": "identity"}  # ranges refer to the uncompressed bytes
        url = quote(url, safe=string.punctuation)
    try:
        filesystem, path = lazy.fsspec.url_to_fs(url, **options)
        if url.startswith(("s3://", "s3a://")) and _lacks_credentials(filesystem, path):
            return lazy.fsspec.url_to_fs(url, anon=True, **options)  # a public bucket needs none
        return filesystem, path
    except (ImportError, ValueError) as error:
        raise InputError(f"{url} cannot be opened: {error}. For s3://, install imfsynth[s3].") from None


def _lacks_credentials(s3_filesystem: Any, path: str) -> bool:
    from botocore.exceptions import NoCredentialsError

    try:
        s3_filesystem.info(path)
    except Exception as error:  # fetching a file reports any other cause
        return isinstance(error, NoCredentialsError)
    return False

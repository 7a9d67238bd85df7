"""Atomic writes: a result is staged beside its destination under a lock, and then renamed.

A lock may not exclude the other nodes of a cluster. Each writer therefore stages in a subdirectory of its
own, and checks before it commits that no other process has removed that subdirectory.
"""

import ctypes
import errno
import os
import re
import secrets
import shutil
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from synth.core.hashing import compute_digest
from synth.errors import InputError

_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_MAX_WRITER_AGE = 24 * 3600  # seconds, after which a writer on another host is presumed dead
_SENTINEL_FILE = ".gitignore"  # of a writer's directory; it also hides a killed writer's files from git
_RESULT, _BACKUP = "result", "previous"


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Convert an OSError for a full disk or an unwritable `path` to an InputError."""
    try:
        yield
    except OSError as error:
        if error.errno in _DISK_FULL_ERRNOS:
            raise InputError(
                f"{path} cannot be written: the disk is full ({error.strerror}). "
                "Free some space, for example with `imfsynth cache prune --all`, and run again."
            ) from None
        if error.errno in (errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.EEXIST, errno.EBUSY):
            raise InputError(f"{path} cannot be written: {error}. Give another path.") from None
        raise


@contextmanager
def acquire_lock(lock_file: Path, *, blocking: bool = True) -> Iterator[None]:
    """Hold `lock_file`. With `blocking=False`, raise TimeoutError if another process holds it."""
    import filelock

    with ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(lock_file, blocking=blocking))
        except OSError as error:
            if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            # The file system has no locks, as NFS without a lock daemon. A lease expires after a kill.
            stack.enter_context(filelock.SoftFileLease(f"{lock_file}.lease", blocking=blocking))
        yield


@contextmanager
def _lock_staging_directory(directory: Path, *, blocking: bool) -> Iterator[None]:
    lock_file = Path(f"{directory}.lock")
    directory.parent.mkdir(parents=True, exist_ok=True)
    with acquire_lock(lock_file, blocking=blocking):
        try:
            yield
        finally:
            with suppress(OSError):  # a writer on another node may still use it
                directory.rmdir()
            with suppress(OSError):  # filelock retries in a waiting process if the file was unlinked
                lock_file.unlink()


@contextmanager
def lock_staging_path(directory: Path, *, blocking: bool = True) -> Iterator[Path]:
    """Lock the staging `directory`, and yield an unused path in it, which is removed on exit.

    The files of killed writers are removed first.
    """
    with _lock_staging_directory(directory, blocking=blocking):
        _remove_writer_directories(directory, force=False)
        writer_directory = directory / _make_writer_name()
        try:
            writer_directory.mkdir(parents=True)
            (writer_directory / _SENTINEL_FILE).write_text("*\n")
            yield writer_directory / _RESULT
        finally:
            _remove_writer_directory(writer_directory)


def remove_staging_directory(directory: Path, *, force: bool = True) -> bool:
    """Remove the staging `directory`, or return False if it is locked.

    Without `force`, the files of writers that may be running on another node are kept.
    """
    with suppress(TimeoutError), _lock_staging_directory(directory, blocking=False):
        _remove_writer_directories(directory, force=force)
        return True
    return False


def check_staging_path(staging_path: Path) -> None:
    """Reject a result that lost files because another process removed them while they were written."""
    if not (staging_path.parent / _SENTINEL_FILE).exists():
        raise InputError(f"Another process removed {staging_path.parent} while it was written. Run again.")


def recover_destination(out: Path) -> None:
    """Restore `out` if it is missing because its writer was killed inside `exchange_directories`."""
    if not out.exists():
        for backup in list(get_staging_path(out.resolve()).glob(f"*/{_BACKUP}")):
            _complete_exchange(backup.parent)
            remove_staging_directory(backup.parents[1], force=False)


def _make_writer_name() -> str:
    return f"{compute_digest(socket.gethostname())[:8]}-{os.getpid()}-{secrets.token_hex(4)}"


def _may_be_running(writer_directory: Path) -> bool:
    import psutil

    if not (match := re.fullmatch(r"(\w{8})-(\d+)-\w{8}", writer_directory.name)):
        return False
    try:
        modification_time = writer_directory.stat().st_mtime
        if not _make_writer_name().startswith(match[1]):
            return time.time() - modification_time < _MAX_WRITER_AGE
        process = psutil.Process(int(match[2]))
        # A process that is younger than the directory has reused the writer's pid.
        return process.status() != psutil.STATUS_ZOMBIE and process.create_time() < modification_time + 3
    except FileNotFoundError, psutil.Error:
        return False


def _remove_writer_directories(directory: Path, *, force: bool) -> None:
    if directory.is_file():
        directory.unlink()
    for path in list(directory.glob("*")):
        if force or not _may_be_running(path):
            _remove_writer_directory(path)


def _remove_writer_directory(path: Path) -> None:
    """Rename `path` before deleting it, so that its writer cannot commit a partly deleted result."""
    with suppress(FileNotFoundError):
        _complete_exchange(path)
        remove_path(path.rename(path.with_name(f"removed-{secrets.token_hex(4)}")))


def _complete_exchange(writer_directory: Path) -> None:
    """Move the new version into place if the old one has been moved away, which implies it is complete."""
    staging_directory = writer_directory.parent
    out = staging_directory.parent / staging_directory.name[1:].removesuffix(".partial")
    if (writer_directory / _BACKUP).exists() and (writer_directory / _RESULT).exists() and not out.exists():
        with suppress(FileNotFoundError):  # another process has just moved it
            (writer_directory / _RESULT).rename(out)


def get_staging_path(out: Path) -> Path:
    return out.with_name(f".{out.name}.partial")


def remove_path(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def exchange_directories(staging_path: Path, out: Path) -> None:
    """Replace the directory `out` by `staging_path`, atomically if the file system supports it."""
    if not _exchange_atomically(os.fsencode(staging_path), os.fsencode(out)):
        out.rename(staging_path.with_name(_BACKUP))
        try:
            staging_path.rename(out)
        except FileNotFoundError:
            if not out.exists():  # otherwise a reader has completed the exchange
                raise


def _exchange_atomically(first: bytes, second: bytes) -> bool:
    """Swap two paths with one system call, and return whether that succeeded."""
    exchange_flag, working_directory = 2, -100  # RENAME_EXCHANGE or RENAME_SWAP, and AT_FDCWD
    if sys.platform == "darwin":
        return ctypes.CDLL(None).renamex_np(first, second, exchange_flag) == 0
    if sys.platform == "linux" and (rename := getattr(ctypes.CDLL(None), "renameat2", None)):
        return rename(working_directory, first, working_directory, second, exchange_flag) == 0
    return False


@contextmanager
def replace_file(out: Path) -> Iterator[Path]:
    """Yield a staging path, which replaces the file `out` when the block succeeds."""
    with translate_write_errors(out), lock_staging_path(get_staging_path(out)) as staging_path:
        yield staging_path
        check_staging_path(staging_path)
        with staging_path.open("r+b") as file:
            os.fsync(file.fileno())
        staging_path.replace(out)

"""Run the jobs of `-m`, `study` and `tune`, locally or through a Hydra launcher, and isolate failures."""

import os
import pickle
import shutil
import socket
import tempfile
import time
import traceback
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from math import inf
from pathlib import Path
from statistics import fmean
from typing import Any

from joblib import Parallel, delayed
from joblib.externals.loky import process_executor

from synth.artifacts.storage import cache
from synth.artifacts.storage.atomic import acquire_lock
from synth.config.compose import ConfigRequest
from synth.config.launchers import LaunchSettings
from synth.core.hashing import compute_digest
from synth.core.threads import count_cores, get_worker_count, use_workers
from synth.errors import InputError

_WARMUP_JOB_COUNT = 2  # their durations include imports, so the time estimate excludes them
_MIN_GROUPS_PER_PROCESS = 4
_MAX_SLURM_ARRAY_SIZE = 1000  # Slurm's default MaxArraySize is 1,001


@dataclass(frozen=True)
class JobFailure:
    message: str
    is_internal: bool = False  # an unexpected exception; `message` is then its traceback


def run_jobs[T, R](
    work: Callable[[T], R],
    jobs: Sequence[T],
    *,
    processes: int = 1,
    launching: LaunchSettings | None = None,
    batch_size: int | None = None,
    max_serial_seconds: float | None = None,
    group_size: int = 1,
) -> Generator[R | JobFailure]:
    """Yield `work(job)`, or a `JobFailure`, for every job in order.

    With `launching`, its Hydra launcher receives at most `batch_size` jobs at a time. Otherwise the jobs run
    in this process while their estimated remaining time is below `max_serial_seconds`, and the rest run in
    `processes` local processes. One process runs `group_size` consecutive jobs, unless that leaves others
    idle. Results do not depend on where a job runs.
    """
    if launching:
        yield from _launch_jobs(work, jobs, launching, batch_size or len(jobs))
        return
    durations: list[float] = []
    while max_serial_seconds and jobs:
        if fmean(durations[_WARMUP_JOB_COUNT:] or [0]) * len(jobs) >= max_serial_seconds:
            break
        start = time.perf_counter()
        outcome, jobs = _Task(work)(jobs[0]), jobs[1:]
        durations.append(time.perf_counter() - start)
        yield outcome
    processes = max(1, min(processes, len(jobs)))
    task = _Task(work, thread_count=max(1, get_worker_count() // processes))
    is_grouped = group_size > 1 and len(jobs) >= _MIN_GROUPS_PER_PROCESS * group_size * processes
    options = {"batch_size": group_size if is_grouped else "auto", "initializer": _disable_worker_restarts}
    yield from Parallel(processes, return_as="generator", **options)(map(delayed(task), jobs))


def _disable_worker_restarts() -> None:
    """joblib takes 300 MB of growth for a leak, and its restart would discard a cohort's decomposition."""
    process_executor._MAX_MEMORY_LEAK_SIZE = inf


def _launch_jobs(
    work: Callable[[Any], Any], jobs: Sequence[Any], launching: LaunchSettings, batch_size: int
) -> Iterator[Any]:
    reserved_core_count = 0
    if launching.launcher == "BasicLauncher":
        batch_size = 1  # it is sequential, so every result can be yielded at once
    elif "Slurm" in launching.launcher:  # Slurm allocates the cores itself
        batch_size = min(batch_size, _MAX_SLURM_ARRAY_SIZE)
    else:
        if launching.launcher == "LocalLauncher":  # it starts a process for every job of a batch at once
            batch_size = min(batch_size, 2 * count_cores())
        concurrency = min(len(jobs), launching.n_jobs) if launching.n_jobs > 0 else len(jobs)
        reserved_core_count = launching.workers or max(1, count_cores() // max(concurrency, 1))
    with _create_sweep_directory() as directory:
        # A launcher accepts only overrides, so any other job is pickled and identified by its index.
        if not all(isinstance(job, ConfigRequest) for job in jobs):
            for index, job in enumerate(jobs):
                (directory / f"job-{index}.pickle").write_bytes(pickle.dumps(job))
            work = partial(_run_pickled_job, work, directory)
            jobs = [ConfigRequest((f"job_index={index}",)) for index in range(len(jobs))]
        task = _Task(work, reserved_core_count=reserved_core_count)
        yield from launching.launch(task, jobs, directory=directory, batch_size=batch_size)


def _run_pickled_job(work: Callable[[Any], Any], directory: Path, request: ConfigRequest) -> Any:
    index = request.overrides[-1].partition("=")[2]
    return work(pickle.loads((directory / f"job-{index}.pickle").read_bytes()))


def raise_for_failures(outcomes: Sequence[object], names: Sequence[str]) -> None:
    """Raise an InputError with the number of failures in `outcomes` and the message of the first."""
    pairs = zip(names, outcomes, strict=True)
    messages = [f"[{name}] {outcome.message}" for name, outcome in pairs if isinstance(outcome, JobFailure)]
    if messages:
        summary = f"{len(messages)} of {len(outcomes)} jobs failed; a rerun does only those."
        raise InputError(f"{summary} {messages[0]}")


@dataclass(frozen=True)
class _Task:
    """Call `work` in any process, with the working directory and cache of the submitting process."""

    work: Callable[[Any], Any]
    thread_count: int | None = None
    reserved_core_count: int = 0
    working_directory: Path = field(default_factory=Path.cwd)
    cache_directory: Path = field(default_factory=lambda: cache.get_cache_root().resolve())

    def __call__(self, job: Any) -> Any:
        os.chdir(self.working_directory)  # a reused worker process may have served another project
        if cache.get_cache_root().resolve() != self.cache_directory:
            os.environ["IMFSYNTH_CACHE"] = str(self.cache_directory)
        reservation = reserve_cores(self.reserved_core_count) if self.reserved_core_count else nullcontext()
        try:
            with use_workers(self.thread_count), reservation:
                return self.work(job)
        except (InputError, OSError) as error:
            return JobFailure(str(error))
        except Exception:
            return JobFailure(traceback.format_exc(), is_internal=True)


@contextmanager
def _create_sweep_directory() -> Iterator[Path]:
    """Yield a directory for the launcher's files, and delete it unless submitted jobs may still need it.

    The files contain the ids in `cohort.exclude`, so they must not persist.
    """
    cache.prepare_cache()
    directory, is_finished = Path(tempfile.mkdtemp(prefix="sweep-", dir=cache.get_cache_root())), False

    def has_pending_jobs() -> bool:
        return not is_finished and any(directory.rglob("*_submitted.pkl"))

    try:
        with acquire_lock(directory / cache.SWEEP_LOCK), suppress(GeneratorExit):  # the caller may stop early
            yield directory
        is_finished = True
    except RuntimeError as error:  # Slurm is not installed, or a job's process was killed
        cause = str(error).strip().partition("\n")[0]
        message = f"The launcher stopped: {cause} Check hydra/launcher, its timeout_min and the free memory."
        if has_pending_jobs():
            message += f" Jobs may still run. The logs stay in {directory} until `imfsynth cache prune`."
        raise InputError(f"{message} A rerun does only what is missing.") from None
    finally:
        if not has_pending_jobs():
            shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def reserve_cores(max_count: int) -> Iterator[None]:
    """Block until a core is free, lock up to `max_count` cores, and set the worker count to match."""
    host = compute_digest(socket.gethostname())  # the nodes of a cluster share the cache
    directory = cache.get_cache_root() / "cores" / host
    cache.prepare_cache()
    directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as locks:
        lock_count = 0
        while not lock_count:
            for core in range(count_cores()):
                if lock_count < max_count:
                    with suppress(TimeoutError):
                        locks.enter_context(acquire_lock(directory / f"{core}.lock", blocking=False))
                        lock_count += 1
            time.sleep(0 if lock_count else 0.05)
        with use_workers(lock_count):
            yield

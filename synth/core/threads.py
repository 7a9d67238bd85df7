"""The thread pool of all compiled kernels.

Kernels release the GIL and run on Python threads instead of numba's pool. Idle threads therefore sleep
without competing with torch's, and callers may fork or call from several threads.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import batched
from typing import Any

from synth.core import lazy
from synth.errors import InputError

_RETAINED_BYTES = 2**25
_worker_limit: ContextVar[int | None] = ContextVar("workers", default=None)


@cache
def count_cores() -> int:
    """Return the number of cores available under affinity masks and container quotas."""
    return lazy.joblib.cpu_count()


def get_worker_count() -> int:
    """Return the number of threads that the current context may use."""
    return _worker_limit.get() or count_cores()


@contextmanager
def use_workers(count: int | None) -> Iterator[None]:
    """Set `get_worker_count()` to `count` inside the block. None keeps the current value."""
    if count is not None and count < 1:
        raise InputError(f"workers={count} is not allowed. Give 1 or more, or None for all cores.")
    with _worker_limit.set(count or _worker_limit.get()):
        yield


@cache
def _get_executor() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max_workers=1024, thread_name_prefix="imfsynth")  # threads start on demand


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_executor.cache_clear)


@cache
def _raise_allocator_thresholds() -> None:
    """Keep freed temporary arrays in the heap, since faulting their pages in again takes a third of the time.

    glibc returns memory to the system above twice the size of the largest mapped block that was freed.
    """
    bytes(_RETAINED_BYTES // 2)  # its pages are never touched


def parallel_map[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Return `list(map(function, items))`, on `get_worker_count()` threads that nested calls divide."""
    _raise_allocator_thresholds()
    tasks = list(enumerate(items))
    thread_count = min(get_worker_count(), len(tasks))
    if thread_count <= 1:
        return [function(item) for _, item in tasks]
    results: list[Any] = [None] * len(tasks)
    nested_limit, shared_iterator = get_worker_count() // thread_count, iter(tasks)

    def run_tasks() -> None:
        try:
            with use_workers(nested_limit):
                for index, item in shared_iterator:
                    results[index] = function(item)
        finally:
            tasks.clear()  # after an exception or an interrupt, no thread starts another item

    futures = [_get_executor().submit(run_tasks) for _ in range(thread_count - 1)]
    try:
        run_tasks()
    finally:
        for future in futures:
            future.result()
    return results


def parallel_imap[T, R](function: Callable[[T], R], items: Sequence[T], *, chunk_size: int) -> Iterator[R]:
    """Yield the results of `parallel_map`, with at most `chunk_size` of them in memory."""
    for chunk in batched(items, chunk_size, strict=False):
        yield from parallel_map(function, chunk)


def limit_blas_threads() -> AbstractContextManager[Any]:
    """Limit BLAS to one thread inside a `with` block, where its threads would compete with the pool's."""
    return _get_threadpool_controller().limit(limits=1, user_api="blas")


@cache
def _get_threadpool_controller() -> Any:
    return lazy.threadpoolctl.ThreadpoolController()

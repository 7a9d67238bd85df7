"""Select where results are stored and where tasks are executed. Neither choice changes a result."""

import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from synth.artifacts.format.artifact import Artifact
from synth.artifacts.format.opening import open_artifact
from synth.artifacts.storage import cache
from synth.artifacts.storage.output import check_destination, publish_directory, replace_directory
from synth.core.progress import print_notice
from synth.core.threads import use_workers
from synth.core.version import describe_installation
from synth.errors import InputError

type OutputPath = str | os.PathLike[str] | None


@dataclass(frozen=True)
class ExecutionContext:
    cache: bool = False  # whether results are read from and written to the project's cache
    cluster: str | None = None  # the address of a Dask scheduler

    def get_or_build(
        self, kind: str, artifact_id: str, build: Callable[[Path | None], Any], out: OutputPath
    ) -> Artifact:
        """Return the artifact from the cache, or else call `build` with a directory, or None for memory."""
        if out:
            check_destination(out)
        if self.cache:
            entry = cache.build_entry(kind, artifact_id, build)
            return open_artifact(publish_directory(entry, out) if out else entry)
        return open_artifact(replace_directory(out, build)) if out else build(None)


@dataclass(frozen=True)
class Executor:
    """Run tasks on a Dask `client`, or else in the calling thread. `parallel_map` provides concurrency."""

    client: Any = None

    def run_task[R](self, function: Callable[..., R], *arguments: Any) -> R:
        if self.client is None:
            return function(*arguments)
        return self._submit_task(function, *arguments).result()

    def broadcast_value(self, value: Any) -> Any:
        """Return a handle to a large task argument. Unlike scattered data, it survives a worker's loss."""
        return value if self.client is None else self._submit_task(lambda: value)

    def _submit_task(self, function: Callable[..., Any], *arguments: Any) -> Any:
        from cloudpickle import dumps
        from distributed import Future

        # Dask hangs on a task that it cannot unpickle, so the task is sent as bytes.
        items = [item if isinstance(item, Future) else dumps(item) for item in (function, *arguments)]
        return self.client.submit(_make_worker_function(), describe_installation(), *items, pure=False)


def _make_worker_function() -> Callable[..., Any]:
    """Return a local function, which is pickled by value and so also runs on a worker without imfsynth."""

    def run_checked(expected: str, *items: Any) -> Any:
        try:
            from synth.core.threads import use_workers
            from synth.core.version import describe_installation

            actual = describe_installation()
        except ImportError as error:
            actual = f"no imfsynth or another version ({error})"
        if actual != expected:
            raise ImportError(f"A Dask worker has {actual}, but this process has {expected}.")
        if not items:
            return None
        function, *arguments = (pickle.loads(item) if isinstance(item, bytes) else item for item in items)
        with use_workers(1):  # Dask allocates one thread per task
            return function(*arguments)

    return run_checked


@contextmanager
def open_executor(cluster: str | None) -> Iterator[Executor]:
    """Yield an executor for the Dask scheduler at the address `cluster`, or a local one for None."""
    if cluster is None:
        yield Executor()
        return
    try:
        from distributed import Client

        client = Client(cluster, set_as_default=False)
    except ImportError:
        raise InputError("cluster= needs Dask. Install imfsynth with its `dask` extra.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"cluster={cluster} cannot be reached ({error}). Check the address.") from None
    with client:
        try:
            check_worker = partial(_make_worker_function(), describe_installation())
            if not client.run(check_worker):
                print_notice(f"Waiting for a worker. Unless the cluster adapts, run `dask worker {cluster}`.")
                client.submit(check_worker, pure=False).result()  # an adaptive cluster grows on demand
            # A queue of tasks that is longer than the thread count lets an adaptive cluster grow further.
            with use_workers(min(2 * sum(client.nthreads().values()) + 16, 512)):
                yield Executor(client)
        except ImportError as error:
            raise InputError(f"cluster={cluster}: {error} Install the same code on every worker.") from None

"""Control of torch's threads and random state, so that results do not depend on the worker count.

Torch partitions reductions by its thread count, which changes their rounding. Torch therefore runs on one
thread, and `parallel_map` distributes micro-batches whose boundaries depend only on the batch.
"""

import ctypes
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from math import ceil
from typing import Any

import numpy as np
import torch
from torch import Tensor

from synth.core.arrays import Array, pad_signals
from synth.core.threads import parallel_map
from synth.errors import InputError

OMP_PAUSE_SOFT = 1
_ALLOCATION_FAILURE = re.compile("out of memory|can't allocate memory|not enough memory|ALLOC_FAILED")


@contextmanager
def isolate_torch_state(device: str) -> Iterator[None]:
    """Run torch deterministically on one thread in full precision, and restore the caller's state on exit."""
    backends = torch.backends
    operations = [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]  # type: ignore[attr-defined]
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        if device != "cpu":
            operations = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]  # type: ignore[attr-defined]
            # `cudnn.flags` raises once the caller has set any `fp32_precision`.
            for name, value in {"enabled": True, "benchmark": False, "deterministic": True}.items():
                stack.callback(setattr, backends.cudnn, name, getattr(backends.cudnn, name))
                setattr(backends.cudnn, name, value)
        for operation in operations:
            if operation.fp32_precision not in ("none", "ieee"):
                stack.callback(_restore_precision, operation, operation.fp32_precision)
                operation.fp32_precision = "ieee"
        stack.enter_context(torch.random.fork_rng([] if device == "cpu" else [device]))
        try:
            yield
        except RuntimeError as error:
            if not isinstance(error, torch.OutOfMemoryError) and not _ALLOCATION_FAILURE.search(str(error)):
                raise
            raise InputError(
                f"torch ran out of memory on device={device}. Lower model.batch_size or the model's size, "
                "or shorten the recordings with cohort.window."
            ) from None


def _restore_precision(operation: Any, precision: str) -> None:
    operation.fp32_precision = "none"  # an inherited precision must keep following the global one
    if operation.fp32_precision != precision:
        operation.fp32_precision = precision


def seed_torch(rng: np.random.Generator, device: str) -> None:
    seed = int(rng.integers(2**63))
    torch.default_generator.manual_seed(seed)
    if device != "cpu":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


@cache
def _load_omp_pause() -> Callable[[int], int] | None:
    return getattr(ctypes.CDLL(torch._C.__file__), "omp_pause_resource_all", None)  # OpenMP 5 and later


def pause_torch_threads() -> None:
    """Stop torch's OpenMP threads, which spin-wait after each operation. They restart on demand."""
    if torch.get_num_threads() > 1 and (pause := _load_omp_pause()):
        pause(OMP_PAUSE_SOFT)


def map_micro_batches[R](
    function: Callable[[Array, Tensor, Tensor], R],
    signals: Sequence[Array],
    parallel_size: int | None,
    serial_size: int,
    device: str,
) -> list[R]:
    """Call `function(indices, x, lengths)` on padded micro-batches of signals of similar length.

    They run in parallel on a CPU if `parallel_size` is set, and otherwise in sequence with `serial_size`.
    """
    lengths = np.array([signal.shape[-1] for signal in signals])
    order = np.argsort(-lengths, kind="stable")

    def process_batch(indices: Array) -> R:
        if torch.get_num_threads() != 1:  # the setting is thread-local
            torch.set_num_threads(1)
        x = pad_signals([signals[index] for index in indices], fill=0)
        return function(indices, torch.from_numpy(x).to(device), torch.from_numpy(lengths[indices]))

    if parallel_size and device == "cpu":
        return parallel_map(process_batch, np.array_split(order, ceil(len(order) / parallel_size)))
    return list(map(process_batch, np.array_split(order, ceil(len(order) / serial_size))))

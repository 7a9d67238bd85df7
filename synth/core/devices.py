"""Resolution of `device=auto|cpu|cuda` against the available hardware."""

import ctypes
import re
import sys
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cache
from typing import Any

from synth.core import lazy
from synth.errors import InputError

_requested_device: ContextVar[str] = ContextVar("device", default="auto")


def use_device(requested: str) -> AbstractContextManager[Any]:
    """Set the device on which recipes are fitted inside a `with` block."""
    return _requested_device.set(requested)


def get_device() -> str:
    return resolve_device(_requested_device.get())


def resolve_device(requested: str | lazy.torch.device) -> str:
    device = "cpu" if str(requested) == "cpu:0" else str(requested)
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise InputError(f"device={device!r} is not allowed. Give auto, cpu, cuda or cuda:N.")
    if device == "auto":
        return "cuda" if _count_gpus() and not _probe_device("cuda") else "cpu"
    if device != "cpu" and int(device.partition(":")[2] or 0) >= _count_gpus():
        raise InputError(f"device={device}, but torch finds {_count_gpus()} CUDA GPUs here. Use device=auto.")
    if device != "cpu" and (failure := _probe_device(device)):
        raise InputError(f"device={device} cannot be initialised: {failure}. Use device=cpu.")
    return device


@cache
def _probe_device(device: str) -> str:
    """Return the error of a test computation, or "". Torch also lists unsupported and out-of-memory GPUs."""
    try:
        (lazy.torch.ones(1, device=device) + 1).item()
    except (RuntimeError, AssertionError) as error:
        return str(error).strip().partition("\n")[0] or "unknown cause"
    return ""


@cache
def _count_gpus() -> int:
    try:  # checking for the driver first spares a cached run the import of torch
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    return lazy.torch.cuda.device_count()

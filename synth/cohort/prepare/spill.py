"""Storage for the prepared values of a cohort that may be larger than memory."""

import os
import tempfile
import threading

import numpy as np

from synth.core.arrays import Array

MAX_MEMORY_BYTES = 1 << 30
_FILE_VALUES = 1 << 26  # recordings share files, since one file each would exhaust the file descriptors


class SpillAllocator:
    """Allocates arrays in memory up to `MAX_MEMORY_BYTES`, and then in memory-mapped temporary files."""

    def __init__(self) -> None:
        self._remaining_bytes = MAX_MEMORY_BYTES
        self._buffer: Array = np.empty(0, np.float32)
        self._lock = threading.Lock()

    def store_values(self, values: Array) -> Array:
        """Return a float32 copy of `values` that holds no reference to the original."""
        with self._lock:
            self._remaining_bytes -= 4 * values.size
            if self._remaining_bytes >= 0:
                stored = np.empty(values.shape, np.float32)
            else:
                if len(self._buffer) < values.size:
                    self._buffer = _map_temporary_file(max(_FILE_VALUES, values.size))
                stored = self._buffer[: values.size].reshape(values.shape)
                self._buffer = self._buffer[values.size :]
        stored[...] = values
        return stored


def _map_temporary_file(size: int) -> Array:
    with tempfile.TemporaryFile() as file:
        if hasattr(os, "posix_fallocate"):  # a full disk then raises here, instead of SIGBUS on a write
            os.posix_fallocate(file.fileno(), 0, 4 * size)
        return np.asarray(np.memmap(file, np.float32, "w+", shape=size))

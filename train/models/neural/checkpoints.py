"""Checksummed checkpoints of a network's training."""

from pathlib import Path
from secrets import token_hex

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from synth.core.arrays import Array, ArrayMap
from synth.core.hashing import compute_digest

CHECKPOINT_FILENAME = "last.safetensors"


def write_checkpoint(directory: Path, state: ArrayMap) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    temporary_path = directory / f"{token_hex(4)}.partial"  # two nodes may run the same fit
    temporary_path.write_bytes(save({**state, "checksum": _compute_checksum(state)}))
    temporary_path.replace(directory / CHECKPOINT_FILENAME)


def read_checkpoint(directory: Path) -> dict[str, Array] | None:
    """Return None for a missing or corrupt checkpoint, since training from epoch 0 gives the same model."""
    try:
        state = load((directory / CHECKPOINT_FILENAME).read_bytes())
        return state if np.array_equal(state.pop("checksum"), _compute_checksum(state)) else None
    except FileNotFoundError, SafetensorError, KeyError:
        return None


def _compute_checksum(state: ArrayMap) -> Array:
    names = sorted(state)
    return np.frombuffer(bytes.fromhex(compute_digest(names, *(state[name] for name in names))), np.uint8)

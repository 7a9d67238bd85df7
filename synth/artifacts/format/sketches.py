"""`sketches.bin`: the sketches by which altered copies of the source recordings are detected."""

from collections.abc import Iterable, Mapping

import numpy as np

from synth.artifacts.storage.checksums import ChecksummedDirectory
from synth.core.arrays import Array

SKETCHES_FILE = "sketches.bin"


def encode_sketches(sketches: Mapping[str, Array], fingerprints: Iterable[str]) -> bytes:
    """Encode as little-endian uint64: the excerpt count of each fingerprint, then all excerpts."""
    excerpts = [sketches.get(fingerprint, np.empty((0, 2), np.uint64)) for fingerprint in fingerprints]
    return b"".join(np.asarray(array, "<u8").tobytes() for array in (list(map(len, excerpts)), *excerpts))


def read_sketches(directory: ChecksummedDirectory, fingerprints: Iterable[str]) -> dict[str, Array]:
    """Read the non-empty sketches by fingerprint. Results of version 0.2.0 have none."""
    if SKETCHES_FILE not in directory.files:
        return {}
    fingerprints, data = list(fingerprints), directory.read_file(SKETCHES_FILE)
    words = np.frombuffer(data, "<u8", len(data) // 8)
    counts, excerpts = words[: len(fingerprints)].tolist(), words[len(fingerprints) :]
    if len(counts) < len(fingerprints) or 2 * sum(counts) != len(excerpts):
        raise directory.make_damage_error(SKETCHES_FILE, "does not match source_fingerprints")
    sketches = np.split(excerpts.reshape(-1, 2), np.cumsum(counts, dtype=np.int64)[:-1])
    return {key: sketch for key, sketch in zip(fingerprints, sketches, strict=False) if len(sketch)}

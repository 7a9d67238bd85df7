"""Matching recordings against the sources of a coarse pack, which does not list them."""

from collections.abc import Iterable, Mapping
from hashlib import shake_128
from typing import Any

import numpy as np

_HASH_COUNT = 32


def match_unlisted_sources(fingerprints: Iterable[str], attributes: Mapping[str, Any]) -> set[str]:
    """Return the `fingerprints` behind the pack with `attributes`, as far as this project can know them.

    The project that made the pack has them in its ledger. An older pack has a salted Bloom filter.
    """
    from synth.recipes.private.ledger import read_entries

    if bloom_filter := attributes.get("source_filter"):
        return match_source_filter(fingerprints, **bloom_filter)
    entries = (entry for entry in read_entries() if entry.id == attributes["id"])
    return set(fingerprints) & {value for entry in entries for value in entry.fingerprints}


def match_source_filter(fingerprints: Iterable[str], *, salt: str, bits: str) -> set[str]:
    """Return the `fingerprints` that the Bloom filter contains."""
    flags = np.unpackbits(np.frombuffer(bytes.fromhex(bits), np.uint8))

    def has_all_bits(fingerprint: str) -> bool:
        digest = shake_128(f"{salt}:{fingerprint}".encode()).digest(8 * _HASH_COUNT)
        return bool(flags[np.frombuffer(digest, "<u8") % len(flags)].all())

    return set(filter(has_all_bits, fingerprints))

"""Counter-based random numbers: a sample's draws depend only on its key, not on its batch."""

import numpy as np

from synth.core.arrays import Array

GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)


def mix_bits(bits: Array) -> Array:
    """Apply SplitMix64's output function, a bijection on uint64."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def derive_sample_keys(key: int, indices: Array) -> Array:
    return mix_bits(np.uint64(key) + indices.astype(np.uint64) * GOLDEN_GAMMA)


def draw_uniform(keys: Array, count: int) -> Array:
    """Return (sample, count) values in [0, 1). The counter decreases; in the noise kernels it increases."""
    bits = mix_bits(keys[:, None] - np.arange(1, count + 1, dtype=np.uint64) * GOLDEN_GAMMA)
    return (bits >> np.uint64(11)) * 2.0**-53


def draw_normal(keys: Array, count: int) -> Array:
    """Return (sample, count) standard normal values, by the Box-Muller transform."""
    draws = draw_uniform(keys, 2 * count)
    return np.sqrt(-2 * np.log1p(-draws[:, :count])) * np.cos(2 * np.pi * draws[:, count:])

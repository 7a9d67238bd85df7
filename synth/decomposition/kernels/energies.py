"""The energies of modes and of their first differences, in one pass without temporary arrays."""

import numpy as np

from synth.core.arrays import Array
from synth.core.simd import vectorised_kernel


@vectorised_kernel
def sum_energies(modes: Array, energies: Array, slope_energies: Array) -> None:
    """Fill the (mode, channel) sums over time, in float64 since squares can overflow float32."""
    for mode in range(len(modes)):
        for channel in range(modes.shape[1]):
            series = modes[mode, channel]
            energy, slope_energy = np.float64(series[0]) * series[0], 0.0
            for time in range(len(series) - 1):
                value = np.float64(series[time + 1])
                energy += value * value
                slope_energy += (value - series[time]) * (value - series[time])
            energies[mode, channel], slope_energies[mode, channel] = energy, slope_energy

"""A direct implementation of sifting with scipy's splines: the oracle for the compiled kernels."""

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.signal import find_peaks


def mirror_start(series, maxima, minima):
    """Return the axis of Rilling's rule, and the samples to reflect for the maxima and for the minima."""
    if minima[0] < maxima[0]:
        axis, low, high = mirror_start(-series, minima, maxima)
        return axis, high, low
    if series[0] <= series[minima[0]]:
        return 0, maxima[:2], np.array([0, minima[0]])
    axis, high, low = maxima[0], maxima[1:3], minima[:2]
    if 2 * axis - high[-1] > 0 or 2 * axis - low[-1] > 0:
        return 0, maxima[:2], low
    return axis, high, low


def compute_envelopes(signal, direction):
    series, last = direction @ signal, signal.shape[1] - 1
    maxima, minima = find_peaks(series)[0], find_peaks(-series)[0]
    if len(maxima) + len(minima) < 3:
        return None
    left_axis, *left_sources = mirror_start(series, maxima, minima)
    right_axis, *right_sources = mirror_start(series[::-1], last - maxima[::-1], last - minima[::-1])
    curves = []
    for left, interior, right in zip(left_sources, (maxima, minima), right_sources, strict=True):
        times = np.concatenate([2 * left_axis - left[::-1], interior, last - (2 * right_axis - right)])
        values = signal[:, np.concatenate([left[::-1], interior, last - right])]
        curves.append(CubicSpline(times, values, axis=1)(np.arange(last + 1)))
    return curves


def extract_first_mode(signal, directions=((1.0,),), *, sifts=1000, stop="rilling"):
    """Return the fastest mode, or None if no projection has three extrema."""
    mode, counts = signal, []
    for sift_index in range(sifts):
        pairs = [pair for direction in np.array(directions) if (pair := compute_envelopes(mode, direction))]
        if not pairs:
            return mode if sift_index else None
        mean = np.mean([(upper + lower) / 2 for upper, lower in pairs], axis=0)
        amplitude = np.mean([np.linalg.norm(upper - lower, axis=0) / 2 for upper, lower in pairs], axis=0)
        mean_norm = np.linalg.norm(mean, axis=0)
        if (
            stop == "rilling"
            and np.mean(mean_norm > 0.075 * amplitude) <= 0.075
            and (mean_norm <= 0.75 * amplitude).all()
        ):
            break
        if stop == "s_number":
            extrema = len(find_peaks(mode[0])[0]) + len(find_peaks(-mode[0])[0])
            crossings = np.count_nonzero(np.diff(mode[0] > 0))
            counts.append(extrema + crossings if abs(extrema - crossings) <= 1 else np.nan)
            if len(counts) >= 4 and np.ptp(counts[-4:]) == 0:
                break
        has_converged = stop == "sd" and (mean**2).sum() < 0.2 * (mode**2).sum()
        mode = mode - mean
        if has_converged:
            break
    return mode


def extract_modes(signal, directions=((1.0,),), *, count, **rule):
    modes = []
    while (
        len(modes) < count
        and (mode := extract_first_mode(signal - sum(modes), directions, **rule)) is not None
    ):
        modes.append(mode)
    return np.array(modes).reshape(-1, *signal.shape)

"""The recordings that carry external signatures: local ones, or the external site's own at the local rate."""

import numpy as np

from synth.cohort.timing.resampling import resample_signal
from synth.core import lazy
from synth.core.arrays import Array, Modes
from synth.decomposition.signatures import MAX_RELATIVE_FREQUENCY, Signatures
from synth.recipes.training_data import TrainingData

CARRIER_COUNT = 3  # nearest local recordings, of which one carries an external signature
MIN_RATE_RATIO = 0.9  # of the external to the local rate; below it, the missing frequencies are filled in
MAX_LENGTH_SHORTFALL = 0.02  # of the shortest local recording, by which rounding may shorten an external one


def find_nearest_carriers(queries: Signatures, local: Signatures, members: Array) -> Array:
    """Return the nearest `members` by log spectrum, with the overall amplitude at half weight."""
    candidates = local.take(members)
    mean_amplitudes, is_observed = candidates.compute_mean().size, np.isfinite(queries.size).any(0)

    def embed_signatures(signatures: Signatures) -> Array:
        residuals = np.where(is_observed, np.nan_to_num(signatures.size - mean_amplitudes), 0)
        return (residuals - 0.5 * residuals.mean(1, keepdims=True)).reshape(len(residuals), -1)

    distances = lazy.scipy.spatial.distance.cdist(embed_signatures(queries), embed_signatures(candidates))
    return members[np.argsort(distances, 1, kind="stable")[:, np.arange(CARRIER_COUNT) % len(members)]]


def fit_recording(
    modes: Modes, source_rate: float, level: Array, local_values: Array, data: TrainingData
) -> tuple[Array, Array, float] | None:
    """Return the values, modes and rate of an external recording, at `level` and the local rate.

    Frequencies above the external Nyquist frequency are copied from the recording `local_values`. Return
    None if the recording is too short, or too long and a drawing or time-locked.
    """
    lengths, is_local_rate = data.signals.lengths, data.rates.min() <= source_rate <= data.rates.max()
    rate = source_rate if is_local_rate else float(np.median(data.rates))
    components = np.concatenate([modes.imf, modes.residue[None]])
    resampled = resample_signal(components.reshape(-1, components.shape[2]), source_rate, rate)
    length, can_crop = resampled.shape[1], not (data.traits.drawing or data.traits.time_locked)
    if length < (1 - MAX_LENGTH_SHORTFALL) * lengths.min() or (length > lengths.max() and not can_crop):
        return None
    start = max(length - lengths.max(), 0) // 2
    components = resampled.reshape(*components.shape[:2], -1)[..., start : start + lengths.max()]
    components = _extend_signal(components, lengths.min())
    if source_rate < MIN_RATE_RATIO * rate:
        length = components.shape[2]
        coefficients = lazy.scipy.fft.dct(_extend_signal(local_values, length)[:, :length])
        coefficients[:, : round(2 * length * MAX_RELATIVE_FREQUENCY * source_rate / rate)] = 0
        components = np.concatenate([lazy.scipy.fft.idct(coefficients)[None], components])
    components[-1] += (level - components.sum(0).mean(1))[:, None]
    components = components.astype(data.signals.data.dtype)
    return components.sum(0), components[:-1], rate


def _extend_signal(values: Array, min_length: int) -> Array:
    padding = [(0, 0)] * (values.ndim - 1) + [(0, max(min_length - values.shape[-1], 0))]
    return np.pad(values, padding, "reflect")

"""Detection of recordings that are unlike the training data in length, level, unit or spectrum."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from synth.cohort.timing.evoked import compute_segment_means
from synth.cohort.types import Recording
from synth.core import lazy
from synth.core.arrays import Array, ArrayMap
from synth.core.threads import limit_blas_threads
from synth.features import spectral
from synth.features.base import compute_stacked_rows
from synth.features.statistics import compute_mean_square
from synth.features.whiteness import compute_structure_scores

type Extent = Mapping[str, list[list[float]]]  # matrices by name; a range has the rows minimum and maximum

OUTLIER_FACTOR = 10
MIN_DURATION_RATIO = 0.5  # to the shortest training recording
MAX_CHANNEL_GAIN = 4  # relative to the channel's largest root mean square in training
LEVEL_QUANTILE = 0.9995  # of Student's t, for the predictive interval of a channel's mean
MIN_SPECTRUM_LENGTH = 32  # time points; with shorter training recordings, only the moments are checked
BAND_EDGES = np.array([0, 0.016, 0.03, 0.06, 0.125, 0.25, 0.375, 0.5])  # in cycles per time point
AMPLITUDE_FLOOR = 1e-4  # relative to the channel's median standard deviation
SCALE_VARIANCE_FLOOR, SHAPE_VARIANCE_FLOOR = 0.01, 0.1  # added to the covariances of log amplitudes
SCALE_Z_SCORE = 2.4
QUIET_SEGMENT_COUNT = 8
SHAPE_DISTANCE_RATIO = 2  # to the largest distance in training
WHITE_Z_SCORE = 3.3  # white noise stays below it
MAX_WHITE_FRACTION = 0.03  # of the training recordings, above which white noise is not an outlier
UNIT_HINT = "as after a change of unit or gain"


def compute_extent(recordings: Sequence[Recording]) -> Extent:
    """Return the statistics that `explain_outliers` compares with. They do not depend on labels."""
    means, stds, amplitudes = np.stack(list(map(_compute_moments, recordings)), 1)
    relative = _compute_relative_amplitude(amplitudes, amplitudes.max(0))
    lengths, rates = np.array([(recording.length, recording.rate) for recording in recordings]).T[..., None]
    statistics = {"mean": means, "spread": stds, "size": amplitudes, "overall": relative[:, None]}
    statistics |= {"length": lengths, "rate": rates}
    extent = {name: _compute_range(values) for name, values in statistics.items()}
    if rates.all():
        counts = Counter(recording.subject for recording in recordings)
        weights = np.array([1 / counts[recording.subject] for recording in recordings])
        extent |= {"duration": _compute_range(lengths / rates), "rms": _compute_range(np.hypot(means, stds))}
        extent["median_duration"] = np.quantile(lengths / rates, 0.5, method="lower")
        extent |= _fit_level_limits(means, stds, weights)
        if np.median(lengths) >= MIN_SPECTRUM_LENGTH and (channel_scale := np.median(stds, 0)).any():
            with limit_blas_threads():
                extent |= _fit_spectral_limits(recordings, channel_scale, weights)
    return {name: np.atleast_2d(values).tolist() for name, values in extent.items()}


def _compute_range(values: Array) -> Array:
    return np.array([values.min(0), values.max(0)])


def _compute_predictive_std(values: Array, weights: Array) -> Array:
    """Return the standard deviation to expect of a new subject. `weights` sum to the subject count."""
    variance = np.average((values - np.average(values, 0, weights)) ** 2, 0, weights)
    return np.sqrt(variance * (1 + 1 / weights.sum()))


def _fit_level_limits(means: Array, stds: Array, weights: Array) -> dict[str, Array]:
    if (subject_count := round(weights.sum())) < 2:
        return {}
    quantile = lazy.scipy.special.stdtrit(subject_count - 1, LEVEL_QUANTILE)
    centre, margin = np.average(means, 0, weights), quantile * _compute_predictive_std(means, weights)
    limits = _compute_range(np.vstack([means, centre - margin, centre + margin]))
    return {"level": limits + np.outer([-2, 2], stds.max(0))}


def _fit_spectral_limits(
    recordings: Sequence[Recording], channel_scale: Array, weights: Array
) -> dict[str, Array]:
    """Fit the limits of the scale, of the spectrum's shape and of its whiteness.

    A change of unit adds one constant to all log amplitudes `a`. Its generalised least-squares estimate,
    `1' C^-1 a / 1' C^-1 1` with their covariance `C`, varies much less between genuine recordings than any
    one amplitude, since a strong tremor or contraction also changes the shape of the spectrum.
    """
    amplitudes, shapes, structure = _describe_spectra(recordings, channel_scale)

    def compute_covariance(values: Array, floor: float) -> Array:
        return np.cov(values.T, aweights=weights, ddof=0) + floor * np.eye(values.shape[1])

    factors = np.linalg.inv(compute_covariance(amplitudes, SCALE_VARIANCE_FLOOR)).sum(0)
    factors /= factors.sum()
    scales = amplitudes @ factors
    centre = np.average(scales, weights=weights)
    min_margin = min(0.4 + 2.5 / np.sqrt(weights.sum()), 1.3)  # few subjects understate the variation
    size_std = amplitudes[:, -2].std()  # or the strongest tremors of a varied cohort would be refused
    margin = max(SCALE_Z_SCORE * float(_compute_predictive_std(scales, weights)), min_margin, size_std)
    low, high = _compute_range(np.r_[scales - 1e-3, scales + 1e-3, centre - margin, centre + margin])
    limits = {"channel_scale": channel_scale, "scale_factors": factors, "scale": np.r_[low, centre, high]}
    limits["shape_mean"] = np.average(shapes, 0, weights)
    limits["shape_precision"] = np.linalg.inv(compute_covariance(shapes, SHAPE_VARIANCE_FLOOR))
    max_distance = _compute_shape_distance(limits, shapes).max()
    limits["shape_distance"] = np.array([max(SHAPE_DISTANCE_RATIO * max_distance, 5)])
    limits["white_fraction"] = np.array([np.average(structure.max(1) < WHITE_Z_SCORE, weights=weights)])
    limits["min_coupling"] = structure[:, :1].min(0)
    return limits


def _compute_shape_distance(limits: ArrayMap, shapes: Array) -> Array:
    """Return the Mahalanobis distance from the mean shape."""
    differences = shapes - limits["shape_mean"]
    return np.sqrt(np.vecdot(differences @ limits["shape_precision"], differences))


def _describe_spectra(recordings: Sequence[Recording], channel_scale: Array) -> tuple[Array, Array, Array]:
    """Return the log amplitudes, the spectrum's shape and the structure scores of each recording."""
    signals = [recording.values for recording in recordings]
    rows = compute_stacked_rows(
        partial(_compute_spectral_rows, channel_scale), signals, np.ones(len(signals))
    )
    amplitudes = rows[:, :-3].astype(np.float64)
    bands = amplitudes[:, : len(BAND_EDGES) - 1]
    return amplitudes, bands - bands.mean(1, keepdims=True), rows[:, -3:]


def _compute_spectral_rows(channel_scale: Array, stack: Array, rate: float) -> Array:
    """Return the log amplitude of each band, of the noise floor and of the channels, and the structure."""
    is_varying = channel_scale > 0
    stack = stack[:, is_varying] / channel_scale[is_varying, None]
    power = spectral.compute_band_power(spectral.remove_trend(stack), rate, BAND_EDGES)
    bands, channels = (np.log(x + AMPLITUDE_FLOOR**2) / 2 for x in (power, compute_mean_square(stack)))
    roughness = compute_segment_means(np.diff(stack, 2) ** 2, QUIET_SEGMENT_COUNT)
    # A dropout is not the sensor's noise floor.
    roughness = np.where(roughness > AMPLITUDE_FLOOR**2, roughness, roughness.max(-1, keepdims=True))
    quietest_segment = np.log(roughness.min(-1) + AMPLITUDE_FLOOR**2).mean(1) / 2
    noise_floors = np.c_[bands[..., -2:].mean(2).min(1), quietest_segment]
    sizes = np.c_[channels.min(1), channels.mean(1), channels.max(1)]
    return np.c_[bands.mean(1), noise_floors, sizes, compute_structure_scores(stack)]


def explain_outliers(recordings: Sequence[Recording], extent: Extent, channels: Sequence[str]) -> list[str]:
    """Return why each recording is outside `extent`, or "" if it is not.

    The `extent` of an older model lacks some statistics or all, and their checks are skipped.
    """
    limits = {name: np.array(values) for name, values in extent.items()}
    causes = [_explain_moments(recording, limits, channels) for recording in recordings]
    if "scale" in limits and (rows := [row for row, cause in enumerate(causes) if not cause]):
        amplitudes, shapes, structure = _describe_spectra(
            [recordings[row] for row in rows], limits["channel_scale"][0]
        )
        scales, distances = amplitudes @ limits["scale_factors"][0], _compute_shape_distance(limits, shapes)
        low, centre, high = limits["scale"][0]
        for index, row in enumerate(rows):
            if (
                structure[index].max() < WHITE_Z_SCORE
                and limits["white_fraction"].item() <= MAX_WHITE_FRACTION
            ):
                causes[row] = "its spectrum is that of white noise, unlike the training recordings'"
            elif structure[index, 0] < WHITE_Z_SCORE < limits["min_coupling"].item() / 2:
                causes[row] = "its cross-spectrum is that of noise, since its channels are uncorrelated"
            elif distances[index] > limits["shape_distance"].item():
                causes[row] = "its spectrum is unlike that of any training recording"
            elif not low <= scales[index] <= high:
                ratio = np.exp(scales[index] - centre)
                causes[row] = f"its scale is {ratio:.2g} times that in training, {UNIT_HINT}"
    return _extend_unit_causes(recordings, causes)


def _extend_unit_causes(recordings: Sequence[Recording], causes: Sequence[str]) -> list[str]:
    """Refuse every window of a recording if most suggest another unit, since they all have one unit."""
    groups = defaultdict(list)
    for recording, cause in zip(recordings, causes, strict=True):
        if not cause or cause.endswith(UNIT_HINT):
            groups[recording.origin].append(cause)
    origins = {origin for origin, group in groups.items() if 2 * group.count("") < len(group)}
    cause = f"most of its recording is outside the training range, {UNIT_HINT}"
    pairs = zip(recordings, causes, strict=True)
    return [own or (cause if recording.origin in origins else "") for recording, own in pairs]


def _explain_moments(recording: Recording, limits: ArrayMap, channels: Sequence[str]) -> str:
    mean, std, amplitude = _compute_moments(recording)
    min_amplitude = limits["overall"][0, 0] if limits else 1
    if not amplitude.any() and min_amplitude > 0:
        return "it is flat" if recording.length > 1 else "all its values are zero"
    if not limits:
        return ""
    if "duration" in limits:
        seconds, (shortest, longest) = recording.length / recording.rate, limits["duration"][:, 0]
        if seconds < MIN_DURATION_RATIO * shortest:
            return f"its length of {seconds:.3g} s is too short, since training had {shortest:.3g} s or more"
        if seconds > OUTLIER_FACTOR * longest:
            return f"its length of {seconds:.0f} s needs a timeline, since training had up to {longest:.3g} s"
    (min_mean, max_mean), (min_std, max_std) = limits["mean"], limits["spread"]
    margin = OUTLIER_FACTOR * (max_mean - min_mean + max_std)
    is_shifted = np.abs(mean - mean.clip(min_mean, max_mean)) > margin
    if "level" in limits:
        is_shifted |= mean != mean.clip(*limits["level"])
    max_rms = limits["rms"][1] if "rms" in limits else np.inf
    is_larger = (np.hypot(mean, std) > MAX_CHANNEL_GAIN * max_rms) & (max_std > 0)
    unit = f"any training recording, {UNIT_HINT}"
    violations = {
        f"varies over {OUTLIER_FACTOR} times more than in {unit}": (std > OUTLIER_FACTOR * max_std)
        & (max_std > 0),
        f"varies over {OUTLIER_FACTOR} times less than in {unit}": std < min_std / OUTLIER_FACTOR,
        f"is over {MAX_CHANNEL_GAIN} times larger than in {unit}": is_larger & (std > max_std),
        f"lies far from its level in {unit}": is_shifted & (margin > 0),
    }
    for description, mask in violations.items():
        if mask.any():
            return f"{channels[mask.argmax()]} {description}"
    if _compute_relative_amplitude(amplitude, limits["size"][1]) < min_amplitude / OUTLIER_FACTOR:
        return f"it is over {OUTLIER_FACTOR} times smaller than {unit}"
    return ""


def _compute_moments(recording: Recording) -> Array:
    """Return each channel's mean, standard deviation and amplitude, which is |value| for a table row."""
    mean, std = recording.values.mean(1, np.float64), recording.values.std(1, np.float64)
    return np.array([mean, std, std if recording.length > 1 else np.abs(mean)])


def _compute_relative_amplitude(amplitudes: Array, maxima: Array) -> Array:
    return (amplitudes / np.where(maxima > 0, maxima, np.inf)).mean(-1)

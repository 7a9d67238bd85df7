"""The `device_shift` recipe: a recording as another device, in another placement, would have recorded it."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from pydantic import Field, NonNegativeInt

from synth.cohort.channels.sensors import compute_limits
from synth.cohort.channels.units import get_conversion_factor, get_scale_names, is_known_unit
from synth.cohort.types import Traits
from synth.core import lazy
from synth.core.arrays import Array
from synth.features.statistics import replace_zeros
from synth.recipes.imf.bounds import ONE_SIDED_TOLERANCE
from synth.recipes.transform import Transform, TransformInput

TILT_RANGE = 0.01, 0.5  # cycles per sample; the response is flat below this range
LOW_PASS_PROBABILITY, LOW_PASS_ORDER = 0.5, 8
NEAR_DEGREES = 45


class ChannelRoles(NamedTuple):
    """The changes that the declared sensors, units and bounds allow."""

    axes: list[list[int]]  # the channels of each sensor that rotates
    rings: list[list[int]]
    is_invertible: Array
    gain_groups: Array  # (channel,) the channels of one group share a gain
    has_limit: Array


@lru_cache(maxsize=8)
def _resolve_roles(traits: Traits) -> ChannelRoles:
    has_limit = np.asarray(np.isfinite(compute_limits(traits.channels, traits.bounds)[..., 0]).any(0))
    is_discrete = np.isin(traits.channels, traits.discrete)
    gain_groups = np.unique(get_scale_names(traits.units, drawing=traits.drawing), return_inverse=True)[1]
    axes, rings = (
        [channels for channels in traits.get_sensor_indices(kind) if not is_discrete[channels].any()]
        for kind in ("axes", "ring")
    )
    is_invertible = np.array([get_conversion_factor(unit, "V") is not None for unit in traits.units])
    is_invertible |= len(traits.units) == 1 and not is_known_unit(traits.units[0])
    for channels in (*rings, *traits.get_sensor_indices("bipolar")):
        is_invertible[channels] = True
    for channels in (*axes, *rings):
        gain_groups[channels] = gain_groups[channels[0]]
    for channels in axes:
        is_invertible[channels] = False
    return ChannelRoles(axes, rings, is_invertible & ~has_limit, gain_groups, has_limit)


class DeviceShift(Transform):
    """Simulate another device and placement for each sample, as the declared sensors and units allow.

        x' = P (m + g * H(x - m) + e)

    `m` holds the channel means, so gravity keeps its magnitude. `H` is a zero-phase filter with the response
    f^a / sqrt(1 + (f / c)^16), scaled to unit power gain, where a ~ Normal(0, `tilt`). Half of the samples
    have a cutoff `c`, between `bandwidth` and 1 times the Nyquist frequency. The gain `g` is log-normal and
    shared by the channels of one unit, and `e` is white noise. `P` rotates the sensors of kind `axes`
    together, shifts and mirrors each `ring`, and inverts leads, rings, voltages or a lone channel of no unit.
    A channel that stays on one side of zero, such as a force, is scaled about zero and keeps its sign.

    Reference: Tobin et al. (2017), "Domain randomization for transferring deep neural networks from
    simulation to the real world", IROS.
    """

    per_class: NonNegativeInt | dict[str, NonNegativeInt] | str = "auto"
    degrees: float = Field(180, ge=0, le=180)  # maximum angle of rotation; 180 is any orientation
    places: int | None = Field(None, ge=0, le=1024)  # maximum shift of a ring, in electrodes; any if unset
    near: float = Field(0.5, ge=0, le=1)  # the fraction of samples within 45 degrees and one electrode
    mirror: float = Field(0.5, ge=0, le=1)  # the probability that a ring that is not near is mirrored
    polarity: float = Field(0.25, ge=0, le=1)  # the probability of inversion
    gain: float = Field(0.6, ge=0, le=5)  # standard deviation of the gain's natural logarithm
    tilt: float = Field(0.25, ge=0, le=2)  # standard deviation of the frequency response's exponent
    bandwidth: float = Field(0.4, gt=0, le=1)  # the lowest cutoff, relative to the Nyquist frequency
    noise: float = Field(0.1, ge=0, le=10)  # maximum noise, relative to a channel's standard deviation

    def apply(self, inputs: TransformInput, out: Array) -> None:
        roles = _resolve_roles(inputs.data.traits)
        for sample, key in enumerate(inputs.keys):
            values, rng = inputs.signals.get_signal(sample), np.random.default_rng(key)
            recorded = self._apply_device(values.astype(np.float64), roles, rng)
            out[sample, :, : values.shape[1]] = self._apply_placement(recorded, roles, rng)

    def _apply_device(self, values: Array, roles: ChannelRoles, rng: np.random.Generator) -> Array:
        means, stds = values.mean(1, keepdims=True), values.std(1, keepdims=True)
        low, high = values.min(1, keepdims=True), values.max(1, keepdims=True)
        spectrum = lazy.scipy.fft.dct(values - means, norm="ortho")
        filtered = spectrum * self._draw_response(values.shape[1], rng)
        powers = np.bincount(roles.gain_groups, np.square(spectrum).sum(1))
        filtered_powers = np.bincount(roles.gain_groups, np.square(filtered).sum(1))
        filtered *= np.sqrt(powers / replace_zeros(filtered_powers))[roles.gain_groups, None]
        noise = rng.uniform(0, self.noise) * stds * rng.standard_normal(values.shape)
        gains = np.exp(self.gain * rng.standard_normal(len(powers)))[roles.gain_groups, None]
        varied = lazy.scipy.fft.idct(filtered, norm="ortho") + noise
        rests_at_zero = (np.abs(low) <= ONE_SIDED_TOLERANCE * high) & ~roles.is_invertible[:, None]
        for channels in roles.axes:
            rests_at_zero[channels] = False
        return np.where(rests_at_zero, gains * np.maximum(means + varied, low), means + gains * varied)

    def _draw_response(self, length: int, rng: np.random.Generator) -> Array:
        frequencies = np.arange(length) / (2 * length)
        response = frequencies.clip(*TILT_RANGE) ** rng.normal(0, self.tilt)
        cutoff = rng.uniform(self.bandwidth, 1) / 2
        if self.bandwidth < 1 and rng.random() < LOW_PASS_PROBABILITY:
            response /= np.sqrt(1 + (frequencies / cutoff) ** (2 * LOW_PASS_ORDER))
        return response

    def _apply_placement(self, values: Array, roles: ChannelRoles, rng: np.random.Generator) -> Array:
        degrees, places, mirror = self.degrees, self.places, self.mirror
        if rng.random() < self.near:  # labs often follow the same convention
            degrees, places, mirror = min(degrees, NEAR_DEGREES), 0 if places == 0 else 1, 0
        rotations = {size: _draw_rotation(size, degrees, rng) for size in sorted(set(map(len, roles.axes)))}
        for channels in roles.axes:
            values[channels] = np.einsum("ij,jt->it", rotations[len(channels)], values[channels])
        for channels in roles.rings:
            shift = rng.integers(len(channels)) if places is None else rng.integers(-places, places + 1)
            order = np.roll(channels, shift)
            values[channels] = values[order[::-1] if rng.random() < mirror else order]
        if rng.random() < self.polarity:
            values[roles.is_invertible] *= -1
        return values


def _draw_rotation(dimension: int, degrees: float, rng: np.random.Generator) -> Array:
    """Draw uniformly from the rotations of up to `degrees`."""
    max_angle, rotation = np.radians(degrees), lazy.scipy.spatial.transform.Rotation
    if dimension == 2:
        return rotation.from_rotvec([0, 0, rng.uniform(-max_angle, max_angle)]).as_matrix()[:2, :2]
    angles, axis = np.linspace(0, max_angle, 256), rng.standard_normal(3)
    cumulative = angles - np.sin(angles)  # of the Haar measure
    angle = np.interp(rng.uniform(0, cumulative[-1]), cumulative, angles)
    return rotation.from_rotvec(angle * axis / np.linalg.norm(axis)).as_matrix()

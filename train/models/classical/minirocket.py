"""The `minirocket` model, on sktime's compiled kernels."""

from importlib import import_module
from types import ModuleType

import numpy as np
from pydantic import Field, PositiveInt

from synth.cohort.types import Cohort
from synth.core.arrays import Array, ArrayMap
from synth.core.hashing import make_rng
from synth.errors import CorruptArtifactError, InputError
from train.models.classical.base import ClassicalModel
from train.models.classical.heads import Head, Softmax
from train.models.classical.projection import compute_channel_scale

# The arrays that sktime's `rocket_fit` returns, in order.
PARAMETER_KEYS = ("channel_counts", "channel_indices", "dilations", "bias_counts", "biases")
KERNEL_COUNT, KERNEL_LENGTH = 84, 9  # MiniRocket's fixed kernels, and their length
MAX_FIT_LENGTH = 4096
MAX_FIT_RECORDINGS = 256  # for estimating the biases


def import_rocket() -> ModuleType:
    """Import MiniRocket's kernels, which are not installed on Python 3.15."""
    try:
        return import_module("sktime_cython.transformations.rocket")
    except ModuleNotFoundError:
        raise InputError(
            "model=minirocket and model=ensemble need the package sktime-cython, which is not installed. "
            "It has no build for Python 3.15. Install imfsynth under Python 3.14, or choose another model."
        ) from None


class MiniRocketModel(ClassicalModel):
    """MiniRocket (Dempster, Schmidt and Webb 2021), and then logistic regression.

    Dilations are in time points rather than seconds, so set a common `cohort.rate`.
    """

    kernels: int = Field(10_000, ge=KERNEL_COUNT, le=100_000)  # features, rounded down to a multiple of 84
    epochs: PositiveInt = 100  # the maximum number of L-BFGS iterations
    max_per_class: PositiveInt = 500

    takes = frozenset({"signals"})
    predicts_numbers = True

    def check_input(self, kind: str, *, has_features: bool) -> None:
        super().check_input(kind, has_features=has_features)
        import_rocket()  # fails before any sample is generated

    def build_heads(self, seed: int) -> list[Head]:
        return [Softmax(cost / self.kernels, self.epochs) for cost in (100, 10, 1000)]

    def fit_preprocessing(self, cohort: Cohort, seed: int) -> dict[str, Array]:
        rocket, rng = import_rocket(), make_rng(seed, "minirocket")
        signals = [recording.values for recording in cohort.recordings]
        centre = np.mean([signal.mean(-1, dtype=np.float64) for signal in signals], 0)
        arrays = {"channel_centre": centre, "channel_scale": compute_channel_scale(cohort)}
        length = int(np.median([signal.shape[1] for signal in signals]).clip(KERNEL_LENGTH, MAX_FIT_LENGTH))
        crops = []
        for index in rng.permutation(len(signals))[:MAX_FIT_RECORDINGS]:
            start = rng.integers(max(0, signals[index].shape[1] - length) + 1)
            crops.append(_normalise_and_pad(arrays, signals[index][:, start : start + length], length))
        state = np.random.get_state()  # noqa: NPY002  sktime seeds the global generator
        try:
            parameters = rocket.rocket_fit(np.stack(crops), self.kernels, random_state=rng.integers(2**31))
        finally:
            np.random.set_state(state)  # noqa: NPY002
        return arrays | dict(zip(PARAMETER_KEYS, parameters, strict=True))

    def compute_features(self, arrays: ArrayMap, stack: Array, rate: float) -> Array:
        """Return proportions of positive values, whose number does not depend on the signal length."""
        parameters = tuple(np.array(arrays[name]) for name in PARAMETER_KEYS)
        if not _are_parameters_valid(*parameters, channels=stack.shape[1]):
            raise CorruptArtifactError("The model's MiniRocket arrays are inconsistent. Train it again.")
        kernel_span = (KERNEL_LENGTH - 1) * int(arrays["dilations"].max()) + 1
        return import_rocket().rocket_transform(_normalise_and_pad(arrays, stack, kernel_span), parameters)


def _normalise_and_pad(arrays: ArrayMap, values: Array, min_length: int) -> Array:
    """Standardise each channel, and reflect-pad the last axis to `min_length`."""
    scaled = (values - arrays["channel_centre"][:, None]) / arrays["channel_scale"][:, None]
    padding = [(0, 0)] * (values.ndim - 1) + [(0, max(0, min_length - values.shape[-1]))]
    return np.pad(scaled.astype(np.float32), padding, "reflect")


def _are_parameters_valid(*parameters: Array, channels: int) -> bool:
    """Check the bounds that the compiled transform assumes, since a saved model is untrusted input."""
    channel_counts, channel_indices, dilations, bias_counts, biases = parameters
    return (
        all(array.size and array.min() >= 0 for array in parameters[:-1])
        and 1 <= dilations.min() <= dilations.max() < MAX_FIT_LENGTH
        and len(channel_counts) == KERNEL_COUNT * len(dilations) == KERNEL_COUNT * len(bias_counts)
        and len(channel_indices) == channel_counts.sum()
        and channel_indices.max() < channels
        and len(biases) == KERNEL_COUNT * bias_counts.sum()
    )

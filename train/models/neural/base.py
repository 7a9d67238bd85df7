"""The settings and hooks that all neural networks share. This module does not import torch."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator, model_validator

from synth.cohort.types import Cohort
from synth.core import lazy
from synth.core.arrays import Array, ArrayMap
from synth.core.settings import Settings
from synth.errors import InputError
from train.evaluation.objective import Objective
from train.models import neural
from train.models.base import FitOptions, Fitted, Model, TrainingSet, add_key_prefix, select_key_prefix
from train.models.calibration import (
    apply_calibration,
    calibrate_predictions,
    compute_class_prior,
    convert_to_logits,
)
from train.models.validation import ExampleInfo, predict_out_of_fold

type Input = Literal["signal", "velocity", "acceleration"]
type Scaling = Literal["cohort", "recording"]

DERIVATIVE_ORDERS = {"signal": 0, "velocity": 1, "acceleration": 2}
WARMUP_FRACTION = 0.15  # of all steps
ADAM_BETAS, ADAM_EPSILON = (0.9, 0.999), 1e-8
type Balance = Literal["none", "equalise", "weights"]
type Pooling = Literal["last", "mean", "attention"]


class NetworkShape(NamedTuple):
    channels: int
    classes: int  # the number of outputs, which is 1 for a numeric target
    window: int  # the median length of the training recordings


class Learner(Protocol):
    """A network and its optimiser."""

    def copy_state(self) -> dict[str, Array]:
        """Return the weights under the prefix "network", and the optimiser's state under "adam"."""

    def restore_state(self, state: ArrayMap) -> None: ...

    def seed_epoch(self, rng: np.random.Generator) -> None:
        """Seed the generators that `train_batch` uses besides its argument."""

    def train_batch(
        self,
        inputs: Sequence[Array],
        targets: Array,
        class_weights: Array | None,
        learning_rate: float,
        rng: np.random.Generator,
    ) -> float:
        """Take one optimiser step, and return the mean loss before it."""


class InputSettings(Settings):
    input: Input = "signal"  # `signal`, `velocity` or `acceleration`
    # `cohort` standardises channels with the training set's statistics, and `recording` per recording.
    scaling: Scaling = "cohort"
    asinh: bool = False  # whether to compress large values with arcsinh

    def fit_scaling(self, real: Cohort) -> dict[str, Array]:
        """Return the `centre` and `gain` of each channel. Recordings have equal weight at any length."""
        if self.scaling == "recording":
            return {}
        signals = (self.compute_derivative(recording.values, recording.rate) for recording in real.recordings)
        means, variances = np.stack([(signal.mean(1), signal.var(1)) for signal in signals], 1)
        centre = means.mean(0)
        powers = variances + (means - centre) ** 2
        power = powers.mean(0)
        if self.asinh:  # outliers dominate the mean, which would leave arcsinh in its linear range
            median_power = np.median(powers, 0)
            power = np.where(median_power > 0, median_power, power)
        for axes in real.traits.get_sensor_indices("axes"):  # a shared gain preserves a sensor's direction
            power[axes] = power[axes].mean()
        return {"centre": centre, "gain": _compute_gain(power)}

    def scale_signal(self, scaling: ArrayMap, values: Array, rate: float) -> Array:
        """Differentiate and standardise (channel, time) `values` with the result of `fit_scaling`."""
        signal = self.compute_derivative(values, rate)
        if self.scaling == "recording":
            scaling = {"centre": signal.mean(1), "gain": _compute_gain(signal.var(1))}
        scaled = ((signal - scaling["centre"][:, None]) * scaling["gain"][:, None]).astype(np.float32)
        return np.arcsinh(scaled) if self.asinh else scaled

    def compute_derivative(self, values: Array, rate: float) -> Array:
        order = DERIVATIVE_ORDERS[self.input]
        if values.shape[1] <= order:
            return np.zeros((len(values), 1))
        return np.diff(values.astype(np.float64), order) * float(rate) ** order


def _compute_gain(power: Array) -> Array:
    """Return 1 / sqrt(power), or 0 for a constant channel, where any other gain would depend on the unit."""
    return np.divide(1, np.sqrt(power), out=np.zeros_like(power), where=power > 0)


class Pretraining(Settings):
    """A pretrained model that is trained on the whole of another cohort when it is first needed."""

    cohort: str
    root: str
    overrides: tuple[str, ...] = ()


class Schedule(Settings):
    """The training hyperparameters of a network. The defaults are the spiral paper's."""

    epochs: PositiveInt = 25  # the number of training epochs
    batch_size: PositiveInt = 48  # samples per optimiser step
    learning_rate: PositiveFloat = 0.001  # Adam's step size
    drop_factor: float = Field(0.9, gt=0, le=1)  # multiplies the learning rate every `drop_every` epochs
    drop_every: PositiveInt = 10  # the number of epochs between learning-rate drops
    l2: float = Field(1e-4, ge=0)  # weight decay, on weights and not on biases, as in MATLAB
    dropout: float = Field(0.2, ge=0, lt=1)  # the probability of dropping a unit during training
    # `equalise` samples classes equally often, `weights` weights the loss, and `none` does neither.
    balance: Balance = "none"
    # The run to start from. Its id is recorded instead of this path.
    pretrained: str | Pretraining | None = Field(None, exclude=True)
    reset: NonNegativeInt = 1  # the number of final layers of a pretrained model to reinitialise
    # Refit the model in this many folds of subjects, and calibrate it on their predictions.
    calibration_folds: int | None = Field(None, ge=2, le=20)

    @field_validator("pretrained", mode="before")
    @classmethod
    def _parse_pretrained(cls, value: Any) -> Any:
        return Pretraining.from_mapping(value, key="model.pretrained") if isinstance(value, dict) else value


class NetworkModel(InputSettings, Model, Schedule):
    revision: ClassVar[int] = 2
    takes = frozenset({"signals"})
    predicts_numbers, class_settings = True, ("balance", "calibration_folds")
    # Samples per thread on a CPU. None passes whole batches to a network that does its own threading.
    micro_batch_size: ClassVar[int | None] = 12
    uses_one_cycle: ClassVar[bool] = False  # linear warm-up of the learning rate, then linear decay to 0
    label_smoothing: ClassVar[float] = 0.0

    @abstractmethod
    def build_network(self, *, channels: int, classes: int, window: int) -> lazy.torch.nn.Module:
        """Create a network, initialised from torch's generator, for inputs of median length `window`."""

    @abstractmethod
    def count_layers(self) -> int:
        """Return the length of `get_layers` without a network, to validate `reset` before pretraining."""

    def get_layers(self, network: Any) -> Sequence[lazy.torch.nn.Module]:
        """Return the layers that `reset` counts, from input to output."""
        return [*network.layers, network.head]

    def fit(self, data: TrainingSet, run: FitOptions) -> Fitted:
        fitted = self.fit_uncalibrated(data, run)
        if not self.calibration_folds:
            return fitted
        if data.source:
            raise InputError(
                "model.calibration_folds needs real recordings. Set include_real=true, or drop it."
            )
        model = self.model_copy(update={"calibration_folds": None})
        predictions = predict_out_of_fold(model, data, run, self.calibration_folds)
        class_prior = compute_class_prior(
            ExampleInfo.from_batches(data, []), is_balanced=self.balance != "none"
        )
        arrays = calibrate_predictions(predictions, class_prior)
        return replace(fitted, arrays={**fitted.arrays, **add_key_prefix("calibration", arrays)})

    def predict(self, fitted: Fitted, values: Sequence[Array], rates: Array, *, device: str = "cpu") -> Array:
        outputs = self.predict_uncalibrated(fitted, values, rates, device)
        calibration = select_key_prefix("calibration", fitted.arrays)
        return apply_calibration(calibration, convert_to_logits(outputs)[None]) if calibration else outputs

    def fit_uncalibrated(self, data: TrainingSet, run: FitOptions) -> Fitted:
        """Fit without the refits of `calibration_folds`."""
        arrays = self.fit_preprocessing(data.real, run.parent)
        load_examples = neural.training.build_example_loader(self, arrays, data)
        return neural.training.fit_network(self, arrays, load_examples, data, run)

    def predict_uncalibrated(
        self, fitted: Fitted, values: Sequence[Array], rates: Array, device: str
    ) -> Array:
        inputs = self.prepare_inputs(fitted.arrays, values, rates)
        return neural.training.predict_inputs(self, fitted, inputs, device=device)

    def fit_preprocessing(self, real: Cohort, parent: Fitted | None) -> dict[str, Array]:
        """Return the statistics of the real recordings that `prepare_inputs` uses, and the `window`."""
        lengths = [recording.length for recording in real.recordings]
        window = parent.arrays["window"] if parent else np.array([np.median(lengths)], np.int64)
        return {**self.fit_scaling(real), "window": window}

    def prepare_inputs(self, arrays: ArrayMap, values: Sequence[Array], rates: Array) -> list[Array]:
        """Convert each signal to a network input, with time on the last axis."""
        return [self.scale_signal(arrays, signal, rate) for signal, rate in zip(values, rates, strict=True)]

    def open_learner(
        self, shape: NetworkShape, objective: Objective, buffers: ArrayMap, run: FitOptions
    ) -> AbstractContextManager[Learner]:
        return neural.torch_backend.open_learner(self, shape, objective, buffers, run)

    def compute_outputs(
        self, shape: NetworkShape, arrays: ArrayMap, inputs: Sequence[Array], device: str
    ) -> Array:
        """Return the (sample, output) values of the last layer of the fitted network in `arrays`."""
        return neural.torch_backend.compute_outputs(self, shape, arrays, inputs, device)

    def fit_buffers(self, shape: NetworkShape, inputs: Sequence[Array], targets: Array) -> dict[str, Array]:
        """Return the buffers of a new network by name, from the inputs of the first epoch."""
        return {}

    def adjust_logits(self, weights: ArrayMap, real: Cohort) -> ArrayMap:
        """Return the final weights, given those after the last optimiser step."""
        return weights

    def crop_input(self, shape: NetworkShape, signal: Array, rng: np.random.Generator) -> Array:
        """Return the part of `signal` that one optimiser step reads."""
        return signal

    def augment_input(self, signal: Array, rng: np.random.Generator) -> Array:
        """Return a random augmentation of `signal` for one optimiser step."""
        return signal

    def compute_learning_rate(self, epoch: int, progress: float) -> float:
        """Return the learning rate after the fraction `progress` of `epoch`."""
        rate = self.learning_rate * self.drop_factor ** (epoch // self.drop_every)
        if not self.uses_one_cycle:
            return rate
        elapsed = (epoch + progress) / self.epochs
        return rate * min(elapsed / WARMUP_FRACTION, (1 - elapsed) / (1 - WARMUP_FRACTION))

    def compute_epoch_size(self, real_count: int, synthetic_count: int) -> int:
        return real_count + synthetic_count

    @model_validator(mode="after")
    def _validate_reset(self) -> Self:
        if self.reset > self.count_layers():
            raise ValueError(f"model.reset={self.reset} exceeds the {self.count_layers()} layers. Lower it.")
        return self

    def get_architecture(self) -> dict[str, Any]:
        """Return the settings that a pretrained model must share with this one."""
        return self.model_dump(mode="json", exclude=set(Schedule.model_fields))

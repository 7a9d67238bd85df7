"""The settings and hooks of the built-in networks. This module does not import torch."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from synth.cohort.timing.resampling import interpolate_signal
from synth.cohort.types import Cohort
from synth.core import lazy
from synth.core.arrays import Array, ArrayMap
from synth.core.memo import map_memoised
from synth.features.statistics import replace_zeros
from train.evaluation.objective import Objective
from train.models import neural
from train.models.base import FitOptions, Fitted, TrainingSet, select_key_prefix
from train.models.calibration import apply_calibration, convert_to_logits
from train.models.neural.base import Balance, Input, Learner, NetworkModel, NetworkShape, Pooling, Scaling
from train.models.numeric_readout import add_numeric_readout, predict_numbers
from train.models.readout import ReadoutProblem, compute_log_prior, compute_member_logits, fit_readout
from train.models.solvers import use_deterministic_solvers
from train.models.validation import ExampleInfo

MAX_SPEED_FACTOR, MAX_ECHO_GAIN, MAX_NOISE_RATIO = 1.2, 0.7, 0.3  # of the ECG augmentation

type LayerSize = Annotated[int, Field(ge=1, le=1024)]
EPOCH_STEP_RANGE = 3, 80
MAX_LENGTH_RATIO = 4  # to the frame count of a typical recording; training crops a longer one
LOGIT_ADJUSTMENT_TAU = 1.3  # above 1, because a network also memorises the few subjects of a minority class
NETWORK_SHARE, PRETRAINED_SHARE = 0.25, 0.7  # of the logits; the ridge has the rest


class BiLSTMModel(NetworkModel):
    """The spiral paper's five bidirectional LSTM layers and its schedule, with MATLAB's default `l2`."""

    # The number of units of each layer, per direction.
    hidden: tuple[LayerSize, ...] = Field((52, 40, 25, 20, 15), min_length=1, max_length=16)
    pooling: Pooling = "last"  # over time: `last`, `mean` or `attention`

    micro_batch_size = None

    def build_network(self, *, channels: int, classes: int, window: int) -> lazy.torch.nn.Module:
        return neural.BiLSTM(channels, classes, **self.model_dump(include={"hidden", "dropout", "pooling"}))

    def count_layers(self) -> int:
        return len(self.hidden) + 1


class EcgCnnModel(NetworkModel):
    """A 16-layer ECG classifier: a wide convolution, seven residual blocks of stride 2, and a linear layer.

    Activations are normalised within each window. Training augments every window with a random speed,
    polarity, echo and noise, and uses a one-cycle learning-rate schedule.
    """

    # The number of channels of the first layer; the last has four times as many.
    width: int = Field(16, ge=4, le=256, multiple_of=4)
    epochs: PositiveInt = 12
    batch_size: PositiveInt = 24
    balance: Balance = "equalise"
    reset: NonNegativeInt = 10  # the article's best value with a split by patient
    # Differentiation removes the baseline, which depends on the patient and the device and not on the rhythm.
    input: Input = "velocity"
    scaling: Scaling = "recording"
    learning_rate: PositiveFloat = 0.003

    revision: ClassVar[int] = 3
    uses_one_cycle: ClassVar[bool] = True
    label_smoothing: ClassVar[float] = 0.1

    def augment_input(self, signal: Array, rng: np.random.Generator) -> Array:
        """Randomise polarity, heart rate and beat shape, which identify patients in a small cohort."""
        length, warped = signal.shape[1], signal
        times = np.arange(int(length / MAX_SPEED_FACTOR)) * MAX_SPEED_FACTOR ** rng.uniform(-1, 1)
        if len(times):
            times += rng.uniform(0, max(length - 1 - times[-1], 0))
            warped = interpolate_signal(signal, np.arange(length), times)
        echo = np.roll(warped, rng.integers(1, length // 150 + 2), 1)
        mixed = warped + rng.uniform(-MAX_ECHO_GAIN, MAX_ECHO_GAIN) * echo
        mixed *= rng.choice([-1, 1]) * signal.std() / (mixed.std() or 1)
        noise_std = rng.uniform(0, MAX_NOISE_RATIO) * signal.std()
        return mixed + noise_std * rng.standard_normal(mixed.shape, np.float32)

    def build_network(self, *, channels: int, classes: int, window: int) -> lazy.torch.nn.Module:
        return neural.networks.EcgCnn(channels, classes, window, self)

    def count_layers(self) -> int:
        return 16


class TransformerModel(NetworkModel):
    """A pre-norm Transformer encoder over patches, with sinusoidal positional encoding."""

    width: int = Field(32, ge=2, le=1024, multiple_of=2)  # the embedding size of a token
    depth: int = Field(2, ge=1, le=16)  # the number of encoder blocks
    heads: int = Field(4, ge=1, le=64)  # the number of attention heads
    patch: int = Field(16, ge=1, le=1024)  # time points per token
    pooling: Literal["mean", "attention"] = "mean"  # `mean` or `attention`
    dropout: float = Field(0.1, ge=0, lt=1)

    @model_validator(mode="after")
    def _validate_heads(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"model.heads={self.heads} must divide model.width={self.width}. Change one.")
        return self

    def build_network(self, *, channels: int, classes: int, window: int) -> lazy.torch.nn.Module:
        return neural.networks.Transformer(channels, classes, self)

    def count_layers(self) -> int:
        return self.depth + 2

    def get_layers(self, network: Any) -> Sequence[lazy.torch.nn.Module]:
        return [network.embedding, *network.blocks, network.head]


class FrameBiLSTMModel(BiLSTMModel):
    """A bidirectional LSTM over frame features, each concatenated with features of the whole recording.

    Frame `f[t]` holds each channel's mean, extrema and log power in nine bands. The summary `s` holds
    spectra, quantiles, moments, autocorrelations, envelope spectra, channel correlations and, for evoked
    responses, segment means. Recordings are resampled to the median rate. For a vector `v` of `d` features:

        embed(v) = 3 / sqrt(d) * linear(w * clip((v - mean) / std, -8, 8))
        logits = linear(pool(biLSTM([embed(f[t]), embed(s)])))
        network_logits = logits - 1.3 * log(max(n / max(n), 1/4))
        p = calibrate(0.25 * network_logits + 0.75 * summary_ridge, dynamics_ridge, sparse_ridge)

    Frames and summaries have separate embeddings of size 32. The weight `w` is 1 for frames, and from 1 to 6
    for the summary features that separate the classes best. `n` counts the training subjects of each class;
    that logit adjustment is skipped with `balance=none`, or if a subject has several labels.

    The three ridge classifiers are those of `train.models.readout`. Their folds of subjects set the
    temperatures and weights of `train.models.calibration`. A pretrained network has a share of 0.7. With
    `readout=false`, `p` is the softmax of the network's logits. Subjects of a class have equal weight.

    Adam minimises the cross-entropy with label smoothing of 0.1 and a one-cycle learning rate. An epoch has
    3 to 80 steps, depending only on the number of real recordings. A recording of the median length has at
    most 24 frames. Of one with more than 96, each step reads 24 consecutive frames, and prediction reads all.

    For a numeric target, the network has one output and a squared loss, and the readout is a ridge regression
    on the summaries: see `train.models.numeric_readout`.

    References: Hochreiter and Schmidhuber (1997), "Long short-term memory", Neural Computation 9(8).
    Menon et al. (2021), "Long-tail learning via logit adjustment", ICLR.
    """

    hidden: tuple[LayerSize, ...] = Field((32,), min_length=1, max_length=16)
    pooling: Pooling = "mean"
    noise: NonNegativeFloat = 0.5  # the standard deviation of training noise on the standardised features
    dropout: float = Field(0.1, ge=0, lt=1)
    learning_rate: PositiveFloat = 0.006
    drop_factor: float = Field(1.0, gt=0, le=1)
    l2: float = Field(0.0, ge=0)
    balance: Balance = "equalise"
    readout: bool = True  # whether linear classifiers join the network and calibrate it

    revision: ClassVar[int] = 8
    uses_one_cycle: ClassVar[bool] = True
    label_smoothing: ClassVar[float] = 0.1

    def fit_uncalibrated(self, data: TrainingSet, run: FitOptions) -> Fitted:
        arrays = self.fit_preprocessing(data.real, run.parent)
        load_examples = neural.training.build_example_loader(self, arrays, data)
        if self.readout and data.real.labels:
            share = np.array([PRETRAINED_SHARE if run.parent else NETWORK_SHARE])
            arrays = arrays | self.fit_readout(arrays, load_examples(0), run.seed) | {"readout.share": share}
        fitted = neural.training.fit_network(self, arrays, load_examples, data, run)
        if fitted.classes or not self.readout:
            return fitted
        inputs, targets, info = load_examples(0)
        with use_deterministic_solvers():
            return add_numeric_readout(fitted, self.get_summaries(arrays, inputs), targets, info, run.seed)

    def predict_uncalibrated(
        self, fitted: Fitted, values: Sequence[Array], rates: Array, device: str
    ) -> Array:
        inputs = self.prepare_inputs(fitted.arrays, values, rates)
        outputs = neural.training.predict_inputs(self, fitted, inputs, device=device)
        if self.readout and not fitted.classes:
            return predict_numbers(fitted, self.get_summaries(fitted.arrays, inputs), outputs)
        if "readout.share" not in fitted.arrays:
            return outputs
        # The temperature is the ridge's, so the network's logits are scaled down to the ridge's margin.
        margin = np.log1p(len(fitted.classes) * (1 / self.label_smoothing - 1))  # at the loss's minimum
        logits = convert_to_logits(outputs) * np.clip(fitted.arrays["readout.margin"] / margin, 0.1, 1)
        return self.apply_readout(fitted.arrays, logits, inputs, values, rates)

    def fit_readout(
        self, arrays: ArrayMap, examples: neural.training.Examples, seed: int
    ) -> dict[str, Array]:
        """Return the arrays of `apply_readout`, except for the network's share."""

        def build_problem(inputs: Sequence[Array], info: ExampleInfo) -> ReadoutProblem:
            real, is_balanced = info.data.real, self.balance != "none"
            dynamics = self._extract_dynamics(
                arrays, real.get_column("values"), np.array(real.get_column("rate"))
            )
            return ReadoutProblem(
                self.get_summaries(arrays, inputs), dynamics, info, is_balanced=is_balanced, seed=seed
            )

        with use_deterministic_solvers():
            source = None
            if cohort := examples.info.data.source:
                real_examples = neural.training.build_example_loader(self, arrays, TrainingSet(cohort))(0)
                source = build_problem(real_examples.inputs, real_examples.info)
            return fit_readout(build_problem(examples.inputs, examples.info), source)

    def apply_readout(
        self, arrays: ArrayMap, logits: Array, inputs: Sequence[Array], values: Sequence[Array], rates: Array
    ) -> Array:
        """Combine `logits` with the linear classifiers, and return calibrated probabilities."""
        readout = select_key_prefix("readout", arrays)
        calibration, summaries = select_key_prefix("calibration", readout), self.get_summaries(arrays, inputs)
        if calibration["weights"][1:].any():
            dynamics = self._extract_dynamics(arrays, values, rates)
        else:  # no classifier that reads them has any weight
            dynamics = np.zeros((len(summaries), len(readout["gain"]) - summaries.shape[1]), np.float32)
        members = compute_member_logits(readout, np.hstack([summaries, dynamics]))
        members[0] += readout["share"] * (logits - members[0])
        return apply_calibration(calibration, members)

    def get_summaries(self, arrays: ArrayMap, inputs: Sequence[Array]) -> Array:
        """Return the (sample, feature) summaries within the result of `prepare_inputs`."""
        summary_size, _ = neural.descriptors.count_features(len(arrays["gain"]), int(arrays["window"][0]))
        return np.array([row[0, :summary_size] for row in inputs])

    def _extract_dynamics(self, arrays: ArrayMap, values: Sequence[Array], rates: Array) -> Array:
        signals = list(map(self._preprocess_signal, values, rates, strict=True))
        return neural.dynamics.extract_dynamics(arrays, signals, rates)

    def get_architecture(self) -> dict[str, Any]:
        return {key: value for key, value in super().get_architecture().items() if key != "readout"}

    def fit_preprocessing(self, real: Cohort, parent: Fitted | None) -> dict[str, Array]:
        signals = [self._preprocess_signal(recording.values, recording.rate) for recording in real.recordings]
        arrays = neural.descriptors.fit_preprocessing(signals, real)
        return arrays | ({key: parent.arrays[key] for key in ("window", "is_locked")} if parent else {})

    def prepare_inputs(self, arrays: ArrayMap, values: Sequence[Array], rates: Array) -> list[Array]:
        """Flatten the summary and the frames of each signal into one row, which is padded like a signal."""

        def compute_rows(indices: list[int]) -> list[Array]:
            signals = [self._preprocess_signal(values[index], rates[index]) for index in indices]
            features = neural.descriptors.extract_features(
                arrays, signals, np.take(rates, indices), compress=self.asinh
            )
            return [np.concatenate(parts, axis=None)[None] for parts in features]

        # The arms of a study share each split's scaling.
        scaling = (arrays[name] for name in ("centre", "gain", "rate", "window", "is_locked"))
        key = type(self), self.input, self.scaling, self.asinh, *scaling
        return map_memoised(compute_rows, list(zip(values, rates, strict=True)), *key)

    def _preprocess_signal(self, values: Array, rate: float) -> Array:
        signal = values if self.input == "signal" else self.compute_derivative(values, rate)
        if self.scaling == "recording":
            return (signal - signal.mean(1, keepdims=True)) / replace_zeros(signal.std(1, keepdims=True))
        return signal

    def build_network(self, *, channels: int, classes: int, window: int) -> lazy.torch.nn.Module:
        settings = self.model_dump(include={"hidden", "dropout", "pooling", "noise"})
        return neural.FrameBiLSTM(neural.descriptors.count_features(channels, window), classes, **settings)

    def _can_use_numpy(self, device: str) -> bool:
        return device == "cpu" and len(self.hidden) == 1 and self.pooling == "mean"

    def open_learner(
        self, shape: NetworkShape, objective: Objective, buffers: ArrayMap, run: FitOptions
    ) -> AbstractContextManager[Learner]:
        if run.parent or not self._can_use_numpy(run.device):
            return super().open_learner(shape, objective, buffers, run)
        return neural.frame_network.open_learner(self, shape, objective, buffers, run.seed)

    def compute_outputs(
        self, shape: NetworkShape, arrays: ArrayMap, inputs: Sequence[Array], device: str
    ) -> Array:
        if not self._can_use_numpy(device):
            return super().compute_outputs(shape, arrays, inputs, device)
        return neural.frame_network.compute_outputs(shape, self.hidden[0], arrays, inputs)

    def fit_buffers(self, shape: NetworkShape, inputs: Sequence[Array], targets: Array) -> dict[str, Array]:
        return neural.frame_network.fit_buffers(shape, inputs, targets)

    def crop_input(self, shape: NetworkShape, signal: Array, rng: np.random.Generator) -> Array:
        """Crop the frames of an outlier in length, to which its whole batch would be padded."""
        summary_size, frame_size = neural.descriptors.count_features(shape.channels, shape.window)
        summary, frames = signal[:, :summary_size], signal[0, summary_size:].reshape(-1, frame_size)
        crop_length = neural.measurements.MAX_FRAMES
        if len(frames) <= MAX_LENGTH_RATIO * crop_length:
            return signal
        start = rng.integers(len(frames) - crop_length + 1)
        return np.hstack([summary, frames[start : start + crop_length].reshape(1, -1)])

    def adjust_logits(self, weights: ArrayMap, real: Cohort) -> ArrayMap:
        if self.balance == "none":
            return weights
        adjustment = (LOGIT_ADJUSTMENT_TAU * compute_log_prior(real)).astype(np.float32)
        return {**weights, "lstm.head.bias": weights["lstm.head.bias"] - adjustment}

    def compute_epoch_size(self, real_count: int, synthetic_count: int) -> int:
        """Ignore `synthetic_count`, so that every recipe gets the same number of optimiser steps."""
        return self.batch_size * int(np.clip(real_count // self.batch_size, *EPOCH_STEP_RANGE))

    def count_layers(self) -> int:
        return len(self.hidden) + 2

    def get_layers(self, network: Any) -> Sequence[lazy.torch.nn.Module]:
        return [network.reader, *super().get_layers(network.lstm)]

"""The interface of every model, and the registry of the built-in ones."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import batched, chain
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from synth.cohort.types import Cohort, Traits
from synth.config.project import find_preset
from synth.core.arrays import NO_DONOR, Array, ArrayMap, Batch
from synth.core.plugins import Plugin, Registry
from synth.errors import InputError
from train.evaluation.objective import Objective, create_objective
from train.evaluation.predictions import Predictions

REAL_BLOCK_SIZE = 1024
MAX_RETAINED_BYTES = 2**28

type SampleBlock = tuple[list[Array], Array, Array]  # (channel, time) signals, rates and encoded targets


@dataclass(frozen=True)
class TrainingSet:
    """The real and synthetic data that a model is fitted on."""

    real: Cohort
    # Maps an epoch to lazily generated batches, whose donors are indices into `real.recordings`.
    synthetic: Callable[[int], Iterable[Batch]] = lambda epoch: ()
    fresh: bool = False  # whether the synthetic samples differ between epochs
    within_subject: bool = False  # whether validation may hold out repetitions instead of subjects
    source: Cohort | None = None  # the real recordings, only for calibration, if `real` holds samples

    @cached_property
    def objective(self) -> Objective:
        return create_objective(self.real.labels)

    def iter_real_blocks(self) -> Iterator[SampleBlock]:
        for block in batched(self.real.recordings, REAL_BLOCK_SIZE, strict=False):
            rates = np.array([recording.rate for recording in block])
            yield [recording.values for recording in block], rates, self.objective.encode_recordings(block)

    def iter_synthetic_blocks(self, epoch: int) -> Iterator[SampleBlock]:
        for batch in self.synthetic(epoch):
            yield batch.to_signals(), batch.rates, self.objective.encode_batch(batch)

    def iter_blocks(self) -> Iterator[SampleBlock]:
        """Iterate over the real recordings, and then over the synthetic samples of epoch 0."""
        return chain(self.iter_real_blocks(), self.iter_synthetic_blocks(0))

    def retain_samples(self) -> TrainingSet:
        """Return a copy for several fits, which generates fixed samples once if they fit in memory."""
        retained: list[Batch] = []

        def iter_batches(epoch: int) -> Iterator[Batch]:
            if retained:
                yield from retained
                return
            batches, byte_count = list[Batch](), 0
            for batch in self.synthetic(epoch):
                byte_count += batch.values.nbytes
                batches = [*batches, batch] if byte_count <= MAX_RETAINED_BYTES else []
                yield batch
            retained[:] = batches

        return self if self.fresh else replace(self, synthetic=iter_batches)

    def select_task(self, task: str) -> TrainingSet:
        """Return the recordings and samples of `task`, with donors renumbered accordingly."""
        indices = np.flatnonzero([recording.get_group("task") == task for recording in self.real.recordings])
        new_indices = np.full(len(self.real), NO_DONOR)
        new_indices[indices] = range(len(indices))

        def iter_batches(epoch: int) -> Iterator[Batch]:
            for batch in self.synthetic(epoch):
                if batch.tasks is None:
                    raise InputError("The dataset does not record the task of each sample. Set tasks=pooled.")
                if len(subset := batch.take(batch.tasks == task)):
                    donors = np.where(subset.donors == NO_DONOR, NO_DONOR, new_indices[subset.donors])
                    yield replace(subset, donors=donors)

        source = self.source and TrainingSet(self.source).select_task(task).real
        real = self.real.select_recordings(indices.tolist())
        return replace(self, real=real, synthetic=iter_batches, source=source)


@dataclass(frozen=True)
class Fitted:
    """A fitted model as plain data, so that loading it executes no code."""

    classes: tuple[str, ...]  # empty for a numeric target
    traits: Traits
    arrays: ArrayMap  # numeric only
    history: Sequence[Mapping[str, float]] = ()  # one row per epoch, with `epoch` and `loss`
    choices: Mapping[str, str | float] = field(default_factory=dict)  # selected hyperparameters
    task: str = ""  # the only task that it was fitted on and predicts; "" for all tasks
    estimator: Any = field(default=None, compare=False)  # a user's object, saved by `Model.as_plain_data`
    # The cross-validated predictions of a numeric target, if they came without refitting. They are not saved.
    out_of_fold: Predictions | None = field(default=None, compare=False)


def add_key_prefix[T](prefix: str, values: Mapping[str, T]) -> dict[str, T]:
    return {f"{prefix}.{name}": value for name, value in values.items()}


def select_key_prefix(prefix: str, arrays: ArrayMap) -> dict[str, Array]:
    start = f"{prefix}."
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}


def get_saved_array(arrays: ArrayMap, name: str, shape: tuple[int, ...]) -> Array:
    if name not in arrays or arrays[name].shape != shape:
        raise InputError(f"The saved weights have no {name} of shape {shape}. Train again.")
    return arrays[name]


@dataclass(frozen=True)
class FitOptions:
    """The options of one fit. Resuming from `checkpoints` does not change the result."""

    seed: int = 0
    device: str = "cpu"
    checkpoints: Path | None = None  # a directory that only this fit uses
    parent: Fitted | None = None  # the pretrained model to start from


class Model(Plugin):
    takes: ClassVar[frozenset[str]]  # the accepted kinds of cohort: "signals", "rows" or both

    is_plain_data: ClassVar[bool] = True  # whether the result of `fit` consists of arrays only
    predicts_numbers: ClassVar[bool] = False  # whether it also fits a numeric target
    class_settings: ClassVar[tuple[str, ...]] = ()  # the settings that a numeric target has no use for

    def as_plain_data(self, fitted: Fitted) -> Fitted:
        return fitted

    def confirm_outliers(self, fits: Sequence[Fitted], cohort: Cohort, causes: Sequence[str]) -> list[str]:
        """Return `causes`, with "" for each recording that the model can judge outside its extent."""
        return list(causes)

    def check_input(self, kind: str, *, has_features: bool) -> None:
        """Raise `InputError` unless the model accepts a cohort of this `kind` after its features step."""
        if (has_features or kind == "rows") and "rows" not in self.takes:
            source = "the features step gives" if has_features else "this cohort has"
            raise InputError(
                f"model={self.name} takes signals, but {source} rows of features. "
                "Choose a model that takes rows, such as model=linear."
            )
        if not has_features and kind not in self.takes:
            raise InputError(
                f"model={self.name} takes rows of features, but this cohort has signals. "
                "Add a features step, such as features=spectrogram."
            )

    def check_objective(self, objective: Objective) -> None:
        """Raise `InputError` unless the model can predict the kind of target of `objective`."""
        if objective.target_kind == "class":
            return
        if not self.predicts_numbers:
            raise InputError(
                f"model={self.name} has no numeric output, but the cohort has a numeric target. "
                "Use model=linear, or the default model."
            )
        for key in self.class_settings:
            if (value := getattr(self, key)) != type(self).model_fields[key].default:
                raise InputError(
                    f"model.{key}={value} applies only to classes, but the target is numeric. Unset it."
                )

    @abstractmethod
    def fit(self, data: TrainingSet, run: FitOptions) -> Fitted: ...

    @abstractmethod
    def predict(self, fitted: Fitted, values: Sequence[Array], rates: Array, *, device: str = "cpu") -> Array:
        """Map each (channel, time) array independently to class probabilities, or to a row of one number."""


MODELS: Registry[Model] = Registry(
    Model,
    "model",
    "imfsynth.models",
    {
        "bilstm": "train.models.neural.architectures:BiLSTMModel",
        "frame_bilstm": "train.models.neural.architectures:FrameBiLSTMModel",
        "ensemble": "train.models.ensemble:EnsembleModel",
        "transformer": "train.models.neural.architectures:TransformerModel",
        "ecg_cnn": "train.models.neural.architectures:EcgCnnModel",
        "linear": "train.models.classical.linear:LinearModel",
        "spectrum": "train.models.classical.spectrum:SpectrumModel",
        "minirocket": "train.models.classical.minirocket:MiniRocketModel",
        "autoencoder": "train.models.classical.emg:AutoencoderModel",
        "lda": "train.models.classical.emg:LdaModel",
    },
    find_preset=find_preset,
)

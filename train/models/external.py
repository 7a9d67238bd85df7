"""Adapters for the user's model objects: scikit-learn and aeon estimators, and torch modules."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from types import BuiltinFunctionType, FunctionType
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field, field_serializer

from synth.cohort.types import Traits
from synth.core import lazy
from synth.core.arrays import Array, ArrayMap
from synth.core.hashing import compute_digest
from synth.core.plugins import extract_bytecode
from synth.errors import InputError, format_names
from train.evaluation.objective import Objective
from train.models import neural
from train.models.base import FitOptions, Fitted, Model, TrainingSet
from train.models.classical.linear import LinearModel
from train.models.classical.selection import stack_rows
from train.models.identity import compute_object_digest
from train.models.neural.base import NetworkModel
from train.models.persistence import load_estimator, save_estimator

_SERIES_PACKAGES = ("aeon", "sktime", "mne")
_INDEX_LABEL_PACKAGES = {"xgboost", "skorch"}  # their classifiers accept only the labels 0 to n - 1
_HAS_LABELS_KEY = "has_labels"  # absent from an estimator that an older version fitted on class indices
_FEATURE_EXTRACTOR = LinearModel.from_mapping({"modes": 0})


def _format_repr(value: Any) -> str:
    """Return the `repr` of `value` on one line, without memory addresses."""
    return " ".join(re.sub(r" at 0x\w+", "", value if isinstance(value, str) else repr(value)).split())


class Estimator(Model):
    """A scikit-learn or aeon estimator, which is cloned for each fit. `train.fit` wraps one automatically.

    Parameters
    ----------
    estimator : object
        A classifier, which is fitted on the cohort's labels, or a regressor for a numeric target.
        An unset `random_state` takes the run's seed.
    input : str
        The format of signals. "signals" is (sample, channel, time), or a list if lengths differ.
        "flat" is (sample, channel × time). "features" is a standardised row for each sample, with each
        channel's mean, variance, roughness and log power in 12 bands. "auto" is "signals" for an estimator
        or a pipeline that starts with aeon, sktime, MNE or a FunctionTransformer, also inside a search or
        another meta-estimator, and otherwise "features". The rows of a table are always passed unchanged.

    Examples
    --------
    >>> import synth, train
    >>> split = synth.split(synth.example_cohort())
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> run = train.fit(split, model=train.Estimator(KNeighborsClassifier(1), input="flat"))
    >>> run.model.fits[0].estimator.n_features_in_
    400
    """

    name: str = "estimator"
    estimator: Any  # its `repr` in a loaded run
    input: Literal["auto", "features", "flat", "signals"] = "auto"
    trusted: tuple[str, ...] = Field((), exclude=True)  # additional types that skops may deserialise

    takes = frozenset({"signals", "rows"})
    is_plain_data = False
    revision: ClassVar[int] = 2

    def __init__(self, estimator: Any, **settings: Any) -> None:
        super().__init__(estimator=estimator, **settings)  # type: ignore[call-arg]

    @field_serializer("estimator")
    def _serialise_estimator(self, estimator: Any) -> str:
        """Append a digest if the `repr` is truncated, or only names a function or another object."""
        text = _format_repr(estimator)
        is_ambiguous = not isinstance(estimator, str) and ("..." in text or "<" in text)
        return f"{text} #{self._digest[:8]}" if is_ambiguous else text

    @cached_property
    def _digest(self) -> str:
        return compute_object_digest(self.estimator)

    def get_identity(self) -> dict[str, Any]:
        return super().get_identity() | {"estimator": self._digest}

    def check_objective(self, objective: Objective) -> None:
        has_tags, name = hasattr(self.estimator, "__sklearn_tags__"), type(self.estimator).__name__
        is_regressor = has_tags and lazy.sklearn.base.is_regressor(self.estimator)
        if is_regressor and objective.target_kind == "class":
            raise InputError(f"model={name} is a regressor, but the cohort has classes. Give a classifier.")
        if not is_regressor and objective.target_kind == "number":
            raise InputError(f"model={name} is not a regressor, but the target is numeric. Give a regressor.")

    def fit(self, data: TrainingSet, run: FitOptions) -> Fitted:
        real, estimator = data.real, lazy.sklearn.base.clone(self.estimator)
        labels = _get_fit_labels(estimator, real.labels, real.traits)
        for key, value in estimator.get_params().items():
            if key.endswith("class_weight") and isinstance(value, Mapping):
                estimator.set_params(**{key: _rekey_class_weights(key, value, real.labels, labels)})
            if key.endswith("random_state") and value is None:
                estimator.set_params(**{key: run.seed % 2**32})
        layout = self._resolve_layout(real.traits)
        arrays = _FEATURE_EXTRACTOR.fit_preprocessing(real, run.seed) if layout == "features" else {}
        samples, targets = [], []
        for values, rates, block_targets in data.iter_blocks():
            samples += _convert_samples(layout, arrays, values, rates)
            targets.append(block_targets)
        if layout == "features":
            mean, std = np.mean(samples[: len(real)], 0), np.std(samples[: len(real)], 0)
            arrays |= {"centre": mean, "spread": np.where(std > 1e-5, std, np.inf)}
        y = np.concatenate(targets)
        if real.labels:
            y, arrays[_HAS_LABELS_KEY] = labels[y], np.ones(1, bool)
        estimator.fit(_stack_samples(layout, arrays, samples), y)
        return Fitted(real.labels, real.traits, arrays, choices={"input": layout}, estimator=estimator)

    def predict(self, fitted: Fitted, values: Sequence[Array], rates: Array, *, device: str = "cpu") -> Array:
        layout = str(fitted.choices["input"])
        if (estimator := fitted.estimator) is None:
            estimator = load_estimator(fitted.arrays["estimator"].tobytes(), self.trusted)
        inputs = _stack_samples(layout, fitted.arrays, _convert_samples(layout, fitted.arrays, values, rates))
        if not fitted.classes:
            return np.asarray(estimator.predict(inputs), np.float64).reshape(len(values), 1)
        labels = np.arange(len(fitted.classes))
        if _HAS_LABELS_KEY in fitted.arrays:
            labels = _get_fit_labels(estimator, fitted.classes, fitted.traits)
        column_labels = list(getattr(estimator, "classes_", np.sort(labels)))
        if set(column_labels) != set(labels):
            column_labels = sorted(labels)
        probabilities = _predict_probabilities(estimator, inputs, np.array(column_labels))
        return probabilities[:, list(map(column_labels.index, labels))]

    def as_plain_data(self, fitted: Fitted) -> Fitted:
        serialised = np.frombuffer(save_estimator(fitted.estimator), np.uint8)
        return replace(fitted, arrays={**fitted.arrays, "estimator": serialised})

    def _resolve_layout(self, traits: Traits) -> str:
        """Return the input format: a value of `input` for signals, and "rows" or "series" for a table."""
        first_steps = list(_iter_first_steps(self.estimator))
        if traits.kind == "rows":
            if self.input != "auto":
                raise InputError(f"input={self.input} needs signals, but the cohort has rows. Unset it.")
            return "series" if all(map(_is_series_estimator, first_steps)) else "rows"
        if self.input != "auto":
            return self.input
        others = [step for step in first_steps if type(step).__name__ != "FunctionTransformer"]
        return "signals" if all(map(_is_series_estimator, others)) else "features"


def _get_packages(estimator: Any) -> set[str]:
    return {cls.__module__.partition(".")[0] for cls in type(estimator).__mro__}


def _is_series_estimator(estimator: Any) -> bool:
    return not _get_packages(estimator).isdisjoint(_SERIES_PACKAGES)


def _iter_first_steps(estimator: Any) -> Iterator[Any]:
    """Yield the innermost estimators that receive the input of `estimator` unchanged."""
    children = []
    if isinstance(steps := getattr(estimator, "steps", None), list):
        children = [step for _, step in steps if hasattr(step, "fit")][:1]
    elif isinstance(members := getattr(estimator, "estimators", None), list):  # voting or stacking
        children = [member[1] for member in members if isinstance(member, tuple)]
    elif hasattr(estimator, "transformer_list"):
        children = [transformer for _, transformer in estimator.transformer_list]
    elif hasattr(estimator, "estimator") and not hasattr(estimator, "n_estimators"):  # bagging needs rows
        children = [estimator.estimator]
    if not children or _is_series_estimator(estimator):
        yield estimator
        return
    for child in children:
        yield from _iter_first_steps(child)


def _get_fit_labels(estimator: Any, classes: Sequence[str], traits: Traits) -> Array:
    """Return the value that represents each of `classes` in the `y` of `estimator`."""
    parts = [estimator, *estimator.get_params().values()]
    if any(_get_packages(part) & _INDEX_LABEL_PACKAGES for part in parts):
        return np.arange(len(classes))
    labels = traits.convert_labels(classes)
    if labels.dtype.kind in "UO" and all(re.fullmatch(r"-?\d{1,18}", label) for label in classes):
        integers = np.array(list(map(int, classes)))  # scikit-learn looks up their weights as integers
        return integers if len(set(integers)) == len(classes) else labels
    is_fractional = labels.dtype.kind == "f" and (labels % 1).any()  # scikit-learn calls it continuous
    return np.array(classes) if is_fractional else labels


def _rekey_class_weights(
    key: str, weights: Mapping[Any, float], classes: Sequence[str], labels: Array
) -> dict[Any, float]:
    """Match 1 to "1" as well, since the labels that files give are text."""
    lookup = {label: label for label in labels.tolist()} | dict(zip(classes, labels.tolist(), strict=True))
    rekeyed = {lookup.get(str(label), label): weight for label, weight in weights.items()}
    # As in scikit-learn, a key that is no class is accepted only if every class has a weight.
    if (unknown := rekeyed.keys() - lookup.keys()) and not rekeyed.keys() >= set(labels.tolist()):
        raise InputError(
            f"{key} has the key {min(map(repr, unknown))}, but the classes are {format_names(classes)}. "
            "Give the weights by label."
        )
    return rekeyed


def _predict_probabilities(estimator: Any, inputs: Any, column_labels: Array) -> Array:
    if hasattr(estimator, "predict_proba"):
        return np.asarray(estimator.predict_proba(inputs), np.float64)
    predicted = np.reshape(estimator.predict(inputs), (-1, 1))
    if predicted.dtype.kind in "iu" and column_labels.dtype.kind in "UO":  # it predicts class indices
        column_labels = np.arange(len(column_labels))
    one_hot = (predicted == column_labels).astype(np.float64)
    if not one_hot.any(1).all():
        raise InputError(f"model={type(estimator).__name__} predicts no classes. Give a classifier.")
    if not hasattr(estimator, "decision_function"):
        return one_hot
    scores = np.asarray(estimator.decision_function(inputs), np.float64)
    scores = np.column_stack([np.zeros(len(scores)), scores]) if scores.ndim == 1 else scores
    if scores.shape != one_hot.shape:
        return one_hot
    is_consistent = scores.argmax(1) == one_hot.argmax(1)
    return np.where(is_consistent[:, None], lazy.scipy.special.softmax(scores, 1), one_hot)


def _convert_samples(layout: str, arrays: ArrayMap, values: Sequence[Array], rates: Array) -> list[Array]:
    if layout in ("rows", "series"):
        return [row[None] if layout == "series" else row for row in stack_rows(values, rates)]
    if layout == "features":
        return list(_FEATURE_EXTRACTOR.extract_features(arrays, values, rates))
    return [signal.ravel() if layout == "flat" else signal for signal in values]


def _stack_samples(layout: str, arrays: ArrayMap, samples: list[Array]) -> Any:
    if len({sample.shape for sample in samples}) == 1:
        stacked = np.array(samples, np.float64)
        return (stacked - arrays["centre"]) / arrays["spread"] if layout == "features" else stacked
    if layout == "flat":
        raise InputError('input="flat" needs recordings of one length. Set window or stretch on the cohort.')
    return [sample.astype(np.float64) for sample in samples]


def _is_setting(value: Any) -> bool:
    """Whether an attribute of a torch module affects its output without being in its `state_dict`."""
    return isinstance(value, int | float | str | tuple | FunctionType | BuiltinFunctionType | partial)


class Module(NetworkModel):
    """A torch module. Each fit trains a copy, starting from the module's current weights."""

    name: str = "module"
    module: Any  # its `repr` in a run that was loaded without `module=`
    reset: Literal[0] = 0
    pretrained: None = Field(None, exclude=True)
    dropout: float = Field(0, ge=0, le=0, exclude=True)  # dropout is part of the module

    takes = frozenset({"signals", "rows"})
    micro_batch_size = None

    @field_serializer("module")
    def _serialise_module(self, module: Any) -> str:
        return _format_repr(module)

    def get_identity(self) -> dict[str, Any]:
        tensors, layers = self.module.state_dict().values(), list(self.module.modules())
        is_uninitialised = lazy.torch.nn.parameter.is_lazy
        weights = [tensor.cpu().float().numpy() for tensor in tensors if not is_uninitialised(tensor)]
        code = [extract_bytecode(member) for layer in layers for member in vars(type(layer)).values()]
        attributes = [
            {name: value for name, value in vars(layer).items() if _is_setting(value)} for layer in layers
        ]
        digest = compute_digest(code, compute_object_digest(attributes), *weights)
        return super().get_identity() | {"module": digest}

    def build_network(self, *, channels: int, classes: int, window: int) -> lazy.torch.nn.Module:
        if isinstance(self.module, str):
            raise InputError("This run stores only weights. Open it with train.load(PATH, module=...).")
        return neural.networks.ModuleAdapter(self.module, channels=channels, classes=classes, window=window)

    def count_layers(self) -> int:
        return 0


EXTERNAL_MODELS: dict[str, type[Model]] = {"estimator": Estimator, "module": Module}

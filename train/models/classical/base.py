"""The pipeline of every classical model: feature extraction, a projection, and classifier heads."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveInt

from synth.cohort.types import Cohort, Traits
from synth.core import lazy
from synth.core.arrays import Array, ArrayMap
from synth.errors import InputError
from synth.features.base import compute_stacked_rows
from train.models.base import FitOptions, Fitted, Model, TrainingSet, add_key_prefix, select_key_prefix
from train.models.classical.heads import BLOCK_ROWS, HEADS, Elm, Head, split_blocks
from train.models.classical.projection import Projection, fit_standardisation
from train.models.classical.selection import (
    FeatureExtractor,
    FeatureTable,
    FitProjection,
    Trial,
    build_feature_table,
    select_best_trials,
    stack_rows,
)
from train.models.numeric_readout import add_numeric_readout, predict_numbers
from train.models.solvers import use_deterministic_estimators, use_deterministic_solvers
from train.models.validation import ExampleInfo, strip_values

CLASS_MASK_KEY, INVERSE_TEMPERATURE_KEY = "serves", "sharpness"  # of each head in saved models


@dataclass(frozen=True)
class ProjectionFitter:
    """`fit` is called once per validation fold, and then on the whole table."""

    fit: FitProjection
    history: Sequence[Mapping[str, float]] = ()
    arrays: ArrayMap = field(default_factory=dict)


class ClassicalModel(Model):
    balance: Literal["weights", "none"] = "weights"  # `weights` gives every class the same total weight
    max_per_class: PositiveInt = 2000  # the limit on real rows in memory, and on synthetic rows
    folds: int = Field(3, ge=2, le=20)  # the number of validation folds within the training set

    revision: ClassVar[int] = 3
    takes = frozenset({"signals", "rows"})
    class_settings = "balance", "max_per_class", "folds", "epochs"

    @abstractmethod
    def compute_features(self, arrays: ArrayMap, stack: Array, rate: float) -> Array:
        """Map `stack`, (sample, channel, time), to features, given the `arrays` of `fit_preprocessing`."""

    @abstractmethod
    def build_heads(self, seed: int) -> Sequence[Head]:
        """Return the candidates. The first of each type is used if there is too little data to validate."""

    def fit_preprocessing(self, cohort: Cohort, seed: int) -> dict[str, Array]:
        """Return the statistics of the training signals that `compute_features` uses."""
        return {}

    def extract_features(self, arrays: ArrayMap, signals: Sequence[Array], rates: Array) -> Array:
        return compute_stacked_rows(partial(self.compute_features, arrays), signals, rates)

    def build_projection_fitter(self, table: FeatureTable, seed: int) -> ProjectionFitter:
        return ProjectionFitter(lambda rows, labels: fit_standardisation(rows))

    def uses_fusion(self) -> bool:
        """Return whether the best head is selected per class, rather than once for all classes."""
        return False

    def fit(self, data: TrainingSet, run: FitOptions) -> Fitted:
        if data.objective.target_kind == "number":
            return self._fit_numbers(data, run)
        classes, traits, balanced = data.real.labels, data.real.traits, self.balance == "weights"
        if len(classes) < 2:
            raise InputError(f"model={self.name} needs two classes to train on. Check the labels and split.")
        with use_deterministic_estimators():
            arrays = self.fit_preprocessing(data.real, run.seed) if traits.kind == "signals" else {}
            extract = self._build_extractor(arrays, traits)
            table = build_feature_table(data, extract, self.max_per_class, self.folds, seed=run.seed)
            fitter = self.build_projection_fitter(table, run.seed)
            trials = select_best_trials(table, self.build_heads(run.seed), fitter.fit, balanced=balanced)
            candidates = trials if self.uses_fusion() else trials[:1]
            trial_by_class = np.argmax([trial.f1 for trial in candidates], 0)
            projection = fitter.fit(table.rows, table.labels)
            arrays |= {**fitter.arrays, **add_key_prefix("projection", vars(projection))}
            for index in np.unique(trial_by_class):
                if isinstance(head := trials[index].head, Elm):
                    blocks = _iter_weighted_blocks(table, extract, projection, balanced=balanced)
                    head_arrays = head.fit_stream(blocks, len(classes))
                else:
                    weights = table.compute_row_weights(slice(None), balanced=balanced)
                    head_arrays = head.fit(projection(table.rows), table.labels, weights)
                head_arrays[CLASS_MASK_KEY] = trial_by_class == index
                head_arrays[INVERSE_TEMPERATURE_KEY] = np.array([trials[index].inverse_temperature])
                arrays |= add_key_prefix(head.name, head_arrays)
            if not (history := fitter.history):
                log_p = np.vstack([_compute_log_probabilities(arrays, x) for x in split_blocks(table.rows)])
                history = [{"epoch": 1, "loss": -float(log_p[np.arange(len(log_p)), table.labels].mean())}]
        choices = _summarise_selection(table, trials)
        if len(trials) > 1:
            for label, index in zip(classes, trial_by_class, strict=True):
                choices[f"head.{label}"] = trials[index].head.name
        arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        return Fitted(classes, traits, arrays, history, choices)

    def _fit_numbers(self, data: TrainingSet, run: FitOptions) -> Fitted:
        """Fit a ridge regression to the same features, in place of the heads."""
        real, batches = data.real, []
        with use_deterministic_solvers():
            arrays = self.fit_preprocessing(real, run.seed) if real.traits.kind == "signals" else {}
            extract = self._build_extractor(arrays, real.traits)
            blocks = [extract(values, rates) for values, rates, _ in data.iter_real_blocks()]
            projection = fit_standardisation(np.vstack(blocks))
            for batch in data.synthetic(0):
                blocks.append(extract(batch.to_signals(), batch.rates))
                batches.append(strip_values(batch))
            targets = np.concatenate([real.targets, *map(data.objective.encode_batch, batches)])
            fitted = Fitted((), real.traits, arrays | add_key_prefix("projection", vars(projection)))
            table, info = projection(np.vstack(blocks)), ExampleInfo.from_batches(data, batches)
            fitted = add_numeric_readout(fitted, table, targets, info, run.seed)
            loss = np.mean((predict_numbers(fitted, table)[:, 0] - targets) ** 2) / (targets.var() or 1)
        return replace(fitted, history=[{"epoch": 1, "loss": float(loss)}])

    def predict(self, fitted: Fitted, values: Sequence[Array], rates: Array, *, device: str = "cpu") -> Array:
        extract = self._build_extractor(fitted.arrays, fitted.traits)
        outputs = np.empty((len(values), len(fitted.classes) or 1))
        with use_deterministic_solvers():
            for start in range(0, len(values), BLOCK_ROWS):
                block = slice(start, start + BLOCK_ROWS)
                outputs[block] = _compute_outputs(fitted, extract(values[block], rates[block]))
        return outputs

    def _build_extractor(self, arrays: ArrayMap, traits: Traits) -> FeatureExtractor:
        return stack_rows if traits.kind == "rows" else partial(self.extract_features, arrays)


def _iter_weighted_blocks(
    table: FeatureTable, extract: FeatureExtractor, projection: Projection, *, balanced: bool
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield the projected rows, labels and weights of all samples, also those that `table` omits."""
    class_weights = table.compute_class_weights(slice(None), balanced=balanced) * table.retained_fraction
    weights = class_weights[table.info.classes] * table.info.weights
    for signals, rates, labels in table.info.data.iter_blocks():
        block_weights, weights = np.split(weights, [len(labels)])
        yield projection(extract(signals, rates)), labels, block_weights


def _summarise_selection(table: FeatureTable, trials: Sequence[Trial]) -> dict[str, str | float]:
    choices = {"real_rows": table.is_real.sum().item(), "synthetic_rows": (~table.is_real).sum().item()}
    for trial in trials:
        score = {"validation": trial.accuracy} if any(table.iter_folds()) else {}
        selected = {name: getattr(trial.head, name) for name in trial.head.hyperparameters}
        choices |= add_key_prefix(trial.head.name, selected | score)
    return choices


def _compute_outputs(fitted: Fitted, rows: Array) -> Array:
    if fitted.classes:
        return np.exp(_compute_log_probabilities(fitted.arrays, rows))
    return predict_numbers(fitted, Projection(**select_key_prefix("projection", fitted.arrays))(rows))


def _compute_log_probabilities(arrays: ArrayMap, rows: Array) -> Array:
    """Take each class's log probability from the head selected for that class, and renormalise."""
    projected = Projection(**select_key_prefix("projection", arrays))(rows.astype(np.float64))
    masks, log_probabilities = [], []
    for name, head_class in HEADS.items():
        if head := select_key_prefix(name, arrays):
            logits = head[INVERSE_TEMPERATURE_KEY] * head_class.compute_scores(head, projected)
            log_probabilities.append(lazy.scipy.special.log_softmax(logits, axis=1))
            masks.append(head[CLASS_MASK_KEY])
    return lazy.scipy.special.log_softmax(np.select(masks, log_probabilities), axis=1)

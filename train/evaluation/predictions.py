"""Model outputs for windows, and their means over recordings and subjects."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from synth.cohort.types import GROUPING_FIELDS, Cohort, Recording
from synth.core.arrays import Array

type Group = tuple[str, str]  # a grouping field or covariate and its value, such as ("task", "walk")

OVERALL: Group = ("", "")
_MAX_STRATA = 12
_MIN_STRATUM_SIZE = 5  # subjects on average, in a covariate with more than `_MAX_STRATA` values
_MAX_DISCRETE_NUMBERS = 5
# The columns of a numeric output after the prediction. See `train.evaluation.conformal` for the components.
_BASELINE_COLUMN, _SUBJECT_COLUMN, _RECORDING_COLUMN, _WINDOW_COLUMN = range(1, 5)


@dataclass(frozen=True, slots=True)
class Item:
    """The window, recording or subject that a prediction refers to."""

    id: str
    recording: str
    subject: str
    label: str
    task: str = ""
    session: str = ""
    site: str = ""
    strata: tuple[tuple[str, str], ...] = ()  # (covariate, its value or range)
    target: float | None = None

    @classmethod
    def from_recording(cls, recording: Recording) -> Self:
        identifiers = recording.id, recording.origin, recording.subject, recording.label
        task, session, site = map(recording.get_group, GROUPING_FIELDS)
        return cls(*identifiers, task=task, session=session, site=site, target=recording.target)

    def get_groups(self) -> dict[str, str]:
        """Return the grouping fields that are set."""
        return {name: group for name in GROUPING_FIELDS if (group := getattr(self, name))}


@dataclass(frozen=True)
class Predictions:
    classes: tuple[str, ...]  # empty for a numeric target
    items: tuple[Item, ...]
    # (item, class) probabilities. For a numeric target, the prediction, and then optionally the mean
    # target of the training subjects and the three components of the prediction interval's squared radius.
    outputs: Array

    @property
    def predicted(self) -> list[str] | list[float]:
        """The most probable class of each item, or its predicted number."""
        if not self.classes:
            return self.outputs[:, 0].tolist()
        return [self.classes[index] for index in self.outputs.argmax(1)]

    @property
    def targets(self) -> Array:
        return np.array([item.target for item in self.items], np.float64)

    @property
    def baseline(self) -> Array:
        return self._get_column(_BASELINE_COLUMN)

    @property
    def radii(self) -> Array:
        """The half-width of each prediction interval, which is NaN if the model has none."""
        return np.sqrt(
            np.sum([*map(self._get_column, (_SUBJECT_COLUMN, _RECORDING_COLUMN, _WINDOW_COLUMN))], 0)
        )

    def _get_column(self, index: int) -> Array:
        return self.outputs[:, index] if index < self.outputs.shape[1] else np.full(len(self.items), np.nan)

    def encode_labels(self) -> Array:
        return np.array([self.classes.index(item.label) for item in self.items])

    def compute_subject_weights(self) -> Array:
        """Return item weights that sum to 1 within each subject."""
        item_counts = Counter(item.subject for item in self.items)
        return np.array([1 / item_counts[item.subject] for item in self.items])

    def take(self, rows: Sequence[int]) -> Self:
        return replace(self, items=tuple(self.items[row] for row in rows), outputs=self.outputs[list(rows)])

    def pool_by_recording(self) -> Self:
        """Average the outputs over the windows of each recording."""
        return self._average_groups((replace(item, id=item.recording) for item in self.items), _WINDOW_COLUMN)

    def pool_by_subject(self) -> Self:
        """Average the outputs over the recordings of each task, and then over each subject's tasks."""
        recordings = self.pool_by_recording()
        tasks = recordings._average_groups(
            Item(item.subject, "", item.subject, item.label, item.task, target=item.target)
            for item in recordings.items
        )
        return tasks._average_groups(replace(item, task="") for item in tasks.items)

    def group_votes(self) -> dict[Group, Self]:
        """Return the predictions to score, for `OVERALL` and each value of a field that has several.

        They are pooled by subject if each subject has one target, and are otherwise left unpooled.
        """
        rows: dict[Group, list[int]] = defaultdict(list)
        for row, item in enumerate(self.items):
            for group in (*item.get_groups().items(), *item.strata):
                rows[group].append(row)
        value_counts = Counter(name for name, _ in rows)
        subsets = {OVERALL: self}
        subsets |= {group: self.take(rows[group]) for group in sorted(rows) if value_counts[group[0]] > 1}
        if not self.has_one_target_per_subject():
            return subsets
        return {group: subset.pool_by_subject() for group, subset in subsets.items()}

    def has_one_target_per_subject(self) -> bool:
        """Test whether targets are constant within subjects. One patient's ECG can have several rhythms."""
        targets = {(item.subject, item.label, item.target) for item in self.items}
        return len(targets) == len({item.subject for item in self.items})

    def _average_groups(
        self, pooled_items: Iterable[Item], first_independent: int = _RECORDING_COLUMN
    ) -> Self:
        """Average the rows whose entries in `pooled_items` are equal.

        Numeric columns from `first_independent` on are variances of independent errors, which a mean reduces.
        """
        indices: dict[Item, int] = {}
        groups = np.array([indices.setdefault(item, len(indices)) for item in pooled_items])
        sums = np.zeros((len(indices), self.outputs.shape[1]))
        np.add.at(sums, groups, self.outputs)
        counts = np.bincount(groups)[:, None]
        if not self.classes:
            sums[:, first_independent:] /= counts
        return replace(self, items=tuple(indices), outputs=sums / counts)


def attach_strata(predictions: Predictions, cohort: Cohort) -> Predictions:
    """Set each item's `strata` from the covariates of `cohort`."""
    names = {name for recording in cohort.recordings for name in recording.covariates}
    strata: dict[str, dict[str, str]] = defaultdict(dict)
    for name in sorted(names - set(GROUPING_FIELDS)):
        for origin, stratum in _stratify_covariate(cohort, name).items():
            strata[origin][name] = stratum
    items = tuple(replace(item, strata=tuple(strata[item.recording].items())) for item in predictions.items)
    return replace(predictions, items=items)


def _stratify_covariate(cohort: Cohort, name: str) -> dict[str, str]:
    """Map recording origins to strata. A continuous covariate is split at the median over subjects."""
    values, subject_values = {}, {}
    for recording in cohort.recordings:
        if (value := recording.get_covariate(name)) is not None:
            values[recording.origin] = subject_values[recording.subject] = value
    distinct = set(values.values())
    if len(distinct) > _MAX_DISCRETE_NUMBERS and all(isinstance(value, float) for value in distinct):
        median = np.median(np.array(list(subject_values.values())))
        above, below = f"above {median:g}", f"up to {median:g}"
        return {origin: above if value > median else below for origin, value in values.items()}
    if len(distinct) > max(_MAX_STRATA, len(subject_values) / _MIN_STRATUM_SIZE):
        return {}
    return {origin: f"{value:g}" if isinstance(value, float) else value for origin, value in values.items()}


def align_outputs(outputs: Array, classes: Sequence[str], all_classes: Sequence[str]) -> Array:
    """Expand the columns from `classes` to `all_classes` with zeros. Numeric outputs are unchanged."""
    if not classes:
        return outputs
    aligned = np.zeros((len(outputs), len(all_classes)))
    aligned[:, [all_classes.index(label) for label in classes]] = outputs
    return aligned


def concatenate_predictions(parts: Sequence[Predictions]) -> Predictions:
    """Concatenate over the union of classes and labels. A class that a model lacks has probability 0."""
    items = tuple(item for part in parts for item in part.items)
    labels = {label for part in parts for label in part.classes}
    classes = tuple(sorted(labels | {item.label for item in items if item.label})) if labels else ()
    outputs = [align_outputs(part.outputs, part.classes, classes) for part in parts]
    return Predictions(classes, items, np.concatenate(outputs))

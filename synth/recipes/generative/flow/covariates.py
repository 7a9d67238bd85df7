"""The covariates of synthetic subjects, and the selection of the real subjects to generate from."""

from collections.abc import Mapping, Sequence

import numpy as np

from synth.cohort.types import GROUPING_FIELDS, get_group_name
from synth.core.arrays import Array
from synth.errors import InputError, format_names, format_range, suggest_name
from synth.recipes.base import TrainingData

type Condition = str | float | tuple[str | float, ...]  # a category, several, a number or a (low, high) range

MAX_CODES = 4  # a covariate with no more distinct integers is a code, such as 0 and 1 for sex
MIN_SUBJECTS_IN_RANGE = 3  # the nearest subjects complete a narrower range
JITTER = 0.2  # relative to the covariate's standard deviation


class CovariateModel:
    """Generates the covariates that `conditions` names, and those that are constant within each subject.

    Text that differs for most subjects, such as a name, is left out, since it could only be copied.
    """

    def __init__(self, data: TrainingData, conditions: Mapping[str, Condition]) -> None:
        self.subjects, subject_count = data.subjects, len(np.unique(data.subjects))
        names = sorted({name for row in data.covariates for name in row} - {"task"})
        self.columns = {name: _read_column(data.covariates, name) for name in names}
        self.ranges: dict[str, tuple[float, float]] = {}  # of the continuous covariates
        self.deviations: dict[str, float] = {}
        self.has_category = np.ones(len(data), bool)
        for name, column in list(self.columns.items()):
            texts = np.array([get_group_name(row, name) for row in data.covariates])
            is_continuous = _is_continuous(name, column)
            varies = len(set(zip(data.subjects.tolist(), texts.tolist(), strict=True))) > subject_count
            is_identifying = not is_continuous and len(set(texts)) > max(subject_count / 2, MAX_CODES)
            if (varies or is_identifying) and name not in conditions:
                del self.columns[name]
            elif is_continuous:
                observed = np.nanmin(column), np.nanmax(column)
                self.ranges[name] = (
                    _parse_range(name, conditions[name], observed) if name in conditions else observed
                )
                self.deviations[name] = float(np.nanstd(column))
            elif name in conditions:
                self.has_category &= _match_categories(name, conditions[name], texts)
        if unknown := sorted(conditions.keys() - set(names)):
            hint = suggest_name(unknown[0], names) if names else "Declare it in cohort.covariates."
            raise InputError(f"recipe.covariates names {unknown[0]!r}, which is not a covariate. {hint}")
        self.conditions = conditions

    def select_recordings(self, members: Array) -> Array:
        """Return those of `members` that satisfy the conditions."""
        rows = members[self.has_category[members]]
        for name in sorted(self.ranges.keys() & self.conditions.keys()):
            rows = rows[np.isfinite(self.columns[name][rows])]
            values, (low, high) = self.columns[name][rows], self.ranges[name]
            if not len(rows) or values.min() > high or values.max() < low:
                return rows[:0]
            distances = np.maximum(low - values, values - high).clip(0)
            nearest = sorted(
                distances[self.subjects[rows] == subject].min() for subject in np.unique(self.subjects[rows])
            )
            rows = rows[distances <= nearest[:MIN_SUBJECTS_IN_RANGE][-1]]
        return rows

    def check_strata(self, strata: Mapping[str, Array]) -> None:
        """Raise InputError unless each stratum has a member that satisfies the conditions."""
        for stratum, members in strata.items():
            if not len(self.select_recordings(members)):
                raise InputError(
                    f"recipe.covariates={self.conditions} matches no training subject of {stratum!r}. "
                    "Widen it, or leave that class out of recipe.per_class."
                )

    def draw_covariates(
        self, rows: Array, weights: Array, rng: np.random.Generator
    ) -> dict[str, str | float]:
        """Combine the covariates of the recordings at `rows`. A category is drawn with the `weights`."""
        covariates: dict[str, str | float] = {}
        for name, column in self.columns.items():
            value, values = rng.choice(column[rows], p=weights), column[rows]
            if name in self.ranges and np.isfinite(value):
                low, high = self.ranges[name]
                mean = weights @ np.where(np.isnan(values), value, values)
                value = rng.normal(mean, JITTER * self.deviations[name])
                # Reflection keeps it in range, where clipping would copy the extreme subject's value.
                value = high - abs((value - low) % (2 * (high - low)) - (high - low)) if high > low else low
            covariates[name] = value if isinstance(value, str) else float(value)
        return covariates


def _read_column(rows: Sequence[Mapping[str, str | float]], name: str) -> Array:
    if any(isinstance(row.get(name), str) for row in rows):
        return np.array([get_group_name(row, name) for row in rows], object)
    return np.array([row.get(name, np.nan) for row in rows], np.float64)


def _is_continuous(name: str, column: Array) -> bool:
    if column.dtype == object or name in GROUPING_FIELDS:
        return False
    values = np.unique(column[np.isfinite(column)])
    return len(values) > MAX_CODES or bool((values % 1).any())


def _parse_range(name: str, condition: Condition, observed: tuple[float, float]) -> tuple[float, float]:
    limits = condition if isinstance(condition, tuple) else (condition, condition)
    numbers = [limit for limit in limits if not isinstance(limit, str)]
    if not (
        len(limits) == len(numbers) == 2 and max(numbers[0], observed[0]) <= min(numbers[1], observed[1])
    ):
        raise InputError(
            f"recipe.covariates.{name}={condition!r} is not allowed. Give [low, high] or one number, "
            f"within the training subjects' {format_range(observed, 4)}."
        )
    return max(numbers[0], observed[0]), min(numbers[1], observed[1])


def _match_categories(name: str, condition: Condition, texts: Array) -> Array:
    values = condition if isinstance(condition, tuple) else (condition,)
    categories, known = [get_group_name({name: value}, name) for value in values], set(texts.tolist()) - {""}
    if not categories or not known.issuperset(categories):
        raise InputError(
            f"recipe.covariates.{name}={condition!r} is not allowed. "
            f"Choose from: {format_names(sorted(known))}."
        )
    return np.isin(texts, categories)

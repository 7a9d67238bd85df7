"""Paired differences between each arm and its controls."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from train.evaluation.intervals import ALPHA, Estimate
from train.studies.arms import DUPLICATE, NONE, NOT_BORROWING, Arm, drop_setting
from train.studies.results import Result


def adjust_holm(p_values: Sequence[float]) -> list[float]:
    """Apply Holm's step-down adjustment, which controls the family-wise error rate."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1).tolist()


@dataclass(frozen=True)
class Difference:
    """An arm's score minus a control's, over the paired runs."""

    arm: Arm
    control: str
    pairs: int
    splits: int
    mean: float
    estimate: Estimate | None
    adjusted_p: float | None = None

    @property
    def sign(self) -> int:
        """The sign of `mean` if it is significant after adjustment, and otherwise 0."""
        is_significant = self.adjusted_p is not None and self.adjusted_p < ALPHA
        return (1 if self.mean > 0 else -1) if is_significant else 0


def compute_differences(arms: Sequence[Arm]) -> list[Difference]:
    """Compare each arm with its controls, and adjust all the p-values together."""
    controls = {_make_control_key(arm, arm.recipe): arm for arm in arms if arm.is_control}
    by_method, differences = {(arm.setup, arm.method, arm.count): arm for arm in arms}, []
    for arm in arms:
        for name in {NONE: (), DUPLICATE: (NONE,)}.get(arm.recipe, (NONE, DUPLICATE)):
            if difference := compare_arms(arm, controls.get(_make_control_key(arm, name))):
                differences.append(difference)
    for arm in arms:
        control = by_method.get((arm.setup, drop_setting(arm.method, "borrow"), arm.count))
        if control is not arm and (difference := compare_arms(arm, control)):
            differences.append(replace(difference, control=NOT_BORROWING))
    adjusted = iter(adjust_holm([difference.estimate.p for difference in differences if difference.estimate]))
    return [replace(pair, adjusted_p=next(adjusted)) if pair.estimate else pair for pair in differences]


def _make_control_key(arm: Arm, control: str) -> tuple[object, ...]:
    return (arm.setup,) if control == NONE else (arm.setup, arm.count, dict(arm.method)["fresh"])


def compare_arms(arm: Arm, control: Arm | None, *, same_training: bool = True) -> Difference | None:
    """Pair the runs that share their held-out set, and with `same_training` their training recordings."""
    if control is None:
        return None
    pairs = {
        repeat: (run, baseline)
        for repeat, run in arm.runs.items()
        if (baseline := control.runs.get(repeat))
        and run.held_out_digest == baseline.held_out_digest
        and (not same_training or _has_same_training_data(run, baseline))
    }
    if not pairs:
        return None
    splits = arm.group_by_split(repeats=pairs)
    objective, control_splits = arm.objective, control.group_by_split(repeats=pairs)
    estimate = objective.estimate_difference(splits, control_splits) if len(splits) > 1 else None
    scores = [[run.scores[objective.primary.name] or 0 for run in pair] for pair in pairs.values()]
    mean = estimate.value if estimate else fmean(score - baseline for score, baseline in scores)
    return Difference(arm, control.recipe, len(pairs), len(splits), mean, estimate)


def _has_same_training_data(run: Result, control: Result) -> bool:
    if {"dataset", "borrow"} & run.settings.keys() or "before_split" in run.marks:
        return run.source_fingerprints >= control.source_fingerprints  # these add other recordings
    return run.source_fingerprints == control.source_fingerprints


def select_differences(arm: Arm, differences: Sequence[Difference]) -> dict[str, Difference]:
    """Return the differences of `arm`, by the name of the control."""
    return {difference.control: difference for difference in differences if difference.arm is arm}

"""Rank the settings of a sweep, test each against the best, and correct the best's score for selection."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import hypot, inf
from statistics import NormalDist

import numpy as np

from synth.core.arrays import Array
from train.evaluation.intervals import ALPHA, Estimate, list_subjects
from train.evaluation.predictions import OVERALL
from train.evaluation.tables import Row
from train.studies.arms import Arm
from train.studies.differences import adjust_holm
from train.studies.results import Result

BOOTSTRAP_COUNT = 2000


@dataclass(frozen=True)
class Contrast:
    """The score of `arm` minus that of the best arm."""

    arm: Arm
    difference: float
    estimate: Estimate | None  # None if the standard error is 0
    pair_count: int  # 0 if the test is unpaired
    split_count: int
    adjusted_p: float = 1.0

    @property
    def is_clearly_worse(self) -> bool:
        """A single split does not show how the two would rank on another training set."""
        return self.split_count > 1 and self.verdict.startswith("worse")

    @property
    def verdict(self) -> str:
        if self.adjusted_p >= ALPHA or self.difference >= 0:
            return "not distinguishable"
        return "worse" if self.split_count > 1 else "worse on this split"


@dataclass(frozen=True)
class Ranking:
    best: Arm
    contrasts: Sequence[Contrast]  # of the other arms, by descending score
    optimism: float  # the expected excess of the best's score that is due to its selection

    @property
    def corrected_score(self) -> tuple[float, float, float]:
        """The value and the lower limit are reduced by `optimism`. The upper limit is the uncorrected one."""
        value, low, high = self.best.primary[:3]
        floor = 0 if self.best.objective.target_kind == "class" else -inf
        return max(value - self.optimism, floor), max(low - self.optimism, floor), high

    def describe_best(self) -> str:
        metric, other_count = self.best.objective.primary, len(self.contrasts)
        worse_count = sum(contrast.is_clearly_worse for contrast in self.contrasts)
        if worse_count:
            verdict = f"It is clearly better than {worse_count} of the other {other_count}."
        elif all(contrast.split_count == 1 for contrast in self.contrasts):
            verdict = "One split cannot show that it is better on other training sets."
        else:
            verdict = "No other setting is distinguishable from it."
        revision = self.best.identifying_columns.get("revision")
        name = self.best.format_swept_values() + (f", at {revision}" if revision else "")
        return (
            f"The best of {other_count + 1} settings is {name}. "
            f"Corrected for having been chosen, its {metric.label} is "
            f"{metric.format_estimate(*self.corrected_score, unit=metric.unit)}; uncorrected, "
            f"{metric.format_value(self.best.primary.value)}{metric.unit}. {verdict}"
        )

    def build_rows(self) -> list[Row]:
        name = self.best.objective.primary.name

        def build_row(rank: int, arm: Arm, contrast: Contrast | None) -> Row:
            estimate = contrast.estimate if contrast else None
            return {
                **arm.identifying_columns,
                "rank": rank,
                "runs": len(arm.runs),
                **dict(zip((name, f"{name}_low", f"{name}_high"), arm.primary[:3], strict=True)),
                "corrected": None if contrast else self.corrected_score[0],
                "pairs": contrast.pair_count if contrast else None,
                "difference": contrast.difference if contrast else 0.0,
                **{key: getattr(estimate, key, None) for key in ("low", "high", "p")},
                "adjusted_p": contrast.adjusted_p if contrast and estimate else None,
                "verdict": contrast.verdict if contrast else "best",
            }

        others = (build_row(rank, row.arm, row) for rank, row in enumerate(self.contrasts, 2))
        return [build_row(1, self.best, None), *others]


def rank_arms(arms: Sequence[Arm]) -> list[Ranking]:
    """Return a ranking for each prediction task that has several arms. The earlier arm wins a tie."""
    groups = defaultdict(list)
    for arm in arms:
        runs = arm.runs.values()
        classes = frozenset(label for run in runs for label in run.objective.classes)
        is_within_subject = any("within_subject" in run.marks for run in runs)
        groups[classes, dict(arm.setup).get("cohort.target"), is_within_subject].append(arm)
    return [_rank_comparable_arms(group) for group in groups.values() if len(group) > 1]


def _rank_comparable_arms(arms: Sequence[Arm]) -> Ranking:
    best, *others = sorted(arms, key=lambda arm: -round(arm.primary.value, 9))
    contrasts = [_contrast_with_best(arm, best) for arm in others]
    # Any arm could have come first, so the family of tests holds every pair of arms.
    p_values = [contrast.estimate.p if contrast.estimate else 1.0 for contrast in contrasts]
    adjusted = adjust_holm(p_values + [1.0] * (len(others) * (len(others) - 1) // 2))
    contrasts = [replace(row, adjusted_p=p) for row, p in zip(contrasts, adjusted, strict=False)]
    return Ranking(best, contrasts, estimate_optimism(arms, best))


def _contrast_with_best(arm: Arm, best: Arm) -> Contrast:
    """Pair the runs with the same seeds and held-out subjects. Without any, the test is unpaired."""
    repeats = [key for key, run in arm.runs.items() if key in best.runs and _is_paired(run, best.runs[key])]
    splits, best_splits = (each.group_by_split(repeats=repeats) for each in (arm, best))
    if repeats and len(splits) == len(best_splits):
        if estimate := arm.objective.estimate_difference(splits, best_splits):
            return Contrast(arm, estimate.value, estimate, len(repeats), len(splits))
        return Contrast(arm, arm.primary.value - best.primary.value, None, len(repeats), len(splits))
    # Newcombe's (1998) combination of the two inner limits holds at a perfect score too.
    difference = arm.primary.value - best.primary.value
    margin = hypot(best.primary.value - best.primary.low, arm.primary.high - arm.primary.value)
    error = margin / NormalDist().inv_cdf(1 - ALPHA / 2)
    split_count = min(len(each.group_by_split()) for each in (arm, best))
    return Contrast(
        arm,
        difference,
        Estimate.from_student_t(difference, error, inf) if error > 0 else None,
        0,
        split_count,
    )


def _is_paired(first: Result, second: Result) -> bool:
    def collect_targets(run: Result) -> set[object]:
        return {(item.subject, item.label, item.target) for item in run.votes.items}

    return first.held_out_digest == second.held_out_digest or collect_targets(first) == collect_targets(
        second
    )


def estimate_optimism(arms: Sequence[Arm], best: Arm) -> float:
    """Estimate the selection bias of the score of `best` by a bootstrap over subjects.

    In each resample b, the winner w(b) is chosen on the drawn subjects and scored on the others:
    optimism = mean over b of score(best, out of bag) - score(w(b), out of bag). This is the bootstrap
    bias-corrected cross-validation of Tsamardinos, Greasidou and Borboudakis (2018), written as a
    difference, so that it is 0 if `best` always wins.
    """
    subjects = np.array(list_subjects([split for arm in arms for split in arm.group_by_split()]))
    losses, weights = np.stack([_tabulate_losses(arm, subjects) for arm in arms], -1)  # (subject, arm)
    rng, uniform = np.random.default_rng(0), np.full(len(subjects), 1 / len(subjects))
    counts = rng.multinomial(len(subjects), uniform, BOOTSTRAP_COUNT)
    with np.errstate(invalid="ignore"):  # NaN if a resample has no subject of an arm
        in_bag, out_of_bag = ((sample @ losses) / (sample @ weights) for sample in (counts, counts == 0))
    winners = np.where(np.isnan(in_bag), inf, in_bag).round(9).argmin(1)
    excess = out_of_bag[np.arange(BOOTSTRAP_COUNT), winners] - out_of_bag[:, arms.index(best)]
    return max(float(np.nansum(excess)) / max(int(np.isfinite(excess).sum()), 1), 0.0)


def _tabulate_losses(arm: Arm, subjects: Array) -> Array:
    """Sum, over the runs of `arm`, each subject's share of 1 - score and their weight in the run.

    The class sizes and the variance that normalise a score stay fixed, since a resample may lack either.
    """
    table = np.zeros((2, len(subjects)))
    for run in arm.runs.values():
        statistics = run.statistics[OVERALL]
        if np.isfinite(losses := run.objective.compute_subject_losses(statistics)).all():
            rows = np.searchsorted(subjects, statistics.subjects)
            table[:, rows] += losses, np.full(len(rows), 1 / len(rows))
    return table

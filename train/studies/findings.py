"""The sentences of a study: its headline findings, and the verdict on each recipe."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np

from train.evaluation.conformal import COVERAGE
from train.studies.arms import DUPLICATE, NONE, NOT_BORROWING, Arm, LearningCurves
from train.studies.confounders import describe_confounders
from train.studies.differences import Difference, compare_arms, select_differences

_BORROWING_EFFECTS = {1: "helped", 0: "was not shown to help", -1: "hurt"}  # by `Difference.sign`


def summarize_findings(
    arms: Sequence[Arm], differences: Sequence[Difference], curves: LearningCurves
) -> list[str]:
    if len({arm.setup for arm in arms}) > 1:
        return describe_confounders(arms)
    none = next((arm for arm in arms if arm.recipe == NONE), None)
    borrowing = {pair.arm: pair for pair in differences if pair.control == NOT_BORROWING}
    recipe_arms = [arm for arm in arms if not arm.is_control and arm not in borrowing]
    recipes = {arm: select_differences(arm, differences) for arm in recipe_arms}
    # The best of several recipes would be subject to selection bias.
    main = next(iter(recipes)) if len(recipes) == 1 else none or arms[0]
    gains = {arm: by_control[NONE] for arm, by_control in recipes.items() if NONE in by_control}
    effective = [arm for arm in gains if _describe_effect(arm, recipes[arm]) == "helped"]
    sentences = [_describe_performance(main), *describe_confounders([main])]
    if effective:
        sentences.append(f"Synthesis helped: {', '.join(_describe_gain(gains[arm]) for arm in effective)}.")
    elif gains:
        effect = "hurt" if all(gain.sign < 0 for gain in gains.values()) else "was not shown to help"
        detail = f": {_describe_gain(*gains.values())}" if len(gains) == 1 else ""
        sentences.append(f"Synthesis {effect}{detail}.")
    for difference in borrowing.values():
        effect = _BORROWING_EFFECTS[difference.sign]
        sentences.append(f"Borrowing {effect}: {_describe_gain(difference)} against not borrowing.")
    if none and (curve := curves.get(none)):
        growth, gain = compare_arms(curve[-1], curve[0], same_training=False), gains.get(main)
        slope = _fit_doubling_slope(curve) if growth and growth.estimate and growth.estimate.low > 0 else None
        if gain and gain.estimate:
            size = none.training_subjects
            sentences.append(_convert_to_subjects(gain, slope, size, is_effective=main in effective))
        if growth:
            sentences.append(_describe_recruitment(curve, growth, slope, gain))
    return sentences


def _format_change(difference: Difference) -> str:
    metric, estimate = difference.arm.objective.primary, difference.estimate
    text = metric.format_difference(difference.mean) + metric.difference_unit
    return f"{text} ({metric.format_difference_interval(estimate.low, estimate.high)})" if estimate else text


def _describe_gain(difference: Difference) -> str:
    arm = difference.arm
    return f"{arm.method_name} changed {arm.objective.primary.label} by {_format_change(difference)}"


def _describe_performance(arm: Arm) -> str:
    marks = next(iter(arm.runs.values())).marks
    samples = "alone" if arm.recipe == NONE else f"and the samples of {arm.method_name}"
    test_set = "their other recordings" if "within_subject" in marks else "new subjects"
    coverages = [run.coverage for run in arm.runs.values() if run.coverage is not None]
    coverage = (
        f"Its {COVERAGE:.0%} prediction intervals covered {fmean(coverages):.0%}. " if coverages else ""
    )
    return (
        f"Trained on {arm.training_subjects:.0f} subjects {samples}, the model has "
        f"{arm.objective.describe_scores(arm.intervals, test_set)} {coverage}Brackets hold 95% intervals."
    )


def _fit_doubling_slope(curve: Sequence[Arm]) -> float:
    """Return the least-squares gain per doubling of the training subjects."""
    sizes = [arm.training_subjects for arm in curve]
    scores = [arm.primary.value for arm in curve]
    return float(np.polyfit(np.log2(sizes), scores, 1)[0]) if np.ptp(sizes) else 0.0


def _convert_to_subjects(gain: Difference, slope: float | None, size: float, *, is_effective: bool) -> str:
    """Extrapolate the learning curve from `size` subjects to `gain`, for at most one doubling."""
    assert gain.estimate
    if slope is None or slope <= 0:
        return (
            "Its worth in real subjects cannot be told, since more subjects did not clearly raise the score."
        )
    mean, low, high = (
        f"over {size:.0f}" if points > slope else f"{size * (2 ** (max(points, 0) / slope) - 1):.0f}"
        for points in (gain.mean, gain.estimate.low, gain.estimate.high)
    )
    if is_effective:
        return f"That is roughly what {mean} more real subjects would bring ({low} to {high})."
    return f"Its worth in real subjects could be anything from none to {high}."


def _describe_recruitment(
    curve: Sequence[Arm], growth: Difference, slope: float | None, gain: Difference | None
) -> str:
    """`slope` is None unless the learning curve rises significantly."""
    sizes = f"{curve[0].training_subjects:.0f} to {curve[-1].training_subjects:.0f}"
    evidence = f"going from {sizes} training subjects gave {_format_change(growth)}"
    if slope is None:
        return f"Whether recruiting would help is open: {evidence}."
    claim = "Twice the subjects would probably help"
    if gain:
        claim += " more than synthesis did" if slope > gain.mean else ", though less than synthesis did"
    return (
        f"{claim}: {evidence}, or {growth.arm.objective.primary.format_difference(slope)} for each doubling."
    )


def describe_verdict(arm: Arm, by_control: Mapping[str, Difference]) -> str:
    """Return one sentence on an arm other than `none`."""
    sentence = f"{arm.name} {_describe_effect(arm, by_control)}"
    if NOT_BORROWING in by_control:
        sentence += f", and borrowing {_BORROWING_EFFECTS[by_control[NOT_BORROWING].sign]}"
    if by_control:
        sentence += f" ({'; '.join(map(_format_difference, by_control.values()))})"
    return f"[{arm.setup_name}] {sentence}." if arm.setup_name else f"{sentence}."


def _describe_effect(arm: Arm, by_control: Mapping[str, Difference]) -> str:
    none, duplicate = by_control.get(NONE), by_control.get(DUPLICATE)
    if none is None:
        return "cannot be judged: no run of none shares its split, seed and other settings"
    if none.estimate is None:
        return f"cannot be told apart from none: {_explain_missing_interval(none)}"
    if none.sign < 0:
        return "hurt"
    if none.sign == 0:
        suffix = ", and is behind duplicate" if duplicate and duplicate.sign < 0 else ""
        return f"cannot be told apart from none{suffix}"
    if arm.recipe == DUPLICATE:
        return "is ahead of none, so plain copies alone raise the score"
    if duplicate is None:
        return (
            "is ahead of none, but that cannot be told apart from longer training: "
            "no run of duplicate shares its count, split, seed and other settings"
        )
    if duplicate.sign == 0:
        reason = "" if duplicate.estimate else f": {_explain_missing_interval(duplicate)}"
        return f"is ahead of none, but cannot be told apart from duplicate{reason}"
    if duplicate.sign < 0:
        return "is ahead of none, but behind duplicate, so plain copies do more"
    return "helped"


def _explain_missing_interval(difference: Difference) -> str:
    if difference.splits > 1:
        return "the difference is the same for every subject, which gives no interval"
    if difference.pairs > 1:
        return f"{difference.pairs} repeats on one fixed split say nothing about other training sets"
    return "a single split says nothing about other training sets"


def _format_difference(difference: Difference) -> str:
    metric = difference.arm.objective.primary
    text = f"{metric.format_difference(difference.mean)}{metric.difference_unit} against {difference.control}"
    if estimate := difference.estimate:
        text += f", interval {metric.format_difference_interval(estimate.low, estimate.high)}"
        text += f", adjusted p {difference.adjusted_p:.2g}"
    return text

"""The sentences on each covariate, site, task or session that predicts the target by itself."""

from collections.abc import Sequence

from synth.cohort.types import GROUPING_FIELDS
from synth.pipeline.caveats import SUSPECT_PREFIX, get_suspect_key
from train.studies.arms import Arm

MAX_LISTED_STRATA = 6


def describe_confounders(arms: Sequence[Arm]) -> list[str]:
    """Describe each distinct finding of the audit, with the scores of the first of `arms` that has it."""
    sentences: dict[str, str] = {}
    field_keys, covariate_prefix = set(map(get_suspect_key, GROUPING_FIELDS)), get_suspect_key("covariate ")
    for arm in arms:
        for key, mark in next(iter(arm.runs.values())).marks.items():
            if mark not in sentences and (key in field_keys or key.startswith(covariate_prefix)):
                setup = f"[{arm.setup_name}] " if arm.setup_name else ""
                sentences[mark] = f"{setup}{mark.removeprefix(SUSPECT_PREFIX)} {_describe_strata(arm, key)}"
    return list(sentences.values())


def _describe_strata(arm: Arm, mark_key: str) -> str:
    groups = {
        (name, value)
        for run in arm.runs.values()
        for name, value in run.statistics
        if mark_key == get_suspect_key(name if name in GROUPING_FIELDS else f"covariate {name}")
    }
    if not groups:
        return "The model may rely on it, and the runs have no scores within its strata."
    objective, metric = arm.objective, arm.objective.primary
    strata = {value: arm.group_by_split((name, value)) for name, value in sorted(groups)}
    scores = {
        value: objective.estimate_scores(splits)[metric.name]
        for value, splits in strata.items()
        if objective.is_informative(splits)
    }
    if not scores:
        return (
            "The target does not vary within any of its strata, so the model may be predicting nothing else."
        )
    if len(scores) > MAX_LISTED_STRATA:
        values = sorted(score.value for score in scores.values())
        lowest, median, highest = (
            metric.format_value(values[index]) + metric.unit for index in (0, len(values) // 2, -1)
        )
        summary = f"{lowest} to {highest} in {len(values)} strata, with a median of {median}"
    else:
        summary = ", ".join(
            f"{metric.format_estimate(*score[:3], unit=metric.unit)} for {value}"
            for value, score in scores.items()
        )
    constant_count = len(strata) - len(scores)
    remark = f" The target does not vary in {constant_count} more." if constant_count else ""
    return f"The model may rely on it. Within its strata, the model's {metric.label} is {summary}.{remark}"

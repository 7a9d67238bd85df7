"""Derive the runs of a study, and the validation folds of `tune`, from typed settings."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from synth.cohort.partitions import SplitCohort, list_splits, split_cohort
from synth.cohort.splits import SPLITS
from synth.cohort.types import SUBJECTS_PER_BIN
from synth.core.memo import clear_memo, enable_memo
from synth.core.progress import track_progress
from synth.core.threads import get_worker_count, use_workers
from synth.errors import InputError
from synth.pipeline.execution import ExecutionContext
from synth.pipeline.runner import JobFailure, run_jobs
from synth.recipes.base import RECIPES
from train.planning import RunPlan, RunSpec, plan_spec
from train.studies.arms import DUPLICATE, NONE
from train.studies.results import Result, read_result
from train.training import execute_run

_CURVE_FRACTIONS = (0.5, 0.25)
MAX_CURVE_SEEDS = 5  # more splits barely narrow the intervals of a learning curve


def plan_study(
    specs: Sequence[RunSpec], *, repeats: int = 1, with_controls: bool = True, with_curve: bool = True
) -> list[RunSpec]:
    """Return `specs` with their non-borrowing arms, controls and learning curves, for each repeat.

    Each repeat increments the seed of the split, the samples and the model. The runs are ordered by seed,
    and only the first `MAX_CURVE_SEEDS` seeds have learning curves.
    """
    split = plan_spec(specs[0]).folds[0][0]  # reports an invalid cohort once, and not in every run
    if not len(split.held_out):
        raise InputError(f"split={split.splitter.name} holds nobody out to compare on. Choose another split.")
    if split.cohort.target_kind == "number" and len(set(split.cohort.targets)) == 1:
        raise InputError("All targets are equal, so there is no R² to compare. Check cohort.target.")
    fractions = _select_curve_fractions(split) if with_curve else []
    by_seed: dict[int, list[RunSpec]] = defaultdict(list)
    for spec in specs:
        is_control = spec.synthesis.recipe.name in (NONE, DUPLICATE) and not spec.dataset
        by_seed[spec.synthesis.seed].append(_make_control(spec) if is_control else spec)
    for group in by_seed.values():
        for spec in list(group):
            group += [arm for arm in _derive_baselines(spec, with_controls) if arm not in group]
    groups = list(by_seed.values())
    groups += [
        [_shift_seed(spec, offset) for spec in group] for offset in range(1, repeats) for group in groups
    ]
    if not specs[0].dataset:  # a fixed dataset draws on every training subject
        for group in groups[:MAX_CURVE_SEEDS]:
            on_curve = [spec for spec in group if spec.synthesis.recipe.name != DUPLICATE]
            group += [_replace_splitter(spec, used=fraction) for fraction in fractions for spec in on_curve]
    return [spec for group in groups for spec in group]


def _derive_baselines(spec: RunSpec, with_controls: bool) -> Iterator[RunSpec]:
    """Yield the arms that `spec` is compared with. `duplicate` gets its number of samples."""
    if spec.synthesis.sources:
        yield _replace_synthesis(replace(spec, labels=(*spec.labels, "borrow=null")), sources=())
    if with_controls:
        count = spec.synthesis.recipe.per_class
        for name in (NONE, DUPLICATE) if count else (NONE,):
            recipe = RECIPES.build_plugin({"name": name, "per_class": count})
            labels = (*(label for label in spec.labels if not label.startswith("recipe")), f"recipe={name}")
            yield _make_control(replace(spec, dataset=None, labels=labels), recipe=recipe)


def _make_control(spec: RunSpec, **changes: Any) -> RunSpec:
    """A control borrows nothing, and always trains on the real recordings."""
    spec = replace(spec, training=replace(spec.training, include_real=True))
    return _replace_synthesis(spec, sources=(), **changes)


def _select_curve_fractions(split: SplitCohort) -> list[float]:
    """Return the fractions that leave two training subjects in every class, or four with a number."""
    if split.within_subject or split.splitter.used < 1:
        return []
    pairs = {(recording.subject, recording.label) for recording in split.training.recordings}
    smallest_class_size = min(Counter(label for _, label in pairs).values())
    min_size = 2 if split.training.labels else SUBJECTS_PER_BIN
    return [fraction for fraction in _CURVE_FRACTIONS if smallest_class_size * fraction >= min_size]


def _replace_synthesis(spec: RunSpec, **changes: Any) -> RunSpec:
    return replace(spec, synthesis=replace(spec.synthesis, **changes))


def _replace_splitter(spec: RunSpec, **changes: Any) -> RunSpec:
    labels = (*spec.labels, *(f"split.{key}={value}" for key, value in changes.items()))
    return replace(spec, splitter=spec.splitter.model_copy(update=changes), labels=labels)


def _shift_seed(spec: RunSpec, offset: int) -> RunSpec:
    spec = _replace_splitter(spec, seed=spec.splitter.seed + offset)
    return _replace_synthesis(spec, seed=spec.synthesis.seed + offset)


def make_validation_splits(spec: RunSpec, fold_count: int) -> list[SplitCohort]:
    """Split the training side of `spec` into folds. Their cohort excludes the held-out subjects."""
    if spec.splitter.dump_settings().get("fold") == "all":
        raise InputError(
            "split.fold=all holds every subject out in turn, which leaves nobody to tune on. "
            "Choose one fold, such as split.fold=0."
        )
    if spec.dataset:
        raise InputError("dataset= gives fixed samples, so there is no recipe to choose. Drop it.")
    cohort = spec.load_cohort()
    outer = split_cohort(cohort, spec.splitter)
    training = cohort.select_recordings(outer.indices.train)  # unbalanced, since each fold balances itself
    settings = {"name": "within_subject" if outer.within_subject else "folds", "k": fold_count, "fold": "all"}
    settings |= spec.splitter.model_dump(include={"seed", "join_copies"})
    try:
        return list_splits(training, SPLITS.build_plugin(settings))
    except InputError as error:
        raise InputError(
            f"The {len(training.subjects)} training subjects cannot be split into folds={fold_count}. "
            f"Lower that, or train on more subjects. ({error})"
        ) from None


def _stream_samples(spec: RunSpec) -> RunSpec:
    """Streamed samples equal the written ones, and do not fill the cache."""
    return (
        spec
        if spec.training.feed == "fresh"
        else replace(spec, training=replace(spec.training, feed="streamed"))
    )


def plan_validation_runs(spec: RunSpec, fold_count: int) -> list[RunPlan]:
    if (method := spec.synthesis.method).dump_settings().get("before_split"):
        spec = _replace_synthesis(spec, method=method.model_copy(update={"before_split": False}))
    spec = _stream_samples(replace(spec, training=replace(spec.training, is_tuning=True)))
    return [plan_spec(spec, [split]) for split in make_validation_splits(spec, fold_count)]


def execute_study(
    specs: Sequence[RunSpec], context: ExecutionContext, max_threads: int | None = None, **options: Any
) -> Iterator[Result | JobFailure | None]:
    """Yield the outcome of each spec in order. `options` are passed to `run_jobs`."""
    # The runs of one seed share their splits, and so the features of the real recordings.
    group_size = sum(spec.synthesis.seed == specs[0].synthesis.seed for spec in specs)
    outcomes = run_jobs(partial(_execute_spec, context, max_threads), specs, group_size=group_size, **options)
    try:
        yield from track_progress(outcomes, "Training", len(specs), always=True)
    finally:
        clear_memo()


def _execute_spec(context: ExecutionContext, max_threads: int | None, spec: RunSpec) -> Result | None:
    with use_workers(max_threads and min(max_threads, get_worker_count())), enable_memo():
        return read_result(execute_run(plan_spec(_stream_samples(spec)), context, validate=False))

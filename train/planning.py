"""The typed settings of a run, and the plan that fixes its id. Planning fits nothing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from synth.cohort.partitions import SplitCohort, list_splits
from synth.cohort.splits import Splitter
from synth.cohort.types import Cohort
from synth.core.devices import resolve_device
from synth.core.hashing import make_id
from synth.core.plugins import Plugin
from synth.errors import InputError
from synth.features.base import FeatureStep
from synth.pipeline.cohorts import check_recorded_settings
from synth.pipeline.datasets import DatasetPlan, Synthesis, plan_dataset
from synth.pipeline.samples import DataSource, Feed, Tasks, open_dataset_checked
from train.evaluation.objective import create_objective
from train.models.base import Model
from train.runs import TUNING_KEY
from train.serialization import SavedModel, load_model

REVISION = 7

type Fold = tuple[SplitCohort, DataSource]


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """The model and how it is fitted, whatever the data."""

    model: Model
    feed: Feed
    device: str
    tasks: Tasks
    include_real: bool = True  # if False, the model is fitted on the synthetic samples alone
    pretrained: RunSpec | str | None = None  # a run to fit first, or the location of a saved one
    is_tuning: bool = False


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    """The settings of one run. The process that executes it loads the cohort, so it is cheap to pickle."""

    load_cohort: Callable[[], Cohort] = field(compare=False)
    cohort_key: object = None  # equal for specs that load the same cohort
    splitter: Splitter
    synthesis: Synthesis
    training: TrainingSettings
    dataset: str | None = None  # the location of a dataset that replaces the recipe's samples
    explicit_keys: tuple[str, ...] = field(default=(), compare=False)  # these must agree with `dataset`
    labels: tuple[str, ...] = field(default=(), compare=False)  # KEY=VALUE texts that name it in messages


@dataclass(frozen=True, kw_only=True)
class RunPlan:
    """Everything that a run depends on, and the id that hashes it."""

    id: str
    settings: dict[str, Any]
    folds: Sequence[Fold]
    training: TrainingSettings
    features: FeatureStep | None
    seed: int
    tasks: tuple[str, ...]  # one model is fitted per entry; "" is a model of all tasks
    parent: RunPlan | SavedModel | None  # the pretrained model

    @property
    def cohort(self) -> Cohort:
        return self.folds[0][0].cohort


def plan_spec(spec: RunSpec, splits: Sequence[SplitCohort] = ()) -> RunPlan:
    """Plan `spec` on `splits`, which default to those of its splitter."""
    splits, synthesis = splits or list_splits(spec.load_cohort(), spec.splitter), spec.synthesis
    folds: list[Fold] = [(split, plan_dataset(split, synthesis)) for split in splits]
    if spec.dataset:
        dataset = open_dataset_checked(spec.dataset)
        plugins: dict[str, Plugin] = {"decompose": synthesis.method, "align": synthesis.aligner}
        if synthesis.recipe.name != "none":
            plugins["recipe"] = synthesis.recipe
        check_recorded_settings("dataset", dataset.provenance, plugins, spec.explicit_keys)
        for index, (split, planned) in enumerate(folds):
            # Only the spec's settings can permit a decomposition that includes held-out subjects.
            if planned.id != dataset.id or not getattr(planned, "is_decomposed_before_split", False):
                folds[index] = split, dataset
    return plan_run(folds, spec.training, features=synthesis.features, seed=synthesis.seed)


def plan_run(
    folds: Sequence[Fold], training: TrainingSettings, *, features: FeatureStep | None, seed: int
) -> RunPlan:
    (split, data), model, device = folds[0], training.model, resolve_device(training.device)
    cohort, is_fresh = split.cohort, training.feed == "fresh"
    if is_fresh and not isinstance(data, DatasetPlan):
        raise InputError("feed=fresh draws from a recipe, but dataset= gives fixed samples. Drop one.")
    if cohort.target_kind == "unknown":
        raise InputError("The cohort has neither labels nor targets to train on. Set its label or target.")
    model.check_objective(create_objective(cohort.labels))
    model.check_input(cohort.traits.kind, has_features=bool(features))
    settings = _record_data_settings(split, data, features, seed)
    if training.is_tuning:
        settings[TUNING_KEY] = True
    if not training.include_real:
        if data.is_empty if isinstance(data, DatasetPlan) else not len(data):
            raise InputError("include_real=False trains on samples alone, but there are none. Set a recipe.")
        settings["include_real"] = False
    if len(folds) > 1:
        settings["split"] = {**settings["split"], "fold": "all"}
    settings |= {"fresh": is_fresh, "model": model.dump_settings(), "device": device.partition(":")[0]}
    tasks = _select_model_tasks([split for split, _ in folds], training.tasks)
    if len(cohort.list_groups("task")) > 1:
        settings["tasks"] = "separate" if len(tasks) > 1 else "pooled"
    parent: RunPlan | SavedModel | None = None
    if isinstance(training.pretrained, RunSpec):
        parent = plan_spec(training.pretrained)
        settings["pretrained"] = {"id": parent.id, **parent.settings}
    elif training.pretrained:
        parent = load_model(training.pretrained)
        settings["pretrained"] = {"id": parent.card.id}
    inputs = [(split.id, data.id) for split, data in folds], features and features.get_identity()
    return RunPlan(
        id=make_id("run", REVISION, cohort.content_hash, inputs, model.get_identity(), settings),
        settings=settings,
        folds=folds,
        training=replace(training, device=device),
        features=features,
        seed=seed,
        tasks=tasks,
        parent=parent,
    )


def _record_data_settings(
    split: SplitCohort, data: DataSource, features: FeatureStep | None, seed: int
) -> dict[str, Any]:
    """Record a dataset that was made from `split` by its settings, and any other dataset by its id."""
    if isinstance(data, DatasetPlan):
        return dict(data.settings)
    settings = {"cohort": split.cohort.settings, "split": split.splitter.dump_settings(), "seed": seed}
    if features:
        settings["features"] = features.dump_settings()
    recorded = data.provenance.settings
    has_same_settings = all(recorded.get(key) == settings.get(key) for key in ("seed", "features"))
    if data.provenance.split_id == split.id and has_same_settings:
        return dict(recorded)
    return settings | {"dataset": data.id}


def _select_model_tasks(splits: Sequence[SplitCohort], mode: Tasks) -> tuple[str, ...]:
    """Return the tasks, if each has every class on the training side of every split, and otherwise ("",)."""
    tasks = sorted({recording.get_group("task") for recording in splits[0].cohort.recordings})
    problems = ["some recordings have no task"] if "" in tasks else []
    for split in splits:
        pairs = {(recording.get_group("task"), recording.label) for recording in split.training.recordings}
        problems += [
            f"task {task} has no training recording of {label or 'any subject'}"
            for task, label in product(tasks, split.training.labels or [""])
            if (task, label) not in pairs
        ]
    if problems and mode == "separate":
        raise InputError(f"tasks=separate needs a model for each task, but {problems[0]}. Set tasks=pooled.")
    return ("",) if problems or mode == "pooled" or len(tasks) < 2 else tuple(tasks)

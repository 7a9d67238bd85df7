"""Resolve a command's job, or the arguments of a public function, to typed settings.

This is the last step that composes configuration. Planning, training and studies never do.
"""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, get_args

from synth.config.overrides import format_overrides
from synth.core.plugins import Choice
from synth.errors import InputError
from synth.pipeline.job import Job, cohort_of, configure_job
from synth.pipeline.resolution import resolve_section
from synth.pipeline.samples import Feed, Tasks
from train.models.base import MODELS, Model
from train.models.classical.base import ClassicalModel
from train.models.external import EXTERNAL_MODELS, Estimator, Module
from train.models.neural.base import NetworkModel, Pretraining
from train.planning import RunPlan, RunSpec, TrainingSettings, plan_spec


def resolve_model(choice: Choice, settings: Mapping[str, Any]) -> Model:
    """Build the model from a name, a mapping, a `Model`, a scikit-learn estimator or a torch module."""
    if isinstance(choice, str | Mapping | None):
        return MODELS.build_plugin(resolve_section("model", choice, settings))
    if isinstance(choice, Estimator | Module):
        return choice.from_mapping({**choice.get_explicit_settings(), **settings}, key="model")
    if isinstance(choice, Model) or (isinstance(choice, type) and issubclass(choice, Model)):
        return MODELS.build_plugin(choice, overrides=settings)
    is_module = hasattr(choice, "state_dict")
    is_estimator = hasattr(choice, "fit") and hasattr(choice, "get_params")
    if isinstance(choice, type) or not (is_module or is_estimator):
        raise InputError(
            f"model={choice!r} is not allowed. Give a name, an estimator such as SVC(), or a torch module."
        )
    name = "module" if is_module else "estimator"
    return EXTERNAL_MODELS[name].from_mapping({name: choice, **settings}, key="model")


def resolve_training(
    model: Model, *, feed: Feed, device: str, tasks: Tasks, include_real: bool = True
) -> TrainingSettings:
    """Validate the options, and compose the pretraining run that `model.pretrained` describes."""
    for name, value, alias in (("feed", feed, Feed), ("tasks", tasks, Tasks)):
        if value not in (allowed := get_args(alias.__value__)):
            raise InputError(f"{name}={value!r} is not allowed. Choose from: {', '.join(allowed)}.")
    if not isinstance(include_real, bool):
        raise InputError(f"include_real={include_real!r} is not allowed. Give True or False.")
    if feed == "fresh" and isinstance(model, ClassicalModel | Estimator):
        raise InputError(
            f"feed=fresh draws new samples for every epoch, but model={model.name} is fitted on one set. "
            "Set feed=streamed, and raise recipe.per_class for more samples."
        )
    pretrained: Any = model.pretrained if isinstance(model, NetworkModel) else None
    if isinstance(model, NetworkModel) and isinstance(pretrained, Pretraining):
        pretrained = resolve_job(compose_pretraining_job(model, pretrained, device=device))
    return TrainingSettings(
        model=model, feed=feed, device=device, tasks=tasks, include_real=include_real, pretrained=pretrained
    )


def compose_pretraining_job(model: NetworkModel, pretraining: Pretraining, *, device: str) -> Job:
    """Train the same architecture on the whole other cohort. Its seed is fixed, so a sweep pretrains once."""
    if not Path(pretraining.root).expanduser().is_dir():
        raise InputError(
            f"model.pretrained.root={pretraining.root} is not a directory. Set it to the directory of "
            f"{pretraining.cohort}, or train from scratch with model.pretrained=null."
        )
    values: dict[str, Any] = {
        "cohort": pretraining.cohort,
        "cohort.root": pretraining.root,
        "model": model.name,
    }
    values |= {"device": device, "split": "all", "recipe": "none", "tasks": "pooled", "include_real": True}
    job = configure_job([*format_overrides(values), *pretraining.overrides])
    return job.model_copy(update={"model": {**job.model, **model.get_architecture()}})


def resolve_job(job: Job, *, labels: tuple[str, ...] = ()) -> RunSpec:
    if job.dataset and job.borrow:
        raise InputError("dataset= gives finished samples, so borrow= would have no effect. Drop one.")
    model = MODELS.build_plugin(job.model)
    return RunSpec(
        load_cohort=partial(cohort_of, job),
        cohort_key=(job.cohort, job.store, job.like),
        splitter=job.split,
        synthesis=job.synthesis,
        training=resolve_training(
            model, feed=job.feed, device=job.device, tasks=job.tasks, include_real=job.include_real
        ),
        dataset=job.dataset,
        explicit_keys=job.asked,
        labels=labels,
    )


def plan_job(job: Job) -> RunPlan:
    return plan_spec(resolve_job(job))

"""Execute a run's plan: check for leakage, fit each fold, and score the held-out subjects."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np

import synth
from synth.artifacts.storage import cache
from synth.artifacts.storage.checksums import ChecksummedDirectory
from synth.artifacts.storage.containers import DirectoryContainer
from synth.cohort.audit import audit_cohort
from synth.cohort.types import Cohort, Provenance, Recording
from synth.core.arrays import NO_DONOR, Batch
from synth.core.devices import use_device
from synth.core.hashing import compute_digest
from synth.core.memo import get_or_compute
from synth.errors import InputError
from synth.pipeline.caveats import SAMPLES_ONLY, get_audit_caveats, get_split_caveats
from synth.pipeline.datasets import DatasetPlan
from synth.pipeline.execution import ExecutionContext
from synth.pipeline.overlap import get_shared_id_caveats
from synth.pipeline.samples import build_sample_cohort, open_samples
from train.adaptation.reference import fit_reference
from train.evaluation.predictions import attach_strata
from train.evaluation.tables import validate_rows
from train.inference import predict_cohort
from train.leakage import check_leakage, compute_run_lineage
from train.models.base import FitOptions, Fitted, Model, TrainingSet
from train.models.neural.base import NetworkModel
from train.outliers import compute_extent
from train.planning import RunPlan
from train.prediction_intervals import attach_intervals
from train.runs import Run, build_run
from train.serialization import ModelCard, SavedModel


def execute_run(plan: RunPlan, context: ExecutionContext, *, validate: bool = True) -> Run:
    """Return the run of `plan`. The leakage check precedes the cache, so it also covers a cached run."""
    if isinstance(plan.parent, SavedModel):
        _check_architecture(plan.training.model, plan.parent)
    check_leakage(plan)
    if not context.cache or not plan.training.model.is_plain_data:
        return _fit_and_score(plan, context, None)
    checkpoint_directory, held_out = cache.get_entry_path("checkpoints", plan.id), None

    def write_run(directory: Path) -> None:
        nonlocal held_out
        run = _fit_and_score(plan, context, checkpoint_directory)
        held_out = run.held_out
        if validate:  # a study validates its own tables once, so that its workers need not import pandera
            validate_rows(run.tables or {}, "run")
        ChecksummedDirectory(run.container).copy_to(directory)
        shutil.rmtree(checkpoint_directory, ignore_errors=True)

    container = DirectoryContainer(cache.build_entry("runs", plan.id, write_run))
    return Run(container, held_out=held_out)


def _fit_and_score(plan: RunPlan, context: ExecutionContext, checkpoint_directory: Path | None) -> Run:
    model, feed, device = plan.training.model, plan.training.feed, plan.training.device
    for split, _ in plan.folds:
        if len(split.training.labels) == 1:
            raise InputError(
                f"The training side has only the class {split.training.labels[0]}, and a classifier "
                "needs two. Check the cohort's labels and the split with `imfsynth check`."
            )
    if isinstance(parent := plan.parent, RunPlan):
        parent = execute_run(parent, context).model
        _check_architecture(model, parent)
    fits: list[Fitted] = []
    predictions, datasets = [], []
    for split, data in plan.folds:
        with use_device(device):
            samples = open_samples(data, split.training, plan.features, feed, context)
        datasets.append(samples.provenance)
        real, held_out = split.training, split.held_out
        if plan.features:
            real, held_out = map(plan.features.transform_cohort, (real, held_out))
        training_set = TrainingSet(real, samples.batches, feed == "fresh", split.within_subject)
        if not plan.training.include_real:
            training_set = _exclude_real_recordings(training_set)
        if len(plan.tasks) > 1:
            training_set = training_set.retain_samples()
        for task in plan.tasks:
            checkpoints = checkpoint_directory / str(len(fits)) if checkpoint_directory else None
            options = FitOptions(plan.seed, device, checkpoints, parent.fits[0] if parent else None)
            fitted = model.fit(training_set.select_task(task) if task else training_set, options)
            key = fit_reference, task, _identify_recordings(split.cohort, split.training.recordings)
            reference = get_or_compute(key, partial(fit_reference, split.training, task))
            fits.append(replace(fitted, arrays={**fitted.arrays, **reference}, task=task))
        if real.target_kind == "number":
            fits[-len(plan.tasks) :] = attach_intervals(
                model, fits[-len(plan.tasks) :], training_set, options
            )
        if len(held_out):
            fold_predictions = predict_cohort(model, fits[-len(plan.tasks) :], held_out, device=device)
            predictions.append(attach_strata(fold_predictions, split.cohort))
    record = {
        "cohort": plan.cohort.content_hash,
        "settings": plan.settings,
        "training_subjects": fmean(len(split.training.subjects) for split, _ in plan.folds),
        "version": synth.__version__,
    }
    return build_run(_build_saved_model(plan, fits, datasets, parent), predictions, record)


def _identify_recordings(cohort: Cohort, recordings: Sequence[Recording]) -> str:
    return compute_digest(cohort.content_hash, [recording.id for recording in recordings])


def _exclude_real_recordings(data: TrainingSet) -> TrainingSet:
    """Put the samples of epoch 0 in place of the recordings. With `fresh`, each epoch adds new samples."""

    def iter_fresh_batches(epoch: int) -> Iterator[Batch]:
        for batch in data.synthetic(epoch + 1) if data.fresh else ():
            yield replace(batch, donors=np.full_like(batch.donors, NO_DONOR), is_untraced=None)

    samples = build_sample_cohort(data.synthetic(0), data.real)
    return TrainingSet(samples, iter_fresh_batches, data.fresh, source=data.real)


def _build_saved_model(
    plan: RunPlan, fits: Sequence[Fitted], datasets: Sequence[Provenance], parent: SavedModel | None
) -> SavedModel:
    caveats = {name: text for dataset in datasets for name, text in dataset.marks.items()}
    if (audit_key := ("audit", plan.cohort.content_hash)) not in plan.cohort.mode_cache:
        plan.cohort.mode_cache[audit_key] = audit_cohort(plan.cohort)  # once for all splits and recipes
    caveats |= get_split_caveats(plan.folds[0][0]) | get_audit_caveats(plan.cohort.mode_cache[audit_key])
    caveats |= {} if plan.training.include_real else SAMPLES_ONLY
    for split, data in plan.folds:
        caveats |= {} if isinstance(data, DatasetPlan) else get_shared_id_caveats(split, [data])
    if parent and "simulated" in parent.card.marks:
        caveats["simulated_parent"] = "The pretrained model was fitted on simulated data."
    lineage = compute_run_lineage(plan)
    recordings = [recording for split, _ in plan.folds for recording in split.training.recordings]
    extent_key = compute_extent, _identify_recordings(plan.cohort, recordings)
    card = ModelCard(
        id=plan.id,
        cohort=plan.cohort.settings,
        features=plan.features.dump_settings() if plan.features else None,
        parents=(*(dataset.id for dataset in datasets), *([parent.card.id] if parent else [])),
        source_subjects=tuple(sorted(lineage.subjects)),
        source_fingerprints=tuple(sorted(lineage.fingerprints)),
        source_rates=tuple(sorted(lineage.rates)),
        marks=caveats,
        extent=get_or_compute(extent_key, partial(compute_extent, recordings)),
    )
    return SavedModel(plan.training.model, tuple(fits), card, lineage.sketches)


def _check_architecture(model: Model, parent: SavedModel) -> None:
    assert isinstance(model, NetworkModel)
    if len(parent.fits) != 1:
        raise InputError("model.pretrained holds several models. Pretrain with split=all and tasks=pooled.")
    parent_settings = parent.model.dump_settings()
    for key, value in model.get_architecture().items():
        if (stored := parent_settings.get(key)) != value:
            raise InputError(f"model.{key} is {value}, but {stored} in model.pretrained. Make them equal.")

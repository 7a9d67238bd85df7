"""The synthetic samples that a model trains on: from a dataset, or straight from the recipe."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from synth.artifacts.format.artifact import Artifact
from synth.artifacts.format.summary import diff_settings
from synth.artifacts.storage.containers import Location
from synth.cohort.types import Cohort, Provenance
from synth.core.arrays import Batch
from synth.errors import InputError
from synth.features.base import FeatureStep
from synth.pipeline.datasets import (
    DatasetPlan,
    apply_late_features,
    build_dataset,
    build_provenance,
    fit_planned_recipe,
)
from synth.pipeline.execution import ExecutionContext

# From the written dataset, the same samples made as they are needed, or new ones in every epoch.
type Feed = Literal["written", "streamed", "fresh"]
type Tasks = Literal["auto", "separate", "pooled"]  # see `Job.tasks`
type DataSource = DatasetPlan | Artifact  # still to be made, or given


@dataclass(frozen=True)
class SampleStream:
    provenance: Provenance
    batches: Callable[[int], Iterable[Batch]]  # of an epoch


def open_dataset_checked(location: Location) -> Artifact:
    """A local one is checked whole, or a cached result would hide its damage."""
    dataset = Artifact(location, kind="dataset")
    if Path(dataset.location).exists():
        dataset.directory.verify_files()
    return dataset


def open_samples(
    data: DataSource, training: Cohort, features: FeatureStep | None, feed: Feed, place: ExecutionContext
) -> SampleStream:
    if isinstance(data, DatasetPlan) and (feed != "written" or data.is_empty):
        fitted = fit_planned_recipe(data, place)
        return SampleStream(
            build_provenance(data, fitted, range(len(training))),
            lambda epoch: apply_late_features(
                data, map(_drop_external_donors, fitted.batches(epoch=epoch * (feed == "fresh")))
            ),
        )
    dataset = Artifact(build_dataset(data, place)) if isinstance(data, DatasetPlan) else data
    return SampleStream(
        dataset.provenance, lambda _: _read_batches(dataset, training, features) if len(dataset) else ()
    )


def _drop_external_donors(batch: Batch) -> Batch:
    """A model knows only the training recordings, as when it reads a written dataset."""
    return replace(batch, donors=batch.donors.clip(-1))


def _read_batches(dataset: Artifact, training: Cohort, features: FeatureStep | None) -> Iterator[Batch]:
    from synth.artifacts.format.dataset import StoredDataset

    name, late = f"dataset={dataset.location}", features if dataset.traits.kind == "signals" else None
    wanted = features.transform_traits(training.traits) if features and not late else training.traits
    for aspect in ("kind", "channels", "units"):
        if (theirs := getattr(dataset.traits, aspect)) != (ours := getattr(wanted, aspect)):
            raise InputError(
                f"{name} has {aspect} {theirs}, but the cohort has {ours}. "
                "Use the cohort and features that it was made with."
            )
    if features and not late:
        made, asked = dataset.provenance.settings.get("features", {}), features.dump_settings()
        if changes := diff_settings({**made, "when": features.when}, asked):
            key, theirs, ours = changes[0]
            raise InputError(f"{name} was made with features.{key}={theirs}, not {ours}. Make them equal.")
    rates = {recording.rate for recording in training.recordings}
    for batch in StoredDataset(dataset).iter_batches(training):
        if batch.label not in training.labels:
            raise InputError(
                f"{name} has the class {batch.label}, but the cohort has only "
                f"{', '.join(training.labels)}. Give both the same labels."
            )
        if wanted.kind == "signals" and len(rates) == 1 and not np.allclose(batch.rates, min(rates)):
            raise InputError(
                f"{name} is not at the cohort's rate of {min(rates):g} Hz. "
                "Use the cohort settings that it was made with; `imfsynth show` lists them."
            )
        yield late.transform_batch(batch, dataset.traits) if late else batch

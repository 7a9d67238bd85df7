"""Check that no held-out subject contributed to a run's samples or to its pretrained model."""

from dataclasses import replace

from synth.cohort.partitions import SplitCohort
from synth.cohort.types import Traits
from synth.errors import InputError
from synth.pipeline.datasets import DatasetPlan
from synth.pipeline.overlap import Lineage, check_external_leakage, check_no_overlap, read_dataset_lineage
from synth.pipeline.samples import DataSource
from train.planning import RunPlan

JOINT_STORE_REMEDY = (
    "A joint store serves only subjects outside it: `make` a dataset from it with split=all, "
    "then `train` on your own cohort with dataset=. Copies of a recording must stay on one side."
)


def check_leakage(plan: RunPlan) -> None:
    for split, data in plan.folds:
        if isinstance(data, DatasetPlan):
            check_external_leakage(split, data.sources)
            if not data.is_decomposed_before_split:  # that is an explicit request, and recorded as a caveat
                check_no_overlap(
                    split, compute_data_lineage(split, data), "The synthetic data", JOINT_STORE_REMEDY
                )
        else:
            remedy = "Use the split and seed that it was made with, or hold out other subjects."
            is_untraced = len(data) and not data.provenance.source_fingerprints
            if is_untraced and len(split.held_out) and data.provenance.split_id != split.id:
                raise InputError(
                    f"dataset={data.location} does not record its source recordings, so it may have been "
                    "made from held-out subjects. Make it again with this version of imfsynth."
                )
            check_no_overlap(split, compute_data_lineage(split, data), f"dataset={data.location}", remedy)
        if isinstance(parent := plan.parent, RunPlan):
            _check_parent_leakage(split, parent.cohort.traits, compute_run_lineage(parent))
        elif parent:
            _check_parent_leakage(split, parent.fits[0].traits, parent.lineage)


def compute_run_lineage(plan: RunPlan) -> Lineage:
    """Collect the training recordings, the sources of the samples, and the parent's lineage."""
    recordings = [recording for split, _ in plan.folds for recording in split.training.recordings]
    lineage = Lineage.from_recordings(recordings, plan.cohort.sketches)
    for split, data in plan.folds:
        lineage |= compute_data_lineage(split, data)
    if isinstance(plan.parent, RunPlan):
        return lineage | compute_run_lineage(plan.parent)
    return lineage | plan.parent.lineage if plan.parent else lineage


def _check_parent_leakage(split: SplitCohort, parent_traits: Traits, lineage: Lineage) -> None:
    traits = split.cohort.traits
    if len(parent_traits.channels) != len(traits.channels):
        raise InputError(
            f"model.pretrained reads the channels {', '.join(parent_traits.channels)}, but this cohort has "
            f"{', '.join(traits.channels)}. Choose as many with cohort.channels."
        )
    if not (parent_traits.has_subject_ids and traits.has_subject_ids):
        lineage = replace(lineage, subjects=set())  # generated subject ids can be equal by coincidence
    remedy = "Pretrain without them, or choose a split that trains on them."
    check_no_overlap(split, lineage, "model.pretrained", remedy)


def compute_data_lineage(split: SplitCohort, data: DataSource) -> Lineage:
    """Return the sources of a dataset, or every recording that a planned one may use."""
    if not isinstance(data, DatasetPlan):
        return read_dataset_lineage(split, data)
    if data.is_empty:
        return Lineage()
    training = split.training  # no sketches are needed: a split keeps duplicates on one side
    lineage = Lineage(set(training.subjects), {recording.fingerprint for recording in training.recordings})
    if data.store and data.store.provenance.joint:
        lineage = Lineage.from_record(data.store.provenance)
    for source in data.sources:
        lineage |= Lineage.from_record(source.provenance, source.artifact.sketches)
    return lineage

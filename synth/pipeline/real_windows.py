"""Restore the real recordings that belong with a dataset, as a model would receive them."""

from collections.abc import Sequence

from synth.artifacts.format.artifact import Artifact
from synth.artifacts.share.pack import is_made_from
from synth.cohort.partitions import SplitCohort, split_cohort
from synth.cohort.types import Cohort
from synth.errors import InputError
from synth.pipeline.job import cohort_of, configure_job
from synth.pipeline.resolution import restore_plugins


def restore_split(location: str, overrides: Sequence[str] = ()) -> SplitCohort:
    """Load and split the recordings that the dataset at `location` was made from."""
    job = configure_job([location, "borrow=null", *overrides])
    return split_cohort(cohort_of(job), job.split)


def prepare_real_windows(dataset: Artifact, split: SplitCohort) -> tuple[Cohort, Cohort]:
    """Return the training and held-out partitions of `split`, after the features step of `dataset`."""
    provenance = dataset.provenance
    if provenance.split_id:
        is_same_split = provenance.split_id == split.id
    else:  # a sliced or packed dataset
        is_same_cohort = dataset.is_packed or provenance.settings["cohort"] == split.cohort.settings
        is_same_split = is_same_cohort and is_made_from(dataset, split)
    if not is_same_split:
        raise InputError(
            f"{dataset.location} was made from another cohort or split, so its donors could count as "
            "held-out subjects. Give the recordings and the split that it was made from."
        )
    if features := restore_plugins(provenance.settings)["features"]:
        return features.transform_cohort(split.training), features.transform_cohort(split.held_out)
    return split.training, split.held_out

"""`imfsynth decompose` and `make`. Only the result's path goes to standard output, for use in scripts."""

from pathlib import Path

from synth.artifacts.format.artifact import Artifact
from synth.artifacts.storage.output import check_destination
from synth.cli.check import format_audit_summary
from synth.cohort.partitions import split_cohort
from synth.cohort.types import Cohort
from synth.core.progress import print_notice
from synth.errors import InputError
from synth.pipeline.datasets import plan_dataset
from synth.pipeline.job import Job, cohort_of
from synth.pipeline.stores import build_store, needs_split, plan_store
from synth.pipeline.synthesis import build_dataset


def run_decompose(job: Job) -> str:
    cohort = _load_cohort(job)
    split = split_cohort(cohort, job.split) if needs_split(job.decompose) else None
    store = build_store(plan_store(cohort, job.decompose, split), job.context, job.out)
    return _report_result("IMF store", store, cohort, job)


def run_make(job: Job) -> str:
    if job.dataset:
        raise InputError("dataset= names a dataset to train on. To set the output of `make`, use out=.")
    cohort = _load_cohort(job)
    plan = plan_dataset(split_cohort(cohort, job.split), job.synthesis)
    return _report_result("Synthetic dataset", build_dataset(plan, job.context, job.out), cohort, job)


def _load_cohort(job: Job) -> Cohort:
    if job.out:
        check_destination(job.out)  # fail before the files are parsed
    return cohort_of(job)


def _report_result(title: str, artifact: Artifact, cohort: Cohort, job: Job) -> str:
    print_notice(f"{title} {artifact.id}, from {len(artifact.provenance.source_subjects)} subjects.")
    for message in (*artifact.provenance.marks.values(), format_audit_summary(cohort)):
        print_notice(message)
    return str(Path(job.out or artifact.location))

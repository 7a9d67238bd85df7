"""`imfsynth train`."""

from pathlib import Path

from synth.artifacts.storage.output import check_destination
from synth.cli.check import format_audit_summary
from synth.pipeline.job import Job
from train.cli.text import describe_metrics, join_lines, join_paragraphs
from train.configuration import plan_job
from train.training import execute_run


def run_train(job: Job) -> str:
    if job.out:
        check_destination(job.out)  # before the training
    run = execute_run(plan := plan_job(job), job.context)
    if job.out:
        run.save(job.out)
    audit, location = format_audit_summary(plan.cohort), Path(job.out or str(run.container))
    return join_paragraphs(describe_metrics(run.metrics), join_lines(audit), str(location))


def compute_run_id(job: Job) -> str:
    return plan_job(job).id

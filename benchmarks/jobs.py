"""Training runs that are specified by command-line overrides."""

from synth.pipeline.job import configure_job
from train.configuration import plan_job
from train.training import execute_run


def compute_job_metrics(*overrides):
    job = configure_job(overrides)
    return execute_run(plan_job(job), job.context).metrics

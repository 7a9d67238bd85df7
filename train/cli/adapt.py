"""`imfsynth adapt`."""

from argparse import Namespace

from synth.config.overrides import get_override_key
from synth.errors import InputError
from synth.pipeline.job import cohort_of, configure_job
from train.api import load
from train.cli.text import join_lines, join_paragraphs

_SECTIONS = ("cohort", "experiment", "store", "out", "device", "workers")


def run_adapt(arguments: Namespace) -> str:
    sections = {get_override_key(override).partition(".")[0] for override in arguments.overrides}
    if unused := min(sections - set(_SECTIONS), default=None):
        raise InputError(f"{unused} does not apply to `adapt`, which takes {', '.join(_SECTIONS)}. Drop it.")
    if "out" not in sections or sections.isdisjoint(_SECTIONS[:3]):
        raise InputError("`adapt` needs the new lab's recordings and a directory: cohort=NAME out=DIR.")
    defaults = [] if "store" in sections else ["cohort.keep_unlabelled=true"]
    parent, job = load(arguments.run), configure_job([*defaults, *arguments.overrides])
    cohort, rename = cohort_of(job), dict(arguments.rename or ())
    run = parent.adapt(cohort, rename=rename, out=job.out, device=job.device, workers=job.workers)
    return join_paragraphs(join_lines(*run.metrics["marks"].values()), str(job.out))

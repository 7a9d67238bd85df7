"""`imfsynth study`. Its runs are cached, so an interrupted study resumes."""

from argparse import Namespace

from synth.artifacts.storage.output import check_destination
from synth.cli.sweep import get_varying_overrides
from synth.config.launchers import LaunchSettings, is_hydra_override
from synth.core.threads import get_worker_count, use_workers
from synth.errors import InputError
from synth.pipeline.job import configure_job
from synth.pipeline.runner import raise_for_failures
from train.cli.compare import report_comparison
from train.cli.verbs import extract_options
from train.configuration import resolve_job
from train.studies.comparison import Comparison
from train.studies.plan import execute_study, plan_study
from train.studies.protocol import Protocol
from train.studies.results import Result


def run_study(arguments: Namespace) -> str:
    name, overrides = arguments.name, arguments.overrides
    if name and ("=" in name or name.startswith("~")):
        name, overrides = None, [name, *overrides]
    options, overrides = extract_options(overrides, ["out", "curve"])
    curve = options.get("curve", "true").lower()
    if curve not in ("false", "true") or (name and "curve" in options):
        raise InputError("curve= takes true or false, and applies only to a study without a name.")
    if out := options.get("out"):
        check_destination(out)
    protocol = Protocol.from_name(name) if name else Protocol(sweeps=("seed=range(20)",))
    sweep = protocol.expand_sweeps([override for override in overrides if not is_hydra_override(override)])
    specs = [resolve_job(configure_job(labels), labels=labels) for labels in sweep]
    first_job = configure_job(sweep[0])
    with use_workers(first_job.workers):
        specs = plan_study(specs, with_controls=not name, with_curve=not name and curve == "true")
        launching = LaunchSettings.from_overrides([*filter(is_hydra_override, overrides), *sweep[0]])
        workers = get_worker_count()  # one process per core is faster than one job on all cores
        context, max_threads = first_job.context, first_job.workers
        outcomes = list(execute_study(specs, context, max_threads, processes=workers, launching=launching))
    spec_labels = [spec.labels for spec in specs]
    raise_for_failures(outcomes, list(map(" ".join, get_varying_overrides(spec_labels))))
    pairs = zip(spec_labels, outcomes, strict=True)
    results = [(labels, outcome) for labels, outcome in pairs if isinstance(outcome, Result)]
    published = protocol.compare_with_published(results)
    notes = [f"The published figures are from {protocol.source}."] if published and protocol.source else []
    return report_comparison(Comparison([result for _, result in results], notes, published), out)

"""`imfsynth log`."""

from argparse import Namespace
from itertools import islice

from synth.artifacts.format.summary import list_warnings
from synth.artifacts.inspect.history import Version, iter_versions
from synth.errors import InputError

_UNAVAILABLE = "not available; `dvc fetch --all-commits` gets what a remote holds"


def run_log(arguments: Namespace) -> str:
    if arguments.max_count is not None and arguments.max_count < 1:
        raise InputError(f"--max-count {arguments.max_count} is not allowed. Give 1 or more.")
    if not (versions := list(islice(iter_versions(), arguments.max_count))):
        raise InputError("No commit here has a dataset. In a project, run `dvc repro`, and commit dvc.lock.")
    return "\n\n".join(map(_format_version, versions))


def _format_version(version: Version) -> str:
    snapshot = version.snapshot
    contents, warnings = f"none stored, or {_UNAVAILABLE}", []
    if (dataset := snapshot.dataset) is not None:
        subject_count, warnings = len(dataset.provenance.source_subjects), list_warnings(dataset)
        contents = f"{dataset.id}, {len(dataset)} samples from {subject_count} subjects"
    if snapshot.scores is None:
        scores = _UNAVAILABLE if snapshot.run_hash else "none, since no model was trained on this version"
    else:
        scores = ", ".join(f"{name} {value:.3f}" for name, value in islice(snapshot.scores.items(), 5))
    title = "  ".join([*version.tags, snapshot.commit[:7], version.date, version.message])
    fields = [("dataset", contents), *(("changed", change) for change in version.list_changes())]
    fields += [
        ("scores", scores or "none, since nobody was held out"),
        *(("warning", text) for text in warnings),
    ]
    return "\n".join([title, *(f"  {name:<9}{text}" for name, text in fields)])

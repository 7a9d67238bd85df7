"""Find runs, and read what a comparison needs from each."""

import csv
import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from synth.artifacts.storage import cache
from synth.artifacts.storage.checksums import ChecksummedDirectory
from synth.artifacts.storage.containers import Container, DirectoryContainer
from synth.artifacts.storage.git import RevisionContainer, resolve_revision
from synth.core.hashing import compute_digest
from synth.core.progress import track_progress
from synth.errors import InputError
from train.evaluation.objective import Objective, create_objective
from train.evaluation.predictions import OVERALL, Group, Predictions
from train.evaluation.scores import SubjectStatistics
from train.evaluation.tables import parse_predictions, validate_directory
from train.runs import RECORD_FILE, TUNING_KEY, Run
from train.serialization import CARD_FILE


@dataclass(frozen=True)
class Result:
    id: str
    settings: Mapping[str, Any]
    votes: Predictions = field(compare=False)
    statistics: Mapping[Group, SubjectStatistics] = field(compare=False)
    marks: Mapping[str, str]
    held_out_digest: str  # of the held-out recordings' names, subjects and labels
    source_fingerprints: frozenset[str]  # of the recordings in the model's lineage
    training_subjects: float
    cohort: str = ""  # its content hash, which runs of version 0.2.0 lack
    version: str = ""
    subjects: frozenset[str] = frozenset()  # everyone whose data the run used
    coverage: float | None = None  # of the subjects' prediction intervals
    revision: str = ""  # the git revision or DVC experiment that it was read from

    @property
    def objective(self) -> Objective:
        return create_objective(self.statistics[OVERALL].classes, self.statistics[OVERALL].positive)

    @cached_property
    def scores(self) -> dict[str, float | None]:
        return self.objective.compute_scores(self.statistics[OVERALL])


def read_results(sources: Sequence[Run | str | os.PathLike[str]]) -> tuple[list[Result], list[str]]:
    """Return one result per setting in `sources`, or in the cache if it is empty, and notes on the rest.

    Of two different runs with the same settings, the newer is used in the cache. Elsewhere that is an error.
    """
    runs = [run for source in sources for run in find_runs(source)] or _list_cached_runs()
    by_settings: dict[str, tuple[Run, Result]] = {}
    omitted_counts = Counter[str]()
    for run in track_progress(runs, "Reading runs", len(runs)):
        if (result := read_result(run)) is None:
            omitted_counts["held nobody out"] += 1
        elif TUNING_KEY not in result.settings:
            first_run, first = next(iter(by_settings.values()), (run, result))
            if first.objective.target_kind != result.objective.target_kind:
                if sources:
                    raise InputError(
                        f"Of {first_run.container} and {run.container}, one predicts classes and the other a "
                        "number. Compare them separately."
                    )
                omitted_counts["have another kind of target than the newest"] += 1
                continue
            first_run, first = by_settings.setdefault(compute_digest(result.settings), (run, result))
            if first.id != result.id and (first.revision or result.revision):
                # Two versions may differ only in their recordings, or in the imfsynth that made them.
                if first.cohort == result.cohort:
                    result = replace(result, settings={**result.settings, "run": result.id})
                by_settings[result.id] = run, result
                continue
            if first.id != result.id and sources:
                raise InputError(
                    f"{first_run.container} and {run.container} have the same settings, but come from other "
                    "recordings, code or versions of imfsynth. Compare them separately, or give each cohort "
                    "a distinct cohort.name."
                )
            if first.id != result.id:
                omitted_counts["a newer run with the same settings replaces"] += 1
    if not by_settings:
        raise InputError(
            f"There is no run with held-out scores {'among these' if sources else 'in the cache'}. "
            "Make some with `imfsynth train -m recipe=graft,duplicate,none seed=0,1,2,3,4 out=sweep`."
        )
    notes = [f"Runs left out, that {reason}: {count}." for reason, count in omitted_counts.items()]
    return sorted((result for _, result in by_settings.values()), key=lambda result: result.id), notes


def find_runs(source: Run | str | os.PathLike[str]) -> list[Run]:
    if isinstance(source, Run):
        return [source]
    location = resolve_revision(source, "run")
    if isinstance(location, Container):
        containers = location.find_directories(RECORD_FILE) if isinstance(location, RevisionContainer) else []
        if not containers:
            raise InputError(f"{location} holds no training run. Give a revision at which `dvc repro` ran.")
        return list(map(Run, containers))
    root = Path(location).expanduser()
    paths = {path.parent for name in (RECORD_FILE, CARD_FILE) for path in root.rglob(name)}
    # Hidden directories hold partial results, or the cache.
    visible = [path for path in paths if not any(part[0] == "." for part in path.relative_to(root).parts)]
    if not visible:
        cause = "holds no training run" if root.is_dir() else "is not a directory"
        raise InputError(f"{source} {cause}. Give the out= of `imfsynth train -m`.")
    return [Run(DirectoryContainer(path)) for path in sorted(visible)]


def _list_cached_runs() -> list[Run]:
    paths = filter(Path.is_dir, (cache.get_cache_root() / "runs").glob("run-*"))
    newest_first = sorted(paths, key=lambda path: -path.stat().st_mtime_ns)
    return [Run(DirectoryContainer(path)) for path in newest_first]


def read_result(run: Run) -> Result | None:
    """Return None if `run` has no held-out subject. Its CSV is parsed only if it came from disk."""
    directory = ChecksummedDirectory(run.container)
    directory.verify_files()
    try:
        record, card = (json.loads(directory.read_file(name)) for name in (RECORD_FILE, CARD_FILE))
        if {"accuracy", "mae"}.isdisjoint(run.metrics):
            return None
        if (predictions := run.held_out) is None:
            if not cache.has_identical_entry("runs", record["id"], directory):  # computed on this machine
                validate_directory(directory)
            predictions = parse_predictions(directory.read_file("predictions.csv"))
        votes, positive = predictions.group_votes(), card["fits"][0]["traits"].get("positive")
        objective = create_objective(predictions.classes, positive)
        held_out = {(item.recording, item.subject, item.label or item.target) for item in predictions.items}
        return Result(
            id=record["id"],
            settings=record["settings"],
            votes=votes[OVERALL],
            statistics={group: objective.summarise_subjects(votes[group]) for group in votes},
            marks=run.metrics["marks"],
            held_out_digest=compute_digest(sorted(held_out)),
            source_fingerprints=frozenset(card["source_fingerprints"]),
            training_subjects=record.get("training_subjects", len(card["source_subjects"])),
            cohort=record.get("cohort", ""),
            version=record.get("version", "0.2.0"),
            subjects=frozenset(directory.subjects or card["source_subjects"]),
            coverage=run.metrics.get("coverage"),
            revision=run.container.revision if isinstance(run.container, RevisionContainer) else "",
        )
    except InputError:
        raise
    except ValueError, LookupError, TypeError, ZeroDivisionError, csv.Error:
        problem = "or a file beside it does not describe a run"
        raise directory.make_damage_error(RECORD_FILE, problem) from None

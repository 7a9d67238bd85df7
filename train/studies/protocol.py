"""A study that is declared in conf/study/: its sweeps, and the published scores to compare with."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Annotated, Any, Self

import yaml
from pydantic import Field

from synth.config.loader import translate_hydra_errors
from synth.config.project import find_project_root, get_packaged_conf_directory
from synth.config.sweeps import expand_sweeps
from synth.core.settings import Settings
from synth.errors import InputError, suggest_name
from train.evaluation.tables import Row
from train.studies.formatting import PUBLISHED_METRICS
from train.studies.results import Result

type Percent = Annotated[float, Field(ge=0, le=100)]


class Protocol(Settings):
    """Each string holds space-separated overrides, as `train -m` takes them."""

    shared: str = ""
    sweeps: tuple[str, ...] = Field(min_length=1)
    source: str = ""  # of the published figures
    # Accuracy, sensitivity and specificity, keyed by the overrides that select the runs to compare.
    published: dict[str, tuple[Percent, Percent, Percent]] = Field(default_factory=dict)

    @classmethod
    def from_name(cls, name: str) -> Self:
        directories = get_packaged_conf_directory(), find_project_root() / "conf"  # in ascending priority
        paths = {path.stem: path for directory in directories for path in directory.glob("study/*.yaml")}
        if name not in paths:
            raise InputError(f"There is no conf/study/{name}.yaml. {suggest_name(name, paths)}")
        with translate_hydra_errors(), paths[name].open("rb") as file:
            return cls.from_mapping(yaml.safe_load(file) or {}, key=f"study.{name}")

    def expand_sweeps(self, overrides: Sequence[str]) -> list[tuple[str, ...]]:
        """Return the overrides of each job. `overrides` take precedence over the protocol's."""
        return expand_sweeps(*([*self.shared.split(), *sweep.split(), *overrides] for sweep in self.sweeps))

    def compare_with_published(self, results: Sequence[tuple[Sequence[str], Result]]) -> list[Row]:
        """Return a row per published setting, averaged over the `results` that have all its overrides."""
        rows: list[Row] = []
        for setting, percentages in self.published.items():
            runs = [result.scores for labels, result in results if set(setting.split()) <= set(labels)]
            if not runs:
                continue
            if "accuracy" not in runs[0]:
                raise InputError("study.published holds accuracies, but the target is numeric. Remove it.")
            row: dict[str, Any] = {"setting": setting, "runs": len(runs)}
            for metric, percent in zip(PUBLISHED_METRICS, percentages, strict=True):
                row |= {metric: _average_metric(runs, metric), f"published_{metric}": round(percent / 100, 6)}
            row["balanced_accuracy"] = _average_metric(runs, "balanced_accuracy")
            row["mcc_kappa_gap"] = fmean(abs((run["mcc"] or 0) - (run["kappa"] or 0)) for run in runs)
            rows.append(row)
        return rows


def _average_metric(runs: Sequence[Mapping[str, float | None]], metric: str) -> float | None:
    scores = [score for run in runs if (score := run[metric]) is not None]
    return fmean(scores) if scores else None

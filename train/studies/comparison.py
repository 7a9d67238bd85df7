"""The result of comparing runs: its tables, sentences and files."""

import os
from base64 import b64encode
from collections.abc import Sequence
from functools import cached_property
from math import nan
from pathlib import Path

from synth.artifacts.storage import cache
from synth.artifacts.storage.checksums import write_directory
from synth.artifacts.storage.output import replace_directory
from synth.core import lazy
from synth.core.hashing import make_id
from synth.errors import InputError
from train.evaluation.tables import Row, encode_table, validate_rows
from train.studies.arms import NONE, find_shared_settings, separate_learning_curves
from train.studies.confounders import describe_confounders
from train.studies.differences import compute_differences, select_differences
from train.studies.findings import describe_verdict, summarize_findings
from train.studies.formatting import format_tables, render_markup
from train.studies.methods import compose_methods
from train.studies.ranking import rank_arms
from train.studies.results import Result
from train.studies.summaries import build_tables

REVISION = 7  # of the files; part of their id in the cache
PAGE_FILE = "comparison.html"
_ARM_COLUMNS = ("setup", "recipe")


def _define_table_property(name: str) -> property:
    def build_frame(self: Comparison) -> lazy.pandas.DataFrame:
        rows = [{key: nan if row[key] is None else row[key] for key in row} for row in self.tables[name]]
        return lazy.pandas.DataFrame(rows, columns=None if rows else _ARM_COLUMNS)

    return property(build_frame)


class Comparison:
    """Recipes against their controls, from `train.study` or `train.compare`. A notebook shows its page.

    Attributes
    ----------
    ranking : DataFrame
        The settings by descending score, with a column per swept key and a test against the best.
        `corrected` is the best's score without the bias of its selection.
    summary : DataFrame
        Each recipe's scores over subjects, with 95% intervals and the SD over runs.
    differences : DataFrame
        Its paired difference in balanced accuracy, or R², from each control, with the 95% interval and p.
    curve, groups : DataFrame
        Scores for each number of training subjects, and for each task, session, site and covariate.
    subjects, runs : DataFrame
        Each subject's error rate or absolute error, and each run's scores.

    Examples
    --------
    >>> import synth, train
    >>> cohort = synth.example_cohort()
    >>> result = train.study(cohort, recipes=["scaling"], model="spectrum", repeats=2)
    >>> len(result.runs), result.verdicts()[-1].split()[0]
    (6, 'scaling')
    """

    def __init__(
        self,
        results: Sequence[Result],
        notes: Sequence[str] = (),
        published: Sequence[Row] = (),
        *,
        is_sweep: bool = False,
    ) -> None:
        self.arms, self.curves = separate_learning_curves(results)
        self.objective = results[0].objective
        if any(self.objective.primary.name not in arm.intervals for arm in self.arms):
            raise InputError(
                f"{self.objective.primary.label} is undefined, since the held-out subjects of each run have "
                "one target. Hold out more subjects, or pool the folds with split.fold=all."
            )
        self.paired_differences = compute_differences(self.arms)
        self.rankings = rank_arms(self.arms)
        self.is_sweep = is_sweep and bool(self.rankings)  # a study's headline is about its recipe instead
        self._source_subjects = sorted({subject for result in results for subject in result.subjects})
        self.published = list(published)
        caveats = {text for arm in self.arms for run in arm.runs.values() for text in run.marks.values()}
        self.notes = [*sorted(caveats), *notes]

    def __repr__(self) -> str:
        metric = self.objective.primary
        table = [f"{metric.label.capitalize()}, over subjects"]
        for arm in self.arms:
            name = f"{arm.setup_name} {arm.name}".strip()
            table.append(f"  {name}: {metric.format_value(arm.primary.value)}{metric.unit}")
        return "\n".join([*self.describe_findings(), *table, *self.verdicts(), *self.notes])

    def _repr_html_(self) -> str:
        from synth.quality.figures import wrap_in_iframe  # imports matplotlib

        return wrap_in_iframe(self.render_files()[PAGE_FILE].decode())

    @cached_property
    def tables(self) -> dict[str, list[Row]]:
        tables = build_tables(self.arms, self.paired_differences, self.curves)
        tables["ranking"] = [row for ranking in self.rankings for row in ranking.build_rows()]
        return tables | {"published": self.published} if self.published else tables

    ranking = _define_table_property("ranking")
    summary = _define_table_property("summary")
    differences = _define_table_property("differences")
    curve = _define_table_property("curve")
    groups = _define_table_property("groups")
    subjects = _define_table_property("subjects")
    runs = _define_table_property("runs")

    def describe_findings(self) -> list[str]:
        """Name a sweep's best setting. For one set-up, describe its score and the effect of synthesis."""
        headlines = [ranking.describe_best() for ranking in self.rankings if self.is_sweep]
        if headlines and not self.paired_differences:  # there is no control to describe an effect against
            return headlines + describe_confounders(self.arms)
        return headlines + summarize_findings(self.arms, self.paired_differences, self.curves)

    def format_tables(self) -> dict[str, list[Row]]:
        """Return the tables as the page shows them."""
        return format_tables(self.tables, self.objective, list(self.arms[0].swept_values))

    def describe_methods(self) -> list[str]:
        """Return a methods paragraph for a paper, followed by its references."""
        return compose_methods(self.arms, self.curves)

    def verdicts(self) -> list[str]:
        arms = [arm for arm in self.arms if arm.recipe != NONE]
        return [describe_verdict(arm, select_differences(arm, self.paired_differences)) for arm in arms]

    def save(self, out: str | os.PathLike[str]) -> Path:
        """Write the directory that `imfsynth compare out=` writes."""
        return replace_directory(out, self._write_files)

    def save_to_cache(self) -> Path:
        """Return its directory in the cache, which git ignores. The files contain subject ids."""
        contents = self.tables, self.notes, self.is_sweep, self.describe_methods(), self._source_subjects
        comparison_id = make_id("comparison", *contents, REVISION)
        return cache.build_entry("runs", comparison_id, self._write_files)

    def _write_files(self, directory: Path) -> None:
        subjects = {*self._source_subjects, *(row["subject"] for row in self.tables["subjects"])}
        write_directory(directory, self.render_files(), subjects=subjects)

    def render_files(self) -> dict[str, bytes]:
        # A cached comparison needs neither jinja2 nor matplotlib.
        from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

        from synth.quality.figures import render_all_formats
        from train.studies.plots import draw_figures

        validate_rows(self.tables, "comparison")
        figures = draw_figures(self.arms, self.paired_differences, self.curves)
        images = {name: render_all_formats(figure) for name, figure in figures}
        loader = ChoiceLoader([PackageLoader(package, ".") for package in ("train.studies", "synth.quality")])
        environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
        page = environment.get_template("comparison.html.jinja").render(
            comparison=self,
            tables=(formatted := self.format_tables()),
            shared=find_shared_settings(self.arms).items(),
            images={name: b64encode(formats["png"]).decode() for name, formats in images.items()},
        )
        files = {
            PAGE_FILE: page.encode(),
            "methods.txt": "\n\n".join([*self.describe_methods(), ""]).encode(),
        }
        for name, rows in self.tables.items():
            files[f"{name}.csv"] = encode_table(rows, first=() if rows else _ARM_COLUMNS)
        for name, rows in formatted.items():
            markup = render_markup(rows) if rows else {}
            files |= {f"{name}.{suffix}": text.encode() for suffix, text in markup.items()}
        for name, formats in images.items():
            files |= {f"{name}.{suffix}": content for suffix, content in formats.items()}
        return files

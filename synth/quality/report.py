"""The self-contained HTML report on a dataset."""

import json
import math
import os
from base64 import b64encode
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pydantic_core
from matplotlib.figure import Figure

from synth.artifacts.format.artifact import Artifact
from synth.artifacts.share import disclosure
from synth.artifacts.storage.reports import embed_checksum, write_report
from synth.cohort.audit import audit_cohort
from synth.core import lazy
from synth.core.progress import track_progress
from synth.errors import InputError
from synth.pipeline.datasets import DatasetPlan
from synth.pipeline.execution import ExecutionContext
from synth.quality import mode_plots, plots
from synth.quality.attacks import Attack, run_attacks
from synth.quality.figures import REAL, SYNTHETIC, render_png, wrap_in_iframe
from synth.quality.files import JSON_FILE, REPORT_FILE, SHAREABLE_FILE, select_report_file
from synth.quality.inputs import ReportInputs, sample_recordings
from synth.quality.measures import Measure, measure_diversity, measure_fidelity
from synth.quality.pages import render_page
from synth.quality.privacy import measure_privacy
from synth.quality.roc import FALSE_POSITIVE_RATE
from synth.quality.utility import measure_utility
from synth.quality.verdict import Finding, assess_dataset

MAX_ALIGNED_RECORDINGS = 18
MAX_COMPARED_RECORDINGS = 4
ATTACK_COLUMNS = [
    "attack",
    "auc",
    "auc_low",
    "auc_high",
    "reference_auc",
    "tpr",
    "tpr_low",
    "tpr_high",
    "fpr",
]
ATTACK_COLUMNS += ["positive_subjects", "negative_subjects"]

type NamedFigures = Iterator[tuple[str, Figure]]


@dataclass(frozen=True, repr=False)
class Report:
    html: str
    by_topic: Mapping[str, Sequence[Measure]]
    verdict: Sequence[Finding] = ()
    attack_results: Sequence[Attack] = ()
    summary: Mapping[str, Any] = field(default_factory=dict)  # of the dataset, without any id

    def __repr__(self) -> str:
        lines = [f"{finding.topic}: {finding.sentence}" for finding in self.verdict]
        return "\n".join(
            [*lines, repr(self.measures), *([repr(self.attacks)] if self.attack_results else [])]
        )

    def _repr_html_(self) -> str:
        return wrap_in_iframe(self.html)

    @property
    def measures(self) -> lazy.pandas.DataFrame:
        """The value of each measure for the synthetic samples, and its reference between real sets."""
        columns = ["measure", "topic", "synthetic", "reference"]
        return lazy.pandas.DataFrame(self._list_measures(), columns=columns).set_index("measure")

    @property
    def attacks(self) -> lazy.pandas.DataFrame:
        """The AUC and the true-positive rate (`tpr`) of each attack, with the limits of their intervals."""
        return lazy.pandas.DataFrame(self._list_attacks(), columns=ATTACK_COLUMNS).set_index("attack")

    @property
    def shareable_html(self) -> str:
        """The page without real recordings and ids."""
        return render_page("shareable.html.jinja", report=self, summary=self.summary)

    def to_json(self) -> str:
        """Return the verdict, measures and attacks, without real recordings and ids. NaN becomes null."""
        contents = {
            **self.summary,
            "verdict": [finding._asdict() for finding in self.verdict],
            "measures": self._list_measures(),
            "attacks": self._list_attacks(),
        }
        return pydantic_core.to_json(
            contents, indent=2, inf_nan_mode="null", fallback=np.generic.item
        ).decode()

    def _list_measures(self) -> list[dict[str, Any]]:
        return [
            {"measure": row.name, "topic": topic, "synthetic": row.synthetic, "reference": row.reference}
            for topic, measures in self.by_topic.items()
            for row in measures
        ]

    def _list_attacks(self) -> list[dict[str, Any]]:
        rows = (
            (
                row.name,
                *row.auc,
                row.reference_auc,
                *row.true_positive_rate,
                FALSE_POSITIVE_RATE,
                *row.subject_counts,
            )
            for row in self.attack_results
        )
        return [dict(zip(ATTACK_COLUMNS, row, strict=True)) for row in rows]

    def encode_files(self) -> dict[str, bytes]:
        """Return every form of the report by file name."""
        texts = {REPORT_FILE: self.html, SHAREABLE_FILE: self.shareable_html, JSON_FILE: self.to_json()}
        return {name: embed_checksum(text.encode()) for name, text in texts.items()}

    def save(self, out: str | os.PathLike[str]) -> Path:
        """Write the form that the name selects: NAME.html, NAME.shareable.html or NAME.json."""
        path = Path(out).expanduser()
        if not (content := self.encode_files().get(select_report_file(path))):
            raise InputError(f"out={out} cannot hold a report. Name an .html or .json file.")
        write_report(path, content)
        return path


def make_report(plan: DatasetPlan, dataset: Artifact | None, context: ExecutionContext) -> Report:
    return render_report(ReportInputs(plan, dataset, context))


def render_gallery(plan: DatasetPlan, dataset: Artifact | None, context: ExecutionContext) -> bytes:
    """Return only the plot of real beside synthetic examples, as a PNG."""
    inputs = ReportInputs(plan, dataset, context)
    return render_png(plots.plot_examples(inputs.training, inputs.samples))


def render_report(inputs: ReportInputs) -> Report:
    split, reference_name = inputs.split, "other training subjects"
    if inputs.held_out:
        reference_name = "held-out repetitions" if split.within_subject else "unseen real subjects"
    figures = {"real beside synthetic": plots.plot_examples(inputs.training, inputs.samples)}
    by_topic, verdict, attacks = {}, [], []
    if samples := inputs.samples:
        by_topic = {"fidelity": measure_fidelity(inputs), "diversity": measure_diversity(inputs)}
        by_topic["privacy"], nearest = measure_privacy(inputs)
        by_topic["utility"], attacks = measure_utility(inputs), run_attacks(inputs)
        verdict = assess_dataset(chain.from_iterable(by_topic.values()), attacks)
        figures["closeness to the donors"] = plots.plot_nearest_distances(nearest, reference_name)
        if inputs.traits.kind == "signals":
            figures["spectra by class"] = plots.plot_class_spectra(inputs.real, samples, inputs.extractor)
        if inputs.scan.donor_use.any():
            figures["donor use"] = plots.plot_donor_use(inputs.training, inputs.scan.donor_use)
        figures |= [*_plot_sample_components(inputs), *_plot_alignment(inputs)]
    drawn = track_progress(figures.items(), "Drawing", len(figures))
    counts = [Counter(item.label for item in side.recordings) for side in (split.training, split.held_out)]
    counts.append(Counter(inputs.scan.counts))
    guarantee = disclosure.find_guarantee(inputs.dataset)
    page = render_page(
        "report.html.jinja",
        **by_topic,
        attacks=attacks,
        guarantee=guarantee,
        verdict=verdict,
        images={name: b64encode(render_png(figure)).decode() for name, figure in drawn},
        inputs=inputs,
        settings=json.dumps(inputs.provenance.settings, indent=2, ensure_ascii=False),
        classes={label: [column[label] for column in counts] for label in split.cohort.labels or [""]},
        reference_name=reference_name,
        decomposed_id=inputs.training.recordings[_select_plotted_recordings(inputs)[0]].id,
        findings=audit_cohort(split.cohort).sentences(),
    )
    subjects = disclosure.list_subject_ids(inputs.provenance).union(split.cohort.subjects)
    summary = {
        "cohort": "" if disclosure.find_subject_id(inputs.traits.name, subjects) else inputs.traits.name,
        "simulated": inputs.traits.simulated,
        "recipe": disclosure.select_recipe_settings(inputs.provenance.settings["recipe"]),
        "sample_count": len(inputs.dataset),
        "guarantee": guarantee and asdict(guarantee),
        "privacy_statement": str(guarantee or disclosure.NO_GUARANTEE),
    }
    return Report(page, by_topic, verdict, attacks, summary)


def _plot_sample_components(inputs: ReportInputs) -> NamedFigures:
    plan, positive = inputs.plan, inputs.traits.positive
    if not plan.store or plan.id != inputs.provenance.id:
        return
    sample = max(inputs.samples, key=lambda sample: (sample.label == positive, len(sample.donors)))
    fitted = inputs.fitted
    # Without classes, `sample.index` counts across the strata, so the first stratum's first sample is used.
    stratum, index = (sample.label, sample.index) if sample.label else (fitted.list_batch_ranges()[0][0], 0)
    if components := fitted.get_components(stratum, index):
        recordings = inputs.pool.cohort.recordings
        signals = [values[0] for *_, values in components]
        rate = sample.rate or recordings[components[0][0]].rate  # a feature row has no rate
        names = [f"{stratum}\nsample {index}"]
        names += [f"{description}\nof {recordings[donor].id}" for donor, description, _ in components]
        colours = [SYNTHETIC, *[REAL] * len(components)]
        figure = mode_plots.plot_stacked_signals([np.sum(signals, axis=0), *signals], rate, names, colours)
        yield "a sample taken apart", figure


def _select_plotted_recordings(inputs: ReportInputs) -> list[int]:
    """Return the indices of at most `MAX_ALIGNED_RECORDINGS` training recordings, sorted by class."""
    training = inputs.training
    per_class = max(1, MAX_ALIGNED_RECORDINGS // max(len(training.labels), 1))
    indices = sample_recordings(training, per_class=per_class)
    return sorted(indices, key=lambda index: training.recordings[index].label)[:MAX_ALIGNED_RECORDINGS]


def _plot_alignment(inputs: ReportInputs) -> NamedFigures:
    pool, indices = inputs.pool, _select_plotted_recordings(inputs)
    if pool.modes is None:
        return
    recordings, modes = pool.cohort.recordings, [pool.modes[index] for index in indices]
    rates, names = [recordings[index].rate for index in indices], [recordings[index].id for index in indices]
    # If the recipe uses no slots, these recordings are aligned only for the plot.
    slots = [pool.slots[index] for index in indices] if pool.slots else inputs.plan.aligner.fit(modes, rates)
    step = math.ceil(len(indices) / MAX_COMPARED_RECORDINGS)
    yield "modes", mode_plots.plot_modes(modes[0], rates[0])
    yield "spectra of the modes", mode_plots.plot_spectra(modes[0], rates[0])
    yield "distance matrix", mode_plots.plot_distances(modes[::step], rates[::step], names=names[::step])
    yield "assignment", mode_plots.plot_assignment(modes, rates, slots, names=names)

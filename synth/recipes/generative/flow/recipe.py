"""`recipe=flow`: its settings, and the assignment of samples to synthetic subjects and tasks."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import ClassVar

import numpy as np
from pydantic import Field

from synth.cohort.timing.evoked import has_evoked_response
from synth.core.arrays import NO_DONOR, Array, Batch
from synth.core.devices import get_device
from synth.core.hashing import make_rng
from synth.errors import InputError
from synth.recipes.base import Recipe, SampleGenerator, SampleRange, TrainingData
from synth.recipes.compose import allocate_samples
from synth.recipes.generative.flow.covariates import Condition, CovariateModel
from synth.recipes.generative.flow.model import FlowModel, Window
from synth.recipes.generative.flow.population import Population, link_strata

MAX_RECORDINGS = 4000
MAX_WINDOWS_PER_TASK = 2  # of a synthetic subject in one stratum, unless `subjects` is set


class Flow(Recipe):
    """Synthetic subjects from a population model, and their waveforms from a flow-matching network.

    A sample has no donor, but it depends on every training recording, and it is not private.

    Reference: Lipman, Chen, Ben-Hamu, Nickel and Le (2023), "Flow matching for generative modeling", ICLR.
    """

    steps: int = Field(900, ge=1, le=1_000_000)  # training steps
    # The number of synthetic subjects. Unless set, each has up to two samples per class and task.
    subjects: int | None = Field(None, ge=1, le=10_000_000)
    # The subjects to generate, as in {age: [60, 70], site: Ga}: a range, a category or a list of them.
    covariates: dict[str, Condition] = Field(default_factory=dict)
    # Time points per sample. Unless set, a sample has the length of a recording of its class.
    length: int | None = Field(None, ge=1, le=10_000_000)

    sampling_settings: ClassVar[frozenset[str]] = frozenset({"per_class", "subjects", "covariates", "length"})
    revision: ClassVar[int] = 2

    def needs_recordings(self) -> bool:
        return False

    def needs_covariates(self) -> bool:
        return True

    def handles_tasks(self) -> bool:
        return True

    def compute_min_auto_count(self, data: TrainingData) -> int:
        return (self.subjects or 0) * len(set(data.tasks))

    def learn_parameters(self, data: TrainingData, seed: int) -> dict[str, Array]:
        rng, cells = make_rng(seed, "flow"), assign_cells(data)
        rows = _select_training_rows(cells, data.subjects, rng)
        signals = [data.signals.get_signal(row) for row in rows]
        by_cell = (
            [signals[index] for index in np.flatnonzero(cells[rows] == cell)] for cell in np.unique(cells)
        )
        model = FlowModel.from_signals(
            signals,
            rng,
            rates=data.rates[rows],
            cells=cells[rows],
            is_discrete=data.discrete,
            is_drawing=data.traits.drawing,
            is_locked=data.traits.time_locked or (not data.traits.drawing and has_evoked_response(by_cell)),
            steps=self.steps,
            device=get_device(),
        )
        return {**model.arrays, "rows": rows}

    def fit(self, data: TrainingData, counts: Mapping[str, int], seed: int) -> SampleGenerator:
        # The settings are checked first, so that an error does not cost a training run.
        CovariateModel(data, self.covariates).check_strata({name: data.members[name] for name in counts})
        subjects = [np.unique(data.subjects[members]) for members in data.members.values()]
        groups = dict(zip(data.members, link_strata(subjects), strict=True))
        subject_counts = _divide_subjects(self.subjects, groups, counts) if self.subjects else {}
        return FlowGenerator(self, data, groups, subject_counts, seed)


def assign_cells(data: TrainingData) -> Array:
    """Number the (stratum, task) pairs, independently of the order of `data.members`."""
    tasks, task_codes = np.unique(data.tasks, return_inverse=True)
    for code, stratum in enumerate(sorted(data.members)):
        task_codes[data.members[stratum]] += code * len(tasks)
    return np.unique(task_codes, return_inverse=True)[1]


def _select_training_rows(cells: Array, subjects: Array, rng: np.random.Generator) -> Array:
    """Return at most `MAX_RECORDINGS` indices, taking every cell and each of its subjects in turn."""

    def rank_within(keys: Array) -> Array:
        order, ranks = np.argsort(keys, kind="stable"), np.empty(len(keys), np.int64)
        ranks[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
        return ranks

    rows = rng.permutation(len(cells))
    for keys in cells * (subjects.max() + 1) + subjects, cells:
        rows = rows[np.argsort(rank_within(keys[rows]), kind="stable")]
    return np.sort(rows[:MAX_RECORDINGS])


def _divide_subjects(
    subject_count: int, groups: Mapping[str, int], counts: Mapping[str, int]
) -> dict[int, int]:
    """Divide the subjects among the groups of strata, in proportion to their numbers of samples."""
    sizes: dict[int, int] = {}
    for stratum, count in sorted(counts.items()):
        sizes[groups[stratum]] = max(count, sizes.get(groups[stratum], 0))
    if not len(sizes) <= subject_count <= sum(sizes.values()):
        raise InputError(
            f"recipe.subjects={subject_count} is not allowed, since each class needs a subject and each "
            f"subject a sample. Give {len(sizes)} to {sum(sizes.values())}, or change recipe.per_class."
        )
    group_indices, _ = allocate_samples(np.array(list(sizes.values())), subject_count)
    shares = np.bincount(group_indices, minlength=len(sizes))
    for index in np.flatnonzero(shares == 0):
        shares[[index, shares.argmax()]] += [1, -1]
    return dict(zip(sizes, shares.tolist(), strict=True))


class FlowGenerator(SampleGenerator):
    """The strata of one of `groups` share their synthetic subjects, as they share their real ones."""

    def __init__(
        self,
        recipe: Flow,
        data: TrainingData,
        groups: Mapping[str, int],
        subject_counts: Mapping[int, int],
        seed: int,
    ) -> None:
        self.model, self.max_length = FlowModel(recipe.get_parameters(data, seed)), recipe.length
        self.groups, self.subject_counts, self.seed = groups, subject_counts, seed
        rows = self.model.arrays["rows"]
        if len(rows) < len(data):
            self.warnings = [f"The flow was fitted on {len(rows):,} of the {len(data):,} recordings."]
        self.cells, self.data = assign_cells(data)[rows], data.take(rows)
        self.covariates = CovariateModel(self.data, recipe.covariates)
        self.group_names = {groups[name]: name for name in sorted(groups, reverse=True)}  # its first stratum
        eligible = defaultdict[int, list[int]](list)
        for name, members in self.data.members.items():
            eligible[groups[name]] += self.covariates.select_recordings(members).tolist()
        create_population = partial(
            Population,
            subjects=self.data.subjects,
            cells=self.cells,
            embeddings=self.model.compute_embeddings(),
        )
        self.populations = {
            group: create_population(np.sort(members), rng=make_rng(seed, "anchors", self.group_names[group]))
            for group, members in eligible.items()
            if members
        }

    def generate(self, request: SampleRange, out: Array) -> Batch:
        data, group = self.data, self.groups[request.stratum]
        self.covariates.check_strata({request.stratum: data.members[request.stratum]})  # after subsampling
        if (self.max_length or 0) > out.shape[2]:
            raise InputError(
                f"length={self.max_length} exceeds the recordings in a chain or mix. Use flow alone."
            )
        numbers, cells = self._assign_samples(request)
        subjects, covariates = {}, {}
        for number in set(numbers):
            rng = make_rng(self.seed, "subject", self.group_names[group], request.epoch, number)
            subjects[number] = subject = self.populations[group].draw_subject(number, rng)
            rows = self.populations[group].get_first_rows(subject)
            covariates[number] = self.covariates.draw_covariates(rows, subject.weights, rng)
        windows = []
        for key, number, cell in zip(request.derive_keys(self.seed), numbers, cells, strict=True):
            rng = np.random.default_rng(key)
            blend = self.populations[group].draw_blend(subjects[number], cell, rng)
            length = self.max_length or int(data.signals.lengths[blend.rows[0]])
            windows.append(Window(blend, cell, length, rng))
        self.model.synthesise_windows(windows, out)
        anchors = np.array([window.blend.rows[0] for window in windows], np.int64)
        targets = np.array([window.blend.combine_rows(data.targets) for window in windows])
        return Batch(
            request.stratum,
            out,
            lengths=np.array([window.length for window in windows], np.int64),
            rates=data.rates[anchors],
            donors=np.full((len(out), 1), NO_DONOR),
            tasks=data.tasks[anchors] if any(data.tasks) else None,
            subjects=np.array([f"{group}-{number}" for number in numbers], object),
            targets=targets.clip(data.targets.min(), data.targets.max()),
            covariates=np.array(list(map(covariates.get, numbers))) if self.covariates.columns else None,
        )

    def _assign_samples(self, request: SampleRange) -> tuple[list[int], list[int]]:
        """Return the number of each sample's subject, and its cell. A subject takes the tasks in turn."""
        group = self.groups[request.stratum]
        population = self.populations[group]
        cells = np.intersect1d(self.cells[self.data.members[request.stratum]], list(population.windows))
        if subject_count := self.subject_counts.get(group):
            window_indices, numbers = np.divmod(request.indices, subject_count)
        else:
            window_count = min(*map(population.count_typical_windows, cells), MAX_WINDOWS_PER_TASK)
            numbers, window_indices = np.divmod(request.indices, window_count * len(cells))
        return numbers.tolist(), cells[(numbers + window_indices) % len(cells)].tolist()

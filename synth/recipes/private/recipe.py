"""`recipe=private`."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Self
from warnings import warn

import numpy as np
from pydantic import Field, field_validator, model_validator

from synth.cohort.channels.sensors import compute_limits
from synth.cohort.types import Cohort
from synth.core.arrays import Array, Signals
from synth.core.hashing import compute_digest, make_id
from synth.core.progress import is_progress_enabled
from synth.errors import InputError, format_names
from synth.recipes.base import Recipe, SampleGenerator, TrainingData
from synth.recipes.private import ledger, mechanism
from synth.recipes.private.curator import Curator, SimulatedCurator, compute_rho
from synth.recipes.private.features import FeatureBasis
from synth.recipes.private.generator import PrivateGenerator
from synth.recipes.private.mechanism import Contribution, Schema, Statistics, compute_statistics
from synth.recipes.training_data import DonorPool

PARAMETERS_KEY = "private"
DEFAULT_DELTA = 1e-5
MAX_GROUPS = 200
MAX_PLACEHOLDERS = 10_000  # per group; a tiny epsilon gives arbitrarily large noisy counts
# The mean and the smallest class size that are useful, in units of the noise at the whole budget.
MIN_MEAN_CLASS_SIZE, MIN_CLASS_SIZE = 25, 7
PUBLIC_INFORMATION = (
    "the names of the classes, tasks and channels",
    "the units and the sampling rate",
    "the settings, including declared bounds, sensors and window length",
    "the cohort's name, credit and licence",
    "which other subjects the split trains on",
    "whether two results come from the same fit",
)


class Private(Recipe):
    """Gaussian waveforms from noisy class statistics: differentially private for one subject.

    Each subject's mean signature `x` in each class and task is centred, scaled, and clipped to a joint norm
    of 1. The recipe keeps only `sum(clip(x)) + N(0, 1 / (2 rho))`, where the budgets `rho` of all its
    queries add up to (`epsilon`, `delta`). The noise does not depend on `seed`, and the ledger saves it.

    References: Bun and Steinke (2016), "Concentrated differential privacy", TCC.
    Biswas, Dong, Kamath and Ullman (2020), "CoinPress: practical private mean and covariance estimation".
    """

    epsilon: float = Field(ge=0.01, le=1e6)  # required; a smaller one is more private and less useful
    delta: float = Field(DEFAULT_DELTA, ge=1e-15, le=0.01)  # keep it well below 1 / subjects
    # Points per sample. Unless this or cohort.window is set, the median length is estimated from the budget.
    length: int | None = Field(None, ge=mechanism.MIN_LENGTH, le=10**6)
    # For a numeric target: the edges of its bins, chosen without looking at the data.
    target_edges: tuple[float, ...] | None = Field(None, min_length=3, max_length=21)

    @field_validator("epsilon", mode="before")
    @classmethod
    def _require_epsilon(cls, value: object) -> object:
        if value is None:
            raise ValueError("recipe.epsilon is missing. Set the privacy budget, as in recipe.epsilon=8.")
        return value

    @model_validator(mode="after")
    def _validate_target_edges(self) -> Self:
        if any(low >= high for low, high in pairwise(self.target_edges or ())):
            raise ValueError(f"recipe.target_edges={list(self.target_edges or ())} must be increasing.")
        return self

    @property
    def rho(self) -> float:
        return compute_rho(self.epsilon, self.delta)

    def needs_recordings(self) -> bool:
        return False

    def handles_tasks(self) -> bool:
        return True

    def build_training_data(self, pool: DonorPool) -> TrainingData:
        """Return placeholders that depend on `pool` only through the statistics in the ledger."""
        cohort = pool.cohort

        def load_statistics(recordings: Sequence[Contribution], schema: Schema) -> Statistics:
            digests = [compute_digest(recording.values.astype(np.float32)) for recording in recordings]
            by_subject = defaultdict(list)
            for recording, digest in zip(recordings, digests, strict=True):
                by_subject[recording.subject].append([recording.group, digest])
            contents = sorted(map(sorted, by_subject.values()))
            fit_id = make_id("fit", contents, schema, self.epsilon, self.delta, mechanism.REVISION)
            # `synth.augment` computes no fingerprints, and uses the recordings' ids in their place.
            fingerprints = {row.fingerprint for row in cohort.recordings if row.fingerprint != row.id}

            def run_mechanism() -> ledger.Entry:
                statistics = compute_statistics(recordings, schema, Curator(self.rho))
                return ledger.Entry(
                    *("fit", fit_id, cohort.traits.name, self.epsilon, self.delta, self.rho),
                    statistics={name: values.tolist() for name, values in statistics._asdict().items()},
                    fingerprints=sorted(fingerprints.union(digests)),
                )

            stored = ledger.get_or_record_fit(fit_id, run_mechanism).statistics
            return Statistics(**{name: np.array(values) for name, values in stored.items()})

        data = self._summarise_cohort(cohort, load_statistics)
        for message in (
            () if is_progress_enabled() else self._list_size_warnings(data)
        ):  # commands print marks
            warn(message, stacklevel=2)
        return data

    def simulate_training_data(self, cohort: Cohort, rng: np.random.Generator) -> TrainingData:
        """Like `build_training_data` with noise from `rng`. The result has no guarantee: never store it."""
        curator = SimulatedCurator(self.rho, rng)
        return self._summarise_cohort(cohort, partial(compute_statistics, curator=curator))

    def _summarise_cohort(
        self, cohort: Cohort, get_statistics: Callable[[Sequence[Contribution], Schema], Statistics]
    ) -> TrainingData:
        self.check_kind(cohort.traits.kind)
        data = TrainingData.from_pool(DonorPool(cohort))
        _check_cohort(cohort, data)
        strata, stratum_indices = self._assign_strata(cohort)
        tasks, task_indices = np.unique(data.tasks, return_inverse=True)
        if (group_count := len(strata) * len(tasks)) > MAX_GROUPS:
            raise InputError(
                f"recipe=private takes at most {MAX_GROUPS} combinations of class and task, and the cohort "
                f"has {group_count}. Select some with cohort.labels or cohort.where."
            )
        rate, window = float(data.rates[0]), cohort.settings.get("window")
        length = self.length or (window and round(window * rate))
        has_waveform = data.traits.time_locked or data.traits.drawing
        schema = Schema(tuple(data.unit_codes.tolist()), has_waveform, group_count, length)
        groups = (stratum_indices * len(tasks) + task_indices).tolist()
        signals = map(data.signals.get_signal, range(len(data)))
        statistics = get_statistics(
            list(map(Contribution, data.subjects.tolist(), groups, signals, strict=True)), schema
        )

        rows = np.repeat(np.arange(group_count), _estimate_group_sizes(statistics, len(strata)).ravel())
        lengths = np.full(len(rows), int(statistics.length))
        return TrainingData(
            signals=Signals(np.empty(0, np.float32), 0 * lengths, lengths, lengths, data.signals.channels),
            rates=np.full(len(rows), rate),
            subjects=np.arange(len(rows)),
            members={name: np.flatnonzero(rows // len(tasks) == index) for index, name in enumerate(strata)},
            traits=data.traits,
            covariates=[{"task": task} for task in tasks[rows % len(tasks)]],
            target_kind=data.target_kind,
            targets=np.full(len(rows), np.nan),
            parameters={PARAMETERS_KEY: statistics._asdict()},
        )

    def _assign_strata(self, cohort: Cohort) -> tuple[list[str], Array]:
        """Return the names of the strata, and the index of each recording's stratum."""
        if (cohort.target_kind == "number") != bool(self.target_edges):
            raise InputError(
                "recipe.target_edges applies to a numeric target, and this cohort has none. Remove it."
                if self.target_edges
                else "recipe=private cannot bin a numeric target by its quantiles, which are private. Set "
                "recipe.target_edges from what is known in advance, as in [0,20,40,100]."
            )
        if not self.target_edges:
            labels, indices = np.unique(cohort.strata, return_inverse=True)
            return labels.tolist(), indices
        names = [f"q{index}" for index in range(len(self.target_edges) - 1)]
        return names, np.searchsorted(self.target_edges[1:-1], cohort.targets, "right")

    def _list_size_warnings(self, data: TrainingData) -> list[str]:
        """Compare the noisy class sizes with the noise. The true sizes would make the warning a leak."""
        statistics = Statistics(**data.parameters[PARAMETERS_KEY])
        weights = statistics.group_weights.reshape(len(data.members), -1)
        noise_std = statistics.group_weight_std * np.sqrt(mechanism.GROUP_COUNT_SHARE)
        sizes = weights.sum(1) / np.sqrt(weights.shape[1]) / noise_std
        small_strata = [name for name, size in zip(data.members, sizes, strict=True) if size < MIN_CLASS_SIZE]
        if sizes.mean() >= MIN_MEAN_CLASS_SIZE and not small_strata:
            return []
        subject = (
            "The cohort" if sizes.mean() < MIN_MEAN_CLASS_SIZE else f"Class {format_names(small_strata)}"
        )
        return [
            f"{subject} is too small for a useful result at epsilon={self.epsilon:g}: the noise hides the "
            f"differences between classes. That takes about {MIN_MEAN_CLASS_SIZE * noise_std:.0f} subjects "
            "per class, and more if each subject is in several. Add subjects, or raise epsilon."
        ]

    def fit(self, data: TrainingData, counts: Mapping[str, int], seed: int) -> SampleGenerator:
        if PARAMETERS_KEY not in data.parameters:
            raise InputError(
                "recipe=private cannot be part of a chain or a mix: other recipes read the recordings, which "
                "voids its guarantee. Use it alone."
            )
        statistics = Statistics(**data.parameters[PARAMETERS_KEY])
        has_waveform = data.traits.time_locked or data.traits.drawing
        basis = FeatureBasis(tuple(data.unit_codes.tolist()), int(statistics.length), has_waveform)
        tasks, task_indices = np.unique(data.tasks, return_inverse=True)
        generator = PrivateGenerator(
            statistics,
            basis,
            strata=list(data.members),
            tasks=tasks.tolist(),
            task_indices=[np.unique(task_indices[members]) for members in data.members.values()],
            rate=float(data.rates[0]),
            limits=compute_limits(data.traits.channels, data.traits.bounds),
            target_edges=self.target_edges,
            seed=seed,
        )
        generator.warnings = self._list_size_warnings(data)
        if not data.traits.has_subject_ids:
            generator.warnings.append("No subject ids: the guarantee covers a recording, not a person.")
        return generator


def _check_cohort(cohort: Cohort, data: TrainingData) -> None:
    """Reject a cohort in which one subject could change the recordings of another."""
    steps = [step if isinstance(step, str) else step["name"] for step in cohort.settings.get("prepare", ())]
    if cohort.settings.get("balance") or "balance" in steps:
        raise InputError(
            "recipe=private cannot follow cohort.balance, by which one subject changes what is kept of "
            "others. Remove it: every subject already has the same weight."
        )
    if not np.allclose(data.rates, data.rates[0], rtol=1e-9):
        raise InputError(
            "recipe=private needs one sampling rate, which it treats as public, but the recordings have "
            f"{data.rates.min():g} to {data.rates.max():g} Hz. Set cohort.rate, and remove cohort.stretch."
        )
    if data.traits.discrete:
        raise InputError(
            f"recipe=private makes continuous signals, but {format_names(data.traits.discrete)} is in "
            "cohort.discrete. Leave it out of cohort.channels."
        )


def _estimate_group_sizes(statistics: Statistics, stratum_count: int) -> Array:
    """Return (stratum, task) subject counts: 0 if noise explains the weight, but 1 or more in each line."""
    weights = statistics.group_weights.reshape(stratum_count, -1)
    is_present = (weights > statistics.group_weight_std) | (weights == weights.max(1, keepdims=True))
    is_present |= weights == weights.max(0)
    # If every subject is in k groups, the weights sum to sqrt(k) times the subject count.
    factor = np.clip(weights.sum() / statistics.subject_count, 1, np.sqrt(weights.size))
    return np.where(is_present, (factor * weights).round().clip(1, MAX_PLACEHOLDERS), 0).astype(np.int64)

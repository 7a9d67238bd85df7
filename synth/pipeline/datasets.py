"""Plan a synthetic dataset, and collect the training data that its recipe may use."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from synth.cohort.partitions import SplitCohort
from synth.core.arrays import Batch
from synth.core.hashing import make_id
from synth.decomposition.align.base import Aligner
from synth.decomposition.align.registry import ALIGNERS
from synth.decomposition.method import Method, is_joint
from synth.errors import InputError
from synth.features.base import FeatureStep
from synth.pipeline.execution import ExecutionContext
from synth.pipeline.external import ExternalSource
from synth.pipeline.stores import REVISION, StorePlan, load_modes, needs_split, plan_store
from synth.pipeline.transfer import TRANSFER_REVISION, transfer_sources
from synth.recipes.base import Recipe
from synth.recipes.training_data import DonorPool


@dataclass(frozen=True)
class Synthesis:
    """The resolved settings of sample generation."""

    recipe: Recipe
    method: Method
    aligner: Aligner
    features: FeatureStep | None
    seed: int
    sources: tuple[ExternalSource, ...] = ()


@dataclass(frozen=True)
class DatasetPlan:
    """The inputs of a dataset. Creating a plan generates no sample."""

    id: str
    settings: dict[str, Any]  # JSON values, by configuration key
    split: SplitCohort
    synthesis: Synthesis
    store: StorePlan | None  # None if the recipe needs no modes
    aligner: Aligner  # `synthesis.aligner`, unless the modes are joint
    sources: tuple[ExternalSource, ...]  # `synthesis.sources`, unless the recipe is a control

    @property
    def is_empty(self) -> bool:
        return self.synthesis.recipe.per_class == 0

    @property
    def uses_alignment(self) -> bool:
        return "align" in self.settings

    @property
    def is_decomposed_before_split(self) -> bool:
        """Whether `decompose.before_split` lets held-out subjects influence the modes."""
        return bool(self.store) and is_joint(self.synthesis.method) and not needs_split(self.synthesis.method)


def plan_dataset(split: SplitCohort, synthesis: Synthesis) -> DatasetPlan:
    cohort, recipe, features = split.cohort, synthesis.recipe, synthesis.features
    has_signals = cohort.traits.kind == "signals" and not (features and features.when == "before")
    uses_modes = recipe.needs_modes() and recipe.per_class != 0 and has_signals
    store = plan_store(cohort, synthesis.method, split) if uses_modes else None
    # Jointly sifted modes already correspond by index.
    aligner = ALIGNERS.build_plugin("index") if store and store.provenance.joint else synthesis.aligner
    needs_alignment = store and recipe.needs_alignment()
    plugins = {"align": aligner if needs_alignment else None, "features": features, "recipe": recipe}
    settings = {"cohort": cohort.settings, "split": split.splitter.dump_settings(), "seed": synthesis.seed}
    if store:
        settings["decompose"] = store.provenance.settings["decompose"]
    settings |= {key: plugin.dump_settings() for key, plugin in plugins.items() if plugin}
    # The control recipes ignore `borrow=`, so that a sweep can include them.
    if sources := () if recipe.per_class == 0 or recipe.name == "duplicate" else synthesis.sources:
        if not recipe.borrows():
            raise InputError(f"recipe={recipe.name} cannot use borrow=. Set recipe=virtual or borrow=null.")
        settings["borrow"] = [source.to_record() for source in sources]
        sources = tuple(source.qualify_ids(cohort) for source in sources)
    identities: list[Any] = [plugin.get_identity() for plugin in plugins.values() if plugin]
    identities += [TRANSFER_REVISION] if sources else []
    input_id = store.provenance.id if store else cohort.content_hash
    training_ids = [recording.id for recording in split.training.recordings]
    dataset_id = make_id("data", input_id, split.id, training_ids, settings, identities, REVISION)
    return DatasetPlan(dataset_id, settings, split, synthesis, store, aligner, sources)


def build_pool(plan: DatasetPlan, context: ExecutionContext) -> DonorPool:
    """Collect the training recordings, with their modes, alignment and external signatures as needed."""
    training, features = plan.split.training, plan.synthesis.features
    if features and features.when == "before":
        return DonorPool(features.transform_cohort(training))
    if not plan.store:
        return DonorPool(training)
    modes = load_modes(plan.store, training, context)
    rates = [recording.rate for recording in training.recordings]
    slots = plan.aligner.fit(modes, rates) if plan.uses_alignment else None
    return DonorPool(training, modes, slots, *transfer_sources(plan.sources, training, modes))


def apply_late_features(plan: DatasetPlan, batches: Iterable[Batch]) -> Iterable[Batch]:
    """Transform `batches` by the plan's features step if it has `when="after"`."""
    features = plan.synthesis.features
    return map(features.transform_batch, batches) if features and features.when == "after" else batches

"""The recipe interface. A plug-in imports all the types that it needs from this module."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

from pydantic import NonNegativeInt, field_validator

from synth.config.project import find_preset
from synth.core.arrays import Array, Batch
from synth.core.hashing import make_rng
from synth.core.plugins import Plugin, Registry
from synth.errors import InputError
from synth.recipes.kernels.rng import derive_sample_keys
from synth.recipes.training_data import DonorPool, TrainingData

__all__ = ["RECIPES", "Batch", "Recipe", "SampleGenerator", "SampleRange", "TrainingData"]

type InputKind = Literal["modes", "signals", "rows"]
type Component = tuple[int, str, Array]  # donor index, description, (channel, time) values


@dataclass(frozen=True)
class SampleRange:
    """A request for the samples of `stratum` that have the given `indices`."""

    stratum: str
    indices: Array  # (sample,) int64
    epoch: int = 0
    previous: Batch | None = None  # in a chain, the output of the previous step; see `Recipe.follows`

    def derive_keys(self, seed: int) -> Array:
        """Return one uint64 random key per sample, derived from `seed`, `stratum`, `epoch` and its index."""
        range_key = int(make_rng(seed, "keys", self.stratum, self.epoch).integers(2**63))
        return derive_sample_keys(range_key, self.indices)


class SampleGenerator(ABC):
    """The result of `Recipe.fit`. It must be picklable and thread-safe."""

    slot_count: int = 1  # columns of `Batch.donors`
    # The training recordings that influence samples without being donors. If unset, all of them do.
    fitted_indices: Sequence[int] | None = None
    warnings: Sequence[str] = ()  # stored with the dataset
    spans_tasks: bool = False  # its subject names derive from `TrainingData.subject_seed`
    max_length: int | None = None  # of any sample. If unset, that of the longest training recording

    @abstractmethod
    def generate(self, request: SampleRange, out: Array) -> Batch:
        """Write each sample into `out` (sample, channel, time) up to its length, and return a batch of `out`.

        The engine pads the samples, and fills in `subjects` and `targets` where the batch omits them.
        """

    def list_fitted_indices(self, recording_count: int) -> list[int]:
        return list(range(recording_count) if self.fitted_indices is None else self.fitted_indices)

    def get_components(self, request: SampleRange) -> list[Component]:
        """Return the additive components of the single requested sample, or [] if it is not a sum."""
        return []


class Recipe(Plugin):
    """A synthesis method and its settings. A stratum is a class, or a quantile bin of a numeric target."""

    # A count, one for each class, "auto", "balance" (up to the largest class), or a multiple such as "10x".
    per_class: NonNegativeInt | dict[str, NonNegativeInt] | str = 100

    takes: ClassVar[frozenset[InputKind]] = frozenset({"signals"})
    # The settings that `learn_parameters` does not read, so that changing them reuses its result.
    sampling_settings: ClassVar[frozenset[str]] = frozenset({"per_class"})

    @field_validator("per_class")
    @classmethod
    def _validate_per_class(cls, value: object) -> object:
        if isinstance(value, str) and not re.fullmatch(r"auto|balance|\d{1,12}(\.\d+)?x", value):
            if value.isdecimal():
                return int(value)
            raise ValueError(f"{value!r} is not a count. Give a number, one per class, auto, balance or 10x.")
        return value

    def needs_modes(self) -> bool:
        return "modes" in self.takes

    def needs_alignment(self) -> bool:
        return self.needs_modes()

    def needs_recordings(self) -> bool:
        """Return whether recorded values are read outside `learn_parameters`. If not, they are not saved."""
        return True

    def needs_covariates(self) -> bool:
        """Return whether covariates besides the task are read outside `learn_parameters`, and so saved."""
        return self.needs_recordings()

    def compute_min_auto_count(self, data: TrainingData) -> int:
        """Return the fewest samples per stratum that `per_class=auto` may give."""
        return 0

    def learns_parameters(self) -> bool:
        return type(self).learn_parameters is not Recipe.learn_parameters

    def handles_tasks(self) -> bool:
        """Return whether `fit` takes all tasks at once and sets `Batch.tasks`. If not, it runs per task."""
        return False

    def reset_sampling_settings(self) -> Self:
        """Return the recipe with default `sampling_settings` and one sample per class."""
        fields = type(self).model_fields
        defaults = {
            name: fields[name].get_default(call_default_factory=True) for name in self.sampling_settings
        }
        return self.model_copy(update=defaults | {"per_class": 1})

    def borrows(self) -> bool:
        """Return whether the recipe uses `TrainingData.external`."""
        return False

    def follows(self) -> bool:
        """Return whether the generator accepts `SampleRange.previous`, as a later step of a chain must."""
        return False

    def check_kind(self, kind: Literal["signals", "rows"]) -> None:
        if kind == "rows" and "rows" not in self.takes:
            raise InputError(
                f"recipe={self.name} needs time series, but this is a table of feature rows. "
                "Choose a recipe for tables, such as gaussian or mixup, or compute features after synthesis."
            )
        if kind == "signals" and self.takes == {"rows"}:
            raise InputError(f"recipe={self.name} needs feature rows, not signals. Add a features= step.")

    def build_training_data(self, pool: DonorPool) -> TrainingData:
        """Return the input of `fit`. Counts, shapes and the saved recipe derive from it alone."""
        return TrainingData.from_pool(pool)

    def learn_parameters(self, data: TrainingData, seed: int) -> dict[str, Array]:
        """Compute the numeric arrays that are expensive to learn. `fit` calls `get_parameters` for them."""
        return {}

    def get_parameters(self, data: TrainingData, seed: int) -> dict[str, Array]:
        """Return the result of `learn_parameters`, which is computed once and saved with the recipe."""
        key = f"{self.name}-{seed}"  # each member of a composite recipe and each task has a distinct seed
        if key not in data.parameters:
            if not data.has_values:
                raise InputError(
                    f"The saved recipe={self.name} has no parameters for this per_class. "
                    "Fit it again with synth.fit_recipe."
                )
            data.parameters[key] = self.learn_parameters(data, seed)
        return data.parameters[key]

    @abstractmethod
    def fit(self, data: TrainingData, counts: Mapping[str, int], seed: int) -> SampleGenerator:
        """Build a generator for `counts[stratum]` > 0 samples. No sample may depend on `counts`."""


RECIPES: Registry[Recipe] = Registry(
    Recipe,
    "recipe",
    "imfsynth.recipes",
    {
        "carrier": "synth.recipes.imf.carrier:Carrier",
        "cgan": "synth.recipes.generative.gan:ConditionalGan",
        "chain": "synth.recipes.compose:Chain",
        "channel_swap": "synth.recipes.transforms.geometry:ChannelSwap",
        "dba": "synth.recipes.transforms.mixing:Barycentre",
        "device_shift": "synth.recipes.transforms.device:DeviceShift",
        "duplicate": "synth.recipes.transform:Duplicate",
        "flow": "synth.recipes.generative.flow.recipe:Flow",
        "gain": "synth.recipes.transforms.amplitude:LogNormalGain",
        "gaussian": "synth.recipes.transforms.amplitude:Gaussian",
        "graft": "synth.recipes.imf.carrier:Graft",
        "jitter": "synth.recipes.transforms.amplitude:Jitter",
        "magnitude_warp": "synth.recipes.transforms.amplitude:MagnitudeWarp",
        "mix": "synth.recipes.compose:Mix",
        "mixup": "synth.recipes.transforms.mixing:Mixup",
        "none": "synth.recipes.transform:NoAugmentation",
        "permutation": "synth.recipes.transforms.timing:Permutation",
        "private": "synth.recipes.private.recipe:Private",
        "recombine": "synth.recipes.imf.recombine:Recombine",
        "ring_shift": "synth.recipes.transforms.geometry:RingShift",
        "rotate": "synth.recipes.transforms.geometry:Rotate",
        "rotation": "synth.recipes.transforms.amplitude:SignFlip",
        "scaling": "synth.recipes.transforms.amplitude:Scaling",
        "spawner": "synth.recipes.transforms.mixing:Spawner",
        "surrogate": "synth.recipes.transforms.amplitude:Surrogate",
        "time_shift": "synth.recipes.transforms.timing:TimeShift",
        "time_warp": "synth.recipes.transforms.timing:TimeWarp",
        "virtual": "synth.recipes.imf.virtual:Virtual",
        "window_slice": "synth.recipes.transforms.timing:WindowSlice",
        "window_warp": "synth.recipes.transforms.timing:WindowWarp",
    },
    find_preset=find_preset,
)

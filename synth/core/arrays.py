"""Array types shared by every stage."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from synth.errors import InputError

type Array = NDArray[Any]
type ArrayMap = Mapping[str, Array]

NO_DONOR = -1  # pads the unused slots of a donor matrix


@dataclass(frozen=True, slots=True)
class Modes:
    """The decomposition of one recording, fastest mode first. `imf.sum(0) + residue` is the recording."""

    imf: Array  # (mode, channel, time); the mode axis may be empty
    residue: Array  # (channel, time)
    capped: Array  # (mode,) bool: sifting reached a limit before its stop rule held

    def to_float32(self) -> Modes:
        """Cast to the dtype of a store."""
        return Modes(self.imf.astype(np.float32), self.residue.astype(np.float32), self.capped)


@dataclass(frozen=True, slots=True)
class Batch:
    """Consecutive synthetic samples of one stratum."""

    label: str  # the class; "" if the target is numeric or unknown
    values: Array  # (sample, channel, time) float32, NaN past each length; table rows have time 1
    lengths: Array  # (sample,)
    rates: Array  # (sample,) Hz
    donors: Array  # (sample, slot) indices into the training recordings, or NO_DONOR
    tasks: Array | None = None  # (sample,) str, if the cohort has tasks
    subjects: Array | None = None  # (sample,) str: the synthetic subject; None in an older dataset
    targets: Array | None = None  # (sample,) float64, if the target is numeric
    external_donors: Array | None = None  # (sample, slot) indices into the rows of `borrow=`, or NO_DONOR
    is_untraced: Array | None = None  # (sample,) bool: it may depend on recordings that `donors` omits
    covariates: Array | None = None  # (sample,) dicts: the generated covariates of the synthetic subject

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Array | slice) -> Batch:
        """Select samples by indices, boolean mask or slice."""
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays = {name: column for name, column in columns.items() if isinstance(column, np.ndarray)}
        selected: dict[str, Any] = {name: array[rows] for name, array in arrays.items()}
        return replace(self, **selected)

    def to_signals(self) -> list[Array]:
        """Return each sample as a (channel, time) view without its padding."""
        return [values[:, :length] for values, length in zip(self.values, self.lengths, strict=True)]


@dataclass(frozen=True)
class LazySequence[T](Sequence[T]):
    """A sequence that calls `load(index)` on every access, and caches nothing."""

    size: int
    load: Callable[[int], T]

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> T:  # type: ignore[override]
        return self.load(range(self.size)[index])


class PreparedArray(np.ndarray):
    """Signals that have passed the steps of `cohort.prepare`, which prediction must not apply again.

    Indexing, copying and arithmetic keep `steps`.
    """

    steps: Any = None

    def __array_finalize__(self, source: Any) -> None:
        self.steps = getattr(source, "steps", None)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """Return a scalar from a reduction, where a subclass would get an array without axes."""
        return array[()] if return_scalar else super().__array_wrap__(array, context, return_scalar)


def pad_signals(signals: Sequence[Array], *, length: int | None = None, fill: float = np.nan) -> Array:
    """Stack arrays that differ only in their last axis into one float32 array, padded with `fill`."""
    length = length or max(signal.shape[-1] for signal in signals)
    stacked = np.empty((len(signals), *signals[0].shape[:-1], length), np.float32)
    for row, signal in zip(stacked, signals, strict=True):
        row[..., : signal.shape[-1]] = signal
        row[..., signal.shape[-1] :] = fill
    return stacked


class Signals(NamedTuple):
    """A ragged array of (channel, time) signals in one flat buffer, which numba kernels accept."""

    data: Array
    starts: Array  # (signal,) the offset of the first channel
    strides: Array  # (signal,) the offset between consecutive channels
    lengths: Array  # (signal,)
    channels: int

    @classmethod
    def from_arrays(cls, arrays: Sequence[Array]) -> Signals:
        """Concatenate (channel, time) arrays."""
        lengths = np.array([array.shape[1] for array in arrays], np.int64)
        channel_count = len(arrays[0])
        starts = (np.cumsum(lengths) - lengths) * channel_count
        return cls(np.concatenate(arrays, axis=None), starts, lengths, lengths, channel_count)

    @classmethod
    def from_padded(cls, values: Array, lengths: Array) -> Signals:
        """Wrap a contiguous (signal, channel, time) array without copying it."""
        signal_count, channel_count, stride = values.shape
        starts = np.arange(signal_count) * (channel_count * stride)
        return cls(values.reshape(-1), starts, np.full(signal_count, stride), lengths, channel_count)

    def take(self, indices: Array | slice) -> Signals:
        starts, strides, lengths = self.starts[indices], self.strides[indices], self.lengths[indices]
        return Signals(self.data, starts, strides, lengths, self.channels)

    def get_signal(self, index: int) -> Array:
        """Return a (channel, time) view."""
        start, stride = self.starts[index], self.strides[index]
        block = self.data[start : start + self.channels * stride].reshape(self.channels, stride)
        return block[:, : self.lengths[index]]


def check_time_last(name: str, channel_count: int, length: int, remedy: str) -> None:
    """Reject an array that is probably (time, channel). Callers skip this if `units` lists every channel."""
    if channel_count > max(length, 16):
        raise InputError(
            f"{name} has {channel_count} channels of {length} samples, but time must come last: "
            f"try {remedy}. If the shape is correct, pass `units` as a list with one entry per channel."
        )

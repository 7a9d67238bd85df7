"""The data types of a prepared cohort, shared by all later stages."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from math import isnan
from operator import attrgetter
from pkgutil import resolve_name
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from synth.cohort.duplicates.detection import compute_sketch, find_canonical_fingerprints
from synth.cohort.duplicates.waveforms import find_resampled_copies
from synth.core.arrays import Array, Modes, PreparedArray, pad_signals
from synth.core.hashing import compute_digest
from synth.errors import InputError, format_names, format_range

type TargetKind = Literal["class", "number", "unknown"]
type LabelType = Literal["str", "int", "float", "bool"]

GROUPING_FIELDS = ("task", "session", "site")  # stored among a recording's covariates
_TEXT_LABELS = ("label_type", "str")  # not hashed, so that the ids of stored artifacts stay valid
MAX_QUANTILE_BINS = 5
SUBJECTS_PER_BIN = 4  # the minimum on average, so that both partitions of a split can get two


def strip_leading_zeros(name: str) -> str:
    """Normalise a numeric id as a spreadsheet does, which saves 007 as 7."""
    return (name.lstrip("0") or "0") if name.isdecimal() else name


def strip_store_prefix(subject: str) -> str:
    """Remove the "<store id>:" prefix that merging adds to a subject id that several stores use."""
    return re.sub(r"^imf-\w+:", "", subject)


def get_group_name(covariates: Mapping[str, Any], name: str) -> str:
    """Return the covariate `name` as text, or "" if it is missing."""
    value = covariates.get(name, "")
    return value if isinstance(value, str) else "" if isnan(value) else f"{value:g}"


@dataclass(frozen=True, slots=True)
class Recording:
    """One prepared recording, one window of a longer record, or one row of a feature table."""

    id: str  # unique in its cohort
    subject: str
    label: str  # "" without a class
    values: Array  # (channel, time) float32, finite; a row is (feature, 1)
    rate: float  # Hz, the true rate even after stretching; 0 for a row
    # A hash of the raw samples of the repetition: a whole record, or one labelled run within it.
    # Windows of one repetition share it, and it is independent of names and preparation.
    fingerprint: str
    origin: str  # the id of that repetition; equal to `id` if the recording was not windowed
    covariates: Mapping[str, str | float] = field(default_factory=dict)
    # Sampling step, source directory, available channels and published split, for audits and splits.
    acquisition: Mapping[str, str | float] = field(default_factory=dict)
    target: float | None = None  # the regression target, in place of a label
    start: float = 0.0  # seconds since the first sample of its record, including pauses

    @property
    def length(self) -> int:
        return self.values.shape[-1]

    @property
    def end(self) -> float:
        return self.start + (self.length / self.rate if self.rate else 0.0)

    def get_group(self, name: str) -> str:
        """Return the task, session or site, or "" if it is missing."""
        return get_group_name(self.covariates, name)

    def get_covariate(self, name: str) -> str | float | None:
        """Return the covariate `name`, or None if it is absent, empty or NaN."""
        return self.covariates[name] if self.get_group(name) else None


@dataclass(frozen=True)
class RecordingColumns(Sequence[Recording]):
    """Recordings stored as one column per field, since building millions of objects is slow."""

    columns: Mapping[str, Any]

    def __len__(self) -> int:
        return len(self.columns["id"])

    def __getitem__(self, index: Any) -> Any:
        return Recording(**{name: column[index] for name, column in self.columns.items()})


class Sensor(NamedTuple):
    name: str
    channels: tuple[str, ...]
    kind: str  # the symmetry: "axes" (rotation), "ring" (cyclic shift) or "array" (none)
    mirror: str = ""  # the name of the contralateral sensor


class Bound(NamedTuple):
    channel: str
    low: float | None
    high: float | None


@dataclass(frozen=True, slots=True)
class Note:
    """A repair or an exclusion, saved with every result."""

    action: Literal["repaired", "excluded"]
    subject: str
    origin: str
    detail: str


@dataclass(frozen=True, slots=True)
class Traits:
    """Metadata of a cohort, which every artifact derived from it inherits."""

    channels: tuple[str, ...]  # the feature names, for a table
    units: tuple[str, ...]
    kind: Literal["signals", "rows"] = "signals"
    name: str = ""
    credit: str = ""
    licence: str = ""
    simulated: bool = False
    positive: str | None = None  # the positive class for sensitivity and specificity
    drawing: bool = False  # the first two channels are a pen's x and y
    has_subject_ids: bool = True  # if False, each repetition counts as a subject
    discrete: tuple[str, ...] = ()  # channels that hold categories or counts
    sensors: tuple[Sensor, ...] = ()
    bounds: tuple[Bound, ...] = ()  # physical limits of the values
    time_locked: bool = False  # recordings start at a fixed time from an event
    label_type: LabelType = "str"  # the type of `y`; labels are stored as text

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        fields: Any = {key: tuple(value) if type(value) is list else value for key, value in stored.items()}
        sensors = (Sensor(name, tuple(members), *rest) for name, members, *rest in fields.pop("sensors", ()))
        bounds = (Bound(*bound) for bound in fields.pop("bounds", ()))
        return cls(**fields, sensors=tuple(sensors), bounds=tuple(bounds))

    def convert_labels(self, labels: Iterable[str]) -> Array:
        """Convert labels from their stored text to the type that the user passed as `y`."""
        texts = np.array(list(labels), str)
        return texts == "True" if self.label_type == "bool" else texts.astype(self.label_type)

    def get_sensor_indices(self, kind: str) -> list[list[int]]:
        """Return the channel indices of each sensor of that `kind`."""
        sensors = (sensor for sensor in self.sensors if sensor.kind == kind)
        return [list(map(self.channels.index, sensor.channels)) for sensor in sensors]

    def format_channels(self) -> list[str]:
        """Return each channel's name, followed by its unit if it has one."""
        pairs = zip(self.channels, self.units, strict=True)
        return [f"{name} ({unit})" if unit else name for name, unit in pairs]


@dataclass(frozen=True)
class StoredModes:
    """The modes of a cohort that was read from one or more stores."""

    provenance: Provenance
    modes: Sequence[Modes]  # loaded lazily
    indices: Mapping[str, int]  # into `modes`, by recording id


class _ArrayConstructor:
    """Descriptor that imports `from_arrays` on access, since its module depends on this one."""

    def __get__(self, instance: object, owner: type) -> Callable[..., Cohort]:
        return resolve_name("synth.cohort.inputs.arrays:from_arrays")


@dataclass(frozen=True, repr=False)
class Cohort:
    """Prepared recordings, from `synth.load_cohort` or `Cohort.from_arrays`.

    Attributes
    ----------
    recordings : tuple
        Each has an `id`, `subject`, `label`, `target`, `rate`, `covariates` and float32 `values` of
        (channel, time). `label` is "" without a class, and `target` is None without a number.
        `start` and `end` are its seconds in the file or array that it was cut from.
    labels, subjects : tuple of str
        The distinct values, sorted.
    target_kind : str
        "class", "number" or "unknown".
    strata : (recording,) array of str
        What splits and recipes stratify by: the label, a quantile bin of the target, or "all".
    traits : Traits
        The `channels`, their `units`, the `positive` class and the data's `credit`.
    notes : tuple
        Every repair and exclusion.

    Examples
    --------
    >>> import synth
    >>> cohort = synth.example_cohort()
    >>> len(cohort), len(cohort.subjects), cohort.recordings[0].values.shape
    (24, 12, (2, 200))
    """

    recordings: tuple[Recording, ...] | RecordingColumns
    traits: Traits
    # The cohort's settings as JSON values, without `root`, `exclude` or any absolute path.
    settings: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()
    # Sketches of the raw samples by fingerprint. See `synth.cohort.duplicates.detection`.
    sketches: Mapping[str, Array] = field(default_factory=dict, compare=False)
    # Messages that are printed but never stored, since they may concern a withdrawn subject.
    remarks: tuple[str, ...] = field(default=(), compare=False)
    stored_modes: StoredModes | None = field(default=None, compare=False)
    # Modes and other results computed without the project's cache. All subsets share the dictionary.
    mode_cache: dict[Hashable, Any] = field(default_factory=dict, compare=False)
    # For prediction: the subject of each input by origin, in input order, including inputs with no recording.
    origins: Mapping[str, str] = field(default_factory=dict, compare=False)

    from_arrays = _ArrayConstructor()

    def __repr__(self) -> str:
        traits = self.traits
        items, columns = ("rows", "features") if traits.kind == "rows" else ("recordings", "channels")
        title = f"Cohort {traits.name}".strip()
        lines = [f"{title}: {len(self)} {items} of {len(self.subjects)} subjects"]
        for label in self.labels[:20]:
            subjects = [recording.subject for recording in self.recordings if recording.label == label]
            lines.append(f"{label}: {len(subjects)} {items} of {len(set(subjects))} subjects")
        if self.target_kind == "number":
            lines.append(f"target: {format_range(self.targets, 4)}")
        lines.append(f"{columns}: {format_names(traits.format_channels(), max_count=12)}")
        for name in GROUPING_FIELDS:
            if groups := self.list_groups(name):
                lines.append(f"{name}s: {format_names(groups, max_count=12)}")
        if traits.kind == "signals" and self.recordings:
            durations = format_range((recording.length / recording.rate for recording in self.recordings), 4)
            lines.append(f"{durations} s at {format_range(self.get_column('rate'), 4)} Hz")
        action_counts = Counter(note.action for note in self.notes)
        lines += [f"{count} {action}" for action, count in action_counts.items()]
        if traits.simulated:
            lines.append("simulated")
        return "\n  ".join(lines)

    def __len__(self) -> int:
        return len(self.recordings)

    def get_column(self, name: str) -> Any:
        """Return the field `name` of every recording. Equally shaped `values` may be one 3-D array."""
        if isinstance(self.recordings, RecordingColumns):
            return self.recordings.columns[name]
        return list(map(attrgetter(name), self.recordings))

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(sorted(set(self.get_column("label")) - {""}))

    @cached_property
    def subjects(self) -> tuple[str, ...]:
        return tuple(sorted(set(self.get_column("subject"))))

    @cached_property
    def targets(self) -> Array:
        """Each recording's numeric target, or NaN if it has none."""
        return np.array(self.get_column("target"), np.float64)

    @cached_property
    def target_kind(self) -> TargetKind:
        return "number" if set(self.get_column("target")) - {None} else "class" if self.labels else "unknown"

    @cached_property
    def strata(self) -> Array:
        if self.target_kind == "number":
            return _bin_targets(self.targets, self.get_column("subject"))
        return np.array([label or "all" for label in self.get_column("label")], str)

    def require_classes(self, purpose: str) -> None:
        """Raise an InputError that names `purpose` unless the recordings have class labels."""
        if self.target_kind != "class":
            actual = "a numeric target" if self.target_kind == "number" else "no labels"
            raise InputError(f"{purpose} needs classes, but the cohort has {actual}. Set cohort.label or y.")

    def list_groups(self, name: str) -> tuple[str, ...]:
        """Return the distinct tasks, sessions or sites, sorted."""
        groups = {get_group_name(row, name) for row in filter(None, self.get_column("covariates"))}
        return tuple(sorted(groups - {""}))

    @cached_property
    def content_hash(self) -> str:
        """A hash of the recordings, traits, settings and notes."""
        get_keys = attrgetter("id", "subject", "label", "target", "rate")
        digests = []
        for recording in self.recordings:
            metadata = [dict(recording.covariates), dict(recording.acquisition)]
            source = [recording.fingerprint, recording.origin]
            digests.append(compute_digest(list(get_keys(recording)), source, metadata, recording.values))
        notes = list(map(asdict, self.notes))
        traits = {key: value for key, value in asdict(self.traits).items() if (key, value) != _TEXT_LABELS}
        return compute_digest(traits, dict(self.settings), notes, digests)

    @cached_property
    def canonical_fingerprints(self) -> Mapping[str, str]:
        """For each fingerprint, the representative of its group of exact and near duplicates."""
        return find_canonical_fingerprints(self.collect_sketches(), find_resampled_copies(self))

    def collect_sketches(self) -> dict[str, Array]:
        """Return a sketch per fingerprint: of the raw samples if stored, or else of the prepared values."""
        sketches = {**self.sketches, **self.compute_prepared_sketches(exclude=self.sketches)}
        return {recording.fingerprint: sketches[recording.fingerprint] for recording in self.recordings}

    def compute_prepared_sketches(self, *, exclude: Container[str] = ()) -> dict[str, Array]:
        """Sketch the concatenated windows of the first repetition of each fingerprint not in `exclude`."""
        windows, origins = defaultdict(list), dict[str, str]()
        hop = self.settings.get("hop")
        for recording in self.recordings:
            fingerprint = recording.fingerprint
            first_origin = origins.setdefault(fingerprint, recording.origin)
            if fingerprint not in exclude and recording.origin == first_origin:
                stop = round(hop * recording.rate) if hop else None
                windows[fingerprint].append(recording.values[:, :stop])
        return {fingerprint: compute_sketch(np.hstack(arrays)) for fingerprint, arrays in windows.items()}

    def to_arrays(self) -> tuple[Array, Array | None, Array]:
        """Return the recordings in the form that scikit-learn and `synth.augment` take.

        Returns
        -------
        X : array
            (sample, channel, time), NaN past each recording's length, or (sample, feature) for a table.
        y : (sample,) array or None
            The labels (str, or the type that `from_arrays` got), the numeric targets as float64, or None
            if there are neither.
        subjects : (sample,) array of str

        Examples
        --------
        >>> import synth
        >>> X, y, ids = synth.example_cohort().to_arrays()
        >>> X.shape, str(y[0]), str(ids[0])
        ((24, 2, 200), 'control', 's00')
        """
        X = pad_signals(self.get_column("values"))
        if steps := self.settings.get("prepare"):
            X = prepared = X.view(PreparedArray)
            prepared.steps = steps
        y = self.traits.convert_labels(self.strata) if self.labels else None
        y = self.targets.copy() if self.target_kind == "number" else y
        return X[:, :, 0] if self.traits.kind == "rows" else X, y, np.array(self.get_column("subject"))

    def select_recordings(self, indices: Iterable[int]) -> Self:
        """Return the recordings at `indices`, without the notes on the subjects that this drops."""
        recordings = tuple(self.recordings[index] for index in indices)
        dropped = set(self.subjects) - {recording.subject for recording in recordings}
        notes = tuple(note for note in self.notes if note.subject not in dropped)
        return replace(self, recordings=recordings, notes=notes)


def _bin_targets(targets: Array, subjects: Sequence[str]) -> Array:
    """Assign `targets` to quantile bins "q0", "q1", ..., with as many bins as leaves two subjects in each.

    Quantiles are over distinct (subject, target) pairs, so a subject's number of windows has no effect.
    """
    values = [target for _, target in set(zip(subjects, targets.tolist(), strict=True))]
    for bin_count in range(min(MAX_QUANTILE_BINS, len(set(subjects)) // SUBJECTS_PER_BIN), 1, -1):
        edges = np.quantile(values, np.arange(1, bin_count) / bin_count)
        bins = np.unique(np.searchsorted(edges, targets), return_inverse=True)[1]
        subject_counts = Counter(index for index, _ in set(zip(bins.tolist(), subjects, strict=True)))
        if min(subject_counts.values()) >= 2:
            return np.strings.add("q", bins.astype(str))
    return np.full(len(targets), "q0")


@dataclass(frozen=True, slots=True)
class Split:
    """Ascending indices into a cohort's recordings."""

    train: tuple[int, ...]
    test: tuple[int, ...]
    within_subject: bool = False  # the partitions share subjects, but no repetition


@dataclass(frozen=True)
class Provenance:
    id: str
    # The settings that produced it, by section: cohort, split, decompose, align, recipe, features, seed.
    settings: Mapping[str, Any]
    parents: tuple[str, ...] = ()
    # The subjects whose data influenced its values, and the fingerprints of those recordings.
    source_subjects: tuple[str, ...] = ()
    source_fingerprints: tuple[str, ...] = ()
    # The cohort's remaining recordings. A rebuild needs them to reproduce the split and the id.
    other_fingerprints: tuple[str, ...] = ()
    joint: bool = False  # its recordings were decomposed together, so each one's modes depend on all
    # Warnings that every derived result repeats, as {key: message}.
    marks: Mapping[str, str] = field(default_factory=dict)
    split_id: str = ""  # for a dataset, a hash of the cohort and of its partitions
    source_rates: tuple[float, ...] = ()  # Hz, of the sources' raw samples, to which their sketches refer

"""Conversion of one raw record to its prepared recordings, independently of all other records."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import isfinite

import numpy as np

from synth.cohort.channels.sensors import compute_limits, matches_channel, resolve_bounds
from synth.cohort.channels.units import get_conversion_factor
from synth.cohort.duplicates.detection import compute_sketch
from synth.cohort.prepare import timeline
from synth.cohort.prepare.grid import UNKNOWN_RATE_MESSAGE, get_row_time, regularise_record
from synth.cohort.prepare.spill import SpillAllocator
from synth.cohort.readers.base import LabelRun, Record, Source
from synth.cohort.readers.cells import MISSING_NAMES, is_missing, is_number, matches_filter, parse_number
from synth.cohort.readers.channels import get_discrete_mask
from synth.cohort.readers.names import normalise_name
from synth.cohort.settings import CohortSettings
from synth.cohort.steps import Crop, Segment, Step, Window
from synth.cohort.timing.resampling import MIN_SAMPLES, restore_discrete_channels
from synth.cohort.types import GROUPING_FIELDS, Note, Recording
from synth.core.arrays import Array
from synth.core.hashing import compute_digest
from synth.errors import InputError

type Repetitions = Iterator[tuple[str, LabelRun, Record]]  # the id, the labelled rows and their samples


def compute_fingerprint(values: Array) -> str:
    """Hash `values` as float32, so that text and binary copies agree. Adding zero turns −0 into 0."""
    with np.errstate(over="ignore"):
        return compute_digest(np.add(values, 0, dtype=np.float32))


@dataclass(slots=True)
class PreparedRecord:
    """The recordings, notes and metadata that result from one raw record."""

    id: str
    subject: str
    has_subject_id: bool
    channels: Sequence[str] = ()
    units: Sequence[str] = ()
    available_channels: Sequence[str] = ()  # all channels of its file
    time_locked: bool = False
    source_rate: float = 0.0
    labels: set[str] = field(default_factory=set)  # including those of excluded runs
    sketches: dict[str, Array] = field(default_factory=dict)
    recordings: list[Recording] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)

    def add_exclusion(self, origin: str, detail: str) -> None:
        self.notes.append(Note("excluded", self.subject, origin, detail))

    def add_repairs(self, origin: str, details: Sequence[str]) -> None:
        self.notes += [Note("repaired", self.subject, origin, detail) for detail in details]


@dataclass(frozen=True)
class RecordPreparer:
    """Applies a cohort's settings to the records of one source."""

    settings: CohortSettings
    source: Source
    allocator: SpillAllocator

    def resolve_label(self, text: str) -> str:
        """Return the class that `text` names after `cohort.rename`, or "" for a missing-value marker."""
        is_marker = text.casefold() in MISSING_NAMES and text not in (self.settings.labels or ())
        return self.source.rename.get(text, "" if is_marker else text)

    def accepts_label(self, label: str) -> bool:
        labels = self.settings.labels
        return not self.source.is_training or (label in labels if labels else bool(label))

    def prepare_record(
        self, result: PreparedRecord, record: Record, fields: Mapping[str, str], directory: str
    ) -> None:
        """Add the recordings of `record` to `result`. `fields` holds its label or target and covariates."""
        source, settings = self.source, self.settings
        has_target = "target" in fields and "target" not in source.covariates
        exclusion = record.exclusion
        if not record.values.size:
            exclusion = exclusion or ("no row matches cohort.where" if source.where else "it has no samples")
        if exclusion or (has_target and is_missing(fields["target"])):
            result.add_exclusion(result.id, exclusion or "it has no target")
            return
        if source.plugin.kind == "signals":
            record = timeline.fill_slow_channels(timeline.convert_resets_to_gaps(record, source), source)
        target = _parse_target(fields["target"]) if has_target else None
        result.channels, result.available_channels = record.channels, record.available_channels
        result.time_locked = record.time_locked or bool(source.epoch)
        result.units, scale = _resolve_units(record, source)
        result.add_repairs(result.id, record.repairs)
        groupings = [name for name in GROUPING_FIELDS if fields.get(name, "").casefold() not in MISSING_NAMES]
        covariates = {name: fields.get(name, "") for name in (*source.covariates, *groupings)}
        bounds = resolve_bounds(record.channels, settings.bounds, record.available_channels)
        low, high = compute_limits(record.channels, bounds)
        acquisition: dict[str, str | float] = {"folder": directory}
        if "split" in fields:
            acquisition["split"] = fields["split"].casefold()
        if record.available_channels:
            acquisition["channels"] = ",".join(sorted(map(normalise_name, record.available_channels)))

        runs = self._select_runs(result, record, fields.get("label"))
        for origin, run, raw in self._cut_repetitions(result, record, runs):
            if bounds:
                _check_bounds(raw.values if scale is None else raw.values * scale, low, high, record.channels)
            segments = self._prepare_segments(result, origin, raw)
            offset = 0.0
            if segments and source.plugin.kind == "signals":
                offset = get_row_time(record, run.start, result.source_rate)
                acquisition = {**acquisition, "step": float(f"{1000 / result.source_rate:.4g}")}
            fingerprint = compute_fingerprint(raw.values)
            if segments and source.is_training:  # only splits need sketches
                result.sketches[fingerprint] = compute_sketch(self._select_used_rows(raw, segments, result))
            run_covariates: Mapping[str, str] = {**covariates, "task": run.task} if run.task else covariates
            shared = (fingerprint, origin, run_covariates, acquisition, target)
            for segment in segments:
                with np.errstate(over="ignore"):
                    scaled = segment.values if scale is None else segment.values * scale
                    values = self.allocator.store_values(scaled)
                if bounds and settings.preserves_scale:  # a low-pass filter can overshoot the bounds
                    np.clip(values, low, high, out=values)
                if not np.isfinite(values).all():
                    raise InputError("holds values beyond ±3e38. Empty the cells that encode missing values.")
                identity = (origin + segment.suffix, result.subject, str(run.label), values, segment.rate)
                result.recordings.append(Recording(*identity, *shared, round(offset + segment.start, 9)))

    def _select_runs(self, result: PreparedRecord, record: Record, file_label: str | None) -> list[LabelRun]:
        """Return the runs that `cohort.labels` and `cohort.where` select, and note the excluded ones."""
        runs = [LabelRun(0, record.values.shape[1], None)] if record.runs is None else record.runs
        has_event_labels = any(run.label is not None for run in runs)
        runs = [run._replace(label=file_label or "") if run.label is None else run for run in runs]
        runs = [run._replace(label=self.resolve_label(str(run.label))) for run in runs]
        if not self.source.is_training:  # keep the event types that training used, without their labels
            event_types = self.settings.labels if has_event_labels else None
            runs = [run._replace(label="") for run in runs if not event_types or run.label in event_types]
        result.labels = {str(run.label) for run in runs}
        if not runs:
            result.add_exclusion(result.id, "it has no annotation that gives a label")
        is_kept = self.settings.keep_unlabelled and not has_event_labels and not any(result.labels)
        if (has_event_labels or file_label is not None) and not is_kept:
            # Notes are stored, so they never quote a label, which can be any text of the file.
            rejected = Counter(bool(run.label) for run in runs if not self.accepts_label(str(run.label)))
            for has_label, count in rejected.items():
                cause = (
                    "labelled with a class that is not in cohort.labels" if has_label else "without a label"
                )
                detail = f"it is {cause}" if len(runs) == 1 else f"{count} run(s) are {cause}"
                result.add_exclusion(result.id, detail)
            runs = [run for run in runs if self.accepts_label(str(run.label))]
        if not any(run.task for run in runs):
            return runs
        tasks = self.source.where.get("task")
        selected = [run for run in runs if run.task.casefold() not in MISSING_NAMES]
        selected = [run for run in selected if not tasks or matches_filter(run.task, tasks)]
        if count := len(runs) - len(selected):
            detail = f"{count} run(s) have no task, or one that is not in cohort.where"
            result.add_exclusion(result.id, detail)
        return selected

    def _cut_repetitions(self, result: PreparedRecord, record: Record, runs: list[LabelRun]) -> Repetitions:
        length = record.values.shape[1]
        if self.source.epoch:
            epochs = [(run, self._compute_epoch(run, record)) for run in runs]
            pairs = [(run, [epoch[:2]]) for run, epoch in epochs if epoch.start >= 0 and epoch.stop <= length]
            cause = "epoch(s) reach past the recording's ends"
        else:
            clipped = [run._replace(start=max(run.start, 0), stop=min(run.stop, length)) for run in runs]
            clipped = [run for run in clipped if run.start < run.stop]
            pairs = list(zip(clipped, timeline.find_exclusive_spans(clipped), strict=True))
            cause = "event(s) last no time; set cohort.epoch to cut an interval around each"
        if count := len(runs) - len(pairs):
            result.add_exclusion(result.id, f"{count} {cause}")
        onset_counts: Counter[int] = Counter()

        def make_origin(onset: int) -> str:
            onset_counts[onset] += 1
            return f"{result.id}#{onset}" + "'" * (onset_counts[onset] - 1)  # events may share an onset

        for run, spans in pairs:
            if spans == [(0, length)] and len(pairs) == 1:
                yield result.id, run._replace(start=0), record
                continue
            origins = [make_origin(run.start), *(make_origin(start) for start, _ in spans[1:])]
            cut_count = run.stop - run.start - sum(stop - start for start, stop in spans)
            if not spans:
                result.add_exclusion(origins[0], "other events overlap all of it")
            elif cut_count and not self.source.epoch:
                result.add_repairs(origins[0], [f"cut {cut_count} samples where another event overlaps it"])
            for origin, (start, stop) in zip(origins, spans, strict=False):
                yield origin, run._replace(start=start), timeline.slice_record(record, start, stop)

    def _compute_epoch(self, run: LabelRun, record: Record) -> LabelRun:
        """Return the `cohort.epoch` interval around `run`. All epochs of a record have equal length."""
        assert self.source.epoch
        rate = self.source.source_rate or record.rate
        if not rate and record.times is not None:
            rate = (len(record.times) - 1) / np.ptp(record.times[np.isfinite(record.times)])
            steps = np.diff(record.times)
            rate = 1 / np.nanmean(steps[steps < 10 / rate])  # excluding gaps
        if not rate:
            raise InputError(UNKNOWN_RATE_MESSAGE)
        start_seconds, stop_seconds = self.source.epoch
        start = run.start + round(start_seconds * rate)
        return run._replace(start=start, stop=start + round((stop_seconds - start_seconds) * rate))

    def _prepare_segments(self, result: PreparedRecord, origin: str, raw: Record) -> list[Segment]:
        """Regularise one repetition and apply the preparation steps. A table row is only checked for NaN."""
        settings, source, length = self.settings, self.source, raw.values.shape[1]
        if source.plugin.kind == "rows":
            if (finite := np.isfinite(raw.values[:, 0])).all():
                return [Segment(raw.values, 0.0)]
            result.add_exclusion(origin, f"it has no value for {raw.channels[int(finite.argmin())]}")
            return []
        if length < MIN_SAMPLES and origin == result.id and not raw.name:
            raise InputError(f"has only {length} samples, so it looks cut off. Restore or remove it.")
        rate = None if settings.has_resample_step else settings.rate or source.plugin.default_rate
        stated_rate = source.source_rate or timeline.get_stated_rate(raw)
        rate = rate or stated_rate
        discrete = get_discrete_mask(raw.channels, source)
        grid = regularise_record(raw, source, rate, discrete=discrete, gaps=self._resolve_gap_policy(raw))
        result.add_repairs(origin, grid.repairs)
        result.source_rate = stated_rate or grid.source_rate or result.source_rate
        if not (segments := grid.segments):
            result.add_exclusion(origin, f"it has under {MIN_SAMPLES} usable samples")
        elif source.epoch:
            rate = segments[0].rate
            duration_error = abs(segments[0].values.shape[1] / rate - length / grid.source_rate)
            if len(segments) > 1 or raw.gaps or duration_error > 2 / min(rate, grid.source_rate):
                result.add_exclusion(origin, "a gap in it would shift the time from its event")
                return []
        for step in (None, *settings.steps):  # None only checks the lengths after regularisation
            inputs, segments = segments, []
            for segment in inputs:
                outputs = _apply_step(step, segment, discrete) if step else [segment]
                outputs = [output for output in outputs if output.values.shape[1] >= MIN_SAMPLES]
                if not outputs:
                    seconds = segment.values.shape[1] / segment.rate
                    purpose = f"`{step.name}`" if step else f"{segment.rate:g} Hz"
                    detail = f"its {seconds:.3g} s are too short for {purpose}"
                    result.add_exclusion(origin + segment.suffix, detail)
                segments += outputs
        if grid.offsets == ((0.0, 0.0),):
            return segments
        return [replace(segment, start=grid.compute_start(segment)) for segment in segments]

    def _select_used_rows(self, raw: Record, segments: list[Segment], result: PreparedRecord) -> Array:
        """Omit the rows that `crop` removes, so that a shared calibration does not count as a copy."""
        if not any(isinstance(step, Crop) for step in self.settings.steps):
            return raw.values
        times = np.arange(raw.values.shape[1]) / result.source_rate
        times = times if raw.times is None else raw.times - np.nanmin(raw.times)
        end = segments[-1].start + segments[-1].values.shape[1] / segments[-1].rate
        return raw.values[:, (times >= segments[0].start) & (times < end)]

    def _resolve_gap_policy(self, record: Record) -> str:
        """Resolve `gaps: auto` to "close" for a drawing that is not windowed, and otherwise to "split"."""
        if self.source.gaps != "auto":
            return self.source.gaps
        is_drawing = self.settings.drawing or record.pen_down is not None
        is_windowed = any(isinstance(step, Window) for step in self.settings.steps)
        return "close" if is_drawing and not is_windowed else "split"


def _parse_target(cell: str) -> float:
    if is_number(cell) and isfinite(target := parse_number(cell)):
        return target
    raise InputError(f"has the target {cell}, which is not a finite number. Correct it, or use cohort.label.")


def _check_bounds(values: Array, low: Array, high: Array, channels: Sequence[str]) -> None:
    if not ((values < low) | (values > high)).any():
        return
    tolerance = 1e-6 * np.abs(values)
    if (outside := np.isfinite(values) & ((values + tolerance < low) | (values - tolerance > high))).any():
        channel, sample = np.argwhere(outside)[0]
        raise InputError(
            f"channel {channels[channel]} is {values[channel, sample]:g} in sample {sample + 1}, outside "
            "cohort.bounds. Widen the bounds, check the unit, or empty the cells that are not measurements."
        )


def _apply_step(step: Step, segment: Segment, discrete: Array) -> list[Segment]:
    """Apply `step`, which may crop or resample the `discrete` channels but not alter their values."""
    outputs = [  # a plug-in's step may leave `start` unset
        output if output.start >= segment.start else replace(output, start=segment.start)
        for output in step.apply(segment)
    ]
    if discrete.any() and len(outputs) == 1 and len(outputs[0].values) == len(discrete):
        [output] = outputs
        if output.rate != segment.rate or output.values.shape == segment.values.shape:
            ratio = segment.rate / output.rate
            values = restore_discrete_channels(output.values, segment.values, ratio, discrete)
            return [replace(output, values=values)]
    return outputs


def _resolve_units(record: Record, source: Source) -> tuple[Sequence[str], Array | None]:
    """Return the channels' units, and the conversion factors to `cohort.units` (None if all are 1)."""
    count = len(record.channels)
    file_units = record.units or [""] * count
    if not source.units:
        return file_units, None
    if isinstance(source.units, dict):
        names = (*record.channels, *record.available_channels)
        for pattern in source.units if source.is_training else ():
            if not any(matches_channel(name, pattern) for name in names):
                raise InputError(f"has no channel that {pattern} in cohort.units fits. Correct or remove it.")
        declared = [
            next((unit for pattern, unit in source.units.items() if matches_channel(name, pattern)), "")
            for name in record.channels
        ]
    else:
        declared = source.units * count if len(source.units) == 1 else source.units
    if len(declared) != count:
        raise InputError(f"has {count} channels for {len(declared)} cohort.units. Give one unit or {count}.")
    units = [unit or file_unit for unit, file_unit in zip(declared, file_units, strict=True)]
    factors = [get_conversion_factor(old or new, new) for old, new in zip(file_units, units, strict=True)]
    if None in factors:
        old, new = file_units[factors.index(None)], units[factors.index(None)]
        raise InputError(f"is in {old}, which cannot be turned into {new}. Correct cohort.units.")
    return units, None if set(factors) == {1} else np.array(factors)[:, None]

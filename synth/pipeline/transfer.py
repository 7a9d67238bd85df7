"""Move the sources of `borrow=` to the training side's device, task by task, and describe what was done."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from synth.cohort.types import Cohort, Traits
from synth.core.arrays import Modes
from synth.core.threads import limit_blas_threads
from synth.decomposition.signatures import MAX_RELATIVE_FREQUENCY, compute_band_centres
from synth.errors import format_names, format_range
from synth.pipeline.external import ExternalSource, map_source_channels, reconcile_signatures
from synth.recipes.training_data import ExternalSignatures
from synth.recipes.transfer.external import measure_signatures
from synth.recipes.transfer.moving import LocalSite, Transfer, move_site
from synth.recipes.transfer.placements import describe_placements
from synth.recipes.transfer.shapes import measure_shape

TRANSFER_REVISION = 1  # part of the id of every dataset that borrows
MAX_LOCAL_RECORDINGS = 2048  # per task; more would not change the class means


def transfer_sources(
    sources: Sequence[ExternalSource], training: Cohort, modes: Sequence[Modes]
) -> tuple[list[ExternalSignatures], list[str]]:
    """Return the moved rows of each source and task with a positive weight, and messages about all."""
    selected: list[ExternalSignatures] = []
    messages: list[str] = []
    sites = _measure_sites(training, modes) if sources else {}
    known_fingerprints = set(training.get_column("fingerprint"))
    for source in sources:
        rows = reconcile_signatures(source, training)
        groups = list(zip(rows.label, rows.task, strict=True))
        unusable = {
            (label, task)
            for label, task in set(groups)
            if task not in sites or label not in sites[task].labels
        }
        if unusable:
            names = format_names(sorted(f"{label} {task}".strip() for label, task in unusable))
            messages.append(
                f"{source.id} also has {names}, which this cohort lacks. "
                "Those are left out; borrow.rename can map a name."
            )
        is_new = np.array([fingerprint not in known_fingerprints for fingerprint in rows.fingerprint])
        if count := np.count_nonzero(~is_new):
            messages.append(f"{source.id} has {count} recordings that are here already. They count once.")
        known_fingerprints |= set(rows.fingerprint) - {""}
        rows = rows.take(np.flatnonzero(is_new & [group not in unusable for group in groups]))
        with limit_blas_threads():
            transfers = {
                task: move_site(rows.take(np.flatnonzero(rows.task == task)), sites[task], source.weight)
                for task in sorted(set(rows.task))
            }
        for transfer in transfers.values():
            if transfer.rows.weight:
                selected.append(replace(transfer.rows, row_offset=sum(map(len, selected))))
        if transfers:
            messages += _describe_transfers(
                source, transfers, rows.centres[0] / MAX_RELATIVE_FREQUENCY, training
            )
    return selected, messages


def _measure_sites(training: Cohort, modes: Sequence[Modes]) -> dict[str, LocalSite]:
    training.require_classes("borrow=")
    recordings, traits, sites = training.recordings, training.traits, {}
    tasks = np.array([recording.get_group("task") for recording in recordings])
    rates, lengths = (np.array([getattr(row, name) for row in recordings]) for name in ("rate", "length"))
    labels, subjects = (np.array(training.get_column(name), object) for name in ("label", "subject"))

    for task in np.unique(tasks).tolist():
        indices = np.flatnonzero(tasks == task)
        centres, step = (
            compute_band_centres(rates[indices], lengths[indices]),
            len(indices) // MAX_LOCAL_RECORDINGS + 1,
        )
        indices = np.concatenate([indices[labels[indices] == label][::step] for label in training.labels])
        # Summing the modes gives the same bytes whether a store is used with or without its raw files.
        signals = [
            item.imf.sum(0, np.float64) + item.residue for item in map(modes.__getitem__, indices.tolist())
        ]
        signatures = measure_signatures(list(zip(signals, rates[indices], strict=True)), centres, traits)
        shapes = np.array([measure_shape(values, is_locked=traits.time_locked) for values in signals])
        sites[task] = LocalSite(traits, centres, signatures, shapes, labels[indices], subjects[indices])
    return sites


def _describe_transfers(
    source: ExternalSource, transfers: dict[str, Transfer], source_rate: float, training: Cohort
) -> list[str]:
    """Return one message per cause of a zero weight, and one about the tasks that are used."""
    messages = []
    for cause in sorted({transfer.zero_weight_cause for transfer in transfers.values()} - {""}):
        tasks = [task for task, transfer in transfers.items() if task and transfer.zero_weight_cause == cause]
        scope = f" in {format_names(tasks)}" if tasks else ""
        remedy = "" if source.weight == 0 else " Set borrow.weight to use it anyway."
        messages.append(f"{source.id} has weight 0{scope}, and gives no sample: {cause}.{remedy}")
    if not (used := [transfer for transfer in transfers.values() if transfer.rows.weight]):
        return messages
    changes = _describe_channels(source, training.traits)
    if not np.isclose(source_rate, rate := min(training.get_column("rate"))):
        changes.append(f"rate {source_rate:.4g} to {rate:.4g} Hz")
    changes.append(f"gain {format_range(np.concatenate([transfer.gain for transfer in used]), 2)}")
    changes += describe_placements(
        np.concatenate([transfer.placements for transfer in used]), training.traits
    )
    weights = format_range((transfer.rows.weight for transfer in used), 2)
    before, after = np.mean([(transfer.distance_before, transfer.distance_after) for transfer in used], 0)
    return [
        *messages,
        f"{source.id} has weight {weights} against 1 for this cohort. Changed: {'; '.join(changes)}; levels, "
        f"spectra and correlations. The labs' class means differed by {before:.2f} within-class standard "
        f"deviations, and still differ by {after:.2f}.",
    ]


def _describe_channels(source: ExternalSource, traits: Traits) -> list[str]:
    source_traits, (indices, factors) = source.artifact.traits, map_source_channels(source, traits)
    pairs = zip(indices, factors, traits.channels, traits.units, strict=True)
    renamed, converted = [], dict[str, None]()
    for index, factor, channel, unit in pairs:
        if source_traits.channels[index] != channel:
            renamed.append(f"{source_traits.channels[index]} as {channel}")
        if factor != 1:
            converted[f"unit {source_traits.units[index]} to {unit}"] = None
    return [*([f"channel {format_names(renamed)}"] if renamed else []), *converted]

"""Adapt a saved model to a cohort of another lab."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from synth.cohort.channels.mapping import ChannelMapping, map_channels
from synth.cohort.readers.names import make_numbered_names
from synth.cohort.types import Cohort, Recording, Traits
from synth.core.arrays import Array
from synth.core.hashing import make_id
from synth.core.memo import clear_memo, enable_memo
from synth.core.progress import print_notice
from synth.errors import InputError, format_names, format_range, suggest_name
from synth.features.base import FEATURES
from synth.pipeline.caveats import get_cohort_caveats
from synth.pipeline.overlap import Lineage
from synth.recipes.transfer.placements import describe_placements, list_placement_groups
from train.adaptation.alignment import UNLABELLED, Alignment, ChannelTransform, align_recordings
from train.adaptation.head import estimate_memberships, fit_class_head, fit_residual_head
from train.adaptation.model import (
    AdaptedModel,
    convert_channels,
    extract_features,
    fit_feature_scaling,
    predict_parent,
)
from train.adaptation.reference import Reference
from train.evaluation.objective import MEAN_KEY
from train.inference import check_targets
from train.inputs import apply_training_steps, get_training_rate
from train.models.base import Fitted, add_key_prefix
from train.models.solvers import use_deterministic_solvers
from train.outliers import UNIT_HINT, compute_extent, explain_outliers
from train.serialization import ModelCard, SavedModel

MIN_REPORTED_LOG_GAIN = 0.1
NO_REFERENCE = {
    "no_reference": "The parent records no class means, so gain and placement were not searched. To search "
    "them, adapt a run that was trained with this version of imfsynth."
}


def adapt_model(parent: SavedModel, cohort: Cohort, rename: Mapping[str, str], *, device: str) -> SavedModel:
    """Fit a model that applies `parent` to recordings like those of `cohort`."""
    if not len(cohort):
        raise InputError("The cohort has no recording to adapt to.")
    if cohort.target_kind != "unknown":
        check_targets(parent, cohort)
    if cohort.traits.kind != (traits := get_input_traits(parent)).kind:
        raise InputError(f"The model reads {traits.kind}, but the cohort has {cohort.traits.kind}.")
    if count := sum(note.detail == "it is without a label" for note in cohort.notes):
        print_notice(
            f"The cohort left out {count} unlabelled recording(s). To use them, set keep_unlabelled."
        )
    lineage = Lineage.from_recordings(cohort.recordings, cohort.collect_sketches()) | parent.lineage
    subjects, settings = cohort.subjects, {**cohort.settings}
    settings.pop("keep_unlabelled", None)
    cohort = apply_training_steps(parent, replace(cohort, settings=settings, notes=()))
    cohort, caveats = _drop_unusable_recordings(cohort)
    traits, mapping = _map_inputs(traits, cohort.traits, rename)
    conversion = {"indices": np.array(mapping.indices), "factors": mapping.factors}
    conversion["rate"] = np.array([get_training_rate(parent) or 0.0])
    first = parent.fits[0].traits
    new_traits = replace(cohort.traits, positive=first.positive, label_type=first.label_type)
    fits, changes = [], []
    for task, recordings in _group_by_task(parent, cohort.recordings).items():
        converted = replace(convert_channels(conversion, cohort.traits, recordings), traits=traits)
        with use_deterministic_solvers(), enable_memo():  # the parent and the head share features
            arrays, alignment = _fit_task(parent, task, converted, device)
        clear_memo()
        arrays |= add_key_prefix("input", conversion)
        changes += [f"{task}: {text}" if task else text for text in _describe_changes(alignment, converted)]
        fits.append(Fitted(parent.objective.classes, new_traits, arrays, task=task))
    model = AdaptedModel(parent=parent)
    weights = [array for fit in fits for array in fit.arrays.values()]
    card = ModelCard(
        id=make_id("run", parent.card.id, cohort.content_hash, model.revision, *weights),
        cohort=cohort.settings,
        parents=(parent.card.id,),
        source_subjects=subjects,
        source_fingerprints=tuple(sorted(lineage.fingerprints)),
        source_rates=tuple(sorted(lineage.rates)),
        marks={**parent.card.marks, **get_cohort_caveats(cohort.traits), **caveats}
        | _describe_adaptation(parent, cohort, changes),
        extent=compute_extent(cohort.recordings),
    )
    return SavedModel(model, tuple(fits), card, lineage.sketches)


def list_labelled_subjects(cohort: Cohort) -> list[str]:
    return sorted({row.subject for row in cohort.recordings if row.label or row.target is not None})


def _describe_changes(alignment: Alignment, cohort: Cohort) -> list[str]:
    changes, gains = [], alignment.transform.gains
    if list_placement_groups(cohort.traits):
        rows = {subject: row for row, subject in enumerate(cohort.get_column("subject"))}.values()
        placements = [alignment.exceptions.get(row, alignment.transform).placement for row in rows]
        changes = describe_placements(np.array(placements), cohort.traits)
    is_scaled = np.abs(np.log(gains)).max() > MIN_REPORTED_LOG_GAIN
    return [*changes, f"amplitudes multiplied by {format_range(gains, 2)}"] if is_scaled else changes


def _describe_adaptation(parent: SavedModel, cohort: Cohort, changes: Sequence[str]) -> dict[str, str]:
    text = (
        f"Adapted from {parent.card.id} to {len(cohort.subjects)} subject(s), of whom "
        f"{len(list_labelled_subjects(cohort))} had labels. Test it on other subjects of their lab."
    )
    text += f" To match the parent's device: {'; '.join(changes)}." if changes else ""
    return {"adapted": text} | ({} if Reference.from_arrays(parent.fits[0].arrays) else NO_REFERENCE)


def get_input_traits(parent: SavedModel) -> Traits:
    """Return the traits that `parent` reads. A fit records only those after the features step."""
    traits = parent.fits[0].traits
    if not parent.card.features:
        return traits
    columns = list(FEATURES.build_plugin(parent.card.features).columns(""))
    channels = tuple(name.removesuffix(f".{columns[0]}") for name in traits.channels[:: len(columns)])
    units = parent.card.cohort.get("units")
    if not isinstance(units, list | tuple):
        units = [units if isinstance(units, str) else ""] * len(channels)
    return Traits(channels, tuple(units))


def _map_inputs(traits: Traits, new: Traits, rename: Mapping[str, str]) -> tuple[Traits, ChannelMapping]:
    """Return the parent's `traits`, with the sensors of `new` if it has none, and their channels in `new`."""
    if unknown := min(rename.keys() - set(new.channels), default=None):
        raise InputError(
            f"rename: the cohort has no channel {unknown}. {suggest_name(unknown, new.channels)}"
        )
    if unknown := min(set(rename.values()) - set(traits.channels), default=None):
        raise InputError(
            f"rename: the model has no channel {unknown}. {suggest_name(unknown, traits.channels)}"
        )
    unnamed = tuple(map(str, make_numbered_names(len(new.channels))))
    if not rename and len(traits.channels) == len(unnamed) and unnamed in (new.channels, traits.channels):
        rename = dict(zip(new.channels, traits.channels, strict=True))
    try:
        mapping = map_channels(new, traits, rename)
    except InputError:
        raise InputError(
            f"The model reads {format_names(traits.format_channels(), max_count=24)}, but the cohort has "
            f"{format_names(new.format_channels(), max_count=24)}. Check cohort.units and cohort.sensors, or "
            "map its channels to the model's with rename."
        ) from None
    if not traits.sensors:
        names = {
            new.channels[index]: name for index, name in zip(mapping.indices, traits.channels, strict=True)
        }
        sensors = [sensor for sensor in new.sensors if names.keys() >= set(sensor.channels)]
        renamed = (
            sensor._replace(channels=tuple(names[name] for name in sensor.channels)) for sensor in sensors
        )
        traits = replace(traits, sensors=tuple(renamed))
    return traits, mapping


def _drop_unusable_recordings(cohort: Cohort) -> tuple[Cohort, dict[str, str]]:
    """Drop the flat recordings, and count them together with those that the model's steps excluded."""
    causes = explain_outliers(cohort.recordings, {}, cohort.traits.channels)
    if all(causes):
        raise InputError("Every recording of the cohort is flat, so there is nothing to adapt to.")
    if not (count := sum(map(bool, causes)) + sum(note.action == "excluded" for note in cohort.notes)):
        return cohort, {}
    recordings = tuple(row for row, cause in zip(cohort.recordings, causes, strict=True) if not cause)
    caveat = f"Adaptation left out {count} recording(s) or window(s), which are flat or too short."
    return replace(cohort, recordings=recordings), {"left_out": caveat}


def _group_by_task(parent: SavedModel, recordings: Sequence[Recording]) -> dict[str, list[Recording]]:
    tasks = sorted({fit.task for fit in parent.fits})
    groups: dict[str, list[Recording]] = {}
    for recording in recordings:
        if (task := "" if "" in tasks else recording.get_group("task")) not in tasks:
            raise InputError(
                f"{recording.origin} has the task {task!r}, but the model knows {format_names(tasks)}. "
                "Set cohort.task, or select those tasks with cohort.where."
            )
        groups.setdefault(task, []).append(recording)
    return dict(sorted(groups.items()))


def _fit_task(
    parent: SavedModel, task: str, cohort: Cohort, device: str
) -> tuple[dict[str, Array], Alignment]:
    """Fit the transform and the head to a `cohort` that has the parent's channels, units and rate."""
    classes, subjects = parent.objective.classes, np.array(cohort.get_column("subject"))
    labels = np.array([classes.index(label) if label else UNLABELLED for label in cohort.get_column("label")])
    fit = max((fit for fit in parent.fits if fit.task == task), key=lambda fit: len(fit.classes))
    alignment = _align_cohort(fit, cohort, labels, classes)
    mapped = replace(cohort, recordings=tuple(map(alignment.transform.apply, cohort.recordings)))
    if not Reference.from_arrays(fit.arrays):
        _check_unit(parent, mapped)
    arrays = add_key_prefix("transform", alignment.transform._asdict())
    outputs = predict_parent(parent, mapped, device=device)  # also checks that the parent can be applied
    if not classes:
        arrays |= {key: fit.arrays[key] for key in fit.arrays.keys() & {MEAN_KEY}}
        if cohort.target_kind == "unknown":
            return arrays, alignment
    scaling = fit_feature_scaling(mapped)
    features = extract_features(scaling, mapped.recordings)
    if not classes:
        head = fit_residual_head(features, cohort.targets - outputs[:, 0], subjects)
    else:
        # Pseudo-labels use each session's own placement, which one recording alone does not reveal.
        placed_outputs, placed_features = outputs.copy(), features.copy()
        if moved := list(alignment.exceptions):
            recordings = tuple(alignment.exceptions[row].apply(cohort.recordings[row]) for row in moved)
            placed_outputs[moved] = predict_parent(
                parent, replace(cohort, recordings=recordings), device=device
            )
            placed_features[moved] = extract_features(scaling, recordings)
        memberships = estimate_memberships(
            placed_features, placed_outputs, alignment.log_likelihoods, labels, subjects
        )
        head = fit_class_head(features, outputs, memberships, labels, subjects)
    return arrays | add_key_prefix("features", scaling) | add_key_prefix("head", head), alignment


def _check_unit(parent: SavedModel, cohort: Cohort) -> None:
    """Without a reference, another unit or level cannot be corrected."""
    causes = explain_outliers(cohort.recordings, parent.card.extent, cohort.traits.channels)
    if 2 * len(causes := [cause for cause in causes if cause.endswith(UNIT_HINT)]) > len(cohort):
        raise InputError(
            f"The run records no class means to match, and the cohort is outside its range: {causes[0]}. "
            "Declare cohort.units, or train the run again with this version of imfsynth."
        )


def _align_cohort(fit: Fitted, cohort: Cohort, labels: Array, classes: Sequence[str]) -> Alignment:
    if (reference := Reference.from_arrays(fit.arrays)) is None:
        return Alignment(ChannelTransform.create_identity(len(cohort.traits.channels)), {})
    if len(reference.means) == len(classes):
        return align_recordings(reference, cohort.recordings, cohort.traits, labels)
    alignment = align_recordings(
        reference, cohort.recordings, cohort.traits, np.full(len(labels), UNLABELLED)
    )
    return alignment._replace(log_likelihoods=None)  # its strata are not the classes

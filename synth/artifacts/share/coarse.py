"""The coarse signature pack: class statistics of the samples of `recipe=private`, with the same guarantee."""

from collections import Counter
from dataclasses import replace

import numpy as np

from synth.cohort.types import Cohort, Provenance, Recording
from synth.core.hashing import make_id
from synth.core.progress import print_notice
from synth.errors import InputError, format_names
from synth.recipes.engine import fit_recipe
from synth.recipes.private.recipe import DEFAULT_DELTA, PARAMETERS_KEY, Private
from synth.recipes.training_data import DonorPool, ExternalSignatures
from synth.recipes.transfer.external import MIN_POINTS, aggregate_signatures, extract_signatures

DEFAULT_EPSILON, DEFAULT_MIN_SUBJECTS = 8.0, 5
SAMPLES_PER_GROUP = 48


def compute_coarse_signatures(
    cohort: Cohort, *, min_subjects: int | None, epsilon: float | None, delta: float | None
) -> tuple[ExternalSignatures, Provenance]:
    """Return the rows and the provenance of a pack. Only the private fit reads the recordings of `cohort`."""
    min_subjects, traits = min_subjects or DEFAULT_MIN_SUBJECTS, cohort.traits
    budget = {"epsilon": DEFAULT_EPSILON if epsilon is None else epsilon}
    budget["delta"] = DEFAULT_DELTA if delta is None else delta
    sample_count = SAMPLES_PER_GROUP * max(len(cohort.list_groups("task")), 1)
    recipe = Private.from_mapping({"name": "private", "per_class": sample_count, **budget})
    is_continuous = ~np.isin(traits.channels, traits.discrete)
    fitted = fit_recipe(recipe, DonorPool(_select_channels(cohort, is_continuous)), seed=0)

    fitted.generator.max_length = max(fitted.max_length, MIN_POINTS)  # a small cohort's length is unreliable
    samples: list[Recording] = []
    for batch in fitted.batches():
        values = np.zeros((len(batch), len(is_continuous), fitted.max_length), np.float32)
        values[:, is_continuous] = batch.values
        for index, signal in enumerate(values):
            name, task = str(len(samples)), "" if batch.tasks is None else batch.tasks[index]
            samples.append(
                Recording(name, name, batch.label, signal, batch.rates[index], name, name, {"task": task})
            )
    rows = aggregate_signatures(extract_signatures(Cohort(tuple(samples), traits)), 1)

    data = fitted.data  # it has one placeholder per estimated subject of each class and task
    sizes = Counter(
        (name * bool(cohort.labels), task)
        for name, members in data.members.items()
        for task in data.tasks[members]
    )
    rows = replace(rows, count=np.array([sizes[group] for group in zip(rows.label, rows.task, strict=True)]))
    if (is_omitted := rows.count < min_subjects).all():  # noise alone must not make the pack empty
        is_omitted = rows.count + 3 * data.parameters[PARAMETERS_KEY]["group_weight_std"] < min_subjects
    if is_omitted.all():
        raise InputError(
            f"No class has {min_subjects} subjects in one task by the noisy counts, so a coarse pack is "
            "empty. Lower least, or pack --signatures."
        )
    if is_omitted.any():
        print_notice(
            f"Left out, for a noisy count under {min_subjects}: {format_names(rows.name[is_omitted])}."
        )
    rows = rows.take(np.flatnonzero(~is_omitted))
    settings = {"signatures": {"coarse": True, "least": min_subjects, **budget}}
    marks = {f"privacy_{number}": text for number, text in enumerate(fitted.generator.warnings, 1)}
    return rows, Provenance(make_id("sig", *rows.signatures, settings), settings, marks=marks)


def _select_channels(cohort: Cohort, mask: np.ndarray) -> Cohort:
    """Keep the channels in `mask`. A signature has no discrete channel, and a pack no numeric target."""
    traits = cohort.traits
    channels, units = (tuple(np.array(names)[mask].tolist()) for names in (traits.channels, traits.units))
    bounds = tuple(bound for bound in traits.bounds if bound.channel in channels)
    return replace(
        cohort,
        recordings=tuple(replace(row, values=row.values[mask], target=None) for row in cohort.recordings),
        traits=replace(traits, channels=channels, units=units, bounds=bounds, discrete=(), sensors=()),
    )

"""The dataset: synthetic samples, and the donors of each sample."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from synth.artifacts.format.artifact import Artifact
from synth.artifacts.format.covariates import add_covariates
from synth.artifacts.format.keys import find_default_key
from synth.artifacts.format.writer import ArtifactWriter
from synth.cohort.types import Cohort, Note, Provenance, Traits
from synth.core.arrays import NO_DONOR, Array, Batch
from synth.errors import InputError

# The coordinate of each optional field of Batch.
_OPTIONAL_FIELDS = {"tasks": "task", "subjects": "subject", "targets": "target"}


def write_dataset(
    destination: Path | None,
    batches: Iterable[Batch],
    *,
    traits: Traits,
    donors: Sequence[tuple[str, ...]],
    external_donors: Sequence[tuple[str, ...]] = (),
    notes: Iterable[Note] = (),
    sketches: Mapping[str, Array] | None = None,
    sample_count: int,
    slot_count: int,
    max_length: int,
    build_provenance: Callable[[set[int]], Provenance],
) -> Artifact:
    """Stream `batches` to the directory `destination`, or collect them in memory if it is None.

    `donors` and `external_donors` are the (name, subject, ...) tuples that the batches index.
    `build_provenance` receives the indices into `donors` that were used.
    """
    writer, channel_count, max_length = ArtifactWriter(destination), len(traits.channels), max(max_length, 1)
    if traits.kind == "rows":
        stream = writer.add_stream("features", sample=sample_count, feature=channel_count)
        writer.add_coordinates("feature", {"feature": np.array(traits.channels, object)})
    else:
        stream = writer.add_stream("signal", sample=sample_count, channel=channel_count, time=max_length)
    dtypes = {"label": object, "length": np.int64, "rate": np.float64}
    coordinates = {name: np.empty(sample_count, dtype) for name, dtype in dtypes.items()}
    indices, external_indices = np.full((2, sample_count, slot_count), NO_DONOR)
    rows, covariates = slice(0, 0), list[Mapping[str, Any]]()
    for batch in batches:
        _check_batch(batch, max_length)
        stream.append_rows(batch.values[..., 0] if traits.kind == "rows" else batch.values[..., :max_length])
        rows = slice(rows.stop, rows.stop + len(batch))
        for name, values in {"label": batch.label, "length": batch.lengths, "rate": batch.rates}.items():
            coordinates[name][rows] = values
        for field, name in _OPTIONAL_FIELDS.items():
            if (values := getattr(batch, field)) is not None:
                if name not in coordinates:
                    fill_value = np.nan if name == "target" else np.array("", object)
                    coordinates[name] = np.full(sample_count, fill_value)
                coordinates[name][rows] = values
        covariates.extend([{}] * len(batch) if batch.covariates is None else batch.covariates)
        indices[rows, : batch.donors.shape[1]] = batch.donors
        if batch.external_donors is not None:
            external_indices[rows, : batch.external_donors.shape[1]] = batch.external_donors

    names, subjects = np.full((2, sample_count, slot_count), "", object)
    for table, table_indices in ((donors, indices), (external_donors, external_indices)):
        is_used = table_indices != NO_DONOR
        pairs = np.array([donor[:2] for donor in table], object).reshape(-1, 2)
        names[is_used], subjects[is_used] = pairs[table_indices[is_used]].T
    writer.add_variables(("sample", "slot"), {"donor": names, "donor_subject": subjects})
    writer.add_coordinates("sample", coordinates)
    provenance = build_provenance(set(np.unique(indices).tolist()) - {NO_DONOR})
    attributes = {"covariates": add_covariates(writer, "sample", covariates)} if any(covariates) else None
    return writer.build_artifact(provenance, traits, notes, sketches or {}, attributes)


def _check_batch(batch: Batch, max_length: int) -> None:
    if np.count_nonzero(np.isfinite(batch.values)) != batch.values.shape[1] * batch.lengths.sum():
        raise InputError(
            f"The recipe gave NaN or infinity in a sample{batch.label and f' of class {batch.label}'}, or "
            "numbers past its length. Lower recipe.strength, or choose another recipe."
        )
    if not np.all((batch.lengths >= 1) & (batch.lengths <= max_length) & (batch.rates >= 0)):
        raise InputError(f"The recipe gave a negative rate, or a length outside 1 to {max_length}. Check it.")


def iter_signals(dataset: Artifact) -> Iterator[Array]:
    """Yield each sample as a read-only (channel, time) array without padding. A row has one time point."""
    samples = chain.from_iterable(map(np.atleast_3d, dataset.iter_blocks(dataset.main_variable)))
    return (sample[:, :length] for sample, length in zip(samples, dataset["length"], strict=True))


def iter_batches(dataset: Artifact, training_cohort: Cohort) -> Iterator[Batch]:
    """Yield batches of one label each. A donor that is not in `training_cohort` becomes NO_DONOR."""
    indices = {recording.id: index for index, recording in enumerate(training_cohort.recordings)}
    if dataset.is_packed and (key := find_default_key()):  # the project may have packed it
        indices |= {key.make_pseudonym("r", name): index for name, index in indices.items()}
    donors = np.vectorize(lambda name: indices.get(name, NO_DONOR), otypes=[np.int64])(dataset["donor"])
    columns = {"lengths": dataset["length"], "rates": dataset["rate"], "donors": donors}
    columns |= {field: dataset[name] for field, name in _OPTIONAL_FIELDS.items() if name in dataset.shapes}
    blocks = map(np.atleast_3d, dataset.iter_blocks(dataset.main_variable))
    for (block_start, block_stop), values in zip(
        dataset.list_blocks(dataset.main_variable), blocks, strict=True
    ):
        labels = dataset["label"][block_start:block_stop]
        for start, stop in pairwise([0, *np.flatnonzero(labels[1:] != labels[:-1]) + 1, len(labels)]):
            fields = {field: column[block_start:][start:stop].copy() for field, column in columns.items()}
            yield Batch(labels[start], values[start:stop].copy(), **fields)

"""The IMF store: the recordings of a cohort, each as its modes and a residue."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from synth.artifacts.format.artifact import READ_AHEAD_BYTES, Artifact, count_rows
from synth.artifacts.format.covariates import add_covariates
from synth.artifacts.format.opening import ArtifactSource, open_artifact
from synth.artifacts.format.writer import ArtifactWriter
from synth.cohort.types import Cohort, Provenance, Recording, get_group_name
from synth.cohort.validation import validate_cohort
from synth.core.arrays import Array, LazySequence, Modes
from synth.core.progress import track_progress
from synth.core.threads import parallel_imap, parallel_map
from synth.features.spectral import compute_centre_frequencies, compute_mode_energies

_TEXT_FIELDS = ("subject", "label", "fingerprint", "origin")


@dataclass(frozen=True)
class StoreContents:
    cohort: Cohort  # the values of each recording are the sum of its modes and residue
    modes: Sequence[Modes]  # read lazily
    provenance: Provenance


def write_store(
    destination: Path | None,
    cohort: Cohort,
    modes: Sequence[Modes],
    provenance: Provenance,
    max_modes: int | None = None,
) -> Artifact:
    """Stream a store to the directory `destination`, or build it in memory if that is None.

    The chunk shape depends on the largest mode count, so `modes` is read twice unless `max_modes` gives it.
    """
    recordings, writer = cohort.recordings, ArtifactWriter(destination)
    if max_modes is None:
        max_modes = max((len(decomposition.capped) for decomposition in modes), default=0)

    def prepare_rows(index: int) -> tuple[Array, Array, dict[str, Array]]:
        decomposition = modes[index]
        padded = np.zeros((1, max_modes, *decomposition.residue.shape), np.float32)
        imf = padded[0, : len(decomposition.imf)]
        imf[:] = decomposition.imf
        summary = {
            "centre_frequency": compute_centre_frequencies(imf, recordings[index].rate),
            "energy": compute_mode_energies(imf),
            "capped": decomposition.capped,
        }
        return padded, decomposition.residue[None], summary

    max_length = max((recording.length for recording in recordings), default=1)
    signal_sizes = {"channel": len(cohort.traits.channels), "time": max_length}
    imf_stream = writer.add_stream("imf", recording=len(cohort), mode=max_modes, **signal_sizes)
    residue_stream = writer.add_stream("residue", recording=len(cohort), **signal_sizes)
    chunk_size = count_rows((len(cohort), max_modes + 1, *signal_sizes.values()), READ_AHEAD_BYTES)
    rows, summaries = parallel_imap(prepare_rows, range(len(cohort)), chunk_size=chunk_size), []
    for imf, residue, summary in track_progress(rows, "Writing the store", len(cohort)):
        imf_stream.append_rows(imf)
        residue_stream.append_rows(residue)
        summaries.append(summary)

    mode_counts = np.array([len(summary["capped"]) for summary in summaries], np.int64)
    for name, fill_value in {"centre_frequency": np.nan, "energy": 0.0, "capped": False}.items():
        table = np.full((len(cohort), max_modes), fill_value)
        for row, summary in zip(table, summaries, strict=True):
            row[: len(summary[name])] = summary[name]
        writer.add_variables(("recording", "mode"), {name: table})
    acquisitions = [json.dumps(dict(recording.acquisition), default=float) for recording in recordings]
    writer.add_variables(("recording",), {"acquisition": np.array(acquisitions, object)})
    dtypes = {**dict.fromkeys(("id", *_TEXT_FIELDS), object), "length": np.int64, "rate": np.float64}
    if cohort.target_kind == "number":
        dtypes["target"] = np.float64
    if any(recording.start for recording in recordings):
        dtypes["start"] = np.float64
    columns = {name: np.array([getattr(row, name) for row in recordings], dtypes[name]) for name in dtypes}
    writer.add_coordinates("recording", {"recording": columns.pop("id"), "n_modes": mode_counts, **columns})
    attributes = {"covariates": add_covariates(writer, "recording", cohort.get_column("covariates"))}
    return writer.build_artifact(provenance, cohort.traits, cohort.notes, cohort.sketches, attributes)


def read_modes(store: Artifact) -> Sequence[Modes]:
    def load_modes(index: int) -> Modes:
        mode_count, length = store["n_modes"][index], store["length"][index]
        return Modes(
            store.read_rows("imf", index, index + 1)[0, :mode_count, :, :length].copy(),
            store.read_rows("residue", index, index + 1)[0, :, :length].copy(),
            store["capped"][index, :mode_count].copy(),
        )

    return LazySequence(len(store), load_modes)


def read_store(source: ArtifactSource) -> StoreContents:
    store = open_artifact(source, kind="store")
    modes, provenance = read_modes(store), store.provenance
    columns = {name: values.tolist() for name, values in store.variables.items() if values.ndim == 1}
    optional_names = (columns.keys() & {"target", "start"}) - set(store.attributes["covariates"].values())
    field_names = (*_TEXT_FIELDS, "rate", *optional_names)

    def read_block(bounds: tuple[int, int]) -> list[Recording]:
        blocks = (store.read_rows(name, *bounds) for name in ("imf", "residue"))  # a read has a high overhead
        return list(map(build_recording, range(*bounds), *blocks, strict=True))

    def build_recording(index: int, imf: Array, residue: Array) -> Recording:
        mode_count, length = columns["n_modes"][index], columns["length"][index]
        values = imf[:mode_count, :, :length].sum(axis=0, dtype=np.float64) + residue[:, :length]
        covariates = {name: columns[column][index] for name, column in store.attributes["covariates"].items()}
        return Recording(
            id=columns["recording"][index],
            values=values.astype(np.float32),
            covariates={name: covariates[name] for name in covariates if get_group_name(covariates, name)},
            acquisition=json.loads(columns["acquisition"][index]),
            **{name: columns[name][index] for name in field_names},
        )

    recordings = tuple(chain.from_iterable(parallel_map(read_block, store.list_blocks("imf"))))
    settings = provenance.settings.get("cohort", {})
    cohort = validate_cohort(Cohort(recordings, store.traits, settings, store.notes, store.sketches))
    return StoreContents(replace(cohort, sketches=cohort.collect_sketches()), modes, provenance)

"""A dataset followed by the real windows of its split, for `export --with-real`."""

from dataclasses import replace
from typing import Any

import numpy as np

from synth.artifacts.format.artifact import Artifact
from synth.artifacts.format.copies import COPY_COORDINATE, find_copied_samples
from synth.artifacts.format.keys import PackKey
from synth.artifacts.share.allow_list import SharedDataset
from synth.cohort.types import Cohort
from synth.core.arrays import Array

TRAIN, TEST, REAL, SYNTHETIC = "train", "test", "real", "synthetic"
ROLE_COLUMNS = ("split", "subject", "origin")


class _ExtendedDataset(Artifact):
    """The samples of `source`, then one row per real recording, which is its own donor."""

    def __init__(self, source: Artifact, training: Cohort, held_out: Cohort) -> None:
        self._source, self._recordings = source, (*training.recordings, *held_out.recordings)
        recordings, sample_count = self._recordings, len(source)
        names = {"label", "length", "rate", "target"} & source.variables.keys()
        real: dict[str, Any] = {name: [getattr(row, name) for row in recordings] for name in names}
        if "task" in source.variables:
            real["task"] = [row.get_group("task") for row in recordings]
        unused_slots = [""] * (source.sizes["slot"] - 1)
        real["donor"] = [[row.id, *unused_slots] for row in recordings]
        real["donor_subject"] = [[row.subject, *unused_slots] for row in recordings]
        self.variables = {
            name: np.concatenate([values, np.array(real[name], values.dtype)]) if name in real else values
            for name, values in source.variables.items()
            if name in real or "sample" not in source.dimensions[name]
        }
        _, *row_shape = source.shapes[source.main_variable]
        if "time" in source.sizes:
            row_shape[-1] = max(row_shape[-1], *real["length"])
        shapes = {name: values.shape for name, values in self.variables.items()}
        shapes[source.main_variable] = (sample_count + len(recordings), *row_shape)
        super().__init__(source.location, source.attributes, source.dimensions, shapes)
        subjects = {*source.provenance.source_subjects, *training.subjects, *held_out.subjects}
        self.provenance = replace(source.provenance, source_subjects=tuple(sorted(subjects)))
        self.sketches = {}

    def read_rows(self, name: str, start: int, stop: int) -> Array:
        rows = np.full((stop - start, *self.shapes[name][1:]), np.nan, np.float32)
        padded, boundary = np.atleast_3d(rows), len(self._source)
        if start < boundary:
            samples = np.atleast_3d(self._source.read_rows(name, start, min(stop, boundary)))
            padded[: len(samples), :, : samples.shape[2]] = samples
        for index in range(max(start, boundary), stop):
            recording = self._recordings[index - boundary]
            padded[index - start, :, : recording.length] = recording.values
        return rows

    def open_streamed_arrays(self) -> dict[str, Any]:
        return {
            name: (self.dimensions[name], self.read_rows(name, 0, len(self))) for name in self.streamed_names
        }


def share_with_real_windows(
    dataset: Artifact, training: Cohort, held_out: Cohort, key: PackKey | None
) -> SharedDataset:
    """Return the shared form of `dataset` and both partitions, with the `ROLE_COLUMNS` as variables."""
    shared = SharedDataset(_ExtendedDataset(dataset, training, held_out), key)
    counts = len(dataset), len(training), len(held_out)
    synthetic_subjects = SharedDataset(dataset, key).variables.get("subject", np.full(counts[0], "", object))
    shared.variables |= {
        "split": np.repeat(np.array([TRAIN, TRAIN, TEST], object), counts),
        "subject": np.concatenate([synthetic_subjects, shared["donor_subject"][counts[0] :, 0]]),
        "origin": np.repeat(np.array([SYNTHETIC, REAL, REAL], object), counts),
        COPY_COORDINATE: np.pad(find_copied_samples(dataset), (0, sum(counts[1:]))),
    }
    return shared


def describe_real_windows(dataset: Artifact) -> list[str]:
    """Return the warning of an export with real windows, or nothing for any other dataset."""
    if "origin" not in dataset.variables:
        return []

    def count_windows(split: str) -> str:
        subjects = dataset["subject"][(dataset["origin"] == REAL) & (dataset["split"] == split)]
        return f"{len(subjects)} windows of {len(set(subjects))} subjects"

    return [
        f"This export holds real recordings: {count_windows(TRAIN)} for training, and {count_windows(TEST)} "
        f"held out. No privacy guarantee covers them. Train only on the rows whose split is {TRAIN}."
    ]

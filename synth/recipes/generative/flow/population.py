"""The population model: a kernel mixture over subjects, and over the windows of each subject.

A cell is a stratum in one task. In each cell, a synthetic subject is a convex combination of three similar
real subjects, plus a fraction of the difference between two random ones. Each of its windows combines a
random window of the first of the three with the most similar window of each of the others.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from synth.core.arrays import Array

PARTNER_COUNT, NEIGHBOUR_COUNT = 2, 5
ANCHOR_WEIGHTS = (0.5, 0.8)  # the range of the first real subject's weight
OFFSET_SCALE = 0.3
MIN_SHARED_SUBJECTS = 0.25  # fraction of the smaller stratum, above which subjects belong to both strata


class Subject(NamedTuple):
    """A synthetic subject."""

    number: int
    sources: Array  # real subjects, the anchor first
    weights: Array
    contrast: Array  # the two real subjects whose difference is added


class Blend(NamedTuple):
    """One window of a synthetic subject, as a linear combination of recordings."""

    rows: Array  # one recording of each source
    weights: Array
    added_rows: Array
    subtracted_rows: Array

    def combine_rows(self, table: Array) -> Array:
        offset = table[self.added_rows].mean(0) - table[self.subtracted_rows].mean(0)
        return self.weights @ table[self.rows] + OFFSET_SCALE * offset


def link_strata(subjects: Sequence[Array]) -> list[int]:
    """Label the groups of strata that share `subjects`. Activities do, whereas diagnoses do not."""
    groups = list(range(len(subjects)))
    for first, first_subjects in enumerate(subjects):
        for second, second_subjects in enumerate(subjects[:first]):
            shared_count = len(np.intersect1d(first_subjects, second_subjects))
            if shared_count > MIN_SHARED_SUBJECTS * min(len(first_subjects), len(second_subjects)):
                merged = groups[first], groups[second]
                groups = [min(merged) if group in merged else group for group in groups]
    return groups


def _group_rows(rows: Array, keys: Array) -> dict[int, Array]:
    rows = rows[np.argsort(keys[rows], kind="stable")]
    distinct_keys, starts = np.unique(keys[rows], return_index=True)
    return dict(zip(distinct_keys.tolist(), np.split(rows, starts[1:]), strict=True))


class Population:
    """The real subjects of some cells. Subjects are similar if they deviate alike from the cells' means."""

    def __init__(
        self, rows: Array, subjects: Array, cells: Array, embeddings: Array, rng: np.random.Generator
    ) -> None:
        """`rows` selects the recordings to use from `subjects`, `cells` and `embeddings`."""
        self.embeddings, self.rows = embeddings, _group_rows(rows, subjects)
        self.windows: dict[int, dict[int, Array]] = {}  # by cell and subject
        deviations = embeddings.copy()
        for cell, members in _group_rows(rows, cells).items():
            deviations[members] -= deviations[members].mean(0)
            self.windows[cell] = _group_rows(members, subjects)
        self.subjects = rng.permutation(list(self.rows))
        self.centres = np.array([deviations[self.rows[subject]].mean(0) for subject in self.subjects])

    def count_typical_windows(self, cell: int) -> int:
        return int(np.median(list(map(len, self.windows[cell].values()))))

    def get_first_rows(self, subject: Subject) -> Array:
        return np.array([self.rows[source][0] for source in subject.sources])

    def draw_subject(self, number: int, rng: np.random.Generator) -> Subject:
        """Consecutive values of `number` take each real subject as the anchor in turn."""
        anchor = number % len(self.subjects)
        distances = np.linalg.norm(self.centres - self.centres[anchor], axis=1)
        distances[anchor] = np.inf
        neighbours = np.argsort(distances, kind="stable")[: np.clip(len(distances) - 1, 1, NEIGHBOUR_COUNT)]
        sources = self.subjects[np.r_[anchor, np.resize(rng.permutation(neighbours), PARTNER_COUNT)]]
        weight = rng.uniform(*ANCHOR_WEIGHTS)
        weights = np.r_[weight, (1 - weight) * rng.dirichlet(np.ones(PARTNER_COUNT))]
        return Subject(number, sources, weights, np.resize(rng.permutation(self.subjects), 2))

    def draw_blend(self, subject: Subject, cell: int, rng: np.random.Generator) -> Blend:
        windows = self.windows[cell]

        def get_windows(source: int, offset: int) -> Array:
            """A real subject without a recording in `cell` has the same substitute in every window."""
            return windows[
                source if source in windows else list(windows)[(subject.number + offset) % len(windows)]
            ]

        rows = [rng.choice(get_windows(subject.sources[0], 0))]
        for source in subject.sources[1:]:
            candidates = get_windows(source, source)
            distances = np.linalg.norm(self.embeddings[candidates] - self.embeddings[rows[0]], axis=1)
            rows.append(candidates[distances.argmin()])
        return Blend(
            np.array(rows),
            subject.weights,
            *map(get_windows, subject.contrast, subject.contrast, strict=True),
        )

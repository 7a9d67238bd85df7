"""A cohort together with its training and held-out partitions."""

from dataclasses import dataclass
from functools import cached_property

from synth.cohort.prepare.balance import balance_classes
from synth.cohort.splits import Splitter
from synth.cohort.types import Cohort, Split
from synth.core.hashing import compute_digest
from synth.errors import InputError


@dataclass(frozen=True, repr=False)
class SplitCohort:
    """A cohort with its two partitions, from `synth.split`.

    Attributes
    ----------
    training, held_out : Cohort
        Only `training` supplies modes or is fitted on. It is balanced if `cohort.balance` is set.
    cohort : Cohort
        All recordings.

    Examples
    --------
    >>> import synth
    >>> split = synth.split(synth.example_cohort())
    >>> set(split.training.subjects) & set(split.held_out.subjects)
    set()
    """

    cohort: Cohort
    splitter: Splitter
    indices: Split
    training: Cohort
    held_out: Cohort

    def __repr__(self) -> str:
        parts = (self.training, self.held_out)
        training, held_out = (f"{len(part)} recordings of {len(part.subjects)} subjects" for part in parts)
        return f"{self.splitter.name}: trains on {training}, and holds out {held_out}."

    @property
    def within_subject(self) -> bool:
        return self.indices.within_subject

    @cached_property
    def id(self) -> str:
        """A hash without the values, whose last bits differ between a cohort's files and its store."""
        members = [
            [recording.id, recording.subject, recording.label or recording.target, recording.fingerprint]
            for recording in self.cohort.recordings
        ]
        partitions = [list(map(int, indices)) for indices in (self.indices.train, self.indices.test)]
        return compute_digest(members, dict(self.cohort.settings), self.splitter.dump_settings(), partitions)


class AllFolds(tuple[SplitCohort, ...]):
    """The result of `fold="all"`: one split for each fold."""

    @property
    def training(self) -> Cohort:
        raise InputError('fold="all" stands for several splits. Take one, as in split[0], or set fold=0.')

    held_out = training


def split_cohort(cohort: Cohort, splitter: Splitter) -> SplitCohort:
    if splitter.dump_settings().get("fold") == "all":
        raise InputError("split.fold=all serves `train` only. Choose one fold, such as split.fold=0.")
    if cohort.labels and cohort.settings.get("keep_unlabelled"):
        raise InputError("cohort.keep_unlabelled=true serves `adapt` only. Drop it to split or train.")
    indices = splitter.split_and_subsample(cohort)
    training = balance_classes(cohort.select_recordings(indices.train), splitter.seed)
    return SplitCohort(cohort, splitter, indices, training, cohort.select_recordings(indices.test))


def list_splits(cohort: Cohort, splitter: Splitter) -> list[SplitCohort]:
    """Return one split per fold if `splitter.fold` is "all", and otherwise a single split."""
    if splitter.dump_settings().get("fold") != "all":
        return [split_cohort(cohort, splitter)]
    folds = range(splitter.folds(cohort))
    return [split_cohort(cohort, splitter.model_copy(update={"fold": fold})) for fold in folds]

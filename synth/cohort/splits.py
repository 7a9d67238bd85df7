"""Splitters, which partition a cohort. A split depends only on the seed, ids, strata and duplicates."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import replace
from itertools import chain
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator
from pydantic.alias_generators import to_snake

from synth.cohort.folds import assign_folds, find_separable_groups, shuffle_groups
from synth.cohort.types import Cohort, Split, strip_store_prefix
from synth.config.project import find_preset
from synth.core.plugins import Plugin, Registry
from synth.core.progress import print_notice
from synth.core.settings import OneOrMore
from synth.errors import InputError, format_names, suggest_name


class Splitter(Plugin):
    """Base class of splits. A subclass implements `split`."""

    seed: int = 0  # follows the top-level `seed` unless set
    join_copies: bool = True  # subjects who share a recording stay in one partition
    used: float = Field(default=1, gt=0, le=1)  # the fraction of the training subjects that is trained on

    @abstractmethod
    def split(self, cohort: Cohort) -> Split:
        """Return the indices of the training and the test recordings."""

    def dump_settings(self) -> dict[str, Any]:
        return {key: value for key, value in super().dump_settings().items() if (key, value) != ("used", 1)}

    def split_and_subsample(self, cohort: Cohort) -> Split:
        """Split, and keep the fraction `used` of the training subjects. These subsets are nested."""
        split = self.split(cohort)
        if self.used == 1:
            return split
        seed = self.seed + 1
        sampler = Fraction(name="used", train_fraction=self.used, seed=seed, join_copies=self.join_copies)
        subset = sampler.split(cohort.select_recordings(split.train)).train
        return replace(split, train=tuple(split.train[index] for index in subset))

    def folds(self, cohort: Cohort) -> int:
        """Return the number of splits that `fold=all` expands to."""
        return self.dump_settings()["k"]

    def _explain_copies(self, cohort: Cohort) -> str:
        """Name the largest set of subjects that copies keep in one partition, and the remedy, if any."""
        origins: dict[str, dict[str, str]] = defaultdict(dict)  # by canonical fingerprint and subject
        for recording in cohort.recordings if self.join_copies else ():
            canonical = cohort.canonical_fingerprints[recording.fingerprint]
            origins[canonical].setdefault(recording.subject, recording.origin)
        if len(copies := max(origins.values(), key=len, default={})) < 2:
            return ""
        names = format_names((f"{origin} ({subject})" for subject, origin in copies.items()), max_count=4)
        return (
            f"The recordings {names} are copies in whole or in part, so their {len(copies)} subjects stay in "
            "one partition. Remove the copies. Cut off a shared stretch, such as a calibration, with "
            "`{name: crop, start: SECONDS}` in cohort.prepare, or accept it with split.join_copies=false."
        )

    def _make_split(self, cohort: Cohort, train: Iterable[int], test: Iterable[int]) -> Split:
        split = Split(tuple(sorted(train)), tuple(sorted(test)))
        if not split.test:
            remedy = self._explain_copies(cohort) or "Add subjects, or use split=within_subject or split=all."
            count = len(cohort.subjects)
            raise InputError(f"split={self.name} holds nobody out of these {count} subjects. {remedy}")
        if untrained := set(cohort.labels) - {cohort.recordings[index].label for index in split.train}:
            remedy = "Add subjects to it, change the split, or exclude the class with cohort.labels."
            cause = f"split={self.name} leaves class {min(untrained)} nothing to train on"
            raise InputError(f"{cause}. {self._explain_copies(cohort) or remedy}")
        if not split.train:
            raise InputError(f"split={self.name} leaves nothing to train on. Hold out fewer subjects.")
        return split


class Quota(Splitter):
    @abstractmethod
    def compute_quota(self, total: int) -> int:
        """Return the number of training subjects for a stratum of `total` subjects."""

    def split(self, cohort: Cohort) -> Split:
        def select_partition(counts: list[int], total: int, member_count: int) -> int:
            return int(counts[0] + member_count / 2 > self.compute_quota(total) and counts[0] > 0)

        groups = shuffle_groups(find_separable_groups(cohort, join_copies=self.join_copies), self.seed)
        return self._make_split(cohort, *assign_folds(groups, 2, self.seed, select_partition))


class Fraction(Quota):
    """Trains on a fraction of each stratum's subjects. With one seed, the training sets are nested."""

    train_fraction: float = Field(0.5, gt=0, lt=1)  # of each stratum's subjects

    def compute_quota(self, total: int) -> int:
        return min(int(self.train_fraction * total + 0.5), total - 1)


class Count(Quota):
    """Trains on a fixed number of subjects from every stratum."""

    subjects: PositiveInt = 7  # training subjects per stratum

    def compute_quota(self, total: int) -> int:
        if self.subjects >= total:
            cause = f"leaves nobody to test in a class of {total}"
            raise InputError(f"split.subjects={self.subjects} {cause}. Lower it.")
        return self.subjects


class Folds(Splitter):
    """Stratified cross-validation over subjects in `k` folds, of which `fold` is held out."""

    k: int = Field(5, ge=2, le=10_000)  # the number of folds
    fold: NonNegativeInt | Literal["all"] = 0  # the fold to hold out, from 0, or `all` for each in turn

    within_subject: ClassVar[bool] = False

    @model_validator(mode="after")
    def _check_fold(self) -> Self:
        if self.fold != "all" and self.fold >= self.k:
            raise ValueError(f"split.fold={self.fold} does not exist. Choose from 0 to {self.k - 1}, or all.")
        return self

    def split(self, cohort: Cohort) -> Split:
        if self.fold == "all":
            raise InputError(f"split.fold=all stands for {self.k} splits. Choose one with split.fold=0.")
        groups = find_separable_groups(cohort, self.within_subject, join_copies=self.join_copies)
        if self.k > len(groups):
            members = "repetitions" if self.within_subject else "subjects"
            remedy = self._explain_copies(cohort) or "Lower it."
            raise InputError(f"split.k={self.k} is more than the {len(groups)} separate {members}. {remedy}")
        folds = assign_folds(shuffle_groups(groups, self.seed), self.k, self.seed)
        test = folds.pop(self.fold)
        return replace(self._make_split(cohort, chain(*folds), test), within_subject=self.within_subject)


class WithinSubject(Folds):
    """Folds of whole repetitions within each subject and stratum. It does not test new subjects."""

    k: int = Field(3, ge=2, le=10_000)
    fold: NonNegativeInt | Literal["all"] = "all"

    within_subject: ClassVar[bool] = True


class Listed(Splitter):
    """Subjects by id. A partition that is not listed gets all remaining subjects."""

    train: list[str] | None = None  # subjects to train on; if unset, all that are not in `test`
    test: list[str] | None = None  # subjects to hold out; if unset, all that are not in `train`

    def split(self, cohort: Cohort) -> Split:
        subjects = set(cohort.subjects)
        if not self.train and not self.test:
            raise InputError("split=listed lists nobody. Set split.test=[ID,...], split.train or both.")
        for key, listed in (("train", self.train), ("test", self.test)):
            if name := min(set(listed or ()) - subjects, default=None):
                raise InputError(f"split.{key}: there is no subject {name}. {suggest_name(name, subjects)}")
        train = set(self.train or subjects.difference(self.test or ()))
        test = set(self.test or subjects - train)
        if overlap := train & test:
            raise InputError(f"{min(overlap)} is in both split.train and split.test. Remove it from one.")
        for group in find_separable_groups(cohort, join_copies=self.join_copies):
            trained, tested = train.intersection(group.members), test.intersection(group.members)
            if trained and tested:
                raise InputError(
                    f"split: {min(trained)} and {min(tested)} are linked by copies of a recording or by "
                    "their id, but are in different partitions. List them together, or remove the copy."
                )
        column = cohort.get_column("subject")
        return self._make_split(cohort, _find_indices(column, train), _find_indices(column, test))


class Published(Splitter):
    """The publisher's partitions, from a `split` field. A copy of a test recording is not trained on."""

    def split(self, cohort: Cohort) -> Split:
        partitions = [recording.acquisition.get("split") for recording in cohort.recordings]
        train, test = _find_indices(partitions, {"train"}), _find_indices(partitions, {"test"})
        if not train or not test:
            raise InputError(
                "split=published needs recordings marked both train and test. Put {split} in cohort.files "
                "or a split column in the manifest, or use split=fraction."
            )
        subjects = [strip_store_prefix(recording.subject) for recording in cohort.recordings]
        if overlap := {subjects[index] for index in train} & {subjects[index] for index in test}:
            raise InputError(f"split=published has subject {min(overlap)} on both sides. Use split=fraction.")
        canonical = [cohort.canonical_fingerprints[recording.fingerprint] for recording in cohort.recordings]
        held_out = {canonical[index] for index in test if self.join_copies}
        retained = [index for index in train if canonical[index] not in held_out]
        if count := len(train) - len(retained):
            print_notice(f"{count} training recordings are copies of test recordings, and are left out.")
        return self._make_split(cohort, retained, test)


class Site(Splitter):
    """Holds out whole sites: those in `test`, or else each in turn. No held-out subject is trained on."""

    test: OneOrMore[str] | None = None  # the sites or sessions to hold out
    # Without `test`: the index of the one to hold out, from 0, or `all` for each in turn.
    fold: NonNegativeInt | Literal["all"] | None = None

    field: ClassVar[str] = "site"

    @model_validator(mode="before")
    @classmethod
    def _set_default_fold(cls, settings: Any) -> Any:
        if settings.get("test") is None:
            return settings if settings.get("fold") is not None else {**settings, "fold": "all"}
        if settings.get("fold") not in (None, "all"):
            raise ValueError("split.test and split.fold both choose what is held out. Remove one.")
        return {**settings, "fold": None}

    def folds(self, cohort: Cohort) -> int:
        if len(names := cohort.list_groups(self.field)) < 2:
            raise InputError(
                f"split={self.name} needs two or more {self.field}s, but the cohort has {format_names(names)}"
                f". Put {{{self.field}}} in cohort.files, or name its column as cohort.{self.field}."
            )
        return len(names)

    def split(self, cohort: Cohort) -> Split:
        names, fold_count, recordings = cohort.list_groups(self.field), self.folds(cohort), cohort.recordings
        if self.test is None and self.fold not in range(fold_count):
            raise InputError(f"split.fold={self.fold} does not exist. Use 0 to {fold_count - 1}, or all.")
        selected = set(self.test or [names[int(self.fold or 0)]])
        if name := min(selected - set(names), default=None):
            raise InputError(f"split.test: there is no {self.field} {name}. {suggest_name(name, names)}")
        test = set(_find_indices((recording.get_group(self.field) for recording in recordings), selected))
        others = set(range(len(cohort))) - test
        tested = {recordings[index].subject for index in test}
        # A held-out session is meant to share its subjects with training. A held-out site is not.
        within_subject = self.field == "session" and any(recordings[row].subject in tested for row in others)
        groups = find_separable_groups(cohort, within_subject, join_copies=self.join_copies)
        linked = {index for group in groups if not test.isdisjoint(group.indices) for index in group.indices}
        if count := len(linked - test):
            print_notice(f"Left out {count} recordings linked to a held-out {self.field} by subject or copy.")
        return replace(self._make_split(cohort, others - linked, test), within_subject=within_subject)


class Session(Site):
    """Holds out whole sessions. If their subjects have other sessions, results are marked within-subject."""

    field: ClassVar[str] = "session"


class NoHoldout(Splitter):
    """Trains on all subjects."""

    def split(self, cohort: Cohort) -> Split:
        return Split(tuple(range(len(cohort))), ())


def _find_indices(column: Iterable[Any], values: Container[Any]) -> list[int]:
    return [index for index, value in enumerate(column) if value in values]


_BUILT_IN_SPLITS = (Count, Folds, Fraction, Listed, Published, Session, Site, WithinSubject)
_SPLIT_PATHS = {to_snake(split.__name__): f"{__name__}:{split.__name__}" for split in _BUILT_IN_SPLITS}
_SPLIT_PATHS["all"] = f"{__name__}:NoHoldout"
SPLITS: Registry[Splitter] = Registry(Splitter, "split", "imfsynth.splits", _SPLIT_PATHS, find_preset)

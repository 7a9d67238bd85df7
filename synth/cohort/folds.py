"""Groups of recordings that must stay in one partition, and their stratified assignment to folds."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter

from synth.cohort.duplicates.detection import find_representatives
from synth.cohort.types import Cohort, Recording, strip_store_prefix
from synth.core.hashing import compute_digest, make_rng

_MAX_REPAIR_MOVES = 2000

# Selects a group's fold from one stratum's member counts: per fold so far, in total, and in the group.
type FoldSelector = Callable[[list[int], int, int], int]
type ByStratum = dict[Hashable, list[int]]  # group indices, or member counts per fold


@dataclass(frozen=True, slots=True)
class Group:
    members: tuple[str, ...]  # subjects or repetitions, sorted
    indices: tuple[int, ...]  # into the cohort's recordings
    strata: Counter[Hashable]  # the number of members in each stratum


def group_recordings(
    cohort: Cohort, member: Callable[[Recording], str], *, by_subject: bool = False, join_copies: bool = True
) -> list[Group]:
    """Return a group per `member`. Members that share an id or a duplicate recording form one group."""
    members = list(map(member, cohort.recordings))
    first_members: dict[Hashable, str] = {}
    edges = set()
    for name, recording in zip(members, cohort.recordings, strict=True):
        keys: list[Hashable] = [strip_store_prefix(name)]
        if join_copies:
            keys.append(("copy", cohort.canonical_fingerprints[recording.fingerprint]))
        edges |= {(name, first) for key in keys if (first := first_members.setdefault(key, name)) != name}
    representatives, components = find_representatives(sorted(edges)), defaultdict(list)
    for index, name in enumerate(members):
        components[representatives.get(name, name)].append(index)
    strata = cohort.strata.tolist()
    if by_subject:
        strata = list(zip((recording.subject for recording in cohort.recordings), strata, strict=True))
    groups = []
    for indices in components.values():
        pairs = {(members[index], strata[index]) for index in indices}
        names = tuple(sorted({name for name, _ in pairs}))
        groups.append(Group(names, tuple(indices), Counter(stratum for _, stratum in pairs)))
    return groups


def find_separable_groups(
    cohort: Cohort, within_subject: bool = False, join_copies: bool = True
) -> list[Group]:
    """Group by subject or, if `within_subject`, by repetition and stratified by subject too."""
    member = attrgetter("origin" if within_subject else "subject")
    return group_recordings(cohort, member, by_subject=within_subject, join_copies=join_copies)


def shuffle_groups(groups: Sequence[Group], seed: int) -> list[Group]:
    """Order `groups` by a hash of their names, so that a new subject does not reorder the others."""
    return sorted(groups, key=lambda group: compute_digest(seed, "split", group.members[0]))


def assign_folds(
    groups: Sequence[Group], fold_count: int, seed: int, select_fold: FoldSelector | None = None
) -> list[list[int]]:
    """Return the recording indices of each fold. Folds are balanced unless `select_fold` is given.

    All splits and validations use this greedy assignment, which starts with the rarest stratum.
    """
    stratum_groups: ByStratum = defaultdict(list)
    for index, group in enumerate(groups):
        for stratum in group.strata:
            stratum_groups[stratum].append(index)
    strata = sorted(stratum_groups, key=lambda stratum: (len(stratum_groups[stratum]), str(stratum)))
    counts = {stratum: [0] * fold_count for stratum in strata}
    sizes, assignment = [0] * fold_count, {}
    for stratum, fold_counts in counts.items():
        total = sum(groups[index].strata[stratum] for index in stratum_groups[stratum])
        for index in stratum_groups[stratum]:
            if index in assignment:
                continue
            if select_fold:
                fold = select_fold(fold_counts, total, groups[index].strata[stratum])
            else:
                fold = min(range(fold_count), key=lambda fold: (fold_counts[fold], sizes[fold]))
            assignment[index] = fold
            sizes[fold] += len(groups[index].members)
            for other, count in groups[index].strata.items():
                counts[other][fold] += count
    divisible = {stratum: counts[stratum] for stratum in strata if len(stratum_groups[stratum]) > 1}
    folds: list[list[int]] = [[] for _ in range(fold_count)]
    for index, fold in _repair_assignment(groups, assignment, divisible, stratum_groups, seed).items():
        folds[fold] += groups[index].indices
    return list(map(sorted, folds))


def _repair_assignment(
    groups: Sequence[Group], assignment: dict[int, int], counts: ByStratum, indices: ByStratum, seed: int
) -> dict[int, int]:
    """Move groups until no stratum of `counts` is confined to one fold, which multi-stratum groups can cause.

    The problem is NP-hard (set splitting), so this is a local search with occasional random moves.
    """

    def move_group(index: int, fold: int) -> None:
        for stratum in groups[index].strata.keys() & counts.keys():
            counts[stratum][assignment[index]] -= groups[index].strata[stratum]
            counts[stratum][fold] += groups[index].strata[stratum]
        assignment[index] = fold

    def find_confined(strata: Iterable[Hashable]) -> list[Hashable]:
        return [stratum for stratum in strata if stratum in counts and sum(map(bool, counts[stratum])) == 1]

    def compute_move_cost(index: int, fold: int) -> int:
        old_fold, old_count = assignment[index], len(find_confined(groups[index].strata))
        move_group(index, fold)
        new_count = len(find_confined(groups[index].strata))
        move_group(index, old_fold)
        return new_count - old_count

    def compute_cost() -> tuple[int, int]:
        """A confined stratum costs less in the first fold, which is trained on."""
        return sum(not counts[stratum][0] for stratum in confined), len(confined)

    rng, confined = make_rng(seed, "mend split"), find_confined(counts)
    best_assignment, best_cost = dict(assignment), compute_cost()
    for _ in range(_MAX_REPAIR_MOVES):
        if not confined:
            break
        stratum = confined[rng.integers(len(confined))]
        # A group that is the only one of some stratum is never moved.
        movable = (index for index in indices[stratum] if groups[index].strata.keys() <= counts.keys())
        if not (candidates := list(islice(movable, 50))):
            continue
        fold = int(rng.choice([fold for fold, count in enumerate(counts[stratum]) if not count]))
        index = min(candidates, key=lambda index: (compute_move_cost(index, fold), rng.random()))
        if compute_move_cost(index, fold) >= 0 and rng.random() < 0.3:
            index = candidates[rng.integers(len(candidates))]
        move_group(index, fold)
        confined = find_confined(counts)
        if compute_cost() < best_cost:
            best_assignment, best_cost = dict(assignment), compute_cost()
    return best_assignment

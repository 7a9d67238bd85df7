"""`imfsynth release` and `imfsynth ledger`."""

from argparse import Namespace

from synth.core.progress import print_notice
from synth.errors import InputError
from synth.recipes.private import ledger


def run_release(arguments: Namespace) -> str:
    from synth.api.releasing import get_evidence_path, release_dataset
    from synth.artifacts.format.opening import open_artifact
    from synth.artifacts.share.release import check_releasable
    from synth.pipeline.real_windows import restore_split
    from synth.quality.inputs import check_same_split

    dataset, out = open_artifact(arguments.path, kind="dataset"), arguments.out or "release"
    check_releasable(dataset, receiver_may_see_recordings=arguments.receiver_may_see_recordings)
    try:
        check_same_split(dataset, split := restore_split(arguments.path))
    except InputError as error:
        split = None
        print_notice(f"The evidence has no attacks, since the cohort cannot be loaded. {error}")
    options = {
        key: getattr(arguments, key) for key in ("receiver_may_see_recordings", "intended_use", "licence")
    }
    path = release_dataset(dataset, out, split=split, **options)
    print_notice(f"Send {path}. The evidence for a data-protection officer is {get_evidence_path(out)}.")
    return str(path)


def run_ledger(_: Namespace) -> str:
    lines = [str(ledger.get_ledger_directory())]
    for entries in ledger.group_by_cohort(ledger.read_entries()):
        names = ", ".join(sorted({entry.cohort or "(no name)" for entry in entries}))
        lines += [f"{names}: {ledger.format_total(entries)}", *(f"  {entry}" for entry in entries)]
    return "\n".join(lines if len(lines) > 1 else [*lines, "No budget was spent, and nothing was released."])

"""`imfsynth verify`, `pack`, `pseudonyms` and `withdraw`."""

from argparse import Namespace

from synth.api.sharing import pack, pseudonyms, verify
from synth.artifacts.format.keys import get_default_key_file
from synth.artifacts.share.runs import is_run
from synth.artifacts.share.withdrawal import withdraw_subjects
from synth.artifacts.storage.git import resolve_revision
from synth.cli.inspection import format_subject_trace
from synth.core.progress import print_notice


def run_verify(arguments: Namespace) -> str:
    return f"{arguments.path} is whole: {verify(resolve_revision(arguments.path))}."


def run_pack(arguments: Namespace) -> str:
    options = {name: value for name, value in vars(arguments).items() if name != "path"}
    out = pack(resolve_revision(arguments.path), **options)
    if arguments.coarse:
        print_notice("It is differentially private for one subject. `imfsynth ledger` shows what was spent.")
        return str(out)
    if is_run(out):
        print_notice("It has no subject's id, label or prediction. Read its model card, README.md.")
        return str(out)
    if not arguments.keep_ids:
        key_file = arguments.key or get_default_key_file()
        print_notice(f"Ids are pseudonyms. Keep {key_file} private, and back it up.")
    if arguments.signatures:
        print_notice(
            "It holds no waveform, but it is not anonymous: whoever has a recording can find its owner in it."
        )
    elif arguments.keep_ids:
        print_notice("It has every id, covariate, note and setting, and the names of the files' directories.")
    else:
        print_notice("The values are unchanged, and as sensitive as before.")
    return str(out)


def run_pseudonyms(arguments: Namespace) -> str:
    return "\n".join(pseudonyms(arguments.subjects, key=arguments.key, pack=arguments.pack))


def run_withdraw(arguments: Namespace) -> str:
    entries = arguments.subject or arguments.list.read_text("utf-8-sig", "replace").splitlines()
    subjects = {entry.strip() for entry in entries} - {""}
    source = resolve_revision(arguments.path)
    out, removed = withdraw_subjects(source, subjects, arguments.out or arguments.path)
    lines = [f"{out} is now without {len(removed)} of the {len(subjects)} subjects named. They remain in:"]
    lines += map(format_subject_trace, removed)
    lines.append("Delete those, or make them again. `imfsynth cache prune --subject` clears the cache.")
    return "\n".join(lines)

"""Declare the built-in verbs and their arguments, and look up verbs by name. Imports nothing heavy."""

import re
from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from synth.cli.verb import ConfiguredVerb, PlainVerb, import_on_call
from synth.errors import InputError, suggest_name

_LOCATION_HELP = "a directory, a zip file, a URL, a git revision or DVC experiment, or REVISION:PATH"
_KEY_HELP = "the key file that `pack` used (default: the project's key)"


def _escape_control_characters(text: str) -> str:
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def _run_verb(target: str, argument: Any) -> str:
    """Call `target` from synth.cli, and escape its output, which may contain untrusted text."""
    try:
        return _escape_control_characters(import_on_call(f"synth.cli.{target}")(argument))
    except InputError as error:
        raise type(error)(_escape_control_characters(str(error))) from None


def _add_init_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("directory", nargs="?", default=".", type=Path, metavar="DIR")
    parser.add_argument(
        "--from", dest="data_directory", type=Path, metavar="FOLDER", help="draft a cohort from its files"
    )


def _add_path_argument(parser: ArgumentParser) -> None:
    parser.add_argument("path", help=_LOCATION_HELP)


def _add_out_argument(parser: ArgumentParser, help: str) -> None:
    parser.add_argument(
        "out", nargs="?", metavar="out=PATH", type=lambda text: text.removeprefix("out="), help=help
    )


def _add_diff_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("first", metavar="A", help=_LOCATION_HELP)
    parser.add_argument("second", metavar="B", help="likewise")


def _add_log_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-n", "--max-count", type=int, metavar="N", help="list only the N newest versions")


def _add_trace_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", metavar="PATH", help=f"{_LOCATION_HELP}, or a directory of those")
    query = parser.add_mutually_exclusive_group(required=True)
    query.add_argument("--sample", type=int, help="list the donors of the sample of PATH with this index")
    query.add_argument("--subject", help="search for this id in PATH (default: the cache and the project)")
    parser.add_argument("--key", type=Path, help=_KEY_HELP)


def _add_id_arguments(parser: ArgumentParser, keep_ids_help: str) -> None:
    ids = parser.add_mutually_exclusive_group()
    ids.add_argument("--key", type=Path, help="secret key file, created if missing (default: in the cache)")
    ids.add_argument("--keep-ids", action="store_true", help=keep_ids_help)


def _add_export_arguments(parser: ArgumentParser) -> None:
    _add_path_argument(parser)
    _add_out_argument(parser, "the output directory (default: named after the dataset)")
    sources_help = "cohort.root=DIR or store=PATH, if conf/ does not locate the recordings for --with-real"
    parser.add_argument("sources", nargs="*", metavar="KEY=VALUE", help=sources_help)
    parser.add_argument("--with-real", action="store_true", help="add the real training and held-out windows")
    parser.add_argument("--format", choices=["npz", "ts", "csv", "svc", "wfdb"], default="npz")
    _add_id_arguments(parser, "name the donors by their original ids")


def _add_pack_arguments(parser: ArgumentParser) -> None:
    _add_path_argument(parser)
    _add_out_argument(parser, "a .zip file or a directory (default: a zip file named after its id)")
    parser.add_argument(
        "--signatures", action="store_true", help="only labels, tasks and signatures, for borrow="
    )
    parser.add_argument("--coarse", action="store_true", help="only a noisy mean and SD per class")
    parser.add_argument("--epsilon", type=float, help="the privacy budget of --coarse (default: 8)")
    parser.add_argument("--delta", type=float, help="its delta (default: 1e-5)")
    parser.add_argument("--least", type=int, help="minimum subjects per coarse statistic (default: 5)")
    parser.add_argument(
        "--covariates",
        type=lambda text: text.split(","),
        default=[],
        metavar="A,B",
        help="covariates of a store to include (default: none)",
    )
    _add_id_arguments(parser, "copy a store or dataset unchanged, with its ids, covariates and notes")


def _add_release_arguments(parser: ArgumentParser) -> None:
    _add_path_argument(parser)
    _add_out_argument(parser, "the directory to send (default: release)")
    parser.add_argument(
        "--receiver-may-see-recordings", action="store_true", help="allow samples that hold donors' waveforms"
    )
    parser.add_argument("--intended-use", metavar="TEXT", help="for the dataset card (default: research)")
    parser.add_argument("--licence", metavar="TEXT", help="for the dataset card (default: the cohort's)")


def _add_pseudonyms_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("subjects", nargs="+", metavar="SUBJECT", help="an id, spelt as in your cohort")
    parser.add_argument(
        "--pack", help="a pack that holds the subjects, if this project has no record of them"
    )
    parser.add_argument("--key", type=Path, help=_KEY_HELP)


def _add_withdraw_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", help="a store or a pack of signatures")
    _add_out_argument(parser, "a .zip file or a directory (default: replace the input)")
    subjects = parser.add_mutually_exclusive_group(required=True)
    subjects.add_argument("--list", type=Path, help="a text file with one id or pseudonym per line")
    subjects.add_argument("--subject", action="append", help="an id or a pseudonym; may be repeated")


def _add_cache_arguments(parser: ArgumentParser) -> None:
    from synth.artifacts.storage.cache import KINDS

    actions = parser.add_subparsers(dest="action")
    actions.add_parser("list", help="show the cache's location and entries")
    prune = actions.add_parser("prune", help="remove stale files and damaged entries, or selected entries")
    prune.add_argument("--all", action="store_true", help="every entry; the key of `pack` is kept")
    prune.add_argument("--kind", choices=KINDS, help="entries of this kind")
    prune.add_argument("--subject", help="entries that contain, or may contain, data of this subject")
    prune.add_argument("--older-than", type=float, metavar="DAYS", help="entries older than this many days")


def _add_stage_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", choices=["plan", "decompose", "fit", "make", "train"])


_BUILT_IN_VERBS: dict[str, tuple[str, str, Callable[[ArgumentParser], None] | None]] = {
    # The summary, the function in synth.cli, and the arguments; None for a verb that takes overrides.
    "init": ("create a project, draft a cohort", "init:run_init", _add_init_arguments),
    "check": ("audit a cohort for faults, copies and shortcuts", "check:run_check", None),
    "decompose": ("decompose a cohort into an IMF store", "build:run_decompose", None),
    "make": ("make a dataset of synthetic samples", "build:run_make", None),
    "report": ("report a dataset's fidelity and privacy", "report:run_report", None),
    "verify": ("verify a result's checksums", "sharing:run_verify", _add_path_argument),
    "show": ("describe a saved result", "inspection:run_show", _add_path_argument),
    "log": ("list a project's dataset versions, with changes and scores", "log:run_log", _add_log_arguments),
    "diff": (
        "list what differs between two datasets, stores or runs",
        "inspection:run_diff",
        _add_diff_arguments,
    ),
    "trace": (
        "find a sample's donors, or every result that was made from a subject",
        "inspection:run_trace",
        _add_trace_arguments,
    ),
    "export": ("export a dataset: npz, ts, CSV, svc or WFDB", "export:run_export", _add_export_arguments),
    "pack": ("pack a store, dataset, signatures or model", "sharing:run_pack", _add_pack_arguments),
    "release": (
        "write a dataset for a receiver outside the lab",
        "release:run_release",
        _add_release_arguments,
    ),
    "ledger": ("list the privacy budget spent, and the releases", "release:run_ledger", lambda parser: None),
    "pseudonyms": ("list the pseudonyms of subjects", "sharing:run_pseudonyms", _add_pseudonyms_arguments),
    "withdraw": ("remove subjects from a store or pack", "sharing:run_withdraw", _add_withdraw_arguments),
    "cache": ("list or prune the cache", "inspection:run_cache", _add_cache_arguments),
    "stage": ("run a stage of dvc.yaml", "stage:run_stage", _add_stage_arguments),
}


def list_verbs() -> list[str]:
    plugin_names = [entry_point.name for entry_point in entry_points(group="imfsynth.verbs")]
    return list(dict.fromkeys([*_BUILT_IN_VERBS, *plugin_names]))


def load_verb(name: str) -> Any:
    if name in _BUILT_IN_VERBS:
        summary, target, add_arguments = _BUILT_IN_VERBS[name]
        run = partial(_run_verb, target)
        return PlainVerb(summary, add_arguments, run) if add_arguments else ConfiguredVerb(summary, run)
    for entry_point in entry_points(group="imfsynth.verbs", name=name):
        return entry_point.load()
    raise InputError(f"{name} is not a verb of imfsynth. {suggest_name(name, list_verbs())}")

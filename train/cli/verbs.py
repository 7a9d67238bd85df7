"""The arguments of `imfsynth train`, `predict`, `adapt`, `compare`, `study`, `tune` and `choose`."""

from argparse import ArgumentParser
from collections.abc import Collection, Sequence
from pathlib import Path

from synth.cli.verb import ConfiguredVerb, PlainVerb, import_on_call


def extract_options(arguments: Sequence[str], keys: Collection[str]) -> tuple[dict[str, str], list[str]]:
    """Separate the KEY=VALUE `arguments` that set one of `keys` from the remaining ones."""
    prefixes = tuple(f"{key}=" for key in keys)
    options = dict(argument.split("=", 1) for argument in arguments if argument.startswith(prefixes))
    return options, [argument for argument in arguments if not argument.startswith(prefixes)]


def _add_predict_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN_DIR", help="the directory that `train` wrote")
    paths_help = """new raw recordings, and cohort.KEY=VALUE where they differ from the training files;
        or cohort=NAME and its keys, which is also scored if it has labels"""
    parser.add_argument("paths", nargs="+", metavar="FILE_OR_DIR", help=paths_help)
    parser.add_argument("--out", type=Path, metavar="CSV", help="also write the probabilities to a new file")
    timeline_help = "write the windows, episodes, their plot, and event tables for BIDS and MNE"
    parser.add_argument("--timeline", type=Path, metavar="DIR", help=timeline_help)
    parser.add_argument("--hop", type=float, metavar="SECONDS", help="the time from one window to the next")
    smoothing_help = "average the probabilities over this time before episodes are formed"
    parser.add_argument("--smoothing", type=float, default=0.0, metavar="SECONDS", help=smoothing_help)
    abstain_help = "also predict recordings that are unlike those in training"
    parser.add_argument("--no-abstain", dest="abstain", action="store_false", help=abstain_help)
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")


def _add_adapt_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's directory, or a model from `pack`")
    overrides_help = """cohort=NAME and its keys, with labels or without, and out=DIR for the new run"""
    parser.add_argument("overrides", nargs="+", metavar="KEY=VALUE", help=overrides_help)
    rename_help = "the model's name for a channel that matches neither by name nor by sensor; may be repeated"
    parser.add_argument("--rename", nargs=2, action="append", metavar=("OURS", "THEIRS"), help=rename_help)


def _add_compare_arguments(parser: ArgumentParser) -> None:
    paths_help = "directories of runs, at any depth, or revisions; the cache if none"
    parser.add_argument("paths", nargs="*", metavar="SWEEP_DIR", help=paths_help)
    parser.add_argument("--out", metavar="DIR", help="or out=DIR: where the page, tables and plots go")


def _add_study_arguments(parser: ArgumentParser) -> None:
    name_help = """a file of conf/study/, such as paper_shares;
        without it, the recipe against both controls, and a learning curve"""
    parser.add_argument("name", nargs="?", metavar="NAME", help=name_help)
    overrides_help = """KEY=VALUE, as for `train -m`; each replaces the study's own.
        out=DIR is where the page, tables and plots go, and curve=false leaves out the learning curve"""
    parser.add_argument("overrides", nargs="*", help=overrides_help)


def _add_tune_arguments(parser: ArgumentParser) -> None:
    overrides_help = """KEY=VALUE, as for `train`, and budget=SECONDS (600), folds=K (3),
        out=FILE (conf/experiment/tuned.yaml). Give your own candidates as a sweep:
        recipe=jitter,scaling recipe.sigma=0.03,0.1"""
    parser.add_argument("overrides", nargs="*", help=overrides_help)


def _add_choose_arguments(parser: ArgumentParser) -> None:
    source_help = """a job's run or dataset; a sweep's directory, for its best setting; a file of
        conf/experiment/, such as tuned; or a DVC experiment or git revision"""
    parser.add_argument("source", metavar="SOURCE", help=source_help)
    overrides_help = "what a job does not record: cohort.root=, cohort.exclude=, store=, borrow=, dataset="
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help=overrides_help)
    parser.add_argument("--force", action="store_true", help="also if the settings now give another dataset")


TRAIN = ConfiguredVerb(
    "train a classifier and score it on held-out subjects",
    import_on_call("train.cli.train:run_train"),
    import_on_call("train.cli.train:compute_run_id"),
)
PREDICT = PlainVerb(
    "apply a trained model to new raw files, or score it on a cohort",
    _add_predict_arguments,
    import_on_call("train.cli.predict:run_predict"),
)
ADAPT = PlainVerb(
    "fit a trained model to another lab's recordings",
    _add_adapt_arguments,
    import_on_call("train.cli.adapt:run_adapt"),
)
COMPARE = PlainVerb(
    "rank a sweep's settings, and say whether its recipes helped",
    _add_compare_arguments,
    import_on_call("train.cli.compare:run_compare"),
)
STUDY = PlainVerb(
    "say how well the model does, and whether synthesis or recruiting helps",
    _add_study_arguments,
    import_on_call("train.cli.study:run_study"),
)
TUNE = PlainVerb(
    "choose a recipe by cross-validation among the training subjects",
    _add_tune_arguments,
    import_on_call("train.cli.tune:run_tune"),
)
CHOOSE = PlainVerb(
    "write a sweep's job, a tune result or a DVC experiment into conf/",
    _add_choose_arguments,
    import_on_call("train.cli.choose:run_choose"),
)

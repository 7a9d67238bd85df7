"""The public functions. They resolve their arguments, and call the same code as the commands."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from synth.artifacts.storage.checksums import ChecksummedDirectory
from synth.artifacts.storage.containers import open_container
from synth.artifacts.storage.git import resolve_revision
from synth.artifacts.storage.output import check_destination
from synth.cohort.partitions import AllFolds, SplitCohort
from synth.cohort.types import Cohort
from synth.core.hashing import validate_seed
from synth.core.plugins import Choice
from synth.core.threads import get_worker_count, use_workers
from synth.errors import InputError, check_type
from synth.pipeline.datasets import DatasetPlan, plan_dataset
from synth.pipeline.execution import ExecutionContext
from synth.pipeline.resolution import build_plugin, resolve_plugin, resolve_split, resolve_synthesis
from synth.pipeline.runner import JobFailure
from synth.pipeline.samples import Feed, Tasks, open_dataset_checked
from synth.pipeline.stores import load_modes
from train.configuration import resolve_model, resolve_training
from train.evaluation.tables import validate_directory
from train.planning import Fold, RunSpec, plan_run, plan_spec
from train.runs import Run
from train.serialization import load_model
from train.studies.comparison import Comparison
from train.studies.plan import execute_study, plan_study
from train.studies.results import read_results
from train.training import execute_run

type Out = str | os.PathLike[str] | None
MAX_REPEATS = 10_000
PARALLEL_THRESHOLD_SECONDS = 20  # the remaining work above which a study starts worker processes


def fit(
    split: SplitCohort | AllFolds | Cohort,
    data: Any = None,
    *,
    model: Choice = None,
    seed: int = 0,
    recipe: Choice = None,
    per_class: int | str | Mapping[Any, int] | None = None,
    include_real: bool = True,
    feed: Feed = "streamed",
    decompose: Choice = None,
    align: Choice = None,
    features: Choice = None,
    borrow: Any = None,
    tasks: Tasks = "auto",
    device: str = "auto",
    out: Out = None,
    cache: bool = False,
    workers: int | None = None,
    **settings: Any,
) -> Run:
    """Fit a model on the training side and score it on the held-out side, as `imfsynth train` does.

    Samples derived from a held-out subject, or from a copy of one of their recordings, are refused.

    Parameters
    ----------
    split : SplitCohort or Cohort
        From `synth.split`; the folds of `fold="all"` are pooled. A cohort is used whole for training.
    data : xarray.Dataset, str or Path
        Synthetic samples, from `synth.make` or `synth.open`. Without it or `recipe`, training uses only
        the real recordings, whereas the command uses the configured recipe.
    model : str, mapping or object
        A name such as "spectrum", a scikit-learn or aeon classifier (see `Estimator`), or a torch module
        that maps (sample, channel, time), and perhaps each sample's length, to logits of (sample, class).
        A numeric target needs a scikit-learn regressor.
    seed : int
        The same seed gives the same run.
    recipe, per_class, decompose, align, borrow
        An alternative to `data`: make the samples here, as `synth.make` would.
    include_real : bool
        If False, the model is fitted on the samples alone, as by a receiver who has no recordings.
    feed : str
        "fresh" makes new samples of `recipe` for every epoch.
    features : str, mapping or FeatureStep
        Turns signals into rows. By default, the step that `data` was made with.
    tasks : str
        "separate" fits a model for each task, and "pooled" one for all. "auto" is separate if it can be.
    device : str
        "auto", "cpu", "cuda" or "cuda:N".
    out : str or Path
        A directory to save the run in. Nothing is written without it, or without `cache`.
    cache : bool
        Use the project's cache, which the commands share.
    workers : int
        The thread count, which changes no result. All cores unless set.
    **settings
        The model's settings, such as `epochs`.

    Returns
    -------
    Run
        With `metrics`, `predictions`, `predict` and `save`.

    Examples
    --------
    >>> import synth, train
    >>> split = synth.split(synth.example_cohort())
    >>> from sklearn.svm import SVC
    >>> run = train.fit(split, synth.make(split, recipe="jitter", per_class=20), model=SVC())
    >>> run.metrics["by_subject"]["count"]
    6
    """
    splits = list(split) if isinstance(split, AllFolds) else [resolve_split(split)]
    if recipe is None and data is None and borrow is not None:
        recipe = "default"
    options = {"per_class": per_class, "decompose": decompose, "align": align, "borrow": borrow}
    for key, value in {"recipe": recipe, **options}.items():
        if value is not None and (data is not None or recipe is None):
            raise InputError(f"{key} applies to samples that fit makes itself. Give a recipe, and no data.")
    folds: list[Fold]
    if data is None:
        synthesis = resolve_synthesis(
            splits[0].cohort, recipe=recipe or "none", seed=seed, features=features, **options
        )
        folds, step = [(fold, plan_dataset(fold, synthesis)) for fold in splits], synthesis.features
    else:
        dataset = open_dataset_checked(data)
        folds = [(fold, dataset) for fold in splits]
        recorded = dataset.provenance.settings.get("features") if features is None else None
        step = build_plugin("features", recorded) if recorded else resolve_plugin("features", features)
    training = resolve_training(
        resolve_model(model, settings), feed=feed, device=device, tasks=tasks, include_real=include_real
    )
    plan = plan_run(folds, training, features=step, seed=validate_seed(seed))
    if out:
        check_destination(out)
    with use_workers(workers):
        run = execute_run(plan, ExecutionContext(cache))
    if out:
        run.save(out)
    return run


def load(path: str | os.PathLike[str], *, module: Any = None, trusted: Sequence[str] = ()) -> Run:
    """Open a saved run, and verify its checksums and tables. No code from it is executed.

    Parameters
    ----------
    path : str or Path
        A directory, a zip file, or the URL of either.
    module : torch.nn.Module
        For a run of a custom module: an instance of the same architecture, to receive the saved weights.
    trusted : list of str
        For a run of an estimator: the types, beyond skops' safe ones, that may be built.

    Returns
    -------
    Run

    Examples
    --------
    >>> import synth, train
    >>> from tempfile import mkdtemp
    >>> directory = mkdtemp()
    >>> split = synth.split(synth.example_cohort())
    >>> run = train.fit(split, model="spectrum", out=directory)
    >>> train.load(directory).metrics == run.metrics
    True
    """
    container = open_container(resolve_revision(path, "run"))
    saved = load_model(container)
    validate_directory(ChecksummedDirectory(container))
    options = {"module": module, "trusted": tuple(trusted) or None}
    options = {key: value for key, value in options.items() if value is not None}
    return Run(container, saved.apply_load_options(options))


def compare(*runs: Any, out: Out = None) -> Comparison:
    """Rank the settings of runs, and test each recipe against the controls, as `imfsynth compare` does.

    Parameters
    ----------
    *runs : Run, str, Path, or a list of them
        Runs, revisions, or directories that hold runs at any depth. With none, those in the cache.
    out : str or Path
        A directory to write the page, tables and plots to.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> import synth, train
    >>> cohort = synth.example_cohort()
    >>> runs = [
    ...     train.fit(synth.split(cohort, seed=seed), recipe=recipe, model="spectrum", seed=seed)
    ...     for seed in range(3)
    ...     for recipe in ("none", "duplicate", "jitter")
    ... ]
    >>> list(train.compare(runs).summary["recipe"])
    ['none', 'duplicate', 'jitter']
    """
    groups = [[entry] if isinstance(entry, Run | str | os.PathLike) else entry for entry in runs]
    sources = [source for group in groups for source in group]
    if runs and not sources:
        raise InputError("There is no run to compare. Give some from train.fit, or their directories.")
    return _save_comparison(Comparison(*read_results(sources), is_sweep=True), out)


def study(
    cohort: Cohort,
    *,
    recipes: Iterable[Choice] | None = None,
    model: Choice = None,
    repeats: int = 20,
    curve: bool = True,
    split: Choice = None,
    seed: int = 0,
    per_class: int | str | Mapping[Any, int] | None = None,
    include_real: bool = True,
    feed: Feed = "streamed",
    decompose: Choice = None,
    align: Choice = None,
    features: Choice = None,
    borrow: Any = None,
    tasks: Tasks = "auto",
    device: str = "auto",
    out: Out = None,
    cache: bool = False,
    processes: int | None = None,
    **settings: Any,
) -> Comparison:
    """Train each recipe, `none` and `duplicate` on the same repeated splits, and compare them.

    Parameters
    ----------
    cohort : Cohort
    recipes : list
        Each as in `synth.make`. By default, the default recipe.
    model, per_class, feed, decompose, align, features, tasks, device, cache, **settings
        As in `train.fit`.
    borrow : str, Path, mapping or list
        As in `synth.make`. Each recipe then also runs without it, to tell whether borrowing helped.
    include_real : bool
        If False, each recipe trains on its samples alone. The controls always train on the recordings.
    repeats : int
        The number of splits.
    curve : bool
        For a learning curve, also train on a half and a quarter of the training subjects in five repeats.
    split : str, mapping or Splitter
        As in `synth.split`, such as {"name": "count", "subjects": 8}.
    seed : int
        The seed of the first repeat, which each later repeat increments.
    out : str or Path
        A directory to write the page, tables and plots to.
    processes : int
        The number of parallel jobs, which changes no result. Unless set, a long study uses every core.

    Returns
    -------
    Comparison
        Its `summary`, `differences` and `curve` are DataFrames.

    Examples
    --------
    >>> import synth, train
    >>> cohort = synth.example_cohort()
    >>> from sklearn.svm import SVC
    >>> result = train.study(cohort, recipes=["jitter"], model=SVC(), repeats=3)
    >>> result.differences[["recipe", "against"]].values.tolist()[1:]
    [['jitter', 'none'], ['jitter', 'duplicate']]
    """
    check_type("cohort", cohort, Cohort, "synth.load_cohort or Cohort.from_arrays")
    for name, count in (("repeats", repeats), ("processes", 1 if processes is None else processes)):
        if not isinstance(count, int) or not 1 <= count <= MAX_REPEATS:
            raise InputError(f"{name}={count!r} is not allowed. Give an integer from 1 to {MAX_REPEATS:,}.")
    if isinstance(split, Mapping) and "seed" in split:
        raise InputError("split sets a seed, but each repeat has a different one. Pass the first as seed=.")
    if out:
        check_destination(out)
    options = {"per_class": per_class, "decompose": decompose, "align": align, "features": features}
    splitter = resolve_plugin("split", split, {"seed": validate_seed(seed)})
    training = resolve_training(
        resolve_model(model, settings), feed=feed, device=device, tasks=tasks, include_real=include_real
    )
    create_spec = partial(RunSpec, load_cohort=lambda: cohort, splitter=splitter, training=training)
    choices = list(recipes) if isinstance(recipes, list | tuple | Iterator) else [recipes]
    arms = [
        create_spec(synthesis=resolve_synthesis(cohort, recipe=recipe, seed=seed, borrow=borrow, **options))
        for recipe in choices or [None]
    ]
    specs, context = plan_study(arms, repeats=repeats, with_curve=curve), ExecutionContext(cache)
    for arm in arms:  # report invalid settings now, and decompose once, before the cohort is sent to workers
        data = plan_spec(arm).folds[0][1]
        store = data.store if isinstance(data, DatasetPlan) else None
        if processes != 1 and store and not store.provenance.joint:
            load_modes(store, cohort, context)
    threshold, results = None if processes else PARALLEL_THRESHOLD_SECONDS, []
    process_count = processes or get_worker_count()
    for outcome in execute_study(specs, context, processes=process_count, max_serial_seconds=threshold):
        if isinstance(outcome, JobFailure):
            raise RuntimeError(outcome.message) if outcome.is_internal else InputError(outcome.message)
        results.append(outcome)
    return _save_comparison(Comparison(list(filter(None, results))), out)


def _save_comparison(comparison: Comparison, out: Out) -> Comparison:
    if out:
        comparison.save(out)
    return comparison

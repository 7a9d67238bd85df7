"""Accuracy with few subjects, on eight public tasks, beside aeon's classifiers on the same arrays and splits.

python -m benchmarks.suite --public DIRECTORY [--peers PYTHON] [--seeds development|final] [--tables ...]

The table `outside` has the gain of each kind of training data for models that know nothing of imfsynth, and
`outside-small` has the same for smaller stand-ins.

Results are cached in --out, so an interrupted run resumes. Delete an arm's files there after changing
what it runs.
"""

import time
from collections import defaultdict
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import synth
import train
from benchmarks.arguments import add_seed_arguments, create_parser, list_seeds
from benchmarks.networks import NETWORKS
from benchmarks.peers import AEON_MODELS, MODELS, augment_with_tsaug, predict_with_peer
from benchmarks.timing import print_header, print_row
from synth.artifacts.storage.atomic import replace_file
from synth.core.progress import enable_progress, track_progress
from synth.core.threads import get_worker_count
from synth.pipeline.runner import raise_for_failures, run_jobs
from train.evaluation.intervals import Estimate, SubjectStatistics, estimate_difference, estimate_scores
from train.evaluation.predictions import OVERALL, Item, Predictions

WINDOW_LENGTH = 192  # samples
MAX_WINDOWS = 20  # of one subject and class, evenly spread


class Task(NamedTuple):
    preset: str
    rate: float
    subjects: int  # training subjects per class
    keys: dict
    can_double: bool = True


def make_wrist_task(patients, tasks):
    gyroscopes = [f"{side}_gyro_{axis}" for side in ("left", "right") for axis in "xyz"]
    keys = {"labels": [patients, "Healthy"], "positive": patients, "where": {"task": tasks}}
    return Task("pads_tasks", 25, 8, {**keys, "channels": gyroscopes})


TASKS = {
    "PD": make_wrist_task("Parkinson's", ["relaxed_task", "stretch_hold", "cross_arms"]),
    "ET": make_wrist_task("Essential Tremor", ["stretch_hold", "lift_hold", "hold_weight"]),
    "gait": Task("gaitpdb", 25, 8, {}),
    "ADHD": Task("adhd_eeg", 128, 8, {}),
    "activity": Task(
        "hapt", 50, 3, {"labels": ["walking", "upstairs", "downstairs", "sitting", "standing", "lying"]}
    ),
    "gesture": Task("myo", 200, 3, {}),
    "spiral": Task("uci_spiral_7ms", 50, 7, {}, can_double=False),
    "rhythm": Task("mitdb", 64, 2, {"labels": ["N", "AFIB", "P", "B"]}, can_double=False),
}
OUTSIDE_MODELS = {
    "outside": ("paper_bilstm", "residual_cnn", "hydra"),
    "outside-small": ("small_bilstm", "small_cnn", "convolutions"),
}
CONTROLS = ("none", "duplicate")
BASELINES = (
    *("jitter", "scaling", "rotation", "permutation", "magnitude_warp"),
    *("time_warp", "window_slice", "window_warp", "spawner", "cgan"),
)


class Arm(NamedTuple):
    model: str
    recipe: str
    subject_factor: int = 1
    decompose: str | None = None


def list_outside_arms(model):
    arms = {recipe: Arm(model, recipe) for recipe in (*CONTROLS, "tsaug", "default")}
    if model in NETWORKS:  # it draws a fixed number of balanced batches, whose distribution copies keep
        arms["duplicate"] = arms["none"]
    return arms | {"twice": Arm(model, "none", 2)}


# The arms of each table. `print_scores` compares the others with the first.
TABLES = {
    "speed": {"defaults": Arm("default", "default"), "MultiRocketHydra": Arm("hydra", "none")},
    "peers": {
        "defaults": Arm("default", "default"),
        "ensemble": Arm("ensemble", "default"),
        "MultiRocketHydra": Arm("hydra", "none"),
        "QUANT": Arm("quant", "none"),
        "MultiRocketHydra, twice the subjects": Arm("hydra", "none", 2),
    },
    **{
        f"controls-{model}": {recipe: Arm(model, recipe) for recipe in ("default", "none", "duplicate")}
        for model in ("default", "ensemble", "hydra")
    },
    **{
        title: {arm: arm for model in models for arm in list_outside_arms(model).values()}
        for title, models in OUTSIDE_MODELS.items()
    },
    **{
        f"modes-{model}".removesuffix("-default"): {
            "MEMD": Arm(model, "default"),
            "fixed bands": Arm(model, "default", 1, "dct"),
        }
        for model in ("default", "paper_bilstm", "residual_cnn", "convolutions")
    },
    "baselines": {recipe: Arm("default", recipe) for recipe in ("default", *BASELINES)},
}


@cache
def load_task_cohort(name, data_directory):
    task = TASKS[name]
    root = data_directory / task.preset.removesuffix("_7ms")
    keys = {"root": str(root), "rate": task.rate, "window": WINDOW_LENGTH / task.rate, **task.keys}
    cohort, indices_by_group = synth.load_cohort(task.preset, **keys), defaultdict(list)
    for index, recording in enumerate(cohort.recordings):
        indices_by_group[recording.subject, recording.label].append(index)
    selected = (
        np.take(indices, np.linspace(0, len(indices) - 1, min(len(indices), MAX_WINDOWS)).astype(int))
        for indices in indices_by_group.values()
    )
    return cohort.select_recordings(np.sort(np.concatenate(list(selected))).tolist())


@cache
def split_task(name, subject_factor, seed, data_directory):
    subjects = subject_factor * TASKS[name].subjects
    return synth.split(load_task_cohort(name, data_directory), "count", subjects=subjects, seed=seed)


class Fit(NamedTuple):
    task: str
    arm: Arm
    seed: int

    def get_result_path(self, output_directory):
        return (
            output_directory
            / "{}-{}-{}x{}".format(*self.arm[:3], self.arm.decompose or "")
            / f"{self.task}-{self.seed}.npz"
        )

    def split(self, data_directory):
        return split_task(self.task, self.arm.subject_factor, self.seed, data_directory)


def make_samples(python, fit, split):
    """Every recipe makes as many samples as the default one. The chain of tsaug is applied to copies."""
    recipe = "duplicate" if fit.arm.recipe == "tsaug" else fit.arm.recipe
    dataset = synth.make(split, recipe=recipe, per_class="auto", decompose=fit.arm.decompose, seed=fit.seed)
    values = dataset["signal"].values
    if fit.arm.recipe == "tsaug":
        values = augment_with_tsaug(values, seed=fit.seed, python=python)
    return values, dataset["label"].values.astype(str)


def fit_peer(python, fit, split):
    (values, labels, _), (test, *_) = split.training.to_arrays(), split.held_out.to_arrays()
    if fit.arm.recipe != "none":
        samples, sample_labels = make_samples(python, fit, split)
        values, labels = np.r_[values, samples], np.r_[labels, sample_labels]
    start = time.perf_counter()
    probabilities = predict_with_peer(fit.arm.model, values, labels, test, seed=fit.seed, python=python)
    return {"probabilities": probabilities, "seconds": time.perf_counter() - start}


def fit_imfsynth(fit, split):
    split.cohort.mode_cache.clear()  # the timing includes the decomposition
    start = time.perf_counter()
    options = {key: getattr(fit.arm, key) for key in ("recipe", "model", "decompose")}
    table = train.fit(split, seed=fit.seed, **options).predictions
    probabilities = table[[f"p_{label}" for label in split.cohort.labels]].to_numpy()
    return {"probabilities": probabilities, "seconds": time.perf_counter() - start}


def run_fit(arguments, fit):
    split = fit.split(arguments.public)
    result = fit_peer(arguments.peers, fit, split) if fit.arm.model in MODELS else fit_imfsynth(fit, split)
    fit.get_result_path(arguments.out).parent.mkdir(parents=True, exist_ok=True)
    with replace_file(fit.get_result_path(arguments.out)) as path, path.open("wb") as file:
        np.savez(file, **result)


def list_fits(arm, task, seeds):
    return [Fit(task, arm, seed) for seed in seeds if arm.subject_factor == 1 or TASKS[task].can_double]


def compute_subject_statistics(split, probabilities, excluded_subjects=()):
    items = tuple(map(Item.from_recording, split.held_out.recordings))
    rows = [row for row, item in enumerate(items) if item.subject not in excluded_subjects]
    predictions = Predictions(split.cohort.labels, items, probabilities).take(rows)
    return SubjectStatistics.from_predictions(predictions.group_votes()[OVERALL], None)


def load_subject_statistics(arguments, fit, excluded_subjects=()):
    probabilities = np.load(fit.get_result_path(arguments.out))["probabilities"]
    return compute_subject_statistics(fit.split(arguments.public), probabilities, excluded_subjects)


def average_estimates(estimates):
    """Average independent estimates, with Welch-Satterthwaite degrees of freedom."""
    values, errors, task_degrees = np.transpose(
        [(estimate.value, estimate.standard_error, estimate.degrees_of_freedom) for estimate in estimates]
    )
    degrees = (errors**2).sum() ** 2 / (errors**4 / task_degrees).sum() if errors.any() else 1
    return Estimate.from_student_t(values.mean(), np.linalg.norm(errors) / len(values), degrees)


def estimate_task_difference(arm, control):
    """Return `estimate_difference`, or the exact difference if it is the same for every subject."""
    if estimate := estimate_difference(arm, control):
        return estimate
    scores = [estimate_scores(splits)["balanced_accuracy"].value for splits in (arm, control)]
    return Estimate.from_student_t(scores[0] - scores[1], 0, 1)


def format_estimate(estimate, sign=""):
    return "{:{sign}.1f} ({:{sign}.1f} to {:{sign}.1f})".format(*100 * np.array(estimate[:3]), sign=sign)


def print_scores(arguments, arms, seeds):
    fits = {
        (name, task): list_fits(arm, task, seeds) for name, arm in arms.items() for task in arguments.tasks
    }
    statistics = {
        key: [[load_subject_statistics(arguments, fit)] for fit in column]
        for key, column in fits.items()
        if column
    }
    scores = {key: estimate_scores(splits)["balanced_accuracy"] for key, splits in statistics.items()}
    reference = next(iter(arms))
    print_header("task", *arms)
    for task in arguments.tasks:
        print_row(
            task, *(format_estimate(scores[name, task]) if (name, task) in scores else "" for name in arms)
        )
    doubled = [task for task in arguments.tasks if TASKS[task].can_double]
    for title, tasks in {"mean": arguments.tasks, "mean of those that can double": doubled}.items():
        columns = ([scores.get((name, task)) for task in tasks] for name in arms)
        print_row(
            title,
            *(
                format_estimate(average_estimates(column)) if column and all(column) else ""
                for column in columns
            ),
        )
    differences = {
        name: [
            estimate_task_difference(statistics[reference, task], statistics[name, task])
            for task in arguments.tasks
        ]
        for name in list(arms)[1:]
        if arms[name].subject_factor == 1
    }
    print_row(
        f"gain of {reference}",
        *(
            format_estimate(average_estimates(differences[name]), "+") if name in differences else ""
            for name in arms
        ),
    )
    behind = {
        name: [task for task, difference in zip(arguments.tasks, column, strict=True) if difference[2] < 0]
        for name, column in differences.items()
    }
    print_row(
        "clearly behind in",
        *(", ".join(behind[name]) or "no task" if name in differences else "" for name in arms),
    )
    times = (
        [
            np.load(fit.get_result_path(arguments.out))["seconds"]
            for task in arguments.tasks
            for fit in fits[name, task]
        ]
        for name in arms
    )
    print_row("seconds to fit and predict", *(f"{np.mean(column):.1f}" if column else "" for column in times))


def print_gains(arguments, models, seeds):
    """Compare the arms of `list_outside_arms`. A model's control is the one with the higher mean score."""

    @cache
    def load_statistics(model, name, task, seed, subject_factor):
        """Score only the subjects who are also held out with `subject_factor` times the training subjects."""
        excluded = split_task(task, subject_factor, seed, arguments.public).training.subjects
        return load_subject_statistics(arguments, Fit(task, list_outside_arms(model)[name], seed), excluded)

    def compute_mean_score(model, name):
        columns = ([[load_statistics(model, name, task, seed, 1)] for seed in seeds] for task in tasks)
        return np.mean([estimate_scores(column)["balanced_accuracy"].value for column in columns])

    def estimate_gain(models, tasks, name, reference):
        def load_splits(name, task):
            names = {model: controls[model] if name == "control" else name for model in models}
            return [[load_statistics(*item, task, seed, factor) for item in names.items()] for seed in seeds]

        factor = 2 if "twice" in (name, reference) else 1
        pairs = ((load_splits(name, task), load_splits(reference, task)) for task in tasks)
        return average_estimates([estimate_task_difference(*pair) for pair in pairs])

    def print_gain_row(title, models, tasks):
        can_double = all(TASKS[task].can_double for task in tasks)
        cells = (
            format_estimate(estimate_gain(models, tasks, *pair), "+")
            if can_double or "twice" not in pair
            else ""
            for pair in comparisons
        )
        print_row(title, *cells)

    tasks = arguments.tasks
    controls = {model: max(CONTROLS, key=partial(compute_mean_score, model)) for model in models}
    comparisons = [(name, "control") for name in ("tsaug", "default", "twice")]
    comparisons += [("default", "tsaug"), ("default", "twice")]
    print_header("gain", *map(" over ".join, comparisons))
    for task in tasks:
        print_gain_row(task, models, [task])
    subsets = {
        "all tasks": tasks,
        "tasks that can double": [task for task in tasks if TASKS[task].can_double],
    }
    for title, subset in subsets.items():
        for model in models if subset else ():
            print_gain_row(f"{model}, {title}", [model], subset)
        if subset:
            print_gain_row(f"mean, {title}", models, subset)
    for model, control in controls.items():
        behind = [task for task in tasks if estimate_gain([model], [task], "default", "none").high < 0]
        print(
            f"{model}: the control is {control}, at {100 * compute_mean_score(model, control):.1f}. "
            f"The default is clearly behind no samples in {', '.join(behind) or 'no task'}."
        )


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--peers", help="the Python of an environment with aeon, tsaug and torch")
    add_seed_arguments(parser)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=["peers", "controls-default"])
    parser.add_argument("--out", type=Path, default=Path("outputs/suite"))
    arguments = parser.parse_args()
    if not arguments.peers and OUTSIDE_MODELS.keys() & set(arguments.tables):
        parser.error("the outside tables need --peers, the Python of an environment with aeon and tsaug")
    seeds = list_seeds(arguments)
    tables = {
        title: {
            name: arm
            for name, arm in TABLES[title].items()
            if arguments.peers or arm.model not in AEON_MODELS
        }
        for title in arguments.tables
    }
    arms = dict.fromkeys(arm for table in tables.values() for arm in table.values())
    fits = [
        fit
        for seed in seeds
        for task in arguments.tasks
        for arm in arms
        for fit in list_fits(arm, task, [seed])
    ]
    fits = [fit for fit in fits if not fit.get_result_path(arguments.out).exists()]
    with enable_progress():
        running = run_jobs(partial(run_fit, arguments), fits, processes=get_worker_count())
        raise_for_failures(list(track_progress(running, "Fitting", len(fits))), list(map(str, fits)))
    for title, table in tables.items():
        if table:
            print(
                f"\n{title}: balanced accuracy in %, with 95% intervals; {len(seeds)} splits from seed "
                f"{seeds[0]}."
            )
            if title in OUTSIDE_MODELS:
                print_gains(arguments, OUTSIDE_MODELS[title], seeds)
            else:
                print_scores(arguments, table, seeds)


if __name__ == "__main__":
    from benchmarks import suite  # worker processes unpickle its functions by module name

    suite.main()

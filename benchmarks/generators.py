"""Train on synthetic samples alone and test on real subjects, for `flow` and for other generators.

python -m benchmarks.generators --public DIRECTORY [--peers PYTHON] [--seeds development|final]
    [--generators flow cgan mostlyai=PYTHON tsgm=PYTHON] [--tasks ...] [--plots] [--speed]

Half the subjects of a task of the suite fit a generator, and the other half test a model that saw only its
samples. The loss is the balanced accuracy of the same model trained on the real half, minus that score.
Results are cached in --out, so an interrupted run resumes. Delete them after changing a generator.
"""

import argparse
import subprocess
import tempfile
import time
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import fft
from sklearn.metrics import roc_auc_score

import synth
import train
from benchmarks.arguments import add_seed_arguments, create_parser, list_seeds
from benchmarks.peers import predict_with_peer
from benchmarks.suite import (
    TASKS,
    average_estimates,
    compute_subject_statistics,
    format_estimate,
    load_task_cohort,
)
from benchmarks.timing import print_header, print_row
from synth.artifacts.storage.atomic import replace_file
from train.evaluation.intervals import Estimate, estimate_difference, estimate_scores
from train.inference import predict_cohort

REAL = "real"
CGAN_CALIBRATION_STEPS = 40
ATTACKED_WINDOWS = 3  # per subject


def load_or_compute(path, compute):
    if not path.exists():
        arrays = compute()
        path.parent.mkdir(parents=True, exist_ok=True)
        with replace_file(path) as temporary, temporary.open("wb") as file:
            np.savez(file, **arrays)
    return dict(np.load(path))


def extract_arrays(cohort):
    X, y, subjects = cohort.to_arrays()
    tasks = np.array([recording.get_group("task") for recording in cohort.recordings])
    return {"X": X, "y": y, "subjects": subjects, "tasks": tasks}


def make_samples(split, seed, **recipe):
    """Return the samples of one of our recipes, and the CPU seconds of its fit and of its sampling."""
    start = time.process_time()
    fitted = synth.fit_recipe(split, recipe=recipe, seed=seed)
    middle, data = time.process_time(), synth.make(fitted)
    arrays = {"X": data["signal"].values, "seconds": middle - start, "sampling": time.process_time() - middle}
    arrays |= {"y": data["label"].values.astype(str), "subjects": data["subject"].values.astype(str)}
    return arrays | {
        "tasks": data["task"].values.astype(str) if "task" in data.coords else np.full(len(arrays["y"]), "")
    }


@dataclass(frozen=True)
class Half:
    """One of the two folds of a task's subjects."""

    arguments: argparse.Namespace
    task: str
    seed: int
    fold: int

    @cached_property
    def split(self):
        cohort = load_task_cohort(self.task, self.arguments.public)
        return synth.split(cohort, "folds", k=2, fold=self.fold, seed=self.seed)

    def get_path(self, *names):
        return self.arguments.out / "-".join(names) / f"{self.task}-{self.seed}-{self.fold}.npz"

    def load_samples(self, generator):
        if generator == REAL:
            return extract_arrays(self.split.training)
        return load_or_compute(self.get_path(generator), lambda: self.generate_samples(generator))

    def generate_samples(self, generator):
        if generator == "flow":
            return make_samples(self.split, self.seed, name="flow")
        ours = self.load_samples("flow")
        seconds = self.arguments.time_factor * ours["seconds"]
        if generator == "cgan":
            make_samples(self.split, self.seed, name="cgan", steps=1, per_class=1)  # imports torch
            trial = make_samples(
                self.split, self.seed, name="cgan", steps=CGAN_CALIBRATION_STEPS, per_class=1
            )
            steps = round(CGAN_CALIBRATION_STEPS * seconds / trial["seconds"])
            return make_samples(self.split, self.seed, name="cgan", steps=steps)
        # Other libraries generate a (class, task) pair as one label, as often as `flow` did.
        real = self.load_samples(REAL)
        real_cells, cells = (np.strings.add(arrays["y"], arrays["tasks"]) for arrays in (real, ours))
        names, y = np.unique(real_cells, return_inverse=True)
        with tempfile.TemporaryDirectory() as directory:
            inputs = {"X": real["X"], "y": y, "labels": np.searchsorted(names, cells), "seconds": seconds}
            np.savez(Path(directory, "arrays.npz"), seed=self.seed, **inputs)
            script = Path(__file__).with_name("generator_peer.py")
            subprocess.run([self.arguments.generators[generator], script, generator, directory], check=True)
            result = dict(np.load(Path(directory, "result.npz")))
        subjects = np.arange(len(cells)).astype(str)
        return {
            "X": result["samples"],
            "y": ours["y"],
            "tasks": ours["tasks"],
            "subjects": subjects,
            "seconds": result["seconds"],
        }

    def predict_held_out(self, generator, model):
        samples, cohort = self.load_samples(generator), self.split.cohort
        if model != "default":
            test = self.split.held_out.to_arrays()[0]
            return predict_with_peer(
                model, samples["X"], samples["y"], test, seed=self.seed, python=self.arguments.peers
            )
        # The samples replace the training side, as `include_real=False` does for a dataset.
        template = self.split.training.recordings[0]
        rows = zip(
            samples["X"].astype(np.float32),
            *(samples[key].tolist() for key in ("y", "subjects", "tasks")),
            strict=True,
        )
        recordings = tuple(
            replace(
                template,
                id=name,
                origin=name,
                fingerprint=name,
                values=values,
                label=label,
                subject=subject,
                covariates={"task": task} if task else {},
            )
            for index, (values, label, subject, task) in enumerate(rows)
            for name in [f"sample-{index}"]
        )
        run = train.fit(synth.Cohort(recordings, cohort.traits), seed=self.seed)
        return predict_cohort(run.model.model, run.model.fits, self.split.held_out, device="cpu").outputs

    def load_statistics(self, generator, model):
        path = self.get_path(generator, model)
        result = load_or_compute(path, lambda: {"probabilities": self.predict_held_out(generator, model)})
        return compute_subject_statistics(self.split, result["probabilities"])


def find_best_correlations(windows, samples):
    """Return the highest correlation of each of `windows` with any of `samples`, at any circular shift."""

    def transform_signals(X):
        X = X - X.mean(2, keepdims=True)
        X = X / (np.linalg.norm(X, axis=2, keepdims=True) * np.sqrt(X.shape[1]) + 1e-30)
        return fft.rfft(X.astype(np.float32)).transpose(2, 0, 1).copy()

    spectra, sample_spectra = transform_signals(windows), transform_signals(samples).conj().mT
    blocks = np.array_split(spectra, -(-len(windows) // 16), axis=1)
    return np.concatenate(
        [fft.irfft(block @ sample_spectra, windows.shape[2], axis=0).max((0, 2)) for block in blocks]
    )


def measure_membership_auc(half, generator):
    """An attacker who has a subject's recordings tells whether the samples of `half` were made from them.

    With two folds, the attacker also has the samples of the other half, and subtracts their correlation.
    """
    X, _, subjects = half.split.cohort.to_arrays()
    names = np.unique(subjects)
    members = (np.flatnonzero(subjects == name) for name in names)
    rows = np.concatenate([indices[:: -(-len(indices) // ATTACKED_WINDOWS)] for indices in members])
    correlations = find_best_correlations(X[rows], half.load_samples(generator)["X"])
    if half.arguments.folds == 2:
        other_half = replace(half, fold=1 - half.fold)
        correlations -= find_best_correlations(X[rows], other_half.load_samples(generator)["X"])
    scores = [correlations[subjects[rows] == name].mean() for name in names]
    return roc_auc_score(np.isin(names, half.split.training.subjects), scores)


def print_losses(arguments, halves, model):
    print(f"\n{model}: balanced accuracy in % when trained on the real half, and each generator's loss.")
    print_header("task", REAL, *arguments.generators)
    columns = []
    for task, task_halves in halves.items():
        real, *others = (
            [[half.load_statistics(name, model)] for half in task_halves]
            for name in (REAL, *arguments.generators)
        )
        losses = [estimate_difference(real, other) or Estimate.from_student_t(0, 0, 1) for other in others]
        columns.append([estimate_scores(real)["balanced_accuracy"], *losses])
        print_row(task, *map(format_estimate, columns[-1]))
    print_row("mean", *(format_estimate(average_estimates(column)) for column in zip(*columns, strict=True)))


def print_costs(arguments, halves):
    seconds = (f"CPU s to fit {name}" for name in arguments.generators)
    print_header("task", "membership AUC of flow", "windows per CPU s", *seconds)
    rows = []
    for task, task_halves in halves.items():
        auc = np.mean([measure_membership_auc(half, "flow") for half in task_halves if half.fold == 0])
        rate = np.mean(
            [
                len(samples["X"]) / samples["sampling"]
                for samples in (half.load_samples("flow") for half in task_halves)
            ]
        )
        times = [
            np.mean([half.load_samples(name)["seconds"] for half in task_halves])
            for name in arguments.generators
        ]
        rows.append([auc, rate, *times])
        print_row(task, f"{auc:.2f}", *(f"{value:.0f}" for value in rows[-1][1:]))
    auc, *means = np.mean(rows, 0)
    print_row("mean", f"{auc:.2f}", *(f"{value:.0f}" for value in means))


def plot_samples(half):
    """Save three real windows of each class beside three samples, with at most four channels."""
    from matplotlib.figure import Figure

    labels, rng = half.split.cohort.labels, np.random.default_rng(0)
    figure = Figure((18, 1.8 * len(labels)), layout="constrained")
    for label, row in zip(labels, figure.subplots(len(labels), 6), strict=True):
        for name, axes in zip((REAL, "flow"), (row[:3], row[3:]), strict=True):
            arrays = half.load_samples(name)
            for axis, values in zip(axes, rng.choice(arrays["X"][arrays["y"] == label], 3), strict=True):
                axis.plot(
                    *(values[:2] if half.split.cohort.traits.drawing else [values[:4].T]), linewidth=0.7
                )
                axis.set_title(f"{label}, {name}", fontsize=9)
    figure.savefig(half.arguments.out / f"{half.task}.png", dpi=80)


def print_speed(cohort):
    """Time the fit on a tenth of `cohort` and on all of it, and the sampling, on all cores."""
    synth.make(synth.example_cohort(), recipe="flow", steps=1, per_class=1)  # imports torch
    print_header("recordings", "s to fit", "CPU s to fit", "windows per s")
    for subset in cohort.select_recordings(range(0, len(cohort), 10)), cohort:
        start, cpu_start = time.perf_counter(), time.process_time()
        fitted = synth.fit_recipe(subset, recipe="flow")
        middle, cpu_seconds = time.perf_counter(), time.process_time() - cpu_start
        rate = synth.make(fitted).sizes["sample"] / (time.perf_counter() - middle)
        print_row(len(subset), f"{middle - start:.0f}", f"{cpu_seconds:.0f}", f"{rate:.0f}")


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--peers", help="the Python of an environment with aeon and torch")
    parser.add_argument("--generators", nargs="+", default=["flow"], metavar="NAME[=PYTHON]")
    parser.add_argument("--models", nargs="*", choices=["default", "hydra", "convolutions"])
    parser.add_argument(
        "--time-factor", type=float, default=10, help="other generators' CPU time over flow's"
    )
    add_seed_arguments(parser, split_count=1)
    parser.add_argument("--folds", type=int, choices=[1, 2], default=2, help="2 also exchanges the halves")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--plots", action="store_true", help="save samples beside real windows, in --out")
    parser.add_argument("--speed", action="store_true", help="only time the first task, by the wall clock")
    parser.add_argument("--out", type=Path, default=Path("outputs/generators"))
    arguments = parser.parse_args()
    if arguments.speed:
        print_speed(load_task_cohort(arguments.tasks[0], arguments.public))
        return
    arguments.generators = dict(text.partition("=")[::2] for text in arguments.generators)
    seeds = list_seeds(arguments)
    halves = {
        task: [Half(arguments, task, seed, fold) for seed in seeds for fold in range(arguments.folds)]
        for task in arguments.tasks
    }
    for model in (
        arguments.models
        if arguments.models is not None
        else ["default", *(["hydra"] if arguments.peers else [])]
    ):
        print_losses(arguments, halves, model)
    print_costs(arguments, halves)
    for half, *_ in halves.values() if arguments.plots else ():
        plot_samples(half)


if __name__ == "__main__":
    main()

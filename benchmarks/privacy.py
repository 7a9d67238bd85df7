"""The utility of a private release, and the attacks on it, where half the subjects are at least 50.

python -m benchmarks.privacy --public DIRECTORY [--peers PYTHON] [--mostlyai PYTHON] [--seeds final]

Half the subjects make a release, and the other half test a model that saw only its files. The skill kept is
(synthetic - 50%) / (real - 50%) in balanced accuracy, averaged over tasks. The noise has no seed, so figures
vary between runs. Results are cached in --out, so an interrupted run resumes.
"""

import os
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np

import synth
from benchmarks.arguments import add_seed_arguments, create_parser, list_seeds
from benchmarks.generators import REAL, Half, load_or_compute
from benchmarks.suite import format_estimate
from benchmarks.timing import print_header, print_row
from synth.artifacts.format.opening import open_artifact
from synth.quality.attacks import run_attacks
from synth.quality.inputs import ReportInputs
from train.evaluation.intervals import estimate_scores

TASKS = ("PD", "ET", "gait", "ADHD")  # each has two classes
MOSTLYAI_EPSILON, MOSTLYAI_SAMPLES = 8, 300


class PrivateHalf(Half):
    """A generator is "mostlyai", "duplicate" or the epsilon of `private`."""

    def make_dataset(self, generator):
        recipe = generator if generator == "duplicate" else {"name": "private", "epsilon": float(generator)}
        return synth.make(self.split, recipe=recipe, seed=self.seed)

    def generate_samples(self, generator):
        with tempfile.TemporaryDirectory() as directory:
            if generator == "mostlyai":
                return self.run_mostlyai(Path(directory))
            arrays = np.load(
                synth.release_dataset(self.make_dataset(generator), f"{directory}/out") / "samples.npz"
            )
            tasks = arrays.get("task", np.full(len(arrays["y"]), ""))
            return {"X": arrays["X"], "y": arrays["y"], "subjects": arrays["subject"], "tasks": tasks}

    def run_mostlyai(self, directory):
        """Its unit of privacy is one window, so its epsilon protects a subject less than ours does."""
        real = self.load_samples(REAL)
        _, indices, y = np.unique(
            np.strings.add(real["y"], real["tasks"]), return_index=True, return_inverse=True
        )
        labels = np.arange(MOSTLYAI_SAMPLES) % len(indices)
        limits = {"seconds": self.arguments.mostlyai_seconds, "epsilon": MOSTLYAI_EPSILON}
        np.savez(directory / "arrays.npz", X=real["X"], y=y, labels=labels, seed=self.seed, **limits)
        script = Path(__file__).with_name("generator_peer.py")
        subprocess.run([self.arguments.mostlyai, script, "mostlyai", directory], check=True)
        columns = {name: real[name][indices[labels]] for name in ("y", "tasks")}
        subjects = np.arange(len(labels)).astype(str)
        return {"X": np.load(directory / "result.npz")["samples"], "subjects": subjects, **columns}

    def load_attack_aucs(self, generator):
        def compute_aucs():
            inputs = ReportInputs.from_split(self.split, open_artifact(self.make_dataset(generator)))
            return {"aucs": [attack.auc.value for attack in run_attacks(inputs) if attack.is_membership]}

        return load_or_compute(self.get_path(generator, "attacks"), compute_aucs)["aucs"]


def print_utility(halves, generators, model):
    print(f"\n{model}: balanced accuracy in %, by epsilon.")
    print_header("task", REAL, *generators)
    skills = []
    for task, task_halves in halves.items():
        columns = (
            [[half.load_statistics(name, model)] for half in task_halves] for name in (REAL, *generators)
        )
        real, *others = scores = [estimate_scores(column)["balanced_accuracy"] for column in columns]
        skills.append([(score.value - 0.5) / (real.value - 0.5) for score in others])
        print_row(task, *map(format_estimate, scores))
    print_row("skill kept", "", *(f"{skill:.0%}" for skill in np.mean(skills, 0)))


def print_attacks(halves):
    print("\nThe AUC of the strongest membership attack: the mean over releases, and the highest.")
    print_header("task", "epsilon=8", "duplicate")
    for task, task_halves in halves.items():
        aucs = ([half.load_attack_aucs(name).max() for half in task_halves] for name in ("8", "duplicate"))
        print_row(task, *(f"{np.mean(values):.2f}, {max(values):.2f}" for values in aucs))


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--peers", help="the Python of an environment with aeon and torch")
    parser.add_argument("--mostlyai", help="the Python of an environment with mostlyai-engine")
    parser.add_argument(
        "--mostlyai-seconds", type=float, default=120, help="its limit of CPU time for training"
    )
    parser.add_argument("--epsilons", nargs="*", default=["8", "4", "1"])
    parser.add_argument("--models", nargs="*", choices=["default", "hydra", "convolutions"])
    parser.add_argument("--no-attacks", action="store_true")
    add_seed_arguments(parser, split_count=1)
    parser.add_argument("--folds", type=int, choices=[1, 2], default=2, help="2 also exchanges the halves")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--out", type=Path, default=Path("outputs/privacy"))
    arguments = parser.parse_args()
    os.environ["IMFSYNTH_LEDGER"] = str(arguments.out.resolve() / "ledger")
    warnings.filterwarnings("ignore", ".*too small for a useful result")
    seeds = list_seeds(arguments)
    halves = {
        task: [PrivateHalf(arguments, task, seed, fold) for seed in seeds for fold in range(arguments.folds)]
        for task in arguments.tasks
    }
    generators = arguments.epsilons + (["mostlyai"] if arguments.mostlyai else [])
    default_models = ["default", "hydra"] if arguments.peers else ["default"]
    for model in default_models if arguments.models is None else arguments.models:
        print_utility(halves, generators, model)
    if not arguments.no_attacks:
        print_attacks(halves)


if __name__ == "__main__":
    main()

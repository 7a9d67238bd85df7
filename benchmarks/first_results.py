"""Time the commands that give a new user's first results, beside another git revision in the same run.

python -m benchmarks.first_results --public DIR [--rows train predict ...] [--baseline REVISION] [--rounds 3]

All settings are the defaults. Each measurement starts in a new project with an empty cache, and with compiled
kernels. The versions alternate, and a row shows their fastest rounds. `study` has one round, because the
baseline takes many minutes. `compile` is `make demo` with an empty kernel cache, minus `make demo` after it.
"""

import shlex
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.arguments import create_parser
from benchmarks.revisions import (
    REPOSITORY,
    Usage,
    create_project,
    get_current_environment,
    install_revision,
    measure_command,
)
from benchmarks.timing import format_duration, print_header, print_row

ROWS = "train", "predict", "report", "report_without_attacks", "demo", "compile", "study"
COHORT = "gaitpdb"
# The report has no setting that omits the attacks, which release 0.3 does not run.
REPORT_WITHOUT_ATTACKS = f"""
import synth.cli.main, synth.quality.report, sys
assert synth.quality.report.run_attacks
synth.quality.report.run_attacks = lambda *arguments: []
sys.argv[1:] = "report", "cohort={COHORT}", "out=report.html"
sys.exit(synth.cli.main.main())
"""


@dataclass(eq=False)
class Version:
    environment: dict[str, str]
    makefile: bytes
    parent: Path  # of its projects
    data_directory: Path
    has_attacks: bool

    def measure_in_new_project(self, command, timeout=None):
        project = create_project(self.parent, self.environment, self.data_directory)
        return measure_command(command, project, self.environment, timeout)

    def measure_study(self, overrides, timeout=None):
        build_trained_project(self)
        command = shlex.join(["imfsynth", "study", f"cohort={COHORT}", "out=study", *overrides])
        return self.measure_in_new_project(command, timeout)

    def measure_demo(self, **variables):
        directory = Path(tempfile.mkdtemp(dir=self.parent))
        (directory / "Makefile").write_bytes(self.makefile)
        shutil.copy(REPOSITORY / ".python-version", directory)
        scripts = Path(shutil.which("imfsynth", path=self.environment["PATH"])).parent
        command = shlex.join(["make", "demo", "--assume-old=.venv/.installed", f"BIN={scripts}"])
        return measure_command(command, directory, self.environment | variables)

    def measure_row(self, row):
        if row == "compile":
            kernel_directory = tempfile.mkdtemp(dir=self.parent)
            first, second = (self.measure_demo(NUMBA_CACHE_DIR=kernel_directory) for _ in range(2))
            return Usage(*np.subtract(first, second)[:2], first.peak_bytes)
        if row == "demo":
            compile_demo_kernels(self)
            return self.measure_demo()
        project = build_trained_project(self)
        if row == "predict":
            path = min(self.data_directory.glob("*_01.txt"))
            command = f"imfsynth predict run data/{COHORT}/{path.name}"
            return measure_command(command, project, self.environment)
        if row == "train":
            return self.measure_in_new_project(f"imfsynth train cohort={COHORT} out=run")
        command = f"imfsynth report cohort={COHORT} out=report.html"
        compile_report_kernels(self, command)
        if row == "report_without_attacks" and self.has_attacks:
            command = shlex.join(["python", "-c", REPORT_WITHOUT_ATTACKS])
        return self.measure_in_new_project(command)


@cache
def compile_demo_kernels(version):
    version.measure_demo()


@cache
def compile_report_kernels(version, command):
    measure_command(command, build_trained_project(version), version.environment)


@cache
def build_trained_project(version):
    """Return a project with a trained run. Training it also compiles the kernels."""
    project = create_project(version.parent, version.environment, version.data_directory)
    measure_command(f"imfsynth train cohort={COHORT} out=run", project, version.environment)
    return project


def format_comparison(current, baseline):
    """Return the wall time, the CPU time and the peak memory, each with its baseline and their ratio."""
    formatters = format_duration, format_duration, lambda size: f"{size / 1e6:.0f} MB"
    return [
        cell
        for format_value, new, old in zip(formatters, current, baseline, strict=True)
        for cell in (format_value(new), format_value(old), f"{old / new:.2f}×")
    ]


def compare_studies(current, baseline, overrides, max_ratio):
    """Return the cells of `format_comparison`, or a lower bound if the ratio exceeds `max_ratio`."""
    usage = current.measure_study(overrides)
    timeout = max_ratio and max_ratio * usage.wall_seconds
    try:
        return format_comparison(usage, baseline.measure_study(overrides, timeout))
    except subprocess.TimeoutExpired:
        wall_time, _, _, cpu_time, _, _, memory, _, _ = format_comparison(usage, usage)
        bounds = f"over {format_duration(timeout)}", f"over {max_ratio:g}×"
        return [wall_time, *bounds, cpu_time, "–", "–", memory, "–", "–"]


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--baseline", default="f309c5f", help="a git revision; by default release 0.3.0")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--study", nargs="+", default=[], metavar="KEY=VALUE", help="to reduce the study")
    parser.add_argument(
        "--max-study-ratio",
        type=float,
        metavar="N",
        help="stop the baseline's study at N times our wall time",
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as parent:
        shared = Path(parent), arguments.public / COHORT
        makefile = subprocess.check_output(["git", "show", f"{arguments.baseline}:Makefile"], cwd=REPOSITORY)
        versions = (
            Version(get_current_environment(), (REPOSITORY / "Makefile").read_bytes(), *shared, True),
            Version(install_revision(arguments.baseline, Path(parent, "baseline")), makefile, *shared, False),
        )
        measures = "wall time", "CPU time", "peak memory"
        print_header("work", *(column for name in measures for column in (name, "baseline", "ratio")))
        for row in arguments.rows:
            if row == "study":
                print_row(row, *compare_studies(*versions, arguments.study, arguments.max_study_ratio))
                continue
            usages = [[version.measure_row(row) for version in versions] for _ in range(arguments.rounds)]
            print_row(row, *format_comparison(*np.min(usages, 0)))


if __name__ == "__main__":
    main()

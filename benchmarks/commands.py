"""Measure the CPU time of every command and public function, beside another git revision in the same run.

python -m benchmarks.commands [DIR ...] [--scales 1 10] [--baseline REVISION] [--skip REGEX]

Each DIR holds the files of the preset of its name, such as data/pads; the default is the simulated cohort.
A cohort gets a new project with an empty cache, where the commands run in order. A scale above
1 replaces each subject by that many phase-randomised surrogates. A dash marks what a version cannot do.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import synth
from benchmarks.revisions import create_project, get_current_environment, install_revision, measure_command
from benchmarks.timing import format_duration, print_header, print_row

COMMANDS = [
    "imfsynth --help",
    "imfsynth init drafted{repeat} --from data/{cohort}",
    "imfsynth check",
    "imfsynth decompose out=store",
    "imfsynth make out=dataset",
    "imfsynth make seed=1 out=other",
    "imfsynth train out=run",
    "imfsynth predict run data/{cohort}",
    "imfsynth pack run out=model{repeat}.zip",
    "imfsynth adapt run cohort={cohort} out=adapted{repeat}",
    "imfsynth report out=report.html",
    "imfsynth verify store",
    "imfsynth verify run",
    "imfsynth show store",
    "imfsynth diff dataset other",
    "imfsynth trace --subject {subject} store",
    "imfsynth trace --sample 0 dataset",
    "imfsynth export dataset out=files{repeat}",
    "imfsynth export dataset out=all_files{repeat} --with-real",
    "imfsynth pack store out=store{repeat}.zip",
    "imfsynth pack store out=signatures{repeat}.zip --signatures",
    "imfsynth pseudonyms {subject}",
    "imfsynth withdraw store out=remaining{repeat} --subject {subject}",
    "imfsynth make recipe=private recipe.epsilon=8 out=private",
    "imfsynth release private out=release{repeat}",
    "imfsynth ledger",
    "imfsynth train -m model=spectrum recipe=none,duplicate,jitter seed=0,1 out=sweep",
    "imfsynth compare sweep",
    "imfsynth study seed=0,1 curve=false",
    "imfsynth tune model=spectrum recipe=scaling,jitter",
    "imfsynth cache list",
    "dvc repro",
    "git add dvc.lock results/ids",
    "git -c user.name=benchmark -c user.email=benchmark@example.invalid commit --allow-empty -m Run",
    "imfsynth log",
    "imfsynth choose dataset",
]
WARM_UP_COMMANDS = "train model.epochs=1", "train model=spectrum recipe=scaling,jitter -m"
FUNCTIONS_SCRIPT = Path(__file__).with_name("functions.py").absolute()


def write_surrogates(cohort, scale, directory):
    """Write `scale` surrogates of each subject, with the spectra of its recordings, and return their keys."""
    rng = np.random.default_rng(0)
    for index, recording in enumerate(cohort.recordings):
        spectrum = np.fft.rfft(recording.values)
        for copy in range(scale):
            phases = np.exp(2j * np.pi * np.r_[0, rng.random(spectrum.shape[1] - 1)])
            path = directory / recording.label / f"{recording.subject}-{copy}" / f"{index}.npy"
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path, np.fft.irfft(spectrum * phases, recording.length).astype(np.float32))
    keys = {key: cohort.settings[key] for key in ("sensors", "drawing", "positive") if key in cohort.settings}
    keys["root"] = str(directory)
    keys |= {"files": "{label}/{subject}/{recording}.npy", "distinct_subjects": True}
    traits, rate = cohort.traits, cohort.recordings[0].rate
    return keys | {"columns": traits.channels, "units": traits.units, "source_rate": rate}


def create_cohort_project(parent, environment, root, keys=None):
    """Return a project whose default cohort is named after `root`: a preset, or else declared by `keys`."""
    project = create_project(parent, environment, *([] if root.name == "simulated" else [root]))
    config_path = project / "conf/config.yaml"
    config_path.write_text(config_path.read_text().replace("cohort: simulated", f"cohort: {root.name}"))
    if keys:
        (project / f"conf/cohort/{root.name}.yaml").write_text(json.dumps(keys))
    return project


def measure_cpu_seconds(command, project, environment):
    try:
        return measure_command(command, project, environment).cpu_seconds
    except subprocess.CalledProcessError as error:
        print(error, *error.__notes__[0].splitlines()[-1:], file=sys.stderr)
        return None


def measure_functions(project, environment, skipped_pattern, repeats):
    """Return the CPU seconds of each call, by statement."""
    command = ["python", "-P", FUNCTIONS_SCRIPT, skipped_pattern, str(len(repeats))]
    return json.loads(subprocess.check_output(command, cwd=project, env=environment))


def print_seconds(name, seconds_by_version):
    """Print each run, followed by the baseline's if there is one."""
    columns = zip(*seconds_by_version, strict=True)
    print_row(f"`{name}`", *(format_duration(value) if value else "–" for row in columns for value in row))


def print_cohort_table(title, projects, fields, skipped_pattern, repeats):
    baseline_columns = ["baseline"] * (len(projects) - 1)
    print_header(title, *(column for repeat in repeats for column in (f"run {repeat}", *baseline_columns)))
    for template in COMMANDS:
        if not re.search(skipped_pattern, template):
            commands = [template.format(repeat=repeat, **fields) for repeat in repeats]
            seconds = [[measure_cpu_seconds(line, *project) for line in commands] for project in projects]
            if not template.startswith("git "):
                print_seconds(template.replace("{repeat}", ""), seconds)
    tables = [measure_functions(*project, skipped_pattern, repeats) for project in projects]
    for statement in tables[0]:
        print_seconds(statement, [table[statement] for table in tables])


def measure_cohort(parent, environments, root, arguments):
    for environment in environments:  # compiles the kernels for this number of channels
        project = create_cohort_project(parent, environment, root)
        for command in WARM_UP_COMMANDS:
            measure_command(f"imfsynth {command} recipe.per_class=2", project, environment)
    cohort = synth.load_cohort(root.name, root=str(project / "data" / root.name))
    for scale in arguments.scales:
        directory, keys, subject = root, None, cohort.subjects[0]
        if scale > 1:
            directory, subject = Path(parent, f"{root.name}_x{scale}"), f"{subject}-0"
            keys = write_surrogates(cohort, scale, directory)
        projects = [
            (create_cohort_project(parent, environment, directory, keys), environment)
            for environment in environments
        ]
        title = f"{directory.name}, {scale * len(cohort):,} recordings"
        fields, repeats = {"cohort": directory.name, "subject": subject}, range(1, arguments.repeats + 1)
        print_cohort_table(title, projects, fields, arguments.skip, repeats)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("roots", nargs="*", type=Path, default=[Path("simulated")], metavar="DIR")
    parser.add_argument("--scales", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--baseline", default="f309c5f", help="a git revision, or '' for none")
    parser.add_argument("--repeats", type=int, default=2, help="runs of each row; later ones use the cache")
    parser.add_argument("--skip", default="^$", metavar="REGEX", help="omit the rows that match")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as parent:
        environments = [get_current_environment()]
        if arguments.baseline:
            environments.append(install_revision(arguments.baseline, Path(parent, "baseline")))
        for root in arguments.roots:
            measure_cohort(parent, environments, root, arguments)


if __name__ == "__main__":
    main()

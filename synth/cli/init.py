"""`imfsynth init`: create the files of a project. A file with contents is never overwritten."""

import re
import shutil
import subprocess
from argparse import Namespace
from pathlib import Path

from synth.artifacts.storage.atomic import replace_file, translate_write_errors
from synth.cohort.simulated import write_simulated_cohort
from synth.config.project import append_missing_lines, get_packaged_conf_directory
from synth.errors import InputError, format_names

# Template name to project path. Wheels omit file names that start with a dot.
TEMPLATES = {
    "dvc.yaml": "dvc.yaml",
    "data.dvc": "data.dvc",
    "dvcignore": ".dvcignore",
    "dvc-config": ".dvc/config",
    "dvc-gitignore": ".dvc/.gitignore",
}
SEARCH_PATH = b"\nhydra:\n  searchpath: [pkg://synth.conf]  # where `dvc exp run` finds imfsynth's files\n"
CONFIG_GROUPS = ("cohort", "recipe", "model", "experiment", "study")
GITIGNORE_PATTERNS = ["/data", "/.imfsynth/", "/outputs/", "/dvc_plots", "__pycache__/"]
GITIGNORE_PATTERNS += [f"/results/{name}" for name in ("store", "dataset", "run")]
_DRAFT_HEADER = "# Drafted from the files. Read each line, and answer any marked question."


def run_init(arguments: Namespace) -> str:
    root: Path = arguments.directory
    if shutil.which("git") is None:
        raise InputError("git was not found, and DVC needs it. Install git, then run this again.")
    with translate_write_errors(root):
        if arguments.data_directory:
            return _init_with_draft(root, arguments.data_directory.expanduser().resolve())
        _create_project(root)
    return (
        f"{root} is a project now, with a simulated cohort in data/simulated.\n"
        "Run `dvc repro` there, or declare a cohort in conf/cohort/ and run `imfsynth check cohort=NAME`."
    )


def _init_with_draft(root: Path, directory: Path) -> str:
    from synth.cohort.drafting.directory import draft_cohort
    from synth.cohort.drafting.draft import to_printable
    from synth.cohort.drafting.verification import verify_draft

    if not directory.is_dir():
        raise InputError(f"--from {directory} is not a directory. Give the directory of the recordings.")
    name = re.sub(r"[^\w-]+", "_", directory.name).strip("_-") or "cohort"
    if re.fullmatch(r"(?i)[\d_e-]+|null|true|false|inf|nan", name):  # not a string for Hydra
        name = f"cohort_{name}"
    if (path := root / f"conf/cohort/{name}.yaml").exists():
        raise InputError(f"{path} exists already, and is not replaced. Move it to get a new draft.")
    draft, project = draft_cohort(directory), root.resolve()  # fails before a file is written
    cohort_root = directory.relative_to(project) if directory.is_relative_to(project) else directory
    draft.set_key("name", name)
    draft.set_key("root", cohort_root.as_posix())
    preview = verify_draft(draft, directory)
    _create_project(root)
    _write_file(path, "\n".join([_DRAFT_HEADER, *draft.format_lines(), ""]).encode())
    lines = [f"{root} is a project now.", f"Drafted {path}:", *(f"  {line}" for line in draft.format_lines())]
    questions = format_names(draft.questions)
    action = f"Answer {questions} in that file. Then" if draft.questions else "Read it, and then"
    next_step = f"{action} run `imfsynth check cohort={name}` in {root}."
    return "\n".join(map(to_printable, [*lines, "", *preview, "", next_step]))


def _write_file(path: Path, content: bytes) -> None:
    with replace_file(path) as staging_path:
        staging_path.write_bytes(content)


def _create_project(root: Path) -> None:
    root.mkdir(parents=True, exist_ok=True)
    append_missing_lines(root / ".gitignore", GITIGNORE_PATTERNS)  # first, so `git add` never sees data
    conf, templates = get_packaged_conf_directory(), Path(__file__).parent / "template"
    contents = {path: (templates / name).read_bytes() for name, path in TEMPLATES.items()}
    # The rest of conf/ is not copied, so that upgrades of the package apply to it.
    contents["conf/config.yaml"] = (conf / "config.yaml").read_bytes() + SEARCH_PATH
    contents["conf/cohort/simulated.yaml"] = (conf / "cohort/simulated.yaml").read_bytes()
    for path in (".dvc", *(f"conf/{group}" for group in CONFIG_GROUPS)):
        (root / path).mkdir(parents=True, exist_ok=True)
    for path, content in contents.items():
        if not (root / path).exists() or not (root / path).stat().st_size:  # a full disk leaves empty files
            _write_file(root / path, content)
    # `dvc init` leaves Hydra disabled, and `dvc exp run` would then ignore edits to conf/.
    if b"[hydra]" not in (root / ".dvc/config").read_bytes():
        append_missing_lines(root / ".dvc/config", ["[hydra]\n    enabled = true"])
    write_simulated_cohort(root / "data" / "simulated")
    ignore_check = subprocess.run(["git", "check-ignore", "-q", "dvc.yaml"], cwd=root, capture_output=True)
    if ignore_check.returncode != 1:  # 1: inside a repository that does not ignore `root`
        result = subprocess.run(["git", "init", "-q"], cwd=root, capture_output=True, text=True)
        if result.returncode:
            raise InputError(
                f"`git init` failed in {root}: {result.stderr.strip()}. Correct that, and run again."
            )

"""Installation of a git revision of imfsynth beside the current one, and measurement of their commands."""

import compileall
import os
import shlex
import shutil
import signal
import subprocess
import sysconfig
import tempfile
import time
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

REPOSITORY = Path(__file__).parents[1].absolute()


class Usage(NamedTuple):
    wall_seconds: float
    cpu_seconds: float  # of the process and of the children that it waited for
    peak_bytes: int  # the resident memory of the largest of these processes


def get_current_environment():
    """Return the environment variables under which `imfsynth` runs the working tree."""
    for package in ("synth", "train"):  # pip compiles the bytecode of an installed revision
        compileall.compile_dir(REPOSITORY / package, quiet=1)
    environment = {name: value for name, value in os.environ.items() if name != "IMFSYNTH_CACHE"}
    return environment | {"PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])}


def install_revision(revision, directory):
    """Install `revision` into `directory`, and return the variables under which `imfsynth` runs it."""
    venv.create(directory, symlinks=True)
    site_packages = Path(sysconfig.get_path("purelib", vars={"base": directory}))
    (site_packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    options = [
        "--quiet",
        "--no-deps",
        "--no-build-isolation",
        "--ignore-installed",
        "--ignore-requires-python",
    ]
    source = f"git+{REPOSITORY.as_uri()}@{revision}"
    subprocess.run([directory / "bin/python", "-m", "pip", "install", *options, source], check=True)
    environment = get_current_environment()
    (directory / "bin/dvc").symlink_to(shutil.which("dvc", path=environment["PATH"]))
    return environment | {"PATH": os.pathsep.join([str(directory / "bin"), environment["PATH"]])}


def measure_command(command, directory, environment, timeout=None):
    """Run `command` and return its `Usage`. A failure raises CalledProcessError, with the error output.

    After `timeout` seconds, its whole process group is killed, and TimeoutExpired is raised.
    """
    with tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        options = {"stdout": subprocess.DEVNULL, "stderr": errors, "process_group": 0}
        process = subprocess.Popen(shlex.split(command), cwd=directory, env=environment, **options)
        with process, ThreadPoolExecutor() as executor:
            waiter = executor.submit(os.wait4, process.pid, 0)
            try:
                _, status, usage = waiter.result(timeout)
            except TimeoutError:
                raise subprocess.TimeoutExpired(command, timeout) from None
            finally:
                if not waiter.done():  # also after Ctrl-C, which does not reach another process group
                    os.killpg(process.pid, signal.SIGKILL)
        elapsed = time.perf_counter() - start
        if exit_code := os.waitstatus_to_exitcode(status):
            errors.seek(0)
            error = subprocess.CalledProcessError(exit_code, command)
            error.add_note(errors.read())
            raise error
    return Usage(elapsed, usage.ru_utime + usage.ru_stime, 1024 * usage.ru_maxrss)


def create_project(parent, environment, *data_directories):
    """Return a new project with an empty cache, whose data/ links to `data_directories`."""
    directory = Path(tempfile.mkdtemp(dir=parent))
    measure_command("imfsynth init", directory, environment)
    for path in data_directories:
        (directory / "data" / path.name).symlink_to(path.absolute())
    return directory

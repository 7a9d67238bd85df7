"""Kill a writer at random file operations, and check the remaining files. It forks, so it is a script."""

import json
import os
import signal
import sys
from collections import Counter
from itertools import count
from pathlib import Path

import numpy as np

from synth.artifacts.storage import cache
from synth.artifacts.storage.output import publish_directory
from synth.core.hashing import make_id
from synth.core.threads import use_workers
from tests.artifacts import samples


def build_and_publish(out):
    publish_directory(cache.build_entry("datasets", make_id("data", "new"), samples.make_dataset), out)


def add_file_operation_hook(action):
    steps = count()
    sys.addaudithook(lambda event, _: event.startswith(("open", "os.", "fcntl.")) and action(next(steps)))


def is_killed_at(kill_step, out):
    if (child := os.fork()) == 0:
        add_file_operation_hook(lambda step: step == kill_step and os.kill(os.getpid(), signal.SIGKILL))
        build_and_publish(out)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0


def run_trials(root, trial_count):
    out, entry = root / "results" / "out", cache.get_entry_path("datasets", make_id("data", "new"))
    old_version = samples.make_dataset(root / "old", seed=1)
    versions = {
        "old": samples.read_files(old_version),
        "new": samples.read_files(samples.make_dataset(root / "new")),
    }
    counts, rng, operation_count = Counter(), np.random.default_rng(0), 2000
    while counts["old"] + counts["new"] < trial_count:
        cache.remove_entry(entry)
        publish_directory(old_version, out)
        kill_step = int(rng.integers(operation_count))
        if not is_killed_at(kill_step, out):
            operation_count = kill_step
            continue
        actual_files = read_result_files(out)
        [version] = [name for name, files in versions.items() if files == actual_files]
        counts[version] += 1
        assert not entry.exists() or samples.read_files(entry) == versions["new"]
        counts["left something"] += bool(list_stale_files(out))
        build_and_publish(out)
        assert read_result_files(out) == versions["new"]
        cache.prepare_cache()
        assert not list_stale_files(out)
    return counts


def read_result_files(out):
    return {name: data for name, data in samples.read_files(out).items() if name != ".gitignore"}


def list_stale_files(out):
    return [
        path for path in (*out.parent.iterdir(), *cache.get_cache_root().glob("partial/*")) if path != out
    ]


if __name__ == "__main__":
    os.fsync = lambda _: None  # fsync matters only for a power failure, not for SIGKILL
    with use_workers(1):
        print(json.dumps(run_trials(Path(sys.argv[1]), int(sys.argv[2]))))

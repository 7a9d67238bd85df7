"""Dask clusters that are empty or run other code, bounded batches, and the configurations of a sweep."""

import sys
import threading
from types import SimpleNamespace

import pytest
import yaml
from distributed import Client, LocalCluster

from synth.config.compose import ConfigRequest
from synth.core import version
from synth.core.threads import count_cores
from synth.errors import InputError
from synth.pipeline.execution import open_executor
from synth.pipeline.runner import run_jobs


@pytest.fixture
def empty_cluster():
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, threads_per_worker=1, processes=False, **options) as cluster:
        yield cluster


def test_adaptive_cluster_scales_up_from_zero(empty_cluster):
    empty_cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=100)
    with open_executor(empty_cluster.scheduler_address) as executor:
        assert executor.run_task(sum, executor.broadcast_value([1, 2]), 4) == 7
        assert executor.run_task(threading.get_ident) != threading.get_ident()


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize("is_installed", [False, True])
def test_worker_with_other_code_is_refused(empty_cluster, monkeypatch, is_installed, is_late):
    def replace_installation():
        """Affect only the worker, which imports the function anew for every task."""
        if is_installed:
            monkeypatch.setattr(version, "describe_installation", lambda: "imfsynth 0.0")
        else:
            monkeypatch.setitem(sys.modules, "synth.core.version", None)

    empty_cluster.scale(1)
    with Client(empty_cluster, set_as_default=False) as client:
        client.wait_for_workers(1, timeout=30)
    if not is_late:
        replace_installation()
    expected = "worker has imfsynth 0.0" if is_installed else "worker has no imfsynth"
    with (
        pytest.raises(InputError, match=expected),
        open_executor(empty_cluster.scheduler_address) as executor,
    ):
        assert is_late
        replace_installation()
        executor.run_task(abs, -1)


@pytest.mark.parametrize(
    ("launcher", "limit"), [("SlurmLauncher", 1001), ("LocalLauncher", 2 * count_cores())]
)
def test_launcher_gets_bounded_batches(launcher, limit):
    def launch_jobs(task, jobs, *, directory, batch_size):
        return [batch_size] * len(jobs)

    launching = SimpleNamespace(launcher=launcher, n_jobs=-1, workers=None, launch=launch_jobs)
    batch_sizes = list(run_jobs(str, [ConfigRequest(())] * 2500, launching=launching))
    assert len(batch_sizes) == 2500 and 1 < batch_sizes[0] <= limit


def test_multirun_prints_the_configuration_of_each_job(run_verb, cohort_root):
    text = run_verb("make", "-m", "seed=3,4", "hydra/launcher=joblib", "out=sweep", "--cfg")
    configs = [(config["seed"], config["out"]) for config in yaml.safe_load_all(text)]
    assert configs == [(3, "sweep/seed=3"), (4, "sweep/seed=4")]

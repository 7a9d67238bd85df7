"""Sweeps under every launcher, and execution on a Dask cluster."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from fractions import Fraction
from pathlib import Path

import pytest

from synth.config.launchers import LaunchSettings
from synth.core.threads import count_cores, get_worker_count
from synth.pipeline.runner import JobFailure, reserve_cores, run_jobs
from tests.pipeline.cohort_files import TINY_NETWORK, write_subject
from tests.pipeline.test_building import read_files

pytestmark = pytest.mark.usefixtures("cohort_root")


def test_launchers_yield_identical_results(run_verb, monkeypatch, tmp_path):
    for launcher in ("basic", "joblib", "submitit_local"):
        monkeypatch.setenv("IMFSYNTH_CACHE", str(tmp_path / f"cache-{launcher}"))
        run_verb("train", "seed=0,1", "-m", *TINY_NETWORK, f"hydra/launcher={launcher}", f"out={launcher}")
        assert len(list((tmp_path / f"cache-{launcher}/cohorts").iterdir())) == 1
    assert sorted(path.name for path in Path("basic").iterdir()) == ["seed=0", "seed=1"]
    assert read_files("basic") == read_files("joblib") == read_files("submitit_local")
    assert read_files("basic/seed=0") != read_files("basic/seed=1")


@pytest.mark.parametrize("launcher", [None, "basic", "joblib", "submitit_local"])
def test_typed_jobs_run_in_order_under_every_launcher(launcher, private_cache):
    launching = launcher and LaunchSettings([f"hydra/launcher={launcher}"])
    jobs = [Fraction(1, 3), Fraction(0), Fraction(5, 2)]
    first, failure, last = run_jobs(lambda fraction: 1 / fraction, jobs, launching=launching)
    assert (first, last) == (3, Fraction(2, 5))
    assert isinstance(failure, JobFailure) and failure.is_internal and "ZeroDivision" in failure.message
    assert not list(private_cache.glob("sweep-*"))


def test_failed_job_is_isolated_and_rerun_reuses_cache(run_verb, private_cache):
    def get_dataset_mtimes():
        return {path: path.stat().st_mtime_ns for path in (private_cache / "datasets").iterdir()}

    assert "1 of 3 jobs failed" in run_verb("make", "-m", "recipe=jitter", "seed=0,-1,2", status=1)
    before = get_dataset_mtimes()
    assert len(before) == 2
    run_verb("make", "-m", "recipe=jitter", "seed=0,1,2")
    assert len(get_dataset_mtimes()) == 3
    assert before.items() <= get_dataset_mtimes().items()


def test_conf_declares_launcher_and_sweep(run_verb, private_cache):
    packaged = (Path(__file__).parents[2] / "conf/config.yaml").read_text()
    launcher = packaged.replace(
        "experiment: null\n", "experiment: null\n  - override hydra/launcher: joblib\n"
    )
    Path("conf/config.yaml").write_text(
        launcher + "hydra: {launcher: {n_jobs: 1}, sweeper: {params: {seed: '0,1'}}}\n"
    )
    run_verb("make", "-m", "recipe=jitter", "out=sweep")
    assert sorted(path.name for path in Path("sweep").iterdir()) == ["seed=0", "seed=1"]
    assert (private_cache / "cores").is_dir()


def test_sweep_rejects_output_inside_result(run_verb):
    before = read_files(run_verb("make", "recipe=jitter", "out=made"))
    assert "inside the result" in run_verb("make", "-m", "recipe=jitter", "seed=0,1", "out=made", status=1)
    assert read_files("made") == before


def test_launcher_start_failure_is_reported(run_verb, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "srun" in run_verb("make", "-m", "seed=0,1", "hydra/launcher=submitit_slurm", status=1)


def test_concurrent_jobs_never_exceed_core_count():
    active_counts, totals = [], []

    def run_job():
        with reserve_cores(2):
            active_counts.append(get_worker_count())
            totals.append(sum(active_counts))
            time.sleep(0.02)
            active_counts.remove(get_worker_count())

    threads = [threading.Thread(target=run_job) for _ in range(count_cores() + 2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(totals) == len(threads)
    assert max(totals) <= count_cores()


@pytest.fixture
def cluster():
    """Start a Dask scheduler and two worker processes on the loopback interface."""
    from distributed import Client

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    address, dask = f"tcp://127.0.0.1:{port}", [sys.executable, "-m", "dask"]
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = [*dask, "worker", address, "--nthreads", "1", "--no-nanny", *local]
    commands = [[*dask, "scheduler", "--port", str(port), *local], worker, worker]
    processes = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for command in commands]
    try:
        with Client(address, timeout=60, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
            yield address, client
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_cluster_result_survives_worker_loss(run_verb, cohort_root, cluster, monkeypatch, tmp_path):
    for number in range(40):
        write_subject(cohort_root, "tremor", f"extra{number}", seed=100 + number)
    run_verb("make", "out=here")
    monkeypatch.setenv("IMFSYNTH_CACHE", str(tmp_path / "second"))
    (address, client), killed = cluster, []

    def kill_busy_worker():
        pids, deadline = client.run(os.getpid), time.monotonic() + 60
        while not killed and time.monotonic() < deadline:
            if busy := [worker for worker, tasks in client.processing().items() if tasks]:
                os.kill(pids[busy[0]], signal.SIGKILL)
                killed.append(busy[0])

    killer = threading.Thread(target=kill_busy_worker)
    killer.start()
    run_verb("make", f"cluster={address}", "out=there")
    killer.join()
    assert killed
    assert read_files("there") == read_files("here")

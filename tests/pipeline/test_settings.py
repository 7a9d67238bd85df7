"""Settings are applied or rejected, and changed inputs invalidate cached results."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import synth
from synth.cli.main import main
from synth.errors import InputError
from tests.cohort.test_every_key import CHANGES
from tests.commands import load_job_cohort, load_job_split
from tests.pipeline.cohort_files import DECLARATION, write_subject

FAST_OVERRIDES = ["recipe=jitter", "model=spectrum"]


def run_python(*arguments, **environment):
    process = subprocess.run([sys.executable, *arguments], capture_output=True, env=os.environ | environment)
    assert process.returncode == 0, process.stderr
    return process.stdout.decode("cp1252").strip()


def test_store_applies_or_rejects_every_key(cohort_root, run_verb):
    run_verb("decompose", "decompose=dct", "out=store")
    Path("conf/cohort/other.yaml").write_text(DECLARATION.replace("my_study", "other"))
    write_subject(Path("data/other"), "control", "someone", 99)
    overrides = [
        f"cohort.{key}={value}".replace("'", "") for key, value in CHANGES.items() if key != "simulated"
    ]
    overrides += ["cohort=other", "cohort=pads", "experiment=pads", "cohort.rate=100", "cohort.gaps=close"]
    for override in [*overrides, "decompose=memd", "decompose=emd", "decompose.max_modes=2"]:
        with pytest.raises(InputError):
            _ = load_job_cohort(["store=store", override])
    for consistent in ([], ["cohort=mine"], ["cohort.rate=50"], ["decompose=dct"]):
        assert len(load_job_cohort(["store=store", *consistent])) == 16
    assert load_job_cohort(["store=store", "cohort.positive=tremor"]).traits.positive == "tremor"
    assert "cannot be applied to store=" in run_verb(
        "make", "-m", "store=store", "decompose=emd,memd", status=1
    )


def test_dataset_rejects_conflicting_recipe(cohort_root, run_verb):
    run_verb("make", *FAST_OVERRIDES, "out=made")
    run_verb("train", *FAST_OVERRIDES, "dataset=made")
    assert "recipe=mixup cannot be applied" in run_verb("train", "recipe=mixup", "dataset=made", status=1)


def test_subdirectory_uses_project_conf(cohort_root, capsys, monkeypatch):
    assert main(["init"]) == 0
    config = Path("conf/config.yaml")
    config.write_text(config.read_text().replace("simulated", "mine"))
    monkeypatch.chdir(cohort_root)
    assert main(["make", *FAST_OVERRIDES, "out=../here"]) == 0
    assert main(["make", *FAST_OVERRIDES, "cohort.root=.", "-m", "seed=0,1", "out=../swept"]) == 0
    attributes = synth.open("../here").attrs
    assert (
        attributes["source_subjects"][0].startswith("person")
        and attributes["id"] == synth.open("../swept/seed=0").attrs["id"]
    )


def test_yaml_names_are_read_as_strings(cohort_root):
    for label, name, seed in (("ON", "010", 0), ("OFF", "002", 1), ("ON", "8", 2), ("OFF", "1.10", 3)):
        write_subject(Path("typed"), label, name, seed)
    names = "labels: [ON, OFF]\npositive: OFF\nsame_subject: {010: 002}\nexclude: [1.10]\ndrawing: yes\n"
    Path("conf/cohort/mine.yaml").write_text(DECLARATION.replace("data/my_study", "typed") + names)
    cohort = load_job_cohort(["cohort=mine"])
    assert (cohort.labels, cohort.subjects, cohort.traits.positive) == (("OFF", "ON"), ("002", "8"), "OFF")


def test_edited_split_column_invalidates_store(cohort_root, run_verb):
    for offset in (0, 1):
        rows = (f"person{n:02},{('train', 'test')[(n // 2 + offset) % 2]}\n" for n in range(16))
        (cohort_root / "sides.txt").write_text("subject,split\n" + "".join(rows))
        store = run_verb("decompose", "decompose=dct", "cohort.manifest=sides.txt")
        assert (
            "person00" in load_job_split([f"store={store}", "split=published"]).held_out.subjects
        ) == offset


def test_runs_on_different_recordings_are_not_pooled(cohort_root, run_verb):
    sweep = ["-m", "model=spectrum", "recipe=none,jitter", "out=sweep"]
    run_verb("train", *sweep, "seed=0,1,2")
    write_subject(cohort_root, "control", "person00", 77)
    run_verb("train", *sweep, "seed=0,1")
    run_python("-m", "synth", "compare", "sweep", "out=compared", PYTHONIOENCODING="cp1252")
    rows = csv.DictReader(Path("compared/summary.csv").read_text().splitlines())
    assert sorted(row["runs"] for row in rows) == ["1", "1", "2", "2"]


def test_changed_plugin_changes_dataset_id(cohort_root, tmp_path):
    info, ids = tmp_path / "site/halving-1.dist-info", []
    info.mkdir(parents=True)
    (info / "entry_points.txt").write_text("[imfsynth.recipes]\nhalve = halving:Halve\n")
    for divisor, version in ((2, 1), (2, 1), (20, 1), (20, 2)):
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: halving\nVersion: {version}\n")
        (info.parent / "halving.py").write_text(
            "from synth.recipes.transform import Transform\n"
            f"class Halve(Transform):\n    def change(self, values, rng): return values / {divisor}\n"
        )
        code = "import synth; split = synth.split(synth.example_cohort())\n"
        code += "print(synth.make(split, recipe='halve', per_class=1).id)"
        ids.append(run_python("-c", code, PYTHONPATH=str(info.parent)))
    assert ids[0] == ids[1] and len(set(ids)) == 3


def test_kernel_cache_tracks_callee_source(tmp_path):
    (tmp_path / "pkg").mkdir()
    (tmp_path / "pkg/outer.py").write_text(
        "from synth.core.simd import kernel\nfrom pkg.inner import inner\n"
        "@kernel\ndef outer(): return inner()\n"
    )
    code = "from pkg.outer import outer; print(outer(), sum(outer.stats.cache_hits.values()))"
    for value, expected in ((1, "1 0"), (1, "1 1"), (22, "22 0")):
        (tmp_path / "pkg/inner.py").write_text(
            f"from synth.core.simd import subroutine\n@subroutine\ndef inner(): return {value}\n"
        )
        assert run_python("-c", code, PYTHONPATH=str(tmp_path)) == expected


def test_kernel_runs_without_cache_directory(monkeypatch):
    from numba.core.caching import CacheImpl

    from synth.core.compilation import cached_njit

    monkeypatch.setattr(CacheImpl, "_locator_classes", [])
    assert cached_njit()(lambda: 7)() == 7


def test_sweep_accepts_apostrophe_in_path(cohort_root, run_verb, monkeypatch):
    monkeypatch.setenv("IMFSYNTH_CACHE", "Parkinson's study/cache")
    run_verb("make", "-m", *FAST_OVERRIDES, "seed=0,1", "out=Parkinson's study/sweep")
    assert len(list(Path("Parkinson's study/sweep").iterdir())) == 2


def test_slurm_timeout_defaults_to_one_day_and_keeps_logs(cohort_root, run_verb, private_cache, monkeypatch):
    def raise_timeout(executor, function, *jobs):
        directory = Path(str(executor.folder).replace("%j", "1"))
        directory.mkdir(parents=True)
        (directory / "1_submitted.pkl").write_text(json.dumps(executor._executor.parameters["time"]))
        raise RuntimeError("Job 1 timed out")

    monkeypatch.setattr("submitit.SlurmExecutor.affinity", classmethod(lambda cls: 2))
    monkeypatch.setattr("submitit.AutoExecutor.map_array", raise_timeout)
    assert "logs stay in" in run_verb("make", "-m", "seed=0,1", "hydra/launcher=submitit_slurm", status=1)
    assert [path.read_text() for path in private_cache.rglob("*.pkl")] == ["1440"]


def test_slurm_jobs_reserve_no_cores(cohort_root, run_verb, monkeypatch):
    class Job:
        def __init__(self, result):
            self.results = lambda: [result]

    monkeypatch.setattr("submitit.SlurmExecutor.affinity", classmethod(lambda cls: 2))
    monkeypatch.setattr("submitit.JobEnvironment", lambda: type("Slurm", (), {"job_id": "1"}))
    monkeypatch.setattr(
        "submitit.AutoExecutor.map_array",
        lambda _, run_verb, *jobs: [Job(run_verb(*job)) for job in zip(*jobs, strict=True)],
    )
    monkeypatch.setattr("synth.pipeline.runner.reserve_cores", None)
    assert (
        run_verb("make", "-m", *FAST_OVERRIDES, "seed=0,1", "hydra/launcher=submitit_slurm").count(
            "datasets/data-"
        )
        == 2
    )

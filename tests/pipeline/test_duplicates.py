"""The leak guard detects renamed and modified copies of held-out recordings."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from synth.cli.main import main
from tests.artifacts.samples import write_random_walks
from tests.artifacts.test_fixtures import FIXTURES
from tests.commands import load_job_split
from tests.pipeline.cohort_files import TINY_NETWORK, write_subject

WALK_OVERRIDES = ["cohort.root=walks", "cohort.time=null", "cohort.time_unit=null", "cohort.source_rate=50"]
TRANSFORMS = {
    "rounded": (lambda x: x, 2),
    "rescaled": (lambda x: 9.81 * x, 6),
    "trimmed": (lambda x: x[23:-31], 5),
}


@pytest.mark.parametrize("change", TRANSFORMS)
@pytest.mark.parametrize("source", ["a pack", "a store of format 1", "a model"])
def test_leak_guard_detects_modified_copies(cohort_root, run_verb, source, change):
    write_random_walks(Path("walks"))
    if source == "a model":
        run_verb("train", *WALK_OVERRIDES, *TINY_NETWORK, "split=all", "recipe=none", "out=given")
        overrides = [*TINY_NETWORK, "model.pretrained=given"]
    else:
        store_overrides = [f"store={FIXTURES / 'pack-v1.zip'}"]
        assert (
            main(
                [
                    "make",
                    *(["cohort=mine", *WALK_OVERRIDES] if source == "a pack" else store_overrides),
                    "recipe=jitter",
                    "split=all",
                    "out=made",
                ]
            )
            == 0
        )
        assert main(["pack", "made", "out=given.zip"]) == 0
        overrides = ["model=spectrum", "dataset=given.zip", "recipe.per_class=auto"]
    for transform, digits, status in ((*TRANSFORMS[change], 1), (lambda x: x[::-1], 5, 0)):
        shutil.rmtree("walks")
        write_random_walks(Path("walks"), transform=transform, digits=digits)
        for path in list(Path("walks").rglob("*.csv")):
            path.rename(path.with_stem(f"new{path.stem}"))
        assert ("held-out subjects" in run_verb("train", *WALK_OVERRIDES, *overrides, status=status)) == bool(
            status
        )


def test_id_shared_by_two_stores_stays_in_one_partition(cohort_root, run_verb):
    run_verb("decompose", "decompose=dct", "out=first")
    for number in range(16):
        write_subject(cohort_root, ("control", "tremor")[number % 2], f"person{number:02}", 100 + number)
    run_verb("decompose", "decompose=dct", "out=second")
    for seed in range(4):
        split = load_job_split(["store=[first,second]", f"seed={seed}"])
        subject_sets = [
            {subject[-8:] for subject in side.subjects} for side in (split.training, split.held_out)
        ]
        assert (
            len(split.cohort) == 32
            and len(subject_sets[1]) == 8
            and subject_sets[0].isdisjoint(subject_sets[1])
        )


def test_export_under_cohort_root_is_ignored(cohort_root, run_verb):
    before = run_verb("check")
    assert (
        main(["export", run_verb("make", "recipe=jitter"), f"out={cohort_root}/synthetic", "--format", "csv"])
        == 0
    )
    assert run_verb("check") == before


def test_make_and_train_report_audit_findings(cohort_root, run_verb, capsys):
    for path in cohort_root.glob("tremor/*.csv"):
        path.write_text("".join(path.read_text().splitlines(keepends=True)[:120]))
    rows = np.loadtxt(cohort_root / "control/person00.csv", delimiter=",", skiprows=1)
    rows[7, 1] = np.nan
    np.savetxt(cohort_root / "control/twin.csv", rows * [1, 2, 2], "%.3f", ",", header="t,x,y", comments="")
    (cohort_root / "control/notes.txt").write_text("not a recording")
    summary = "Repairs: 1. Exclusions: 0. Audit findings: 2, of which 1 SUSPECT."
    assert main(["make", "cohort=mine", "recipe=jitter"]) == 0
    assert capsys.readouterr().err.splitlines()[-1].startswith(summary)
    assert summary in run_verb("train", "recipe=none", "model=spectrum", "out=run")
    assert json.loads(Path("run/metrics.json").read_text())["marks"].keys() == {"suspect_duration", "copies"}
    assert "1 file(s) under the root miss cohort.files, such as control/notes.txt" in run_verb("check")

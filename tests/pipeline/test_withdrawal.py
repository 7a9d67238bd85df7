"""Withdrawal removes a subject's data, and `trace` lists the results that still contain it."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

import synth
import train
from synth.artifacts.format.dataset import iter_batches
from synth.artifacts.storage.reports import embed_checksum
from synth.cli.main import main
from tests.pipeline.cohort_files import write_subject

FAST_OVERRIDES = ["recipe=jitter", "model=spectrum", "split=all"]


@pytest.fixture
def run_trace(capsys):
    def run_trace(*arguments):
        capsys.readouterr()
        assert main(["trace", "--subject", *arguments]) == 0
        return capsys.readouterr().out

    return run_trace


def test_manifest_row_of_deleted_subject_is_not_stored(cohort_root, run_verb, private_cache):
    rows = [f"person{number:02},{('control', 'tremor')[number % 2]}\n" for number in range(16)]
    (cohort_root / "tremor/person05.csv").unlink()
    run_paths = []
    for manifest_rows in (rows, rows[:5] + rows[6:]):
        (cohort_root / "labels.txt").write_text("subject,label\n" + "".join(manifest_rows))
        run_paths.append(run_verb("train", *FAST_OVERRIDES, "cohort.manifest=labels.txt").splitlines()[-1])
    assert run_paths[0] == run_paths[1]
    assert not any(b"person05" in path.read_bytes() for path in private_cache.rglob("*") if path.is_file())


def test_trace_finds_reports_predictions_and_case_variants(cohort_root, run_verb, run_trace):
    run_verb("train", *FAST_OVERRIDES, "out=run")
    run_verb("report", *FAST_OVERRIDES, "out=page.html")
    assert main(["predict", "run", str(cohort_root / "tremor/person05.csv"), "--out", "answers.csv"]) == 0
    assert main(["pack", run_verb("make", *FAST_OVERRIDES, "recipe.per_class=8"), "out=shared.zip"]) == 0
    output = run_trace("PERSON05")
    assert "answers.csv\n  predictions: it names them" in output and "page.html\n  cannot tell" in output
    assert "run\n  holds their data" in output and "donor of 1 of 16" in output.partition("shared.zip")[2]
    assert "answers.csv" not in run_trace("person06") and "found in 0 of 1" in run_trace(
        "nobody", "shared.zip"
    )


def test_trace_is_uncertain_without_pack_key(cohort_root, run_verb, run_trace, private_cache):
    assert main(["pack", run_verb("make", *FAST_OVERRIDES), "out=shared.zip"]) == 0
    (private_cache / "pack.key").unlink()
    for _ in ("without a key", "with a new one"):
        output = run_trace("person05", "shared.zip")
        assert "cannot tell" in output and "found in 0" not in output
        assert main(["pack", run_verb("make", *FAST_OVERRIDES), "out=other.zip"]) == 0


def test_killed_sweep_is_traced_and_pruned(cohort_root, run_verb, run_trace, private_cache, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "rmtree", lambda *_, **__: None)
        run_verb(
            "make",
            "-m",
            *FAST_OVERRIDES,
            "seed=0,1",
            "cohort.exclude=[person05]",
            "hydra/launcher=joblib",
            "hydra.launcher.n_jobs=1",
        )
    [sweep_config] = private_cache.rglob("multirun.yaml")
    assert "person05" in sweep_config.read_text() and sweep_config.parent.name in run_trace("person05")
    assert main(["cache", "prune", "--all"]) == 0
    assert not sweep_config.parent.exists()


def test_pack_keeps_class_names_and_preparation(cohort_root, run_verb):
    (cohort_root / "tremor").rename(cohort_root / "PD")
    for old, new in (("PD/person01", "PD/PD"), ("PD/person03", "PD/MS"), ("control/person00", "control/100")):
        (cohort_root / f"{old}.csv").rename(cohort_root / f"{new}.csv")
    for path in cohort_root.rglob("*.csv"):
        header, *rows = path.read_text().splitlines()
        stamps = [10 * n + n * n % 7 + n // 40 * 9 for n in range(len(rows))]
        path.write_text(
            "\n".join(
                [header, *(f"{t},{row.partition(',')[2]}" for t, row in zip(stamps, rows, strict=True)), ""]
            )
        )
    store = run_verb(
        "decompose", "cohort.time_unit=ms", "cohort.rate=100", "cohort.positive=PD", "decompose=dct"
    )
    assert main(["pack", store, "out=shared.zip"]) == 0
    before, after = synth.open(store), synth.open(Path("shared.zip"))
    assert set(after["label"].values) == {"PD", "control"} and after.attrs["traits"]["positive"] == "PD"
    assert {**after.attrs["settings"]["cohort"], "files": 0} == {
        **before.attrs["settings"]["cohort"],
        "files": 0,
    }
    assert [note["action"] for note in after.attrs["notes"]] == [
        note["action"] for note in before.attrs["notes"]
    ]
    assert after.attrs["notes"] and "100 Hz" in before.attrs["notes"][0]["detail"]
    assert all(subject.startswith("s-") for subject in after["subject"].values)


def test_trace_lists_a_study_for_a_subject_who_was_only_trained_on(cohort_root, run_trace):
    split = synth.split(synth.example_cohort())
    runs = [train.fit(split, recipe=recipe, model="spectrum") for recipe in ("none", "duplicate")]
    train.compare(runs).save("study")
    assert "study\n  holds their data" in run_trace(split.training.subjects[0])


@pytest.mark.parametrize(
    "split", [["split=fraction"], ["split=listed", "split.test=[person00,person01,person03]"]]
)
def test_report_accepts_own_pack(cohort_root, run_verb, monkeypatch, capsys, split):
    def make_report(plan, dataset, context):
        donors = [batch.donors.tolist() for batch in iter_batches(dataset, plan.split.training)]
        page = embed_checksum(repr([plan.split.held_out.subjects, donors]).encode())
        return SimpleNamespace(encode_files=lambda: {"report.html": page})

    def read_report(*arguments):
        assert main(["report", *arguments, "out=page.html"]) == 0
        return Path("page.html").read_text()

    monkeypatch.setattr("synth.quality.report.make_report", make_report)
    dataset = run_verb("make", "recipe=jitter", "recipe.per_class=14", "cohort.rate=40", "seed=3", *split)
    assert main(["pack", dataset, "out=shared.zip"]) == 0
    expected = read_report(dataset)
    assert read_report("shared.zip") == read_report("dataset=shared.zip", "cohort=mine") == expected
    assert main(["cache", "prune", "--all"]) == 0
    assert (
        read_report("shared.zip", "cohort=mine")
        == read_report("dataset=shared.zip", "cohort=mine")
        == expected
    )
    shutil.rmtree(cohort_root / "tremor")
    shutil.rmtree(cohort_root / "control")
    for number in range(4):
        write_subject(cohort_root, ("control", "tremor")[number % 2], f"other{number}", 100 + number)
    assert "not made from the recordings of this cohort" in run_verb("report", "shared.zip", status=1)

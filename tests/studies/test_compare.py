import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import train
from synth.cli.main import main
from train.studies.comparison import Comparison
from train.studies.results import read_results

FAST_OVERRIDES = ["cohort=tones", "model=linear", "model.modes=0", "device=cpu", "recipe.per_class=6"]
SUBJECT_PREFIX = "=<i>$"


@pytest.fixture(scope="module")
def project(tmp_path_factory, write_project):
    directory = tmp_path_factory.mktemp("project")
    write_project(directory, prefix=SUBJECT_PREFIX)
    (directory / "conf/recipe").mkdir()
    (directory / "conf/recipe/jitter.yaml").write_text("name: jitter\nsigma: 2\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.setenv("IMFSYNTH_CACHE", str(directory / "cache"))
        sweep_overrides = ["recipe=none,duplicate,jitter", "seed=0,1,2", "split.train_fraction=0.75"]
        assert main(["train", "-m", *FAST_OVERRIDES, *sweep_overrides, "out=sweep"]) == 0
    return directory


@pytest.fixture(autouse=True)
def project_copy(project, tmp_path, monkeypatch):
    shutil.copytree(project, tmp_path / "copy")
    monkeypatch.chdir(tmp_path / "copy")


def read_scores(recipe, metric="balanced_accuracy"):
    paths = sorted(Path("sweep").glob(f"recipe={recipe},*/metrics.json"))
    return np.array([json.loads(path.read_text())[metric] for path in paths])


def test_sweep_produces_tables_and_page(capsys, read_rows):
    assert main(["compare", "sweep", "out=answer"]) == 0
    output, page = capsys.readouterr().out, Path("answer/comparison.html").read_text()
    assert "jitter per_class=6 cannot be told apart" in output and "jitter per_class=6 cannot be told" in page
    assert "=&lt;i&gt;$" in page and "<i>" not in page and "data:image/png" in page

    summary = read_rows("answer/summary.csv")[-1]
    assert float(summary["balanced_accuracy_sd"]) == pytest.approx(read_scores("jitter").std(ddof=1))
    gaps = read_scores("jitter", "mcc") - read_scores("jitter", "kappa")
    assert float(summary["mcc_minus_kappa"]) == pytest.approx(gaps.mean())

    differences = read_scores("jitter") - read_scores("none")
    row = read_rows("answer/differences.csv")[1]
    assert (row["recipe"], row["against"]) == ("jitter per_class=6", "none")
    assert float(row["difference"]) == pytest.approx(differences.mean())
    assert float(row["low"]) < differences.mean() < float(row["high"])
    assert float(summary["auc"]) == pytest.approx(read_scores("jitter", "auc").mean())

    worst = read_rows("answer/subjects.csv")[0]
    predictions = [row for path in Path("sweep").glob("*/subjects.csv") for row in read_rows(path)]
    is_wrong = [row["label"] != row["predicted"] for row in predictions if row["subject"] == worst["subject"]]
    assert worst["subject"].startswith(f"'{SUBJECT_PREFIX}")
    assert (int(worst["runs"]), float(worst["wrong"])) == (len(is_wrong), pytest.approx(np.mean(is_wrong)))

    assert main(["compare", "sweep", "sweep", "--out", "answer"]) == 0
    assert capsys.readouterr().out == output
    assert main(["verify", "answer"]) == 0


def test_cache_comparison_excludes_tuning_folds(monkeypatch):
    monkeypatch.setenv("IMFSYNTH_CACHE", "cache")
    assert main(["tune", *FAST_OVERRIDES, "recipe=jitter", "folds=2"]) == 0
    assert main(["train", *FAST_OVERRIDES, "recipe=none", "split=all"]) == 0
    results, notes = read_results([])
    assert results == read_results(["sweep"])[0]
    assert notes == ["Runs left out, that held nobody out: 1."]


def test_runs_on_different_recordings_are_not_paired(capsys, monkeypatch):
    monkeypatch.setenv("IMFSYNTH_CACHE", "cache")
    next(Path("data/fast").iterdir()).unlink()
    assert main(["train", *FAST_OVERRIDES, "recipe=none", "split.train_fraction=0.75", "out=later"]) == 0
    assert main(["compare", "sweep", "later"]) == 1
    assert "come from other recordings" in capsys.readouterr().err
    comparison = Comparison(*read_results([]))
    assert [difference.pairs for difference in comparison.paired_differences] == [2, 2, 3]


def test_caveats_appear_in_output_and_page(capsys):
    assert main(["train", *FAST_OVERRIDES, "recipe=none", "cohort.simulated=true", "out=one"]) == 0
    capsys.readouterr()
    assert main(["compare", "one"]) == 0
    output = capsys.readouterr().out
    assert "Simulated data" in output and "Simulated data" in Path(output.splitlines()[-1]).read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent"], "neither a path nor a git revision"),
        (["data"], "holds no training run"),
        ([], "no run with held-out scores in the cache"),
        (["sweep", "out=data"], "did not write"),
    ],
)
def test_invalid_arguments_are_refused(arguments, message, capsys):
    assert main(["compare", *arguments]) == 1
    assert message in capsys.readouterr().err


def test_altered_run_is_refused(capsys):
    path = next(Path("sweep").glob("*/metrics.json"))
    path.write_text(path.read_text().replace("0", "1"))
    assert main(["compare", "sweep", "out=answer"]) == 1
    assert "metrics.json was altered" in capsys.readouterr().err
    assert not Path("answer").exists()


def test_format_1_runs_are_scored_by_subject():
    run = train.load(Path(__file__).parents[1] / "artifacts/fixtures/run-spectrum-v1.zip")
    [row] = train.compare(run).summary.to_dict("records")
    assert row["balanced_accuracy"] == pytest.approx(run.metrics["by_subject"]["balanced_accuracy"])
    assert row["balanced_accuracy_low"] < row["balanced_accuracy"] and 0 <= row["auc"] <= 1

import signal
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
from hydra.core.config_store import ConfigStore

from synth.cli.main import main
from synth.pipeline.job import configure_job
from tests.commands import compute_run_id, load_job_split
from train.cli.candidates import expand_candidates
from train.cli.experiment import write_experiment
from train.models.classical.linear import LinearModel
from train.studies import tuning

FAST_OVERRIDES = ["cohort=tones", "model=linear", "model.modes=0", "device=cpu"]
TUNE_COMMAND = ["tune", *FAST_OVERRIDES, "folds=2", "recipe.per_class=6"]
EXPERIMENT_PATH = Path("conf/experiment/tuned.yaml")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, write_project):
    write_project(tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def fits(monkeypatch):
    """The subjects of each fit."""
    subjects, fit = [], LinearModel.fit

    def record_fit(self, data, run):
        subjects.append(data.real.subjects)
        return fit(self, data, run)

    monkeypatch.setattr(LinearModel, "fit", record_fit)
    return subjects


def parse_scores(output):
    rows = output.split("\n\n")[0].splitlines()[1:]
    return {name.strip(): float(score) for name, _, score in (row.rpartition(" ") for row in rows)}


def test_held_out_files_do_not_affect_result(fits, capsys):
    command = [*TUNE_COMMAND, "recipe=jitter,carrier", "decompose=dct"]
    assert main(command) == 0
    output, written = capsys.readouterr().out, EXPERIMENT_PATH.read_text()
    split = load_job_split(FAST_OVERRIDES)
    assert fits == fits[:2] * 3
    assert sorted(fits[0] + fits[1]) == list(split.training.subjects)

    def overwrite_recordings(recordings):
        for index, recording in enumerate(recordings):
            values = 50 * np.random.default_rng(index).random(130)
            np.savetxt(f"data/{recording.label}/{recording.subject}.csv", values, header="x", comments="")

    overwrite_recordings(split.held_out.recordings)
    assert main(command) == 0
    assert (capsys.readouterr().out, EXPERIMENT_PATH.read_text(), len(fits)) == (output, written, 6)
    overwrite_recordings(split.training.recordings[:1])
    assert main([*TUNE_COMMAND, "recipe=jitter"]) == 0
    assert len(fits) == 10


def test_best_candidate_is_written_as_experiment(capsys):
    assert main([*TUNE_COMMAND, "recipe=jitter,scaling", "recipe.sigma=0.1,1", "seed=1"]) == 0
    scores = parse_scores(capsys.readouterr().out)
    best = max(scores, key=scores.get)
    assert len(scores) == 5 and scores[best] > scores["recipe=none"]
    tuned = configure_job(["experiment=tuned", "device=cpu"])
    expected_id = compute_run_id([*FAST_OVERRIDES, "seed=1", *best.split()])
    assert compute_run_id(["experiment=tuned", "device=cpu"]) == expected_id
    assert configure_job(["experiment=tuned", "seed=5"]).split == tuned.split
    assert main(["train", "experiment=tuned"]) == 0


def test_none_wins_ties(tmp_path, write_project, capsys):
    write_project(tmp_path, amplitude=20)
    assert main([*TUNE_COMMAND, "recipe=jitter,duplicate"]) == 0
    assert list(parse_scores(capsys.readouterr().out).values()) == [1, 1, 1]
    assert configure_job(["experiment=tuned"]).recipe.name == "none"


def test_failing_candidate_is_skipped(capsys):
    assert main([*TUNE_COMMAND, "recipe=rotate,jitter"]) == 0
    output = capsys.readouterr().out
    assert "Skipped recipe=rotate" in output and len(parse_scores(output)) == 2
    assert main([*TUNE_COMMAND, "recipe=rotate"]) == 1
    assert "No candidate but none" in capsys.readouterr().err


def test_budget_drops_incomplete_candidate_and_rerun_resumes(fits, monkeypatch, capsys):
    monkeypatch.setattr(tuning, "time", lambda: 1000.0 * len(fits))
    command = [*TUNE_COMMAND, "recipe=jitter,scaling", "budget=3000"]
    assert main(command) == 0
    output = capsys.readouterr().out
    assert list(parse_scores(output)) == ["recipe=none"] and len(fits) == 3
    assert "left 2 untried: recipe=jitter" in output and "nothing was compared" in output
    assert main([*command, "budget=4000"]) == 0
    assert len(parse_scores(capsys.readouterr().out)) == 3 and len(fits) == 6


def test_deadline_interrupts_fit(monkeypatch, capsys):
    def raise_alarm(*_):
        assert signal.getitimer(signal.ITIMER_REAL)[0] > 0
        signal.raise_signal(signal.SIGALRM)

    monkeypatch.setattr(LinearModel, "fit", raise_alarm)
    assert main([*TUNE_COMMAND, "recipe=jitter"]) == 0
    assert "left 2 untried" in capsys.readouterr().out
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)


def test_edited_output_file_is_not_replaced(fits, capsys):
    write_experiment(str(EXPERIMENT_PATH), [*FAST_OVERRIDES, "recipe=none"])
    write_experiment(str(EXPERIMENT_PATH), [*FAST_OVERRIDES, "recipe=jitter"])
    for text in (EXPERIMENT_PATH.read_text().replace("jitter", "scaling"), "seed: 3\n"):
        EXPERIMENT_PATH.write_text(text)
        assert main(TUNE_COMMAND) == 1
        assert "is not replaced" in capsys.readouterr().err
        assert EXPERIMENT_PATH.read_text() == text and not fits


@pytest.mark.parametrize(
    "overrides",
    [
        ["experiment=paper", "recipe=jitter", "recipe.sigma=0.2", "cohort.stretch=64", "model=linear"],
        [
            "recipe=chain",
            "recipe.steps.1.share=0.2",
            "recipe.per_class={fast:3}",
            "split=folds",
            "split.fold=1",
        ],
    ],
)
def test_experiment_file_equals_overrides(overrides):
    write_experiment(str(EXPERIMENT_PATH), ["cohort=tones", *overrides])
    assert configure_job(["experiment=tuned"]) == configure_job(["cohort=tones", *overrides])


def test_default_candidates_are_valid_recipes():
    shared, candidates = expand_candidates([*FAST_OVERRIDES, "recipe.per_class=6"])
    recipes = [configure_job([*shared, *candidate]).recipe for candidate in candidates]
    assert recipes[0].name == "none" and {recipe.per_class for recipe in recipes[1:]} == {6}
    assert len(expand_candidates(FAST_OVERRIDES)[1]) > len(candidates)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("budget=0", "budget='0' is not allowed"),
        ("bugdet=5", "bugdet is not a setting"),
        ("folds=9", "cannot be split into folds=9"),
        ("seed=0,1", "the same folds"),
        ("recipe=jiter,none", "Did you mean jitter?"),
        ("split=within_subject", "nobody to tune on"),
        ("out=tuned.txt", "not a .yaml file"),
        ("experiment=tuned", "that it builds on"),
    ],
)
def test_invalid_arguments_are_refused(argument, message, capsys):
    assert main([*TUNE_COMMAND, argument]) == 1
    assert message in capsys.readouterr().err
    assert not EXPERIMENT_PATH.exists()


def test_plugin_without_yaml_can_be_chosen(monkeypatch):
    store = ConfigStore.instance()
    monkeypatch.setattr(store, "repo", deepcopy(store.repo))
    store.store("bare", {"name": "scaling"}, group="recipe")
    write_experiment(str(EXPERIMENT_PATH), [*FAST_OVERRIDES, "recipe=bare", "recipe.sigma=0.4"])
    del store.repo["recipe"]  # as in a new process
    recipe = configure_job(["experiment=tuned"]).recipe
    assert (recipe.name, recipe.sigma) == ("scaling", 0.4)


def test_each_model_uses_its_configured_preparation(monkeypatch):
    rates, fit = set(), LinearModel.fit

    def record_fit(self, data, run):
        rates.add(data.real.recordings[0].rate)
        return fit(self, data, run)

    monkeypatch.setattr(LinearModel, "fit", record_fit)
    Path("conf/experiment").mkdir(exist_ok=True)
    Path("conf/experiment/mine.yaml").write_text(
        "# @package _global_\nfor_model: {linear: {rate: 25}}\n"
        "cohort:\n  rate: ${oc.select:for_model.${model.name}.rate,50}\n"
    )
    assert main(["tune", "cohort=tones", "experiment=mine", "model=spectrum,linear", "recipe=jitter"]) == 0
    assert rates == {25}


@pytest.mark.parametrize("launcher", ["basic", "joblib"])
def test_launcher_does_not_change_result(launcher, capsys, private_cache):
    command = [*TUNE_COMMAND, "recipe=rotate,jitter"]
    assert main([*command, f"hydra/launcher={launcher}"]) == 0
    expected = capsys.readouterr().out, EXPERIMENT_PATH.read_text()
    assert (private_cache / "cores").is_dir() == (launcher == "joblib")
    assert main(command) == 0
    assert (capsys.readouterr().out, EXPERIMENT_PATH.read_text()) == expected

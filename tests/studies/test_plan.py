"""The commands and `train.study` derive their runs from the same typed plan."""

import sys
from collections import Counter
from pathlib import Path
from subprocess import check_output

import pytest

import synth
import train
from synth.cli.main import main
from synth.pipeline.job import configure_job
from train.configuration import resolve_job
from train.studies import results
from train.studies.plan import plan_study

FAST_OVERRIDES = ["cohort=tones", "model=spectrum", "device=cpu", "workers=1"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, write_project):
    write_project(tmp_path)
    monkeypatch.chdir(tmp_path)


def resolve_spec(*overrides):
    return resolve_job(configure_job([*FAST_OVERRIDES, *overrides]))


def count_arms(specs):
    return Counter(
        (spec.synthesis.recipe.name, spec.synthesis.recipe.per_class, spec.splitter.used) for spec in specs
    )


def test_controls_are_shared_and_match_each_sample_count():
    specs = [
        resolve_spec(f"recipe={name}", f"recipe.per_class={count}")
        for name, count in [("jitter", 5), ("scaling", 5), ("scaling", 9)]
    ]
    arms = [("jitter", 5), ("scaling", 5), ("scaling", 9), ("none", 0)]
    expected = [(*arm, used) for arm in arms for used in (1, 0.5)] + [
        ("duplicate", 5, 1),
        ("duplicate", 9, 1),
    ]
    assert count_arms(plan_study(specs, repeats=3)) == dict.fromkeys(expected, 3)


def test_derived_runs_equal_composed_runs():
    derived = plan_study([resolve_spec("recipe=jitter", "recipe.per_class=5", "seed=3")], repeats=2)
    variants = [[f"recipe={name}", f"split.used={used}"] for name in ("jitter", "none") for used in (1, 0.5)]
    composed = [
        resolve_spec(*variant, "recipe.per_class=5", f"seed={seed}")
        for seed in (3, 4)
        for variant in [*variants, ["recipe=duplicate"]]
    ]
    assert len(derived) == len(composed) and all(spec in derived for spec in composed)


def test_listed_none_adds_no_empty_duplicate():
    specs = [resolve_spec(f"recipe={name}", "recipe.per_class=5") for name in ("none", "jitter")]
    expected = [("none", 0, 1), ("jitter", 5, 1), ("duplicate", 5, 1)]
    assert count_arms(plan_study(specs, with_curve=False)) == dict.fromkeys(expected, 1)


def test_borrowing_study_under_launcher_adds_non_borrowing_arm(tmp_path, write_project, read_rows):
    write_project(tmp_path / "external", prefix="external", seed=1)
    assert main(["decompose", "cohort=tones", "cohort.root=external/data", "out=store"]) == 0
    arguments = ["borrow=store", "recipe.per_class=4", "seed=0", "curve=false", "hydra/launcher=basic"]
    assert main(["study", *FAST_OVERRIDES, *arguments, "out=command"]) == 0
    assert len(read_rows("command/runs.csv")) == 4
    assert [row["against"] for row in read_rows("command/differences.csv")].count("not borrowing") == 1


def test_each_swept_cohort_gets_controls():
    specs = [resolve_spec("recipe=jitter", f"cohort.rate={rate}") for rate in (25, 50)]
    assert set(count_arms(plan_study(specs, with_curve=False)).values()) == {2}


def test_duplicate_uses_count_from_recipe_yaml(read_rows):
    Path("conf/recipe").mkdir()
    Path("conf/recipe/few.yaml").write_text("name: jitter\nper_class: 7\n")
    assert main(["study", *FAST_OVERRIDES, "recipe=few", "seed=0,1", "curve=false", "out=command"]) == 0
    names = [row["recipe"] for row in read_rows("command/summary.csv")]
    assert names == ["none", "duplicate per_class=7", "jitter per_class=7"]
    comparison = train.study(
        synth.load_cohort("tones"), recipes=["few"], model="spectrum", repeats=2, curve=False
    )
    assert comparison.render_files()["summary.csv"] == Path("command/summary.csv").read_bytes()


def test_swept_counts_each_keep_their_duplicate_runs(read_rows):
    arguments = ["recipe=jitter", "recipe.per_class=3,4", "seed=0", "curve=false", "out=command"]
    assert main(["study", *FAST_OVERRIDES, *arguments]) == 0
    names = [row["recipe"] for row in read_rows("command/summary.csv")]
    assert names == [
        "none",
        *(f"{name} per_class={count}" for name in ("duplicate", "jitter") for count in (3, 4)),
    ]


def test_only_stored_runs_are_parsed_and_give_equal_results(monkeypatch):
    calls, parse = [], results.parse_predictions
    monkeypatch.setattr(results, "parse_predictions", lambda content: calls.append(content) or parse(content))
    options = {
        "recipes": ["jitter"],
        "model": "spectrum",
        "repeats": 2,
        "curve": False,
        "processes": 1,
        "cache": True,
    }
    fresh = train.study(synth.load_cohort("tones"), **options)
    assert not calls
    assert train.study(synth.load_cohort("tones"), **options).tables == fresh.tables
    assert len(calls) == 6


def test_cached_commands_do_not_import_pandera():
    commands = [
        ["train", *FAST_OVERRIDES, "recipe=none", "out=run"],
        ["compare", "run"],
        ["predict", "run", "data"],
    ]
    assert [main(command) for command in commands] == [0, 0, 0]
    script = "import sys; from synth.cli.main import main; "
    script += f"print(list(map(main, {commands})), 'pandera' in sys.modules)"
    assert check_output([sys.executable, "-c", script], text=True).splitlines()[-1] == "[0, 0, 0] False"


@pytest.mark.parametrize(("seed_count", "repeats"), [(12, 1), (1, 12), (4, 3)])
def test_only_the_first_five_seeds_have_a_learning_curve(seed_count, repeats):
    specs = [resolve_spec("recipe=none", f"seed={100 * seed}") for seed in range(seed_count)]
    assert count_arms(plan_study(specs, repeats=repeats)) == {("none", 0, 1): 12, ("none", 0, 0.5): 5}

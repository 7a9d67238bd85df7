"""The ranking of a sweep, on simulated results."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.selection import Scenario, simulate_sweep
from train.studies.arms import group_into_arms
from train.studies.comparison import Comparison
from train.studies.formatting import render_markup
from train.studies.plots import draw_figures
from train.studies.ranking import estimate_optimism


def compare_noise_scales(scales, target="class", splits=3):
    results = simulate_sweep(np.random.default_rng(0), Scenario(target, 200, splits, 0.5), scales)
    return Comparison(results, is_sweep=True)


@pytest.mark.parametrize("target", ["class", "number"])
def test_correction_removes_the_bias_of_equal_settings(target):
    rng, excesses = np.random.default_rng(0), []
    for _ in range(40):
        arms = group_into_arms(simulate_sweep(rng, Scenario(target, 50, 1, 0.7)))
        scores = np.array([arm.list_scores()[0] for arm in arms])
        excess = scores.max() - scores.mean()
        excesses.append([excess, excess - estimate_optimism(arms, arms[scores.argmax()])])
    uncorrected, corrected = np.mean(excesses, 0)
    assert uncorrected > 0.07 and abs(corrected) < 0.02  # the standard error is about 0.01


@pytest.mark.parametrize(("target", "metric"), [("class", "balanced_accuracy"), ("number", "r2")])
def test_clear_winner_is_named_and_keeps_its_score(target, metric):
    comparison = compare_noise_scales([3, 0.3, 6], target)
    ranking = comparison.ranking
    assert ranking["recipe.sigma"].tolist() == [1, 0, 2] and ranking["rank"].tolist() == [1, 2, 3]
    assert ranking["verdict"].tolist() == ["best", "worse", "worse"]
    assert ranking["corrected"][0] == ranking[metric][0]
    np.testing.assert_allclose(ranking["difference"], ranking[metric] - ranking[metric][0])
    assert (ranking["adjusted_p"][1:] >= 2 * ranking["p"][1:]).all()  # three pairs, of which two are tested
    headline = comparison.describe_findings()[0]
    assert (
        "is recipe=jitter recipe.sigma=1." in headline and "clearly better than 2 of the other 2" in headline
    )


@pytest.mark.parametrize("target", ["class", "number"])
def test_subject_losses_sum_to_the_score(target):
    [run] = simulate_sweep(np.random.default_rng(0), Scenario(target, 22, 1, 0), [1])
    losses = run.objective.compute_subject_losses(*run.statistics.values())
    assert 1 - losses.sum() == pytest.approx(run.scores[run.objective.primary.name])


def test_equal_settings_and_single_splits_support_no_claim():
    equal = compare_noise_scales([1] * 6)
    assert "No other setting is distinguishable" in equal.describe_findings()[0]
    assert equal.ranking["corrected"][0] < equal.ranking["balanced_accuracy"][0]
    single = compare_noise_scales([0.3, 6], splits=1)
    assert single.ranking["verdict"][1] == "worse on this split"
    assert "One split cannot show" in single.describe_findings()[0]


def test_other_held_out_subjects_give_an_unpaired_test():
    rng = np.random.default_rng(0)
    first = simulate_sweep(rng, Scenario("class", 200, 2, 0), [0.3])
    second = simulate_sweep(rng, Scenario("class", 100, 2, 0), [6])
    second = [replace(run, cohort="grown", held_out_digest=f"other {run.id}") for run in second]
    _, row = Comparison(first + second).ranking.to_dict("records")
    assert (row["pairs"], row["verdict"]) == (0, "worse") and row["low"] < row["difference"] < row["high"] < 0


def test_swept_keys_are_columns_and_numeric_ones_are_plotted():
    results = simulate_sweep(np.random.default_rng(0), Scenario("class", 20, 1, 0), [1] * 4)
    models = [
        {"name": "bilstm", "rate": 1e-05},
        {"name": "bilstm", "rate": 0.001},
        {"name": "lda", "rate": 5},
    ]
    recipes = [{"name": "jitter", "per_class": 8, "sigma": 0.1}] * 3 + [{"name": "none", "per_class": 0}]
    results = [
        replace(run, settings=run.settings | {"model": model, "recipe": recipe})
        for run, model, recipe in zip(results, [*models, models[0]], recipes, strict=True)
    ]
    comparison = Comparison(results)
    for table in (comparison.ranking, comparison.summary, comparison.runs):
        rows = table[["recipe.name", "model", "model.rate"]].itertuples(index=False, name=None)
        assert sorted(rows) == [
            ("jitter", "bilstm", 1e-05),
            ("jitter", "bilstm", 0.001),
            ("jitter", "lda", 5),
            ("none", "bilstm", 1e-05),
        ]
        assert "recipe.sigma" not in table
    [axes] = dict(draw_figures(comparison.arms, [], {}))["sweep_model.rate"].axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["0.00001", "0.001", "5"]


def test_markup_escapes_text():
    markup = render_markup([{"recipe.per_class": "[1]", "95% interval": "a|<b> & $c"}])
    assert markup["md"].splitlines()[2].split() == ["|", r"\[1]", "|", r"a\|\<b>", "&", "$c", "|"]
    assert r"recipe.per\_class" in markup["tex"] and r"95\% interval" in markup["tex"]
    assert " {}[1]" in markup["tex"] and r"\& \$c" in markup["tex"]

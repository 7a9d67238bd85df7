from dataclasses import replace

import numpy as np
import pytest

from synth.core.hashing import compute_digest
from train.evaluation.predictions import OVERALL, Item, Predictions
from train.evaluation.scores import SubjectStatistics
from train.studies.comparison import Comparison
from train.studies.plots import draw_figures
from train.studies.results import Result

SCORE_NOISE = np.array([0.01, -0.01, 0.0, 0.02, -0.02, 0.01])
BASE_SCORES = np.array([0.5, 0.7, 0.6, 0.55, 0.65, 0.6])
ITEMS = tuple(Item(f"s{index}", "", f"s{index}", "ab"[index % 2]) for index in range(2000))


def make_results(recipe, scores, *, count=50, fixed=False, fraction=0.5, used=1, **extra_settings):
    """Return one result per score. Each seed has a different split unless `fixed` is set."""
    results = []
    for seed, score in enumerate(scores):
        split = {"name": "fraction", "seed": 0 if fixed else seed, "train_fraction": fraction}
        settings = {
            "seed": seed,
            "split": split | ({"used": used} if used < 1 else {}),
            "recipe": {"name": recipe, "per_class": 0 if recipe == "none" else count},
            "fresh": False,
            "model": {"name": "linear"},
            **extra_settings,
        }
        is_correct = np.arange(2000) < round(2000 * score)
        votes = Predictions(("a", "b"), ITEMS, np.eye(2)[(np.arange(2000) + ~is_correct) % 2])
        statistics = {OVERALL: SubjectStatistics.from_predictions(votes, None)}
        results.append(
            Result(
                compute_digest(settings),
                settings,
                votes,
                statistics,
                {},
                compute_digest(split),
                frozenset("a"),
                40 * used,
            )
        )
    return results


def get_last_verdict(*groups):
    return Comparison([run for group in groups for run in group]).verdicts()[-1]


@pytest.mark.parametrize(
    ("gain", "duplicate_gain", "expected"),
    [
        (0.2, 0.0, "jitter per_class=50 helped ("),
        (-0.2, 0.0, "jitter per_class=50 hurt ("),
        (0.0, 0.0, "cannot be told apart from none ("),
        (0.2, 0.2, "ahead of none, but cannot be told apart from duplicate ("),
        (0.12, 0.3, "ahead of none, but behind duplicate"),
        (0.0, 0.2, "cannot be told apart from none, and is behind duplicate"),
    ],
)
def test_verdict_requires_beating_both_controls(gain, duplicate_gain, expected):
    sentence = get_last_verdict(
        make_results("none", BASE_SCORES),
        make_results("duplicate", BASE_SCORES + duplicate_gain),
        make_results("jitter", BASE_SCORES + gain + SCORE_NOISE),
    )
    assert expected in sentence


def test_missing_control_gives_no_verdict():
    better = make_results("jitter", BASE_SCORES + 0.2 + SCORE_NOISE)
    assert "cannot be judged" in get_last_verdict(better, make_results("duplicate", BASE_SCORES))
    assert "no run of duplicate" in get_last_verdict(better, make_results("none", BASE_SCORES))
    assert "no run of duplicate" in get_last_verdict(
        better, make_results("none", BASE_SCORES), make_results("duplicate", BASE_SCORES, count=5)
    )
    assert "no run of duplicate" in get_last_verdict(
        better, make_results("none", BASE_SCORES), make_results("duplicate", BASE_SCORES, fresh=True)
    )


def test_insufficient_splits_give_no_interval():
    fixed = get_last_verdict(
        make_results("none", BASE_SCORES, fixed=True),
        make_results("jitter", BASE_SCORES - 0.2 + SCORE_NOISE, fixed=True),
    )
    assert "6 repeats on one fixed split say nothing about other training sets" in fixed
    assert "a single split" in get_last_verdict(make_results("none", [0.5]), make_results("jitter", [0.9]))
    assert "the same for every subject" in get_last_verdict(
        make_results("none", BASE_SCORES), make_results("jitter", BASE_SCORES)
    )


def test_runs_pair_only_with_equal_settings():
    worse, none = make_results("jitter", BASE_SCORES - 0.2 + SCORE_NOISE), make_results("none", BASE_SCORES)
    assert "hurt" in get_last_verdict(worse, none)
    assert "cannot be judged" in get_last_verdict(
        worse, [replace(run, held_out_digest="others") for run in none]
    )
    assert "cannot be judged" in get_last_verdict(
        worse, [replace(run, source_fingerprints=frozenset("b")) for run in none]
    )
    assert "cannot be judged" in get_last_verdict(
        worse, make_results("none", BASE_SCORES, model={"name": "lda"})
    )


def test_zero_samples_count_as_none_once():
    comparison = Comparison(
        [
            *make_results("jitter", BASE_SCORES, count=0),
            *make_results("carrier", BASE_SCORES, count=0),
            *make_results("jitter", BASE_SCORES + SCORE_NOISE),
        ]
    )
    assert [(arm.name, len(arm.runs)) for arm in comparison.arms] == [("none", 6), ("jitter per_class=50", 6)]
    assert comparison.paired_differences[0].pairs == 6


def test_arms_are_named_by_varying_settings():
    memd, emd = {"name": "memd", "sifts": 10}, {"name": "emd", "sifts": 5}
    groups = [
        make_results("carrier", BASE_SCORES, decompose=method) for method in (memd, emd, {**memd, "sifts": 3})
    ]
    assert [arm.method_name for arm in Comparison([run for group in groups for run in group]).arms] == [
        "carrier decompose=emd",
        "carrier decompose=memd decompose.sifts=3",
        "carrier decompose=memd decompose.sifts=10",
    ]


def test_holm_adjustment_grows_with_comparison_count():
    none, worse = make_results("none", BASE_SCORES), make_results("zeta", BASE_SCORES - 0.016 + SCORE_NOISE)
    others = [make_results("jitter", BASE_SCORES + SCORE_NOISE, count=count) for count in range(1, 10)]
    assert "hurt" in get_last_verdict(none, worse)
    assert "cannot be told apart" in get_last_verdict(none, worse, *others)


@pytest.mark.parametrize(
    ("gain", "doubling", "expected"),
    [
        (
            0.05,
            0.1,
            ["Synthesis helped", "roughly what 17 more real subjects", "help more than synthesis did"],
        ),
        (0.15, 0.1, ["Synthesis helped", "what over 40 more", "though less than synthesis did"]),
        (0, 0.1, ["not shown to help", "anything from none to", "+10.0 for each doubling"]),
        (0.1, 0, ["Synthesis helped", "cannot be told", "Whether recruiting would help is open"]),
    ],
)
def test_gain_is_converted_to_subjects(gain, doubling, expected):
    """Half a doubling of 40 subjects is 40 × (√2 − 1) more."""
    curve = [
        make_results("none", BASE_SCORES + doubling * np.log2(used), used=used) for used in (1, 0.5, 0.25)
    ]
    groups = [
        *curve,
        make_results("duplicate", BASE_SCORES),
        make_results("jitter", BASE_SCORES + gain + (SCORE_NOISE - SCORE_NOISE.mean()) / 10),
    ]
    comparison = Comparison([run for group in groups for run in group])
    first, *others = comparison.describe_findings()
    assert (
        f"Trained on 40 subjects and the samples of jitter, the model has a balanced accuracy of "
        f"{0.6 + gain:.0%}" in first
    )
    assert [fragment in sentence for fragment, sentence in zip(expected, others, strict=True)] == [
        True
    ] * 3, others
    assert (comparison.curve["training_subjects"].tolist(), len(comparison.summary)) == ([10, 20, 40], 3)


def test_curves_pass_through_mean_scores():
    sweep = [
        run
        for fraction in (0.1, 0.5)
        for count in (0, 5, 100, 50)
        for run in make_results(
            "jitter", BASE_SCORES * fraction + count / 1000, count=count, fraction=fraction
        )
    ]
    figures = dict(draw_figures((comparison := Comparison(sweep)).arms, comparison.paired_differences, {}))
    assert figures["samples"].axes[0].lines[0].get_ydata().tolist() == pytest.approx([6, 6.5, 11, 16])
    assert figures["shares"].axes[0].lines[0].get_ydata().tolist() == pytest.approx([6, 30])


def test_chain_is_named_by_steps_and_varying_settings():
    def make_chain_results(first, degrees):
        steps = [{"name": first}, {"name": "rotate", "degrees": degrees}]
        return [
            replace(run, settings={**run.settings, "recipe": {**run.settings["recipe"], "steps": steps}})
            for run in make_results("chain", BASE_SCORES)
        ]

    comparison = Comparison(
        [
            *make_chain_results("graft", 10),
            *make_chain_results("graft", 90),
            *make_chain_results("duplicate", 90),
        ]
    )
    assert [arm.method_name for arm in comparison.arms] == [
        "chain(duplicate,rotate)",
        "chain(graft,rotate) steps.1.degrees=10",
        "chain(graft,rotate) steps.1.degrees=90",
    ]

"""The EMG and table experiments, scaled down, on the public recordings."""

import pytest

from benchmarks.jobs import compute_job_metrics

SMALL = ["model.elm_units=100", "model.activation=sigmoid", "model.kernel=medium_gaussian"]
VIRTUAL = ["model.hidden=[40,30]", "model.epochs=2", "recipe.per_class=3x"]


def run_experiment(*overrides):
    return compute_job_metrics(*overrides, *SMALL)


@pytest.mark.parametrize("overrides", [["experiment=emg_virtual", *VIRTUAL], ["experiment=emg_baseline"]])
def test_emg_experiment_scores_every_repetition(overrides, public_data):
    exclusion = "cohort.exclude=['03','04','05','06','14']"
    metrics = run_experiment(*overrides, f"cohort.root={public_data / 'uci_emg_gestures'}", exclusion)
    assert metrics["by_recording"]["count"] == 24 and "within_subject" in metrics["marks"]
    assert metrics["by_window"]["accuracy"] > 0.7


def test_table_experiment_scores_every_row(public_data):
    metrics = run_experiment(
        "experiment=table_virtual", *VIRTUAL, f"cohort.root={public_data / 'uci_tabular'}"
    )
    assert metrics["by_window"]["count"] == 150 and metrics["by_window"]["accuracy"] > 0.9

from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import suite
from benchmarks.convolutions import RandomConvolutions, stack_differences
from benchmarks.networks import NETWORKS, predict_with_network


@pytest.mark.parametrize(("task", "subjects"), [("gait", 16), ("gesture", 3), ("spiral", 14)])
def test_split_trains_on_few_subjects_and_tests_the_rest(public_data, task, subjects):
    split = suite.Fit(task, suite.Arm("default", "none"), 0).split(public_data)
    assert (
        len(split.training.subjects) == subjects == len(split.cohort.subjects) - len(split.held_out.subjects)
    )
    assert split.training.to_arrays()[0].shape[2] == suite.WINDOW_LENGTH


def test_stored_fits_are_reported_without_refitting(public_data, tmp_path, monkeypatch, capsys):
    """The default arm is always correct, and the other arms predict the first class."""
    for arm in suite.TABLES["controls-default"].values():
        for fit in suite.list_fits(arm, "ADHD", range(2)):
            predicted = [
                recording.label == "control" and arm.recipe == "default"
                for recording in fit.split(public_data).held_out.recordings
            ]
            fit.get_result_path(tmp_path).parent.mkdir(exist_ok=True)
            np.savez(
                fit.get_result_path(tmp_path), probabilities=np.eye(2)[np.array(predicted, int)], seconds=1
            )
    arguments = [
        "--public",
        public_data,
        "--out",
        tmp_path,
        "--tasks",
        "ADHD",
        "--splits",
        2,
        "--tables",
        "controls-default",
    ]
    monkeypatch.setattr("sys.argv", ["suite", *map(str, arguments)])
    suite.main()
    line = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("| ADHD"))
    assert [cell.split()[0] for cell in line.strip("|").split("|")[1:]] == ["100.0", "50.0", "50.0"]


def test_gain_is_over_each_models_better_control(public_data, tmp_path, capsys):
    """The listed arms are always correct, and the others predict the first class."""
    correct_arms = {"small_cnn": ("default", "twice"), "convolutions": ("default", "twice", "duplicate")}
    for model, names in correct_arms.items():
        for name, arm in suite.list_outside_arms(model).items():
            fit = suite.Fit("gait", arm, 0)
            labels = np.unique(fit.split(public_data).held_out.to_arrays()[1], return_inverse=True)[1]
            fit.get_result_path(tmp_path).parent.mkdir(exist_ok=True)
            np.savez(fit.get_result_path(tmp_path), probabilities=np.eye(2)[labels * (name in names)])
    arguments = SimpleNamespace(public=public_data, out=tmp_path, tasks=["gait"])
    suite.print_gains(arguments, tuple(correct_arms), [0])
    line = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("| gait"))
    gains = [float(cell.split()[0]) for cell in line.strip("|").split("|")[1:]]
    assert gains == [-25, 25, 25, 50, 0]


@pytest.mark.parametrize("name", NETWORKS)
def test_outside_network_separates_classes(name):
    y = np.arange(40) % 2
    X = (np.random.default_rng(0).standard_normal((40, 2, 8)) + 3 * y[:, None, None]).astype(np.float32)
    probabilities = predict_with_network(name, X[:30], y[:30], X[30:], seed=0, step_count=25)
    np.testing.assert_array_equal(probabilities.argmax(1), y[30:])


def test_random_convolutions_match_numpy():
    X = np.random.default_rng(0).standard_normal((2, 3, 50)).astype(np.float32)
    transform = RandomConvolutions(kernel_count=8).fit(X)
    test = X[:1, :, ::-1]
    features = transform.transform(test).reshape(8, 2)
    for mask, taps, dilation, threshold, actual in zip(*transform.kernels_, features, strict=True):
        weights = np.kron(taps, np.eye(dilation)[0])[: 8 * dilation + 1]
        excess = np.correlate(stack_differences(test)[0, mask].sum(0), weights, "same") - threshold
        expected = np.mean(excess > 0), excess.clip(0).sum() / max((excess > 0).sum(), 1)
        np.testing.assert_allclose(actual, expected, rtol=1e-3)

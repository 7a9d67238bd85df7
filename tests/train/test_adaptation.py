"""`Run.adapt` and `imfsynth adapt`, on simulated labs whose difference is known."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression, Ridge

import synth
import train
from synth.cli.main import main
from synth.recipes.transfer.placements import list_placements
from tests.train.labs import RING, make_first_lab, make_gestures, make_second_lab
from train.adaptation.reference import Reference, fit_reference, permute_descriptors
from train.models.base import MODELS

AXES = {"acc": ["x", "y", "z"]}


@pytest.fixture(scope="module")
def parent():
    return train.fit(make_first_lab(), model="spectrum")


@pytest.fixture(scope="module")
def adapted(parent):
    return parent.adapt(make_second_lab(1, labelled=False))


def compute_accuracy(run, cohort):
    """Count a recording that is not judged as an error."""
    return (run.predict(cohort) == cohort.to_arrays()[1]).mean()


def test_adapts_to_another_placement_rate_unit_and_naming(parent, adapted):
    X, y, _ = make_gestures(2)
    assert (parent.predict(np.roll(X, 3, 1), abstain=False) == y).mean() < 0.4
    test = make_second_lab(2)
    assert compute_accuracy(adapted, test) > 0.95
    assert adapted.score(test)["by_subject"]["count"] == 4
    assert (adapted.predict(test.to_arrays()[0]) == test.to_arrays()[1]).mean() > 0.95


@pytest.mark.filterwarnings("ignore:.*gets no prediction")
@pytest.mark.parametrize("counts", [(16, 2, 1), (1, 1, 14), (6, 0, 6), (0, 0, 8)])
def test_class_shares_need_not_be_equal(parent, counts):
    adapted = parent.adapt(make_second_lab(1, labelled=False, counts=counts))
    assert compute_accuracy(adapted, make_second_lab(2)) > 0.9


@pytest.mark.parametrize("strong_share", [0, 0.1, 0.9, 1])
def test_class_shares_are_not_mistaken_for_a_gain(strong_share):
    def make_cohort(seed, share, *, labelled=True):
        rng, is_strong = np.random.default_rng(seed), np.arange(40) < 40 * share
        X = np.cumsum(rng.normal(size=(40, 2, 128)), 2)
        X = np.where(is_strong, 3, 1)[:, None, None] * (X[..., 4:] - X[..., :-4])
        y = np.where(is_strong, "strong", "weak") if labelled else None
        return synth.Cohort.from_arrays(X, y, rate=50, units="mm")

    parent = train.fit(make_cohort(0, 0.5), model="spectrum")
    adapted, test = parent.adapt(make_cohort(1, strong_share, labelled=False)), make_cohort(2, 0.5)
    assert (adapted.predict(test, abstain=False) == test.to_arrays()[1]).mean() > 0.95


def test_finds_the_rotation_and_unit_of_an_accelerometer():
    def make_postures(seed):
        rng, y = np.random.default_rng(seed), np.arange(45) % 3
        gravity = np.array([[1, 0, 0], [0.8, 0.6, 0], [0, 0.6, 0.8]])[y]
        return gravity[..., None] + 0.05 * rng.normal(size=(45, 3, 40)), y

    settings = {"rate": 20, "channels": AXES["acc"], "sensors": AXES, "subjects": np.arange(45) // 9}
    parent = train.fit(synth.Cohort.from_arrays(*make_postures(0), **settings), model="linear", modes=0)
    rotation = np.array([[0, 0, -1], [-1, 0, 0], [0, 1, 0]])
    adapted = parent.adapt(synth.Cohort.from_arrays(9.81 * rotation @ make_postures(1)[0], **settings))
    arrays, (X, y) = adapted.model.fits[0].arrays, make_postures(2)
    assert np.array_equal(
        np.eye(3)[arrays["transform.sources"]] * arrays["transform.signs"][:, None], rotation.T
    )
    assert np.allclose(arrays["transform.level_gains"], 1 / 9.81, rtol=0.05)
    assert np.array_equal(adapted.predict(9.81 * rotation @ X), y)


@pytest.mark.parametrize("is_partly_labelled", [False, True])
def test_few_labels_resolve_what_recordings_alone_cannot(is_partly_labelled):
    """With only "close" and "open", turning the ring by three places exchanges the classes."""
    options = {"counts": (4, 4, 0)}
    parent, test = train.fit(make_first_lab(**options), model="spectrum"), make_second_lab(2, **options)
    assert compute_accuracy(parent.adapt(make_second_lab(1, labelled=False, **options)), test) < 0.1
    if is_partly_labelled:
        new = make_second_lab(1, labelled=np.isin(range(32), [0, 4]), **options)
        assert len(new) == 32 and parent.adapt(make_second_lab(3, **options)).score(new)["count"] == 1
        with pytest.raises(synth.InputError, match="serves `adapt` only"):
            train.fit(new)
    else:
        new = make_second_lab(1, subject_count=1, counts=(1, 1, 0))
    assert compute_accuracy(parent.adapt(new), test) > 0.9


def test_probabilities_are_no_more_confident_than_those_of_a_parent_that_knows_nothing():
    X, y, subjects = make_gestures(0, subject_count=6)
    shuffled = np.random.default_rng(0).permutation(y)
    parent = train.fit(synth.Cohort.from_arrays(X, shuffled, subjects=subjects, rate=100), model="spectrum")
    adapted, test = parent.adapt(synth.Cohort.from_arrays(make_gestures(1)[0], rate=100)), make_gestures(2)[0]
    before, after = (run.predict_proba(test, abstain=False).max(axis=1).mean() for run in (parent, adapted))
    assert after < before + 0.05


def test_few_subjects_with_one_class_each_do_not_override_the_parent():
    """The subjects differ widely in 30 features that say nothing of the class."""

    def make_cohort(seed, subject_count):
        rng, codes = np.random.default_rng(seed), np.arange(subject_count).repeat(10)
        X = np.c_[np.zeros(len(codes)), 3 * rng.normal(size=(subject_count, 30))[codes]]
        X += rng.normal(size=X.shape) + 4 * np.outer(codes % 2, np.arange(31) == 0)
        return synth.Cohort.from_arrays(X, codes % 2, subjects=np.strings.add(f"{seed}_", codes.astype(str)))

    parent, (X, y, _) = (
        train.fit(make_cohort(0, 100), model=LogisticRegression()),
        make_cohort(2, 60).to_arrays(),
    )
    before, after = (
        (run.predict(X, abstain=False) == y).mean() for run in (parent, parent.adapt(make_cohort(1, 6)))
    )
    assert after > before - 0.03 > 0.9


def test_still_refuses_recordings_that_neither_lab_has(adapted):
    X = make_second_lab(2).to_arrays()[0][:3]
    X[1] *= 30
    X[2] = np.random.default_rng(0).normal(512, 200, X[2].shape)
    with pytest.warns(UserWarning, match="gets no prediction"):
        assert adapted.predict(X).tolist() == ["close", "", ""]


def test_a_batch_equals_its_recordings_one_by_one(adapted):
    X = make_second_lab(2).to_arrays()[0][::9]
    singles = [adapted.predict_proba(recording[None]).to_numpy()[0] for recording in X]
    assert np.allclose(adapted.predict_proba(X), singles, atol=1e-5)


def test_saved_run_predicts_alike_and_names_its_parent_and_subjects(parent, adapted, tmp_path):
    loaded, test = train.load(adapted.save(tmp_path / "run")), make_second_lab(2)
    assert loaded.predict_proba(test).equals(adapted.predict_proba(test))
    record = json.loads((tmp_path / "run" / "run.json").read_text())
    assert record["parents"] == [parent.metrics["id"]] != [record["id"]]
    assert record["subjects"] == [f"new1_{index}" for index in range(4)] and not record["labelled_subjects"]
    assert loaded.model.lineage.subjects == {*record["subjects"], *make_first_lab().subjects}
    repeated = parent.adapt(make_second_lab(1, labelled=False), workers=2, out=tmp_path / "repeated")
    assert repeated.metrics["id"] == record["id"]
    twice = train.load(loaded.adapt(make_second_lab(3)).save(tmp_path / "twice"))
    assert compute_accuracy(twice, test) > 0.95


def test_scores_leave_out_the_subjects_of_adaptation_and_of_the_parent(parent, adapted):
    metrics = adapted.score(make_second_lab(1))
    assert len(metrics["seen"]) == 4 and "by_subject" not in metrics
    X, _, _ = make_gestures(1)
    same_device = parent.adapt(synth.Cohort.from_arrays(X, rate=100, units="mV"))
    assert len(same_device.score(make_first_lab())["seen"]) == 6


def test_equal_ids_in_the_parents_lab_do_not_count_as_seen(parent):
    cohort = make_second_lab(1, prefix="s")
    assert parent.adapt(cohort.select_recordings(range(24))).score(cohort)["seen"].keys() == {"s0", "s1"}


SMALL_SETTINGS = {
    "autoencoder": {"hidden": [8], "epochs": 1, "elm_units": 10, "kernel": "linear"},
    "ensemble": {"networks": 1, "epochs": 2, "kernels": 84},
    "lda": {"elm_units": 10, "kernel": "linear"},
    "linear": {"modes": 0},
    "minirocket": {"kernels": 84},
    "bilstm": {"epochs": 1, "hidden": [4]},
}


@pytest.mark.parametrize("name", MODELS.list_names())
def test_every_model_adapts(name):
    settings = SMALL_SETTINGS.get(name, {"epochs": 2})
    parent = train.fit(make_first_lab(counts=(2, 2, 2)), model=name, **settings)
    adapted = parent.adapt(make_second_lab(1, subject_count=2))
    assert (adapted.predict(test := make_second_lab(2), abstain=False) == test.to_arrays()[1]).mean() > 0.9


@pytest.mark.parametrize("options", [{"model": LogisticRegression()}, {"model": "linear", "features": "emg"}])
def test_estimators_and_feature_steps_adapt_and_reload(options, tmp_path):
    adapted = train.fit(make_first_lab(), **options).adapt(make_second_lab(1, labelled=False))
    resaved = train.load(adapted.save(tmp_path / "first")).save(tmp_path / "second")
    assert compute_accuracy(train.load(resaved), make_second_lab(2)) > 0.9


def test_table_rows_adapt_to_an_offset():
    def make_rows(seed, counts):
        y = np.repeat([0, 1], counts)
        return np.random.default_rng(seed).normal(size=(len(y), 4)) + np.outer(y, [5, 5, 0, 0]), y

    parent = train.fit(synth.Cohort.from_arrays(*make_rows(0, (30, 30))), model="linear")
    adapted, (X, y) = parent.adapt(synth.Cohort.from_arrays(make_rows(1, (60, 15))[0] + 6)), make_rows(2, 30)
    assert (
        (parent.predict(X + 6, abstain=False) == y).mean() < 0.7 < 0.95 < (adapted.predict(X + 6) == y).mean()
    )


def test_numeric_target_adapts_with_and_without_targets():
    def make_cohort(seed, *, shift=0, bias=None):
        X, _, subjects = make_gestures(seed, subject_count=8, counts=(2, 2, 2))
        target = None if bias is None else np.log(X[:, 0].std(1)) + bias
        settings = {"subjects": subjects, "rate": 100, "sensors": RING}
        return synth.Cohort.from_arrays(np.roll(X, shift, 1), target=target, **settings)

    def compute_error(run, bias):
        test = make_cohort(2, shift=2, bias=bias)
        return np.abs(run.predict(test, abstain=False) - test.targets).mean()

    parent = train.fit(make_cohort(0, bias=0), model=Ridge())
    assert compute_error(parent.adapt(make_cohort(1, shift=2)), 0) < 0.2 < 0.5 < compute_error(parent, 0)
    adapted = parent.adapt(make_cohort(1, shift=2, bias=1))
    assert adapted.score(make_cohort(2, shift=2, bias=1))["mae"] < 0.3


def test_each_task_has_its_own_fit():
    def make_cohort(seed, shift):
        X, y, subjects = make_gestures(seed)
        X[::2] = np.roll(X[::2], shift, 1)
        settings = {"subjects": subjects, "covariates": {"task": ["lift", "rest"] * 24}, "sensors": RING}
        return synth.Cohort.from_arrays(X, y, rate=100, **settings)

    parent = train.fit(make_cohort(0, 0), model="spectrum", tasks="separate")
    assert compute_accuracy(parent.adapt(make_cohort(1, 2)), make_cohort(2, 2)) > 0.9
    with pytest.raises(synth.InputError, match="the model knows lift, rest"):
        parent.adapt(make_second_lab(1))


def test_the_parents_windows_apply_to_a_raw_cohort():
    X, y, subjects = make_gestures(0)
    cohort = synth.Cohort.from_arrays(X, y, subjects=subjects, rate=100, window=0.5, sensors=RING)
    adapted, test = train.fit(cohort, model="spectrum").adapt(make_second_lab(1)), make_second_lab(2)
    assert len(adapted.predict_proba(test, by="window")) == 2 * len(test)
    assert compute_accuracy(adapted, test) > 0.9


def test_run_without_a_reference_adapts_and_says_so(parent):
    fit = parent.model.fits[0]
    arrays = {name: array for name, array in fit.arrays.items() if not name.startswith("reference.")}
    older = replace(parent, fitted=replace(parent.model, fits=(replace(fit, arrays=arrays),)))
    adapted = older.adapt(make_first_lab(1))
    assert "no_reference" in adapted.metrics["marks"] and compute_accuracy(adapted, make_first_lab(2)) > 0.95
    with pytest.raises(synth.InputError, match=r"records no class means.*unit"):
        older.adapt(make_second_lab(1))


def test_unmatched_channels_need_rename(parent):
    X, y, subjects = make_gestures(1)
    first = synth.Cohort.from_arrays(X, y, subjects=subjects, rate=100, channels=list("abcdef"))
    new = synth.Cohort.from_arrays(make_gestures(2)[0][:, ::-1], rate=100, channels=list("uvwxyz"))
    parent = train.fit(first, model="spectrum")
    with pytest.raises(synth.InputError, match=r"reads a, b, c, d, e, f, but the cohort has u.*rename"):
        parent.adapt(new)
    with pytest.raises(synth.InputError, match="the cohort has no channel q"):
        parent.adapt(new, rename={"q": "a"})
    assert (
        parent.adapt(new, rename=dict(zip("zyxwvu", "abcdef", strict=True))).predict(new) == y
    ).mean() > 0.9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": ["wave"] * 48, "rate": 100}, "knows close, open, pinch, but not wave"),
        ({"target": range(48), "rate": 100}, "predicts classes"),
        ({"rate": 100, "units": "N"}, r"\(mV\).*\(N\)"),
        ({}, "has no rate"),
    ],
)
def test_incompatible_cohort_is_refused(parent, arguments, message):
    with pytest.raises(synth.InputError, match=message):
        parent.adapt(synth.Cohort.from_arrays(make_gestures(1)[0], **arguments))


@given(st.integers(0, 2**32), st.sampled_from([AXES, RING]))
def test_permuted_descriptors_equal_those_of_the_permuted_signal(seed, sensors):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(4, 3, 3)) @ rng.exponential(size=(4, 3, 50))
    cohort = synth.Cohort.from_arrays(X, list("aabb"), rate=10, channels=AXES["acc"], sensors=sensors)
    reference, placement = (
        Reference.from_arrays(fit_reference(cohort)),
        rng.choice(list_placements(cohort.traits)),
    )
    moved = [replace(recording, values=placement @ recording.values) for recording in cohort.recordings]
    permuted = permute_descriptors(reference.describe_recordings(cohort.recordings), placement)
    assert np.allclose(permuted, reference.describe_recordings(moved), atol=1e-5)


def test_command_adapts_a_pack_to_partly_labelled_files(parent, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["init"]) == 0
    X, y, subjects = make_second_lab(1).to_arrays()
    Path("new").mkdir()
    for index, subject in enumerate(subjects):
        np.savetxt(
            f"new/{subject}-{index:02}.csv", X[index].T, delimiter=",", header="a,b,c,d,e,f", comments=""
        )
    rows = [f"{index:02},{y[index] if index < 2 else ''}" for index in range(len(y))]
    Path("labels.csv").write_text("\n".join(["recording,label", *rows]))
    settings = {"name": "new", "root": "new", "files": "{subject}-{recording}.csv", "source_rate": 50}
    settings["manifest"] = str(tmp_path / "labels.csv")
    Path("conf/cohort/new.yaml").write_text(json.dumps({**settings, "sensors": RING}))
    assert main(["pack", str(parent.save("parent")), "out=model.zip"]) == 0
    assert main(["adapt", "model.zip", "cohort=new", "out=adapted"]) == 0
    assert "4 subject(s), of whom 1 had labels" in capsys.readouterr().out
    assert (train.load("adapted").predict(sorted(Path("new").iterdir())) == y).mean() > 0.95
    expected = train.load("model.zip").adapt(synth.load_cohort("new", keep_unlabelled=True))
    assert train.load("adapted").metrics["id"] == expected.metrics["id"]
    for overrides, message in ("cohort=new", "out=DIR"), ("recipe=jitter", "recipe does not apply"):
        assert main(["adapt", "model.zip", overrides]) == 1 and message in capsys.readouterr().err

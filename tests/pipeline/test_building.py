"""`decompose` and `make`, from files to artifacts."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import synth
from synth.cli.main import main
from synth.config.loader import create_config_loader
from synth.config.overrides import CONFIG_GROUPS
from synth.decomposition.method import Method
from synth.pipeline.job import configure_job
from tests.commands import load_job_split
from tests.pipeline.cohort_files import write_subject

pytestmark = pytest.mark.usefixtures("cohort_root")
PAPER_OVERRIDES = ["experiment=paper", "cohort.stretch=128"]


def read_files(directory):
    return {
        path.relative_to(directory): path.read_bytes()
        for path in Path(directory).rglob("*")
        if path.is_file() and path.name != ".gitignore"
    }


@pytest.fixture
def decompositions(monkeypatch):
    calls, apply = [], Method.decompose_recording
    monkeypatch.setattr(
        Method, "decompose_recording", lambda *arguments: calls.append(1) or apply(*arguments)
    )
    return calls


def test_every_configuration_composes():
    loader = create_config_loader()
    for group in CONFIG_GROUPS:
        for option in loader.get_group_options(group):
            required = ["recipe.epsilon=8"] if option == "private" else []
            assert configure_job([f"{group}={option}", *required]).seed == 0


def test_store_modes_sum_to_recording(run_verb, cohort_root):
    store = xr.open_zarr(run_verb("decompose"))
    assert store.sizes["recording"] == 16
    recording = store.isel(recording=list(store["subject"].values).index("person03"))
    expected = np.loadtxt(cohort_root / "tremor/person03.csv", delimiter=",", skiprows=1)[:, 1:].T
    np.testing.assert_allclose(
        (recording["imf"].sum("mode") + recording["residue"])[:, : int(recording["length"])],
        expected,
        atol=1e-4,
    )


def test_recombined_samples_are_sums_of_donor_modes(run_verb):
    store, dataset = (xr.open_zarr(run_verb(verb, *PAPER_OVERRIDES)).load() for verb in ("decompose", "make"))
    assert store.sizes["recording"] == 8
    assert dataset.sizes["sample"] == 12
    for index in range(12):
        *donors, trend = dataset["donor"].values[index]
        parts = [store["imf"].sel(recording=donor)[mode] for mode, donor in enumerate(donors)]
        total = np.sum([*parts, store["residue"].sel(recording=trend)], axis=0)
        np.testing.assert_allclose(dataset["signal"][index], total, atol=1e-4)
        assert set(store["label"].sel(recording=donors).values) == {dataset["label"].values[index]}


@pytest.mark.parametrize("settings", [[], PAPER_OVERRIDES, ["recipe=gaussian"], ["decompose=serial_emd"]])
def test_samples_depend_only_on_training_subjects(run_verb, cohort_root, settings):
    def make_signals():
        return synth.open(run_verb("make", *settings))["signal"].values

    before, split = make_signals(), load_job_split(["cohort=mine"])
    held_out = split.held_out.recordings[0]
    write_subject(cohort_root, held_out.label, held_out.subject, seed=99)
    np.testing.assert_array_equal(make_signals(), before)
    for recording in split.training.recordings[:2]:
        write_subject(cohort_root, recording.label, recording.subject, seed=len(recording.values[0]))
    assert not np.array_equal(make_signals(), before, equal_nan=True)


@pytest.mark.parametrize("settings", [[], PAPER_OVERRIDES])
def test_oversampled_recording_is_stored_once(run_verb, settings):
    store, dataset = (
        synth.open(run_verb(verb, *settings, "cohort.balance=7")) for verb in ("decompose", "make")
    )
    assert store.sizes["recording"] == (8 if settings else 16)
    assert set(dataset["donor"].values.flat) <= {"", *store["recording"].values}


def test_output_is_independent_of_workers_and_root_path(run_verb, cohort_root, monkeypatch, tmp_path):
    run_verb("make", "workers=1", "out=one")
    monkeypatch.setenv("IMFSYNTH_CACHE", str(tmp_path / "other cache"))
    shutil.copytree(cohort_root, "données (copy) [2]")
    run_verb("make", "workers=3", "cohort.root=données (copy) [2]", "out=12e3456")
    assert read_files("one") == read_files("12e3456")


def test_modes_are_cached_per_recording(run_verb, cohort_root, decompositions):
    run_verb("make", "recipe=jitter")
    assert not decompositions
    run_verb("make", "seed=0,1", "-m", "recipe.strength=1,2")
    assert len(decompositions) < 16  # once per training subject
    decompositions.clear()
    run_verb("make", "seed=0,1", "-m", "align=index,ordered", "decompose.stop=rilling")
    assert len(decompositions) == 16
    write_subject(cohort_root, "tremor", "newcomer", seed=77)
    run_verb("make", "decompose.stop=rilling")
    assert len(decompositions) == 17


def test_store_and_files_yield_equal_datasets(run_verb, cohort_root):
    expected = read_files(run_verb("make"))
    run_verb("decompose", "out=store")
    shutil.rmtree(cohort_root)
    shutil.rmtree(Path(run_verb("make", "store=store")))
    assert read_files(run_verb("make", "store=store")) == expected


def test_dataset_does_not_overwrite_store(run_verb):
    before = read_files(run_verb("decompose", "out=store"))
    assert "holds an IMF store" in run_verb("make", "store=store", "out=store", status=1)
    assert read_files("store") == before


@pytest.mark.parametrize("verb", ["decompose", "make"])
@pytest.mark.parametrize("settings", [["seed=4", "decompose.sifts=3"], [*PAPER_OVERRIDES, "split.seed=2"]])
def test_recorded_settings_rebuild_identical_artifact(
    run_verb, cohort_root, capsys, monkeypatch, tmp_path, verb, settings
):
    run_verb(verb, *settings, "cohort.exclude=[person05]", "out=first")
    write_subject(cohort_root, "tremor", "later", seed=50)
    monkeypatch.setenv("IMFSYNTH_CACHE", str(tmp_path / "empty"))
    assert main([verb, "first", f"cohort.root={cohort_root}", "out=again"]) == 0
    assert read_files("again") == read_files("first")
    (cohort_root / "control/person00.csv").unlink()
    assert main([verb, "first", f"cohort.root={cohort_root}"]) == 1
    assert "1 are absent" in capsys.readouterr().err


@pytest.mark.parametrize("verb", ["decompose", "make"])
def test_excluded_subject_equals_deleted_subject(run_verb, cohort_root, verb):
    excluded = read_files(run_verb(verb, "cohort.exclude=[person03]"))
    assert excluded != read_files(run_verb(verb))
    (cohort_root / "tremor/person03.csv").unlink()
    shutil.rmtree(Path(run_verb(verb)))
    assert excluded == read_files(run_verb(verb))


def test_project_conf_overrides_packaged_conf(run_verb):
    Path("conf/recipe").mkdir()
    Path("conf/recipe/virtual.yaml").write_text("name: duplicate\n")
    assert synth.open(run_verb("make")).attrs["settings"]["recipe"]["name"] == "duplicate"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cohort.root=nowhere"], "nowhere"),
        (["recipe.per_clas=3"], "recipe.per_clas is not a setting. Did you mean per_class?"),
        (["sed=3"], "sed is not a setting. Did you mean seed?"),
        (["model.epocs=3"], "Did you mean epochs?"),
        (["recipe=jiter"], "Did you mean jitter?"),
        (["decompose.sifts=-1"], "decompose.sifts=-1"),
        (["model=null"], "Choose from"),
        (["seed=1,2"], "-m"),
        (["jitter"], "KEY=VALUE"),
        (["decompose.joint=true"], "cohort.stretch"),
        (["split.train_fraction=0.1", "recipe=graft"], "control"),
        (["store=nothing.zip"], "nothing.zip"),
    ],
)
def test_invalid_override_prints_one_line_and_writes_nothing(run_verb, arguments, message):
    stderr = run_verb("make", "out=result", *arguments, status=1)
    assert message in stderr
    assert len(stderr.splitlines()) == 1
    assert not Path("result").exists()


def test_check_accepts_feature_table(run_verb):
    rows = "".join(f"s{number},{'ab'[number % 2]},{number**2},{number % 5}\n" for number in range(12))
    Path("table.csv").write_text(f"subject,label,first,second\n{rows}")
    Path("conf/cohort/mine.yaml").write_text(
        "root: .\nfiles: table.csv\nreader: features\nsubject: subject\nlabel: label\n"
    )
    assert "12 rows, 12 subjects, 2 classes." in run_verb("check")


def test_invalid_yaml_error_names_file(run_verb):
    Path("conf/cohort/mine.yaml").write_text("files: {label}/{subject}.csv\n")
    assert "mine.yaml" in run_verb("make", status=1)


def test_rebuild_locates_root_and_ignores_added_files(run_verb, cohort_root):
    run_verb("make", "recipe=jitter", "cohort.labels=[control,tremor]", "out=first")
    write_subject(cohort_root, "other", "later", seed=50)
    assert main(["make", "first", "out=again"]) == 0
    assert read_files("again") == read_files("first")


def test_store_rejects_different_preparation(run_verb):
    run_verb("decompose", "out=store")
    assert "cohort.window=null" in run_verb("make", "store=store", "cohort.window=1", status=1)


def test_dataset_lists_merged_stores_as_parents(run_verb, cohort_root):
    first = run_verb("decompose")
    write_subject(cohort_root, "tremor", "later", seed=50)
    stores = first, run_verb("decompose")
    dataset = synth.open(run_verb("make", f"store=[{','.join(stores)}]"))
    assert set(dataset.attrs["parents"]) == {Path(store).name for store in stores}


def test_unrelated_config_file_is_ignored():
    Path("conf/config.yaml").write_text("defaults: [database: postgres]\nseed: 7\n")
    assert configure_job(["cohort=mine"]).seed == 0


def test_override_takes_precedence_over_directory_name(run_verb):
    run_verb("make", "recipe=jitter", "out=seed=1")
    assert (configure_job(["seed=1"]).seed, configure_job(["./seed=1"]).seed) == (1, 0)


def test_experiment_accepts_other_groups_and_null():
    assert configure_job(["experiment=table_virtual", "split=fraction"]).split.name == "fraction"
    assert configure_job(["experiment=emg_virtual", "features=emg"]).features.name == "emg"
    assert configure_job(["experiment=null"]) == configure_job()

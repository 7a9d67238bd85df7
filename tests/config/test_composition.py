"""Composition gives Hydra's own results, and uses only Hydra's public API."""

import re
from pathlib import Path

import hydra
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

from synth.config.compose import ConfigRequest, compose_section
from synth.config.launchers import LaunchSettings
from synth.config.yaml_files import read_config_file
from synth.errors import InputError

OVERRIDES = [
    "++seed=3",
    "++seed=4",
    "++split.train_fraction=0.25",
    "++recipe.per_class={a:1}",
    "++model.hidden=[4,2]",
    "++cohort.window=1e-1",
    "recipe=jitter",
    "model=bilstm",
    "~feed",
]


@pytest.fixture(autouse=True)
def enter_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@settings(max_examples=12)
@given(st.lists(st.sampled_from(OVERRIDES), max_size=5, unique=True))
def test_cached_composition_equals_hydra_compose(overrides):
    with hydra.initialize_config_module("synth.conf", version_base="1.3"):
        expected = OmegaConf.to_container(hydra.compose("config", overrides), resolve=True)
    assert ConfigRequest(tuple(overrides)).compose() == expected


def test_composition_preserves_the_callers_hydra_instance(tmp_path):
    Path("application").mkdir()
    Path("application/config.yaml").write_text("answer: 42\n")
    Path("conf").mkdir()
    Path("conf/config.yaml").write_text("cohort: {name: project}\n")
    with hydra.initialize_config_dir(str(tmp_path / "application"), version_base="1.3"):
        assert compose_section("cohort") == {"name": "project"}
        assert hydra.compose("config") == {"answer": 42}
    with hydra.initialize_config_dir(str(tmp_path / "application"), version_base="1.3"):
        assert hydra.compose("config") == {"answer": 42}


def test_a_sweep_without_multirun_is_rejected():
    with pytest.raises(InputError, match="add -m"):
        ConfigRequest(("seed=1,2",)).compose()


def test_identifiers_stay_strings_and_other_scalars_follow_omegaconf():
    path = Path("cohort.yaml")
    path.write_text(
        "exclude: [010, ON, 1e3]\npositive: null\nwhere: {site: 007, age: 7}\nrate: 1e2\nname: '5'\n"
    )
    assert read_config_file(path) == {
        "exclude": ["010", "ON", "1e3"],
        "positive": None,
        "where": {"site": "007", "age": 7},
        "rate": 100.0,
        "name": "5",
    }


def test_a_project_file_can_declare_its_package():
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/mine.yaml").write_text("\n# @package _global_\nseed: 9\n")
    assert ConfigRequest(("experiment=mine",)).compose()["seed"] == 9


def test_launchers_notify_job_callbacks(tmp_path):
    callback = "+hydra.callbacks.info._target_=hydra.experimental.callbacks.PickleJobInfoCallback"
    launch_settings = LaunchSettings([callback, "hydra.output_subdir=info"])
    jobs = [ConfigRequest((f"seed={seed}",)) for seed in (5, 6)]
    seeds = launch_settings.launch(lambda job: job.compose()["seed"], jobs, directory=tmp_path, batch_size=1)
    assert list(seeds) == [5, 6]
    assert len(list(tmp_path.glob("*/info/config.pickle"))) == 2
    assert len(list(tmp_path.glob("*/info/job_return.pickle"))) == 2


def test_no_private_hydra_module_is_imported():
    sources = [path.read_text() for path in (Path(__file__).parents[2] / "synth/config").glob("*.py")]
    assert any("from hydra" in source for source in sources)
    assert not any(re.search(r"(hydra|omegaconf)\._", source) for source in sources)

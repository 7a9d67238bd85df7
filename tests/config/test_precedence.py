"""A value that the user wrote is applied or refused by name, wherever it was written."""

import os
from pathlib import Path

import pytest
import yaml
from dvc.utils.hydra import compose_and_dump

from synth.cli.main import main
from synth.cohort.settings import CohortSettings
from synth.config.compose import ConfigRequest, format_yaml
from synth.config.launchers import LaunchSettings
from synth.config.params import read_params, update_params
from synth.config.project import get_packaged_conf_directory
from synth.errors import InputError
from synth.pipeline.job import parse_job
from synth.pipeline.resolution import REGISTRIES, resolve_section
from train.models.base import MODELS

CONFIG, PARAMS = Path("conf/config.yaml"), Path("params.yaml")
# The conf/config.yaml that `init` of release 0.3.0 wrote. `_self_` comes first.
RELEASED_CONFIG = """
defaults:
  - _self_
  - cohort: simulated
  - split: fraction
  - decompose: memd
  - align: ordered
  - features: none
  - recipe: default
  - model: default
  - experiment: null
seed: 0
split: {seed: "${seed}"}
recipe: {per_class: auto}
feed: written
tasks: auto
store: null
dataset: null
borrow: null
workers: null
device: auto
cluster: null
hydra: {searchpath: [pkg://synth.conf]}
"""
ALL_REGISTRIES = {**REGISTRIES, "model": MODELS}
OPTIONS = [("cohort", "simulated", CohortSettings)] + [
    (group, name, registry.load_class(name))
    for group, registry in ALL_REGISTRIES.items()
    for name in registry.built_in
    if (get_packaged_conf_directory() / group / f"{name}.yaml").exists()
]


@pytest.fixture(autouse=True)
def enter_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_config({})


def write_config(values):
    config = yaml.safe_load(RELEASED_CONFIG)
    for key, value in values.items():
        config[key] = config.get(key, {}) | value if isinstance(value, dict) else value
    write_file(CONFIG, yaml.safe_dump(config))


def write_file(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def compose(*overrides):
    return ConfigRequest(overrides).compose()


def compose_with_dvc(*overrides):
    compose_and_dump(PARAMS, str(CONFIG.parent.absolute()), None, "config", ".", list(overrides))
    return read_params(PARAMS)


def make_other_value(value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return value + 1 if isinstance(value, int) else (value or 1) / 2
    return "other"


def build_section(group, config):
    return MODELS.build_plugin(config["model"]) if group == "model" else getattr(parse_job(config), group)


@pytest.mark.parametrize(("group", "name", "settings_class"), OPTIONS)
def test_every_key_is_applied_or_refused_through_every_route(group, name, settings_class):
    base = compose(f"{group}={name}")
    values = {
        key: make_other_value(base[group].get(key, field.default))
        for key, field in settings_class.model_fields.items()
        if key != "name"
    }
    routes = {"Python": resolve_section(group, name, values)}
    assignments = (f"{group}.{key}={value}" for key, value in values.items())
    routes["command line"] = compose(f"{group}={name}", *assignments)[group]
    write_file(f"conf/{group}/mine.yaml", yaml.safe_dump({"defaults": [name, "_self_"], **values}))
    routes["group file"] = compose(f"{group}=mine")[group]
    write_config({group: values})
    routes["config.yaml"] = compose(f"{group}={name}")[group]
    for route, section in routes.items():
        assert {key: section[key] for key in values if key != "exclude"}.items() <= values.items(), route
        assert section.get("exclude", "other") in ("other", ["other"]), route

    for key, value in values.items():
        try:
            settings = build_section(group, base | {group: base[group] | {key: value}})
        except InputError as error:
            is_missing_another_key = " is missing" in str(error)  # the required keys of chain, mix, listed
            assert key in str(error) or is_missing_another_key
        else:
            effective = getattr(settings, key)
            assert getattr(effective, "file", effective) in (value, [value], (value,)), key


@pytest.mark.parametrize("compose_config", [compose, compose_with_dvc])
def test_config_yaml_overrides_group_files(compose_config):
    write_config(
        {
            "recipe": {"strength": 0.5, "per_class": 9},
            "split": {"train_fraction": 0.7},
            "cohort": {"exclude": ["a"]},
        }
    )
    config = compose_config()
    assert (config["recipe"]["strength"], config["split"]["train_fraction"]) == (0.5, 0.7)
    assert config["cohort"]["exclude"] == ["a"]
    assert compose_config("recipe.strength=1.0")["recipe"]["strength"] == 1
    assert compose_config("experiment=ecg_5s")["recipe"]["per_class"] == 400


@pytest.mark.parametrize("compose_config", [compose, compose_with_dvc])
def test_unedited_values_of_config_yaml_do_not_override_a_group_file(compose_config):
    write_file("conf/recipe/mine.yaml", "name: jitter\nper_class: 7\n")
    assert compose_config("recipe=mine")["recipe"]["per_class"] == 7


@pytest.mark.parametrize("compose_config", [compose, compose_with_dvc])
def test_exclusions_of_config_yaml_and_of_the_cohort_add_up(compose_config):
    write_file("conf/cohort/mine.yaml", "defaults: [simulated, _self_]\nexclude: [010]\n")
    write_config({"cohort": {"exclude": "b"}})
    assert compose_config("cohort=mine")["cohort"]["exclude"] == ["010", "b"]


def test_a_subject_excluded_in_config_yaml_leaves_the_cohort(capsys):
    assert main(["init"]) == main(["check"]) == 0
    assert "51 subjects" in capsys.readouterr().out
    write_config({"cohort": {"exclude": ["sim_c01"]}})
    assert main(["check"]) == 0
    assert "50 subjects" in capsys.readouterr().out


def test_repro_keeps_an_experiment_until_conf_changes_the_same_setting():
    compose_with_dvc("recipe=jitter", "seed=3")
    assert set(update_params(PARAMS, is_experiment=True)) == {"seed", "split", "recipe"}
    update_params(PARAMS, is_experiment=False)
    assert read_params(PARAMS) == compose("recipe=jitter", "seed=3")
    write_config({"recipe": {"per_class": 9}, "seed": 4, "tasks": "pooled"})
    assert update_params(PARAMS, is_experiment=False) == ["recipe"]
    assert read_params(PARAMS) == compose("recipe=jitter")
    CONFIG.write_text(CONFIG.read_text().replace("recipe: default", "recipe: scaling"))
    assert update_params(PARAMS, is_experiment=False) == []
    assert PARAMS.read_text() == format_yaml(compose())


def test_a_slurm_timeout_of_60_minutes_is_kept(tmp_path):
    def read_launched_timeout(*overrides):
        settings = LaunchSettings(["hydra/launcher=submitit_slurm", *overrides])
        assert not list(settings.launch(print, [], directory=tmp_path, batch_size=1))
        return yaml.safe_load((tmp_path / "multirun.yaml").read_text())["hydra"]["launcher"]["timeout_min"]

    assert read_launched_timeout() == 1440
    assert read_launched_timeout("hydra.launcher.timeout_min=60") == 60
    write_config({"hydra": {"launcher": {"timeout_min": 60}}})
    assert read_launched_timeout() == 60


@pytest.mark.parametrize("visible_gpus", [None, "1"])
def test_submitit_local_jobs_see_the_callers_gpus(visible_gpus, tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible_gpus:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_gpus)
    results = LaunchSettings(["hydra/launcher=submitit_local"]).launch(
        lambda _: os.getenv("CUDA_VISIBLE_DEVICES"), [ConfigRequest(())], directory=tmp_path, batch_size=1
    )
    assert list(results) == [visible_gpus]


@pytest.mark.parametrize(
    "text",
    [
        "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [{f'*a{i - 1}, ' * 9}x]\n" for i in range(1, 10)),
        "a: &a [*a]\n",
        "a: " + "[" * 40 + "]" * 40,
        "a: " + "x" * 2**20,
    ],
    ids=["nested aliases", "recursive alias", "deep nesting", "large file"],
)
def test_yaml_past_a_limit_is_refused(text):
    write_file("conf/cohort/mine.yaml", text)
    with pytest.raises(InputError, match=r"mine\.yaml exceeds the limit of"):
        compose("cohort=mine")

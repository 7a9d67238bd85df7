"""`synth.check_recipe` accepts every registered recipe, and rejects defective ones."""

import pickle
import subprocess
import sys
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import yaml

import synth
from synth.core.arrays import NO_DONOR, Batch, LazySequence
from synth.core.plugins import Registry
from synth.recipes.base import RECIPES, Recipe, SampleGenerator
from synth.recipes.engine import fit_recipe
from synth.recipes.training_data import DonorPool
from synth.recipes.transform import Transform
from tests.builders import make_tone_cohort
from tests.recipes.pools import build_pool, fit_named_recipe

CONFIG_DIRECTORY = Path(__file__).parents[2] / "conf" / "recipe"
FAST_SETTINGS = {"cgan": {"steps": 2}, "flow": {"steps": 2}}
TABLE_RECIPES = {"cgan", "duplicate", "gaussian", "jitter", "mixup", "scaling"}
PLUGIN_SOURCE = """
from synth.recipes.transform import Transform

class Fade(Transform):
    minimum: float = 0.5

    def change(self, values, rng):
        values *= rng.uniform(self.minimum, 1, values.shape[1])
        return values
"""


@pytest.fixture(scope="module", autouse=True)
def installed_plugin(tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    (directory / "fading.py").write_text(PLUGIN_SOURCE)
    metadata = directory / "fading-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: fading\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[imfsynth.recipes]\nfade = fading:Fade\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(directory)
        patch.setattr(RECIPES, "_installed", Registry(RECIPES.base, "recipe", RECIPES.group, {})._installed)
        yield


@pytest.fixture(scope="module")
def pool():
    return build_pool(make_tone_cohort(per_class=5, lengths=(100, 128)))


# `private` draws fresh noise for every cohort, so tests/privacy checks it statistically.
@pytest.fixture(params=[*sorted(set(RECIPES.list_names()) - {"none", "private"}), "fade"])
def settings(request):
    path = CONFIG_DIRECTORY / f"{request.param}.yaml"
    defaults = yaml.safe_load(path.read_text()) if path.exists() else {"name": request.param}
    return {**defaults, "per_class": 10, **FAST_SETTINGS.get(request.param, {})}


def test_registered_recipe_satisfies_contract(settings):
    name = settings["name"]
    refusals = synth.check_recipe(settings)
    if not (name in TABLE_RECIPES if name in RECIPES.built_in else "rows" in RECIPES.load_class(name).takes):
        assert "table of feature rows" in refusals.pop("check_tables")
    if RECIPES.build_plugin(settings).needs_modes():
        refusals.pop("check_short_signals", None)
    if name == "rotate":
        assert "groups of 2 or 3" in refusals.pop("check_discrete_channels")
    assert refusals == {}


@pytest.mark.parametrize("name", ["carrier", "graft"])
def test_fixed_band_satisfies_contract_without_fitted_indices(pool, name):
    assert not fit_named_recipe(pool, name, band=[1.5, None]).generator.fitted_indices
    assert set(synth.check_recipe(name, band=[1.5, None])) <= {"check_tables", "check_short_signals"}


def test_rotate_with_explicit_groups_preserves_discrete_channels():
    X = np.random.default_rng(0).standard_normal((4, 2, 50))
    X = np.concatenate([X, np.where(X > 0, 3, 0)], axis=1)
    samples, _ = synth.augment(X, [0] * 4, recipe="rotate", groups=[[0, 1]], discrete=[2, 3])
    assert set(samples[:, 2:].flat) == {0, 3}


def test_inputs_are_unchanged_and_modes_are_read_once(pool, settings):
    reads, originals = [], [recording.values.copy() for recording in pool.cohort.recordings]
    modes = LazySequence(len(pool.modes), lambda index: reads.append(index) or pool.modes[index])
    fitted = pickle.loads(pickle.dumps(fit_named_recipe(replace(pool, modes=modes), **settings)))
    assert fitted.counts == {"fast": 10, "slow": 10}
    for batch in fitted.batches():
        assert batch.values.shape == (10, 2, fitted.max_length) and batch.values.dtype == np.float32
    assert sorted(reads) == (list(range(10)) if RECIPES.build_plugin(settings).needs_modes() else [])
    for recording, original in zip(pool.cohort.recordings, originals, strict=True):
        np.testing.assert_array_equal(recording.values, original)


def test_zero_count_needs_no_fitting(pool, settings):
    recipe = RECIPES.build_plugin(settings | {"per_class": 0})
    assert list(fit_recipe(recipe, DonorPool(pool.cohort.select_recordings([0])), 0).batches()) == []


@pytest.mark.parametrize("length", [1, 2, 5])
def test_short_and_constant_signals_give_finite_samples_or_input_error(settings, length):
    X = np.random.default_rng(0).standard_normal((4, 2, length), np.float32) * np.float32([[1], [0]])
    try:
        samples, _ = synth.augment(X, [0] * 4, recipe=settings)
    except synth.InputError:
        assert RECIPES.build_plugin(settings).needs_modes()
    else:
        assert samples.shape == (10, 2, length) and np.isfinite(samples).all()


def test_every_recipe_has_config_with_its_defaults():
    assert {path.stem for path in CONFIG_DIRECTORY.glob("*.yaml")} >= set(RECIPES.built_in)
    for name in set(RECIPES.built_in) - {"chain", "mix", "private"}:
        config = yaml.safe_load((CONFIG_DIRECTORY / f"{name}.yaml").read_text())
        assert RECIPES.build_plugin(config) == RECIPES.build_plugin(name)


class Defective(Recipe):
    """Randomly scaled copies, with the selected `defect`."""

    defect: str = ""

    def needs_recordings(self):
        return self.defect != "undeclared_recordings"

    def fit(self, data, counts, seed):
        return DefectiveGenerator(self.defect, data, counts, 0 if self.defect == "fixed_seed" else seed)


class DefectiveGenerator(SampleGenerator):
    def __init__(self, defect, data, counts, seed):
        self.defect, self.data, self.counts, self.seed = defect, data, counts, seed
        self.fitted_indices = range(len(data) if defect in ("no_target", "held_out_leak") else 0)
        if defect == "mutation":
            data.signals.data[0] = 0

    def generate(self, request, out):
        data, defect = self.data, self.defect
        members = np.arange(len(data)) if defect == "other_class" else data.members[request.stratum]
        donors = members[request.indices % len(members)]
        keys = replace(request, epoch=0 if defect == "fixed_epoch" else request.epoch).derive_keys(self.seed)
        mean = data.signals.data.mean()  # of the whole buffer, which a subset shares with its cohort
        offset = {"absolute_offset": 1, "leak": mean, "held_out_leak": mean, "nan": np.nan}.get(defect, 0)
        for sample, donor, key in zip(out, donors, keys, strict=True):
            values = data.signals.get_signal(donor)
            gain = np.random.default_rng(key).uniform(
                1, self.counts[request.stratum] if defect == "count" else 2
            )
            sample[:, : values.shape[1]] = np.where(data.discrete[:, None], values, gain * values + offset)
            if defect == "discrete":
                sample *= 1.5
        declared = np.full_like(donors, NO_DONOR) if defect in ("no_donors", "no_target") else donors
        return Batch(
            request.stratum, out, data.signals.lengths[donors], data.rates[donors], declared[:, None]
        )


class Stateful(Transform):
    def change(self, values, rng, calls=count(1)):  # noqa: B008
        return values * next(calls)


@pytest.mark.parametrize(
    ("defect", "message"),
    [
        ("nan", "check_batches: values must be finite"),
        ("other_class", "check_batches: donors must be of the sample's stratum"),
        ("no_donors", "check_batches: without donors"),
        ("mutation", "(?s)check_batches.*must not be modified"),
        ("count", "(?s)check_determinism.*per_class"),
        ("fixed_seed", "check_determinism: seed"),
        ("fixed_epoch", "check_determinism: epoch"),
        ("absolute_offset", "check_scale_equivariance"),
        ("leak", "check_provenance"),
        ("held_out_leak", "check_provenance"),
        ("undeclared_recordings", "check_saved_state"),
        ("discrete", "check_discrete_channels"),
    ],
)
def test_defective_recipe_is_rejected(defect, message):
    with np.errstate(all="ignore"), pytest.raises(AssertionError, match=message):
        synth.check_recipe(Defective, defect=defect)


def test_recipe_without_defect_is_accepted():
    assert list(synth.check_recipe(Defective)) == ["check_tables"]


def test_global_state_is_rejected():
    with pytest.raises(AssertionError, match="check_determinism"):
        synth.check_recipe(Stateful())


def test_numeric_target_is_refused_without_donors_or_targets():
    refusals = synth.check_recipe(Defective, defect="no_target")
    assert "neither a donor nor a target" in refusals["check_numeric_target"]


def test_check_recipe_does_not_import_pytest():
    code = "import sys; sys.modules['pytest'] = None; import synth; synth.check_recipe('duplicate')"
    subprocess.run([sys.executable, "-c", code], check=True)

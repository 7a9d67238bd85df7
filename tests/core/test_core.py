import subprocess
import sys

import numpy as np
import pytest

from synth.core import lazy
from synth.core.arrays import Batch
from synth.core.plugins import Registry
from synth.errors import InputError
from synth.features.base import FEATURES, FeatureStep


def test_lazy_library_is_imported_only_on_access():
    script = (
        "import inspect, sys; from synth.core import lazy; inspect.stack();"
        "assert 'joblib' not in sys.modules; assert lazy.joblib is sys.modules['joblib']"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert not hasattr(lazy, "json")


@pytest.mark.parametrize("rows", [slice(1, None, 2), np.array([1, 3]), np.array([False, True, False, True])])
def test_batch_take_selects_every_array(rows):
    indices = np.arange(4)
    batch = Batch("a", indices[:, None, None], indices + 1, indices * 2.0, indices[:, None], targets=-indices)
    selected = batch.take(rows)
    assert (selected.label, selected.tasks) == ("a", None)
    assert selected.values.ravel().tolist() == selected.donors.ravel().tolist() == [1, 3]
    np.testing.assert_array_equal(
        [selected.lengths, selected.rates, selected.targets], [[2, 4], [2, 6], [-1, -3]]
    )


def test_registry_resolves_presets_only_for_names_without_class():
    presets = {("features", name): {"name": "emg", "order": 2, "when": "after"} for name in ("short", "emg")}
    registry = Registry(
        FeatureStep, "features", FEATURES.group, FEATURES.built_in, lambda *key: presets.get(key)
    )
    step = registry.build_plugin("short", overrides={"order": 3})
    assert (step.name, step.order, step.when) == ("emg", 3, "after")
    assert registry.build_plugin("emg").when == "before"
    with pytest.raises(InputError, match="features=long is unknown"):
        registry.build_plugin("long")

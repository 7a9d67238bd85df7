"""Ids hash revisions, so values that change without a new revision would be served stale from a cache."""

import json

import pytest

from tests.pins.outputs import NAMES, compute_pin
from tests.pins.record import PINS

PINNED = json.loads(PINS.read_text())


@pytest.mark.parametrize("name", NAMES)
def test_values_change_only_with_the_revision(name, tmp_path):
    current, pin = compute_pin(name, tmp_path), PINNED.get(name, {})
    assert current["revision"] == pin.get("revision"), "pin it with `python -m tests.pins.record`"
    # Processors round differently, and training magnifies that.
    tolerance = 5e-3 if name.startswith("model/") or name in ("recipe/cgan", "recipe/flow") else 1e-4
    expected = pin["size"], pytest.approx(pin["values"], rel=tolerance, abs=tolerance)
    assert (current["size"], current["values"]) == expected, f"{name} gives other values: raise its revision"

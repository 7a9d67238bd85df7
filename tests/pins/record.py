"""`python -m tests.pins.record` pins new plug-ins and new revisions. It never changes a revision's pin."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.pins.outputs import NAMES, compute_pin

PINS = Path(__file__).with_name("pins.json")


def record_pins():
    pinned, lines = json.loads(PINS.read_text()), []
    for name in sorted(NAMES):
        with TemporaryDirectory() as directory:
            current = compute_pin(name, Path(directory))
        pin = pinned[name] if name in pinned and pinned[name]["revision"] >= current["revision"] else current
        lines.append(f'  "{name}": {json.dumps(pin)}')
    PINS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record_pins()

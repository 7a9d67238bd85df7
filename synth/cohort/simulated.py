"""A simulated cohort of tablet spirals, for demonstrations and tests. It has no clinical validity.

The files are identical on every platform: random numbers come from a hash, and the only operations are
addition, multiplication and division, which IEEE 754 specifies exactly.
"""

from itertools import count
from pathlib import Path
from uuid import uuid4

import numpy as np

from synth.cohort.types import Cohort
from synth.core.arrays import Array
from synth.core.hashing import compute_digest, make_rng

SUBJECT_COUNTS = {"control": 27, "tremor": 24}
RATE = 100

_NOTICE = "Simulated spirals, written by imfsynth. No person drew them, and no result on them is evidence.\n"


def write_simulated_cohort(directory: str | Path, *, multiplier: int = 1) -> None:
    """Write `directory/LABEL/SUBJECT.csv` for `multiplier` × `SUBJECT_COUNTS`, keeping existing files."""
    texts = {"README.txt": _NOTICE}
    for label, subject_count in SUBJECT_COUNTS.items():
        for number in range(1, multiplier * subject_count + 1):
            subject = f"sim_{label[0]}{number:02}"
            positions = _simulate_spiral(subject, has_tremor=label == "tremor")
            rows = (f"{row * 1000 // RATE},{x},{y}\n" for row, (x, y) in enumerate(positions.T.tolist()))
            texts[f"{label}/{subject}.csv"] = "t,x,y\n" + "".join(rows)
    for name, text in texts.items():
        path = Path(directory, name)
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            # The rename is atomic, so a concurrent reader never sees a partial file.
            temporary = path.with_name(f".{uuid4().hex}")
            temporary.write_bytes(text.encode())
            temporary.replace(path)


def _simulate_spiral(subject: str, *, has_tremor: bool) -> Array:
    """Return (2, time) pen positions in hundredths of a millimetre."""
    counter = count()

    def draw_uniform(low: float = 0.0, high: float = 1.0) -> float:
        return low + (high - low) * (int(compute_digest(subject, next(counter))[:12], 16) / 16**12)

    length = int(draw_uniform(6, 14) * RATE)
    time, progress = np.arange(length) / RATE, np.arange(length) / length

    def draw_noise(low: float, high: float, wave_count: int = 4) -> Array:
        """Return band-limited noise from `low` to `high` Hz, within ±1."""
        waves = (_compute_sine(draw_uniform(low, high) * time + draw_uniform()) for _ in range(wave_count))
        return sum(waves, np.zeros(length)) / wave_count

    progress = progress * (1.25 - 0.25 * progress) + 0.008 * draw_noise(0.1, 0.4)  # outer turns take longer
    turns = draw_uniform(2.8, 3.3) * progress + draw_uniform(-0.05, 0.05)
    radius = (150 + draw_uniform(3600, 4400) * progress) * (1 + 0.05 * draw_noise(0.2, 1.2))

    # The amplitude ranges of the two classes overlap.
    severity = draw_uniform()
    amplitude = 12 + 170 * severity * severity if has_tremor else 3 + 22 * severity * severity
    frequency = draw_uniform(4.3, 11.7) if has_tremor else draw_uniform(8, 11.7)
    phase = frequency * time + 0.25 * draw_noise(0.05, 0.3)
    envelope = amplitude * (1 + 0.6 * draw_noise(0.1, 0.6))
    axis, ellipse = draw_uniform(), draw_uniform(0.1, 0.5)

    def compute_coordinate(offset: float) -> Array:
        along, across = _compute_sine(np.array([axis + offset, axis + offset + 0.25]))
        tremor = envelope * (along * _compute_sine(phase) + ellipse * across * _compute_sine(phase + 0.25))
        noise = 14 * draw_noise(1, 4, 8) + 8 * draw_noise(4, 45, 24)
        return draw_uniform(9500, 10500) + radius * _compute_sine(turns + offset) + tremor + noise

    return np.rint([compute_coordinate(0.25), compute_coordinate(0.0)]).astype(int)


def _compute_sine(turns: Array) -> Array:
    """Compute sin(2π turns) by its Taylor series, since maths libraries round `sin` differently."""
    angle = (turns - np.rint(turns)) * 6.283185307179586
    series = np.ones_like(angle)
    for power in range(19, 1, -2):
        series = 1 - series * angle * angle / (power * (power - 1))
    return angle * series


def example_cohort() -> Cohort:
    """Make a small simulated cohort for examples. Scores on it have no clinical validity.

    Returns
    -------
    Cohort
        12 subjects with two recordings each, of (2, 200) at 100 Hz. Half of them have a 6 Hz tremor.

    Examples
    --------
    >>> import synth
    >>> synth.example_cohort()
    Cohort example: 24 recordings of 12 subjects
      control: 12 recordings of 6 subjects
      tremor: 12 recordings of 6 subjects
      channels: x (mm), y (mm)
      2 s at 100 Hz
      simulated
    """
    rng, time, subjects = make_rng(0, "example"), np.arange(200) / RATE, np.arange(24) // 2
    drift = np.sin(2 * np.pi * (0.7 * time + rng.random((24, 2, 1))))
    tremor = np.sin(2 * np.pi * (6 * time + rng.random((24, 2, 1))))
    X = 3 * drift + (subjects % 2)[:, None, None] * tremor + rng.normal(0, 0.3, drift.shape)
    y, ids = np.where(subjects % 2, "tremor", "control"), [f"s{subject:02}" for subject in subjects]
    metadata = {"name": "example", "positive": "tremor", "simulated": True}
    return Cohort.from_arrays(X, y, subjects=ids, rate=RATE, channels=["x", "y"], units="mm", **metadata)

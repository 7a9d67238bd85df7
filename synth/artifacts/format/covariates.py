"""Covariates as coordinates of a store or a dataset."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from synth.artifacts.format.writer import ArtifactWriter


def add_covariates(
    writer: ArtifactWriter, dimension: str, rows: Sequence[Mapping[str, Any]]
) -> dict[str, str]:
    """Return the coordinate name of each covariate, which must be unique and valid as a directory name."""
    used_names, coordinate_names = {*writer.dimensions, dimension, "channel", "unit", "mode", "time"}, {}
    for name in sorted({name for row in rows for name in row}):
        safe_name = re.sub(r"\W", "_", name, flags=re.ASCII)[:100]
        while not safe_name[:1].isalpha() or safe_name.lower() in used_names:
            safe_name = f"covariate_{safe_name}"
        used_names.add(safe_name.lower())
        coordinate_names[name] = safe_name
        values = [row.get(name) for row in rows]
        if is_text := any(isinstance(value, str) for value in values):
            values = ["" if value is None else str(value) for value in values]
        writer.add_coordinates(dimension, {safe_name: np.array(values, object if is_text else np.float64)})
    return coordinate_names

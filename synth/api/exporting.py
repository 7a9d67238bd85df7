"""Export a dataset for other programs."""

import os
from pathlib import Path
from typing import Any

from synth.artifacts.format.keys import load_or_create_key
from synth.artifacts.share.export import open_exportable_dataset, write_export
from synth.artifacts.share.export_formats import FORMATS
from synth.cohort.partitions import SplitCohort
from synth.errors import InputError, suggest_name


def export_dataset(
    data: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    format: str = "npz",
    with_real: bool | SplitCohort = False,
    key: str | os.PathLike[str] | None = None,
    keep_ids: bool = False,
) -> Path:
    """Write a dataset's samples, a manifest and a data card, as `imfsynth export` does.

    Parameters
    ----------
    data : xarray.Dataset, str or Path
        The dataset, or its path, URL or revision.
    out : str or Path
        The output directory. By default it is named after the dataset's id.
    format : str
        "npz", "ts", "csv", "svc" or "wfdb".
    with_real : SplitCohort or bool
        Add the real training and held-out windows of this split, which `data` must have been made from.
        With True, the split is restored from the project's files.
    key, keep_ids
        As in `synth.pack`.

    Returns
    -------
    Path

    Examples
    --------
    >>> import numpy as np, synth
    >>> from tempfile import mkdtemp
    >>> split = synth.split(synth.example_cohort())
    >>> data = synth.make(split, recipe="jitter", per_class=5)
    >>> directory = synth.export_dataset(data, mkdtemp(), with_real=split, keep_ids=True)
    >>> arrays = np.load(directory / "dataset.npz")
    >>> len(arrays["X"]), int(sum(arrays["split"] == "test"))
    (34, 12)
    """
    if format not in FORMATS:
        raise InputError(f"format={format!r} is not allowed. {suggest_name(str(format), FORMATS)}")
    if key and keep_ids:
        raise InputError("key makes pseudonyms, and keep_ids asks for none. Drop one.")
    dataset, partitions = open_exportable_dataset(data), None
    if with_real is not False:
        from synth.pipeline.real_windows import prepare_real_windows, restore_split  # imports Hydra
        from synth.pipeline.resolution import resolve_split

        if with_real is True and not isinstance(data, str | os.PathLike):
            raise InputError("with_real=True needs the path of a dataset. For one in memory, pass its split.")
        split = restore_split(os.fspath(data)) if with_real is True else resolve_split(with_real)
        partitions = prepare_real_windows(dataset, split)
    secret = None if keep_ids else load_or_create_key(Path(key) if key else None)
    return write_export(
        dataset, os.fspath(out) if out else None, format_name=format, key=secret, partitions=partitions
    )

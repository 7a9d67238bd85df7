"""Release a dataset to a receiver outside the lab, and read the project's privacy ledger."""

import os
from pathlib import Path
from typing import Any

from synth.artifacts.format.opening import open_artifact
from synth.artifacts.share.release import Release, check_releasable, write_release
from synth.artifacts.storage.output import check_destination
from synth.artifacts.storage.reports import check_report_destination, embed_checksum, write_report
from synth.cohort.partitions import SplitCohort
from synth.cohort.types import Cohort
from synth.core import lazy
from synth.quality.evidence import render_evidence
from synth.quality.inputs import ReportInputs
from synth.recipes.private import ledger


def release_dataset(
    data: Any,
    out: str | os.PathLike[str] = "release",
    *,
    split: SplitCohort | Cohort | None = None,
    receiver_may_see_recordings: bool = False,
    intended_use: str | None = None,
    licence: str | None = None,
) -> Path:
    """Write the samples, a dataset card and Croissant metadata, as `imfsynth release` does.

    The page of evidence for a data-protection officer is written beside `out`, as OUT-evidence.html.

    Parameters
    ----------
    data : xarray.Dataset, str or Path
        The dataset, or its path, URL or revision.
    out : str or Path
        The directory to send. It holds no donor, pseudonym, fingerprint or note.
    split : SplitCohort or Cohort
        The split that `data` was made from. With it, the evidence includes the results of attacks.
    receiver_may_see_recordings : bool
        Allow a dataset that holds donors' waveforms, as that of the default recipe does.
    intended_use, licence : str
        For the card. By default, research and the cohort's licence.

    Returns
    -------
    Path

    Examples
    --------
    >>> import numpy as np, synth
    >>> from tempfile import mkdtemp
    >>> data = synth.make(synth.example_cohort(), recipe={"name": "private", "epsilon": 200}, per_class=5)
    >>> np.load(synth.release_dataset(data, out=f"{mkdtemp()}/release") / "samples.npz")["X"].shape
    (10, 2, 200)
    """
    dataset = open_artifact(data, kind="dataset")
    check_releasable(dataset, receiver_may_see_recordings=receiver_may_see_recordings)
    release = Release.from_dataset(dataset, intended_use=intended_use, licence=licence)
    check_destination(out)
    check_report_destination(evidence_path := get_evidence_path(out))
    inputs = None if split is None else ReportInputs.from_split(split, dataset)
    page = render_evidence(release, dataset, inputs)
    path = write_release(release, dataset, Path(out))
    write_report(evidence_path, embed_checksum(page.encode()))
    return path


def get_evidence_path(out: str | os.PathLike[str]) -> Path:
    return Path(f"{os.path.normpath(Path(out).expanduser())}-evidence.html")


def read_ledger() -> lazy.pandas.DataFrame:
    """List the project's private fits, releases and coarse packs, as `imfsynth ledger` does.

    Returns
    -------
    DataFrame
        One row per entry, with its `cohort`, `time`, `kind`, `id`, `epsilon`, `delta` and `destination`.
        `total_epsilon` and `total_delta` bound what all fits on its cohort up to that row disclose together.

    Examples
    --------
    >>> import synth
    >>> _ = synth.make(synth.example_cohort(), recipe={"name": "private", "epsilon": 200}, per_class=5)
    >>> bool(synth.read_ledger()["total_epsilon"].max() > 199)
    True
    """
    fields = ["cohort", "time", "kind", "id", "epsilon", "delta", "destination"]
    rows = [
        [*(getattr(entry, field) for field in fields), *ledger.compute_total(entries[:count])]
        for entries in ledger.group_by_cohort(ledger.read_entries())
        for count, entry in enumerate(entries, 1)
    ]
    return lazy.pandas.DataFrame(rows, columns=[*fields, "total_epsilon", "total_delta"])

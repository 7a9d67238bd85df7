"""Report on the quality of a dataset. It is a separate module because it imports matplotlib."""

from typing import Any

from synth.artifacts.format.opening import open_artifact
from synth.cohort.partitions import SplitCohort
from synth.cohort.types import Cohort
from synth.pipeline.execution import OutputPath
from synth.quality.inputs import ReportInputs
from synth.quality.report import Report, render_report


def report(split: SplitCohort | Cohort, data: Any, *, out: OutputPath = None, cache: bool = False) -> Report:
    """Measure a dataset's fidelity, utility and privacy, as `imfsynth report` does.

    Parameters
    ----------
    split : SplitCohort or Cohort
        The split that `data` was made from.
    data : xarray.Dataset, str or Path
        The dataset.
    out : str or Path
        A file to write. NAME.html shows real recordings.
        NAME.shareable.html and NAME.json have none, and no id.
    cache : bool
        Read modes from the project's cache.

    Returns
    -------
    Report
        `measures` and `attacks` are DataFrames, and `verdict` their summary. `html` is the page that a
        notebook displays, and `shareable_html` and `to_json()` are its forms without recordings and ids.

    Examples
    --------
    >>> import synth
    >>> split = synth.split(synth.example_cohort())
    >>> measures = synth.report(split, synth.make(split, recipe="duplicate", per_class=12)).measures
    >>> float(measures.loc["Exact copies", "synthetic"])
    1.0
    """
    result = render_report(ReportInputs.from_split(split, open_artifact(data, kind="dataset"), cache=cache))
    if out:
        result.save(out)
    return result

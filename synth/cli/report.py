"""`imfsynth report`: render a dataset's report through the cache, and copy it to `out`."""

from pathlib import Path

from synth.artifacts.format.artifact import Artifact
from synth.artifacts.format.opening import open_artifact
from synth.artifacts.share.allow_list import PREPARATION_SETTINGS
from synth.artifacts.share.pack import find_cached_original, is_made_from
from synth.artifacts.storage import cache
from synth.artifacts.storage.output import publish_directory
from synth.artifacts.storage.reports import check_report_destination, embed_checksum, write_report
from synth.cohort.partitions import split_cohort
from synth.cohort.settings import CohortSettings
from synth.cohort.splits import SPLITS
from synth.core.hashing import make_id
from synth.core.memo import enable_memo
from synth.errors import InputError
from synth.pipeline.datasets import DatasetPlan, plan_dataset
from synth.pipeline.job import Job, cohort_of, restore_dataset_job
from synth.pipeline.resolution import restore_plugins
from synth.pipeline.samples import open_dataset_checked
from synth.quality.files import GALLERY_FILE, REPORT_FILE, select_report_file

REVISION = 8  # of the report's contents; part of its cache id


def run_report(job: Job) -> str:
    """Write to `job.out`: a file in the form that its name selects, or a directory with every page."""
    out = Path(job.out or "").expanduser()
    suffix = "" if out.is_dir() else out.suffix.lower()
    if "://" in (job.out or "") or (suffix and not select_report_file(out)):
        raise InputError(f"out={job.out} cannot hold a report. Name a local .html, .json or .png file.")
    if suffix:
        check_report_destination(out)  # fail before rendering
    path = _render_cached_report(job, select_report_file(out) if suffix else REPORT_FILE)
    if suffix:
        write_report(out, path.read_bytes())
        return str(out)
    return str(publish_directory(path.parent, job.out) / REPORT_FILE if job.out else path)


def _plan_report(job: Job) -> tuple[DatasetPlan, str | None]:
    """Return the plan of the dataset to report on, and its location if it exists."""
    if (location := job.dataset or job.like) and (pack := open_artifact(location)).is_packed:
        if not (original := find_cached_original(pack)):
            return _plan_packed_dataset(job, open_artifact(pack, kind="dataset")), location
        job = job.model_copy(update={"dataset": original})
    # Under any split but the recorded one, a dataset's donors would count as held-out subjects.
    job = restore_dataset_job(job.dataset, job) if job.dataset else job
    plan = plan_dataset(split_cohort(cohort_of(job), job.split), job.synthesis)
    return plan, job.dataset or (job.like if job.like and open_artifact(job.like).id == plan.id else None)


def _plan_packed_dataset(job: Job, pack: Artifact) -> DatasetPlan:
    """Apply the settings of `pack` to the cohort of `job`, since a pack does not describe its files."""
    recorded = pack.provenance.settings
    keys = PREPARATION_SETTINGS | {"labels", "channels"}
    settings = job.cohort.model_dump(exclude_defaults=True, exclude=PREPARATION_SETTINGS)
    settings |= {key: value for key, value in recorded["cohort"].items() if key in keys}
    updates = {"seed": recorded["seed"], "like": None, "asked": (), "borrow": None}
    job = job.model_copy(update=restore_plugins(recorded) | updates)
    cohort = cohort_of(job.model_copy(update={"cohort": CohortSettings.from_mapping(settings, key="cohort")}))
    sources = pack.match_fingerprints(recording.fingerprint for recording in cohort.recordings)
    if not sources:
        raise InputError(
            f"{pack.location} is a pack, and was not made from the recordings of this cohort. "
            "A report needs them: give cohort=NAME or store=PATH."
        )
    # A pack omits the subjects or sites that a split lists, but its sources are the training subjects.
    has_lists = job.split.name in ("listed", "site", "session")
    if has_lists or not is_made_from(pack, split := split_cohort(cohort, job.split)):
        subjects = {recording.subject for recording in cohort.recordings if recording.fingerprint in sources}
        split = split_cohort(cohort, SPLITS.build_plugin({"name": "listed", "train": sorted(subjects)}))
    return plan_dataset(split, job.synthesis)


def _render_cached_report(job: Job, file_name: str) -> Path:
    """Return the path of `file_name` in the cache, which git ignores: reports show real recordings."""
    plan, location = _plan_report(job)
    existing = open_dataset_checked(location) if location else None

    @enable_memo()  # the recipe is fitted again on the same recordings
    def write_entry(directory: Path) -> None:
        from synth.quality.report import make_report, render_gallery

        if file_name == GALLERY_FILE:
            files = {file_name: embed_checksum(render_gallery(plan, existing, job.context))}
        else:
            files = make_report(plan, existing, job.context).encode_files()
        for name, content in files.items():
            (directory / name).write_bytes(content)

    inputs = plan.id, plan.id if existing is None else existing.id, plan.aligner.get_identity()
    report_id = make_id("report", inputs, file_name == GALLERY_FILE, REVISION)
    return cache.build_entry("runs", report_id, write_entry, subjects=plan.split.cohort.subjects) / file_name

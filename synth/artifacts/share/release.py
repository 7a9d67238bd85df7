"""The release: the samples of a dataset and their documentation, built from the fields listed here."""

import json
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from synth.artifacts.format.artifact import Artifact
from synth.artifacts.format.copies import find_copied_samples
from synth.artifacts.share import disclosure
from synth.artifacts.share.croissant import CROISSANT_FILE, build_croissant_metadata
from synth.artifacts.share.disclosure import Guarantee
from synth.artifacts.storage.checksums import write_checksums
from synth.artifacts.storage.output import replace_directory
from synth.artifacts.storage.tables import encode_csv, escape_markdown
from synth.core import lazy
from synth.core.arrays import Array
from synth.core.hashing import make_id
from synth.core.version import __version__
from synth.errors import InputError
from synth.recipes.private.recipe import PUBLIC_INFORMATION

DEFAULT_INTENDED_USE = (
    "Research: developing and comparing models, which are then validated on real recordings."
)
_RESERVED_NAMES = {"X", "y", "file", "allow_pickle"}  # keys of samples.npz, and parameters of np.savez
_SAMPLE_COORDINATES = ("label", "target", "task", "length", "rate")


@dataclass(frozen=True)
class Release:
    """Everything that a receiver gets. Writing it reads nothing else of the dataset."""

    values: Array  # (sample, channel, time), or (sample, feature)
    columns: dict[str, Array]  # (sample,)
    channels: tuple[str, ...]
    units: tuple[str, ...]
    name: str
    credit: str
    licence: str
    intended_use: str
    settings: dict[str, Any]
    limits: list[str]
    guarantee: Guarantee | None
    has_donor_waveforms: bool
    date: date

    @classmethod
    def from_dataset(cls, dataset: Artifact, *, intended_use: str | None, licence: str | None) -> Self:
        traits, settings = dataset.traits, dataset.provenance.settings
        guarantee = disclosure.find_guarantee(dataset)
        columns = {name: dataset[name] for name in _SAMPLE_COORDINATES if name in dataset.variables}
        for name in dataset.attributes.get("covariates", {}).values():  # generated, as by `flow`
            columns[f"covariate_{name}" if name in _RESERVED_NAMES else name] = dataset[name]
        if not any(columns["label"]):
            del columns["label"]
        texts = {f"cohort.{key}": [getattr(traits, key)] for key in ("name", "credit", "licence")}
        texts |= {
            f"The {name} column": column.tolist()
            for name, column in columns.items()
            if column.dtype == object
        }
        disclosure.check_public_texts(texts, disclosure.list_subject_ids(dataset.provenance))
        # The name of a synthetic subject can contain that of a donor, so they are numbered instead.
        subjects = dataset.variables.get("subject", np.arange(len(dataset)))
        columns["subject"] = np.strings.add("synthetic-", lazy.pandas.factorize(subjects)[0].astype(str))
        columns = {
            name: column.astype(str) if column.dtype == object else column for name, column in columns.items()
        }
        sections = (key for key in ("recipe", "features") if key in settings)
        return cls(
            values=dataset.read_rows(dataset.main_variable, 0, len(dataset)),
            columns=columns,
            channels=traits.channels,
            units=traits.units,
            name=traits.name,
            credit=traits.credit,
            licence=licence or traits.licence,
            intended_use=intended_use or DEFAULT_INTENDED_USE,
            settings={key: disclosure.select_recipe_settings(settings[key]) for key in sections},
            limits=_list_limits(dataset, guarantee),
            guarantee=guarantee,
            has_donor_waveforms=disclosure.has_donor_waveforms(dataset),
            date=datetime.now(UTC).date(),
        )

    @cached_property
    def id(self) -> str:
        """A hash of the released values. The id of the dataset is a hash of the real recordings."""
        return make_id("release", self.values, *self.columns.values())

    @property
    def title(self) -> str:
        return f"Synthetic {self.name or 'biosignal'} dataset"

    @property
    def privacy_statement(self) -> str:
        if self.has_donor_waveforms:
            return (
                f"{disclosure.NO_GUARANTEE} They hold real people's waveforms: treat them as the recordings."
            )
        return str(self.guarantee or disclosure.NO_GUARANTEE)

    def write_files(self, directory: Path) -> None:
        arrays: dict[str, Any] = {"X": self.values, **self.columns}
        if (y := self.columns.get("target", self.columns.get("label"))) is not None:
            arrays["y"] = y
        np.savez(directory / "samples.npz", channel=self.channels, unit=self.units, **arrays)
        self._to_xarray().to_netcdf(directory / "samples.nc", engine="scipy")
        table = {"sample": np.arange(len(self.values)), **self.columns}
        rows = zip(*(column.tolist() for column in table.values()), strict=True)
        (directory / "samples.csv").write_bytes(encode_csv([table, *rows]))
        (directory / "README.md").write_bytes(self._format_card().encode())
        metadata = build_croissant_metadata(
            directory,
            table,
            name=self.id,
            alternateName=self.title,
            description=f"{self.title}. {self.privacy_statement}",
            license=self.licence,
            citeAs=self.credit,
            creditText=self.credit,
            datePublished=self.date.isoformat(),
            **{
                "rai:dataUseCases": self.intended_use,
                "rai:dataLimitations": self.limits,
                "rai:personalSensitiveInformation": self.privacy_statement,
            },
        )
        (directory / CROISSANT_FILE).write_bytes(json.dumps(metadata, indent=2).encode())
        write_checksums(directory, subjects=())

    def _to_xarray(self) -> lazy.xarray.Dataset:
        is_table = self.values.ndim == 2
        name, dimensions = (
            ("features", ("sample", "feature")) if is_table else ("signal", ("sample", "channel", "time"))
        )
        coordinates: dict[str, Any] = {key: ("sample", column) for key, column in self.columns.items()}
        coordinates |= {dimensions[1]: list(self.channels), "unit": (dimensions[1], list(self.units))}
        if not is_table and len(rates := np.unique(self.columns["rate"])) == 1:
            coordinates["time"] = np.arange(self.values.shape[2]) / rates[0]
        attributes = {"title": self.title, "credit": self.credit, "licence": self.licence}
        attributes["privacy"] = self.privacy_statement
        return lazy.xarray.Dataset({name: (dimensions, self.values)}, coordinates, attributes)

    def _format_card(self) -> str:
        loader = PackageLoader("synth.artifacts.share", ".")
        environment = Environment(loader=loader, undefined=StrictUndefined, trim_blocks=True)
        environment.filters["text"] = escape_markdown
        return environment.get_template("card.md.jinja").render(
            release=self,
            class_counts=Counter(self.columns.get("label", ())),
            settings=json.dumps(self.settings),
            public_information=PUBLIC_INFORMATION,
            version=__version__,
        )


def check_releasable(dataset: Artifact, *, receiver_may_see_recordings: bool) -> None:
    if not isinstance(receiver_may_see_recordings, bool):
        raise InputError(
            f"receiver_may_see_recordings={receiver_may_see_recordings!r} must be True or False."
        )
    recipe_name = dataset.provenance.settings.get("recipe", {}).get("name")
    if not len(dataset):
        raise InputError(f"{dataset.location} has no samples. Make one with recipe.per_class above 0.")
    if recipe_name == "private" and not disclosure.find_guarantee(dataset):
        raise InputError(
            f"{dataset.location} was edited or packed after recipe=private made it, so its guarantee cannot "
            "be confirmed. Release the original, or make fewer samples with recipe.per_class."
        )
    if disclosure.has_donor_waveforms(dataset) and not receiver_may_see_recordings:
        raise InputError(
            f"The samples of recipe={recipe_name} hold their donors' waveforms, so nothing was written. Use "
            "recipe=private, or state that the receiver may see the recordings: add "
            "--receiver-may-see-recordings, or receiver_may_see_recordings=True in Python."
        )


def _list_limits(dataset: Artifact, guarantee: Guarantee | None) -> list[str]:
    limits = [
        "Scores on synthetic samples are no evidence about people. Test every model on real recordings."
    ]
    if dataset.traits.simulated:
        limits.append("The source cohort is itself simulated.")
    if guarantee:
        limits += [
            "The samples are Gaussian processes with noisy class means of spectra, levels and correlations. "
            "They have no beats, steps or spikes, and their classes are easier to separate than real ones.",
            "Every synthetic subject appears in each class. The class shares are not those of the cohort.",
            # Only these warnings are computed from the noisy statistics alone.
            *(text for key, text in dataset.provenance.marks.items() if key.startswith("recipe_")),
        ]
    else:
        limits.append("Never test a model on the people whom the samples were made from.")
    if copy_count := int(find_copied_samples(dataset).sum()):
        limits.append(f"{copy_count} of the {len(dataset)} samples are real recordings.")
    return limits


def write_release(release: Release, dataset: Artifact, out: Path) -> Path:
    """Write `release` to `out`. The ledger has it before `out` does."""

    def write_and_record(directory: Path) -> None:
        release.write_files(directory)
        budget = (release.guarantee.epsilon, release.guarantee.delta) if release.guarantee else ()
        disclosure.record_disclosure("release", release.id, dataset, out, *budget)

    return replace_directory(out, write_and_record)

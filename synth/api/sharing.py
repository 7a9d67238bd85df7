"""Verify and pack artifacts, and withdraw subjects from them."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from synth.artifacts.format.keys import load_key, load_or_create_key
from synth.artifacts.format.opening import open_artifact, verify_artifact
from synth.artifacts.inspect.subjects import find_pseudonyms
from synth.artifacts.share.pack import pack_artifact
from synth.artifacts.share.runs import is_run, pack_run
from synth.artifacts.share.withdrawal import withdraw_subjects
from synth.errors import InputError
from synth.pipeline.execution import OutputPath


def verify(artifact: Any) -> str:
    """Check every byte of a store, dataset, recipe, run or export. An InputError names a corrupt file.

    Parameters
    ----------
    artifact : str, Path or xarray.Dataset
        A directory, a zip file, or the URL of either.

    Returns
    -------
    str
        A description of the verified artifact.

    Examples
    --------
    >>> import synth
    >>> from tempfile import mkdtemp
    >>> _ = synth.make(synth.example_cohort(), recipe="jitter", out=(directory := mkdtemp()))
    >>> synth.verify(directory)[:13]
    'dataset data-'
    """
    return verify_artifact(artifact)


def pack(
    artifact: Any,
    out: OutputPath = None,
    *,
    key: OutputPath = None,
    keep_ids: bool = False,
    covariates: Iterable[str] = (),
    signatures: bool = False,
    coarse: bool = False,
    least: int | None = None,
    epsilon: float | None = None,
    delta: float | None = None,
) -> Path:
    """Write a store or dataset for sharing, with pseudonyms for its ids. Its values remain sensitive.

    Parameters
    ----------
    artifact : str, Path, xarray.Dataset or train.Run
        Of a run, only the model is packed, with a model card and no subject's id, label or prediction.
    out : str or Path
        A .zip file or a directory. By default, a zip file named after the artifact's id.
    key : str or Path
        The secret key file, created if it is missing. By default it is in the cache.
    keep_ids : bool
        Keep the ids, covariates, notes and settings of a store or dataset. Signatures keep only the ids.
    covariates : list of str
        The covariates of a store to include. By default there are none.
    signatures : bool
        Pack only the label, task and signature of a store's recordings, for `borrow`.
    coarse : bool
        Pack only a differentially private mean and standard deviation of the signatures per class and task.
    least : int
        The minimum noisy count of subjects per statistic with `coarse`; 5 by default.
    epsilon, delta : float
        The privacy budget of `coarse`; 8 and 1e-5 by default. The ledger records it.

    Returns
    -------
    Path

    Examples
    --------
    >>> import synth
    >>> from tempfile import mkdtemp
    >>> store, directory = synth.decompose_cohort(synth.example_cohort()), mkdtemp()
    >>> packed = synth.pack(store, f"{directory}/store.zip", key=f"{directory}/secret.key")
    >>> synth.load_cohort(packed).subjects[0][:2]
    's-'
    """
    if key and keep_ids:
        raise InputError("key makes pseudonyms, and keep_ids asks for none. Drop one.")
    secret = None if keep_ids else load_or_create_key(Path(key) if key else None)
    path = os.fspath(out) if out else None
    if is_run(artifact):
        unused = {"covariates": covariates, "signatures": signatures, "coarse": coarse, "least": least}
        return pack_run(artifact, path, secret, unused | {"epsilon": epsilon, "delta": delta})
    options: dict[str, Any] = {"signatures": signatures, "coarse": coarse, "min_subjects": least}
    options |= {"epsilon": epsilon, "delta": delta}
    return pack_artifact(artifact, path, key=secret, covariates=_list_names(covariates), **options)


def pseudonyms(subjects: Iterable[str], *, key: OutputPath = None, pack: Any = None) -> list[str]:
    """Return the pseudonyms of `subjects` in your packs, which a recipient needs for `withdraw`.

    Parameters
    ----------
    subjects : list of str
        The subject ids, spelt as in the cohort. An id that was never packed raises an InputError.
    key : str or Path
        The key file that `pack` used. By default, the project's key.
    pack : str or Path
        A pack that holds the subjects, if the record beside the key does not list them.

    Returns
    -------
    list of str

    Examples
    --------
    >>> import synth
    >>> from tempfile import mkdtemp
    >>> store, directory = synth.decompose_cohort(synth.example_cohort()), mkdtemp()
    >>> packed = synth.pack(store, f"{directory}/store.zip", key=f"{directory}/key", signatures=True)
    >>> synth.pseudonyms(["s03"], key=f"{directory}/key")[0] in synth.open(packed)["subject"].values
    True
    """
    packed_subjects = () if pack is None else open_artifact(pack).provenance.source_subjects
    return find_pseudonyms(_list_names(subjects), load_key(Path(key) if key else None), packed_subjects)


def withdraw(artifact: Any, subjects: Iterable[str], out: str | os.PathLike[str]) -> Path:
    """Write a copy of a store or a signature pack without `subjects`.

    Parameters
    ----------
    artifact : str, Path or xarray.Dataset
    subjects : list of str
        The subject ids in `artifact`, which are pseudonyms in a pack. An unknown id raises an InputError.
    out : str or Path
        A .zip file or a directory. It may be the path of `artifact`.

    Returns
    -------
    Path

    Examples
    --------
    >>> import synth
    >>> from tempfile import mkdtemp
    >>> store = synth.decompose_cohort(synth.example_cohort())
    >>> len(synth.load_cohort(synth.withdraw(store, ["s03"], mkdtemp())).subjects)
    11
    """
    path, _ = withdraw_subjects(artifact, _list_names(subjects), os.fspath(out))
    return path


def _list_names(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(map(str, names))

"""The public functions on one recording: its decomposition, and the Hilbert transform of its modes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from synth.core import lazy
from synth.core.arrays import check_time_last
from synth.core.plugins import Choice
from synth.core.threads import use_workers
from synth.decomposition.bands import import_emd
from synth.decomposition.method import Units, validate_signal
from synth.decomposition.registry import METHODS
from synth.errors import InputError

MIN_HILBERT_LENGTH = 8


def decompose(
    x: Any,
    *,
    method: Choice = "memd",
    rate: float | None = None,
    channels: Sequence[str] | None = None,
    units: Units | str = None,
    seed: int = 0,
    workers: int | None = None,
    **settings: Any,
) -> lazy.xarray.Dataset:
    """Decompose a recording into modes, fastest first, and a residue, whose sum is the recording.

    Parameters
    ----------
    x : (channel, time) or (time,) array
        The signal, which is not modified.
    method : str, mapping or Method
        Such as "memd", "emd" or "ceemdan".
    rate : float
        The sampling rate in Hz. If it is set, the `time` coordinate is in seconds, and otherwise in samples.
    channels : list of str
        Names for the `channel` coordinate, which otherwise counts from 0.
    units : str or list of str
        One unit for all channels, or one for each. A multivariate sift scales the channels of one unit
        together, and any other channel separately.
    seed : int
        The seed of the methods that add noise.
    workers : int
        The number of threads, which does not affect the result. All cores by default.
    **settings
        Settings of the method, such as `sifts`, `max_modes`, `directions` or `trials`.

    Returns
    -------
    xarray.Dataset
        `imf` (mode, channel, time), `residue` (channel, time) and `capped` (mode,).

    Examples
    --------
    >>> import numpy as np
    >>> import synth
    >>> X, y, ids = synth.example_cohort().to_arrays()
    >>> modes = synth.decompose(X[0], rate=100, channels=["x", "y"], max_modes=3)
    >>> np.allclose(modes["imf"].sum("mode") + modes["residue"], X[0])
    True
    >>> modes["imf"].sel(channel="y", time=slice(0, 0.5)).shape
    (3, 51)
    """
    plugin = METHODS.build_plugin(method, overrides=settings)
    if "seed" in type(plugin).model_fields and (seed or "seed" not in plugin.model_fields_set):
        plugin = METHODS.build_plugin(plugin, overrides={"seed": seed})
    signal = validate_signal(x, None)
    channel_count, length = signal.shape
    if rate is not None and not 0 < rate < np.inf:
        raise InputError(f"rate={rate!r} is not allowed. Give a positive, finite sampling rate in Hz.")
    if channels is not None and len(channels) != channel_count:
        raise InputError(f"channels has {len(channels)} entries, but x has {channel_count}. Give one each.")
    if units is None or isinstance(units, str):
        if channels is None:
            check_time_last("x", channel_count, length, "x.T")
        units = [units or ""] * channel_count
    with use_workers(workers):
        modes = plugin.decompose_recording(signal, units)
    axes = {"imf": ("mode", "channel", "time"), "residue": ("channel", "time"), "capped": ("mode",)}
    variables = {name: lazy.xarray.Variable(axes[name], getattr(modes, name), fastpath=True) for name in axes}
    labels = lazy.pandas.RangeIndex(channel_count) if channels is None else list(channels)
    times = lazy.pandas.RangeIndex(length) if rate is None else np.arange(length) / rate
    attributes = {} if rate is None else {"rate": float(rate)}
    return lazy.xarray.Dataset(variables, {"channel": labels, "time": times}, attributes)


def instantaneous(modes: lazy.xarray.Dataset) -> lazy.xarray.Dataset:
    """Compute each mode's amplitude, frequency and phase at every sample, by the Hilbert transform.

    Parameters
    ----------
    modes : xarray.Dataset
        From `synth.decompose`, or one recording of a store, as in `store.isel(recording=0)`.

    Returns
    -------
    xarray.Dataset
        `amplitude`, `frequency` and `phase`, each (mode, channel, time). Frequencies are in Hz, or in
        cycles per sample if the modes have no rate. The first and last cycle of a mode are unreliable.

    Examples
    --------
    >>> import numpy as np
    >>> import synth
    >>> tone = 3 * np.sin(2 * np.pi * 6 * np.arange(500) / 100)
    >>> first = synth.instantaneous(synth.decompose(tone, rate=100)).isel(mode=0).median()
    >>> round(float(first["amplitude"])), round(float(first["frequency"]))
    (3, 6)
    """
    imf = modes.get("imf") if hasattr(modes, "data_vars") else None
    if imf is None or imf.dims != ("mode", "channel", "time"):
        raise InputError(
            "modes must hold imf(mode, channel, time). Give the result of synth.decompose, "
            "or one recording of a store: store.isel(recording=0)."
        )
    rate = float(modes["rate"] if "rate" in modes.coords else modes.attrs.get("rate", 1))
    if "n_modes" in modes.coords:  # a store pads the mode and time axes
        imf = imf[: int(modes["n_modes"]), :, : int(modes["length"])]
        imf = imf.assign_coords(time=np.arange(imf.sizes["time"]) / rate)
    if imf.sizes["time"] < MIN_HILBERT_LENGTH:
        raise InputError(f"modes has {imf.sizes['time']} samples. Give at least {MIN_HILBERT_LENGTH}.")
    columns = imf.values.reshape(-1, imf.sizes["time"]).T.astype(np.float64)
    transform = import_emd().spectra.frequency_transform
    results = transform(columns, rate, "hilbert") if imf.size else [columns] * 3
    named_results = zip(("phase", "frequency", "amplitude"), results, strict=True)
    variables = {name: (imf.dims, values.T.reshape(imf.shape)) for name, values in named_results}
    return imf.coords.to_dataset().assign(variables).assign_attrs(rate=rate)


def hilbert_spectrum(modes: lazy.xarray.Dataset, *, edges: Any = 64) -> lazy.xarray.DataArray:
    """Bin the squared amplitude of every mode by its instantaneous frequency.

    Parameters
    ----------
    modes : xarray.Dataset
        From `synth.decompose`, or one recording of a store.
    edges : int or (bin + 1,) array
        A number of equal bins up to half the rate, or their edges in Hz.

    Returns
    -------
    xarray.DataArray
        (channel, frequency, time), with the bins' centres as `frequency`.

    Examples
    --------
    >>> import numpy as np
    >>> import synth
    >>> tone = np.sin(2 * np.pi * 6.5 * np.arange(500) / 100)
    >>> spectrum = synth.hilbert_spectrum(synth.decompose(tone, rate=100), edges=50)
    >>> float(spectrum.sum(["channel", "time"]).idxmax())
    6.5
    """
    analytic = instantaneous(modes)
    if np.ndim(edges) == 0:
        edges = np.linspace(0, analytic.attrs["rate"] / 2, max(int(edges), 0) + 1)
    edges = np.asarray(edges, np.float64)
    if edges.ndim != 1 or len(edges) < 2 or not (np.diff(edges) > 0).all():
        raise InputError("edges is not allowed. Give a bin count, or two or more ascending frequencies.")
    frequency, amplitude = (analytic[name].values.transpose(1, 2, 0) for name in ("frequency", "amplitude"))
    power = np.zeros((len(frequency), len(edges) - 1, analytic.sizes["time"]))
    for channel in range(len(power) if analytic.sizes["mode"] else 0):
        _, power[channel] = import_emd().spectra.hilberthuang(
            frequency[channel], amplitude[channel], edges, sum_time=False, return_Gb_limit=np.inf
        )
    coords = {"channel": analytic["channel"].values, "frequency": (edges[1:] + edges[:-1]) / 2}
    return lazy.xarray.DataArray(power, {**coords, "time": analytic["time"].values}, name="power")

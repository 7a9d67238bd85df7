"""Plots of modes, and of their alignment across recordings."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.textpath import TextPath
from matplotlib.transforms import Affine2D, ScaledTranslation

from synth.core import lazy
from synth.core.arrays import Array, Modes
from synth.decomposition.align.base import NO_SLOT
from synth.decomposition.align.spectra import compute_distance_matrix, compute_mode_spectra
from synth.quality.figures import GREY, MAX_POINTS, REAL, create_panels, decimate_trace, format_plot_label

TICK_LABEL_WIDTH = 0.7  # inches; enough for -1.23e-05


def plot_modes(modes: Modes, rate: float, *, channel: int = 0) -> Figure:
    """Plot one `channel` of a recording above its modes and its residue."""
    imf, residue = modes.imf[:, channel], modes.residue[channel]
    names = ["recording", *(f"mode {index}" for index in range(len(imf))), "residue"]
    colours = [REAL, *(f"C{index}" for index in range(len(imf))), GREY]
    return plot_stacked_signals([imf.sum(axis=0) + residue, *imf, residue], rate, names, colours)


def plot_stacked_signals(signals: list[Array], rate: float, names: list[str], colours: list[str]) -> Figure:
    """Plot one-dimensional `signals` in separate rows, with independent y axes."""
    figure, grid = create_panels(len(signals), 1, height=0.55, sharex=True)
    for [axes], signal, name, colour in zip(grid, signals, names, colours, strict=True):
        axes.plot(*decimate_trace(signal, rate), color=colour, linewidth=0.7)
        label = "\n".join(format_plot_label(line, width=40) for line in name.splitlines())
        axes.set_ylabel(label, rotation=0, ha="right", va="center", fontsize=8)
        axes.yaxis.set_major_formatter("{x:.3g}")
        # `align_ylabels` takes quadratic time.
        offset = ScaledTranslation(-TICK_LABEL_WIDTH, 0, figure.dpi_scale_trans)
        axes.yaxis.set_label_coords(0, 0.5, axes.transAxes + offset)
    grid[-1, 0].set_xlabel("s")
    return figure


def plot_hilbert_spectrum(spectrum: lazy.xarray.DataArray) -> Figure:
    """Plot the power over time and frequency, summed over the channels, on a logarithmic scale.

    Parameters
    ----------
    spectrum : xarray.DataArray
        (channel, frequency, time) or (frequency, time), from `synth.hilbert_spectrum`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import synth
    >>> from tempfile import mkdtemp
    >>> directory = mkdtemp()
    >>> X, y, ids = synth.example_cohort().to_arrays()
    >>> spectrum = synth.hilbert_spectrum(synth.decompose(X[0], rate=100))
    >>> synth.plot_hilbert_spectrum(spectrum).savefig(f"{directory}/hilbert.png")
    """
    power = spectrum.sum("channel") if "channel" in spectrum.dims else spectrum
    window = math.ceil(power.sizes["time"] / MAX_POINTS)
    power = power.coarsen(time=window, boundary="trim").mean()  # type: ignore[attr-defined]
    figure, [[axes]] = create_panels(1, 1, height=3.2)
    peak = float(power.max()) or 1.0
    norm = LogNorm(peak * 1e-4, peak, clip=True)
    mesh = axes.pcolormesh(power["time"], power["frequency"], power.clip(norm.vmin), norm=norm, cmap="Blues")
    figure.colorbar(mesh, label="squared amplitude")
    axes.set(xlabel="time (s)", ylabel="frequency (Hz)")
    return figure


def plot_spectra(modes: Modes, rate: float) -> Figure:
    """Plot the amplitude spectrum of each mode, pooled over the channels and normalised to a peak of 1."""
    spectra = compute_mode_spectra(modes, rate)
    figure, [[axes]] = create_panels(1, 1, height=2.4)
    frequencies = np.arange(spectra.power.shape[1]).clip(0.5) * spectra.step
    for index, power in zip(np.flatnonzero(spectra.has_energy), spectra.power, strict=True):
        axes.semilogx(frequencies, np.sqrt(power / power.max()), color=f"C{index}", lw=0.8, label=str(index))
    axes.set(xlabel="Hz", ylabel="relative amplitude")
    axes.xaxis.set_major_formatter("{x:g}")
    if len(spectra):
        figure.legend(title="mode", loc="outside right upper", ncols=2, frameon=False, fontsize=8)
    return figure


def plot_distances(modes: Sequence[Modes], rates: Sequence[float], *, names: Sequence[str]) -> Figure:
    """Plot the matrix of spectral correlation distances between all modes of several recordings."""
    sample = list(map(compute_mode_spectra, modes, rates, strict=True))
    counts = np.array([len(spectra) for spectra in sample])
    figure, [[axes]] = create_panels(1, 1, height=5.0)
    if counts.any():
        image = axes.imshow(compute_distance_matrix(sample), cmap="viridis", vmin=0, interpolation="nearest")
        figure.colorbar(image, cax=axes.inset_axes((1.03, 0, 0.04, 1)), label="1 − correlation of spectra")
        ends, labels = counts.cumsum() - 0.5, [format_plot_label(name, width=20) for name in names]
        for end in ends[:-1]:
            axes.axhline(end, color="white", linewidth=1.5)
            axes.axvline(end, color="white", linewidth=1.5)
        axes.set_xticks(ends - counts / 2, labels, rotation=20, ha="right")
        axes.set_yticks(ends - counts / 2, labels)
    return figure


def plot_assignment(
    modes: Sequence[Modes], rates: Sequence[float], slots: Sequence[Array], *, names: Sequence[str]
) -> Figure:
    """Plot each recording's modes at their frequencies, labelled by slot. A cross marks `NO_SLOT`."""
    figure, [[axes]] = create_panels(1, 1, height=0.6 + 0.22 * len(modes))
    points = defaultdict(list)  # (frequency, row) by slot, since an artist for each would be slow
    for row, (recording, rate, row_slots) in enumerate(zip(modes, rates, slots, strict=True)):
        spectra = compute_mode_spectra(recording, rate)
        for frequency, slot in zip(2**spectra.octaves, row_slots[spectra.has_energy], strict=True):
            points[slot].append((frequency, row))
    for slot, pairs in points.items():
        x, y = np.transpose(pairs)
        if slot == NO_SLOT:
            axes.plot(x, y, "x", color=GREY)
        else:
            axes.plot(x, y, "o", color=f"C{slot}", markersize=12, markeredgewidth=0)
            outline = TextPath((0, 0), str(slot), size=1)
            centre = outline.get_extents().get_points().mean(0)
            marker = outline.transformed(Affine2D().translate(*-centre))
            axes.plot(
                x,
                y,
                " ",
                marker=marker,
                color="white",
                markersize=4 + 1.5 * len(str(slot)),
                markeredgewidth=0,
            )
    axes.set(xscale="log" if axes.dataLim.x1 > 0 else "linear", xlabel="Hz", ylim=(len(modes) - 0.3, -0.7))
    axes.set_yticks(range(len(modes)), [format_plot_label(name) for name in names])
    axes.xaxis.set_major_formatter("{x:g}")
    return figure

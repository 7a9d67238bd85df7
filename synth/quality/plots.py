"""Plots that compare a dataset with its training recordings."""

from collections.abc import Container, Iterable, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from synth.cohort.types import Cohort, Traits
from synth.core.arrays import Array, Batch
from synth.quality import figures, inputs
from synth.quality.descriptors import DescriptorExtractor, Item, Sample
from synth.quality.figures import GREY, REAL, SYNTHETIC, UNSEEN, create_panels, format_plot_label
from synth.quality.inputs import group_by_class, select_evenly

MAX_CLASSES = 8
MAX_CHANNELS = 4
MAX_FEATURES = 64
MAX_TICK_LABELS = 60

type Series = tuple[str, str, Sequence[Item]]  # name, colour, items


def real_beside_synthetic(training: Cohort, batches: Iterable[Batch]) -> Figure:
    """Plot one row per class: drawings for pen data, traces for other signals, and profiles for tables."""
    per_class = inputs.compute_class_quota(training)
    return plot_examples(training, inputs.scan_batches(training, batches, per_class=per_class).samples)


def plot_examples(training: Cohort, samples: Sequence[Sample]) -> Figure:
    indices = inputs.sample_recordings(training, per_class=inputs.compute_class_quota(training))
    traits, subsample = training.traits, training.select_recordings(indices)
    real, synthetic = group_by_class(subsample.recordings), group_by_class(samples)
    labels = _select_labels(real, synthetic)
    extractor = DescriptorExtractor(subsample) if traits.kind == "rows" else None
    example_count = 1 if extractor else 3 if traits.drawing else 2
    height, sharey = (1.9, "none") if traits.drawing else (2.3, "row")
    figure, grid = create_panels(len(labels), 2 * example_count, height=height, sharey=sharey)
    for label, row in zip(labels, grid, strict=True):
        row[0].set_ylabel(format_plot_label(label, width=20), fontweight="bold")
        traces: list[tuple[Axes, Item, str]] = []
        series = _list_series(traits, real[label], synthetic.get(label, []))
        for cells, (name, colour, items) in zip(row.reshape(2, -1), series, strict=True):
            for axes in cells[len(items) :]:
                axes.set_axis_off()
            for axes, index in zip(cells, select_evenly(len(items), example_count), strict=False):
                axes.set_title(name, color=colour, fontsize=10)
                if extractor:
                    _plot_profiles(axes, extractor.compute_descriptors(items), traits, colour)
                elif traits.drawing:
                    _plot_drawing(axes, items[index].values, colour)
                else:
                    traces.append((axes, items[index], colour))
        if traces:
            _plot_traces(traces, traits)
    title = "Simulated recordings (not real people)" if traits.simulated else "Real recordings"
    title += " beside synthetic samples" if samples else "; the dataset holds no samples"
    if len(real) > len(labels):
        title += f", {len(labels)} of {len(real)} classes"
    figure.suptitle(title)
    return figure


def _select_labels(real: Iterable[str], synthetic: Container[str]) -> list[str]:
    return sorted(real, key=lambda label: label not in synthetic)[:MAX_CLASSES]


def _list_series(traits: Traits, real: Sequence[Item], synthetic: Sequence[Item]) -> list[Series]:
    return [("simulated" if traits.simulated else "real", REAL, real), ("synthetic", SYNTHETIC, synthetic)]


def _plot_drawing(axes: Axes, values: Array, colour: str) -> None:
    axes.plot(values[0], values[1], color=colour, linewidth=0.7)
    axes.set(xticks=[], yticks=[])
    axes.set_aspect("equal", adjustable="datalim")
    axes.spines[:].set_visible(False)


def _plot_traces(traces: Sequence[tuple[Axes, Item, str]], traits: Traits) -> None:
    """Stack the channels vertically. Each has one scale across `traces`, and its label gives that range."""
    channels = select_evenly(len(traits.channels), MAX_CHANNELS)
    ranges = np.max([np.ptp(item.values[channels], axis=1) for _, item, _ in traces], axis=0)
    for axes, item, colour in traces:
        for offset, (values, extent) in enumerate(zip(item.values[channels], ranges, strict=True)):
            scaled = (values - (values.min() + values.max()) / 2) / (1.1 * extent or 1)
            axes.plot(*figures.decimate_trace(scaled - offset, item.rate), color=colour, linewidth=0.6)
        axes.set_xlabel("s", fontsize=8)
    tick_labels = [
        f"{format_plot_label(traits.channels[channel], width=16)}\n"
        f"{extent:.3g} {format_plot_label(traits.units[channel], width=10)}"
        for channel, extent in zip(channels, ranges, strict=True)
    ]
    first_axes = traces[0][0]
    first_axes.set_yticks(-np.arange(len(channels)), tick_labels)
    first_axes.set_ylim(0.5 - len(channels), 0.5)


def _plot_profiles(axes: Axes, rows: Array, traits: Traits, colour: str) -> None:
    features = select_evenly(len(traits.channels), MAX_FEATURES)
    profiles = rows[select_evenly(len(rows), 40)][:, features]
    axes.plot(profiles.T, ".-", color=colour, alpha=0.35, linewidth=0.7, markersize=3)
    ticks = select_evenly(len(features), 12)
    tick_labels = [format_plot_label(traits.channels[features[tick]], width=14) for tick in ticks]
    axes.set_xticks(ticks, tick_labels, rotation=30, ha="right")
    axes.yaxis.set_major_formatter("{x:g} sd")


def plot_class_spectra(real: Cohort, samples: Sequence[Sample], extractor: DescriptorExtractor) -> Figure:
    """Plot the median spectrum of each class and channel, between its 10th and 90th percentiles."""
    recordings, synthetic = group_by_class(real.recordings), group_by_class(samples)
    labels = _select_labels(recordings, synthetic)
    channels = select_evenly(len(real.traits.channels), MAX_CHANNELS)
    figure, grid = create_panels(len(labels), len(channels), height=2.0, sharex=True, sharey="col")
    for label, row in zip(labels, grid, strict=True):
        row[0].set_ylabel(f"{format_plot_label(label, width=20)}\ndB")
        for name, colour, items in _list_series(real.traits, recordings[label], synthetic.get(label, [])):
            if items:
                spectra = extractor.compute_spectra(items)[:, channels]
                percentiles = np.percentile(spectra, [10, 50, 90], axis=0)
                for axes, low, median, high in zip(row, *percentiles, strict=True):
                    axes.fill_between(extractor.frequencies, low, high, color=colour, alpha=0.15, linewidth=0)
                    axes.semilogx(extractor.frequencies, median, color=colour, label=name)
    for top, bottom, channel in zip(grid[0], grid[-1], channels, strict=True):
        top.set_title(format_plot_label(real.traits.channels[channel]), fontsize=10)
        bottom.set_xlabel("Hz")
        bottom.xaxis.set_major_formatter("{x:g}")
        bottom.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        bottom.minorticks_off()  # they would take half of the rendering time
    figure.legend(handles=grid[0, 0].lines, loc="outside upper center", ncols=2, frameon=False)
    return figure


def plot_donor_use(training: Cohort, counts: Array) -> Figure:
    """Plot `counts` as one bar per training recording, coloured by class."""
    labels, classes = np.unique([recording.label for recording in training.recordings], return_inverse=True)
    order = np.lexsort((-counts, classes))
    figure, [[axes]] = create_panels(1, 1, height=2.6)
    handles = []
    for index in range(len(labels)):
        x, colour = np.flatnonzero(classes[order] == index), f"C{index}"
        if len(order) <= MAX_TICK_LABELS:
            handles.append(axes.bar(x, counts[order][x], color=colour))
        else:
            edges = np.append(x, x[-1] + 1) - 0.5
            handles.append(axes.stairs(counts[order][x], edges, fill=True, color=colour))
    if len(order) <= MAX_TICK_LABELS:
        tick_labels = [format_plot_label(training.recordings[index].id, width=20) for index in order]
        axes.set_xticks(range(len(order)), tick_labels, rotation=90, fontsize=7)
    names = [format_plot_label(label or "all") for label in labels[:10]]
    figure.legend(handles[:10], names, loc="outside right upper", frameon=False, fontsize=8)
    axes.set(xlabel="training recording", ylabel="samples")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def plot_nearest_distances(nearest: Mapping[str, tuple[Array, Array]], reference_name: str) -> Figure:
    """Plot, for each view, the ECDFs of the nearest-neighbour distances of the samples and the reference."""
    figure, [row] = create_panels(1, len(nearest), height=2.4, sharey=True)
    for axes, (view, (synthetic, real)) in zip(row, nearest.items(), strict=True):
        for name, colour, values in (("synthetic", SYNTHETIC, synthetic), (reference_name, UNSEEN, real)):
            if len(values):
                axes.ecdf(values, color=colour, label=name)
        axes.axvline(0, color=GREY, linewidth=0.5)
        axes.set_title(view, fontsize=10)
        axes.set_xlabel("distance to the nearest recording")
    row[0].set_ylabel("share at least this close")
    handles, _ = row[0].get_legend_handles_labels()
    figure.legend(handles=handles, loc="outside upper center", ncols=2, frameon=False)
    return figure

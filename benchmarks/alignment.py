"""Compare the aligners on simulated sources with known bands, and on heart-rate series from MIT-BIH."""

from argparse import ArgumentParser
from pathlib import Path

import numpy as np
import wfdb
from scipy.interpolate import PchipInterpolator

from benchmarks.known_bands import CEEMDAN, SCENARIOS, score_alignment
from benchmarks.timing import print_header, print_row
from synth.decomposition.align.registry import ALIGNERS
from synth.decomposition.align.spectra import compute_mode_spectra
from synth.decomposition.registry import METHODS
from synth.quality import mode_plots
from synth.quality.figures import render_png

RATE = 8.0
SECONDS = 300
BEAT_SYMBOLS = list("NLRBAaJSVrFejnE/fQ")


def report_simulated_alignment(cohort_count):
    simulations = [
        [tuple(scenario.simulate_cohort(seed)) for seed in range(cohort_count)] for scenario in SCENARIOS
    ]
    print_header("align=", *(scenario.name for scenario in SCENARIOS), "all", "source recovered")
    for name in ALIGNERS.built_in:
        aligner = ALIGNERS.build_plugin(name)
        scores = [
            [
                score_alignment(modes, sources, aligner.fit(modes, rates))
                for modes, rates, sources in scenario_results
            ]
            for scenario_results in simulations
        ]
        is_correct = [
            np.concatenate([correct for correct, _ in scenario_results]) for scenario_results in scores
        ]
        recovered = np.concatenate([shares for scenario_results in scores for _, shares in scenario_results])
        shares = [*is_correct, np.concatenate(is_correct), recovered]
        print_row(f"`{name}`", *(f"{share.mean():.1%}" for share in shares))
    print(f"\n{sum(map(len, is_correct))} modes with a known source")


def read_heart_rate(annotations):
    """Interpolate the heart rate in beats per minute at `RATE`, over the record's first `SECONDS`."""
    beat_annotations = wfdb.read_annotations(annotations.absolute(), annotator="atr")
    beats = beat_annotations.sample[np.isin(beat_annotations.symbol, BEAT_SYMBOLS)] / beat_annotations.fs
    return PchipInterpolator(beats[1:], 60 / np.diff(beats))(beats[1] + np.arange(SECONDS * RATE) / RATE)


def report_heart_rate_alignment(records, plot_directory):
    modes = [METHODS.build_plugin(CEEMDAN).decompose_recording(read_heart_rate(record)) for record in records]
    rates, names = [RATE] * len(modes), [record.stem for record in records]
    octaves = np.concatenate([compute_mode_spectra(recording, RATE).octaves for recording in modes])
    counts = [len(recording.imf) for recording in modes]
    print(f"\n{len(modes)} heart-rate series with {min(counts)} to {max(counts)} modes")
    figures = {
        "modes": mode_plots.plot_modes(modes[0], RATE),
        "spectra": mode_plots.plot_spectra(modes[0], RATE),
        "distances": mode_plots.plot_distances(modes[:4], rates[:4], names=names[:4]),
    }
    print_header(
        "align=", "slots", "modes with a slot", "octaves from the slot's median", "two slowest apart"
    )
    for name in ALIGNERS.built_in:
        slots = ALIGNERS.build_plugin(name).fit(modes, rates)
        flat = np.concatenate(slots)
        groups = [octaves[flat == slot] for slot in np.unique(flat[flat >= 0])]
        scatter = np.concatenate([np.abs(group - np.median(group)) for group in groups]).mean()
        separated_share = np.mean(
            [
                recording_slots[-1] != recording_slots[-2] and min(recording_slots[-2:]) >= 0
                for recording_slots in slots
            ]
        )
        print_row(
            f"`{name}`", len(groups), f"{np.mean(flat >= 0):.0%}", f"{scatter:.2f}", f"{separated_share:.0%}"
        )
        figures[f"slots_{name}"] = mode_plots.plot_assignment(modes, rates, slots, names=names)
    if plot_directory:
        plot_directory.mkdir(parents=True, exist_ok=True)
        for name, figure in figures.items():
            (plot_directory / f"{name}.png").write_bytes(render_png(figure))


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=10, help="simulated cohorts of each kind")
    parser.add_argument("--mitdb", type=Path, default="data/mitdb", help="the directory of MIT-BIH records")
    parser.add_argument("--plots", type=Path, help="a directory for plots of the heart-rate modes")
    options = parser.parse_args()
    report_simulated_alignment(options.cohorts)
    if records := sorted(options.mitdb.glob("*.atr")):
        report_heart_rate_alignment(records, options.plots)
    else:
        print(
            f"\nNo heart-rate study: {options.mitdb} holds no .atr file. Name their directory with --mitdb."
        )


if __name__ == "__main__":
    main()

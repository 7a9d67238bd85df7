"""The EMD family beside its peers, on white noise, through each one's public function.

Equal work is 10 sifts and 8 modes, with 64 directions or 100 trials. pyemd-rs cannot fix its number
of sifts, so it is capped at 10 and does less. Name methods as arguments to run only those.
"""

import sys
import warnings
from contextlib import redirect_stdout
from functools import partial
from io import StringIO

import modewise
import numpy as np
import pyemd_rs

import synth
from benchmarks.timing import format_duration, measure_best_times, print_header, print_row

IMFSYNTH_OPTIONS = {"sifts": 10, "max_modes": 8}
MODEWISE_OPTIONS = {"stop": "fixed", "siftings": 10, "max_imfs": 8}
LENGTHS = (256, 4096, 100_000)
RNG = np.random.default_rng(0)


def run_emd_package(method, x):
    import emd

    sift = {"emd": emd.sift.sift, "eemd": emd.sift.ensemble_sift, "iceemdan": emd.sift.complete_ensemble_sift}
    trials = {} if method == "emd" else {"nensembles": 100, "nprocesses": 2}
    with redirect_stdout(StringIO()):  # it prints a message for every short signal
        return sift[method](x, max_imfs=8, imf_opts={"stop_method": "fixed", "max_iters": 10}, **trials)


def run_pyemd(method, x):
    import PyEMD

    core = PyEMD.EMD(FIXE=10)
    if method == "emd":
        return core(x, max_imf=8)
    return {"eemd": PyEMD.EEMD, "iceemdan": PyEMD.CEEMDAN}[method](100, ext_EMD=core, processes=2)(
        x, max_imf=8
    )


def run_pyemd_rs(method, x):
    if method == "emd":
        return pyemd_rs.emd(x, max_imf=8, max_iteration=10)
    return pyemd_rs.ceemdan(x, trials=100, max_imf=8, seed=0, epsilon=0.2, max_iteration=10)


def run_peer(peer, method, signals):
    return [peer(method, signal) for signal in signals]


def benchmark_multivariate():
    print_header("MEMD", "ours", "modewise", "ratio")
    for shape in ((3, 4096), (8, 2048), (52, 4096)):
        x = RNG.standard_normal(shape)
        imfsynth_time, modewise_time = measure_best_times(
            partial(synth.decompose, x, units="mV", **IMFSYNTH_OPTIONS),
            partial(modewise.memd, x, 1.0, **MODEWISE_OPTIONS),
        )
        print_row(
            "{} × {:,}".format(*shape),
            format_duration(imfsynth_time),
            format_duration(modewise_time),
            f"{modewise_time / imfsynth_time:.0f}×",
        )
    (elapsed,) = measure_best_times(partial(synth.decompose, RNG.standard_normal((102, 4096))))
    print_row("102 × 4,096, to the stop rule", format_duration(elapsed), "", "")


def benchmark_univariate(method):
    print_header(method, "ours", "modewise", "pyemd-rs", "emd", "PyEMD")
    run_modewise = {"emd": modewise.emd, "eemd": modewise.eemd, "iceemdan": modewise.ceemdan}[method]
    for length in LENGTHS:
        count = 1 if method != "emd" else 1000 if length < 100_000 else 50
        x, units = RNG.standard_normal((count, length)), ["mV"] * count
        jobs = [
            partial(synth.decompose, x, method=method, units=units, **IMFSYNTH_OPTIONS),
            partial(run_modewise, x, 1.0, **MODEWISE_OPTIONS),
        ]
        imfsynth_time, reference = measure_best_times(*jobs)
        cells = [f"{reference / imfsynth_time:.1f}×"]
        for peer in (run_pyemd_rs, run_emd_package, run_pyemd):
            if (peer, method) == (run_pyemd_rs, "eemd") or (
                peer != run_pyemd_rs and count == 1 and length > 4096
            ):
                cells.append("–")  # it has no such method, or would take minutes
                continue
            # These take one signal a call: a subset is timed, and credited with perfect use of both cores.
            subset = x[: max(1, 20_000 // length)]
            (elapsed,) = measure_best_times(partial(run_peer, peer, method, subset), seconds=0.3, rounds=0)
            cells.append(f"{elapsed * count / len(subset) / min(count, 2) / imfsynth_time:.1f}×")
        print_row(f"{count:,} × {length:,}", format_duration(imfsynth_time), *cells)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or ("memd", "emd", "eemd", "iceemdan"):
        benchmark_multivariate() if name == "memd" else benchmark_univariate(name)

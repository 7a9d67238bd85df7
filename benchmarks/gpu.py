"""On a CUDA GPU: the biLSTM on unequal lengths, padded against packed, and a study's fits against the CPU's.

python -m benchmarks.gpu PATH/adhd_eeg
"""

import sys
import time

import synth
import train
from benchmarks.lstm import UNEQUAL_LENGTHS, make_step
from benchmarks.timing import format_duration, measure_best_times, print_header, print_row
from train.models.neural.lstm import packing


def benchmark_unequal_lengths():
    print_header("48 samples of 93 to 2,575 steps", "a step", "its first loss")
    for name, max_rows in {"padded": packing.MAX_PADDED_ROWS, "packed": 0}.items():
        packing.MAX_PADDED_ROWS, default_max_rows = max_rows, packing.MAX_PADDED_ROWS
        step = make_step(UNEQUAL_LENGTHS.tolist(), device="cuda", dropout=0)
        loss = step()
        print_row(name, format_duration(*measure_best_times(step)), f"{loss:.6f}")
        packing.MAX_PADDED_ROWS = default_max_rows


def benchmark_studies(root):
    cohort = synth.load_cohort("adhd_eeg", root=root, window=1.5)
    print_header("a study of 24 fits", "device", "time", "balanced accuracy")
    for model in ("default", "bilstm"):
        for device in ("cpu", "cuda"):
            options = {
                "model": model,
                "device": device,
                "split": {"name": "count", "subjects": 8},
                "curve": False,
            }
            train.study(cohort, repeats=1, epochs=1, processes=1, **options)  # compiles
            start = time.perf_counter()
            score = train.study(cohort, repeats=8, **options).summary["balanced_accuracy"].iloc[-1]
            print_row(model, device, format_duration(time.perf_counter() - start), f"{score:.3f}")


if __name__ == "__main__":
    benchmark_unequal_lengths()
    benchmark_studies(sys.argv[1])

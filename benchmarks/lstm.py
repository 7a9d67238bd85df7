"""Time an optimiser step of the fused biLSTM against torch.nn.LSTM. The optional argument is a device."""

import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import torch

import train
from benchmarks.timing import format_duration, measure_best_times, print_header, print_row
from train.models.neural.torch_state import pause_torch_threads

# The static spirals of uci_spiral run from 4 to 103 s, most of them near 20 s; here at 25 Hz.
UNEQUAL_LENGTHS = np.clip(np.random.default_rng(0).lognormal(np.log(480), 0.55, 48), 93, 2575).astype(int)
UNEQUAL_LENGTHS[0] = 2575
CASES = {
    **{
        f"48 × {length:,}, {channels} channels": {"lengths": [length] * 48, "channels": channels}
        for length in (250, 1000, 4096)
        for channels in (2, 12)
    },
    **{f"32 × {n}, mean pooling": {"lengths": [n] * 32, "pooling": "mean"} for n in (16, 64, 250)},
    "48 × 1,000, mean pooling": {"lengths": [1000] * 48, "pooling": "mean"},
    "48 of 93 to 2,575, against packed": {"lengths": UNEQUAL_LENGTHS.tolist()},
    "7 × 500": {"lengths": [500] * 7},
    "200 × 500": {"lengths": [500] * 200},
    "48 × 500, hidden 128/128": {"lengths": [500] * 48, "hidden": (128, 128)},
    "48 × 500, hidden 33/9": {"lengths": [500] * 48, "hidden": (33, 9)},
    "prediction, 48 × 1,000": {"lengths": [1000] * 48, "predict": True},
    "prediction, 1 × 1,000": {"lengths": [1000], "predict": True},
}


def make_step(lengths, *, channels=2, predict=False, device="cpu", **options):
    torch.manual_seed(0)
    network = train.BiLSTM(channels, 2, **options).to(device).train(not predict)
    x, y = (
        torch.randn(len(lengths), channels, max(lengths), device=device),
        torch.arange(len(lengths), device=device) % 2,
    )
    optimiser = torch.optim.Adam(network.parameters(), fused=True)

    def run_step():
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(network(x, lengths), y)
        loss.backward()
        optimiser.step()
        return loss.item()

    return torch.no_grad()(lambda: network(x, lengths).cpu()) if predict else run_step


def flush_denormals(step):
    def run_step():
        pause_torch_threads()  # new threads inherit the next setting; old ones would not
        torch.set_flush_denormal(True)
        step()
        torch.set_flush_denormal(False)
        pause_torch_threads()

    return run_step


def measure_peak_megabytes(fused):
    make_step([5], fused=fused)()
    before, run_step = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, make_step([2000] * 48, fused=fused)
    for _ in range(3):
        run_step()
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def main(device="cpu"):
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh_process:
        fused_cost, torch_cost = fresh_process.map(measure_peak_megabytes, (True, False))
    print(f"Peak memory of a step on 48 × 2,000: {fused_cost:.0f} MB fused, {torch_cost:.0f} MB in torch.")
    print_header("work", "fused, on the CPU", f"torch, on {device}", "ratio")
    for name, case in CASES.items():
        fused_cost, torch_cost = measure_best_times(
            make_step(**case), flush_denormals(make_step(**case, fused=False, device=device))
        )
        print_row(
            name, format_duration(fused_cost), format_duration(torch_cost), f"{torch_cost / fused_cost:.1f}×"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Side-by-side timing, and the tables that every benchmark prints."""

import time


def measure_best_times(*jobs, seconds=2.0, rounds=3):
    """Return the minimum wall time of each job. The jobs alternate, so machine load affects all of them.

    After one warm-up call, they repeat for at least `rounds` rounds and `seconds` seconds.
    A job other than the first that takes over ten seconds runs only once.
    """

    def time_job(job):
        start = time.perf_counter()
        job()
        return time.perf_counter() - start

    best = [time_job(job) for job in jobs]
    start, round_count = time.perf_counter(), 0
    while round_count < rounds or time.perf_counter() - start < seconds:
        fast_indices = [index for index, elapsed in enumerate(best) if elapsed < 10 or index == 0]
        for index in fast_indices:
            best[index] = min(best[index], time_job(jobs[index]))
        round_count += 1
    return best


def format_duration(seconds):
    return f"{seconds * 1e3:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"


def print_header(*columns):
    print()
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)

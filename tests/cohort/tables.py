"""Small signal tables as text."""

import numpy as np

UNTIMED = {"time": None, "time_unit": None, "rate": None}


def make_signal(samples=40, seed=0):
    return np.random.default_rng(seed).integers(100_000, 999_999, (2, samples)) / 1000


def format_table(values=None, *, times=None, header="t,x,y"):
    values = make_signal() if values is None else values
    times = [f"{row / 100:.2f}" for row in range(values.shape[1])] if times is None else times
    rows = [
        ",".join([str(time), *(f"{cell:.3f}" for cell in row)])
        for time, row in zip(times, values.T, strict=True)
    ]
    return "\n".join([header, *rows] if header else rows) + "\n"


def replace_line(text, number, line):
    lines = text.split("\n")
    lines[number - 1] = line
    return "\n".join(lines)


def join_note_details(cohort):
    return " | ".join(note.detail for note in cohort.notes)

"""The command-line arguments that the benchmarks on public data share."""

import argparse
import os
from pathlib import Path

FINAL_SEED = 5000


def create_parser(description):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    data_directory = os.environ.get("IMFSYNTH_PUBLIC_DATA")
    parser.add_argument("--public", type=Path, default=data_directory, required=not data_directory)
    return parser


def add_seed_arguments(parser, split_count=5):
    parser.add_argument(
        "--seeds",
        type=lambda text: text if text in ("development", "final") else int(text),
        default="development",
        help="development, to choose settings; final, for a report; or the first seed",
    )
    parser.add_argument("--splits", type=int, default=split_count)


def list_seeds(arguments, final_seed=FINAL_SEED):
    first = {"development": 0, "final": final_seed}.get(arguments.seeds, arguments.seeds)
    return range(first, first + arguments.splits)

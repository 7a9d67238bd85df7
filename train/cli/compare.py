"""`imfsynth compare`."""

from argparse import Namespace

from synth.artifacts.storage.output import check_destination, publish_directory
from train.cli.text import format_table, join_lines, join_paragraphs
from train.cli.verbs import extract_options
from train.studies.comparison import PAGE_FILE, Comparison
from train.studies.results import read_results


def run_compare(arguments: Namespace) -> str:
    options, paths = extract_options(arguments.paths, ["out"])
    if out := options.get("out") or arguments.out:
        check_destination(out)
    return report_comparison(Comparison(*read_results(paths), is_sweep=True), out)


def report_comparison(comparison: Comparison, out: str | None) -> str:
    """Store `comparison` in the cache, copy it to `out` if that is set, and return the text to print."""
    directory, tables = comparison.save_to_cache(), comparison.format_tables()
    metric = comparison.objective.primary
    scale, unit = ("are in %, with", "points of ") if metric.unit else ("have", "")
    names = [*(["ranking"] if comparison.is_sweep else []), "summary", "differences", "curve", "published"]
    return join_paragraphs(
        join_lines(*comparison.describe_findings()),
        f"Scores count subjects. They {scale} 95% intervals. Differences are in {unit}{metric.label}.",
        *(
            format_table([list(rows[0]), *(list(row.values()) for row in rows)])
            for name in names
            if (rows := tables[name])
        ),
        join_lines(*comparison.verdicts()),
        join_lines(*comparison.notes),
        str((publish_directory(directory, out) if out else directory) / PAGE_FILE),
    )

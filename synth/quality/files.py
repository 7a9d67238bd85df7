"""The forms of a report, and the file names that select them. This module imports nothing heavy."""

from pathlib import Path

REPORT_FILE, SHAREABLE_FILE = "report.html", "report.shareable.html"
JSON_FILE, GALLERY_FILE = "report.json", "gallery.png"


def select_report_file(out: Path) -> str:
    """Return the file of the form that the name of `out` selects, or "" if it selects none."""
    suffix = out.suffix.lower()
    if suffix in (".html", ".htm"):
        return SHAREABLE_FILE if out.stem.lower().endswith("shareable") else REPORT_FILE
    return {".json": JSON_FILE, ".png": GALLERY_FILE}.get(suffix, "")

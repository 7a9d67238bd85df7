"""HTML, JSON and PNG reports, which embed their checksum so that an edited report is never overwritten."""

import zlib
from hashlib import sha256
from pathlib import Path

from synth.artifacts.storage.atomic import replace_file
from synth.artifacts.storage.gitignore import ignore_in_git
from synth.errors import InputError

_PNG_TRAILER_BYTES = 12  # the IEND chunk
_JSON_TRAILER = b"\n}"
_REPORT_TAG = b"imfsynth report"


def embed_checksum(content: bytes) -> bytes:
    """Add the checksum of `content` as an HTML comment, the last key of a JSON object or a PNG tEXt chunk."""
    checksum = sha256(content).hexdigest()[:32].encode()
    if content.startswith(b"{"):
        return (
            content.removesuffix(_JSON_TRAILER) + b',\n  "%s": "%s"' % (_REPORT_TAG, checksum) + _JSON_TRAILER
        )
    if not content.startswith(b"\x89PNG"):
        return content + b"<!-- %s %s -->\n" % (_REPORT_TAG, checksum)
    payload = b"tEXt%s\0%s" % (_REPORT_TAG, checksum)
    chunk = (len(payload) - 4).to_bytes(4) + payload + zlib.crc32(payload).to_bytes(4)
    return content[:-_PNG_TRAILER_BYTES] + chunk + content[-_PNG_TRAILER_BYTES:]


def is_report(path: Path) -> bool:
    """Whether the title or the trailer of `path` has the report tag. The file may have been edited."""
    with path.open("rb") as file:
        head = file.read(4096)
        file.seek(max(path.stat().st_size - 4096, 0))
        return b"<title>" + _REPORT_TAG in head or _REPORT_TAG in file.read()


def check_report_destination(out: Path) -> None:
    if not out.exists():
        return
    content = out.read_bytes() if is_report(out) else b""
    trailer_size = {b"\x89": _PNG_TRAILER_BYTES, b"{": len(_JSON_TRAILER)}.get(content[:1], 0)
    checksum_stop = len(content) - trailer_size
    checksum_start = checksum_stop - (len(embed_checksum(content)) - len(content))
    if not content or embed_checksum(content[:checksum_start] + content[checksum_stop:]) != content:
        raise InputError(
            f"out={out} was not written by `report`, or was edited since, so it is not replaced. "
            "Move it, or give another path."
        )


def write_report(out: Path, content: bytes) -> None:
    """Write `content`, a result of `embed_checksum`, to `out` atomically."""
    with replace_file(out) as staging_path:
        check_report_destination(out)
        staging_path.write_bytes(content)
        ignore_in_git(out)

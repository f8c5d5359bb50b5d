"""Whether two xlsx files differ in nothing but the times at which they were written."""

import re
import zipfile
import zlib
from pathlib import Path

_CHUNK_BYTES = 256 << 10
_MOST_MEMBERS = 10_000
_MOST_UNPACKED_BYTES = 512 << 20
_PROPERTIES = "docProps/core.xml"
_MOST_PROPERTIES_BYTES = 64 << 10
_DIRECTORY_ENTRY = b"PK\x01\x02"
_STAMP = re.compile(rb"(<dcterms:(?:created|modified)\b[^<>]*>)[0-9TZ:.+-]{4,40}(?=<)")
_MALFORMED = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OverflowError)


def same_but_for_timestamps(one: Path, other: Path) -> bool:
    """Blocks. Both files are hostile: what is malformed, or too large to unpack, is not the same.

    The times are those of the zip's members, and `created` and `modified` in the properties.
    """
    try:
        if not (_has_few_members(one) and _has_few_members(other)):
            return False
        with zipfile.ZipFile(one) as first, zipfile.ZipFile(other) as second:
            return (
                _is_plain_workbook(first)
                and _is_plain_workbook(second)
                and _outline(one, first) == _outline(other, second)
                and all(_same_member(name, first, second) for name in first.namelist())
            )
    except (OSError, *_MALFORMED):
        return False


def _has_few_members(path: Path) -> bool:
    """Asked before zipfile, which makes an object for every entry whatever the file declares."""
    found, tail = 0, b""
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            found += (tail + chunk).count(_DIRECTORY_ENTRY)
            tail = chunk[1 - len(_DIRECTORY_ENTRY) :]
    return found <= _MOST_MEMBERS


def _is_plain_workbook(archive: zipfile.ZipFile) -> bool:
    members, names = archive.infolist(), archive.namelist()
    return (
        "xl/workbook.xml" in names
        and len(set(names)) == len(names)
        # zipfile reads these two in bounded steps, and never beyond a member's declared size.
        and all(m.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members)
        and sum(member.file_size for member in members) <= _MOST_UNPACKED_BYTES
    )


def _outline(path: Path, archive: zipfile.ZipFile) -> object:
    """With the count of bytes outside the members, so that nothing can be added between them."""
    members = archive.infolist()
    outside = path.stat().st_size - sum(member.compress_size for member in members)
    return outside, archive.comment, [(member.filename, member.comment) for member in members]


def _same_member(name: str, first: zipfile.ZipFile, second: zipfile.ZipFile) -> bool:
    largest = max(archive.getinfo(name).file_size for archive in (first, second))
    with first.open(name) as one, second.open(name) as other:
        if name == _PROPERTIES and largest <= _MOST_PROPERTIES_BYTES:
            old, new = (_STAMP.sub(rb"\1", part.read(largest)) for part in (one, other))
            return old == new
        while (chunk := one.read(_CHUNK_BYTES)) == other.read(_CHUNK_BYTES):
            if not chunk:
                return True
    return False

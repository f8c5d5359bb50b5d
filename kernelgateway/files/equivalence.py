"""Whether two files differ in nothing but the time of writing and generated ids.

Both come out of sandboxes. So no parser but zipfile's sees them, every pattern is linear, and what
is malformed or over a limit is simply not equivalent.
"""

import io
import re
import zipfile
import zlib
from pathlib import Path
from typing import IO

_OFFICE = (".xlsx", ".xlsm", ".docx", ".docm", ".pptx", ".pptm", ".ods", ".odt", ".odp")
_ARCHIVES = (*_OFFICE, ".zip", ".npz")
STAMPED_SUFFIXES = (*_ARCHIVES, ".pdf", ".svg")

_CHUNK_BYTES = 256 << 10
# For all levels of an archive together.
_MOST_MEMBERS = 10_000
_MOST_UNPACKED_BYTES = 512 << 20
# A zip with a presentation, which holds the workbook of a chart.
_MOST_DEPTH = 3
# Of a PDF, a picture, or a member that is itself searched for stamps.
_MOST_HELD_BYTES = 32 << 20
_MOST_STAMPS = 100_000
_DIRECTORY_ENTRY = b"PK\x01\x02"
_MALFORMED = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OverflowError)

# In each pattern the last group that matches is the stamp. What comes before it must be equal.
_TIME = rb"([0-9TZ:.+-]{4,40})(?=<)"
_UUID = rb"([0-9A-Fa-f]{8}-[0-9A-Fa-f-]{27})"
_PROPERTY_TIMES = re.compile(
    rb"<(?:dcterms:(?:created|modified)|meta:creation-date|dc:date)\b[^<>]{0,200}>" + _TIME
)
_PDF_STAMPS = re.compile(
    rb"/(?:CreationDate|ModDate) ?\(D:([0-9Z'+-]{4,24})\)"
    rb"|/ID\s{0,4}\[\s{0,4}(<[0-9A-Fa-f]{8,128}>\s{0,4}<[0-9A-Fa-f]{8,128}>)"
    rb"|<xmp:(?:Create|Modify|Metadata)Date>" + _TIME + rb"|<xmpMM:\w{8}ID>uuid:" + _UUID
)
# These stand only in attributes, never in the text of a document, where < is escaped.
_OFFICE_IDS = re.compile(
    rb'<(?:\w{1,8}:(?:creationId|docId|uniqueId)|a:fld) [^<>]{0,200}?\b(?:id|val)="\{?'
    rb'([0-9A-Fa-f-]{1,36})\}?"'
    rb'| w(?::rsid\w{0,8}|14:paraId|14:textId)="([0-9A-Fa-f]{8})"(?=[^<>]{0,400}>)'
    rb'| xr\d{0,2}:uid="\{' + _UUID + rb'\}"(?=[^<>]{0,400}>)'
)
_SVG_IDS = re.compile(rb'(?: id="|href="#|url\(#)(?:[hmp]|image|C\w{1,8}_)([0-9a-f]{10})\b')


def same_but_for_stamps(name: str, one: Path, other: Path) -> bool:
    """Blocks. `name` tells the format."""
    try:
        with one.open("rb") as first, other.open("rb") as second:
            return _Comparison().same(name.lower(), first, second, depth=1)
    except (OSError, *_MALFORMED):
        return False


class _Comparison:
    """Holds what is left of the limits."""

    def __init__(self) -> None:
        self._members = 2 * _MOST_MEMBERS
        self._bytes = 2 * _MOST_UNPACKED_BYTES
        self._stamps = 2 * _MOST_STAMPS

    def same(self, name: str, one: IO[bytes], other: IO[bytes], depth: int) -> bool:
        if name.endswith(_ARCHIVES):
            return depth <= _MOST_DEPTH and self._same_archive(name, one, other, depth)
        old, new = (self._without_stamps(name, _whole(file)) for file in (one, other))
        return old == new

    def _without_stamps(self, name: str, data: bytes) -> bytes:
        if name.endswith(".pdf") and data.startswith(b"%PDF-"):
            return self._masked(_PDF_STAMPS, data)
        if name.endswith(".svg"):
            return self._masked(_SVG_IDS, self._masked(_PROPERTY_TIMES, data), numbered=True)
        return data

    def _masked(self, stamps: re.Pattern[bytes], data: bytes, *, numbered: bool = False) -> bytes:
        """With `numbered`, equal stamps stay equal, so a reference still names the same thing."""
        numbers: dict[bytes, int] = {}

        def mask(found: re.Match[bytes]) -> bytes:
            if (left := self._stamps - 1) < 0:
                raise ValueError("too many stamps")
            self._stamps = left
            start, end = found.span(found.lastindex or 0)
            number = numbers.setdefault(data[start:end], len(numbers)) if numbered else 0
            return b"%s\0%d%s" % (data[found.start() : start], number, data[end : found.end()])

        return stamps.sub(mask, data)

    def _same_archive(self, name: str, one: IO[bytes], other: IO[bytes], depth: int) -> bool:
        with self._opened(one) as first, self._opened(other) as second:
            return _outline(one, first) == _outline(other, second) and all(
                self._same_member(member, first, second, name.endswith(_OFFICE), depth)
                for member in first.namelist()
            )

    def _opened(self, file: IO[bytes]) -> zipfile.ZipFile:
        # Counted before zipfile, which makes an object for every entry whatever the file declares.
        entries, tail = 0, b""
        while chunk := file.read(_CHUNK_BYTES):
            entries += (tail + chunk).count(_DIRECTORY_ENTRY)
            tail = chunk[1 - len(_DIRECTORY_ENTRY) :]
        self._members -= entries
        if entries > _MOST_MEMBERS or self._members < 0:
            raise ValueError("too many members")
        archive = zipfile.ZipFile(file)
        members, names = archive.infolist(), archive.namelist()
        self._bytes -= sum(member.file_size for member in members)
        # zipfile reads these two in bounded steps, and never beyond a member's declared size.
        methods = {m.compress_type for m in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}
        if self._bytes < 0 or methods or len(set(names)) != len(names):
            raise ValueError("too large, or not a plain archive")
        return archive

    def _same_member(
        self, name: str, first: zipfile.ZipFile, second: zipfile.ZipFile, office: bool, depth: int
    ) -> bool:
        with first.open(name) as one, second.open(name) as other:
            while (chunk := one.read(_CHUNK_BYTES)) == other.read(_CHUNK_BYTES):
                if not chunk:
                    return True
        is_part = office and name.endswith(".xml")
        if not (is_part or name.lower().endswith(STAMPED_SUFFIXES)):
            return False
        with first.open(name) as one, second.open(name) as other:
            old, new = _whole(one), _whole(other)
        if not is_part:
            return self.same(name.lower(), io.BytesIO(old), io.BytesIO(new), depth + 1)
        stamps = _PROPERTY_TIMES if name in ("docProps/core.xml", "meta.xml") else _OFFICE_IDS
        return self._masked(stamps, old) == self._masked(stamps, new)


def _whole(file: IO[bytes]) -> bytes:
    if len(data := file.read(_MOST_HELD_BYTES + 1)) > _MOST_HELD_BYTES:
        raise ValueError("too large to search for stamps")
    return data


def _outline(file: IO[bytes], archive: zipfile.ZipFile) -> object:
    """With the count of bytes outside the members, so that nothing can be added between them."""
    members = archive.infolist()
    outside = file.seek(0, io.SEEK_END) - sum(member.compress_size for member in members)
    return outside, archive.comment, [(m.filename, m.comment, m.external_attr) for m in members]

"""A file's media type, from its content.

The bytes are hostile and this runs in the gateway, so little is parsed and every read is bounded.
A name only chooses among kinds of text, or marks a file that a desktop would run by its name.
"""

import codecs
import io
import json
import re
import zipfile
from pathlib import Path, PurePosixPath

UNKNOWN = "application/octet-stream"
SCRIPT = "application/x-executable-script"

_HEAD_BYTES = 64 << 10
_ZIP_READ_BYTES = 2 << 20

_SIGNATURES = [
    (re.compile(pattern, re.DOTALL), media_type)
    for pattern, media_type in [
        (rb"\x7fELF", "application/x-executable"),
        (rb"MZ.{0,62}\x00", "application/vnd.microsoft.portable-executable"),
        (rb"\xfe\xed\xfa[\xce\xcf]|[\xce\xcf]\xfa\xed\xfe", "application/x-mach-binary"),
        (rb"\xca\xfe\xba\xbe", "application/x-mach-binary"),
        (rb"\x00asm", "application/wasm"),
        (rb"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "application/x-ole-storage"),
        (rb"\x80[\x02\x03][\]}(cX]|\x80[\x04\x05]\x95", "application/x-python-pickle"),
        (rb"\{\\rt", "application/rtf"),
        (rb"\x89PNG\r\n\x1a\n", "image/png"),
        (rb"\xff\xd8\xff", "image/jpeg"),
        (rb"GIF8[79]a", "image/gif"),
        (rb"RIFF....WEBP", "image/webp"),
        (rb"II\*\x00|MM\x00\*", "image/tiff"),
        (rb"BM....\x00{4}", "image/bmp"),
        (rb"RIFF....WAVE", "audio/wav"),
        (rb"\x00...ftyp(?:isom|mp4|M4V)", "video/mp4"),
        (rb"%PDF-", "application/pdf"),
        (rb"%!PS", "application/postscript"),
        (rb"PAR1[\x15\x00-\x08]", "application/vnd.apache.parquet"),
        (rb"ARROW1\x00", "application/vnd.apache.arrow.file"),
        (rb"SQLite format 3\x00", "application/vnd.sqlite3"),
        (rb"\x89HDF\r\n\x1a\n", "application/x-hdf5"),
        (rb"\x93NUMPY", "application/x-npy"),
        (rb"\xff\xff\xff\xff..\x00\x00\x10\x00\x00\x00", "application/vnd.apache.arrow.stream"),
        (rb"ORC[\x00-\x1f]", "application/vnd.apache.orc"),
        (rb"Obj\x01", "application/avro"),
        (rb".{8}DUCK..\x00{6}", "application/vnd.duckdb"),
        (rb"CDF[\x01\x02\x05]", "application/x-netcdf"),
        (rb"MATLAB \d\.\d MAT-file", "application/x-matlab-data"),
        (rb"<stata_dta>|[\x71-\x73][\x01\x02]\x01\x00", "application/x-stata-dta"),
        (rb"\$FL[23]@\(#\)", "application/x-spss-sav"),
        (rb"HEADER RECORD\*{7}LIB", "application/x-sas-xport"),
        (rb"PK\x03\x04|PK\x05\x06", "application/zip"),
        (rb"\x1f\x8b\x08", "application/gzip"),
        (rb"\x28\xb5\x2f\xfd", "application/zstd"),
        (rb"BZh[1-9]1AY&SY", "application/x-bzip2"),
        (rb"\xfd7zXZ\x00", "application/x-xz"),
        (rb".{257}ustar(?:\x00|  \x00)", "application/x-tar"),
    ]
]
_RUN_BY_NAME = re.compile(
    r"\.(?:appref-ms|bat|chm|cmd|com|command|cpl|desktop|exe|hta|inf|iqy|jar|jnlp|jse?|lnk|msc|msi"
    r"|pif|ps1|pyw|pyz|reg|scf|scr|sh|slk|url|vb[es]|ws[fh]|xll)[. ]*\Z",
    re.IGNORECASE,
)
_TEXT_BY_SUFFIX = {
    ".csv": "text/csv",
    ".tsv": "text/tab-separated-values",
    ".md": "text/markdown",
    ".py": "text/x-python",
    ".html": "text/html",
    ".htm": "text/html",
}
_OFFICE = {
    "xl/": ("spreadsheetml.sheet", "ms-excel.sheet"),
    "word/": ("wordprocessingml.document", "ms-word.document"),
    "ppt/": ("presentationml.presentation", "ms-powerpoint.presentation"),
}
_OPEN_DOCUMENT = re.compile(r"application/vnd\.oasis\.opendocument\.[a-z]{1,20}")
# A character reference in the list of part types has no use but to hide one of these words.
_MACROS = re.compile(r"vbaproject|macroenabled|macrosheet|activex|&#", re.IGNORECASE)
_BINARY = re.compile(r"[\x00-\x06\x0e-\x19]")


def media_type_of(path: Path, name: str) -> str:
    """Blocks."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    found = next((kind for signature, kind in _SIGNATURES if signature.match(head)), None)
    if _RUN_BY_NAME.search(name):
        return found if found and "executable" in found else SCRIPT
    if found == "application/zip":
        return _zip_type(path)
    return found or _text_type(head.decode(encoding_of(head), "replace"), name)


def encoding_of(head: bytes) -> str:
    """An encoding in which the file's ASCII characters read correctly."""
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    return "utf-16" if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"


def _text_type(text: str, name: str) -> str:
    if _BINARY.search(text):
        return UNKNOWN
    suffix = PurePosixPath(name).suffix.lower()
    start = text.lstrip()[:2048].lower()
    if text.startswith("#!") and suffix != ".py":
        return SCRIPT
    if start.startswith("<") and suffix != ".md":
        if re.search(r"<(?:!doctype html|html|head|body)\b", start):
            return "text/html"
        if "<svg" in start:
            return "image/svg+xml"
        if start.startswith("<?xml"):
            return "application/xml"
        if re.match(r"<(?:div|iframe|script|style|table)\b", start):
            return "text/html"
    if start.startswith(("{", "[")):
        if suffix in (".jsonl", ".ndjson"):
            return "application/jsonl"
        if suffix in (".json", ".geojson", ".ipynb") or (suffix != ".csv" and _is_json(text)):
            return "application/json"
    return _TEXT_BY_SUFFIX.get(suffix, "text/plain")


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


class _BoundedReads(io.FileIO):
    """zipfile reads a whole directory at once, however large the archive says that it is."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > _ZIP_READ_BYTES:
            raise zipfile.BadZipFile("the directory is too large")
        return super().read(_ZIP_READ_BYTES if size is None or size < 0 else size)


def _zip_type(path: Path) -> str:
    try:
        with _BoundedReads(path) as file, zipfile.ZipFile(file) as archive:
            return _package_type(archive)
    except Exception:  # zipfile and zlib fail in many ways on damaged bytes
        return UNKNOWN


def _package_type(archive: zipfile.ZipFile) -> str:
    members = {member.filename.lower(): member for member in archive.infolist()}
    if "meta-inf/manifest.mf" in members or "androidmanifest.xml" in members:
        return "application/java-archive"
    if "[content_types].xml" in members:
        parts = _small_text(archive, members["[content_types].xml"])
        macros = _MACROS.search(parts) or any(map(_MACROS.search, members))
        for folder, (plain, with_macros) in _OFFICE.items():
            if any(name.startswith(folder) for name in members):
                if macros:
                    return f"application/vnd.{with_macros}.macroEnabled.12"
                return f"application/vnd.openxmlformats-officedocument.{plain}"
        return UNKNOWN
    if "mimetype" in members:
        declared = _small_text(archive, members["mimetype"])
        if _OPEN_DOCUMENT.fullmatch(declared):
            macros_inside = any(name.startswith(("basic/", "scripts/")) for name in members)
            return "application/x-opendocument-with-macros" if macros_inside else declared
    return "application/zip"


def _small_text(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> str:
    # zipfile bounds what it inflates, but not what it unpacks from bzip2 or LZMA.
    inflatable = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    if not inflatable or member.file_size > _ZIP_READ_BYTES:
        raise zipfile.BadZipFile("not a part that an office program wrote")
    with archive.open(member) as part:
        data = part.read(_ZIP_READ_BYTES)
    return data.decode(encoding_of(data), "replace").replace("\0", "")

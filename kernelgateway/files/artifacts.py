"""Whether a file that a cell made may be downloaded, and what its reader should know."""

import asyncio
import re
from fnmatch import fnmatchcase
from pathlib import Path

from kernelgateway.events import StoredFile
from kernelgateway.files.media import encoding_of, media_type_of
from kernelgateway.files.scanner import scan
from kernelgateway.results import Notice
from kernelgateway.settings.files import Scanner
from kernelgateway.settings.profile import Profile

_TABLES = ("text/csv", "text/tab-separated-values")
# The start of a field that a spreadsheet evaluates: `=`, `@`, or a sign that begins no number.
# Any usual separator counts, because the reader's locale picks one. The sign comes first, and the
# separator is looked up behind it, as that is several times faster.
_FORMULA = re.compile(
    r"""[=@+-](?:(?<=[,;\t\r\n].)|(?<=[,;\t\r\n]".))
        (?:(?<=[=@])|(?!(?:inf|[\d.\ $€£-]{0,40}+(?:[eE][+-]?\d{1,4})?%?)[",;\t\r\n]))""",
    re.VERBOSE,
)
_LOOKAHEAD = 64

_OFFICE = "application/vnd.openxmlformats-officedocument"
_FORMATS = {
    ".csv": "text/csv",
    ".parquet": "application/vnd.apache.parquet",
    ".json": "application/json",
    ".npy": "application/x-npy",
    ".txt": "text/plain",
    ".xlsx": f"{_OFFICE}.spreadsheetml.sheet",
    ".docx": f"{_OFFICE}.wordprocessingml.document",
    ".pptx": f"{_OFFICE}.presentationml.presentation",
    ".pdf": "application/pdf",
    ".png": "image/png",
}
# What to offer in place of a withheld type. Pickles and unknown types mostly hold data.
_NEAREST = [
    (r"excel|spreadsheet", (".xlsx", ".csv")),
    (r"ole-storage|word|rtf|powerpoint|opendocument", (".xlsx", ".docx", ".pptx", ".pdf")),
    (r"postscript|^image/", (".pdf", ".png")),
    (r"script", (".txt",)),
]
_FOR_DATA = (".parquet", ".csv", ".json", ".npy")


async def admit(
    name: str, size: int, sha256: str, path: Path, profile: Profile, scanner: Scanner | None
) -> tuple[StoredFile, list[Notice]]:
    """Judge the artifact whose bytes are at `path`."""
    media_type, formula_line = await asyncio.to_thread(_examine, path, name)
    verdict = await scan(scanner, path)
    withheld = None
    if verdict.verdict == "infected":
        withheld = f"the malware scanner found {verdict.detail}"
    elif verdict.verdict == "failed":
        withheld = f"it could not be scanned for malware: {verdict.detail}"
    elif any(part.startswith(".") for part in name.split("/")):
        # Saved on the caller's machine, .env or .git/config would configure other programs.
        withheld = "it is hidden; to deliver it, use a path in which no name starts with a dot"
    elif not _is_allowed(media_type, profile):
        withheld = f"its type, {media_type}, is not allowed; {_what_to_save(media_type, profile)}"

    notices = []
    if withheld:
        message = f"{name} cannot be downloaded: {withheld}."
        notices.append(Notice(code="artifact_withheld", message=message))
    elif formula_line:
        message = (
            f"{name} has cells that a spreadsheet would run as formulas, the first on line "
            f"{formula_line}. Put ' before text that starts with =, +, - or @."
        )
        notices.append(Notice(code="csv_formula", message=message))
    file = StoredFile(
        name=name, size=size, sha256=sha256, media_type=media_type, scan=verdict, withheld=withheld
    )
    return file, notices


def _is_allowed(media_type: str, profile: Profile) -> bool:
    return any(fnmatchcase(media_type.lower(), p.lower()) for p in profile.artifact_types)


def _what_to_save(media_type: str, profile: Profile) -> str:
    """Names only formats that this profile lets out."""
    near = next((names for kind, names in _NEAREST if re.search(kind, media_type)), _FOR_DATA)
    for names in (near, _FORMATS):
        if allowed := [name for name in names if _is_allowed(_FORMATS[name], profile)]:
            return f"save what it holds as {' or '.join(allowed[:4])}"
    return f"this profile allows {', '.join(profile.artifact_types[:10]) or 'no files'}"


def _examine(path: Path, name: str) -> tuple[str, int | None]:
    media_type = media_type_of(path, name)
    is_table = media_type in _TABLES or name.lower().endswith((".csv", ".tsv"))
    is_text = media_type.startswith("text/")
    return media_type, _first_formula_line(path) if is_table and is_text else None


def _first_formula_line(path: Path) -> int | None:
    with path.open("rb") as raw:
        encoding = encoding_of(raw.read(4))
    with path.open(encoding=encoding, errors="replace") as file:
        window, start, lines = "\n", 0, 0
        while True:
            chunk = file.read(64 << 10)
            window += chunk or "\n"
            # A match near the end may yet turn out to be a number; the next round decides.
            decided = max(start, len(window) - _LOOKAHEAD) if chunk else len(window)
            match = _FORMULA.search(window, start)
            if match and match.start() < decided:
                return lines + window.count("\n", 0, match.start())
            if not chunk:
                return None
            start = min(2, decided)
            lines += window.count("\n", 0, decided - start)
            window = window[decided - start :]

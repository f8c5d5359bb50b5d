"""Which file names are accepted, and how one is put in a download's headers."""

import re
import unicodedata
from collections.abc import Iterable
from urllib.parse import quote

from kernelgateway.errors import Conflict, Invalid
from kernelgateway.results import Artifact

NAME_BYTES = 255
PATH_BYTES = 1024
INPUT_DEPTH = 16  # folders above an input
# The kernel shows the input home/user/NAME at /outputs/NAME too, unless an artifact is there.
HOME_INPUTS = "home/user/"

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_REORDERING = re.compile(r"[\u202a-\u202e\u2066-\u2069]")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_UNSAFE_WHEN_QUOTED = re.compile(r"[^A-Za-z0-9 ._()+,@=-]")


def check_input_name(name: str) -> None:
    """Raise `Invalid` unless `name` can be the path of a file under /inputs."""
    problem = artifact_name_problem(name)
    if not problem and name.count("/") > INPUT_DEPTH:
        problem = f"it is more than {INPUT_DEPTH} folders deep"
    if problem:
        raise Invalid("invalid_name", f"{name[:80]!r} cannot name an input: {problem}.")


def check_no_clash(name: str, others: Iterable[str]) -> None:
    """Raise `Conflict` unless the input `name` can stand beside `others`, or replace one."""
    for other in others:
        if problem := _clash(name.split("/"), other.split("/")):
            message = f"{name[:200]!r} cannot stand beside the input {other[:200]!r}: {problem}."
            raise Conflict("name_conflict", message)


def _clash(one: list[str], other: list[str]) -> str | None:
    if len(one) == len(other) == 1:
        return None  # callers and stored records rely on a.csv and A.csv being two files
    for mine, theirs in zip(one, other, strict=False):
        if mine != theirs:
            # A folder that is sent again from another system would otherwise be there twice.
            if _folded(mine) == _folded(theirs):
                return f"{mine!r} and {theirs!r} differ only in case or in Unicode form"
            return None
    return "one name would be both a file and a folder" if len(one) != len(other) else None


def _folded(part: str) -> str:
    return unicodedata.normalize("NFD", part).casefold()


def artifact_name_problem(name: str) -> str | None:
    """Say why `name` cannot be a path under /outputs, if it cannot."""
    if len(name.encode(errors="replace")) > PATH_BYTES:
        return f"it is longer than {PATH_BYTES} bytes"
    if name.startswith("/"):
        return "it is an absolute path"
    return next(filter(None, map(_part_problem, name.split("/"))), None)


def _part_problem(part: str) -> str | None:
    if not part:
        return "a name in it is empty"
    if part in (".", ".."):
        return f"'{part}' refers to a folder"
    if "\\" in part:
        return "it holds a backslash"
    if _CONTROL.search(part):
        return "it holds a control character"
    if _REORDERING.search(part):
        return "it holds a character that reorders text"
    if _SURROGATE.search(part):
        return "it is not valid UTF-8"
    if len(part.encode()) > NAME_BYTES:
        return f"a name in it is longer than {NAME_BYTES} bytes"
    return None


def download_headers(artifact: Artifact) -> dict[str, str]:
    """Headers under which a browser saves the file and never renders or runs it."""
    name = artifact.name.rpartition("/")[2]
    letters = (c for c in unicodedata.normalize("NFD", name) if not unicodedata.combining(c))
    fallback = _UNSAFE_WHEN_QUOTED.sub("_", "".join(letters))
    return {
        "Content-Type": artifact.media_type,
        "Content-Length": str(artifact.size),
        "Content-Disposition": (
            f"attachment; filename=\"{fallback}\"; filename*=UTF-8''{quote(name, safe='')}"
        ),
        "X-Content-Type-Options": "nosniff",
        "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'; sandbox",
        "Cross-Origin-Resource-Policy": "same-origin",
        "Cache-Control": "private, no-store",
        "ETag": f'"{artifact.sha256}"',
    }

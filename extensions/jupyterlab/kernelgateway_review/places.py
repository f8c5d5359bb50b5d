"""The tree that JupyterLab's file browser shows. No I/O.

conversations.ipynb                 the newest
2026-01-31/
    conversations.ipynb             that day's
    09.30.00 MODEL ID/
        record.ipynb  inputs/  outputs/
        earlier/SHA256/outputs/     a version of a file that was replaced or deleted; inputs too
        copy.ipynb                  this and other notebooks here are the reviewer's own
"""

import re
from dataclasses import dataclass
from datetime import UTC, date

from kernelgateway.client.replies import ConversationInfo
from kernelgateway.errors import NotFound
from kernelgateway_review.records import day_of

INDEX = "conversations.ipynb"
RECORD = "record.ipynb"
BUNDLE = "bundle.zip"  # only downloaded, and not listed
COPY = "copy.ipynb"

_PATH = re.compile(
    r"(?P<day>[12][0-9]{3}-[0-9]{2}-[0-9]{2})"
    r"(?:/[^/]* (?P<id>[A-Za-z0-9_-]{1,64})(?=/|\Z))?(?:/(?P<rest>.+))?",
    re.DOTALL,
)
_OWN_NOTEBOOK = re.compile(r"[^./\\:\x00-\x1f][^/\\:\x00-\x1f]{0,60}\.ipynb")


@dataclass(frozen=True)
class Place:
    """`rest` is the path below the deepest of the root, a day and a conversation."""

    path: str
    day: date | None
    conversation: str | None
    rest: str

    @classmethod
    def of(cls, path: str) -> "Place":
        path = path.strip("/")
        if not (found := _PATH.fullmatch(path)):
            return cls(path, None, None, path)
        try:
            return cls(path, date.fromisoformat(found["day"]), found["id"], found["rest"] or "")
        except ValueError:
            raise missing() from None

    @property
    def is_own(self) -> bool:
        """Whether the reviewer may write and run it."""
        named = _OWN_NOTEBOOK.fullmatch(self.rest) and self.rest.lower() != RECORD
        return bool(self.conversation and named)

    @property
    def folder(self) -> str:
        """The path without `rest`."""
        return self.path.removesuffix(self.rest).rstrip("/")

    def below(self, name: str) -> str:
        return f"{self.path}/{name}".lstrip("/")


def folder_of(info: ConversationInfo) -> str:
    label = re.sub(r"[^A-Za-z0-9_.@-]+", "-", info.model or info.caller)[:32]
    return f"{day_of(info)}/{info.created.astimezone(UTC):%H.%M.%S} {label} {info.id}"


def missing() -> NotFound:
    return NotFound("no_such_file", "There is no such file or folder.")

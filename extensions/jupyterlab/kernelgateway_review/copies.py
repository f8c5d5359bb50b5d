"""The reviewer's own notebooks, in a folder for each conversation. Every method blocks."""

import json
from datetime import UTC, datetime
from pathlib import Path

import nbformat

from kernelgateway.audit import disk
from kernelgateway.errors import Conflict, Forbidden, Invalid
from kernelgateway_review.pages import Json
from kernelgateway_review.places import COPY, Place, missing


class Copies:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def listed(self, conversation: str) -> dict[str, datetime]:
        """Each name, and when it was saved."""
        return {
            path.name: datetime.fromtimestamp(path.stat().st_mtime, UTC)
            for path in (self._folder / conversation).glob("*.ipynb")
        }

    def read(self, place: Place) -> bytes | None:
        try:
            return self._path(place).read_bytes()
        except FileNotFoundError:
            return None

    def save(self, place: Place, notebook: Json) -> None:
        path = self._path(place)
        try:
            nbformat.validate(notebook, version=4, relax_add_props=True)
            data = json.dumps(notebook, indent=1, allow_nan=False).encode()
        except (nbformat.ValidationError, ValueError, LookupError, TypeError, AttributeError):
            raise Invalid("invalid_notebook", "This is not a valid notebook.") from None
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        with disk.draft(path.parent, [data]) as written:
            written.replace(path)

    def rename(self, old: Place, new: Place) -> None:
        source, target = self._path(old), self._path(new)
        if old.conversation != new.conversation:
            raise Forbidden("read_only", "A copy stays in the folder of its conversation.")
        if target.exists():
            raise Conflict("name_taken", "There is already a notebook of that name.")
        if not source.exists():
            raise missing()
        source.rename(target)

    def delete(self, place: Place) -> None:
        self._path(place).unlink(missing_ok=True)

    def _path(self, place: Place) -> Path:
        if not (place.is_own and place.conversation):
            raise read_only()
        return self._folder / place.conversation / place.rest


def read_only() -> Forbidden:
    message = (
        f"The record is read-only. To change or run cells, open {COPY} in a conversation's folder."
    )
    return Forbidden("read_only", message)

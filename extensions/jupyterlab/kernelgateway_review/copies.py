"""The reviewer's own notebooks, in a folder for each conversation. Every method blocks.

Nothing here needs the gateway, so copies can be saved while it is down and read after a purge.
"""

import itertools
import json
from datetime import UTC, datetime
from pathlib import Path

import nbformat

from kernelgateway.errors import Conflict, Forbidden, Invalid
from kernelgateway.evidence.notebook import Json
from kernelgateway.files import disk
from kernelgateway_review.places import COPY, Place, missing

# Beside the copies of a conversation: the path of its folder in JupyterLab's tree.
_FOLDER = "folder.txt"


class Copies:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def listed(self, conversation: str) -> dict[str, datetime]:
        """Each name, and when it was saved."""
        return {
            path.name: datetime.fromtimestamp(path.stat().st_mtime, UTC)
            for path in (self._folder / conversation).glob("*.ipynb")
        }

    def unused_name(self, conversation: str) -> str:
        """For a new copy. A saved one lacks the cells that the agent has sent since."""
        saved = self.listed(conversation)
        names = itertools.chain([COPY], (f"copy-{number}.ipynb" for number in itertools.count(2)))
        return next(name for name in names if name not in saved)

    def folder(self, conversation: str) -> str | None:
        """Where in the tree its copies were last saved. None if it has none."""
        if not (listed := self.listed(conversation)):
            return None
        try:
            return (self._folder / conversation / _FOLDER).read_text("utf-8")
        except FileNotFoundError:  # an earlier release saved them
            return f"{min(listed.values()).date()}/copies {conversation}"

    def folders(self) -> dict[str, str]:
        """By conversation."""
        found = {path.name: self.folder(path.name) for path in self._folder.glob("*/")}
        return {conversation: folder for conversation, folder in found.items() if folder}

    def all(self) -> list[tuple[datetime, str]]:
        """When each copy was saved, and its path in the tree. Newest first."""
        found = (
            (saved, f"{folder}/{name}")
            for conversation, folder in self.folders().items()
            for name, saved in self.listed(conversation).items()
        )
        return sorted(found, reverse=True)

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
        for target, content in ((path.with_name(_FOLDER), place.folder.encode()), (path, data)):
            with disk.draft(path.parent, [content]) as written:
                written.replace(target)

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

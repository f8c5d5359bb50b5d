"""A conversation's inputs and artifacts at paths, for clients that expect a file system.

The record answers, so no sandbox is woken.
"""

import contextlib
import posixpath
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass

from kernelgateway.access.tokens import Caller
from kernelgateway.conversation.conversation import Conversation
from kernelgateway.errors import Invalid, NotFound
from kernelgateway.results import Artifact

# Each path, with a file's size, or None for a folder.
Sizes = dict[str, int | None]


@dataclass(frozen=True)
class FileTree:
    """Every folder's name here ends in a slash."""

    # The folders that show the artifacts. A relative path is in the first.
    outputs: tuple[str, ...]
    # The folders that show inputs, each with how the names of those inputs begin.
    inputs: Mapping[str, str]
    # For a path outside `outputs` that does not exist.
    advice: str

    def absolute(self, path: str) -> str:
        return "/" + posixpath.normpath(posixpath.join(self.outputs[0], path)).lstrip("/")

    def input_name(self, path: str) -> str:
        for folder, prefix in self.inputs.items():
            if path.startswith(folder):
                return prefix + path.removeprefix(folder)
        folders = ", ".join(folder.rstrip("/") for folder in self.inputs)
        raise Invalid("invalid_path", f"{path[:200]!r} is not a file in one of: {folders}.")

    def sizes(self, conversation: Conversation | None) -> Sizes:
        sizes: Sizes = {}
        for added in conversation.inputs() if conversation else ():
            for folder, prefix in self.inputs.items():
                if added.name.startswith(prefix):
                    sizes[folder + added.name.removeprefix(prefix)] = added.size
        for made in conversation.artifacts() if conversation else ():
            sizes |= {folder + made.name: made.size for folder in self.outputs}
        for path in [*sizes, *self.inputs, *self.outputs]:
            while (path := posixpath.dirname(path)) not in sizes:
                sizes[path] = None
        return sizes

    def missing(self, path: str) -> NotFound:
        advice = "" if path.startswith(self.outputs) else f" {self.advice}"
        return NotFound("file_not_found", f"{path[:200]!r} does not exist.{advice}")

    async def find(self, conversation: Conversation, path: str) -> Artifact | None:
        """None for an input. Raises unless the file can be had."""
        # First, because an artifact that is withheld has no size, and its refusal says why.
        for folder in filter(path.startswith, self.outputs):
            with contextlib.suppress(NotFound):
                return await conversation.artifact(path.removeprefix(folder))
        if path not in (sizes := self.sizes(conversation)):
            raise self.missing(path)
        check_no_folder(path, sizes)
        return None

    async def download(
        self, conversation: Conversation, caller: Caller, path: str
    ) -> tuple[Artifact, AsyncIterator[bytes]]:
        if file := await self.find(conversation, path):
            return file, conversation.download(caller, file)
        file = await conversation.download_input(caller, self.input_name(path))
        return file, conversation.file(file)


def check_no_folder(path: str, sizes: Sizes) -> None:
    if path in sizes and sizes[path] is None:
        raise Invalid("not_a_file", f"{path[:200]!r} is a folder, not a file.")


def below(folder: str, sizes: Sizes, depth: int = 1) -> list[str]:
    """The paths in a folder, in order, down to that depth."""
    prefix = f"{folder.rstrip('/')}/"
    inside = (path for path in sorted(sizes) if path.startswith(prefix) and path != prefix)
    return [path for path in inside if path.count("/", len(prefix)) < depth]

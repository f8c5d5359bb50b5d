"""Keeps a stored file from deletion while it is on its way into a conversation's record.

A hold begins when a conversation stores a file. It ends with that turn of the conversation, however
the turn ends, or with the conversation's purge. The file is then deleted unless an event names it
or something else holds it. The store knows each hold, so that other gateways respect it.
"""

import abc
import secrets
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kernelgateway.files.blobs import Blobs

# A hold that its gateway never ended, because it died, runs out after this long.
HOLD_SECONDS = 3600


class Holds:
    """This gateway's holds. Each has a name of the form CONVERSATION.RANDOM. Nothing blocks."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # For each conversation: the hash of the file that each of its holds is on.
        self._current: dict[str, dict[str, str]] = {}
        # The store has yet to forget these.
        self._ended: set[str] = set()

    def begin(self, conversation: str, sha256: str) -> str:
        """Call it before the store is told, since a failure does not show what the store did."""
        name = f"{conversation}.{secrets.token_hex(8)}"
        with self._lock:
            self._current.setdefault(conversation, {})[name] = sha256
        return name

    def end(self, conversation: str, but_on: Collection[str] = ()) -> None:
        """End the conversation's holds, except those on the files with these hashes."""
        with self._lock:
            held = self._current.pop(conversation, {})
            self._ended.update(name for name, sha256 in held.items() if sha256 not in but_on)
            if left := {name: sha256 for name, sha256 in held.items() if sha256 in but_on}:
                self._current[conversation] = left

    def take(self, conversation: str, hashes: Collection[str]) -> dict[str, str]:
        """Its holds on these files, which the caller removes from the store."""
        with self._lock:
            held = self._current.get(conversation, {})
            return {name: held.pop(name) for name, sha256 in [*held.items()] if sha256 in hashes}

    @contextmanager
    def forgetting_ended(self) -> Iterator[set[str]]:
        """Gives the names of the ended holds. If the block fails, they come again next time."""
        with self._lock:
            ended = set(self._ended)
        yield ended
        with self._lock:
            self._ended -= ended


class HeldBlobs(Blobs, abc.ABC):
    """Stored files that can be held and deleted. The methods here block."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.holds = Holds()

    def note_recorded(self, conversation: str, hashes: Collection[str]) -> None:
        """Events that name these files are committed. It must be quick."""

    @abc.abstractmethod
    def expire_holds(self, conversation: str) -> set[str]:
        """Let its holds run out now, whichever gateway began them. Gives the files' hashes."""

    @abc.abstractmethod
    def delete_unused(
        self, hashes: Iterable[str], used: Callable[[str], bool]
    ) -> tuple[set[str], dict[str, OSError]]:
        """Delete the unused files among `hashes` and among those whose hold has ended.

        Gives the hashes that are still held, and those that could not be deleted.
        """

"""Makes a conversation's notebook from the database, with one large entry in memory at a time."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from sqlite3 import Connection

from kernelgateway.audit import format_1, notebook, queries, wording
from kernelgateway.audit.chain import Entry, Link, Seal
from kernelgateway.audit.keys import Keys
from kernelgateway.audit.notebook import Part
from kernelgateway.audit.readers import Readers, paced

FOREGROUND_REST = 0.00005


@dataclass(frozen=True)
class Export:
    """`chunks` reads the entries again as it goes, and raises if they have been purged since."""

    seal: Seal
    outline: list[Part]
    chunks: Iterator[bytes]


class Exporter:
    def __init__(self, keys: Keys, readers: Readers) -> None:
        self._keys, self._readers = keys, readers
        # Set when the record closes: nothing is left to make way for.
        self.hurry = threading.Event()

    def entries(self, database: Connection, conversation: str) -> list[Entry]:
        links = queries.links(database, queries.seal(database, conversation, self._keys))
        return [Entry.of(link) for link in paced(links, FOREGROUND_REST, self.hurry)]

    def export(
        self, database: Connection, conversation: str, rest: float = FOREGROUND_REST
    ) -> Export:
        """The whole chain is checked before this returns. The chunks do not need `database`."""
        seal = queries.seal(database, conversation, self._keys)
        checked = paced(queries.links(database, seal), rest, self.hurry)
        links = [without_bulk(link) for link in checked]
        if seal.head.format == 1:
            outline = format_1.outline(links, seal)
        else:
            seal, outline = self._signed_outline(database, seal, links)

        def whole(link: Link) -> Link:
            # No snapshot is held while a slow client reads, or the log could not be emptied.
            with self._readers.connection() as database:
                return queries.link(database, conversation, link["seq"], link["hash"])

        chunks = notebook.chunks(seal, outline, links, whole)
        return Export(seal, outline, paced(chunks, rest, self.hurry))

    def _signed_outline(
        self, database: Connection, seal: Seal, links: list[Link]
    ) -> tuple[Seal, list[Part]]:
        """A saved outline comes first, so a new key or release changes no finished notebook."""
        if saved := queries.saved_outline(database, seal.head):
            outline, key, signature = saved
            head = replace(seal.head, outline=notebook.outline_hash(outline))
            if self._keys.made(found := Seal(head, key, signature)):
                return found, outline
        outline = wording.outline(links, seal.head, self._keys.fingerprint)
        return self._keys.seal(replace(seal.head, outline=notebook.outline_hash(outline))), outline


def without_bulk(link: Link) -> Link:
    """An entry without the code, output and replies, which the sheet and notes do not show."""
    event = {key: value for key, value in link["event"].items() if key not in ("text", "reply")}
    if event["type"] == "cell_submitted":
        del event["code"]
    elif event["type"] == "cell_finished":
        for key in ("outputs", "cleared"):
            event[key] = [{"output_type": output.get("output_type")} for output in event[key]]
    return {**link, "event": event}
